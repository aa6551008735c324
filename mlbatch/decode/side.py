"""All that a task needs to know about one table."""

from dataclasses import dataclass, field
from enum import StrEnum, auto

from mlbatch.batch import Column
from mlbatch.decode.ids import IdKind, repeated_text
from mlbatch.decode.reading import Layout, Reading
from mlbatch.decode.slices import SliceColumn
from mlbatch.decode.watches import Watch
from mlbatch.settings import Policy, Unparsable
from mlbatch.sources.projection import CHUNK_CELLS, CHUNK_ROWS, Computed, Lookout, Projection
from mlbatch.sources.table import Format
from mlbatch.sources.text_types import TextType
from mlbatch.where.conditions import Condition

PREDICTIONS_TABLE = 0  # The labels' table, if they have one of their own, comes after it.


class Scale(StrEnum):
    """What a threshold takes the scores for."""

    PROBABILITIES = auto()
    LOGITS = auto()
    RAW = auto()


@dataclass(frozen=True)
class Side:
    table: int  # Its place among the run's tables.
    format: Format
    readings: tuple[Reading, ...]
    keys: tuple[str, ...]  # Columns that come from the path.
    computed: tuple[Computed, ...] = ()
    ids: tuple[str, ...] = ()
    id_kinds: tuple[IdKind, ...] = ()
    # For an `id` column that no option named: it may repeat in another folder, or another slice.
    ids_are_scoped: bool = False
    # By place, the parts of the id that all the files at hand share as a folder key. Batches leave them out.
    folder_ids: dict[int, str] = field(default_factory=dict)
    slices: tuple[SliceColumn, ...] = ()
    weight: str | None = None
    unit: str | None = None
    conditions: tuple[Condition, ...] = ()
    text_types: dict[str, TextType] = field(default_factory=dict)  # For --where and --by.
    unseen: tuple[str, ...] = ()  # Columns that were empty throughout the sample, so that nothing is known of them.
    lookout: Lookout = Lookout()
    watches: tuple[Watch, ...] = ()
    nulls: Policy = Policy.ERROR
    unparsable: Unparsable = Unparsable.ERROR
    ranked: bool = False
    scale: Scale | None = None  # None where no threshold applies.

    @property
    def long(self) -> bool:
        return any(reading.long for reading in self.readings)

    def whole_ids(self, stored: tuple[Column, ...]) -> tuple[Column, ...]:
        """With the parts that a batch leaves out."""
        parts = list(stored)
        for place, text in sorted(self.folder_ids.items()):
            parts.insert(place, repeated_text(text, len(stored[0])))
        return tuple(parts)

    def is_on_folders(self, condition: Condition) -> bool:
        """Such a condition passes a file whole, or leaves it unread."""
        return bool(condition.columns) and set(condition.columns.values()) <= set(self.keys)

    @property
    def marks_null_truth(self) -> bool:
        """Whether its rows say that their truth is null. A table with its own predictions need tell no other."""
        return self.table != PREDICTIONS_TABLE and self.nulls is not Policy.ERROR and not self.long

    def entry_conditions(self, reading: Reading) -> list[Condition]:
        """Those on a long table's labels or scores. They remove entries, and leave each id its row."""
        own = set(reading.all_columns) if reading.long else set()
        return [condition for condition in self.conditions if own.intersection(condition.columns.values())]

    @property
    def row_conditions(self) -> list[Condition]:
        on_entries = [condition for reading in self.readings for condition in self.entry_conditions(reading)]
        return [condition for condition in self.conditions if condition not in on_entries]

    def projection(self, threads: bool) -> Projection:
        listlike = [reading for reading in self.readings if reading.layout is not Layout.WIDE]
        wide = [name for reading in self.readings if reading.layout is Layout.WIDE for name in reading.columns]
        tested = [name for condition in self.conditions for name in condition.columns.values()]
        needed = [name for reading in self.readings for name in reading.all_columns]
        sliced = [name for each in self.slices if not each.is_spare for name in each.columns]
        spares = [name for each in self.slices if each.is_spare for name in each.columns]
        needed += [*self.ids, *sliced, *filter(None, (self.weight, self.unit)), *tested]
        optional = [*self.unseen, *spares, *(name for watch in self.watches for name in watch.columns)]
        repeating = [reading.label_column for reading in listlike if not _splits_text(reading)]
        width = max((reading.width or 1 for reading in listlike if reading.layout is Layout.DENSE), default=1)
        return Projection(
            tuple(name for name in dict.fromkeys([*needed, *optional]) if name not in self.keys),
            coded=frozenset([*repeating, *sliced, *spares]) - {*self.ids, self.unit},
            cells=frozenset(name for reading in listlike for name in reading.all_columns),
            numbers=frozenset(wide) - {*tested},
            optional=frozenset(optional) - {*needed},
            lookout=self.lookout,
            most_rows=max(1, min(CHUNK_ROWS, CHUNK_CELLS // width)),
            threads=threads,
            computed=self.computed,
        )


def _splits_text(reading: Reading) -> bool:
    cells = reading.label_cells
    return cells is not None and (cells.bracketed or cells.separator is not None)
