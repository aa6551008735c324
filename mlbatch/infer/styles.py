"""What sets and scores share: how a column's text cells are written, and whether its labels are ids or names.

Each decision asks whether any sampled row, or every one, has some trait. So more rows can overturn it only one way,
and the decoders need only notice the first row that would.
"""

from dataclasses import dataclass, replace

import polars as pl
import pyarrow as pa

from mlbatch.arrays import is_text, normalised, plain, to_polars
from mlbatch.decode.cells import BRACKETED, PAIRED, SEPARATORS, Cells, unwrapped
from mlbatch.decode.codes import DIRECT_IDS
from mlbatch.decode.entries import Entries
from mlbatch.decode.numbers import parsed_loosely
from mlbatch.decode.reading import LabelKind, Reading
from mlbatch.decode.vocabulary import Vocabulary, text_ids
from mlbatch.errors import DataError, listed
from mlbatch.infer.sample import Sample
from mlbatch.settings import LayoutOption

FEW_CELLS = 0.1  # Of a column whose cells may be unparsable: the share of lists in brackets that can pass for slips.
_NAMED_SEPARATORS = {"none": None, "\\t": "\t", "\\n": "\n"}


@dataclass(frozen=True)
class Given:
    """What the options or the format say about a column."""

    layout: LayoutOption | None = None
    separator: str | None = None
    is_lenient: bool = False
    ignored: tuple[str, ...] = ()
    vocabulary: Vocabulary | None = None


def cell_style(sample: Sample, column: str, separator: str | None, *, is_lenient: bool = False) -> Cells | None:
    """Any cell in brackets makes a column one of lists. Where cells may be unparsable, it takes more."""
    if not sample.is_text(column):
        return None

    def is_usual(marked: pl.Series, share: float = 0.5) -> bool:
        return bool(marked.sum() > share * len(marked) if is_lenient else marked.any())

    as_written = sample.texts(column)
    cells = unwrapped(as_written)
    brackets = cells.str.contains(BRACKETED)
    mark = _NAMED_SEPARATORS.get(separator, separator) if separator else None
    if is_usual(brackets, FEW_CELLS) and (separator is None or ((is_lenient or brackets.all()) and mark is not None)):
        return Cells(
            bracketed=True,
            separator=mark,
            paired=is_usual(cells.filter(brackets | (not is_lenient)).str.contains(PAIRED)),
            guessed=separator is None,
            wrapped=is_lenient or not cells.equals(as_written),
            is_lenient=is_lenient,
        )
    if separator is not None:
        return Cells(separator=mark, is_lenient=is_lenient)
    cells = cells.filter(~brackets & ~cells.str.contains(r"[\n\r]")) if is_lenient else cells
    found = [mark for mark in SEPARATORS if cells.str.contains(mark, literal=True).any()]
    if len(found) > 1:
        raise DataError(f"Column {column!r} holds {listed(found)}. Say which stands between labels with --separator.")
    return Cells(separator=found[0] if found else None, guessed=True, is_lenient=is_lenient)


def one_label_style(sample: Sample, column: str, separator: str | None) -> Cells | None:
    """In a long table, a comma belongs to its label unless --separator says otherwise."""
    return Cells() if separator is None and sample.is_text(column) else cell_style(sample, column, separator)


def holds_one_label(sample: Sample, column: str) -> bool:
    texts = sample.texts(column)
    return not sample.is_nested(column) and not (texts.str.contains(BRACKETED) | texts.str.contains("[,;|]")).any()


def holds_one_number(sample: Sample, column: str) -> bool:
    texts = sample.texts(column)
    return not sample.is_nested(column) and 2 * parsed_loosely(texts).null_count() <= len(texts)


def sampled_entries(sample: Sample, reading: Reading) -> list[Entries]:
    parts, faults = sample.each(reading.columns[0], reading.entries)
    if faults and not parts:
        raise faults[0]
    return parts


def item_texts(parts: list[Entries]) -> pl.Series:
    texts = [to_polars(plain(part.items).cast(pa.large_string())) for part in parts if len(part.items)]
    return pl.concat([pl.Series([], dtype=pl.String), *texts])


def distinct_labels(parts: list[Entries], given: Given) -> pl.Series:
    labels = normalised(item_texts(parts).unique()).unique()
    return labels.filter(~labels.is_in(["", *given.ignored]))


def with_label_kind(reading: Reading, parts: list[Entries], given: Given) -> Reading:
    labels = distinct_labels(parts, given)
    from_text = any(is_text(part.items.type) for part in parts)
    if not len(labels):
        return replace(reading, from_text=from_text)
    ids = text_ids(labels) if from_text else labels.cast(pl.Float64, strict=False)
    declared = given.vocabulary.names if given.vocabulary and not given.vocabulary.is_numeric else ()
    if from_text and (ids.has_nulls() or not set(declared).isdisjoint(labels)):
        return replace(reading, label_kind=LabelKind.NAMES, from_text=True)
    return replace(reading, label_kind=LabelKind.IDS, from_text=from_text, large_ids=bool((ids >= DIRECT_IDS).any()))


def score_type(arrays: list[pa.Array]) -> str:
    floats = [kind for array in arrays if pa.types.is_floating(kind := plain(array).type)]
    return f"float{floats[0].bit_width}" if floats else "float64"
