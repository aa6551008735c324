"""After counting: puts each --by's counters into parts, and has the workers finish those that are not in memory."""

from collections.abc import Sequence

import polars as pl

from mlbatch.analysis.figures import Figures, Finisher
from mlbatch.decode.audit_keys import AuditKey, disagreeing_key
from mlbatch.decode.side import PREDICTIONS_TABLE
from mlbatch.engine.graph import Engine
from mlbatch.pipeline.partial import Partial
from mlbatch.pipeline.plan import Job
from mlbatch.pipeline.resources import Scratch
from mlbatch.prepare.slicing import FEW_SLICES
from mlbatch.runs.run import Run, Slices
from mlbatch.stats.gaps import NO_GAPS
from mlbatch.stats.parts import HeldPart, Part, SliceFrames
from mlbatch.stats.schema import ROWS, WHOLE_RUN
from mlbatch.stats.slice_shuffle import Reader, SpilledPart, spilled_parts
from mlbatch.stats.totals import Totals


def gather_slices(job: Job, counted: Partial, engine: Engine, scratch: Scratch) -> list[Slices]:
    recipe, rows = job.plan.recipe, int(counted.statistics[WHOLE_RUN][Totals().name][ROWS].sum())
    gathered = []
    for by, slicing in enumerate(recipe.slicings):
        parts: Sequence[Part]
        if by in counted.statistics:
            content = SliceFrames.from_texts(counted.statistics[by])
            parts = [HeldPart(content)]
            slicing.check_count(len(content.slices), rows)
        else:
            parts = _spilled_parts(job, counted, by)
            if rows > FEW_SLICES:
                slicing.check_count(sum(engine.map("Counting slices", _count_slices, range(len(parts)), parts)), rows)
        slices = Slices(
            columns=slicing.columns,
            kinds=tuple(job.inference.slice_kinds[column] for column in slicing.columns),
            statistics=frozenset(statistic.name for statistic in recipe.sliced),
            parts=tuple(parts),
            gaps=_gaps(job, counted, by),
            folders=scratch.lasting_folders,
        )
        gathered.append(slices)
    return gathered


def _gaps(job: Job, counted: Partial, by: int) -> pl.DataFrame | None:
    """Unknown unless the predictions say which slice an unlabelled row is in, and the labels agree on the rest."""
    counts, columns = counted.audit.counts, job.plan.recipe.slicings[by].columns
    of_predictions = {each.name for each in job.plan.sides[PREDICTIONS_TABLE].slices}
    can_tell = all(name in of_predictions and not counts[disagreeing_key(name)] for name in columns)
    has_unlabelled = counts[AuditKey.MISSING_TRUTH] or counts[AuditKey.NULL_TRUTH]
    return counted.gaps.get(by, NO_GAPS) if can_tell or not has_unlabelled else None


def _spilled_parts(job: Job, counted: Partial, by: int) -> list[SpilledPart]:
    plan = job.plan
    reader = Reader(
        spills=[spill for spill in counted.counter_spills if spill.by == by],
        schemas={statistic.name: statistic.schema for statistic in plan.recipe.sliced if statistic.schema.is_additive},
        coding=plan.recipe.coding(plan.codebook, by),
        most_counters=plan.room.part_counters,
    )
    return spilled_parts(reader)


def _count_slices(parts: Sequence[SpilledPart], number: int) -> int:
    return parts[number].count_slices()


def finish_on_workers(run: Run, engine: Engine) -> dict[int, Figures]:
    """The parts are shared among the tasks, so that a worker translates another's codes only once."""
    figures = {}
    for by, slices in enumerate(run.slices):
        if slices.held is None:
            shared = (Finisher.of(run, slices), slices.parts)
            figures[by] = Figures.concat(engine.map("Finishing slices", _finish, range(len(slices.parts)), shared))
    return figures


def _finish(shared: tuple[Finisher, Sequence[Part]], number: int) -> Figures:
    finisher, parts = shared
    return finisher.finish_part(parts[number])
