"""What a counting task returns: its part of the result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import polars as pl

from mlbatch.align.audit import Audit
from mlbatch.align.repeats import IdHashes, IdOrder
from mlbatch.stats.curves.writing import ScoreSpill
from mlbatch.stats.gaps import merged_gaps
from mlbatch.stats.room import NeedsShuffle
from mlbatch.stats.schema import WHOLE_RUN, Frames, Schema
from mlbatch.stats.slice_shuffle import CounterSpill
from mlbatch.stats.summing import merged


@dataclass(kw_only=True)
class Partial:
    statistics: dict[int, Frames] = field(default_factory=dict)  # Of the whole run, and of each --by.
    gaps: dict[int, pl.DataFrame] = field(default_factory=dict)  # Of each --by that has any.
    audit: Audit = field(default_factory=Audit)
    id_order: IdOrder = field(default_factory=IdOrder)
    id_hashes: IdHashes = field(default_factory=IdHashes)
    score_spills: list[ScoreSpill] = field(default_factory=list)
    counter_spills: list[CounterSpill] = field(default_factory=list)
    reused: set[str] = field(default_factory=set)  # Files that came from the cache.
    entries: set[str] = field(default_factory=set)  # The cache's entries that were read or written.

    @property
    def slice_counters(self) -> int:
        return sum(len(frame) for by, frames in self.statistics.items() if by != WHOLE_RUN for frame in frames.values())

    def without_ids(self) -> "Partial":
        """Once they are known not to repeat."""
        return replace(self, id_order=IdOrder(), id_hashes=IdHashes())

    def within(self, most_counters: int) -> "Partial":
        if self.slice_counters > most_counters:
            raise NeedsShuffle
        return self

    def __sizeof__(self) -> int:
        """Dask goes by this when it decides what to spill."""
        frames = (frame for frames in self.statistics.values() for frame in frames.values())
        return int(sum(frame.estimated_size() for frame in frames)) + self.id_hashes.nbytes


def merge_partials(schemas: Mapping[str, Schema], partials: Sequence[Partial]) -> Partial:
    total = Partial()
    for by in dict.fromkeys(by for partial in partials for by in partial.statistics):
        total.statistics[by] = _merged_frames(schemas, [partial.statistics.get(by, {}) for partial in partials])
    for by in {by for partial in partials for by in partial.gaps}:
        total.gaps[by] = merged_gaps(partial.gaps[by] for partial in partials if by in partial.gaps)
    for partial in partials:
        total.audit.absorb(partial.audit)
        total.id_order.absorb(partial.id_order)
        total.id_hashes.absorb(partial.id_hashes)
        total.score_spills += partial.score_spills
        total.counter_spills += partial.counter_spills
        total.reused |= partial.reused
        total.entries |= partial.entries
    return total


def merge_within(schemas: Mapping[str, Schema], most_counters: int, partials: Sequence[Partial]) -> Partial:
    return merge_partials(schemas, partials).within(most_counters)


def _merged_frames(schemas: Mapping[str, Schema], every: Sequence[Frames]) -> Frames:
    by_name = {name: [frames[name] for frames in every if name in frames] for name in schemas}
    return {name: merged(schemas[name], some) if len(some) > 1 else some[0] for name, some in by_name.items() if some}
