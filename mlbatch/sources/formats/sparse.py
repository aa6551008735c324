"""A sparse matrix in an `.npz` file, as `scipy.sparse.save_npz` and PECOS write it."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa

from mlbatch.arrays import Array, offsets_of, to_arrow
from mlbatch.batch import order_by_group
from mlbatch.errors import DataError
from mlbatch.settings import LayoutOption
from mlbatch.sources.formats.archives import refuse_size
from mlbatch.sources.formats.held import held
from mlbatch.sources.formats.matrices import SCORE_COLUMN, check_matrix, role_of
from mlbatch.sources.formats.packed_arrays import MOST_HELD, PackedArray
from mlbatch.sources.projection import CHUNK_CELLS, CHUNK_ROWS, Projection
from mlbatch.sources.table import Description, File

_INDEX_ARRAYS = {"csr": ("indptr", "indices"), "csc": ("indptr", "indices"), "coo": ("row", "col")}


def is_sparse(arrays: dict[str, PackedArray]) -> bool:
    return {"format", "shape", "data"} <= arrays.keys()


@dataclass(frozen=True)
class _Rows:
    offsets: Array
    labels: Array
    values: Array


@dataclass(frozen=True)
class SparseMatrix:
    file: File
    arrays: dict[str, PackedArray]
    layout: str
    height: int
    width: int

    @classmethod
    def of(cls, arrays: dict[str, PackedArray], file: File) -> "SparseMatrix":
        data = arrays["data"]
        if arrays["format"].size != 1 or arrays["shape"].kind.kind not in "iu" or arrays["shape"].size > 32:
            raise OSError("its format or shape is not SciPy's")
        spelling, shape = arrays["format"].whole().item(), tuple(arrays["shape"].whole().ravel().tolist())
        layout = spelling.decode(errors="replace") if isinstance(spelling, bytes) else str(spelling)
        check_matrix(shape, data.kind, file.name)
        if layout not in _INDEX_ARRAYS:
            raise DataError(f"{file.name} is a sparse matrix of the kind {layout!r}. Save matrix.tocsr() instead.")
        pointers = {"csr": shape[0] + 1, "csc": shape[1] + 1, "coo": data.size}[layout]
        for name, size in zip(_INDEX_ARRAYS[layout], (pointers, data.size)):
            if name not in arrays or arrays[name].kind.kind not in "iu" or arrays[name].shape != (size,):
                raise OSError(f"its {name!r} does not fit its shape and data")
        return cls(file, arrays, layout, *shape)

    def describe(self, is_truth: bool, wants_scores: bool) -> Description:
        role = role_of(is_truth, is_truth or wants_scores or not self._is_binary())
        nothing = _Rows(np.zeros(1, np.int64), np.empty(0, np.int32), self.arrays["data"].next_values(0))
        implied = {role: (role,), "by_position": True, f"{role}_layout": LayoutOption.SET, "num_labels": self.width}
        return Description(pa.schema({role: _as_column(nothing, are_scores=role == SCORE_COLUMN).type}), implied)

    def _is_binary(self) -> bool:
        return all(((values == 0) | (values == 1)).all() for values in self.arrays["data"].chunks(1 << 16))

    def batches(self, projection: Projection) -> Iterator[pa.RecordBatch]:
        are_scores = projection.names == (SCORE_COLUMN,)
        for rows in self._streamed() if self.layout == "csr" else self._regrouped():
            column = _as_column(_with_repeats_summed(rows, self.width) if are_scores else rows, are_scores)
            yield pa.RecordBatch.from_arrays([column], projection.names)

    def _streamed(self) -> Iterator[_Rows]:
        pointers, labels, values = (self.arrays[name] for name in ("indptr", "indices", "data"))
        last = pointers.next_values(1)
        is_from_zero = last[0] == 0
        for start in range(0, self.height, CHUNK_ROWS):
            ends = pointers.next_values(min(CHUNK_ROWS, self.height - start))
            for offsets in _pieces(_rising(np.concatenate([last, ends]), values.size)):
                count = int(offsets[-1] - offsets[0])
                refuse_size(self.file, 16 * count, MOST_HELD)
                yield _Rows(
                    offsets - offsets[0], _within(labels.next_values(count), self.width), values.next_values(count)
                )
            last = ends[-1:]
        if not is_from_zero or last[0] != values.size:
            raise OSError("its 'indptr' does not span its data")

    def _regrouped(self) -> Iterator[_Rows]:
        whole = held(self.file, self._by_row)
        for start in range(0, self.height, CHUNK_ROWS):
            for offsets in _pieces(whole.offsets[start : start + CHUNK_ROWS + 1]):
                entries = slice(offsets[0], offsets[-1])
                yield _Rows(offsets - offsets[0], whole.labels[entries], whole.values[entries])

    def _by_row(self) -> _Rows:
        arrays = [self.arrays[name] for name in (*_INDEX_ARRAYS[self.layout], "data")]
        refuse_size(self.file, 8 * self.height + sum(each.size * each.kind.itemsize for each in arrays), MOST_HELD)
        first, second, values = (each.whole() for each in arrays)
        if self.layout == "coo":
            rows, labels = first, _within(second, self.width)
        elif first[0] != 0 or first[-1] != len(values):
            raise OSError("its 'indptr' does not span its data")
        else:
            counts = np.diff(_rising(first, len(values)))
            rows, labels = second, np.repeat(np.arange(self.width, dtype=np.int32), counts)
        order, offsets = order_by_group(_within(rows, self.height), self.height)
        return _Rows(offsets, labels[order], values[order])


def _rising(pointers: Array, most: int) -> Array:
    offsets = pointers.astype(np.int64)
    if offsets[0] < 0 or offsets[-1] > most or (offsets[1:] < offsets[:-1]).any():
        raise OSError("its 'indptr' is out of order")
    return offsets


def _within(indices: Array, count: int) -> Array:
    if len(indices) and (indices.min() < 0 or indices.max() >= count):
        raise OSError("an index lies outside its shape")
    return indices.astype(np.int32, copy=False)


def _pieces(offsets: Array) -> Iterator[Array]:
    """The offsets of runs of rows, each with about CHUNK_CELLS entries."""
    cuts = np.searchsorted(offsets, np.arange(offsets[0] + CHUNK_CELLS, offsets[-1], CHUNK_CELLS))
    return (offsets[start : stop + 1] for start, stop in pairwise(sorted({0, *cuts.tolist(), len(offsets) - 1})))


def _with_repeats_summed(rows: _Rows, width: int) -> _Rows:
    """To SciPy, a cell that is listed twice holds the sum."""
    height = len(rows.offsets) - 1
    cells = np.repeat(np.arange(height) * width, np.diff(rows.offsets)) + rows.labels
    if (cells[1:] > cells[:-1]).all() or np.diff(np.sort(cells)).all():
        return rows
    order = np.argsort(cells, kind="stable")
    distinct, starts = np.unique(cells[order], return_index=True)
    sums = np.add.reduceat(rows.values[order], starts, dtype=rows.values.dtype)
    return _Rows(offsets_of(np.bincount(distinct // width, minlength=height)), rows.labels[order[starts]], sums)


def _as_column(rows: _Rows, are_scores: bool) -> pa.Array:
    entries = to_arrow(rows.labels)
    if are_scores or not (rows.values == 1).all():
        entries = pa.StructArray.from_arrays([entries, to_arrow(rows.values)], ["label", "score"])
    return pa.LargeListArray.from_arrays(to_arrow(rows.offsets), entries)
