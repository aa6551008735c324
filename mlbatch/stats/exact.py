"""Means of ratios, each the exact fraction rounded once, whatever the order of the terms."""

from fractions import Fraction

import numpy as np

from mlbatch.arrays import Array
from mlbatch.kernels.sums import sum_ratios

Terms = Array | float


def ratio_sums(
    groups: Array, count: int, tops: Terms, bottoms: Terms = 1.0, weights: Terms = 1.0, totals: Terms = 1.0
) -> Array:
    """For each group, sum(weight * top / bottom) / total as a high and a low double, and a bound on their error."""
    out = np.zeros((count, 3))
    terms = [_doubles(part, len(groups)) for part in (weights, tops, bottoms)]
    sum_ratios(groups.astype(np.int64, copy=False), *terms, _doubles(totals, count), out)
    return out.T


def exact_mean(groups: Array, *, weights: Terms, tops: Terms, bottoms: Terms, totals: Array) -> Array:
    """Sum(weight * top / bottom) / total for each group; NaN where the total is 0.

    The sum is taken in 106 bits. Only where that leaves the rounding in doubt is it taken again in fractions.
    Tops that are no fractions (logarithms, roots) may come as long doubles.
    """
    weights, bottoms = _doubles(weights, len(groups)), _doubles(bottoms, len(groups))
    high_tops = _doubles(tops, len(groups))
    if np.asarray(tops).dtype == np.longdouble:
        # What a double cannot hold of each top becomes a second term.
        high_tops = np.concatenate([high_tops, (tops - high_tops).astype(np.float64)])
        groups, weights, bottoms = (np.tile(part, 2) for part in (groups, weights, bottoms))
    high, low, error = ratio_sums(groups, len(totals), high_tops, bottoms, weights, totals)
    means = np.where(totals > 0, high + low, np.nan)
    doubtful = (totals > 0) & (high + (low - error) != high + (low + error))
    if doubtful.any():
        sums = dict.fromkeys(np.flatnonzero(doubtful).tolist(), Fraction(0))
        terms = np.flatnonzero(doubtful[groups] & (weights != 0) & (high_tops != 0))
        for group, weight, top, bottom in zip(
            *(part[terms].tolist() for part in (groups, weights, high_tops, bottoms))
        ):
            sums[group] += Fraction(weight) * Fraction(top) / Fraction(bottom)
        means[list(sums)] = [float(total / Fraction(float(totals[group]))) for group, total in sums.items()]
    return means


def _doubles(values: Terms, count: int) -> Array:
    return np.full(count, values, np.float64) if np.ndim(values) == 0 else np.ascontiguousarray(values, np.float64)
