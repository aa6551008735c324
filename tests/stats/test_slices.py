"""Many slices: what is counted for them, and that parts give the same bits as memory does."""

import gc
import json

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import mlbatch
from mlbatch.pipeline import resources, slice_stage
from mlbatch.prepare import slicing
from mlbatch.stats import parts
from tests.support import named, only, refused, sets_of, stable, synthetic, write

ROWS = 1500
COLUMNS = synthetic(ROWS, labels=6, levels=30)
# One slice has half of the rows.
COLUMNS["shop"] = [f"shop {number}" for number in np.random.default_rng(0).integers(-30, 30, ROWS).clip(0)]
COLUMNS |= {"y_true": named(COLUMNS["y_true"]), "y_pred": named(COLUMNS["y_pred"]), "names": named([range(6)] * ROWS)}
TABLE = pa.table(COLUMNS)
MERGEABLE = "f1_micro,f1_macro,exact_match,map,label_coverage@2,brier,ece_macro"
OPTIONS = {
    "metric": MERGEABLE,
    "by": ["shop", "country"],
    "id": "id",
    "weight": "w",
    "score_labels": "names",
    "ci": True,
}
WITH_CURVES = OPTIONS | {"metric": f"{MERGEABLE},average_precision_macro,roc_auc_micro"}


@pytest.fixture(scope="module")
def in_memory():
    runs = {"mergeable": mlbatch.evaluate(TABLE, **OPTIONS), "with curves": mlbatch.evaluate(TABLE, **WITH_CURVES)}
    assert all(slices.held for result in runs.values() for slices in result.run.slices)
    return runs


@pytest.fixture
def little_room(monkeypatch):
    monkeypatch.setattr(resources, "_DEFAULT_BUDGET", 200 * 6000)
    monkeypatch.setattr(parts, "_COUNTERS_SIDE_BY_SIDE", 3000)


def has_parts(result):
    return len(result.run.slices[0].parts) > 2


@pytest.mark.parametrize(
    ("metric", "expected"),
    [
        ("f1_micro,hamming_loss", set()),
        ("f1_samples", {"overlaps"}),
        ("f1_macro", {"label_counts"}),
        ("map,lrap", {"ranks"}),
        ("roc_auc_micro,ece", {"pooled_curves", "calibration"}),
    ],
)
def test_slices_hold_only_what_their_metrics_need(metric, expected):
    slices = mlbatch.evaluate(TABLE, by="shop", metric=metric, score_labels="names").run.slices[0]
    assert set(slices.held.frames) == slices.statistics == expected | {"totals"}


def test_a_metric_that_the_slices_were_not_counted_for(tmp_path):
    mlbatch.evaluate(TABLE, output=tmp_path, **OPTIONS | {"metric": "f1_micro"})
    result = mlbatch.load(tmp_path, "f1_macro")
    assert result.metrics == mlbatch.evaluate(TABLE, **OPTIONS | {"metric": "f1_macro"}).metrics
    assert result.slices["f1_macro"].is_null().all() and "not counted for 'f1_macro'" in " ".join(result.notes)
    with pytest.raises(mlbatch.UsageError, match="lacks the statistics"):
        mlbatch.load(tmp_path, gate="each_slice(f1_macro)>0")


def test_parts_give_the_same_bits_and_are_saved_and_loaded(in_memory, little_room, tmp_path):
    result = mlbatch.evaluate(write(tmp_path / "data", TABLE, [400, 900]), output=tmp_path / "run", **WITH_CURVES)
    loaded = mlbatch.load(tmp_path / "run")
    mlbatch.evaluate(sets_of(("a", "a")), output=tmp_path / "run")  # What was loaded does not need the folder.
    assert has_parts(result) and has_parts(loaded) and len(list((tmp_path / "run/statistics").iterdir())) == 5
    assert stable(result) == stable(loaded) == stable(in_memory["with curves"])


def test_parts_on_a_cluster_with_a_join(in_memory, little_room, client, tmp_path):
    predictions = write(tmp_path / "p", TABLE.drop_columns(["y_true", "w"]), range(100, ROWS, 100))
    labels = write(tmp_path / "t", TABLE.select(["id", "y_true", "w"]).take(np.arange(ROWS)[::-1]), [700])
    for options, expected in ((WITH_CURVES, "with curves"), (OPTIONS, "mergeable")):
        result = mlbatch.evaluate(predictions, labels, scheduler=client, scratch=tmp_path, **options)
        assert has_parts(result) and stable(result) == stable(in_memory[expected])
    result.save(tmp_path / "run")  # The client reads the workers' spills.
    assert stable(mlbatch.load(tmp_path / "run")) == stable(result)


def test_files_are_cached_though_their_counters_move(in_memory, little_room, tmp_path):
    folder = write(tmp_path / "data", TABLE, range(50, 600, 50))
    cold, warm = (mlbatch.evaluate(folder, cache=tmp_path / "cache", **OPTIONS) for _ in range(2))
    assert stable(cold) == stable(warm) == stable(in_memory["mergeable"]) and has_parts(warm)
    assert only(warm.run.provenance, "files_read", "files_reused") == {"files_read": 1, "files_reused": 11}


def test_runs_in_other_parts_merge_and_compare(in_memory, little_room, tmp_path):
    large, small = (mlbatch.evaluate(rows, **OPTIONS) for rows in (TABLE[60:], TABLE[:60]))
    merged = mlbatch.merge(large, small, output=tmp_path / "run")
    assert has_parts(large) and has_parts(merged) and not has_parts(small)
    assert stable(merged) == stable(mlbatch.load(tmp_path / "run")) == stable(in_memory["mergeable"])

    def against(baseline, candidate):
        return mlbatch.compare(baseline, candidate, gate="each_slice(upper(delta(f1_macro)))>=0").to_dict()

    other = mlbatch.evaluate(TABLE, threshold=0.7, **OPTIONS)
    in_parts = against(merged, other)
    with pytest.MonkeyPatch.context() as plenty:
        plenty.setattr(resources, "_DEFAULT_BUDGET", 10**8)
        plenty.setattr(parts, "_COUNTERS_SIDE_BY_SIDE", 10**6)
        assert in_parts == against(in_memory["mergeable"], mlbatch.evaluate(TABLE, threshold=0.7, **OPTIONS))
    assert in_parts["paired"] and in_parts["slices"][0]["interval"]


def test_scratch_goes_with_the_result_or_with_an_error(little_room, tmp_path):
    result = mlbatch.evaluate(TABLE, scratch=tmp_path, **WITH_CURVES)
    assert len(list(tmp_path.iterdir())) == 1
    del result
    gc.collect()
    refused(2, "raised", TABLE, scratch=tmp_path, **OPTIONS | {"metric": ["f1_macro", "map", "ece_macro", "math:sqrt"]})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("budget", [10**8, 2000])
def test_about_as_many_slices_as_rows_are_refused(monkeypatch, budget):
    monkeypatch.setattr(resources, "_DEFAULT_BUDGET", budget)
    for module in (slicing, slice_stage):
        monkeypatch.setattr(module, "FEW_SLICES", 100)
    columns = sets_of(*[("a", "a")] * 400) | {"x": np.arange(400) / 7, "pair": np.arange(400) // 2}
    refused(2, "--by 'x' has 400 values in 400 rows", columns, by=["pair", "x"])
    assert len(mlbatch.evaluate(columns, by="x", where="pair < 50").slices) == 100
    monkeypatch.setattr(slicing, "MOST_SLICES", 150)
    refused(2, "--by 'pair' has more than 150 values", columns, by="pair")
    assert len(mlbatch.evaluate(columns, by="pair", where="pair >= 100").slices) == 100


def test_declared_ids_are_never_spelt_out_at_once(monkeypatch, tmp_path):
    from mlbatch.runs.label_set import LabelSet

    monkeypatch.setattr(LabelSet, "spelt_out", lambda _: pytest.fail("all the labels were listed"))
    result = mlbatch.evaluate([[3], [599_999]], [[3], [4]], num_labels=600_000, output=tmp_path)
    labels = pl.read_parquet(tmp_path / "per_label.parquet")
    assert labels["label"].equals(pl.int_range(600_000, eager=True)) and labels["tn"].sum() == 2 * 600_000 - 3
    assert result.metrics["f1_macro"] == 1 / 600_000 and result.long_tail["bands"][-1]["labels"] == 599_998
    assert json.loads((tmp_path / "result.json").read_text())["labels"] == 600_000
