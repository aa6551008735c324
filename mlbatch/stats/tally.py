"""Sums by small integer keys: in a dense grid while that is cheap, and in hashed cells otherwise."""

from collections.abc import Sequence
from math import prod

import numpy as np
import polars as pl

from mlbatch.arrays import Array, extent
from mlbatch.batch import Numbering
from mlbatch.kernels.sets import add_to_cells
from mlbatch.stats.statistics import check_budget, summed

_DENSE_ALWAYS = 1 << 16
_DENSE_AT_MOST = 1 << 22


class Tally:
    def __init__(self, keys: Sequence[str], counts: Sequence[str], weighted: bool) -> None:
        self.keys, self.counts = keys, counts
        self.dtype = np.float64 if weighted else np.int64
        self._grid = np.zeros((0,) * len(keys) + (len(counts),), self.dtype)
        self._entries = 0
        self._frames: list[pl.DataFrame] = []
        self._loose_keys: Sequence[Array] = ()
        self._start_hashing([1] * len(keys))

    def _start_hashing(self, shape: list[int]) -> None:
        self._shape, self._numbering, self._cells = shape, Numbering(), np.zeros((0, len(self.counts)), self.dtype)

    def grid(self, extents: Sequence[int], entries: int) -> Array | None:
        """A dense array with room for these keys, if the entries so far are worth one."""
        self._entries += entries
        held = self._grid.shape[:-1]
        shape = [size if size >= need else need + need // 8 * (size > 0) for size, need in zip(held, extents)]
        if tuple(shape) != held:
            if prod(shape) > min(_DENSE_AT_MOST, max(_DENSE_ALWAYS, 8 * self._entries)):
                return None
            grown = np.zeros((*shape, len(self.counts)), self.dtype)
            grown[tuple(map(slice, held))] = self._grid
            self._grid = grown
        return self._grid

    def hashed_cells(self, keys: Sequence[Array]) -> tuple[Array, Array]:
        """Each entry's cell, and the array of cells by counts. Keys too wide for 63 bits get a cell each."""
        extents = [extent(key) for key in keys]
        if any(need > size for need, size in zip(extents, self._shape)) or prod(self._shape) >= 2**63:
            self._frames = [self._hashed_frame(), *self._frames]
            self._frames = [summed(self._frames)] if len(self._frames) > 8 else self._frames
            self._start_hashing([size if size >= need else 4 * need for need, size in zip(extents, self._shape)])
        if prod(self._shape) >= 2**63:
            self._loose_keys, self._cells = keys, np.zeros((len(keys[0]), len(self.counts)), self.dtype)
            return np.arange(len(keys[0]), dtype=np.int32), self._cells
        cells = self._numbering.of(cell_numbers(keys, self._shape, np.int64))
        check_budget(count := self._numbering.count)
        if count > len(self._cells):
            self._cells, earlier = np.zeros((2 * count, len(self.counts)), self.dtype), self._cells
            self._cells[: len(earlier)] = earlier
        return cells, self._cells

    def add(self, keys: Sequence[Array], *values: Array | None) -> None:
        """One array of values for each count; None adds 1 for each entry."""
        if not len(keys[0]):
            return
        grid = self.grid([extent(key) for key in keys], len(keys[0]))
        cells, grid = self.hashed_cells(keys) if grid is None else (cell_numbers(keys, grid.shape[:-1]), grid)
        for place, value in enumerate(values):
            add_to_cells(
                cells, np.empty(0, self.dtype) if value is None else value, place, grid.reshape(-1, len(values))
            )

    def frame(self) -> pl.DataFrame:
        flat = self._grid.reshape(-1, len(self.counts))
        cells = np.flatnonzero(_is_used(flat))
        dense = self._frame(_unpacked(cells, self._grid.shape[:-1]), flat[cells])
        frames = [frame for frame in (dense, self._hashed_frame(), *self._frames) if len(frame)] or [dense]
        return frames[0] if len(frames) == 1 else summed(frames)

    def _hashed_frame(self) -> pl.DataFrame:
        used = np.flatnonzero(_is_used(self._cells))
        if prod(self._shape) >= 2**63:
            return summed([self._frame([key[used] for key in self._loose_keys], self._cells[used])])
        return self._frame(_unpacked(self._numbering.keys[used], self._shape), self._cells[used])

    def _frame(self, keys: Sequence[Array], counts: Array) -> pl.DataFrame:
        columns = {name: key.astype(np.int32) for name, key in zip(self.keys, keys)}
        return pl.DataFrame(columns | dict(zip(self.counts, counts.T)))


def cell_numbers(keys: Sequence[Array], shape: Sequence[int], dtype: type = np.int32) -> Array:
    """Where each entry's keys, the leading ones of `shape`, start in the flat array."""
    cells = np.multiply(keys[0], prod(shape[1:]), dtype=dtype)
    for place, key in enumerate(keys[1:], 2):
        cells += np.multiply(key, prod(shape[place:]), dtype=dtype)
    return cells


def _unpacked(cells: Array, shape: Sequence[int]) -> Sequence[Array]:
    return np.unravel_index(cells, shape) if len(cells) else [cells] * len(shape)


def _is_used(cells: Array) -> Array:
    return np.asarray(np.logical_or.reduce([counts != 0 for counts in cells.T]))
