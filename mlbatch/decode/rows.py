"""Reads one table's partitions as canonical batches."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl
import pyarrow as pa

from mlbatch.arrays import Array, filled_cells, null_mask, plain, text_array, to_polars
from mlbatch.batch import Batch, Column, Field, Lists, hashed
from mlbatch.decode.answers import Answers, prove_json
from mlbatch.decode.audit_keys import AuditKey
from mlbatch.decode.codes import Codebook
from mlbatch.decode.decoders import Decoded, decode, with_empty_rows
from mlbatch.decode.faults import BadCell, first_true
from mlbatch.decode.gaps import Gap, NoteGap
from mlbatch.decode.ids import IdKind, as_bytes, decode_id, null_ids
from mlbatch.decode.names import Names
from mlbatch.decode.numbers import as_weights
from mlbatch.decode.reading import LabelKind, Layout, Reading, Role
from mlbatch.decode.revisions import LateColumns, LateRows, LateText, Revision
from mlbatch.decode.side import PREDICTIONS_TABLE, Scale, Side
from mlbatch.errors import DataError, listed
from mlbatch.settings import Policy
from mlbatch.sources.computed import WiderTextFound
from mlbatch.sources.projection import LateColumnsFound, Lookout, Projection
from mlbatch.sources.table import Chunk, File, Partition, read_chunks
from mlbatch.where.conditions import Condition, passing

_SMALL_CHUNK = 1 << 18  # Bytes.
_MOST_TOGETHER = 32


@dataclass(frozen=True)
class Rows:
    """A chunk's rows. Those that --where or --nulls skip removed keep their ids and places, and nothing else."""

    batch: Batch
    live: Array | None  # None where all are.
    first: int  # The first row's number in the whole table.
    null_ids: Array | None = None
    no_truth: Array | None = None  # In a table of labels, where a null may stand in their place.
    folder: int = 0  # A hash of the folder keys, where ids may repeat from one folder to another.

    @property
    def size(self) -> int:
        return self.batch.rows if self.live is None else len(self.live)

    @property
    def live_batch(self) -> Batch:
        """The batch with the ids of its own rows alone."""
        if self.live is None:
            return self.batch
        kept = np.flatnonzero(self.live)
        return replace(self.batch, ids=tuple(column.take(kept) for column in self.batch.ids))

    def only(self, is_kept: Array) -> "Rows":
        """`is_kept` has a place for every row, live or not."""
        kept = np.flatnonzero(is_kept)
        batch = replace(self.batch, ids=()).take(kept if self.live is None else np.flatnonzero(is_kept[self.live]))
        live, null_ids, no_truth = (
            None if mask is None else mask[kept] for mask in (self.live, self.null_ids, self.no_truth)
        )
        ids = tuple(column.take(kept) for column in self.batch.ids)
        return replace(self, batch=replace(batch, ids=ids), live=live, null_ids=null_ids, no_truth=no_truth)

    def of_live_rows(self, values: Array) -> Array:
        return values if self.live is None else values[self.live]


@dataclass
class RowReader:
    side: Side
    codebook: Codebook
    slice_names: dict[str, Names]
    checkpoint: Callable[[], None]
    note: Callable[[str, int, list[str]], None]  # Tells the audit a kind, a count and examples.
    note_gap: NoteGap
    threads: bool = False
    numbered: bool = False  # Whether the rows' numbers in the table matter.

    def read(self, partitions: Iterable[Partition]) -> Iterator[Rows]:
        held: list[Chunk] = []
        for chunk in self._chunks(partitions, self.side.projection(self.threads)):
            if held and not self._can_follow(held, chunk):
                yield self._decode_together(held)
                held = []
            held.append(chunk)
            if sum(column.nbytes for column in chunk.columns.values()) > _SMALL_CHUNK:
                yield self._decode_together(held)
                held = []
        if held:
            yield self._decode_together(held)

    def read_removed(self, partitions: Iterable[Partition]) -> Iterator[Rows]:
        """The bare ids of files that --where rules out by their folders."""
        whole = self.side.projection(self.threads)
        stored = tuple(name for name in self.side.ids if name not in self.side.keys) or whole.names[:1]
        for chunk in self._chunks(partitions, replace(whole, names=stored, lookout=Lookout())):
            no_id = null_ids([chunk.column(name) for name in self.side.ids])
            yield Rows(
                batch=replace(self.no_rows.batch, ids=self._ids(chunk)),
                live=np.zeros(chunk.rows, bool),
                first=chunk.first,
                null_ids=no_id,
                no_truth=np.zeros(chunk.rows, bool) if self.side.marks_null_truth else None,
            )

    @cached_property
    def no_rows(self) -> Rows:
        """With the same columns as the rows of any file."""
        columns = dict.fromkeys([*self.side.projection(self.threads).names, *self.side.keys], pa.nulls(0))
        chunk = Chunk(columns, rows=0, partition=Partition(File(name="", size=0)), start=0)
        batch, _ = self._decode_live(chunk)
        no_truth = np.zeros(0, bool) if self.side.marks_null_truth else None
        return Rows(batch=replace(batch, ids=self._ids(chunk)), live=None, first=0, no_truth=no_truth)

    def _chunks(self, partitions: Iterable[Partition], projection: Projection) -> Iterator[Chunk]:
        for partition in partitions:
            try:
                for chunk in read_chunks(self.side.format, partition, projection):
                    self.checkpoint()
                    yield chunk
            except LateColumnsFound as late:
                names = listed(field.name for field in late.fields)
                error = DataError(f"{partition.file.name} has {names}, which other files lack.")
                raise Revision(self.side.table, LateColumns(late.fields), error) from None
            except WiderTextFound as wider:
                error = DataError(f"{partition.file.name}: {wider.text!r} is not of the type of {wider.column!r}.")
                raise Revision(self.side.table, LateText(wider.column, wider.text), error) from None

    def _can_follow(self, held: list[Chunk], chunk: Chunk) -> bool:
        """Small files of names are decoded together, since each call to Polars costs more than such a file."""
        last = held[-1]
        return (
            len(held) < _MOST_TOGETHER
            and any(reading.label_kind is LabelKind.NAMES for reading in self.side.readings)
            and (not self.numbered or last.first + last.rows == chunk.first)
            and last.partition.file.keys == chunk.partition.file.keys
            and last.columns.keys() == chunk.columns.keys()
            and all(last.columns[name].type == column.type for name, column in chunk.columns.items())
            and not any("dictionary<" in str(column.type) for column in chunk.columns.values())
            and not any(each.column(name).null_count for each in (last, chunk) for name in self.side.ids)
        )

    def _decode_together(self, chunks: list[Chunk]) -> Rows:
        if len(chunks) == 1:
            return self._decode(chunks[0])
        try:
            columns = {name: pa.concat_arrays([chunk.columns[name] for chunk in chunks]) for name in chunks[0].columns}
            return self._decode(replace(chunks[0], columns=columns, rows=sum(chunk.rows for chunk in chunks)))
        except (Revision, DataError):
            for chunk in chunks:  # Alone, the bad one names its own file and row.
                self._decode(chunk)
            raise

    def _decode(self, whole: Chunk) -> Rows:
        side = self.side
        self._prove_text_types(whole)
        prove_json(whole, [name for condition in side.conditions for name in condition.columns.values()])
        live = self._passing(side.row_conditions, whole)
        ids = self._ids(whole)
        no_id = null_ids([whole.column(name) for name in side.ids])
        if no_id is not None:
            live = self._set_aside(whole, no_id, live)
        # Rows that are filtered out go before decoding, so that --where is a way past bad rows.
        chunk = whole if live is None or live.all() else whole.take(np.flatnonzero(live))
        self._prove_still_unseen(chunk)
        predicted = {name for each in side.readings if each.role is not Role.TRUTH for name in each.all_columns}
        prove_json(chunk, [each.name for each in side.computed if each.name not in predicted])
        batch, nulls = self._decode_live(chunk)
        for watch in side.watches:
            for sign, count in watch.signs(chunk).items():
                self.note(watch.audit_key(side.table, sign), count, [])
        live_rows = chunk.picked  # Their numbers in the whole chunk; None for all.
        no_truth = self._null_truth(batch, nulls.get(Role.TRUTH), live_rows, whole.rows)
        if nulls and side.nulls is Policy.SKIP:
            not_null = np.flatnonzero(~np.logical_or.reduce(list(nulls.values())))
            batch = batch.take(not_null)
            live_rows = not_null if live_rows is None else live_rows[not_null]
        return Rows(
            batch=replace(batch, ids=ids),
            live=_as_mask(live_rows, whole.rows),
            first=whole.first,
            null_ids=no_id,
            no_truth=no_truth,
            folder=self._folder_hash(whole),
        )

    def _null_truth(self, batch: Batch, is_null: Array | None, live_rows: Array | None, rows: int) -> Array | None:
        """One table notes these gaps at once. A table of labels marks them, to be noted beside the predictions."""
        if self.side.marks_null_truth:
            marked = np.zeros(rows, bool)
            marked[slice(None) if live_rows is None else live_rows] = False if is_null is None else is_null
            return marked
        if is_null is not None and self.side.table == PREDICTIONS_TABLE and not self.side.long:
            self.note_gap(Gap.UNLABELLED, batch.per_row, is_null)
            if self.side.nulls is Policy.EMPTY:
                self.note_gap(Gap.FILLED, batch.per_row, is_null)
        return None

    @contextmanager
    def _in_column(self, chunk: Chunk, column: str) -> Iterator[None]:
        """A cell that does not fit goes back to the planner, with the message for if no plan fits it."""
        try:
            try:
                yield
            except (pa.ArrowException, pl.exceptions.PolarsError) as error:
                cause = str(error).partition("\n")[0]
                raise BadCell(0, f"cannot read this or a later row ({cause})") from None
        except BadCell as fault:
            raise Revision(self.side.table, LateRows.around(chunk, fault.index), fault.located(chunk, column)) from None

    def _prove_text_types(self, chunk: Chunk) -> None:
        for name, kind in self.side.text_types.items():
            if name not in self.side.keys and (row := kind.first_misfit(to_polars(chunk.column(name)))) is not None:
                # The row may be one that --where removes, so it must tell the planner nothing of other columns.
                with self._in_column(replace(chunk, columns={name: chunk.columns[name]}), name):
                    raise BadCell(row, "this value is not of its column's type")

    def _prove_still_unseen(self, chunk: Chunk) -> None:
        for name in self.side.unseen:
            if (filled := filled_cells(chunk.column(name))).any():
                with self._in_column(chunk, name):
                    raise BadCell(first_true(filled), "cannot tell how to read this cell")

    def _passing(self, conditions: Sequence[Condition], chunk: Chunk) -> Array | None:
        return passing(conditions, chunk, self.side.text_types) if conditions else None

    def _ids(self, chunk: Chunk) -> tuple[Column, ...]:
        ids = []
        for place, (name, kind) in enumerate(zip(self.side.ids, self.side.id_kinds)):
            if place in self.side.folder_ids:
                continue
            with self._in_column(replace(chunk, columns={name: chunk.column(name)}), name):
                try:
                    ids.append(decode_id(chunk.column(name), kind))
                except BadCell as fault:
                    way_out = ". If this column is no id, give --id none" if self.side.ids_are_scoped else ""
                    raise BadCell(fault.index, fault.problem + way_out) from None
        return tuple(ids)

    def _set_aside(self, chunk: Chunk, no_id: Array, live: Array | None) -> Array:
        counted = no_id if live is None else no_id & live
        if counted.any():
            example = f"{chunk.partition.file.name} row {chunk.place_of(first_true(counted))}"
            self.note(AuditKey.NULL_IDS, int(counted.sum()), [example])
        return ~no_id if live is None else live & ~no_id

    def _decode_live(self, chunk: Chunk) -> tuple[Batch, dict[Role, Array]]:
        """The batch, and for each role that has any, the rows with a null in place of its labels."""
        lists: dict[str, Lists] = {}
        nulls = {}
        for reading in self.side.readings:
            decoded = self._decode_entries(reading, chunk)
            lists[str(reading.role)] = decoded.lists
            if decoded.listed is not None:
                lists[reading.role.listed] = decoded.listed
            if decoded.nulls is not None and decoded.nulls.any():
                nulls[reading.role] = decoded.nulls
                if reading.role is Role.TRUTH and not reading.long and not self.side.marks_null_truth:
                    self.note(AuditKey.NULL_TRUTH, int(decoded.nulls.sum()), [])
        if self.side.ranked and Role.PRED in lists:
            pred = lists[Role.PRED]  # The earlier a label stands, the higher its score.
            lists[Role.SCORE] = Lists(pred.offsets, pred.codes, -pred.places().astype(np.float32))
        if nulls:
            self.note(AuditKey.NULL_ROWS, int(np.logical_or.reduce(list(nulls.values())).sum()), [])
        return Batch(chunk.rows, lists, self._per_row(chunk)), nulls

    def _decode_entries(self, reading: Reading, chunk: Chunk) -> Decoded:
        kept = self._passing(self.side.entry_conditions(reading), chunk)
        if kept is None:
            return self._decode_column(reading, chunk)
        decoded = self._decode_column(reading, chunk.take(np.flatnonzero(kept)))
        nulls = np.zeros(chunk.rows, bool)
        nulls[kept] = False if decoded.nulls is None else decoded.nulls
        return Decoded(with_empty_rows(decoded.lists, ~kept), nulls)

    def _decode_column(self, reading: Reading, chunk: Chunk) -> Decoded:
        with self._in_column(chunk, reading.columns[0]):
            if reading.role is Role.TRUTH:
                decoded = decode(reading, chunk, self.codebook)
            else:
                decoded = Answers(self.codebook, self.side.unparsable, self.note).decode(reading, chunk)
            if decoded.nulls is not None and decoded.nulls.any() and self.side.nulls is Policy.ERROR:
                advice = "If it means no labels, give --nulls empty; to leave such rows out, --nulls skip"
                raise BadCell(first_true(decoded.nulls), f"found a null in place of the labels. {advice}")
            self._check_scale(reading, decoded.lists)
        return decoded

    def _check_scale(self, reading: Reading, lists: Lists) -> None:
        scores = lists.scores
        if self.side.scale in (None, Scale.RAW) or scores is None or not len(scores):
            return
        if scores.min() >= 0 and scores.max() <= 1:
            return
        if self.side.scale is Scale.LOGITS:
            self.note(AuditKey.SCORES_OUTSIDE_UNIT, 1, [])
            return
        entry = first_true((scores < 0) | (scores > 1))
        row = lists.row_of(entry)
        column = reading.columns[entry - lists.offsets[row]] if reading.layout is Layout.WIDE else None
        ways = ["For logits give --logits", "For percentages or another scale give --raw-scores with --threshold"]
        if scores.min() >= 0:  # Logits would have some below 0.
            ways.reverse()
        advice = ". ".join(ways)
        raise BadCell(row, f"the score {scores[entry]!s} is no probability, yet a threshold applies. {advice}", column)

    def _per_row(self, chunk: Chunk) -> dict[str, Array]:
        side = self.side
        values: dict[str, Array] = {}
        for each in side.slices:
            with self._in_column(chunk, each.columns[0]):
                values[each.field] = each.codes(chunk, side.text_types, self.slice_names[each.name])
        if side.weight:
            with self._in_column(chunk, side.weight):
                values[Field.WEIGHT] = as_weights(chunk.column(side.weight))
        if side.unit:
            with self._in_column(chunk, side.unit):
                values[Field.UNIT] = _unit_hashes(chunk.column(side.unit))
        if side.ids_are_scoped and (side.keys or side.slices):
            slices = [self.slice_names[each.name].hashes_of(values[each.field]) for each in side.slices]
            folder = np.full(chunk.rows, self._folder_hash(chunk), np.uint64)
            values[Field.SCOPE] = hashed(folder, *slices) if slices else folder
        return values

    def _folder_hash(self, chunk: Chunk) -> int:
        if not self.side.ids_are_scoped or not self.side.keys:
            return 0
        return int(hashed(as_bytes(text_array([repr(sorted(chunk.partition.file.keys.items()))])))[0])


def _as_mask(marked_rows: Array | None, rows: int) -> Array | None:
    if marked_rows is None:
        return None
    mask = np.zeros(rows, bool)
    mask[marked_rows] = True
    return mask


def _unit_hashes(array: pa.Array) -> Array:
    array = plain(array)
    if (nulls := null_mask(array)) is not None:
        raise BadCell(first_true(nulls), "found a null, but --ci-unit needs a value in every row")
    return hashed(decode_id(array, IdKind.INTEGER) if array.type in (pa.int64(), pa.int32()) else as_bytes(array))
