"""Intervals, worked out again from the rows with scikit-learn and SciPy."""

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics as sk

import mlbatch
from tests.support import synthetic

ROWS, LABELS = 1200, 3
METRICS = {
    "f1_macro": lambda truth, scores, w: sk.f1_score(truth, scores >= 0.5, average="macro", sample_weight=w),
    "roc_auc_micro": lambda truth, scores, w: sk.roc_auc_score(truth, scores, average="micro", sample_weight=w),
    "average_precision_macro": lambda truth, scores, w: sk.average_precision_score(truth, scores, sample_weight=w),
    "ndcg@2": lambda truth, scores, w: sk.ndcg_score(truth, scores, k=2, sample_weight=w),
}


def bucket_of(key):
    """The top six bits of SplitMix64."""
    key = (key + 0x9E3779B97F4A7C15) % 2**64
    key = (key ^ key >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    key = (key ^ key >> 27) * 0x94D049BB133111EB % 2**64
    return (key ^ key >> 31) >> 58


def by_hand(name, columns):
    """The value, and the value without each bucket."""
    truth = np.array([np.isin(range(LABELS), row) for row in columns["y_true"]])
    scores, weights, buckets = (
        np.array(columns["y_score"]),
        np.array(columns["w"]),
        np.array(list(map(bucket_of, columns["id"]))),
    )
    kept = [buckets != bucket for bucket in range(-1, 64)]
    value, *replicates = (METRICS[name](truth[rows], scores[rows], weights[rows]) for rows in kept)
    return value, np.array(replicates)


def variance(replicates):
    return 63 * replicates.var()


@pytest.mark.parametrize(("name", "level"), list(zip(METRICS, (0.95, 0.8, 0.99, 0.9))))
def test_an_interval_and_a_paired_change(name, level):
    models = [synthetic(ROWS, labels=LABELS, levels=10, skill=skill) for skill in (0.6, 0.8)]
    runs = [mlbatch.evaluate(model, pred="none", metric=name, weight="w", ci=True, ci_level=level) for model in models]
    (before, old), (after, new) = (by_hand(name, model) for model in models)
    t = stats.t.ppf((1 + level) / 2, 63)

    # Wilson's bounds p solve (value - p)² = t² p (1 - p) / n, at the n that the variance implies.
    pull = t**2 * variance(new) / (after * (1 - after))
    assert runs[1].intervals[name] == pytest.approx(sorted(np.roots([1 + pull, -2 * after - pull, after**2])), rel=1e-9)

    reach = t * variance(new - old) ** 0.5
    change = mlbatch.compare(*runs).metrics[name]
    assert change["interval"] == pytest.approx([after - before - reach, after - before + reach], rel=1e-9)
