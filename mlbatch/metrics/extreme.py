"""Metrics that reward rare labels, after Jain, Prabhu and Varma (2016)."""

import math

import numpy as np
import polars as pl

from mlbatch.arrays import Array
from mlbatch.metrics.ranking import discounted
from mlbatch.metrics.view import View
from mlbatch.stats.label_counts import LabelCounts
from mlbatch.stats.propensity_hits import PropensityHits
from mlbatch.stats.schema import WEIGHT
from mlbatch.stats.top_hits import TopHits


def inverse_propensity(counts: Array, *, train_rows: int, a: float, b: float) -> Array:
    return 1 + (math.log(train_rows) - 1) * (b + 1) ** a * (counts + b) ** -a


def propensity_scored(view: View, k: int, *, is_discounted: bool) -> Array:
    """The gain of the hits within k, over that of each row's best possible ranking."""
    hits = PropensityHits()

    def gains_within_k() -> Array:
        ranks = view.key(hits, "rank")
        gains = np.where(ranks < k, view.key(hits, "gain"), 0.0)
        if not is_discounted:
            return gains
        return gains * discounted(ranks, ranks + 1) / discounted(0, np.minimum(view.key(hits, "true_size"), k))

    gains = view.counters(hits).once((k, is_discounted), gains_within_k)
    found, ideal = (
        view.mean(hits, gains, weights=view.counts(hits, name), totals=view.weight) for name in ("found", "ideal")
    )
    return _share(found, ideal, view)


def label_coverage(view: View, k: int) -> Array:
    counters = view.counters(TopHits())
    is_hit = (counters.key("rank") < k) & (view.counts(TopHits(), WEIGHT) > 0)
    covered = pl.DataFrame({"group": counters.groups, "label": counters.keys["label"]}).filter(is_hit).unique()
    true = view.sum(LabelCounts(), view.counts(LabelCounts(), "support") > 0)
    return _share(np.bincount(covered["group"].to_numpy(), minlength=view.groups.count), true, view)


def _share(part: Array, whole: Array, view: View) -> Array:
    """0 where nothing is true."""
    return np.where(view.weight > 0, part / np.where(whole > 0, whole, 1), np.nan)
