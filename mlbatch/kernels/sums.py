"""Sums in about 106 bits: a number is the unevaluated sum of a high and a low double (Dekker 1971).

The sweep along a precision-recall curve lives here too, since Numba's cache notices changes in one file only.
"""

import numpy as np

from mlbatch.arrays import Array
from mlbatch.kernels.compile import inlined, kernel

# The rows of `passed`: the weight so far of true and false entries, and of those that are tied at this key.
_TRUE, _FALSE, _TRUE_HERE, _FALSE_HERE = range(4)


@inlined
def _add(high: float, low: float, other_high: float, other_low: float) -> tuple[float, float]:
    total = high + other_high
    part = total - high
    error = (high - (total - part)) + (other_high - part) + (low + other_low)
    high = total + error
    return high, error - (high - total)


@inlined
def _halves(value: float) -> tuple[float, float]:
    scaled = 134217729.0 * value  # 2^27 + 1, which parts a double into two of 26 bits whose products are exact.
    high = scaled - (scaled - value)
    return high, value - high


@inlined
def _times(left: float, right: float) -> tuple[float, float]:
    product = left * right
    a, b = _halves(left)
    c, d = _halves(right)
    return product, ((a * c - product) + a * d + b * c) + b * d


@inlined
def _over(high: float, low: float, divisor: float) -> tuple[float, float]:
    quotient = high / divisor
    back, error = _times(quotient, divisor)
    return quotient, ((high - back) - error + low) / divisor


@kernel("int64[] float64[] float64[] float64[] float64[] float64[,]!")
def sum_ratios(groups: Array, weights: Array, tops: Array, bottoms: Array, totals: Array, out: Array) -> None:
    """For each group, sum(weight * top / bottom) / total as (high, low), and a bound on its error."""
    for term in range(len(groups)):
        if weights[term] != 0 and tops[term] != 0:
            group = groups[term]
            high, low = _times(weights[term], tops[term])
            high, low = _over(high, low, bottoms[term])
            out[group, 2] += abs(high) + abs(out[group, 0])
            out[group, 0], out[group, 1] = _add(out[group, 0], out[group, 1], high, low)
    for group in range(len(totals)):
        out[group, 0], out[group, 1] = _over(out[group, 0], out[group, 1], totals[group])
        out[group, 2] *= 2.0**-100 / totals[group]


@kernel(
    "int64[] T[] float64[] uint8[] int64[] T[] float64[] uint8[] float64[,] float64[,,]! float64[,]!",
    each=("float32", "float64"),
)
def sweep_curves(
    true_offsets: Array,
    true_keys: Array,
    true_weights: Array,
    true_buckets: Array,
    false_offsets: Array,
    false_keys: Array,
    false_weights: Array,
    false_buckets: Array,
    carried: Array,
    sums: Array,
    steps: Array,
) -> int:
    """Walks each curve's true and false entries in the order of their keys, and stops at each true key.

    `sums[curve]` gets, for each replicate: the sum of weight * precision (high, low), the weight of the pairs in
    which the false entry is ahead (high, low), and the true and false weight. Replicate 0 holds all entries, and
    b + 1 those outside bucket b. `carried` is the (true, false) weight that precedes the first curve: in all, and
    then in each bucket. `steps`, unless empty, gets (curve, key, tp, fp) at each stop. Empty weights are all 1.
    """
    replicates = sums.shape[2]
    # Column 0 is the total and the others are the buckets' own shares, so that an entry costs two additions.
    passed = np.zeros((4, replicates))
    written = 0
    for curve in range(len(true_offsets) - 1):
        for replicate in range(replicates):
            passed[_TRUE, replicate] = carried[0, replicate] if curve == 0 else 0.0
            passed[_FALSE, replicate] = carried[1, replicate] if curve == 0 else 0.0
        true_at, true_stop = true_offsets[curve], true_offsets[curve + 1]
        false_at, false_stop = false_offsets[curve], false_offsets[curve + 1]
        while true_at < true_stop or false_at < false_stop:
            last = true_at == true_stop
            key = false_keys[false_at] if last else true_keys[true_at]
            for replicate in range(replicates):
                passed[_TRUE_HERE, replicate] = passed[_FALSE_HERE, replicate] = 0.0
            if replicates == 1 and len(false_weights) == 0:  # Most entries are false, and then need only be counted.
                start = false_at
                while false_at < false_stop and (last or false_keys[np.uint64(false_at)] < key):
                    false_at += 1
                passed[_FALSE, 0] += false_at - start
            while false_at < false_stop and (last or false_keys[false_at] <= key):
                weight = false_weights[false_at] if len(false_weights) else 1.0
                tied = weight if false_keys[false_at] == key else 0.0
                passed[_FALSE, 0] += weight
                passed[_FALSE_HERE, 0] += tied
                if replicates > 1:
                    passed[_FALSE, false_buckets[false_at] + 1] += weight
                    passed[_FALSE_HERE, false_buckets[false_at] + 1] += tied
                false_at += 1
            while true_at < true_stop and true_keys[true_at] == key:
                weight = true_weights[true_at] if len(true_weights) else 1.0
                passed[_TRUE, 0] += weight
                passed[_TRUE_HERE, 0] += weight
                if replicates > 1:
                    passed[_TRUE, true_buckets[true_at] + 1] += weight
                    passed[_TRUE_HERE, true_buckets[true_at] + 1] += weight
                true_at += 1
            if last:
                break
            all_tp, all_fp = passed[_TRUE, 0], passed[_FALSE, 0]
            all_here, all_tied = passed[_TRUE_HERE, 0], passed[_FALSE_HERE, 0]
            for replicate in range(replicates):
                lost = 1.0 if replicate else 0.0  # How much of its bucket's share a replicate lacks.
                tp, fp = all_tp - lost * passed[_TRUE, replicate], all_fp - lost * passed[_FALSE, replicate]
                here = all_here - lost * passed[_TRUE_HERE, replicate]
                tied = all_tied - lost * passed[_FALSE_HERE, replicate]
                high, low = _times(here, tp)
                high, low = _over(high, low, tp + fp if tp + fp > 0 else 1.0)
                sums[curve, 0, replicate], sums[curve, 1, replicate] = _add(
                    sums[curve, 0, replicate], sums[curve, 1, replicate], high, low
                )
                high, low = _times(here, fp - tied / 2)
                sums[curve, 2, replicate], sums[curve, 3, replicate] = _add(
                    sums[curve, 2, replicate], sums[curve, 3, replicate], high, low
                )
            if steps.shape[1]:
                steps[0, written], steps[1, written], steps[2, written], steps[3, written] = curve, key, all_tp, all_fp
                written += 1
        for side in range(2):
            for replicate in range(replicates):
                if curve == 0:
                    passed[side, replicate] -= carried[side, replicate]
                sums[curve, 4 + side, replicate] = passed[side, 0] - (passed[side, replicate] if replicate else 0.0)
    return written
