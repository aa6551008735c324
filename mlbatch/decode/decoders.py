"""One decoder for each layout: a chunk's columns to canonical lists, and a mask of the null rows."""

from collections.abc import Callable

import numpy as np

from mlbatch.arrays import Array, null_mask, to_arrow
from mlbatch.batch import Lists, order_by_group
from mlbatch.decode.codes import Codebook
from mlbatch.decode.entries import Entries, stacked
from mlbatch.decode.faults import BadCell, first_true
from mlbatch.decode.numbers import as_numbers, as_scores
from mlbatch.decode.reading import Reading, looks_multihot
from mlbatch.sources.table import Chunk

Decoded = tuple[Lists, Array | None]


def decode(reading: Reading, chunk: Chunk, codebook: Codebook) -> Decoded:
    if reading.layout == "wide":
        return _wide(reading, chunk)
    entries = reading.entries(chunk)
    if reading.layout in ("multihot", "dense"):
        _check_width(reading, entries)
    try:
        lists = _DECODERS[reading.layout](reading, entries, codebook)
    except BadCell as fault:
        raise fault.of_rows(entries.offsets) from None
    if reading.role == "truth" and reading.partner:
        lists = lists.keep(lists.spread(_relevant(reading.partner, chunk)))
    if codebook.ignored and lists.codes is not None:
        lists = lists.keep(lists.codes >= 0)
    return lists, entries.nulls


def _relevant(column: str, chunk: Chunk) -> Array:
    try:
        return as_scores(to_arrow(as_numbers(chunk.column(column)).astype(np.float64)), "float64") > 0
    except BadCell as fault:
        raise BadCell(fault.index, fault.problem, column) from None


def _label_lists(reading: Reading, entries: Entries, codebook: Codebook) -> Lists:
    codes = codebook.encode(entries.items, reading.label_column, reading.label_kind == "ids")
    lists = Lists(entries.offsets, codes)
    if entries.paired is not None:
        return lists.keep(_ones(as_numbers(entries.paired)))
    if reading.label_kind == "ids" and not reading.as_told and len(codes) >= 3 and not reading.long:
        _refuse_multihot(reading, entries, codes, codebook)
    return lists


def _refuse_multihot(reading: Reading, entries: Entries, codes: Array, codebook: Codebook) -> None:
    """A file of multi-hot vectors among files of ids must not pass as the ids 0 and 1."""
    if (codebook.is_portable and codes[:64].max() > 1) or len(np.unique(codes[:64])) > 3 or len(np.unique(codes)) > 3:
        return
    values = as_numbers(entries.items).astype(np.float64)
    if looks_multihot(entries.offsets, np.where(codes < 0, 2, values)):
        problem = f"these lists look multi-hot, but others hold ids. If all hold ids, give --{reading.role}-layout set"
        raise BadCell(0, problem)


def _ones(numbers: Array) -> Array:
    if numbers.dtype == bool:
        return numbers
    ones = numbers == 1
    if np.count_nonzero(ones) != np.count_nonzero(numbers != 0):
        entry = first_true((numbers != 0) & ~ones)
        hint = "For scores give --score; for lists of ids, --truth-layout set or --pred-layout set"
        raise BadCell(entry, f"found {numbers[entry]} where each label must be 0 or 1. {hint}")
    return ones


def _check_width(reading: Reading, entries: Entries) -> None:
    lengths = entries.lengths if entries.paired is None else np.full(len(entries.lengths), entries.width or -1)
    odd = lengths != reading.width
    odd = odd if entries.nulls is None else odd & ~entries.nulls
    if odd.any():
        row = first_true(odd)
        option = (
            "For top-k scores give --score-labels"
            if reading.role == "score"
            else f"For ids give --{reading.role}-layout set"
        )
        raise BadCell(row, f"found a vector of length {lengths[row]}, but there are {reading.width} labels. {option}")


def _multihot(reading: Reading, entries: Entries, codebook: Codebook) -> Lists:
    if entries.paired is None:
        lists = Lists(entries.offsets, None).keep(_ones(as_numbers(entries.items)))
    else:
        lists = Lists(entries.offsets, as_numbers(entries.items)).keep(_ones(as_numbers(entries.paired)))
    return Lists(lists.offsets, codebook.from_places(lists.labels))


def _sparse_scores(reading: Reading, entries: Entries, codebook: Codebook) -> Lists:
    if entries.paired is None and len(entries.items):
        raise BadCell(0, "found scores with no labels, where other rows have both")
    codes = codebook.encode(entries.items, reading.label_column, reading.label_kind == "ids")
    return Lists(
        entries.offsets,
        codes,
        as_scores(entries.items if entries.paired is None else entries.paired, reading.score_type),
    )


def _dense_scores(reading: Reading, entries: Entries, codebook: Codebook) -> Lists:
    width, rows = reading.width or 1, len(entries.offsets) - 1
    if entries.paired is None:
        matrix = as_scores(entries.items, reading.score_type).reshape(-1, width)
    else:  # In a Spark vector, a cell that is not listed is 0.
        scores = as_scores(entries.paired, reading.score_type)
        matrix = np.zeros((rows, width), scores.dtype)
        matrix[np.repeat(np.arange(rows), entries.lengths), as_numbers(entries.items)] = scores
        matrix = matrix if entries.nulls is None else matrix[~entries.nulls]
    kept = codebook.kept_places
    return _with_null_rows(Lists.dense(matrix if kept is None else matrix[:, kept]), entries.nulls)


def _with_null_rows(lists: Lists, nulls: Array | None) -> Lists:
    return lists if nulls is None else lists.take(np.where(nulls, -1, np.cumsum(~nulls) - 1))


def _wide(reading: Reading, chunk: Chunk) -> Decoded:
    width = len(reading.columns)
    cells = stacked([chunk.columns[name] for name in reading.columns])
    missing = null_mask(cells)
    nulls = None if missing is None else np.asarray(missing.reshape(width, -1).all(axis=0))
    rows = np.arange(chunk.rows) if nulls is None else np.flatnonzero(~nulls)
    if nulls is not None:
        cells = cells.filter(to_arrow(np.tile(~nulls, width)))
    try:
        if reading.role == "score":
            lists = Lists.dense(as_scores(cells, reading.score_type).reshape(width, len(rows)).T)
        else:
            codes, owners = np.divmod(np.flatnonzero(_ones(as_numbers(cells))), max(len(rows), 1))
            order, offsets = order_by_group(owners, len(rows))
            lists = Lists(offsets, codes[order].astype(np.int32))
    except BadCell as fault:
        column, row = divmod(fault.index, len(rows))
        raise BadCell(int(rows[row]), fault.problem, reading.columns[column]) from None
    return _with_null_rows(lists, nulls), nulls


_DECODERS: dict[str, Callable[[Reading, Entries, Codebook], Lists]] = {
    "set": _label_lists,
    "multihot": _multihot,
    "sparse": _sparse_scores,
    "dense": _dense_scores,
}
