"""One statistic's sums for one grouping, as they grow in one task."""

from enum import Enum, auto
from itertools import pairwise

import numpy as np
import polars as pl

from mlbatch.stats.packing import Packing
from mlbatch.stats.room import NeedsShuffle, Room
from mlbatch.stats.schema import ROWS, WEIGHT, Schema
from mlbatch.stats.summing import joined_up, summed

# Facts wait until there are several for each counter, since every sum makes counters that must be merged again.
_FACTS_A_COUNTER = 20
_FEWEST_COUNTED = 30_000  # Facts with no keys or no amounts. Those are fastest while still in the cache.
_FEWEST_SUMMED = 500_000  # Facts with both, for which Polars needs about this many to reach its speed.


class Destiny(Enum):
    """What becomes of the counters."""

    WHOLE_RUN = auto()  # They are returned, however many.
    HELD_SLICES = auto()  # They are returned if they fit the room.
    MOVED_SLICES = auto()  # They are spilt, and summed elsewhere. So they are summed here only while that shrinks them.


class RunningSum:
    def __init__(self, schema: Schema, room: Room, destiny: Destiny, label_limit: int | None = None) -> None:
        """Codes from `label_limit` on are of predictions outside the vocabulary, which get no counters."""
        self._schema, self._room, self._destiny, self._label_limit = schema, room, destiny, label_limit
        self._packing: Packing | None = None  # Of both lists.
        self._waiting: list[pl.DataFrame] = []  # Facts.
        self._counters: list[pl.DataFrame] = []  # A key may be in several of these.
        self._is_worth_summing = True

    @property
    def counters(self) -> int:
        """At most; `merge` makes it exact."""
        return sum(map(len, self._counters))

    @property
    def nbytes(self) -> int:
        return int(sum(frame.estimated_size() for frame in (*self._waiting, *self._counters)))

    @property
    def _merged_counters(self) -> int:
        return len(self._counters[0]) if self._counters else 0

    def add_facts(self, facts: pl.DataFrame) -> None:
        if not self._is_worth_summing:
            if self._packing is not None:  # Packing would gain nothing.
                self._repack(Packing(self._packing.keys))
            ones = [pl.lit(1, pl.Int8).alias(name) for name in self._implied_counts(facts)]
            self.add_counters(facts.with_columns(ones) if ones else facts)
            return
        packed = self._packed(facts)
        self._waiting.append(packed)
        keys = self._schema.keys_of(facts)
        fewest = _FEWEST_COUNTED if len(keys) in (0, facts.width) else _FEWEST_SUMMED
        enough = min(max(fewest, _FACTS_A_COUNTER * self._merged_counters), self._facts_at_once)
        if sum(map(len, self._waiting)) >= enough:
            self._sum_waiting()

    def add_counters(self, counters: pl.DataFrame) -> None:
        self._hold(self._packed(counters))

    def merge(self) -> None:
        if len(self._counters) > 1:
            self._counters = [self._summed(joined_up(self._counters))]

    def take(self) -> list[pl.DataFrame]:
        """All that was added since the last call. Unless it will be moved, that is one frame with each key once."""
        self._sum_waiting()
        if self._is_worth_summing:
            self.merge()
        taken, self._counters = self._counters, []
        return [self._packing.unpacked(frame) for frame in taken] if self._packing else []

    @property
    def _facts_at_once(self) -> int:
        """A sum takes memory for each distinct key. So it takes many facts only once their keys are known to be few."""
        most = self._room.part_counters
        return 3 * most if 0 < self._merged_counters <= most // 2 else max(most // 2, 1)

    def _packed(self, frame: pl.DataFrame) -> pl.DataFrame:
        if self._label_limit is not None and self._schema.labels:
            frame = frame.filter(pl.col(name) < self._label_limit for name in self._schema.labels)
        old = self._packing
        new = old.widened_for(frame) if old else Packing.of(frame, self._schema.keys_of(frame))
        self._repack(new)
        return new.packed(frame)

    def _repack(self, new: Packing) -> None:
        old, self._packing = self._packing, new
        if old and new != old:
            self._waiting = [new.packed(old.unpacked(held)) for held in self._waiting]
            self._counters = [new.packed(old.unpacked(held)) for held in self._counters]

    def _summed(self, frame: pl.DataFrame, number_as: str | None = None) -> pl.DataFrame:
        assert self._packing is not None
        return summed(frame, self._packing.packed_keys, number_as)

    def _implied_counts(self, facts: pl.DataFrame) -> list[str]:
        """Where a fact weighs 1, both of these are just the number of facts."""
        return [name for name in (ROWS, WEIGHT) if name in self._schema.counts and name not in facts.columns]

    def _sum_waiting(self) -> None:
        if not self._waiting:
            return
        facts, self._waiting = joined_up(self._waiting), []
        implied, at_once = self._implied_counts(facts), max(self._facts_at_once, _FEWEST_COUNTED)
        bounds = np.linspace(0, len(facts), max(len(facts) // at_once, 1) + 1).astype(int).tolist()
        for some in (facts[start:stop] for start, stop in pairwise(bounds)):
            counters = self._summed(some, number_as=implied[0] if implied else None)
            if len(implied) > 1:
                counters = counters.hstack([counters[ROWS].alias(WEIGHT)])
            hardly_shrank = len(counters) > max(len(some) // 2, self._room.part_counters // 4)
            if self._destiny is Destiny.MOVED_SLICES and hardly_shrank:
                self._is_worth_summing = False
            self._hold(counters)

    def _hold(self, counters: pl.DataFrame) -> None:
        self._counters.append(counters)
        if not self._is_worth_summing:
            return
        is_over = self._destiny is Destiny.HELD_SLICES and self.counters > self._room.most_counters
        # Waiting until they have doubled keeps the cost of all merges within twice that of the last.
        if is_over or self.counters > 2 * self._merged_counters + self._room.part_counters // 4:
            self.merge()
        if is_over and self.counters > self._room.most_counters:
            raise NeedsShuffle
