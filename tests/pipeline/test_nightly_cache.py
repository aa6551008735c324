"""A night costs only what arrived, and gives the bits of a cold run."""

import os
import shutil
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mlbatch
from mlbatch.sources.formats.parquet import ParquetFormat
from tests.nightly import BY_DAY, day_name, day_of, put, some_of, write_days
from tests.support import stable

DAY = 86_400


def outcome(*inputs, **options):
    try:
        return stable(mlbatch.evaluate(*inputs, **options))
    except mlbatch.MlbatchError as error:
        return type(error)


def files_counted(*inputs, cache, **options):
    result = mlbatch.evaluate(*inputs, cache=cache, **options)
    assert stable(result) == stable(mlbatch.evaluate(*inputs, **options))
    return result.run.provenance["files_read"], result.run.provenance["files_reused"]


@pytest.mark.parametrize("metric", ["f1_macro", "f1_macro,roc_auc_macro"])
def test_a_new_day_or_late_labels_cost_that_day_alone(tmp_path, metric):
    inputs, _, _ = write_days(tmp_path, [0.5, 0.5, 0.5, 0])
    options = BY_DAY | {"by": "country", "metric": metric, "cache": tmp_path / "cache"}
    assert [files_counted(*inputs, **options) for _ in range(2)] == [(7, 0), (0, 7)]
    put(tmp_path, "predictions", 4, day_of(4))
    assert files_counted(*inputs, **options) == (1, 7)
    put(tmp_path, "labels", 3, some_of(day_of(3), 0.5))
    assert files_counted(*inputs, **options) == (2, 7)
    shutil.rmtree(tmp_path / f"labels/day={day_name(0)}")
    assert files_counted(*inputs, **options) == (1, 7)


def test_a_filter_on_folders_may_move_on(tmp_path):
    inputs, _, _ = write_days(tmp_path, [0.5] * 4)
    options = BY_DAY | {"score": "none", "cache": tmp_path / "cache"}
    assert files_counted(*inputs, where=f"day < '{day_name(3)}'", **options) == (6, 0)
    assert files_counted(*inputs, where=f"day > '{day_name(0)}'", **options) == (2, 4)


@pytest.mark.parametrize("key", [None, ["day", "id"]])
def test_one_tables_ids_are_checked_again_only_in_the_new_folder(tmp_path, monkeypatch, key):
    def add(number):
        return put(tmp_path, "data", number, some_of(day_of(number, 3000), 1), columns=["id", "y_true", "y_pred"])

    for number in range(4):
        add(number)
    mlbatch.evaluate(tmp_path / "data", id=key, cache=tmp_path / "cache")
    new, read_whole, original = add(4), set(), ParquetFormat.read

    def read(self, partition, projection):
        yield from original(self, partition, projection)
        read_whole.add(partition.file.name)

    monkeypatch.setattr(ParquetFormat, "read", read)
    mlbatch.evaluate(tmp_path / "data", id=key, cache=tmp_path / "cache")
    assert read_whole == {str(new)}


EVENTS = st.tuples(
    st.sampled_from(
        ["predict", "predict more", "label", "label more", "label twice", "drop predictions", "drop labels"]
    ),
    st.integers(0, 3),
    st.integers(0, 9),
)
JOBS = [
    {"score": "none", "by": ["country", "day"], "ci": True},
    {"by": "country", "missing_pred": "skip", "duplicates": "first"},
    {"score": "none", "missing_pred": "empty", "missing_truth": "empty", "by": "day", "where": "country <> 'fr'"},
    {"score": "none", "missing_pred": "skip", "where": f"predictions.day > '{day_name(0)}'"},
]


def happen(root, event, number, seed):
    """Another seed corrects what the day had."""
    rows = day_of(number, 40, seed=seed)
    side = "labels" if "label" in event else "predictions"
    if event.startswith("drop"):
        shutil.rmtree(root / side / f"day={day_name(number)}", ignore_errors=True)
    elif event == "label twice":
        put(root, side, number, rows[:3], name="again")
    else:
        half = rows[20:] if event.endswith("more") else rows[:20]
        put(root, side, number, some_of(half, 0.6, seed) if side == "labels" and seed % 3 else half, name=event)


@settings(max_examples=16)
@given(events=st.lists(EVENTS, min_size=4, max_size=7), job=st.sampled_from(JOBS))
def test_any_history_gives_the_bits_of_a_cold_run(tmp_path_factory, events, job):
    root = tmp_path_factory.mktemp("history")
    for event in [("predict", 1, 0), ("label", 1, 1), ("predict", 2, 0), ("predict more", 2, 0)]:
        happen(root, *event)
    inputs = (root / "predictions", root / "labels")
    for event in events:
        happen(root, *event)
        assert outcome(*inputs, cache=root / "cache", **BY_DAY | job) == outcome(*inputs, **BY_DAY | job)


def age(folder, days):
    for file in folder.iterdir():
        os.utime(file, (time.time(), file.stat().st_mtime - days * DAY))


@pytest.mark.parametrize("metric", ["f1_macro", "roc_auc_macro"])
def test_only_unused_entries_are_dropped(tmp_path, metric):
    inputs, _, _ = write_days(tmp_path, [0.5] * 3)
    cache = tmp_path / "cache"
    ours, theirs = (BY_DAY | {"metric": metric, "cache": cache} | more for more in ({}, {"by": "country"}))
    assert [files_counted(*inputs, **job) for job in (ours, theirs)] == [(6, 0), (6, 0)]
    (cache / "notes.txt").write_text("Not an entry.")
    entries = len(list(cache.iterdir())) - 1
    age(cache, 29)
    assert files_counted(*inputs, **ours) == (0, 6) and len(list(cache.iterdir())) - 1 == entries
    age(cache, 29)
    assert files_counted(*inputs, cache_days=60, **ours) == (0, 6) and len(list(cache.iterdir())) - 1 == entries
    assert files_counted(*inputs, **ours) == (0, 6) and len(list(cache.iterdir())) - 1 == entries // 2
    put(tmp_path, "predictions", 3, day_of(3))
    assert [files_counted(*inputs, **job) for job in (ours, theirs)] == [(1, 6), (7, 0)]
    assert (cache / "notes.txt").exists()
