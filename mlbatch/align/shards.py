"""Moves rows to shards by a fixed hash of their ids, so that all of an id's rows meet in one place."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mlbatch.arrays import Array, extent, offsets_of
from mlbatch.batch import Batch, Column, Field, Lists, copy_rows, hashed, order_by_group
from mlbatch.decode.exported import ExportedNames
from mlbatch.decode.names import Names
from mlbatch.decode.rows import Rows
from mlbatch.storage.locations import Location
from mlbatch.storage.scratch import Spill, read_spills, write_spill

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

    def between(self, bounds: Array) -> "RowSpill":
        """With the fine shards between each two bounds taken as one."""
        return replace(self, cuts={name: cuts[bounds] for name, cuts in self.cuts.items()})


def spill_rows(
    stream: Iterable[Rows],
    folder: Location,
    shards: int,
    budget: int,
    local_codes: dict[str, Names],
    keep_removed: bool,
) -> Iterator[RowSpill]:
    """With `keep_removed`, a row that was filtered out travels as a bare id, so that its partner is not missing."""
    held: list[_Ordered] = []
    size = 0
    for rows in stream:
        batch = _to_move(rows, keep_removed)
        held.append(_ordered(batch, shards))
        size += batch.nbytes + 8 * shards * len(held[-1])
        if size * 2 > budget:
            yield _write(held, folder, local_codes)
            held, size = [], 0
    if held:
        yield _write(held, folder, local_codes)


def _to_move(rows: Rows, keep_removed: bool) -> Batch:
    batch = rows.batch
    if rows.live is None:
        return replace(batch, per_row=batch.per_row | {Field.LIVE: np.ones(batch.rows, bool)})
    moving = np.flatnonzero(
        rows.live if not keep_removed else np.ones_like(rows.live) if rows.null_ids is None else ~rows.null_ids
    )
    moved = replace(batch, ids=()).take(np.where(rows.live, np.cumsum(rows.live) - 1, -1)[moving])
    return Batch(
        moved.rows,
        moved.lists,
        moved.per_row | {Field.LIVE: rows.live[moving]},
        tuple(key.take(moving) for key in batch.ids),
    )


def _ordered(batch: Batch, shards: int) -> _Ordered:
    """A batch fits the processor's cache, so its rows are far cheaper to reorder than a whole spill's."""
    order, starts = order_by_group((hashed(*batch.ids) & np.uint64(shards - 1)).astype(np.int32), shards)
    batch = batch.take(order)
    columns: dict[str, Column] = {f"list/{name}": column for name, column in batch.lists.items()}
    columns |= {f"value/{name}": column for name, column in batch.per_row.items()}
    columns |= {f"id/{part}": column for part, column in enumerate(batch.ids)}
    arrays = {}
    for name, column in columns.items():
        if not isinstance(column, Lists):
            arrays[name] = column, starts
            continue
        arrays[f"{name}\0lengths"] = _narrowed(column.lengths), starts
        for part, values in (("codes", column.codes), ("scores", column.scores)):
            if values is not None:
                arrays[f"{name}\0{part}"] = _narrowed(values), column.offsets[starts]
    return arrays


def _narrowed(values: Array) -> Array:
    """Scratch is written and read once, so its cost is its bytes."""
    return values if values.dtype.kind != "i" else values.astype(np.min_scalar_type(extent(values)))


def _write(held: list[_Ordered], folder: Location, local_codes: dict[str, Names]) -> RowSpill:
    arrays, cuts = {}, {}
    for name in list(held[0]):
        values, starts = zip(*(batch.pop(name) for batch in held))
        pieces = np.transpose(starts) + offsets_of(np.array(list(map(len, values))))[:-1]  # By shard, then batch.
        offsets = offsets_of(np.diff(pieces, axis=0).reshape(-1))
        arrays[name] = copy_rows(np.concatenate(values), pieces[:-1].reshape(-1), offsets)
        cuts[name] = offsets[:: len(held)].copy()
    origins = {}
    for name in list(cuts):
        if names := _names_of(name, local_codes):
            origins[name] = ExportedNames.of(name, arrays[name], names)
            arrays |= origins[name].texts_to_spill(names)
    return RowSpill(write_spill(folder, arrays), cuts, origins)


def _names_of(array: str, local_codes: dict[str, Names]) -> Names | None:
    return local_codes.get("labels" if _is_labels(array) else array.removeprefix("value/"))


def _is_labels(array: str) -> bool:
    return array.startswith("list/") and array.endswith("\0codes")


def read_shard(spills: Sequence[RowSpill], shard: int, local_codes: dict[str, Names]) -> Batch:
    pieces = [
        (rows_file.spill, {name: (int(cuts[shard]), int(cuts[shard + 1])) for name, cuts in rows_file.cuts.items()})
        for rows_file in spills
    ]
    arrays = read_spills(pieces)
    arrays |= {name: array.astype(np.int32) for name, array in arrays.items() if _is_labels(name)}
    for name in spills[0].origins:
        names, start = _names_of(name, local_codes), 0
        for rows_file, (_, ranges) in zip(spills, pieces):
            stop = start + ranges[name][1] - ranges[name][0]
            if names is not None:
                arrays[name][start:stop] = rows_file.origins[name].translated(
                    arrays[name][start:stop], rows_file.spill, names
                )
            start = stop
    columns: dict[str, Column] = {}
    for name, array in arrays.items():
        column, _, part = name.partition("\0")
        if not part:
            columns[column] = array
        elif part == "lengths":
            columns[column] = Lists(offsets_of(array), arrays.get(f"{column}\0codes"), arrays.get(f"{column}\0scores"))
    return Batch(
        len(columns["value/live"]),
        {
            name[5:]: column
            for name, column in columns.items()
            if name.startswith("list/") and isinstance(column, Lists)
        },
        {
            name[6:]: column
            for name, column in columns.items()
            if name.startswith("value/") and not isinstance(column, Lists)
        },
        tuple(column for name, column in columns.items() if name.startswith("id/")),
    )
