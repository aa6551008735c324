"""The scorer, in scikit-learn's own searches and against its own scorers."""

import pickle

import numpy as np
import pytest
from sklearn.datasets import make_classification, make_multilabel_classification
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import f1_score, hamming_loss, make_scorer
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import KNeighborsClassifier

import mlbatch

SETS = make_multilabel_classification(90, n_classes=4, random_state=0)
X, THREE = make_classification(90, n_classes=3, n_informative=4, random_state=0)
NAMED, TWO = np.array(["z, a", "NA", "m"])[THREE], (THREE == 0).astype(int)
WORDS = np.where(TWO, "fraud", "ok")
LOGISTIC, RIDGE = LogisticRegression(), RidgeClassifier()
CASES = [
    (KNeighborsClassifier(), SETS, "f1_macro", {}, "f1_macro"),
    (KNeighborsClassifier(), SETS, "roc_auc_macro", {}, "roc_auc"),
    (KNeighborsClassifier(), SETS, "f1_micro", {"threshold": 0.5}, "f1_micro"),
    (KNeighborsClassifier(), SETS, "hamming_loss", {}, make_scorer(hamming_loss, greater_is_better=False)),
    (OneVsRestClassifier(RIDGE), SETS, "average_precision_macro", {}, "average_precision"),
    (LOGISTIC, (X, NAMED), "balanced_accuracy", {}, "balanced_accuracy"),
    (LOGISTIC, (X, NAMED), "roc_auc_macro", {}, "roc_auc_ovr"),
    (LOGISTIC, (X, 5.0 * THREE - 5), "recall@2", {}, "top_k_accuracy"),
    (LOGISTIC, (X, TWO), "f1_macro", {}, "f1_macro"),
    (LOGISTIC, (X, TWO), "brier", {}, "neg_brier_score"),
    (LOGISTIC, (X, WORDS), "log_loss", {}, "neg_log_loss"),
    (LOGISTIC, (X, WORDS), "f1_binary", {"pos_label": "fraud"}, make_scorer(f1_score, pos_label="fraud")),
    (RIDGE, (X, WORDS), "roc_auc_binary", {}, "roc_auc"),
    (RIDGE, (X, 2 * TWO - 1), "average_precision_binary", {}, "average_precision"),
    (RIDGE, (X, 2 * TWO - 1), "accuracy", {}, "accuracy"),
]


@pytest.mark.parametrize(("model", "data", "metric", "options", "theirs"), CASES, ids=[case[2] for case in CASES])
def test_scores_equal_scikit_learns(model, data, metric, options, theirs):
    ours = pickle.loads(pickle.dumps(mlbatch.scorer(metric, **options)))
    found, expected = (cross_val_score(model, *data, scoring=s, cv=2, error_score="raise") for s in (ours, theirs))
    assert found == pytest.approx(expected, rel=1e-12)


def test_a_weighted_search_in_other_processes():
    scoring = {"ours": mlbatch.scorer("f1_macro"), "theirs": "f1_macro"}
    search = GridSearchCV(RIDGE, {"alpha": [1, 99]}, scoring=scoring, refit="ours", cv=2, n_jobs=2, error_score="raise")
    found = search.fit(X, NAMED, sample_weight=np.arange(90) % 3 + 1).cv_results_
    assert found["mean_test_ours"] == pytest.approx(found["mean_test_theirs"], rel=1e-12)
    assert pickle.loads(pickle.dumps(search)).score(X, NAMED) == search.score(X, NAMED)


def test_a_label_that_training_never_saw():
    x, y = SETS
    model = KNeighborsClassifier().fit(x, y * [1, 1, 1, 0])
    expected = f1_score(y, model.predict(x), average="micro")
    assert mlbatch.scorer("f1_micro", threshold=0.5)(model, x, y) == pytest.approx(expected)


def test_refusals():
    for metric, options, pattern in (
        ("chou", {}, "one metric"),
        ("cardinality_pred", {}, "cannot choose a model"),
        ("f1_micro", {"top_k": 0}, "for `top_k`"),
    ):
        with pytest.raises(mlbatch.UsageError, match=pattern):
            mlbatch.scorer(metric, **options)
    model = RidgeClassifier().fit(X, WORDS)
    for metric, pattern in (("brier", "needs predict_proba"), ("f1_binary", "pos_label")):
        with pytest.raises(mlbatch.UsageError, match=pattern):
            mlbatch.scorer(metric)(model, X, WORDS)
