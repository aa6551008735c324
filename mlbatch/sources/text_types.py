"""The type of a column that arrives as text: a CSV column or a folder key. It is the narrowest that fits all."""

from enum import Enum

import polars as pl

_DAY = r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
_MOMENT = rf"{_DAY}(?:[ T][0-9]{{2}}:[0-9]{{2}}(?::[0-9]{{2}}(?:\.[0-9]{{1,9}})?)?)?"


class TextType(Enum):
    """Each value is the spelling of its type. A leading zero makes a code, and so do more digits than a float holds."""

    NOTHING = r"[^\s\S]"
    BOOLEAN = r"(?i:true|false)"
    WHOLE = r"-?(?:0|[1-9][0-9]{0,18})"
    NUMBER = r"[-+]?(?:(?:(?:0|[1-9][0-9]{0,14})(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|(?i:nan|inf|infinity))"
    DATE = _DAY
    TIMESTAMP = _MOMENT
    ZONED = rf"{_MOMENT}(?:Z|[-+][0-9]{{2}}(?::?[0-9]{{2}})?)?"
    TEXT = r"(?s:.*)"

    def __repr__(self) -> str:
        return self.name

    def first_misfit(self, texts: pl.Series) -> int | None:
        if self is TextType.TEXT:
            return None
        text = pl.first().cast(pl.String)
        fits = (text == "") | (text.str.contains(f"^(?:{self.value})$") & self.parsed(text).is_not_null())
        rows = texts.to_frame().select(pl.arg_where(~fits)).to_series()
        return int(rows[0]) if len(rows) else None

    def parsed(self, texts: pl.Expr) -> pl.Expr:
        """Null where a text is not of this type. A time with no zone is in UTC."""
        if self is TextType.BOOLEAN:
            lower = texts.str.to_lowercase()
            return pl.when(lower.is_in(["true", "false"])).then(lower == "true")
        if self in (TextType.WHOLE, TextType.NUMBER):
            return texts.cast(pl.Int64 if self is TextType.WHOLE else pl.Float64, strict=False)
        if self is TextType.DATE:
            return texts.str.to_date("%Y-%m-%d", strict=False)
        if self in (TextType.TIMESTAMP, TextType.ZONED):
            full = texts.str.replace("T", " ", literal=True).str.replace(rf"^({_DAY})($|[Z+-])", "$1 00:00$2")
            full = full.str.replace(r"^(.{16})($|[Z+-])", "${1}:00$2").str.replace(r"^(.{19}[.0-9]*)Z?$", "$1+00")
            moments = full.str.to_datetime("%Y-%m-%d %H:%M:%S%.f%#z", time_unit="us", time_zone="UTC", strict=False)
            return moments if self is TextType.ZONED else moments.dt.replace_time_zone(None)
        return texts


# Folder keys are never fractions or booleans, as in DuckDB: `version=1.10` is not `version=1.1`.
KEY_TYPES = (TextType.NOTHING, TextType.WHOLE, TextType.DATE, TextType.TIMESTAMP, TextType.TEXT)


def narrowest_type(texts: pl.Series, choices: tuple[TextType, ...] = tuple(TextType)) -> TextType:
    distinct = texts.unique()
    return next(kind for kind in choices if kind.first_misfit(distinct) is None)
