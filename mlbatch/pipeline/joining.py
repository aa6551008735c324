"""Joins one group of files by id: spills its rows by shard, and pairs and counts each shard."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from mlbatch.align.shards import RowSpill
from mlbatch.align.sieve import merge_sieves, sieve_of, sieve_words
from mlbatch.arrays import Array
from mlbatch.decode.side import PREDICTIONS_TABLE
from mlbatch.pipeline import tasks
from mlbatch.pipeline.file_groups import FileGroup
from mlbatch.pipeline.partial import Partial, merge_partials
from mlbatch.pipeline.plan import Plan
from mlbatch.pipeline.stages import Stages
from mlbatch.settings import Policy
from mlbatch.sources.partitions import pack


@dataclass(frozen=True)
class _Spilt:
    """One table."""

    spills: list[RowSpill]
    noted: Partial


@dataclass(frozen=True)
class Join:
    plan: Plan
    group: FileGroup
    stages: Stages

    def count(self) -> Partial:
        plan = replace(self.plan, row_scratch=self.stages.scratch.temporary())
        # In a long table an id stands on many rows, so its rows cannot be counted for missing ids.
        can_sift = plan.policies.missing_truth is Policy.SKIP and not plan.sides[PREDICTIONS_TABLE].long
        if len(plan.sides) > 1 and can_sift:
            (labels,) = self._spill(plan, [1])
            tables = [self._spill_labelled(plan, self._sieve(labels.spills)), labels]
        else:
            tables = self._spill(plan, range(len(plan.sides)))
        divider = self.stages.divider(plan, self.group.files)
        items = divider.shard_tasks(
            [table.spills for table in tables], plan.room.budget, are_in_memory=plan.is_one_task
        )
        counted = self.stages.fold("Joining", tasks.count_shards, items, plan)
        return merge_partials(plan.recipe.schemas, [counted, *(table.noted.without_ids() for table in tables)])

    def _sieve(self, labels: Sequence[RowSpill]) -> Array:
        ids, engine = sum(spill.rows for spill in labels), self.stages.engine
        items = pack(((spill, spill.rows) for spill in labels), ids // engine.workers + 1)
        words = sieve_words(ids, self.plan.room.budget)
        return engine.fold("Listing labelled ids", sieve_of, items, words, merge_sieves, are_large=True)

    def _spill_labelled(self, plan: Plan, sieve: Array) -> _Spilt:
        """The predictions that pass the sieve. If any of the others may repeat, the join must see them all."""
        sifting = replace(plan, sieve=sieve)
        if plan.ids_rise:
            (predictions,) = self._spill(sifting, [PREDICTIONS_TABLE])
            if predictions.noted.id_order.proves_distinct:
                return predictions
        sifting = self.stages.hashing_ids(
            sifting, self.group.files[PREDICTIONS_TABLE], most_in_memory=plan.room.budget // 2
        )
        (predictions,) = self._spill(sifting, [PREDICTIONS_TABLE])
        if self.stages.hashes_repeat(plan, predictions.noted.id_hashes):
            (predictions,) = self._spill(plan, [PREDICTIONS_TABLE])
        return predictions

    def _spill(self, plan: Plan, sides: Sequence[int]) -> list[_Spilt]:
        items = [item for side in sides for item in self._spill_tasks(side)]
        results = self.stages.engine.map("Spilling ids", tasks.spill, items, plan)
        by_side = [[result for item, result in zip(items, results) if item.side == side] for side in sides]
        return [
            _Spilt([spill for spills, _ in own for spill in spills], merge_partials({}, [noted for _, noted in own]))
            for own in by_side
        ]

    def _spill_tasks(self, side: int) -> list[tasks.SpillTask]:
        """At least one, since the join needs a table's columns even where the group has none of its files."""
        # About one shard for each megabyte. A join takes as many of them at once as their real sizes allow.
        shards = 1 << min(max((self.group.cost >> 20).bit_length(), 6), 15)
        items = []
        for is_pruned, files in ((False, self.group.files), (True, self.group.pruned_to_read(self.plan))):
            divider = self.stages.divider(self.plan, files)
            items += [
                tasks.SpillTask(side=side, partitions=some, shards=shards, is_pruned=is_pruned)
                for some in divider.packs(side, divider.task_bytes)
            ]
        return items or [tasks.SpillTask(side=side, partitions=[], shards=shards, is_pruned=False)]
