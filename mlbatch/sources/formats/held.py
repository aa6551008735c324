"""Files that can only be loaded whole. A run samples a file before it reads it, and one load serves for both."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from mlbatch.sources.table import File

_MOST_KEPT = 4
T = TypeVar("T")


@dataclass(frozen=True)
class _Loaded:
    file: File
    parts: dict[str, Any]

    def is_of(self, file: File) -> bool:
        """Each listing makes its own locations, so no run gets what an earlier one loaded."""
        return self.file.location is file.location and self.file.version == file.version


_kept: list[_Loaded] = []
_lock = threading.Lock()


def held(file: File, load: Callable[[], T], part: str = "") -> T:
    with _lock:
        loaded = next((each for each in _kept if each.is_of(file)), None)
        if loaded is None:
            loaded = _Loaded(file, {})
            _kept[:] = [*_kept, loaded][-_MOST_KEPT:]
    if part not in loaded.parts:
        loaded.parts[part] = load()
    return loaded.parts[part]


def release(file: File) -> None:
    """For a reader that has come to the file's end."""
    with _lock:
        _kept[:] = [each for each in _kept if not each.is_of(file)]
