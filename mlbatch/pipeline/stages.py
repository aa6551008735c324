"""Runs the stages that count: across the workers, or all within one task."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from mlbatch.align.repeats import IdHashes, have_repeats
from mlbatch.engine.graph import Engine
from mlbatch.pipeline import tasks
from mlbatch.pipeline.dividing import Divider
from mlbatch.pipeline.partial import Partial, merge_within
from mlbatch.pipeline.plan import Plan
from mlbatch.pipeline.resources import Scratch
from mlbatch.sources.table import File
from mlbatch.stats.room import NeedsShuffle


@dataclass(frozen=True)
class Stages:
    engine: Engine
    scratch: Scratch

    def divider(self, plan: Plan, files: Sequence[Sequence[File]]) -> Divider:
        return Divider([side.format for side in plan.sides], files, self.engine)

    def fold(self, stage: str, task: Callable[[Plan, Any], Partial], items: Sequence[Any], plan: Plan) -> Partial:
        """Keeps the slices' counters in memory if they fit. That they do not, nearly always shows at once."""
        merge = partial(merge_within, plan.recipe.schemas, plan.room.most_counters)
        try:
            return self.engine.fold(stage, task, items, plan, merge, are_large=bool(plan.recipe.slicings))
        except NeedsShuffle:
            if plan.is_one_task:  # The stage that this task belongs to must start again.
                raise
        return self.engine.fold(stage, task, items, self.moving_counters(plan), merge)

    def moving_counters(self, plan: Plan) -> Plan:
        return replace(plan, room=replace(plan.room, counter_folder=self.scratch.lasting()))

    def hashing_ids(self, plan: Plan, files: Sequence[File], *, most_in_memory: int) -> Plan:
        """The hashes go through scratch if the files have more bytes than `most_in_memory`."""
        is_large = sum(file.size for file in files) > most_in_memory
        return replace(plan, hashes_ids=True, hash_scratch=self.scratch.temporary() if is_large else None)

    def hashes_repeat(self, plan: Plan, hashes: IdHashes) -> bool:
        if not hashes.spills:
            return have_repeats(hashes.held)
        ranges = hashes.ranges(min(plan.room.budget // 32, 1 << 21))
        return any(self.engine.map("Checking ids", tasks.find_repeats, ranges, None))
