"""The arrays in an `.npz` file, read piece by piece. Nothing here can unpickle."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO

import numpy as np

from mlbatch.arrays import Array
from mlbatch.sources.formats.archives import open_archive, refuse_size
from mlbatch.sources.formats.held import held
from mlbatch.sources.formats.matrices import read_npy_header
from mlbatch.sources.table import File

MOST_HELD = 2 << 30  # In bytes, of what is not stored row by row.


@dataclass(frozen=True)
class PackedArray:
    file: File
    name: str
    source: IO[bytes]  # At the first value that is still unread.
    shape: tuple[int, ...]
    by_column: bool
    kind: np.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def width(self) -> int:
        return math.prod(self.shape[1:])

    def next_values(self, count: int) -> Array:
        if self.kind.hasobject or not self.kind.itemsize:
            raise OSError(f"{self.name!r} holds no plain values")
        data = self.source.read(count * self.kind.itemsize)
        if len(data) < count * self.kind.itemsize:
            raise OSError(f"{self.name!r} ends too early")
        return np.frombuffer(data, self.kind).astype(self.kind.newbyteorder("="), copy=False)

    def whole(self) -> Array:
        refuse_size(self.file, self.size * self.kind.itemsize, MOST_HELD)
        return self.next_values(self.size).reshape(self.shape, order="F" if self.by_column else "C")

    def chunks(self, rows: int) -> Iterator[Array]:
        starts = range(0, self.shape[0], rows)
        if self.by_column:
            matrix = held(self.file, self.whole, self.name)
            yield from (matrix[start : start + rows] for start in starts)
            return
        for start in starts:
            count = min(rows, self.shape[0] - start)
            yield self.next_values(count * self.width).reshape(count, *self.shape[1:])


@contextmanager
def open_arrays(file: File) -> Iterator[dict[str, PackedArray]]:
    with open_archive(file) as archive:
        arrays = {}
        for member in archive.infolist():
            name, source = member.filename.removesuffix(".npy"), archive.open(member)
            array = arrays[name] = PackedArray(file, name, source, *read_npy_header(source))
            # A member's checksum is verified as its last byte is read, so that must be the last value's.
            is_whole = array.kind.hasobject or source.tell() + array.size * array.kind.itemsize == member.file_size
            if not is_whole or min(array.shape, default=0) < 0:
                raise OSError(f"{name!r} is not of the size that its header says")
        yield arrays
