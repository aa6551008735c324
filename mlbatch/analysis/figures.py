"""Finishing: from the statistics of some groups to their figures. One part is finished at a time, on any worker."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from mlbatch.analysis.intervals import Estimate, NoInterval, Spread, estimates_with_spread
from mlbatch.arrays import Array
from mlbatch.metrics.metric import Metric
from mlbatch.metrics.view import Basis, Groups, View
from mlbatch.runs.run import Run, Slices
from mlbatch.stats.parts import Part, SliceFrames
from mlbatch.stats.schema import ROWS
from mlbatch.stats.totals import Totals

_REPLICATES_AT_ONCE = 1 << 16  # Groups times metrics. Each has 64 replicates, held together.


@dataclass(frozen=True, kw_only=True)
class Figures:
    """One of each for each group."""

    slices: pl.Series  # Their texts. Empty for the whole run.
    rows: Array
    weight: Array
    estimates: dict[str, Estimate]

    @classmethod
    def concat(cls, parts: Sequence["Figures"]) -> "Figures":
        """In the order of the slices' texts, so that nothing later depends on how they were parted."""
        slices = pl.concat([part.slices for part in parts])
        order = slices.arg_sort().to_numpy().astype(np.int64)
        return cls(
            slices=slices.gather(order),
            rows=np.concatenate([part.rows for part in parts])[order],
            weight=np.concatenate([part.weight for part in parts])[order],
            estimates={
                name: Estimate.concat([part.estimates[name] for part in parts]).take(order)
                for name in parts[0].estimates
            },
        )


@dataclass(frozen=True, kw_only=True)
class Finisher:
    """It holds none of the run's statistics, and so is cheap to send."""

    basis: Basis
    metrics: Sequence[Metric]
    lacking: frozenset[str]  # The metrics whose statistics the groups lack. They are undefined.
    with_intervals: frozenset[str]
    rows_are_independent: bool

    @classmethod
    def of(cls, run: Run, slices: Slices | None = None, metrics: Sequence[Metric] | None = None) -> "Finisher":
        metrics = run.metrics if metrics is None else metrics
        return cls(
            basis=run.basis,
            metrics=metrics,
            lacking=frozenset(metric.name for metric in metrics if slices is not None and not slices.allows(metric)),
            with_intervals=frozenset(metric.name for metric in metrics if run.has_interval(metric)),
            rows_are_independent=run.rows_are_independent,
        )

    def finish(self, view: View) -> Figures:
        metrics = [metric for metric in self.metrics if metric.name not in self.lacking]
        found = {each.name: Estimate(each.values(view)) for each in metrics if each.name not in self.with_intervals}
        if spread := [metric for metric in metrics if metric.name in self.with_intervals]:
            estimates = estimates_with_spread(view, spread, rows_are_independent=self.rows_are_independent)
            found |= {metric.name: estimate for metric, estimate in zip(spread, estimates)}
        return Figures(
            slices=pl.Series(dtype=pl.String) if view.groups.slices is None else view.groups.slices,
            rows=view.total(Totals(), ROWS).astype(np.int64),
            weight=view.weight,
            estimates={metric.name: found.get(metric.name) or self._undefined(view) for metric in self.metrics},
        )

    def finish_part(self, part: Part) -> Figures:
        content = part.load()
        most_slices = _REPLICATES_AT_ONCE // len(self.with_intervals) if self.with_intervals else len(content.slices)
        return Figures.concat([self.finish(self.view_of(piece)) for piece in content.pieces(max(most_slices, 1))])

    def view_of(self, content: SliceFrames) -> View:
        return View(Groups(self.basis, content.frames, content.slices))

    def _undefined(self, view: View) -> Estimate:
        count = view.groups.count
        zeros, reasons = np.zeros(count), np.full(count, NoInterval.UNDEFINED, np.int8)
        spread = Spread(variance=zeros, bias=zeros, buckets=zeros.astype(np.int8), trials=zeros, reasons=reasons)
        return Estimate(np.full(count, np.nan), spread if self.with_intervals else None)


def finish_slices(run: Run, by: int, metrics: Sequence[Metric] | None = None) -> Figures:
    finisher = Finisher.of(run, run.slices[by], metrics)
    return Figures.concat([finisher.finish_part(part) for part in run.slices[by].parts])
