"""Moves rows to buckets by a fixed hash of their ids, so that all of an id's rows meet in one place."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mlbatch.arrays import Array, extent, offsets_of, to_polars
from mlbatch.batch import Batch, Column, Lists, copy_rows, hashed, look_up, order_by_group
from mlbatch.decode.ids import as_bytes, id_array
from mlbatch.decode.names import Names
from mlbatch.decode.rows import Rows
from mlbatch.storage.locations import Location
from mlbatch.storage.scratch import Spill, read_spills, write_spill

_Ordered = dict[str, tuple[Array, Array]]  # A batch's arrays in bucket order, and where each bucket starts.


@dataclass(frozen=True)
class Run:
    """One scratch file of rows in bucket order."""

    spill: Spill
    cuts: dict[str, Array]  # Where each bucket starts in each array.
    origins: dict[str, tuple[str, int]]  # For arrays of process-local codes: whose they are, and how many.

    @cached_property
    def bucket_bytes(self) -> Array:
        return np.sum([np.diff(cuts) * self.spill.arrays[name][1].itemsize for name, cuts in self.cuts.items()], axis=0)

    def between(self, bounds: Array) -> "Run":
        """With the fine buckets between each two bounds taken as one."""
        return replace(self, cuts={name: cuts[bounds] for name, cuts in self.cuts.items()})


def spill_rows(
    stream: Iterable[Rows],
    folder: Location,
    buckets: int,
    budget: int,
    local_codes: dict[str, Names],
    keep_removed: bool,
) -> Iterator[Run]:
    """With `keep_removed`, a row that was filtered out travels as a bare id, so that its partner is not missing."""
    held: list[_Ordered] = []
    size = 0
    for rows in stream:
        batch = _to_move(rows, keep_removed)
        held.append(_ordered(batch, buckets))
        size += batch.nbytes + 8 * buckets * len(held[-1])
        if size * 2 > budget:
            yield _write(held, folder, local_codes)
            held, size = [], 0
    if held:
        yield _write(held, folder, local_codes)


def _to_move(rows: Rows, keep_removed: bool) -> Batch:
    batch = rows.batch
    if rows.live is None:
        return replace(batch, values=batch.values | {"live": np.ones(batch.rows, bool)})
    moving = np.flatnonzero(
        rows.live if not keep_removed else np.ones_like(rows.live) if rows.null_ids is None else ~rows.null_ids
    )
    moved = replace(batch, ids=()).take(np.where(rows.live, np.cumsum(rows.live) - 1, -1)[moving])
    return Batch(
        moved.rows,
        moved.lists,
        moved.values | {"live": rows.live[moving]},
        tuple(key.take(moving) for key in batch.ids),
    )


def _ordered(batch: Batch, buckets: int) -> _Ordered:
    """A batch fits the processor's cache, so its rows are far cheaper to reorder than a whole spill's."""
    order, starts = order_by_group((hashed(*batch.ids) & np.uint64(buckets - 1)).astype(np.int32), buckets)
    batch = batch.take(order)
    columns: dict[str, Column] = {f"list/{name}": column for name, column in batch.lists.items()}
    columns |= {f"value/{name}": column for name, column in batch.values.items()}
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


def _write(held: list[_Ordered], folder: Location, local_codes: dict[str, Names]) -> Run:
    arrays, cuts = {}, {}
    for name in list(held[0]):
        values, starts = zip(*(batch.pop(name) for batch in held))
        pieces = np.transpose(starts) + offsets_of(np.array(list(map(len, values))))[:-1]  # By bucket, then batch.
        offsets = offsets_of(np.diff(pieces, axis=0).reshape(-1))
        arrays[name] = copy_rows(np.concatenate(values), pieces[:-1].reshape(-1), offsets)
        cuts[name] = offsets[:: len(held)].copy()
    origins = {}
    for name in list(cuts):
        if names := _names_of(name, local_codes):
            origins[name] = (names.origin, extent(arrays[name]))
            texts = as_bytes(names.first_texts(origins[name][1]).to_arrow())
            arrays[f"{name}\0text ends"], arrays[f"{name}\0text"] = texts.offsets, texts.labels
    return Run(write_spill(folder, arrays), cuts, origins)


def _names_of(array: str, local_codes: dict[str, Names]) -> Names | None:
    return local_codes.get("labels" if _is_labels(array) else array.removeprefix("value/"))


def _is_labels(array: str) -> bool:
    return array.startswith("list/") and array.endswith("\0codes")


def read_bucket(runs: Sequence[Run], bucket: int, local_codes: dict[str, Names]) -> Batch:
    pieces = [
        (run.spill, {name: (int(cuts[bucket]), int(cuts[bucket + 1])) for name, cuts in run.cuts.items()})
        for run in runs
    ]
    arrays = read_spills(pieces)
    arrays |= {name: array.astype(np.int32) for name, array in arrays.items() if _is_labels(name)}
    for name in runs[0].origins:
        names, start = _names_of(name, local_codes), 0
        for run, (_, ranges) in zip(runs, pieces):
            stop = start + ranges[name][1] - ranges[name][0]
            if names is not None and run.origins[name][0] != names.origin and stop > start:
                arrays[name][start:stop] = look_up(_translation(run, name, names), arrays[name][start:stop])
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


def _translation(run: Run, name: str, names: Names) -> Array:
    """Our codes for another worker's. Its table only grows, so a longer translation serves its shorter runs."""
    origin, count = run.origins[name]
    table = names.imported.get(origin)
    if table is None or len(table) < count:
        ends = read_spills([(run.spill, {f"{name}\0text ends": (0, count + 1)})])[f"{name}\0text ends"]
        text = read_spills([(run.spill, {f"{name}\0text": (0, int(ends[-1]))})])[f"{name}\0text"]
        names.imported[origin] = table = names.codes(to_polars(id_array(Lists(ends, text)).cast("large_string")))
    return table
