"""Pairs rows where they lie: one table, or two in the same order. Nothing is moved."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from mlbatch.align.audit import Audit
from mlbatch.align.repeats import IdHashes, IdOrder
from mlbatch.arrays import Array
from mlbatch.batch import Batch, Field, Lists, hashed
from mlbatch.decode.audit_keys import AuditKey
from mlbatch.decode.gaps import Gap, NoteGap
from mlbatch.decode.rows import Rows
from mlbatch.errors import DataError


class NeedsJoin(Exception):
    """The ids do not line up, so the rows must be shuffled after all."""


def in_place(stream: Iterator[Rows], order: IdOrder, numbered: bool, hashes: IdHashes | None) -> Iterator[Batch]:
    """With `numbered`, rows get their number as their unit for intervals."""
    for rows in stream:
        if rows.null_ids is not None:
            raise NeedsJoin
        batch = rows.live_batch
        if batch.ids:
            order.see(batch, rows.folder)
            if hashes is not None:
                hashes.add(batch)
        elif numbered:
            numbers = np.arange(batch.rows) if rows.live is None else np.flatnonzero(rows.live)
            batch = replace(batch, per_row=batch.per_row | {Field.UNIT: hashed(numbers + rows.first)})
        yield batch


def zipped(
    left: Iterator[Rows], right: Iterator[Rows], *, keyed: bool, audit: Audit, note_gap: NoteGap
) -> Iterator[Rows]:
    """Both tables' columns, row by row. A row that either side removed is removed."""
    streams, paired = (left, right), 0
    heads = [next(stream, None) for stream in streams]
    while heads[0] is not None and heads[1] is not None:
        size = min(heads[0].size, heads[1].size)
        (ours, our_rest), (theirs, their_rest) = _cut(heads[0], size), _cut(heads[1], size)
        if keyed and (
            ours.null_ids is not None or theirs.null_ids is not None or not _same_ids(ours.batch, theirs.batch)
        ):
            raise NeedsJoin
        masks = [rows.live for rows in (ours, theirs) if rows.live is not None]
        live = np.logical_and.reduce(masks) if masks else None
        both = Rows(batch=_only(ours, live).beside(_only(theirs, live)), live=live, first=ours.first)
        if theirs.no_truth is not None and theirs.no_truth.any():
            unlabelled = ours.of_live_rows(theirs.no_truth)
            audit.note(AuditKey.NULL_TRUTH, int(unlabelled.sum()), [])
            note_gap(Gap.UNLABELLED, ours.batch.per_row, unlabelled)
            note_gap(Gap.FILLED, both.batch.per_row, both.of_live_rows(theirs.no_truth))
        yield both
        paired += size
        audit.note(AuditKey.PAIRED_IDS, size, [])
        heads = [our_rest or next(left, None), their_rest or next(right, None)]
    if any(heads):
        if keyed:
            raise NeedsJoin
        sizes = [
            paired + (head.size if head else 0) + sum(rows.size for rows in stream)
            for head, stream in zip(heads, streams)
        ]
        raise unequal_lengths(*sizes)


def unequal_lengths(predictions: int, labels: int) -> DataError:
    return DataError(
        f"The predictions have {predictions:,} rows and the labels {labels:,}, so they cannot be paired by position. "
        "Check for a cut file or blank lines, or pair by --id."
    )


def _cut(rows: Rows, size: int) -> tuple[Rows, Rows | None]:
    """The first `size` rows, and any others. Ids are cut by all the rows, and the other columns by the live ones."""
    if size == rows.size:
        return rows, None
    kept = size if rows.live is None else int(rows.live[:size].sum())

    def part(start: int, stop: int, live_start: int, live_stop: int) -> Rows:
        batch = replace(rows.batch, ids=()).slice(live_start, live_stop)
        ids = Batch(rows.size, ids=rows.batch.ids).slice(start, stop).ids
        live, no_truth = (None if mask is None else mask[start:stop] for mask in (rows.live, rows.no_truth))
        return replace(rows, batch=replace(batch, ids=ids), live=live, first=rows.first + start, no_truth=no_truth)

    head = part(start=0, stop=size, live_start=0, live_stop=kept)
    return head, part(start=size, stop=rows.size, live_start=kept, live_stop=rows.batch.rows)


def _only(rows: Rows, live: Array | None) -> Batch:
    """The rows that are live on both sides, with the ids of all."""
    if live is None:
        return rows.batch
    kept = np.flatnonzero(live if rows.live is None else live[rows.live])
    return replace(replace(rows.batch, ids=()).take(kept), ids=rows.batch.ids)


def _same_ids(ours: Batch, theirs: Batch) -> bool:
    def arrays(batch: Batch) -> list[Array]:
        parts: list[Array] = []
        for key in batch.ids:
            parts += [key.offsets, key.entry_codes] if isinstance(key, Lists) else [key]
        return parts

    return all(map(np.array_equal, arrays(ours), arrays(theirs)))
