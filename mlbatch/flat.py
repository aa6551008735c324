"""A result as one dict of numbers, for experiment trackers.

MLflow takes keys of up to 250 letters, digits, spaces and `_-./`, and may use one as a file's path. So each kind of key
has a fixed number of parts, and a name that is not plain gets a digest, which keeps it apart from every other.
"""

import hashlib
import re
from collections.abc import Iterator
from typing import Any

from mlbatch.errors import UsageError

_PLAIN = re.compile(r"\w+(?:[ .-]\w+)*")  # It never has two marks in a row, which leaves those free for us.
_LONGEST_PART = 64  # Bytes. Three parts and the longest prefix fit in a key.
_LONGEST_PREFIX = 32


def flattened(document: dict[str, Any], prefix: str) -> dict[str, float]:
    if len(prefix) > _LONGEST_PREFIX or not re.fullmatch(r"(\w[\w. -]*/)*(\w[\w. -]*)?", prefix, re.ASCII):
        raise UsageError(f"A prefix is up to {_LONGEST_PREFIX} letters, digits and marks, like 'val/' or 'val_'.")
    return {prefix + key: float(value) for key, value in _entries(document) if value is not None}


def _entries(document: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    yield from _of_group(document, "")
    for entry in document["slices"]:
        yield from _of_group(entry, f"by/{_part(*entry['by'])}/{_part(*entry['by'].values())}/")
    for row in document["per_label"]:
        start = f"per-label/{_part(row['label'])}/"
        yield from ((start + name, value) for name, value in row.items() if name != "label")


def _of_group(entry: dict[str, Any], start: str) -> Iterator[tuple[str, Any]]:
    yield f"{start}rows", entry["rows"]
    for name, value in entry["metrics"].items():
        # A metric of the user's own may be spelt as another one's k is here.
        key = start + (f"{name}--own" if re.search(r"_at_\d+$", name) else name.replace("@", "_at_"))
        yield key, value
        yield from zip((f"{key}_lower", f"{key}_upper"), entry["intervals"].get(name) or ())


def _part(*values: Any) -> str:
    """Of one value, or of those of a cross."""
    text = " - ".join("--null" if value is None else str(value) for value in values)
    if len(text.encode()) <= _LONGEST_PART and all(value is None or _is_plain(value) for value in values):
        return text
    readable = re.sub(r"\W+", "_", text).encode()[: _LONGEST_PART - 14].decode(errors="ignore")
    return f"{readable}--{hashlib.sha256(repr(values).encode()).hexdigest()[:12]}"


def _is_plain(value: Any) -> bool:
    return _PLAIN.fullmatch(str(value)) is not None
