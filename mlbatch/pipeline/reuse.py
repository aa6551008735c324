"""How a job uses `--cache`. It keeps the counts of each file, or of each group of files that are paired by id.

Curves need all the scores at once, so they are kept only for the whole run.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from mlbatch.engine.graph import Engine
from mlbatch.pipeline.cache import Cache, path_in_entry
from mlbatch.pipeline.file_groups import file_groups
from mlbatch.pipeline.partial import Partial
from mlbatch.pipeline.plan import Job, Plan
from mlbatch.pipeline.tasks import count_in_place, gathered
from mlbatch.runs.run import Slices
from mlbatch.sources.partitions import pack, with_versions
from mlbatch.sources.table import File, Partition
from mlbatch.stats.counting import Recipe
from mlbatch.stats.curves.statistic import CurvePoints
from mlbatch.stats.curves.sweeping import StepChooser
from mlbatch.stats.room import NeedsShuffle
from mlbatch.stats.schema import WHOLE_RUN, Frames
from mlbatch.storage.locations import Location


@dataclass(frozen=True)
class WholeRunEntry:
    """With no cache it holds nothing, and keeps nothing."""

    cache: Cache | None = None
    key: str = ""
    files: frozenset[str] = frozenset()

    def get(self) -> Partial | None:
        found = None if self.cache is None else self.cache.get(self.key)
        return None if found is None else replace(found, reused=set(self.files))

    def put(self, counted: Partial, statistics: Frames, slices: Sequence[Slices]) -> None:
        """An entry is read at once, so slices that do not fit in memory are not kept."""
        held = [each.held for each in slices if each.held is not None]
        if self.cache is not None and len(held) == len(slices):
            groupings = {WHOLE_RUN: statistics} | {by: content.with_texts() for by, content in enumerate(held)}
            self.cache.put(self.key, replace(counted, statistics=groupings))


def with_cache(job: Job, engine: Engine, choose: StepChooser) -> tuple[Job, WholeRunEntry]:
    """The job with its files' versions, and with the cache in its plan."""
    plan = job.plan
    if not job.settings.cache or not all(file.location for table in job.tables for file in table.files):
        return job, WholeRunEntry()
    without_statistics = replace(plan, recipe=replace(plan.recipe, whole=(), sliced=(), unbucketed=()))
    folder = Location.parse(job.settings.cache)
    cache = Cache(folder, without_statistics.fingerprint, _needed(plan.recipe, with_curves=False))
    cache.folder.check_writable("--cache")
    cache.folder.make_folder()
    if engine.is_cluster:
        engine.check_visible(cache.marked(), "--cache")
    job, files = _with_versions(replace(job, plan=replace(plan, cache=cache)), engine)
    if not plan.recipe.curves:
        return job, WholeRunEntry()
    pruned = [file.name in table.pruned for table, some in zip(job.tables, files) for file in some]
    every = [file for some in files for file in some]
    key = cache.key(every, len(files[0]), pruned, getattr(choose, "__name__", choose))
    of_whole_run = replace(cache, needed=_needed(plan.recipe, with_curves=True))
    return job, WholeRunEntry(of_whole_run, key, frozenset(file.name for file in every))


def _needed(recipe: Recipe, *, with_curves: bool) -> dict[str, str]:
    needed: dict[str, str] = {}
    for statistic in (each for each in recipe.whole if with_curves or each.schema.is_additive):
        version = repr((statistic.declaration, statistic.name in recipe.unbucketed))
        needed |= {path_in_entry(by, statistic.name): version for by in recipe.groupings(statistic)}
    if with_curves:
        needed[path_in_entry(WHOLE_RUN, CurvePoints().name)] = repr(recipe.curves)
    return needed


def _with_versions(job: Job, engine: Engine) -> tuple[Job, list[list[File]]]:
    """And each table's files that the result may depend on. The ids in pruned ones can matter to a join."""
    groups, is_joined = file_groups(job.tables, job.plan.sides), len(job.tables) > 1
    files = [
        [file for group in groups for file in (*group.files[table], *(group.pruned[table] if is_joined else ()))]
        for table in range(len(job.tables))
    ]
    packs = pack(((file, 1) for some in files for file in some if not file.version), 32)
    known = {file.name: file for some in engine.map("Checking files", with_versions, packs, None) for file in some}

    def versioned(some: Sequence[File]) -> list[File]:
        # Both tables may read one file, each with its own keys.
        return [replace(file, version=known[file.name].version) if file.name in known else file for file in some]

    tables = [replace(table, all_files=tuple(versioned(table.all_files))) for table in job.tables]
    return replace(job, tables=tables), list(map(versioned, files))


def through_cache(plan: Plan, key: str, files: set[str], count: Callable[[Plan], Partial]) -> Partial:
    """What `count` gives for the plan, from the cache if it is there."""
    cache, plan = plan.cache, replace(plan, cache=None)
    assert cache is not None
    if (found := cache.get(key)) is not None:
        if plan.recipe.curves:
            found.score_spills = count(replace(plan, recipe=plan.recipe.for_curves_alone)).score_spills
        return replace(found, reused=files)
    try:
        counted = count(replace(plan, room=replace(plan.room, counter_folder=None)))
    except NeedsShuffle:
        if plan.room.counter_folder is None:
            raise
        counted = count(plan)
    # An entry is read at once, so counters that do not fit in memory are not kept.
    return counted if counted.counter_spills else cache.put(key, counted)


def count_pieces(plan: Plan, partitions: Sequence[Sequence[Partition]]) -> Partial:
    """A task on one table, with an entry for each file or piece of a large one."""
    return gathered(plan, (_count_piece(plan, piece) for piece in partitions[0]))


def _count_piece(plan: Plan, piece: Partition) -> Partial:
    assert plan.cache is not None
    key = plan.cache.key([piece.file], piece.start, piece.stop, piece.rows_before if plan.numbered else None)
    return through_cache(plan, key, {piece.file.name}, partial(count_in_place, partitions=[[piece]]))
