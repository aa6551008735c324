"""Decides whether a column holds sets of labels, or multi-hot vectors."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow as pa

from mlbatch.arrays import Array, offsets_of
from mlbatch.batch import Lists
from mlbatch.decode.cells import Cells
from mlbatch.decode.decoders import check_width, ones
from mlbatch.decode.entries import Entries
from mlbatch.decode.faults import BadCell
from mlbatch.decode.numbers import as_numbers, parsed_loosely
from mlbatch.decode.reading import Layout, Reading, Role
from mlbatch.infer.sample import Sample
from mlbatch.infer.styles import Given, cell_style, item_texts, one_label_style, sampled_entries, with_label_kind
from mlbatch.settings import LayoutOption
from mlbatch.sources.table import Chunk

_SHORTEST_VECTOR = 3  # A set cannot hold three entries that are all 0 or 1.


def read_long(role: Role, column: str, relevance: str | None, sample: Sample, given: Given) -> Reading:
    cells = one_label_style(sample, column, given.separator)
    is_told = given.layout is not None or relevance is not None
    if cells is not None and not is_told and given.separator is None:
        cells = Cells(guessed=True)  # A later cell of several labels would show that the table is not long.
    reading = Reading(
        role=role,
        layout=Layout.SET,
        columns=(column,),
        cells=cells,
        partner=relevance,
        long=True,
        scalar=not sample.is_nested(column),
        as_told=is_told,
    )
    return with_label_kind(reading, sampled_entries(sample, reading), given)


def read_sets(role: Role, column: str, sample: Sample, given: Given) -> Reading:
    reading = Reading(
        role=role,
        layout=Layout.SET,
        columns=(column,),
        cells=cell_style(sample, column, given.separator, is_lenient=given.is_lenient),
        scalar=not sample.is_nested(column),
        as_told=given.layout is not None,
    )
    parts = sampled_entries(sample, reading)
    if width := next((part.width for part in parts if part.width), None):
        return replace(reading, layout=Layout.MULTIHOT, width=width)
    as_sets = with_label_kind(reading, parts, given)
    if any(part.paired is not None for part in parts):
        return replace(as_sets, lists_negatives=True)
    if given.layout is LayoutOption.SET:
        return as_sets
    lengths = row_lengths(parts)
    as_vectors = replace(reading, layout=Layout.MULTIHOT, width=usual_length(lengths))
    if given.layout is LayoutOption.MULTIHOT or _are_vectors(as_sets, parts, lengths, sample):
        return as_vectors
    as_sets = replace(as_sets, has_one_length=bool(2 * np.count_nonzero(lengths == as_vectors.width) > len(lengths)))
    if as_sets.has_one_length and _mostly_repeat(parts, given):
        return replace(as_sets, vector_fault=_first_fault(as_vectors, sample))
    return as_sets


def row_lengths(parts: list[Entries]) -> Array:
    """Of the rows that are not null."""
    return np.concatenate([part.lengths if part.nulls is None else part.lengths[~part.nulls] for part in parts])


def usual_length(lengths: Array) -> int | None:
    return Counter(lengths[lengths > 0].tolist()).most_common(1)[0][0] if lengths.any() else None


def _are_vectors(reading: Reading, parts: list[Entries], lengths: Array, sample: Sample) -> bool:
    is_matrix = sample.table.description.is_matrix
    if is_matrix and any(pa.types.is_floating(part.items.type) for part in parts):
        return True
    if not lengths.any():
        return False
    is_list = not reading.from_text or bool(reading.cells and reading.cells.bracketed)
    if is_list and all(item_texts([part]).str.contains("^(?i:true|false)$").all() for part in parts):
        return True
    if (lengths != lengths[0]).any() or (lengths[0] < _SHORTEST_VECTOR and not is_matrix):
        return False
    items = item_texts(parts)
    is_binary = items.str.contains(r"^(?:[01](?:\.0*)?(?:e\+?0+)?|-[0-9]+(?:\.0*)?|(?i:true|false))$")
    # A negative number is a fault either way: here it is a mask, and at the end of a set it is padding.
    return is_binary.all() and not _are_padded_sets(parsed_loosely(items).to_numpy().reshape(len(lengths), -1))


def _are_padded_sets(matrix: Array) -> bool:
    """Such as 0, 1, -1: the negative numbers come last, and no row repeats an id."""
    padding = matrix < 0
    has_id_after_padding = (padding[:, :-1] & ~padding[:, 1:]).any()
    repeats_an_id = any((matrix == label).sum(axis=1).max() > 1 for label in (0, 1))
    return bool(padding.any() and not has_id_after_padding and not repeats_an_id)


def _mostly_repeat(parts: list[Entries], given: Given) -> bool:
    """Whether most rows repeat an entry. This only chooses the wording of a later refusal."""
    items = item_texts(parts)
    rows = Lists(offsets_of(np.concatenate([part.lengths for part in parts])), None)
    entries = items.to_frame("item").with_columns(row=rows.spread(np.arange(len(rows))))
    entries = entries.filter(~items.str.starts_with("-") & ~items.is_in(given.ignored))
    return 2 * entries.filter(entries.is_duplicated())["row"].n_unique() > len(rows)


def _first_fault(as_vectors: Reading, sample: Sample) -> str:
    def read(chunk: Chunk) -> None:
        entries = as_vectors.entries(chunk)
        check_width(as_vectors, entries)
        try:
            ones(as_numbers(entries.items), as_vectors.role)
        except BadCell as fault:
            raise fault.of_rows(entries.offsets) from None

    _, faults = sample.each(as_vectors.columns[0], read)
    return str(faults[0]) if faults else ""
