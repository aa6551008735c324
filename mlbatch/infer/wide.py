"""Decides which of the columns that an option selects are labels, and which label each is."""

import unicodedata
from collections import Counter
from dataclasses import replace

import numpy as np
import polars as pl
import pyarrow as pa

from mlbatch.arrays import is_text
from mlbatch.decode.codes import IGNORED, Codebook
from mlbatch.decode.entries import stacked
from mlbatch.decode.numbers import are_prose, parsed_loosely
from mlbatch.decode.reading import Layout, Reading, Role
from mlbatch.errors import DataError, listed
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


def in_code_order(reading: Reading, codebook: Codebook, *, is_declared: bool) -> Reading:
    """Wide tables match by name. The columns come back in the order of their codes, less those of ignored labels."""
    assert codebook.vocabulary is not None
    vocabulary, unused = codebook.vocabulary, ("", *codebook.ignored) if codebook.respelling else codebook.ignored
    names = codebook.respelt(vocabulary.texts).to_list()
    labels = codebook.respelt(pl.Series(reading.labels, dtype=pl.String)).to_list()
    places = _places_by_spelling(names)
    if is_declared and not vocabulary.is_numeric and places.keys().isdisjoint(labels):
        # No column has a name, so they may have ids.
        places, labels = {str(place): place for place in range(len(names))}, list(reading.labels)
    code_of_place = codebook.from_places(np.arange(len(names))).tolist()
    found: dict[str, int] = {}  # Each column's place in the vocabulary.
    taken, strangers = set(), []
    for label, column in zip(labels, reading.columns):
        place = places.get(label, places.get(label.casefold()))
        if place is not None and (place not in taken or codebook.respelling):
            found[column] = place
            taken.add(place)
        elif label not in unused:
            strangers.append(label)
    present = {IGNORED, *(code_of_place[place] for place in taken)}
    absent = list(dict.fromkeys(name for name, code in zip(names, code_of_place) if code not in present))
    if strangers or absent:
        problems = [f"{verb} {listed(names)}" for verb, names in (("also has", strangers), ("lacks", absent)) if names]
        raise DataError(
            f"--{reading.role} must select the same labels as {'--vocabulary' if is_declared else 'the other side'}, "
            f"but it {' and '.join(problems)}. Rename the columns, or drop a label with --ignore-label."
        )
    kept = sorted((code, column) for column, place in found.items() if (code := code_of_place[place]) != IGNORED)
    if not kept:
        raise DataError(f"--ignore-label leaves no column of --{reading.role}.")
    codes, columns = zip(*kept)
    own_names = tuple(names[found[column]] for column in columns)
    return replace(reading, columns=columns, labels=own_names, codes=codes if codebook.respelling else ())


def _places_by_spelling(names: list[str]) -> dict[str, int]:
    """Each name's place; also in lower case, unless two names differ in case alone."""
    exact = {name: place for place, name in enumerate(names)}
    folded = Counter(name.casefold() for name in exact)
    return {name.casefold(): place for name, place in exact.items() if folded[name.casefold()] == 1} | exact
