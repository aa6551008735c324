"""Laying scores out by curve, and ordering each curve's."""

import numpy as np
from numpy import uint32, uint64

from mlbatch.arrays import Array
from mlbatch.kernels.compile import kernel

_FLOATS = ("float32", "float64")


@kernel("int64[] int32[] T[] boolean[] int64[] int64 int64 int64[]! T[]! int32[]!", each=_FLOATS)
def deal_scores(
    offsets: Array,
    codes: Array,
    scores: Array,
    is_true: Array,
    first_curves: Array,
    label_step: int,
    rows_before: int,
    cursors: Array,
    keys: Array,
    rows: Array,
) -> None:
    """Puts each negated score at the cursor of its segment: the true or the false entries of one curve.

    An entry's curve is its row's first curve plus `label_step` times its label; empty `codes` are the places
    in the row. With empty `keys` the cursors only count. `rows`, unless empty, gets each key's row.
    """
    curves = uint64(len(cursors) // 2)
    for row in range(len(offsets) - 1):
        start, first = uint64(offsets[row]), uint64(first_curves[row])
        for entry in range(start, uint64(offsets[row + 1])):
            label = uint64(uint32(codes[entry])) if len(codes) else entry - start
            segment = first + uint64(label_step) * label + curves * uint64(is_true[entry])
            place = uint64(cursors[segment])
            cursors[segment] += 1
            if len(keys):
                keys[place] = -scores[entry]
            if len(rows):
                rows[place] = rows_before + row


@kernel("int64[] T[]! int64[]! int64", each=_FLOATS)
def sort_short_segments(offsets: Array, keys: Array, order: Array, longest: int) -> None:
    """Shell sort, for segments too short to be worth a call to NumPy. `order`, unless empty, moves with the keys."""
    for segment in range(len(offsets) - 1):
        start, stop = offsets[segment], offsets[segment + 1]
        if 1 < stop - start <= longest:
            for gap in (23, 10, 4, 1):
                for entry in range(start + gap, stop):
                    key, place = keys[entry], entry
                    origin = order[entry] if len(order) else np.int64(0)
                    while place - gap >= start and keys[place - gap] > key:
                        keys[place] = keys[place - gap]
                        if len(order):
                            order[place] = order[place - gap]
                        place -= gap
                    keys[place] = key
                    if len(order):
                        order[place] = origin
