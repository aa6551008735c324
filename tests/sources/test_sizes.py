"""However the long rows lie, no batch holds many more entries than it should."""

import json

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import mlbatch
from mlbatch.decode.rows import RowReader
from mlbatch.infer.sample import Sampler
from mlbatch.settings import Settings
from mlbatch.sources.formats import jsonl
from mlbatch.sources.formats.parquet import ParquetFormat
from mlbatch.sources.listing import list_files
from mlbatch.sources.opening import Opener
from mlbatch.sources.projection import CHUNK_CELLS, CHUNK_ROWS, Projection
from mlbatch.sources.table import Partition
from tests.support import refused

LONG = 4000


def lists_of(*stretches):
    """From (rows, labels in each) pairs."""
    lengths = np.concatenate([np.full(rows, length) for rows, length in stretches])
    labels = np.concatenate([np.tile(np.arange(2, length + 2, dtype=np.int32), rows) for rows, length in stretches])
    return pa.ListArray.from_arrays(np.append(0, np.cumsum(lengths)).astype(np.int32), labels)


@pytest.fixture
def decoded_sizes(monkeypatch):
    """The entries in each decoded batch."""
    sizes, original = [], RowReader.read

    def read(self, partitions):
        for rows in original(self, partitions):
            sizes.append(sum(int(lists.offsets[-1]) for lists in rows.batch.lists.values()))
            yield rows

    monkeypatch.setattr(RowReader, "read", read)
    return sizes


def as_text(lists):
    return pc.binary_join(lists.cast(pa.list_(pa.string())), ",")


SPELLINGS = {
    "list": lambda lists: lists,
    "large list": lambda lists: lists.cast(pa.large_list(pa.int32())),
    "wrapped list": lambda lists: pa.StructArray.from_arrays([lists], ["list"]),
    "text": as_text,
    "dictionary of text": lambda lists: as_text(lists).dictionary_encode(),
}


@pytest.mark.parametrize(
    ("storage", "spelling"), [("memory", "list"), ("parquet", "list"), *(("arrow", name) for name in SPELLINGS)]
)
def test_long_rows_among_short_ones_are_decoded_in_small_batches(tmp_path, decoded_sizes, storage, spelling):
    column = SPELLINGS[spelling](lists_of((100_000, 2), (800, LONG), (100_000, 2)))
    source = table = pa.table({"y_true": column, "y_pred": column})
    if storage == "parquet":
        pq.write_table(table, source := tmp_path / "rows.parquet")
    elif storage == "arrow":
        with pa.ipc.new_file(source := tmp_path / "rows.arrow", table.schema) as writer:
            writer.write_table(table)
    assert mlbatch.evaluate(source, metric="f1_micro").metrics == {"f1_micro": 1}
    assert sum(decoded_sizes) == 2 * (400_000 + 800 * LONG)
    assert max(decoded_sizes) <= 2 * CHUNK_CELLS


def test_a_fault_after_a_cut_names_its_own_row():
    column = pa.concat_arrays([lists_of((100_000, 2), (800, LONG)), pa.nulls(1, pa.list_(pa.int32()))])
    refused(4, "row 100801: found a null", pa.table({"y_true": column, "y_pred": column}))


def parquet_batches(path, *row_groups, **options):
    """What PyArrow hands over, before any cut, for a file of these row groups."""
    with pq.ParquetWriter(path, pa.schema({"y_true": row_groups[0].type}), **options) as writer:
        for column in row_groups:
            writer.write_table(pa.table({"y_true": column}), row_group_size=len(column))
    (file,) = list_files(str(path)).files
    projection = Projection(("y_true",), cells=frozenset(["y_true"]))
    batches = [batch.column(0) for batch in ParquetFormat().read(Partition(file), projection)]
    assert pa.chunked_array(batches).equals(pa.chunked_array(row_groups))
    return batches


def test_each_parquet_row_group_has_its_own_batch_size(tmp_path):
    groups = lists_of((10, 2)), lists_of((1000, LONG)), lists_of((50_000, 2))
    batches = parquet_batches(tmp_path / "rows.parquet", *groups)
    assert max(len(batch.flatten()) for batch in batches) <= CHUNK_CELLS
    assert len(batches[-1]) == 50_000


def test_a_sample_of_long_rows_is_small(tmp_path):
    pq.write_table(pa.table({"y_true": lists_of((1100, LONG))}), tmp_path / "rows.parquet")
    table = Opener(Settings()).open(tmp_path / "rows.parquet", is_truth=False)
    assert sum(map(len, Sampler(table).sample(["y_true"]).arrays("y_true"))) < 100


def test_long_text_cells_make_short_parquet_batches(tmp_path):
    groups = as_text(lists_of((10, 2))), as_text(lists_of((1000, LONG)))
    batches = parquet_batches(tmp_path / "rows.parquet", *groups, use_dictionary=False)
    assert max(map(len, batches)) * LONG <= 2 * CHUNK_CELLS


@pytest.mark.parametrize(("before", "after"), [(0, 300_000), (150_000, 150_000), (300_000, 0)])
def test_long_rows_anywhere_in_a_parquet_row_group_come_in_short_batches(tmp_path, before, after):
    batches = parquet_batches(tmp_path / "rows.parquet", lists_of((before, 2), (3000, LONG), (after, 2)))
    assert max(len(batch.flatten()) for batch in batches) <= 2 * CHUNK_CELLS


def test_ordinary_parquet_row_groups_keep_their_tall_batches(tmp_path):
    small = parquet_batches(tmp_path / "small.parquet", *[lists_of((250, 2), (250, 4))] * 300)
    assert len(small[0]) == CHUNK_ROWS
    large = parquet_batches(tmp_path / "large.parquet", lists_of((1_000_000, 0), (1_000_000, 3), (1_000_000, 5)))
    assert {len(batch) for batch in large[1:-1]} == {CHUNK_ROWS}


@pytest.mark.parametrize("null_lines", [100, 500])
def test_json_objects_of_scores_never_become_a_column_for_each_label(tmp_path, monkeypatch, null_lines):
    widths, original = [], pl.scan_ndjson

    def scan_ndjson(*arguments, **options):
        frame = original(*arguments, **options)
        widths.append(len(frame.collect_schema()["y_score"].fields))
        return frame

    monkeypatch.setattr(pl, "scan_ndjson", scan_ndjson)
    rows = [
        {"y_true": [f"a{row}"], "y_score": {f"a{row}": 0.9, f"b{row}": 0.1}, "group": None if row < null_lines else "x"}
        for row in range(2000)
    ]
    path = tmp_path / "rows.jsonl"
    path.write_text("\n".join(map(json.dumps, rows)))
    assert mlbatch.evaluate(path, by="group", metric="f1_micro").metrics == {"f1_micro": 1}
    assert max(widths) <= 2 * jsonl._LINES_AT_ONCE
    (file,) = list_files(str(path)).files
    (batch,) = jsonl.JsonLinesFormat("utf-8").read(Partition(file), Projection(("y_score", "group")))
    assert pa.types.is_map(batch.column("y_score").type)


@pytest.mark.parametrize("column", ["y_true", "y_pred", "y_score"])
def test_a_spark_vector_past_the_limit_on_labels_is_refused(tmp_path, column):
    vectors = [{"type": 0, "size": 2**30, "indices": [1], "values": [1.0]}] * 2
    pq.write_table(pa.table({"y_true": [[1], [2]], "y_pred": [[1], [2]]} | {column: vectors}), tmp_path / "a.parquet")
    refused(4, "1,073,741,824 places, but the limit is 50,000,000 labels", tmp_path / "a.parquet")
