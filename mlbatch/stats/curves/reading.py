"""Reads one range's entries from all the spills, and gathers them by curve."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mlbatch.arrays import Array, offsets_of
from mlbatch.batch import copy_rows
from mlbatch.stats.curves.ranges import Excerpt, Place
from mlbatch.storage.scratch import read_spills


@dataclass(frozen=True)
class Segments:
    """Stretches of the columns, each of one curve and sorted by key. A curve may have one from every spill."""

    curves: Array
    starts: Array
    stops: Array
    columns: dict[str, Array]

    def trimmed_to(self, lower: Place, upper: Place) -> "Segments":
        """The segments of the two bounds' own curves lose their entries beyond those bounds."""
        return replace(self, starts=self._cut(self.starts, lower), stops=self._cut(self.stops, upper))

    def _cut(self, ends: Array, bound: Place) -> Array:
        keys, ends = self.columns["keys"], ends.copy()
        for segment in np.flatnonzero(self.curves == np.uint64(bound.curve)):
            start, stop = self.starts[segment], self.stops[segment]
            ends[segment] = start + np.searchsorted(keys[start:stop], keys.dtype.type(bound.key))
        return ends

    def gathered_by_curve(self, curves: Array) -> tuple[Array, dict[str, Array]]:
        """The offsets and columns of one unsorted segment for each of the sorted `curves`. Other curves are dropped.

        The columns are given up one by one, so that no more than one is held twice.
        """
        places = np.searchsorted(curves, self.curves)
        kept = np.flatnonzero(curves.take(places, mode="clip") == self.curves)
        kept = kept[np.argsort(places[kept], kind="stable")]
        offsets = offsets_of((self.stops - self.starts)[kept])
        columns = {name: copy_rows(self.columns.pop(name), self.starts[kept], offsets) for name in list(self.columns)}
        first_segments = np.searchsorted(places[kept], np.arange(len(curves) + 1))
        return offsets[first_segments], columns


def read_segments(excerpts: Sequence[Excerpt]) -> Segments:
    """The excerpts, end to end."""
    names = [name for name in excerpts[0].spill.arrays if name not in ("curves", "offsets")]
    columns = read_spills([(excerpt.spill, _ranges_to_read(excerpt, names)) for excerpt in excerpts])
    curves, offsets = columns.pop("curves"), columns.pop("offsets")

    first_entries, last_entries = np.array([excerpt.entries for excerpt in excerpts]).T
    owners = np.repeat(np.arange(len(excerpts)), [stop - start for start, stop in (each.segments for each in excerpts)])
    # Each excerpt brought one more offset than it has segments.
    own_offsets = np.arange(len(curves)) + owners
    # An offset counts from the start of its spill, and must count from the start of what was read.
    shifts = offsets_of(last_entries - first_entries)[:-1] - first_entries

    def as_read(spill_offsets: Array) -> Array:
        # The first and last segment of an excerpt may reach beyond it.
        return np.clip(spill_offsets, first_entries[owners], last_entries[owners]) + shifts[owners]

    return Segments(curves, as_read(offsets[own_offsets]), as_read(offsets[own_offsets + 1]), columns)


def _ranges_to_read(excerpt: Excerpt, names: Sequence[str]) -> dict[str, tuple[int, int]]:
    first, stop = excerpt.segments
    return {"curves": (first, stop), "offsets": (first, stop + 1)} | dict.fromkeys(names, excerpt.entries)
