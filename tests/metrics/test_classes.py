"""Single-label and binary classifiers, against the oracle and against scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, softmax
from sklearn import metrics as sk

import mlbatch
from mlbatch.metrics.catalog import CATALOG
from mlbatch.metrics.metric import Classes
from tests import oracle
from tests.support import cli, cli_json, refused, sets_of, stable, write

RANDOM = np.random.default_rng(0)
TRUE, WEIGHT, SITE = RANDOM.integers(0, 4, 300), RANDOM.random(300), RANDOM.choice([2, 10], 300)
LOGITS = RANDOM.normal(size=(300, 4)) + np.eye(4)[TRUE]
PRED, NAMES = LOGITS.argmax(1), np.array(["ant", "barn owl", "cat", "dog"])
IS_TRUE, CHANCE = (TRUE == 1).astype(int), np.round(expit(LOGITS[:, 1] - 1), 1).clip(0.05, 0.95)


@settings(max_examples=20)
@given(
    st.sampled_from(["ab", "abc"]).flatmap(
        lambda labels: st.tuples(
            st.just(list(labels)),
            st.lists(
                st.tuples(*[st.sampled_from(labels)] * 2, *[st.integers(0, 3)] * 2, st.booleans()),
                min_size=1,
                max_size=9,
            ),
        )
    )
)
def test_every_metric_equals_the_oracle(tiny_tasks, case):
    labels, rows = case
    kinds = (Classes.ONE_A_ROW, Classes.TWO) if len(labels) == 2 else (Classes.ONE_A_ROW,)
    names = [name for name, metric in CATALOG.items() if metric.classes in kinds]
    true, pred, levels, weights, slices = map(list, zip(*rows))
    scores = [dict.fromkeys(labels, level / 4) for level in levels]
    result = mlbatch.evaluate(
        y_true=true, y_pred=pred, y_score=scores, weight=weights, by=slices, vocabulary=labels, metric=names
    ).to_dict()
    for entry in (result, *result["slices"]):
        kept = [row for row, value in enumerate(slices) if entry is result or value == entry["by"]["group"]]
        sides = ([{side[row]} for row in kept] for side in (true, pred))
        data = oracle.Data(labels, *sides, [scores[row] for row in kept], [weights[row] for row in kept])
        for name in names:
            expected = oracle.value(name, data)
            assert entry["metrics"][name] == (pytest.approx(expected) if name == "mcc_binary" else expected), name
        matrix = oracle.confusion_matrix(data)
        cells = [(x, y, count) for x, row in zip(labels, matrix) for y, count in zip(labels, row) if count]
        assert [tuple(cell.values()) for cell in entry["confusion_matrix"]] == cells


@pytest.mark.parametrize("weight", [None, WEIGHT])
@pytest.mark.parametrize("spelt", [np.asarray, NAMES.take, lambda ids: pd.Series(ids + 1.0)])
def test_classes_agree_with_scikit_learn(weight, spelt):
    true, pred = spelt(TRUE), spelt(PRED)
    result = mlbatch.evaluate(y_true=true, y_pred=pred, weight=weight)
    for name in ("accuracy", "balanced_accuracy", "kappa"):
        expected = getattr(sk, CATALOG[name].scikit_learn)(true, pred, sample_weight=weight)
        assert result.metrics[name] == pytest.approx(expected, rel=1e-12)
    assert result.metrics["f1_macro"] == pytest.approx(sk.f1_score(true, pred, average="macro", sample_weight=weight))
    assert result.confusion_matrix == pytest.approx(sk.confusion_matrix(true, pred, sample_weight=weight))


def test_negative_classes_must_be_declared():
    refused(4, "has the class -1.*--vocabulary", y_true=TRUE - 1, y_pred=PRED - 1)
    result = mlbatch.evaluate(y_true=TRUE - 1, y_pred=PRED - 1, vocabulary=[-1, 0, 1, 2])
    assert (result.confusion_matrix == sk.confusion_matrix(TRUE, PRED)).all()


def test_scores_predict_their_best_class():
    chances = softmax(LOGITS, axis=1)
    for arguments in ({"y_score": chances}, {"y_score": LOGITS, "logits": True}):
        found = mlbatch.evaluate(y_true=TRUE, **arguments).metrics
        assert found["accuracy"] == sk.accuracy_score(TRUE, PRED)
        assert found["roc_auc_macro"] == pytest.approx(sk.roc_auc_score(TRUE, chances, multi_class="ovr"))
    named = mlbatch.evaluate(y_true=NAMES[TRUE], y_score=pd.DataFrame(LOGITS, columns=NAMES), logits=True)
    assert named.metrics == pytest.approx(found)
    refused(4, "--vocabulary", y_true=NAMES[TRUE], y_score=chances)
    refused(2, "unlike scikit-learn's", y_true=TRUE, y_score=chances, metric="log_loss")
    refused(4, "logits predict none or several.*--top-k 1", {"y_true": TRUE, "logits": LOGITS.tolist()}, logits=True)


@pytest.mark.parametrize(
    ("scores", "options", "threshold"),
    [
        (CHANCE, {}, 0.5),
        (CHANCE.astype(np.float32)[:, None], {"threshold": 0.7}, 0.7),
        (CHANCE.tolist(), {"thresholds": {"1": 0.2}}, 0.2),
        (np.log(CHANCE / (1 - CHANCE)), {"logits": True}, 0.5),
    ],
)
def test_one_score_gives_scikit_learns_binary_figures(scores, options, threshold):
    pred, weighted = (threshold <= CHANCE).astype(int), {"sample_weight": WEIGHT}
    result = mlbatch.evaluate(y_true=IS_TRUE.astype(bool), y_score=scores, weight=WEIGHT, **options)
    of_classes = {name: CATALOG[name].scikit_learn.partition("(")[0] for name in list(result.metrics)[:6]}
    of_scores = {"roc_auc_binary": "roc_auc_score", "average_precision_binary": "average_precision_score"}
    of_scores |= {"brier": "brier_score_loss", "log_loss": "log_loss"}
    expected = {name: getattr(sk, function)(IS_TRUE, pred, **weighted) for name, function in of_classes.items()}
    expected |= {name: getattr(sk, function)(IS_TRUE, CHANCE, **weighted) for name, function in of_scores.items()}
    assert result.metrics == pytest.approx(expected)
    assert result.confusion_matrix == pytest.approx(sk.confusion_matrix(IS_TRUE, pred, **weighted))
    decided = mlbatch.evaluate(y_true=IS_TRUE, y_pred=pred, weight=WEIGHT).metrics
    assert decided == pytest.approx({name: expected[name] for name in of_classes})


def test_no_other_reading_of_a_binary_classifier():
    for arguments in ({"y_score": CHANCE}, {"y_pred": CHANCE >= 0.5}):
        found = mlbatch.evaluate(y_true=IS_TRUE, metric="f1_macro,f1_micro", **arguments).metrics
        for average in ("macro", "micro"):
            assert found[f"f1_{average}"] == pytest.approx(sk.f1_score(IS_TRUE, CHANCE >= 0.5, average=average))
    never = mlbatch.evaluate(y_true=IS_TRUE[:, None], y_pred=np.zeros(300)).metrics
    assert never["accuracy"] == sk.accuracy_score(IS_TRUE, np.zeros(300))
    margins = mlbatch.evaluate(y_true=IS_TRUE, y_score=LOGITS[:, 1], raw_scores=True).metrics
    assert margins["roc_auc_binary"] == pytest.approx(sk.roc_auc_score(IS_TRUE, LOGITS[:, 1]))
    refused(2, "choose average_precision_binary", y_true=IS_TRUE, y_score=CHANCE, metric="average_precision_macro")
    beside = mlbatch.evaluate(y_true=IS_TRUE, y_pred=PRED == 1, y_score=LOGITS[:, 1]).metrics
    assert beside["roc_auc_binary"] == margins["roc_auc_binary"] and "brier" not in beside
    both = np.column_stack([1 - CHANCE, CHANCE])
    for scores in (both, both.tolist(), pd.DataFrame(both)):
        found = mlbatch.evaluate(y_true=IS_TRUE, y_score=scores).metrics
        assert found["f1_binary"] == pytest.approx(sk.f1_score(IS_TRUE, both.argmax(1)))
    refused(2, "in that order", y_true=IS_TRUE, y_score=CHANCE, vocabulary=[1, 0])
    refused(4, "pass y_true=", CHANCE, IS_TRUE)
    refused(4, "flat array of 0 and 1", y_true=TRUE, y_score=CHANCE)
    refused(4, "Pass scores as y_score", y_true=IS_TRUE, y_pred=CHANCE)
    refused(4, "--logits", y_true=IS_TRUE, y_score=LOGITS[:, 1])


def test_tuning_one_score():
    tuning = mlbatch.tune(y_true=IS_TRUE, y_score=CHANCE)
    best = max(sk.f1_score(IS_TRUE, level <= CHANCE) for level in np.unique(CHANCE))
    applied = mlbatch.evaluate(y_true=IS_TRUE, y_score=CHANCE, thresholds=tuning.thresholds)
    assert tuning.after["f1_binary"] == applied.metrics["f1_binary"] == pytest.approx(best)


def test_other_rows_are_refused():
    refused(4, "accuracy needs exactly one true label.*1 row.*exact_match", sets_of(("ab", "a")), metric="accuracy")
    refused(4, "kappa needs exactly one predicted label", sets_of(("a", ""), ("b", "b")), gate="kappa>0")
    refused(4, "give --top-k 1", y_true=TRUE, y_score=expit(LOGITS), threshold=0.5, metric="kappa")
    refused(4, "f1_binary needs the classes 0 and 1", y_true=["a", "b"], y_pred=["a", "a"], metric="f1_binary")
    refused(4, "one label or several", y_true=["a,b"], y_pred=["a"])
    with pytest.raises(mlbatch.DataError, match="exactly one true label"):
        mlbatch.load(mlbatch.evaluate(sets_of(("ab", "a"))), metric="kappa")


def test_files_merging_intervals_and_reports(tiny_tasks, tmp_path):
    columns = {"id": np.arange(300), "y_true": NAMES[TRUE], "y_pred": NAMES[PRED], "site": SITE}
    folder = write(tmp_path / "data", columns, [100])
    options = {"metric": "single_label", "by": "site", "ci": True, "separator": "none"}
    whole = mlbatch.evaluate(folder, **options)
    for part in "01":
        mlbatch.evaluate(folder / f"part-{part}.parquet", output=tmp_path / part, **options)
    merged = mlbatch.merge(tmp_path / "0", tmp_path / "1", output=tmp_path / "run")
    assert stable(merged) == stable(whole)
    for entry in stable(whole)["slices"]:
        true, pred = (side[entry["by"]["site"] == SITE] for side in (TRUE, PRED))
        assert [cell["rows"] for cell in entry["confusion_matrix"]] == sk.confusion_matrix(true, pred).ravel().tolist()

    draws = np.random.default_rng(1).integers(0, 300, (200, 300))
    resampled = [sk.cohen_kappa_score(TRUE[rows], PRED[rows]) for rows in draws]
    assert whole.intervals["kappa"] == pytest.approx(np.quantile(resampled, [0.025, 0.975]), abs=0.03)

    first_row = sk.confusion_matrix(TRUE, PRED)[0].tolist()
    assert [cell["rows"] for cell in cli_json("report", tmp_path / "run")["confusion_matrix"][:4]] == first_row
    assert ["ant", *map(str, first_row)] in [
        line.split() for line in cli("report", tmp_path / "run").stdout.split("\n")
    ]
    assert f'confusion_matrix,"true=ant,predicted=ant",rows,{first_row[0]},' in merged.render("csv")
    assert "Confusion matrix" in merged.render("html")
    many = mlbatch.evaluate(y_true=np.arange(50), y_pred=np.arange(50) // 2 * 2)
    assert "The 20 commonest mistakes" in many.render("markdown")
