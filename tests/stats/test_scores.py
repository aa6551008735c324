"""Decisions, the score shuffle and threshold tuning."""

import json
import math

import numpy as np
import pyarrow as pa
import pytest
from sklearn import metrics as sk

import mlbatch
from mlbatch.pipeline import count_stage, curve_stage
from mlbatch.sources.formats.parquet import ParquetFormat
from tests import oracle
from tests.support import cli, cli_json, named, only, refused, stable, synthetic, write

COLUMNS = only(synthetic(200, levels=8), "y_true", "y_score")


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {"threshold": 0.25},
        {"threshold": 0.25, "strict_threshold": True},
        {"top_k": 2},
        {"top_k": 3, "threshold": 0.75},
        {"thresholds": {"L001": 0.125, "L004": 1}},
    ],
)
def test_decisions(options, sparse):
    names = [f"L{label:03}" for label in range(7)]
    rows = [dict(zip(names, row)) for row in COLUMNS["y_score"]]
    limits = {
        name: options.get("thresholds", {}).get(name, options.get("threshold", 0 if "top_k" in options else 0.5))
        for name in names
    }
    chosen = [
        [
            x
            for x in oracle.top(row, options.get("top_k"), names)
            if row[x] > limits[x] or (row[x] == limits[x] and "strict_threshold" not in options)
        ]
        for row in rows
    ]
    scores = (
        pa.array([list(row.items())[::-1] for row in rows], pa.map_(pa.string(), pa.float64()))
        if sparse
        else COLUMNS["y_score"]
    )
    table = {"y_true": named(COLUMNS["y_true"]), "y_score": scores, "y_pred": named([[0]] * 200)}
    result = mlbatch.evaluate(table, metric="chou", vocabulary=None if sparse else names, **options)
    assert result.per_label.equals(mlbatch.evaluate({"y_true": table["y_true"], "y_pred": chosen}).per_label)
    assert result.audit.get("labels_without_thresholds") == (5 if "thresholds" in options else None)


def test_bad_thresholds():
    refused(4, "none of the data's labels", COLUMNS, thresholds={"cat": 0.5})
    refused(2, "not a number", COLUMNS, thresholds={"0": "high"})
    refused(2, "no probability", COLUMNS, threshold=50)
    refused(2, "there are none", only(synthetic(), "y_true", "y_pred"), threshold=0.3)
    assert any("logits=True is set" in note for note in mlbatch.evaluate(COLUMNS, logits=True).notes)


def test_only_the_needed_columns_are_read(tmp_path, monkeypatch):
    folder, read, original = write(tmp_path, synthetic()), [], ParquetFormat.read
    monkeypatch.setattr(
        ParquetFormat, "read", lambda self, part, wanted: read.append(wanted.names) or original(self, part, wanted)
    )
    assert "ranks" not in mlbatch.evaluate(folder, metric="f1_macro").run.statistics
    assert set(read[-1]) == {"id", "y_true", "y_pred"}
    assert "label_curves" not in mlbatch.evaluate(folder, metric="map").run.statistics
    assert set(read[-1]) == {"id", "y_true", "y_score"}


@pytest.mark.parametrize("shape", ["sorted", "one tie", "one label"])
def test_ranges_stay_balanced(tiny_tasks, tmp_path, monkeypatch, shape):
    random = np.random.default_rng(1)
    scores = np.sort(random.random(3000))[::-1] if shape == "sorted" else random.random(3000)
    scores[random.random(3000) < (0.8 if shape == "one tie" else 0)] = 0.5
    labels = random.integers(0, 4, 3000) * (random.random(3000) < (0.05 if shape == "one label" else 1))
    true = random.random(3000) < scores
    columns = {
        "y_true": [[x] * bool(t) for x, t in zip(labels, true)],
        "top": labels[:, None].tolist(),
        "y_score": scores[:, None].tolist(),
    }
    held, original = [], curve_stage.split_into_ranges

    def spy(runs, entries):
        ranges = original(runs, entries)
        sizes = [
            sum(p.entries[1] - p.entries[0] for p in each.true_excerpts + each.false_excerpts)
            for each in ranges
            if not each.is_tie
        ]
        held.append(max(sizes) / (2 * entries + 8 * len(runs)))
        return ranges

    monkeypatch.setattr(curve_stage, "split_into_ranges", spy)
    options = {"score_labels": "top", "metric": "roc_auc_micro,average_precision_macro"}
    found = mlbatch.evaluate(write(tmp_path, columns, [1000, 2000]), **options).metrics
    hot = np.eye(4, dtype=bool)[labels]
    truth, dense = hot & true[:, None], np.where(hot, scores[:, None], -1)
    expected = [sk.roc_auc_score(truth, dense, average="micro"), sk.average_precision_score(truth, dense)]
    assert list(found.values()) == pytest.approx(expected, rel=1e-13)
    assert max(held) <= 1


@pytest.mark.parametrize(
    "options", [{}, {"strict_threshold": True}, {"beta": 2}, {"min_precision": 0.8}, {"logits": True}]
)
@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_tuning_finds_the_best_threshold(tiny_tasks, options, kind):
    columns = synthetic(120, labels=4)
    truth = np.array([np.isin(range(4), row) for row in columns["y_true"]])
    truth[2:, 3] = False
    scores = (np.array(columns["y_score"]) * (9 if "logits" in options else 1) - 4 * ("logits" in options)).astype(kind)
    tuning = mlbatch.tune(scores, truth, **options)
    assert (tuning.untuned, tuning.thresholds["3"]) == (["3"], 0.5)
    applying = {name: value for name, value in options.items() if name in ("strict_threshold", "logits")}
    applied = mlbatch.evaluate(scores, truth, thresholds=tuning.thresholds, metric=list(tuning.after), **applying)
    assert applied.metrics == tuning.after

    def worth(tp, fp, fn):
        if "min_precision" in options:
            return tp * (tp / (tp + fp) >= 0.8)
        return (1 + options.get("beta", 1) ** 2) * tp / (tp + fp + options.get("beta", 1) ** 2 * (tp + fn))

    for label, row in enumerate(applied.per_label[:3].to_dicts()):
        true, chosen = truth[:, label], scores[:, label] >= scores[:, label, None]
        best = max(worth((p & true).sum(), (p & ~true).sum(), (~p & true).sum()) for p in chosen)
        assert worth(row["tp"], row["fp"], row["fn"]) == best


def test_tune_writes_the_file_that_thresholds_reads(tmp_path):
    folder = write(tmp_path / "data", COLUMNS)
    outcome = cli("tune", folder, "-o", tmp_path / "t.json")
    assert json.loads(outcome.stdout) == json.loads((tmp_path / "t.json").read_text())
    after = cli_json("evaluate", folder, "--thresholds", tmp_path / "t.json")["metrics"]["f1_macro"]
    assert f"{after:.4f} after" in outcome.stderr and "rows that were tuned on" in outcome.stderr


def test_top_k_dumps_of_a_million_labels():
    top = np.arange(5000)[:, None] * 199 + np.arange(3)
    table = {"y_true": top[:, 1:2].tolist(), "top": top.tolist(), "y_score": [[0.9, 0.6, 0.1]] * 5000}
    options = {"score_labels": "top", "num_labels": 10**6, "propensities": {1: 5}, "train_rows": 1000}
    found = stable(
        mlbatch.evaluate(table, metric="mrr,psp@1,psp@2,label_coverage@2,coverage_error,roc_auc_macro", **options)
    )
    assert list(found["metrics"].values()) == [0.5, 0, 1, 1, 2, 1]


def test_raw_scores_and_thresholds_have_their_own_scale():
    truth, scores = np.array([[1, 0], [0, 1]]), np.array([[70.0, 20.0], [40.0, 0.7]])
    result = mlbatch.evaluate(scores, truth, raw_scores=True, threshold=30)
    assert (result.per_label["tp", "fp"].rows(), result.run.conventions.scale) == ([(1, 1), (0, 0)], "raw")
    refused(2, "lacks some labels.*--threshold", scores, truth, raw_scores=True, thresholds={"0": 30})


def test_the_propensity_constants():
    counts, (a, b) = {"a": 40, "b": 2}, (0.6, 2.6)
    gains = {name: 1 + (math.log(100) - 1) * (b + 1) ** a * (count + b) ** -a for name, count in counts.items()}
    table = {"y_true": [["a", "b"]], "y_score": [{"a": 0.9, "b": 0.1}]}
    result = mlbatch.evaluate(
        table, metric="psp@1", propensities=counts, train_rows=100, propensity_a=a, propensity_b=b
    )
    assert result.metrics["psp@1"] == pytest.approx(gains["a"] / gains["b"], rel=1e-14)


def test_the_memory_limit_sizes_the_buffers_and_the_workers(tmp_path, monkeypatch):
    seen, original = [], count_stage.CountStage.count
    monkeypatch.setattr(
        count_stage.CountStage,
        "count",
        lambda self: seen.append((self.stages.engine.workers, self.job.plan.room.budget)) or original(self),
    )
    for limit in (512 * 10**6, 10**9, 8 * 10**9):
        mlbatch.evaluate(COLUMNS, workers=8, memory_limit=limit)
        workers, budget = seen[-1]
        assert 3 * workers * budget < limit  # A thread holds a batch, its buffer, and the buffer's sorted copy.
    assert seen[0][0] < seen[1][0] < seen[2][0] == 8 and seen[2][1] > 5 * seen[1][1]
