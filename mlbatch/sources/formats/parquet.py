"""Parquet."""

import json
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate

import pyarrow as pa
import pyarrow.parquet as pq

from mlbatch.sources.table import Description, File, Format, Partition, Wanted

_READ_WHOLE = 1 << 20
_DICTIONARY_PAYS = 20_000  # Values in a row group.


class ParquetFormat(Format):
    def describe(self, file: File) -> Description:
        with file.place.open() as source:
            return describe_schema(pq.ParquetFile(source).schema_arrow)

    def blocks(self, file: File) -> list[int]:
        with file.place.open() as source:
            return _row_groups(pq.ParquetFile(source).metadata)

    def read(self, partition: Partition, wanted: Wanted) -> Iterator[pa.RecordBatch]:
        file = partition.file
        with file.place.open() as opened:
            source = pa.BufferReader(opened.read_buffer()) if file.size <= _READ_WHOLE else opened
            # Unbuffered, a whole column chunk is read at once, however large.
            buffer = max(1 << 16, (1 << (24 if file.place.root else 21)) // max(len(wanted.names), 1))
            options = {
                "pre_buffer": False,
                "page_checksum_verification": True,
                "buffer_size": buffer * (source is opened),
            }
            reader = pq.ParquetFile(source, **options)
            schema, metadata = reader.schema_arrow, reader.metadata
            names = wanted.find(schema, file)
            sizes = _row_groups(metadata)
            starts = [0, *accumulate(sizes)]
            stop = starts[-1] if partition.stop is None else partition.stop
            groups = [
                group for group, size in enumerate(sizes) if size and partition.start - size < starts[group] < stop
            ]
            if not groups:
                return
            coded = {spelling for name, spelling in zip(wanted.names, names) if name in wanted.coded}
            chosen = set(names)
            leaves = {leaf: path[0] for leaf, path in enumerate(reader.reader.column_paths) if path[0] in chosen}
            first = metadata.row_group(groups[0])
            values = sum(first.column(leaf).num_values for leaf in leaves)
            texts = [leaf for leaf, name in leaves.items() if name in coded and _is_coded_text(first.column(leaf))]
            as_dictionary = bool(texts) and values >= _DICTIONARY_PAYS
            if as_dictionary:
                reader = pq.ParquetFile(source, metadata=metadata, read_dictionary=texts, **options)
            # PyArrow cannot build one batch of lists from two row groups' dictionaries.
            apart = as_dictionary or any("dictionary<" in str(schema.field(name).type) for name in coded)
            rows = wanted.rows_for(values / sizes[groups[0]])
            position = starts[groups[0]]
            for some in [[group] for group in groups] if apart else [groups]:
                for batch in reader.reader.iter_batches(rows, some, list(leaves), use_threads=wanted.threads):
                    skip, position = partition.start - position, position + batch.num_rows
                    if skip > 0 or position > stop:
                        batch = batch[max(skip, 0) : batch.num_rows - max(position - stop, 0)]
                    yield batch.select(names)
                    if position >= stop:
                        return
            raise OSError(f"it holds {position:,} of the {stop:,} rows that its footer lists")


def _is_coded_text(column: pq.ColumnChunkMetaData) -> bool:
    """Plain text takes over four bytes a value. Where the writer gave up its dictionary, rebuilding one is slow."""
    return bool(column.physical_type == "BYTE_ARRAY" and column.total_uncompressed_size < 4 * column.num_values)


def _row_groups(metadata: pq.FileMetaData) -> list[int]:
    # The footer's own total is wrong in some writers' files.
    return [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]


def describe_schema(schema: pa.Schema) -> Description:
    """With the ordered label names that Hugging Face keeps in the metadata."""
    label_names = {}
    with suppress(KeyError, TypeError, ValueError, AttributeError):
        for column, feature in json.loads(schema.metadata[b"huggingface"])["info"]["features"].items():
            inner = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
            if isinstance(inner, dict) and inner.get("_type") == "ClassLabel":
                label_names[column] = list(inner["names"])
    return Description(schema, label_names=label_names)
