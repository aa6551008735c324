"""y_true, y_pred and y_score in every container, and arrays for the options, against scikit-learn."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn import metrics as sk

import mlbatch
from tests.support import refused, stable

RANDOM = np.random.default_rng(0)
TRUE = (RANDOM.random((60, 3)) < 0.4).astype(int)
SCORE = np.round((TRUE + 2 * RANDOM.random(TRUE.shape)) / 3, 2)
PRED = (SCORE >= 0.6).astype(int)
WEIGHT, SITE = RANDOM.integers(1, 9, 60) / 4, RANDOM.choice(["a", "b"], 60)
NAMES = ["dog", "cat", "e.e*l"]


class Foreign:
    """An array of some other library."""

    def __init__(self, array):
        self._array = array

    def __array__(self, dtype=None, copy=None):
        return self._array


def sets(matrix):
    return [set(np.flatnonzero(row).tolist()) for row in matrix]


CONTAINERS = {
    "matrix": np.asarray,
    "floats": lambda matrix: matrix.astype(np.float32),
    "lists": np.ndarray.tolist,
    "sparse": sparse.csr_array,
    "foreign": Foreign,
    "pandas": lambda matrix: pd.DataFrame(matrix, columns=NAMES),
    "polars": lambda matrix: pl.DataFrame(matrix, schema=NAMES),
    "pandas series": lambda matrix: pd.Series(list(matrix)),
    "polars series": pl.Series,
}


@pytest.mark.parametrize("kind", CONTAINERS)
def test_every_container_alone_and_beside_a_matrix(kind):
    held = CONTAINERS[kind]
    for true in (held(TRUE), TRUE):
        found = mlbatch.evaluate(y_true=true, y_pred=held(PRED), y_score=held(SCORE), metric="f1_macro,roc_auc_macro")
        assert found.metrics["f1_macro"] == pytest.approx(sk.f1_score(TRUE, PRED, average="macro"))
        assert found.metrics["roc_auc_macro"] == pytest.approx(sk.roc_auc_score(TRUE, SCORE))
    decided = mlbatch.evaluate(y_true=held(TRUE), y_score=SCORE, metric="f1_macro").metrics["f1_macro"]
    assert decided == pytest.approx(sk.f1_score(TRUE, SCORE >= 0.5, average="macro"))


def test_sets_and_narrow_matrices():
    found = mlbatch.evaluate(y_true=sets(TRUE), y_pred=pd.Series(sets(PRED))).metrics
    assert found["exact_match"] == sk.accuracy_score(TRUE, PRED)
    narrow = mlbatch.evaluate(y_true=TRUE[:, :2], y_pred=PRED[:, :2].astype(bool)).metrics
    assert narrow["hamming_loss"] == sk.hamming_loss(TRUE[:, :2], PRED[:, :2])


def test_a_role_is_never_guessed():
    scored = mlbatch.evaluate(y_true=TRUE, y_score=PRED).metrics
    assert scored["roc_auc_macro"] == pytest.approx(sk.roc_auc_score(TRUE, PRED))
    refused(4, "Pass scores as y_score", y_true=TRUE, y_pred=SCORE)
    refused(4, "y_true has fractions", y_true=SCORE, y_pred=TRUE)
    for held in CONTAINERS.values():
        refused(4, "y_pred", y_true=TRUE, y_pred=held(SCORE))


def test_frames_match_by_name_and_name_a_matrix():
    true, pred = (pd.DataFrame(matrix, columns=NAMES) for matrix in (TRUE, PRED))
    recalls = dict(zip(NAMES, sk.recall_score(TRUE, PRED, average=None)))
    for other in (pred[NAMES[::-1]], PRED):
        assert dict(mlbatch.evaluate(y_true=true, y_pred=other).per_label["label", "recall"].rows()) == recalls
    refused(4, "vocabulary", y_true=true, y_pred=pred[NAMES[::-1]], y_score=SCORE)
    refused(4, "'text' holds other things", y_true=true.assign(text="a"), y_pred=pred)


def test_arrays_for_options_equal_columns():
    units = np.arange(60) // 2
    table = {"y_true": TRUE.tolist(), "y_pred": PRED.tolist(), "sample_weight": WEIGHT, "site": SITE, "ci_unit": units}
    expected = stable(mlbatch.evaluate(table, weight="sample_weight", by="site", ci=True, ci_unit="ci_unit"))
    assert expected["metrics"]["f1_micro"] == pytest.approx(
        sk.f1_score(TRUE, PRED, average="micro", sample_weight=WEIGHT)
    )
    options = {"weight": Foreign(WEIGHT), "ci": True, "ci_unit": units.tolist()}
    for by in ({"site": SITE.tolist()}, pd.Series(SITE, name="site", dtype="category"), pl.DataFrame({"site": SITE})):
        assert stable(mlbatch.evaluate(y_true=TRUE, y_pred=PRED, by=by, **options)) == expected
    assert stable(mlbatch.evaluate(PRED, TRUE, by={"site": SITE}, **options)) == expected
    assert mlbatch.evaluate(y_true=TRUE, y_pred=PRED, by=SITE.tolist()).slices["group"].to_list() == ["a", "b"]
    frame = pl.DataFrame(table)
    assert mlbatch.evaluate(frame, by=frame["site"]).slices["site"].to_list() == ["a", "b"]


def test_thresholds_in_the_labels_order():
    thresholds = np.array([0.2, 0.5, 0.8])
    expected = pytest.approx(sk.f1_score(TRUE, thresholds <= SCORE, average="macro"))
    frame = pd.DataFrame(SCORE, columns=NAMES)
    for scores, given in ((SCORE, thresholds), (frame, [0.2, 0.5, 0.8]), (frame, pd.Series(thresholds, NAMES)[::-1])):
        assert mlbatch.evaluate(y_true=TRUE, y_score=scores, thresholds=given).metrics["f1_macro"] == expected
    refused(2, "2 numbers for 3 labels", y_true=TRUE, y_score=SCORE, thresholds=[0.1, 0.2])
    refused(2, "no order", y_true=[{"a"}], y_score=[{"a": 0.4}], thresholds=[0.1])


def test_tune_and_trend():
    assert mlbatch.tune(y_true=TRUE, y_score=SCORE).thresholds == mlbatch.tune(SCORE, TRUE).thresholds
    days = np.datetime64("2026-01-01") + np.arange(60) // 20
    periods = mlbatch.trend(y_true=TRUE, y_pred=PRED, time=days, metric="exact_match").periods
    assert periods["exact_match"].to_list() == (TRUE == PRED).all(1).reshape(3, 20).mean(1).tolist()


def test_rows_that_may_not_pair_are_refused():
    refused(4, "y_true has 60 rows, but y_pred has 59", y_true=TRUE, y_pred=PRED[1:])
    refused(4, "y_true has 60 rows, but sample_weight has 2", y_true=TRUE, y_pred=PRED, weight=[1, 2])
    true = pd.DataFrame(TRUE)
    refused(4, "indexes of y_true and y_pred differ", y_true=true, y_pred=pd.DataFrame(PRED)[::-1])
    refused(4, "indexes of y_true and group differ", y_true=true, y_pred=PRED, by=pd.Series(SITE)[::-1])


def test_unclear_calls_are_refused():
    refused(2, "not both", PRED, y_true=TRUE)
    refused(2, "Give y_true, with", y_true=TRUE)
    refused(2, "Give the predictions")
    refused(2, "takes an array", y_true="labels", y_pred="predicted")
    refused(2, "from a dict", y_true={"a": [1]}, y_pred=[1])
    refused(2, "in memory", "dump.parquet", weight=WEIGHT)
    refused(2, "Another column is named 'y_true'", y_true=TRUE, y_pred=PRED, by={"y_true": SITE})
    refused(4, "expected one value for each row", y_true=TRUE, y_pred=PRED, weight=SCORE)
    refused(5, "no rows", y_true=[], y_pred=[])
