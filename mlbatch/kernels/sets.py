"""Matching two sets in a row, with no sort and no hash: each label's slot is stamped with the row's number."""

from numpy import int32, uint32, uint64

from mlbatch.arrays import Array
from mlbatch.kernels.compile import kernel


@kernel(
    "int64[] int32[] int32[] int64[] int32[] int32[] int32[] T[] int32[]! T[]! int32[,]!", each=("int64", "float64")
)
def match_sets(
    true_offsets: Array,
    true_codes: Array,
    true_cells: Array,
    pred_offsets: Array,
    pred_codes: Array,
    pred_cells: Array,
    first_cells: Array,
    weights: Array,
    stamps: Array,
    tally: Array,
    sizes: Array,
) -> int:
    """Adds to each cell's (support, tp, fp), and gives each row's (true size, predicted size, hits).

    Returns how many entries repeat a label of their row.

    An entry's cell counts from its row's first cell. Empty `first_cells` are all 0, and empty `weights` all 1.
    A repeat adds 0, which is cheaper than a branch.
    """
    repeats = len(true_codes) + len(pred_codes)
    for row in range(len(true_offsets) - 1):
        in_truth, in_pred = int32(2 * row + 1), int32(2 * row + 2)
        first_cell = uint64(first_cells[row] if len(first_cells) else 0)
        weight = weights[row] if len(weights) else 1
        true_size = pred_size = hits = 0
        for entry in range(uint64(true_offsets[row]), uint64(true_offsets[row + 1])):
            code = uint32(true_codes[entry])
            new = stamps[code] != in_truth
            stamps[code] = in_truth
            true_size += new
            tally[uint64(3) * (first_cell + uint32(true_cells[entry]))] += weight * new
        for entry in range(uint64(pred_offsets[row]), uint64(pred_offsets[row + 1])):
            code = uint32(pred_codes[entry])
            new, hit = stamps[code] != in_pred, stamps[code] == in_truth
            stamps[code] = in_pred
            pred_size += new
            hits += hit
            cell = first_cell + uint32(pred_cells[entry])
            tally[uint64(3) * cell + uint64(2) - uint64(hit)] += weight * new
        sizes[0, row], sizes[1, row], sizes[2, row] = true_size, pred_size, hits
        repeats -= true_size + pred_size
    return repeats


@kernel("int64[] int32[] int32[]! boolean[]!")
def mark_firsts(offsets: Array, codes: Array, stamps: Array, first: Array) -> None:
    for row in range(len(offsets) - 1):
        for entry in range(uint64(offsets[row]), uint64(offsets[row + 1])):
            code = uint32(codes[entry])
            first[entry] = stamps[code] != row + 1
            stamps[code] = row + 1


@kernel("int64[] int32[] int64[] int32[] int32[]! boolean[]!")
def mark_members(
    offsets: Array, codes: Array, other_offsets: Array, other_codes: Array, stamps: Array, member: Array
) -> None:
    for row in range(len(offsets) - 1):
        for entry in range(uint64(other_offsets[row]), uint64(other_offsets[row + 1])):
            stamps[uint32(other_codes[entry])] = row + 1
        for entry in range(uint64(offsets[row]), uint64(offsets[row + 1])):
            member[entry] = stamps[uint32(codes[entry])] == row + 1


@kernel("int32[] T[] int64 T[,]!", each=("int64", "float64"))
def add_to_cells(cells: Array, values: Array, count: int, tally: Array) -> None:
    """`np.add.at` without the GIL. Empty `values` are all 1."""
    for entry in range(len(cells)):
        tally[uint32(cells[entry]), uint64(count)] += values[entry] if len(values) else 1
