"""JSON Lines."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import polars as pl
import pyarrow as pa

from mlbatch.sources.formats.streams import as_batch, line_blocks, numbered_lines, refuse_lines
from mlbatch.sources.table import Description, File, Format, Partition, Wanted, spelt_as

_SAMPLED_LINES = 100


@dataclass(frozen=True)
class JsonLinesFormat(Format):
    encoding: str

    def describe(self, file: File) -> Description:
        first = next(self._frames(file, None), pl.DataFrame())
        return Description(as_batch(first.head(0)).schema)

    def read(self, partition: Partition, wanted: Wanted) -> Iterator[pa.RecordBatch]:
        for frame in self._frames(partition.file, wanted.names):
            absent = [name for name in wanted.names if spelt_as(name, frame.columns) is None]
            batch = as_batch(frame.with_columns(pl.lit(None).alias(name) for name in absent) if absent else frame)
            yield batch.select(wanted.find(batch.schema, partition.file))

    def _frames(self, file: File, names: tuple[str, ...] | None) -> Iterator[pl.DataFrame]:
        for number, block in enumerate(line_blocks(file, self.encoding)):
            try:
                if not block.isspace():
                    yield _parsed(block, names)
            except pl.exceptions.PolarsError:
                lines = next(islice(numbered_lines(file, self.encoding), number, None))
                is_bad = [not _is_object(line) for line in lines["line"]]
                refuse_lines(lines.filter(is_bad), file, "JSON Lines: one whole object on each line, with no NaN")
                raise


def _parsed(block: bytes, names: tuple[str, ...] | None) -> pl.DataFrame:
    """Takes the types from the block's first lines. Polars refuses a line that does not fit them; then from all."""
    head = b"\n".join(block.lstrip()[: 1 << 20].split(b"\n", _SAMPLED_LINES)[:-1])
    with suppress(pl.exceptions.PolarsError):
        seen = pl.read_ndjson(head, infer_schema_length=None).schema
        schema = {name: _as_map(kind) for name, kind in seen.items() if names is None or name in names}
        if len(schema) == len(names or schema) and (names is None or "Null" not in str(list(schema.values()))):
            return pl.read_ndjson(block, schema=schema)
    return pl.read_ndjson(block, infer_schema_length=None)


def _as_map(kind: pl.DataType) -> pl.DataType:
    """As a struct, an object of label to score would take a column for every label that any row has."""
    if isinstance(kind, pl.Struct) and not any(field.dtype.is_nested() for field in kind.fields):
        return pl.Map(pl.String, pl.Float64 if all(field.dtype.is_numeric() for field in kind.fields) else pl.String)
    return kind


def _is_object(line: str) -> bool:
    try:
        return not line.strip() or isinstance(json.loads(line, parse_constant=int), dict)
    except (ValueError, RecursionError):
        return False
