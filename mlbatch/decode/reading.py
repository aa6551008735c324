"""How one role's columns are read."""

from dataclasses import dataclass, field
from enum import StrEnum, auto

from mlbatch.decode.cells import Cells
from mlbatch.decode.entries import Entries, entries_of, parallel
from mlbatch.sources.table import Chunk


class Role(StrEnum):
    TRUTH = auto()
    PRED = auto()
    SCORE = auto()

    @property
    def layout_flag(self) -> str:
        return "--truth-layout" if self is Role.TRUTH else "--pred-layout"

    @property
    def listed(self) -> str:
        """A batch's name for all the labels that this role's maps list, with a 0 or a 1."""
        return f"listed {self}"


class Layout(StrEnum):
    SET = auto()
    MULTIHOT = auto()
    WIDE = auto()  # One column for each label.
    SPARSE = auto()  # Scores beside their labels.
    DENSE = auto()  # A score for every label, in order.


class LabelKind(StrEnum):
    IDS = auto()
    NAMES = auto()


@dataclass(frozen=True)
class Reading:
    role: Role
    layout: Layout
    columns: tuple[str, ...]
    label_kind: LabelKind | None = None  # None where the sample holds no label.
    labels: tuple[str, ...] = ()  # Of a wide table, column by column; or those that every row scores.
    codes: tuple[int, ...] = ()  # Of a wide table's columns, where several stand for one label.
    width: int | None = None
    cells: Cells | None = None
    partner: str | None = None  # The column with the scores' labels, or a long table's relevance.
    partner_cells: Cells | None = None
    long: bool = False
    scalar: bool = False  # Whether a cell is one value, and no list.
    score_type: str = "float64"
    as_told: bool = False  # Whether an option or the format set the layout.
    is_from_format: bool = False  # Whether the format, and no guess or option, says how labels are written.
    from_text: bool = False  # Whether the labels are stored as text.
    large_ids: bool = False
    lists_negatives: bool = False  # Whether a row is a map of label to 0 or 1.
    has_one_length: bool = field(default=False, repr=False)  # Whether most of the sample's lists do, as vectors would.
    # Where the sample's lists resemble multi-hot vectors: why they are not, or "" if they could be read as such.
    vector_fault: str | None = field(default=None, repr=False)

    @property
    def label_column(self) -> str:
        return self.partner if self.role is Role.SCORE and self.partner else self.columns[0]

    @property
    def label_cells(self) -> Cells | None:
        """None unless the labels are cut from text cells."""
        return self.partner_cells if self.role is Role.SCORE and self.partner else self.cells

    @property
    def all_columns(self) -> tuple[str, ...]:
        return (*self.columns, self.partner) if self.partner else self.columns

    @property
    def lists_labels(self) -> bool:
        return self.layout in (Layout.SET, Layout.SPARSE)

    @property
    def scores_every_label(self) -> bool:
        return self.layout is not Layout.SPARSE or bool(self.labels)

    def entries(self, chunk: Chunk) -> Entries:
        if self.role is not Role.SCORE or not self.partner:
            return entries_of(chunk.column(self.columns[0]), self.cells, repeating=self.role is not Role.SCORE)
        numbers = entries_of(chunk.column(self.columns[0]), self.cells, repeating=False)
        return parallel(entries_of(chunk.column(self.partner), self.partner_cells), numbers)
