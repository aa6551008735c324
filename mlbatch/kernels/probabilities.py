"""Going through each row's probabilities."""

import numpy as np
from numpy import uint8, uint64

from mlbatch.arrays import Array
from mlbatch.kernels.compile import kernel


@kernel("int64[] float64[] int8[] float64[] float64[,]!")
def sum_rows(offsets: Array, values: Array, keys: Array, shifts: Array, sums: Array) -> None:
    """Sums each row's values by key, digit by digit as `stats/fixed_point.py` describes. Empty `keys` are all 0."""
    digits = np.zeros((sums.shape[1], 3))
    for row in range(len(offsets) - 1):
        for entry in range(uint64(offsets[row]), uint64(offsets[row + 1])):
            key, rest = uint8(keys[entry] if len(keys) else 0), values[entry]
            for place in range(3):
                digit = (rest + shifts[place]) - shifts[place]
                digits[key, place] += digit
                rest -= digit
        for each in range(sums.shape[1]):
            sums[row, each] = digits[each, 0] + (digits[each, 1] + digits[each, 2])
            digits[each, 0] = digits[each, 1] = digits[each, 2] = 0.0


@kernel("float64[] float64[] int8[]!")
def find_bins(probabilities: Array, lower_edges: Array, bins: Array) -> None:
    """The bins are equal but for rounding, so the nearest edge is known at once, and only its side is in doubt."""
    count = len(lower_edges)
    for entry in range(len(probabilities)):
        nearest = min(int(probabilities[entry] * count + 0.5), count - 1)
        bins[entry] = nearest - int(probabilities[entry] < lower_edges[uint64(nearest)])
