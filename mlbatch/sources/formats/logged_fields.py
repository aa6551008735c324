"""The columns as a table's log has them today. An old file may have other names, fewer columns or narrower types."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from mlbatch.arrays import is_text
from mlbatch.sources.projection import spelt_as


class NoFieldIds(Exception):
    """The log tells fields by their ids alone, and a file has none."""


@dataclass(frozen=True)
class Origin:
    """How to find a field in a file: by its id if both have ids, and else by one of these names."""

    id: int | None = None
    names: tuple[str, ...] = ()
    default: Any = None  # Its value in a file that lacks it.


@dataclass(frozen=True)
class LoggedField:
    name: str
    type: pa.DataType
    origin: Origin
    children: tuple["LoggedField", ...]  # A struct's fields, a list's item, or a map's key and value.

    @classmethod
    def of(cls, field: pa.Field, origin_of: Callable[[pa.Field], Origin]) -> "LoggedField":
        children = tuple(cls.of(child, origin_of) for child in _children(field.type))
        return cls(field.name, field.type, origin_of(field), children)


def _children(kind: pa.DataType) -> list[pa.Field]:
    if pa.types.is_map(kind):
        return [kind.key_field, kind.item_field]
    return [kind.field(place) for place in range(kind.num_fields)]


def field_id(field: pa.Field) -> int | None:
    text = (field.metadata or {}).get(b"PARQUET:field_id")
    return None if text is None else int(text)


def places_of(fields: Sequence[LoggedField], stored: Sequence[pa.Field]) -> list[int | None]:
    """Where each field is among a file's columns, or among the fields of one of its structs."""
    by_id = {id: place for place, field in enumerate(stored) if (id := field_id(field)) is not None}
    if by_id and all(field.origin.id is not None for field in fields):
        return [by_id.get(field.origin.id or 0) for field in fields]
    if not any(field.origin.names for field in fields):
        raise NoFieldIds
    by_name = {field.name: place for place, field in enumerate(stored)}
    return [_place_by_name(field.origin.names, by_name) for field in fields]


def _place_by_name(names: Sequence[str], places: dict[str, int]) -> int | None:
    spellings = (name if name in places else spelt_as(name, list(places)) for name in names)
    return next((places[spelling] for spelling in spellings if spelling is not None), None)


def filled(kind: pa.DataType, value: Any, rows: int) -> pa.Array:
    return pa.nulls(rows, kind) if value is None else pa.repeat(pa.scalar(value, kind), rows)


def conformed(array: pa.Array, field: LoggedField) -> pa.Array:
    """With the log's names and types at every depth. Only widened values are copied, and coded text stays coded."""
    array = array.storage if isinstance(array, pa.ExtensionArray) else array
    stored, logged = array.type, getattr(field.type, "storage_type", field.type)
    if pa.types.is_null(stored):
        return pa.nulls(len(array), logged)
    if pa.types.is_struct(stored) and pa.types.is_struct(logged):
        return _conformed_struct(array, field.children)
    if pa.types.is_map(stored) and pa.types.is_map(logged):
        keys, values = map(conformed, array.values.flatten(), field.children)
        kind = pa.map_(keys.type, values.type)
        return _around(array, kind, pa.StructArray.from_arrays([keys, values], fields=_children(kind)))
    if _is_list(stored) and _is_list(logged):
        array = array.cast(pa.list_(stored.value_field)) if pa.types.is_fixed_size_list(stored) else array
        items = conformed(array.values, field.children[0])
        return _around(array, (pa.large_list if pa.types.is_large_list(stored) else pa.list_)(items.type), items)
    if is_text(stored) and is_text(logged):
        return array.cast(logged) if "_view" in str(stored) else array  # PyArrow cannot filter string views.
    return array if stored == logged else array.cast(logged)


def _conformed_struct(array: pa.StructArray, fields: Sequence[LoggedField]) -> pa.Array:
    children = [
        filled(field.type, field.origin.default, len(array)) if place is None else conformed(array.field(place), field)
        for field, place in zip(fields, places_of(fields, _children(array.type)))
    ]
    nulls = array.is_null() if array.null_count else None
    return pa.StructArray.from_arrays(children, [field.name for field in fields], mask=nulls)


def _is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def _around(lists: pa.Array, kind: pa.DataType, items: pa.Array) -> pa.Array:
    """The same nulls and offsets, around other items."""
    return pa.Array.from_buffers(kind, len(lists), lists.buffers()[:2], offset=lists.offset, children=[items])
