"""Counts rows where they lie: one table, or two in the same order. It raises NeedsJoin if their ids forbid that."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from mlbatch.align.zipping import NeedsJoin
from mlbatch.decode.audit_keys import AuditKey
from mlbatch.pipeline import reuse, tasks
from mlbatch.pipeline.cache import Cache
from mlbatch.pipeline.file_groups import FileGroup, as_one_group
from mlbatch.pipeline.partial import Partial, merge_partials
from mlbatch.pipeline.plan import Plan
from mlbatch.pipeline.stages import Stages
from mlbatch.sources.partitions import pack
from mlbatch.sources.projection import Lookout
from mlbatch.stats.counting import Recipe

_CACHED_PIECE = 1 << 26  # Fixed, so that a large file's entries are found again whatever the workers.
_HASHES_IN_MEMORY = 1 << 25  # Bytes of input, below which the ids' hashes need no scratch.
_VERDICTS_A_TASK = 32


@dataclass(frozen=True)
class InPlace:
    plan: Plan
    stages: Stages

    def count(self, everything: FileGroup, groups: Sequence[FileGroup]) -> Partial:
        """`groups` divide the same files, and an id can repeat only within one."""
        plan = self.plan
        # Hashes are not cached, and ids that rise will most likely need none.
        hashes_ids = plan.keyed and not plan.ids_rise and not plan.cache
        counted = self._count(everything, hashes_ids=hashes_ids)
        if not plan.keyed or counted.id_order.proves_distinct:
            return counted.without_ids()
        if hashes_ids:
            may_repeat = self.stages.hashes_repeat(plan, counted.id_hashes)
        elif plan.cache is None:
            may_repeat = self._hash_and_check(everything)
        else:
            verdicts = self._verdicts(plan.cache, groups)
            may_repeat = verdicts.audit.counts[AuditKey.DUPLICATE_IDS] > 0
            counted.entries |= verdicts.entries
        if may_repeat:
            raise NeedsJoin
        return counted.without_ids()

    def _count(self, group: FileGroup, *, hashes_ids: bool) -> Partial:
        plan, engine = self.plan, self.stages.engine
        divider = self.stages.divider(plan, group.files[: len(plan.sides)])
        if len(plan.sides) > 1:
            items = divider.zipped_ranges(keyed=plan.keyed)
        else:
            piece_bytes = _CACHED_PIECE if plan.cache else divider.task_bytes
            items = [[some] for some in divider.packs(0, piece_bytes, numbered=plan.numbered)]
        plan = replace(plan, spare_cores=len(items) < engine.workers and not engine.is_cluster)
        if hashes_ids:
            plan = self.stages.hashing_ids(plan, group.files[0], most_in_memory=_HASHES_IN_MEMORY)
        return self.stages.fold("Counting", reuse.count_pieces if plan.cache else tasks.count_in_place, items, plan)

    def _hash_and_check(self, group: FileGroup) -> bool:
        """Reads the ids again, alone."""
        side = self.plan.sides[0]
        slices = side.slices if side.ids_are_scoped else ()
        bare = replace(
            side, readings=(), slices=slices, weight=None, unit=None, watches=(), unseen=(), lookout=Lookout()
        )
        plan = replace(self.plan, sides=(bare,), recipe=Recipe(), cache=None)
        return self.stages.hashes_repeat(plan, InPlace(plan, self.stages)._count(group, hashes_ids=True).id_hashes)

    def _verdicts(self, cache: Cache, groups: Sequence[FileGroup]) -> Partial:
        """Whether any hash repeats is cached for each group. The others are checked together, and share their verdict.

        That may be a false alarm for some of them, which only sends them to the join.
        """
        by_key = {cache.key(group.files[0], "ids"): group for group in groups}
        packs = pack(((key, 1) for key in by_key), _VERDICTS_A_TASK)
        found = (verdict for some in self.stages.engine.map("Reusing", _look_up, packs, cache) for verdict in some)
        verdicts = {key: verdict for key, verdict in zip(by_key, found) if verdict is not None}
        if unknown := [key for key in by_key if key not in verdicts]:
            verdict = Partial()
            may_repeat = self._hash_and_check(as_one_group([by_key[key] for key in unknown]))
            verdict.audit.note(AuditKey.DUPLICATE_IDS, may_repeat, [])
            verdicts |= {key: cache.put(key, verdict) for key in unknown}
        return merge_partials({}, list(verdicts.values()))


def _look_up(cache: Cache, keys: Sequence[str]) -> list[Partial | None]:
    return [cache.get(key) for key in keys]
