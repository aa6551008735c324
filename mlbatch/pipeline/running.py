"""One run, from open tables to counted statistics."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache, partial

from mlbatch.align.verdict import enforce
from mlbatch.analysis.checks import run_checks
from mlbatch.analysis.checks.evidence import CheckInput
from mlbatch.analysis.run import Run
from mlbatch.decode.revisions import Revision
from mlbatch.engine.graph import Engine, Progress
from mlbatch.engine.threads import ThreadEngine
from mlbatch.errors import NoRowsError
from mlbatch.metrics.catalog import Metric
from mlbatch.pipeline.cache import Cache
from mlbatch.pipeline.counts import Counts
from mlbatch.pipeline.plan import Job, plan_job
from mlbatch.pipeline.record import record_run
from mlbatch.pipeline.stages import Stages
from mlbatch.settings import Check, Settings
from mlbatch.sources.partitions import pack, with_versions
from mlbatch.sources.table import File, Table
from mlbatch.stats.curves import StepChooser, plot_points
from mlbatch.storage.locations import Location, retrying
from mlbatch.storage.scratch import scratch_folder

_LIBRARIES = 330 * 10**6  # Resident before any row is read.
_DEFAULT_BUDGET = 120 * 10**6
_LEAST_BUDGET = 32 * 10**6
_MOST_PLANS = 50


def count_run(
    tables: list[Table],
    settings: Settings,
    also: Sequence[Metric] = (),
    progress: Progress | None = None,
    choose: StepChooser = plot_points,
) -> tuple[Run, Job]:
    """Plans from a sample, and counts. If a row or a file does not fit the plan, plans again with it in view."""
    started, tried = time.perf_counter(), set()
    job = retrying(partial(plan_job, tables, settings, also))
    with _engine(settings, progress) as engine:
        while True:
            try:
                counts, accepted = _count(job, settings, engine, choose)
                return record_run(job, settings, counts, accepted, time.perf_counter() - started), job
            except Revision as revision:
                tried.add(job.plan.fingerprint)
                job = retrying(partial(plan_job, revision.applied_to(job.tables), settings, also))
                if job.plan.fingerprint in tried or len(tried) == _MOST_PLANS:
                    raise revision.error from None


def _count(job: Job, settings: Settings, engine: Engine, choose: StepChooser) -> tuple[Counts, list[Check]]:
    """The counts, and the checks that --accept overruled."""
    plan = replace(job.plan, budget=_budget(settings, engine), on_cluster=engine.is_cluster)
    for file in (file for table in job.tables for file in (table.files[0], table.files[-1]) if file.location):
        engine.check_visible(file.place, "the data")
    tables, whole_run, key = job.tables, None, ""
    if settings.cache and all(file.location for table in tables for file in table.files):
        store = Cache(Location.parse(settings.cache), plan.fingerprint)
        store.folder.make_folder()
        engine.check_visible(store.folder, "--cache")
        tables = [_versioned(table, engine, with_pruned=len(tables) > 1) for table in tables]
        if len(tables) > 1 or plan.recipe.curves or plan.sides[0].long:  # One file's result depends on the others.
            files = [file for table in tables for file in (table.all_files if len(tables) > 1 else table.files)]
            whole_run, key = store, store.key(files, len(tables[0].all_files), getattr(choose, "__name__", choose))
            if (counts := store.get(key)) is not None:
                return replace(counts, reused={file.name for file in files}), _check(job, settings, counts)
        else:
            plan = replace(plan, cache=store)
    with ExitStack() as stack:
        scratch = cache(lambda: _probed(stack.enter_context(scratch_folder(settings.scratch)), engine, job))
        stages = Stages(tables, plan, engine, scratch, ids_rise=job.inference.ids_rise)
        counts = stages.count()
        accepted = _check(job, settings, counts)
        if plan.recipe.curves:
            counts.statistics |= stages.sweep(counts, choose)
    if whole_run is not None:
        whole_run.put(key, counts)
    return counts, accepted


def _check(job: Job, settings: Settings, counts: Counts) -> list[Check]:
    plan, unused = job.plan, job.inference.unused_columns
    enforce(counts.audit, plan.policies, plan.sides, unused)
    if not counts.statistics["overlaps"]["rows"].sum():
        raise NoRowsError("No rows are left to evaluate. Check the input, --where, and the options that skip rows.")
    evidence = CheckInput(
        sides=plan.sides,
        unused_columns=unused,
        codebook=plan.codebook,
        statistics=counts.statistics,
        audit=counts.audit,
        decides=plan.recipe.rule is not None,
    )
    return run_checks(evidence, settings.accept)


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


def _probed(scratch: Location, engine: Engine, job: Job) -> Location:
    if engine.is_cluster:
        is_for_ids = job.plan.sides[0].ids_are_scoped and not job.plan.recipe.curves
        (scratch / "probe").write(b"probe")
        engine.check_visible(scratch / "probe", "--scratch (needless with --id none)" if is_for_ids else "--scratch")
    return scratch


def _versioned(table: Table, engine: Engine, with_pruned: bool) -> Table:
    """The ids in pruned files can matter to a join."""
    unknown = [file for file in (table.all_files if with_pruned else table.files) if not file.version]
    packs = pack(((file, 1) for file in unknown), 32)
    known: dict[str, File] = {
        file.name: file for some in engine.map("Checking files", with_versions, packs, None) for file in some
    }
    return replace(table, all_files=tuple(known.get(file.name, file) for file in table.all_files))
