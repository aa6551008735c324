"""Confidence intervals, by the jackknife over hash buckets of rows. A replicate is the value without one bucket."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from mlbatch.analysis.distributions import quantiles, wilson
from mlbatch.arrays import Array
from mlbatch.metrics.metric import IntervalPolicy, Metric, Trials
from mlbatch.metrics.view import Groups, View
from mlbatch.prepare.slicing import BUCKETS
from mlbatch.stats.label_counts import LabelCounts

FEWEST_BUCKETS = 8
NO_VARIANCE = 1e-28  # Below this a variance is only rounding.
_RARE_BELOW = 10  # Buckets in which a label is true.
_MOST_RARE = 0.1  # Share of a macro average's labels.
_MOST_BIAS = 0.4  # In standard errors; here 95% becomes 93%.
# In standard errors. The gaps that chance opens in ten bins add up to more than this about once in 200 times.
_CLEAR_OF_ZERO = 5


class NoInterval(IntEnum):
    """Why there is none. They are numbers so that an array can hold one for each group."""

    NONE = 0
    FEW_ROWS = 1
    RARE_LABELS = 2
    GROWS_WITH_ROWS = 3
    NO_SPREAD = 4
    UNDEFINED = 5
    BIASED = 6

    @property
    def text(self) -> str:
        return _TEXTS[self]


_TEXTS = {
    NoInterval.NONE: "",
    NoInterval.FEW_ROWS: "too few independent rows",
    NoInterval.RARE_LABELS: (
        "too many labels have only a handful of rows, which biases this average; compare two runs instead"
    ),
    NoInterval.GROWS_WITH_ROWS: "a count of distinct labels grows with the number of rows",
    NoInterval.NO_SPREAD: "every row has the same value",
    NoInterval.UNDEFINED: "the metric is undefined on some resamples",
    NoInterval.BIASED: "chance alone adds too much to this value on so few rows",
}


class Spread(NamedTuple):
    """For each group, all that an interval at any level needs."""

    variance: Array
    bias: Array  # The jackknife's estimate. It is also how far the value falls as the log of the rows rises by 1.
    buckets: Array  # That hold some of the group.
    trials: Array  # A safe guess at the sample's size, for when the buckets show no variance to tell it.
    reasons: Array  # Of NoInterval.


@dataclass(frozen=True)
class Estimate:
    """One value for each group."""

    values: Array
    spread: Spread | None = None  # Only where the run has buckets.
    bounds: tuple[float, float] | None = None  # The metric's; None for a change from a baseline.

    @property
    def interval_count(self) -> int:
        return 0 if self.spread is None else int(np.count_nonzero(self.spread.reasons == NoInterval.NONE))

    def interval(self, level: float) -> tuple[Array, Array]:
        """NaN where there is none."""
        assert self.spread is not None
        spread, quantile = self.spread, quantiles(level, self.spread.buckets)
        reach = quantile * np.sqrt(spread.variance)
        if self.bounds is None:
            # With no difference seen between buckets, one may still hide in the rows that chance could have missed.
            reach = np.where(spread.variance > NO_VARIANCE, reach, quantile**2 / (spread.trials + quantile**2))
            lower, upper = self.values - reach, self.values + reach
        elif is_bounded(self.bounds):
            lower, upper = _wilson_within(self.bounds, self.values, spread, quantile)
        else:
            lower, upper = (np.clip(end, *self.bounds) for end in (self.values - reach, self.values + reach))
        has_none = spread.reasons != NoInterval.NONE
        return np.where(has_none, np.nan, lower), np.where(has_none, np.nan, upper)

    def take(self, places: Array) -> "Estimate":
        """A place of -1 gives an undefined value."""
        values = np.where(places < 0, np.nan, self.values[places])
        if self.spread is None:
            return replace(self, values=values)
        spread = Spread(*(array[places] for array in self.spread))
        spread.reasons[places < 0] = NoInterval.UNDEFINED
        return replace(self, values=values, spread=spread)

    @classmethod
    def concat(cls, parts: Sequence["Estimate"]) -> "Estimate":
        spreads = [part.spread for part in parts if part.spread is not None]
        spread = Spread(*map(np.concatenate, zip(*spreads))) if spreads else None
        return cls(np.concatenate([part.values for part in parts]), spread, parts[0].bounds)


def is_bounded(bounds: tuple[float, float]) -> bool:
    return all(map(math.isfinite, bounds))


def _wilson_within(bounds: tuple[float, float], values: Array, spread: Spread, quantile: Array) -> tuple[Array, Array]:
    """At the sample size that the variance implies, it is the usual interval on many rows, and honest near a bound."""
    low, width = bounds[0], bounds[1] - bounds[0]
    share = (values - low) / width
    lower, upper = wilson(share, effective_size(share, spread.variance / width**2, spread.trials), quantile)
    return low + width * lower, low + width * upper


def effective_size(share: Array, variance: Array, otherwise: Array) -> Array:
    """How many independent trials would give a share this variance."""
    of_one_trial = share * (1 - share)
    is_known = (variance > NO_VARIANCE) & (of_one_trial > 0)
    return np.where(is_known, of_one_trial / np.maximum(variance, NO_VARIANCE), otherwise)


def jackknife(replicates: Array) -> tuple[Array, Array, Array]:
    """For each group: the buckets, the replicates' mean, and the variance of the estimate."""
    buckets = np.count_nonzero(~np.isnan(replicates), axis=0)
    centre = np.fmax.reduce(replicates, axis=0)  # Centring first makes equal replicates give a variance of exactly 0.
    mean = _sum_by_bucket(replicates - centre) / np.maximum(buckets, 1)
    squares = _sum_by_bucket((replicates - centre - mean) ** 2)
    return buckets, centre + mean, squares * np.maximum(buckets - 1, 0) / np.maximum(buckets, 1)


def _sum_by_bucket(terms: Array) -> Array:
    """One after another. NumPy would add one lone group's in pairs, and its bits would depend on its part."""
    total = np.zeros(terms.shape[1])
    for of_bucket in terms:
        total += np.where(np.isnan(of_bucket), 0.0, of_bucket)
    return total


def replicates_of(groups: Groups, formulas: Sequence[Callable[[View], Array]]) -> tuple[Array, Array]:
    """By formula, bucket and group, with NaN where the bucket holds none of the group; and each group's buckets."""
    replicates = np.full((len(formulas), BUCKETS, groups.count), np.nan)
    filled, weight = np.zeros(groups.count, np.int64), View(groups).weight
    for bucket in range(BUCKETS):
        view = View(groups, left_out=bucket)
        if (is_present := view.weight < weight).any():
            filled += is_present
            for place, formula in enumerate(formulas):
                replicates[place, bucket] = np.where(is_present, formula(view), np.nan)
    return replicates, filled


def estimates_with_spread(view: View, metrics: Sequence[Metric], *, rows_are_independent: bool) -> list[Estimate]:
    every, filled = replicates_of(view.groups, [metric.values for metric in metrics])
    estimates = []
    for metric, replicates in zip(metrics, every):
        values = metric.values(view)
        buckets, mean, variance = jackknife(replicates)
        trials = _trials(metric, view) if rows_are_independent else filled.astype(np.float64)
        reasons = np.full(len(values), NoInterval.NONE, np.int8)
        if not is_bounded(metric.bounds):
            reasons[variance == 0] = NoInterval.NO_SPREAD
        bias = (buckets - 1) * (mean - values)
        error = np.sqrt(variance)
        is_biased, is_near_zero = np.abs(bias) > _MOST_BIAS * error + 1e-13, values < _CLEAR_OF_ZERO * error
        _apply_policy(metric.interval, reasons, view, is_biased=is_biased, is_near_zero=is_near_zero)
        reasons[(buckets < filled) | np.isnan(values) | (trials == 0)] = NoInterval.UNDEFINED
        reasons[filled < FEWEST_BUCKETS] = NoInterval.FEW_ROWS
        spread = Spread(variance=variance, bias=bias, buckets=buckets.astype(np.int8), trials=trials, reasons=reasons)
        estimates.append(Estimate(values, spread, metric.bounds))
    return estimates


def _trials(metric: Metric, view: View) -> Array:
    match metric.trials:
        case Trials.ROWS:
            return view.weight
        case Trials.TRUE_LABELS:
            return np.minimum(view.weight, view.support)
        case Trials.PREDICTED_LABELS:
            return np.minimum(view.weight, view.pooled.tp + view.pooled.fp)


def _apply_policy(policy: IntervalPolicy, reasons: Array, view: View, *, is_biased: Array, is_near_zero: Array) -> None:
    match policy:
        case IntervalPolicy.UNLESS_NEAR_ZERO:
            # An absolute value has a corner at 0, which the jackknife's estimate of the bias often misses.
            reasons[is_biased | is_near_zero] = NoInterval.BIASED
        case IntervalPolicy.UNLESS_BIASED_BY_LABELS:
            reasons[is_biased] = NoInterval.RARE_LABELS
        case IntervalPolicy.UNLESS_LABELS_ARE_RARE:
            reasons[is_biased | (_share_of_rare_labels(view) > _MOST_RARE)] = NoInterval.RARE_LABELS
        case IntervalPolicy.NEVER:
            reasons[:] = NoInterval.GROWS_WITH_ROWS


def _share_of_rare_labels(view: View) -> Array:
    counters = view.counters(LabelCounts())
    buckets = counters.sum_of_shares(counters.shares["support"] > 0)
    rare, true = (view.sum(LabelCounts(), flags) for flags in ((buckets > 0) & (buckets < _RARE_BELOW), buckets > 0))
    return rare / np.maximum(true, 1)


def difference(baseline: Estimate, candidate: Estimate, paired: tuple[Array, Array] | None) -> Estimate:
    """Candidate less baseline. `paired` are the buckets and variance of their replicates' differences."""
    values, before, after = candidate.values - baseline.values, baseline.spread, candidate.spread
    if before is None or after is None:
        return Estimate(values)
    reasons = [before.reasons, after.reasons]
    if paired is None:
        buckets, variance = np.minimum(before.buckets, after.buckets), before.variance + after.variance
    else:  # The bias of rare labels cancels, and two constant values can still differ.
        buckets, variance = paired
        excused = (NoInterval.RARE_LABELS, NoInterval.NO_SPREAD)
        reasons = [np.where(np.isin(own, excused), NoInterval.NONE, own) for own in reasons]
    spread = after._replace(
        variance=variance, bias=after.bias - before.bias, buckets=buckets, reasons=np.maximum(*reasons)
    )
    return Estimate(values, spread)
