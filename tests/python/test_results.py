"""Results as other programs use them: flat, pickled, and by any name of a metric."""

import gc
import json
import pickle
import posixpath
import re
from collections import namedtuple

import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import f1_score

import mlbatch
from tests.support import synthetic, write

ODD = [
    "a/b",
    "a_b",
    "a b",
    "..",
    ".",
    "é",
    "猫",
    "a@1",
    "x" * 300,
    "x" * 301,
    "null",
    "--null",
    "a - b",
    "-1",
    "1",
    "f1",
]


def assert_mlflow_accepts(flat):
    """Its documented rules for a key, and those of its store of files."""
    for key, value in flat.items():
        assert re.fullmatch(r"[/\w.\- ]{1,250}", key) and type(value) is float and np.isfinite(value), key
        assert posixpath.normpath(key) == key and not key.startswith(("..", "/")), key
        assert not any(other.startswith(f"{key}/") for other in flat), key


def test_flat_keeps_every_figure_apart():
    truth = [{name} for name in ODD]
    table = {"y_true": truth, "y_score": [{name: 0.9} for name in ODD], "a/b": [*ODD[:-1], None], "c": ODD[::-1]}
    result = mlbatch.evaluate(table, by=["a/b", "a/b,c"], per_label=True, metric="precision@1,f0.5_micro")
    flat = result.flat("val/")
    assert_mlflow_accepts(flat)
    assert len(flat) == 3 * (1 + len(result.slices)) + len(ODD) * (result.per_label.width - 1)
    assert flat["val/precision_at_1"] == flat["val/per-label/猫/recall"] == 1 and flat["val/rows"] == len(ODD)
    with pytest.raises(mlbatch.UsageError, match="prefix"):
        result.flat("../")


def test_flat_has_intervals_and_no_undefined_figure():
    result = mlbatch.evaluate(synthetic(), by="country", ci=True, metric="f1_micro")
    flat, germany = result.flat(), result.slices.row(0, named=True)
    assert [flat["f1_micro_lower"], flat["f1_micro_upper"]] == result.intervals["f1_micro"]
    assert flat["by/country/de/f1_micro"] == germany["f1_micro"]
    assert mlbatch.evaluate(y_true=[1, 1], y_pred=[1, 1], metric="kappa").flat() == {"rows": 2}


@pytest.mark.parametrize("is_single_label", [False, True])
def test_compute_metrics(is_single_label):
    """A Trainer passes float32 logits and the labels, renames the keys of the dict in place, and saves it as JSON."""
    random = np.random.default_rng(0)
    logits = random.normal(size=(50, 4)).astype(np.float32)
    labels = random.integers(0, 4, 50) if is_single_label else (random.random((50, 4)) < 0.4).astype(np.float32)
    p = namedtuple("EvalPrediction", "predictions label_ids")(logits, labels)
    flat = mlbatch.evaluate(y_true=p.label_ids, y_score=p.predictions, logits=True).flat()
    assert type(flat) is dict and json.loads(json.dumps(flat)) == flat
    expected = f1_score(labels, logits.argmax(1) if is_single_label else logits >= 0, average="macro")
    assert flat["f1_macro"] == pytest.approx(expected)
    assert_mlflow_accepts(flat)


def test_metrics_answer_to_any_spelling():
    result = mlbatch.evaluate(synthetic(), metric=["aiming", "F1_micro"], ci=True)
    assert result.metrics["aiming"] == result.metrics.get("Aiming") == result.metrics["precision_samples"]
    assert result.intervals["F1_micro"] == result.intervals["f1_micro"]
    assert mlbatch.compare(result, result).metrics["aiming"]["delta"] == 0
    assert "aiming" in result.metrics and "subset_accuracy" not in result.metrics and 3 not in result.metrics
    written = result.to_dict()["metrics"]
    assert type(written) is dict and list(written) == ["precision_samples", "f1_micro"]
    with pytest.raises(KeyError, match="nothing"):
        result.metrics["nothing"]


def test_results_pickle_without_their_scratch(tiny_tasks, tmp_path):
    columns = synthetic(120) | {"user": np.arange(120) % 20, "day": np.datetime64("2026-01-01") + np.arange(120) // 40}
    own = mlbatch.counts_metric(lambda tp, fp, fn, tn: tp / (tp + fn), "micro", name="found")
    folder = write(tmp_path / "data", pa.table(columns), [60])
    options = {"by": "user", "metric": ["f1_micro", "f2_macro", "map@2", own], "scratch": tmp_path / "scratch"}
    result = mlbatch.evaluate(folder, **options)
    assert result.run.slices[0].folders
    subjects = [result, mlbatch.compare(result, result), mlbatch.trend(folder, time="day", **options)]
    pickled = pickle.dumps(subjects)
    expected, merged = [each.to_dict() for each in subjects], mlbatch.merge(result).slices
    del result, subjects
    gc.collect()
    assert not list((tmp_path / "scratch").iterdir())
    copies = pickle.loads(pickled)
    assert [each.to_dict() for each in copies] == expected
    assert mlbatch.merge(copies[0]).slices.equals(merged)
