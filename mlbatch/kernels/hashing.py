"""A fixed hash. Saved runs depend on it, so it is the same on every worker and in every release."""

from numpy import empty, int64, uint32, uint64

from mlbatch.arrays import Array
from mlbatch.kernels.compile import inlined, kernel

_MINUS, _ZERO, _NINE = b"-09"


@inlined
def _mix(value: uint64) -> uint64:
    """SplitMix64's step: one to one, and every input bit reaches every output bit."""
    value += uint64(0x9E3779B97F4A7C15)
    value = (value ^ (value >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> uint64(27))) * uint64(0x94D049BB133111EB)
    return value ^ (value >> uint64(31))


@kernel("uint64[] uint64[]!")
def hash_integers(values: Array, out: Array) -> None:
    for row in range(len(values)):
        out[row] = _mix(values[row])


@inlined
def _step(state: uint64, byte: int) -> uint64:
    """Of FNV-1a."""
    return (state ^ uint64(byte)) * uint64(0x100000001B3)


@inlined
def _finish(state: uint64, data: Array, start: int, done: int, stop: int) -> uint64:
    """Takes in a text's bytes from `done` on. But a text that spells a whole number hashes as that number."""
    negative = stop - start > 1 and data[start] == _MINUS
    digit = start + 1 if negative else start
    whole = 0 < stop - digit <= 20 and (data[digit] != _ZERO or stop - start == 1)
    number = uint64(0)
    while whole and digit < stop:
        whole = _ZERO <= data[digit] <= _NINE
        number = number * uint64(10) + uint64(data[digit]) - uint64(_ZERO)
        digit += 1
    if whole:
        return _mix(uint64(0) - number if negative else number)
    for entry in range(uint64(done), uint64(stop)):
        state = _step(state, data[entry])
    return _mix(state)


@kernel("int64[] uint8[] uint64[]!")
def hash_texts(offsets: Array, data: Array, out: Array) -> None:
    """FNV-1a, mixed; 7 and "7" agree. Each step waits for the one before it, so four texts go side by side."""
    seed = uint64(0xCBF29CE484222325)
    for row in range(0, len(out) - 3, 4):
        a, b, c, d, end = offsets[row], offsets[row + 1], offsets[row + 2], offsets[row + 3], offsets[row + 4]
        shared = min(b - a, c - b, d - c, end - d)  # All four have this many bytes; each finishes the rest alone.
        first = second = third = fourth = seed
        for at in range(shared):
            first, second = _step(first, data[uint64(a + at)]), _step(second, data[uint64(b + at)])
            third, fourth = _step(third, data[uint64(c + at)]), _step(fourth, data[uint64(d + at)])
        out[row], out[row + 1], out[row + 2], out[row + 3] = first, second, third, fourth
        for each in range(row, row + 4):
            out[each] = _finish(out[each], data, offsets[each], offsets[each] + shared, offsets[each + 1])
    for row in range(len(out) // 4 * 4, len(out)):  # The up to three texts that are left over.
        out[row] = _finish(seed, data, offsets[row], offsets[row], offsets[row + 1])


@kernel("int64[] int32[]! int64[]! int64 int32[]!")
def number_keys(keys: Array, slots: Array, known: Array, count: int, numbers: Array) -> int:
    """Numbers keys in the order of first sight, by linear probing; returns how many are known now.

    `slots` is a power of two long and never full, and holds 1 + a place in `known`, or 0.
    """
    mask = uint64(len(slots) - 1)
    for row in range(len(keys)):
        key = keys[row]
        slot = (_mix(uint64(key)) >> uint64(20)) & mask  # The low bits chose the shard, so all its keys share them.
        while slots[slot] != 0 and known[uint64(slots[slot] - 1)] != key:
            slot = (slot + uint64(1)) & mask
        if slots[slot] == 0:
            known[count] = key
            count += 1
            slots[slot] = count
        numbers[row] = slots[slot] - 1
    return count


@kernel("uint64[] int64[] int32[] uint64[]")
def digest_rows(id_hashes: Array, offsets: Array, codes: Array, label_hashes: Array) -> tuple[int64, int64]:
    """Hashes each row's id with its labels, in any order. Sums the top and bottom 24 bits, so as not to overflow."""
    running = empty(len(codes) + 1, uint64)  # A loop over each row's labels would stall at every row's end.
    running[0] = total = uint64(0)
    for entry in range(len(codes)):
        total += label_hashes[uint32(codes[entry])]
        running[entry + 1] = total
    high = low = int64(0)
    for row in range(len(id_hashes)):
        value = _mix(id_hashes[row] + running[uint64(offsets[row + 1])] - running[uint64(offsets[row])])
        high += int64(value >> uint64(40))
        low += int64(value & uint64(0xFFFFFF))
    return high, low
