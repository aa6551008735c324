"""The rows from which each column's reading is decided: the first of a few files, and any that a plan did not fit."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np
import polars as pl
import pyarrow as pa

from mlbatch.arrays import filled_cells, is_text, plain, to_polars
from mlbatch.decode.faults import BadCell
from mlbatch.errors import DataError, NoRowsError
from mlbatch.sources.projection import Projection
from mlbatch.sources.table import Chunk, File, Partition, Table, read_chunks
from mlbatch.sources.text_types import TextType
from mlbatch.where.conditions import Condition, passing

_FILES, _ROWS = 4, 1024
_FILTERED_ROWS = 16_384  # How far into a file to look for rows that pass --where.
_BYTES = 1 << 17  # Of one column, past which long rows add nothing but time.
_FEWEST_ROWS = 64  # Of one chunk, however long they are.
_FILE_BYTES = 4 * _BYTES  # Long rows come in many short chunks, which must not each add their share.
_MANY_COLUMNS = 200  # From here on, one file is sampled.
_MOST_FAULTS = 50
T = TypeVar("T")


@dataclass(frozen=True)
class Sample:
    table: Table
    chunks: list[Chunk]

    def arrays(self, column: str) -> list[pa.Array]:
        return [chunk.column(column) for chunk in self.chunks]

    def types(self, column: str) -> list[pa.DataType]:
        return [array.type for array in self.arrays(column)]

    def is_nested(self, column: str) -> bool:
        return any(map(pa.types.is_nested, self.types(column)))

    def is_text(self, column: str) -> bool:
        return any(map(is_text, self.types(column)))

    def is_empty(self, column: str) -> bool:
        return not any(filled_cells(array).any() for array in self.arrays(column))

    def texts(self, column: str) -> pl.Series:
        """The cells that are text, trimmed, less the blank ones."""
        parts = [to_polars(plain(array)).cast(pl.String) for array in self.arrays(column) if is_text(array.type)]
        texts = pl.concat([pl.Series([], dtype=pl.String), *parts]).str.strip_chars()
        return texts.filter(texts != "")

    def each(self, column: str, read: Callable[[Chunk], T]) -> tuple[list[T], list[DataError]]:
        """Reads around bad rows, which the run itself will refuse."""
        results: list[T] = []
        faults: list[DataError] = []
        unread = self.chunks[::-1]
        while unread:
            chunk = unread.pop()
            try:
                results.append(read(chunk))
            except BadCell as fault:
                faults.append(fault.located(chunk, column))
                parts = (chunk.slice(min(fault.index + 1, chunk.rows), chunk.rows), chunk.slice(0, fault.index))
                unread += [part for part in parts if part.rows and len(faults) < _MOST_FAULTS]
        return results, faults


@dataclass(frozen=True)
class Sampler:
    """Rows that --where removes are in no sample, since the run will never hold them against the plan."""

    table: Table
    conditions: tuple[Condition, ...] = ()
    text_types: dict[str, TextType] = field(default_factory=dict)

    def sample(
        self, columns: Iterable[str], cells: Iterable[str] = (), optional: Iterable[str] = (), rows: int | None = None
    ) -> Sample:
        rows = rows or _ROWS
        tested = [name for condition in self.conditions for name in condition.columns.values()]
        names = [name for name in dict.fromkeys([*columns, *tested, *optional]) if name not in self.table.keys]
        projection = Projection(
            tuple(names or self.table.stored_columns[:1]),
            cells=frozenset(cells),
            optional=frozenset(optional),
            most_rows=_FILTERED_ROWS if self.conditions else rows,
            computed=self.table.computed,
        )
        chunks = list(self._first_rows(projection, rows))
        if not chunks:
            raise NoRowsError(f"{self.table.name} has no rows.")
        for late in self.table.late_rows:
            filled_in = {name: late.columns.get(name, pa.nulls(late.rows)) for name in projection.names}
            chunks.append(replace(late, columns=filled_in))
        return Sample(self.table, chunks)

    def _first_rows(self, projection: Projection, rows: int) -> Iterator[Chunk]:
        files = self.table.files
        count = min(len(files), _FILES if len(projection.names) < _MANY_COLUMNS else 1)
        # Evenly, from the first file to the last.
        spread = [files[round(step * (len(files) - 1) / max(count - 1, 1))] for step in range(count)]
        has_rows = False
        for number, file in enumerate([*spread, *files]):
            if number >= count and has_rows:  # Past the chosen files only if all of them were empty.
                return
            for chunk in self._head(file, projection, rows):
                has_rows = True
                yield chunk

    def _head(self, file: File, projection: Projection, rows: int) -> Iterator[Chunk]:
        sampled_bytes = 0
        for chunk in read_chunks(self.table.format, Partition(file), projection):
            rows_that_fit = chunk.rows * _BYTES // (_largest_column(chunk) + 1)
            most = min(rows, _FEWEST_ROWS + rows_that_fit)
            if self.conditions:
                sampled = chunk.take(np.flatnonzero(passing(self.conditions, chunk, self.text_types))[:most])
            else:
                sampled = chunk.slice(0, min(chunk.rows, most))
            yield sampled
            sampled_bytes += _largest_column(sampled)
            if chunk.start + chunk.rows >= rows or sampled_bytes > _FILE_BYTES:
                return


def _largest_column(chunk: Chunk) -> int:
    """In bytes."""
    return max((column.nbytes for column in chunk.columns.values()), default=0)
