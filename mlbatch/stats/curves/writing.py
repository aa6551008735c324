"""Sorts a task's entries by curve and key, and spills them. A segment is the true, or false, entries of one curve."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from mlbatch.arrays import Array, extent, offsets_of
from mlbatch.batch import Lists, Numbering
from mlbatch.decode.codes import Codebook
from mlbatch.kernels.curves import deal_scores, sort_short_segments
from mlbatch.prepare.prepared import Prepared
from mlbatch.prepare.slicing import Slicing
from mlbatch.stats.curves.statistic import Family, curve_hashes
from mlbatch.stats.schema import BUCKET, SLICE, WHOLE_RUN
from mlbatch.stats.tally import GroupKeys
from mlbatch.storage.locations import Location
from mlbatch.storage.scratch import Spill, write_spill

STRIDE = 2048  # Between the entries that are sampled for cutting the ranges.
_SHORT_SEGMENT = 96
_BYTES_A_CURVE = 120  # While it is sorted: its sizes, hash and place in the order.
_BYTES_OF_EXTRAS = 32  # For each entry that carries a weight or a bucket along.
_FEW_CURVES = 1 << 16


@dataclass(frozen=True, kw_only=True)
class ScoreSpill:
    """A file of `keys` (and `weights` and `buckets`) in order, with the `curves` and `offsets` of its segments."""

    family: Family
    is_true: bool
    spill: Spill
    entries: int
    segments: int
    sample_curves: Array
    sample_keys: Array
    sample_segments: Array


@dataclass(frozen=True, kw_only=True)
class _ScoredRows:
    scores: Lists
    is_true: Array
    slices: dict[int, Array]  # By the number of the --by.
    extras: dict[str, Array]  # Each row's weight and bucket, where the run has them.


@dataclass(frozen=True, kw_only=True)
class _Numbered:
    """A number for each entry's curve: its row's first number, plus its code times `label_step`."""

    scores: list[Lists]
    first_numbers: list[Array]
    label_step: int
    count: int
    pairs: Array | None = None  # Each number's slice times the labels, plus its label. None where that is the number.


def sort_segments(offsets: Array, keys: Array, *, with_order: bool) -> Array:
    """Sorts each segment's keys in place. `with_order`, it returns where each came from."""
    order = np.arange(len(keys) if with_order else 0)
    sort_short_segments(offsets, keys, order, _SHORT_SEGMENT)
    long = np.flatnonzero(np.diff(offsets) > _SHORT_SEGMENT)
    for start, stop in zip(offsets[long].tolist(), offsets[long + 1].tolist()):
        if with_order:
            order[start:stop] = np.argsort(keys[start:stop]) + start
        keys[start:stop].sort()
    return order


@dataclass(kw_only=True)
class ScoreWriter:
    families: Sequence[Family]
    slicings: Sequence[Slicing]
    codebook: Codebook
    folder: Location
    budget: int
    spills: list[ScoreSpill] = field(default_factory=list)
    _held: list[_ScoredRows] = field(default_factory=list)
    _bytes: int = 0
    _code_count: int = 1
    _slice_count: int = 1

    def add(self, rows: Prepared, groupings: Mapping[int, GroupKeys]) -> None:
        extras = {}
        if rows.weights is not None:
            extras["weights"] = rows.weights
        if BUCKET in groupings[WHOLE_RUN]:
            extras["buckets"] = groupings[WHOLE_RUN][BUCKET].astype(np.uint8)
        slices = {by: keys[SLICE] for by, keys in groupings.items() if by != WHOLE_RUN}
        self._held.append(_ScoredRows(scores=rows.scores, is_true=rows.score_is_true, slices=slices, extras=extras))
        self._code_count = max(self._code_count, rows.code_count)
        self._slice_count = max([self._slice_count, *map(extent, slices.values())])
        # Each entry is held as it came, with a flag, and again as a sorted key.
        bytes_an_entry = 1 + rows.scores.entry_scores.itemsize + (_BYTES_OF_EXTRAS if extras else 0)
        self._bytes += rows.scores.nbytes + len(rows.score_is_true) * bytes_an_entry
        most_curves = min(self._entries, self._slice_count * self._code_count)
        if self._bytes + _BYTES_A_CURVE * most_curves > self.budget:
            self.flush()

    @property
    def _entries(self) -> int:
        return sum(len(held.is_true) for held in self._held)

    def flush(self) -> None:
        if self._entries:
            for family in self.families:
                self._write(family)
        self._held, self._bytes = [], 0

    def _write(self, family: Family) -> None:
        numbered = self._numbered(family)
        # The false segments are numbered as their curves, and the true ones after all of those.
        sizes = np.zeros(2 * numbered.count, np.int64)
        self._deal(numbered, cursors=sizes, entries=0)
        segments = np.flatnonzero(sizes)
        is_true = segments >= numbered.count
        curves = self._hashes(family, numbered, segments % numbered.count)
        order = np.lexsort((curves, is_true))
        segments, curves = segments[order], curves[order]

        offsets = offsets_of(sizes[segments])
        sizes[segments] = offsets[:-1]
        keys, row_numbers = self._deal(numbered, cursors=sizes, entries=int(offsets[-1]))
        columns = self._sorted_columns(offsets, keys, row_numbers)

        false_segments = len(segments) - int(np.count_nonzero(is_true))
        for side, first, stop in ((False, 0, false_segments), (True, false_segments, len(segments))):
            if stop > first:
                own_columns = {name: column[offsets[first] : offsets[stop]] for name, column in columns.items()}
                own_offsets = offsets[first : stop + 1] - offsets[first]
                self._spill(family, is_true=side, curves=curves[first:stop], offsets=own_offsets, columns=own_columns)

    def _labels_in(self, family: Family) -> int:
        return 1 if family.statistic.is_pooled else self._code_count

    def _numbered(self, family: Family) -> _Numbered:
        labels, scores = self._labels_in(family), [held.scores for held in self._held]
        if family.by == WHOLE_RUN:
            slices = [np.zeros(len(lists), np.int64) for lists in scores]
        else:
            slices = [held.slices[family.by].astype(np.int64) for held in self._held]
        first_numbers = [codes * labels for codes in slices]
        count = max(map(extent, slices)) * labels
        if family.statistic.is_pooled:
            return _Numbered(scores=scores, first_numbers=first_numbers, label_step=0, count=count)
        if count <= max(_FEW_CURVES, self._entries):
            return _Numbered(scores=scores, first_numbers=first_numbers, label_step=1, count=count)
        # Most pairs of a slice and a label are not there, so only those that are get a number.
        numbering = Numbering()
        renumbered = [
            replace(lists, codes=numbering.of(lists.spread(first) + lists.entry_codes))
            for lists, first in zip(scores, first_numbers)
        ]
        zeros = [np.zeros_like(first) for first in first_numbers]
        return _Numbered(
            scores=renumbered, first_numbers=zeros, label_step=1, count=numbering.count, pairs=numbering.keys
        )

    def _deal(self, numbered: _Numbered, *, cursors: Array, entries: int) -> tuple[Array, Array]:
        """The keys by segment and, where there are extras, their rows. With no `entries`, the cursors only count."""
        keys = np.empty(entries, self._held[0].scores.entry_scores.dtype)
        row_numbers = np.empty(entries if self._held[0].extras else 0, np.int32)
        rows_before = 0
        for held, scores, first_numbers in zip(self._held, numbered.scores, numbered.first_numbers):
            codes = np.empty(0, np.int32) if scores.codes is None else scores.codes
            batch = (scores.offsets, codes, scores.entry_scores, held.is_true)
            deal_scores(*batch, first_numbers, numbered.label_step, rows_before, cursors, keys, row_numbers)
            rows_before += len(scores)
        return keys, row_numbers

    def _hashes(self, family: Family, numbered: _Numbered, numbers: Array) -> Array:
        pairs = numbers if numbered.pairs is None else numbered.pairs[numbers]
        slices, labels = np.divmod(pairs, self._labels_in(family))
        return curve_hashes(
            len(numbers),
            slice_hashes=None if family.by == WHOLE_RUN else self.slicings[family.by].names.hashes_of(slices),
            label_hashes=None if family.statistic.is_pooled else self.codebook.hashes(self._code_count)[labels],
        )

    def _sorted_columns(self, offsets: Array, keys: Array, row_numbers: Array) -> dict[str, Array]:
        extras = self._held[0].extras
        sorted_rows = row_numbers[sort_segments(offsets, keys, with_order=bool(extras))]
        by_row = {name: np.concatenate([held.extras[name] for held in self._held]) for name in extras}
        return {"keys": keys} | {name: column[sorted_rows] for name, column in by_row.items()}

    def _spill(
        self, family: Family, *, is_true: bool, curves: Array, offsets: Array, columns: dict[str, Array]
    ) -> None:
        sampled = np.arange(0, offsets[-1], STRIDE)
        sample_segments = np.searchsorted(offsets, sampled, "right") - 1
        spill = ScoreSpill(
            family=family,
            is_true=is_true,
            spill=write_spill(self.folder, {"curves": curves, "offsets": offsets, **columns}),
            entries=int(offsets[-1]),
            segments=len(curves),
            sample_curves=curves[sample_segments],
            sample_keys=columns["keys"][sampled],
            sample_segments=sample_segments,
        )
        self.spills.append(spill)
