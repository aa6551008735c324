"""JSON Lines."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import polars as pl
import pyarrow as pa

from mlbatch.sources.formats.streams import as_batch, line_blocks, numbered_lines, refuse_lines
from mlbatch.sources.table import Description, File, Format, Partition, Wanted, spelt_as


@dataclass(frozen=True)
class JsonLinesFormat(Format):
    encoding: str

    def describe(self, file: File) -> Description:
        return Description(as_batch(next(self._frames(file), pl.DataFrame()).head(0)).schema)

    def read(self, partition: Partition, wanted: Wanted) -> Iterator[pa.RecordBatch]:
        for frame in self._frames(partition.file):
            absent = [name for name in wanted.names if spelt_as(name, frame.columns) is None]
            batch = as_batch(frame.with_columns(pl.lit(None).alias(name) for name in absent))
            yield batch.select(wanted.find(batch.schema, partition.file))

    def _frames(self, file: File) -> Iterator[pl.DataFrame]:
        for number, block in enumerate(line_blocks(file, self.encoding)):
            if block.isspace():
                continue
            try:
                # Types come from every line of each block: a fixed schema would drop a map's later labels.
                frame = pl.read_ndjson(block, infer_schema_length=None)
            except pl.exceptions.PolarsError:
                lines = next(islice(numbered_lines(file, self.encoding), number, None))
                is_bad = [not _is_object(line) for line in lines["line"]]
                refuse_lines(lines.filter(is_bad), file, "JSON Lines: one whole object on each line, with no NaN")
                raise
            yield frame


def _is_object(line: str) -> bool:
    try:
        return not line.strip() or isinstance(json.loads(line, parse_constant=int), dict)
    except (ValueError, RecursionError):
        return False
