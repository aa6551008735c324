"""Nested fields, named like `response.choices.0.message`. Text on the way is read as JSON."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from mlbatch.arrays import is_text, null_mask, offsets_of, plain, text_array, to_arrow, to_numpy, to_polars
from mlbatch.sources.projection import spelt_as

# One fenced block, with or without words around it.
FENCED = r"(?s)^[^`]*```(?:[a-zA-Z]\w*\s)?\s*(.*?)\s*```[^`]*$"


class NoSuchField(Exception):
    """The column's type has no such field."""


@dataclass(frozen=True)
class Found:
    values: pa.Array
    # Where a step went into text: that text in the rows where it held no such field or no JSON, and else null.
    dead_ends: pl.Series | None = None


def split_path(name: str, columns: Sequence[str]) -> tuple[str, tuple[str, ...]] | None:
    """The longest start of the name that is a column, and the steps from there."""
    parts = name.split(".")
    for length in range(len(parts) - 1, 0, -1):
        if (root := spelt_as(".".join(parts[:length]), columns)) is not None:
            return root, tuple(parts[length:])
    return None


def is_place(step: str) -> bool:
    return step.isascii() and step.isdigit() and len(step) < 10


def follow(array: pa.Array, steps: Sequence[str]) -> Found:
    dead_ends = None
    for step in steps:
        array = plain(array)
        if is_text(array.type):
            texts = to_polars(array).cast(pl.String)
            values = _in_json(texts, step)
            ended = pl.select(pl.when(values.is_null()).then(texts)).to_series()
            array, dead_ends = values.to_arrow(), ended if dead_ends is None else dead_ends.fill_null(ended)
            array = array.cast(pa.large_string())
        else:
            array = _step_into(array, step)
    return Found(array, dead_ends)


def _step_into(array: pa.Array, step: str) -> pa.Array:
    kind = array.type
    if pa.types.is_null(kind):
        return array
    if pa.types.is_struct(kind) and (name := spelt_as(step, kind.names)) is not None:
        return array.flatten()[kind.names.index(name)]  # Flattening carries the struct's own nulls along.
    if pa.types.is_map(kind) and (is_text(kind.key_type) or is_place(step)):
        return pc.map_lookup(array, text_array([step]).cast(kind.key_type)[0], "first")
    if pa.types.is_nested(kind) and not pa.types.is_struct(kind) and not pa.types.is_map(kind):
        return _item_at(array, int(step)) if is_place(step) else _in_each_item(array, step)
    raise NoSuchField(step)


def _lengths(lists: pa.Array) -> np.ndarray:
    lengths, nulls = to_numpy(pc.list_value_length(lists)), null_mask(lists)
    return lengths if nulls is None else np.where(nulls, 0, lengths)


def _item_at(lists: pa.Array, place: int) -> pa.Array:
    """Null where a list is too short."""
    lengths = _lengths(lists)
    indices = to_arrow(offsets_of(lengths)[:-1] + place)
    return lists.flatten().take(pc.if_else(to_arrow(lengths > place), indices, pa.nulls(len(lists), pa.int64())))


def _in_each_item(lists: pa.Array, step: str) -> pa.Array:
    """A list of that field. Where the field is itself a list, they are joined, and an item that lacks it adds none."""
    items = plain(lists.flatten())
    if is_text(items.type):
        raise NoSuchField(step)
    offsets, fields = offsets_of(_lengths(lists)), _step_into(items, step)
    if pa.types.is_list(fields.type) or pa.types.is_large_list(fields.type):
        offsets, fields = offsets_of(_lengths(fields))[offsets], fields.flatten()
    return pa.LargeListArray.from_arrays(to_arrow(offsets), fields, mask=lists.is_null() if lists.null_count else None)


def without_fence(texts: pl.Series) -> pl.Series:
    """A text that starts as JSON may hold a fence inside one of its strings."""
    if not texts.str.contains("```", literal=True).any():
        return texts
    return texts.zip_with(texts.str.contains(r'^\s*[\[{"]'), texts.str.replace(FENCED, "$1"))


def _in_json(texts: pl.Series, step: str) -> pl.Series:
    """A string comes back as its text, and anything else as JSON."""
    texts = without_fence(texts)
    by_name = texts.str.json_path_match(f"$[{json.dumps(step, ensure_ascii=False)}]")
    is_list = texts.str.contains(r"^\s*\[").fill_null(False)
    if not is_list.any():
        return by_name
    if is_place(step):
        return texts.str.json_path_match(f"$[{int(step)}]").zip_with(is_list, by_name)
    # Polars' paths give only their first match.
    fields = pl.Series([_in_each_json_item(text, step) for text in texts.filter(is_list)], dtype=pl.String)
    return by_name.scatter(is_list.arg_true(), fields)


def _in_each_json_item(text: str, step: str) -> str | None:
    """As `_in_each_item` does it. None if the text is no list of objects."""
    try:
        fields = [item.get(step) for item in json.loads(text)]
    except (ValueError, AttributeError, RecursionError):
        return None
    if any(isinstance(field, list) for field in fields) or not any(field is not None for field in fields):
        lists = (field if isinstance(field, list) else [field] for field in fields if field is not None)
        fields = [item for each in lists for item in each]
    return json.dumps(fields)


def are_json(texts: pl.Series) -> pl.Series:
    texts = without_fence(texts)
    return texts.str.json_path_match("$").is_not_null() | (texts.str.strip_chars() == "null")
