"""TREC qrels (query, iteration, document, relevance) and runs (query, Q0, document, rank, score, tag)."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl
import pyarrow as pa

from mlbatch.sources.formats.streams import as_batch, numbered_lines, refuse_lines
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
        fields = pl.col("fields").list
        for lines in numbered_lines(partition.file, self.encoding):
            rows = lines.with_columns(fields=pl.col("line").str.extract_all(r"\S+"))
            rows = rows.filter(fields.len() > 0, ~pl.col("line").str.starts_with("#"))
            refuse_lines(rows.filter(fields.len() != count), partition.file, repr(expected))
            yield as_batch(rows.select(fields.get(self._places[name]).alias(name) for name in wanted.names))
