"""Sums by small integer keys: in a dense array while that is cheap, and through Polars otherwise."""

from collections.abc import Sequence
from math import prod

import numpy as np
import polars as pl

from mlbatch.arrays import Array, extent
from mlbatch.kernels.sets import add_to_cells
from mlbatch.stats.statistics import summed

_DENSE_ALWAYS = 1 << 16
_DENSE_AT_MOST = 1 << 22


class Tally:
    def __init__(self, keys: Sequence[str], counts: Sequence[str], weighted: bool) -> None:
        self.keys, self.counts = keys, counts
        self.dtype = np.float64 if weighted else np.int64
        self._grid = np.zeros((0,) * len(keys) + (len(counts),), self.dtype)
        self._frames: list[pl.DataFrame] = []
        self._entries = self._pending = self._compacted = 0

    def grid(self, extents: Sequence[int], entries: int) -> Array | None:
        """A dense array with room for these keys, if the entries so far are worth one."""
        self._entries += entries
        held = self._grid.shape[:-1]
        shape = [size if size >= need else need + need // 8 * (size > 0) for size, need in zip(held, extents)]
        if tuple(shape) != held:
            if prod(shape) > min(_DENSE_AT_MOST, max(_DENSE_ALWAYS, 4 * self._entries)):
                return None
            grown = np.zeros((*shape, len(self.counts)), self.dtype)
            grown[tuple(map(slice, held))] = self._grid
            self._grid = grown
        return self._grid

    def add(self, keys: Sequence[Array], *values: Array | None) -> None:
        """One array of values for each count; None adds 1 for each entry."""
        if not len(keys[0]):
            return
        extents = [extent(key) for key in keys]
        if (grid := self.grid(extents, len(keys[0]))) is not None:
            cells = cell_numbers(keys, grid.shape)
            for place, value in enumerate(values):
                add_to_cells(cells, np.empty(0, self.dtype) if value is None else value, grid.reshape(-1)[place:])
            return
        counts = {
            name: np.ones(len(keys[0]), self.dtype) if value is None else value
            for name, value in zip(self.counts, values)
        }
        if prod(extents) < 2**63:  # One packed key groups several times faster than its parts.
            packed = summed([pl.DataFrame({"cell": cell_numbers(keys, (*extents, 1), np.int64), **counts})])
            keys = np.unravel_index(packed["cell"].to_numpy(), extents)
            counts = {name: packed[name].to_numpy() for name in self.counts}
        self._frames.append(self._frame(keys, list(counts.values())))
        self._pending += len(keys[0])
        if self._pending > 2_000_000 + 2 * self._compacted:
            self._frames = [summed(self._frames)]
            self._pending, self._compacted = 0, len(self._frames[0])

    def frame(self) -> pl.DataFrame:
        flat = self._grid.reshape(-1, len(self.counts))
        cells = np.flatnonzero(np.logical_or.reduce([flat[:, place] != 0 for place in range(len(self.counts))]))
        keys = np.unravel_index(cells, self._grid.shape[:-1]) if len(cells) else [cells] * len(self.keys)
        dense = self._frame(keys, list(flat[cells].T))
        if not self._frames:
            return dense
        return summed([dense, *self._frames]).filter(pl.any_horizontal(pl.col(self.counts) != 0))

    def _frame(self, keys: Sequence[Array], counts: Sequence[Array]) -> pl.DataFrame:
        return pl.DataFrame(
            {name: key.astype(np.int32) for name, key in zip(self.keys, keys)} | dict(zip(self.counts, counts))
        )


def cell_numbers(keys: Sequence[Array], shape: Sequence[int], dtype: type = np.int32) -> Array:
    """Where each entry's keys, the leading ones of `shape`, start in the flat array."""
    cells = np.multiply(keys[0], prod(shape[1:]), dtype=dtype)
    for place, key in enumerate(keys[1:], 2):
        cells += np.multiply(key, prod(shape[place:]), dtype=dtype)
    return cells
