"""Saves a run. The manifest is written after the statistics that it names, so a run is whole or not there."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import polars as pl

from mlbatch.errors import DataError, UsageError, listed
from mlbatch.metrics.view import Groups
from mlbatch.runs.loading import is_statistic, read_manifest
from mlbatch.runs.manifest import described
from mlbatch.runs.run import Run, Slices
from mlbatch.runs.stored_metrics import StoredFigures, figures_to_store, needs_storing
from mlbatch.sources.listing import RUN_FILES, RUN_MANIFEST, STATISTIC_ENDING
from mlbatch.stats.parts import Part, SliceFrames, parquet_bytes
from mlbatch.storage.locations import Location
from mlbatch.storage.replacing import replace_files

_Files = Iterator[tuple[str, Iterable[bytes]]]


def check_writable(folder: Location) -> None:
    if folder.info().is_file:
        raise UsageError(f"{folder} is a file, but a run is saved to a folder. For a file, redirect standard output.")
    folder.check_writable("-o")


def check_destination(folder: Location) -> None:
    check_writable(folder)
    if not (folder / RUN_MANIFEST).exists() and (foreign := [name for name in RUN_FILES if (folder / name).exists()]):
        raise UsageError(f"{folder} has {listed(foreign)}, which mlbatch did not write. Choose another folder.")


def save_run(run: Run, reports: Mapping[str, Iterable[bytes]], folder: Location) -> None:
    check_destination(folder)
    earlier, writer = _earlier_statistics(folder), _Writer(run)
    (folder / "statistics").make_folder()
    replace_files(folder, writer.files(reports), new_files_like=RUN_MANIFEST)
    for name in earlier - writer.written:
        with suppress(OSError):
            folder.system.delete_file((folder / "statistics" / name).path)


class _Writer:
    """Makes the files one at a time, so that only one part is ever in memory."""

    def __init__(self, run: Run) -> None:
        figures = [StoredFigures(metric.name, metric.version) for metric in run.metrics if needs_storing(metric)]
        self._run = replace(run, declarations=run.declarations | {each.name: each.declaration for each in figures})
        self.written: set[str] = set()

    def files(self, reports: Mapping[str, Iterable[bytes]]) -> _Files:
        run = self._run
        manifest: dict[str, Any] = described(run) | {
            "statistics": {},
            "labels": {"count": len(run.labels)},
            "slices": [],
        }
        figures = figures_to_store(run.metrics, Groups(run.basis, run.statistics), with_intervals=bool(run.ci_level))
        yield from self._frames(run.statistics | figures, entries=manifest["statistics"])
        if run.labels.listed is not None:
            yield from self._frames({"labels": run.labels.listed.to_frame()}, entries=manifest["labels"])
        for slices in run.slices:
            manifest["slices"].append({"columns": slices.columns, "kinds": slices.kinds, "parts": []})
            if slices.gaps is not None:
                yield from self._frames({"gaps": slices.gaps}, entries=manifest["slices"][-1])
            for part in slices.parts:
                content = self._content(slices, part)
                entry: dict[str, Any] = {"shards": [part.shards.start, part.shards.stop], "counters": content.counters}
                yield from self._frames(content.with_texts(), entries=entry.setdefault("statistics", {}))
                manifest["slices"][-1]["parts"].append(entry)
        yield RUN_MANIFEST, [json.dumps(manifest, indent=1).encode()]
        yield from reports.items()

    def _content(self, slices: Slices, part: Part) -> SliceFrames:
        run, content = self._run, part.load()
        frames = {name: frame for name, frame in content.frames.items() if name in slices.statistics}
        metrics, groups = list(filter(slices.allows, run.metrics)), Groups(run.basis, frames, content.slices)
        return replace(content, frames=frames | figures_to_store(metrics, groups, with_intervals=bool(run.ci_level)))

    def _frames(self, frames: Mapping[str, pl.DataFrame], entries: dict[str, Any]) -> _Files:
        """A file is named by its content, so it never replaces one that the old manifest still needs."""
        for name, frame in frames.items():
            data = parquet_bytes(frame)
            checksum = hashlib.sha256(data).hexdigest()
            file = f"{name}.{checksum[:12]}{STATISTIC_ENDING}"
            entries[name] = {"file": file, "sha256": checksum}
            if file not in self.written:
                self.written.add(file)
                yield f"statistics/{file}", [data]


def _earlier_statistics(folder: Location) -> set[str]:
    try:
        return {name for name in _files_named_in(read_manifest(folder)) if is_statistic(name)}
    except (FileNotFoundError, DataError):
        return set()


def _files_named_in(entry: Any) -> Iterator[str]:
    """In a manifest of any format."""
    if isinstance(entry, dict) and isinstance(entry.get("file"), str) and "sha256" in entry:
        yield entry["file"]
    elif isinstance(entry, dict | list):
        for inner in entry.values() if isinstance(entry, dict) else entry:
            yield from _files_named_in(inner)
