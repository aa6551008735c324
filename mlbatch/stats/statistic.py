"""What a statistic is: a frame of keys and of sums, which adds up from batch to batch and from run to run.

A statistic only lists the facts of a batch. The tally weighs them, adds the slice and the bucket to their keys, and
has Polars sum them. So slices, weights, intervals, caching, saving and merging need no code of the statistic's own.
"""

import hashlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import ClassVar, Self, final

import polars as pl

from mlbatch.prepare.prepared import Prepared
from mlbatch.stats.schema import Schema
from mlbatch.stats.summing import merged
from mlbatch.stats.tally import Tally


class Input(Enum):
    """What a statistic or a metric may need of the rows."""

    TRUTH = auto()
    PRED = auto()  # Predicted sets: given, or decided from the scores.
    RANKING = auto()  # Scores, or the order of the predicted lists.
    SCORES = auto()  # Scores that can be compared from row to row.
    PROBABILITIES = auto()  # Scores between 0 and 1, or logits.
    PROPENSITIES = auto()
    IDS = auto()


@dataclass(frozen=True)
class Declaration:
    """What a run remembers of a statistic. It is enough to save, load and merge it without its code."""

    schema: Schema
    depth: int = 0


@dataclass(frozen=True)
class Statistic:
    """Its repr is its cache key, so every parameter must be a field."""

    inputs: ClassVar[frozenset[Input]] = frozenset({Input.TRUTH})
    schema: ClassVar[Schema]
    is_saved: ClassVar[bool] = True  # Else it serves only the checks, and the list of labels.
    tally: ClassVar[type[Tally]] = Tally

    @property
    def name(self) -> str:
        """Its name in a saved run. A user's statistic has one for each value of its parameters."""
        words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", type(self).__name__).lower()
        if self.is_built_in:
            return words
        return f"{words}_{hashlib.sha256(repr(self).encode()).hexdigest()[:8]}"

    @property
    def is_built_in(self) -> bool:
        return type(self).__module__.partition(".")[0] == "mlbatch"

    @property
    def declaration(self) -> Declaration:
        return Declaration(self.schema)

    def count(self, rows: Prepared) -> pl.DataFrame | Iterable[pl.DataFrame]:
        """The batch's facts: the schema's keys, counts and fractions, unweighted, with labels as codes.

        A column `row` says which row each fact is about. Without it there is one fact for each row, in order.
        Facts that could outgrow the batch come in several frames.
        """
        raise NotImplementedError

    @final
    def merge(self, parts: Sequence[pl.DataFrame]) -> pl.DataFrame:
        """Always a sum, since weights multiply the facts and intervals subtract them."""
        return merged(self.schema, parts)

    def to_depth(self, depth: int) -> Self:
        """As a metric at k needs it."""
        return self


@dataclass(frozen=True)
class TopStatistic(Statistic):
    """Of each row's `depth` best labels. It is keyed by rank, and so serves every k up to its depth."""

    depth: int = 1

    @property
    def declaration(self) -> Declaration:
        return Declaration(self.schema, self.depth)

    def to_depth(self, depth: int) -> Self:
        return replace(self, depth=depth)


def each_once(statistics: Iterable[Statistic]) -> tuple[Statistic, ...]:
    """Of those with one name, the deepest."""
    chosen: dict[str, Statistic] = {}
    for statistic in statistics:
        rival = chosen.get(statistic.name)
        if rival is None or rival.declaration.depth < statistic.declaration.depth:
            chosen[statistic.name] = statistic
    return tuple(chosen.values())
