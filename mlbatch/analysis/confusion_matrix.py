"""A single-label run's confusion matrix. Only the cells that have rows are held."""

from typing import Any

import numpy as np
import polars as pl

from mlbatch.arrays import Array
from mlbatch.errors import UsageError
from mlbatch.metrics.metric import Classes
from mlbatch.runs.run import Run
from mlbatch.stats.class_pairs import ClassPairs
from mlbatch.stats.schema import SLICE, WEIGHT

_MOST_CLASSES = 10_000  # Of a dense matrix, which then takes 800 MB.


def cells_of(run: Run) -> pl.DataFrame | None:
    if not run.holds(ClassPairs()) or run.misfit(Classes.ONE_A_ROW):
        return None
    return _cells(run, run.statistics[ClassPairs().name])


def cells_by_slice(run: Run, by: int) -> dict[str, list[dict[str, Any]]] | None:
    """By the slice's text."""
    name, slices = ClassPairs().name, run.slices[by]
    if name not in slices.statistics:
        return None
    found: dict[str, list[dict[str, Any]]] = {}
    for part in slices.parts:
        for cell in _cells(run, part.load().with_texts()[name]).iter_rows(named=True):
            found.setdefault(cell.pop(SLICE), []).append(cell)
    return found


def _cells(run: Run, counters: pl.DataFrame) -> pl.DataFrame:
    """Without the buckets, and in the labels' order."""
    keys = [name for name in (SLICE, "true", "predicted") if name in counters.columns]
    kind = pl.Int64 if run.conventions.weight is None else pl.Float64
    cells = counters.group_by(keys).agg(rows=pl.col(WEIGHT).cast(kind).sum()).filter(pl.col("rows") > 0)
    true, predicted = _places(run, cells)
    return cells[np.lexsort((predicted, true))]


def _places(run: Run, cells: pl.DataFrame) -> tuple[Array, Array]:
    return run.labels.places_of(cells["true"]), run.labels.places_of(cells["predicted"])


def dense(run: Run, cells: pl.DataFrame) -> Array:
    if (size := len(run.labels)) > _MOST_CLASSES:
        raise UsageError(f"A matrix of {size:,} classes is too large. confusion_cells has the cells that are not 0.")
    rows = cells["rows"].to_numpy()
    matrix = np.zeros((size, size), rows.dtype)
    matrix[_places(run, cells)] = rows
    return matrix
