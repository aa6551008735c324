"""Settles the run's labels from what is declared and from each column's reading."""

import unicodedata
from collections import Counter
from dataclasses import replace

import polars as pl

from mlbatch.decode.codes import Codebook, Vocabulary, are_whole
from mlbatch.decode.decoders import vector_advice
from mlbatch.decode.reading import LabelKind, Layout, Reading, Role
from mlbatch.errors import DataError, listed
from mlbatch.infer.draft import Draft
from mlbatch.settings import MOST_LABELS, Settings
from mlbatch.sources.small_files import read_vocabulary


def _vocabulary_of(names: list[str], is_indexed: bool = False) -> Vocabulary:
    are_places = all(name == str(place) for place, name in enumerate(names))
    return Vocabulary(len(names), () if are_places else tuple(names), is_indexed)


def declared_vocabulary(drafts: list[Draft], settings: Settings) -> Vocabulary | None:
    stored = _stored_names(drafts)
    if settings.vocabulary is not None:
        names = read_vocabulary(settings.vocabulary)
        places = {name: place for place, name in enumerate(stored)}
        if any(places.get(name, place) != place for place, name in enumerate(names)):
            raise DataError(
                "--vocabulary lists the labels in another order than the columns' metadata, which says what their ids "
                "stand for. Leave --vocabulary out."
            )
        return _vocabulary_of(names, is_indexed=bool(stored))
    if settings.num_labels is None and stored:
        return _vocabulary_of(stored, is_indexed=True)
    sizes = {size for draft in drafts if (size := draft.option("num_labels"))}
    if len(sizes) > 1 or max(sizes, default=0) > MOST_LABELS:
        raise DataError(f"The inputs declare {listed(sorted(sizes))} labels. Give the right number with --num-labels.")
    return Vocabulary(sizes.pop()) if sizes else None


def _stored_names(drafts: list[Draft]) -> list[str]:
    """In a wide table, a column's names are those of its 0 and 1, not those of the labels."""
    stored: list[list[str]] = []
    for draft in drafts:
        for role, selection in draft.selections.items():
            if selection.labels:
                continue
            columns = [selection.columns[0]]
            if role is Role.SCORE and role in draft.partners:
                columns.append(draft.partners[role])
            for column in columns:
                if names := draft.table.description.label_names.get(column):
                    stored.append([unicodedata.normalize("NFC", name) for name in names])
    if any(names != stored[0] or len(set(names)) < len(names) for names in stored):
        raise DataError("The columns' metadata repeat a label name, or list different ones. Write names, not ids.")
    return stored[0] if stored else []


def settle_labels(drafts: list[Draft], declared: Vocabulary | None, ignored: tuple[str, ...]) -> Codebook:
    """Brings the drafts' readings into line with each other."""
    readings = [reading for draft in drafts for reading in draft.readings]
    vocabulary = declared or _implied_vocabulary(readings)
    if vocabulary is None:
        named = any(reading.label_kind is LabelKind.NAMES for reading in readings)
    else:
        named = not vocabulary.is_numeric

    def settled(reading: Reading) -> Reading:
        if reading.lists_labels:
            kind = _label_kind(reading, declared, named)
            return replace(reading, label_kind=kind, lists_negatives=reading.lists_negatives and vocabulary is None)
        assert vocabulary is not None
        if reading.layout is Layout.WIDE:
            return _in_vocabulary_order(reading, vocabulary, is_declared=declared is not None, ignored=ignored)
        _check_dense(reading, vocabulary, is_declared=declared is not None)
        return replace(reading, width=vocabulary.size)

    for draft in drafts:
        draft.readings = [settled(reading) for reading in draft.readings]
    is_direct = not named and vocabulary is None and not any(reading.large_ids for reading in readings)
    return Codebook(vocabulary, numeric=not named, direct=is_direct, ignored=ignored)


def _label_kind(reading: Reading, declared: Vocabulary | None, named: bool) -> LabelKind:
    if reading.from_text and declared is not None and declared.is_indexed and declared.names and not named:
        return LabelKind.NAMES  # Numbers as names, which only a ClassLabel's own ids index.
    if reading.label_kind is None or (reading.from_text and named and declared is None):
        return LabelKind.NAMES if named else LabelKind.IDS
    if reading.label_kind is LabelKind.NAMES and not named:
        raise _needs_vocabulary(reading, "holds names, but the labels are otherwise known only by their ids")
    if reading.label_kind is LabelKind.IDS and named and declared is None:
        raise _needs_vocabulary(reading, "holds ids, but another column holds names")
    return reading.label_kind


def _needs_vocabulary(reading: Reading, problem: str) -> DataError:
    if reading.vector_fault is not None:
        return DataError(f"Column {reading.label_column!r} seems to hold vectors. {vector_advice(reading)}.")
    return DataError(
        f"Column {reading.label_column!r} {problem}. Give the names in order with --vocabulary. But if a column of "
        "numbers holds scores, name it with --score, and any list of their labels with --score-labels."
    )


def _implied_vocabulary(readings: list[Reading]) -> Vocabulary | None:
    for reading in readings:
        if reading.layout is Layout.WIDE:
            numeric = are_whole(pl.Series(reading.labels))
            return _vocabulary_of(sorted(set(reading.labels), key=int if numeric else str))
    widths = [reading.width for reading in readings if not reading.lists_labels]
    if (width := next(filter(None, widths), 1)) > MOST_LABELS:
        raise DataError(f"The vectors have {width:,} places, but the limit is {MOST_LABELS:,} labels.")
    return Vocabulary(width) if widths else None


def _check_dense(reading: Reading, vocabulary: Vocabulary, is_declared: bool) -> None:
    if vocabulary.names and not is_declared:
        raise _needs_vocabulary(reading, "holds vectors, but the other side's labels are named columns")
    if reading.width not in (None, vocabulary.size):
        hint = " If they are the scores of listed labels, give --score-labels." if reading.role is Role.SCORE else ""
        raise DataError(
            f"Column {reading.columns[0]!r} holds vectors of length {reading.width}, "
            f"but there are {vocabulary.size:,} labels.{hint}"
        )


def _in_vocabulary_order(
    reading: Reading, vocabulary: Vocabulary, is_declared: bool, ignored: tuple[str, ...]
) -> Reading:
    """Wide tables match by name. The columns come back in code order, less those of ignored labels."""
    names = vocabulary.texts.to_list()
    places = _places_by_spelling(names)
    if is_declared and not vocabulary.is_numeric and places.keys().isdisjoint(reading.labels):
        places = {str(place): place for place in range(len(names))}  # No column has a name, so they may have ids.
    columns: dict[int, str] = {}  # By place in the vocabulary.
    strangers = []
    for label, column in zip(reading.labels, reading.columns):
        place = places.get(label, places.get(label.casefold()))
        if place is not None and place not in columns:
            columns[place] = column
        elif label not in ignored:
            strangers.append(label)
    ignoring = {
        place
        for place, name in enumerate(names)
        if name in ignored or (not vocabulary.is_numeric and str(place) in ignored)
    }
    absent = [name for place, name in enumerate(names) if place not in columns and place not in ignoring]
    if strangers or absent:
        problems = [f"{verb} {listed(names)}" for verb, names in (("also has", strangers), ("lacks", absent)) if names]
        raise DataError(
            f"--{reading.role} must select the same labels as {'--vocabulary' if is_declared else 'the other side'}, "
            f"but it {' and '.join(problems)}. Rename the columns, or drop a label with --ignore-label."
        )
    kept = sorted(columns.keys() - ignoring)
    if not kept:
        raise DataError(f"--ignore-label leaves no column of --{reading.role}.")
    return replace(
        reading, columns=tuple(columns[place] for place in kept), labels=tuple(names[place] for place in kept)
    )


def _places_by_spelling(names: list[str]) -> dict[str, int]:
    """Each name's place; also in lower case, unless two names differ in case alone."""
    exact = {name: place for place, name in enumerate(names)}
    folded = Counter(name.casefold() for name in names)
    return {name.casefold(): place for name, place in exact.items() if folded[name.casefold()] == 1} | exact
