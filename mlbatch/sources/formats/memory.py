"""Objects in memory: matrices, lists of label sets, and Polars, pandas, Arrow and Dask frames."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from mlbatch.arrays import Array, to_arrow
from mlbatch.errors import DataError, NoRowsError, UsageError, counted, listed
from mlbatch.settings import LayoutOption, Settings
from mlbatch.sources.formats.arrow import sliced
from mlbatch.sources.formats.matrices import (
    NUMBER_KINDS,
    check_matrix,
    describe_matrix,
    matrix_column,
    role_of,
)
from mlbatch.sources.formats.parquet import describe_schema
from mlbatch.sources.projection import Projection
from mlbatch.sources.table import Description, File, Format, Partition, Table

_PIECE_BYTES = 1 << 23


@dataclass(frozen=True)
class _Piece:
    batch: pa.RecordBatch

    def __reduce__(self) -> tuple[Any, ...]:
        return _Piece, (pa.concat_batches([self.batch]),)  # A pickled slice would ship its whole buffer.


class Problem(Enum):
    """The kind of classifier, as far as the shapes of y_true, y_pred and y_score show it."""

    MULTI_LABEL = auto()
    SINGLE_LABEL = auto()
    BINARY = auto()  # With the classes 0 and 1.


@dataclass(frozen=True)
class MemoryFormat(Format):
    problem: Problem = Problem.MULTI_LABEL
    one_score_type: str | None = None  # Where both classes' scores were made from the positive one's: its type.

    @property
    def has_one_score(self) -> bool:
        return self.one_score_type is not None

    def blocks(self, file: File) -> list[int] | None:
        if not isinstance(file.data, _Piece):
            return None
        return [file.data.batch.num_rows]

    def read(self, partition: Partition, projection: Projection) -> Iterator[pa.RecordBatch]:
        data = partition.file.data
        if isinstance(data, _Piece):
            batches = [data.batch[partition.start : partition.stop]]
        else:
            batches = _from_pandas(data.compute(scheduler=_scheduler_for(data))).to_batches()
        for batch in batches:
            yield from sliced(projection.select(batch, projection.find(batch.schema, partition.file.name)), projection)


@dataclass(frozen=True, kw_only=True)
class ArrayTable:
    """y_true, y_pred and y_score, side by side."""

    frame: pa.Table
    implied: dict[str, Any]
    format: MemoryFormat
    options: dict[str, Any]  # That their shapes call for.


@dataclass(frozen=True)
class WithColumns:
    """A source, and the arrays that were passed for options such as `weight`."""

    source: Any
    columns: dict[str, pa.Array]


def is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def table_in_memory(source: Any, is_truth: bool, settings: Settings) -> Table:
    name = "labels" if is_truth else "predictions"
    if hasattr(source, "to_delayed") and hasattr(source, "columns"):
        parts = source.to_delayed()
        files = [File(f"{name} (partition {index})", _PIECE_BYTES, data=part) for index, part in enumerate(parts)]
        first = _from_pandas(parts[0].compute(scheduler=_scheduler_for(parts[0])))
        return Table(name, MemoryFormat(), Description(first.schema), tuple(files))
    source, columns = (source.source, source.columns) if isinstance(source, WithColumns) else (source, {})
    if isinstance(source, ArrayTable):
        name, format = "the arrays", source.format
        frame, description = source.frame, Description(source.frame.schema, source.implied)
    else:
        format, wants_scores = MemoryFormat(), bool(settings.score) or settings.sets_threshold
        with naming_unreadable(name):
            frame, description = _convert(source, name, is_truth, wants_scores)
    if columns:
        frame = _with_columns(frame, "y_true" if isinstance(source, ArrayTable) else name, columns)
        description = replace(description, schema=frame.schema)
    if not frame.num_rows:
        raise NoRowsError(f"{'y_true' if isinstance(source, ArrayTable) else name} has no rows.")
    rows = max(1, _PIECE_BYTES * frame.num_rows // max(frame.nbytes, 1))
    files, first_row = [], 0
    for batch in frame.to_batches(rows):
        files.append(File(name, batch.nbytes, data=_Piece(batch), first_row=first_row))
        first_row += batch.num_rows
    return Table(name, format, description, tuple(files))


@contextmanager
def naming_unreadable(name: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OverflowError, TypeError, ValueError) as error:
        raise DataError(f"Cannot read {name}: {error}. Each row must hold labels of one type.") from None


def refuse_other_lengths(lengths: dict[str, int]) -> None:
    (first, rows), *others = lengths.items()
    for name, own in others:
        if own != rows:
            raise DataError(f"{first} has {counted(rows, 'row')}, but {name} has {own:,}. They pair by position.")


def _with_columns(frame: pa.Table, name: str, columns: dict[str, pa.Array]) -> pa.Table:
    """A frame's own column may be passed, as in `by=frame["country"]`."""
    added = {own: column for own, column in columns.items() if own not in frame.column_names}
    same = {own for own in columns.keys() - added if pl.Series(frame[own]).equals(pl.Series(columns[own]))}
    if taken := columns.keys() - added - same:
        raise UsageError(f"Another column is named {listed(taken)}. Give --by a dict of a new name to the array.")
    for own, column in added.items():
        refuse_other_lengths({name: frame.num_rows, own: len(column)})
        frame = frame.append_column(own, column)
    return frame


def _scheduler_for(part: Any) -> str | None:
    """A partition is computed inside the task that reads it, unless it is already held by a cluster."""
    return None if any(type(task).__name__ == "Future" for task in part.dask.values()) else "sync"


def _convert(source: Any, name: str, is_truth: bool, wants_scores: bool) -> tuple[pa.Table, Description]:
    if isinstance(source, pl.LazyFrame):
        source = source.collect()
    if isinstance(source, pl.DataFrame):
        source = source.select(pl.exclude(pl.Object)).cast({pl.Int128: pl.String, pl.UInt128: pl.String}).to_arrow()
    elif hasattr(source, "iloc") and hasattr(source, "columns"):
        source = _from_pandas(source)
    if isinstance(source, pa.Table | pa.RecordBatch | pa.RecordBatchReader | Mapping):
        frame = pa.table(source)
        return frame, describe_schema(frame.schema)
    if hasattr(source, "tocsr"):
        return _from_sparse(source, name, is_truth, wants_scores)
    if is_one_matrix_for_each_label(source):
        source = positive_classes(source, name)
    if _is_meant_as_matrix(source):
        if np.any(getattr(source, "mask", False)):
            raise DataError(f"{name} has masked cells. Fill them in, or leave their rows out.")
        matrix = as_numpy(source)
        if matrix.ndim == 1:
            raise DataError(
                f"{name} has the shape {matrix.shape}; expected rows by labels. For one class or score in each row, "
                "pass y_true= with y_pred= or y_score=. One label is reshape(-1, 1)."
            )
        check_matrix(matrix.shape, matrix.dtype, name)
        description = describe_matrix(matrix.dtype, matrix.shape[1], is_truth, wants_scores)
        return pa.table([matrix_column(matrix)], description.schema.names), description
    is_column = isinstance(source, Sequence | np.ndarray | pl.Series | pa.Array | pa.ChunkedArray)
    if not is_column and not hasattr(source, "iloc"):
        raise UsageError(
            f"Cannot read {name} from a {type(source).__name__}. Pass a path, a frame, a matrix or a list."
        )
    return _from_rows(source, is_truth, wants_scores)


def _is_meant_as_matrix(source: Any) -> bool:
    """A flat array of numbers counts too, so that it is refused for its shape."""
    dtype = getattr(source, "dtype", None)
    return getattr(source, "ndim", 1) != 1 or getattr(dtype, "kind", "O") in NUMBER_KINDS


def as_numpy(tensor: Any) -> Array:
    """NumPy has no bfloat16, and each one is a float32 exactly."""
    is_brain_float = "bfloat16" in str(getattr(tensor, "dtype", ""))
    if hasattr(tensor, "detach"):  # PyTorch's, perhaps with a gradient or on a GPU.
        tensor = tensor.detach().cpu()
        tensor = tensor.float() if is_brain_float else tensor
    return np.asarray(tensor, np.float32 if is_brain_float else None)


def is_one_matrix_for_each_label(source: Any) -> bool:
    return isinstance(source, list | tuple) and bool(source) and getattr(source[0], "ndim", 0) == 2


def positive_classes(matrices: Sequence[Any], name: str) -> Array:
    """From scikit-learn's `predict_proba`, which gives each label's chances of 0 and of 1."""
    chances = [as_numpy(matrix) for matrix in matrices]
    for label, pair in enumerate(chances):
        if pair.shape != (len(chances[0]), 2) or not np.allclose(pair.sum(axis=1), 1, atol=1e-3):
            raise DataError(
                f"{name} is a list of matrices, but number {label} does not hold the chances of 0 and 1, as "
                "predict_proba's do for a label that has both. Pass one matrix of rows by labels."
            )
    return np.column_stack([pair[:, 1] for pair in chances])


def _from_pandas(frame: Any) -> pa.Table:
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    columns, names = [], []
    for name, column in (frame.reset_index(named) if named else frame).items():
        with suppress(pa.ArrowException, OverflowError):  # Such a column is then unknown, if an option names it.
            columns.append(pa.array(column))
            names.append(str(name))
    return pa.table(columns, names)


def _first_filled(rows: Any) -> Any:
    filled = (row for row in rows if row is not None and not (isinstance(row, list) and not row))
    return next(filled, None) if isinstance(rows, list | tuple) else None


def holds_sets(rows: Any) -> bool:
    return isinstance(_first_filled(rows), set | frozenset)


def column_of_rows(rows: Any) -> pa.Array | pa.ChunkedArray:
    first = _first_filled(rows)
    if getattr(first, "ndim", 0) == 1:
        rows = [None if row is None else as_numpy(row) for row in rows]
        rows = [row if row is None or len(row) else [] for row in rows]  # An empty array is of floats by default.
    elif hasattr(first, "detach"):
        rows = [None if row is None else row.item() for row in rows]
    elif isinstance(first, Mapping):
        if not all(row is None or isinstance(row, Mapping) for row in rows):
            raise TypeError("only some rows are dicts")
        rows = [None if row is None else [{"label": key, "score": value} for key, value in row.items()] for row in rows]
    column = rows.to_arrow() if isinstance(rows, pl.Series) else rows
    return column if isinstance(column, pa.Array | pa.ChunkedArray) else pa.array(column)


def plain_column(array: Any, name: str) -> pa.Array | pa.ChunkedArray:
    """One value for each row: a weight, a slice, a unit or a time."""
    with naming_unreadable(name):
        if not isinstance(array, pl.Series | pa.Array | pa.ChunkedArray) and not hasattr(array, "to_numpy"):
            array = as_numpy(array) if hasattr(array, "__array__") else list(array)
        if getattr(array, "ndim", 1) != 1:
            raise DataError(f"{name} has the shape {tuple(array.shape)}; expected one value for each row.")
        return column_of_rows(array)


def _from_rows(rows: Any, is_truth: bool, wants_scores: bool) -> tuple[pa.Table, Description]:
    column = column_of_rows(rows)
    inner = getattr(column.type, "value_type", column.type)
    is_scores = wants_scores or pa.types.is_struct(inner) or pa.types.is_map(column.type) or pa.types.is_floating(inner)
    role = role_of(is_truth, is_scores)
    implied: dict[str, Any] = {role: (role,), "by_position": True}
    if holds_sets(rows):
        implied[f"{role}_layout"] = LayoutOption.SET
    frame = pa.table({role: column})
    return frame, Description(frame.schema, implied)


def column_of_sparse(source: Any, name: str, *, is_scores: bool) -> tuple[pa.Array, bool]:
    """And whether it holds only 0 and 1."""
    check_matrix(source.shape, source.dtype, name)
    matrix = source.tocsr()
    binary = bool(((matrix.data == 1) | (matrix.data == 0)).all())
    if not matrix.has_canonical_format and not binary:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    entries = to_arrow(matrix.indices)
    if is_scores or not matrix.data.all() or not binary:
        entries = pa.StructArray.from_arrays([entries, to_arrow(matrix.data)], ["label", "score"])
    return pa.LargeListArray.from_arrays(to_arrow(matrix.indptr.astype(np.int64)), entries), binary


def _from_sparse(source: Any, name: str, is_truth: bool, wants_scores: bool) -> tuple[pa.Table, Description]:
    column, binary = column_of_sparse(source, name, is_scores=wants_scores and not is_truth)
    role = role_of(is_truth, wants_scores or not binary)
    frame = pa.table({role: column})
    implied = {role: (role,), "by_position": True, f"{role}_layout": LayoutOption.SET, "num_labels": source.shape[1]}
    return frame, Description(frame.schema, implied)
