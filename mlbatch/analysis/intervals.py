"""Confidence intervals by the jackknife over hash buckets of rows."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from statistics import NormalDist

import numpy as np

from mlbatch.arrays import Array
from mlbatch.metrics.catalog import Metric
from mlbatch.metrics.view import Split, View
from mlbatch.stats.statistics import BUCKETS

_FEWEST_BUCKETS = 8
_RARE_BELOW = 10  # Buckets in which a label is true.
_MOST_RARE = 0.1  # Share of a macro average's labels.
_MOST_BIAS = 0.4  # In standard errors; here 95% becomes 93%.
REASONS = (
    "",
    "too few independent rows",
    "too many labels have only a handful of rows, which biases this average; compare two runs instead",
    "a count of distinct labels grows with the number of rows",
    "every row has the same value",
    "the metric is undefined on some resamples",
)


@dataclass(frozen=True)
class Estimate:
    """One value for each group. The rest is there only where the run has buckets."""

    values: Array
    replicates: Array | None = None  # By left-out bucket; NaN where the bucket holds none of the group.
    lower: Array | None = None
    upper: Array | None = None
    reasons: Array | None = None  # Why there is no interval, as places in REASONS.
    trials: Array | None = None


@cache
def t_quantile(level: float, freedom: int) -> float:
    """Bisects the finite series for P(|T| < t) in the angle atan(t / sqrt(freedom))."""

    def within(angle: float) -> float:
        term = total = math.cos(angle) if freedom % 2 else 1.0
        for step in range(2 + freedom % 2, freedom, 2):
            term *= math.cos(angle) ** 2 * (step - 1) / step
            total += term
        return (
            (angle + math.sin(angle) * total * (freedom > 1)) * 2 / math.pi if freedom % 2 else math.sin(angle) * total
        )

    low, high = 0.0, math.pi / 2
    for _ in range(56):
        middle = (low + high) / 2
        low, high = (middle, high) if within(middle) < level else (low, middle)
    return math.sqrt(freedom) * math.tan(low)


def quantiles(level: float, buckets: Array) -> Array:
    freedoms, places = np.unique(np.maximum(buckets - 1, 1), return_inverse=True)
    return np.array([t_quantile(level, int(freedom)) for freedom in freedoms])[places]


def wilson(share: Array, trials: Array, quantile: Array | float) -> tuple[Array, Array]:
    with np.errstate(divide="ignore", invalid="ignore"):
        pull = quantile**2 / trials
        middle, reach = share + pull / 2, np.sqrt(pull * share * (1 - share) + pull**2 / 4)
        lower, upper = (middle - reach) / (1 + pull), (middle + reach) / (1 + pull)
    return np.clip(lower, 0, share), np.clip(upper, share, 1)


def jackknife(replicates: Array) -> tuple[Array, Array, Array]:
    """For each group: the buckets, the replicates' mean, and the variance of the estimate."""
    buckets = np.count_nonzero(~np.isnan(replicates), axis=0)
    first = np.fmax.reduce(replicates, axis=0)  # Centring first makes equal replicates give a variance of exactly 0.
    mean = np.nansum(replicates - first, axis=0) / np.maximum(buckets, 1)
    return (
        buckets,
        first + mean,
        np.nansum((replicates - first - mean) ** 2, axis=0) * (buckets - 1) / np.maximum(buckets, 1),
    )


def estimate(
    split: Split, metrics: Iterable[Metric], level: float | None, rows_are_independent: bool
) -> dict[str, Estimate]:
    metrics = list(metrics)
    if level is None:
        return {metric.name: Estimate(metric.values(split.whole)) for metric in metrics}
    replicates = np.full((len(metrics), BUCKETS, split.count), np.nan)
    filled = np.zeros(split.count, np.int64)
    for bucket in range(BUCKETS):
        view = View(split, bucket)
        if (present := view.weight < split.whole.weight).any():
            filled += present
            for place, metric in enumerate(metrics):
                replicates[place, bucket] = np.where(present, metric.values(view), np.nan)
    return {
        metric.name: _bounded(metric, split, own, level, filled, rows_are_independent)
        for metric, own in zip(metrics, replicates)
    }


def _bounded(
    metric: Metric, split: Split, replicates: Array, level: float, filled: Array, independent: bool
) -> Estimate:
    values = metric.values(split.whole)
    buckets, mean, variance = jackknife(replicates)
    quantile, trials = quantiles(level, buckets), _trials(metric, split.whole, filled, independent)
    low, high = metric.bounds
    reasons = np.zeros(split.count, np.int64)
    if math.isinf(high):
        lower, upper = np.maximum(values - quantile * np.sqrt(variance), low), values + quantile * np.sqrt(variance)
        reasons[variance == 0] = 4
    else:
        # Wilson's interval at the effective size is the usual one on many rows, and stays honest near the bounds.
        share = (values - low) / (high - low)
        spread = share * (1 - share) * (high - low) ** 2
        effective = np.where((variance > 1e-28) & (spread > 0), spread / np.maximum(variance, 1e-28), trials)
        lower, upper = (low + (high - low) * bound for bound in wilson(share, effective, quantile))
    if metric.name.endswith(("_macro", "_weighted")) and not metric.name.startswith(("roc_auc", "recall_weighted")):
        biased = np.abs((buckets - 1) * (mean - values)) > _MOST_BIAS * np.sqrt(variance) + 1e-13
        reasons[biased | (_share_of_rare_labels(split) > _MOST_RARE if metric.name.endswith("_macro") else False)] = 2
    if metric.name.startswith("label_coverage"):
        reasons[:] = 3
    reasons[(buckets < filled) | np.isnan(values) | (trials == 0)] = 5
    reasons[filled < _FEWEST_BUCKETS] = 1
    lower, upper = (np.where(reasons > 0, np.nan, bound) for bound in (lower, upper))
    return Estimate(values, replicates, lower, upper, reasons, trials)


def _trials(metric: Metric, view: View, buckets: Array, independent: bool) -> Array:
    """A safe guess at the effective size, for when the buckets show no variance to tell it."""
    trials = view.weight if independent else buckets.astype(float)
    if metric.name.endswith(("_micro", "_macro", "_weighted")) and independent:
        pooled = view.pooled
        trials = np.minimum(trials, pooled.tp + (pooled.fp if metric.name.startswith("precision") else pooled.fn))
    return trials


def _share_of_rare_labels(split: Split) -> Array:
    table, view = split.table("label_counts"), split.whole
    buckets = np.bincount(table.owners, table.shares["support"] > 0, len(table.groups))
    is_true = buckets > 0
    return view.total("label_counts", is_true & (buckets < _RARE_BELOW)) / np.maximum(
        view.total("label_counts", is_true), 1
    )


def difference(baseline: Estimate, candidate: Estimate, level: float, paired: bool) -> Estimate:
    """Candidate less baseline. In paired runs the bias of rare labels cancels, so their interval stands."""
    values = candidate.values - baseline.values
    if baseline.replicates is None or candidate.replicates is None:
        return Estimate(values)
    assert baseline.reasons is not None and candidate.reasons is not None and candidate.trials is not None
    if paired:
        buckets, _, variance = jackknife(candidate.replicates - baseline.replicates)
        own = [
            np.where(np.isin(side.reasons, (2, 4)), 0, side.reasons)
            for side in (baseline, candidate)
            if side.reasons is not None
        ]
    else:
        (first, _, first_variance), (second, _, second_variance) = (
            jackknife(baseline.replicates),
            jackknife(candidate.replicates),
        )
        buckets, variance, own = (
            np.minimum(first, second),
            first_variance + second_variance,
            [baseline.reasons, candidate.reasons],
        )
    reasons, quantile = np.maximum(*own), quantiles(level, buckets)
    # With no difference seen between buckets, one may still hide in the share of rows that chance could have missed.
    reach = np.where(variance > 1e-28, quantile * np.sqrt(variance), quantile**2 / (candidate.trials + quantile**2))
    reach = np.where(reasons > 0, np.nan, reach)
    return Estimate(values, None, values - reach, values + reach, reasons)


def label_bounds(split: Split, metric: str, level: float, rows_are_independent: bool) -> tuple[Array, Array]:
    """Wilson's interval for the precision or recall of each of the view's labels."""
    table, outcomes = split.table("label_counts"), split.whole.by_label
    cases = outcomes.tp + (outcomes.fp if metric == "precision" else outcomes.fn)
    with np.errstate(divide="ignore", invalid="ignore"):
        share = outcomes.tp / cases
        if rows_are_independent:
            return wilson(share, cases, NormalDist().inv_cdf((1 + level) / 2))
        hits = table.shares["tp"]
        own_cases = hits + table.shares["fp"] if metric == "precision" else table.shares["support"]
        without = (outcomes.tp[table.owners] - hits) / (cases[table.owners] - own_cases)
        buckets = np.bincount(table.owners, own_cases > 0, len(cases))
        variance = np.bincount(table.owners, (without - share[table.owners]) ** 2, len(cases)) * (buckets - 1) / buckets
        spread = share * (1 - share)
        effective = np.where((variance > 1e-28) & (spread > 0), spread / variance, buckets)
        return wilson(np.where(buckets >= _FEWEST_BUCKETS, share, np.nan), effective, quantiles(level, buckets))
