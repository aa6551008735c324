"""Text cells that hold a list: `a,b`, `["a", "b"]`, or what Python and NumPy print."""

import ast
import json
import re
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from mlbatch.arrays import Array, dictionary_of, offsets_of, to_arrow, to_numpy, to_polars, to_texts
from mlbatch.decode.faults import BadCell, Surprise, first_true
from mlbatch.errors import DataError, listed, quoted

_SEPARATORS = ",;|"
_BRACKETED = r"(?s)^\s*(?:\[.*\]|\{.*\}|\(.*,.*\)|\(\)|set\(\))\s*$"
_QUOTED = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
_PAIRED = rf"^\[\s*[\[({{]|^\{{\s*(?:{_QUOTED}|\d+)\s*:"
_NUMPY_SCALAR = r"^np\.\w+\((.*)\)$"


@dataclass(frozen=True)
class Cells:
    """How a column's cells are written."""

    column: str
    bracketed: bool = False
    separator: str | None = None
    paired: bool = False  # Whether labels alternate with numbers: {"a": 0.9}, [("a", 0.9)] and the like.
    guessed: bool = False  # Whether the sample chose the separator, so that a later row may contradict it.


def read_style(column: str, sample: pl.Series, separator: str | None, facts: frozenset[str]) -> Cells:
    filled = sample.drop_nulls().str.strip_chars()
    filled = filled.filter(filled != "")
    brackets = filled.str.contains(_BRACKETED)
    if f"brackets:{column}" in facts or (
        brackets.any() and (separator is None or (brackets.all() and separator != "none"))
    ):
        return Cells(column, bracketed=True, paired=bool(filled.str.contains(_PAIRED).any()))
    if separator is not None:
        return Cells(column, separator={"none": None, "\\t": "\t"}.get(separator, separator))
    found = [
        mark for mark in _SEPARATORS if f"{mark}:{column}" in facts or filled.str.contains(mark, literal=True).any()
    ]
    if len(found) > 1:
        raise DataError(f"Column {column!r} holds {listed(found)}. Say which stands between labels with --separator.")
    return Cells(column, separator=found[0] if found else None, guessed=True)


def split_cells(array: pa.Array, style: Cells, repeating: bool) -> tuple[Array, pa.Array]:
    """Offsets and clean entries. Labels are `repeating`, and are cleaned once each, as a dictionary; scores are not."""
    if style.bracketed:
        return _split_bracketed(_as_text(array), repeating)
    if style.separator is None:
        offsets, pieces = np.arange(len(array) + 1), array
    else:
        offsets, pieces = _flat(pc.split_pattern(_as_text(array), style.separator))
    if not repeating:
        return offsets, pieces
    names, indices = dictionary_of(pieces)
    texts = to_texts(names)
    if not texts.str.contains(r"""[\s"\[{,;|]|^$""").any() and not pieces.null_count:
        return offsets, pa.DictionaryArray.from_arrays(to_arrow(indices), names, safe=False)
    texts = texts.str.strip_chars()
    try:
        _check_plain(texts, indices, style)
    except BadCell as fault:
        raise fault.of_rows(offsets) from None
    return _without_blanks(offsets, texts.str.replace(r'^"([^"]*)"$', "$1"), indices)


def split_pairs(array: pa.Array) -> tuple[Array, pa.Array, pa.Array]:
    """Offsets, labels and numbers."""
    cells = to_texts(array)
    unnamed = cells.str.replace_all(r"""["'](?:label|score)["']\s*:""", "").zip_with(
        cells.str.contains(r"^\s*\["), cells
    )
    words = unnamed.str.replace_all(r"\bnp\.\w+\(", "(").str.extract_all(rf"{_QUOTED}|[^\s,:\[\]{{}}()]+")
    odd = (words.list.len() % 2 == 1) | ~(cells.str.contains(_BRACKETED) | (cells == ""))
    _refuse(odd, cells, np.arange(len(cells)), "found {}, where other cells hold pairs of a label and a score")
    offsets, pieces = _flat(words.to_arrow())
    firsts = np.arange(0, len(pieces), 2)
    names, indices = dictionary_of(pieces.take(to_arrow(firsts)))
    return *_cleaned(offsets // 2, to_polars(names), indices), pieces.take(to_arrow(firsts + 1))


def _as_text(array: pa.Array) -> pa.Array:
    return array if array.type == pa.string() else array.cast(pa.large_string())


def _flat(lists: pa.Array) -> tuple[Array, pa.Array]:
    return to_numpy(lists.offsets).astype(np.int64), lists.values


def _check_plain(texts: pl.Series, indices: Array, style: Cells) -> None:
    suspects = r"[\n\r\[{,;|]" if style.separator or not style.guessed else r"[\s\[{,;|]"
    if not texts.str.contains(suspects).any():
        return
    _refuse(texts.str.contains(r"[\n\r]"), texts, indices, "the label {} has a line break. Is a quote left open?")
    if not style.guessed:
        return
    for mark in _SEPARATORS:
        if texts.str.contains(mark, literal=True).any():
            raise Surprise(f"{mark}:{style.column}")
    if texts.str.contains(r"^[\[{]").any():
        raise Surprise(f"brackets:{style.column}")
    if style.separator is None:
        problem = "{} may be one label or several. Give --separator none, or --separator ' '"
        _refuse(texts.str.contains(r"\s"), texts, indices, problem)


def _refuse(marked: pl.Series, texts: pl.Series, indices: Array, problem: str) -> None:
    if marked.any() and (entries := np.append(marked.to_numpy(), False)[indices]).any():
        entry = first_true(entries)
        raise BadCell(entry, problem.format(quoted(texts[int(indices[entry])])))


def _without_blanks(offsets: Array, texts: pl.Series, indices: Array) -> tuple[Array, pa.Array]:
    filled = np.append((texts != "").fill_null(False).to_numpy(), False)
    if not (kept := filled[indices]).all():
        offsets, indices = offsets_of(kept)[offsets], indices[kept]
    return offsets, pa.DictionaryArray.from_arrays(to_arrow(indices), texts.to_arrow(), safe=False)


def _split_bracketed(array: pa.Array, repeating: bool) -> tuple[Array, pa.Array]:
    cells = to_texts(array).str.strip_chars()
    odd = ~((cells == "") | (cells.str.starts_with("[") & cells.str.ends_with("]")))
    if odd.any():
        odd &= ~cells.str.contains(_BRACKETED)
        problem = "found {} among cells that hold lists in brackets. If brackets belong to labels, give --separator"
        _refuse(odd, cells, np.arange(len(cells)), problem)
        cells = cells.replace("set()", "")
    inner = cells.str.slice(1).str.head(-1).to_arrow()
    offsets, pieces = _flat(pc.split_pattern(inner, ","))
    if not repeating:
        trimmed = pc.ascii_trim_whitespace(pieces)
        if not to_polars(trimmed).str.contains(r"[\s(]|^$|\.\.").any():
            return offsets, trimmed
    else:
        names, indices = dictionary_of(pieces)
        texts = to_polars(names).str.strip_chars()
        bare = r"""[^'"\s\[\]{}]*|[^'"\d.\-\s\[\]{}][^'"\[\]{}]*"""
        if texts.str.contains(rf"^(?:{_QUOTED}|{bare})$").all() and not texts.str.contains(r"^(?:True|False)\s").any():
            return _cleaned(offsets, texts, indices)
    # A comma inside quotes, or NumPy's spaces in place of commas: the slower way reads both.
    offsets, pieces = _flat(to_polars(inner).str.extract_all(rf"np\.\w+\({_QUOTED}\)|{_QUOTED}|[^\s,]+").to_arrow())
    names, indices = dictionary_of(pieces)
    return _cleaned(offsets, to_polars(names), indices)


def _cleaned(offsets: Array, texts: pl.Series, indices: Array) -> tuple[Array, pa.Array]:
    texts = texts.str.replace(_NUMPY_SCALAR, "$1")
    in_quotes = texts.str.contains(f"^{_QUOTED}$")
    try:
        _refuse(texts == "...", texts, indices, "the list was cut short with {} when it was printed. Save it as JSON")
        _refuse(texts.is_in(["null", "None", "nan"]), texts, indices, "found {}, a null, inside a list")
        nested = ~in_quotes & texts.str.contains(r"""[\[\]{}'"]|^:""")
        _refuse(nested, texts, indices, "found {} inside a list; a text cell must hold a flat list")
    except BadCell as fault:
        raise fault.of_rows(offsets) from None
    escaped = (in_quotes & texts.str.contains("\\", literal=True)).arg_true()
    whole = texts.str.replace(r"^(-?\d+)\.0?$", "$1")  # As Spark and NumPy print ids that are doubles.
    clean = texts.str.slice(1).str.head(-1).zip_with(in_quotes, whole)
    if len(escaped):
        clean = clean.scatter(escaped, [_unescaped(text) for text in texts[escaped]])
    return _without_blanks(offsets, clean, indices)


def _unescaped(text: str) -> str:
    try:
        return str(json.loads(text) if text[0] == '"' and not re.search(r"\\[xU']", text) else ast.literal_eval(text))
    except (ValueError, SyntaxError):
        return text[1:-1]
