"""The shuffle: each task writes ordered arrays to one scratch file, and each reducer reads a range of every file."""

import errno
import shutil
import tempfile
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import numpy as np

from mlbatch.arrays import Array
from mlbatch.errors import RunError
from mlbatch.storage.locations import Location

SCRATCH_PREFIX = ".mlbatch-scratch-"
Ranges = Mapping[str, tuple[int, int]]


@dataclass(frozen=True)
class Spill:
    location: Location
    arrays: dict[str, tuple[int, np.dtype]]  # Each array's first byte and type.


@contextmanager
def scratch_folder(parent: str | None) -> Iterator[Location]:
    """A new folder that only this user can read, removed on the way out."""
    base = Location.parse(parent or tempfile.gettempdir())
    if base.root:
        folder = base / f"{SCRATCH_PREFIX}{uuid.uuid4().hex}"
        folder.make_folder()
    else:
        base.make_folder()
        folder = Location(tempfile.mkdtemp(prefix=SCRATCH_PREFIX, dir=base.path))
    try:
        yield folder
    finally:
        if folder.root:
            with suppress(OSError):
                folder.system.delete_dir(folder.path)
        else:
            # A cancelled task on a cluster may still drop a file in; after the rename it has nowhere to write.
            with suppress(OSError):
                folder = Location(shutil.move(folder.path, folder.path + "-done"))
            shutil.rmtree(folder.path, ignore_errors=True)


def write_spill(folder: Location, arrays: Mapping[str, Array]) -> Spill:
    """Each attempt writes its own file, and only one attempt is used, so a task that runs twice counts once."""
    location = folder / uuid.uuid4().hex
    layout, position = {}, 0
    try:
        with location.create() as sink:
            for name, array in arrays.items():
                layout[name] = (position, array.dtype)
                sink.write(np.ascontiguousarray(array).view(np.uint8))
                position += array.nbytes
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise RunError(
                f"No space is left for spills in {folder.parent}. Point --scratch at a larger disk."
            ) from None
        raise
    return Spill(location, layout)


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
        with spill.location.open() as source:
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
