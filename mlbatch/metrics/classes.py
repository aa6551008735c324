"""Metrics of classifiers that give each row exactly one label, its class."""

import numpy as np

from mlbatch.arrays import Array
from mlbatch.metrics.view import View
from mlbatch.stats.exact import exact_mean


def balanced_accuracy(view: View) -> Array:
    """A class that is never true has no recall, and is left out whatever the rule for 0/0."""
    classes = view.by_label
    is_true = (classes.support > 0).astype(np.float64)
    return exact_mean(
        classes.groups,
        weights=is_true,
        tops=classes.tp,
        bottoms=np.where(is_true, classes.support, 1.0),
        totals=np.bincount(classes.groups, is_true, classes.group_count),
    )


def kappa(view: View) -> Array:
    """1 - errors / errors by chance. By chance, a row is wrong as often as another class than its own is predicted."""
    classes = view.by_label
    by_chance = exact_mean(
        classes.groups,
        weights=classes.support,
        tops=classes.fn + classes.tn,
        bottoms=1.0,
        totals=np.ones(classes.group_count),
    )
    # Both are times the rows' weight, so that they stay whole numbers.
    return (by_chance - view.weight * view.pooled.fp) / np.where(by_chance > 0, by_chance, np.nan)
