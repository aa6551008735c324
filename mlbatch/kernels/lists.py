"""Moving ragged arrays about. Indices are cast to unsigned, which spares Numba's test for negative ones."""

from numpy import uint32, uint64

from mlbatch.arrays import Array
from mlbatch.kernels.compile import kernel


@kernel("int32[] int32[] int32[]!")
def look_up(values: Array, indices: Array, out: Array) -> None:
    for entry in range(len(indices)):
        out[entry] = values[uint32(indices[entry])]


@kernel("T[] int64[] int64[] T[]!", each=("uint8", "uint16", "uint32", "uint64"))
def copy_rows(values: Array, starts: Array, out_offsets: Array, out: Array) -> None:
    for row in range(len(starts)):
        source, target = uint64(starts[row]), uint64(out_offsets[row])
        for step in range(uint64(out_offsets[row + 1] - out_offsets[row])):
            out[target + step] = values[source + step]


@kernel("int32[] T[] int64[]! T[]!", each=("uint8", "uint16", "uint32", "uint64"))
def deal_by_group(groups: Array, values: Array, cursors: Array, out: Array) -> None:
    """Puts each value at its group's cursor. With empty `values` the cursors only count."""
    for entry in range(len(groups)):
        group = uint32(groups[entry])
        if len(values):
            out[uint64(cursors[group])] = values[entry]
        cursors[group] += 1
