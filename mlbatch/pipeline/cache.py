"""`--cache`: counts, kept under a digest of all that they depend on."""

import hashlib
import io
import json
import zipfile
from collections import Counter
from dataclasses import dataclass

import polars as pl

from mlbatch.align.audit import Audit
from mlbatch.align.repeats import IdOrder
from mlbatch.pipeline.counts import Counts
from mlbatch.sources.listing import CACHE_ENDING
from mlbatch.sources.table import File
from mlbatch.storage.locations import Location
from mlbatch.version import build_id

_DIGEST_BYTES = 32


@dataclass(frozen=True)
class Cache:
    """An entry is a zip of Arrow files behind a checksum, written whole or not at all. So jobs can share a folder."""

    folder: Location
    fingerprint: str

    def key(self, files: list[File], *more: object) -> str:
        versions = [(file.name, file.version, file.keys) for file in files]
        return hashlib.sha256(repr((build_id(), self.fingerprint, versions, more)).encode()).hexdigest()

    def get(self, key: str) -> Counts | None:
        try:
            data = (self.folder / f"{key}{CACHE_ENDING}").read()
        except FileNotFoundError:
            return None
        if data[:_DIGEST_BYTES] != _checksum(key, data[_DIGEST_BYTES:]):
            return None
        with zipfile.ZipFile(io.BytesIO(data[_DIGEST_BYTES:])) as entry:
            rest = json.loads(entry.read("rest"))
            statistics = {name: pl.read_ipc(entry.read(name)) for name in entry.namelist() if name != "rest"}
        order = IdOrder([(folder, first, last) for folder, first, last in rest["spans"]], rest["rising"])
        return Counts(statistics, Audit(Counter(rest["counts"]), rest["examples"]), order)

    def put(self, key: str, counts: Counts) -> None:
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as entry:
            entry.writestr("rest", json.dumps(vars(counts.audit) | vars(counts.id_order)))
            for name, frame in counts.statistics.items():
                entry.writestr(name, frame.write_ipc(None, compression="lz4").getvalue())
        (self.folder / f"{key}{CACHE_ENDING}").write(_checksum(key, buffer.getvalue()) + buffer.getvalue())


def _checksum(key: str, data: bytes) -> bytes:
    return hashlib.sha256(key.encode() + data).digest()
