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
# The bias of an average over rare labels grows faster towards few rows than its slope at either end says.
_BIAS_MARGIN = 1.5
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
        rows = self.rows
        terms = (rows, rows * self.values, rows**2 * self.variances, rows * self.biases, rows * np.log(rows))
        return np.pad(np.cumsum(terms, axis=1), ((0, 0), (1, 0)))

    def _sums(self, stretch: Stretch) -> _Sums:
        return _Sums(*(running[stretch.stop] - running[stretch.start] for running in self._running))

    def level(self, stretch: Stretch) -> Array:
        return self._sums(stretch).mean

    @property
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

    def score(self, earlier: Stretch, later: Stretch) -> Array:
        """How many standard errors apart their levels are, beyond what their numbers of rows could explain."""
        before, after = self._sums(earlier), self._sums(later)
        change = after.mean - before.mean
        slope = np.maximum(np.abs(before.bias / before.rows), np.abs(after.bias / after.rows))
        allowance = _BIAS_MARGIN * slope * np.abs(after.log_rows / after.rows - before.log_rows / before.rows)
        change = np.sign(change) * np.maximum(np.abs(change) - allowance, 0)
        squared = (
            _as_shares(before, after, change, self.bounds)
            if is_bounded(self.bounds)
            else _as_means(before, after, change)
        )
        return np.sqrt(np.maximum(squared, 0) / self._inflation)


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
    if_binary = [side.rows * share * (1 - share) for side, share in zip(sides, shares)]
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
