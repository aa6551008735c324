"""Proves ids distinct without moving the rows: by their order if they rise, and else by their hashes alone.

Equal hashes only raise the question. The join then settles it, on the ids themselves.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from mlbatch.arrays import Array
from mlbatch.batch import Batch, Field, Lists
from mlbatch.kernels import repeats
from mlbatch.sources.partitions import pack
from mlbatch.storage.locations import Location
from mlbatch.storage.scratch import Spill, read_spills, write_spill

_SPILL_BITS = 8  # The top bits of a hash choose its shard in a spill.
_CACHED_HASHES = 1 << 14  # The slots for this many stay in the processor's cache.


@dataclass
class IdOrder:
    """The first and last id of each batch, as long as the ids are integers that rise within each."""

    spans: list[tuple[int, int, int]] = field(default_factory=list)  # Each after the hash of its folder.
    rising: bool = True

    def see(self, batch: Batch, folder: int) -> None:
        first = batch.ids[0]
        if not self.rising or isinstance(first, Lists) or not (first[1:] > first[:-1]).all():
            self.rising = False
        elif len(first):
            self.spans.append((folder, int(first[0]), int(first[-1])))

    def absorb(self, other: "IdOrder") -> None:
        self.rising &= other.rising
        self.spans += other.spans

    @property
    def proves_distinct(self) -> bool:
        """Rising ids are distinct if no two batches of one folder overlap."""
        if not self.rising:
            return False
        for (folder, _, last_id), (next_folder, next_id, _) in pairwise(sorted(self.spans)):
            if folder == next_folder and last_id >= next_id:
                return False
        return True


@dataclass(frozen=True)
class HashSpill:
    spill: Spill
    starts: Array  # Of each shard, and the end.


@dataclass
class IdHashes:
    """A small run's hashes travel with its counts, and a large one's go through scratch."""

    held: list[Array] = field(default_factory=list)
    spills: list[HashSpill] = field(default_factory=list)

    @property
    def nbytes(self) -> int:
        return sum(hashes.nbytes for hashes in self.held)

    def add(self, batch: Batch) -> None:
        scope = batch.per_row.get(Field.SCOPE)
        self.held.append(batch.id_hashes if scope is None else batch.id_hashes + scope)

    def keep_within(self, most_bytes: int, folder: Location | None) -> None:
        """With no folder they all stay in memory."""
        if folder is not None and self.nbytes > most_bytes:
            self._spill(folder)

    def _spill(self, folder: Location) -> None:
        hashes, starts = _sharded(self.held, shift=64 - _SPILL_BITS, bits=_SPILL_BITS)
        self.spills.append(HashSpill(write_spill(folder, {"hashes": hashes}), starts))
        self.held = []

    def absorb(self, other: "IdHashes") -> None:
        self.held += other.held
        self.spills += other.spills

    def ranges(self, size: int) -> list[list[tuple[Spill, tuple[int, int]]]]:
        """Each spill's share of some shards, in ranges of about `size` hashes."""
        sizes = np.sum([np.diff(each.starts) for each in self.spills], axis=0)
        return [
            [(each.spill, (int(each.starts[shards[0]]), int(each.starts[shards[-1] + 1]))) for each in self.spills]
            for shards in pack(enumerate(sizes.tolist()), size)
        ]


def range_has_repeats(pieces: Sequence[tuple[Spill, tuple[int, int]]]) -> bool:
    return have_repeats([read_spills([(spill, {"hashes": span}) for spill, span in pieces])["hashes"]])


def have_repeats(parts: Sequence[Array]) -> bool:
    # Enough shards for each to fit the cache. Their bits lie apart from the spill's top bits and the slots' low ones.
    bits = (sum(map(len, parts)) // _CACHED_HASHES).bit_length()
    hashes, starts = _sharded(parts, shift=32, bits=bits)
    return bool(repeats.any_repeat(hashes, starts, np.empty(8 * _CACHED_HASHES, np.uint64)))


def _sharded(parts: Sequence[Array], shift: int, bits: int) -> tuple[Array, Array]:
    """The hashes in the order of some of their bits, and where each shard starts."""
    starts = np.zeros((1 << bits) + 1, np.int64)
    for hashes in parts:
        repeats.count_shards(hashes, shift, starts[1:])
    np.cumsum(starts, out=starts)
    ordered, cursors = np.empty(starts[-1], np.uint64), starts[:-1].copy()
    for hashes in parts:
        repeats.deal_to_shards(hashes, shift, cursors, ordered)
    return ordered, starts
