"""SQL's types, and how values of different types meet. Polars' own rules differ, so nothing is left to them."""

import operator
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any

import polars as pl

from mlbatch.sources.text_types import TextType

DAY = 86_400 * 10**9
_NANOSECONDS = {"ms": 10**6, "us": 10**3, "ns": 1}
_MOST_DIGITS = 38
_ANY_DATE = r"^(?:\d{1,4}[-/]\d{1,2}[-/]\d{1,4}|\d{1,2}\.\d{1,2}\.\d{4}|\d{1,2}[- ][A-Za-z]{3}[- ]\d{2,4})(?:$|[ T])"
_NARROW = (pl.Int8, pl.Int16, pl.Int32, pl.UInt8, pl.UInt16, pl.UInt32)


class Mismatch(Exception):
    """The types do not fit. The text says why, and what to write."""


class Kind(Enum):
    NULL = "null"
    BOOLEAN = "true or false"
    EXACT = "a number"  # 128-bit integers, in units of the last decimal place.
    FLOAT = "a float32"
    DOUBLE = "a float64"
    TEXT = "text"
    DATE = "a date"  # Dates, times and intervals are 128-bit counts of nanoseconds, in UTC.
    TIMESTAMP = "a timestamp"
    ZONED = "a timestamp with a zone"
    INTERVAL = "an interval"
    BYTES = "bytes or a UUID"
    OTHER = "a list, a struct or another type"


NUMBERS = (Kind.EXACT, Kind.FLOAT, Kind.DOUBLE)  # In each family, a later kind takes in an earlier one.
TIMES = (Kind.DATE, Kind.TIMESTAMP, Kind.ZONED)
_SPELT = {
    Kind.BOOLEAN: TextType.BOOLEAN,
    Kind.DATE: TextType.DATE,
    Kind.TIMESTAMP: TextType.TIMESTAMP,
    Kind.ZONED: TextType.ZONED,
}


@dataclass(frozen=True)
class Doubt:
    """A row for which `values` is not null stops the run."""

    values: pl.Expr
    problem: str


@dataclass(frozen=True)
class Value:
    expression: pl.Expr
    kind: Kind
    scale: int = 0  # Decimal places of an exact number,
    digits: int = 20  # and a bound on all its digits.
    literal: str | None = None
    text: pl.Expr | None = None  # What a CSV cell or a folder key says, whatever type it was given.
    dtype: Any = None  # Of a list or a struct.
    doubts: tuple[Doubt, ...] = ()

    @property
    def is_whole(self) -> bool:
        return self.kind is Kind.EXACT and not self.scale


NULL = Value(pl.lit(None), Kind.NULL)


def derived(expression: pl.Expr, kind: Kind, *sources: Value, scale: int = 0, digits: int = 20) -> Value:
    if digits > _MOST_DIGITS:
        raise Mismatch(f"its numbers may pass {_MOST_DIGITS} digits. Cast one to DOUBLE")
    if kind in (Kind.FLOAT, Kind.DOUBLE):
        expression = expression.fill_nan(None)  # Else NaN is above every number.
    return Value(expression, kind, scale, digits, doubts=tuple(doubt for each in sources for doubt in each.doubts))


def wide(number: int) -> pl.Expr:
    return pl.lit(number, pl.Int128)


def value_of(expression: pl.Expr, dtype: Any) -> Value:
    if dtype.is_integer():
        return Value(expression.cast(pl.Int128), Kind.EXACT, digits=10 if dtype in _NARROW else 20)
    if dtype.is_decimal():
        return Value(expression.to_physical(), Kind.EXACT, scale=dtype.scale, digits=dtype.precision)
    if dtype == pl.Float64:
        return derived(expression, Kind.DOUBLE)
    if dtype.is_float():
        return derived(expression.cast(pl.Float32), Kind.FLOAT)
    if dtype == pl.Date:
        return Value(expression.to_physical().cast(pl.Int128) * wide(DAY), Kind.DATE)
    if dtype in (pl.Datetime, pl.Duration):
        nanoseconds = expression.to_physical().cast(pl.Int128) * wide(_NANOSECONDS[dtype.time_unit])
        if dtype == pl.Duration:
            return Value(nanoseconds, Kind.INTERVAL)
        return Value(nanoseconds, Kind.ZONED if dtype.time_zone else Kind.TIMESTAMP)
    if dtype in (pl.String, pl.Categorical, pl.Enum):
        return Value(expression.cast(pl.String), Kind.TEXT)
    simple = {pl.Null: Kind.NULL, pl.Boolean: Kind.BOOLEAN, pl.Binary: Kind.BYTES}
    return Value(expression, simple.get(dtype.base_type(), Kind.OTHER), dtype=dtype)


def value_of_text(texts: pl.Expr, kind: TextType) -> Value:
    if kind is TextType.NOTHING:
        return NULL
    parsed = kind.parsed(texts)
    dtype = pl.LazyFrame(schema={"text": pl.String}).select(kind.parsed(pl.col("text"))).collect_schema()["text"]
    return replace(value_of(parsed, dtype), text=texts)


def number_literal(text: str) -> Value:
    whole, _, fraction = text.lstrip("+-").partition(".")
    if not re.fullmatch(r"[0-9]+", whole + fraction) or len(whole + fraction) > _MOST_DIGITS:
        try:
            return Value(pl.lit(float(text), pl.Float64), Kind.DOUBLE, literal=text)
        except ValueError:
            raise Mismatch(f"{text!r} is no number") from None
    units = int(text.replace(".", ""))
    return Value(wide(units), Kind.EXACT, scale=len(fraction), digits=len(whole + fraction), literal=text)


def as_text(value: Value) -> Value:
    if value.text is not None:
        return replace(value, expression=value.text, kind=Kind.TEXT)
    if value.kind not in (Kind.TEXT, Kind.NULL):
        raise Mismatch(f"it needs text, but has {value.kind.value}. Write CAST(... AS TEXT)")
    return replace(value, expression=value.expression.cast(pl.String), kind=Kind.TEXT)


def parsed(value: Value, kind: Kind) -> Value:
    """Text as another kind. A text that is not of that kind stops the run."""
    texts = value.expression.str.strip_chars(" ")
    texts = with_decimal_points(texts) if kind in NUMBERS and value.text is not None else texts
    if kind is Kind.BYTES:
        result = Value(texts.str.replace_all("-", "", literal=True).str.decode("hex", strict=False), kind)
        is_bad = (result.expression.bin.size() != 16).fill_null(True)
    elif kind in _SPELT or kind in NUMBERS:
        spelling = _SPELT.get(kind, TextType.WHOLE if kind is Kind.EXACT else TextType.NUMBER)
        result = replace(value_of_text(texts, spelling), text=None)
        is_bad = spelling.parsed(texts).is_null()
        if kind in TIMES:
            is_bad |= ~texts.str.contains(f"^{spelling.value}$")
    else:
        raise Mismatch(f"text cannot stand for {kind.value}")
    odd = pl.when(is_bad).then(value.expression)
    noun = {Kind.EXACT: "a whole number", Kind.FLOAT: "a number", Kind.DOUBLE: "a number"}.get(kind, kind.value)
    if value.literal is None:
        way_out = "Write TRY_CAST(... AS DOUBLE) to take it for a null" if kind in NUMBERS else "Compare it as text"
        return replace(result, doubts=(*value.doubts, Doubt(odd, f"which is not {noun}. {way_out}")))
    if pl.select(odd).item() is not None:
        example = " Write it like '2026-01-31', or '2026-01-31 09:30:00' for a timestamp" if kind in TIMES else ""
        raise Mismatch(f"{value.literal!r} is not {noun}.{example}".rstrip("."))
    return result


def converted(value: Value, kind: Kind, scale: int = 0) -> Value:
    """To a kind of the same family that takes it in."""
    if value.kind is Kind.NULL:
        types = {Kind.BOOLEAN: pl.Boolean, Kind.FLOAT: pl.Float32, Kind.DOUBLE: pl.Float64, Kind.TEXT: pl.String}
        dtype = (types | {Kind.BYTES: pl.Binary}).get(kind, pl.Int128)
        return derived(pl.lit(None, dtype), kind, value, scale=scale, digits=1)
    if kind is Kind.EXACT and scale > value.scale:
        shift = scale - value.scale
        return derived(value.expression * wide(10**shift), kind, value, scale=scale, digits=value.digits + shift)
    if kind is value.kind or kind not in NUMBERS:
        return replace(value, kind=kind)
    if value.literal is not None:
        double = pl.lit(float(value.literal), pl.Float64)
    else:
        double = value.expression.cast(pl.Float64)
        double = divided(double, pl.lit(10.0**value.scale)) if value.scale else double
    return derived(double.cast(pl.Float32) if kind is Kind.FLOAT else double, kind, value)


def divided(top: pl.Expr, bottom: pl.Expr) -> pl.Expr:
    """Polars multiplies by a constant's reciprocal, which rounds twice. So the divisor is made a column."""
    return top / pl.when(top.is_not_null()).then(bottom)


def unified(values: Sequence[Value]) -> list[Value]:
    """The values in one kind. Text takes the others' kind only where it has no type of its own."""
    typed = [value for value in values if value.kind not in (Kind.NULL, Kind.TEXT)]
    if not typed or _compares_cells_with_words(values, typed):
        has_text = any(value.kind is not Kind.NULL for value in values)
        return [as_text(value) for value in values] if has_text else [converted(each, Kind.EXACT) for each in values]
    kind = _common_kind(typed)
    values = [_adopting(value, kind) if value.kind is Kind.TEXT else value for value in values]
    kind = _common_kind([value for value in values if value.kind is not Kind.NULL])
    return [converted(value, kind, max(each.scale for each in values)) for value in values]


def _compares_cells_with_words(values: Sequence[Value], typed: Sequence[Value]) -> bool:
    """`code = 'n/a'` is a fair question even of a CSV column whose cells are all numbers."""
    if any(value.text is None for value in typed):
        return False
    words = [value.literal for value in values if value.kind is Kind.TEXT and value.literal is not None]
    spellings = {Kind.BOOLEAN: r"(?i)\s*(?:t|f|true|false|yes|no|0|1)\s*"} | dict.fromkeys(TIMES, r"\s*\d.*")
    like_the_cells = spellings.get(typed[0].kind, r"\s*[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?\s*")
    return any(not re.fullmatch(like_the_cells, word) for word in words)


def _adopting(text: Value, kind: Kind) -> Value:
    if text.literal is None and text.text is None:
        raise Mismatch(f"it compares text with {kind.value}. Put the value in single quotes, or CAST the text")
    if text.literal is None:
        return parsed(text, Kind.DOUBLE if kind in NUMBERS else kind)
    return converted(parsed(text, kind), kind)


def _common_kind(values: Sequence[Value]) -> Kind:
    kinds = {value.kind for value in values}
    for family in (NUMBERS, TIMES):
        if kinds <= set(family):
            return max(kinds, key=family.index)
    if len(kinds) > 1 or Kind.OTHER in kinds:
        raise Mismatch(f"it cannot compare {' with '.join(dict.fromkeys(value.kind.value for value in values))}")
    return kinds.pop()


def compared(test: Callable[[pl.Expr, pl.Expr], pl.Expr], left: Value, right: Value) -> Value:
    """Both are of one kind."""
    result = derived(test(left.expression, right.expression), Kind.BOOLEAN, left, right)
    is_order = test in (operator.lt, operator.le, operator.gt, operator.ge)
    cells = next((value.text for value in (left, right) if value.text is not None), None)
    if left.kind is not Kind.TEXT or cells is None:
        return result
    doubts = list(result.doubts)
    if is_order:  # One 'NA' or one leading zero makes a column text, in which '9' comes after '10'.
        as_numbers = test(*(_numbers(value.expression) for value in (left, right)))
        problem = "which sorts one way as text and another as a number. Write TRY_CAST(... AS DOUBLE), or ... AS TEXT"
        doubts.append(Doubt(pl.when(as_numbers != result.expression).then(cells), problem))
    has_iso_date = any(is_iso_date(value) for value in (left, right))
    if has_iso_date:  # As text, 09:00 with a T before it comes after 12:00 with a space.
        as_times = test(*(TextType.ZONED.parsed(value.expression) for value in (left, right)))
        result = replace(result, expression=pl.coalesce(as_times, result.expression))
    if is_order or has_iso_date:  # Only ISO dates are in order as text, and equal to ISO dates.
        is_iso = cells.str.contains(rf"^(?:\d{{4}}(?:-\d\d)?|{TextType.ZONED.value})$")
        is_odd = ~is_iso if is_order and has_iso_date else ~is_iso & cells.str.contains(_ANY_DATE)
        problem = "which is no date like 2026-01-31. Write the column's dates that way, or compare CAST(... AS TEXT)"
        doubts.append(Doubt(pl.when(is_odd).then(cells), problem))
    return replace(result, doubts=tuple(doubts))


def is_iso_date(value: Value) -> bool:
    return value.kind is Kind.TEXT and bool(re.match(r"\d{4}-\d\d-\d\d", value.literal or ""))


def with_decimal_points(texts: pl.Expr) -> pl.Expr:
    """A comma before exactly three digits may mark thousands, and stays."""
    return texts.str.replace(r"^([-+]?\d+),(\d{1,2}|\d{4,})$", "$1.$2").str.replace(r"^([-+]?0),(\d+)$", "$1.$2")


def _numbers(texts: pl.Expr) -> pl.Expr:
    return TextType.NUMBER.parsed(with_decimal_points(texts))
