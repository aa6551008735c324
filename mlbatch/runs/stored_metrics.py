"""A user's metric in a saved run. Its figures are saved, so that opening a run never runs code that it names."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from mlbatch.arrays import Array
from mlbatch.errors import listed
from mlbatch.metrics.metric import Average, Better, IntervalPolicy, Metric, Trials
from mlbatch.metrics.view import Groups, View
from mlbatch.prepare.slicing import BUCKETS
from mlbatch.runs.run import Run
from mlbatch.settings import ZeroRule
from mlbatch.stats.label_counts import LabelCounts
from mlbatch.stats.schema import LEFT_OUT, NO_BUCKET, SLICE, Frames, Schema
from mlbatch.stats.statistic import Declaration, Statistic

NAME_ITS_CODE = "To compute your own metric again, name its code: -m package.module:name."


@dataclass(frozen=True)
class StoredFigures(Statistic):
    """One metric's value in each group and replicate."""

    metric: str
    version: str = ""
    schema = Schema(keys=(LEFT_OUT,), counts=("value",), is_additive=False)

    @property
    def name(self) -> str:
        return f"figures_of_{self.metric}"

    @property
    def declaration(self) -> Declaration:
        return Declaration(self.schema, version=self.version)


def is_stored(metric: Metric) -> bool:
    return isinstance(metric.origin, StoredFigures)


def needs_storing(metric: Metric) -> bool:
    return metric.origin is not None and not is_stored(metric)


def figures_to_store(metrics: list[Metric], groups: Groups, *, with_intervals: bool) -> Frames:
    frames = {}
    for metric in filter(needs_storing, metrics):
        replicates = [
            pl.DataFrame(
                {SLICE: np.arange(groups.count), LEFT_OUT: left_out, "value": metric.values(View(groups, left_out))}
            )
            for left_out in range(NO_BUCKET, BUCKETS if with_intervals else 0)
        ]
        frame = pl.concat(replicates)
        frames[StoredFigures(metric.name).name] = frame.drop(SLICE) if groups.slices is None else frame
    return frames


def _stored_values(figures: StoredFigures, view: View) -> Array:
    frame = view.groups.frames[figures.name].filter(pl.col(LEFT_OUT) == view.left_out)
    return (frame.sort(SLICE) if SLICE in frame.columns else frame)["value"].to_numpy()


def description_of(metric: Metric) -> dict[str, Any]:
    return {
        "name": metric.name,
        "definition": metric.definition,
        "average": metric.average.value,
        "better": metric.better.value,
        "bounds": [repr(bound) for bound in metric.bounds],  # JSON has no infinity.
        "interval": metric.interval.name,
        "trials": metric.trials.name,
        "version": metric.version,
    }


def stored_metric(description: dict[str, Any]) -> Metric:
    figures, interval = (
        StoredFigures(description["name"], description["version"]),
        IntervalPolicy[description["interval"]],
    )
    low, high = map(float, description["bounds"])
    return Metric(
        name=figures.metric,
        formula=partial(_stored_values, figures),
        statistics=(figures, LabelCounts()) if interval is IntervalPolicy.UNLESS_LABELS_ARE_RARE else (figures,),
        definition=description["definition"],
        average=Average(description["average"]),
        better=Better(description["better"]),
        bounds=(low, high),
        interval=interval,
        trials=Trials[description["trials"]],
        origin=figures,
        version=description["version"],
    )


def without_stored_metrics(run: Run) -> Run:
    """For a run whose labels or rules have changed, so that its stored figures no longer hold."""
    stale = [metric.name for metric in run.metrics if is_stored(metric)]
    if not stale:
        return run
    note = f"Left out {listed(stale)}. {NAME_ITS_CODE}"
    return replace(run.without_statistics([StoredFigures(name).name for name in stale]), notes=[*run.notes, note])


def with_zero_rules(run: Run, zero_division: ZeroRule | None, both_empty: ZeroRule | None) -> Run:
    """Gates that were judged under other rules go too."""
    conventions = run.conventions.with_zero_rules(zero_division, both_empty)
    if conventions == run.conventions:
        return run
    return replace(without_stored_metrics(run), conventions=conventions, gates=[])
