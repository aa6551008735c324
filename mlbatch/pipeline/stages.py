"""The stages that turn a plan into counts: count in place if the rows allow it, else join; then sweep the scores."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np
import polars as pl

from mlbatch.align.audit import Audit
from mlbatch.align.repeats import IdHashes, have_repeats
from mlbatch.align.shards import RowSpill
from mlbatch.align.zipping import NeedsJoin, unequal_lengths
from mlbatch.engine.graph import Engine
from mlbatch.errors import NoRowsError
from mlbatch.pipeline import tasks
from mlbatch.pipeline.counts import Counts, merge_counts
from mlbatch.pipeline.plan import Plan
from mlbatch.sources import partitions
from mlbatch.sources.partitions import FileBlocks, cost, pack
from mlbatch.sources.projection import Lookout
from mlbatch.sources.table import File, Partition, Table
from mlbatch.stats import curves
from mlbatch.stats.counter import Recipe
from mlbatch.stats.score_runs import split_into_ranges
from mlbatch.stats.statistics import Statistics
from mlbatch.storage.locations import Location, retrying

_CACHED_PIECE = 1 << 26  # Fixed, so that a large file's entries are found again whatever the workers.
_SMALLEST_SHARD, _LARGEST_SHARD = 1 << 20, 1 << 24  # In bytes.
_HASHES_IN_MEMORY = 1 << 25  # Bytes of input, below which the ids' hashes need no scratch.
_SMALLEST_RANGE = 1 << 16  # In scores.


@dataclass(frozen=True)
class Stages:
    tables: list[Table]
    plan: Plan
    engine: Engine
    scratch: Callable[[], Location]  # Makes the folder when it is first needed.
    ids_rise: bool = False  # As far as the sample shows.

    def count(self) -> Counts:
        if not any(side.long for side in self.plan.sides):
            with suppress(NeedsJoin):
                # Hashes are not cached, and ids that rise will most likely need none.
                hashes_ids = self.plan.keyed and not self.ids_rise and not self.plan.cache
                counts = self._count_in_place(hashes_ids)
                if not self.plan.keyed or counts.id_order.proves_distinct:
                    return counts
                if not (self._repeat(counts.id_hashes) if hashes_ids else self._hash_and_check()):
                    return counts
        return self._count_joined()

    @property
    def _task_bytes(self) -> int:
        total = sum(cost(file) for table in self.tables for file in table.files)
        return partitions.task_bytes(total, self.engine.workers, self.engine.fewest_rounds)

    def _count_in_place(self, hashes_ids: bool) -> Counts:
        if len(self.tables) > 1:
            items = self._zipped_ranges()
        else:
            piece = _CACHED_PIECE if self.plan.cache else self._task_bytes
            items = [[some] for some in self._packs(self.tables[0], piece, self.plan.numbered)]
        plan = replace(self.plan, spare_cores=len(items) < self.engine.workers and not self.engine.is_cluster)
        plan = replace(plan, hashes_ids=hashes_ids)
        is_large = sum(file.size for file in self.tables[0].files) > _HASHES_IN_MEMORY
        if plan.recipe.curves or (hashes_ids and is_large):
            plan = replace(plan, scratch=self.scratch())
        return self.engine.fold(
            "Counting", tasks.count_through_cache if plan.cache else tasks.count_in_place, items, plan, merge_counts
        )

    def _packs(self, table: Table, piece: int, numbered: bool = False) -> list[list[Partition]]:
        counted = self._counted(table, lambda file: numbered or file.size > piece)
        return pack(partitions.split(counted, piece), self._task_bytes)

    def _counted(self, table: Table, needed: Callable[[File], bool]) -> list[FileBlocks]:
        """Reads the footers of the files that need it."""
        chosen = [file for file in table.files if needed(file)]
        if len(chosen) > 64 and chosen[0].location:
            packs = pack(((file, 1) for file in chosen), max(16, len(chosen) // (4 * self.engine.workers)))
            found = iter(
                [
                    each
                    for some in self.engine.map("Reading footers", partitions.count_blocks, packs, table.format)
                    for each in some
                ]
            )
        else:
            found = iter(retrying(lambda: partitions.count_blocks(table.format, chosen)))
        return [next(found) if needed(file) else (file, None) for file in table.files]

    def _zipped_ranges(self) -> list[list[list[Partition]]]:
        counted = [self._counted(table, lambda _: True) for table in self.tables]
        rows, other = map(partitions.total_rows, counted)
        if rows is None or other is None:  # Text is read from its start, so one task takes it all.
            if self.plan.keyed and max(len(table.files) for table in self.tables) > 1:
                raise NeedsJoin
            return [[[Partition(file) for file in table.files] for table in self.tables]]
        if rows != other:
            raise NeedsJoin if self.plan.keyed else unequal_lengths(rows, other)
        # Cutting within a block decodes its start twice, so cut where the table with the larger blocks allows.
        blocks = max(([size for _, sizes in side for size in sizes or ()] for side in counted), key=max)
        share = self._task_bytes / sum(cost(file) for table in self.tables for file in table.files)
        ends = list(accumulate(map(sum, pack(zip(blocks, blocks), max(1, int(rows * share))))))
        return [list(pair) for pair in zip(*(partitions.row_ranges(side, ends) for side in counted))]

    def _repeat(self, hashes: IdHashes) -> bool:
        if not hashes.spills:
            return have_repeats(hashes.held)
        ranges = hashes.ranges(min(self.plan.budget // 32, 1 << 21))
        return any(self.engine.map("Checking ids", tasks.find_repeats, ranges, None))

    def _hash_and_check(self) -> bool:
        """Reads the ids again, alone. Whether any hash repeats is cached for this very set of files."""
        side, cache = self.plan.sides[0], self.plan.cache
        key = cache.key(list(self.tables[0].files), "ids") if cache else ""
        if cache is None or (counts := cache.get(key)) is None:
            slices = side.slices if side.ids_are_scoped else ()
            bare = replace(side, readings=(), slices=slices, weight=None, unit=None)
            bare = replace(bare, watches=(), unseen=(), lookout=Lookout())
            plan = replace(self.plan, sides=(bare,), recipe=Recipe(), cache=None)
            hashes = replace(self, tables=self.tables[:1], plan=plan)._count_in_place(hashes_ids=True).id_hashes
            counts = Counts()
            counts.audit.note("repeated_hashes", self._repeat(hashes), [])
            if cache is not None:
                cache.put(key, counts)
        return counts.audit.counts["repeated_hashes"] > 0

    def _count_joined(self) -> Counts:
        plan = replace(self.plan, scratch=self.scratch())
        # Spills use many fine shards, and reducers take as many of them at once as the real sizes allow.
        stored = sum(file.size for table in self.tables for file in table.files)
        fine = 1 << min(max((stored >> 20).bit_length(), 6), 15)
        runs, audit = self._spill(plan, dict(enumerate(self.tables)), fine, is_pruned=False)
        for table, some in zip(self.tables, runs):
            if not some:
                raise NoRowsError(f"{table.name} has no rows.")
        counts = self._join(plan, runs)
        # An id that seems missing may lie in a file that --where left unread, and is then only filtered out.
        unread = {
            side: replace(table, pruned=frozenset(file.name for file in table.files))
            for side, (table, kind) in enumerate(zip(self.tables, ("missing_pred", "missing_truth")))
            if table.pruned and counts.audit.counts[kind]
        }
        if unread:
            more, _ = self._spill(plan, unread, fine, is_pruned=True)
            runs = [[*some, *others] for some, others in zip(runs, more)]
            counts = self._join(plan, runs)
        # A filter that keeps only some of an id's rows picks a model or entries. The other rows excuse no gap in those.
        found = counts.audit.counts
        if splitting := frozenset(side for side in (0, 1) if found[f"split {side}"] and found[f"emptied {side}"]):
            counts = self._join(replace(plan, splits_ids=splitting), runs)
        counts.audit.absorb(audit)
        return counts

    def _join(self, plan: Plan, runs: list[list[RowSpill]]) -> Counts:
        return self.engine.fold("Joining", tasks.count_shards, self._shard_tasks(runs), plan, merge_counts)

    def _spill(
        self, plan: Plan, tables: dict[int, Table], shards: int, is_pruned: bool
    ) -> tuple[list[list[RowSpill]], Audit]:
        items = [
            tasks.SpillTask(side, some, shards, is_pruned)
            for side, table in tables.items()
            for some in self._packs(table, self._task_bytes)
        ]
        runs: list[list[RowSpill]] = [[] for _ in self.tables]
        total = Audit()
        for item, (some, audit) in zip(items, self.engine.map("Spilling ids", tasks.spill, items, plan)):
            runs[item.side] += some
            total.absorb(audit)
        return runs, total

    def _shard_tasks(self, runs: list[list[RowSpill]]) -> list[tuple[list[list[RowSpill]], int]]:
        sizes = np.sum([run.shard_bytes for side in runs for run in side], axis=0)
        total, workers = int(sizes.sum()), self.engine.workers
        shards = pack(
            enumerate(sizes.tolist()),
            max(_SMALLEST_SHARD, min(_LARGEST_SHARD, self.plan.budget // 8, total // workers)),
        )
        groups = pack(
            ((some, int(sizes[some].sum())) for some in shards),
            partitions.task_bytes(total, workers, self.engine.fewest_rounds),
        )
        bounds = [np.array([*(some[0] for some in group), group[-1][-1] + 1]) for group in groups]
        return [([[run.between(own) for run in side] for side in runs], len(own) - 1) for own in bounds]

    def sweep(self, counts: Counts, choose: curves.StepChooser) -> Statistics:
        recipe, frames, steps = self.plan.recipe, [], []
        for family in recipe.curves:
            runs = [run for run in counts.score_runs if run.family == family]
            table = curves.curve_table(counts.statistics["label_counts"], family)
            ranges = split_into_ranges(runs, self._range_entries(sum(run.entries for run in runs))) if runs else []
            sweeps = curves.sweeps_for(ranges, table, recipe.buckets, choose if family.by < 0 else None)
            weights = self.engine.map(
                "Weighing score ranges", tasks.weigh, [s for s in sweeps if s.ends_within_curve], None
            )
            swept = self.engine.map("Sweeping curves", tasks.sweep_range, curves.with_carried(sweeps, weights), None)
            frames.append(curves.curves_frame(family, table, recipe.buckets, sweeps, [sums for sums, _ in swept]))
            steps += _chosen_steps(table, [some for _, some in swept if some is not None], choose)
        return {"curves": pl.concat(frames)} | ({"curve_points": pl.concat(steps)} if steps else {})

    def _range_entries(self, total: int) -> int:
        carries_more = self.plan.recipe.weighted or self.plan.recipe.buckets
        return max(
            _SMALLEST_RANGE, min(self.plan.budget // (64 if carries_more else 16), total // (4 * self.engine.workers))
        )


def _chosen_steps(table: pl.DataFrame, parts: Sequence[pl.DataFrame], choose: curves.StepChooser) -> list[pl.DataFrame]:
    if not parts:
        return []
    steps = choose(pl.concat(parts)).sort("curve", "tp")
    return [steps.with_columns(label=table["label"].gather(steps["curve"])).drop("curve", "plotted")]
