"""How a candidate run differs from a baseline."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from mlbatch.analysis.findings import FORMAT_VERSION, Findings, interval_of, number
from mlbatch.analysis.intervals import REASONS, Estimate, difference
from mlbatch.analysis.run import Run, on_shared_labels
from mlbatch.errors import DataError
from mlbatch.metrics.catalog import Metric, find_metrics
from mlbatch.metrics.view import places_in
from mlbatch.stats.statistics import summed

_SHOWN = 10


class Differences:
    def __init__(self, baseline: Run, candidate: Run) -> None:
        runs = on_shared_labels([baseline, candidate])
        asked = find_metrics([*candidate.metrics, *baseline.metrics])
        names = [metric.name for metric in asked if baseline.allows(metric) and candidate.allows(metric)]
        if not names:
            raise DataError("The two runs have no metric in common. Evaluate them with the same -m.")
        self.level = candidate.ci_level if baseline.ci_level else None
        self.baseline, self.candidate = (Findings(replace(run, metrics=names, ci_level=self.level)) for run in runs)

    @cached_property
    def same_rows(self) -> bool:
        """By the digest of ids and truth where both runs have ids, and by the truth's counts in any case."""
        digests = [side.run.statistics.get("digest") for side in (self.baseline, self.candidate)]
        if digests[0] is not None and digests[1] is not None and not digests[0].equals(digests[1][digests[0].columns]):
            return False
        return self._same_truth([])

    @cached_property
    def paired(self) -> bool:
        same_units = self.baseline.run.ci_unit == self.candidate.run.ci_unit
        return self.same_rows and (self.level is None or (same_units and self._same_truth(["bucket"])))

    def _same_truth(self, keys: list[str]) -> bool:
        for name, key, count in (("overlaps", "true_size", "rows"), ("label_counts", "label", "support")):
            ours, theirs = (
                summed([side.split().frame(name)[[*keys, key, count]]]).filter(pl.col(count) > 0).sort(*keys, key)
                for side in (self.baseline, self.candidate)
            )
            tolerance = 0 if ours[count].dtype.is_integer() else 1e-11
            if not ours.drop(count).equals(theirs.drop(count)) or not np.allclose(
                ours[count], theirs[count], tolerance, 0
            ):
                return False
        return True

    def delta(self, name: str, by: int = -1) -> Estimate:
        """For the candidate's groups; NaN for a slice that the baseline lacks."""
        after = self.candidate.estimates(by)[name]
        if by < 0:
            return difference(self.baseline.estimates()[name], after, self.level or 0, self.paired)
        own = self.baseline.run.by.index(self.candidate.run.by[by])
        ours, theirs = self.candidate.split(by).slices, self.baseline.split(own).slices
        assert ours is not None and theirs is not None
        places, found = places_in(ours, theirs), self.baseline.estimates(own)[name]
        before = Estimate(
            np.where(places < 0, np.nan, found.values[places]),
            None if found.replicates is None else found.replicates[:, places],
            reasons=None if found.reasons is None else found.reasons[places],
        )
        return difference(before, after, self.level or 0, self.paired)

    def lost_slices(self, by: int) -> list[dict[str, Any]]:
        """The baseline's slices of the candidate's `by` that the candidate has no rows of."""
        own = self.baseline.run.by.index(self.candidate.run.by[by])
        ours, theirs = self.candidate.split(by).slices, self.baseline.split(own).slices
        assert ours is not None and theirs is not None
        return self.baseline.slice_keys(own).filter(places_in(theirs, ours) < 0).to_dicts()

    @cached_property
    def metrics(self) -> dict[str, dict[str, Any]]:
        before, after = self.baseline.metrics, self.candidate.metrics
        return {
            metric.name: {
                "baseline": before[metric.name],
                "candidate": after[metric.name],
                **_change(metric, self.delta(metric.name), 0),
            }
            for metric in self.candidate.catalog
        }

    @cached_property
    def labels(self) -> list[dict[str, Any]]:
        """The labels whose errors changed most, or whose average precision did where there are no decisions."""
        before, after = self.baseline.per_label, self.candidate.per_label
        name = next(
            (name for name in ("f1", "average_precision") if name in before.columns and name in after.columns), None
        )
        if name is None:
            return []
        table = after.select(
            "label",
            "support",
            metric=pl.lit(name),
            baseline=before[name],
            candidate=name,
            delta=after[name] - before[name],
        )
        weight = table["delta"]
        if name == "f1":
            weight = after["fp"] + after["fn"] - before["fp"] - before["fn"]
            table = table.with_columns(errors_delta=weight)
        size, own = weight.abs().fill_null(0), table["delta"].abs().fill_null(0)
        # Errors move the micro averages and a label's own score moves the macro ones, so both count.
        share = (size / (size.sum() or 1) + own / (own.sum() or 1)) / 2
        return _largest_shares(table.with_columns(share=share))

    @cached_property
    def slices(self) -> list[dict[str, Any]]:
        """The slices whose change, times their rows, is largest."""
        metric, entries = headline(self.candidate.catalog), []
        for by, cross in enumerate(self.candidate.run.by):
            if cross in self.baseline.run.by:
                found, view, keys = (
                    self.delta(metric.name, by),
                    self.candidate.split(by).whole,
                    self.candidate.slice_keys(by),
                )
                rows, after = (
                    self.candidate.slice_rows(by),
                    self.candidate.estimates(by)[metric.name].values,
                )
                size = np.nan_to_num(np.abs(found.values) * view.weight)
                for entry in _largest_shares(
                    pl.DataFrame({"group": np.arange(len(size)), "share": size / (size.sum() or 1)})
                ):
                    group = entry["group"]
                    values = {"baseline": number(after[group] - found.values[group]), "candidate": number(after[group])}
                    entries.append(
                        {"by": keys.row(group, named=True), "rows": int(rows[group]), "metric": metric.name}
                        | values
                        | _change(metric, found, group)
                        | {"share": entry["share"]}
                    )
        return entries

    @property
    def notes(self) -> list[str]:
        if self.level is None:
            return ["Evaluate both runs with --ci to learn whether a change is more than chance."]
        notes = (
            []
            if self.paired
            else ["The intervals are unpaired, and so wider: give both runs the same --id and --ci-unit."]
        )
        reasons = {name: self.delta(name).reasons for name in self.metrics}
        return notes + [
            f"No interval for {name}: {REASONS[why[0]]}." for name, why in reasons.items() if why is not None and why[0]
        ]

    def to_dict(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "rows": self.candidate.rows,
            "paired": self.paired,
            "ci_level": self.level,
            "metrics": self.metrics,
            "labels": self.labels,
            "slices": self.slices,
        }


def headline(metrics: list[Metric]) -> Metric:
    """The one metric by which slices are ranked."""
    return min(metrics, key=lambda metric: (metric.name != "f1_micro", metric.direction == 0))


def _change(metric: Metric, found: Estimate, group: int) -> dict[str, Any]:
    interval = interval_of(found, group)
    sign = 0 if interval is None else (interval[0] > 0) - (interval[1] < 0)
    words = ("unclear", "higher", "lower") if not metric.direction else ("unclear", "better", "worse")
    return {
        "delta": number(found.values[group]),
        "interval": interval,
        "verdict": words[sign * (metric.direction or 1)],
    }


def _largest_shares(table: pl.DataFrame) -> list[dict[str, Any]]:
    return table.filter(pl.col("share") > 0).sort("share", descending=True, maintain_order=True).head(_SHOWN).to_dicts()
