"""Opens a saved run, through its manifest alone."""

import hashlib
import json
from typing import Any

import polars as pl

from mlbatch.errors import DataError, RunError, UsageError
from mlbatch.runs.label_set import LabelSet
from mlbatch.runs.manifest import RUN_FORMAT, Manifest, implied_gaps, run_from
from mlbatch.runs.migrations import EARLIER_FORMATS, migrated
from mlbatch.runs.run import Run, Slices
from mlbatch.sources.listing import RUN_MANIFEST, STATISTIC_ENDING
from mlbatch.stats.parts import FilePart, HeldPart, Part, SliceFrames
from mlbatch.stats.schema import Frames
from mlbatch.storage.locations import Location
from mlbatch.storage.scratch import ScratchFolder

_MOST_READS = 100
_Entry = dict[str, Any]


def is_statistic(name: str) -> bool:
    return name.endswith(STATISTIC_ENDING) and "/" not in name and "\\" not in name


def read_manifest(folder: Location) -> Manifest:
    try:
        return json.loads((folder / RUN_MANIFEST).read())
    except ValueError as error:
        raise DataError(f"The saved run {folder} is damaged: {error}.") from None


def load_run(folder: Location) -> Run:
    """A job that saves over the run meanwhile removes the old statistics. Its new manifest is then read instead."""
    folder = folder.parent if folder.name == "result.json" else folder
    if not (folder / RUN_MANIFEST).info().is_file:
        raise UsageError(f"{folder} is not a saved run. 'mlbatch evaluate -o FOLDER' saves one.")
    for _ in range(_MOST_READS):
        version = (folder / RUN_MANIFEST).version()
        try:
            return _read_run(folder)
        except DataError:
            if (folder / RUN_MANIFEST).version() == version:
                raise
    raise RunError(f"{folder} is saved over faster than it can be read. Try again.")


def _read_run(folder: Location) -> Run:
    manifest = read_manifest(folder)
    try:
        if manifest["format_version"] in EARLIER_FORMATS:
            return migrated(manifest, _read_frames(folder, manifest["statistics"]))
        if manifest["format_version"] != RUN_FORMAT:
            raise DataError(
                f"{folder} has format {manifest['format_version']!r}, from a later mlbatch. Upgrade to read it."
            )
        return run_from(
            manifest,
            statistics=_read_frames(folder, manifest["statistics"]),
            labels=_read_labels(folder, manifest["labels"]),
            slices=tuple(_read_slices(folder, entry, manifest) for entry in manifest["slices"]),
        )
    except (KeyError, IndexError, TypeError, ValueError, AttributeError, FileNotFoundError) as error:
        raise DataError(f"The saved run {folder} is damaged: it lacks {error}.") from None


def _checked_bytes(folder: Location, entry: _Entry) -> bytes:
    data = (folder / "statistics" / entry["file"]).read() if is_statistic(entry["file"]) else b""
    if hashlib.sha256(data).hexdigest() != entry["sha256"]:
        raise DataError(f"The saved run {folder} is damaged: {entry['file']} fails its checksum.")
    return data


def _read_frames(folder: Location, entries: dict[str, _Entry]) -> Frames:
    return {name: pl.read_parquet(_checked_bytes(folder, entry)) for name, entry in entries.items()}


def _read_labels(folder: Location, entry: _Entry) -> LabelSet:
    if "labels" not in entry:
        return LabelSet(int(entry["count"]))
    return LabelSet.of(pl.read_parquet(_checked_bytes(folder, entry["labels"]))["label"])


def _read_slices(folder: Location, entry: _Entry, manifest: Manifest) -> Slices:
    first = entry["parts"][0]
    parts: list[Part]
    if len(entry["parts"]) == 1:
        folders, parts = [], [HeldPart(SliceFrames.from_texts(_read_frames(folder, first["statistics"])))]
    else:  # They are read later, and by then a job may have saved over the run. So they are read from a copy.
        folders = [ScratchFolder(None)]
        parts = [_copied_part(folder, part, folders[0].location) for part in entry["parts"]]
    return Slices(
        columns=tuple(entry["columns"]),
        kinds=tuple(entry["kinds"]),
        statistics=frozenset(first["statistics"]),
        parts=tuple(parts),
        gaps=pl.read_parquet(_checked_bytes(folder, entry["gaps"])) if "gaps" in entry else implied_gaps(manifest),
        folders=tuple(folders),
    )


def _copied_part(folder: Location, entry: _Entry, copies: Location) -> FilePart:
    files = {}
    for name, stored in entry["statistics"].items():
        data = _checked_bytes(folder, stored)
        files[name] = copies / stored["file"]
        files[name].put(data)
    return FilePart(files, range(*entry["shards"]), entry["counters"])
