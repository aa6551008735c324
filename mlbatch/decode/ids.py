"""Row ids as 64-bit integers or bytes, such that equal ids are equal on both sides."""

import uuid
from enum import StrEnum, auto

import numpy as np
import pyarrow as pa

from mlbatch.arrays import any_of, is_text, null_mask, plain, to_arrow, to_numpy, to_polars
from mlbatch.batch import Column, Lists
from mlbatch.decode.faults import BadCell, first_true
from mlbatch.decode.numbers import as_whole_numbers


class IdKind(StrEnum):
    """How one part of the key is compared."""

    INTEGER = auto()
    UNSIGNED = auto()
    TEXT = auto()
    UUID = auto()


def id_kind(types: list[pa.DataType]) -> IdKind:
    """From its types in the sampled files of both tables."""
    types = [kind.value_type if pa.types.is_dictionary(kind) else kind for kind in types if not pa.types.is_null(kind)]
    if pa.binary(16) in types:
        return IdKind.UUID
    if not all(pa.types.is_integer(kind) or pa.types.is_floating(kind) for kind in types):
        return IdKind.TEXT
    if pa.uint64() in types:
        return IdKind.UNSIGNED if all(map(pa.types.is_unsigned_integer, types)) else IdKind.TEXT
    return IdKind.INTEGER


def decode_id(array: pa.Array, kind: IdKind) -> Column:
    """What stands for a null id is arbitrary: such rows are set aside by their mask."""
    array = plain(array)
    is_number = kind in (IdKind.INTEGER, IdKind.UNSIGNED)
    if pa.types.is_nested(array.type):
        raise BadCell(0, f"an id must be a number, text or a UUID, not {array.type}")
    if pa.types.is_null(array.type):
        return np.zeros(len(array), np.int64) if is_number else as_bytes(pa.nulls(len(array), pa.large_binary()))
    own_kind = id_kind([array.type])
    fits_unsigned = kind is IdKind.UNSIGNED and pa.types.is_unsigned_integer(array.type)
    if own_kind is not kind and not fits_unsigned and (is_number or own_kind is IdKind.UUID):
        raise BadCell(0, f"found ids of the type {array.type}, unlike other files")
    if pa.types.is_floating(array.type):
        array = to_arrow(as_whole_numbers(to_polars(array).fill_null(0).to_arrow(), "ids"))
    if is_number:
        return to_numpy(array).astype(np.int64, copy=False)
    if kind is IdKind.UUID and array.type in (pa.string(), pa.large_string(), pa.string_view()):
        decoded = to_polars(array).str.replace_all("-", "", literal=True).str.decode("hex", strict=False)
        if decoded.null_count() > array.null_count:
            row = first_true(decoded.is_null().to_numpy() & to_numpy(array.is_valid()))
            raise BadCell(row, f"the id {array[row].as_py()!r} is no UUID, though other ids are")
        array = decoded.to_arrow()
    return as_bytes(array)


def as_bytes(array: pa.Array) -> Lists:
    array = plain(array)
    if not is_text(array.type) and not pa.types.is_fixed_size_binary(array.type):
        array = array.cast(pa.large_string())
    array = array.cast(pa.large_binary())
    if not len(array):
        return Lists(np.zeros(1, np.int64), np.empty(0, np.uint8))
    _, offsets, data = array.buffers()
    ends = np.frombuffer(offsets, np.int64, len(array) + 1, 8 * array.offset)
    return Lists(ends - ends[0], np.frombuffer(data or b"", np.uint8)[ends[0] : ends[-1]])


def null_ids(arrays: list[pa.Array]) -> np.ndarray | None:
    # A dictionary, such as a folder's key, is worth decoding only if it holds a null.
    unpacked = [plain(each) if _has_null_entry(each) else each for each in arrays]
    return any_of(*map(null_mask, unpacked))


def _has_null_entry(array: pa.Array) -> bool:
    return isinstance(array, pa.DictionaryArray) and array.dictionary.null_count > 0


def repeated_text(text: str, rows: int) -> Lists:
    data = np.frombuffer(text.encode(), np.uint8)
    return Lists(np.arange(rows + 1) * len(data), np.tile(data, rows))


def id_array(column: Column) -> pa.Array:
    if isinstance(column, Lists):
        return pa.Array.from_buffers(
            pa.large_binary(), len(column), [None, *map(pa.py_buffer, (column.offsets, column.entry_codes))]
        )
    return pa.Array.from_buffers(pa.int64(), len(column), [None, pa.py_buffer(np.ascontiguousarray(column))])


def id_text(columns: tuple[Column, ...], kinds: tuple[IdKind, ...], row: int) -> str:
    """For messages."""

    def part(column: Column, kind: IdKind) -> str:
        if not isinstance(column, Lists):
            return str(int(column[row]) % 2**64 if kind is IdKind.UNSIGNED else column[row])
        data = column.slice(row, row + 1).entry_codes.tobytes()
        return str(uuid.UUID(bytes=data)) if kind is IdKind.UUID and len(data) == 16 else data.decode(errors="replace")

    return ", ".join(map(part, columns, kinds))
