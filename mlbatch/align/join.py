"""Pairs the rows of one shard by id: gathers long tables, finds repeats and finds ids that one side lacks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mlbatch.align.audit import Audit, Policies
from mlbatch.align.shards import RowSpill, read_shard
from mlbatch.arrays import Array, dictionary_of, extent
from mlbatch.batch import Batch, Column, Field, Lists, concat_columns, hashed, numbered, order_by_group, slice_field
from mlbatch.decode.audit_keys import AuditKey
from mlbatch.decode.ids import id_array, id_text
from mlbatch.decode.names import Names
from mlbatch.decode.side import Side
from mlbatch.decode.slices import null_code
from mlbatch.settings import Policy
from mlbatch.sources.partitions import pack


@dataclass(frozen=True)
class Joiner:
    sides: tuple[Side, ...]
    policies: Policies
    slice_names: dict[str, Names]
    local_codes: dict[str, Names]
    budget: int
    audit: Audit
    # The tables whose filter picks among one id's rows. An id that it leaves no row is then missing, not removed.
    splits_ids: frozenset[int] = frozenset()

    def join(self, spills: Sequence[Sequence[RowSpill]], shard: int) -> Batch:
        """One row for each id that the policies keep."""
        batches = [self._load(side, side_spills, shard) for side, side_spills in zip(self.sides, spills)]
        keys = tuple(concat_columns(parts) for parts in zip(*(batch.ids for batch in batches)))
        numbers, count = _numbered((*keys, *_scope(batches[0])))
        a_row = np.empty(count, np.int64)
        a_row[numbers] = np.arange(len(numbers))

        def note(kind: str, marked: Array) -> None:
            if (found := np.flatnonzero(marked)).size:
                self.audit.note(
                    kind, len(found), [id_text(keys, self.sides[0].id_kinds, row) for row in a_row[found[:5]]]
                )

        views = [_ById(batch, part, count) for batch, part in zip(batches, np.split(numbers, [batches[0].rows]))]
        repeats = [view.repeats for side, view in zip(self.sides, views) if not side.long]
        note(AuditKey.DUPLICATE_IDS, np.logical_or.reduce(repeats) if repeats else np.zeros(0, bool))
        known = [view.present | view.removed for view in views]
        self.audit.note(AuditKey.PAIRED_IDS, int(np.count_nonzero(known[0] & known[-1])), [])
        keep = views[0].present | views[-1].present
        for side, view, other, kind in zip(
            self.sides, views, views[::-1], (AuditKey.MISSING_PRED, AuditKey.MISSING_TRUTH)
        ):
            absent = other.present & ~view.present
            missing = absent if side.table in self.splits_ids else absent & ~view.removed
            if side.row_conditions:
                note(f"split {side.table}", view.present & view.removed)
                note(f"emptied {side.table}", absent & view.removed)
            note(kind, missing)
            keep &= view.present | (missing if self.policies.for_missing(kind) is Policy.EMPTY else False)
            if Field.WEIGHT in view.batch.per_row:
                note(AuditKey.UNWEIGHTED_IDS, missing & (self.policies.for_missing(kind) is Policy.EMPTY))
        kept = np.flatnonzero(keep)
        paired = Batch(len(kept), ids=tuple(key.take(a_row[kept]) for key in keys))
        for side, view in zip(self.sides, views):
            if side.long:
                note(
                    AuditKey.CONFLICTING_IDS,
                    view.differ_in(*(part for name, part in view.batch.per_row.items() if name != Field.LIVE)),
                )
            for reading in side.readings if view.has_repeats else ():
                if not reading.long:
                    kind = "conflicting" if side.long else "differing"
                    note(f"{kind} {reading.role}", view.differ_in(_row_hashes(view.batch.lists[reading.role])))
            paired = paired.beside(self._one_row_each(side, view, kept, paired))
        return paired

    def _one_row_each(self, side: Side, view: "_ById", kept: Array, paired: Batch) -> Batch:
        rows, batch = view.first[kept], view.batch
        long = {reading.role for reading in side.readings if reading.long}
        short = Batch(
            batch.rows, {role: lists for role, lists in batch.lists.items() if role not in long}, dict(batch.per_row)
        )
        del short.per_row[Field.LIVE]
        if len(rows) != batch.rows or not np.array_equal(rows, np.arange(len(rows))):
            short = short.take(rows)
        if (absent := rows < 0).any():
            for key in side.slices:
                short.per_row[slice_field(key)][absent] = null_code(self.slice_names[key])
            if side.unit:
                short.per_row[Field.UNIT][absent] = hashed(*paired.ids)[absent]
        return replace(short, lists=short.lists | {role: view.gathered(batch.lists[role]).take(kept) for role in long})

    def _load(self, side: Side, spills: Sequence[RowSpill], shard: int) -> Batch:
        groups = pack(((rows_file, int(rows_file.shard_bytes[shard])) for rows_file in spills), self.budget // 4)
        if len(groups) == 1 or side.long:
            return read_shard(spills, shard, self.local_codes)
        # Only an id on a great many rows makes a shard this large, and two of them prove it repeated.
        return Batch.concat([_thinned(read_shard(group, shard, self.local_codes)) for group in groups])


class _ById:
    """One side's rows of a shard, seen from the ids."""

    def __init__(self, batch: Batch, numbers: Array, count: int) -> None:
        live = batch.per_row[Field.LIVE]
        self.batch, self.count = batch, count
        self.rows = np.flatnonzero(live)
        self.numbers = numbers if len(self.rows) == len(live) else numbers[live]
        self.first = np.full(count, -1)
        self.first[self.numbers[::-1]] = self.rows[::-1]  # The last write wins, and that is the first row.
        self.present = self.first >= 0
        self.removed = np.zeros(count, bool)
        self.removed[numbers[~live]] = True

    @property
    def has_repeats(self) -> bool:
        return int(np.count_nonzero(self.present)) < len(self.rows)

    @property
    def repeats(self) -> Array:
        if not self.has_repeats:
            return np.zeros(self.count, bool)
        return np.bincount(self.numbers, minlength=self.count) > 1

    def differ_in(self, *columns: Array) -> Array:
        """The ids whose rows do not all have the same values."""
        marked = np.zeros(self.count, bool)
        for values in columns:
            marked[self.numbers[values[self.rows] != values[self.first[self.numbers]]]] = True
        return marked

    def gathered(self, lists: Lists) -> Lists:
        order, starts = order_by_group(self.numbers, self.count)
        ordered = lists.take(self.rows[order])
        return replace(ordered, offsets=ordered.offsets[starts])


def _numbered(keys: tuple[Column, ...]) -> tuple[Array, int]:
    """Numbers the distinct ids from 0."""
    parts = [dictionary_of(id_array(key))[1] if isinstance(key, Lists) else numbered(key)[0] for key in keys]
    return numbered(*parts) if len(parts) > 1 else (parts[0], extent(parts[0]))


def _scope(batch: Batch) -> list[Array]:
    return [batch.per_row[Field.SCOPE].view(np.int64)] if Field.SCOPE in batch.per_row else []


def _row_hashes(lists: Lists) -> Array:
    """Equal for rows with the same entries, in any order."""
    entries = [lists.entry_codes.astype(np.int64)]
    if lists.scores is not None:
        entries.append(lists.scores.astype(np.float64))
    running = np.zeros(lists.offsets[-1] + 1, np.uint64)
    np.cumsum(hashed(*entries), out=running[1:])
    return np.diff(running[lists.offsets])


def _thinned(batch: Batch) -> Batch:
    numbers, count = _numbered((*batch.ids, *_scope(batch)))
    order, starts = order_by_group(2 * numbers + batch.per_row[Field.LIVE], 2 * count)
    return batch.take(np.sort(order[Lists(starts, None).places() < 2]))
