"""A run's labels, in order."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from mlbatch.arrays import Array, places_in

_BLOCK = 250_000


@dataclass(frozen=True)
class LabelSet:
    """The ids from 0 are not spelt out, since --num-labels can declare tens of millions with one word."""

    count: int
    listed: pl.Series | None = None

    @classmethod
    def of(cls, labels: pl.Series) -> "LabelSet":
        return cls(len(labels), labels.alias("label"))

    def __len__(self) -> int:
        return self.count

    @property
    def dtype(self) -> pl.DataType:
        return pl.Int64() if self.listed is None else self.listed.dtype

    def between(self, start: int, stop: int) -> pl.Series:
        if self.listed is None:
            return pl.int_range(start, min(stop, self.count), eager=True).alias("label")
        return self.listed[start:stop]

    def spelt_out(self) -> pl.Series:
        return self.between(0, self.count)

    def blocks(self) -> Iterator[pl.Series]:
        """At least one."""
        return (self.between(start, start + _BLOCK) for start in range(0, max(self.count, 1), _BLOCK))

    def places_of(self, labels: pl.Series) -> Array:
        return labels.to_numpy() if self.listed is None else places_in(labels, self.listed)
