"""The columns of a statistic."""

from dataclasses import dataclass

import polars as pl

from mlbatch.stats.fixed_point import digit_columns

Frames = dict[str, pl.DataFrame]  # Statistics, by name.

ROW = "row"  # In facts: the row of the batch that each is about.
ROWS, WEIGHT = "rows", "weight"  # Counts that need no column of facts: how many facts there are, and their weight.
SLICE, BUCKET = "slice", "bucket"  # Keys that every grouped statistic may gain.
LEFT_OUT = "left_out"  # In a statistic that does not add up: the bucket that a replicate lacks, or NO_BUCKET.
NO_BUCKET = -1
WHOLE_RUN = -1  # In place of the number of a --by.


@dataclass(frozen=True, kw_only=True)
class Schema:
    keys: tuple[str, ...] = ()
    counts: tuple[str, ...] = ()  # Whole numbers in each fact.
    fractions: tuple[str, ...] = ()  # Real numbers, which are summed in fixed point.
    labels: tuple[str, ...] = ()  # The keys that hold labels.
    is_grouped: bool = True  # Whether it is kept for each slice and bucket.
    is_weighted: bool = True  # Whether a fact is multiplied by its row's weight.
    is_additive: bool = True  # Else it is computed from all the rows at once, and cannot be merged.

    @property
    def sums(self) -> tuple[str, ...]:
        """The stored columns that add up."""
        return (*self.counts, *(column for name in self.fractions for column in digit_columns(name)))

    def keys_of(self, frame: pl.DataFrame) -> list[str]:
        """With the slice and bucket, where the frame has them."""
        return [name for name in (SLICE, BUCKET, *self.keys) if name in frame.columns]
