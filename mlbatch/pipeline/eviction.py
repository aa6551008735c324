"""Drops the cache's entries that have gone unused. An entry's time of modification stands for its last use."""

import os
import re
import time
from collections.abc import Collection, Sequence
from contextlib import suppress

from mlbatch.engine.graph import Engine
from mlbatch.sources.listing import CACHE_ENDING
from mlbatch.sources.partitions import pack
from mlbatch.storage.locations import Location

_DAY = 86_400
# An object store renews a time only by writing the object again. So it is renewed once this share of its life has
# passed, and an entry lives that much longer.
_SLACK = 0.1
_ENTRY = re.compile(rf"\.?(?P<name>[0-9a-f]{{64}}){re.escape(CACHE_ENDING)}(?:\.[0-9a-f]+\.draft)?")
_FILES_A_TASK = 64


def evict(folder: Location, *, used: Collection[str], days: float, engine: Engine) -> None:
    """The run has its result, so it does not fail for a cache that it may not list or change."""
    renew, drop, now = [], [], time.time()
    with suppress(OSError):
        for info in folder.children():
            if not info.is_file or not (entry := _ENTRY.fullmatch(info.base_name)):
                continue
            lives_passed = (now - info.mtime_ns / 1e9) / (days * _DAY)
            is_used = entry["name"] in used and info.base_name.endswith(CACHE_ENDING)
            if is_used and lives_passed > _SLACK:
                renew.append(folder / info.base_name)
            elif not is_used and lives_passed > 1 + _SLACK:
                drop.append(folder / info.base_name)
    for task, files in ((_renew, renew), (_drop, drop)):
        engine.map("Tidying the cache", task, pack(((file, 1) for file in files), _FILES_A_TASK), None)


def _renew(_: None, files: Sequence[Location]) -> None:
    for file in files:
        with suppress(OSError):
            if file.root:
                file.write(file.read())
            else:
                os.utime(file.path)


def _drop(_: None, files: Sequence[Location]) -> None:
    for file in files:
        with suppress(OSError):
            file.system.delete_file(file.path)
