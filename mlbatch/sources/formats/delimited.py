"""CSV and TSV. Every cell is read as text; what it means is for the layouts to say."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from mlbatch.arrays import text_array, to_arrow, to_numpy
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
        with open_bytes(partition.file) as source:
            for whole in self._reader(source, header):
                batch = _without_rows_like(whole, header.cells) if header.cells else whole
                batch = batch if empty_rows_count else _without_rows_like(batch, [""] * len(header.names))
                columns = [batch.column(places[name]) for name in names]
                yield pa.RecordBatch.from_arrays(
                    [
                        column if name in wanted.numbers or name in wanted.cells else _trimmed(column)
                        for name, column in zip(wanted.names, columns)
                    ],
                    names,
                )

    def _reader(self, source: pa.NativeFile, header: Header) -> csv.CSVStreamingReader:
        names = [str(place) for place in range(len(header.names))]
        alone = len(names) == 1  # A blank line may then be an empty set or nothing, so it is read as a null.
        return csv.open_csv(
            source,
            csv.ReadOptions(
                use_threads=False,
                block_size=max(1 << 20, min(1024 * header.longest_line, 1 << 23), 4 * header.longest_line),
                skip_rows=header.lines,
                column_names=names,
                encoding=self.encoding,
            ),
            csv.ParseOptions(
                delimiter=header.delimiter,
                newlines_in_values=True,
                ignore_empty_lines=not alone,
                invalid_row_handler=lambda row: "error" if row.text.strip(" \t\x1a" + header.delimiter) else "skip",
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
