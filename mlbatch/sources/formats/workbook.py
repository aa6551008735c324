"""Excel workbooks. The one sheet with data is read as the CSV file that it would make, so the same rules hold."""

import io
import logging
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import polars as pl
import pyarrow as pa

from mlbatch.errors import DataError, UsageError, listed
from mlbatch.sources.formats.archives import open_archive
from mlbatch.sources.formats.delimited import DelimitedFormat
from mlbatch.sources.formats.held import held, release
from mlbatch.sources.projection import Projection
from mlbatch.sources.table import File, Partition

_MOST_BYTES = 1 << 30  # Once unpacked.
_MOST_CELLS = 100_000_000  # Empty ones too, since the reader makes room for each.
_DIMENSION = re.compile(rb'dimension ref="(?:\w+:)?([A-Z]{1,3})([0-9]{1,9})"')
_MARK = "\x1f"  # Before what the reader adds to a column's name.
_MAY_BE_ROUNDED = r"^-?(?:0|[0-9]+\.[0-9]+)$"


@dataclass(frozen=True)
class WorkbookFormat(DelimitedFormat):
    def read(self, partition: Partition, projection: Projection) -> Iterator[pa.RecordBatch]:
        yield from super().read(partition, projection)
        release(partition.file)

    def _open(self, file: File) -> AbstractContextManager[pa.NativeFile]:
        return pa.BufferReader(held(file, lambda: _as_csv(file)))


def _as_csv(file: File) -> bytes:
    try:
        import fastexcel
    except ImportError:
        raise UsageError(f"To read {file.name}, install the excel extra: pip install 'mlbatch[excel]'.") from None
    logging.getLogger("fastexcel.types.dtype").setLevel(logging.ERROR)  # It warns of each empty column.
    _refuse_huge(file)
    try:
        cells = _cells(fastexcel.read_excel(file.place.read()), file)
    except fastexcel.FastExcelError as error:
        raise OSError(str(error)) from None
    text = io.BytesIO()
    if cells.width:
        cells.write_csv(text, include_header=False)
    return text.getvalue()


def _refuse_huge(file: File) -> None:
    with open_archive(file, _MOST_BYTES) as archive:
        for name in (name for name in archive.namelist() if name.startswith("xl/worksheets/")):
            with archive.open(name) as sheet:
                corner = _DIMENSION.search(sheet.read(1 << 12))
            if corner and _column_number(corner[1]) * int(corner[2]) > _MOST_CELLS:
                raise DataError(
                    f"{file.name} has a sheet that reaches to {(corner[1] + corner[2]).decode()}, but the limit is "
                    f"{_MOST_CELLS:,} cells. Delete the rows and columns beyond the table, or save it as CSV."
                )


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(letters)))


def _cells(book: Any, file: File) -> pl.DataFrame:
    """As text, from the first row that is not empty."""
    naming = {"duplicate_column_separator": _MARK, "unnamed_column_prefix": _MARK}
    sheets = [book.load_sheet(name, schema_sample_rows=None, **naming) for name in book.sheet_names]
    sheets = [sheet for sheet in sheets if sheet.width]
    if len(sheets) > 1:
        names = listed(sheet.name + ("" if sheet.visible == "visible" else " (hidden)") for sheet in sheets)
        raise DataError(f"{file.name} has data on the sheets {names}. Save the one to evaluate as a file of its own.")
    if not sheets:
        return pl.DataFrame()
    batch, unread = sheets[0].to_arrow_with_errors()
    typed = pl.DataFrame(batch)
    columns = [
        pl.concat([pl.Series([each.name.partition(_MARK)[0] or None], dtype=pl.String), _as_text(each)]).alias(str(at))
        for at, each in enumerate(typed)
    ]
    _restore_unread(columns, unread.errors if unread else [])
    # Where a column mixes numbers and text, the reader rounds its numbers to nine decimals. A second reading has them.
    mixed = [column for column, kind in zip(columns, typed.dtypes) if kind == pl.String]
    if any(column.str.contains(_MAY_BE_ROUNDED).any() for column in mixed):
        numbers = pl.DataFrame(book.load_sheet(sheets[0].name, header_row=None, dtypes="float").to_arrow())
        columns = [_unrounded(texts, exact) for texts, exact in zip(columns, numbers, strict=True)]
    return pl.DataFrame(columns)


def _as_text(column: pl.Series) -> pl.Series:
    """As it was typed. Excel stores 7 as 7.0, and a date as its midnight."""
    if column.dtype.is_float():
        whole = column.cast(pl.Int64, strict=False)
        return whole.cast(pl.String).zip_with((whole == column).fill_null(False), column.cast(pl.String))
    if column.dtype == pl.Datetime and (column == column.dt.truncate("1d")).all():
        return column.dt.date().cast(pl.String)
    return column.dt.to_string("polars") if column.dtype == pl.Duration else column.cast(pl.String)


def _restore_unread(columns: list[pl.Series], errors: list[Any]) -> None:
    """A formula's error, or `NA` among numbers, must not pass for an empty cell."""
    cells = pl.DataFrame(
        [(*error.offset_position, error.detail) for error in errors],
        schema={"row": pl.Int64, "column": pl.Int64, "detail": pl.String},
        orient="row",
    )
    cells = cells.with_columns(text=pl.col("detail").str.extract(r'String\("(.*)"\)').fill_null("#N/A"))
    for (place,), own in cells.group_by("column"):
        columns[place].scatter(own["row"] + 1, own["text"])


def _unrounded(texts: pl.Series, numbers: pl.Series) -> pl.Series:
    error = (texts.cast(pl.Float64, strict=False) - numbers).abs()
    return _as_text(numbers).zip_with(((error > 0) & (error < 1e-8)).fill_null(False), texts).alias(texts.name)
