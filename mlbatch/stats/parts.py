"""The statistics of one --by, in parts that each fit in memory.

A slice belongs to one of 1,024 shards by a fixed hash of its text, and a part is a range of shards. So all of a
slice's counters are in one part, and the parts of two runs can be lined up.
"""

import io
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Protocol

import numpy as np
import polars as pl

from mlbatch.arrays import Array, extent, places_in
from mlbatch.batch import look_up
from mlbatch.decode.names import text_hashes
from mlbatch.stats.schema import SLICE, Frames
from mlbatch.stats.totals import Totals
from mlbatch.storage.locations import Location

SHARD_BITS = 10
ALL_SHARDS = range(1 << SHARD_BITS)
_COUNTERS_SIDE_BY_SIDE = 1_000_000  # Of all the runs that are merged or compared, in one range of shards.


def shards_of(slice_hashes: Array) -> Array:
    return (slice_hashes >> np.uint64(64 - SHARD_BITS)).astype(np.int32)


@dataclass(frozen=True)
class SliceFrames:
    """A part in memory. In its frames a slice is a place in `slices`, which is far cheaper than its text."""

    slices: pl.Series
    frames: Frames

    @classmethod
    def from_texts(cls, frames: Frames) -> "SliceFrames":
        slices = frames[Totals().name][SLICE].unique().sort()
        return cls(slices, _with_slices(frames, lambda texts: pl.Series(places_in(texts, slices))))

    def with_texts(self) -> Frames:
        return _with_slices(self.frames, self.slices.gather)

    @property
    def counters(self) -> int:
        return sum(map(len, self.frames.values()))

    @cached_property
    def shards(self) -> Array:
        """Of each slice."""
        return shards_of(text_hashes(self.slices))

    def within(self, shards: range) -> "SliceFrames":
        return self.only((self.shards >= shards.start) & (self.shards < shards.stop))

    def pieces(self, most_slices: int) -> Iterator["SliceFrames"]:
        """At least one."""
        numbers = np.arange(len(self.slices)) // most_slices
        return (self.only(numbers == number) for number in range(max(extent(numbers), 1)))

    def only(self, is_kept: Array) -> "SliceFrames":
        if is_kept.all():
            return self
        new_places = np.cumsum(is_kept, dtype=np.int32) - 1
        kept = {name: frame.filter(is_kept[frame[SLICE].to_numpy()]) for name, frame in self.frames.items()}
        renumbered = _with_slices(kept, lambda places: pl.Series(look_up(new_places, places.to_numpy())))
        return SliceFrames(self.slices.filter(is_kept), renumbered)


def _with_slices(frames: Frames, change: Callable[[pl.Series], pl.Series]) -> Frames:
    return {name: frame.with_columns(change(frame[SLICE]).alias(SLICE)) for name, frame in frames.items()}


class Part(Protocol):
    @property
    def shards(self) -> range: ...

    @property
    def counters(self) -> int:
        """At most."""

    def load(self) -> SliceFrames: ...


@dataclass(frozen=True)
class HeldPart:
    content: SliceFrames
    shards: range = ALL_SHARDS

    @property
    def counters(self) -> int:
        return self.content.counters

    def load(self) -> SliceFrames:
        return self.content


@dataclass(frozen=True)
class FilePart:
    """A Parquet file for each statistic."""

    files: Mapping[str, Location]
    shards: range
    counters: int

    def load(self) -> SliceFrames:
        return SliceFrames.from_texts({name: pl.read_parquet(file.read()) for name, file in self.files.items()})


@dataclass(frozen=True)
class DerivedPart:
    """Worked out from other parts each time that it is needed."""

    derive: Callable[[], SliceFrames]
    shards: range
    counters: int

    def load(self) -> SliceFrames:
        return self.derive()


def parquet_bytes(frame: pl.DataFrame, *, is_scratch: bool = False) -> bytes:
    buffer = io.BytesIO()
    frame.write_parquet(buffer, compression="lz4" if is_scratch else "zstd", statistics=not is_scratch)
    return buffer.getvalue()


def load_within(parts: Iterable[Part], shards: range) -> Iterable[SliceFrames]:
    """One at a time."""
    overlapping = (part for part in parts if part.shards.start < shards.stop and shards.start < part.shards.stop)
    return (part.load().within(shards) for part in overlapping)


def ranges_of_shards(counters_by_shard: Array, most_counters: int) -> list[range]:
    """Ranges that cover every shard, each with about `most_counters` at most, or else with one shard in use."""
    bounds, held = [0], 0
    for shard, counters in enumerate(counters_by_shard.tolist()):
        if held and counters and held + counters > most_counters:
            bounds.append(shard)
            held = 0
        held += counters
    return [range(start, stop) for start, stop in pairwise([*bounds, ALL_SHARDS.stop])]


def common_ranges(parts: Sequence[Part]) -> list[range]:
    """For going through several runs' parts side by side. A part's counters are taken to be spread evenly."""
    counters = np.zeros(len(ALL_SHARDS))
    for part in parts:
        counters[part.shards.start : part.shards.stop] += part.counters / len(part.shards)
    return ranges_of_shards(counters, _COUNTERS_SIDE_BY_SIDE)
