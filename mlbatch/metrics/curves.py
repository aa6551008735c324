"""Average precision and ROC AUC, from the sums along each curve."""

from dataclasses import dataclass
from enum import StrEnum, auto

import numpy as np
import polars as pl

from mlbatch.arrays import Array
from mlbatch.metrics.metric import Average
from mlbatch.metrics.outcomes import remainder
from mlbatch.metrics.view import Groups, View
from mlbatch.prepare.slicing import BUCKETS
from mlbatch.stats.curves.statistic import SUMS, Curves, LabelCurves, PooledCurves
from mlbatch.stats.exact import exact_mean, ratio_sums
from mlbatch.stats.label_counts import LabelCounts
from mlbatch.stats.schema import LEFT_OUT, NO_BUCKET, SLICE
from mlbatch.stats.totals import Totals


class Area(StrEnum):
    AVERAGE_PRECISION = auto()
    ROC_AUC = auto()


@dataclass(frozen=True, kw_only=True)
class _Areas:
    """The curves on which an area is defined. A curve's value is (high + low) / support."""

    places: Array  # Among the view's outcomes: those by label, or the pooled ones.
    groups: Array
    high: Array
    low: Array
    support: Array

    def mean(self, groups: Array, count: int, weights: Array) -> Array:
        return exact_mean(
            np.tile(groups, 2),
            weights=np.tile(weights, 2),
            tops=np.concatenate([self.high, self.low]),
            bottoms=np.tile(self.support, 2),
            totals=np.bincount(groups, weights, count),
        )


def _sums(groups: Groups, statistic: Curves) -> tuple[Array, dict[str, Array]]:
    """Each curve's place among the outcomes, and its sums by replicate."""
    frame = groups.frames[statistic.name]
    curves = frame.filter(pl.col(LEFT_OUT) == NO_BUCKET)
    if not statistic.is_pooled:
        keys = groups.counters(LabelCounts()).keys
        places = curves.join(keys.with_row_index("place"), keys.columns, maintain_order="left")["place"].to_numpy()
    elif groups.slices is None:
        places = np.zeros(len(curves), np.int64)
    else:
        places = curves[SLICE].to_numpy()
    replicates = len(frame) // len(curves) if len(curves) else 1 + BUCKETS
    return places, {name: frame[name].to_numpy().reshape(len(curves), replicates) for name in SUMS}


def _areas(view: View, area: Area, statistic: Curves) -> _Areas:
    """True labels that a sparse row does not score form one last tie, with the false ones that it does not."""
    places, by_replicate = view.counters(Totals()).once(statistic, lambda: _sums(view.groups, statistic))
    outcomes = view.pooled if statistic.is_pooled else view.by_label
    true, false = outcomes.support[places], (outcomes.fp + outcomes.tn)[places]
    is_defined = true > 0 if area is Area.AVERAGE_PRECISION else (true > 0) & (false > 0)
    sums = {name: column[is_defined, view.left_out + 1] for name, column in by_replicate.items()}
    places, true, false = places[is_defined], true[is_defined], false[is_defined]

    # Each term is (top, bottom, weight), and they add up to the area times the support.
    unlisted, one = remainder(true, sums["listed_true"]), np.ones(len(places))
    if area is Area.AVERAGE_PRECISION:
        terms = [(sums["precision_high"], one, one), (sums["precision_low"], one, one), (true, true + false, unlisted)]
    else:
        # An unlisted true entry is behind every listed false one, and tied with the rest, which count half.
        behind = (sums["listed_false"] + false) / 2
        lost = [(sums["losses_high"], one), (sums["losses_low"], one), (behind, unlisted)]
        terms = [(true, one, one), *((-top, false, weight) for top, weight in lost)]
    curves = np.tile(np.arange(len(places)), len(terms))
    high, low, error = ratio_sums(curves, len(places), *map(np.concatenate, zip(*terms)))
    is_zero = np.abs(high) <= error  # The terms cancel, but for their rounding.
    high, low = np.where(is_zero, 0.0, high), np.where(is_zero, 0.0, low)
    return _Areas(places=places, groups=outcomes.groups[places], high=high, low=low, support=true)


def averaged_area(area: Area, average: Average, view: View) -> Array:
    if average is Average.BINARY:
        return view.of_positive_label(area_by_label(area, view), absent=np.nan)
    found = _areas(view, area, PooledCurves() if average is Average.MICRO else LabelCurves())
    weights = found.support if average is Average.WEIGHTED else np.ones(len(found.places))
    return found.mean(found.groups, view.groups.count, weights)


def area_by_label(area: Area, view: View) -> Array:
    """For each of the view's outcomes by label; NaN where it is undefined."""
    found = _areas(view, area, LabelCurves())
    return found.mean(found.places, len(view.by_label.groups), np.ones(len(found.places)))


def labels_without_area(area: Area, view: View) -> int:
    return view.label_count - len(_areas(view, area, LabelCurves()).places)
