"""CSV and TSV. Every cell is read as text; what it means is for the layouts to say."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from mlbatch.arrays import text_array, to_arrow, to_numpy
from mlbatch.errors import DataError
from mlbatch.sources.formats.header import Header, find_header
from mlbatch.sources.formats.streams import open_bytes, open_text
from mlbatch.sources.table import Description, File, Format, Partition, Wanted, is_index


@dataclass(frozen=True)
class DelimitedFormat(Format):
    delimiter: str
    given_names: tuple[str, ...]
    usual_names: tuple[str, ...]
    encoding: str
    is_text = True

    def describe(self, file: File) -> Description:
        header = self._header(file)
        notes = (f"{file.name}: passed over {header.title!r}, above the header.",) if header.title else ()
        return Description(_schema(header), notes=notes)

    def _header(self, file: File) -> Header:
        with open_text(file, self.encoding) as text:
            return find_header(text, file.name, self.delimiter, self.given_names, self.usual_names)

    def read(self, partition: Partition, wanted: Wanted) -> Iterator[pa.RecordBatch]:
        header = self._header(partition.file)
        if not header.names:
            return
        names = wanted.find(_schema(header), partition.file)
        if not header.has_rows:
            return
        places = {name: place for place, name in enumerate(header.names)}
        cells = {spelling for name, spelling in zip(wanted.names, names) if name in wanted.cells}
        # A row of empty cells is a spreadsheet's blank line, unless all the file holds is label sets.
        empty_rows_count = len(places) == 1 or all(name in cells or is_index(name) for name in places)
        for whole in self._batches(partition.file, header):
            batch = _without_rows_like(whole, header.cells) if header.cells else whole
            batch = batch if empty_rows_count else _without_rows_like(batch, [""] * len(header.names))
            _refuse_totals(batch, [places[name] for name in cells], partition.file)
            columns = zip(wanted.names, (batch.column(places[name]) for name in names))
            arrays = [
                part if name in wanted.numbers or name in wanted.cells else _trimmed(part) for name, part in columns
            ]
            yield pa.RecordBatch.from_arrays(arrays, names)

    def _batches(self, file: File, header: Header) -> Iterator[pa.RecordBatch]:
        """Skipping a line of spaces takes a callback, and PyArrow can abort at exit if it still holds one.

        So the callback is given only to a file that turns out to need it.
        """
        blanks, done = " \t\x1a" + header.delimiter, 0
        try:
            with open_bytes(file) as source:
                for batch in self._reader(source, header, None):
                    done += 1
                    yield batch
        except pa.ArrowInvalid as error:
            if not re.search(rf"columns, got \d+: [{re.escape(blanks)}]*$", str(error)):
                raise
            with open_bytes(file) as source:
                reader = self._reader(source, header, lambda row: "error" if row.text.strip(blanks) else "skip")
                yield from islice(reader, done, None)

    def _reader(self, source: pa.NativeFile, header: Header, on_odd_row: Callable[[Any], str] | None) -> Any:
        names = [str(place) for place in range(len(header.names))]
        alone = len(names) == 1  # A blank line may then be an empty set or nothing, so it is read as a null.
        return csv.open_csv(
            source,
            csv.ReadOptions(
                use_threads=False,
                block_size=max(1 << 21, min(1024 * header.longest_line, 1 << 22), 4 * header.longest_line),
                skip_rows=header.lines,
                column_names=names,
                encoding=self.encoding,
            ),
            csv.ParseOptions(
                delimiter=header.delimiter,
                newlines_in_values=True,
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


def _refuse_totals(batch: pa.RecordBatch, label_columns: list[int], file: File) -> None:
    """A spreadsheet's last row of sums would pass for a row with no labels."""
    if batch.num_rows and label_columns and not any(batch.column(place)[-1].as_py() for place in label_columns):
        first = batch.column(0)[-1].as_py() or ""
        if first.strip(" :").lower() in ("total", "totals", "grand total", "sum"):
            raise DataError(f"{file.name} has a row of totals, starting with {first!r}. Remove it.")


def _schema(header: Header) -> pa.Schema:
    return pa.schema((name, pa.string()) for name in header.names)


def _without_rows_like(batch: pa.RecordBatch, cells: list[str]) -> pa.RecordBatch:
    """Drops blank rows, and the repeated headers of files that were joined end to end."""
    alike = np.ones(batch.num_rows, bool)
    for place, cell in enumerate(cells):
        column = batch.column(place)
        alike &= to_numpy(pc.equal(column, text_array([cell]).cast(pa.string())[0]))
        if not alike.any() or len(cells) == 1:
            return batch
    return batch.filter(to_arrow(~alike))


def _trimmed(column: pa.Array) -> pa.Array:
    """Without surrounding spaces, and null where empty."""
    trimmed = pc.utf8_trim_whitespace(column)
    filled = pc.binary_length(trimmed).cast(pa.bool_())
    return trimmed if filled.false_count == 0 else pc.if_else(filled, trimmed, pa.nulls(len(trimmed), trimmed.type))
