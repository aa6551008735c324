"""What a run can learn that its plan did not know.

A plan is decided from a sample, and each row is then proved to fit it. A row that does not fit joins the sample, and
the run is planned again. So the last plan is the one that a sample of all the rows would have given.
"""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from mlbatch.errors import DataError
from mlbatch.sources.table import Chunk, Partition, Table

_ROWS = 64  # The rows after a misfit are likely to be like it, and spare the run further restarts.


@dataclass(frozen=True)
class LateRows:
    rows: Chunk

    @classmethod
    def around(cls, chunk: Chunk, row: int) -> "LateRows":
        rows = chunk.take(np.arange(row, min(row + _ROWS, chunk.rows)))
        return cls(replace(rows, partition=Partition(replace(chunk.partition.file, data=None))))

    def added_to(self, table: Table) -> Table:
        return replace(table, late_rows=(*table.late_rows, self.rows))


@dataclass(frozen=True)
class LateColumns:
    fields: list[pa.Field]

    def added_to(self, table: Table) -> Table:
        return table.with_columns(self.fields)


@dataclass(frozen=True)
class LateText:
    column: str
    text: str

    def added_to(self, table: Table) -> Table:
        return replace(table, late_texts=(*table.late_texts, (self.column, self.text)))


class Revision(Exception):
    """Stops the workers. `error` stands if the fact leaves the plan as it was."""

    def __init__(self, table: int, fact: LateRows | LateColumns | LateText, error: DataError) -> None:
        super().__init__(table, fact, error)
        self.table, self.fact, self.error = table, fact, error

    def applied_to(self, tables: list[Table]) -> list[Table]:
        return [self.fact.added_to(table) if at == self.table else table for at, table in enumerate(tables)]
