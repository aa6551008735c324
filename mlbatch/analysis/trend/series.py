"""One metric of one slice over time, and the test of whether two stretches of it differ by more than chance."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mlbatch.analysis.intervals import NO_VARIANCE, Estimate, NoInterval, is_bounded
from mlbatch.arrays import Array

# A stretch is taken to hold this many rows of the most variable kind beside its own, which chance may have hidden.
_UNSEEN_ROWS = 3
_BIAS_MARGIN = 1.2  # For the error in the jackknife's estimate of it.
_AGAINST_THE_BIAS = 0.3  # More rows can also move it the other way, by bringing in labels that were not declared.
_CALM_PERIODS = 8  # A stretch this long, which covers a week of days, shows its own wobble.
# Sampling alone gives a wobble of about 0.65, and passes 1.1 in one series of 25. The factor makes up for that low
# reading, and for the error of an estimate from a few dozen periods.
_WOBBLE_BY_CHANCE, _WOBBLE_FACTOR = 1.1, 4
# The median of a standard normal's square, and the relative standard error of that median for one draw.
_MEDIAN_SQUARE, _MEDIAN_ERROR = 0.455, 2.33


class Stretch(NamedTuple):
    """Places in a series, up to but without `stop`. Arrays stand for many stretches."""

    start: Array | int
    stop: Array | int


class _Sums(NamedTuple):
    """Over a stretch's periods, each weighed by its rows."""

    rows: Array
    value: Array
    variance: Array  # Of that sum of values.
    if_binary: Array  # What that variance would be if each row were just right or wrong.
    bias: Array
    log_rows: Array

    @property
    def mean(self) -> Array:
        return self.value / self.rows


@dataclass(frozen=True, kw_only=True)
class Series:
    """Only the periods that have enough rows to tell their variance."""

    periods: Array
    rows: Array
    values: Array
    variances: Array
    biases: Array
    bounds: tuple[float, float]
    least_inflation: float = 1  # What the other slices of its --by show.

    @classmethod
    def of(cls, estimate: Estimate, rows: Array) -> "Series":
        spread = estimate.spread
        assert spread is not None and estimate.bounds is not None
        usable = np.flatnonzero(has_variance(estimate))
        return cls(
            periods=usable,
            rows=rows[usable].astype(np.float64),
            values=estimate.values[usable],
            variances=spread.variance[usable],
            biases=spread.bias[usable],
            bounds=estimate.bounds,
        )

    def __len__(self) -> int:
        return len(self.periods)

    def without(self, places: list[int]) -> "Series":
        arrays = ("periods", "rows", "values", "variances", "biases")
        kept: dict[str, Any] = {name: np.delete(getattr(self, name), places) for name in arrays}
        return replace(self, **kept)

    @cached_property
    def _running(self) -> Array:
        rows, values, (low, high) = self.rows, self.values, self.bounds
        if_binary = rows * (values - low) * (high - values) if is_bounded(self.bounds) else np.zeros(len(rows))
        terms = (rows, rows * values, rows**2 * self.variances, if_binary, rows * self.biases, rows * np.log(rows))
        return np.pad(np.cumsum(terms, axis=1), ((0, 0), (1, 0)))

    def _sums(self, stretch: Stretch) -> _Sums:
        return _Sums(*(running[stretch.stop] - running[stretch.start] for running in self._running))

    def level(self, stretch: Stretch) -> Array:
        return self._sums(stretch).mean

    @cached_property
    def steps(self) -> Array:
        """From each period to the next, in standard errors."""
        variances = np.maximum(self.variances, np.mean(self.variances * self.rows) / self.rows)
        return np.diff(self.values) / np.sqrt(variances[1:] + variances[:-1] + NO_VARIANCE)

    @cached_property
    def _inflation(self) -> float:
        """How many times its sampling variance a period varies by, as weekdays and the mix of traffic make it.

        A wobble goes both ways, and a fall or a drift only one. So it is read off the steps in the direction that moved
        less, without the largest, which may be a recovery.
        """
        steps = self.steps
        squares = (np.maximum(steps, 0) ** 2, np.minimum(steps, 0) ** 2)
        moved = min(np.sort(some)[:-1].sum() for some in squares)
        wobble = 2 * moved / max(len(steps) - 2, 1)
        return max(1 + _WOBBLE_FACTOR * (float(wobble) - _WOBBLE_BY_CHANCE), self.least_inflation)

    @cached_property
    def _running_squares(self) -> Array:
        return np.pad(np.cumsum(self.steps**2), (1, 0))

    def _inflation_after(self, earlier: Stretch) -> Array:
        """A model that breaks may also turn erratic, which must not excuse it. So a calm past sets the measure."""
        steps = np.asarray(earlier.stop - earlier.start - 1)
        wobble = (self._running_squares[earlier.stop - 1] - self._running_squares[earlier.start]) / np.maximum(steps, 1)
        own = np.clip(_WOBBLE_FACTOR * wobble, self.least_inflation, self._inflation)
        return np.where(steps + 1 >= _CALM_PERIODS, own, self._inflation)

    def score(self, earlier: Stretch, later: Stretch, *, allows_for_rows: bool = True) -> Array:
        """How many standard errors apart their levels are, beyond what their numbers of rows could explain."""
        before, after = self._sums(earlier), self._sums(later)
        change = after.mean - before.mean
        if allows_for_rows:
            change = np.sign(change) * np.maximum(np.abs(change) - _explained_by_rows(before, after), 0)
        if is_bounded(self.bounds):
            squared = _as_shares(before, after, change, self.bounds)
        else:
            squared = _as_means(before, after, change)
        return np.sqrt(np.maximum(squared, 0) / self._inflation_after(earlier))


def _explained_by_rows(before: _Sums, after: _Sums) -> Array:
    """An average over rare labels goes with a power of the number of rows, and that power shrinks as they grow.

    So the side with fewer rows in a period bounds where the other could be if nothing else had changed.
    """
    log_ratio = after.log_rows / after.rows - before.log_rows / before.rows
    few = _Sums(*(np.where(log_ratio > 0, *both) for both in zip(before, after)))
    size, other_size = np.abs(few.mean), np.abs(np.where(log_ratio > 0, after.mean, before.mean))
    power = np.minimum(_BIAS_MARGIN * np.abs(few.bias / few.rows) / np.maximum(size, NO_VARIANCE), 1)
    direction = np.sign(other_size - size)
    power *= np.where(direction * few.bias * few.mean > 0, _AGAINST_THE_BIAS, 1)
    return size * np.abs(np.expm1(direction * power * np.abs(log_ratio)))


def with_common_wobble(slices: Sequence[Series]) -> list[Series]:
    """Many slices together show a wobble too slight for one to prove. The median step is blind to a few changes."""
    steps = np.concatenate([np.empty(0), *(series.steps for series in slices if len(series) > 3)])
    if not len(steps):
        return list(slices)
    inflation = np.median(steps**2) / _MEDIAN_SQUARE * (1 - _MEDIAN_ERROR / np.sqrt(len(steps)))
    return [replace(series, least_inflation=max(float(inflation), 1)) for series in slices]


def has_variance(estimate: Estimate) -> Array:
    assert estimate.spread is not None
    return ~np.isin(estimate.spread.reasons, (NoInterval.FEW_ROWS, NoInterval.UNDEFINED))


def _as_means(before: _Sums, after: _Sums, change: Array) -> Array:
    """A row is taken to vary at least as much as in both stretches together, since few rows may seem steady."""
    of_one_row = (before.variance + after.variance) / (before.rows + after.rows)
    variance = sum(np.maximum(side.variance / side.rows, of_one_row) / side.rows for side in (before, after))
    return change**2 / (variance + NO_VARIANCE)


def _as_shares(before: _Sums, after: _Sums, change: Array, bounds: tuple[float, float]) -> Array:
    """The likelihood-ratio test of two shares, at the numbers of trials that their variances imply.

    Unlike a test of means, it holds far out in the tails for few rows and for values near a bound.
    """
    low, width = bounds[0], bounds[1] - bounds[0]
    sides = (before, after)
    shares = [np.clip((mean - low) / width, 0, 1) for mean in (before.mean, before.mean + change)]
    pooled = (before.rows * shares[0] + after.rows * shares[1]) / (before.rows + after.rows)
    unseen = _UNSEEN_ROWS * pooled * (1 - pooled) + NO_VARIANCE
    found = [side.variance / width**2 for side in sides]
    if_binary = [side.if_binary / width**2 for side in sides]
    of_both = (sum(found) + unseen) / (sum(if_binary) + unseen)
    trials = [
        side.rows / np.maximum((own + unseen) / (binary + unseen), of_both)
        for side, own, binary in zip(sides, found, if_binary)
    ]
    common = (trials[0] * shares[0] + trials[1] * shares[1]) / (trials[0] + trials[1])
    return 2 * (trials[0] * _divergence(shares[0], common) + trials[1] * _divergence(shares[1], common))


def _divergence(share: Array, expected: Array) -> Array:
    """Kullback and Leibler's, of one trial."""
    tiny = np.finfo(np.float64).tiny
    hits, misses = (
        own * np.log((own + tiny) / (other + tiny)) for own, other in ((share, expected), (1 - share, 1 - expected))
    )
    return hits + misses
