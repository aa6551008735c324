"""SQL's operators and functions, on typed values."""

import operator
import re
from collections.abc import Callable
from dataclasses import replace

import polars as pl

from mlbatch.sources.text_types import TextType
from mlbatch.where.values import (
    DAY,
    NULL,
    NUMBERS,
    TIMES,
    Doubt,
    Kind,
    Mismatch,
    Value,
    as_text,
    converted,
    derived,
    divided,
    parsed,
    unified,
    value_of,
    wide,
)

Operator = Callable[[pl.Expr, pl.Expr], pl.Expr]
_UNITS = {"second": DAY // 86_400, "minute": DAY // 1440, "hour": DAY // 24, "day": DAY, "week": 7 * DAY}
_FLOATS = (Kind.FLOAT, Kind.DOUBLE)
_DATE_PARTS = ("year", "quarter", "month", "week", "day", "hour", "minute", "second")


def of_kind(value: Value, kinds: tuple[Kind, ...]) -> Value:
    """A null, a literal or a cell of no type takes the last of the kinds."""
    if value.kind is Kind.NULL:
        return converted(value, kinds[-1])
    if value.kind is Kind.TEXT and (value.text is not None or value.literal is not None):
        return parsed(value, kinds[-1])
    if value.kind not in kinds:
        raise Mismatch(f"it has {value.kind.value} where {kinds[0].value} must be")
    return value


def truth(value: Value) -> Value:
    if value.kind in NUMBERS:
        return derived(value.expression != 0, Kind.BOOLEAN, value)
    return of_kind(value, (Kind.BOOLEAN,))


def _numbers(*values: Value) -> list[Value]:
    return unified([value if value.kind is Kind.NULL else of_kind(value, NUMBERS) for value in values])


def summed(combine: Operator, left: Value, right: Value) -> Value:
    if Kind.NULL in (left.kind, right.kind):
        return NULL
    if left.kind in TIMES:
        return _moved(combine, left, right)
    left, right = _numbers(left, right)
    digits = max(left.digits, right.digits) + 1 if left.kind is Kind.EXACT else 0
    return derived(combine(left.expression, right.expression), left.kind, left, right, scale=left.scale, digits=digits)


def _moved(combine: Operator, time: Value, by: Value) -> Value:
    if time.kind is Kind.DATE and by.is_whole:
        return derived(combine(time.expression, by.expression * wide(DAY)), Kind.DATE, time, by)
    result = combine(time.expression, by.expression)
    if by.kind is Kind.INTERVAL:
        return derived(result, Kind.TIMESTAMP if time.kind is Kind.DATE else time.kind, time, by)
    if by.kind not in TIMES or combine is not operator.sub:
        raise Mismatch("a time takes an interval, such as INTERVAL 7 DAY")
    if time.kind is by.kind is Kind.DATE:
        return derived(result // wide(DAY), Kind.EXACT, time, by)
    return derived(result, Kind.INTERVAL, time, by)


def interval(count: str, unit: str) -> Value:
    nanoseconds = _UNITS.get(unit.lower().removesuffix("s"))
    if nanoseconds is None or not re.fullmatch(r"-?[0-9]{1,9}", count):
        raise Mismatch(f"an interval is a whole number of {', '.join(f'{name}s' for name in _UNITS)}")
    return Value(wide(int(count) * nanoseconds), Kind.INTERVAL)


def product(left: Value, right: Value) -> Value:
    if left.kind is right.kind is Kind.EXACT:
        scale, digits = left.scale + right.scale, left.digits + right.digits
        if not scale:  # DuckDB refuses a product of whole numbers past 64 bits.
            digits = min(digits, 20)
        return derived(left.expression * right.expression, Kind.EXACT, left, right, scale=scale, digits=digits)
    left, right = _numbers(left, right)
    return derived(left.expression * right.expression, left.kind, left, right)


def quotient(left: Value, right: Value) -> Value:
    numbers = [value if value.kind is Kind.NULL else of_kind(value, NUMBERS) for value in (left, right)]
    kinds = {value.kind for value in numbers}
    kind = Kind.FLOAT if Kind.FLOAT in kinds and Kind.DOUBLE not in kinds else Kind.DOUBLE
    left, right = (converted(value, kind) for value in numbers)
    return derived(divided(left.expression, right.expression), kind, left, right)


def truncated(combine: Operator, left: Value, right: Value) -> Value:
    """`%` and `//` round towards zero in SQL, and down in Polars."""
    left, right = _numbers(left, right)
    if not (left.is_whole and right.is_whole):
        raise Mismatch("% and // take whole numbers")
    top, bottom = left.expression, right.expression
    size = combine(top.abs(), pl.when(bottom != 0).then(bottom.abs()))
    # A remainder has the sign of the top, and a quotient that of the product.
    is_negative = (top < 0) if combine is operator.mod else (top < 0) != (bottom < 0)
    return derived(pl.when(is_negative).then(wide(0) - size).otherwise(size), Kind.EXACT, left, right)


def negated(value: Value) -> Value:
    (value,) = _numbers(value)
    flipped = wide(0) - value.expression if value.kind is Kind.EXACT else -value.expression
    literal = f"-{value.literal}".removeprefix("--") if value.literal else value.literal
    return replace(value, expression=flipped, literal=literal, text=None)


def absolute(value: Value) -> Value:
    (value,) = _numbers(value)
    return replace(value, expression=value.expression.abs(), literal=None, text=None)


def floor(value: Value) -> Value:
    (value,) = _numbers(value)
    whole = value.expression // wide(10**value.scale) if value.kind is Kind.EXACT else value.expression.floor()
    return derived(whole, value.kind, value, digits=value.digits)


def rounded(value: Value) -> Value:
    """Halves go away from zero."""
    (value,) = _numbers(value)
    if value.kind is not Kind.EXACT:
        return derived(value.expression.round(mode="half_away_from_zero"), value.kind, value)
    size = (value.expression.abs() + wide(10**value.scale // 2)) // wide(10**value.scale)
    signed = pl.when(value.expression < 0).then(wide(0) - size).otherwise(size)
    return derived(signed, Kind.EXACT, value, digits=value.digits)


def on_text(kind: Kind, compute: Callable[..., pl.Expr]) -> Callable[..., Value]:
    def apply(*values: Value) -> Value:
        return derived(compute(*(as_text(value).expression for value in values)), kind, *values)

    return apply


def lower(texts: pl.Expr) -> pl.Expr:
    """DuckDB changes case letter by letter, where Polars follows Unicode's special cases."""
    return texts.str.replace_many(["İ", "Σ"], ["i", "σ"]).str.to_lowercase()


def upper(texts: pl.Expr) -> pl.Expr:
    return texts.str.replace_all("ß", "ẞ", literal=True).str.to_uppercase()


def like(value: Value, pattern: Value, any_case: bool = False) -> Value:
    if pattern.kind is not Kind.TEXT or pattern.literal is None:
        raise Mismatch("LIKE takes a pattern in single quotes")
    texts, written = as_text(value).expression, pattern.literal
    if any_case:
        texts, written = lower(texts), pl.select(lower(pattern.expression)).item()
    regex = "".join({"%": ".*", "_": "."}.get(char) or pl.escape_regex(char) for char in written)
    return derived(texts.str.contains(f"(?s)^{regex}$"), Kind.BOOLEAN, value)


def _count(value: Value, least: int) -> int:
    if not value.is_whole or value.literal is None or not least <= int(value.literal.rstrip(".")) < 2**31:
        raise Mismatch(f"a place or a length must be written as a whole number of {least} or more")
    return int(value.literal.rstrip("."))


def substring(value: Value, start: Value, length: Value | None = None) -> Value:
    part = as_text(value).expression.str.slice(_count(start, 1) - 1, None if length is None else _count(length, 0))
    return derived(part, Kind.TEXT, value)


def left_part(value: Value, length: Value) -> Value:
    return derived(as_text(value).expression.str.head(_count(length, 0)), Kind.TEXT, value)


def right_part(value: Value, length: Value) -> Value:
    return derived(as_text(value).expression.str.tail(_count(length, 0)), Kind.TEXT, value)


def _as_list(value: Value) -> pl.Expr | None:
    if value.dtype == pl.Array:
        return value.expression.arr.to_list()
    return value.expression if value.dtype == pl.List else None


def length(value: Value) -> Value:
    lists = _as_list(value)
    sizes = as_text(value).expression.str.len_chars() if lists is None else lists.list.len()
    return derived(sizes.cast(pl.Int128), Kind.EXACT, value, digits=10)


def list_length(value: Value) -> Value:
    if value.kind is not Kind.NULL and _as_list(value) is None:
        raise Mismatch(f"it has {value.kind.value} where a list must be")
    return length(value)


def list_contains(value: Value, wanted: Value) -> Value:
    if value.kind is Kind.NULL:
        return NULL
    if (lists := _as_list(value)) is None or wanted.literal is None:
        raise Mismatch("list_contains takes a column of lists, and a number or text in single quotes")
    entry, wanted = unified([value_of(pl.element(), value.dtype.inner), wanted])
    return derived(lists.list.eval(entry.expression == wanted.expression).list.any(), Kind.BOOLEAN, value)


def contains(value: Value, part: Value) -> Value:
    if _as_list(value) is not None:
        return list_contains(value, part)
    return on_text(Kind.BOOLEAN, lambda texts, parts: texts.str.contains(parts, literal=True))(value, part)


def _moments(value: Value) -> pl.Expr:
    return (value.expression // wide(1000)).cast(pl.Int64).cast(pl.Datetime("us"))


def date_part(part: str, value: Value) -> Value:
    if part not in _DATE_PARTS:
        raise Mismatch(f"the parts of a date are {', '.join(_DATE_PARTS)}")
    value = of_kind(value, TIMES)
    return derived(getattr(_moments(value).dt, part)().cast(pl.Int128), Kind.EXACT, value, digits=10)


def cast(value: Value, kind: Kind) -> Value:
    """Refuses a cast that rounds or prints in a way of its own."""
    if value.kind is Kind.NULL:
        return converted(value, kind)
    if kind is Kind.TEXT:
        return _printed(value)
    if value.kind is Kind.TEXT:
        value = parsed(value, kind)
    elif value.kind is Kind.BOOLEAN and kind in NUMBERS:
        value = derived(value.expression.cast(pl.Int128), Kind.EXACT, value, digits=1)
    if kind is Kind.BOOLEAN:
        return truth(value)
    if kind is Kind.DATE and value.kind in TIMES:
        return derived(value.expression // wide(DAY) * wide(DAY), kind, value)
    is_widening = any(kind in family and value.kind in family for family in (_FLOATS, TIMES, (kind,)))
    if (is_widening and not value.scale) or (value.kind is Kind.EXACT and kind in _FLOATS):
        return replace(converted(value, kind), text=None, literal=None)
    raise Mismatch(f"it cannot cast {value.kind.value} to that type. For a whole number, use floor, ceil or round")


def _printed(value: Value) -> Value:
    if value.kind is Kind.DATE:
        return derived(_moments(value).dt.to_string("%Y-%m-%d"), Kind.TEXT, value)
    if value.is_whole or value.kind in (Kind.TEXT, Kind.BOOLEAN):
        return derived(value.expression.cast(pl.String), Kind.TEXT, value)
    if value.text is not None:
        return derived(value.text, Kind.TEXT, value)
    raise Mismatch(f"it cannot cast {value.kind.value} to text")


def try_cast(value: Value, kind: Kind) -> Value:
    if value.kind is not Kind.TEXT or kind not in NUMBERS:
        return cast(value, kind)
    texts = value.expression.str.strip_chars()
    commas = pl.when(texts.str.contains(r"^[-+]?\d[\d.]*,[\d,.]+$")).then(texts)
    value = replace(value, doubts=(*value.doubts, Doubt(commas, "which would be a null. Write a decimal point")))
    numbers = derived(TextType.NUMBER.parsed(texts), Kind.DOUBLE, value)
    if kind is not Kind.EXACT:
        return converted(numbers, kind)
    whole = derived(TextType.WHOLE.parsed(texts).cast(pl.Int128), kind, value)
    fractions = pl.when(whole.expression.is_null() & numbers.expression.is_not_null()).then(texts)
    return replace(whole, doubts=(*whole.doubts, Doubt(fractions, "which is no whole number. Cast it to DOUBLE")))
