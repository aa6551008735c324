"""A path, folder, glob or URI, as a list of data files."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from urllib.parse import unquote

from pyarrow import fs

from mlbatch.errors import DataError, NoRowsError, UsageError
from mlbatch.sources.managed import MARKERS, committed_files, refuse_tables
from mlbatch.sources.table import File
from mlbatch.storage.locations import Location

RUN_MANIFEST = "statistics/mlbatch-run.json"
RUN_FILES = ("per_label.parquet", "slices.parquet", "report.html", "result.json")
STATISTIC_ENDING = ".mlbatch.parquet"
CACHE_ENDING = ".mlbatch-cache"
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_WILDCARD = re.compile(r"[*?\[]")


@dataclass(frozen=True)
class Listing:
    base: Location  # The deepest folder that the user named.
    files: list[File]


def list_files(path: str) -> Listing:
    """The files in natural order, less hidden ones, writers' markers and mlbatch's own output."""
    location, walker = Location.parse(path), _Walker()
    kind = location.info().type
    if kind == fs.FileType.File:
        base, files = location.parent, [file_at(location)]
    elif kind == fs.FileType.Directory:
        base, files = location, _without_own_output(list(walker.walk(location)))
    elif kind == fs.FileType.Unknown:
        raise UsageError(f"{location} is a pipe or a device, which cannot be read twice. Save it to a file first.")
    else:
        base, files = walker.expand(location)
    if kind == fs.FileType.File:  # A file that the user names is data, unless it lies in a table with old rows.
        refuse_tables(base, files, walker.markers)
    else:
        files = committed_files(base, files, walker.markers, is_whole_folder=kind == fs.FileType.Directory)
    if not files:
        raise NoRowsError(f"{location} holds no data files.")
    files.sort(key=lambda file: _natural(file.name))
    return Listing(base, [_with_keys(file, base) for file in files])


def file_at(location: Location, info: fs.FileInfo | None = None) -> File:
    if not location.root:
        if os.path.islink(location.path) and not os.path.exists(location.path):
            raise UsageError(f"{location} is a broken link. Restore what it leads to, or remove it.")
        version = location.version()
        return File(location.path, int(version.partition(":")[0]), location, version=version)
    info = info or location.info()
    if not info.is_file:
        raise location.not_found()
    modified = (info.mtime_ns or 0) // 10**9
    # Size and time tell a replaced object, unless it is replaced in the second in which it was written.
    fresh = abs(time.time() - modified) < 3
    return File(
        name=str(location),
        size=info.size,
        location=location,
        modified=modified,
        version=location.version() if fresh else None,
    )


def _is_hidden(name: str, is_file: bool) -> bool:
    if is_file and name.endswith(("_$folder$", ".crc")):
        return True
    return name.startswith((".", "~$")) or (name.startswith("_") and "=" not in name)


@dataclass
class _Walker:
    markers: set[Location] = field(default_factory=set)  # The tables' logs that lay on the way.

    def walk(self, folder: Location) -> Iterator[File]:
        if folder.root:
            yield from self._walk_remote(folder)
            return
        for child, info in self._children(folder):
            if _is_hidden(child.name, info.is_file):
                continue
            if info.type != fs.FileType.Directory:
                yield file_at(child)  # This raises for a broken link.
            elif not _leads_back(child):
                yield from self.walk(child)

    def _walk_remote(self, folder: Location) -> Iterator[File]:
        for info in folder.children(recursive=True):
            *folders, name = parts = info.path[len(folder.path) + 1 :].split("/")
            for depth, part in enumerate(parts):
                if part in MARKERS:
                    self.markers.add(folder / "/".join(parts[: depth + 1]))
            if (
                not info.is_file
                or _is_hidden(name, is_file=True)
                or any(_is_hidden(part, is_file=False) for part in folders)
            ):
                continue
            if "" in folders:
                raise DataError(f"The key {info.path!r} holds '//', so it cannot be opened. Copy it to a key without.")
            yield file_at(replace(folder, path=info.path), info)

    def _children(self, folder: Location) -> list[tuple[Location, fs.FileInfo]]:
        if folder.root:
            infos = folder.children()
        else:  # PyArrow's listing drops a broken link without a word.
            infos = [fs.FileInfo(entry.path, _type_of(entry)) for entry in list(os.scandir(folder.path))]
        children = [(replace(folder, path=info.path), info) for info in infos]
        self.markers.update(child for child, _ in children if child.name in MARKERS)
        return children

    def expand(self, pattern: Location) -> tuple[Location, list[File]]:
        if not _WILDCARD.search(pattern.path):
            raise UsageError(f"{_what_is_missing(pattern)} does not exist.")
        base, parts = pattern, list[str]()
        while _WILDCARD.search(base.path):
            base, parts = base.parent, [base.name, *parts]
        files = {file.name: file for file in self._matches(base, parts)} if base.is_folder() else {}
        if not files:
            raise UsageError(f"No file matches {pattern}.")
        folders = {file.place.parent for file in files.values()}
        self.markers = {  # The pattern may have passed tables of which it matches nothing.
            marker
            for marker in self.markers
            if any(f"{folder.path}/".startswith(f"{marker.parent.path}/") for folder in folders)
        }
        return base, _without_own_output(list(files.values()))

    def _matches(self, folder: Location, parts: list[str]) -> Iterator[File]:
        if not parts:
            yield from self.walk(folder)
            return
        if parts[0] == "**":
            yield from self._matches(folder, parts[1:])
        for child, info in self._children(folder):
            is_hidden = _is_hidden(child.name, info.is_file) and _WILDCARD.match(parts[0])
            if is_hidden or not fnmatchcase(child.name, parts[0]):
                continue
            if info.type != fs.FileType.Directory:
                if len(parts) == 1 or info.type == fs.FileType.NotFound:
                    yield file_at(child, info)
            elif not _leads_back(child):
                yield from self._matches(child, parts if parts[0] == "**" else parts[1:])


def _what_is_missing(location: Location) -> str:
    if location.is_on_object_store:
        bucket = Location.parse(location.root)
        with suppress(OSError):  # We may have no right to ask.
            if not bucket.exists():
                return f"The bucket {bucket}"
    return str(location)


def _type_of(entry: os.DirEntry[str]) -> fs.FileType:
    if entry.is_dir():
        return fs.FileType.Directory
    return fs.FileType.File if entry.is_file() else fs.FileType.NotFound


def _leads_back(folder: Location) -> bool:
    """Whether this is a link to a folder above it, which would be walked for ever."""
    if folder.root or not os.path.islink(folder.path):
        return False
    return f"{os.path.realpath(folder.parent.path)}/".startswith(f"{os.path.realpath(folder.path)}/")


def _without_own_output(files: list[File]) -> list[File]:
    def is_own(location: Location) -> bool:
        if location.path.endswith((STATISTIC_ENDING, CACHE_ENDING, RUN_MANIFEST)):
            return True
        return location.name in RUN_FILES and (location.parent / RUN_MANIFEST).exists()

    return [file for file in files if not is_own(file.place)]


def _with_keys(file: File, base: Location) -> File:
    keys = hive_keys(file.place.path[len(base.path) :])
    return replace(file, keys=keys) if keys else file


def hive_keys(path: str) -> dict[str, str | None]:
    """The `key=value` folders of a file's path."""
    pairs = (part.partition("=") for part in path.split("/")[:-1])
    return {
        unquote(key): None if value == _HIVE_NULL else unquote(value) for key, equals, value in pairs if equals and key
    }


def _natural(name: str) -> tuple[list[str | int], str]:
    """Sorts part-2 before part-10. The split puts the numbers at the odd places."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", name))], name
