"""CSV and TSV rows whose last cell takes the rest of the line."""

import polars as pl
import pyarrow as pa

from mlbatch.errors import DataError, quoted
from mlbatch.settings import Quote
from mlbatch.sources.formats.quoting import Block


def ragged_rows(block: Block, delimiter: str, width: int, quote: Quote | None, file: str) -> pa.Table:
    if block.has_quoted_lines:
        raise DataError(
            f"{file} has a quoted cell of several lines, but with --ragged each line is a row. "
            "If quotes are plain text in this file, give --quote none."
        )
    text = bytes(block.data)
    lines = pl.read_lines(text.replace(b"\r", b"\n") if b"\r" in text else text)["line"]
    lines = lines.filter(lines.str.strip_chars(" \t\x1a") != "")
    if quote is Quote.NONE or b'"' not in text:
        *leading, rest = lines.str.splitn(delimiter, width).struct.unnest()
    else:
        *leading, rest = _quoted_cells(lines, delimiter, width, quote, file)
    _refuse(lines.filter(leading[-1].is_null()), file, f"has too few cells. Give it {width - 1} before its labels")
    cells = [*leading, rest.fill_null("").str.strip_chars_end(delimiter)]
    return pa.table({str(place): cell.rechunk().to_arrow().cast(pa.string()) for place, cell in enumerate(cells)})


def _quoted_cells(lines: pl.Series, delimiter: str, width: int, quote: Quote | None, file: str) -> list[pl.Series]:
    mark = pl.escape_regex(delimiter)
    inside, escaped = (r'(?:[^"\\]|\\.)*', r"\\(.)") if quote is Quote.BACKSLASH else (r'(?:[^"]|"")*', '"(")')
    # Each cell with the delimiter before it, so that an empty one is a match too.
    cells = (delimiter + lines).str.extract_all(rf'{mark}(?:"{inside}")?[^{mark}]*')
    cell = pl.element().str.strip_prefix(delimiter)
    unquoted = cell.str.replace(rf'^"({inside})"', "$1").str.replace_all(escaped, "$1")
    cells = cells.list.eval(pl.when(cell.str.starts_with('"')).then(unquoted).otherwise(cell))
    labels = cells.list.slice(width - 1).list.filter(pl.element() != "")
    is_unclear = (labels.list.len() > 1) & labels.list.eval(pl.element().str.contains(mark)).list.any()
    _refuse(lines.filter(is_unclear), file, f"has a {delimiter!r} both between its labels and in one. Rename that one")
    return [*(cells.list.get(place, null_on_oob=True) for place in range(width - 1)), labels.list.join(delimiter)]


def _refuse(lines: pl.Series, file: str, problem: str) -> None:
    if len(lines):
        raise DataError(f"{file}: the row {quoted(lines[0])} {problem}.")
