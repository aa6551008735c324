import shutil
from datetime import UTC, date, datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.manifest import DataFileContent, FileFormat
from pyiceberg.transforms import TruncateTransform
from pyiceberg.types import LongType, StringType

import mlbatch
from tests.support import cli, refused
from tests.tables.support import assert_same_figures, assert_same_rows, rows_read, some_rows, with_answers
from tests.tables.writers import iceberg_delete, iceberg_files

NAME = "lake.db.rows"


def created(catalogue, rows, partition_by=(), name="db.rows", **options):
    table = catalogue.create_table(name, rows.schema, **options)
    for column in partition_by:
        table.update_spec().add_identity(column).commit()
    table.append(rows)
    return table


def local(uri):
    return Path(uri.removeprefix("file://"))


def files_of(table, day):
    return [file for file in iceberg_files(table) if file.partition[0] == day]


@pytest.fixture
def table(catalogue):
    """Two days, of two files each."""
    table = created(catalogue, some_rows(), partition_by=["day"])
    table.append(some_rows(100))
    return table


def test_position_deletes(table):
    (first, second), (third, _) = files_of(table, "mon"), files_of(table, "tue")
    iceberg_delete(table, {first: [0, 5], second: [5, 29]})
    iceberg_delete(table, {first: [4, 5]})
    iceberg_delete(table, {third: range(30)}, with_bounds=False)
    expected = table.scan().to_arrow()
    assert len(expected) == 120 - 35
    for path in (NAME, table.metadata_location, local(table.metadata_location)):
        assert_same_rows(path, "iceberg", expected)
    assert assert_same_figures(NAME, "iceberg", expected, by="day") == (4, 0)
    assert assert_same_figures(NAME, "iceberg", expected, where="day = 'mon'") == (2, 0)
    assert " 85 " in cli("inspect", NAME, "--input-format", "iceberg").stdout


def test_old_snapshots_are_not_read(table):
    before, expected = table.metadata_location, table.scan().to_arrow()
    table.delete("id < 40")
    assert_same_rows(NAME, "iceberg", table.scan().to_arrow())
    assert_same_rows(before, "iceberg", expected)
    table.delete()
    refused(5, "no live rows", NAME, input_format="iceberg")


def test_columns_go_by_their_ids(catalogue):
    table = created(catalogue, with_answers(some_rows()))
    for old, new in (("y_true", "x"), ("y_pred", "y_true"), ("x", "y_pred"), ("answer.tags.element.tag", "label")):
        table.update_schema().rename_column(old, new).commit()
    table.update_schema().delete_column("day").commit()
    with table.update_schema() as update:
        update.add_column("day", StringType()).add_column(("answer", "model"), StringType())
        update.update_column("id", LongType()).update_column("answer.tags.element.rank", LongType())
    later = [row | {"id": row["id"] + 2**40, "day": "new"} for row in table.scan().to_arrow().to_pylist()[:9]]
    table.append(pa.Table.from_pylist(later, table.schema().as_arrow()))
    expected = table.scan().to_arrow()
    assert expected["day"].null_count == 60
    assert_same_rows(NAME, "iceberg", expected)
    assert_same_figures(NAME, "iceberg", expected, pred="answer.tags.label", derive="odd=id % 2", by="day,odd")


def test_files_that_joined_the_table_without_ids(catalogue, tmp_path):
    rows = with_answers(some_rows())
    pq.write_table(rows, tmp_path / "old.parquet")
    table = catalogue.create_table("db.rows", rows.schema)
    table.add_files([str(tmp_path / "old.parquet")])
    table.update_schema().rename_column("day", "weekday").commit()
    assert_same_rows(NAME, "iceberg", rows.rename_columns({"day": "weekday"}))
    table.update_schema().rename_column("weekday", "day").commit()
    table.add_files([str(tmp_path / "old.parquet")], check_duplicate_files=False)
    refused(4, "lists .*old.parquet twice", NAME, input_format="iceberg")


def test_partition_evolution(catalogue, tmp_path):
    table = created(catalogue, some_rows(), partition_by=["day"])
    table.update_spec().add_field("id", TruncateTransform(50), "fifty").commit()
    (tmp_path / "fifty=100").mkdir()
    pq.write_table(some_rows(100, rows=40, days=["mon"]), tmp_path / "fifty=100/a.parquet")
    table.add_files([str(tmp_path / "fifty=100/a.parquet")])
    assert assert_same_figures(NAME, "iceberg", table.scan().to_arrow(), where="day = 'mon'") == (2, 0)
    refused(2, "fifty", NAME, input_format="iceberg", by="fifty")
    table.update_spec().remove_field("day").remove_field("fifty").commit()
    table.append(some_rows(200, rows=40))
    # One file now holds both days, so the old `day=` folders must not speak for it.
    assert assert_same_figures(NAME, "iceberg", table.scan().to_arrow(), by="day") == (4, 0)
    # As after a migration from Hive, whose files leave out the partition's column.
    expected = table.scan().to_arrow()
    for path in local(table.location()).glob("data/day=*/*.parquet"):
        pq.write_table(pq.ParquetFile(path).read().drop_columns("day"), path)
    assert_same_rows(NAME, "iceberg", expected)


@pytest.mark.parametrize(
    ("values", "where"),
    [
        ([date(2027, 1, 1), date(2027, 1, 2), None], "k > '2027-01-01'"),
        ([datetime(2027, 1, 1, hour, tzinfo=UTC) for hour in (1, 2, 0)], "k > '2027-01-01 01:30'"),
        (["007", "é/%20 x", ""], "k = 'é/%20 x'"),
        ([True, False, None], "not k"),
    ],
)
def test_partition_values_keep_their_types(catalogue, values, where):
    table = created(catalogue, some_rows().append_column("k", pa.array(values * 20)), partition_by=["k"])
    assert assert_same_figures(NAME, "iceberg", table.scan().to_arrow(), where=where) == (1, 0)


def test_a_new_delete_file_renews_only_the_files_that_it_names(table, tmp_path):
    def rerun():
        return assert_same_figures(NAME, "iceberg", table.scan().to_arrow(), run={"cache": tmp_path / "c"}, id="none")

    first, second = files_of(table, "mon")
    assert rerun() == (4, 0)
    iceberg_delete(table, {first: [1]})
    assert rerun() == (1, 3)
    iceberg_delete(table, {second: [2]}, with_bounds=False)
    assert rerun() == (1, 3)
    table.append(some_rows(200, days=["wed"]))
    assert rerun() == (1, 4)


def test_two_tables_join_day_by_day(catalogue, tmp_path):
    rows = some_rows()
    predictions = created(catalogue, rows.drop_columns("y_true"), ["day"])
    labels = created(catalogue, rows.drop_columns("y_pred").sort_by([("id", "descending")]), ["day"], name="db.labels")
    options = {"id": ["day", "id"], "missing_truth": "skip"}
    for expected_reuse in (0, 2):
        ours = mlbatch.evaluate(NAME, "lake.db.labels", input_format="iceberg", cache=tmp_path / "c", **options)
        theirs = mlbatch.evaluate(predictions.scan().to_arrow(), labels.scan().to_arrow(), **options)
        assert (ours.rows, ours.metrics) == (theirs.rows, theirs.metrics)
        assert ours.run.provenance["files_reused"] == expected_reuse
        iceberg_delete(labels, {files_of(labels, "tue")[0]: [0, 1]})


def test_on_a_cluster(table, client, tiny_tasks):
    iceberg_delete(table, dict.fromkeys(files_of(table, "mon"), (2, 3, 5)))
    assert_same_figures(NAME, "iceberg", table.scan().to_arrow(), run={"scheduler": client}, by="day")


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        ({"content": DataFileContent.EQUALITY_DELETES, "equality_ids": [1]}, "equality deletes"),
        ({"file_format": FileFormat.PUFFIN}, "deletion vectors"),
        ({"file_format": FileFormat.ORC}, "ORC files"),
    ],
)
def test_deletes_that_cannot_be_applied(table, kind, cause):
    iceberg_delete(table, {iceberg_files(table)[0]: [0]}, **kind)
    refused(4, cause, NAME, input_format="iceberg")


def test_damage_never_passes_for_fewer_rows(table):
    deletes = iceberg_delete(table, {iceberg_files(table)[0]: [0]})
    snapshot = table.current_snapshot()
    manifests = [manifest.manifest_path for manifest in snapshot.manifests(table.io)]
    for path in map(local, (deletes, *manifests[:2], snapshot.manifest_list, table.metadata_location)):
        sound = path.read_bytes()
        # An Avro file repeats its last 16 bytes after its header, and after each block.
        block_ends = [end for end in range(len(sound)) if sound.endswith(sound[-16:], 0, end)]
        for length in (0, len(sound) - 20, *block_ends):
            path.write_bytes(sound[:length])
            refused(4, "Cannot (read|tell)", table.metadata_location, input_format="iceberg")
        path.unlink()
        refused(4, "which is not there", NAME, input_format="iceberg")
        path.write_bytes(sound)


def test_a_folder_is_read_only_if_its_hint_proves_its_state(table):
    folder, current = local(table.location()), local(table.metadata_location)
    refused(4, "--input-format iceberg, give the table's present metadata file", folder)
    refused(4, f"no version-hint.text.*{current.name}", folder, input_format="iceberg")
    shutil.copy(current, folder / "metadata/v9.metadata.json")
    (folder / "metadata/version-hint.text").write_text("9\n")
    assert len(rows_read(folder, "iceberg")) == 120
    shutil.copy(current, folder / "metadata/v10.metadata.json")
    refused(4, "does not single out the newest", folder, input_format="iceberg")


def test_names_that_lead_nowhere(table):
    for path, cause in {
        "lake.db.typo": "has no table 'db.typo'",
        "pond.db.rows": "knows no catalogue 'pond'",
        "db.rows": "does not exist.*CATALOGUE.NAMESPACE.TABLE",
        "v1.metadata.json": "does not exist",
        f"{table.location()}/data": "not an Iceberg table",
        str(local(iceberg_files(table)[0].file_path)): "not the metadata",
    }.items():
        refused(2, cause, path, input_format="iceberg")


@pytest.mark.parametrize(("uri", "code"), [("user:hunter2@nowhere", 2), ("sqlite:////no/hunter2/lake.db", 1)])
def test_a_catalogues_error_does_not_show_its_settings(monkeypatch, uri, code):
    monkeypatch.setenv("PYICEBERG_CATALOG__LAKE__URI", uri)
    output = cli("evaluate", NAME, "--input-format", "iceberg", code=code).output
    assert "catalogue 'lake' failed" in output and "hunter2" not in output
