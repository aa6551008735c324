"""A counted run: its statistics, and all that must be known to finish them. This is what a saved run holds."""

import uuid
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import polars as pl

from mlbatch.metrics.metric import Metric
from mlbatch.metrics.outcomes import ZeroValues
from mlbatch.metrics.view import Basis
from mlbatch.runs.conventions import Conventions
from mlbatch.runs.label_set import LabelSet
from mlbatch.stats.parts import DerivedPart, HeldPart, Part, SliceFrames
from mlbatch.stats.schema import Frames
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
        )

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
        return has_inputs and all(map(self.holds, metric.all_statistics))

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
        return replace(run, metrics=list(filter(run.allows, run.metrics)))
