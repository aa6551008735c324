"""Settles the run's labels from what is declared and from each column's reading."""

import unicodedata
from dataclasses import replace

import polars as pl

from mlbatch.decode.codes import Codebook
from mlbatch.decode.decoders import vector_advice
from mlbatch.decode.reading import LabelKind, Layout, Reading, Role
from mlbatch.decode.respelling import Respelling
from mlbatch.decode.vocabulary import Vocabulary, are_whole
from mlbatch.errors import DataError, UsageError, listed
from mlbatch.infer.draft import Draft
from mlbatch.infer.wide import in_code_order
from mlbatch.settings import MOST_LABELS, Outside, Settings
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


def settle_labels(
    drafts: list[Draft], declared: Vocabulary | None, respelling: Respelling | None, settings: Settings
) -> Codebook:
    """Brings the drafts' readings into line with each other."""
    readings = [reading for draft in drafts for reading in draft.readings]
    vocabulary = declared or _implied_vocabulary(readings, is_respelt=respelling is not None)
    codebook = _codebook(readings, vocabulary, respelling, settings)

    def settled(reading: Reading) -> Reading:
        if reading.lists_labels:
            kind = _label_kind(reading, declared, codebook)
            return replace(reading, label_kind=kind, lists_negatives=reading.lists_negatives and vocabulary is None)
        assert vocabulary is not None
        if reading.layout is Layout.WIDE:
            return in_code_order(reading, codebook, is_declared=declared is not None)
        _check_dense(reading, vocabulary, is_declared=declared is not None)
        return replace(reading, width=vocabulary.size)

    for draft in drafts:
        draft.readings = [settled(reading) for reading in draft.readings]
    return codebook


def _codebook(
    readings: list[Reading], vocabulary: Vocabulary | None, respelling: Respelling | None, settings: Settings
) -> Codebook:
    if vocabulary is None and settings.outside_vocabulary is not Outside.ERROR:
        raise UsageError("--outside-vocabulary needs the labels to be declared. Give --vocabulary or --num-labels.")
    if vocabulary is not None and respelling is not None:
        labels = respelling.applied_to(vocabulary.texts.filter(~vocabulary.texts.is_in(settings.ignore_label)))
        if (labels == "").all():
            raise DataError("--relabel and --label-map leave none of the labels.")
        numeric = are_whole(labels.filter(labels != ""))
    elif vocabulary is not None:
        numeric = vocabulary.is_numeric
    else:
        are_ids = not any(reading.label_kind is LabelKind.NAMES for reading in readings)
        numeric = are_ids and (respelling is None or respelling.keeps_ids)
    return Codebook(
        vocabulary,
        numeric=numeric,
        direct=numeric and not (vocabulary or respelling or any(reading.large_ids for reading in readings)),
        ignored=settings.ignore_label,
        respelling=respelling,
        outside=settings.outside_vocabulary,
    )


def _label_kind(reading: Reading, declared: Vocabulary | None, codebook: Codebook) -> LabelKind:
    named = not codebook.numeric
    if codebook.respelling is not None:  # Ids may be respelt as names, and names as ids.
        indexes_names = declared is not None and not declared.is_numeric and reading.label_kind is LabelKind.IDS
        is_text = reading.from_text and not indexes_names and named
        return LabelKind.NAMES if is_text else reading.label_kind or LabelKind.IDS
    if codebook.outside is not Outside.ERROR and reading.role is not Role.TRUTH and not named:
        return LabelKind.IDS  # Any word among them is made up.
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


def _implied_vocabulary(readings: list[Reading], *, is_respelt: bool) -> Vocabulary | None:
    for reading in readings:
        if reading.layout is Layout.WIDE:
            numeric = are_whole(pl.Series(reading.labels))
            return replace(
                _vocabulary_of(sorted(set(reading.labels), key=int if numeric else str)), has_no_order=is_respelt
            )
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
