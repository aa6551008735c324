"""A counted run: its statistics, and all that must be known to finish them. This is what a saved run holds."""

import uuid
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import polars as pl

from mlbatch.errors import DataError, counted, listed
from mlbatch.metrics.metric import Classes, Metric
from mlbatch.metrics.outcomes import ZeroValues
from mlbatch.metrics.view import Basis
from mlbatch.runs.conventions import Conventions
from mlbatch.runs.label_set import LabelSet
from mlbatch.stats.overlaps import Overlaps
from mlbatch.stats.parts import DerivedPart, HeldPart, Part, SliceFrames
from mlbatch.stats.schema import ROWS, Frames
from mlbatch.stats.statistic import Declaration, Input, Statistic
from mlbatch.storage.scratch import ScratchFolder


@dataclass(frozen=True, kw_only=True)
class Slices:
    """The statistics of one --by."""

    columns: tuple[str, ...]
    kinds: tuple[str, ...]  # How each column's values are given back.
    statistics: frozenset[str]
    parts: tuple[Part, ...]
    gaps: pl.DataFrame | None  # Of the slices that have any, with or without rows. None where they are unknown.
    folders: tuple[ScratchFolder, ...] = ()  # The parts' files last as long as these are referred to.

    @property
    def held(self) -> SliceFrames | None:
        """All the slices, if they are in memory as one part."""
        return self.parts[0].content if len(self.parts) == 1 and isinstance(self.parts[0], HeldPart) else None

    def allows(self, metric: Metric) -> bool:
        return all(statistic.name in self.statistics for statistic in metric.all_statistics)

    def changed(self, change: Callable[[SliceFrames], SliceFrames]) -> "Slices":
        """Parts that are not in memory are changed each time that they are loaded."""
        if self.held is not None:
            return replace(self, parts=(HeldPart(change(self.held)),))
        parts = (DerivedPart(partial(_changed_part, change, part), part.shards, part.counters) for part in self.parts)
        return replace(self, parts=tuple(parts))


def _changed_part(change: Callable[[SliceFrames], SliceFrames], part: Part) -> SliceFrames:
    return change(part.load())


@dataclass(frozen=True, kw_only=True)
class Run:
    statistics: Frames  # Of the whole run.
    declarations: dict[str, Declaration]
    slices: tuple[Slices, ...] = ()
    labels: LabelSet
    metrics: list[Metric]
    conventions: Conventions
    has_predictions: bool  # Else every predicted set was counted as empty.
    declared_order: bool = False
    declared_labels: bool = False  # Whether a vocabulary or a dense layout fixed them, for each slice too.
    ci_level: float | None = None
    ci_unit: str | None = None
    unbucketed: tuple[str, ...] = ()  # Statistics that give no intervals. Only a trend has any, and it is not saved.
    per_label: bool = False
    confusions: int | None = None
    audit: dict[str, Any] = field(default_factory=dict)
    # What a merge must not count twice.
    sources: list[str] = field(default_factory=lambda: [f"run {uuid.uuid4().hex}"])
    provenance: dict[str, Any] = field(default_factory=dict)  # The `run` object of the JSON.
    gates: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def by(self) -> list[tuple[str, ...]]:
        return [slices.columns for slices in self.slices]

    @property
    def basis(self) -> Basis:
        rules = self.conventions
        return Basis(
            schemas={name: declaration.schema for name, declaration in self.declarations.items()},
            label_count=len(self.labels),
            labels_are_declared=self.declared_labels,
            zero_values=ZeroValues.of(zero_division=rules.zero_division, both_empty=rules.both_empty),
            positive_label=self.positive_label,
        )

    @property
    def positive_label(self) -> str | None:
        """Of two classes: 1 beside 0, or the second of a vocabulary."""
        if len(self.labels) > 2:
            return None
        names = self.labels.spelt_out().cast(pl.String).to_list()
        if set(names) <= {"0", "1"}:
            return "1"
        return names[1] if self.declared_order and len(names) == 2 else None

    def misfit(self, classes: Classes) -> str | None:
        """What metrics of that kind need and the run lacks, with the way out."""
        if classes is Classes.ANY:
            return None
        if rows := self._rows_without_one("true_size"):
            return (
                f"exactly one true label in each row, unlike in {counted(rows, 'row')}. For sets of labels, choose "
                "exact_match (subset accuracy), chou_accuracy (row Jaccard), or a micro or macro average."
            )
        if classes is Classes.ONE_A_ROW and (rows := self._rows_without_one("pred_size")):
            way_out = "Choose exact_match, which counts such a row as wrong."
            if self.conventions.threshold is not None or (self.conventions.top_k or 1) > 1:
                way_out = "To predict each row's best label, give --top-k 1 and no threshold."
            return f"exactly one predicted label in each row, unlike in {counted(rows, 'row')}. {way_out}"
        if classes is Classes.TWO and self.positive_label is None:
            return (
                f"the classes 0 and 1, but the labels are {listed(self.labels.between(0, 13), 12)}. For two other "
                "classes, give --vocabulary with the positive one second. For more, choose a macro average."
            )
        return None

    def _rows_without_one(self, size: str) -> int:
        overlaps = self.statistics[Overlaps().name]
        return int(overlaps[ROWS].filter(overlaps[size] != 1).sum())

    def refuse_misfits(self, metrics: Iterable[Metric]) -> None:
        for metric in metrics:
            if misfit := self.misfit(metric.classes):
                raise DataError(f"{metric.name} needs {misfit}")

    @property
    def rows_are_independent(self) -> bool:
        """And of equal weight, so that their number is the sample's size."""
        return self.ci_unit is None and self.conventions.weight is None

    def has_interval(self, metric: Metric) -> bool:
        return self.ci_level is not None and all(each.name not in self.unbucketed for each in metric.all_statistics)

    def holds(self, statistic: Statistic) -> bool:
        held = self.declarations.get(statistic.name)
        return held is not None and held.serves(statistic.declaration)

    def allows(self, metric: Metric) -> bool:
        """For the whole run. Its slices may hold less."""
        has_inputs = self.has_predictions or Input.PRED not in metric.all_inputs
        return has_inputs and all(map(self.holds, metric.all_statistics)) and not self.misfit(metric.classes)

    def with_frames_changed(self, change: Callable[[str, pl.DataFrame], pl.DataFrame]) -> "Run":
        """`change` is given each statistic's name and frame, of the whole run and of every part."""

        def changed(frames: Frames) -> Frames:
            return {name: change(name, frame) for name, frame in frames.items()}

        slices = (each.changed(lambda part: replace(part, frames=changed(part.frames))) for each in self.slices)
        return replace(self, statistics=changed(self.statistics), slices=tuple(slices))

    def without_statistics(self, names: Collection[str]) -> "Run":
        """And without the metrics that need them."""
        run = replace(
            self,
            statistics={name: frame for name, frame in self.statistics.items() if name not in names},
            declarations={name: declaration for name, declaration in self.declarations.items() if name not in names},
            slices=tuple(replace(each, statistics=each.statistics.difference(names)) for each in self.slices),
        )
        return replace(run, metrics=[each for each in run.metrics if all(map(run.holds, each.all_statistics))])
