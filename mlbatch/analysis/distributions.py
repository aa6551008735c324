"""Student's quantiles and Wilson's interval. SciPy has both, but takes longer to import than a small run does."""

import math
from functools import cache

import numpy as np

from mlbatch.arrays import Array


@cache
def t_quantile(level: float, freedom: int) -> float:
    """The t for which P(|T| < t) is the level, by bisection in the angle atan(t / sqrt(freedom))."""
    low, high = 0.0, math.pi / 2
    for _ in range(56):
        middle = (low + high) / 2
        low, high = (middle, high) if _chance_within(middle, freedom) < level else (low, middle)
    return math.sqrt(freedom) * math.tan(low)


def _chance_within(angle: float, freedom: int) -> float:
    """For whole degrees of freedom this is a finite series in the angle's cosine, one for odd and one for even."""
    if freedom == 1:
        return angle * 2 / math.pi
    is_odd = freedom % 2 == 1
    term = total = math.cos(angle) if is_odd else 1.0
    for step in range(3 if is_odd else 2, freedom, 2):
        term *= math.cos(angle) ** 2 * (step - 1) / step
        total += term
    return (angle + math.sin(angle) * total) * 2 / math.pi if is_odd else math.sin(angle) * total


def quantiles(level: float, buckets: Array) -> Array:
    freedoms, places = np.unique(np.maximum(buckets - 1, 1), return_inverse=True)
    return np.array([t_quantile(level, int(freedom)) for freedom in freedoms])[places]


def wilson(share: Array, trials: Array, quantile: Array | float) -> tuple[Array, Array]:
    with np.errstate(divide="ignore", invalid="ignore"):
        pull = quantile**2 / trials
        middle, reach = share + pull / 2, np.sqrt(pull * share * (1 - share) + pull**2 / 4)
        lower, upper = (middle - reach) / (1 + pull), (middle + reach) / (1 + pull)
    return np.clip(lower, 0, share), np.clip(upper, share, 1)


def level_for_each(level: float, intervals: int) -> float:
    """The level at which so many intervals all hold together with at least the given chance (Bonferroni)."""
    return level if intervals <= 1 else 1 - (1 - level) / intervals
