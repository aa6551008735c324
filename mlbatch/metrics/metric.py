"""What a metric is: a formula, the statistics that it reads, and how its value is to be judged."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, StrEnum, auto
from functools import partial

import numpy as np

from mlbatch.arrays import Array
from mlbatch.metrics.view import View
from mlbatch.stats.statistic import Input, Statistic, each_once
from mlbatch.stats.totals import Totals

UNBOUNDED = (-math.inf, math.inf)


class Average(StrEnum):
    SAMPLES = auto()  # Over rows.
    MICRO = auto()  # Of all the labels pooled.
    MACRO = auto()  # Over labels.
    WEIGHTED = auto()  # Over labels, by their support.
    BINARY = auto()  # None: the positive one of two classes.


class Classes(Enum):
    """What the rows must be like for a metric to mean anything."""

    ANY = auto()
    ONE_A_ROW = auto()  # One true and one predicted label in every row.
    TWO = auto()  # One true label in every row, out of a negative and a positive one.


class Better(StrEnum):
    HIGHER = auto()
    LOWER = auto()
    NEITHER = auto()

    def verdict(self, *, has_risen: bool) -> str:
        if self is Better.NEITHER:
            return "higher" if has_risen else "lower"
        return "better" if has_risen == (self is Better.HIGHER) else "worse"


class IntervalPolicy(Enum):
    """When the jackknife's interval can be trusted to hold its level."""

    ALWAYS = auto()
    UNLESS_NEAR_ZERO = auto()  # For a sum of absolute values, which chance alone keeps above 0.
    UNLESS_BIASED_BY_LABELS = auto()  # By the jackknife's own estimate. That bias cancels in a paired change.
    UNLESS_LABELS_ARE_RARE = auto()  # As the last, and also where many labels are rare.
    NEVER = auto()


class Trials(Enum):
    """What the value is a share of. That bounds the sample's size where the buckets show no variance."""

    ROWS = auto()
    TRUE_LABELS = auto()
    PREDICTED_LABELS = auto()


@dataclass(frozen=True, kw_only=True)
class Metric:
    name: str
    formula: Callable[..., Array]  # From a view, and k if the name ends in @k, to each group's value.
    statistics: tuple[Statistic, ...] = ()  # Beside the totals, which every run has.
    inputs: frozenset[Input] = frozenset()  # Beside those of its statistics.
    definition: str = ""
    average: Average = Average.SAMPLES
    classes: Classes = Classes.ANY
    better: Better = Better.HIGHER
    bounds: tuple[float, float] = UNBOUNDED
    interval: IntervalPolicy = IntervalPolicy.ALWAYS
    trials: Trials = Trials.ROWS
    undefined_labels: Callable[[View], int] | None = None  # On how many of the whole run's it meets 0/0.
    scikit_learn: str = ""
    aliases: tuple[str, ...] = ()
    k: int | None = None
    origin: object = None  # The object that a user's metric was made from. None for one of the catalog.
    version: str = ""  # Of a user's metric: a digest of its formula and its statistics.

    @property
    def all_statistics(self) -> tuple[Statistic, ...]:
        return each_once([Totals(), *self.statistics])

    @property
    def all_inputs(self) -> frozenset[Input]:
        return self.inputs.union(*(statistic.inputs for statistic in self.statistics))

    @property
    def is_additive(self) -> bool:
        """Whether it can be had from the merged statistics of other runs or periods."""
        return all(statistic.schema.is_additive for statistic in self.statistics)

    def is_same_as(self, other: "Metric") -> bool:
        """A user's metric is the same as its saved figures, but not as other code under its name."""
        return (self.name, self.version) == (other.name, other.version)

    def at(self, k: int) -> "Metric":
        return replace(
            self,
            name=self.name.replace("@k", f"@{k}"),
            formula=partial(self.formula, k=k),
            statistics=tuple(statistic.to_depth(k) for statistic in self.statistics),
            k=k,
        )

    def values(self, view: View) -> Array:
        # Rounding may overstep a bound by a last bit. Adding 0.0 turns -0.0 into 0.0.
        return np.clip(self.formula(view), *self.bounds) + 0.0
