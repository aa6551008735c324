"""TREC qrels (query, iteration, document, relevance) and runs (query, Q0, document, rank, score, tag)."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from mlbatch.arrays import to_arrow, to_numpy
from mlbatch.sources.boundary import Trust
from mlbatch.sources.formats.streams import numbered_lines, refuse_lines
from mlbatch.sources.projection import Projection
from mlbatch.sources.table import Description, File, Format, Partition


@dataclass(frozen=True)
class TrecFormat(Format):
    is_truth: bool
    encoding: str
    is_text = True
    trust = Trust.ALL

    def describe(self, file: File) -> Description:
        schema = pa.schema((name, pa.large_string()) for name in self._places)
        if self.is_truth:
            return Description(schema, {"truth": ("label",), "relevance": "relevance", "separator": "none"})
        return Description(schema, {"score": ("score",), "score_labels": "label", "separator": "none", "ranking": True})

    @property
    def _places(self) -> dict[str, int]:
        return {"id": 0, "label": 2} | ({"relevance": 3} if self.is_truth else {"score": 4})

    def read(self, partition: Partition, projection: Projection) -> Iterator[pa.RecordBatch]:
        expected = "query 0 document relevance" if self.is_truth else "query Q0 document rank score tag"
        count = len(expected.split())
        for lines in numbered_lines(partition.file, self.encoding):
            line = pl.col("line").str.strip_chars()
            lines = lines.with_columns(line).filter(line != "", ~line.str.starts_with("#"))
            fields = pc.ascii_split_whitespace(lines["line"].rechunk().to_arrow())
            starts = to_numpy(fields.offsets)
            # As trec_eval does, pass over what follows a run's tag.
            odd = np.diff(starts) != count if self.is_truth else np.diff(starts) < count
            refuse_lines(lines.filter(odd), partition.file, repr(expected))
            places = {name: place for name, place in self._places.items() if name in projection.names}
            columns = {name: fields.values.take(to_arrow(starts[:-1] + place)) for name, place in places.items()}
            yield projection.batch_of(columns, len(lines))
