"""The first rows of a few files, from which the run's reading of each column is decided."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import pyarrow as pa

from mlbatch.decode.faults import BadCell, located
from mlbatch.errors import DataError
from mlbatch.sources.table import Chunk, Partition, Table, Wanted, read_chunks

_FILES, _ROWS = 4, 1024
_MORE_FILES, _MORE_ROWS = 256, 200_000
_BYTES = 1 << 17  # Of one column, past which long rows add nothing but time.
_MOST_FAULTS = 50
T = TypeVar("T")


@dataclass(frozen=True)
class Sample:
    table: Table
    wanted: Wanted
    thorough: bool = False

    @cached_property
    def chunks(self) -> list[Chunk]:
        files = self.table.files
        count = min(len(files), _MORE_FILES if self.thorough else _FILES if len(self.wanted.names) < 200 else 1)
        spread = [files[round(step * (len(files) - 1) / max(count - 1, 1))] for step in range(count)]
        chunks: list[Chunk] = []
        for number, file in enumerate([*spread, *files]):
            if number >= count and chunks:  # Past the chosen files only if all of them were empty.
                break
            rows = 0
            for chunk in read_chunks(self.table.format, Partition(file), self.wanted):
                size = max((column.nbytes for column in chunk.columns.values()), default=0)
                chunks.append(
                    chunk if self.thorough else chunk.slice(0, min(chunk.rows, 64 + chunk.rows * _BYTES // (size + 1)))
                )
                rows += chunk.rows
                if rows >= (_MORE_ROWS // count if self.thorough else _ROWS):
                    break
        return chunks

    def arrays(self, column: str) -> list[pa.Array]:
        return [chunk.column(column) for chunk in self.chunks]

    def types(self, column: str) -> list[pa.DataType]:
        return [array.type for array in self.arrays(column)]

    def each(self, column: str, read: Callable[[Chunk], T]) -> list[T]:
        """Reads around bad rows. The run itself refuses those, unless --where drops them."""
        results: list[T] = []
        faults: list[DataError] = []
        unread = self.chunks[::-1]
        while unread:
            chunk = unread.pop()
            try:
                results.append(read(chunk))
            except BadCell as fault:
                faults.append(located(fault, chunk, column))
                parts = (chunk.slice(fault.index + 1, chunk.rows), chunk.slice(0, fault.index))
                unread += [part for part in parts if part.rows and len(faults) < _MOST_FAULTS]
        if faults and not results:
            raise faults[0]
        return results

    def joined(self, column: str) -> pa.Array:
        arrays = [array for array in self.arrays(column) if array.null_count < len(array)] or self.arrays(column)
        return pa.concat_arrays([array for array in arrays if array.type == arrays[0].type])


def sample_of(table: Table, columns: Iterable[str], cells: Iterable[str] = (), thorough: bool = False) -> Sample:
    stored = [name for name in dict.fromkeys(columns) if name not in table.keys] or table.description.schema.names[:1]
    return Sample(table, Wanted(tuple(stored), cells=frozenset(cells), most_rows=_ROWS), thorough)
