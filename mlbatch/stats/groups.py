"""The group of each row: its slice under one --by, and its bucket for intervals."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from mlbatch.arrays import Array
from mlbatch.batch import Batch, Field, look_up, numbered, slice_field
from mlbatch.decode.names import Names
from mlbatch.decode.slices import JOINER
from mlbatch.stats.statistics import BUCKETS


@dataclass(frozen=True)
class Slicing:
    """One --by: a column, or a cross of several."""

    columns: tuple[str, ...]
    column_names: dict[str, Names] = field(repr=False)
    cross_names: Names = field(default_factory=Names, repr=False)

    @property
    def names(self) -> Names:
        return self.column_names[self.columns[0]] if len(self.columns) == 1 else self.cross_names

    def codes(self, batch: Batch) -> Array:
        parts = [batch.per_row[slice_field(column)] for column in self.columns]
        if len(parts) == 1:
            return parts[0]
        numbers, count = numbered(*parts)
        a_row = np.empty(count, np.int64)
        a_row[numbers] = np.arange(batch.rows)
        texts = pl.DataFrame(
            {name: self.column_names[name].texts(part[a_row]) for name, part in zip(self.columns, parts)}
        )
        return look_up(self.names.codes(texts.select(pl.concat_str(pl.all(), separator=JOINER)).to_series()), numbers)


def buckets_of(batch: Batch) -> Array:
    """From the top bits of the hash; the join's buckets use the bottom ones."""
    units = batch.per_row.get(Field.UNIT)
    units = batch.id_hashes if units is None else units
    return (units >> np.uint64(65 - BUCKETS.bit_length())).astype(np.int32)
