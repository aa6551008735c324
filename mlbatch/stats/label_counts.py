"""Each label's support, true positives and false positives."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod

import numpy as np
import polars as pl

from mlbatch.arrays import Array, extent
from mlbatch.kernels.sets import list_outcomes
from mlbatch.prepare.prepared import Prepared
from mlbatch.stats.running_sum import RunningSum
from mlbatch.stats.schema import BUCKET, ROW, SLICE, WHOLE_RUN, Schema
from mlbatch.stats.statistic import Statistic
from mlbatch.stats.tally import GroupKeys, Tally

_OUTCOMES = ("support", "tp", "fp")
_SMALL_GRID = 1 << 16  # Cells, for which no number of entries is too few.
_BYTES_A_CELL = 32  # Its three counts, and room to find those in use.


class _Grid:
    """A cell for every group and label. The loop that matches a row's sets adds to it at almost no cost."""

    def __init__(self, keys: list[str], *, is_weighted: bool, most_cells: int) -> None:
        self._keys, self._most_cells = keys, most_cells
        self._cells = np.zeros((0,) * len(keys) + (len(_OUTCOMES),), np.float64 if is_weighted else np.int64)
        self._entries = self._entries_when_counted = 0
        self.used_cells = 0  # As last counted.

    def try_to_add(self, rows: Prepared, group_keys: GroupKeys) -> bool:
        """False where the grid would be too large, or mostly empty."""
        self._entries += int(rows.listed_truth.offsets[-1] + rows.listed_pred.offsets[-1])
        if not self._make_room([*map(extent, group_keys.values()), rows.code_count]):
            return False
        first_cells = np.zeros(len(rows) if group_keys else 0, np.int32)
        for key, next_size in zip(group_keys.values(), self._cells.shape[1:]):
            first_cells += key
            first_cells *= next_size
        rows.match(tally=self._cells.reshape(-1), first_cells=first_cells)
        if self._entries > 2 * self._entries_when_counted:
            self.used_cells, self._entries_when_counted = len(self._used()), self._entries
        return True

    def _make_room(self, needed: list[int]) -> bool:
        old_shape = self._cells.shape[:-1]
        if all(size >= need for size, need in zip(old_shape, needed)):
            return True
        shape = [_grown(size, need) for size, need in zip(old_shape, needed)]
        if prod(shape) > min(self._most_cells, max(_SMALL_GRID, 8 * self._entries)):
            return False
        old_cells, self._cells = self._cells, np.zeros((*shape, len(_OUTCOMES)), self._cells.dtype)
        self._cells[tuple(map(slice, old_shape))] = old_cells
        return True

    def _used(self) -> Array:
        support, _, fp = self._cells.reshape(-1, len(_OUTCOMES)).T
        return np.flatnonzero((support != 0) | (fp != 0))

    def take_counters(self) -> pl.DataFrame:
        """Column by column, and giving up the grid before the keys are made, since each may be large."""
        used, shape = self._used().astype(np.int32), self._cells.shape[:-1]
        cells, self._cells = self._cells.reshape(-1), np.empty(0)
        counts = {name: cells[place :: len(_OUTCOMES)][used] for place, name in enumerate(_OUTCOMES)}
        del cells
        keys = {
            name: used // max(prod(shape[place + 1 :]), 1) % max(shape[place], 1)
            for place, name in enumerate(self._keys)
        }
        return pl.DataFrame(keys | counts)


def _grown(size: int, need: int) -> int:
    """A side that has had to grow once will likely grow again, so it gets room to spare."""
    if size == 0:
        return need
    return size if size >= need else need + need // 8


class _LabelTally(Tally):
    """Counts in a grid while one fits, and lists the facts for Polars otherwise."""

    def __init__(self, statistic: Statistic, sums: Mapping[int, RunningSum], budget: int) -> None:
        super().__init__(statistic, sums, budget)
        self._grids: dict[int, _Grid] = {}

    def add(self, rows: Prepared, groupings: Mapping[int, GroupKeys]) -> None:
        too_large = {}
        for by in self.sums:
            if not self._grid(by, rows, groupings[by]).try_to_add(rows, groupings[by]):
                too_large[by] = groupings[by]
            if by != WHOLE_RUN and rows.codebook.vocabulary is None:
                self._add_uncounted(rows, by, groupings[by])
        if too_large:
            self.add_facts(rows, too_large)

    def _grid(self, by: int, rows: Prepared, group_keys: GroupKeys) -> _Grid:
        if by not in self._grids:
            self._grids[by] = _Grid(
                [*group_keys, "label"],
                is_weighted=rows.weights is not None,
                most_cells=self.budget // (_BYTES_A_CELL * max(len(self.sums.keys() - {WHOLE_RUN}), 1)),
            )
        return self._grids[by]

    def _add_uncounted(self, rows: Prepared, by: int, group_keys: GroupKeys) -> None:
        """A label that is only scored, or weighs nothing, is still one of its slice's. It gets counts of 0."""
        for lists in rows.uncounted.values():
            zeros = np.zeros(lists.offsets[-1], np.int8)
            keys = {SLICE: lists.spread(group_keys[SLICE])}
            if BUCKET in group_keys:
                keys[BUCKET] = zeros.astype(np.int32)
            self.sums[by].add_facts(pl.DataFrame(keys | {"label": lists.entry_codes} | dict.fromkeys(_OUTCOMES, zeros)))

    def held_counters(self, by: int) -> int:
        return self._grids[by].used_cells if by in self._grids else 0

    def finish(self) -> None:
        while self._grids:
            by, grid = self._grids.popitem()
            if len(counters := grid.take_counters()) or not self.sums[by].nbytes:
                self.sums[by].add_counters(counters)


@dataclass(frozen=True)
class LabelCounts(Statistic):
    schema = Schema(keys=("label",), counts=_OUTCOMES, labels=("label",))
    tally = _LabelTally

    def count(self, rows: Prepared) -> pl.DataFrame:
        truth, pred = rows.truth, rows.pred
        most = truth.offsets[-1] + pred.offsets[-1]
        places, outcomes = np.empty((2, most), np.int32), np.empty((len(_OUTCOMES), most), np.int8)
        both_sides = (truth.offsets, truth.entry_codes, pred.offsets, pred.entry_codes)
        written = list_outcomes(*both_sides, np.zeros(rows.code_count, np.int32), places, outcomes)
        return pl.DataFrame(dict(zip((ROW, "label", *_OUTCOMES), (*places[:, :written], *outcomes[:, :written]))))
