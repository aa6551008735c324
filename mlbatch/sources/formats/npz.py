"""NumPy's archives: one sparse matrix as SciPy saves it, or named arrays as columns."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from mlbatch.arrays import Array, to_arrow
from mlbatch.errors import DataError, listed
from mlbatch.sources.formats.held import release
from mlbatch.sources.formats.matrices import NUMBER_KINDS, describe_matrix, matrix_column
from mlbatch.sources.formats.packed_arrays import PackedArray, open_arrays
from mlbatch.sources.formats.sparse import SparseMatrix, is_sparse
from mlbatch.sources.projection import Projection
from mlbatch.sources.table import Description, File, Format, Partition

_UNNAMED = "arr_0"  # What `np.savez` calls an array that was given no name.


@dataclass(frozen=True)
class NpzFormat(Format):
    is_truth: bool
    wants_scores: bool

    def describe(self, file: File) -> Description:
        with open_arrays(file) as arrays:
            if is_sparse(arrays):
                return SparseMatrix.of(arrays, file).describe(self.is_truth, self.wants_scores)
            if _is_lone_matrix(arrays):
                lone = arrays[_UNNAMED]
                return describe_matrix(lone.kind, lone.shape[1], self.is_truth, self.wants_scores)
            columns = _columns(arrays)
            others = [name for name in arrays if name not in columns]
            return Description(
                _schema(columns),
                # Any flat array may hold ids, in an order of their own.
                implied={} if any(len(array.shape) == 1 for array in columns.values()) else {"by_position": True},
                notes=(f"{file.name}: passed over {listed(others)}, with no entry for each row.",) if others else (),
                is_matrix=True,
            )

    def read(self, partition: Partition, projection: Projection) -> Iterator[pa.RecordBatch]:
        file = partition.file
        with open_arrays(file) as arrays:
            if is_sparse(arrays):
                yield from SparseMatrix.of(arrays, file).batches(projection)
            elif _is_lone_matrix(arrays):
                yield from _batches(dict.fromkeys(projection.names, arrays[_UNNAMED]), projection, file)
            else:
                columns = _columns(arrays)
                found = projection.find(_schema(columns), file.name)
                wanted = {
                    name: columns[spelling]
                    for name, spelling in found.items()
                    if name not in projection.optional or _is_plain(columns[spelling])
                }
                yield from _batches(wanted, projection, file)
        release(file)


def _is_lone_matrix(arrays: dict[str, PackedArray]) -> bool:
    return list(arrays) == [_UNNAMED] and len(arrays[_UNNAMED].shape) == 2 and _is_plain(arrays[_UNNAMED])


def _columns(arrays: dict[str, PackedArray]) -> dict[str, PackedArray]:
    """Less single values, and flat arrays of another length than the matrices, such as the labels' names."""
    heights = {array.shape[0] for array in arrays.values() if len(array.shape) > 1}
    return {name: array for name, array in arrays.items() if array.shape and (not heights or array.shape[0] in heights)}


def _is_plain(array: PackedArray) -> bool:
    kind = array.kind
    is_number = kind.kind in NUMBER_KINDS and kind.itemsize <= 8
    is_other = kind.kind in "US" or (kind.kind == "M" and len(array.shape) == 1)
    return (is_number or is_other) and len(array.shape) <= 2 and 0 < kind.itemsize * array.width < 2**31


def _schema(columns: dict[str, PackedArray]) -> pa.Schema:
    """An array that cannot be read is a column too, so that a run that would use it stops."""
    return pa.schema(
        (name, _as_column(np.empty((0, *array.shape[1:]), array.kind)).type if _is_plain(array) else pa.null())
        for name, array in columns.items()
    )


def _batches(columns: dict[str, PackedArray], projection: Projection, file: File) -> Iterator[pa.RecordBatch]:
    for array in columns.values():
        if not _is_plain(array):
            raise DataError(
                f"{file.name}: {array.name!r} holds {array.kind} values in the shape {array.shape}. Save it as a "
                "matrix or a flat array, of numbers or with astype(str). Python objects are never unpickled."
            )
    if len({array.shape[0] for array in columns.values()}) > 1:
        heights = ", ".join(f"{array.name!r} has {array.shape[0]:,}" for array in columns.values())
        raise DataError(f"{file.name}: the arrays differ in their rows: {heights}. Give each one row for each sample.")
    rows = projection.rows_for(sum(array.width * max(1, array.kind.itemsize // 8) for array in columns.values()))
    for parts in zip(*(array.chunks(rows) for array in columns.values())):
        yield projection.batch_of(dict(zip(columns, map(_as_column, parts))), len(parts[0]))


def _as_column(values: Array) -> pa.Array:
    if values.dtype.kind in NUMBER_KINDS:
        return to_arrow(values) if values.ndim == 1 else matrix_column(values)
    if values.dtype.kind == "M":
        return pa.array(values.astype("datetime64[D]" if values.dtype == "datetime64[D]" else "datetime64[us]"))
    texts = pa.array(values.reshape(-1)).cast(pa.large_string())
    return texts if values.ndim == 1 else pa.FixedSizeListArray.from_arrays(texts, values.shape[1])
