"""Reads a remote file in few requests, however small the pieces that a decoder asks for."""

import io
from collections import deque
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from mlbatch.sources.table import File

FIRST_REQUEST, LARGEST_REQUEST = 1 << 20, 1 << 24  # In bytes. A sample stops early, so requests start small.
_GROWTH = 4


@dataclass(frozen=True)
class _Start:
    file: File
    data: bytes
    file_size: int


# A file is opened for its header, for each sample and for its rows, and each of those begins with the same bytes.
_recent_starts: deque[_Start] = deque(maxlen=16)


def open_with_read_ahead(file: File) -> pa.NativeFile:
    return pa.PythonFile(_ReadAhead(file), "r") if file.place.root else file.place.open()


class _ReadAhead(io.RawIOBase):
    def __init__(self, file: File) -> None:
        self._file = file
        self._start = self._recent_start() or self._fetch_start()
        self._held, self._held_from = self._start.data, 0
        self._position, self._next_request = 0, FIRST_REQUEST

    @cached_property
    def _source(self) -> pa.NativeFile:
        return self._file.place.open()  # Opening is a request too.

    def _recent_start(self) -> _Start | None:
        """Each listing makes its own locations, so no run gets the bytes that an earlier one saw."""
        for start in list(_recent_starts):
            if start.file.location is self._file.location and start.file.version == self._file.version:
                return start
        return None

    def _fetch_start(self) -> _Start:
        start = _Start(self._file, self._source.read(FIRST_REQUEST), self._source.size())
        _recent_starts.append(start)
        return start

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._start.file_size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        left = max(self._start.file_size - self._position, 0)
        size = left if size < 0 else min(size, left)
        data = self._take(size)
        if len(data) < size:
            self._fetch(size - len(data))
            data += self._take(size - len(data))
        return data

    def _take(self, size: int) -> bytes:
        """As much of it as is at hand."""
        if self._position < len(self._start.data):
            self._held, self._held_from = self._start.data, 0
        offset = self._position - self._held_from
        data = self._held[offset : offset + size] if offset >= 0 else b""
        self._position += len(data)
        return data

    def _fetch(self, size: int) -> None:
        """More than is asked for, unless the reader has jumped, as to a footer."""
        if self._position == self._held_from + len(self._held):
            size += self._next_request
            self._next_request = min(_GROWTH * self._next_request, LARGEST_REQUEST)
        self._held = b""  # So that two pieces are never in memory at once.
        self._held, self._held_from = self._source.read_at(size, self._position), self._position
