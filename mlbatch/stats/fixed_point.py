"""Sums of real numbers whose bits do not depend on the order of the terms.

Each number is cut into three digits, which are whole multiples of 2^-16, 2^-38 and 2^-60. Doubles add multiples of
one step without rounding until the sum is 2^53 steps, which takes billions of terms at the least. Past that they
round, where integers would wrap.
"""

import numpy as np

from mlbatch.arrays import Array
from mlbatch.batch import Lists
from mlbatch.kernels.probabilities import sum_rows

_STEPS = (2.0**-16, 2.0**-38, 2.0**-60)
# Near each of these, neighbouring doubles are one step apart. So adding it, and taking it off, rounds to that step.
_SHIFTS = 1.5 * 2.0**52 * np.array(_STEPS)


def digit_columns(name: str) -> list[str]:
    return [f"{name}.{place}" for place in range(len(_STEPS))]


def digits_of(name: str, numbers: Array) -> dict[str, Array]:
    """Columns that add up to the doubles `numbers`, to within 2^-61."""
    digits, rest = {}, numbers.copy()
    for column, shift in zip(digit_columns(name), _SHIFTS):
        digit = rest + shift
        digit -= shift
        rest -= digit
        digits[column] = digit
    return digits


def sum_by_row(lists: Lists, by_entry: Array) -> Array:
    """Each row's sum, with the same bits in whatever order the row lists its labels."""
    return sum_by_row_and_key(lists, by_entry, keys=np.empty(0, np.int8), key_count=1)[:, 0]


def sum_by_row_and_key(lists: Lists, by_entry: Array, *, keys: Array, key_count: int) -> Array:
    sums = np.empty((len(lists), key_count))
    sum_rows(lists.offsets, by_entry, keys, _SHIFTS, sums)
    return sums
