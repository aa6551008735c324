"""Slice values as text, which is the same whatever type a file gave them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum, auto

import numpy as np
import polars as pl
import pyarrow as pa

from mlbatch.arrays import Array, dictionary_of, is_text, normalised, plain, to_polars
from mlbatch.batch import look_up, slice_field, spare_field
from mlbatch.decode.faults import BadCell
from mlbatch.decode.names import Names
from mlbatch.decode.periods import PERIOD, decode_period
from mlbatch.decode.vocabulary import are_whole
from mlbatch.settings import Every
from mlbatch.sources.table import Chunk
from mlbatch.sources.text_types import TextType

NULL = "\x00"
JOINER = "\x1f"  # Between the values of a cross.
_RESPELT = (TextType.NUMBER, TextType.BOOLEAN, TextType.TIMESTAMP)


class SliceKind(StrEnum):
    """The type in which a column's slices are given back. Runs are saved with these values."""

    WHOLE = auto()  # Integers if every value is one, and else text.
    NUMBER = auto()  # Integers if every value is one, and else floats.
    BOOLEAN = auto()
    TEXT = auto()


@dataclass(frozen=True, kw_only=True)
class SliceColumn:
    """A column of some --by, as one table has it."""

    name: str  # In the run. The table may spell it otherwise.
    columns: tuple[str, ...]  # Only a time may be spread over several.
    every: Every | None = None  # For a trend's periods.
    is_spare: bool = False  # The rows are sliced by the other table's. This one serves the ids which that lacks.

    @property
    def field(self) -> str:
        return spare_field(self.name) if self.is_spare else slice_field(self.name)

    def codes(self, chunk: Chunk, text_types: Mapping[str, TextType], names: Names) -> Array:
        if self.name == PERIOD:
            return decode_period([chunk.column(column) for column in self.columns], self.every, names)
        (column,) = self.columns
        return decode_slice(chunk.column(column), text_types.get(column), names)


_TEXT_KINDS = {TextType.NUMBER: SliceKind.NUMBER, TextType.BOOLEAN: SliceKind.BOOLEAN}


def slice_kind(types: Iterable[pa.DataType], text_type: TextType | None) -> SliceKind:
    if text_type is not None:
        return _TEXT_KINDS.get(text_type, SliceKind.WHOLE)
    kinds = [kind.value_type if pa.types.is_dictionary(kind) else kind for kind in types if not pa.types.is_null(kind)]
    if all(pa.types.is_integer(kind) or pa.types.is_floating(kind) for kind in kinds):
        return SliceKind.WHOLE if pa.uint64() in kinds else SliceKind.NUMBER
    return SliceKind.BOOLEAN if all(map(pa.types.is_boolean, kinds)) else SliceKind.TEXT


def decode_slice(array: pa.Array, text_type: TextType | None, names: Names) -> Array:
    if pa.types.is_nested(array.type):
        raise BadCell(0, f"--by needs one value for each row, not {array.type}")
    dictionary, indices = dictionary_of(array if is_text(array.type) else plain(array))

    def translate(values: pa.Array) -> Array:
        if text_type in _RESPELT:  # So that 1 and 1.0 are one slice, and True and true.
            cells = to_polars(values).cast(pl.String)
            values = pl.select(text_type.parsed(pl.lit(cells))).to_series().to_arrow()
        texts = _as_texts(values)
        if texts.str.contains(f"[{NULL}{JOINER}]").any():
            raise BadCell(0, "a slice's value holds the control character 0x00 or 0x1f. Remove it")
        return names.codes(texts.fill_null(NULL).append(pl.Series([NULL])))

    return look_up(names.remembered("slice", dictionary, translate), indices)


def _as_texts(values: pa.Array) -> pl.Series:
    kind = values.type
    if pa.types.is_fixed_size_binary(kind):
        return to_polars(values.cast(pa.large_binary())).bin.encode("hex")
    if pa.types.is_timestamp(kind) and kind.tz:
        values = values.cast(pa.timestamp(kind.unit, "UTC"))
    texts = to_polars(values.cast(pa.large_string()))
    if pa.types.is_floating(kind):
        return texts.replace({"-0": "0", "nan": None})
    if pa.types.is_temporal(kind) or pa.types.is_decimal(kind):
        return without_trailing_zeros(texts)
    return normalised(texts)


def without_trailing_zeros(texts: pl.Series) -> pl.Series:
    """Of the fraction of a time or a decimal, whose length depends on the file's unit or scale."""
    return texts.str.replace(r"(\.\d*?)0+(Z?)$", "$1$2").str.replace(r"\.(Z?)$", "$1")


def null_code(names: Names) -> np.int32:
    return np.int32(names.codes(pl.Series([NULL]))[0])


def slice_values(texts: pl.Series, kind: str) -> pl.Series:
    """Back to the column's own type, where all the values allow it. `kind` is a `SliceKind`, or its saved value."""
    values = texts.replace(NULL, None)
    present = values.drop_nulls()
    if kind in (SliceKind.WHOLE, SliceKind.NUMBER) and are_whole(present):
        return values.cast(pl.Int64)
    if kind == SliceKind.NUMBER and present.cast(pl.Float64, strict=False).is_finite().fill_null(False).all():
        return values.cast(pl.Float64)
    if kind == SliceKind.BOOLEAN and present.is_in(["true", "false"]).all():
        return values == "true"
    return values
