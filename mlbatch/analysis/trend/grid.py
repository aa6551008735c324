"""One --by of a trend as a grid, with a line for each slice and a cell on it for each period."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from mlbatch.analysis.figures import Figures, Finisher
from mlbatch.analysis.intervals import Estimate
from mlbatch.arrays import Array, places_in
from mlbatch.decode.gaps import Gap
from mlbatch.decode.slices import JOINER
from mlbatch.errors import UsageError, listed
from mlbatch.runs.merging import merged_frames
from mlbatch.runs.run import Run, Slices
from mlbatch.stats.gaps import labelled_shares
from mlbatch.stats.parts import HeldPart, SliceFrames
from mlbatch.stats.schema import SLICE, Frames

MOST_CELLS = 5_000_000
_COUNTERS_AT_ONCE = 2_000_000  # Of windows, before they are summed.


def periods_and_lines(texts: pl.Series) -> tuple[pl.Series, pl.Series]:
    """A slice's text starts with its period. The rest is empty for the whole run."""
    periods, lines = texts.str.splitn(JOINER, 2).struct.unnest()
    return periods, lines.fill_null("")


def slice_texts(slices: Slices, figures: Figures) -> pl.Series:
    """With those that have only unlabelled predictions."""
    return figures.slices if slices.gaps is None else pl.concat([figures.slices, slices.gaps[SLICE]])


@dataclass(frozen=True, kw_only=True)
class Cells:
    """One of each for each cell: line after line, and period after period within a line."""

    rows: Array
    estimates: dict[str, Estimate]


@dataclass(frozen=True, kw_only=True)
class Grid:
    run: Run
    slices: Slices
    figures: Figures
    periods: pl.Series
    window: int

    def __post_init__(self) -> None:
        if self.size > MOST_CELLS:
            raise UsageError(
                f"--by {listed(self.columns)} has {len(self.lines):,} slices in {len(self.periods):,} periods, and a "
                f"trend at most {MOST_CELLS:,} of both together. Slice by a coarser column, or give a longer --every."
            )

    @property
    def columns(self) -> tuple[str, ...]:
        return self.slices.columns[1:]

    @cached_property
    def lines(self) -> pl.Series:
        """The slices' texts, less the period."""
        return periods_and_lines(slice_texts(self.slices, self.figures))[1].unique().sort()

    @property
    def size(self) -> int:
        return len(self.lines) * len(self.periods)

    def _cells(self, texts: pl.Series) -> Array:
        periods, lines = periods_and_lines(texts)
        return places_in(lines, self.lines) * np.int32(len(self.periods)) + places_in(periods, self.periods)

    def _laid_out(self, figures: Figures, cells: Array) -> Cells:
        """A cell with no rows has undefined values."""
        places = np.full(self.size, -1)
        places[cells] = np.arange(len(cells))
        return Cells(
            rows=np.append(figures.rows, 0)[places],
            estimates={name: estimate.take(places) for name, estimate in figures.estimates.items()},
        )

    @cached_property
    def single(self) -> Cells:
        """Each period alone."""
        return self._laid_out(self.figures, self._cells(self.figures.slices))

    @cached_property
    def windows(self) -> Cells:
        """Each period with those before it, as a run on their rows would give."""
        if self.window == 1:
            return self.single
        figures = Figures.concat(list(self._window_figures()))
        return self._laid_out(figures, figures.slices.to_numpy())

    def _window_figures(self) -> Iterator[Figures]:
        """A few periods' windows at a time, since they may hold many times the periods' own counters."""
        finisher, count = Finisher.of(self.run, self.slices), len(self.periods)
        schemas = {name: schema for name, schema in self.run.basis.schemas.items() if name in self.slices.statistics}
        counters = sum(part.counters for part in self.slices.parts) * min(self.window, count)
        step = max(1, count * _COUNTERS_AT_ONCE // max(counters, 1))
        for start in range(0, count, step):
            frames = merged_frames(self._shifted(range(start, min(start + step, count))), schemas, with_buckets=True)
            if len((content := SliceFrames.from_texts(frames)).slices):
                yield finisher.finish_part(HeldPart(content))

    def _shifted(self, ends: range) -> Iterator[Frames]:
        """Each period's counters once for every window that they are in, keyed by the cell of its last period."""
        for part in self.slices.parts:
            content = part.load()
            cells = self._cells(content.slices)
            periods = cells % len(self.periods)
            is_needed = (periods > ends.start - self.window) & (periods < ends.stop)
            needed = content.only(is_needed)
            cells, periods = cells[is_needed], periods[is_needed]
            for shift in range(min(self.window, ends.stop)):
                is_in = (periods + shift >= ends.start) & (periods + shift < ends.stop)
                yield SliceFrames(pl.Series(cells + shift), needed.frames).only(is_in).with_texts()

    def _window_sums(self, by_cell: Array) -> Array:
        running = np.cumsum(by_cell.reshape(len(self.lines), len(self.periods)), axis=1)
        running[:, self.window :] -= running[:, : -self.window].copy()
        return running.reshape(-1)

    @cached_property
    def labelled_shares(self) -> Array:
        """Of each window."""
        gaps = self.slices.gaps
        if gaps is None:
            return np.full(self.size, np.nan)
        cells = self._cells(gaps[SLICE])
        unlabelled, filled = (
            self._window_sums(np.bincount(cells, gaps[str(gap)].to_numpy(), self.size))
            for gap in (Gap.UNLABELLED, Gap.FILLED)
        )
        return labelled_shares(rows=self.windows.rows, unlabelled=unlabelled, filled=filled)
