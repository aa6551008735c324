"""Settles the run's labels from what is declared and from each column's reading."""

from collections import Counter
from dataclasses import replace

import polars as pl

from mlbatch.decode.codes import Codebook, Vocabulary, are_whole
from mlbatch.decode.reading import Reading
from mlbatch.errors import DataError, listed


def vocabulary_of(names: list[str]) -> Vocabulary:
    are_places = all(name == str(place) for place, name in enumerate(names))
    return Vocabulary(len(names), () if are_places else tuple(names))


def settle_labels(
    readings: list[Reading], declared: Vocabulary | None, ignored: tuple[str, ...], facts: frozenset[str]
) -> tuple[list[Reading], Codebook]:
    vocabulary = declared or _implied_vocabulary(readings)
    listing = [reading for reading in readings if reading.layout in ("set", "sparse")]
    if vocabulary is not None:
        named = not vocabulary.is_numeric
    else:
        named = any(reading.label_kind == "names" for reading in listing)
    settled = []
    for reading in readings:
        if reading.layout == "wide":
            assert vocabulary is not None
            reading = _in_vocabulary_order(reading, vocabulary, declared is not None, ignored)
        elif reading not in listing:
            assert vocabulary is not None
            _check_dense(reading, vocabulary, declared is not None)
            reading = replace(reading, width=vocabulary.size)
        elif reading.label_kind is None or (reading.from_text and named and declared is None):
            reading = replace(reading, label_kind="names" if named else "ids")
        elif reading.label_kind == "names" and not named:
            raise _needs_vocabulary(reading, "holds names, but the labels are otherwise known only by their ids")
        elif reading.label_kind == "ids" and named and declared is None:
            raise _needs_vocabulary(reading, "holds ids, but another column holds names")
        settled.append(reading)
    large = "large ids" in facts or any(reading.large_ids for reading in readings)
    return settled, Codebook(vocabulary, not named, not named and not large and vocabulary is None, ignored)


def _needs_vocabulary(reading: Reading, problem: str) -> DataError:
    return DataError(f"Column {reading.label_column!r} {problem}. Give the names in order with --vocabulary.")


def _implied_vocabulary(readings: list[Reading]) -> Vocabulary | None:
    for reading in readings:
        if reading.layout == "wide":
            numeric = are_whole(pl.Series(reading.labels))
            return vocabulary_of(sorted(set(reading.labels), key=int if numeric else str))
    for reading in readings:
        if reading.layout in ("multihot", "dense"):
            return Vocabulary(reading.width or 1)
    return None


def _check_dense(reading: Reading, vocabulary: Vocabulary, is_declared: bool) -> None:
    if vocabulary.names and not is_declared:
        raise _needs_vocabulary(reading, "holds vectors, but the other side's labels are named columns")
    if reading.width not in (None, vocabulary.size):
        hint = " If they are the scores of listed labels, give --score-labels." if reading.role == "score" else ""
        raise DataError(
            f"Column {reading.columns[0]!r} holds vectors of length {reading.width}, "
            f"but there are {vocabulary.size:,} labels.{hint}"
        )


def _in_vocabulary_order(
    reading: Reading, vocabulary: Vocabulary, is_declared: bool, ignored: tuple[str, ...]
) -> Reading:
    """Wide tables match by name. The columns come back in code order, less those of ignored labels."""
    names = vocabulary.texts.to_list()
    places = {name: place for place, name in enumerate(names)}
    folded = Counter(name.casefold() for name in names)
    places = {name.casefold(): place for name, place in places.items() if folded[name.casefold()] == 1} | places
    if is_declared and not vocabulary.is_numeric and places.keys().isdisjoint(reading.labels):
        places = {str(place): place for place in range(len(names))}
    columns, strangers = dict[int, str](), []
    for label, column in zip(reading.labels, reading.columns):
        place = places.get(label, places.get(label.casefold()))
        if place is None or place in columns:
            strangers += [label] * (label not in ignored)
        else:
            columns[place] = column
    ignoring = {
        place
        for place, name in enumerate(names)
        if name in ignored or (not vocabulary.is_numeric and str(place) in ignored)
    }
    absent = [name for place, name in enumerate(names) if place not in columns and place not in ignoring]
    if strangers or absent:
        problems = [f"has {listed(strangers)} besides"] * bool(strangers) + [f"lacks {listed(absent)}"] * bool(absent)
        raise DataError(
            f"--{reading.role} must select the same labels as {'--vocabulary' if is_declared else 'the other side'}, "
            f"but it {' and '.join(problems)}. Rename the columns, or drop a label with --ignore-label."
        )
    kept = sorted(columns.keys() - ignoring)
    return replace(
        reading, columns=tuple(columns[place] for place in kept), labels=tuple(names[place] for place in kept)
    )
