"""Saved runs, and merging them."""

import json
import os
import struct
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pytest

import mlbatch
from mlbatch.runs.saving import save_run
from mlbatch.storage.locations import Location
from tests.support import cli, cli_json, only, refused, sets_of, stable, synthetic, write

TABLE = pa.table(synthetic(300, levels=20))
OPTIONS = {"by": "country", "ci": True, "id": "id", "per_label": True, "confusions": 4, "weight": "w"}
KEPT = Path(__file__).parent / "saved_runs"


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_saved_run_reads_back_whole(tmp_path):
    result = mlbatch.evaluate(TABLE, output=tmp_path / "run", gate="map>0.1", **OPTIONS)
    assert {path.name for path in (tmp_path / "run").iterdir()} == {
        "result.json",
        "per_label.parquet",
        "slices.parquet",
        "report.html",
        "statistics",
    }
    assert (
        json.loads((tmp_path / "run/result.json").read_text())
        == result.to_dict()
        == cli_json("report", tmp_path / "run")
    )
    others = "mcc_weighted,recall@2,f2_samples,roc_auc_weighted"
    assert mlbatch.load(tmp_path / "run", others).metrics == mlbatch.evaluate(TABLE, metric=others, weight="w").metrics
    assert "lacks the statistics" in cli("report", tmp_path / "run", "-m", "roc_auc_micro", code=2).stderr


@pytest.mark.parametrize("folder", sorted(KEPT.iterdir()) if KEPT.exists() else [], ids=lambda folder: folder.name)
def test_runs_saved_by_earlier_versions_still_open(folder):
    """Never regenerate these. A new format adds a folder."""
    stored, loaded = json.loads((folder / "result.json").read_text()), mlbatch.load(folder).to_dict()
    assert loaded["metrics"] == pytest.approx(stored["metrics"], rel=1e-15)
    assert only(loaded, "rows", "labels", "confusions", "gates", "conventions") == only(
        stored, "rows", "labels", "confusions", "gates", "conventions"
    )
    for ours, theirs in zip(loaded["per_label"], stored["per_label"], strict=True):
        assert ours.pop("label") == theirs.pop("label") and ours == pytest.approx(theirs, rel=1e-12)
    for ours, theirs in zip(loaded["slices"], stored["slices"], strict=True):
        assert ours["by"] == theirs["by"] and ours["intervals"]["f1_micro"] == pytest.approx(
            theirs["intervals"]["f1_micro"]
        )
        assert ours["metrics"] == pytest.approx(theirs["metrics"], rel=1e-15)
    assert "<html" in mlbatch.load(folder).render("html")


@pytest.mark.parametrize("place", ["data/run", "data"])
def test_a_run_inside_the_input_is_not_input(tmp_path, place):
    write(tmp_path / "data", TABLE)
    for path in ("data", "data", "data/**/*.parquet"):
        result = mlbatch.evaluate(f"{tmp_path}/{path}", metric="chou", output=tmp_path / place)
        assert (result.rows, result.run.provenance["files_skipped"]) == (300, 0)


def test_other_files_are_never_touched(tmp_path):
    (tmp_path / "result.json").write_text("mine")
    refused(2, "mlbatch did not write", "never read", output=tmp_path)
    refused(2, "is a file", "never read", output=tmp_path / "result.json")
    mlbatch.evaluate(TABLE, output=tmp_path / "run")
    for name in ("notes.txt", "statistics/mine.parquet"):
        (tmp_path / "run" / name).write_text("mine")
    mlbatch.evaluate(sets_of(("a", "a")), output=tmp_path / "run")
    assert list(contents(tmp_path).values()).count(b"mine") == 3
    assert mlbatch.load(tmp_path / "run").rows == 1 and len(list((tmp_path / "run/statistics").iterdir())) == 6


def test_a_failed_run_leaves_the_last_good_one(tmp_path, monkeypatch):
    mlbatch.evaluate(TABLE, output=tmp_path / "run")
    good, original = contents(tmp_path), Location.put
    refused(4, "null", {"y_true": [None], "y_pred": [[1]]}, output=tmp_path / "run")

    def failing(location, data):
        if "report.html" in location.name:
            raise OSError(28, "No space left on device")
        original(location, data)

    monkeypatch.setattr(Location, "put", failing)
    refused(1, "No space", TABLE[:9], output=tmp_path / "run")
    assert contents(tmp_path) == good


def test_damaged_and_later_runs_are_refused(tmp_path):
    cli("report", tmp_path, code=2)
    mlbatch.evaluate(TABLE, metric="chou", output=tmp_path)
    next(tmp_path.glob("statistics/overlaps*")).write_bytes(b"x")
    assert "checksum" in cli("report", tmp_path, code=4).stderr
    (tmp_path / "statistics/mlbatch-run.json").write_text('{"format_version": 99}')
    assert "later mlbatch" in cli("report", tmp_path, code=4).stderr


def test_days_merge_into_the_same_bits_as_one_run(tmp_path):
    options = OPTIONS | {"propensities": {0: 9, 1: 3}, "train_rows": 40}
    for day, rows in enumerate((TABLE[:3], TABLE[3:120], TABLE[120:])):
        mlbatch.evaluate(write(tmp_path / f"data/{day}", rows), output=tmp_path / f"runs/{day}", **options)
    outcome = cli("merge", tmp_path / "runs/0", tmp_path / "runs/1", "-o", tmp_path / "early")
    assert (
        "Ids are not checked" in outcome.stderr
        and "Cannot merge 'average_precision_macro', 'roc_auc_macro'" in outcome.stderr
    )
    week = mlbatch.merge(tmp_path / "runs/2", tmp_path / "early")
    assert stable(week) == stable(mlbatch.evaluate(tmp_path / "data", metric=list(week.metrics), **options))
    assert "1/part-0.parquet" in cli("merge", tmp_path / "early", tmp_path / "runs/1", code=4).stderr


def test_merging_unlike_runs():
    first = mlbatch.evaluate(sets_of(("a", "a")) | {"k": [1]}, by="k", ci=True)
    both = mlbatch.merge([first, mlbatch.evaluate(sets_of(("b", "c")), nulls="skip")])
    assert (both.metrics["hamming_loss"], both.intervals, len(both.slices)) == (1 / 3, {}, 0)
    assert sum("Left out" in note for note in both.notes) == 2
    unlike = {
        "zero_division": mlbatch.evaluate(sets_of(("a", "a")), zero_division=1),
        "has ids": mlbatch.evaluate([[3]], [[3]]),
        "counted": first,
    }
    for message, other in unlike.items():
        with pytest.raises(mlbatch.DataError, match=message):
            mlbatch.merge(first, other)


def test_saving_over_a_run_keeps_who_may_read_it(tmp_path):
    def rights(path):
        return path.stat().st_uid, path.stat().st_gid, path.stat().st_mode, os.getxattr(path, "system.posix_acl_access")

    mlbatch.evaluate(sets_of(("a", "a")), output=tmp_path / "run")
    # (tag, permissions, id): the owner, its group, one group that is shut out, the mask, and others.
    entries = [(1, 7, -1), (4, 5, -1), (8, 0, 4321), (16, 5, -1), (32, 5, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    guarded = [tmp_path / "run", tmp_path / "run/result.json", tmp_path / "run/statistics/mlbatch-run.json"]
    try:
        for path in guarded:
            os.chown(path, 1234, 5678)
            os.setxattr(path, "system.posix_acl_access", acl)
    except OSError:
        pytest.skip("this needs root, and a file system with ACLs")
    before = list(map(rights, guarded))
    mlbatch.evaluate(sets_of(("a", "b"), ("b", "b")), output=tmp_path / "run")
    assert list(map(rights, guarded)) == before and mlbatch.load(tmp_path / "run").rows == 2
    assert rights(next(tmp_path.glob("run/statistics/overlaps*"))) == before[-1]


def test_a_run_that_is_being_replaced_is_the_old_or_the_new(tmp_path):
    runs = [mlbatch.evaluate(TABLE[:rows], metric="chou").run for rows in (10, 20)]
    folder = Location(str(tmp_path))
    save_run(runs[0], {}, folder)
    with ThreadPoolExecutor(1) as pool:
        saving = pool.submit(lambda: [save_run(runs[turn % 2], {}, folder) for turn in range(150)])
        seen = set()
        while not saving.done():
            seen.add(mlbatch.load(tmp_path).rows)
    assert saving.result() and seen == {10, 20}


def test_a_run_of_format_1_merges_with_and_compares_to_new_ones():
    """It was saved from the table's first 60 rows, with these options."""
    old, options = (
        mlbatch.load(KEPT / "format-1-sets"),
        {"id": "id", "by": "country", "ci": True, "metric": "chou,f1_micro"},
    )
    table = TABLE.drop_columns("y_score")
    rest = table[60:].rename_columns({"country": "COUNTRY"})
    merged, whole = mlbatch.merge(mlbatch.evaluate(rest, **options), old), mlbatch.evaluate(table, **options)
    assert (merged.metrics, merged.intervals, merged.slices.rows()) == (
        whole.metrics,
        whole.intervals,
        whole.slices.rows(),
    )
    again = mlbatch.compare(old, mlbatch.evaluate(table[:60], **options))
    assert again.paired and {change["delta"] for change in again.metrics.values()} == {0}


def test_every_statistic_of_format_1_merges_and_compares():
    """Merged with a run of itself under another name, each count doubles and no metric moves."""
    old = mlbatch.load(KEPT / "format-1", "all")
    assert {"psp@1", "label_coverage@1", "lwlrap", "f1_of_means", "roc_auc_micro"} <= set(old.metrics)
    twin = mlbatch.Result(replace(old.run, sources=["twin"]))
    merged = mlbatch.merge(old, twin)
    assert merged.rows == 2 * old.rows and merged.metrics == only(old.metrics, *merged.metrics)
    assert "psp@1" in merged.metrics and merged.slices["map"].equals(old.slices["map"])
    assert {change["delta"] for change in mlbatch.compare(old, twin).metrics.values()} == {0}


def test_an_earlier_run_saved_again_has_the_same_figures(tmp_path):
    old = mlbatch.load(KEPT / "format-1", output=tmp_path)
    assert json.loads((tmp_path / "statistics/mlbatch-run.json").read_text())["format_version"] == 3
    assert mlbatch.load(tmp_path).to_dict() == old.to_dict()
