"""The canonical batch that every layout becomes, and that everything after it trusts."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum, auto
from functools import cached_property

import numpy as np

from mlbatch.arrays import Array, offsets_of
from mlbatch.kernels import hashing, lists


@dataclass(frozen=True)
class Lists:
    """One list for each row: label codes, with or without scores (or the bytes of a text id).

    Scores with no codes are dense: a row holds every label in code order, or nothing.
    """

    offsets: Array
    codes: Array | None
    scores: Array | None = None

    @classmethod
    def empty(cls, rows: int) -> "Lists":
        return cls(np.zeros(rows + 1, np.int64), np.empty(0, np.int32))

    @classmethod
    def dense(cls, matrix: Array) -> "Lists":
        rows, width = matrix.shape
        return cls(np.arange(rows + 1) * width, None, np.ascontiguousarray(matrix).reshape(-1))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in (self.offsets, self.codes, self.scores) if part is not None)

    @property
    def lengths(self) -> Array:
        return np.diff(self.offsets)

    @property
    def entry_codes(self) -> Array:
        """The codes, spelt out where the scores are dense."""
        return self.places() if self.codes is None else self.codes

    @property
    def entry_scores(self) -> Array:
        assert self.scores is not None
        return self.scores

    @property
    def entry_rows(self) -> Array:
        """The row of each entry."""
        return self.spread(np.arange(len(self), dtype=np.int32))

    @cached_property
    def extent(self) -> int:
        """How many slots an array needs for the codes to index it. Read unsigned, a negative code is 2^31 or more."""
        if self.codes is None:
            return int(self.lengths.max(initial=0))
        return int(self.codes.view(np.uint32).max()) + 1 if len(self.codes) else 0

    @property
    def has_negative_codes(self) -> bool:
        return self.codes is not None and self.extent > 2**31

    def is_sound(self, rows: int, labels: int) -> bool:
        """Whether the kernels, which check no bounds, may trust these lists. `boundary` checked the offsets' order."""
        sizes = {len(part) for part in (self.codes, self.scores) if part is not None}
        return len(self) == rows and self.offsets[0] == 0 and sizes == {self.offsets[-1]} and self.extent <= labels

    def places(self) -> Array:
        """Each entry's place in its row, from 0."""
        return np.arange(self.offsets[-1], dtype=np.int32) - self.spread(self.offsets[:-1].astype(np.int32))

    def spread(self, per_row: Array) -> Array:
        return np.repeat(per_row, self.lengths)

    def row_of(self, entry: int) -> int:
        return int(np.searchsorted(self.offsets, entry, "right")) - 1

    def keep(self, mask: Array) -> "Lists":
        """The entries that the mask marks."""
        if self.codes is not None and mask.all():
            return self
        entries = np.flatnonzero(mask)
        offsets = np.searchsorted(entries, self.offsets)  # How many kept entries come before each row.
        if self.codes is None:  # A dense entry's code is its place in its row.
            codes = (entries - np.repeat(self.offsets[:-1], np.diff(offsets))).astype(np.int32)
        else:
            codes = self.codes[entries]
        return Lists(offsets, codes, None if self.scores is None else self.scores[entries])

    def take(self, rows: Array) -> "Lists":
        """These rows; -1 gives an empty one."""
        starts = self.offsets[rows]
        # Row -1 starts at the last offset and ends at the first, so its length is never above 0.
        offsets = offsets_of(np.maximum(self.offsets[rows + 1] - starts, 0))
        codes, scores = (
            None if part is None else copy_rows(part, starts, offsets) for part in (self.codes, self.scores)
        )
        return Lists(offsets, codes, scores)

    def slice(self, start: int, stop: int) -> "Lists":
        first, last = self.offsets[start], self.offsets[stop]
        codes, scores = (None if part is None else part[first:last] for part in (self.codes, self.scores))
        return Lists(self.offsets[start : stop + 1] - first, codes, scores)

    @staticmethod
    def concat(parts: Sequence["Lists"]) -> "Lists":
        return Lists(
            offsets_of(np.concatenate([part.lengths for part in parts])),
            None if parts[0].codes is None else np.concatenate([part.entry_codes for part in parts]),
            None if parts[0].scores is None else np.concatenate([part.entry_scores for part in parts]),
        )


Column = Array | Lists


class Field(StrEnum):
    """What a batch may hold one of for each row, beside the codes of its slice columns."""

    WEIGHT = auto()
    UNIT = auto()  # A hash that dependent rows share.
    SCOPE = auto()  # A hash of the folder and slices within which an id must not repeat.
    LIVE = auto()  # False for a row that was filtered out, and travels as a bare id.
    NO_TRUTH = auto()  # True for a row that has a null in place of its true labels.


def slice_field(column: str) -> str:
    return f"by:{column}"


def spare_field(column: str) -> str:
    """For the other table's column of the same name."""
    return f"spare:{column}"


@dataclass(frozen=True)
class Batch:
    """Rows in columns.

    `lists` is keyed by role, and may also have the labels that a map lists. `per_row` is keyed by `Field`.
    `ids` has a column for each part of the key: 64-bit integers, or bytes.
    """

    rows: int
    lists: dict[str, Lists] = field(default_factory=dict)
    per_row: dict[str, Array] = field(default_factory=dict)
    ids: tuple[Column, ...] = ()

    @property
    def nbytes(self) -> int:
        return sum(column.nbytes for column in (*self.lists.values(), *self.per_row.values(), *self.ids))

    @cached_property
    def id_hashes(self) -> Array:
        return hashed(*self.ids)

    def take(self, rows: Array) -> "Batch":
        return Batch(
            len(rows),
            {name: column.take(rows) for name, column in self.lists.items()},
            {
                name: part.take(rows) if self.rows else np.zeros(len(rows), part.dtype)
                for name, part in self.per_row.items()
            },
            tuple(column.take(rows) for column in self.ids),
        )

    def slice(self, start: int, stop: int) -> "Batch":
        return Batch(
            stop - start,
            {name: column.slice(start, stop) for name, column in self.lists.items()},
            {name: column[start:stop] for name, column in self.per_row.items()},
            tuple(part.slice(start, stop) if isinstance(part, Lists) else part[start:stop] for part in self.ids),
        )

    def beside(self, other: "Batch") -> "Batch":
        return Batch(self.rows, self.lists | other.lists, self.per_row | other.per_row, self.ids or other.ids)

    @staticmethod
    def concat(parts: Sequence["Batch"]) -> "Batch":
        if len(parts) == 1:
            return parts[0]
        return Batch(
            sum(part.rows for part in parts),
            {name: Lists.concat([part.lists[name] for part in parts]) for name in parts[0].lists},
            {name: np.concatenate([part.per_row[name] for part in parts]) for name in parts[0].per_row},
            tuple(concat_columns(columns) for columns in zip(*(part.ids for part in parts))),
        )


def concat_columns(columns: Sequence[Column]) -> Column:
    ragged = [column for column in columns if isinstance(column, Lists)]
    return Lists.concat(ragged) if ragged else np.concatenate([np.asarray(column) for column in columns])


def copy_rows(values: Array, starts: Array, offsets: Array) -> Array:
    """The segments of `values` that begin at `starts`, laid out at `offsets`."""
    out = np.empty(offsets[-1], values.dtype)
    bits = f"u{values.itemsize}"
    lists.copy_rows(values.view(bits), starts, offsets, out.view(bits))
    return out


def look_up(values: Array, indices: Array) -> Array:
    """`values[indices]` for 32-bit integers, with no check of the bounds."""
    out = np.empty(len(indices), np.int32)
    lists.look_up(values, indices, out)
    return out


def group_offsets(groups: Array, count: int) -> Array:
    """Where each group starts once equal groups are gathered."""
    sizes, nothing = np.zeros(count, np.int64), np.empty(0, np.uint8)
    lists.deal_by_group(groups, nothing, sizes, nothing)
    return offsets_of(sizes)


def gathered_by_group(pieces: Sequence[Array], groups: Sequence[Array], offsets: Array) -> Array:
    """It reads the pieces in order, which for large arrays is far faster than to take them in the groups' order."""
    out, cursors = np.empty(offsets[-1], np.result_type(*pieces)), offsets.copy()
    bits = f"u{out.itemsize}"
    for values, own_groups in zip(pieces, groups):
        lists.deal_by_group(own_groups, values.astype(out.dtype, copy=False).view(bits), cursors, out.view(bits))
    return out


def order_by_group(groups: Array, count: int) -> tuple[Array, Array]:
    """The stable order that gathers equal groups, and where each group starts in it."""
    groups = groups.astype(np.int32, copy=False)
    offsets = group_offsets(groups, count)
    return gathered_by_group([np.arange(len(groups))], [groups], offsets), offsets


def hashed(*columns: Column) -> Array:
    """One fixed 64-bit hash for each row of integer or byte columns."""
    *earlier, last = columns
    out = np.empty(len(last), np.uint64)
    if isinstance(last, Lists):
        hashing.hash_texts(last.offsets, last.entry_codes, out)
    else:
        hashing.hash_integers(np.ascontiguousarray(last).view(np.uint64), out)
    if not earlier:
        return out
    return hashed(hashed(*earlier) * np.uint64(3) + out)  # Without the factor, (a, b) would hash like (b, a).


class Numbering:
    """Numbers 64-bit keys from 0, in the order of first sight."""

    def __init__(self) -> None:
        self.count = 0
        self._known, self._slots = np.empty(0, np.int64), np.zeros(1, np.int32)

    @property
    def keys(self) -> Array:
        return self._known[: self.count]

    def of(self, keys: Array) -> Array:
        if self.count + len(keys) > len(self._known):
            self._grow(self.count + len(keys))
        numbers = np.empty(len(keys), np.int32)
        self.count = hashing.number_keys(keys, self._slots, self._known, self.count, numbers)
        return numbers

    def _grow(self, needed: int) -> None:
        """The known keys go in again in their order, and so keep their numbers."""
        earlier = self.keys
        room = 1 << needed.bit_length()
        self.count = 0
        self._known = np.empty(room, np.int64)
        self._slots = np.zeros(2 * room, np.int32)  # At most half full, so that probes stay short.
        self.of(earlier)


def numbered(*columns: Array) -> tuple[Array, int]:
    """A number for each distinct row of the columns, and how many there are. Only the first may pass 32 bits."""
    numbering = Numbering()
    *earlier, last = columns
    if earlier:  # The earlier columns' number fills the top half of the key, and the last column the bottom.
        earlier_numbers, _ = numbered(*earlier)
        keys = (earlier_numbers.astype(np.int64) << 32) | last
    else:
        keys = last.astype(np.int64, copy=False)
    numbers = numbering.of(keys)
    return numbers, numbering.count
