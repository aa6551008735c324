"""What a statistic is: a frame of keys and of sums, which adds up from batch to batch and from run to run.

A statistic only lists the facts of a batch. The tally weighs them, adds the slice and the bucket to their keys, and
has Polars sum them. So slices, weights, intervals, caching, saving and merging need no code of the statistic's own.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from enum import Enum, auto
from functools import cached_property
from typing import ClassVar, Self, final

import polars as pl

from mlbatch.errors import UsageError
from mlbatch.fingerprint import fingerprint, package_of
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
    version: str = ""  # Of a user's statistic: a digest of its fields and its code.

    def serves(self, needed: "Declaration") -> bool:
        return (self.schema, self.version) == (needed.schema, needed.version) and self.depth >= needed.depth


@dataclass(frozen=True)
class Statistic:
    """Every parameter is a field. Those, and its code, are its key in the cache and in a saved run."""

    inputs: ClassVar[frozenset[Input]] = frozenset({Input.TRUTH})
    schema: ClassVar[Schema]
    is_saved: ClassVar[bool] = True  # Else it serves only the checks, and the list of labels.
    tally: ClassVar[type[Tally]] = Tally

    @cached_property
    def name(self) -> str:
        """Its name in a saved run. A user's statistic has one for each value of its parameters."""
        words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", type(self).__name__).lower()
        if self.is_built_in:
            return words
        return f"{words}_{fingerprint([getattr(self, field.name) for field in fields(self)])}"

    @property
    def is_built_in(self) -> bool:
        return package_of(type(self).__module__) == "mlbatch"

    @property
    def declaration(self) -> Declaration:
        version = "" if self.is_built_in else fingerprint(self, modules=[type(self).__module__])
        return Declaration(self.schema, version=version)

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
        return replace(super().declaration, depth=self.depth)

    def to_depth(self, depth: int) -> Self:
        return replace(self, depth=depth)


def each_once(statistics: Iterable[Statistic]) -> tuple[Statistic, ...]:
    """Of those with one name, the deepest."""
    chosen: dict[str, Statistic] = {}
    for statistic in statistics:
        rival = chosen.setdefault(statistic.name, statistic)
        if rival is statistic or rival.declaration.serves(statistic.declaration):
            continue
        if not statistic.declaration.serves(rival.declaration):
            raise UsageError(
                f"Two statistics are both {statistic!r}, but count differently. Make what differs between them a field."
            )
        chosen[statistic.name] = statistic
    return tuple(chosen.values())
