"""Saved runs. The manifest is written after the statistics that it names, so a run is whole or not there."""

import hashlib
import io
import json
import os
from contextlib import suppress
from dataclasses import fields
from typing import Any

import polars as pl

from mlbatch.analysis.run import Run
from mlbatch.errors import DataError, RunError, UsageError, listed
from mlbatch.sources.listing import RUN_FILES, RUN_MANIFEST, STATISTIC_ENDING
from mlbatch.storage.locations import Location
from mlbatch.storage.replacing import replace_files

RUN_FORMAT = 2
_MOST_READS = 100
_DESCRIBED = [field.name for field in fields(Run) if field.name != "statistics"]


def parquet_bytes(frame: pl.DataFrame) -> bytes:
    buffer = io.BytesIO()
    frame.write_parquet(buffer)
    return buffer.getvalue()


def check_destination(folder: Location) -> None:
    if folder.info().is_file:
        raise UsageError(f"{folder} is a file, but a run is saved to a folder. For a file, redirect standard output.")
    existing = folder
    while not existing.root and not existing.exists():
        existing = existing.parent
    if not existing.root and not os.access(existing.path, os.W_OK):
        raise UsageError(f"Cannot write to {existing}, so the run could not be saved.")
    if not (folder / RUN_MANIFEST).exists() and (foreign := [name for name in RUN_FILES if (folder / name).exists()]):
        raise UsageError(f"{folder} has {listed(foreign)}, which mlbatch did not write. Choose another folder.")


def save_run(run: Run, reports: dict[str, bytes], folder: Location) -> None:
    check_destination(folder)
    statistics, files = {}, {}
    for name, frame in run.statistics.items():
        data = parquet_bytes(frame)
        checksum = hashlib.sha256(data).hexdigest()
        statistics[name] = {"file": f"{name}.{checksum[:12]}{STATISTIC_ENDING}", "sha256": checksum}
        files[f"statistics/{statistics[name]['file']}"] = data
    manifest = {"format_version": RUN_FORMAT, "statistics": statistics} | {
        name: getattr(run, name) for name in _DESCRIBED
    }
    files |= {RUN_MANIFEST: json.dumps(manifest, indent=1).encode()} | reports
    earlier = _earlier_statistics(folder)
    (folder / "statistics").make_folder()
    replace_files(folder, files, new_files_like=RUN_MANIFEST)
    for name in earlier - files.keys():
        with suppress(OSError):
            folder.system.delete_file((folder / name).path)


def _earlier_statistics(folder: Location) -> set[str]:
    try:
        names = [entry["file"] for entry in _read_manifest(folder)["statistics"].values()]
    except (FileNotFoundError, DataError, KeyError, TypeError, AttributeError):
        return set()
    return {f"statistics/{name}" for name in names if _is_statistic(name)}


def _is_statistic(name: str) -> bool:
    return name.endswith(STATISTIC_ENDING) and "/" not in name and "\\" not in name


def _read_manifest(folder: Location) -> Any:
    try:
        return json.loads((folder / RUN_MANIFEST).read())
    except ValueError as error:
        raise DataError(f"The saved run {folder} is damaged: {error}.") from None


def _from_format_1(manifest: dict[str, Any]) -> dict[str, Any]:
    """Its slices' macro averages ran over their own labels, and stay as they were saved. It had no checks."""
    audit = {"null_truth": 0, "accepted": []} | manifest["audit"]
    return manifest | {"format_version": 2, "declared_labels": False, "audit": audit}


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
    manifest = _read_manifest(folder)
    try:
        if manifest["format_version"] == 1:
            manifest = _from_format_1(manifest)
        if manifest["format_version"] != RUN_FORMAT:
            raise DataError(
                f"{folder} has format {manifest['format_version']!r}, from a later mlbatch. Upgrade to read it."
            )
        statistics = {}
        for name, entry in manifest["statistics"].items():
            data = (folder / "statistics" / entry["file"]).read() if _is_statistic(entry["file"]) else b""
            if hashlib.sha256(data).hexdigest() != entry["sha256"]:
                raise DataError(f"The saved run {folder} is damaged: {entry['file']} fails its checksum.")
            statistics[name] = pl.read_parquet(data)
        return Run(statistics, **{name: manifest[name] for name in _DESCRIBED})
    except (KeyError, TypeError, AttributeError, FileNotFoundError) as error:
        raise DataError(f"The saved run {folder} is damaged: it lacks {error}.") from None
