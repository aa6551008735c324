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
from mlbatch.sources.formats.streams import as_batch, numbered_lines, refuse_lines
from mlbatch.sources.table import Description, File, Format, Partition, Wanted

# The labels end at the first space that is not beside a comma. A first word with a colon is a feature.
_LABELS = r"^[ \t]*(?:[^ \t:,]+[ \t]*,[ \t]*)*[^ \t:,]*(?:[ \t]|$)"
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

    def describe(self, file: File) -> Description:
        header, scored = self._inspect(file)
        role = "truth" if self.is_truth else "score" if scored else "pred"
        implied = {role: (role,), "by_position": True, "separator": ",", "truth_layout": "set", "pred_layout": "set"}
        kind = pa.list_(pa.struct({"label": pa.string(), "score": pa.string()})) if scored else pa.string()
        return Description(pa.schema({role: kind}), implied | ({"num_labels": header[-1]} if header else {}))

    def _inspect(self, file: File) -> tuple[list[int], bool]:
        """The header's numbers, if there is one, and whether lines are scored labels."""
        blocks = numbered_lines(file, self.encoding, 1 << 18)
        lines = next(blocks, pl.DataFrame({"line": [""]}))["line"]
        if re.fullmatch(r"\s*\d+(\s+\d+){1,2}\s*", lines[0]):
            header = [int(number) for number in lines[0].split()]
            return header, len(header) == 2 and lines.str.contains(":").any()
        return [], not self.is_truth and lines.str.contains(_PAIRS).all() and lines.str.contains(":").any()

    def read(self, partition: Partition, wanted: Wanted) -> Iterator[pa.RecordBatch]:
        file = partition.file
        header, scored = self._inspect(file)
        rows = 0
        for block in numbered_lines(file, self.encoding):
            lines = block.filter(pl.col("number") > bool(header), ~pl.col("line").str.starts_with("#"))
            if header and rows + len(lines) > header[0]:  # Blank lines past the promised rows are no rows.
                spare = lines[max(header[0] - rows, 0) :]
                refuse_lines(
                    spare.filter(pl.col("line").str.contains(r"\S")), file, f"only {header[0]:,} rows, as line 1 says"
                )
                lines = lines[: len(lines) - len(spare)]
            rows += len(lines)
            column = _scored_labels(lines, file) if scored else split_labels(lines, file)["labels"]
            yield as_batch(column.to_frame())
        if header and rows < header[0]:
            raise DataError(f"{file.name} has {rows:,} of the {header[0]:,} rows that its first line promises.")


def _scored_labels(lines: pl.DataFrame, file: File) -> pl.Series:
    refuse_lines(lines.filter(~pl.col("line").str.contains(_PAIRS)), file, "label:score pairs")
    pair = pl.element().str.split_exact(":", 1).struct.rename_fields(["label", "score"])
    return lines["line"].str.extract_all(r"[^\s,]+").list.eval(pair)
