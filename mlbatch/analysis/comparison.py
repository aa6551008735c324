"""How a candidate run differs from a baseline."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from mlbatch.analysis import pairing
from mlbatch.analysis.distributions import level_for_each
from mlbatch.analysis.figures import Figures, finish_slices
from mlbatch.analysis.findings import FORMAT_VERSION, Findings, interval_of, number, why_no_interval
from mlbatch.analysis.intervals import Estimate, difference
from mlbatch.arrays import places_in
from mlbatch.errors import DataError, listed
from mlbatch.metrics.catalog import headline
from mlbatch.metrics.curves import Area
from mlbatch.metrics.lookup import ByMetric
from mlbatch.metrics.metric import Metric
from mlbatch.runs.conventions import MUST_AGREE_TO_COMPARE, agreed
from mlbatch.runs.matching import on_shared_labels, with_shared_slice_labels
from mlbatch.runs.run import Run
from mlbatch.runs.stored_metrics import is_stored

_SHOWN = 10


@dataclass(frozen=True, kw_only=True)
class SliceChanges:
    """One metric over one --by. `change` is for the candidate's slices, and undefined where the baseline lacks one."""

    baseline: Figures
    candidate: Figures
    change: Estimate


class Differences:
    def __init__(self, baseline: Run, candidate: Run) -> None:
        agreed([baseline.conventions, candidate.conventions], MUST_AGREE_TO_COMPARE)
        runs = on_shared_labels([replace(baseline, notes=[]), replace(candidate, notes=[])])
        runs = with_shared_slice_labels(*runs)
        metrics = _in_common(*runs)
        self._left_out = [
            *dict.fromkeys(note for run in runs for note in run.notes),
            *_changed_code(runs[0], runs[1], metrics),
        ]
        if not metrics:
            advice = self._left_out or ["Evaluate them with the same -m."]
            raise DataError(" ".join(["The two runs have no metric in common.", *advice]))
        self.level = candidate.ci_level if baseline.ci_level else None
        self.baseline, self.candidate = (
            Findings(replace(run, metrics=list(own), ci_level=self.level)) for run, own in zip(runs, zip(*metrics))
        )
        self.gates: list[dict[str, Any]] = []
        self._slice_changes: dict[tuple[str, int], SliceChanges] = {}

    @property
    def passed(self) -> bool:
        return all(gate["passed"] for gate in self.gates)

    @property
    def _runs(self) -> tuple[Run, Run]:
        return self.baseline.run, self.candidate.run

    @cached_property
    def same_rows(self) -> bool:
        return pairing.have_same_rows(*self._runs)

    @cached_property
    def paired(self) -> bool:
        return self.same_rows and (self.level is None or pairing.have_same_buckets(*self._runs))

    def _forms(self, name: str) -> list[Metric]:
        """The baseline's and the candidate's. They differ only where one is a user's metric as it was saved."""
        return [metric for run in self._runs for metric in run.metrics if metric.name == name]

    def has(self, name: str) -> bool:
        return bool(self._forms(name))

    @cached_property
    def changes(self) -> dict[str, Estimate]:
        changes = {}
        for name, after in self.candidate.figures().estimates.items():
            paired = None
            if self.paired and self.level:
                groups = [side.view.groups for side in (self.baseline, self.candidate)]
                paired = pairing.paired_variance(self._forms(name), groups)
            changes[name] = difference(self.baseline.figures().estimates[name], after, paired)
        return changes

    def baseline_by(self, by: int) -> int:
        """The baseline's number for one of the candidate's --by."""
        return self.baseline.run.by.index(self.candidate.run.by[by])

    def slice_changes(self, name: str, by: int) -> SliceChanges:
        if (name, by) not in self._slice_changes:
            metrics, numbers = self._forms(name), (self.baseline_by(by), by)
            before, after = (
                finish_slices(run, own, [metric]) for run, own, metric in zip(self._runs, numbers, metrics)
            )
            slices = [run.slices[own] for run, own in zip(self._runs, numbers)]
            paired = None
            if self.paired and self.level and all(own.allows(metric) for own, metric in zip(slices, metrics)):
                paired = pairing.paired_variance_by_slice(metrics, self._runs, slices, order=after.slices)
            lined_up = before.estimates[name].take(places_in(after.slices, before.slices))
            change = difference(lined_up, after.estimates[name], paired)
            self._slice_changes[name, by] = SliceChanges(baseline=before, candidate=after, change=change)
        return self._slice_changes[name, by]

    def lost_slices(self, name: str, by: int) -> pl.DataFrame:
        """The values of the baseline's slices that the candidate has no rows of."""
        found = self.slice_changes(name, by)
        keys = self.baseline.slice_keys(self.baseline_by(by), found.baseline.slices)
        return keys.filter(places_in(found.baseline.slices, found.candidate.slices) < 0)

    @cached_property
    def metrics(self) -> dict[str, dict[str, Any]]:
        before, after = self.baseline.metrics, self.candidate.metrics
        return ByMetric(
            {
                metric.name: {"baseline": before[metric.name], "candidate": after[metric.name]}
                | _judged(metric, self.changes[metric.name], self.level)
                for metric in self.candidate.run.metrics
            }
        )

    @cached_property
    def labels(self) -> list[dict[str, Any]]:
        """The labels whose errors changed most, or whose average precision did where there are no decisions."""
        sides = (self.baseline.label_figures, self.candidate.label_figures)
        labels = pl.concat([side.occurring["label"] for side in sides]).unique()
        labels = labels.gather(np.argsort(self.candidate.run.labels.places_of(labels)))
        before, after = (side.of(labels) for side in sides)
        shared = [
            name for name in ("f1", Area.AVERAGE_PRECISION.value) if name in before.columns and name in after.columns
        ]
        if not shared:
            return []
        name = shared[0]
        changes = after.select(
            "label",
            "support",
            metric=pl.lit(name),
            baseline=before[name],
            candidate=name,
            delta=after[name] - before[name],
        )
        errors = changes["delta"]
        if "fp" in before.columns and "fp" in after.columns:
            errors = after["fp"] + after["fn"] - before["fp"] - before["fn"]
            changes = changes.with_columns(errors_delta=errors)
        # Errors move the micro averages and a label's own score moves the macro ones, so both count.
        return _largest_shares(changes.with_columns(share=(_shares(errors) + _shares(changes["delta"])) / 2))

    @cached_property
    def slices(self) -> list[dict[str, Any]]:
        """The slices whose change, times their rows, is largest. The verdicts on all slices hold together."""
        baseline, candidate = self._runs
        shared = [by for by, cross in enumerate(candidate.by) if cross in baseline.by]
        counted = [
            after
            for before, after in zip(baseline.metrics, candidate.metrics)
            if all(
                baseline.slices[self.baseline_by(by)].allows(before) and candidate.slices[by].allows(after)
                for by in shared
            )
        ]
        if not counted:
            return []
        metric = headline(counted)
        intervals = sum(self.slice_changes(metric.name, by).change.interval_count for by in shared)
        level = None if self.level is None else level_for_each(self.level, intervals)
        return [entry for by in shared for entry in self._slice_entries(metric, by, level)]

    def _slice_entries(self, metric: Metric, by: int, level: float | None) -> Iterator[dict[str, Any]]:
        found = self.slice_changes(metric.name, by)
        keys, after = (
            self.candidate.slice_keys(by, found.candidate.slices),
            found.candidate.estimates[metric.name].values,
        )
        before = (
            found.baseline.estimates[metric.name].take(places_in(found.candidate.slices, found.baseline.slices)).values
        )
        shares = _shares(pl.Series(found.change.values * found.candidate.weight, nan_to_null=True))
        for entry in _largest_shares(pl.DataFrame({"group": np.arange(len(shares)), "share": shares})):
            group = entry["group"]
            yield {
                "by": keys.row(group, named=True),
                "rows": int(found.candidate.rows[group]),
                "metric": metric.name,
                "baseline": number(before[group]),
                "candidate": number(after[group]),
                **_judged(metric, found.change.take(np.array([group])), level),
                "share": entry["share"],
            }

    @property
    def notes(self) -> list[str]:
        notes = list(self._left_out)
        if self.level is None:
            return [*notes, "Evaluate both runs with --ci to learn whether a change is more than chance."]
        if not self.same_rows:
            notes.append("The runs are on other rows, so the intervals are unpaired, and wider.")
        elif not self.paired:
            notes.append("The intervals are unpaired, and so wider: give both runs the same --id and --ci-unit.")
        reasons = {name: why_no_interval(change) for name, change in self.changes.items()}
        return notes + [f"No interval for {name}: {reason}." for name, reason in reasons.items() if reason]

    def to_dict(self) -> dict[str, Any]:
        return self.document()

    def document(self) -> dict[str, Any]:
        baseline, candidate = self._runs
        return {
            "format_version": FORMAT_VERSION,
            "rows": self.candidate.rows,
            "baseline_rows": self.baseline.rows,
            "paired": self.paired,
            "ci_level": self.level,
            "metrics": dict(self.metrics),
            "labels": self.labels,
            "slices": self.slices,
            "gates": self.gates,
            "conventions": {"baseline": baseline.conventions.to_dict(), "candidate": candidate.conventions.to_dict()},
        }


def _in_common(baseline: Run, candidate: Run) -> list[tuple[Metric, Metric]]:
    """For each metric of either run that both allow, each run's form of it. A user's code beats its saved figures."""
    asked, common = [*candidate.metrics, *baseline.metrics], {}
    for metric in asked:
        forms = sorted(filter(metric.is_same_as, asked), key=is_stored)
        before, after = (next(filter(run.allows, forms), None) for run in (baseline, candidate))
        if before is not None and after is not None and metric.name not in common:
            common[metric.name] = before, after
    return list(common.values())


def _changed_code(baseline: Run, candidate: Run, common: Sequence[tuple[Metric, Metric]]) -> list[str]:
    """A note, if a user's metrics have the same name in both runs, but nothing else."""
    in_both = {metric.name for metric in baseline.metrics} & {metric.name for metric in candidate.metrics}
    names = sorted(in_both - {metric.name for metric, _ in common})
    return [f"Left out {listed(names)}, which the two runs computed with different code."] if names else []


def _judged(metric: Metric, change: Estimate, level: float | None) -> dict[str, Any]:
    interval = interval_of(change, level)
    verdict = "unclear"
    if interval is not None and (interval[0] > 0 or interval[1] < 0):
        verdict = metric.better.verdict(has_risen=interval[0] > 0)
    return {"delta": number(change.values[0]), "interval": interval, "verdict": verdict}


def _shares(changes: pl.Series) -> pl.Series:
    sizes = changes.abs().fill_null(0)
    return sizes / (sizes.sum() or 1)


def _largest_shares(frame: pl.DataFrame) -> list[dict[str, Any]]:
    return frame.filter(pl.col("share") > 0).sort("share", descending=True, maintain_order=True).head(_SHOWN).to_dicts()
