"""Moves rows to shards by a fixed hash of their ids, so that all of an id's rows meet in one place."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from mlbatch.arrays import Array, extent, offsets_of
from mlbatch.batch import Batch, Column, Field, Lists, copy_rows, hashed, order_by_group
from mlbatch.decode.exported import ExportedNames
from mlbatch.decode.names import Names
from mlbatch.decode.rows import Rows
from mlbatch.storage.locations import Location
from mlbatch.storage.scratch import Spill, hold_spill, read_spills, write_spill

# A spill holds flat arrays. Each is named for its column's part of the batch, and for its part of a list.
_LISTS, _PER_ROW, _IDS = "list/", "value/", "id/"
_LENGTHS, _CODES, _SCORES = "\0lengths", "\0codes", "\0scores"
_Ordered = dict[str, tuple[Array, Array]]  # A batch's arrays in shard order, and where each shard starts.


@dataclass(frozen=True)
class RowSpill:
    """One scratch file of rows in shard order."""

    spill: Spill
    cuts: dict[str, Array]  # Where each shard starts in each array.
    origins: dict[str, ExportedNames]  # For the arrays of process-local codes.

    @cached_property
    def shard_bytes(self) -> Array:
        return np.sum([np.diff(cuts) * self.spill.arrays[name][1].itemsize for name, cuts in self.cuts.items()], axis=0)

    @property
    def rows(self) -> int:
        return int(self.cuts[_PER_ROW + Field.LIVE][-1])

    def id_hashes(self) -> Array:
        wanted = [name for name in self.cuts if name.startswith((_IDS, _PER_ROW + Field.LIVE))]
        return _as_batch(
            read_spills([(self.spill, {name: (0, int(self.cuts[name][-1])) for name in wanted})])
        ).id_hashes

    def segments_of(self, shard: int) -> dict[str, tuple[int, int]]:
        """Where the shard starts and stops in each array."""
        return {name: (int(cuts[shard]), int(cuts[shard + 1])) for name, cuts in self.cuts.items()}

    def between(self, bounds: Array) -> "RowSpill":
        """With the fine shards between each two bounds taken as one."""
        return replace(self, cuts={name: cuts[bounds] for name, cuts in self.cuts.items()})


def spill_rows(
    stream: Iterable[Rows],
    *,
    folder: Location,
    shards: int,
    budget: int,
    local_codes: dict[str, Names],
    keep_removed: bool,
    hold_last: bool,
) -> Iterator[RowSpill]:
    """With `keep_removed`, a row that was filtered out travels as a bare id, so that its partner is not missing.

    With `hold_last`, the rows that are left at the end stay in memory.
    """
    held: list[_Ordered] = []
    size = 0
    for rows in stream:
        batch = _to_move(rows, keep_removed)
        held.append(_ordered(batch, shards))
        size += batch.nbytes + 8 * shards * len(held[-1])  # Each array also has a 64-bit start for each shard.
        if size * 2 > budget:  # Writing copies what is held.
            yield _write(held, partial(write_spill, folder), local_codes)
            held, size = [], 0
    if held:
        yield _write(held, hold_spill if hold_last else partial(write_spill, folder), local_codes)


def _to_move(rows: Rows, keep_removed: bool) -> Batch:
    batch = rows.batch
    marks: dict[str, Array] = {Field.LIVE: np.ones(batch.rows, bool) if rows.live is None else rows.live}
    if rows.no_truth is not None:
        marks[Field.NO_TRUTH] = rows.no_truth
    if rows.live is None:
        return replace(batch, per_row=batch.per_row | marks)
    if not keep_removed:
        moving = np.flatnonzero(rows.live)
    elif rows.null_ids is None:
        moving = np.arange(len(rows.live))
    else:
        moving = np.flatnonzero(~rows.null_ids)
    # The batch has every row's id, but only the live rows' other columns. Taking row -1 gives an empty row.
    place_in_batch = np.where(rows.live, np.cumsum(rows.live) - 1, -1)
    moved = replace(batch, ids=()).take(place_in_batch[moving])
    return Batch(
        rows=moved.rows,
        lists=moved.lists,
        per_row=moved.per_row | {name: marked[moving] for name, marked in marks.items()},
        ids=tuple(key.take(moving) for key in batch.ids),
    )


def _ordered(batch: Batch, shards: int) -> _Ordered:
    """A batch fits the processor's cache, so its rows are far cheaper to reorder than a whole spill's."""
    shard_of_row = (hashed(*batch.ids) & np.uint64(shards - 1)).astype(np.int32)  # `shards` is a power of two.
    order, starts = order_by_group(shard_of_row, shards)
    batch = batch.take(order)
    columns: dict[str, Column] = {_LISTS + name: column for name, column in batch.lists.items()}
    columns |= {_PER_ROW + name: column for name, column in batch.per_row.items()}
    columns |= {f"{_IDS}{part}": column for part, column in enumerate(batch.ids)}
    arrays = {}
    for name, column in columns.items():
        if not isinstance(column, Lists):
            arrays[name] = column, starts
            continue
        arrays[name + _LENGTHS] = _narrowed(column.lengths), starts
        for part, values in ((_CODES, column.codes), (_SCORES, column.scores)):
            if values is not None:
                arrays[name + part] = _narrowed(values), column.offsets[starts]
    return arrays


def _narrowed(values: Array) -> Array:
    """Scratch is written and read once, so its cost is its bytes."""
    return values if values.dtype.kind != "i" else values.astype(np.min_scalar_type(extent(values)))


def _write(held: list[_Ordered], store: Callable[[dict[str, Array]], Spill], local_codes: dict[str, Names]) -> RowSpill:
    arrays, cuts = {}, {}
    for name in list(held[0]):
        values, starts = zip(*(batch.pop(name) for batch in held))  # Popping frees each array once it is copied.
        arrays[name], cuts[name] = _merged_by_shard(values, starts)
    origins = {}
    for name in list(cuts):
        if names := _names_of(name, local_codes):
            origins[name] = ExportedNames.of(name, arrays[name], names)
            arrays |= origins[name].texts_to_spill(names)
    return RowSpill(store(arrays), cuts, origins)


def _merged_by_shard(values: Sequence[Array], starts: Sequence[Array]) -> tuple[Array, Array]:
    """Several batches' arrays, each in shard order, as one array in shard order; and where its shards start."""
    batch_starts = offsets_of(np.array([len(array) for array in values]))[:-1]
    # A segment is one batch's share of one shard. With the batches end to end, it starts at [shard, batch].
    segment_starts = np.transpose(starts) + batch_starts
    segment_lengths = np.diff(segment_starts, axis=0)
    offsets = offsets_of(segment_lengths.reshape(-1))
    merged = copy_rows(np.concatenate(values), segment_starts[:-1].reshape(-1), offsets)
    return merged, offsets[:: len(values)].copy()  # Each shard has one segment from every batch.


def _names_of(array: str, local_codes: dict[str, Names]) -> Names | None:
    return local_codes.get("labels" if _is_labels(array) else array.removeprefix(_PER_ROW))


def _is_labels(array: str) -> bool:
    return array.startswith(_LISTS) and array.endswith(_CODES)


def read_shard(spills: Sequence[RowSpill], shard: int, local_codes: dict[str, Names]) -> Batch:
    """One shard's rows from all the spills, with this process's codes."""
    segments = [row_spill.segments_of(shard) for row_spill in spills]
    arrays = read_spills([(row_spill.spill, own) for row_spill, own in zip(spills, segments)])
    arrays |= {name: array.astype(np.int32) for name, array in arrays.items() if _is_labels(name)}
    for name in spills[0].origins:
        if (names := _names_of(name, local_codes)) is None:
            continue
        # The spills' segments lie end to end, and each has the codes of the process that wrote it.
        codes, start = arrays[name], 0
        for row_spill, own in zip(spills, segments):
            first, end = own[name]
            stop = start + end - first
            codes[start:stop] = row_spill.origins[name].translated(codes[start:stop], row_spill.spill, names)
            start = stop
    return _as_batch(arrays)


def _as_batch(arrays: dict[str, Array]) -> Batch:
    """Undoes the naming in `_ordered`."""
    lists: dict[str, Lists] = {}
    per_row: dict[str, Array] = {}
    ids: list[Column] = []
    for name, array in arrays.items():
        if name.endswith(_LENGTHS):
            column = name.removesuffix(_LENGTHS)
            ragged = Lists(offsets_of(array), codes=arrays.get(column + _CODES), scores=arrays.get(column + _SCORES))
            if column.startswith(_IDS):
                ids.append(ragged)
            else:
                lists[column.removeprefix(_LISTS)] = ragged
        elif name.endswith((_CODES, _SCORES)):
            continue
        elif name.startswith(_IDS):
            ids.append(array)
        else:
            per_row[name.removeprefix(_PER_ROW)] = array
    return Batch(rows=len(per_row[Field.LIVE]), lists=lists, per_row=per_row, ids=tuple(ids))
