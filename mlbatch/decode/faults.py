"""What decoding raises."""

import numpy as np

from mlbatch.arrays import Array
from mlbatch.errors import DataError
from mlbatch.sources.table import Chunk


class BadCell(Exception):
    """A cell does not fit its column's reading. Either the cell is wrong, or the reading is.

    `index` counts rows, or the entries of a list column until `of_rows` has turned it into a row.
    """

    def __init__(self, index: int, problem: str, column: str | None = None, *, unparsable: Array | None = None) -> None:
        """`unparsable` has the numbers of all the rows with this fault, if it is one that a policy may excuse."""
        super().__init__(problem)
        self.unparsable = unparsable
        self.index, self.problem, self.column = index, problem, column

    def of_rows(self, offsets: Array) -> "BadCell":
        return BadCell(int(np.searchsorted(offsets, self.index, "right")) - 1, self.problem, self.column)

    def located(self, chunk: Chunk, column: str) -> DataError:
        ending = "" if self.problem.endswith("?") else "."
        place = f"{chunk.partition.file.name}, column {self.column or column!r}, row {chunk.place_of(self.index)}"
        return DataError(f"{place}: {self.problem}{ending}")


def first_true(mask: Array) -> int:
    return int(np.argmax(mask))
