"""`--cache`: statistics, kept under a digest of all that they depend on."""

import hashlib
import io
import json
import zipfile
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from mlbatch.align.audit import Audit
from mlbatch.align.repeats import IdOrder
from mlbatch.pipeline.partial import Partial
from mlbatch.sources.listing import CACHE_ENDING
from mlbatch.sources.table import File
from mlbatch.stats.schema import Frames
from mlbatch.storage.locations import Location
from mlbatch.version import build_id

_DIGEST_BYTES = 32


@dataclass(frozen=True)
class Cache:
    """An entry is a zip of Arrow files behind a checksum, written whole or not at all. So jobs can share a folder.

    The first entry under a key serves every job that needs no other statistics. Any other job gets one beside it.
    """

    folder: Location
    fingerprint: str  # Of all that the statistics depend on, but for which of them are counted.
    needed: Mapping[str, str]  # By a statistic's path in an entry: its declaration.

    def key(self, files: Sequence[File], *more: object) -> str:
        versions = [(file.name, file.version, file.keys, file.edits) for file in files]
        return digest((build_id(), self.fingerprint, versions, more))

    def _beside(self, key: str) -> str:
        return digest((key, sorted(self.needed.items())))

    def get(self, key: str) -> Partial | None:
        for name in (key, self._beside(key)):
            if (entry := self._open(name)) is None:
                return None
            rest = json.loads(entry.read("rest"))
            if self.needed.items() <= rest["statistics"].items():
                return self._partial(entry, rest, name)
        return None

    def _open(self, key: str) -> zipfile.ZipFile | None:
        data = (self.folder / f"{key}{CACHE_ENDING}").read_if_there()
        if data is None or data[:_DIGEST_BYTES] != _checksum(key, data[_DIGEST_BYTES:]):
            return None
        return zipfile.ZipFile(io.BytesIO(data[_DIGEST_BYTES:]))

    def _partial(self, entry: zipfile.ZipFile, rest: dict[str, Any], own_name: str) -> Partial:
        statistics: dict[int, Frames] = {}
        for path in self.needed.keys() & entry.namelist():
            by, _, name = path.partition("/")
            statistics.setdefault(int(by), {})[name] = pl.read_ipc(entry.read(path))
        order = IdOrder([(folder, first, last) for folder, first, last in rest["spans"]], rest["rising"])
        return Partial(
            statistics=statistics,
            gaps={by: pl.read_ipc(entry.read(f"gaps/{by}")) for by in rest["gaps"]},
            audit=Audit(Counter(rest["counts"]), rest["examples"]),
            id_order=order,
            entries={own_name, *rest["entries"]},
        )

    def put(self, key: str, partial: Partial) -> Partial:
        """Returns the partial with this entry among those that it used."""
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as entry:
            rest = vars(partial.audit) | vars(partial.id_order)
            rest |= {"statistics": self.needed, "gaps": list(partial.gaps), "entries": sorted(partial.entries)}
            entry.writestr("rest", json.dumps(rest))
            for by, frames in partial.statistics.items():
                for name, frame in frames.items():
                    entry.writestr(path_in_entry(by, name), _as_bytes(frame))
            for by, frame in partial.gaps.items():
                entry.writestr(f"gaps/{by}", _as_bytes(frame))
        name = key if self._open(key) is None else self._beside(key)
        (self.folder / f"{name}{CACHE_ENDING}").write(_checksum(name, buffer.getvalue()) + buffer.getvalue())
        return replace(partial, entries=partial.entries | {name})

    def marked(self) -> Location:
        """A file for the workers to look for. An object store has no folder that they could."""
        marker = self.folder / f"marker{CACHE_ENDING}"
        if not marker.exists():
            marker.write(b"")
        return marker


def _as_bytes(frame: pl.DataFrame) -> bytes:
    return frame.write_ipc(None, compression="lz4").getvalue()


def path_in_entry(by: int, statistic: str) -> str:
    return f"{by}/{statistic}"


def digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode(errors="backslashreplace")).hexdigest()


def _checksum(key: str, data: bytes) -> bytes:
    return hashlib.sha256(key.encode() + data).digest()
