"""Reads one table's partitions as canonical batches."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np
import pyarrow as pa

from mlbatch.arrays import Array, null_mask, plain, to_arrow
from mlbatch.batch import Batch, Lists, hashed
from mlbatch.decode.codes import Codebook, Names
from mlbatch.decode.decoders import decode
from mlbatch.decode.faults import BadCell, first_true, located
from mlbatch.decode.ids import as_bytes, decode_id, null_ids
from mlbatch.decode.numbers import as_weights
from mlbatch.decode.reading import Reading
from mlbatch.decode.slices import decode_slice
from mlbatch.errors import DataError
from mlbatch.sources.table import CHUNK_CELLS, CHUNK_ROWS, Chunk, Format, Partition, Wanted, read_chunks
from mlbatch.sources.where import Condition

_SMALL_CHUNK = 1 << 18  # Bytes.
_MOST_TOGETHER = 32
T = TypeVar("T")


@dataclass(frozen=True)
class Side:
    """All that a task needs to know about one table."""

    format: Format
    readings: tuple[Reading, ...]
    keys: tuple[str, ...]  # Columns that come from the path.
    ids: tuple[str, ...] = ()
    id_kinds: tuple[str, ...] = ()
    slices: dict[str, str] = field(default_factory=dict)  # As --by spells them, and as the table does.
    weight: str | None = None
    unit: str | None = None
    conditions: tuple[Condition, ...] = ()
    patterns: tuple[str, ...] = ()
    known: tuple[str, ...] = ()
    nulls: str = "error"
    ranked: bool = False
    scale: str | None = None  # "probabilities" or "logits", where a threshold takes the scores for such.

    @property
    def long(self) -> bool:
        return any(reading.long for reading in self.readings)

    def wanted(self, threads: bool) -> Wanted:
        listing = [reading for reading in self.readings if reading.layout != "wide"]
        tested = [name for condition in self.conditions for name in condition.columns.values()]
        names = [name for reading in self.readings for name in reading.all_columns]
        names += [*self.ids, *self.slices.values(), *filter(None, (self.weight, self.unit)), *tested]
        repeating = [r.label_column for r in listing if not (r.cells and (r.cells.bracketed or r.cells.separator))]
        width = max((reading.width or 1 for reading in listing if reading.layout == "dense"), default=1)
        return Wanted(
            tuple(name for name in dict.fromkeys(names) if name not in self.keys),
            coded=frozenset([*repeating, *self.slices.values()]) - {*self.ids, self.unit},
            cells=frozenset(name for reading in listing for name in reading.all_columns),
            numbers=frozenset(name for r in self.readings if r.layout == "wide" for name in r.columns) - {*tested},
            patterns=self.patterns,
            known=frozenset(self.known),
            most_rows=max(1, min(CHUNK_ROWS, CHUNK_CELLS // width)),
            threads=threads,
        )


@dataclass(frozen=True)
class Rows:
    """A chunk's rows. Those that --where or --nulls skip removed keep their ids and places, and nothing else."""

    batch: Batch
    live: Array | None  # None where all are.
    first: int  # The first row's number in the whole table.
    null_ids: Array | None = None

    @property
    def size(self) -> int:
        return self.batch.rows if self.live is None else len(self.live)


@dataclass
class RowReader:
    side: Side
    codebook: Codebook
    slice_names: dict[str, Names]
    checkpoint: Callable[[], None]
    note: Callable[[str, int, list[str]], None]  # Tells the audit a kind, a count and examples.
    threads: bool = False
    numbered: bool = False  # Whether the rows' numbers in the table matter.

    def read(self, partitions: Iterable[Partition]) -> Iterator[Rows]:
        wanted = self.side.wanted(self.threads)
        held: list[Chunk] = []
        for partition in partitions:
            for chunk in read_chunks(self.side.format, partition, wanted):
                self.checkpoint()
                if held and not self._can_follow(held, chunk):
                    yield self._decode_together(held)
                    held = []
                held.append(chunk)
                if sum(column.nbytes for column in chunk.columns.values()) > _SMALL_CHUNK:
                    yield self._decode_together(held)
                    held = []
        if held:
            yield self._decode_together(held)

    def _can_follow(self, held: list[Chunk], chunk: Chunk) -> bool:
        """Small files of names are decoded together, since each call to Polars costs more than such a file.

        Files of ids stay apart: each must be checked on its own for multi-hot vectors.
        """
        last = held[-1]
        return (
            len(held) < _MOST_TOGETHER
            and all(reading.label_kind == "names" for reading in self.side.readings)
            and (not self.numbered or last.first + last.rows == chunk.first)
            and last.partition.file.keys == chunk.partition.file.keys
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
        except DataError:
            for chunk in chunks:  # Alone, the bad one names its own file and row.
                self._decode(chunk)
            raise

    def _decode(self, whole: Chunk) -> Rows:
        side = self.side
        live = None
        for condition in side.conditions:
            tested = replace(whole, rows=1) if set(side.keys).issuperset(condition.columns.values()) else whole
            passed = np.broadcast_to(condition.mask(tested.column, tested.rows, whole.partition.file.name), whole.rows)
            live = passed if live is None else live & passed
        ids = tuple(
            _in_column(whole, None, name, decode_id, whole.column(name), kind)
            for name, kind in zip(side.ids, side.id_kinds)
        )
        no_id = null_ids([whole.column(name) for name in side.ids])
        if no_id is not None:
            live = self._set_aside(whole, no_id, live)
        # Rows that are filtered out go before decoding, so that --where is a way past bad rows.
        numbers = None if live is None or live.all() else np.flatnonzero(live)
        batch, nulls = self._decode_live(whole if numbers is None else _taken(whole, numbers), numbers)
        if nulls is not None and side.nulls == "skip":
            batch = batch.take(np.flatnonzero(~nulls))
            numbers = np.flatnonzero(~nulls) if numbers is None else numbers[~nulls]
        if numbers is not None:
            live = np.zeros(whole.rows, bool)
            live[numbers] = True
        return Rows(replace(batch, ids=ids), None if numbers is None else live, whole.first, no_id)

    def _set_aside(self, chunk: Chunk, no_id: Array, live: Array | None) -> Array:
        counted = no_id if live is None else no_id & live
        if counted.any():
            example = f"{chunk.partition.file.name} row {chunk.start + first_true(counted) + 1}"
            self.note("null_ids", int(counted.sum()), [example])
        return ~no_id if live is None else live & ~no_id

    def _decode_live(self, chunk: Chunk, numbers: Array | None) -> tuple[Batch, Array | None]:
        side = self.side
        lists, values, any_null = {}, {}, None
        for reading in side.readings:
            lists[reading.role], nulls = _in_column(chunk, numbers, reading.columns[0], self._lists, reading, chunk)
            if nulls is not None and nulls.any():
                any_null = nulls if any_null is None else any_null | nulls
        if side.ranked and "pred" in lists:
            pred = lists["pred"]
            lists["score"] = Lists(pred.offsets, pred.codes, -pred.places().astype(np.float32))
        for key, name in side.slices.items():
            values[f"by:{key}"] = _in_column(
                chunk, numbers, name, decode_slice, chunk.column(name), self.slice_names[key]
            )
        if side.weight:
            values["weight"] = _in_column(chunk, numbers, side.weight, as_weights, chunk.column(side.weight))
        if side.unit:
            values["unit"] = _in_column(chunk, numbers, side.unit, _unit_hashes, chunk.column(side.unit))
        if any_null is not None:
            self.note("null_rows", int(any_null.sum()), [])
        return Batch(chunk.rows, lists, values), any_null

    def _lists(self, reading: Reading, chunk: Chunk) -> tuple[Lists, Array | None]:
        lists, nulls = decode(reading, chunk, self.codebook)
        if nulls is not None and nulls.any() and self.side.nulls == "error":
            raise BadCell(first_true(nulls), "found a null in place of the labels. Give --nulls empty, or --nulls skip")
        scores = lists.scores
        if self.side.scale and scores is not None and len(scores) and (scores.min() < 0 or scores.max() > 1):
            if self.side.scale == "logits":
                self.note("scores_outside_unit", 1, [])
                return lists, nulls
            entry = first_true((scores < 0) | (scores > 1))
            row = lists.row_of(entry)
            column = reading.columns[entry - lists.offsets[row]] if reading.layout == "wide" else None
            problem = (
                f"the score {scores[entry]!s} is no probability, yet a threshold applies. Give --logits or --raw-scores"
            )
            raise BadCell(row, problem, column)
        return lists, nulls


def live_rows(rows: Rows) -> Batch:
    """The batch with the ids of its own rows alone."""
    if rows.live is None:
        return rows.batch
    kept = np.flatnonzero(rows.live)
    return replace(rows.batch, ids=tuple(column.take(kept) for column in rows.batch.ids))


def _taken(chunk: Chunk, numbers: Array) -> Chunk:
    rows = to_arrow(numbers)
    return replace(
        chunk, columns={name: column.take(rows) for name, column in chunk.columns.items()}, rows=len(numbers)
    )


def _in_column(chunk: Chunk, numbers: Array | None, column: str, action: Callable[..., T], *arguments: object) -> T:
    try:
        return action(*arguments)
    except BadCell as fault:
        row = int(numbers[fault.index]) if numbers is not None and len(numbers) else None
        raise located(fault, chunk, column, row) from None
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError) as error:
        raise located(BadCell(0, f"cannot read this or a later row ({error})"), chunk, column) from None


def _unit_hashes(array: pa.Array) -> Array:
    array = plain(array)
    if (nulls := null_mask(array)) is not None:
        raise BadCell(first_true(nulls), "found a null, but --ci-unit needs a value in every row")
    return hashed(decode_id(array, "integer") if array.type in (pa.int64(), pa.int32()) else as_bytes(array))
