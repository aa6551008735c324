"""Matching two sets in a row, with no sort and no hash: each label's slot is stamped with the row's number."""

from numpy import int32, int64, uint32, uint64

from mlbatch.arrays import Array
from mlbatch.kernels.compile import kernel


@kernel("int64[] int32[] int64[] int32[] int32[] int32[]! int32[,]! T", each=("int64[]! none", "float64[]! float64[]"))
def match_sets(
    true_offsets: Array,
    true_codes: Array,
    pred_offsets: Array,
    pred_codes: Array,
    first_cells: Array,
    stamps: Array,
    sizes: Array,
    tally: Array,
    weights: Array | None,
) -> int:
    """Gives each row's (true size, predicted size, hits), and returns how many entries repeat a label of their row.

    Unless `tally` is empty, it adds to each cell's (support, tp, fp) there. An entry's cell is its row's first
    cell plus its code. Empty `first_cells` are all 0.

    Whether an entry is new, or a hit, is a toss-up that the processor cannot predict. So those are counts
    of 0 or 1, and nothing branches on them.
    """
    repeats = int64(len(true_codes) + len(pred_codes))
    has_tally = len(tally) > 0
    for row in range(len(true_offsets) - 1):
        in_truth, in_pred = int32(2 * row + 1), int32(2 * row + 2)
        first_cell = uint64(first_cells[row] if len(first_cells) else 0)
        weight = 1 if weights is None else weights[row]
        true_size = pred_size = hits = int64(0)
        for entry in range(uint64(true_offsets[row]), uint64(true_offsets[row + 1])):
            code = uint32(true_codes[entry])
            added = int64(stamps[code] != in_truth)
            stamps[code] = in_truth
            true_size += added
            if has_tally:
                tally[uint64(3) * (first_cell + code)] += weight * added
        for entry in range(uint64(pred_offsets[row]), uint64(pred_offsets[row + 1])):
            code = uint32(pred_codes[entry])
            added, hit = int64(stamps[code] != in_pred), int64(stamps[code] == in_truth)
            stamps[code] = in_pred
            pred_size += added
            hits += hit
            if has_tally:
                tally[uint64(3) * (first_cell + code) + uint64(2) - uint64(hit)] += weight * added
        sizes[0, row], sizes[1, row], sizes[2, row] = true_size, pred_size, hits
        repeats -= true_size + pred_size
    return int(repeats)


@kernel("int64[] int32[] int64[] int32[] int32[]! int32[,]! int8[,]!")
def list_outcomes(
    true_offsets: Array,
    true_codes: Array,
    pred_offsets: Array,
    pred_codes: Array,
    stamps: Array,
    places: Array,
    outcomes: Array,
) -> int:
    """Writes (row, code) and (support, tp, fp) for each label on either side of a row; returns how many.

    Neither side may repeat a label. A predicted label is always written, and then written over if it is true.
    """
    written = uint64(0)
    for row in range(len(true_offsets) - 1):
        in_pred, in_truth = int32(2 * row + 1), int32(2 * row + 2)
        pred_start, pred_stop = uint64(pred_offsets[row]), uint64(pred_offsets[row + 1])
        for entry in range(pred_start, pred_stop):
            stamps[uint32(pred_codes[entry])] = in_pred
        for entry in range(uint64(true_offsets[row]), uint64(true_offsets[row + 1])):
            code = uint32(true_codes[entry])
            places[0, written], places[1, written] = row, code
            outcomes[0, written], outcomes[1, written], outcomes[2, written] = 1, stamps[code] == in_pred, 0
            stamps[code] = in_truth
            written += uint64(1)
        for entry in range(pred_start, pred_stop):
            code = uint32(pred_codes[entry])
            places[0, written], places[1, written] = row, code
            outcomes[0, written], outcomes[1, written], outcomes[2, written] = 0, 0, 1
            written += uint64(stamps[code] == in_pred)
    return int(written)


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
