"""A Bloom filter in which all of a hash's bits lie in one word, so that a test touches memory once.

The number of words is a power of two, and at most 2^28.
"""

from numpy import uint64

from mlbatch.arrays import Array
from mlbatch.kernels.compile import inlined, kernel

_BITS_SET = 6
_WORD_SHIFT = 6 * _BITS_SET  # The hash's low bits choose the bits within a word, and the rest choose the word.


@inlined
def _pattern(value: uint64) -> uint64:
    pattern = uint64(0)
    for step in range(_BITS_SET):
        pattern |= uint64(1) << ((value >> uint64(6 * step)) & uint64(63))
    return pattern


@kernel("uint64[] uint64[]!")
def add_hashes(hashes: Array, words: Array) -> None:
    mask = uint64(len(words) - 1)
    for value in hashes:
        words[(value >> uint64(_WORD_SHIFT)) & mask] |= _pattern(value)


@kernel("uint64[] uint64[] boolean[]!")
def mark_added(hashes: Array, words: Array, out: Array) -> None:
    mask = uint64(len(words) - 1)
    for row in range(len(hashes)):
        pattern = _pattern(hashes[row])
        out[row] = (words[(hashes[row] >> uint64(_WORD_SHIFT)) & mask] & pattern) == pattern
