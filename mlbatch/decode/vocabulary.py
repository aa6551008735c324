"""Labels that are fixed beforehand, and ids that are written as text."""

from dataclasses import dataclass
from functools import cached_property

import polars as pl

WHOLE_NUMBER = r"^(?:0|-?[1-9]\d{0,18})$"


@dataclass(frozen=True)
class Vocabulary:
    """The run's labels where they are fixed beforehand: declared, or the columns of a dense layout."""

    size: int
    names: tuple[str, ...] = ()  # Empty for the ids 0 to size - 1.
    is_indexed: bool = False  # Whether ids are places even where the names are numbers, as Hugging Face's are.
    has_no_order: bool = False  # Whether its order means nothing, so that an id can only be a name.

    @cached_property
    def texts(self) -> pl.Series:
        if self.names:
            return pl.Series(self.names, dtype=pl.String)
        return pl.int_range(self.size, eager=True).cast(pl.String)

    @cached_property
    def is_numeric(self) -> bool:
        return not self.names or are_whole(self.texts)

    @property
    def matches_ids_by_name(self) -> bool:
        return self.has_no_order or (bool(self.names) and self.is_numeric and not self.is_indexed)


def are_whole(texts: pl.Series) -> bool:
    return bool((texts.str.contains(WHOLE_NUMBER) & texts.cast(pl.Int64, strict=False).is_not_null()).all())


def text_ids(texts: pl.Series) -> pl.Series:
    """Null for a text that spells no id. pandas writes 7.0 for an id beside a NaN, and NumPy 7."""
    digits = pl.lit(texts).str.replace(r"\.0?$", "")
    return pl.select(pl.when(digits.str.contains(WHOLE_NUMBER)).then(digits.cast(pl.Int64, strict=False))).to_series()
