"""Counts the rows where they lie if they allow it, and joins them by id otherwise."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from mlbatch.align.repeats import IdHashes, have_repeats
from mlbatch.align.shards import RowSpill
from mlbatch.align.zipping import NeedsJoin
from mlbatch.decode.audit_keys import AuditKey, emptied_key, split_key
from mlbatch.engine.graph import Engine
from mlbatch.errors import NoRowsError
from mlbatch.pipeline import tasks
from mlbatch.pipeline.dividing import Divider
from mlbatch.pipeline.partial import Partial, merge_partials, merge_within
from mlbatch.pipeline.plan import Job, Plan
from mlbatch.pipeline.resources import Scratch
from mlbatch.sources.projection import Lookout
from mlbatch.sources.table import Table
from mlbatch.stats.counting import Recipe
from mlbatch.stats.room import NeedsShuffle

_CACHED_PIECE = 1 << 26  # Fixed, so that a large file's entries are found again whatever the workers.
_HASHES_IN_MEMORY = 1 << 25  # Bytes of input, below which the ids' hashes need no scratch.
_REPEATED_HASHES = "repeated_hashes"


@dataclass
class CountStage:
    job: Job
    engine: Engine
    scratch: Scratch
    _moves_counters: bool = False

    @property
    def _divider(self) -> Divider:
        return Divider(self.job.tables, self.engine)

    def count(self) -> Partial:
        plan = self.job.plan
        if not any(side.long for side in plan.sides):
            with suppress(NeedsJoin):
                # Hashes are not cached, and ids that rise will most likely need none.
                hashes_ids = plan.keyed and not self.job.inference.ids_rise and not plan.cache
                counted = self._count_in_place(hashes_ids=hashes_ids)
                if not plan.keyed or counted.id_order.proves_distinct:
                    return counted
                may_repeat = self._hashes_repeat(counted.id_hashes) if hashes_ids else self._hash_and_check()
                if not may_repeat:
                    return counted
        return self._count_joined()

    def _fold(self, stage: str, task: Callable[[Plan, Any], Partial], items: Sequence[Any], plan: Plan) -> Partial:
        """Keeps the slices' counters in memory if they fit. That they do not, nearly always shows at once."""
        merge = partial(merge_within, plan.recipe.schemas, plan.room.most_counters)
        if not self._moves_counters:
            with suppress(NeedsShuffle):
                return self.engine.fold(stage, task, items, plan, merge, are_large=bool(plan.recipe.slicings))
            self._moves_counters = True
        plan = replace(plan, room=replace(plan.room, counter_folder=self.scratch.lasting()))
        return self.engine.fold(stage, task, items, plan, merge)

    def _count_in_place(self, *, hashes_ids: bool) -> Partial:
        plan, tables, divider = self.job.plan, self.job.tables, self._divider
        if len(tables) > 1:
            items = divider.zipped_ranges(keyed=plan.keyed)
        else:
            piece_bytes = _CACHED_PIECE if plan.cache else divider.task_bytes
            items = [[some] for some in divider.packs(tables[0], piece_bytes, numbered=plan.numbered)]
        spare_cores = len(items) < self.engine.workers and not self.engine.is_cluster
        plan = replace(plan, spare_cores=spare_cores, hashes_ids=hashes_ids)
        is_large = sum(file.size for file in tables[0].files) > _HASHES_IN_MEMORY
        if plan.recipe.curves or (hashes_ids and is_large):
            plan = replace(plan, scratch=self.scratch.temporary())
        return self._fold("Counting", tasks.count_through_cache if plan.cache else tasks.count_in_place, items, plan)

    def _hashes_repeat(self, hashes: IdHashes) -> bool:
        if not hashes.spills:
            return have_repeats(hashes.held)
        ranges = hashes.ranges(min(self.job.plan.room.budget // 32, 1 << 21))
        return any(self.engine.map("Checking ids", tasks.find_repeats, ranges, None))

    def _hash_and_check(self) -> bool:
        """Reads the ids again, alone. Whether any hash repeats is cached for this very set of files."""
        cache = self.job.plan.cache
        key = cache.key(list(self.job.tables[0].files), "ids") if cache else ""
        if cache is None or (verdict := cache.get(key)) is None:
            hashes = (
                CountStage(self._job_of_ids(), self.engine, self.scratch)._count_in_place(hashes_ids=True).id_hashes
            )
            verdict = Partial()
            verdict.audit.note(_REPEATED_HASHES, self._hashes_repeat(hashes), [])
            if cache is not None:
                cache.put(key, verdict)
        return verdict.audit.counts[_REPEATED_HASHES] > 0

    def _job_of_ids(self) -> Job:
        side = self.job.plan.sides[0]
        slices = side.slices if side.ids_are_scoped else ()
        bare = replace(
            side, readings=(), slices=slices, weight=None, unit=None, watches=(), unseen=(), lookout=Lookout()
        )
        plan = replace(self.job.plan, sides=(bare,), recipe=Recipe(), cache=None)
        return replace(self.job, tables=self.job.tables[:1], plan=plan)

    def _count_joined(self) -> Partial:
        plan, tables = replace(self.job.plan, scratch=self.scratch.temporary()), self.job.tables
        spills, noted = self._spill(plan, dict(enumerate(tables)), is_pruned=False)
        for table, some in zip(tables, spills):
            if not some:
                raise NoRowsError(f"{table.name} has no rows.")
        counted = self._join(plan, spills)
        # An id that seems missing may lie in a file that --where left unread, and is then only filtered out.
        unread = {
            side: replace(table, pruned=frozenset(file.name for file in table.files))
            for side, (table, kind) in enumerate(zip(tables, (AuditKey.MISSING_PRED, AuditKey.MISSING_TRUTH)))
            if table.pruned and counted.audit.counts[kind]
        }
        if unread:
            more, _ = self._spill(plan, unread, is_pruned=True)
            spills = [[*some, *others] for some, others in zip(spills, more)]
            counted = self._join(plan, spills)
        # A filter that keeps only some of an id's rows picks a model or entries. The other rows excuse no gap in those.
        found = counted.audit.counts
        if splitting := frozenset(side for side in (0, 1) if found[split_key(side)] and found[emptied_key(side)]):
            counted = self._join(replace(plan, splits_ids=splitting), spills)
        return merge_partials(plan.recipe.schemas, [counted, noted])

    def _join(self, plan: Plan, spills: list[list[RowSpill]]) -> Partial:
        return self._fold("Joining", tasks.count_shards, self._divider.shard_tasks(spills, plan.room.budget), plan)

    def _spill(self, plan: Plan, tables: dict[int, Table], *, is_pruned: bool) -> tuple[list[list[RowSpill]], Partial]:
        # About one shard for each megabyte. A join takes as many of them at once as their real sizes allow.
        megabytes = sum(file.size for table in self.job.tables for file in table.files) >> 20
        shards = 1 << min(max(megabytes.bit_length(), 6), 15)
        items = [
            tasks.SpillTask(side=side, partitions=some, shards=shards, is_pruned=is_pruned)
            for side, table in tables.items()
            for some in self._divider.packs(table, self._divider.task_bytes)
        ]
        spills: list[list[RowSpill]] = [[] for _ in self.job.tables]
        results = self.engine.map("Spilling ids", tasks.spill, items, plan)
        for item, (some, _) in zip(items, results):
            spills[item.side] += some
        return spills, merge_partials({}, [noted for _, noted in results])
