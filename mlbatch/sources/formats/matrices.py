"""Matrices of rows by labels: `.npy` files, and what they share with arrays in memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from tokenize import TokenError

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy

from mlbatch.arrays import Array, to_arrow
from mlbatch.errors import DataError
from mlbatch.sources.formats.streams import is_gzipped, open_bytes
from mlbatch.sources.projection import CHUNK_CELLS, Projection
from mlbatch.sources.table import Description, File, Format, Partition

# The one column of a matrix is named for the option that would select it.
TRUTH_COLUMN, PRED_COLUMN, SCORE_COLUMN = "truth", "pred", "score"
NUMBER_KINDS = "biuf"  # NumPy's letters for booleans, signed and unsigned integers, and floats.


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
        with open_bytes(file) as source:
            (_, width), _, kind = _read_header(source, file)
        return describe_matrix(kind, width, self.is_truth, self.wants_scores)

    def blocks(self, file: File) -> list[int] | None:
        if is_gzipped(file):
            return None
        with file.place.open() as source:
            (rows, width), _, _ = _read_header(source, file)
        step = max(1, CHUNK_CELLS // width)
        return [min(step, rows - start) for start in range(0, rows, step)]

    def read(self, partition: Partition, projection: Projection) -> Iterator[pa.RecordBatch]:
        for matrix in self._matrices(partition, CHUNK_CELLS):
            yield pa.RecordBatch.from_arrays([matrix_column(matrix)], projection.names)

    def _matrices(self, partition: Partition, cells: int) -> Iterator[Array]:
        file = partition.file
        with open_bytes(file) if is_gzipped(file) else file.place.open() as source:
            (rows, width), by_column, kind = _read_header(source, file)
            if by_column and is_gzipped(file):
                raise DataError(f"{file.name} is stored column by column, which cannot be streamed. Unzip it.")
            origin = 0 if is_gzipped(file) else source.tell()
            if not is_gzipped(file):
                _check_size(file, spare_bytes=file.size - origin - rows * width * kind.itemsize)

            def numbers(first: int, count: int) -> Array:
                if not is_gzipped(file):
                    source.seek(origin + first * kind.itemsize)
                data = source.read_buffer(count * kind.itemsize)
                if data.size < count * kind.itemsize:
                    raise OSError("it ends before its last row")
                return np.frombuffer(data, kind)

            stop = rows if partition.stop is None else partition.stop
            step = max(1, cells // width)
            for start in range(partition.start, stop, step):
                count = min(step, stop - start)
                if by_column:
                    yield np.stack([numbers(column * rows + start, count) for column in range(width)]).T
                else:
                    yield numbers(start * width, count * width).reshape(count, width)
            if is_gzipped(file):
                _check_size(file, spare_bytes=len(source.read(1)))


def _check_size(file: File, spare_bytes: int) -> None:
    if spare_bytes < 0:
        raise OSError("it ends before its last row")
    if spare_bytes > 0:
        raise DataError(
            f"{file.name} goes on after its first array, as when np.save is called twice on one open file. "
            "Save each array to its own file, in one folder."
        )


def _read_header(source: pa.NativeFile, file: File) -> tuple[tuple[int, ...], bool, np.dtype]:
    try:
        major, _ = npy.read_magic(source)
        shape, by_column, kind = (npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0)(source)
    except (ValueError, SyntaxError, TokenError, TypeError, IndexError, RecursionError) as error:
        raise OSError(f"its header is not NumPy's ({error})") from None
    check_matrix(shape, kind, file.name)
    return shape, by_column, kind
