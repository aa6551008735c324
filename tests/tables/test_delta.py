import deltalake
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mlbatch
from tests.support import cli, refused
from tests.tables.support import assert_same_figures, assert_same_rows, rows_read, some_rows, with_answers
from tests.tables.writers import DELETION_VECTORS, delta_change_schema, delta_commit, delta_delete, delta_files


def scanned(folder):
    return pa.table(deltalake.DeltaTable(folder).scan().read_all())


@pytest.fixture
def folder(tmp_path):
    """Two days, of two files each."""
    for first in (0, 100):
        deltalake.write_deltalake(
            tmp_path / "table", some_rows(first), mode="append", partition_by=["day"], configuration=DELETION_VECTORS
        )
    return tmp_path / "table"


@pytest.mark.parametrize(
    "name",
    [
        *("dv-partitioned-with-checkpoint", "dv-with-columnmapping", "log-replay-dv-key-cases"),
        *("table-with-columnmapping-mode-id", "table-with-columnmapping-mode-name"),
    ],
)
def test_sparks_tables(real_data, name):
    table = real_data / "delta" / name
    expected = pq.read_table(table / "expected", coerce_int96_timestamp_unit="us")
    if "TimestampType" in expected.column_names:  # INT96 has no zone, and the log's type has.
        place = expected.column_names.index("TimestampType")
        expected = expected.set_column(place, "TimestampType", expected[place].cast(pa.timestamp("us", "UTC")))
    assert_same_rows(table / "delta", "delta", expected)


@pytest.mark.parametrize(("name", "rows"), [("table-with-dv-small", 8), ("with-short-dv", 7)])
def test_tables_from_databricks(real_data, name, rows):
    table = real_data / "delta" / name
    assert len(rows_read(table, "delta")) == rows
    assert_same_rows(table, "delta", scanned(table))


def test_deletion_vectors_wherever_they_are_kept(folder):
    for add, storage, rows in zip(delta_files(folder), "uip", ([0, 1, 29], [7], range(30))):
        delta_delete(folder, add, rows, storage)
    assert len(scanned(folder)) == 120 - 34
    assert_same_rows(folder, "delta", scanned(folder))
    assert assert_same_figures(folder, "delta", scanned(folder), by="day") == (4, 0)
    assert assert_same_figures(folder, "delta", scanned(folder), where="day = 'tue'") == (2, 0)
    assert " 86 " in cli("inspect", folder, "--input-format", "delta").stdout


@pytest.mark.parametrize("mode", ["name", "id"])
def test_column_mapping(tmp_path, mode):
    settings = {"delta.columnMapping.mode": mode}
    deltalake.write_deltalake(tmp_path, with_answers(some_rows()), partition_by=["day"], configuration=settings)
    # Two columns trade names, and a nested field gets a new one.
    for old, new in (("y_true", "x"), ("y_pred", "y_true"), ("x", "y_pred"), ("tag", "label")):
        delta_change_schema(tmp_path, lambda text, old=old, new=new: text.replace(f'"{old}"', f'"{new}"'))
    expected = scanned(tmp_path)
    assert pl.DataFrame(expected).sort("id")["y_true"].to_list() == some_rows()["y_pred"].to_pylist()
    assert_same_rows(tmp_path, "delta", expected)
    options = {"pred": "answer.tags.label", "derive": "odd=id % 2", "by": "day,odd"}
    assert_same_figures(tmp_path, "delta", expected, **options)


def test_a_column_that_is_dropped_and_added_again_is_empty(tmp_path):
    deltalake.write_deltalake(tmp_path, some_rows(), configuration={"delta.columnMapping.mode": "name"})
    deltalake.DeltaTable(tmp_path).alter.drop_columns(["day"])
    deltalake.DeltaTable(tmp_path).alter.add_columns(deltalake.Field("day", "string"))
    assert {row["day"] for row in rows_read(tmp_path, "delta")} == {None}


def test_a_nested_field_that_was_added_later(tmp_path):
    deltalake.write_deltalake(tmp_path, pa.table({"s": [{"a": 1}, None]}))
    deltalake.write_deltalake(tmp_path, pa.table({"s": [{"a": 2, "b": "x"}]}), mode="append", schema_mode="merge")
    assert_same_rows(tmp_path, "delta", scanned(tmp_path))


def test_a_new_deletion_vector_renews_one_file_in_the_cache(folder, tmp_path):
    def rerun():
        return assert_same_figures(folder, "delta", scanned(folder), run={"cache": tmp_path / "cache"}, id="none")

    assert rerun() == (4, 0)
    for rows in ([3], [3, 4]):
        delta_delete(folder, delta_files(folder)[-1], rows)
        assert rerun() == (1, 3)
    deltalake.write_deltalake(folder, some_rows(200, days=["wed"]), mode="append")
    assert rerun() == (1, 4)
    deltalake.DeltaTable(folder).create_checkpoint()
    assert rerun() == (0, 5)


def test_on_a_cluster(folder, client, tiny_tasks):
    delta_delete(folder, delta_files(folder)[0], [2, 3, 5])
    assert_same_figures(folder, "delta", scanned(folder), run={"scheduler": client}, by="day")


def test_a_deletion_vector_that_cannot_be_trusted(folder):
    delta_delete(folder, delta_files(folder)[0], [2, 3, 5])
    (vector,) = folder.glob("ab/*.bin")
    sound = vector.read_bytes()
    for damaged in (sound[:-6] + b"\7" + sound[-5:], sound[:20], b""):
        vector.write_bytes(damaged)
        refused(4, "Cannot tell the deleted rows from .*bin", folder, input_format="delta")
    vector.unlink()
    refused(4, "lists .*bin, which is not there", folder, input_format="delta")
    delta_delete(folder, delta_files(folder)[-1], [30])
    refused(4, "not among the 30", folder, input_format="delta")


def test_a_table_with_no_live_rows(folder):
    for add in delta_files(folder):
        delta_delete(folder, add, range(30))
    refused(5, "no rows", folder, input_format="delta")
    delta_commit(folder, *({"remove": add} for add in delta_files(folder)))
    refused(5, "no live rows", folder, input_format="delta")


def test_a_file_with_no_ids_in_a_table_that_goes_by_them(tmp_path):
    deltalake.write_deltalake(tmp_path, some_rows(), configuration={"delta.columnMapping.mode": "id"})
    pq.write_table(some_rows(), tmp_path / delta_files(tmp_path)[0]["path"])
    refused(4, "has no field ids", tmp_path, input_format="delta")


def test_a_key_in_the_typed_path_is_a_column(tmp_path):
    deltalake.write_deltalake(tmp_path / "model=a", some_rows())
    slices = mlbatch.evaluate(tmp_path / "model=a", input_format="delta", by="model").slices
    assert slices["model"].to_list() == ["a"]
