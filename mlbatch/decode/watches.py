"""Suspicions that the sample raises, and that only all the rows can settle. Each is counted as the rows go by."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum, auto

import numpy as np
import polars as pl
import pyarrow as pa

from mlbatch.arrays import is_text, plain, to_polars
from mlbatch.batch import Lists
from mlbatch.decode.cells import Cells
from mlbatch.decode.entries import Entries, entries_of, parallel
from mlbatch.decode.faults import BadCell
from mlbatch.decode.numbers import OTHER_NO, OTHER_YES, are_prose, as_numbers, parsed_loosely
from mlbatch.sources.table import Chunk


class Sign(StrEnum):
    SUSPECT = auto()
    INNOCENT = auto()
    # For the cells of what may be a flag:
    ZERO = auto()
    YES = auto()
    BLANK = auto()
    NUMBER = auto()


Signs = Mapping[Sign, int]


@dataclass(frozen=True)
class Watch:
    @property
    def columns(self) -> tuple[str, ...]:
        raise NotImplementedError

    def signs(self, chunk: Chunk) -> Signs:
        raise NotImplementedError

    def is_borne_out(self, signs: Signs) -> bool:
        return signs[Sign.SUSPECT] > 0 and not signs[Sign.INNOCENT]

    def audit_key(self, table: int, sign: Sign) -> str:
        return f"{table} {type(self).__name__} {self.columns} {sign}"


@dataclass(frozen=True)
class _OfOneColumn(Watch):
    column: str

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.column,)


@dataclass(frozen=True)
class UnusedFlag(_OfOneColumn):
    """An unused column of a long table, which may say that some of its rows are no labels."""

    may_count: bool = False  # Whether its name suggests a number like a fold's, which starts at 0 and goes past 1.

    def signs(self, chunk: Chunk) -> Signs:
        """A suspect cell may mean no, but is no 0: another word, or a chance below a half."""
        cells = chunk.column(self.column).drop_null()
        numbers, words = _numbers_or_nulls(cells), _texts(cells).str.strip_chars().str.to_lowercase()
        marks = {
            Sign.ZERO: numbers.is_in([0.0, -1.0]),
            Sign.YES: (numbers == 1).fill_null(False) | words.is_in([*OTHER_YES, "x"]).fill_null(False),
            Sign.SUSPECT: numbers.is_between(0, 0.5, closed="none").fill_null(False)
            | words.is_in(OTHER_NO).fill_null(False),
        }
        signs = {sign: int(marked.sum()) for sign, marked in marks.items()}
        signs[Sign.BLANK] = chunk.rows - len(cells) + int((words == "").sum())
        signs[Sign.NUMBER] = int(((numbers >= 0.5) & (numbers != 1)).sum())
        return signs | {Sign.INNOCENT: chunk.rows - sum(signs.values())}

    def is_borne_out(self, signs: Signs) -> bool:
        if self.may_count and signs[Sign.NUMBER]:
            return False
        noes, yeses = signs[Sign.ZERO] + signs[Sign.SUSPECT], signs[Sign.YES] + signs[Sign.NUMBER]
        is_ticked_or_blank = signs[Sign.BLANK] > 0 and signs[Sign.BLANK] + signs[Sign.YES] == sum(signs.values())
        # A column that is 0 throughout is a constant, and one that is mostly other words is no flag.
        return yeses > 0 and (noes > 0 or is_ticked_or_blank) and signs[Sign.INNOCENT] < noes + yeses


@dataclass(frozen=True)
class PassedOver(_OfOneColumn):
    """A column that a pattern matches, but that the sample shows to be text and no label."""

    def signs(self, chunk: Chunk) -> Signs:
        cells = chunk.column(self.column).drop_null()
        prose = int(are_prose(_texts(cells)).sum()) if is_text(cells.type) else 0
        return {Sign.SUSPECT: _numbers_or_nulls(cells).count(), Sign.INNOCENT: prose}

    def is_borne_out(self, signs: Signs) -> bool:
        return signs[Sign.SUSPECT] >= signs[Sign.INNOCENT] > 0


@dataclass(frozen=True)
class ParallelLists(Watch):
    """A list of labels and a list of numbers that match entry for entry, though they are not read together."""

    labels: str
    label_cells: Cells | None
    numbers: str
    number_cells: Cells | None
    numbers_are_used: bool  # As dense scores.
    # Where this is not the predicted list: the labels in their dense order, which the list would merely restate.
    dense_order: tuple[str, ...] | None = None

    @property
    def columns(self) -> tuple[str, ...]:
        return self.labels, self.numbers

    def signs(self, chunk: Chunk) -> Signs:
        try:
            numbers = entries_of(chunk.column(self.numbers), self.number_cells, repeating=False)
            labels = entries_of(chunk.column(self.labels), self.label_cells)
            parallel(labels, numbers)
            values = as_numbers(numbers.items)
        except (BadCell, pa.ArrowException, pl.exceptions.PolarsError):
            return {Sign.INNOCENT: 1}
        rises = values[1:] > values[:-1]
        starts = numbers.offsets[(numbers.offsets > 0) & (numbers.offsets < len(values))]
        rises[starts - 1] = False  # From one row to the next.
        if numbers.paired is not None or labels.paired is not None:
            return {Sign.INNOCENT: 1}
        if not rises.any() or not self.numbers_are_used:
            return {Sign.SUSPECT: len(values)}
        if self.dense_order is None:  # A model may predict every label, but not those that it scores low.
            return {Sign.SUSPECT: int(np.count_nonzero(values < 0.5))}
        return self._signs_of_unsorted(labels)

    def _signs_of_unsorted(self, labels: Entries) -> Signs:
        """Unsorted top-k scores show only by their labels: distinct in each row, and out of the dense order."""
        assert self.dense_order is not None
        texts = to_polars(plain(labels.items)).cast(pl.String, strict=False)
        entries = pl.DataFrame({"label": texts, "row": np.repeat(np.arange(len(labels.lengths)), labels.lengths)})
        if texts.str.contains(r"^-?\d*\.\d").any() or entries.is_duplicated().any():
            return {Sign.INNOCENT: 1}
        places = pl.Series(Lists(labels.offsets, None).places())
        named = pl.Series(self.dense_order, dtype=pl.String).gather(places, null_on_oob=True)
        return {Sign.SUSPECT: int((texts.ne_missing(named) & (texts != places.cast(pl.String))).sum())}


def _numbers_or_nulls(array: pa.Array) -> pl.Series:
    cells = to_polars(plain(array))
    if is_text(array.type):
        return parsed_loosely(cells.cast(pl.String, strict=False))
    if cells.dtype.is_numeric() or cells.dtype == pl.Boolean:
        return cells.cast(pl.Float64)
    return pl.repeat(None, len(cells), dtype=pl.Float64, eager=True)


def _texts(array: pa.Array) -> pl.Series:
    """Null where the cells are not text."""
    if is_text(array.type):
        return to_polars(plain(array)).cast(pl.String, strict=False)
    return pl.repeat(None, len(array), dtype=pl.String, eager=True)
