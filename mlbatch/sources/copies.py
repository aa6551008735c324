"""Files that would count the same rows twice: links, backups and copies."""

import os
import re

from mlbatch.errors import DataError
from mlbatch.sources.formats.streams import COMPRESSIONS
from mlbatch.sources.table import File

_WAY_OUT = "Remove one, or give a glob that matches only the files to evaluate."
_COPY_FOLDERS = ("backup", "backups", "bak", "old", "copy")
# What file managers, browsers and people add to the name of a copy.
_COPY_MARK = re.compile(
    r"^copy of |~$| ?\(\d+\)(?=\.|$)|[ ._-]+\(?(?:copy|backup|bak|old|orig)\)?(?: ?\(?\d+\)?)?(?=\.|$)",
    re.IGNORECASE,
)
_COMPRESSION = re.compile(rf"\.(?:{'|'.join(COMPRESSIONS)})$", re.IGNORECASE)


def refuse_copies(base: str, files: list[File]) -> None:
    """`base` is the folder that all the files lie in. Hard links and equal bytes prove nothing, and pass."""
    if len(files) > 1:
        if not files[0].place.root:
            _refuse_links(files)
        _refuse_copied_names(base, files)


def _refuse_links(files: list[File]) -> None:
    """Such as `latest -> day=3`."""
    real_folders = {folder: os.path.realpath(folder) for folder in sorted({os.path.dirname(f.name) for f in files})}
    _refuse_same(real_folders, "folder")
    real_files = {}
    for file in files:
        folder, name = os.path.split(file.name)
        is_link = os.path.islink(file.name)
        real_files[file.name] = os.path.realpath(file.name) if is_link else f"{real_folders[folder]}/{name}"
    _refuse_same(real_files, "file")


def _refuse_same(real_paths: dict[str, str], noun: str) -> None:
    reached: dict[str, str] = {}
    for path, real_path in real_paths.items():
        if (other := reached.setdefault(real_path, path)) != path:
            raise DataError(f"{other} and {path} are one {noun}, through a link. {_WAY_OUT}")


def _refuse_copied_names(base: str, files: list[File]) -> None:
    paths: dict[str, File] = {}  # As they would be once unpacked.
    for file in files:
        first = paths.setdefault(_COMPRESSION.sub("", file.place.path[len(base) :].lstrip("/")), file)
        if first is not file:
            raise _copy_error(file, first)
    originals: dict[str, str] = {}
    for name in {name for path in paths for name in path.split("/")}:
        # A Hive value such as `model=bert_old` is data, unless a backup's ending follows it.
        is_value = "=" in name and not re.search(r"\.(?:bak|backup|orig)$|~$| copy$| \(\d+\)$", name, re.IGNORECASE)
        if name.lower() in _COPY_FOLDERS:
            originals[name] = ""
        elif not is_value and (original := _COPY_MARK.sub("", name)) != name:
            originals[name] = original
    if not originals:
        return
    for path, file in paths.items():
        parts = path.split("/")
        for place, name in enumerate(parts):
            if name not in originals:
                continue
            original = "/".join(filter(None, [*parts[:place], originals[name], *parts[place + 1 :]]))
            if twin := paths.get(original):
                raise _copy_error(file, twin)


def _copy_error(copy: File, original: File) -> DataError:
    return DataError(f"{copy.name} seems to be a copy of {original.name}, and would count its rows twice. {_WAY_OUT}")
