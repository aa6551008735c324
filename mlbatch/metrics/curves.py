"""Average precision and ROC AUC, from the sums along each curve."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from mlbatch.arrays import Array
from mlbatch.metrics.view import Split, View, places_in, remainder
from mlbatch.stats.curves import SUMS
from mlbatch.stats.exact import exact_mean, ratio_sums


@dataclass(frozen=True)
class Areas:
    """The curves on which a metric is defined. A curve's value is (high + low) / support."""

    rows: Array  # In the view's table of labels, or its groups for the micro average.
    groups: Array
    high: Array
    low: Array
    support: Array

    def mean(self, groups: Array, count: int, weights: Array) -> Array:
        terms = (
            np.tile(groups, 2),
            np.tile(weights, 2),
            np.concatenate([self.high, self.low]),
            np.tile(self.support, 2),
        )
        return exact_mean(*terms, np.bincount(groups, weights, count))


def _sums(split: Split, micro: bool) -> tuple[Array, dict[str, Array]]:
    """Each curve's row, and its sums by lane."""
    frame = split.statistics["curves"].filter(pl.col("by") == split.by, pl.col("label").is_null() == micro)
    curves = frame.filter(pl.col("left_out") == -1)
    if micro:
        rows = np.zeros(len(curves), np.int64) if split.slices is None else places_in(curves["slice"], split.slices)
    else:
        keys = split.table("label_counts").keys
        rows = curves.join(keys.with_row_index("row"), keys.columns, maintain_order="left")["row"].to_numpy()
    return rows, {name: frame[name].to_numpy().reshape(len(curves), -1 if len(curves) else 65) for name in SUMS}


def areas(view: View, metric: str, micro: bool) -> Areas:
    """True labels that a sparse row does not score form one last tie, with the false ones that it does not."""
    rows, lanes = view.split.table("label_counts").once(("curves", micro), lambda: _sums(view.split, micro))
    outcomes = view.pooled if micro else view.by_label
    support = view.counts("label_counts", "support")
    true, false = (view.total("label_counts", support) if micro else support)[rows], (outcomes.fp + outcomes.tn)[rows]
    defined = (true > 0) & ((false > 0) | (metric == "average_precision"))
    sums = {name: values[defined, view.left_out + 1] for name, values in lanes.items()}
    rows, true, false = rows[defined], true[defined], false[defined]
    unlisted, one = remainder(true, sums["listed_true"]), np.ones(len(rows))
    if metric == "average_precision":
        terms = [(sums["precision_high"], one, one), (sums["precision_low"], one, one), (true, true + false, unlisted)]
    else:
        lost = [(sums["losses_high"], one), (sums["losses_low"], one), ((sums["listed_false"] + false) / 2, unlisted)]
        terms = [(true, one, one), *((-top, false, weight) for top, weight in lost)]
    high, low, error = ratio_sums(
        np.tile(np.arange(len(rows)), len(terms)), len(rows), *map(np.concatenate, zip(*terms))
    )
    nonzero = np.abs(high) > error
    return Areas(rows, outcomes.groups[rows], high * nonzero, low * nonzero, true)


def averaged_area(metric: str, average: str, view: View) -> Array:
    found = areas(view, metric, average == "micro")
    return found.mean(
        found.groups, view.split.count, found.support if average == "weighted" else np.ones(len(found.rows))
    )


def area_by_label(metric: str, view: View) -> Array:
    found = areas(view, metric, micro=False)
    return found.mean(found.rows, len(view.by_label.groups), np.ones(len(found.rows)))
