"""Text cells that hold a list: `a,b`, `["a", "b"]`, or what Python and NumPy print.

What a cell means depends on its column's style and on the cell alone, never on its neighbours.
"""

import ast
import json
import re
import warnings
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from mlbatch.arrays import Array, dictionary_of, offsets_of, to_arrow, to_numpy, to_polars, to_texts
from mlbatch.decode.faults import BadCell, first_true
from mlbatch.errors import quoted
from mlbatch.sources.paths import without_fence

SEPARATORS = ",;|"
BRACKETED = r"(?s)^\s*(?:\[.*\]|\{.*\}|\(.*,.*\)|\(\)|set\(\))\s*$"
_QUOTED = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
PAIRED = rf"^\s*(?:\[\s*[\[({{]|\{{\s*(?:{_QUOTED}|\d+)\s*:)"
_PRINTED = r"(?s)^\s*(?:(?:\w+\.)*(?:[tT]ensor|array))\((\[.*\])(?:,[^\[\]]*)?\)\s*$"
WRAPPED = rf"(?:{_PRINTED})|(?s:^[^`]*```(?:[a-zA-Z]\w*\s)?\s*[\[{{])"
_NUMPY_SCALAR = r"^np\.\w+\((.*)\)$"
_NUMPY_VALUE = r"(?:[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|-?inf|nan|True|False|\.\.\.)"
_NUMPY_VALUES = rf"^\s*{_NUMPY_VALUE}(?:\s+{_NUMPY_VALUE})+\s*$"


@dataclass(frozen=True)
class Cells:
    """How a column's cells are written."""

    bracketed: bool = False
    separator: str | None = None
    paired: bool = False  # Whether labels alternate with numbers: {"a": 0.9}, [("a", 0.9)] and the like.
    guessed: bool = False  # Whether the sample chose the style, so that each row must be proved to fit it.
    wrapped: bool = False  # Whether a list may stand in a code fence, or in `tensor(...)` or `array(...)`.
    is_lenient: bool = False  # Whether a cell that does not fit is unparsable, and no reason to plan again.


def unwrapped(cells: pl.Series) -> pl.Series:
    return without_fence(cells).str.replace(_PRINTED, "$1")


def split_cells(array: pa.Array, style: Cells, repeating: bool) -> tuple[Array, pa.Array]:
    """Offsets and clean entries. Labels are `repeating`, and are cleaned once each, as a dictionary; scores are not."""
    if style.bracketed:
        return _split_bracketed(_as_text(array), style.separator or ",", repeating)
    if style.separator is None:
        offsets, pieces = np.arange(len(array) + 1), array
    else:
        offsets, pieces = _flat(pc.split_pattern(_as_text(array), style.separator))
    if not repeating:
        return _without_empty_numbers(offsets, pieces)
    names, indices = dictionary_of(pieces)
    texts = to_texts(names)
    if not texts.str.contains(r"""[\s"\[{(,;|`]|^$""").any() and not pieces.null_count:
        return offsets, pa.DictionaryArray.from_arrays(to_arrow(indices), names, safe=False)
    texts = texts.str.strip_chars()
    problem = "the label {} has a line break. Is a quote left open? If each line is a label, give --separator '\\n'"
    refuse_line_breaks = partial(
        _refuse_entries, texts.str.contains(r"[\n\r]"), problem, texts=texts, indices=indices, offsets=offsets
    )
    if style.is_lenient:
        refuse_line_breaks()
    if style.guessed and texts.str.contains(r"^(?:[\[{(]|set\()|[,;|]|\(\[|```").any():
        _prove_plain(to_texts(array), style)
    refuse_line_breaks()
    return _without_blanks(offsets, texts.str.replace(r'^"([^"]*)"$', "$1"), indices)


def split_pairs(array: pa.Array) -> tuple[Array, pa.Array, pa.Array]:
    """Offsets, labels and numbers."""
    cells = to_texts(array)
    is_list = cells.str.contains(r"^\s*\[")
    score_first = rf"""["']score["']\s*:\s*([^,{{}}]+),\s*["']label["']\s*:\s*({_QUOTED}|[^,{{}}]+)"""
    unnamed = cells.str.replace_all(score_first, "$2, $1").str.replace_all(r"""["'](?:label|score)["']\s*:""", "")
    words = unnamed.zip_with(is_list, cells).str.replace_all(r"\bnp\.\w+\(", "(")
    words = words.str.extract_all(rf"{_QUOTED}|[^\s,:\[\]{{}}()]+")
    odd = (words.list.len() % 2 == 1) | ~(cells.str.contains(PAIRED) | (words.list.len() == 0))
    _refuse_cells(odd, cells, "found {}, where other cells hold pairs of a label and a score")
    offsets, pieces = _flat(words.to_arrow())
    firsts = np.arange(0, len(pieces), 2)  # Labels and numbers alternate, so a row has half as many pairs as pieces.
    names, indices = dictionary_of(pieces.take(to_arrow(firsts)))
    labels = _unquoted(to_polars(names), indices, offsets // 2)
    encoded = pa.DictionaryArray.from_arrays(to_arrow(indices), labels.to_arrow(), safe=False)
    return offsets // 2, encoded, pieces.take(to_arrow(firsts + 1))


def _as_text(array: pa.Array) -> pa.Array:
    return array if array.type == pa.string() else array.cast(pa.large_string())


def _flat(lists: pa.Array) -> tuple[Array, pa.Array]:
    return to_numpy(lists.offsets).astype(np.int64), lists.values


def _prove_plain(cells: pl.Series, style: Cells) -> None:
    others = "".join(mark for mark in SEPARATORS if mark != style.separator)
    problem = "found {}, which is not written like the other cells. Give --separator"
    _refuse_cells(cells.str.contains(BRACKETED) | cells.str.contains(WRAPPED), cells, problem)
    if style.is_lenient:
        _refuse_cells(
            cells.str.contains(f"[{others}]") & cells.str.strip_chars().str.contains(r"[\n\r]"), cells, problem
        )
    if (odd := cells.str.contains(f"[{others}]")).any():  # It is no policy's business: the separator is in doubt.
        raise BadCell(row := first_true(odd.to_numpy()), problem.format(quoted(cells[row])))


def _refuse_cells(marked: pl.Series, cells: pl.Series, problem: str) -> None:
    if marked.any():
        rows = np.flatnonzero(marked.to_numpy())
        raise BadCell(int(rows[0]), problem.format(quoted(cells[int(rows[0])])), unparsable=rows)


def _refuse_entries(marked: pl.Series, problem: str, *, texts: pl.Series, indices: Array, offsets: Array) -> None:
    """`marked` is for the distinct texts, some of which no entry may use."""
    if marked.any() and (entries := np.append(marked.to_numpy(), False)[indices]).any():
        rows = np.searchsorted(offsets, np.flatnonzero(entries), "right") - 1
        raise BadCell(int(rows[0]), problem.format(quoted(texts[int(indices[first_true(entries)])])), unparsable=rows)


def _without_blanks(offsets: Array, texts: pl.Series, indices: Array) -> tuple[Array, pa.Array]:
    filled = np.append((texts != "").fill_null(False).to_numpy(), False)  # The last is for nulls.
    if not (kept := filled[indices]).all():
        # A row now starts at the count of the entries that are kept before it.
        offsets, indices = offsets_of(kept)[offsets], indices[kept]
    return offsets, pa.DictionaryArray.from_arrays(to_arrow(indices), texts.to_arrow(), safe=False)


def _without_empty_numbers(offsets: Array, pieces: pa.Array) -> tuple[Array, pa.Array]:
    """An empty cell splits into one empty piece, and two spaces leave one between them."""
    pieces = _as_text(pieces)
    kept = (to_numpy(pc.binary_length(pieces)) > 0) & to_numpy(pieces.is_valid())
    return (offsets, pieces) if kept.all() else (offsets_of(kept)[offsets], pieces.filter(to_arrow(kept)))


def _split_bracketed(array: pa.Array, separator: str, repeating: bool) -> tuple[Array, pa.Array]:
    cells = to_texts(array).str.strip_chars()
    odd = ~((cells == "") | (cells.str.starts_with("[") & cells.str.ends_with("]")))
    if odd.any():
        problem = "found {} among cells that hold lists in brackets. Write every cell the same way"
        problem += ", or, if brackets belong to labels, give --separator"
        _refuse_cells(odd & ~cells.str.contains(BRACKETED), cells, problem)
        cells = cells.replace("set()", "")
    inner = cells.str.slice(1).str.head(-1)
    if separator == ",":  # Most often, the commas alone cut a cell into whole entries.
        offsets, pieces = _flat(pc.split_pattern(inner.to_arrow(), ","))
        if repeating:
            names, indices = dictionary_of(pieces)
            texts = to_polars(names).str.strip_chars()
            is_whole = texts.str.contains(rf"""(?s)^(?:{_QUOTED}|[^'"][^(]*|)$""") & ~texts.str.contains(_NUMPY_VALUES)
            if is_whole.all():
                return _without_blanks(offsets, _unquoted(texts, indices, offsets), indices)
        elif not to_polars(trimmed := pc.ascii_trim_whitespace(pieces)).str.contains(r"""[\s("']|^$|\.\.""").any():
            return offsets, trimmed
    offsets, pieces = _flat(_entries_of(inner, separator).to_arrow())
    names, indices = dictionary_of(pieces)
    return _without_blanks(offsets, _unquoted(to_polars(names).str.strip_chars(), indices, offsets), indices)


def _entries_of(inner: pl.Series, separator: str) -> pl.Series:
    """A quoted entry ends at its quote, and any other at a separator. NumPy's numbers end at a space."""
    spaced = inner.str.replace_all(r"\s+", ",").zip_with(inner.str.contains(_NUMPY_VALUES), inner)
    marks = "," + pl.escape_regex(separator.strip()) + (r"\s" if separator.isspace() else "")
    return spaced.str.extract_all(rf"np\.\w+\({_QUOTED}\)|{_QUOTED}|\.\.\.|[^\s{marks}][^{marks}]*")


def _unquoted(texts: pl.Series, indices: Array, offsets: Array) -> pl.Series:
    texts = texts.str.replace(_NUMPY_SCALAR, "$1")
    in_quotes = texts.str.contains(f"(?s)^{_QUOTED}$")
    nested = ~in_quotes & texts.str.contains(r"""[\[\]{}"\n\r]|^[:']|'$""")
    for marked, problem in (
        (texts == "...", "the list was cut short with {} when it was printed. Save it as JSON"),
        (texts.is_in(["null", "NULL", "None", "nan"]), "found {}, a null, inside a list. Remove it"),
        (nested, "found {} inside a list; a text cell must hold a flat list. Save it as JSON"),
    ):
        _refuse_entries(marked, problem, texts=texts, indices=indices, offsets=offsets)
    clean = texts.str.slice(1).str.head(-1).zip_with(in_quotes, texts)
    escaped = (in_quotes & texts.str.contains("\\", literal=True)).arg_true()
    return clean.scatter(escaped, [_unescaped(text) for text in texts[escaped]]) if len(escaped) else clean


def _unescaped(text: str) -> str:
    is_json = text[0] == '"' and not re.search(r"\\[xU']", text)
    try:
        with warnings.catch_warnings(action="ignore"):
            label = str(json.loads(text) if is_json else ast.literal_eval(text))
        label.encode()  # Half of a surrogate pair is no text.
        return label
    except (ValueError, SyntaxError):
        return text[1:-1]
