"""What runs on the workers. Each function takes the plan and one item, and is safe to run twice."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import TypeVar

import polars as pl

from mlbatch.align.audit import Audit, note_disagreeing_slices
from mlbatch.align.join import Joiner
from mlbatch.align.repeats import IdHashes, range_has_repeats
from mlbatch.align.shards import RowSpill, spill_rows
from mlbatch.align.sieve import Sifter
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
from mlbatch.stats.schema import WHOLE_RUN
from mlbatch.stats.slice_shuffle import spill_counters
from mlbatch.storage.scratch import Spill

_MERGE_EVERY = 64
T = TypeVar("T")


def count_in_place(plan: Plan, partitions: Sequence[Sequence[Partition]]) -> Partial:
    """The partitions of one table, or the same rows of two."""
    partial, gaps = Partial(), GapCounting(plan.recipe.slicings, plan.room)
    streams = [_reader(plan, side, partial.audit, gaps).read(some) for side, some in enumerate(partitions)]
    rows = streams[0]
    if len(streams) > 1:
        rows = zipped(streams[0], streams[1], keyed=plan.keyed, audit=partial.audit, note_gap=gaps.note)
    batches = in_place(rows, partial.id_order, plan.numbered, partial.id_hashes if plan.hashes_ids else None)
    if (side := plan.sides[0]).folder_ids:
        batches = (replace(batch, ids=side.whole_ids(batch.ids)) for batch in batches)
    return _count(plan, _spilling_hashes(plan, batches, partial.id_hashes), partial, gaps)


def _spilling_hashes(plan: Plan, stream: Iterable[T], hashes: IdHashes) -> Iterator[T]:
    for rows in stream:
        hashes.keep_within(plan.room.budget // 4, plan.hash_scratch)
        yield rows
    hashes.keep_within(0, plan.hash_scratch)


def find_repeats(_: None, pieces: Sequence[tuple[Spill, tuple[int, int]]]) -> bool:
    return range_has_repeats(pieces)


def gathered(plan: Plan, partials: Iterable[Partial]) -> Partial:
    """Merged as they come, so that few are held at once."""
    schemas, room = plan.recipe.schemas, plan.room
    held: list[Partial] = []
    for partial in partials:
        checkpoint()
        held.append(partial)
        is_full = sum(each.slice_counters for each in held) > room.most_counters
        if is_full or len(held) > _MERGE_EVERY:
            total = merge_partials(schemas, held)
            held = [moved(plan, total) if is_full and room.counter_folder else total.within(room.most_counters)]
    total = merge_partials(schemas, held)
    return moved(plan, total) if room.counter_folder else total.within(room.most_counters)


def moved(plan: Plan, partial: Partial) -> Partial:
    """With its slices' counters on scratch."""
    spills = list(partial.counter_spills)
    for by, frames in partial.statistics.items():
        for statistic in (each for each in plan.recipe.sliced if by != WHOLE_RUN and each.name in frames):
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
    """At least one spill, and what was noted on the way."""
    assert plan.row_scratch is not None
    noted, gaps = Partial(), GapCounting(plan.recipe.slicings, plan.room)
    reader = _reader(plan, task.side, noted.audit, gaps)
    rows = reader.read_removed(task.partitions) if task.is_pruned else reader.read(task.partitions)
    if plan.sieve is not None:
        sifter = Sifter(
            sieve=plan.sieve,
            side=reader.side,
            audit=noted.audit,
            note_gap=gaps.note,
            id_order=noted.id_order,
            id_hashes=noted.id_hashes if plan.hashes_ids else None,
        )
        rows = _spilling_hashes(plan, sifter.sifted(rows), noted.id_hashes)
    spills = spill_rows(
        chain([next(rows, None) or reader.no_rows], rows),
        folder=plan.row_scratch,
        shards=task.shards,
        budget=plan.room.budget,
        local_codes=plan.local_codes,
        keep_removed=len(plan.sides) > 1,
        hold_last=plan.is_one_task,
    )
    return list(spills), replace(noted, gaps=gaps.finish())


def count_shards(plan: Plan, item: tuple[Sequence[Sequence[RowSpill]], int]) -> Partial:
    spills, shards = item
    partial, gaps = Partial(), GapCounting(plan.recipe.slicings, plan.room)
    joiner = Joiner(
        sides=plan.sides,
        policies=plan.policies,
        slice_names=plan.slice_names,
        local_codes=plan.local_codes,
        budget=plan.room.budget,
        audit=partial.audit,
        note_gap=gaps.note,
        splits_ids=plan.splits_ids,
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
    if recipe.curves and plan.score_scratch is not None:
        writer = ScoreWriter(
            families=recipe.curves,
            slicings=recipe.slicings,
            codebook=plan.codebook,
            folder=plan.score_scratch,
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
