"""Ranking metrics. Each is a sum over the ties that hold a true label, and a formula gives one tie's term.

Where the order within a tie matters, the term is the mean over all its orders.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mlbatch.arrays import Array
from mlbatch.metrics.outcomes import remainder
from mlbatch.metrics.view import View
from mlbatch.stats.exact import Terms, exact_mean
from mlbatch.stats.ranks import Ranks
from mlbatch.stats.schema import WEIGHT


@dataclass(frozen=True, kw_only=True)
class Ties:
    true_size: Array  # Of the row.
    above: Array  # Labels with a higher score.
    size: Array
    true_above: Array
    true: Array  # True labels in the tie.
    listed: Array  # False for the bottom tie of a sparse row, whose labels are never retrieved.
    label_count: int

    @classmethod
    def of(cls, view: View) -> "Ties":
        above, size = view.key(Ranks(), "above"), view.key(Ranks(), "tie")
        return cls(
            true_size=view.key(Ranks(), "true_size"),
            above=above,
            size=np.where(size > 0, size, view.label_count - above),
            true_above=view.key(Ranks(), "true_above"),
            true=view.key(Ranks(), "true_in_tie"),
            listed=size > 0,
            label_count=view.label_count,
        )

    def places_within(self, k: Array | float) -> Array:
        return np.where(self.listed, np.clip(k - self.above, 0, self.size), 0)


Formula = Callable[[Ties, float], tuple[Terms, Terms]]  # The top and the bottom of each tie's term.


def mean_over_rows(formula: Formula, view: View, k: float = math.inf) -> Array:
    """A row with no true label has no tie, and so scores 0."""
    return _mean(formula, view, k, totals=view.weight)


def _mean(formula: Formula, view: View, k: float, *, totals: Array, sign: int = 1, plus: Array | None = None) -> Array:
    """(plus + sign * the sum of the terms) / total, rounded once."""
    counters = view.counters(Ranks())
    plus = np.zeros(0) if plus is None else plus

    def terms() -> tuple[Array, Array, Array]:
        tops, bottoms = (np.broadcast_to(part, counters.size) for part in formula(Ties.of(view), k))
        # `plus` is the weight of one more term in each group, which is 1.
        groups, ones = np.concatenate([counters.groups, np.arange(len(plus))]), np.ones(len(plus))
        return groups, np.concatenate([sign * tops, ones]), np.concatenate([bottoms, ones])

    groups, tops, bottoms = counters.once((formula, k, sign, len(plus)), terms)
    weights = np.concatenate([view.counts(Ranks(), WEIGHT), plus])
    return exact_mean(groups, weights=weights, tops=tops, bottoms=bottoms, totals=totals)


def one_error(view: View) -> Array:
    return _mean(hit_rate, view, 1, totals=view.weight, sign=-1, plus=view.weight)


def lrap(view: View) -> Array:
    """As in scikit-learn, a row with no true label scores 1. Every other row has exactly one first tie."""
    is_first = view.key(Ranks(), "true_above") == 0
    with_labels = view.sum(Ranks(), np.where(is_first, view.counts(Ranks(), WEIGHT), 0))
    return _mean(_precision_over_row, view, math.inf, totals=view.weight, plus=remainder(view.weight, with_labels))


def lwlrap(view: View) -> Array:
    """The mean over all true labels, where LRAP takes the mean of each row first."""
    values = _mean(_precision_at_true_labels, view, math.inf, totals=view.support)
    return np.where((view.support > 0) | (view.weight == 0), values, view.zero_values.zero_division)


def precision(ties: Ties, k: float) -> tuple[Terms, Terms]:
    return ties.true * ties.places_within(k), ties.size * k


def recall(ties: Ties, k: float) -> tuple[Terms, Terms]:
    return ties.true * ties.places_within(k), ties.size * ties.true_size


def r_precision(ties: Ties, _: float) -> tuple[Terms, Terms]:
    return ties.true * ties.places_within(ties.true_size), ties.size * ties.true_size


def hit_rate(ties: Ties, k: float) -> tuple[Terms, Terms]:
    """Only the first tie counts. It misses if each of its true labels falls outside the places within k."""
    places = np.where(ties.true_above == 0, ties.places_within(k), 0)
    # The chance of a miss is a product that is the same with these two swapped, so it runs over the fewer.
    fewer, more = np.minimum(places, ties.true), np.maximum(places, ties.true)
    miss = np.where(places + ties.true > ties.size, 0, 1).astype(np.longdouble)
    live, step = np.flatnonzero((miss > 0) & (fewer > 1)), 0
    while len(live):
        miss[live] *= (ties.size[live] - more[live] - step).astype(np.longdouble) / (ties.size[live] - step)
        step += 1
        live = live[fewer[live] > step]
    # A single factor stays an exact fraction.
    return np.where(fewer == 1, more, 1 - miss), np.where(fewer == 1, ties.size, 1)


def reciprocal_rank(ties: Ties, _: float) -> tuple[Terms, Terms]:
    """Walks down the first tie, with the chance that no true label has come yet."""
    total, none_yet = np.zeros(len(ties.size), np.longdouble), np.ones(len(ties.size), np.longdouble)
    live, step = np.flatnonzero(ties.listed & (ties.true_above == 0)), 0
    while len(live):
        here = none_yet[live] * ties.true[live] / (ties.size[live] - step)
        step += 1
        total[live] += here / (ties.above[live] + step)
        none_yet[live] -= here
        live = live[ties.size[live] - step >= ties.true[live]]
    return total, 1.0


def _running_sum(term: Callable[[Array], Array], starts: Array | float, stops: Array) -> Array:
    """The sum of term(rank) over the ranks after each start, up to its stop."""
    ranks = np.arange(1, stops.max(initial=0) + 1, dtype=np.longdouble)
    running = np.concatenate([np.zeros(1, np.longdouble), np.cumsum(term(ranks))])
    return running[stops.astype(np.int64)] - running[np.asarray(starts, np.int64)]


def discounted(starts: Array | float, stops: Array) -> Array:
    return _running_sum(lambda ranks: 1 / np.log2(ranks + 1), starts, stops)


def ndcg(ties: Ties, k: float) -> tuple[Terms, Terms]:
    gained = discounted(ties.above, ties.above + ties.places_within(k))
    return ties.true * gained / discounted(0, np.minimum(ties.true_size, k)), ties.size


def average_precision(ties: Ties, k: float) -> tuple[Terms, Terms]:
    """A true label at the tie's place j has, on average, (j - 1) * share of the tie's other true labels before it."""
    places, first = ties.places_within(k), (ties.true_above + 1).astype(np.longdouble)
    share = (ties.true - 1).astype(np.longdouble) / np.maximum(ties.size - 1, 1)
    harmonic = _running_sum(np.reciprocal, ties.above, ties.above + places)
    total = np.where(
        places == 1, first / (ties.above + 1), (first - share * (ties.above + 1)) * harmonic + share * places
    )
    return ties.true * total, ties.size * np.minimum(ties.true_size, k)


def _precision_at_true_labels(ties: Ties, _: float) -> tuple[Terms, Terms]:
    return ties.true * (ties.true_above + ties.true), ties.above + ties.size


def _precision_over_row(ties: Ties, k: float) -> tuple[Terms, Terms]:
    tops, bottoms = _precision_at_true_labels(ties, k)
    return tops, bottoms * ties.true_size


def ranking_loss(ties: Ties, _: float) -> tuple[Terms, Terms]:
    false_not_below = ties.above + ties.size - ties.true_above - ties.true
    return ties.true * false_not_below, ties.true_size * np.maximum(ties.label_count - ties.true_size, 1)


def coverage_error(ties: Ties, _: float) -> tuple[Terms, Terms]:
    is_last = ties.true_above + ties.true == ties.true_size
    return np.where(is_last, ties.above + ties.size, 0), 1.0
