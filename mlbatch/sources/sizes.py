"""Counts the entries of label columns, so that long rows go in short chunks."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlbatch.arrays import Array, dictionary_of, is_text, offsets_of, to_numpy
from mlbatch.sources.projection import CHUNK_CELLS

BYTES_PER_ENTRY = 8  # A rough size for a label and its separator, in a text cell that is not yet split.
MOST_ENTRIES = 2 * CHUNK_CELLS  # Readers aim at CHUNK_CELLS by an average, so a little more is usual.


def count_entries(columns: Iterable[pa.Array]) -> int:
    """Of lists and plain text, this reads only the first and the last offset."""
    total = 0
    for column in columns:
        first, last = _cell_entries_before(column, np.array([0, len(column)]))
        total += int(last - first)
    return total


def even_cuts(columns: list[pa.Array], rows: int) -> list[int]:
    """Row numbers from 0 to `rows`, with about CHUNK_CELLS entries between neighbours. A row is never cut."""
    if count_entries(columns) <= MOST_ENTRIES:
        return [0, rows]
    every_row = np.arange(rows + 1)
    before = np.sum([_cell_entries_before(column, every_row) for column in columns], axis=0)
    targets = np.arange(before[0] + CHUNK_CELLS, before[-1], CHUNK_CELLS)
    return sorted({0, *np.searchsorted(before, targets).tolist(), rows})


def _cell_entries_before(column: pa.Array, rows: Array) -> Array:
    """As `_entries_before`, but a text counts as the list that it may spell."""
    if not len(column) or not is_text(column.type) or "_view" in str(column.type):
        return _entries_before(column, rows)
    if pa.types.is_dictionary(column.type):
        texts, indices = dictionary_of(column)
        lengths = np.append(to_numpy(pc.binary_length(texts)), 0)  # The last is for nulls.
        return offsets_of(lengths[indices])[rows] // BYTES_PER_ENTRY
    is_large = column.type in (pa.large_string(), pa.large_binary())
    offsets = np.frombuffer(column.buffers()[1], np.int64 if is_large else np.int32, column.offset + len(column) + 1)
    return offsets[column.offset + rows].astype(np.int64) // BYTES_PER_ENTRY


def _entries_before(array: pa.Array, rows: Array) -> Array:
    """A running count of the innermost values, at each of these rows. It need not start at 0."""
    if isinstance(array, pa.ExtensionArray):
        array = array.storage
    if not len(array):
        return np.zeros(len(rows), np.int64)
    if isinstance(array, pa.ListArray | pa.LargeListArray):
        return _entries_before(array.values, to_numpy(array.offsets)[rows].astype(np.int64))
    if isinstance(array, pa.FixedSizeListArray):
        return rows * array.type.list_size
    if isinstance(array, pa.StructArray):
        total = np.zeros(len(rows), np.int64)
        for place in range(array.type.num_fields):
            total += _entries_before(array.field(place), rows)
        return total
    return rows
