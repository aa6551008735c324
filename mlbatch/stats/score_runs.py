"""The score shuffle's first half: sorted runs on scratch, and ranges of them that reducers can read alone.

An entry's place is (curve, key). A curve is a fixed hash of its slice and label, so that workers agree on the
order without a shared vocabulary; a key is the negated score. The splitters are chosen after the runs are sorted,
from every 2,048th entry of each, so the order of the input cannot unbalance them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np
import polars as pl

from mlbatch.arrays import Array, extent, offsets_of
from mlbatch.batch import Lists, copy_rows, hashed, look_up
from mlbatch.decode.codes import Codebook
from mlbatch.decode.ids import as_bytes
from mlbatch.kernels.curves import deal_scores, sort_short_piles
from mlbatch.stats.groups import Slicing
from mlbatch.stats.statistics import check_budget
from mlbatch.storage.locations import Location
from mlbatch.storage.scratch import Spill, read_spills, write_spill

STRIDE = 2048
_SHORT_PILE = 96
Place = tuple[int, float]


@dataclass(frozen=True)
class Family:
    """The curves of one slicing (-1 for none): one for each slice and label, or for each slice if `micro`."""

    by: int
    micro: bool


@dataclass(frozen=True)
class Held:
    scores: Lists
    is_true: Array
    slices: list[Array]
    weights: Array | None
    buckets: Array | None = None


@dataclass(frozen=True)
class ScoreRun:
    family: Family
    is_true: bool
    spill: Spill
    entries: int
    curves: int
    sample_curves: Array
    sample_keys: Array
    sample_piles: Array  # Each sample's place in the run's list of curves.


@dataclass(frozen=True)
class Piece:
    """The part of a run that may hold a range's entries."""

    spill: Spill
    entries: tuple[int, int]
    piles: tuple[int, int]


@dataclass(frozen=True)
class Range:
    lower: Place
    upper: Place  # Not included.
    pieces: tuple[list[Piece], list[Piece]]  # Of the true entries, and of the false.
    is_tie: bool  # Whether it is a single place, with too many entries to hold.


def text_hashes(texts: pl.Series) -> Array:
    return hashed(as_bytes(texts.cast(pl.String).to_arrow()))


def curve_hashes(slices: Array, labels: Array) -> Array:
    return hashed(slices, labels) >> np.uint64(1)  # The spare bit leaves room for a bound past the last curve.


def sort_piles(offsets: Array, columns: dict[str, Array]) -> None:
    """Sorts each pile by its keys; the other columns follow."""
    keys = columns["keys"]
    order = np.arange(len(keys) if len(columns) > 1 else 0)
    sort_short_piles(offsets, keys, order, _SHORT_PILE)
    long = np.flatnonzero(np.diff(offsets) > _SHORT_PILE)
    for start, stop in zip(offsets[long].tolist(), offsets[long + 1].tolist()):
        if len(order):
            order[start:stop] = np.argsort(keys[start:stop]) + start
        keys[start:stop].sort()
    columns.update({name: column[order] for name, column in columns.items() if name != "keys"})


@dataclass
class RunWriter:
    families: tuple[Family, ...]
    slicings: tuple[Slicing, ...]
    codebook: Codebook
    folder: Location
    budget: int
    runs: list[ScoreRun] = field(default_factory=list)
    _held: list[Held] = field(default_factory=list)
    _bytes: int = 0
    _labels: int = 1

    def add(self, held: Held, labels: int) -> None:
        self._held.append(held)
        self._labels = max(self._labels, labels)
        carries_more = held.weights is not None or held.buckets is not None
        self._bytes += held.scores.nbytes + len(held.is_true) * (
            1 + held.scores.entry_scores.itemsize + 32 * carries_more
        )
        if self._bytes > self.budget:
            self.flush()

    def flush(self) -> None:
        if any(len(held.is_true) for held in self._held):
            for family in self.families:
                self._write(family)
        self._held, self._bytes = [], 0

    def _write(self, family: Family) -> None:
        held, used = self._held, np.arange(1 if family.micro else self._labels)
        if not family.micro and held[0].scores.codes is not None:
            held, used = self._renumbered()
        labels = len(used)
        slices = [np.zeros(len(part.scores), np.int32) if family.by < 0 else part.slices[family.by] for part in held]
        count = max(map(extent, slices)) * labels
        check_budget(count)
        extras = {
            name: np.concatenate([getattr(part, name) for part in held]).astype(kind, copy=False)
            for name, kind in (("weights", np.float64), ("buckets", np.uint8))
            if getattr(held[0], name) is not None
        }

        def deal(cursors: Array, keys: Array, rows: Array) -> None:
            rows_before = 0
            for part, codes in zip(held, slices):
                scores = part.scores
                listed = np.empty(0, np.int32) if scores.codes is None else scores.codes
                first_curves = codes.astype(np.int64) * labels
                deal_scores(
                    scores.offsets,
                    listed,
                    scores.entry_scores,
                    part.is_true,
                    first_curves,
                    not family.micro,
                    rows_before,
                    cursors,
                    keys,
                    rows,
                )
                rows_before += len(scores)

        sizes, kind = np.zeros(2 * count, np.int64), held[0].scores.entry_scores.dtype
        deal(sizes, np.empty(0, kind), np.empty(0, np.int32))
        piles = np.flatnonzero(sizes)
        pile_slices, pile_labels = np.divmod(piles % count, labels)
        curves = self._hashes(family, pile_slices, used[pile_labels])
        order = np.lexsort((curves, piles // count))
        piles, curves = piles[order], curves[order]
        offsets = offsets_of(sizes[piles])
        sizes[piles] = offsets[:-1]
        keys, rows = np.empty(offsets[-1], kind), np.empty(offsets[-1] * bool(extras), np.int32)
        deal(sizes, keys, rows)
        columns = {"keys": keys} | ({"rows": rows} if extras else {})
        sort_piles(offsets, columns)
        columns = {"keys": keys} | {name: values[columns["rows"]] for name, values in extras.items()}
        false_piles = int(np.count_nonzero(piles < count))
        for is_true, first, last in ((False, 0, false_piles), (True, false_piles, len(piles))):
            if last > first:
                own = {name: column[offsets[first] : offsets[last]] for name, column in columns.items()}
                self.runs.append(
                    self._run(family, is_true, curves[first:last], offsets[first : last + 1] - offsets[first], own)
                )

    def _renumbered(self) -> tuple[list[Held], Array]:
        """With codes that count only the labels in use, since one large id would make room for all below it."""
        is_used = np.zeros(self._labels, bool)
        for part in self._held:
            is_used[part.scores.entry_codes] = True
        used = np.flatnonzero(is_used)
        if 2 * len(used) > self._labels:
            return self._held, np.arange(self._labels)
        codes = np.cumsum(is_used, dtype=np.int32) - 1
        scores = [replace(part.scores, codes=look_up(codes, part.scores.entry_codes)) for part in self._held]
        return [replace(part, scores=own) for part, own in zip(self._held, scores)], used

    def _hashes(self, family: Family, slices: Array, labels: Array) -> Array:
        nothing = np.zeros(len(slices), np.uint64)
        names = None if family.by < 0 else self.slicings[family.by].names.first_texts(extent(slices))
        return curve_hashes(
            nothing if names is None else text_hashes(names)[slices],
            nothing if family.micro else self.codebook.hashes(self._labels)[labels],
        )

    def _run(self, family: Family, is_true: bool, curves: Array, offsets: Array, columns: dict[str, Array]) -> ScoreRun:
        spill = write_spill(self.folder, {"curves": curves, "offsets": offsets, **columns})
        piles = np.searchsorted(offsets, np.arange(0, offsets[-1], STRIDE), "right") - 1
        return ScoreRun(
            family,
            is_true,
            spill,
            int(offsets[-1]),
            len(curves),
            curves[piles],
            columns["keys"][::STRIDE].copy(),
            piles,
        )


def split_into_ranges(runs: Sequence[ScoreRun], entries: int) -> list[Range]:
    """Ranges of about this many entries, which keep small curves whole and give a huge tie a range of its own."""
    curves, keys = (
        np.concatenate([run.sample_curves for run in runs]),
        np.concatenate([run.sample_keys for run in runs]),
    )
    order = np.lexsort((keys, curves))
    curves, keys = curves[order], keys[order]
    step = max(2, entries // STRIDE)

    def rank(place: Place) -> int:
        start, stop = np.searchsorted(curves, np.array([place[0], place[0] + 1], np.uint64))
        return int(start + np.searchsorted(keys[start:stop], place[1]))

    bounds, ties = {(0, -np.inf), (2**63, -np.inf)}, set()
    for at in range(step, len(keys), step):
        curve = int(curves[at])
        is_small = rank((curve + 1, -np.inf)) - rank((curve, -np.inf)) <= step // 2
        place = (curve, -np.inf if is_small else float(keys[at]))
        after = (curve, float(np.nextafter(keys[at], np.inf))) if keys[at] < np.inf else (curve + 1, -np.inf)
        bounds.add(place)
        if not is_small and rank(after) - rank(place) > step // 2:
            bounds.add(after)
            ties.add(place)
    places = sorted(bounds)
    ranges = [Range(lower, upper, ([], []), lower in ties) for lower, upper in pairwise(places)]
    ranks = np.empty(len(order), np.int64)
    ranks[order] = np.arange(len(order))
    bound_ranks = [rank(place) for place in places]
    for run, own in zip(runs, np.split(ranks, np.cumsum([len(run.sample_keys) for run in runs]))):
        below = np.searchsorted(own, bound_ranks).tolist()
        piles = [*run.sample_piles.tolist(), run.curves - 1]
        for each, first, last in zip(ranges, below, below[1:]):
            if last:
                first = max(first - 1, 0)
                piece = Piece(
                    run.spill, (first * STRIDE, min(last * STRIDE, run.entries)), (piles[first], piles[last] + 1)
                )
                each.pieces[not run.is_true].append(piece)
    return ranges


def read_range(pieces: Sequence[Piece], lower: Place, upper: Place, wanted: Array) -> tuple[Array, dict[str, Array]]:
    """The entries between the bounds, in one unsorted pile for each wanted curve."""
    names = [name for name in pieces[0].spill.arrays if name not in ("curves", "offsets")]
    read = read_spills(
        [
            (
                piece.spill,
                {"curves": piece.piles, "offsets": (piece.piles[0], piece.piles[1] + 1)}
                | dict.fromkeys(names, piece.entries),
            )
            for piece in pieces
        ]
    )
    entries, counts = (
        np.array([piece.entries for piece in pieces]),
        [piece.piles[1] - piece.piles[0] for piece in pieces],
    )
    owner = np.repeat(np.arange(len(pieces)), counts)
    shift = (offsets_of(entries[:, 1] - entries[:, 0])[:-1] - entries[:, 0])[owner]
    starts, stops = (
        np.clip(read["offsets"][np.arange(len(owner)) + owner + end], entries[owner, 0], entries[owner, 1]) + shift
        for end in (0, 1)
    )
    keys, curves = read["keys"], read["curves"]
    for (curve, key), moved in ((upper, stops), (lower, starts)):
        for pile in np.flatnonzero(curves == np.uint64(curve)):
            moved[pile] = starts[pile] + np.searchsorted(keys[starts[pile] : stops[pile]], keys.dtype.type(key))
    places = np.searchsorted(wanted, curves)
    kept = np.flatnonzero(wanted.take(places, mode="clip") == curves)
    kept = kept[np.argsort(places[kept], kind="stable")]
    offsets = offsets_of((stops - starts)[kept])
    columns = {name: copy_rows(read.pop(name), starts[kept], offsets) for name in names}
    return offsets[np.searchsorted(places[kept], np.arange(len(wanted) + 1))], columns
