"""LIBSVM multi-label text, and the extreme-classification formats that grew out of it.

A line is `3,7 1:0.5 2:1` (labels, then features) or `3:0.9 7:0.2` (scored labels). An optional first line gives
`rows features labels` for the first kind, and `rows labels` for the second.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl
import pyarrow as pa

from mlbatch.errors import DataError
from mlbatch.settings import LayoutOption
from mlbatch.sources.boundary import Trust
from mlbatch.sources.formats.matrices import role_of
from mlbatch.sources.formats.streams import BLOCK, as_batch, numbered_lines, refuse_lines
from mlbatch.sources.projection import Projection
from mlbatch.sources.table import Description, File, Format, Partition

# The labels end at the first space that is not beside a comma. A first word with a colon is a feature.
_LABELS = r"^[ \t]*(?:[^ \t:,]+[ \t]*,[ \t]*)*[^ \t:,]*(?:[ \t]|$)"
_HEADER = re.compile(r"\s*[0-9]{1,18}(\s+[0-9]{1,18}){1,2}\s*")
_HEADER_WITH_FEATURES = 3  # Numbers: rows, features and labels.
_PAIRS = r"^\s*(?:[^\s:,]+:[^\s:,]+[\s,]*)*$"


def split_labels(lines: pl.DataFrame, file: File) -> pl.DataFrame:
    """Adds `labels`, the comma-separated text, and `features`."""
    line = pl.col("line").str
    split = lines.with_columns(labels=line.extract(_LABELS, 0).fill_null(""))
    features = line.slice(pl.col("labels").str.len_chars()).str.strip_chars_start()
    split = split.with_columns(features=features, labels=pl.col("labels").str.strip_chars())
    odd = ~pl.col("features").str.contains(r"^(?:$|#|\w+:)")
    refuse_lines(split.filter(odd), file, "comma-separated labels and then index:value pairs")
    return split


@dataclass(frozen=True)
class LibsvmFormat(Format):
    is_truth: bool
    encoding: str
    trust = Trust.ALL

    def describe(self, file: File) -> Description:
        header, scored = self._inspect(file)
        role = role_of(self.is_truth, scored)
        implied = {
            role: (role,),
            "by_position": True,
            "separator": ",",
            "truth_layout": LayoutOption.SET,
            "pred_layout": LayoutOption.SET,
        }
        kind = pa.list_(pa.struct({"label": pa.string(), "score": pa.string()})) if scored else pa.string()
        return Description(pa.schema({role: kind}), implied | ({"num_labels": header[-1]} if header else {}))

    def _lines(self, file: File, size: int) -> Iterator[pl.DataFrame]:
        for block in numbered_lines(file, self.encoding, size):
            yield block.filter(~pl.col("line").str.strip_chars_start().str.starts_with("#"))

    def _inspect(self, file: File) -> tuple[list[int], bool]:
        """The header's numbers, if there is one, and whether lines are scored labels. `read` proves the second."""
        header: list[int] | None = None
        for block in filter(len, self._lines(file, 1 << 18)):
            lines = block["line"]
            if header is None:
                header = [int(number) for number in lines[0].split()] if _HEADER.fullmatch(lines[0]) else []
                lines = lines[1:] if header else lines
            if len(header) == _HEADER_WITH_FEATURES or (self.is_truth and not header):
                break
            if lines.str.contains(r"\S").any():
                return header, lines.str.contains(_PAIRS).all()
        return header or [], False

    def read(self, partition: Partition, projection: Projection) -> Iterator[pa.RecordBatch]:
        file = partition.file
        header, scored = self._inspect(file)
        rows, header_lines = 0, 1 if header else 0
        for block in filter(len, self._lines(file, BLOCK)):
            lines, header_lines = block[header_lines:], 0
            if header and rows + len(lines) > header[0]:  # Blank lines past the promised rows are no rows.
                spare = lines[max(header[0] - rows, 0) :]
                refuse_lines(
                    spare.filter(pl.col("line").str.contains(r"\S")),
                    file,
                    f"only {header[0]:,} rows, as its header says",
                )
                lines = lines[: len(lines) - len(spare)]
            rows += len(lines)
            if not scored and not self.is_truth:
                pairs = lines.filter(pl.col("line").str.contains(r"^[^\s:,]+:"))
                refuse_lines(pairs, file, "labels first, since other lines are not label:score pairs")
            column = _scored_labels(lines, file) if scored else _unsigned(split_labels(lines, file)["labels"])
            yield as_batch(column.to_frame())
        if header and rows < header[0]:
            raise DataError(f"{file.name} has {rows:,} of the {header[0]:,} rows that its first line promises.")


def _unsigned(labels: pl.Series) -> pl.Series:
    """LIBSVM's data sets write +1 where svm-predict writes 1."""
    return (
        labels.str.replace_all(r"(^|[,\s])\+(\d)", "$1$2") if labels.str.contains("+", literal=True).any() else labels
    )


def _scored_labels(lines: pl.DataFrame, file: File) -> pl.Series:
    refuse_lines(lines.filter(~pl.col("line").str.contains(_PAIRS)), file, "label:score pairs")
    pair = pl.element().str.split_exact(":", 1).struct.rename_fields(["label", "score"])
    return lines["line"].str.extract_all(r"[^\s,]+").list.eval(pair)
