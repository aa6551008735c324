"""CSV and TSV. Every cell is read as text; what it means is for `infer` to say."""

import io
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from mlbatch.arrays import text_array, to_arrow, to_numpy
from mlbatch.errors import DataError, listed, quoted
from mlbatch.settings import Quote
from mlbatch.sources.boundary import Trust
from mlbatch.sources.formats.header import BOM, Header, HeaderFinder
from mlbatch.sources.formats.quoting import Block, RowCutter, quoting_advice
from mlbatch.sources.formats.ragged import ragged_rows
from mlbatch.sources.formats.streams import open_as_utf8
from mlbatch.sources.projection import Projection, is_index
from mlbatch.sources.table import Description, File, Format, Partition


@dataclass(frozen=True)
class DelimitedFormat(Format):
    finder: HeaderFinder
    encoding: str
    is_text = True
    trust = Trust.ALL

    def describe(self, file: File) -> Description:
        header = self._header(file)
        notes = (f"{file.name}: passed over {header.title!r}, above the header.",) if header.title else ()
        implied = {"separator": header.delimiter} if self._is_ragged(header) else {}
        return Description(_schema(header), implied, notes=notes)

    def _is_ragged(self, header: Header) -> bool:
        """A single column takes the whole line in any case."""
        return self.finder.is_ragged and len(header.names) > 1

    def _open(self, file: File) -> AbstractContextManager[pa.NativeFile]:
        return open_as_utf8(file, self.encoding)

    def _header(self, file: File) -> Header:
        with self._open(file) as source:
            return self.finder.find(io.TextIOWrapper(source, "utf-8", newline=""), file.name)

    def read(self, partition: Partition, projection: Projection) -> Iterator[pa.RecordBatch]:
        file, header = partition.file, self._header(partition.file)
        if not header.names:
            return
        spellings = projection.find(_schema(header), file.name)
        places = {name: header.names.index(spelling) for name, spelling in spellings.items()}
        label_places = [place for name, place in places.items() if name in projection.cells]
        # A row of empty cells is a spreadsheet's blank line, unless all the file holds is label sets.
        empty_rows_count = len(header.names) == 1 or all(
            place in label_places or is_index(name) for place, name in enumerate(header.names)
        )
        untrimmed = projection.cells | projection.numbers
        for whole in self._batches(file, header):
            batch = _without_repeated_headers(whole, header, file)
            batch = batch if empty_rows_count else _without_empty_rows(batch)
            _refuse_totals(batch, label_places, file)
            columns = {name: batch.column(place) for name, place in places.items()}
            columns = {name: column if name in untrimmed else _trimmed(column) for name, column in columns.items()}
            yield projection.batch_of(columns, batch.num_rows)

    def _batches(self, file: File, header: Header) -> Iterator[pa.RecordBatch]:
        cutter = RowCutter(file.name, header.delimiter, len(header.names), self.finder.quote)
        with self._open(file) as source:
            source.read(header.size)
            for block in cutter.blocks(source, max(1 << 21, min(1024 * header.longest_line, 1 << 22))):
                yield from self._rows(block, header, file).to_batches()

    def _rows(self, block: Block, header: Header, file: File) -> pa.Table:
        if self._is_ragged(header):
            return ragged_rows(block, header.delimiter, len(header.names), self.finder.quote, file.name)
        try:
            return self._parsed(block, header, None)
        except pa.ArrowInvalid:
            return self._parsed_with_care(block, header, file)

    def _parsed_with_care(self, block: Block, header: Header, file: File) -> pa.Table:
        """Passes over lines of spaces, and names any other row of the wrong length."""
        odd_rows: list[Any] = []

        def on_odd_row(row: Any) -> str:
            if row.text.strip(" \t\x1a" + header.delimiter) and not odd_rows:
                odd_rows.append(row)
            return "skip"

        bytes(block.data).decode()  # PyArrow can hand over only rows that are UTF-8.
        rows = self._parsed(block, header, on_odd_row)
        for row in odd_rows:
            advice = (
                f"{quoting_advice(row.text)}. Else quote"
                if '"' in row.text
                else "Give each row all its cells, and quote"
            )
            is_long = row.actual_columns > row.expected_columns
            raise DataError(
                f"{file.name}: Expected {row.expected_columns} columns, got {row.actual_columns}, in the row "
                f"{quoted(row.text)}. {advice} each cell that holds a {header.delimiter!r}."
                + (" If labels run on to the end of each line, give --ragged." if is_long else "")
            )
        return rows

    def _parsed(self, block: Block, header: Header, on_odd_row: Callable[[Any], str] | None) -> pa.Table:
        names = [str(place) for place in range(len(header.names))]
        alone = len(names) == 1  # A blank line may then be an empty set or nothing, so it is read as a null.
        quote = self.finder.quote
        return csv.read_csv(
            pa.BufferReader(block.data),
            csv.ReadOptions(use_threads=False, block_size=len(block.data) + 1, column_names=names),
            csv.ParseOptions(
                delimiter=header.delimiter,
                quote_char=False if quote is Quote.NONE else '"',
                escape_char="\\" if quote is Quote.BACKSLASH else False,
                newlines_in_values=block.has_quoted_lines or quote is Quote.BACKSLASH,
                ignore_empty_lines=not alone,
                invalid_row_handler=on_odd_row,
            ),
            csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=alone,
                quoted_strings_can_be_null=False,
            ),
        )


def _schema(header: Header) -> pa.Schema:
    return pa.schema((name, pa.string()) for name in header.names)


def _without_repeated_headers(batch: pa.RecordBatch, header: Header, file: File) -> pa.RecordBatch:
    """Files that were joined end to end bring their headers, and their byte-order marks."""
    names = [_bare(cell) for cell in header.cells]
    cased = {spell(cell) for cell in header.cells for spell in (str, str.strip, str.lower, str.upper, str.title)}
    spellings = [form.format(name) for name in cased for form in ("{}", BOM + "{}", BOM + '"{}"')]
    could_be = np.ones(batch.num_rows, bool)
    for place, column in enumerate(batch.columns[:4]):
        could_be &= to_numpy(pc.is_in(pc.utf8_trim_whitespace(column) if place else column, text_array(spellings)))
        if not could_be.any():
            return batch
    suspects = np.flatnonzero(could_be)
    rows = zip(*(column.to_pylist() for column in batch.take(to_arrow(suspects)).columns))
    kept = np.ones(batch.num_rows, bool)
    for number, row in zip(suspects, rows):
        cells = [_bare(cell or "") for cell in row]
        if cells == names and (len(names) > 1 or row[0].startswith(BOM)):
            kept[number] = False
        elif sorted(cells) == sorted(names) and not all(name.isdigit() for name in names):
            raise DataError(
                f"{file.name} has the row {listed(row)}, which looks like the header of another file. "
                "Keep the files apart, in one folder; or, if it is data, rename the columns."
            )
    return batch.filter(to_arrow(kept))


def _bare(cell: str) -> str:
    return cell.strip(BOM + ' "').casefold()


def _without_empty_rows(batch: pa.RecordBatch) -> pa.RecordBatch:
    empty = np.ones(batch.num_rows, bool)
    for column in batch.columns:
        empty &= to_numpy(pc.binary_length(column)) == 0
        if not empty.any():
            return batch
    return batch.filter(to_arrow(~empty))


def _refuse_totals(batch: pa.RecordBatch, label_columns: list[int], file: File) -> None:
    """A spreadsheet's row of sums would pass for a row with no labels."""
    if not label_columns or 0 in label_columns:
        return
    unlabelled = np.logical_and.reduce([to_numpy(pc.binary_length(batch.column(at))) == 0 for at in label_columns])
    firsts = pc.utf8_lower(pc.utf8_trim(batch.column(0).filter(to_arrow(unlabelled)), " :"))
    totals = firsts.filter(pc.is_in(firsts, text_array(["total", "totals", "grand total", "sum"])))
    if len(totals):
        raise DataError(f"{file.name} has a row of totals, starting with {totals[0].as_py()!r}. Remove it.")


def _trimmed(column: pa.Array) -> pa.Array:
    """Without surrounding spaces, and null where empty."""
    trimmed = pc.utf8_trim_whitespace(column)
    filled = pc.binary_length(trimmed).cast(pa.bool_())
    return trimmed if filled.false_count == 0 else pc.if_else(filled, trimmed, pa.nulls(len(trimmed), trimmed.type))
