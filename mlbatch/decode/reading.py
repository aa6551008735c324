"""How one role's columns are read."""

from dataclasses import dataclass

import numpy as np

from mlbatch.arrays import Array, offsets_of
from mlbatch.decode.cells import Cells
from mlbatch.decode.entries import Entries, entries_of, parallel
from mlbatch.sources.table import Chunk


@dataclass(frozen=True)
class Reading:
    role: str  # truth, pred or score
    layout: str  # set, multihot or wide; for scores: sparse, dense or wide
    columns: tuple[str, ...]
    label_kind: str | None = None  # ids or names; None where the sample holds no label
    labels: tuple[str, ...] = ()  # Of a wide table, column by column.
    width: int | None = None
    cells: Cells | None = None
    partner: str | None = None  # The column with the scores' labels, or a long table's relevance.
    partner_cells: Cells | None = None
    long: bool = False
    scalar: bool = False  # Whether the column could be that of a long table.
    score_type: str = "float64"
    as_told: bool = False  # Whether an option or the format set the layout, so that no row can contradict it.
    from_text: bool = False
    large_ids: bool = False
    complete: bool = False  # Whether every sampled row scores the same labels.

    @property
    def label_column(self) -> str:
        return self.partner if self.role == "score" and self.partner else self.columns[0]

    @property
    def all_columns(self) -> tuple[str, ...]:
        return (*self.columns, self.partner) if self.partner else self.columns

    def entries(self, chunk: Chunk) -> Entries:
        if self.role != "score" or not self.partner:
            return entries_of(chunk.column(self.columns[0]), self.cells, self.role != "score")
        numbers = entries_of(chunk.column(self.columns[0]), self.cells, repeating=False)
        return parallel(entries_of(chunk.column(self.partner), self.partner_cells), numbers)


def looks_multihot(offsets: Array, values: Array) -> bool:
    """Whether most lists have three or more entries, all 0, 1 or -1."""
    others = offsets_of((values != 0) & (np.abs(values) != 1))[offsets]
    lengths = np.diff(offsets)
    return bool(2 * np.count_nonzero((lengths >= 3) & (np.diff(others) == 0)) > np.count_nonzero(lengths))
