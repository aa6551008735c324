"""Times as the periods that they fall in. A period's text is its start, or its number where times are only numbered."""

from collections.abc import Sequence

import numpy as np
import polars as pl
import pyarrow as pa

from mlbatch.arrays import Array, dictionary_of, is_text, null_mask, plain, to_arrow, to_numpy, to_polars
from mlbatch.batch import look_up
from mlbatch.decode.faults import BadCell, first_true
from mlbatch.decode.names import Names
from mlbatch.errors import quoted
from mlbatch.settings import Every
from mlbatch.sources.text_types import TextType

PERIOD = "(period)"  # Its name as a column of slices.
SPELLINGS = {Every.HOUR: "%Y-%m-%dT%H:%M", Every.DAY: "%Y-%m-%d", Every.WEEK: "%Y-%m-%d", Every.MONTH: "%Y-%m"}
DURATIONS = {Every.HOUR: "1h", Every.DAY: "1d", Every.WEEK: "1w", Every.MONTH: "1mo"}
_UNREADABLE = -1
_SHORT_RANGE = 64  # In days or hours.
_TICKS_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
# From 2001 to 2033 a Unix time starts with 1, so its digits tell its unit, and no such date looks like it.
_UNIX_TIME = r"^(1\d{9})(?:\d{3}){0,3}(?:\.\d+)?$"
_FIRST_UNIX_SECOND = 10**9
_NUMBER = r"^0*(\d{1,5})(?:\.0+)?$"
_COMPACT = r"^(\d{4})(\d\d)(?:(\d\d)(?:[T_-]?(\d\d)(?:\d\d){0,2}Z?)?)?(?:\.0)?$"
_IN_PARTS = r"^(\d{4})[-/._](\d\d?)(?:[-/._](\d\d?)(?:[-/_ T](\d\d?))?)?$"


def decode_period(columns: Sequence[pa.Array], every: Every | None, names: Names) -> Array:
    """Several columns are the parts of a time, from its year down."""
    if not len(columns[0]):
        return np.empty(0, np.int32)
    for column in columns:
        if pa.types.is_nested(column.type):
            raise BadCell(0, f"--time needs one time for each row, not {column.type}")
        if (nulls := null_mask(column)) is not None:
            raise BadCell(first_true(nulls), "found no time. To leave such rows out, add IS NOT NULL on it to --where")
    dictionary, indices = dictionary_of(_coarsened(columns[0], every) if len(columns) == 1 else _joined(columns))

    def translate(times: pa.Array) -> Array:
        periods = _periods(to_polars(times), every)
        return np.where(periods.is_null().to_numpy(), _UNREADABLE, names.codes(periods.fill_null(""))).astype(np.int32)

    codes = look_up(names.remembered("period", dictionary, translate), indices)
    if codes.min() == _UNREADABLE:
        row = first_true(codes == _UNREADABLE)
        time = "-".join(str(plain(column).slice(row, 1).cast(pa.large_string(), safe=False)[0]) for column in columns)
        raise BadCell(row, _why_unreadable(time, every))
    return codes


def _why_unreadable(time: str, every: Every | None) -> str:
    if every is not None and _periods(pl.Series([time]), None)[0] is not None:
        return f"{quoted(time)} does not say which {every} it is in. Leave out --every"
    return f"cannot read {quoted(time)} as a time. Write the year first, as in 2027-01-31 or 2027-01-31T13:45:00Z"


def _coarsened(column: pa.Array, every: Every | None) -> pa.Array:
    """In the same periods, but with few distinct values, since only those are read."""
    if pa.types.is_dictionary(column.type):
        return column
    column = plain(column)
    if pa.types.is_timestamp(column.type):
        return _rounded_down(to_numpy(column), _TICKS_A_SECOND[column.type.unit], every)
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        numbers = to_numpy(column)
        for ticks in _TICKS_A_SECOND.values():
            if (
                _FIRST_UNIX_SECOND * ticks <= numbers.min().item()
                and numbers.max().item() < 2 * _FIRST_UNIX_SECOND * ticks
            ):
                return _rounded_down(numbers.astype(np.int64, copy=False), ticks, every)
    if is_text(column.type) and (texts := to_polars(column).cast(pl.String)).str.contains(r"^.{13}:\d\d").all():
        zones = texts.str.slice(16).str.strip_chars_start(":.0123456789")
        return (texts.str.head(16) + zones).to_arrow().cast(pa.large_string())  # Without the seconds.
    return column


def _rounded_down(times: Array, ticks_a_second: int, every: Every | None) -> pa.Array:
    """To whole hours or days. A short range of them is its own dictionary, which the next batch most likely shares."""
    seconds = 3600 if every is Every.HOUR else 86_400
    steps = times // (seconds * ticks_a_second)
    first, last = int(steps.min()), int(steps.max())
    if last - first > _SHORT_RANGE:
        return to_arrow(steps * (1000 * seconds)).view(pa.timestamp("ms"))
    starts = to_arrow(np.arange(first, last + 1) * (1000 * seconds)).view(pa.timestamp("ms"))
    steps -= first
    return pa.DictionaryArray.from_arrays(to_arrow(steps.astype(np.int32)), starts, safe=False)


def _joined(columns: Sequence[pa.Array]) -> pa.Array:
    if all(pa.types.is_dictionary(column.type) and len(column.dictionary) == 1 for column in columns):
        the_time = _joined([column.dictionary for column in columns])  # As with a file's folder keys.
        return pa.DictionaryArray.from_arrays(columns[0].indices, the_time, safe=False)
    parts = (pl.lit(to_polars(plain(column))).cast(pl.String).str.strip_suffix(".0") for column in columns)
    return pl.select(pl.concat_str(parts, separator="-")).to_series().to_arrow().cast(pa.large_string())


def _periods(times: pl.Series, every: Every | None) -> pl.Series:
    """Null for what is no time, or is coarser than `every`. With no `every`, months and numbers stay as they are."""
    if isinstance(times.dtype, pl.Datetime) and times.dtype.time_zone:
        times = times.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    if times.dtype in (pl.Date, pl.Datetime):
        return pl.select(_spelt(pl.lit(times).cast(pl.Datetime("ms")), every or Every.DAY)).to_series()
    if not (times.dtype in (pl.String, pl.Binary) or times.dtype.is_numeric()):
        return pl.repeat(None, len(times), dtype=pl.String, eager=True)
    text = pl.first().cast(pl.String).str.strip_chars()
    is_month = _part(text, 2).is_not_null() & _part(text, 3).is_null()
    of_months = _spelt(_moments(text), Every.MONTH) if every in (None, Every.MONTH) else pl.lit(None, pl.String)
    periods = pl.when(is_month).then(of_months).otherwise(_spelt(_moments(text), every or Every.DAY))
    return times.to_frame().select(periods if every else pl.coalesce(text.str.extract(_NUMBER), periods)).to_series()


def _part(text: pl.Expr, place: int) -> pl.Expr:
    """The year, month, day or hour, from 1."""
    return pl.coalesce(text.str.extract(_COMPACT, place), text.str.extract(_IN_PARTS, place))


def _moments(text: pl.Expr) -> pl.Expr:
    """In UTC where the text has a zone, and else as it stands."""
    unix_seconds = text.str.extract(_UNIX_TIME).cast(pl.Int64)
    year, month, day, hour = (_part(text, place).str.zfill(2) for place in range(1, 5))
    from_parts = pl.format("{}-{}-{} {}:00", year, month, day.fill_null("01"), hour.fill_null("00"))
    # BigQuery ends a time with UTC, and Ruby and Git put a space before its offset.
    iso = text.str.replace_all("/", "-", literal=True).str.replace(r" UTC$", "").str.replace(r" ([+-]\d)", "$1")
    iso = iso.str.replace(r"^(.{10})[+-]\d\d:\d\d$", "$1")  # A date with an offset is still that date.
    spelt_out = TextType.ZONED.parsed(pl.coalesce(from_parts, iso)).dt.replace_time_zone(None).cast(pl.Datetime("ms"))
    return pl.coalesce((unix_seconds * 1000).cast(pl.Datetime("ms")), spelt_out)


def _spelt(moments: pl.Expr, every: Every) -> pl.Expr:
    """A week starts on Monday."""
    in_range = pl.when(moments.is_between(pl.datetime(1000, 1, 1), pl.datetime(9999, 12, 31))).then(moments)
    return in_range.dt.truncate(DURATIONS[every]).dt.strftime(SPELLINGS[every])
