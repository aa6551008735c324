"""Sums of real numbers whose bits do not depend on the order of the terms.

Each number is cut into three digits, which are whole multiples of 2^-16, 2^-38 and 2^-60. Doubles add multiples of
one step without rounding until the sum is 2^53 steps, which takes billions of terms at the least. Past that they
round, where integers would wrap.
"""

import numpy as np

from mlbatch.arrays import Array
from mlbatch.batch import Lists

_STEPS = (2.0**-16, 2.0**-38, 2.0**-60)


def digit_columns(name: str) -> list[str]:
    return [f"{name}.{place}" for place in range(len(_STEPS))]


def digits_of(name: str, numbers: Array) -> dict[str, Array]:
    """Columns that add up to the doubles `numbers`, to within 2^-61."""
    digits, rest = {}, numbers
    for column, step in zip(digit_columns(name), _STEPS):
        # Near this shift, neighbouring doubles are one step apart. So adding it rounds to a whole step.
        shift = 1.5 * 2.0**52 * step
        digit = rest + shift
        digit -= shift
        digits[column] = digit
        if step != _STEPS[-1]:
            rest = rest - digit
    return digits


def sum_by_row(lists: Lists, by_entry: Array) -> Array:
    """Each row's sum, with the same bits in whatever order the row lists its labels."""
    sums, is_filled = np.zeros(len(lists)), lists.lengths > 0
    for digit in digits_of("", by_entry).values():
        sums[is_filled] += np.add.reduceat(digit, lists.offsets[:-1][is_filled])
    return sums
