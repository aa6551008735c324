"""Views between Arrow and NumPy. PyArrow's own conversions import pandas, which costs half a second."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

Array = NDArray[Any]


def to_numpy(array: pa.Array) -> Array:
    """The numbers or booleans of an array. What stands in a null's place is arbitrary."""
    kind = array.type
    data = array.buffers()[1] or b""
    if pa.types.is_boolean(kind):
        bits = np.unpackbits(np.frombuffer(data, np.uint8), count=array.offset + len(array), bitorder="little")
        return bits[array.offset :].view(bool)
    if pa.types.is_floating(kind):
        letter = "f"
    elif pa.types.is_unsigned_integer(kind):
        letter = "u"
    else:
        letter = "i"
    start = array.offset * kind.byte_width if len(array) else 0
    return np.frombuffer(data, f"{letter}{kind.byte_width}", len(array), start)


def to_arrow(values: Array) -> pa.Array:
    if values.dtype == bool:
        kind, data = pa.bool_(), np.packbits(values, bitorder="little")
    else:
        kind, data = pa.from_numpy_dtype(values.dtype), np.ascontiguousarray(values)
    return pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(data)])


def text_array(texts: Sequence[str | None]) -> pa.Array:
    return pl.Series(texts, dtype=pl.String).to_arrow()


def to_polars(array: pa.Array) -> pl.Series:
    return pl.Series("", array)


def to_texts(array: pa.Array) -> pl.Series:
    """With "" for null. A needless step is skipped, since each costs as much as decoding a small file."""
    texts = to_polars(array)
    texts = texts if texts.dtype == pl.String else texts.cast(pl.String)
    return texts.fill_null("") if array.null_count else texts


def null_mask(array: pa.Array) -> Array | None:
    return to_numpy(array.is_null()) if array.null_count else None


def any_of(*masks: Array | None) -> Array | None:
    """None stands for a mask that marks nothing."""
    given = [mask for mask in masks if mask is not None]
    return np.logical_or.reduce(given) if given else None


def offsets_of(lengths: Array) -> Array:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, dtype=np.int64, out=offsets[1:])
    return offsets


def extent(codes: Array) -> int:
    """How many slots an array needs for these codes to index it."""
    return int(codes.max()) + 1 if len(codes) else 0


def is_text(kind: pa.DataType) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return kind in (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary(), pa.binary_view())


def plain(array: pa.Array) -> pa.Array:
    """The values themselves, out of any extension type or dictionary."""
    array = array.storage if isinstance(array, pa.ExtensionArray) else array
    return array.dictionary_decode() if pa.types.is_dictionary(array.type) else array


def dictionary_of(array: pa.Array) -> tuple[pa.Array, Array]:
    """The distinct values, and each entry's index among them. Nulls take the index after the last."""
    encoded = array if pa.types.is_dictionary(array.type) else array.dictionary_encode()
    indices = to_numpy(encoded.indices).astype(np.int32, copy=False)
    nulls = null_mask(encoded.indices)
    return encoded.dictionary, indices if nulls is None else np.where(nulls, np.int32(len(encoded.dictionary)), indices)


def normalised(texts: pl.Series) -> pl.Series:
    """In Unicode's form NFC, and without the byte-order mark that starts each of several joined files."""
    if (texts.str.len_bytes() == texts.str.len_chars()).all():
        return texts
    return texts.str.strip_prefix("\ufeff").str.normalize("NFC")


def filled_cells(array: pa.Array) -> Array:
    """The cells that are neither null nor blank text."""
    if array.null_count == len(array) or not is_text(array.type):
        return to_numpy(array.is_valid())
    texts = to_polars(plain(array)).cast(pl.String, strict=False)
    return (texts.str.strip_chars() != "").fill_null(False).to_numpy()


def places_in(values: pl.Series, distinct: pl.Series) -> Array:
    """Where each value stands among the distinct ones; -1 for one that is not there."""
    if not len(values) or not len(distinct):
        return np.full(len(values), -1, np.int32)
    places = pl.int_range(len(distinct), dtype=pl.Int32, eager=True)
    return values.replace_strict(distinct, places, default=-1, return_dtype=pl.Int32).to_numpy()
