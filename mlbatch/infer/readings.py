"""Decides, from a sample, how a column is to be read."""

import re
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
import pyarrow as pa

from mlbatch.arrays import is_text, offsets_of, plain, to_numpy, to_polars
from mlbatch.decode.cells import Cells, read_style
from mlbatch.decode.codes import DIRECT_IDS, WHOLE_DOUBLE, WHOLE_NUMBER
from mlbatch.decode.entries import Entries, entries_of, is_list, stacked
from mlbatch.decode.faults import Surprise
from mlbatch.decode.numbers import as_numbers, parsed_loosely
from mlbatch.decode.reading import Reading, looks_multihot
from mlbatch.errors import DataError
from mlbatch.infer.columns import Selection
from mlbatch.infer.sample import Sample, sample_of
from mlbatch.sources.table import Table


@dataclass(frozen=True)
class Evidence:
    """What is known beside the sample."""

    layout: str | None
    separator: str | None
    ignored: tuple[str, ...]
    declared_size: int | None
    declared_names: frozenset[str]  # Empty where they are all numbers.
    facts: frozenset[str]


def is_scalar(sample: Sample, column: str) -> bool:
    """Whether each row has one label here, not a list in any form."""
    return not _is_nested(sample, column) and not _texts(sample, column).str.contains(r"^\s*[\[{]|[,;|]").any()


def is_one_number(sample: Sample, column: str) -> bool:
    texts = _texts(sample, column).drop_nulls().head(200)
    return not _is_nested(sample, column) and 2 * parsed_loosely(texts).null_count() <= len(texts)


def holds_fractions(table: Table, column: str) -> bool:
    """Whether the lists hold numbers that can be neither ids nor multi-hot, and so must be scores."""
    if not re.search("<.*(float|double)", str(next(f.type for f in table.description.schema if f.name == column))):
        return False
    parts = sample_of(table, [column]).each(column, lambda chunk: entries_of(chunk.column(column)))
    arrays = [part.items if part.paired is None else part.paired for part in parts]
    return any((np.modf(to_numpy(array))[0] != 0).any() for array in arrays if pa.types.is_floating(array.type))


def _is_nested(sample: Sample, column: str) -> bool:
    return any(pa.types.is_nested(getattr(kind, "storage_type", kind)) for kind in sample.types(column))


def _texts(sample: Sample, column: str) -> pl.Series:
    texts = [to_polars(array.cast(pa.large_string())) for array in sample.arrays(column) if is_text(array.type)]
    return pl.concat(texts) if texts else pl.Series([], dtype=pl.String)


def _style(sample: Sample, column: str, evidence: Evidence, one_label: bool = False) -> Cells:
    if one_label and evidence.separator is None:
        return Cells(column)
    return read_style(column, _texts(sample, column), evidence.separator, evidence.facts)


def read_wide(role: str, selection: Selection, sample: Sample) -> tuple[Reading, list[str]]:
    """The reading, and the text columns that a pattern passed over."""
    skipped = [name for name in selection.columns if selection.pattern and not _holds_numbers(sample, name)]
    texts = set(skipped)
    kept = sorted((label, name) for label, name in zip(selection.labels, selection.columns) if name not in texts)
    if not kept:
        raise DataError(f"--{role} {selection.pattern!r} matches only text columns in {sample.table.name}.")
    labels, columns = zip(*kept)
    score_type = _score_type([stacked([sample.chunks[0].column(name)[:0] for name in columns])])
    return Reading(
        role, "wide", columns, labels=labels, width=len(labels), score_type=score_type, complete=True
    ), skipped


def _holds_numbers(sample: Sample, column: str) -> bool:
    kind = sample.chunks[0].column(column).type
    if not is_text(kind):
        return not pa.types.is_nested(kind) and not pa.types.is_temporal(kind) and not hasattr(kind, "storage_type")
    return is_one_number(sample, column)


def _score_type(arrays: list[pa.Array]) -> str:
    floats = [kind for array in arrays if pa.types.is_floating(kind := plain(array).type)]
    return f"float{floats[0].bit_width}" if floats else "float64"


def read_sets(role: str, column: str, sample: Sample, evidence: Evidence, long: bool) -> Reading:
    cells = _style(sample, column, evidence, one_label=long)
    reading = Reading(
        role,
        "set",
        (column,),
        cells=cells,
        long=long,
        scalar=not _is_nested(sample, column),
        as_told=evidence.layout is not None,
    )
    parts = _entries(sample, reading)
    if width := next((part.width for part in parts if part.width), None):
        return replace(reading, layout="multihot", width=width)
    reading = _with_label_kind(reading, parts, evidence)
    if any(part.paired is not None for part in parts) or long or evidence.layout == "set":
        return reading
    lengths = np.concatenate([part.lengths for part in parts])
    lengths = lengths[lengths > 0]
    items = _item_texts(parts)
    width = Counter(lengths.tolist()).most_common(1)[0][0] if len(lengths) else None
    booleans = len(items) > 0 and items.str.to_lowercase().is_in(["true", "false"]).all()
    if evidence.layout == "multihot" or (booleans and (cells.bracketed or not reading.from_text)):
        return replace(reading, layout="multihot", width=width)
    if not len(items) or (not booleans and reading.label_kind != "ids"):
        return reading
    values = parsed_loosely(items).fill_null(2).to_numpy()
    binary, padded = bool(np.isin(values, (0, 1, -1)).all()), "-1" in evidence.ignored and bool((values == -1).any())
    if looks_multihot(offsets_of(lengths), values) and not padded:
        return replace(reading, layout="multihot", width=width)
    fits = (
        (lengths == width).all()
        and evidence.declared_size in (None, width)
        and (width != 1 or evidence.declared_size == 1)
    )
    if not (binary and fits):
        return reading
    if not sample.thorough:
        return read_sets(role, column, sample_of(sample.table, [column], [column], thorough=True), evidence, long)
    raise DataError(
        f"{sample.table.name}, column {column!r}: lists like {values[:width].astype(int).tolist()} may be label ids "
        f"or multi-hot vectors. Give --{role}-layout set, or --{role}-layout multihot."
    )


def _entries(sample: Sample, reading: Reading) -> list[Entries]:
    try:
        return sample.each(reading.columns[0], reading.entries)
    except Surprise as surprise:  # The sample is all that the style was read from, so this cannot recur.
        raise DataError(f"Cannot tell how column {reading.columns[0]!r} lists labels. Give --separator.") from surprise


def _item_texts(parts: list[Entries]) -> pl.Series:
    texts = [to_polars(plain(part.items).cast(pa.large_string())) for part in parts if len(part.items)]
    return pl.concat(texts) if texts else pl.Series([], dtype=pl.String)


def _with_label_kind(reading: Reading, parts: list[Entries], evidence: Evidence) -> Reading:
    items = _item_texts(parts).unique()
    items = items.filter(~items.is_in(evidence.ignored))
    from_text = any(is_text(part.items.type) for part in parts)
    if f"names:{reading.label_column}" in evidence.facts:
        return replace(reading, label_kind="names", from_text=True)
    if not len(items):
        return reading
    if from_text:
        # In brackets, unquoted decimals are numbers in the wrong place, not names.
        if reading.cells and reading.cells.bracketed and items.str.contains(r"^-?\d*\.\d+(e-?\d+)?$|^[01]$").all():
            from_text = items.str.contains(WHOLE_NUMBER).all()
            if not from_text and len(items) > 2 and reading.role != "score":
                raise DataError(
                    f"Column {reading.columns[0]!r} holds lists of fractions. If they are scores, give --score."
                )
        are_ids = items.str.contains(WHOLE_NUMBER).all() or items.str.contains(WHOLE_DOUBLE).all()
        if not are_ids or not evidence.declared_names.isdisjoint(items):
            return replace(reading, label_kind="names", from_text=True)
    large = items.cast(pl.Float64, strict=False).fill_null(0).to_numpy().max() >= DIRECT_IDS
    return replace(reading, label_kind="ids", from_text=from_text, large_ids=bool(large))


def read_scores(column: str, partner: str | None, sample: Sample, evidence: Evidence) -> Reading:
    long = partner is not None and is_one_number(sample, column) and evidence.layout != "set"
    texts = _texts(sample, column)
    spaced = evidence.separator is None and not texts.str.contains(r"[\[,;|]").any()
    cells = None
    if len(texts) and not is_one_number(sample, column):
        cells = read_style(column, texts, " " if spaced else evidence.separator, frozenset())
    reading = Reading("score", "sparse", (column,), cells=cells, partner=partner, long=long)
    if partner:
        reading = replace(reading, partner_cells=_style(sample, partner, evidence, one_label=long))
    parts = _entries(sample, reading)
    reading = replace(
        reading, score_type=_score_type([part.items if part.paired is None else part.paired for part in parts])
    )
    lengths = np.concatenate([part.lengths if part.nulls is None else part.lengths[~part.nulls] for part in parts])
    if width := next((part.width for part in parts if part.width), None):
        return replace(reading, layout="dense", width=width, complete=True)
    if any(part.paired is not None for part in parts) or not lengths.any():
        complete = not long and lengths.any() and (lengths == _item_texts(parts).n_unique()).all()
        return replace(_with_label_kind(reading, parts, evidence), complete=bool(complete))
    width = Counter(lengths[lengths > 0].tolist()).most_common(1)[0][0]
    return replace(reading, layout="dense", width=width, complete=True)


def descends_beside(
    reading: Reading, sample: Sample, selections: dict[str, Selection], layout: str | None
) -> str | None:
    """A list column that these supposedly dense scores may be the top-k scores of."""
    if reading.layout != "dense" or layout == "multihot":
        return None
    taken = {name for role, selection in selections.items() if role != "pred" for name in selection.columns}
    for part in _entries(sample, reading):
        if part.paired is not None:
            return None
        numbers = parsed_loosely(to_polars(plain(part.items)).cast(pl.String)) if is_text(part.items.type) else None
        scores = as_numbers(part.items) if numbers is None else numbers.to_numpy()
        rising = scores[1:] > scores[:-1]
        rising[part.offsets[(part.offsets > 0) & (part.offsets <= len(rising))] - 1] = False
        if rising.any():
            return None
    for field in sample.table.description.schema:
        if field.name not in taken and (is_list(field.type) or is_text(field.type)) and (reading.width or 0) > 1:
            pair = sample_of(sample.table, [reading.columns[0], field.name], [field.name])
            try:
                style = read_style(field.name, _texts(pair, field.name), None, frozenset())
                parts = _entries(pair, replace(reading, partner=field.name, partner_cells=style))
                if sum(len(part.lengths) for part in parts) == sum(chunk.rows for chunk in pair.chunks):
                    return str(field.name)
            except DataError:
                continue
    return None
