"""Columns that no file holds: nested fields, and those of --derive. Each is computed from a chunk as it is read."""

from collections.abc import Callable
from dataclasses import dataclass, field

import polars as pl
import pyarrow as pa

from mlbatch.arrays import is_text, plain, to_polars
from mlbatch.errors import DataError
from mlbatch.sources.expressions import Expression
from mlbatch.sources.paths import NoSuchField, follow
from mlbatch.sources.projection import Computed, dead_ends_of
from mlbatch.sources.text_types import TextType

Columns = Callable[[str], pa.Array]


class WiderTextFound(Exception):
    """A column of text has a cell that is not of the type that its first rows had."""

    def __init__(self, column: str, text: str) -> None:
        super().__init__(column, text)
        self.column, self.text = column, text


@dataclass(frozen=True, kw_only=True)
class Nested(Computed):
    must_exist: bool  # In a format with a schema, a file that lacks the field is at fault, as if it lacked a column.

    def computed(self, column: Columns, rows: int, file: str) -> dict[str, pa.Array]:
        try:
            found = follow(column(self.sources[0]), self.steps)
        except NoSuchField as lacking:
            if self.must_exist:
                raise DataError(
                    f"{file} has no field {lacking.args[0]!r} of {self.name!r}, which other files have. "
                    "Give every file the same fields, or evaluate the files apart."
                ) from None
            return {self.name: pa.nulls(rows)}
        return {self.name: found.values} | _dead_ends(self.name, found.dead_ends)


@dataclass(frozen=True, kw_only=True)
class Derived(Computed):
    expression: Expression
    text_types: dict[str, TextType] = field(default_factory=dict)  # Of the sources that arrive as text.

    def computed(self, column: Columns, rows: int, file: str) -> dict[str, pa.Array]:
        inputs = [
            self._typed(name, column(name), as_text=as_text)
            for name, as_text in zip(self.sources, self.expression.as_text)
        ]
        try:
            values = self.expression.values(inputs, rows)
        except pl.exceptions.PolarsError as error:
            # In a file with only nulls a column has no type, and so fits no function.
            if not any(each.dtype == pl.Null for each in inputs) or not all(each.is_null().all() for each in inputs):
                raise DataError(f"{file}: --derive {self.name} fails: {self.expression.cause_of(error)}.") from None
            values = pl.repeat(None, rows, eager=True)
        ends = [to_polars(each) for name in self.sources if (each := column(dead_ends_of(name))).null_count < rows]
        dead_ends = pl.select(pl.coalesce(map(pl.lit, ends))).to_series() if ends else None
        return {self.name: values.rechunk().to_arrow()} | _dead_ends(self.name, dead_ends)

    def _typed(self, name: str, array: pa.Array, *, as_text: bool) -> pl.Series:
        values, kind = to_polars(plain(array)), self.text_types.get(name)
        if values.dtype.is_integer() and values.dtype != pl.UInt64:
            return values.cast(pl.Int64)  # A narrow or unsigned type would wrap round.
        if kind is None or as_text or not (is_text(array.type) or pa.types.is_null(array.type)):
            return values
        values = values.cast(pl.String)
        if (row := kind.first_misfit(values)) is not None:
            raise WiderTextFound(name, values[row])
        return values.to_frame().select(kind.parsed(pl.first())).to_series()


def _dead_ends(name: str, texts: pl.Series | None) -> dict[str, pa.Array]:
    return {} if texts is None else {dead_ends_of(name): texts.rechunk().to_arrow()}
