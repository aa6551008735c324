"""The shuffle: each task writes ordered arrays to one scratch file, and each reducer reads a range of every file."""

import atexit
import errno
import os
import shutil
import tempfile
import uuid
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from mlbatch.arrays import Array
from mlbatch.errors import RunError
from mlbatch.storage.locations import Location

SCRATCH_PREFIX = ".mlbatch-scratch-"
Ranges = Mapping[str, tuple[int, int]]


@dataclass(frozen=True)
class Spill:
    location: Location | pa.Buffer  # A task that will read it back itself may keep it in memory.
    arrays: dict[str, tuple[int, np.dtype]]  # Each array's first byte and type.

    def open(self) -> pa.NativeFile:
        return self.location.open() if isinstance(self.location, Location) else pa.BufferReader(self.location)


class ScratchFolder:
    """A new folder that only this user can read. It goes with the last reference to it, if not before."""

    def __init__(self, parent: str | None) -> None:
        base = Location.parse(parent or tempfile.gettempdir())
        base.check_writable("--scratch")
        if base.root:
            self.location = base / f"{SCRATCH_PREFIX}{uuid.uuid4().hex}"
            self.location.make_folder()
        else:
            base.make_folder()
            self.location = Location(tempfile.mkdtemp(prefix=SCRATCH_PREFIX, dir=base.path))
        self.remove = weakref.finalize(self, _remove, self.location, os.getpid())
        if base.root:
            atexit.register(self.remove)  # Ahead of PyArrow's own handler, which shuts its S3 client down.


def _remove(folder: Location, owner: int) -> None:
    if os.getpid() != owner:  # A forked child ends while its parent still needs the folder.
        return
    if folder.root:
        with suppress(OSError):
            folder.remove_folder()
        return
    # A cancelled task on a cluster may still drop a file in; after the rename it has nowhere to write.
    with suppress(OSError):
        folder = Location(shutil.move(folder.path, folder.path + "-done"))
    shutil.rmtree(folder.path, ignore_errors=True)


def write_spill(folder: Location, arrays: Mapping[str, Array]) -> Spill:
    """Each attempt writes its own file, and only one attempt is used, so a task that runs twice counts once."""
    location = folder / uuid.uuid4().hex
    try:
        with location.create() as sink:
            layout = _write_arrays(sink, arrays)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise RunError(
                f"No space is left for spills in {folder.parent}. Point --scratch at a larger disk."
            ) from None
        raise
    return Spill(location, layout)


def hold_spill(arrays: Mapping[str, Array]) -> Spill:
    buffer = pa.allocate_buffer(sum(array.nbytes for array in arrays.values()))
    return Spill(buffer, _write_arrays(pa.FixedSizeBufferWriter(buffer), arrays))


def _write_arrays(sink: pa.NativeFile, arrays: Mapping[str, Array]) -> dict[str, tuple[int, np.dtype]]:
    layout, position = {}, 0
    for name, array in arrays.items():
        layout[name] = (position, array.dtype)
        sink.write(np.ascontiguousarray(array).view(np.uint8))
        position += array.nbytes
    return layout


def read_spills(pieces: Sequence[tuple[Spill, Ranges]]) -> dict[str, Array]:
    """Reads the given range of each array from each spill, straight into one array for each name."""
    out = {
        name: np.empty(
            sum(ranges[name][1] - ranges[name][0] for _, ranges in pieces),
            np.result_type(*{spill.arrays[name][1] for spill, _ in pieces}),
        )
        for name in pieces[0][1]
    }
    unfilled = dict(out)
    for spill, ranges in pieces:
        with spill.open() as source:
            for name, (start, stop) in ranges.items():
                first_byte, kind = spill.arrays[name]
                part, unfilled[name] = unfilled[name][: stop - start], unfilled[name][stop - start :]
                stored = part if part.dtype == kind else np.empty(len(part), kind)
                source.seek(first_byte + start * kind.itemsize)
                if stored.nbytes and source.readinto(stored.view(np.uint8)) != stored.nbytes:
                    raise RunError(f"The scratch file {spill.location} was cut short during the run.")
                if stored is not part:
                    part[:] = stored
    return out
