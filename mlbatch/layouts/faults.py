"""What decoding raises. The row decoder adds the file and the row's number."""

import numpy as np

from mlbatch.arrays import Array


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
