"""The periods of a trend, in order, from the texts of those that have any rows."""

import polars as pl

from mlbatch.decode.periods import DURATIONS, SPELLINGS
from mlbatch.decode.slices import NULL
from mlbatch.errors import DataError, listed
from mlbatch.settings import Every

MOST_PERIODS = 20_000
_LEAST_HOURS = {Every.HOUR: 1, Every.DAY: 24, Every.WEEK: 7 * 24, Every.MONTH: 28 * 24}
_FULL_SPELLING = "0000-01-01T00:00"


def timeline(seen: pl.Series, every: Every | None) -> tuple[pl.Series, Every | None]:
    """With the calendar's periods that have no rows, and the periods' length. Numbered ones have neither."""
    seen = seen.unique().sort()
    if NULL in seen:
        raise DataError(
            "Some rows have no time, since the table that has --time lacks their ids. Leave them out with "
            "--missing-pred skip or --missing-truth skip, or make the time a part of --id."
        )
    is_number = ~seen.str.contains("-", literal=True)
    if is_number.all() and len(seen) <= MOST_PERIODS:
        return seen.cast(pl.Int64).sort().cast(pl.String), None
    if is_number.all():
        raise DataError(f"--time has {len(seen):,} different numbers, and a trend at most {MOST_PERIODS:,} periods.")
    lengths = seen.str.len_chars()
    if is_number.any() or lengths.n_unique() > 1:
        unlike = seen.gather([lengths.arg_min() or 0, lengths.arg_max() or 0])
        raise DataError(
            f"--time has both {listed(unlike)}, which are not periods of one kind. Write them the same way."
        )
    every = every or (Every.MONTH if lengths[0] == len("2027-01") else Every.DAY)
    first, last = pl.Series([seen[end] + _FULL_SPELLING[lengths[0] :] for end in (0, -1)]).str.to_datetime(
        SPELLINGS[Every.HOUR]
    )
    if (last - first).total_seconds() >= 3600 * _LEAST_HOURS[every] * MOST_PERIODS:
        raise DataError(
            f"The times run from {seen[0]} to {seen[-1]}, which is over {MOST_PERIODS:,} {every}s. "
            "Leave out any stray ones with --where, or give a longer --every."
        )
    return pl.datetime_range(first, last, DURATIONS[every], eager=True).dt.strftime(SPELLINGS[every]), every
