"""A fixed hash. Saved runs depend on it, so it is the same on every worker and in every release."""

from numpy import int64, uint32, uint64

from mlbatch.arrays import Array
from mlbatch.kernels.compile import inlined, kernel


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


@kernel("int64[] uint8[] uint64[]!")
def hash_texts(offsets: Array, data: Array, out: Array) -> None:
    """FNV-1a, mixed. Text that spells a whole number hashes as that number, so that 7 and "7" agree."""
    for row in range(len(out)):
        start, stop = offsets[row], offsets[row + 1]
        negative = stop - start > 1 and data[start] == 45
        first = start + negative
        whole = 0 < stop - first <= 20 and (data[first] != 48 or stop - start == 1)
        number = uint64(0)
        while whole and first < stop:
            whole = 48 <= data[first] <= 57
            number = number * uint64(10) + uint64(data[first]) - uint64(48)
            first += 1
        if not whole:
            number = uint64(0xCBF29CE484222325)
            for entry in range(uint64(start), uint64(stop)):
                number = (number ^ uint64(data[entry])) * uint64(0x100000001B3)
        elif negative:
            number = uint64(0) - number
        out[row] = _mix(number)


@kernel("int64[] int32[]! int64[]! int64 int32[]!")
def number_keys(keys: Array, slots: Array, known: Array, count: int, numbers: Array) -> int:
    """Numbers keys in the order of first sight, by linear probing; returns how many are known now.

    `slots` is a power of two long and never full, and holds 1 + a place in `known`, or 0.
    """
    mask = uint64(len(slots) - 1)
    for row in range(len(keys)):
        key = keys[row]
        slot = (_mix(uint64(key)) >> uint64(20)) & mask  # The low bits chose the bucket, so all its keys share them.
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
    high = low = int64(0)
    for row in range(len(id_hashes)):
        total = id_hashes[row]
        for entry in range(uint64(offsets[row]), uint64(offsets[row + 1])):
            total += label_hashes[uint32(codes[entry])]
        value = _mix(total)
        high += int64(value >> uint64(40))
        low += int64(value & uint64(0xFFFFFF))
    return high, low
