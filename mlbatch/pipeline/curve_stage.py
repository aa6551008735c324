"""After counting: sweeps the spilt scores along their curves, for the whole run and then part by part."""

import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from mlbatch.engine.graph import Engine
from mlbatch.pipeline import tasks
from mlbatch.pipeline.plan import Plan
from mlbatch.pipeline.resources import Scratch
from mlbatch.prepare.slicing import BUCKETS
from mlbatch.runs.run import Slices
from mlbatch.stats.curves.ranges import Range, split_into_ranges
from mlbatch.stats.curves.statistic import CurvePoints, Family
from mlbatch.stats.curves.sweeping import StepChooser, curves_frame, list_curves, sweeps_for, with_carried
from mlbatch.stats.curves.writing import ScoreSpill
from mlbatch.stats.label_counts import LabelCounts
from mlbatch.stats.parts import ALL_SHARDS, FilePart, HeldPart, Part, SliceFrames, parquet_bytes, ranges_of_shards
from mlbatch.stats.schema import SLICE, WHOLE_RUN, Frames
from mlbatch.stats.summing import check_counters

_SMALLEST_RANGE = 1 << 16  # In entries.
_BYTES_AN_ENTRY, _BYTES_WITH_EXTRAS = 16, 64  # While it is read and sorted; and with a weight or a bucket.
_RANGES_A_WORKER = 4


@dataclass(frozen=True)
class CurveStage:
    plan: Plan
    spills: Sequence[ScoreSpill]
    engine: Engine
    scratch: Scratch

    @property
    def _replicates(self) -> int:
        return 1 + BUCKETS if self.plan.recipe.buckets else 1

    def _families(self, by: int, held: Frames) -> list[Family]:
        """Those that did not come from the cache."""
        return [family for family in self.plan.recipe.curves if family.by == by and family.statistic.name not in held]

    def of_whole_run(self, frames: Frames, choose: StepChooser) -> Frames:
        """The frames, with the curves and their chosen steps."""
        swept, points = {}, []
        for family in self._families(WHOLE_RUN, frames):
            curves = list_curves(family.statistic, frames, slices=None)
            swept[family.statistic.name], steps = self._sweep(curves, self._ranges(family, parts=1), choose)
            if steps:
                points.append(_labelled(choose(pl.concat(steps)), curves, frames[LabelCounts().name]["label"].dtype))
        return frames | swept | ({CurvePoints().name: pl.concat(points)} if points else {})

    def of_slices(self, by: int, slices: Slices) -> Slices:
        """With intervals the curves take far more room than the counts did, so parts are cut smaller."""
        families = self._families(by, {} if slices.held is None else slices.held.frames)
        if not families:
            return slices
        ranges = {family: self._ranges(family, parts=len(slices.parts)) for family in families}
        parts: list[Part] = []
        for shards, piece in (each for part in slices.parts for each in self._pieces(part, families)):
            swept = {
                family.statistic.name: self._sweep(list_curves(family.statistic, piece.frames, piece.slices), own)[0]
                for family, own in ranges.items()
            }
            content = replace(piece, frames=piece.frames | swept)
            is_all = slices.held is not None and shards == ALL_SHARDS
            parts.append(HeldPart(content) if is_all else self._stored(content, shards))
        return replace(slices, parts=tuple(parts), folders=self.scratch.lasting_folders)

    def _pieces(self, part: Part, families: Sequence[Family]) -> Iterator[tuple[range, SliceFrames]]:
        content = part.load()
        counters = np.zeros(len(ALL_SHARDS), np.int64)
        for family in families:
            slices = list_curves(family.statistic, content.frames, content.slices)[SLICE].to_numpy()
            counters += np.bincount(content.shards[slices], minlength=len(ALL_SHARDS)) * self._replicates
        for shards in ranges_of_shards(counters, self.plan.room.part_counters):
            own = range(max(shards.start, part.shards.start), min(shards.stop, part.shards.stop))
            yield own, content.within(own)

    def _stored(self, content: SliceFrames, shards: range) -> FilePart:
        files = {}
        for name, frame in content.with_texts().items():
            files[name] = self.scratch.lasting() / uuid.uuid4().hex
            files[name].put(parquet_bytes(frame, is_scratch=True))
        return FilePart(files, shards, content.counters)

    def _ranges(self, family: Family, parts: int) -> list[Range]:
        """Each part's sweeps are one stage, which should keep every worker busy."""
        spills = [spill for spill in self.spills if spill.family == family]
        if not spills:
            return []
        recipe, room = self.plan.recipe, self.plan.room
        if family.by != WHOLE_RUN:
            parts = max(parts, max(spill.segments for spill in spills) * self._replicates // room.part_counters)
        that_fit = room.budget // (_BYTES_WITH_EXTRAS if recipe.weighted or recipe.buckets else _BYTES_AN_ENTRY)
        fair_share = sum(spill.entries for spill in spills) // (max(_RANGES_A_WORKER, parts) * self.engine.workers)
        return split_into_ranges(spills, max(_SMALLEST_RANGE, min(that_fit, fair_share)))

    def _sweep(
        self, curves: pl.DataFrame, ranges: Sequence[Range], choose: StepChooser | None = None
    ) -> tuple[pl.DataFrame, list[pl.DataFrame]]:
        """The statistic, and the steps that each range chose."""
        check_counters(len(curves) * self._replicates)
        sweeps = sweeps_for(ranges, curves, self._replicates, choose)
        unfinished = [sweep for sweep in sweeps if sweep.ends_within_curve]
        weights = self.engine.map("Weighing score ranges", tasks.weigh, unfinished, None)
        swept = self.engine.map("Sweeping curves", tasks.sweep_range, with_carried(sweeps, weights), None)
        frame = curves_frame(curves, self._replicates, sweeps, [sums for sums, _ in swept])
        return frame, [steps for _, steps in swept if steps is not None]


def _labelled(steps: pl.DataFrame, curves: pl.DataFrame, label_type: pl.DataType) -> pl.DataFrame:
    steps = steps.sort("curve", "tp")
    labels = curves["label"].gather(steps["curve"]) if "label" in curves.columns else pl.lit(None, label_type)
    return steps.with_columns(label=labels).select(*CurvePoints.schema.keys, *CurvePoints.schema.counts)
