"""Metrics that reward rare labels, after Jain, Prabhu and Varma (2016)."""

import math

import numpy as np
import polars as pl

from mlbatch.arrays import Array
from mlbatch.metrics.ranking import discounted
from mlbatch.metrics.view import View
from mlbatch.stats.exact import exact_mean


def inverse_propensity(counts: Array, train_rows: int, a: float, b: float) -> Array:
    return 1 + (math.log(train_rows) - 1) * (b + 1) ** a * (counts + b) ** -a


def propensity_scored(view: View, k: float, by_rank: bool) -> Array:
    """The gain of the hits within k, over that of each row's best possible ranking."""
    table = view.split.table("top_hits")

    def gains() -> Array:
        rank = table.key("rank")
        gain = table.key("gain") * (rank < k)
        return (
            gain * discounted(rank, rank + 1) / discounted(0, np.minimum(table.key("true_size"), k))
            if by_rank
            else gain
        )

    found, ideal = (
        exact_mean(table.groups, view.counts("top_hits", name), table.once((k, by_rank), gains), 1.0, view.weight)
        for name in ("found", "ideal")
    )
    return _share(found, ideal, view)


def label_coverage(view: View, k: float) -> Array:
    table = view.split.table("top_hits")
    hits = pl.DataFrame({"group": table.groups, "label": table.keys["label"]})
    covered = hits.filter((table.key("rank") < k) & (view.counts("top_hits", "found") > 0)).unique()
    true = view.total("label_counts", view.counts("label_counts", "support") > 0)
    return _share(np.bincount(covered["group"].to_numpy(), minlength=view.split.count), true, view)


def _share(part: Array, whole: Array, view: View) -> Array:
    return np.where(whole > 0, part / np.where(whole > 0, whole, 1), np.where(view.weight > 0, 0.0, np.nan))
