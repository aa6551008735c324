"""Pairs the rows of one shard by id: gathers long tables, finds repeats and finds ids that one side lacks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mlbatch.align.audit import MOST_EXAMPLES, Audit, Policies
from mlbatch.align.shards import RowSpill, read_shard
from mlbatch.arrays import Array, dictionary_of, extent
from mlbatch.batch import Batch, Column, Field, Lists, concat_columns, hashed, numbered, order_by_group, spare_field
from mlbatch.decode.audit_keys import AuditKey, conflicting_key, differing_key, emptied_key, split_key
from mlbatch.decode.gaps import Gap, NoteGap
from mlbatch.decode.ids import id_array, id_text
from mlbatch.decode.names import Names
from mlbatch.decode.side import PREDICTIONS_TABLE, Side
from mlbatch.decode.slices import null_code
from mlbatch.settings import Duplicates, Policy
from mlbatch.sources.partitions import pack


@dataclass(frozen=True)
class Joiner:
    sides: tuple[Side, ...]
    policies: Policies
    slice_names: dict[str, Names]
    local_codes: dict[str, Names]
    budget: int
    audit: Audit
    note_gap: NoteGap
    # The tables whose filter picks among one id's rows. An id that it leaves no row is then missing, not removed.
    splits_ids: frozenset[int] = frozenset()

    def join(self, spills: Sequence[Sequence[RowSpill]], shard: int) -> Batch:
        """One row for each id that the policies keep."""
        batches = [self._load(side, side_spills, shard) for side, side_spills in zip(self.sides, spills)]
        ids = _ShardIds(batches, self.sides[0])
        views = [
            _ById(batch, numbers, ids.count, self.policies.duplicates)
            for batch, numbers in zip(batches, ids.numbers_by_side)
        ]
        self._note_repeats(ids, views)
        kept = self._apply_policies(ids, views)
        paired = Batch(len(kept), ids=ids.take(kept))
        for side, view in zip(self.sides, views):
            self._note_disagreements(ids, side, view)
            paired = paired.beside(self._one_row_each(side, view, kept))
        if len(views) > 1:
            self._fill_in(paired, [~view.present[kept] for view in views])
            self._note_filled(paired, kept, *views)
        return paired

    def _note(self, key: str, ids: "_ShardIds", marked: Array) -> None:
        if (found := np.flatnonzero(marked)).size:
            self.audit.note(key, len(found), ids.texts(found[:MOST_EXAMPLES]))

    def _note_repeats(self, ids: "_ShardIds", views: list["_ById"]) -> None:
        """In a long table, an id is meant to repeat."""
        repeats = [view.repeats for side, view in zip(self.sides, views) if not side.long]
        if repeats:
            self._note(AuditKey.DUPLICATE_IDS, ids, np.logical_or.reduce(repeats))

    def _apply_policies(self, ids: "_ShardIds", views: list["_ById"]) -> Array:
        """Notes the ids that a side lacks, and returns the numbers of those to evaluate."""
        predictions, labels = views[0], views[-1]  # With one table, these are the same.
        in_both = (predictions.present | predictions.removed) & (labels.present | labels.removed)
        self.audit.note(AuditKey.PAIRED_IDS, int(np.count_nonzero(in_both)), [])
        keep = predictions.present | labels.present
        missing_keys = (AuditKey.MISSING_PRED, AuditKey.MISSING_TRUTH)
        for side, view, other, key in zip(self.sides, views, (labels, predictions), missing_keys):
            missing = self._missing_from(ids, side, view, other)
            self._note(key, ids, missing)
            if key is AuditKey.MISSING_TRUTH:
                has_null = predictions.present & labels.no_truth & ~missing
                self.audit.note(AuditKey.NULL_TRUTH, int(np.count_nonzero(has_null)), [])
                unlabelled = missing | has_null
                self.note_gap(Gap.UNLABELLED, predictions.batch.per_row, predictions.chosen[unlabelled])
            if self.policies.for_missing(key) is Policy.EMPTY:
                keep &= view.present | missing
                if Field.WEIGHT in view.batch.per_row:
                    self._note(AuditKey.UNWEIGHTED_IDS, ids, missing)
            else:
                keep &= view.present
        return np.flatnonzero(keep)

    def _missing_from(self, ids: "_ShardIds", side: Side, view: "_ById", other: "_ById") -> Array:
        """Marks the ids that only the other side has, and notes what this side's filter did to its ids."""
        absent = other.present & ~view.present
        if side.row_conditions:
            is_split = view.present & view.removed
            if side.table == PREDICTIONS_TABLE and self.policies.missing_truth is Policy.SKIP:
                is_split &= other.present | other.removed  # The sieve may have dropped the rest.
            self._note(split_key(side.table), ids, is_split)
            self._note(emptied_key(side.table), ids, absent & view.removed)
        return absent if side.table in self.splits_ids else absent & ~view.removed

    def _note_disagreements(self, ids: "_ShardIds", side: Side, view: "_ById") -> None:
        """Only one row of an id is kept, except in a long column. So its other rows should say the same."""
        if side.long:
            unused = {Field.LIVE, *(each.field for each in side.slices if each.is_spare)}
            per_row = [values for name, values in view.batch.per_row.items() if name not in unused]
            self._note(AuditKey.CONFLICTING_IDS, ids, view.differ_in(*per_row))
        if not view.has_repeats:
            return
        for reading in side.readings:
            if not reading.long:
                key = conflicting_key(reading.role) if side.long else differing_key(reading.role)
                self._note(key, ids, view.differ_in(_row_hashes(view.batch.lists[reading.role])))

    def _one_row_each(self, side: Side, view: "_ById", kept: Array) -> Batch:
        """A long column's entries are gathered from all of an id's rows. The rest comes from its chosen row."""
        rows, batch = view.chosen[kept], view.batch
        long = {reading.role for reading in side.readings if reading.long}
        short = Batch(
            batch.rows,
            {role: lists for role, lists in batch.lists.items() if role not in long},
            {name: values for name, values in batch.per_row.items() if name not in (Field.LIVE, Field.NO_TRUTH)},
        )
        if len(rows) != batch.rows or not np.array_equal(rows, np.arange(len(rows))):
            short = short.take(rows)
        return replace(short, lists=short.lists | {role: view.gathered(batch.lists[role]).take(kept) for role in long})

    def _fill_in(self, paired: Batch, absent_by_side: list[Array]) -> None:
        """An id that a table lacks is its own unit, and is in the null slice unless the id itself names one."""
        lacks_a_side = np.logical_or(*absent_by_side)
        if not lacks_a_side.any():
            return
        for side, absent in zip(self.sides, absent_by_side):
            if side.unit:
                paired.per_row[Field.UNIT][absent] = paired.id_hashes[absent]
            for each in (each for each in side.slices if not each.is_spare):
                own, spare = paired.per_row[each.field], paired.per_row.get(spare_field(each.name))
                if spare is not None and set(each.columns) <= set(side.ids):
                    own[absent] = spare[absent]
                else:
                    own[absent] = null_code(self.slice_names[each.name])
                if spare is not None:  # One table cannot disagree with the other.
                    spare[lacks_a_side] = own[lacks_a_side]

    def _note_filled(self, paired: Batch, kept: Array, predictions: "_ById", labels: "_ById") -> None:
        is_filled = ~predictions.present | ~labels.present | labels.no_truth
        if (rows := is_filled[kept]).any():
            self.note_gap(Gap.FILLED, paired.per_row, rows)

    def _load(self, side: Side, spills: Sequence[RowSpill], shard: int) -> Batch:
        groups = pack(((spill, int(spill.shard_bytes[shard])) for spill in spills), self.budget // 4)
        if len(groups) == 1 or side.long:
            return read_shard(spills, shard, self.local_codes)
        # Only an id on a great many rows makes a shard this large, and two of them prove it repeated.
        return Batch.concat([_thinned(read_shard(group, shard, self.local_codes)) for group in groups])


class _ShardIds:
    """The distinct ids of a shard, from both sides, numbered from 0."""

    def __init__(self, batches: list[Batch], side: Side) -> None:
        self._side = side
        # The rows of the first side, and then those of the second.
        self._columns = tuple(concat_columns(parts) for parts in zip(*(batch.ids for batch in batches)))
        numbers, self.count = _numbered((*self._columns, *_scope(batches[0])))
        self.numbers_by_side = np.split(numbers, [batches[0].rows])
        self._row_of = np.empty(self.count, np.int64)  # Any one row that has the id.
        self._row_of[numbers] = np.arange(len(numbers))

    def take(self, numbers: Array) -> tuple[Column, ...]:
        return self._side.whole_ids(tuple(column.take(self._row_of[numbers]) for column in self._columns))

    def texts(self, numbers: Array) -> list[str]:
        ids = self.take(numbers)
        return [id_text(ids, self._side.id_kinds, row) for row in range(len(numbers))]


class _ById:
    """One side's rows of a shard, seen from the ids. `chosen`, `present` and `removed` have a place for each id.

    The chosen row stands for its id: the first, or under --duplicates last the last.
    """

    def __init__(self, batch: Batch, numbers: Array, count: int, duplicates: Duplicates) -> None:
        live = batch.per_row[Field.LIVE]
        self.batch, self.count = batch, count
        self.rows = np.flatnonzero(live)
        self.numbers = numbers if len(self.rows) == len(live) else numbers[live]
        self.chosen = np.full(count, -1)
        step = 1 if duplicates is Duplicates.LAST else -1  # The last write wins.
        self.chosen[self.numbers[::step]] = self.rows[::step]
        self.present = self.chosen >= 0
        self.removed = np.zeros(count, bool)  # Whether a filter removed any of its rows.
        self.removed[numbers[~live]] = True
        self.no_truth = np.zeros(count, bool)  # Whether the row that stands for it has a null for its truth.
        if (is_null := batch.per_row.get(Field.NO_TRUTH)) is not None:
            self.no_truth[numbers[is_null]] = True
            self.no_truth[self.present] = is_null[self.chosen[self.present]]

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
            unlike_chosen_row = values[self.rows] != values[self.chosen[self.numbers]]
            marked[self.numbers[unlike_chosen_row]] = True
        return marked

    def gathered(self, lists: Lists) -> Lists:
        """One list for each id. Once an id's rows are neighbours, dropping the offsets between them joins them."""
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
    # A row's hash is the sum of its entries' hashes: the difference of a running sum, which may wrap round.
    running = np.zeros(lists.offsets[-1] + 1, np.uint64)
    np.cumsum(hashed(*entries), out=running[1:])
    return np.diff(running[lists.offsets])


def _thinned(batch: Batch) -> Batch:
    """For each id, the first and the last of its live rows, and of its removed ones."""
    numbers, count = _numbered((*batch.ids, *_scope(batch)))
    groups = 2 * numbers + batch.per_row[Field.LIVE]  # Even for an id's removed rows, and odd for its live ones.
    order, starts = order_by_group(groups, 2 * count)
    is_used = np.diff(starts) > 0
    return batch.take(np.unique(order[np.concatenate([starts[:-1][is_used], starts[1:][is_used] - 1])]))
