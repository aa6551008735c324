"""Slice values as text, which is the same whatever type a file gave them."""

import numpy as np
import polars as pl
import pyarrow as pa

from mlbatch.arrays import Array, dictionary_of, is_text, plain, to_polars
from mlbatch.batch import look_up
from mlbatch.decode.codes import Names, are_whole
from mlbatch.decode.faults import BadCell

NULL = "\x00"
JOINER = "\x1f"  # Between the values of a cross.


def slice_kind(kind: pa.DataType, untyped: bool) -> str:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    if untyped or pa.types.is_null(kind) or pa.types.is_integer(kind):
        return "whole"
    return "boolean" if pa.types.is_boolean(kind) else "number" if pa.types.is_floating(kind) else "text"


def decode_slice(array: pa.Array, names: Names) -> Array:
    if pa.types.is_nested(array.type):
        raise BadCell(0, f"--by needs one value for each row, not {array.type}")
    dictionary, indices = dictionary_of(array if is_text(array.type) else plain(array))

    def translate(values: pa.Array) -> Array:
        if pa.types.is_fixed_size_binary(values.type):
            texts = to_polars(values.cast(pa.large_binary())).bin.encode("hex")
        else:
            texts = to_polars(values.cast(pa.large_string()))
            texts = texts.replace({"-0": "0", "nan": None}) if pa.types.is_floating(values.type) else texts
        if texts.str.contains(f"[{NULL}{JOINER}]").any():
            raise BadCell(0, "a slice's value holds the control character 0x00 or 0x1f. Remove it")
        return names.codes(texts.fill_null(NULL).append(pl.Series([NULL])))

    return look_up(names.remembered("slice", dictionary, translate), indices)


def null_code(names: Names) -> np.int32:
    return np.int32(names.codes(pl.Series([NULL]))[0])


def slice_values(texts: pl.Series, kind: str) -> pl.Series:
    """Back to the column's own type, where all the values allow it."""
    values = texts.replace(NULL, None)
    present = values.drop_nulls()
    if kind in ("whole", "number") and are_whole(present):
        return values.cast(pl.Int64)
    if kind == "number" and present.cast(pl.Float64, strict=False).is_finite().fill_null(False).all():
        return values.cast(pl.Float64)
    return values == "true" if kind == "boolean" and present.is_in(["true", "false"]).all() else values
