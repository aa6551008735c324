"""Moves counters by slice, where those of all the slices would not fit in memory at once.

Each task writes its counters to scratch in the order of their shards. A part is then a range of every such file.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from mlbatch.arrays import Array, extent, offsets_of
from mlbatch.batch import gathered_by_group, group_offsets, look_up
from mlbatch.decode.exported import ExportedNames
from mlbatch.sources.partitions import pack
from mlbatch.stats.coding import Coding
from mlbatch.stats.parts import ALL_SHARDS, SliceFrames, ranges_of_shards, shards_of
from mlbatch.stats.room import Room
from mlbatch.stats.schema import BUCKET, SLICE, Schema
from mlbatch.stats.statistic import Statistic
from mlbatch.stats.summing import merged
from mlbatch.stats.totals import Totals
from mlbatch.storage.scratch import Spill, read_spills, write_spill


@dataclass(frozen=True)
class CounterSpill:
    """One scratch file of one statistic's counters."""

    by: int
    statistic: str
    spill: Spill
    columns: tuple[str, ...]
    cuts: Array  # Where each shard starts; once narrowed to a part, only where that starts and stops.
    exported: dict[str, ExportedNames]

    @property
    def counters(self) -> int:
        return int(self.cuts[-1] - self.cuts[0])

    def narrowed_to(self, shards: range) -> "CounterSpill":
        return replace(self, cuts=self.cuts[[shards.start, shards.stop]])


def spill_counters(
    counters: Sequence[pl.DataFrame], *, by: int, statistic: Statistic, coding: Coding, room: Room
) -> CounterSpill:
    assert coding.slice_names is not None and room.counter_folder is not None
    slices = [frame[SLICE].to_numpy() for frame in counters]
    shard_of_code = shards_of(coding.slice_names.hashes_of(np.arange(max(map(extent, slices)))))
    shards = [look_up(shard_of_code, codes) for codes in slices]
    cuts = np.sum([group_offsets(own, len(ALL_SHARDS)) for own in shards], axis=0)
    columns = tuple(counters[0].columns)
    arrays = {name: gathered_by_group([_narrowed(frame[name]) for frame in counters], shards, cuts) for name in columns}
    exported = {}
    for column, names in coding.local_names(statistic.schema).items() if room.on_cluster else ():
        exported[column] = ExportedNames.of(column, arrays[column], names)
        arrays |= exported[column].texts_to_spill(names)
    return CounterSpill(
        by=by,
        statistic=statistic.name,
        spill=write_spill(room.counter_folder, arrays),
        columns=columns,
        cuts=cuts,
        exported=exported,
    )


def _narrowed(column: pl.Series) -> Array:
    """Scratch is written and read once, so its cost is its bytes."""
    return (column.shrink_dtype() if column.dtype in (pl.Int32, pl.Int64) else column).to_numpy()


@dataclass(frozen=True)
class Reader:
    """Reads one --by's spills."""

    spills: Sequence[CounterSpill]
    schemas: Mapping[str, Schema]
    coding: Coding
    most_counters: int

    def load(self, shards: range) -> SliceFrames:
        assert self.coding.slice_names is not None
        frames = {name: self._summed(name, shards) for name in self.schemas}
        codes = np.unique(frames[Totals().name][SLICE].to_numpy())
        places = np.zeros(extent(codes), np.int32)
        places[codes] = np.arange(len(codes))
        for name, frame in frames.items():
            own_places = pl.Series(SLICE, look_up(places, frame[SLICE].to_numpy()))
            frames[name] = self.coding.with_labels(frame.with_columns(own_places), self.schemas[name])
        return SliceFrames(self.coding.slice_names.texts(codes), frames)

    def count_slices(self, shards: range) -> int:
        return self._summed(Totals().name, shards)[SLICE].n_unique()

    def _summed(self, statistic: str, shards: range) -> pl.DataFrame:
        """A slice with many rows has counters in every spill, so they are summed as they come."""
        narrowed = [spill.narrowed_to(shards) for spill in self.spills if spill.statistic == statistic]
        filled = [spill for spill in narrowed if spill.counters] or narrowed[:1]  # An empty one tells the columns.
        schema, held = self.schemas[statistic], []
        for some in pack(((spill, spill.counters) for spill in filled), 2 * self.most_counters):
            held.append(self._read(some, schema))
            if sum(map(len, held[1:])) > len(held[0]):
                held = [merged(schema, held)]
        return merged(schema, held)

    def _read(self, spills: Sequence[CounterSpill], schema: Schema) -> pl.DataFrame:
        arrays = read_spills([(spill.spill, dict.fromkeys(spill.columns, tuple(spill.cuts))) for spill in spills])
        for column in {SLICE, BUCKET, *schema.labels} & arrays.keys():
            arrays[column] = arrays[column].astype(np.int32, copy=False)
        bounds = offsets_of(np.array([spill.counters for spill in spills]))
        for spill, start, stop in zip(spills, bounds, bounds[1:]):
            for column, exported in spill.exported.items():
                names = self.coding.local_names(schema)[column]
                arrays[column][start:stop] = exported.translated(arrays[column][start:stop], spill.spill, names)
        return pl.DataFrame(arrays)


@dataclass(frozen=True)
class SpilledPart:
    reader: Reader
    shards: range
    counters: int

    def load(self) -> SliceFrames:
        return self.reader.load(self.shards)

    def count_slices(self) -> int:
        return self.reader.count_slices(self.shards)


def spilled_parts(reader: Reader) -> list[SpilledPart]:
    """They share the reader, so that sending them all to a worker costs little more than sending one."""
    counters = np.sum([np.diff(spill.cuts) for spill in reader.spills], axis=0)
    ranges = ranges_of_shards(counters, reader.most_counters)
    return [SpilledPart(reader, shards, int(counters[shards.start : shards.stop].sum())) for shards in ranges]
