"""One run, from the user's inputs to counted statistics."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from mlbatch.align.audit import enforce
from mlbatch.analysis.run import Run
from mlbatch.decode.faults import Surprise
from mlbatch.engine.graph import Engine, Progress
from mlbatch.engine.threads import ThreadEngine
from mlbatch.errors import DataError, NoRowsError
from mlbatch.metrics.catalog import Metric
from mlbatch.pipeline.cache import Cache
from mlbatch.pipeline.counts import Counts
from mlbatch.pipeline.plan import Job, plan_job
from mlbatch.pipeline.record import record_run
from mlbatch.pipeline.stages import Stages
from mlbatch.settings import Settings
from mlbatch.sources.partitions import pack, with_versions
from mlbatch.sources.table import File
from mlbatch.stats.curves import StepChooser, plot_points
from mlbatch.storage.locations import Location, retrying
from mlbatch.storage.scratch import scratch_folder

_LIBRARIES = 330 * 10**6  # Resident before any row is read.
_DEFAULT_BUDGET = 120 * 10**6
_LEAST_BUDGET = 32 * 10**6


def count_run(
    sources: Sequence[Any],
    settings: Settings,
    also: Sequence[Metric] = (),
    progress: Progress | None = None,
    choose: StepChooser = plot_points,
) -> tuple[Run, Job]:
    started = time.perf_counter()
    facts: frozenset[str] = frozenset()
    job = retrying(partial(plan_job, sources, settings, also))
    with _engine(settings, progress) as engine:
        while True:
            try:
                counts = _count(job, settings, engine, choose)
                return record_run(job, settings, counts, time.perf_counter() - started), job
            except Surprise as surprise:
                if surprise.fact in facts:
                    column = surprise.fact.partition(":")[2]
                    raise DataError(
                        f"Column {column!r} is not written the same way in every row. Give --separator."
                    ) from None
                facts |= {surprise.fact}
                job = retrying(partial(plan_job, sources, settings, also, facts))


def _count(job: Job, settings: Settings, engine: Engine, choose: StepChooser) -> Counts:
    plan = replace(job.plan, budget=_budget(settings, engine), on_cluster=engine.is_cluster)
    for file in (file for table in job.tables for file in (table.files[0], table.files[-1]) if file.location):
        engine.check_visible(file.place, "the data")
    with ExitStack() as stack:
        if plan.keyed or plan.recipe.curves:
            plan = replace(plan, scratch=stack.enter_context(scratch_folder(settings.scratch)))
            _probe(engine, plan.scratch, "--scratch")
        tables, whole_run, key = job.tables, None, ""
        if settings.cache and all(file.location for table in tables for file in table.files):
            cache = Cache(Location.parse(settings.cache), plan.fingerprint)
            cache.folder.make_folder()
            engine.check_visible(cache.folder, "--cache")
            tables = [replace(table, files=_versioned(table.files, engine)) for table in tables]
            if len(tables) > 1 or plan.recipe.curves or plan.sides[0].long:  # One file's result depends on the others.
                files = [file for table in tables for file in table.files]
                whole_run, key = cache, cache.key(files, len(tables[0].files), getattr(choose, "__name__", choose))
                if (counts := cache.get(key)) is not None:
                    return replace(counts, reused={file.name for file in files})
            else:
                plan = replace(plan, cache=cache)
        stages = Stages(tables, plan, engine)
        counts = stages.count()
        single_labels = any(reading.scalar for side in plan.sides for reading in side.readings)
        enforce(counts.audit, plan.policies, single_labels, any(table.pruned for table in tables))
        if not counts.statistics["overlaps"]["rows"].sum():
            raise NoRowsError("No rows are left to evaluate. Check the input, --where, and the options that skip rows.")
        if plan.recipe.curves:
            counts.statistics |= stages.sweep(counts, choose)
        if whole_run is not None:
            whole_run.put(key, counts)
        return counts


@contextmanager
def _engine(settings: Settings, progress: Progress | None) -> Iterator[Engine]:
    if settings.scheduler is None:
        # Each thread needs room for its batch as well as its buffers.
        yield ThreadEngine(
            settings.workers, ((settings.memory_limit or 2**62) - _LIBRARIES) // (3 * _LEAST_BUDGET), progress
        )
        return
    from mlbatch.engine.cluster import cluster_engine  # Importing dask.distributed takes half a second.

    with cluster_engine(settings.scheduler, settings.scheduler_timeout, progress) as cluster:
        yield cluster


def _budget(settings: Settings, engine: Engine) -> int:
    if settings.memory_limit is None:
        return _DEFAULT_BUDGET
    return max(_LEAST_BUDGET, (settings.memory_limit - _LIBRARIES) // (3 * engine.threads_per_process))


def _probe(engine: Engine, folder: Location | None, option: str) -> None:
    if engine.is_cluster and folder is not None:
        (folder / "probe").write(b"probe")
        engine.check_visible(folder / "probe", option)


def _versioned(files: Sequence[File], engine: Engine) -> tuple[File, ...]:
    if all(file.version for file in files):
        return tuple(files)
    packs = pack(((file, 1) for file in files), 32)
    return tuple(file for some in engine.map("Checking files", with_versions, packs, None) for file in some)
