"""One decoder for each layout: a chunk's columns to canonical lists."""

from dataclasses import dataclass

import numpy as np

from mlbatch.arrays import Array, extent, null_mask, to_arrow
from mlbatch.batch import Lists, order_by_group
from mlbatch.decode.codes import Codebook
from mlbatch.decode.entries import Entries, stacked
from mlbatch.decode.faults import BadCell, first_true
from mlbatch.decode.numbers import as_numbers, as_scores
from mlbatch.decode.reading import LabelKind, Layout, Reading, Role
from mlbatch.settings import Outside
from mlbatch.sources.table import Chunk


@dataclass(frozen=True)
class Decoded:
    lists: Lists
    nulls: Array | None  # The rows that are null; their lists are empty.
    listed: Lists | None = None  # Every label that a map of 0 and 1 lists, true or not.
    unparsable: Array | None = None  # The rows among the null ones whose text could not be read.


def decode(reading: Reading, chunk: Chunk, codebook: Codebook) -> Decoded:
    decoded = _wide(reading, chunk) if reading.layout is Layout.WIDE else _listlike(reading, chunk, codebook)
    may_be_outside = reading.role is not Role.TRUTH and reading.lists_labels and codebook.outside is not Outside.ERROR
    if not decoded.lists.is_sound(rows=chunk.rows, labels=2**31 if may_be_outside else codebook.code_limit):
        raise BadCell(0, "this or a later row has lists whose offsets or indices are unsound. Write the data again")
    return decoded


def _listlike(reading: Reading, chunk: Chunk, codebook: Codebook) -> Decoded:
    entries = reading.entries(chunk)
    if not reading.lists_labels:
        check_width(reading, entries)
    listed = None
    try:
        match reading.layout:
            case Layout.SET:
                lists, listed = _label_sets(reading, entries, codebook)
            case Layout.SPARSE:
                lists = _sparse_scores(reading, entries, codebook)
            case Layout.MULTIHOT:
                lists = _multihot(reading, entries, codebook)
            case _:
                lists = _dense_scores(reading, entries, codebook)
    except BadCell as fault:
        raise fault.of_rows(entries.offsets) from None
    if reading.role is Role.TRUTH and reading.partner:
        lists = lists.keep(lists.spread(_relevant(reading.partner, chunk)))
    if reading.layout is Layout.SPARSE and reading.labels:
        _prove_every_label_scored(reading, _without_ignored(lists), entries.nulls, codebook)
    if listed is not None:
        listed = _without_ignored(listed)
    return Decoded(_without_ignored(lists), nulls=entries.nulls, listed=listed, unparsable=entries.unparsable)


def _without_ignored(lists: Lists) -> Lists:
    return lists.keep(lists.entry_codes >= 0) if lists.has_negative_codes else lists


def _relevant(column: str, chunk: Chunk) -> Array:
    try:
        return as_scores(to_arrow(as_numbers(chunk.column(column)).astype(np.float64)), "float64") > 0
    except BadCell as fault:
        raise BadCell(fault.index, fault.problem, column) from None


def _codes(reading: Reading, entries: Entries, codebook: Codebook) -> Array:
    try:
        return codebook.encode(entries.items, reading.role, as_ids=reading.label_kind is LabelKind.IDS)
    except BadCell as fault:
        if reading.vector_fault is None:
            raise
        raise BadCell(fault.index, f"these cells are no sets of labels. {vector_advice(reading)}") from None


def vector_advice(reading: Reading) -> str:
    """For lists that are read as sets, but look like vectors."""
    flag = reading.role.layout_flag
    if reading.vector_fault:
        return f"As vectors they fail: {reading.vector_fault} If they are lists of labels, give {flag} set"
    return f"If each has one place for every label, give {flag} multihot; if they are lists of labels, {flag} set"


def _label_sets(reading: Reading, entries: Entries, codebook: Codebook) -> tuple[Lists, Lists | None]:
    lists = Lists(entries.offsets, _codes(reading, entries, codebook))
    listed = lists if reading.lists_negatives else None
    if entries.paired is None:
        return lists, listed
    if len(entries.items) and not reading.lists_negatives and codebook.vocabulary is None:
        raise BadCell(0, "found a map of labels where other rows have lists. Write every row the same way")
    return lists.keep(ones(as_numbers(entries.paired), reading.role)), listed


def ones(numbers: Array, role: Role) -> Array:
    """Where a 0/1 layout says yes."""
    if numbers.dtype == bool:
        return numbers
    is_one = numbers == 1
    if np.count_nonzero(is_one) == np.count_nonzero(numbers != 0):
        return is_one
    entry = first_true((numbers != 0) & ~is_one)
    value = numbers[entry]
    if value < 0 or np.isnan(value):
        advice = "If it means no, write 0. If it means that nobody judged the label, leave such rows or labels out"
    elif role is Role.PRED and value != np.floor(value):
        advice = "If these are scores, name them with --score"
    else:
        advice = "Write 1 where a label applies, and 0 where it does not"
    raise BadCell(entry, f"found {value} where each label must be 0 or 1. {advice}")


def check_width(reading: Reading, entries: Entries) -> None:
    lengths = entries.lengths
    if entries.paired is not None:  # Of pairs, only a Spark vector has a width. No reading's width is -1.
        lengths = np.full(len(lengths), entries.width or -1)
    odd = lengths != reading.width
    odd = odd if entries.nulls is None else odd & ~entries.nulls
    if odd.any():
        row = first_true(odd)
        advice = "Give every row one number for each label"
        if reading.role is Role.SCORE:
            advice += ", or for top-k scores give --score-labels"
        raise BadCell(row, f"found a vector of length {lengths[row]}, but there are {reading.width} labels. {advice}")


def _multihot(reading: Reading, entries: Entries, codebook: Codebook) -> Lists:
    if entries.paired is None:
        lists = Lists(entries.offsets, None).keep(ones(as_numbers(entries.items), reading.role))
    else:
        lists = Lists(entries.offsets, as_numbers(entries.items)).keep(ones(as_numbers(entries.paired), reading.role))
    return Lists(lists.offsets, codebook.from_places(lists.entry_codes))


def _sparse_scores(reading: Reading, entries: Entries, codebook: Codebook) -> Lists:
    if entries.paired is None and len(entries.items):
        raise BadCell(0, "found scores with no labels, where other rows have both")
    scores = as_scores(entries.items if entries.paired is None else entries.paired, reading.score_type)
    return Lists(entries.offsets, _codes(reading, entries, codebook), scores)


def _prove_every_label_scored(reading: Reading, lists: Lists, nulls: Array | None, codebook: Codebook) -> None:
    """The default metrics include AP and AUC only if every row scores the same labels."""
    if codebook.outside is not Outside.ERROR:  # Only those in the vocabulary matter.
        lists = lists.keep(lists.entry_codes < codebook.code_limit)
    expected = codebook.names_to_codes(reading.labels, as_ids=reading.label_kind is LabelKind.IDS)
    is_expected = np.zeros(max(lists.extent, extent(expected)), bool)
    is_expected[expected] = True
    odd = lists.lengths != len(expected)
    odd = odd if nulls is None else odd & ~nulls
    if not (known := is_expected[lists.entry_codes]).all():
        odd[lists.row_of(first_true(~known))] = True
    if odd.any():
        raise BadCell(first_true(odd), "this row scores other labels than the rest. Name the metrics with -m")


def _dense_scores(reading: Reading, entries: Entries, codebook: Codebook) -> Lists:
    width, rows = reading.width or 1, len(entries.offsets) - 1
    if entries.paired is None:
        matrix = as_scores(entries.items, reading.score_type).reshape(-1, width)
    else:  # In a Spark vector, a cell that is not listed is 0.
        scores = as_scores(entries.paired, reading.score_type)
        matrix = np.zeros((rows, width), scores.dtype)
        matrix[np.repeat(np.arange(rows), entries.lengths), as_numbers(entries.items)] = scores
        matrix = matrix if entries.nulls is None else matrix[~entries.nulls]
    if (kept := codebook.kept_places) is not None:
        matrix = _best_by_label(matrix if len(kept) == width else matrix[:, kept], codebook.from_places(kept))
    return with_empty_rows(Lists.dense(matrix), entries.nulls)


def _best_by_label(scores: Array, codes: Array) -> Array:
    """A column for each code, in order. Where several have been respelt as one label, it has their highest score."""
    if np.array_equal(codes, np.arange(len(codes))):
        return scores
    order, starts = order_by_group(codes, extent(codes))
    return np.maximum.reduceat(scores[:, order], starts[:-1], axis=1)


def with_empty_rows(lists: Lists, empty: Array | None) -> Lists:
    """`lists` has only the rows that `empty` does not mark."""
    if empty is None:
        return lists
    place_in_lists = np.cumsum(~empty) - 1
    return lists.take(np.where(empty, -1, place_in_lists))


def _wide(reading: Reading, chunk: Chunk) -> Decoded:
    """The columns are stacked end to end, so a cell's place is its column times the rows, plus its row."""
    width = len(reading.columns)
    code_of_column = np.array(reading.codes or range(width), np.int32)
    cells = stacked([chunk.columns[name] for name in reading.columns])
    missing = null_mask(cells)
    # A row is null only if all its cells are. A null among numbers is refused below.
    nulls = None if missing is None else np.asarray(missing.reshape(width, -1).all(axis=0))
    rows = np.arange(chunk.rows) if nulls is None else np.flatnonzero(~nulls)
    if nulls is not None:
        cells = cells.filter(to_arrow(np.tile(~nulls, width)))
    try:
        if reading.role is Role.SCORE:
            lists = Lists.dense(
                _best_by_label(as_scores(cells, reading.score_type).reshape(width, len(rows)).T, code_of_column)
            )
        else:
            columns, row_of_entry = np.divmod(np.flatnonzero(ones(as_numbers(cells), reading.role)), max(len(rows), 1))
            order, offsets = order_by_group(row_of_entry, len(rows))
            lists = Lists(offsets, code_of_column[columns[order]])
    except BadCell as fault:
        column, row = divmod(fault.index, max(len(rows), 1))
        raise BadCell(int(rows[row]) if len(rows) else 0, fault.problem, reading.columns[column]) from None
    return Decoded(with_empty_rows(lists, nulls), nulls)
