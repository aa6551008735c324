"""Ranking metrics. Each is a sum over the ties that hold a true label, and a formula gives one tie's term.

Where the order within a tie matters, the term is the mean over all its orders.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mlbatch.arrays import Array
from mlbatch.metrics.view import View
from mlbatch.stats.exact import Terms, exact_mean


@dataclass(frozen=True)
class Ties:
    true_size: Array
    above: Array
    size: Array
    true_above: Array
    true: Array  # True labels in the tie.
    listed: Array  # False for the bottom tie of a sparse row, whose labels are never retrieved.
    labels: int

    def places_within(self, k: Array | float) -> Array:
        return np.clip(k - self.above, 0, self.size) * self.listed


Formula = Callable[[Ties, float], tuple[Terms, Terms]]


def mean_over_rows(formula: Formula, view: View, k: float, empty_rows: float = 0.0, complement: bool = False) -> Array:
    """A row with no true label scores `empty_rows`. The `complement` is 1 less the mean, rounded once."""
    split, table = view.split, view.split.table("ranks")
    rows = split.table("overlaps")

    def terms() -> tuple[Array, Array, Array]:
        true_size, above, tie, true_above, true = map(
            table.key, ("true_size", "above", "tie", "true_above", "true_in_tie")
        )
        ties = Ties(
            true_size, above, np.where(tie > 0, tie, split.labels - above), true_above, true, tie > 0, split.labels
        )
        top, bottom = (np.broadcast_to(part, len(tie)) for part in formula(ties, k))
        row_tops = np.ones(len(rows.groups)) if complement else empty_rows * (rows.key("true_size") == 0)
        tops = np.concatenate([-top if complement else top, row_tops])
        return np.concatenate([table.groups, rows.groups]), tops, np.concatenate([bottom, np.ones(len(row_tops))])

    groups, tops, bottoms = table.once((formula, k, complement), terms)
    return exact_mean(
        groups, np.concatenate([view.counts("ranks", "weight"), view.row_weights]), tops, bottoms, view.weight
    )


def precision(ties: Ties, k: float) -> tuple[Terms, Terms]:
    return ties.true * ties.places_within(k), ties.size * k


def recall(ties: Ties, k: float) -> tuple[Terms, Terms]:
    return ties.true * ties.places_within(k), ties.size * ties.true_size


def r_precision(ties: Ties, _: float) -> tuple[Terms, Terms]:
    return ties.true * ties.places_within(ties.true_size), ties.size * ties.true_size


def hit_rate(ties: Ties, k: float) -> tuple[Terms, Terms]:
    """Only the first tie counts. It misses if each of its true labels falls outside the places within k."""
    places = ties.places_within(k) * (ties.true_above == 0)
    fewer, more = np.minimum(places, ties.true), np.maximum(places, ties.true)
    miss = np.where(places + ties.true > ties.size, 0, 1).astype(np.longdouble)
    live, step = np.flatnonzero((miss > 0) & (fewer > 1)), 0
    while len(live):
        miss[live] *= (ties.size[live] - more[live] - step).astype(np.longdouble) / (ties.size[live] - step)
        step += 1
        live = live[fewer[live] > step]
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


def lrap(ties: Ties, _: float) -> tuple[Terms, Terms]:
    return ties.true * (ties.true_above + ties.true), (ties.above + ties.size) * ties.true_size


def ranking_loss(ties: Ties, _: float) -> tuple[Terms, Terms]:
    false_not_below = ties.above + ties.size - ties.true_above - ties.true
    return ties.true * false_not_below, ties.true_size * np.maximum(ties.labels - ties.true_size, 1)


def coverage_error(ties: Ties, _: float) -> tuple[Terms, Terms]:
    return (ties.above + ties.size) * (ties.true_above + ties.true == ties.true_size), 1.0
