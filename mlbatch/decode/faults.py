"""What decoding raises. The row decoder adds the file and the row's number."""

import numpy as np

from mlbatch.arrays import Array
from mlbatch.errors import DataError
from mlbatch.sources.table import Chunk


class BadCell(Exception):
    """`index` counts rows, or the entries of a list column until `of_rows` has turned it into a row."""

    def __init__(self, index: int, problem: str, column: str | None = None) -> None:
        super().__init__(problem)
        self.index, self.problem, self.column = index, problem, column

    def of_rows(self, offsets: Array) -> "BadCell":
        return BadCell(int(np.searchsorted(offsets, self.index, "right")) - 1, self.problem, self.column)


class Surprise(Exception):
    """A later row shows what the sample could not. The run is planned again with this fact, and starts over."""

    def __init__(self, fact: str) -> None:
        super().__init__(fact)
        self.fact = fact


def first_true(mask: Array) -> int:
    return int(np.argmax(mask))


def located(fault: BadCell, chunk: Chunk, column: str, row: int | None = None) -> DataError:
    file = chunk.partition.file
    number = file.first_row + chunk.start + (fault.index if row is None else row) + 1
    ending = "" if fault.problem.endswith("?") else "."
    return DataError(f"{file.name}, column {fault.column or column!r}, row {number}: {fault.problem}{ending}")
