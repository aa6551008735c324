"""Decides how a column of scores is read, and whether a column of predictions is one."""

from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from mlbatch.arrays import to_numpy
from mlbatch.decode.cells import Cells
from mlbatch.decode.entries import entries_of
from mlbatch.decode.reading import Layout, Reading, Role
from mlbatch.infer.sample import Sample, Sampler
from mlbatch.infer.sets import row_lengths, usual_length
from mlbatch.infer.styles import (
    Given,
    cell_style,
    distinct_labels,
    holds_one_number,
    item_texts,
    one_label_style,
    sampled_entries,
    score_type,
    with_label_kind,
)
from mlbatch.settings import LayoutOption


def holds_scores(sampler: Sampler, column: str) -> bool:
    """Whether the lists hold floats that can be neither ids nor multi-hot."""
    table = sampler.table
    has_floats = any(name in str(table.type_of(column)).partition("<")[2] for name in ("float", "double"))
    if not has_floats and not table.late_rows:
        return False
    sample = sampler.sample([column])
    parts, _ = sample.each(column, lambda chunk: entries_of(chunk.column(column)))
    arrays = [part.items if part.paired is None else part.paired for part in parts if sample.is_nested(column)]
    floats = [to_numpy(array) for array in arrays if pa.types.is_floating(array.type)]
    if table.description.is_matrix:
        return any(((values != 0) & (values != 1)).any() for values in floats)
    return any((np.modf(values)[0] != 0).any() for values in floats)


def number_style(sample: Sample, column: str, separator: str | None, *, is_lenient: bool = False) -> Cells | None:
    """Numbers hold no spaces, so where nothing else parts them, spaces do."""
    if not sample.is_text(column):
        return None
    is_spaced = separator is None and not sample.texts(column).str.contains(r"[\[({,;|]").any()
    return cell_style(sample, column, " " if is_spaced else separator, is_lenient=is_lenient)


def read_scores(column: str, partner: str | None, sample: Sample, given: Given) -> Reading:
    is_single = holds_one_number(sample, column)
    long = partner is not None and is_single and given.layout is not LayoutOption.SET
    cells = (
        Cells()
        if is_single and sample.is_text(column)
        else number_style(sample, column, given.separator, is_lenient=given.is_lenient)
    )
    reading = Reading(role=Role.SCORE, layout=Layout.SPARSE, columns=(column,), cells=cells, partner=partner, long=long)
    if partner:
        style = one_label_style if long else partial(cell_style, is_lenient=given.is_lenient)
        reading = replace(reading, partner_cells=style(sample, partner, given.separator))
    parts = sampled_entries(sample, reading)
    numbers = [part.items if part.paired is None else part.paired for part in parts]
    reading = replace(reading, score_type=score_type(numbers))
    lengths = row_lengths(parts)
    if width := next((part.width for part in parts if part.width), None):
        return replace(reading, layout=Layout.DENSE, width=width)
    if lengths.any() and all(part.paired is None for part in parts):
        return replace(reading, layout=Layout.DENSE, width=usual_length(lengths))
    labels = distinct_labels(parts, given)
    scores_every_label = not long and len(labels) and (lengths == item_texts(parts).n_unique()).all()
    return replace(with_label_kind(reading, parts, given), labels=tuple(labels.sort()) if scores_every_label else ())
