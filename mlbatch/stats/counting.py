"""Counts one task's batches into the statistics that the recipe names."""

from dataclasses import dataclass, field, replace

import polars as pl

from mlbatch.batch import Batch
from mlbatch.decode.codes import Codebook
from mlbatch.prepare.prepared import Prepared
from mlbatch.prepare.slicing import Slicing, buckets_of
from mlbatch.prepare.steps import Preparation
from mlbatch.settings import Outside
from mlbatch.stats.coding import Coding
from mlbatch.stats.curves.statistic import Curves, Family
from mlbatch.stats.curves.writing import ScoreWriter
from mlbatch.stats.overlaps import Overlaps
from mlbatch.stats.room import NeedsShuffle, Room
from mlbatch.stats.running_sum import Destiny, RunningSum
from mlbatch.stats.schema import BUCKET, SLICE, WHOLE_RUN, Frames, Schema
from mlbatch.stats.slice_shuffle import CounterSpill, spill_counters
from mlbatch.stats.statistic import Statistic
from mlbatch.stats.tally import GroupKeys, Tally
from mlbatch.stats.totals import Totals


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """What to count."""

    preparation: Preparation = Preparation()
    whole: tuple[Statistic, ...] = ()  # For the whole run.
    sliced: tuple[Statistic, ...] = ()  # Those of them that are counted for each slice too.
    slicings: tuple[Slicing, ...] = ()
    buckets: bool = False
    unbucketed: tuple[str, ...] = ()  # The statistics that need no buckets even so.
    weighted: bool = False

    @property
    def schemas(self) -> dict[str, Schema]:
        return {statistic.name: statistic.schema for statistic in self.whole}

    @property
    def curves(self) -> list[Family]:
        return [Family(each, by) for each in self.whole if isinstance(each, Curves) for by in self.groupings(each)]

    @property
    def for_curves_alone(self) -> "Recipe":
        whole, sliced = (tuple(each for each in some if isinstance(each, Curves)) for some in (self.whole, self.sliced))
        return replace(self, whole=whole, sliced=sliced)

    def groupings(self, statistic: Statistic) -> list[int]:
        sliced = {each.name for each in self.sliced}
        return [WHOLE_RUN, *(range(len(self.slicings)) if statistic.name in sliced else ())]

    def coding(self, codebook: Codebook, by: int) -> Coding:
        return Coding(codebook, None if by == WHOLE_RUN else self.slicings[by].names)


@dataclass
class Counting:
    recipe: Recipe
    codebook: Codebook
    room: Room
    score_writer: ScoreWriter | None = None
    counter_spills: list[CounterSpill] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._will_move = self.room.counter_folder is not None
        self._tallies = [self._tally(statistic) for statistic in self.recipe.whole if statistic.schema.is_additive]

    def _tally(self, statistic: Statistic) -> Tally:
        groupings = self.recipe.groupings(statistic)
        if self._follows_from_overlaps(statistic):  # Where those stay in memory.
            with_overlaps = [WHOLE_RUN] if self._will_move else self.recipe.groupings(Overlaps())
            groupings = [by for by in groupings if by not in with_overlaps]
        elif len(groupings) > 1 and not self._will_move:  # The first --by adds up to the whole run.
            groupings.remove(WHOLE_RUN)
        of_slices = Destiny.MOVED_SLICES if self._will_move else Destiny.HELD_SLICES
        label_limit = self.codebook.code_limit if self.codebook.outside is Outside.WRONG else None
        sums = {
            by: RunningSum(
                statistic.schema, self.room, Destiny.WHOLE_RUN if by == WHOLE_RUN else of_slices, label_limit
            )
            for by in groupings
        }
        return statistic.tally(statistic, sums, self.room.budget)

    def _follows_from_overlaps(self, statistic: Statistic) -> bool:
        return isinstance(statistic, Totals) and Overlaps().name not in self.recipe.unbucketed

    def add(self, batch: Batch) -> None:
        if not batch.rows:
            return
        rows = Prepared(batch, self.recipe.preparation, self.codebook)
        groupings = self._group_keys(batch)
        without_buckets = {by: {name: keys[name] for name in keys if name != BUCKET} for by, keys in groupings.items()}
        for tally in self._tallies:
            if tally.sums:
                tally.add(rows, without_buckets if tally.statistic.name in self.recipe.unbucketed else groupings)
        if self.score_writer is not None:
            self.score_writer.add(rows, groupings)
        if not self._will_move:
            self._check_room()
        elif 4 * sum(tally.sums[by].nbytes for tally, by in self._sliced()) > self.room.budget:
            self._spill()

    def _group_keys(self, batch: Batch) -> dict[int, GroupKeys]:
        bucket = {BUCKET: buckets_of(batch)} if self.recipe.buckets else {}
        sliced = {by: {SLICE: slicing.codes(batch)} | bucket for by, slicing in enumerate(self.recipe.slicings)}
        return {WHOLE_RUN: bucket} | sliced

    def _sliced(self) -> list[tuple[Tally, int]]:
        return [(tally, by) for tally in self._tallies for by in tally.sums if by != WHOLE_RUN]

    def _has_room(self) -> bool:
        counters = sum(tally.sums[by].counters + tally.held_counters(by) for tally, by in self._sliced())
        return counters <= self.room.most_counters

    def _check_room(self) -> None:
        if self._has_room():
            return
        for tally, by in self._sliced():
            tally.sums[by].merge()
        if not self._has_room():
            raise NeedsShuffle

    def _spill(self) -> None:
        for tally, by in self._sliced():
            if counters := tally.sums[by].take():
                coding = self.recipe.coding(self.codebook, by)
                spill = spill_counters(counters, by=by, statistic=tally.statistic, coding=coding, room=self.room)
                self.counter_spills.append(spill)

    def finish(self) -> dict[int, Frames]:
        """The statistics of each grouping, less those that were spilt. With no rows there are none."""
        if self.score_writer is not None:
            self.score_writer.flush()
        for tally in self._tallies:
            tally.finish()
        if self._will_move:
            self._spill()
        statistics: dict[int, Frames] = {}
        for tally in self._tallies:
            for by, frame in self._taken(tally).items():
                decoded = self.recipe.coding(self.codebook, by).decoded(frame, tally.statistic.schema)
                statistics.setdefault(by, {})[tally.statistic.name] = decoded
        for frames in statistics.values():
            if Overlaps().name in frames and self._follows_from_overlaps(Totals()):
                frames[Totals().name] = Totals().from_overlaps(frames[Overlaps().name])
        return statistics

    def _taken(self, tally: Tally) -> dict[int, pl.DataFrame]:
        frames = {by: frame for by, running in tally.sums.items() for frame in running.take()}
        if frames and WHOLE_RUN not in tally.sums and not self._follows_from_overlaps(tally.statistic):
            frames[WHOLE_RUN] = tally.statistic.merge([frames[0].drop(SLICE)])
        return frames
