"""A table's fields by their paths, as its first rows show them. They serve `inspect`, and decide nothing in a run."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import polars as pl

from mlbatch.errors import MlbatchError
from mlbatch.infer.sample import Sampler
from mlbatch.sources.paths import without_fence
from mlbatch.sources.table import Table

_ROWS = 64
_MOST_COLUMNS, _MOST_FIELDS, _DEEPEST = 200, 30, 12


class Holds(StrEnum):
    VALUE = "one value"
    LABELS = "lists of names or ids"
    NUMBERS = "lists of numbers"
    PAIRS = "labels with their scores"


@dataclass(frozen=True)
class FieldSample:
    path: str
    holds: Holds
    values: list[Any]  # Those that are not null.

    @property
    def name(self) -> str:
        return self.path.rpartition(".")[2]

    @property
    def parent(self) -> str:
        return self.path.rpartition(".")[0]


def fields_of(table: Table) -> list[FieldSample]:
    fields: list[FieldSample] = []
    for column in table.stored_columns[:_MOST_COLUMNS]:
        with suppress(MlbatchError, ValueError, OverflowError):  # A column that cannot be read is left out.
            arrays = Sampler(table).sample([column], rows=_ROWS).arrays(column)
            values = [value for array in arrays for value in array.to_pylist(maps_as_pydicts="lossy")]
            fields += _fields_in(column, values)
    return fields


def _fields_in(path: str, values: list[Any]) -> Iterator[FieldSample]:
    values = [value for value in _with_json_parsed(values) if value is not None]
    if not values or path.count(".") > _DEEPEST:
        return
    objects = [value for value in values if isinstance(value, dict)]
    lists = [value for value in values if isinstance(value, list)]
    items = [item for each in lists for item in each]
    if 2 * len(objects) > len(values):
        yield from _fields_of_objects(path, objects)
    elif 2 * len(lists) <= len(values):
        yield FieldSample(path, Holds.VALUE, values)
    elif not any(isinstance(item, dict) for item in items):
        yield FieldSample(path, Holds.NUMBERS if any(map(_is_fraction, items)) else Holds.LABELS, lists)
    elif all(map(_is_pair, items)):
        yield FieldSample(path, Holds.PAIRS, lists)
    elif all(len(each) == 1 for each in lists):
        yield from _fields_in(f"{path}.0", items)
    else:  # A name after a list stands for that field of all its items.
        for field in _fields_in(path, items):
            if field.holds is Holds.VALUE:
                holds = Holds.NUMBERS if any(map(_is_fraction, field.values)) else Holds.LABELS
                field = FieldSample(field.path, holds, [field.values])
            yield field


def _fields_of_objects(path: str, objects: list[dict[str, Any]]) -> Iterator[FieldSample]:
    names = list(dict.fromkeys(name for each in objects for name in each))
    filled = [value for each in objects for value in each.values() if value is not None]
    if any(map(_is_fraction, filled)) and all(isinstance(value, int | float) for value in filled):
        yield FieldSample(path, Holds.PAIRS, objects)
        return
    for name in names[:_MOST_FIELDS]:
        yield from _fields_in(f"{path}.{name}", [each.get(name) for each in objects])


def _with_json_parsed(values: list[Any]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, str) and ("{" in value or "[" in value):
            with suppress(ValueError, RecursionError):
                value = json.loads(without_fence(pl.Series([value]))[0])
        yield value


def _is_fraction(value: Any) -> bool:
    return isinstance(value, float) and not value.is_integer()


def _is_pair(item: Any) -> bool:
    return (
        isinstance(item, dict)
        and len(item) == 2
        and {type(value) for value in item.values()} in ({str, float}, {int, float})
    )
