"""Folders, globs, Hive keys and damaged files."""

import os

import pyarrow as pa
import pytest

import mlbatch
from mlbatch.sources.formats.parquet import ParquetFormat
from tests.support import refused, sets_of, write

RIGHT, WRONG = sets_of(("a", "a")), sets_of(("a", "b"))


@pytest.fixture
def tree(tmp_path):
    for key, columns in (("k=7", RIGHT), ("k=007", WRONG), ("k=a%2Fb", RIGHT), ("k=__HIVE_DEFAULT_PARTITION__", WRONG)):
        write(tmp_path / key, columns)
    write(tmp_path / "_temporary/0", WRONG)
    for name in ("_SUCCESS", ".part-0.parquet.crc", "_metadata", "README.md", "stats.json"):
        (tmp_path / name).write_text("no data")
    return tmp_path


def test_side_files_and_hive_keys(tree):
    (tree / "k=7/part-0.parquet").rename(tree / "k=7/20240101_athena")
    (tree / "k=7/loop").symlink_to(tree)
    result = mlbatch.evaluate(tree, by="k")
    assert result.slices["k", "exact_match"].rows() == [("007", 0), ("7", 1), ("a/b", 1), (None, 0)]
    assert "README.md" in result.notes[0] and "stats.json" in result.notes[0]
    assert mlbatch.evaluate(tree / "k=007", by="k").slices["k"].to_list() == ["007"]


@pytest.mark.parametrize(
    ("pattern", "rows"), [("*/*.parquet", 4), ("**/*.parquet", 4), ("k=*7", 2), ("k=[0]*/part-?.parquet", 1), ("**", 4)]
)
def test_globs(tree, pattern, rows):
    assert mlbatch.evaluate(f"{tree}/{pattern}").rows == rows


def test_where_prunes_unread(tmp_path):
    for day in (9, 10, 11):
        write(tmp_path / f"day={day}/date=2026-01-{day:02}", RIGHT | {"n": [day]})
    next(tmp_path.glob("day=9/*/*")).write_text("damaged")
    for where in (
        "day > 9",
        "day >= 9.5 AND n < 99",
        "date > '2026-01-09'",
        "date > DATE '2026-01-09'",
        "DAY IN ('10', '11')",
    ):
        assert mlbatch.evaluate(tmp_path, where=where).rows == 2
    refused(5, "leaves no file", tmp_path, where="day = 1")
    refused(5, "No rows are left", tmp_path, where="day > 9 AND n = 0")
    refused(2, "each row alone", tmp_path, where="day > 9 AND n > avg(n)")
    refused(2, "no column 'nn'", tmp_path, where="day > 9 AND nn > 1")
    refused(2, "not a SQL condition", tmp_path, where="day >")


def test_where_is_a_way_past_bad_rows():
    columns = {"y_true": [[1], [None], [-5]], "y_pred": [[1], [2], [3]], "x": [0.5, float("nan"), 0.1]}
    assert mlbatch.evaluate(columns, where="x > 0.2").rows == 1
    refused(4, "row 3: found the negative", columns, where="x < 0.6")


def test_a_damaged_file_stops_the_run(tmp_path):
    ids = pa.array([[n % 50, 60] for n in range(3000)])
    file = (
        write(tmp_path, {"y_true": ids, "y_pred": ids}, [9], write_page_checksum=True, compression="none")
        / "part-1.parquet"
    )
    data = bytearray(file.read_bytes())
    data[3000] ^= 1
    for content, cause in ((data, "checksum"), (data[:-40], "magic bytes"), (b"", "0 bytes")):
        file.write_bytes(content)
        refused(4, f"part-1.parquet is damaged.*{cause}", tmp_path)


def test_each_files_schema_is_checked(tmp_path):
    write(tmp_path / "a", RIGHT)
    write(tmp_path / "b", {"Y_TRUE": [["a"]], "y_pred": [[]]})
    assert mlbatch.evaluate(tmp_path).metrics["exact_match"] == 0.5
    write(tmp_path / "c", {"y_true": [["a"]]})
    refused(4, "c/part-0.parquet has no column 'y_pred'", tmp_path)
    write(tmp_path / "c", {"y_true": [["a"]], "y_pred": [[3]]})
    refused(4, "c/part-0.parquet, column 'y_pred', row 1: found numbers", tmp_path)


@pytest.mark.parametrize(
    ("marker", "kind"),
    [("_delta_log/0.json", "Delta"), ("metadata/v1.metadata.json", "Iceberg"), (".hoodie/x", "Hudi")],
)
def test_managed_tables_are_not_read_as_plain_parquet(tmp_path, marker, kind):
    write(tmp_path / "table/data/day=1", RIGHT)
    (tmp_path / "table" / marker).parent.mkdir()
    (tmp_path / "table" / marker).write_text("{}")
    for path in ("", "table", "table/data/day=1", "*/data/*/*.parquet"):
        refused(4, kind, f"{tmp_path}/{path}")


def test_many_small_files_keep_their_own_names_and_row_numbers(tmp_path):
    rows = [("a", "ab"[n % 3 == 0]) for n in range(400)]
    write(tmp_path / "k=1", sets_of(*rows), range(4, 400, 4))
    assert mlbatch.evaluate(tmp_path, ci=True).intervals == mlbatch.evaluate(sets_of(*rows), ci=True).intervals
    write(tmp_path, RIGHT)
    refused(4, "part-0.parquet lies in no 'k=' folder", tmp_path, where="k = 1")
    (write(tmp_path, {"y_true": [["a"], None], "y_pred": [["a"]] * 2}) / "part-0.parquet").rename(
        tmp_path / "k=1/part-7.parquet"
    )
    refused(4, "part-7.parquet, column 'y_true', row 2", tmp_path)


def test_a_folder_reached_twice_through_a_link_is_refused(tmp_path):
    (tmp_path / "latest").symlink_to(write(tmp_path / "day=3", RIGHT))
    refused(4, "day=3 and .*latest are one folder", tmp_path)
    assert mlbatch.evaluate(tmp_path / "day=*").rows == mlbatch.evaluate(tmp_path / "latest").rows == 1


def test_nothing_to_read(tmp_path):
    refused(2, "does not exist", tmp_path / "typo")
    refused(2, "No file matches", tmp_path / "*.parquet")
    refused(5, "no data files", tmp_path)
    refused(5, "no rows", write(tmp_path, sets_of()))
    (tmp_path / "more.csv").write_text("y_true,y_pred\na,a\n")
    refused(2, "'csv', 'parquet' files.*--input-format", tmp_path)
    (tmp_path / "gone.parquet").symlink_to(tmp_path / "nowhere")
    refused(2, "gone.parquet is a broken link", tmp_path)


def test_a_file_replaced_in_mid_run_stops_it(tmp_path, monkeypatch):
    write(tmp_path / "data", RIGHT)
    original = ParquetFormat.read

    def replacing(self, partition, wanted):
        yield from original(self, partition, wanted)
        os.replace(write(tmp_path / "new", WRONG) / "part-0.parquet", partition.file.name)

    monkeypatch.setattr(ParquetFormat, "read", replacing)
    refused(1, "changed during the run", tmp_path / "data")
