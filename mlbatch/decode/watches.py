"""Suspicions that the sample raises, and that only all the rows can settle. Each is counted as the rows go by."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum, auto

import numpy as np
import polars as pl
import pyarrow as pa

from mlbatch.arrays import is_text, plain, to_polars
from mlbatch.decode.cells import Cells
from mlbatch.decode.entries import entries_of, parallel, stacked
from mlbatch.decode.faults import BadCell
from mlbatch.decode.numbers import as_numbers, parsed_loosely
from mlbatch.decode.reading import Layout, Reading
from mlbatch.sources.table import Chunk

_ROUNDING = 0.02  # How far from 1 the chances in a dump may add up, having been rounded.


class Sign(StrEnum):
    SUSPECT = auto()
    INNOCENT = auto()
    NEUTRAL = auto()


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
class ZeroRows(Watch):
    """An unused column of a long table, which may say that some of its rows are no labels."""

    column: str

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.column,)

    def signs(self, chunk: Chunk) -> Signs:
        numbers = _cells_as_numbers(chunk.column(self.column))
        zeros = int(numbers.is_in([0.0, -1.0]).sum())
        return {Sign.SUSPECT: zeros, Sign.NEUTRAL: numbers.count() - zeros, Sign.INNOCENT: numbers.null_count()}

    def is_borne_out(self, signs: Signs) -> bool:
        # A column that is 0 throughout is a constant, and one that is mostly words is no flag.
        return min(signs[Sign.SUSPECT], signs[Sign.NEUTRAL]) > 0 and 2 * signs[Sign.INNOCENT] < sum(signs.values())


@dataclass(frozen=True)
class PassedOver(Watch):
    """A column that a pattern matches, but that the sample shows to be text and no label."""

    column: str

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.column,)

    def signs(self, chunk: Chunk) -> Signs:
        numbers = _cells_as_numbers(chunk.column(self.column))
        return {Sign.SUSPECT: numbers.count(), Sign.INNOCENT: numbers.null_count()}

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
    must_descend: bool = False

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
        is_innocent = numbers.paired is not None or labels.paired is not None or (self.must_descend and rises.any())
        return {Sign.INNOCENT: 1} if is_innocent else {Sign.SUSPECT: len(values)}


@dataclass(frozen=True)
class SumsToOne(Watch):
    """Scores that may be a softmax."""

    reading: Reading

    @property
    def columns(self) -> tuple[str, ...]:
        return self.reading.all_columns

    def signs(self, chunk: Chunk) -> Signs:
        try:
            sums = self._sums(chunk)
        except (BadCell, pa.ArrowException, pl.exceptions.PolarsError):
            return {}
        fitting = int(np.count_nonzero(np.abs(sums - 1) <= _ROUNDING))
        return {Sign.SUSPECT: fitting, Sign.INNOCENT: len(sums) - fitting}

    def _sums(self, chunk: Chunk) -> np.ndarray:
        """Of the rows that are not null."""
        if self.reading.layout is Layout.WIDE:
            cells = _numbers_or_nulls(stacked([chunk.column(name) for name in self.reading.columns])).to_numpy()
            totals = cells.reshape(len(self.reading.columns), -1).sum(axis=0)
            return totals[~np.isnan(totals)]
        entries = self.reading.entries(chunk)
        values = as_numbers(entries.items if entries.paired is None else entries.paired)
        sums = np.bincount(np.repeat(np.arange(chunk.rows), entries.lengths), values, chunk.rows)
        return sums if entries.nulls is None else sums[~entries.nulls]


def _numbers_or_nulls(array: pa.Array) -> pl.Series:
    cells = to_polars(plain(array))
    if is_text(array.type):
        return parsed_loosely(cells.cast(pl.String, strict=False))
    if cells.dtype.is_numeric() or cells.dtype == pl.Boolean:
        return cells.cast(pl.Float64)
    return pl.repeat(None, len(cells), dtype=pl.Float64, eager=True)


def _cells_as_numbers(array: pa.Array) -> pl.Series:
    """For each cell that is not null: its number, or null if it is none."""
    return _numbers_or_nulls(array.drop_null())
