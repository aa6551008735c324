"""A path, folder, glob or URI, as a list of data files."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from urllib.parse import unquote

from pyarrow import fs

from mlbatch.errors import DataError, NoRowsError, UsageError
from mlbatch.sources.table import File
from mlbatch.storage.locations import Location

RUN_MANIFEST = "statistics/mlbatch-run.json"
RUN_FILES = ("per_label.parquet", "slices.parquet", "report.html", "result.json")
STATISTIC_ENDING = ".mlbatch.parquet"
CACHE_ENDING = ".mlbatch-cache"
_WILDCARD = re.compile(r"[*?\[]")


def list_files(path: str) -> list[File]:
    """The files in natural order, less hidden ones, writers' markers and mlbatch's own output."""
    location = Location.parse(path)
    kind = location.info().type
    if kind == fs.FileType.File:
        base, files = location.parent, [file_at(location)]
    elif kind == fs.FileType.Directory:
        base, files = location, _without_own_output(list(_walk(location)))
    elif kind == fs.FileType.Unknown:
        raise UsageError(f"{location} is a pipe or a device, which cannot be read twice. Save it to a file first.")
    else:
        base, files = _expand_glob(location)
    _refuse_managed_tables(base, files)
    if not files:
        raise NoRowsError(f"{location} holds no data files.")
    if not base.root:
        _refuse_linked_twice(files)
    files.sort(key=lambda file: _natural(file.name))
    return [
        replace(file, keys=keys) if (keys := _hive_keys(file.place.path[len(base.path) :])) else file for file in files
    ]


def file_at(location: Location, info: fs.FileInfo | None = None) -> File:
    if not location.root:
        version = location.version()
        return File(location.path, int(version.partition(":")[0]), location, version=version)
    info = info or location.info()
    modified = (info.mtime_ns or 0) // 10**9
    # Size and time tell a replaced object, unless it is replaced in the second in which it was written.
    fresh = abs(time.time() - modified) < 3
    return File(str(location), info.size, location, modified, location.version() if fresh else None)


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or (name.startswith("_") and "=" not in name) or name.endswith(("_$folder$", ".crc"))


def _walk(folder: Location) -> Iterator[File]:
    if folder.root:
        for info in folder.children(recursive=True):
            parts = info.path[len(folder.path) + 1 :].split("/")
            _refuse_log_folders(folder, parts)
            if info.is_file and not any(map(_is_hidden, parts)):
                yield file_at(replace(folder, path=info.path), info)
        return
    # PyArrow's listing drops a broken link without a word.
    for entry in list(os.scandir(folder.path)):
        _refuse_log_folders(folder, [entry.name])
        if _is_hidden(entry.name):
            continue
        if not entry.is_dir():
            yield file_at(Location(entry.path))
        elif not entry.is_symlink() or not f"{os.path.realpath(folder.path)}/".startswith(
            f"{os.path.realpath(entry)}/"
        ):
            yield from _walk(Location(entry.path))


def _expand_glob(pattern: Location) -> tuple[Location, list[File]]:
    if not _WILDCARD.search(pattern.path):
        raise UsageError(f"{pattern} does not exist.")
    base, parts = pattern, list[str]()
    while _WILDCARD.search(base.path):
        base, parts = base.parent, [base.name, *parts]
    files = {file.name: file for file in _matches(base, parts)}
    if not files:
        raise UsageError(f"No file matches {pattern}.")
    return base, _without_own_output(list(files.values()))


def _matches(folder: Location, parts: list[str]) -> Iterator[File]:
    if not parts:
        yield from _walk(folder)
        return
    if parts[0] == "**":
        yield from _matches(folder, parts[1:])
    for info in folder.children():
        child = replace(folder, path=info.path)
        if not fnmatchcase(child.name, parts[0]) or (_is_hidden(child.name) and _WILDCARD.match(parts[0])):
            continue
        if not info.is_file:
            yield from _matches(child, parts if parts[0] == "**" else parts[1:])
        elif len(parts) == 1:
            yield file_at(child, info)


def _without_own_output(files: list[File]) -> list[File]:
    def is_own(location: Location) -> bool:
        if location.path.endswith((STATISTIC_ENDING, CACHE_ENDING, RUN_MANIFEST)):
            return True
        return location.name in RUN_FILES and (location.parent / RUN_MANIFEST).exists()

    return [file for file in files if not is_own(file.place)]


def _refuse_linked_twice(files: list[File]) -> None:
    """A link such as `latest -> day=3` would count that day's rows twice."""
    reached: dict[str, str] = {}
    for folder in sorted({os.path.dirname(file.name) for file in files}):
        if (other := reached.setdefault(os.path.realpath(folder), folder)) != folder:
            raise DataError(f"{other} and {folder} are one folder, through a link. Give a glob that matches only one.")


def _refuse_log_folders(folder: Location, names: list[str]) -> None:
    if "_delta_log" in names:
        _refuse(folder, "a Delta table", "Give the table's own folder, with --input-format delta.")
    if ".hoodie" in names:
        _refuse(folder, "a Hudi table")


def _refuse_managed_tables(base: Location, files: list[File]) -> None:
    if any(file.name.endswith(".metadata.json") and file.place.parent.name == "metadata" for file in files):
        _refuse(base, "an Iceberg table")
    seen: set[Location] = set()
    # The marker may lie in any parent. Those below `base` were looked at on the way down, unless a glob led there.
    for folder in {base, *(file.place.parent for file in files[:1] + files[-1:])}:
        while folder.path.strip("/") and folder not in seen:
            seen.add(folder)
            with suppress(OSError):  # A parent that we may not list is no table of ours.
                _refuse_log_folders(folder, [name for name in ("_delta_log", ".hoodie") if (folder / name).exists()])
                if any(info.path.endswith(".metadata.json") for info in (folder / "metadata").children()):
                    _refuse(folder, "an Iceberg table")
            folder = folder.parent


def _refuse(folder: Location, what: str, way_out: str = "Export its current rows to plain Parquet first.") -> None:
    raise DataError(f"{folder} holds {what}, whose files keep replaced and deleted rows. {way_out}")


def _hive_keys(path: str) -> dict[str, str | None]:
    pairs = (part.partition("=") for part in path.split("/")[:-1])
    return {
        unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for key, equals, value in pairs
        if equals and key
    }


def keys_above(file: File) -> dict[str, str | None]:
    """Hive keys in the part of the path that the user typed, as in `dump/day=3`."""
    every = _hive_keys(file.location.path) if file.location else {}
    return {key: value for key, value in every.items() if key not in file.keys}


def _natural(name: str) -> tuple[list[str | int], str]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", name))], name
