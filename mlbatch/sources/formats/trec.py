"""TREC qrels (query, iteration, document, relevance) and runs (query, Q0, document, rank, score, tag)."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from mlbatch.arrays import to_arrow, to_numpy
from mlbatch.sources.formats.streams import numbered_lines, refuse_lines
from mlbatch.sources.table import Description, File, Format, Partition, Wanted


@dataclass(frozen=True)
class TrecFormat(Format):
    is_truth: bool
    encoding: str
    is_text = True

    def describe(self, file: File) -> Description:
        schema = pa.schema((name, pa.large_string()) for name in self._places)
        if self.is_truth:
            return Description(schema, {"truth": ("label",), "relevance": "relevance", "separator": "none"})
        return Description(schema, {"score": ("score",), "score_labels": "label", "separator": "none", "ranking": True})

    @property
    def _places(self) -> dict[str, int]:
        return {"id": 0, "label": 2} | ({"relevance": 3} if self.is_truth else {"score": 4})

    def read(self, partition: Partition, wanted: Wanted) -> Iterator[pa.RecordBatch]:
        count, expected = (
            (4, "query 0 document relevance") if self.is_truth else (6, "query Q0 document rank score tag")
        )
        for lines in numbered_lines(partition.file, self.encoding):
            line = pl.col("line").str.strip_chars()
            lines = lines.with_columns(line).filter(line != "", ~line.str.starts_with("#"))
            fields = pc.ascii_split_whitespace(lines["line"].rechunk().to_arrow())
            refuse_lines(lines.filter(to_numpy(pc.list_value_length(fields)) != count), partition.file, repr(expected))
            columns = [
                fields.values.take(to_arrow(np.arange(len(lines)) * count + self._places[name]))
                for name in wanted.names
            ]
            yield pa.RecordBatch.from_arrays(columns, wanted.names)
