"""Checks each column once, as it leaves its reader. Polars and the kernels crash on what they are told to trust."""

from enum import Enum, auto

import numpy as np
import pyarrow as pa

from mlbatch.arrays import is_text, null_mask, to_numpy, to_polars

_UNSUPPORTED = (
    pa.types.is_union,
    pa.types.is_decimal256,
    pa.types.is_interval,
    pa.types.is_run_end_encoded,
    pa.types.is_list_view,
    pa.types.is_large_list_view,
)


class UnsoundColumn(Exception):
    pass


class Trust(Enum):
    """What a format's reader guarantees."""

    NOTHING = auto()
    OFFSETS = auto()  # It works out where each list and text ends, and takes no file's word for it.
    ALL = auto()  # It builds the columns from text that it has validated.


def checked(array: pa.Array, trust: Trust) -> pa.Array:
    """The column with sound offsets, dictionary indices and UTF-8, and in a type that the decoders know."""
    array = array.storage if isinstance(array, pa.ExtensionArray) else array
    if trust is Trust.ALL or _is_number(array.type):
        return array
    items = array.flatten() if trust is Trust.OFFSETS and pa.types.is_list(array.type) else array
    if trust is not Trust.OFFSETS or not _is_ascii(items):
        _check(items)
    # Many of PyArrow's functions do not take the string views that Polars writes.
    return to_polars(array).to_arrow() if "_view" in str(array.type) else array


def _is_ascii(array: pa.Array) -> bool:
    """Far quicker to tell than whether each text is UTF-8."""
    return pa.types.is_string(array.type) and np.frombuffer(array.buffers()[2] or b"", np.uint8).max(initial=0) < 128


def _is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind))


def _check(array: pa.Array) -> None:
    """Looks only at the part of each child that this slice uses, which PyArrow's own validation does not."""
    array = array.storage if isinstance(array, pa.ExtensionArray) else array
    kind = array.type
    if _is_number(kind) or not len(array):
        return
    if isinstance(array, pa.ListArray | pa.LargeListArray):
        ends, values = to_numpy(array.offsets), array.values
        if ends[0] < 0 or ends[-1] > len(values) or (ends[1:] < ends[:-1]).any():
            raise UnsoundColumn("its lists' offsets are out of order. Write it again")
        _check(values[int(ends[0]) : int(ends[-1])])
    elif pa.types.is_dictionary(kind):
        indices, nulls = to_numpy(array.indices), null_mask(array.indices)
        indices = indices if nulls is None else indices[~nulls]
        if len(indices) and np.max(indices.view(f"u{indices.itemsize}")) >= len(array.dictionary):
            raise UnsoundColumn("an index lies outside its dictionary. Write it again")
        _check(array.dictionary)
    elif pa.types.is_struct(kind):
        for place in range(kind.num_fields):
            _check(array.field(place))
    elif pa.types.is_fixed_size_list(kind):
        _check(array.flatten())
    elif is_text(kind):
        _check_text(array)
    elif any(is_kind(kind) for is_kind in _UNSUPPORTED):
        raise UnsoundColumn(f"its type, {kind}, is not supported. Write it as plain numbers, text or lists")


def _check_text(array: pa.Array) -> None:
    try:
        array.validate(full=True)
    except (pa.ArrowInvalid, pa.ArrowIndexError) as error:
        if "UTF8" in str(error):
            raise UnsoundColumn("its text is not UTF-8. Decode it before you write it") from None
        raise UnsoundColumn(f"its text is unsound ({error}). Write it again") from None
