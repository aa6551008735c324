"""ARFF, dense or sparse, as a wide table."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from mlbatch.arrays import Array, text_array, to_arrow, to_numpy, to_polars
from mlbatch.batch import order_by_group
from mlbatch.sources.boundary import Trust
from mlbatch.sources.formats.arff_header import QUOTED, ArffHeader, Attribute, Kind, label_attributes, read_header
from mlbatch.sources.formats.streams import numbered_lines, refuse_lines
from mlbatch.sources.formats.words import SPACES, Words
from mlbatch.sources.projection import Projection
from mlbatch.sources.table import Description, File, Format, Partition

_TYPES = {Kind.BINARY: pa.int8(), Kind.NUMBER: pa.float64(), Kind.TEXT: pa.large_string()}
_QUOTE = "\x1f"  # Stands in for both of ARFF's kinds of quote.
_IN_QUOTES = f"{_QUOTE}[^{_QUOTE}]*{_QUOTE}"
_MOST_CELLS = 1 << 24  # Of the columns that are filled in from some sparse rows.


@dataclass(frozen=True)
class ArffFormat(Format):
    finds_labels: bool  # Not if --truth names them.
    encoding: str
    has_dates_as_text = True
    trust = Trust.ALL

    def describe(self, file: File) -> Description:
        header = read_header(file, self.encoding)
        labels = label_attributes(header, file) if self.finds_labels else []
        # With its comma, a single name is still a list of columns.
        truth = (f"{labels[0]},",) if len(labels) == 1 else tuple(labels)
        return Description(_schema(header), {"truth": truth} if truth else {})

    def read(self, partition: Partition, projection: Projection) -> Iterator[pa.RecordBatch]:
        file, header = partition.file, read_header(partition.file, self.encoding)
        if not header.attributes:
            return
        places = {attribute.name: place for place, attribute in enumerate(header.attributes)}
        found = projection.find(_schema(header), file.name)
        parser = _RowParser(file, header.attributes, [places[spelling] for spelling in found.values()])
        for block in numbered_lines(file, self.encoding):
            rows = _tidied(block.filter(pl.col("number") > header.lines))
            for lines in rows.iter_slices(max(1, min(projection.most_rows, _MOST_CELLS // (len(found) + 1)))):
                yield projection.batch_of(dict(zip(found, parser.columns(lines))), len(lines))


def _schema(header: ArffHeader) -> pa.Schema:
    return pa.schema((attribute.name, _TYPES[attribute.kind]) for attribute in header.attributes)


def _tidied(lines: pl.DataFrame) -> pl.DataFrame:
    """The lines that are rows, each with its `text`: without its comment, and with one kind of quote."""
    text = lines["line"]
    if text.str.contains("%", literal=True).any():
        text = text.str.replace_all(rf"({QUOTED})|%.*", "$1")
    if text.str.contains_any(["'", '"']).any():
        text = text.str.replace_all(rf"[ \t]*(?:{QUOTED})", f"{_QUOTE}${{1}}${{2}}{_QUOTE}")
    return lines.with_columns(text=text.str.strip_chars(" \t")).filter(pl.col("text") != "")


@dataclass(frozen=True)
class _RowParser:
    file: File
    attributes: list[Attribute]
    wanted: list[int]  # The attributes' places.

    def columns(self, lines: pl.DataFrame) -> list[pa.Array]:
        is_sparse = lines["text"].str.starts_with("{")
        if is_sparse.all():
            return self._sparse(lines)
        if not is_sparse.any():
            return self._dense(lines)
        dense, sparse = self._dense(lines.filter(~is_sparse)), self._sparse(lines.filter(is_sparse))
        in_file_order = to_arrow(np.argsort(np.argsort(is_sparse.to_numpy(), kind="stable")))
        return [pa.concat_arrays(parts).take(in_file_order) for parts in zip(dense, sparse)]

    def _dense(self, lines: pl.DataFrame) -> list[pa.Array]:
        names = [str(place) for place in range(len(self.attributes))]
        text = lines["text"].str.join("\n").item().encode() + b"\n"

        def parsed(types: dict[str, pa.DataType]) -> pa.Table:
            return csv.read_csv(
                pa.BufferReader(text),
                csv.ReadOptions(use_threads=False, block_size=len(text) + 1, column_names=names),
                csv.ParseOptions(quote_char=_QUOTE, double_quote=False),
                csv.ConvertOptions(column_types=types, include_columns=list(types), null_values=["?"]),
            )

        types = {names[place]: _TYPES[self.attributes[place].kind] for place in self.wanted}
        try:
            table = parsed(types)
        except pa.ArrowInvalid:  # Either a fault, or just a space before a question mark.
            commas = lines["text"].str.replace_all(_IN_QUOTES, "").str.count_matches(",")
            refuse_lines(lines.filter(commas != len(names) - 1), self.file, f"{len(names):,} values, and no weight")
            table = parsed(dict.fromkeys(types, pa.large_string()))
        every_row = np.arange(len(lines))
        return [
            self._typed(table[names[place]].combine_chunks(), self.attributes[place].kind, lines, every_row)
            for place in self.wanted
        ]

    def _sparse(self, lines: pl.DataFrame) -> list[pa.Array]:
        rows, places, words = self._entries(lines)
        wanted = sorted(set(self.wanted))
        column_of = np.full(len(self.attributes), len(wanted), np.int32)  # All the others are gathered after them.
        column_of[wanted] = np.arange(len(wanted))
        order, starts = order_by_group(column_of[places], len(wanted) + 1)
        order = order[: starts[-2]]
        rows, values = rows[order], words.take(to_arrow(2 * order + 1))
        columns = {}
        for place, start, stop in zip(wanted, starts, starts[1:]):
            columns[place] = self._filled_in(self.attributes[place], rows[start:stop], values[start:stop], lines)
        return [columns[place] for place in self.wanted]

    def _entries(self, lines: pl.DataFrame) -> tuple[Array, Array, pa.Array]:
        """Each entry's row and attribute, and the words: an index and a value in turn."""
        expected = f"{{index value, ...}} with rising indices below {len(self.attributes):,}, and no weight"
        refuse_lines(lines.filter(~lines["text"].str.ends_with("}")), self.file, expected)
        if lines["text"].str.contains(_QUOTE, literal=True).any():
            lists = lines["text"].str.extract_all(rf"{_IN_QUOTES}|[^\s,{{}}{_QUOTE}]+").rechunk().to_arrow()
            words = Words(to_numpy(lists.offsets), lists.values)
        else:
            words = Words.of(lines["text"], gaps=SPACES + b"{,}")
        refuse_lines(lines.filter(words.counts % 2 == 1), self.file, expected)
        values = self._whole_numbers_or_texts(words.texts)
        indices = values.take(to_arrow(np.arange(0, len(values), 2)))
        places = to_polars(indices).cast(pl.Int32, strict=False).fill_null(-1).to_numpy()
        rows = np.repeat(np.arange(len(lines)), words.counts // 2)
        is_odd = (places < 0) | (places >= len(self.attributes))
        is_odd[1:] |= (rows[1:] == rows[:-1]) & (places[1:] <= places[:-1])
        refuse_lines(lines[rows[is_odd][:1]], self.file, expected)
        return rows, places, values

    def _whole_numbers_or_texts(self, words: pa.Array) -> pa.Array:
        """Often all are whole numbers, which are far quicker to move about."""
        if all(self.attributes[place].kind is not Kind.TEXT for place in self.wanted):
            with suppress(pa.ArrowInvalid):
                return pc.cast(words, pa.int32())
        return words

    def _filled_in(self, attribute: Attribute, rows: Array, texts: pa.Array, lines: pl.DataFrame) -> pa.Array:
        values = self._typed(texts, attribute.kind, lines, rows)
        if attribute.kind is not Kind.TEXT and not values.null_count:
            listed = to_numpy(values)
            numbers = np.full(len(lines), int(attribute.omitted or 0), listed.dtype)
            numbers[rows] = listed
            return to_arrow(numbers)
        places = np.full(len(lines), len(rows))
        places[rows] = np.arange(len(rows))
        return pa.concat_arrays([values, text_array([attribute.omitted]).cast(values.type)]).take(to_arrow(places))

    def _typed(self, values: pa.Array, kind: Kind, lines: pl.DataFrame, rows: Array) -> pa.Array:
        if kind is not Kind.TEXT:
            with suppress(pa.ArrowInvalid):  # A question mark, a space or a quote; or a fault.
                return values if values.type == _TYPES[kind] else pc.cast(values, _TYPES[kind])
        texts = to_polars(values).cast(pl.String).str.strip_chars(f" \t{_QUOTE}").replace("?", None)
        if kind is Kind.TEXT:
            return texts.str.replace_all(r"""\\([\\'"%])""", "$1").rechunk().to_arrow()
        numbers = texts.cast(pl.Float64, strict=False)
        is_odd = texts.is_not_null() & (numbers.is_null() if kind is Kind.NUMBER else ~texts.is_in(["0", "1"]))
        refuse_lines(lines[rows[is_odd.to_numpy()][:1]], self.file, "values of the types that the header declares")
        return numbers.rechunk().to_arrow().cast(_TYPES[kind])
