"""Lines of text, cut at their spaces and tabs."""

from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa

from mlbatch.arrays import Array, offsets_of, to_arrow, to_polars
from mlbatch.kernels.words import split_words
from mlbatch.sources.formats.streams import refuse_lines
from mlbatch.sources.table import File

SPACES = b" \t\v\f"


@dataclass(frozen=True)
class Words:
    offsets: Array  # Of each line's first word.
    texts: pa.Array

    @classmethod
    def of(cls, lines: pl.Series, gaps: bytes = SPACES) -> "Words":
        _, ends, text = lines.rechunk().to_arrow().cast(pa.large_string()).buffers()
        data, line_ends = np.frombuffer(text or b"", np.uint8), np.frombuffer(ends, np.int64, len(lines) + 1)
        letters, offsets = np.empty_like(data), np.empty_like(line_ends)
        word_ends = np.empty((len(data) + len(lines)) // 2 + 1, np.int64)  # A gap or a line's end follows each word.
        split_words(data, line_ends, np.isin(np.arange(256), list(gaps)), letters, word_ends, offsets)
        return cls(
            offsets, pa.LargeStringArray.from_buffers(offsets[-1], pa.py_buffer(word_ends), pa.py_buffer(letters))
        )

    @property
    def counts(self) -> Array:
        return np.diff(self.offsets)

    def keep(self, kept: Array) -> "Words":
        return self if kept.all() else Words(offsets_of(kept)[self.offsets], self.texts.filter(to_arrow(kept)))

    def line_of_first(self, marked: Array) -> int:
        return int(np.searchsorted(self.offsets, marked.argmax(), side="right")) - 1

    def numbers(self, lines: pl.DataFrame, file: File, expected: str) -> Array:
        numbers = to_polars(self.texts).cast(pl.Float64, strict=False)
        if numbers.null_count():
            refuse_lines(lines[self.line_of_first(numbers.is_null().to_numpy())], file, expected)
        return numbers.to_numpy()
