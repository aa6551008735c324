"""A rerun reads only what changed, and is never served stale."""

import os
import subprocess

import pyarrow as pa
import pytest

import mlbatch
from mlbatch.pipeline import cache as cache_module
from tests.support import COMMAND, named, only, refused, sets_of, stable, synthetic, write

DATA = synthetic(90)
TABLE = pa.table(only(DATA, "id", "country", "w") | {name: named(DATA[name]) for name in ("y_true", "y_pred")})


@pytest.fixture
def rerun(tmp_path):
    def run(*inputs, **options):
        inputs = inputs or [tmp_path / "data"]
        cached = mlbatch.evaluate(*inputs, cache=tmp_path / "data/cache", **options)
        assert stable(cached) == stable(mlbatch.evaluate(*inputs, **options))
        return cached.run.provenance["files_read"], cached.run.provenance["files_reused"]

    write(tmp_path / "data", TABLE[:60], [20, 40])
    return run


@pytest.mark.parametrize("options", [{}, {"by": "country", "ci": True, "confusions": 3}, {"id": "id", "ci": True}])
def test_new_changed_and_removed_files(tmp_path, rerun, options):
    assert [rerun(**options), rerun(workers=1, **options)] == [(3, 0), (0, 3)]
    write(tmp_path / "data/z", TABLE[60:80])
    assert rerun(**options) == (1, 3)
    write(tmp_path / "data/z", TABLE[70:])
    assert rerun(**options) == (1, 3)
    (tmp_path / "data/part-0.parquet").unlink()
    assert sum(rerun(**options)) == 3


def test_a_change_that_keeps_size_and_time_is_seen(tmp_path, rerun):
    file = write(tmp_path / "data/z", sets_of(("a", "a")) | {"id": [99]}) / "part-0.parquet"
    rerun()
    before = file.stat()
    write(tmp_path / "data/z", sets_of(("a", "b")) | {"id": [99]})
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert file.stat().st_size == before.st_size and rerun() == (1, 3)


def test_whatever_changes_the_counts_misses(tmp_path, rerun, monkeypatch):
    rerun()
    assert rerun(metric="mcc_macro", zero_division=1) == (0, 3)
    names = [f"L{label:03}" for label in range(9)]
    swapped = {"truth": "y_pred", "pred": "y_true"}
    for options in (
        {"weight": "w"},
        {"where": "w > 1"},
        {"where": "w > 2"},
        {"ignore_label": "L001"},
        {"vocabulary": names},
        {"vocabulary": names[:8]},
        swapped,
    ):
        assert rerun(**options) == (3, 0)
    monkeypatch.setattr(cache_module, "build_id", lambda: "another version")
    assert rerun() == (3, 0)


def test_damaged_entries_are_recomputed(tmp_path, rerun):
    rerun()
    first, second, third = sorted((tmp_path / "data/cache").iterdir())
    first.write_bytes(first.read_bytes()[:-30])
    second.write_bytes(third.read_bytes())
    assert [rerun(), rerun()] == [(2, 1), (0, 3)]


def test_repeats_across_cached_files_are_found(tmp_path, rerun):
    rerun(id="id")
    write(tmp_path / "data/z", TABLE[5:6])
    refused(4, "1 repeated id", tmp_path / "data", id="id", cache=tmp_path / "data/cache")


def test_a_join_with_no_shared_folders_is_keyed_on_all_its_files(tmp_path, rerun):
    inputs = (
        write(tmp_path / "p", only(DATA, "id", "y_score"), [30]),
        write(tmp_path / "t", pa.table(only(DATA, "id", "y_true"))[::-1]),
    )
    assert [rerun(*inputs), rerun(*inputs), rerun(*inputs, threshold=0.2)] == [(3, 0), (0, 3), (3, 0)]
    write(tmp_path / "t", {"id": DATA["id"], "y_true": DATA["y_pred"]})
    assert rerun(*inputs) == (3, 0)


def test_two_jobs_share_one_cache(tmp_path, rerun):
    command = [*COMMAND, "evaluate", tmp_path / "data", "--cache", tmp_path / "data/cache"]
    jobs = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(2)]
    assert len({job.communicate(timeout=120)[0] for job in jobs}) == 1 and [job.returncode for job in jobs] == [0, 0]
    assert rerun() == (0, 3)


def test_jobs_with_other_metrics_do_not_evict_each_other(rerun):
    assert [rerun(metric=name, by="country") for name in ("f1_micro", "f1_macro", "f1_micro", "f1_macro")] == [
        (3, 0),
        (3, 0),
        (0, 3),
        (0, 3),
    ]
