"""Each slice's gaps in the labelling. They are kept apart from the statistics, since a slice may have nothing else."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import polars as pl

from mlbatch.arrays import Array, places_in
from mlbatch.decode.gaps import Gap
from mlbatch.prepare.slicing import Slicing
from mlbatch.stats.room import Room
from mlbatch.stats.running_sum import Destiny, RunningSum
from mlbatch.stats.schema import ROWS, SLICE, Schema
from mlbatch.stats.summing import merged

GAPS = Schema(counts=tuple(map(str, Gap)))
NO_GAPS = pl.DataFrame(schema={SLICE: pl.String} | dict.fromkeys(GAPS.counts, pl.Int64))
_OF_ONE_KIND = Schema(counts=(ROWS,))


class GapCounting:
    """In one task."""

    def __init__(self, slicings: Sequence[Slicing], room: Room) -> None:
        self._slicings, self._room = slicings, room
        self._sums: dict[tuple[int, Gap], RunningSum] = {}

    def note(self, gap: Gap, per_row: Mapping[str, Array], rows: Array) -> None:
        for by, slicing in enumerate(self._slicings):
            codes = slicing.codes_of_rows(per_row, rows)
            if codes is not None and len(codes):
                running = self._sums.setdefault((by, gap), RunningSum(_OF_ONE_KIND, self._room, Destiny.WHOLE_RUN))
                running.add_facts(pl.DataFrame({SLICE: codes}))

    def finish(self) -> dict[int, pl.DataFrame]:
        """For each --by that has any."""
        found: dict[int, list[pl.DataFrame]] = {}
        for (by, gap), running in self._sums.items():
            for frame in running.take():
                counts = {str(kind): frame[ROWS] if kind is gap else np.zeros(len(frame), np.int64) for kind in Gap}
                texts = self._slicings[by].names.texts(frame[SLICE].to_numpy())
                found.setdefault(by, []).append(pl.DataFrame({SLICE: texts} | counts))
        return {by: merged_gaps(frames) for by, frames in found.items()}


def merged_gaps(frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
    return merged(GAPS, list(frames))


def gaps_of(slices: pl.Series, gaps: pl.DataFrame, gap: Gap) -> Array:
    """How many rows of each of these slices have the gap."""
    return np.append(gaps[str(gap)].to_numpy(), 0)[places_in(slices, gaps[SLICE])]


def labelled_shares(*, rows: Array, unlabelled: Array, filled: Array) -> Array:
    """Of the rows that have a prediction. NaN where there are none."""
    labelled = np.maximum(rows - filled, 0)
    predicted = labelled + unlabelled
    return np.where(predicted > 0, labelled / np.maximum(predicted, 1), np.nan)
