"""Reads a Parquet file as its table's log describes it: with today's columns, and without the deleted rows."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from mlbatch.arrays import Array, offsets_of, to_arrow, to_numpy
from mlbatch.errors import DataError
from mlbatch.sources.formats.deletions import Deletions, deleted_rows
from mlbatch.sources.formats.logged_fields import LoggedField, NoFieldIds, conformed, filled, places_of
from mlbatch.sources.formats.parquet import ParquetFormat
from mlbatch.sources.projection import Projection
from mlbatch.sources.table import Description, File, Partition

_MOST_BYTES = 2**31 - 1  # In an Arrow array of bytes.


@dataclass(frozen=True)
class Edits:
    """What the log says of one file. It goes here and not in the format, which is in every file's key in the cache."""

    deletions: tuple[Deletions, ...] = ()
    constants: dict[str, Any] = field(default_factory=dict)  # Partition values, for columns that the file may lack.


@dataclass(frozen=True)
class LoggedFormat(ParquetFormat):
    """Row numbers that come in or go out count only the live rows."""

    columns: tuple[LoggedField, ...] = ()

    def describe(self, file: File) -> Description:
        return Description(pa.schema([(column.name, column.type) for column in self.columns]))

    def blocks(self, file: File) -> list[int]:
        ends, deleted = offsets_of(np.array(super().blocks(file))), deleted_rows(file.edits.deletions)
        _check_within(deleted, int(ends[-1]), file)
        return list(np.diff(ends - np.searchsorted(deleted, ends)).tolist())

    def read(self, partition: Partition, projection: Projection) -> Iterator[pa.RecordBatch]:
        if partition.start == partition.stop:
            return
        file, deleted = partition.file, deleted_rows(partition.file.edits.deletions)
        stored = _with_deleted_rows(partition, deleted)
        # Nested fields have other names in the file, so their columns are read whole.
        by_the_log = _LoggedProjection(**vars(replace(projection, paths={})), columns=self.columns, edits=file.edits)
        position = stored.start
        try:
            for batch in super().read(stored, by_the_log):
                first, last = np.searchsorted(deleted, [position, position + batch.num_rows])
                yield _without(batch, deleted[first:last] - position)
                position += batch.num_rows
        except NoFieldIds:
            raise DataError(
                f"{file.name} has no field ids, by which the table's log tells its columns. "
                "Write it again through the table."
            ) from None
        if stored.stop is None:
            _check_within(deleted, position, file)


@dataclass(frozen=True, kw_only=True)
class _LoggedProjection(Projection):
    """Finds a file's columns by their origins in the log, and hands them on in today's form."""

    columns: tuple[LoggedField, ...]
    edits: Edits

    def find(self, schema: pa.Schema, file: str) -> dict[str, str]:
        wanted, stored = set(self.names), list(schema)
        return {
            column.name: stored[place].name
            for column, place in zip(self.columns, places_of(self.columns, stored))
            if place is not None and column.name in wanted
        }

    def select(self, batch: pa.RecordBatch, found: Mapping[str, str]) -> pa.RecordBatch:
        if not self.names:
            return batch
        columns = {column.name: column for column in self.columns}
        arrays = [
            conformed(batch.column(found[name]), columns[name])
            if name in found
            else filled(columns[name].type, self.edits.constants.get(name, columns[name].origin.default), len(batch))
            for name in self.names
        ]
        return pa.RecordBatch.from_arrays(arrays, self.names)


def _with_deleted_rows(partition: Partition, deleted: Array) -> Partition:
    """The same stretch of the file, in row numbers that count the deleted rows too."""
    live_before = deleted - np.arange(len(deleted))

    def stored_number(live: int) -> int:
        return live + int(np.searchsorted(live_before, live, side="right"))

    start = stored_number(partition.start) if partition.start else 0
    return Partition(partition.file, start, None if partition.stop is None else stored_number(partition.stop - 1) + 1)


def _without(batch: pa.RecordBatch, rows: Array) -> pa.RecordBatch:
    if not len(rows):
        return batch
    is_live = np.ones(batch.num_rows, bool)
    is_live[rows] = False
    mask = to_arrow(is_live)
    if not batch.num_columns:
        return batch.filter(mask)
    return pa.RecordBatch.from_arrays([_filtered(column, mask) for column in batch.columns], batch.schema.names)


def _filtered(column: pa.Array, mask: pa.Array) -> pa.Array:
    """PyArrow filters lists item by item, but bytes by whole runs of rows. So lists of numbers or codes go as bytes."""
    if not (pa.types.is_list(column.type) or pa.types.is_large_list(column.type)) or column.null_count:
        return column.filter(mask)
    items = column.values
    is_coded = pa.types.is_dictionary(items.type)
    numbers = items.indices if is_coded else items
    are_numbers = pa.types.is_integer(numbers.type) or pa.types.is_floating(numbers.type)
    if not are_numbers or numbers.null_count or numbers.nbytes > _MOST_BYTES:
        return column.filter(mask)
    shift = numbers.type.byte_width.bit_length() - 1  # Turns offsets in items into offsets in bytes.
    byte_offsets = to_numpy(column.offsets).astype(np.int32, copy=False) << shift
    buffers = [None, pa.py_buffer(byte_offsets), pa.py_buffer(to_numpy(numbers))]
    kept = pa.Array.from_buffers(pa.binary(), len(column), buffers).filter(mask)
    _, kept_offsets, kept_bytes = kept.buffers()
    offsets = np.frombuffer(kept_offsets, np.int32, len(kept) + 1) >> shift
    numbers = pa.Array.from_buffers(numbers.type, int(offsets[-1]), [None, kept_bytes])
    items = pa.DictionaryArray.from_arrays(numbers, items.dictionary, safe=False) if is_coded else numbers
    return type(column).from_arrays(to_arrow(offsets), items)


def _check_within(deleted: Array, rows: int, file: File) -> None:
    if len(deleted) and (deleted[0] < 0 or deleted[-1] >= rows):
        raise DataError(
            f"The table's log deletes a row that is not among the {rows:,} of {file.name}. "
            "Restore the file, or repair the table."
        )
