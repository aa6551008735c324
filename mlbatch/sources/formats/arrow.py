"""Arrow IPC, as a file (Feather) or a stream."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import pyarrow as pa

from mlbatch.errors import DataError
from mlbatch.sources.formats.parquet import check_label_names, describe_schema
from mlbatch.sources.formats.read_ahead import open_with_read_ahead
from mlbatch.sources.formats.streams import is_compressed, open_bytes
from mlbatch.sources.projection import Projection
from mlbatch.sources.table import Description, File, Format, Partition

_MAGIC = b"ARROW1\0\0"


@dataclass(frozen=True)
class ArrowFormat(Format):
    label_names: dict[str, list[str]] | None = None  # What the ids of every file must stand for.

    def describe(self, file: File) -> Description:
        with _open(file) as (schema, _):
            return describe_schema(schema)

    def read(self, partition: Partition, projection: Projection) -> Iterator[pa.RecordBatch]:
        with _open(partition.file) as (schema, batches):
            found = projection.find(schema, partition.file.name)
            check_label_names(self.label_names, schema, found, partition.file)
            for whole in batches:
                batch = projection.select(whole, found)
                batch.validate()  # A buffer may be shorter than the file says.
                yield from sliced(batch, projection)


def sliced(batch: pa.RecordBatch, projection: Projection) -> Iterator[pa.RecordBatch]:
    cells = batch.nbytes / 4  # A label or a score takes about four bytes.
    rows = projection.rows_for(cells / max(batch.num_rows, 1))
    return (batch.slice(start, rows) for start in range(0, batch.num_rows, rows))


@contextmanager
def _open(file: File) -> Iterator[tuple[pa.Schema, Iterator[pa.RecordBatch]]]:
    options = pa.ipc.IpcReadOptions(use_threads=False)
    with open_bytes(file) as source:
        start = source.read(len(_MAGIC))
    if start.startswith(b"FEA1"):
        raise DataError(f"{file.name} is Feather of version 1, which cannot be streamed. Write it as version 2.")
    has_footer = start == _MAGIC
    if has_footer and not is_compressed(file):
        with open_with_read_ahead(file) as source:
            reader = pa.ipc.open_file(source, options=options)
            yield reader.schema, map(reader.get_batch, range(reader.num_record_batches))
    else:
        with open_bytes(file) as source:
            if has_footer:
                source.read(len(_MAGIC))  # After its magic bytes, a file is a stream.
            stream = pa.ipc.open_stream(source, options=options)
            yield stream.schema, iter(stream) if has_footer else _to_the_end(stream, source, file)


def _to_the_end(stream: pa.RecordBatchReader, source: pa.NativeFile, file: File) -> Iterator[pa.RecordBatch]:
    yield from stream
    if source.read(1):
        raise DataError(f"{file.name} goes on after its stream ends. Write each stream to its own file, in one folder.")
