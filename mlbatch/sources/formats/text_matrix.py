"""A matrix as text: a row on each line, with spaces between its numbers, as `np.savetxt` writes it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa

from mlbatch.arrays import Array
from mlbatch.sources.boundary import Trust
from mlbatch.sources.formats.matrices import describe_matrix, matrix_column
from mlbatch.sources.formats.streams import line_blocks, numbered_lines, refuse_lines
from mlbatch.sources.formats.words import Words
from mlbatch.sources.projection import Projection
from mlbatch.sources.table import Description, File, Format, Partition

_MOST_COLUMNS = 1000  # Past this, what a CSV reader spends on each column outweighs its speed.


@dataclass(frozen=True)
class TextMatrixFormat(Format):
    is_truth: bool
    wants_scores: bool
    encoding: str
    trust = Trust.ALL

    def describe(self, file: File) -> Description:
        if not (width := self._width(file)):
            return Description(pa.schema([]))
        return describe_matrix(np.dtype(np.float64), width, self.is_truth, self.wants_scores)

    def read(self, partition: Partition, projection: Projection) -> Iterator[pa.RecordBatch]:
        file, width, number = partition.file, self._width(partition.file), 1
        for block in line_blocks(file, self.encoding) if width else ():
            matrix = _plain_matrix(block, width)
            if matrix is None:
                lines = pl.read_lines(block).with_row_index("number", number)
                matrix = _loose_matrix(lines, width, file)
                number += len(lines)
            else:
                number += len(matrix)
            yield pa.RecordBatch.from_arrays([matrix_column(matrix)], projection.names)

    def _width(self, file: File) -> int:
        """Of the first row, or 0 if there is none."""
        for lines in numbered_lines(file, self.encoding, 1 << 16):
            if (counts := _words(lines).counts).any():
                return int(counts[counts > 0][0])
        return 0


def _plain_matrix(block: bytes, width: int) -> Array | None:
    """The quick way, for lines that hold nothing but numbers with one space between them."""
    if width <= _MOST_COLUMNS:
        with suppress(pl.exceptions.PolarsError):
            schema = dict.fromkeys(map(str, range(width)), pl.Float64)
            frame = pl.read_csv(block, has_header=False, separator=" ", quote_char=None, schema=schema)
            if not any(frame.null_count().row(0)):
                return frame.to_numpy(order="c")
    return None


def _loose_matrix(lines: pl.DataFrame, width: int, file: File) -> Array:
    """With any spaces, comments and blank lines, as `np.loadtxt` takes them."""
    words, expected = _words(lines), f"{width:,} numbers with spaces between them"
    refuse_lines(lines.filter((words.counts != width) & (words.counts > 0)), file, expected)
    return words.numbers(lines, file, expected).reshape(-1, width)


def _words(lines: pl.DataFrame) -> Words:
    return Words.of(lines["line"].str.replace("#.*", ""))
