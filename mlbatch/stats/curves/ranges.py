"""Cuts the spilt entries into ranges that tasks can read alone.

The bounds are chosen after the spills are sorted, from a sample of each, so the input's order cannot unbalance them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from mlbatch.arrays import Array
from mlbatch.stats.curves import writing
from mlbatch.stats.curves.statistic import CURVE_BITS
from mlbatch.stats.curves.writing import ScoreSpill
from mlbatch.storage.scratch import Spill


class Place(NamedTuple):
    curve: int
    key: float

    @classmethod
    def start_of(cls, curve: int) -> "Place":
        return cls(curve, -np.inf)

    @property
    def is_within_curve(self) -> bool:
        return bool(self.key > -np.inf)


@dataclass(frozen=True)
class Excerpt:
    """The stretch of a spill that may hold a range's entries. Its ends are known only to within the sample's stride."""

    spill: Spill
    entries: tuple[int, int]
    segments: tuple[int, int]


@dataclass(frozen=True)
class Range:
    lower: Place
    upper: Place  # Not included.
    is_tie: bool  # Whether it is a single place, with too many entries to hold.
    true_excerpts: list[Excerpt] = field(default_factory=list)
    false_excerpts: list[Excerpt] = field(default_factory=list)


class _Sample:
    """The spills' sampled entries, in the order of their places."""

    def __init__(self, spills: Sequence[ScoreSpill]) -> None:
        curves = np.concatenate([spill.sample_curves for spill in spills])
        keys = np.concatenate([spill.sample_keys for spill in spills])
        order = np.lexsort((keys, curves))
        self.curves, self.keys = curves[order], keys[order]
        ranks = np.empty(len(order), np.int64)
        ranks[order] = np.arange(len(order))
        self.ranks_by_spill = np.split(ranks, np.cumsum([len(spill.sample_keys) for spill in spills])[:-1])

    def below(self, place: Place) -> int:
        """How many sampled entries come before the place."""
        start, stop = np.searchsorted(self.curves, np.array([place.curve, place.curve + 1], np.uint64))
        return int(start + np.searchsorted(self.keys[start:stop], place.key))

    def between(self, lower: Place, upper: Place) -> int:
        return self.below(upper) - self.below(lower)

    def just_after(self, at: int) -> Place:
        """The next place that a key of the sample's type can have."""
        if self.keys[at] == np.inf:
            return Place.start_of(int(self.curves[at]) + 1)
        return Place(int(self.curves[at]), float(np.nextafter(self.keys[at], np.inf)))


def split_into_ranges(spills: Sequence[ScoreSpill], entries: int) -> list[Range]:
    """Ranges of about this many entries, which keep small curves whole and give a huge tie a range of its own."""
    sample = _Sample(spills)
    bounds, ties = _bounds(sample, step=max(2, entries // writing.STRIDE))
    ranges = [Range(lower, upper, is_tie=lower in ties) for lower, upper in pairwise(bounds)]
    bound_ranks = [sample.below(bound) for bound in bounds]
    for spill, ranks in zip(spills, sample.ranks_by_spill):
        _add_excerpts(ranges, spill, samples_below=np.searchsorted(ranks, bound_ranks))
    return ranges


def _bounds(sample: _Sample, step: int) -> tuple[list[Place], set[Place]]:
    """One at every `step` of the sample, and those of them that start a huge tie."""
    bounds, ties = {Place.start_of(0), Place.start_of(2**CURVE_BITS)}, set()
    for at in range(step, len(sample.keys), step):
        curve = int(sample.curves[at])
        if sample.between(Place.start_of(curve), Place.start_of(curve + 1)) <= step // 2:
            bounds.add(Place.start_of(curve))
            continue
        place = Place(curve, float(sample.keys[at]))
        bounds.add(place)
        if sample.between(place, sample.just_after(at)) > step // 2:
            bounds.add(sample.just_after(at))
            ties.add(place)
    return sorted(bounds), ties


def _add_excerpts(ranges: Sequence[Range], spill: ScoreSpill, samples_below: Array) -> None:
    """A range's entries lie after the last sample below it, and before the first sample past it."""
    segments = [*spill.sample_segments.tolist(), spill.segments - 1]
    for each, (below_lower, below_upper) in zip(ranges, pairwise(samples_below.tolist())):
        if below_upper == 0:  # The spill's very first entry is sampled, and lies past the range.
            continue
        first = max(below_lower - 1, 0)
        excerpt = Excerpt(
            spill.spill,
            entries=(first * writing.STRIDE, min(below_upper * writing.STRIDE, spill.entries)),
            segments=(segments[first], segments[below_upper] + 1),
        )
        (each.true_excerpts if spill.is_true else each.false_excerpts).append(excerpt)
