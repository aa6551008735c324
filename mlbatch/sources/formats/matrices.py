"""Matrices of rows by labels: `.npy` files, and what they share with arrays in memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy

from mlbatch.arrays import Array, to_arrow
from mlbatch.errors import DataError
from mlbatch.sources.formats.streams import is_gzipped, open_bytes
from mlbatch.sources.table import CHUNK_CELLS, Description, File, Format, Partition, Wanted


def check_matrix(shape: tuple[int, ...], kind: np.dtype, name: str) -> None:
    if kind.kind not in "biuf" or kind.itemsize > 8:
        raise DataError(f"{name} holds {kind} values, not plain numbers. Python objects are never unpickled.")
    if len(shape) != 2 or not shape[1]:
        raise DataError(f"{name} has the shape {shape}; expected rows by labels. One label is reshape(-1, 1).")


def describe_matrix(head: Array, is_truth: bool, wants_scores: bool) -> Description:
    """Floats are scores, unless they are all 0 or 1 and nothing asks for a threshold."""
    step = 1 + CHUNK_CELLS // head.shape[1]
    parts = (head[start : start + step] for start in range(0, len(head) if head.dtype.kind == "f" else 1, step))
    binary = all(((part == 0) | (part == 1)).all() for part in parts)
    is_scores = not is_truth and (wants_scores or (head.dtype.kind == "f" and not binary))
    role = "truth" if is_truth else "score" if is_scores else "pred"
    implied: dict[str, Any] = {role: (role,), "by_position": True}
    if not is_scores and (binary or head.dtype.kind == "f"):
        implied[f"{role}_layout"] = "multihot"
    return Description(pa.schema({role: matrix_column(head[:0]).type}), implied)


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
        head = next(self._matrices(Partition(file), CHUNK_CELLS), np.zeros((0, 1)))
        return describe_matrix(head, self.is_truth, self.wants_scores)

    def blocks(self, file: File) -> list[int] | None:
        if is_gzipped(file):
            return None
        with file.place.open() as source:
            (rows, width), _, _ = _read_header(source, file)
        step = max(1, CHUNK_CELLS // width)
        return [min(step, rows - start) for start in range(0, rows, step)]

    def read(self, partition: Partition, wanted: Wanted) -> Iterator[pa.RecordBatch]:
        for matrix in self._matrices(partition, CHUNK_CELLS):
            yield pa.RecordBatch.from_arrays([matrix_column(matrix)], wanted.names)

    def _matrices(self, partition: Partition, cells: int) -> Iterator[Array]:
        file = partition.file
        with open_bytes(file) if is_gzipped(file) else file.place.open() as source:
            (rows, width), by_column, kind = _read_header(source, file)
            if by_column and is_gzipped(file):
                raise DataError(f"{file.name} is stored column by column, which cannot be streamed. Unzip it.")
            origin = 0 if is_gzipped(file) else source.tell()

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


def _read_header(source: pa.NativeFile, file: File) -> tuple[tuple[int, ...], bool, np.dtype]:
    try:
        major, _ = npy.read_magic(source)
        shape, by_column, kind = (npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0)(source)
    except ValueError as error:
        raise OSError(str(error)) from None
    check_matrix(shape, kind, file.name)
    return shape, by_column, kind
