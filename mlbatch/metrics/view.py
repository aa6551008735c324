"""What a formula sees: the statistics of many groups at once, as arrays. A group is the whole run, or one slice."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from mlbatch.arrays import Array
from mlbatch.metrics.counters import Counters
from mlbatch.metrics.outcomes import Outcomes, ZeroValues
from mlbatch.stats.exact import Terms, exact_mean
from mlbatch.stats.fixed_point import digit_columns
from mlbatch.stats.label_counts import LabelCounts
from mlbatch.stats.overlaps import Overlaps
from mlbatch.stats.schema import NO_BUCKET, WEIGHT, Frames, Schema
from mlbatch.stats.statistic import Statistic
from mlbatch.stats.totals import Totals


@dataclass(frozen=True, kw_only=True)
class Basis:
    """What the formulas must know of the whole run, whichever groups they are given."""

    schemas: Mapping[str, Schema]
    label_count: int
    labels_are_declared: bool
    zero_values: ZeroValues
    positive_label: str | None = None  # Where there are two classes.


class Groups:
    """The whole run as one group, or the slices of one part."""

    def __init__(self, basis: Basis, frames: Frames, slices: pl.Series | None = None) -> None:
        self.basis, self.frames, self.slices = basis, frames, slices
        self.count = 1 if slices is None else len(slices)
        # A slice's averages are those of a run on it alone, which would know only the declared labels and its own.
        self.has_every_label = basis.labels_are_declared or slices is None
        self._counters: dict[str, Counters] = {}

    def counters(self, statistic: Statistic) -> Counters:
        name = statistic.name
        if name not in self._counters:
            self._counters[name] = Counters(self.frames[name], self.basis.schemas[name])
        return self._counters[name]


@dataclass(frozen=True)
class View:
    """The groups with all their rows, or one replicate: without the rows of one bucket."""

    groups: Groups
    left_out: int = NO_BUCKET
    readable: frozenset[str] | None = None  # The statistics that may be read; None for all that there are.

    def limited_to(self, statistics: Iterable[Statistic]) -> "View":
        """Else a formula that forgot to name a statistic would work only beside some other metric."""
        return replace(self, readable=frozenset(statistic.name for statistic in statistics))

    def counters(self, statistic: Statistic) -> Counters:
        if self.readable is not None and statistic.name not in self.readable:
            raise LookupError(f"{statistic!r} is not among the metric's statistics")
        return self.groups.counters(statistic)

    @property
    def label_count(self) -> int:
        return self.groups.basis.label_count

    @property
    def zero_values(self) -> ZeroValues:
        return self.groups.basis.zero_values

    def key(self, statistic: Statistic, name: str) -> Array:
        """A key of each of the statistic's counters."""
        return self.counters(statistic).key(name)

    def counts(self, statistic: Statistic, name: str) -> Array:
        """A count or a fraction of each of the statistic's counters."""
        counters = self.counters(statistic)
        if name not in statistic.schema.fractions:
            return counters.without(name, self.left_out)
        coarse, middle, fine = (counters.without(column, self.left_out) for column in digit_columns(name))
        return coarse + (middle + fine)

    def sum(self, statistic: Statistic, by_counter: Array) -> Array:
        """For each group. It is exact, so the order of the counters cannot change it."""
        return self.mean(statistic, by_counter, totals=np.ones(self.groups.count))

    def mean(self, statistic: Statistic, by_counter: Array, *, totals: Array, weights: Terms = 1.0) -> Array:
        """Sum(weight * value) / total for each group, rounded once; NaN where the total is 0."""
        counters = self.counters(statistic)
        if np.shape(by_counter) != (counters.size,):
            raise ValueError(f"expected one number for each counter of {statistic!r}")
        return exact_mean(counters.groups, weights=weights, tops=by_counter, bottoms=1.0, totals=totals)

    def total(self, statistic: Statistic, name: str) -> Array:
        """The sum of a count or a fraction, for each group."""
        return self.sum(statistic, self.counts(statistic, name))

    @cached_property
    def weight(self) -> Array:
        """Of each group's rows; their number, where there is no --weight."""
        return self.total(Totals(), WEIGHT)

    @cached_property
    def support(self) -> Array:
        """Of all the labels in each group."""
        return self.total(Totals(), "support")

    @cached_property
    def pooled(self) -> Outcomes:
        """One for each group."""
        count = self.groups.count
        return Outcomes(
            groups=np.arange(count),
            group_count=count,
            copies=np.ones(count),
            support=self.support,
            tp=self.total(Totals(), "tp"),
            fp=self.total(Totals(), "fp"),
            cases=self.weight * self.label_count,
        )

    @cached_property
    def by_label(self) -> Outcomes:
        """One for each counter of the label counts. Then one for each group, for all its labels that never occur."""
        counters, count = self.counters(LabelCounts()), self.groups.count
        groups, copies = counters.once("with absent labels", lambda: self._with_absent_labels(counters))
        support, tp, fp = (np.pad(self.counts(LabelCounts(), name), (0, count)) for name in ("support", "tp", "fp"))
        return Outcomes(
            groups=groups, group_count=count, copies=copies, support=support, tp=tp, fp=fp, cases=self.weight[groups]
        )

    def _with_absent_labels(self, counters: Counters) -> tuple[Array, Array]:
        count = self.groups.count
        absent = np.zeros(count)
        if self.groups.has_every_label:
            absent += self.label_count - np.bincount(counters.groups, minlength=count)
        return np.concatenate([counters.groups, np.arange(count)]), np.concatenate([np.ones(counters.size), absent])

    def of_positive_label(self, by_label: Array, *, absent: float) -> Array:
        """For each group, from a number for each of the outcomes by label."""
        counters, positive = self.counters(LabelCounts()), self.groups.basis.positive_label
        places = counters.once(
            "positive", lambda: np.flatnonzero(counters.keys["label"].cast(pl.String).eq_missing(positive))
        )
        by_group = np.full(self.groups.count, absent)
        by_group[counters.groups[places]] = by_label[places]
        return by_group

    @cached_property
    def positive(self) -> Outcomes:
        """One for each group, of the positive class."""
        every = self.by_label
        support, tp, fp = (self.of_positive_label(counts, absent=0.0) for counts in (every.support, every.tp, every.fp))
        return replace(self.pooled, support=support, tp=tp, fp=fp, cases=self.weight)

    @cached_property
    def by_row(self) -> Outcomes:
        """One for each counter of the overlaps."""
        true, predicted, hits = (self.key(Overlaps(), name) for name in ("true_size", "pred_size", "hits"))
        return Outcomes(
            groups=self.counters(Overlaps()).groups,
            group_count=self.groups.count,
            copies=self.counts(Overlaps(), WEIGHT),
            support=true,
            tp=hits,
            fp=predicted - hits,
            cases=self.label_count,
        )
