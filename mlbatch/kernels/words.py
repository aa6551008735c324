"""Cuts lines into words, at any of several bytes."""

from numpy import uint64

from mlbatch.arrays import Array
from mlbatch.kernels.compile import kernel


@kernel("uint8[] int64[] boolean[] uint8[]! int64[]! int64[]!")
def split_words(
    data: Array, line_ends: Array, is_gap: Array, letters: Array, word_ends: Array, first_words: Array
) -> None:
    """Copies the words end to end into `letters`. Both kinds of ends are offsets, which start before the first item."""
    written = words = 0
    word_ends[0] = first_words[0] = 0
    for line in range(len(line_ends) - 1):
        is_in_word = False
        for at in range(line_ends[line], line_ends[line + 1]):
            # No branch, since the processor could not foresee the gaps. What a gap writes is written over.
            byte = data[uint64(at)]
            is_letter = not is_gap[byte]
            letters[uint64(written)] = byte
            written += is_letter
            words += is_letter & (not is_in_word)
            word_ends[uint64(words)] = written
            is_in_word = is_letter
        first_words[line + 1] = words
