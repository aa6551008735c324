"""Group by the keys, and sum: how Polars both counts a statistic and merges it."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import polars as pl

from mlbatch.arrays import extent
from mlbatch.errors import UsageError
from mlbatch.stats.packing import Packing
from mlbatch.stats.schema import Schema

MOST_COUNTERS = 40_000_000
_MANY_ROWS = 10_000  # From here packing the keys pays, and Polars' streaming engine is the faster one.


def summed(frame: pl.DataFrame, keys: Sequence[str], number_as: str | None = None) -> pl.DataFrame:
    """One row for each key, with the sum of every other column. `number_as` names a count of the rows."""
    packing = Packing(tuple(keys))
    if len(keys) > 1 and len(frame) >= _MANY_ROWS:
        frame = frame.rechunk()
        packing = Packing.of(frame, keys)
    total = packing.unpacked(_grouped(packing.packed(frame), packing.packed_keys, number_as))
    check_counters(len(total))
    return total


def _grouped(frame: pl.DataFrame, keys: Sequence[str], number_as: str | None) -> pl.DataFrame:
    # Polars' counts, and its sums of 32-bit integers, would wrap round.
    if number_as is not None and frame.width == len(keys) == 1:  # Twice as fast as a query, and on this thread.
        key, numbers = frame.to_series().rechunk().value_counts(name=number_as)
        return pl.DataFrame([key, numbers.cast(pl.Int64)])
    totals = [_sum_of(column) for column in frame if column.name not in keys]
    if number_as is not None:
        totals.append(pl.len().cast(pl.Int64).alias(number_as))
    if not keys:
        return frame.select(totals) if len(frame) else frame.select(totals).clear()
    engine: Literal["streaming", "in-memory"] = "streaming" if len(frame) >= _MANY_ROWS else "in-memory"
    return frame.lazy().group_by(keys).agg(totals).collect(engine=engine)


def _sum_of(column: pl.Series) -> pl.Expr:
    """Widening first costs a quarter of the time, so it waits where the sum is sure to fit."""
    values = pl.col(column.name)
    if column.dtype.is_float():
        return values.cast(pl.Float64).sum()
    # Polars widens the narrower types itself.
    if column.dtype == pl.Int32 and _largest(column) * len(column) >= 2**31:
        values = values.cast(pl.Int64)
    return values.sum().cast(pl.Int64)


def _largest(column: pl.Series) -> int:
    """Read unsigned, a negative number is a large one."""
    return max(extent(chunk.to_numpy().view(np.uint32)) for chunk in column.get_chunks())


def joined_up(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """End to end, in the first one's order of columns and in the widest of their types."""
    if len(frames) == 1:
        return frames[0]
    columns = frames[0].columns
    return pl.concat(
        [frame if frame.columns == columns else frame[columns] for frame in frames],
        how="vertical_relaxed",
        rechunk=False,
    )


def merged(schema: Schema, frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """The one merge of every statistic."""
    return summed(joined_up(frames), schema.keys_of(frames[0]))


def check_counters(counters: int) -> None:
    if counters > MOST_COUNTERS:
        raise UsageError(
            f"This run needs more than {MOST_COUNTERS:,} counters at once: labels times interval buckets, or pairs "
            "of labels. Leave out --ci or --confusions."
        )
