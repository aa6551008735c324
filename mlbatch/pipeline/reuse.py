"""How a job uses `--cache`: file by file, or as a whole where one file's result depends on the others."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from mlbatch.engine.graph import Engine
from mlbatch.pipeline.cache import Cache, path_in_entry
from mlbatch.pipeline.partial import Partial
from mlbatch.pipeline.plan import Job
from mlbatch.runs.run import Slices
from mlbatch.sources.partitions import pack, with_versions
from mlbatch.sources.table import File, Table
from mlbatch.stats.counting import Recipe
from mlbatch.stats.curves.statistic import CurvePoints
from mlbatch.stats.curves.sweeping import StepChooser
from mlbatch.stats.schema import WHOLE_RUN, Frames
from mlbatch.storage.locations import Location


@dataclass(frozen=True)
class WholeRunEntry:
    """With no cache it holds nothing, and keeps nothing."""

    cache: Cache | None = None
    key: str = ""
    files: frozenset[str] = frozenset()

    def get(self) -> Partial | None:
        partial = None if self.cache is None else self.cache.get(self.key)
        return None if partial is None else replace(partial, reused=set(self.files))

    def put(self, partial: Partial, statistics: Frames, slices: Sequence[Slices]) -> None:
        """An entry is read at once, so slices that do not fit in memory are not kept."""
        held = [each.held for each in slices if each.held is not None]
        if self.cache is not None and not partial.reused and len(held) == len(slices):
            groupings = {WHOLE_RUN: statistics} | {by: content.with_texts() for by, content in enumerate(held)}
            self.cache.put(self.key, replace(partial, statistics=groupings))


def with_cache(job: Job, engine: Engine, choose: StepChooser) -> tuple[Job, WholeRunEntry]:
    """The job with its files' versions and, if they can be cached one by one, with the cache in its plan."""
    plan, is_joined = job.plan, len(job.tables) > 1
    if not job.settings.cache or not all(file.location for table in job.tables for file in table.files):
        return job, WholeRunEntry()
    without_statistics = replace(plan, recipe=replace(plan.recipe, whole=(), sliced=()))
    cache = Cache(Location.parse(job.settings.cache), without_statistics.fingerprint, _needed(plan.recipe))
    cache.folder.make_folder()
    engine.check_visible(cache.folder, "--cache")
    tables = [_versioned(table, engine, with_pruned=is_joined) for table in job.tables]
    if not (is_joined or plan.recipe.curves or plan.sides[0].long):
        return replace(job, tables=tables, plan=replace(plan, cache=cache)), WholeRunEntry()
    files = [file for table in tables for file in (table.all_files if is_joined else table.files)]
    key = cache.key(files, len(tables[0].all_files), getattr(choose, "__name__", choose))
    return replace(job, tables=tables), WholeRunEntry(cache, key, frozenset(file.name for file in files))


def _needed(recipe: Recipe) -> dict[str, str]:
    needed: dict[str, str] = {}
    for statistic in recipe.whole:
        version = repr(statistic.declaration)
        needed |= {path_in_entry(by, statistic.name): version for by in recipe.groupings(statistic)}
    if recipe.curves:
        needed[path_in_entry(WHOLE_RUN, CurvePoints().name)] = repr(recipe.curves)
    return needed


def _versioned(table: Table, engine: Engine, with_pruned: bool) -> Table:
    """The ids in pruned files can matter to a join."""
    unknown = [file for file in (table.all_files if with_pruned else table.files) if not file.version]
    packs = pack(((file, 1) for file in unknown), 32)
    known: dict[str, File] = {
        file.name: file for some in engine.map("Checking files", with_versions, packs, None) for file in some
    }
    return replace(table, all_files=tuple(known.get(file.name, file) for file in table.all_files))
