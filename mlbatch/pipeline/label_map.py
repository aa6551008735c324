"""Reads --relabel and --label-map."""

import math
import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any

from mlbatch.decode.respelling import Respelling
from mlbatch.errors import UsageError, listed
from mlbatch.pipeline.small_tables import SmallTable
from mlbatch.settings import Settings
from mlbatch.sources.expressions import Expression


def read_respelling(settings: Settings) -> Respelling | None:
    if settings.relabel is None and settings.label_map is None:
        return None
    expression = None if settings.relabel is None else Expression.parse(settings.relabel, "--relabel")
    if expression is not None and {name.lower() for name in expression.columns} != {"label"}:
        raise UsageError("--relabel must use `label` and no column, as in lower(label). Put text in single quotes.")
    mapping = {} if settings.label_map is None else _mapping(_pairs(settings))
    if settings.label_map is not None and not mapping:
        raise UsageError("--label-map has no rows.")
    return Respelling(expression=expression, mapping=mapping)


def _pairs(settings: Settings) -> Iterable[tuple[Any, Any]]:
    if isinstance(settings.label_map, Mapping) and set(settings.label_map) != {"from", "to"}:
        return settings.label_map.items()
    table = SmallTable(settings.label_map, ("from", "to"), settings, "--label-map")
    chunks = list(table.chunks())
    old, new = ([value for chunk in chunks for value in chunk.column(name).to_pylist()] for name in table.columns)
    return zip(_as_written(old), _as_written(new))


def _as_written(values: list[Any]) -> list[Any]:
    """pandas writes ids as 7.0 in a column that also has a blank."""
    are_ids = all(re.fullmatch(r"\d+\.0", str(value)) for value in values if _as_label(value))
    return [_as_label(value).removesuffix(".0") for value in values] if are_ids else values


def _mapping(pairs: Iterable[tuple[Any, Any]]) -> dict[str, str]:
    mapping: dict[str, str] = {}
    for old, new in ((_as_label(old), _as_label(new)) for old, new in pairs):
        if new and not old:
            raise UsageError(f"--label-map has nothing in 'from' beside {new!r}.")
        if mapping.setdefault(old, new) != new:
            raise UsageError(f"--label-map takes {old!r} to both {listed([mapping[old], new])}. Keep one.")
    return {old: new for old, new in sorted(mapping.items()) if old}


def _as_label(value: Any) -> str:
    is_blank = value is None or (isinstance(value, float) and math.isnan(value))
    return "" if is_blank else unicodedata.normalize("NFC", str(value).strip())
