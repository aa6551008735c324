"""The small tables that options name, in any format that an input may have."""

from collections.abc import Iterator
from typing import Any

from mlbatch.infer.columns import find_column
from mlbatch.settings import Settings
from mlbatch.sources.opening import Opener
from mlbatch.sources.projection import Projection
from mlbatch.sources.table import Chunk, Partition, Table, read_chunks


class SmallTable:
    def __init__(self, source: Any, columns: tuple[str, ...], settings: Settings, option: str) -> None:
        opener = Opener(Settings(encoding=settings.encoding), usual_names=tuple(sorted(columns)))
        self.table: Table = opener.open(source, is_truth=False)
        self.columns = tuple(find_column(name, self.table, option) for name in columns)

    def chunks(self) -> Iterator[Chunk]:
        for file in self.table.files:
            yield from read_chunks(self.table.format, Partition(file), Projection(self.columns))
