"""What runs on the workers. Each function takes the plan and one item, and is safe to run twice."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import polars as pl

from mlbatch.align.audit import Audit, note_disagreeing_slices
from mlbatch.align.join import Joiner
from mlbatch.align.repeats import IdHashes, range_has_repeats
from mlbatch.align.shards import RowSpill, spill_rows
from mlbatch.align.zipping import in_place, zipped
from mlbatch.arrays import Array
from mlbatch.batch import Batch
from mlbatch.decode.rows import RowReader
from mlbatch.engine.graph import checkpoint
from mlbatch.pipeline.partial import Partial, merge_partials
from mlbatch.pipeline.plan import Plan
from mlbatch.sources.table import Partition
from mlbatch.stats.counting import Counting
from mlbatch.stats.curves.sweeping import Sweep, last_curve_weight, run_sweep
from mlbatch.stats.curves.writing import ScoreWriter
from mlbatch.stats.gaps import GapCounting
from mlbatch.stats.room import NeedsShuffle
from mlbatch.stats.schema import WHOLE_RUN
from mlbatch.stats.slice_shuffle import spill_counters
from mlbatch.storage.scratch import Spill

_MERGE_EVERY = 64


def count_in_place(plan: Plan, partitions: Sequence[Sequence[Partition]]) -> Partial:
    """The partitions of one table, or the same rows of two."""
    partial, gaps = Partial(), GapCounting(plan.recipe.slicings, plan.room)
    streams = [_reader(plan, side, partial.audit, gaps).read(some) for side, some in enumerate(partitions)]
    rows = streams[0] if len(streams) == 1 else zipped(streams[0], streams[1], plan.keyed, gaps.note)
    batches = in_place(rows, partial.id_order, plan.numbered)
    return _count(plan, _hashing_ids(plan, batches, partial.id_hashes) if plan.hashes_ids else batches, partial, gaps)


def _hashing_ids(plan: Plan, batches: Iterable[Batch], hashes: IdHashes) -> Iterator[Batch]:
    for batch in batches:
        hashes.add(batch)
        if plan.scratch is not None and 4 * hashes.nbytes > plan.room.budget:
            hashes.spill(plan.scratch)
        yield batch
    if plan.scratch is not None:
        hashes.spill(plan.scratch)


def find_repeats(_: None, pieces: Sequence[tuple[Spill, tuple[int, int]]]) -> bool:
    return range_has_repeats(pieces)


def count_through_cache(plan: Plan, partitions: Sequence[Sequence[Partition]]) -> Partial:
    schemas, room = plan.recipe.schemas, plan.room
    held: list[Partial] = []
    for partition in partitions[0]:
        checkpoint()
        held.append(_count_or_reuse(plan, partition))
        is_full = sum(partial.slice_counters for partial in held) > room.most_counters
        if is_full or len(held) > _MERGE_EVERY:
            total = merge_partials(schemas, held)
            held = [_moved(plan, total) if is_full and room.counter_folder else total.within(room.most_counters)]
    total = merge_partials(schemas, held)
    return _moved(plan, total) if room.counter_folder else total.within(room.most_counters)


def _count_or_reuse(plan: Plan, partition: Partition) -> Partial:
    assert plan.cache is not None
    rows_before = partition.rows_before if plan.numbered else None
    key = plan.cache.key([partition.file], partition.start, partition.stop, rows_before)
    if (partial := plan.cache.get(key)) is not None:
        return replace(partial, reused={partition.file.name})
    try:
        partial = count_in_place(replace(plan, room=replace(plan.room, counter_folder=None)), [[partition]])
    except NeedsShuffle:
        if plan.room.counter_folder is None:
            raise
        return count_in_place(plan, [[partition]])  # An entry is read at once, so this one is too large to keep.
    plan.cache.put(key, partial)
    return partial


def _moved(plan: Plan, partial: Partial) -> Partial:
    """With its slices' counters on scratch."""
    spills = list(partial.counter_spills)
    for by, frames in partial.statistics.items():
        for statistic in plan.recipe.sliced if by != WHOLE_RUN else ():
            coding = plan.recipe.coding(plan.codebook, by)
            counters = coding.encoded(frames[statistic.name], statistic.schema)
            spills.append(spill_counters([counters], by=by, statistic=statistic, coding=coding, room=plan.room))
    whole = {by: frames for by, frames in partial.statistics.items() if by == WHOLE_RUN}
    return replace(partial, statistics=whole, counter_spills=spills)


@dataclass(frozen=True)
class SpillTask:
    side: int
    partitions: Sequence[Partition]
    shards: int
    is_pruned: bool  # Whether --where ruled these files out, so that only their ids matter.


def spill(plan: Plan, task: SpillTask) -> tuple[list[RowSpill], Partial]:
    assert plan.scratch is not None
    audit, gaps = Audit(), GapCounting(plan.recipe.slicings, plan.room)
    reader = _reader(plan, task.side, audit, gaps)
    rows = reader.read_removed(task.partitions) if task.is_pruned else reader.read(task.partitions)
    return list(
        spill_rows(rows, plan.scratch, task.shards, plan.room.budget, plan.local_codes, len(plan.sides) > 1)
    ), Partial(audit=audit, gaps=gaps.finish())


def count_shards(plan: Plan, item: tuple[Sequence[Sequence[RowSpill]], int]) -> Partial:
    spills, shards = item
    partial, gaps = Partial(), GapCounting(plan.recipe.slicings, plan.room)
    joiner = Joiner(
        plan.sides,
        plan.policies,
        plan.slice_names,
        plan.local_codes,
        plan.room.budget,
        partial.audit,
        gaps.note,
        plan.splits_ids,
    )
    return _count(plan, (joiner.join(spills, shard) for shard in range(shards)), partial, gaps)


def weigh(_: None, sweep: Sweep) -> Array:
    return last_curve_weight(sweep)


def sweep_range(_: None, sweep: Sweep) -> tuple[Array, pl.DataFrame | None]:
    return run_sweep(sweep)


def _reader(plan: Plan, side: int, audit: Audit, gaps: GapCounting) -> RowReader:
    return RowReader(
        side=plan.sides[side],
        codebook=plan.codebook,
        slice_names=plan.slice_names,
        checkpoint=checkpoint,
        note=audit.note,
        note_gap=gaps.note,
        threads=plan.spare_cores,
        numbered=plan.numbered,
    )


def _count(plan: Plan, batches: Iterable[Batch], partial: Partial, gaps: GapCounting) -> Partial:
    recipe, writer = plan.recipe, None
    if recipe.curves and plan.scratch is not None:
        writer = ScoreWriter(
            families=recipe.curves,
            slicings=recipe.slicings,
            codebook=plan.codebook,
            folder=plan.scratch,
            budget=plan.room.budget,
        )
    counting = Counting(recipe, plan.codebook, plan.room, writer)
    for batch in batches:
        checkpoint()
        if batch.lists:  # A check for repeated ids moves no labels.
            counting.add(batch)
            note_disagreeing_slices(plan.sides, batch, partial.audit)
    partial = replace(partial, statistics=counting.finish(), counter_spills=counting.counter_spills, gaps=gaps.finish())
    return replace(partial, score_spills=[] if writer is None else writer.spills).within(plan.room.most_counters)
