"""How many rows to ask PyArrow for at a time. It cuts batches by rows alone, and a footer counts only whole groups."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from mlbatch.sources.projection import CHUNK_CELLS, Projection
from mlbatch.sources.sizes import BYTES_PER_ENTRY, count_entries

_LARGE_GROUP = 8 * CHUNK_CELLS  # Entries. A smaller row group does no harm, even if one batch gets them all.
_CAUTIOUS_ROWS = 512


@dataclass
class _Stretch:
    """Neighbouring row groups that are read with one batch size. A large group is always alone."""

    groups: list[int]
    batch_rows: int
    is_large: bool


class RowGroupReader:
    def __init__(self, file: pq.ParquetFile, leaves: dict[int, str], cells: set[str], projection: Projection) -> None:
        """`leaves` gives the column of each leaf to read. `cells` are the columns whose texts may spell lists."""
        self._reader, self._metadata = file.reader, file.metadata
        self._leaves, self._projection = leaves, projection
        self._list_leaves: list[int] = []
        self._text_leaves: list[int] = []
        for leaf, name in leaves.items():
            column = self._metadata.schema.column(leaf)
            if column.max_repetition_level:
                self._list_leaves.append(leaf)
            elif name in cells and column.physical_type == "BYTE_ARRAY":
                self._text_leaves.append(leaf)
        self._ragged_leaves = self._list_leaves + self._text_leaves

    def batches(self, groups: list[int], apart: bool) -> Iterator[pa.RecordBatch]:
        """With `apart`, no batch spans two row groups."""
        for stretch in self._stretches(groups, apart):
            if stretch.is_large:
                yield from self._read_large(stretch)
            else:
                yield from self._read(stretch.groups, stretch.batch_rows)

    def _read(self, groups: list[int], rows: int) -> Iterator[pa.RecordBatch]:
        return self._reader.iter_batches(rows, groups, list(self._leaves), use_threads=self._projection.threads)

    def _entries_in(self, group: pq.RowGroupMetaData) -> int:
        in_lists = sum(group.column(leaf).num_values for leaf in self._list_leaves)
        text_bytes = sum(group.column(leaf).total_uncompressed_size for leaf in self._text_leaves)
        return in_lists + text_bytes // BYTES_PER_ENTRY

    def _rows_for(self, entries_per_row: float) -> int:
        flat_leaves = len(self._leaves) - len(self._ragged_leaves)
        return self._projection.rows_for(flat_leaves + entries_per_row)

    def _stretches(self, groups: list[int], apart: bool) -> list[_Stretch]:
        """Groups of like rows share their batches, so that small groups do not make small batches."""
        stretches: list[_Stretch] = []
        for number in groups:
            group = self._metadata.row_group(number)
            entries = self._entries_in(group)
            batch_rows, is_large = self._rows_for(entries / group.num_rows), entries > _LARGE_GROUP
            may_join = bool(stretches) and not (apart or is_large or stretches[-1].is_large)
            if may_join and batch_rows / 2 <= stretches[-1].batch_rows <= 2 * batch_rows:
                stretches[-1].groups.append(number)
            else:
                stretches.append(_Stretch([number], batch_rows, is_large))
        return stretches

    def _read_large(self, stretch: _Stretch) -> Iterator[pa.RecordBatch]:
        """Starts with a few rows, and sizes each later batch by those before it and by what is still unread."""
        group = self._metadata.row_group(stretch.groups[0])
        ragged_columns = {self._leaves[leaf] for leaf in self._ragged_leaves}
        rows_left = group.num_rows
        # The footer counts an empty list as one value, so this many entries are certain to come.
        entries_left = self._entries_in(group) - rows_left * len(self._ragged_leaves)
        # Entries per row, in the last two batches. One alone misleads if it caught only the first few long rows.
        recent_lengths: deque[float] = deque(maxlen=2)
        for batch in self._read(stretch.groups, min(stretch.batch_rows, _CAUTIOUS_ROWS)):
            yield batch
            entries = count_entries(
                column for name, column in zip(batch.schema.names, batch.columns) if name in ragged_columns
            )
            rows_left -= batch.num_rows
            entries_left -= entries
            recent_lengths.append(entries / batch.num_rows)
            if rows_left > 0:
                self._reader.set_batch_size(self._next_rows(recent_lengths, rows_left, entries_left))

    def _next_rows(self, recent_lengths: Sequence[float], rows_left: int, entries_left: int) -> int:
        rows = self._rows_for(max(*recent_lengths, entries_left / rows_left))
        # Where rows like the last ones leave far too many entries over, long rows lie ahead, and may start anywhere.
        expected = min(recent_lengths) * rows_left
        if entries_left - expected > max(expected, _LARGE_GROUP):
            return min(rows, _CAUTIOUS_ROWS)
        return rows
