"""Tunes thresholds: one pass finds each label's best step, and a second proves what its threshold gives."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from mlbatch.analysis.findings import Findings
from mlbatch.analysis.tuning import Objective, thresholds_for
from mlbatch.engine.graph import Progress
from mlbatch.errors import DataError, UsageError, listed
from mlbatch.metrics.catalog import CATALOG
from mlbatch.pipeline.recipe import DEFAULT_THRESHOLD
from mlbatch.pipeline.run import run_job
from mlbatch.settings import Settings
from mlbatch.sources.table import Table
from mlbatch.stats.curves.statistic import CurvePoints


@dataclass(frozen=True, kw_only=True)
class Tuned:
    thresholds: dict[str, float]
    before: dict[str, float | None]
    after: dict[str, float | None]
    untuned: list[str]


def tune_thresholds(
    tables: list[Table], settings: Settings, objective: Objective, min_support: int, progress: Progress | None
) -> Tuned:
    has_default = settings.threshold is not None or not settings.raw_scores
    default = DEFAULT_THRESHOLD if settings.threshold is None else settings.threshold
    settings = replace(settings, threshold=default, metric=tuple(objective.metrics))
    needs_curves = [CATALOG["average_precision_macro"]]
    run, _, job = run_job(tables, settings, also=needs_curves, progress=progress, choose=objective)
    before, decision = Findings(run), job.plan.recipe.preparation.decision
    assert decision is not None

    steps = _best_steps(before, min_support)
    tuned = dict(zip(steps["label"], thresholds_for(steps["score"].to_numpy(), decision).tolist()))
    names = run.labels.spelt_out().cast(pl.String).to_list()
    untuned = [name for name in names if name not in tuned]
    if untuned and not has_default:
        raise UsageError(f"{listed(untuned, 3)} cannot be tuned, and --raw-scores has no default. Give --threshold.")
    thresholds = {name: tuned.get(name, default) for name in names}

    after = Findings(run_job(job.tables, replace(settings, thresholds=thresholds), progress=progress)[0])
    _prove(steps, after)
    earlier = {name: before.metrics[name] if has_default else None for name in after.metrics}
    return Tuned(thresholds=thresholds, before=earlier, after=after.metrics, untuned=untuned)


def _best_steps(findings: Findings, min_support: int) -> pl.DataFrame:
    """Of the labels that are true in enough rows, at the rows' mean weight."""
    schema = CurvePoints.schema
    no_steps = pl.DataFrame(schema=dict.fromkeys((*schema.keys, *schema.counts), pl.Float64))
    steps = findings.run.statistics.get(CurvePoints().name, no_steps)
    least = min_support * findings.view.weight[0] / findings.rows
    return steps.filter(pl.col("support") >= least * (1 - 1e-12)).with_columns(pl.col("label").cast(pl.String))


def _prove(steps: pl.DataFrame, after: Findings) -> None:
    applied = steps.join(after.per_label.with_columns(pl.col("label").cast(pl.String)), "label", suffix="_applied")
    if not all(np.allclose(applied[name], applied[f"{name}_applied"], 1e-11, 0) for name in ("tp", "fp")):
        raise DataError(
            "No probability tells some of these scores apart from their neighbours. Tune with --raw-scores."
        )
