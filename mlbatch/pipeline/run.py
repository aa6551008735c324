"""One run, from open tables to figures: plan, count, check, shuffle, finish."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from mlbatch.analysis.figures import Figures
from mlbatch.decode.revisions import Revision
from mlbatch.engine.graph import Engine, Progress
from mlbatch.metrics.custom import modules_of
from mlbatch.metrics.metric import Metric
from mlbatch.pipeline.checking import check_counts
from mlbatch.pipeline.count_stage import CountStage
from mlbatch.pipeline.curve_stage import CurveStage
from mlbatch.pipeline.eviction import evict
from mlbatch.pipeline.plan import Job, plan_job
from mlbatch.pipeline.record import record_run
from mlbatch.pipeline.resources import Scratch, open_engine, room_for_tasks
from mlbatch.pipeline.reuse import with_cache
from mlbatch.pipeline.slice_stage import finish_on_workers, gather_slices
from mlbatch.pipeline.stages import Stages
from mlbatch.runs.run import Run
from mlbatch.settings import Settings
from mlbatch.sources.table import Table
from mlbatch.stats.curves.sweeping import StepChooser, plot_points
from mlbatch.stats.schema import WHOLE_RUN
from mlbatch.storage.locations import retrying

_MOST_PLANS = 50


def run_job(
    tables: list[Table],
    settings: Settings,
    *,
    also: Sequence[Metric] = (),
    progress: Progress | None = None,
    approve: Callable[[Job], None] = lambda _: None,
    choose: StepChooser = plot_points,
) -> tuple[Run, dict[int, Figures], Job]:
    """Plans from a sample, and counts. If a row or a file does not fit the plan, plans again with it in view.

    `approve` may refuse a plan before it is carried out. The figures are of each --by that the workers finished.
    """
    started, tried = time.perf_counter(), set()
    job = retrying(partial(plan_job, tables, settings, also))
    with open_engine(settings, progress, modules_of(job.choice.metrics)) as engine:
        while True:
            approve(job)
            try:
                run, figures = _carry_out(job, engine, choose)
                run.provenance["seconds"] = round(time.perf_counter() - started, 3)
                return run, figures, job
            except Revision as revision:
                tried.add(job.plan.fingerprint)
                job = retrying(partial(plan_job, revision.applied_to(job.tables), settings, also))
                if job.plan.fingerprint in tried or len(tried) == _MOST_PLANS:
                    raise revision.error from None


def _carry_out(job: Job, engine: Engine, choose: StepChooser) -> tuple[Run, dict[int, Figures]]:
    job = replace(job, plan=replace(job.plan, room=room_for_tasks(job.settings, engine)))
    for file in (file for table in job.tables for file in (table.files[0], table.files[-1]) if file.location):
        engine.check_visible(file.place, "the data")
    job, cached = with_cache(job, engine, choose)
    is_only_for_ids = job.plan.sides[0].ids_are_scoped and not job.plan.recipe.curves
    with Scratch(job.settings.scratch, engine, is_only_for_ids=is_only_for_ids) as scratch:
        found = cached.get()
        counted = found or CountStage(job, Stages(engine, scratch)).count()
        accepted = check_counts(job, counted)
        slices = gather_slices(job, counted, engine, scratch)
        curves = CurveStage(job.plan, counted.score_spills, engine, scratch)
        statistics = curves.of_whole_run(counted.statistics[WHOLE_RUN], choose)
        slices = [curves.of_slices(by, each) for by, each in enumerate(slices)]
        if found is None:
            cached.put(counted, statistics, slices)
        if job.plan.cache is not None:
            evict(job.plan.cache.folder, used=counted.entries, days=job.settings.cache_days, engine=engine)
        run = record_run(job, counted, statistics=statistics, slices=slices, accepted=accepted)
        return run, finish_on_workers(run, engine)
