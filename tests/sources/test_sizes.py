"""However the long rows lie, no batch holds many more entries than it should."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import mlbatch
from mlbatch.decode.rows import RowReader
from mlbatch.sources.projection import CHUNK_CELLS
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
