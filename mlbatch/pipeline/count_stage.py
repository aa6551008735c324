"""Counts one table where it lies if its ids allow that. Anything else is paired by id, one group of files at a time."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from mlbatch.align.zipping import NeedsJoin
from mlbatch.decode.audit_keys import AuditKey, emptied_key, split_key
from mlbatch.engine.inline import InlineEngine
from mlbatch.pipeline.file_groups import FileGroup, as_one_group, file_groups, folder_places, whole_tables
from mlbatch.pipeline.in_place import InPlace
from mlbatch.pipeline.joining import Join
from mlbatch.pipeline.partial import Partial, merge_partials
from mlbatch.pipeline.plan import Job, Plan
from mlbatch.pipeline.resources import Scratch
from mlbatch.pipeline.reuse import through_cache
from mlbatch.pipeline.stages import Stages
from mlbatch.pipeline.tasks import gathered, moved
from mlbatch.settings import Policy
from mlbatch.sources.partitions import pack, task_bytes

_SMALLEST_GROUP = 1 << 20  # In bytes, on average. With no cache, smaller ones are quicker to join all at once.
_LARGEST_IN_ONE_TASK = 1 << 27
_MISSING = (AuditKey.MISSING_PRED, AuditKey.MISSING_TRUTH)  # For each table.


@dataclass(frozen=True)
class CountStage:
    job: Job
    stages: Stages

    def count(self) -> Partial:
        plan, tables = self.job.plan, self.job.tables
        if plan.recipe.curves:
            plan = replace(plan, score_scratch=self.stages.scratch.temporary())
        groups = file_groups(tables, plan.sides)
        if len(tables) == 1 and not plan.sides[0].long:
            with suppress(NeedsJoin):
                return InPlace(plan, self.stages).count(whole_tables(tables), groups)
        are_small = sum(group.cost for group in groups) < _SMALLEST_GROUP * len(groups)
        if plan.cache is None and len(groups) > 1 and are_small:
            plan, groups = replace(plan, ids_rise=False), [as_one_group(groups)]
        return self._count_paired(plan, groups)

    def _count_paired(self, plan: Plan, groups: list[FileGroup]) -> Partial:
        """What an id means that one table seems to lack is settled for all the groups together."""
        if len(plan.sides) == 1:
            return self._count_groups(plan, groups)
        # It may lie in a file that --where left unread, and is then only filtered out.
        with_pruned = frozenset(side for side in (0, 1) if any(group.pruned[side] for group in groups))
        may_lack = {side for side in (0, 1) if plan.policies.for_missing(_MISSING[side]) is not Policy.ERROR}
        plan = replace(plan, reads_pruned=with_pruned & may_lack)
        counted = self._count_groups(plan, groups)
        if unread := {side for side in with_pruned - may_lack if counted.audit.counts[_MISSING[side]]}:
            plan = replace(plan, reads_pruned=plan.reads_pruned | unread)
            counted = self._count_groups(plan, groups, earlier=counted)
        # A filter that keeps only some of an id's rows picks a model or entries. The other rows excuse no gap in those.
        found = counted.audit.counts
        if splitting := frozenset(side for side in (0, 1) if found[split_key(side)] and found[emptied_key(side)]):
            counted = self._count_groups(replace(plan, splits_ids=splitting), groups, earlier=counted)
        return counted

    def _count_groups(self, plan: Plan, groups: list[FileGroup], earlier: Partial | None = None) -> Partial:
        """The cache's entries for an `earlier` attempt stay in use, since the next run will make it too."""
        total = Partial(entries=set() if earlier is None else earlier.entries)
        for counted in self._counts_of(plan, groups):
            total = merge_partials(plan.recipe.schemas, [total, counted])
            if total.counter_spills or total.slice_counters > plan.room.most_counters:
                total = moved(self.stages.moving_counters(plan), total)
        return total

    def _counts_of(self, plan: Plan, groups: list[FileGroup]) -> Iterator[Partial]:
        """A group is one task's work if there are enough groups for all the workers. Else they all share it."""
        engine, total_bytes = self.stages.engine, sum(group.cost for group in groups)
        most_bytes = min(max(total_bytes // engine.workers, _SMALLEST_GROUP), _LARGEST_IN_ONE_TASK)
        if len(groups) == 1:
            most_bytes = -1
        pairing = _Pairing(self.stages, may_zip=_may_zip(plan, groups))
        if small := [(group, group.cost) for group in groups if group.cost <= most_bytes]:
            packs = pack(small, task_bytes(total_bytes, engine.workers, engine.fewest_rounds))
            task = partial(_count_in_one_task, scratch=self.job.settings.scratch, may_zip=pairing.may_zip)
            yield self.stages.fold("Joining", task, packs, plan)
        yield from (pairing.count(plan, group) for group in groups if group.cost > most_bytes)


def _may_zip(plan: Plan, groups: Sequence[FileGroup]) -> bool:
    """Zipping does not note what a filter did to each id, which the join of another group may depend on."""
    if len(plan.sides) == 1 or any(side.long for side in plan.sides):
        return False
    places = folder_places(plan.sides)
    return len(groups) == 1 or all(
        set(condition.columns.values()) <= {side.ids[place] for place in places}
        for side in plan.sides
        for condition in side.conditions
    )


@dataclass
class _Pairing:
    """Pairs groups where their rows lie, until one shows that the tables are not in the same order."""

    stages: Stages
    may_zip: bool

    def count(self, plan: Plan, group: FileGroup) -> Partial:
        files = [*group.files, *group.pruned_to_read(plan)]
        cache, more = plan.cache, (list(map(len, files)), sorted(plan.splits_ids))
        if cache is None:
            return self._pair(group, plan)
        key = cache.key([file for some in files for file in some], *more)
        return through_cache(plan, key, group.names, partial(self._pair, group))

    def _pair(self, group: FileGroup, plan: Plan) -> Partial:
        plan = group.applied_to(plan)
        if self.may_zip and all(group.files):
            with suppress(NeedsJoin):
                return InPlace(plan, self.stages).count(group, [group])
            self.may_zip = False
        return Join(plan, group, self.stages).count()


def _count_in_one_task(plan: Plan, groups: Sequence[FileGroup], *, scratch: str | None, may_zip: bool) -> Partial:
    """The rows stay in this process, or in a scratch folder of its own."""
    engine, plan = InlineEngine(), replace(plan, is_one_task=True)
    with Scratch(scratch, engine) as own_scratch:
        pairing = _Pairing(Stages(engine, own_scratch), may_zip)
        return gathered(plan, (pairing.count(plan, group) for group in groups))
