"""Gaps in the labelling, which reading and pairing report row by row so that they can be counted for each slice."""

from collections.abc import Callable, Mapping
from enum import StrEnum, auto

from mlbatch.arrays import Array


class Gap(StrEnum):
    """Runs are saved with these names."""

    UNLABELLED = auto()  # A prediction with no labels, whether it is skipped or counted as empty.
    FILLED = auto()  # A row that is evaluated though it lacks its labels or its prediction.


# Takes the kind of gap, a batch's `per_row`, and the rows that have the gap: a mask, or their numbers.
NoteGap = Callable[[Gap, Mapping[str, Array], Array], None]
