"""The group of each row: its slice under one --by, and its bucket for intervals."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from mlbatch.arrays import Array, extent
from mlbatch.batch import Batch, Field, look_up, numbered, slice_field, spare_field
from mlbatch.decode.names import Names
from mlbatch.decode.slices import JOINER
from mlbatch.errors import UsageError, listed

BUCKETS = 64
MOST_SLICES = 2_000_000
FEW_SLICES = 100_000  # Up to here a slice may have a single row.
_WAY_OUT = "Slice by a coarser column, or round or bin this one."


class Slicing:
    """One --by: a column, or a cross of several."""

    def __init__(self, columns: tuple[str, ...], column_names: dict[str, Names]) -> None:
        self.columns, self.column_names = columns, column_names
        self.names = column_names[columns[0]] if len(columns) == 1 else Names()
        self._is_used = np.zeros(0, bool)

    def __repr__(self) -> str:
        return f"Slicing({self.columns})"

    def __reduce__(self) -> tuple[type, tuple[tuple[str, ...], dict[str, Names]]]:
        return Slicing, (self.columns, self.column_names)  # Codes mean nothing in another process.

    def codes(self, batch: Batch) -> Array:
        return self._codes([batch.per_row[slice_field(column)] for column in self.columns])

    def codes_of_rows(self, per_row: Mapping[str, Array], rows: Array) -> Array | None:
        """From either table's columns. None if these rows come from a table that lacks one."""
        found = [per_row.get(slice_field(column), per_row.get(spare_field(column))) for column in self.columns]
        by_column = [codes[rows] for codes in found if codes is not None]
        return self._codes(by_column) if len(by_column) == len(found) else None

    def _codes(self, by_column: list[Array]) -> Array:
        codes = by_column[0] if len(by_column) == 1 else self._crossed(by_column)
        self._refuse_too_many(codes)
        return codes

    def _crossed(self, by_column: list[Array]) -> Array:
        """Only one row of each distinct cross is spelt out."""
        numbers, count = numbered(*by_column)
        a_row = np.empty(count, np.int64)
        a_row[numbers] = np.arange(len(numbers))
        texts = {name: self.column_names[name].texts(codes[a_row]) for name, codes in zip(self.columns, by_column)}
        joined = pl.DataFrame(texts).select(pl.concat_str(pl.all(), separator=JOINER)).to_series()
        return look_up(self.names.codes(joined), numbers)

    def _refuse_too_many(self, codes: Array) -> None:
        """As soon as one process has seen too many. The names alone cannot tell: some are of filtered rows."""
        needed = extent(codes)
        if needed <= MOST_SLICES // 4:
            return
        is_used = self._is_used
        if len(is_used) < needed:
            self._is_used = is_used = np.pad(is_used, (0, 2 * needed - len(is_used)))
        is_used[codes] = True
        if needed > MOST_SLICES:
            self.check_count(int(np.count_nonzero(is_used)), rows=None)

    def check_count(self, slices: int, rows: int | None) -> None:
        if slices > MOST_SLICES:
            raise UsageError(f"--by {listed(self.columns)} has more than {MOST_SLICES:,} values. {_WAY_OUT}")
        if rows is not None and slices > max(FEW_SLICES, rows // 2):
            raise UsageError(
                f"--by {listed(self.columns)} has {slices:,} values in {rows:,} rows, like an id or a score. {_WAY_OUT}"
            )


def buckets_of(batch: Batch) -> Array:
    """From the top bits of the hash; the join's shards use the bottom ones."""
    units = batch.per_row.get(Field.UNIT)
    hashes = batch.id_hashes if units is None else units
    bucket_bits = BUCKETS.bit_length() - 1
    return (hashes >> np.uint64(64 - bucket_bits)).astype(np.int32)
