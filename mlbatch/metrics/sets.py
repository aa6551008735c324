"""Metrics of predicted sets. Each ratio is written once, and serves rows, labels and pooled counts alike."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, auto
from fractions import Fraction

import numpy as np

from mlbatch.arrays import Array
from mlbatch.metrics.metric import Average
from mlbatch.metrics.outcomes import Outcomes, ZeroValues
from mlbatch.metrics.view import View
from mlbatch.stats.exact import exact_mean


class AtZero(Enum):
    """Which rule settles a ratio's 0/0."""

    BOTH_EMPTY = auto()  # That one where nothing is true or predicted, and --zero-division elsewhere.
    ZERO_DIVISION = auto()
    ZERO = auto()  # None: it is 0.


@dataclass(frozen=True)
class Ratio:
    terms: Callable[[Outcomes], tuple[Array, Array]]  # The tops and the bottoms.
    at_zero: AtZero = AtZero.BOTH_EMPTY

    def _settled(self, outcomes: Outcomes, zero_values: ZeroValues) -> tuple[Array, Array]:
        """Tops and bottoms with 0/0 replaced. A top is NaN where the rule is to skip."""
        tops, bottoms = self.terms(outcomes)
        undefined = np.flatnonzero(bottoms == 0)
        if not len(undefined):
            return tops, bottoms
        tops, bottoms = tops.copy(), bottoms.copy()
        tops[undefined] = 0.0 if self.at_zero is AtZero.ZERO else zero_values.zero_division
        bottoms[undefined] = 1.0
        if self.at_zero is AtZero.BOTH_EMPTY:
            is_empty = outcomes.support[undefined] + outcomes.fp[undefined] == 0
            tops[undefined[is_empty]] = zero_values.both_empty
        return tops, bottoms

    def each(self, outcomes: Outcomes, zero_values: ZeroValues) -> Array:
        tops, bottoms = self._settled(outcomes, zero_values)
        return (tops / bottoms).astype(np.float64)

    def mean(self, outcomes: Outcomes, zero_values: ZeroValues) -> Array:
        tops, bottoms = self._settled(outcomes, zero_values)
        weights = outcomes.copies
        if (is_skipped := np.isnan(tops)).any():
            weights, tops = np.where(is_skipped, 0.0, weights), np.where(is_skipped, 0.0, tops)
        totals = np.bincount(outcomes.groups, weights, outcomes.group_count)
        return exact_mean(outcomes.groups, weights=weights, tops=tops, bottoms=bottoms, totals=totals)

    def undefined_labels(self, view: View) -> int:
        _, bottoms = self.terms(view.by_label)
        return int(view.by_label.copies[bottoms == 0].sum())


def f_beta(beta: Fraction) -> Ratio:
    """From counts, not from precision and recall: with beta² = p/q, F = (p+q)tp / ((p+q)tp + p fn + q fp)."""
    p, q = (beta**2).as_integer_ratio()

    def terms(counts: Outcomes) -> tuple[Array, Array]:
        tops = (p + q) * counts.tp
        return tops, tops + p * counts.fn + q * counts.fp

    return Ratio(terms)


def _correlation(outcomes: Outcomes) -> tuple[Array, Array]:
    """The whole value is the top, since a root is no fraction. The bottom only says where it is defined."""
    tp, fp, fn, tn = (count.astype(np.longdouble) for count in (outcomes.tp, outcomes.fp, outcomes.fn, outcomes.tn))
    spread = np.sqrt((tp + fp) * (tp + fn) * ((tn + fp) * (tn + fn)))
    return (tp * tn - fp * fn) / np.where(spread > 0, spread, 1), np.where(spread > 0, 1.0, 0.0)


RATIOS = {
    "precision": Ratio(lambda counts: (counts.tp, counts.tp + counts.fp)),
    "recall": Ratio(lambda counts: (counts.tp, counts.tp + counts.fn)),
    "specificity": Ratio(lambda counts: (counts.tn, counts.tn + counts.fp), AtZero.ZERO_DIVISION),
    "f1": f_beta(Fraction(1)),
    "jaccard": Ratio(lambda counts: (counts.tp, counts.tp + counts.fp + counts.fn)),
    "mcc": Ratio(_correlation, AtZero.ZERO),
}


def averaged(ratio: Ratio, average: Average, view: View) -> Array:
    zero_values = view.zero_values
    match average:
        case Average.SAMPLES:
            values = ratio.mean(view.by_row, zero_values)
        case Average.MICRO:
            values = ratio.each(view.pooled, zero_values)
        case Average.BINARY:
            values = ratio.each(view.positive, zero_values)
        case Average.MACRO:
            values = ratio.mean(view.by_label, zero_values)
        case Average.WEIGHTED:
            by_support = ratio.mean(replace(view.by_label, copies=view.by_label.support), zero_values)
            # With no true label at all, the weighted mean is itself 0/0.
            zero_over_zero = replace(ratio, terms=lambda counts: (counts.support, counts.support))
            values = np.where(view.support > 0, by_support, zero_over_zero.each(view.pooled, zero_values))
    return np.where(view.weight > 0, values, np.nan)


def f1_of_means(view: View) -> Array:
    precision, recall = (averaged(RATIOS[name], Average.MACRO, view) for name in ("precision", "recall"))
    return 2 * precision * recall / np.where(precision + recall == 0, 1, precision + recall)


def exact_match(view: View) -> Array:
    rows = view.by_row
    is_exact = rows.fp + rows.fn == 0
    return exact_mean(rows.groups, weights=rows.copies, tops=is_exact, bottoms=1.0, totals=view.weight)


def over_cells(view: View, by_group: Array) -> Array:
    """The mean over every row and label. With no label at all, that is 0/0."""
    if not view.label_count:
        return np.where(view.weight > 0, view.zero_values.zero_division, np.nan)
    groups = np.arange(view.groups.count)
    return exact_mean(groups, weights=1.0, tops=by_group, bottoms=view.label_count, totals=view.weight)


def hamming_loss(view: View) -> Array:
    return over_cells(view, view.pooled.fp + view.pooled.fn)


def true_cardinality(view: View) -> Array:
    return _over_rows(view, view.support)


def predicted_cardinality(view: View) -> Array:
    return _over_rows(view, view.pooled.tp + view.pooled.fp)


def _over_rows(view: View, by_group: Array) -> Array:
    return by_group / np.where(view.weight > 0, view.weight, np.nan)
