"""What runs on the workers. Each function takes the plan and one item, and is safe to run twice."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import polars as pl

from mlbatch.align.audit import Audit
from mlbatch.align.join import Joiner
from mlbatch.align.repeats import IdHashes, range_has_repeats
from mlbatch.align.shards import RowSpill, spill_rows
from mlbatch.align.zipping import in_place, zipped
from mlbatch.arrays import Array
from mlbatch.batch import Batch
from mlbatch.decode.rows import RowReader
from mlbatch.engine.graph import checkpoint
from mlbatch.pipeline.counts import Counts, merge_counts
from mlbatch.pipeline.plan import Plan
from mlbatch.sources.table import Partition
from mlbatch.stats.counter import Counter
from mlbatch.stats.curves import Sweep, last_curve_weight, run_sweep
from mlbatch.stats.score_runs import RunWriter
from mlbatch.storage.scratch import Spill

_MERGE_EVERY = 64


def count_in_place(plan: Plan, partitions: Sequence[Sequence[Partition]]) -> Counts:
    """The partitions of one table, or the same rows of two."""
    counts = Counts()
    streams = [_reader(plan, side, counts.audit).read(some) for side, some in enumerate(partitions)]
    rows = streams[0] if len(streams) == 1 else zipped(streams[0], streams[1], plan.keyed)
    batches = in_place(rows, counts.id_order, plan.numbered)
    return _count(plan, _hashing_ids(plan, batches, counts.id_hashes) if plan.hashes_ids else batches, counts)


def _hashing_ids(plan: Plan, batches: Iterable[Batch], hashes: IdHashes) -> Iterator[Batch]:
    for batch in batches:
        hashes.add(batch)
        if plan.scratch is not None and 4 * hashes.nbytes > plan.budget:
            hashes.spill(plan.scratch)
        yield batch
    if plan.scratch is not None:
        hashes.spill(plan.scratch)


def find_repeats(_: None, pieces: Sequence[tuple[Spill, tuple[int, int]]]) -> bool:
    return range_has_repeats(pieces)


def count_through_cache(plan: Plan, partitions: Sequence[Sequence[Partition]]) -> Counts:
    assert plan.cache is not None
    parts: list[Counts] = []
    for partition in partitions[0]:
        checkpoint()
        key = plan.cache.key([partition.file], partition.start, partition.stop, plan.numbered and partition.rows_before)
        if (counts := plan.cache.get(key)) is not None:
            counts.reused.add(partition.file.name)
        else:
            plan.cache.put(key, counts := count_in_place(plan, [[partition]]))
        parts = [*parts, counts] if len(parts) < _MERGE_EVERY else [merge_counts([*parts, counts])]
    return merge_counts(parts)


@dataclass(frozen=True)
class SpillTask:
    side: int
    partitions: Sequence[Partition]
    shards: int
    is_pruned: bool  # Whether --where ruled these files out, so that only their ids matter.


def spill(plan: Plan, task: SpillTask) -> tuple[list[RowSpill], Audit]:
    assert plan.scratch is not None
    audit = Audit()
    reader = _reader(plan, task.side, audit)
    rows = reader.read_removed(task.partitions) if task.is_pruned else reader.read(task.partitions)
    return list(spill_rows(rows, plan.scratch, task.shards, plan.budget, plan.local_codes, len(plan.sides) > 1)), audit


def count_shards(plan: Plan, item: tuple[Sequence[Sequence[RowSpill]], int]) -> Counts:
    runs, shards = item
    counts = Counts()
    joiner = Joiner(
        plan.sides, plan.policies, plan.slice_names, plan.local_codes, plan.budget, counts.audit, plan.splits_ids
    )
    return _count(plan, (joiner.join(runs, shard) for shard in range(shards)), counts)


def weigh(_: None, sweep: Sweep) -> Array:
    return last_curve_weight(sweep)


def sweep_range(_: None, sweep: Sweep) -> tuple[Array, pl.DataFrame | None]:
    return run_sweep(sweep)


def _reader(plan: Plan, side: int, audit: Audit) -> RowReader:
    return RowReader(
        side=plan.sides[side],
        codebook=plan.codebook,
        slice_names=plan.slice_names,
        checkpoint=checkpoint,
        note=audit.note,
        threads=plan.spare_cores,
        numbered=plan.numbered,
    )


def _count(plan: Plan, batches: Iterable[Batch], counts: Counts) -> Counts:
    recipe, writer = plan.recipe, None
    if recipe.curves and plan.scratch is not None:
        writer = RunWriter(recipe.curves, recipe.slicings, plan.codebook, plan.scratch, plan.budget)
    counter = Counter(recipe, plan.codebook, writer)
    for batch in batches:
        checkpoint()
        if batch.lists:  # A check for repeated ids moves no labels.
            counter.add(batch)
    if writer is not None:
        writer.flush()
    return replace(counts, statistics=counter.statistics(), score_runs=[] if writer is None else writer.runs)
