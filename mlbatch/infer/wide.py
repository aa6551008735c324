"""Decides which of the columns that an option selects are labels."""

import unicodedata

import pyarrow as pa

from mlbatch.arrays import is_text
from mlbatch.decode.entries import stacked
from mlbatch.decode.numbers import are_prose, parsed_loosely
from mlbatch.decode.reading import Layout, Reading, Role
from mlbatch.errors import DataError
from mlbatch.infer.columns import Selection
from mlbatch.infer.sample import Sample
from mlbatch.infer.styles import score_type


def read_wide(role: Role, selection: Selection, sample: Sample) -> Reading:
    """A pattern passes over the columns that hold no numbers."""
    kept = sorted(
        (unicodedata.normalize("NFC", label), name)
        for label, name in zip(selection.labels, selection.columns)
        if not selection.pattern or _holds_numbers(sample, name)
    )
    if not kept:
        raise DataError(f"--{role} {selection.pattern!r} matches only text columns in {sample.table.name}.")
    labels, columns = zip(*kept)
    no_cells = [stacked([chunk.column(name)[:0] for name in columns]) for chunk in sample.chunks]
    return Reading(
        role=role,
        layout=Layout.WIDE,
        columns=columns,
        labels=labels,
        width=len(labels),
        score_type=score_type(no_cells),
    )


def _holds_numbers(sample: Sample, column: str) -> bool:
    kinds = set(sample.types(column))
    if any(map(is_text, kinds)):
        texts = sample.texts(column)
        return not sample.is_nested(column) and are_prose(texts).sum() <= parsed_loosely(texts).count()
    others = (pa.types.is_nested, pa.types.is_temporal, pa.types.is_fixed_size_binary)
    return not any(is_other(kind) for kind in kinds for is_other in others)
