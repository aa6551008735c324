"""JSON Lines."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl
import pyarrow as pa

from mlbatch.errors import DataError
from mlbatch.sources.formats.streams import as_batch, line_blocks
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
        for block in line_blocks(file, self.encoding):
            if block.isspace():
                continue
            try:
                # Types come from every line of each block: a fixed schema would drop a map's later labels.
                frame = pl.read_ndjson(block, infer_schema_length=None)
            except pl.exceptions.PolarsError as error:
                cause = str(error).partition("\n")[0][:200]
                raise DataError(f"{file.name} is not JSON Lines, with one whole object on each line: {cause}") from None
            yield frame
