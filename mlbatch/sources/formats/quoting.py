"""Cuts CSV text into blocks of whole rows, and proves on the way that no quote swallows a row."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from mlbatch.errors import DataError, quoted
from mlbatch.kernels.quotes import scan_quotes
from mlbatch.settings import Quote
from mlbatch.sources.formats.streams import LONGEST_LINE


def quoting_advice(text: str) -> str:
    """For a row whose quotes went wrong."""
    if '\\"' in text:
        return 'If the file writes \\" for a quote, give --quote backslash; if quotes are plain text, --quote none'
    return "If quotes are plain text in this file, give --quote none"


@dataclass(frozen=True)
class Block:
    data: memoryview
    has_quoted_lines: bool  # Whether a cell may hold a line break.


@dataclass(frozen=True)
class RowCutter:
    file: str
    delimiter: str
    columns: int
    quote: Quote | None  # None where the user did not say.

    def blocks(self, source: pa.NativeFile, size: int) -> Iterator[Block]:
        text, doubtful, has_text_lines = bytearray(), None, False
        while True:
            more = source.read(max(size, len(text)))
            if not (more or text):
                break
            text = text + (more or b"\n")  # Not in place: the last block may still be a view of it.
            end, still_open, misplaced, like_rows, like_text = self._scan(text)
            if misplaced >= 0:
                raise self._stray(text, misplaced, "closes in the middle of a cell")
            if still_open >= 0 and (not more or len(text) > LONGEST_LINE):
                raise self._stray(text, still_open, "is never closed")
            if end < 0 and (not more or len(text) > LONGEST_LINE):
                raise DataError(f"{self.file} has a row with no end in {len(text):,} bytes. Check --input-format.")
            has_text_lines |= like_text >= 0
            if like_rows >= 0 and doubtful is None:
                doubtful = _excerpt(text, like_rows)
            if more and end == len(text) and text.endswith(b"\r"):
                continue  # Its line feed may come next, and would pass for a blank line.
            if end > 0:
                yield Block(memoryview(text)[:end], has_quoted_lines=max(like_rows, like_text) >= 0)
                text = text[end:]
        # Among many cells of prose, some have commas just like rows. One that has not shows that the writer quotes.
        is_prose = has_text_lines and self.delimiter != "\t"
        if doubtful is not None and not is_prose and self.quote is None:
            raise DataError(
                f"{self.file}: the cell that starts {doubtful} spans lines that could each be a row. If quotes are "
                "plain text in this file, give --quote none; if the line breaks belong to the cell, --quote double."
            )

    def _scan(self, text: bytearray) -> tuple[int, int, int, int, int]:
        escapes = self.quote is Quote.BACKSLASH
        if self.quote is Quote.NONE or not (escapes or b'"' in text):
            line_feed = text.rfind(b"\n")
            last = max(line_feed, text.rfind(b"\r", line_feed + 1))
            end = last + 1 if last >= 0 else -1
            return end, -1, -1, -1, -1  # With no quotes, there is none of the other places that `scan_quotes` finds.
        return scan_quotes(np.frombuffer(text, np.uint8), ord(self.delimiter), self.columns, escapes)

    def _stray(self, text: bytearray, start: int, problem: str) -> DataError:
        row = text[start : start + 1000].partition(b"\n")[0].decode(errors="replace")
        return DataError(
            f"{self.file}: the quote that starts {_excerpt(text, start)} {problem}. "
            f"{quoting_advice(row)}. Else close the quote left open."
        )


def _excerpt(text: bytearray, start: int) -> str:
    return quoted(text[start : start + 50].decode(errors="replace"))
