"""Matrices of rows by labels: `.npy` files, and what they share with arrays in memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from tokenize import TokenError
from typing import IO

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy

from mlbatch.arrays import Array, to_arrow
from mlbatch.errors import DataError
from mlbatch.sources.formats.read_ahead import LARGEST_REQUEST
from mlbatch.sources.formats.streams import is_compressed, open_bytes
from mlbatch.sources.projection import CHUNK_CELLS, Projection
from mlbatch.sources.table import Description, File, Format, Partition

# The one column of a matrix is named for the option that would select it.
TRUTH_COLUMN, PRED_COLUMN, SCORE_COLUMN = "truth", "pred", "score"
NUMBER_KINDS = "biuf"  # NumPy's letters for booleans, signed and unsigned integers, and floats.
_LONGEST_HEADER = 1 << 14  # NumPy refuses one of over 10,000 bytes.
_REMOTE_COLUMNS = 1 << 25  # Bytes held of a remote matrix that is stored by column.
_WIDEST_GAP = 1 << 19  # Bytes that arrive in about the time that a request takes to start.


def check_matrix(shape: tuple[int, ...], kind: np.dtype, name: str) -> None:
    if kind.kind not in NUMBER_KINDS or kind.itemsize > 8:
        raise DataError(f"{name} holds {kind} values, not plain numbers. Python objects are never unpickled.")
    if len(shape) != 2 or shape[0] < 0 or not 0 < shape[1] < 2**31:
        raise DataError(f"{name} has the shape {shape}; expected rows by labels. One label is reshape(-1, 1).")


def describe_matrix(kind: np.dtype, width: int, is_truth: bool, wants_scores: bool) -> Description:
    role = role_of(is_truth, wants_scores)
    schema = pa.schema({role: matrix_column(np.empty((0, width), kind)).type})
    return Description(schema, {role: (role,), "by_position": True}, is_matrix=True)


def role_of(is_truth: bool, is_scores: bool) -> str:
    if is_truth:
        return TRUTH_COLUMN
    return SCORE_COLUMN if is_scores else PRED_COLUMN


def matrix_column(matrix: Array) -> pa.Array:
    flat = np.ascontiguousarray(matrix, matrix.dtype.newbyteorder("=")).reshape(-1)
    return pa.FixedSizeListArray.from_arrays(
        to_arrow(flat.view(np.uint8) if flat.dtype == bool else flat), matrix.shape[1]
    )


@dataclass(frozen=True)
class NpyFormat(Format):
    is_truth: bool
    wants_scores: bool

    def describe(self, file: File) -> Description:
        with _open(file) as matrix:
            return describe_matrix(matrix.kind, matrix.width, self.is_truth, self.wants_scores)

    def blocks(self, file: File) -> list[int] | None:
        if is_compressed(file):
            return None
        with _open(file) as matrix:
            # Each task that has a part of a matrix stored by column must visit the whole file.
            step = matrix.rows_at_once if matrix.by_column else matrix.chunk_rows
            return [min(step, matrix.rows - start) for start in range(0, matrix.rows, step)]

    def read(self, partition: Partition, projection: Projection) -> Iterator[pa.RecordBatch]:
        with _open(partition.file) as matrix:
            for chunk in matrix.chunks(partition.start, partition.stop):
                yield pa.RecordBatch.from_arrays([matrix_column(chunk)], projection.names)


@dataclass(frozen=True)
class _StoredMatrix:
    file: File
    source: pa.NativeFile
    origin: int  # The first number's byte, where the file is not compressed.
    rows: int
    width: int
    by_column: bool
    kind: np.dtype

    @property
    def chunk_rows(self) -> int:
        return max(1, CHUNK_CELLS // self.width)

    @property
    def rows_at_once(self) -> int:
        """A remote file is read several chunks at a time, to save requests."""
        if not self.file.place.root or is_compressed(self.file):
            return self.chunk_rows
        room = _REMOTE_COLUMNS if self.by_column else LARGEST_REQUEST
        return self.chunk_rows * max(1, room // (self.chunk_rows * self.width * self.kind.itemsize))

    def chunks(self, start: int, stop: int | None) -> Iterator[Array]:
        file = self.file
        if self.by_column and is_compressed(file):
            raise DataError(f"{file.name} is stored column by column, which cannot be streamed. Unpack it.")
        if not is_compressed(file):
            _check_size(file, spare_bytes=file.size - self.origin - self.rows * self.width * self.kind.itemsize)
        step = self.chunk_rows if stop is None else self.rows_at_once  # A sample ends with its first chunk.
        stop = self.rows if stop is None else stop
        while start < stop:
            count = min(step, stop - start)
            held = self._by_columns(start, count) if self.by_column else self._by_rows(start, count)
            yield from (held[first : first + self.chunk_rows] for first in range(0, count, self.chunk_rows))
            start, step = start + count, self.rows_at_once
        if is_compressed(file):
            _check_size(file, spare_bytes=len(self.source.read(1)))

    def _by_rows(self, start: int, count: int) -> Array:
        return self._numbers(start * self.width, count * self.width).reshape(count, self.width)

    def _by_columns(self, start: int, count: int) -> Array:
        """Neighbouring columns come in one request, if the other rows between them cost less than a second one."""
        is_worth_it = self.file.place.root and (self.rows - count) * self.kind.itemsize <= _WIDEST_GAP
        together = max(1, LARGEST_REQUEST // (self.rows * self.kind.itemsize)) if is_worth_it else 1
        columns = np.empty((self.width, count), self.kind)
        for first in range(0, self.width, together):
            some = columns[first : first + together]
            numbers = self._numbers(first * self.rows + start, (len(some) - 1) * self.rows + count)
            some[:] = np.ndarray(
                some.shape, self.kind, numbers, strides=(self.rows * numbers.itemsize, numbers.itemsize)
            )
        return columns.T

    def _numbers(self, first: int, count: int) -> Array:
        if not is_compressed(self.file):
            self.source.seek(self.origin + first * self.kind.itemsize)
        data = self.source.read_buffer(count * self.kind.itemsize)
        if data.size < count * self.kind.itemsize:
            raise OSError("it ends before its last row")
        return np.frombuffer(data, self.kind)


@contextmanager
def _open(file: File) -> Iterator[_StoredMatrix]:
    with open_bytes(file) if is_compressed(file) else file.place.open() as source:
        # NumPy reads a header in three pieces, each of which would be a request.
        header = source if is_compressed(file) else pa.BufferReader(source.read(_LONGEST_HEADER))
        shape, by_column, kind = read_npy_header(header)
        check_matrix(shape, kind, file.name)
        rows, width = shape
        yield _StoredMatrix(file, source, 0 if is_compressed(file) else header.tell(), rows, width, by_column, kind)


def _check_size(file: File, spare_bytes: int) -> None:
    if spare_bytes < 0:
        raise OSError("it ends before its last row")
    if spare_bytes > 0:
        raise DataError(
            f"{file.name} goes on after its first array, as when np.save is called twice on one open file. "
            "Save each array to its own file, in one folder."
        )


def read_npy_header(source: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """The shape, whether the values lie column by column, and their type."""
    try:
        major, _ = npy.read_magic(source)
        shape, by_column, kind = (npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0)(source)
    except (ValueError, SyntaxError, TokenError, TypeError, IndexError, RecursionError) as error:
        raise OSError(f"its header is not NumPy's ({error})") from None
    return shape, by_column, kind
