"""Finds out whether any 64-bit hash repeats. The number of shards, and of slots, is a power of two."""

from numpy import uint64

from mlbatch.arrays import Array
from mlbatch.kernels.compile import kernel


@kernel("uint64[] int64 int64[]!")
def count_shards(hashes: Array, shift: int, sizes: Array) -> None:
    mask = uint64(len(sizes) - 1)
    for value in hashes:
        sizes[(value >> uint64(shift)) & mask] += 1


@kernel("uint64[] int64 int64[]! uint64[]!")
def deal_to_shards(hashes: Array, shift: int, cursors: Array, out: Array) -> None:
    mask = uint64(len(cursors) - 1)
    for value in hashes:
        shard = (value >> uint64(shift)) & mask
        out[uint64(cursors[shard])] = value
        cursors[shard] += 1


@kernel("uint64[] int64[] uint64[]!")
def any_repeat(hashes: Array, starts: Array, slots: Array) -> bool:
    """Probes linearly, a shard at a time. A false yes costs only time, so a shard too full for the slots is one."""
    mask = uint64(len(slots) - 1)
    for shard in range(len(starts) - 1):
        if 2 * (starts[shard + 1] - starts[shard]) > len(slots):
            return True
        slots[:] = 0
        for entry in range(uint64(starts[shard]), uint64(starts[shard + 1])):
            value = max(hashes[entry], uint64(1))  # 0 marks an empty slot.
            slot = value & mask
            while slots[slot] != 0:
                if slots[slot] == value:
                    return True
                slot = (slot + uint64(1)) & mask
            slots[slot] = value
    return False
