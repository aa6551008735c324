"""Arrow IPC, as a file (Feather) or a stream."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

from mlbatch.sources.formats.parquet import describe_schema
from mlbatch.sources.formats.streams import is_gzipped, open_bytes
from mlbatch.sources.table import Description, File, Format, Partition, Wanted

_MAGIC = b"ARROW1\0\0"


class ArrowFormat(Format):
    def describe(self, file: File) -> Description:
        with _open(file) as (schema, _):
            return describe_schema(schema)

    def read(self, partition: Partition, wanted: Wanted) -> Iterator[pa.RecordBatch]:
        with _open(partition.file) as (schema, batches):
            names = wanted.find(schema, partition.file)
            for whole in batches:
                batch = whole.select(names)
                batch.validate(full=True)  # The kernels trust offsets and dictionary indices.
                yield from sliced(batch, wanted)


def sliced(batch: pa.RecordBatch, wanted: Wanted) -> Iterator[pa.RecordBatch]:
    rows = wanted.rows_for(batch.nbytes / 4 / max(batch.num_rows, 1))
    return (batch.slice(start, rows) for start in range(0, batch.num_rows, rows))


@contextmanager
def _open(file: File) -> Iterator[tuple[pa.Schema, Iterator[pa.RecordBatch]]]:
    options = pa.ipc.IpcReadOptions(use_threads=False)
    with open_bytes(file) as source:
        has_footer = source.read(len(_MAGIC)) == _MAGIC
    if has_footer and not is_gzipped(file):
        with file.place.open() as source:
            reader = pa.ipc.open_file(source, options=options)
            yield reader.schema, map(reader.get_batch, range(reader.num_record_batches))
    else:
        with open_bytes(file) as source:
            source.read(len(_MAGIC) * has_footer)  # After its magic bytes, a file is a stream.
            stream = pa.ipc.open_stream(source, options=options)
            yield stream.schema, iter(stream)
