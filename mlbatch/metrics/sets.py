"""Metrics of predicted sets. Each ratio is written once, and serves rows, labels and pooled counts alike."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from mlbatch.arrays import Array
from mlbatch.metrics.view import Outcomes, Rules, View
from mlbatch.stats.exact import exact_mean


@dataclass(frozen=True)
class Ratio:
    terms: Callable[[Outcomes], tuple[Array, Array]]
    at_zero: str = "both_empty"  # The rule for 0/0: both_empty where it applies, zero_division, or zero.

    def settled(self, outcomes: Outcomes, rules: Rules) -> tuple[Array, Array]:
        """Tops and bottoms with 0/0 replaced. A top is NaN where the rule is to skip."""
        top, bottom = self.terms(outcomes)
        undefined = bottom == 0
        value: Array | float = 0.0 if self.at_zero == "zero" else rules.zero_division
        if self.at_zero == "both_empty" and rules.both_empty != value:
            value = np.where(outcomes.tp + outcomes.fp + outcomes.fn == 0, rules.both_empty, value)
        return np.where(undefined, value, top), np.where(undefined, 1.0, bottom)

    def each(self, outcomes: Outcomes, rules: Rules) -> Array:
        top, bottom = self.settled(outcomes, rules)
        return (top / bottom).astype(np.float64)

    def mean(self, outcomes: Outcomes, rules: Rules) -> Array:
        top, bottom = self.settled(outcomes, rules)
        weights = np.where(np.isnan(top), 0.0, outcomes.copies)
        totals = np.bincount(outcomes.groups, weights, outcomes.count)
        return exact_mean(outcomes.groups, weights, np.nan_to_num(top), bottom, totals)


def f_beta(beta: Fraction) -> Ratio:
    """From counts, not from precision and recall: with beta² = p/q, F = (p+q)tp / ((p+q)tp + p fn + q fp)."""
    p, q = (beta**2).as_integer_ratio()
    return Ratio(lambda o: ((p + q) * o.tp, (p + q) * o.tp + p * o.fn + q * o.fp))


def _correlation(outcomes: Outcomes) -> tuple[Array, Array]:
    tp, fp, fn, tn = (count.astype(np.longdouble) for count in (outcomes.tp, outcomes.fp, outcomes.fn, outcomes.tn))
    spread = np.sqrt((tp + fp) * (tp + fn) * ((tn + fp) * (tn + fn)))
    return (tp * tn - fp * fn) / np.where(spread > 0, spread, 1), (spread > 0).astype(np.float64)


RATIOS = {
    "precision": Ratio(lambda o: (o.tp, o.tp + o.fp)),
    "recall": Ratio(lambda o: (o.tp, o.tp + o.fn)),
    "specificity": Ratio(lambda o: (o.tn, o.tn + o.fp), "zero_division"),
    "f1": f_beta(Fraction(1)),
    "jaccard": Ratio(lambda o: (o.tp, o.tp + o.fp + o.fn)),
    "mcc": Ratio(_correlation, "zero"),
}


def averaged(ratio: Ratio, average: str, view: View) -> Array:
    rules = view.split.rules
    if average == "samples":
        return ratio.mean(view.by_row, rules)
    if average == "macro":
        return np.where(view.weight > 0, ratio.mean(view.by_label, rules), np.nan)
    pooled = view.pooled
    if average == "weighted":
        labels = view.by_label
        # With no true label at all, the weighted mean is itself 0/0.
        fallback = replace(ratio, terms=lambda o: (o.tp, o.tp)).each(pooled, rules)
        values = np.where(
            pooled.tp + pooled.fn > 0, ratio.mean(replace(labels, copies=labels.tp + labels.fn), rules), fallback
        )
    else:
        values = ratio.each(pooled, rules)
    return np.where(view.weight > 0, values, np.nan)


def row_mean(top: Callable[[Outcomes], Array], view: View, per_label: bool = False) -> Array:
    rows = view.by_row
    if per_label and not view.split.labels:
        return np.where(view.weight > 0, view.split.rules.zero_division, np.nan)
    return exact_mean(rows.groups, rows.copies, top(rows), view.split.labels if per_label else 1, view.weight)
