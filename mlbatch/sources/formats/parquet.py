"""Parquet."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from mlbatch.errors import DataError
from mlbatch.sources.boundary import Trust
from mlbatch.sources.projection import Projection
from mlbatch.sources.table import Description, File, Format, Partition

_READ_WHOLE = 1 << 20
_DICTIONARY_PAYS = 20_000  # Values in a row group.
_SEAM = b"PAR1PAR1"  # One file's end, and the next one's start.
# In nanoseconds, Spark's and Hive's timestamps wrap round after the year 2262.
_OPTIONS: dict[str, Any] = {
    "pre_buffer": False,
    "page_checksum_verification": True,
    "coerce_int96_timestamp_unit": "us",
}


@dataclass(frozen=True)
class ParquetFormat(Format):
    label_names: dict[str, list[str]] | None = None  # What the ids of every file must stand for.
    trust = Trust.OFFSETS

    def describe(self, file: File) -> Description:
        with file.place.open() as source:
            return describe_schema(pq.ParquetFile(source, **_OPTIONS).schema_arrow)

    def blocks(self, file: File) -> list[int]:
        with file.place.open() as source:
            return _row_groups(pq.ParquetFile(source).metadata)

    def read(self, partition: Partition, projection: Projection) -> Iterator[pa.RecordBatch]:
        file = partition.file
        with file.place.open() as opened:
            if file.size <= _READ_WHOLE:
                source, options = pa.BufferReader(opened.read_buffer()), _OPTIONS
            else:  # Unbuffered, a whole column chunk is read at once, however large.
                buffer = (1 << (24 if file.place.root else 21)) // max(len(projection.names), 1)
                source, options = opened, _OPTIONS | {"buffer_size": max(1 << 16, buffer)}
            reader = pq.ParquetFile(source, **options)
            schema, metadata = reader.schema_arrow, reader.metadata
            _refuse_joined_files(source, metadata, file)
            found = projection.find(schema, file.name)
            check_label_names(self.label_names, schema, found, file)
            sizes = _row_groups(metadata)
            starts = [0, *accumulate(sizes)]
            stop = starts[-1] if partition.stop is None else partition.stop
            groups = [
                group for group, size in enumerate(sizes) if size and partition.start - size < starts[group] < stop
            ]
            if not groups:
                return
            coded = {spelling for name, spelling in found.items() if name in projection.coded}
            chosen = set(found.values())
            leaves = {leaf: path[0] for leaf, path in enumerate(reader.reader.column_paths) if path[0] in chosen}
            first = metadata.row_group(groups[0])
            values = sum(first.column(leaf).num_values for leaf in leaves)
            texts = [
                leaf
                for leaf, name in leaves.items()
                if name in coded and values >= _DICTIONARY_PAYS and _is_coded_text(metadata, groups, leaf)
            ]
            if texts:
                reader = pq.ParquetFile(source, metadata=metadata, read_dictionary=texts, **options)
            # PyArrow cannot build one batch of lists from two row groups' dictionaries.
            apart = bool(texts) or any(_nests_a_dictionary(schema.field(name).type) for name in chosen)
            rows = projection.rows_for(values / sizes[groups[0]])
            position = starts[groups[0]]
            for some in [[group] for group in groups] if apart else [groups]:
                for batch in reader.reader.iter_batches(rows, some, list(leaves), use_threads=projection.threads):
                    skip, position = partition.start - position, position + batch.num_rows
                    if skip > 0 or position > stop:
                        batch = batch[max(skip, 0) : batch.num_rows - max(position - stop, 0)]
                    yield projection.select(batch, found)
                    if position >= stop:
                        return
            raise OSError(f"it holds {position:,} of the {stop:,} rows that its footer lists")


def _nests_a_dictionary(kind: pa.DataType) -> bool:
    return bool(kind.num_fields) and "dictionary<" in str(kind)


def _is_coded_text(metadata: pq.FileMetaData, groups: list[int], leaf: int) -> bool:
    """Plain text takes over four bytes a value. Where the writer gave up its dictionary, rebuilding one is slow."""
    first = metadata.row_group(groups[0]).column(leaf)
    if first.physical_type != "BYTE_ARRAY" or first.total_uncompressed_size >= 4 * first.num_values:
        return False
    # PyArrow cannot read the delta encodings as a dictionary.
    return not any("DELTA" in name for group in groups for name in metadata.row_group(group).column(leaf).encodings)


def _row_groups(metadata: pq.FileMetaData) -> list[int]:
    # The footer's own total is wrong in some writers' files.
    return [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]


def _refuse_joined_files(source: pa.NativeFile, metadata: pq.FileMetaData, file: File) -> None:
    """After `cat a b`, b's footer points into a, whose rows may then decode without a fault."""
    if not metadata.num_row_groups or not metadata.num_columns:
        return
    last = metadata.row_group(metadata.num_row_groups - 1).column(metadata.num_columns - 1)
    unexplained = file.size - metadata.serialized_size - last.data_page_offset - last.total_compressed_size
    if 4 * unexplained < file.size:  # Page indexes and Bloom filters seldom take more.
        return
    for start in range(0, min(unexplained + _READ_WHOLE, file.size), _READ_WHOLE):
        if _SEAM in source.read_at(min(_READ_WHOLE + len(_SEAM), file.size - start), start):
            raise DataError(f"{file.name} is several Parquet files joined end to end. Keep them apart, in one folder.")


def describe_schema(schema: pa.Schema) -> Description:
    """With the ordered label names that Hugging Face keeps in the metadata."""
    label_names = {}
    with suppress(KeyError, TypeError, ValueError, AttributeError, IndexError):
        for column, feature in json.loads(schema.metadata[b"huggingface"])["info"]["features"].items():
            inner = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
            if isinstance(inner, dict) and inner.get("_type") == "ClassLabel":
                label_names[column] = [str(name) for name in inner["names"]]
    return Description(schema, label_names=label_names)


def check_label_names(
    expected: dict[str, list[str]] | None, schema: pa.Schema, found: dict[str, str], file: File
) -> None:
    """An id means the same in two files only if they list the same names, in the same order."""
    if expected is None or not (expected or schema.metadata):
        return
    own = describe_schema(schema).label_names
    for name, spelling in found.items():
        if own.get(spelling) != expected.get(name):
            raise DataError(
                f"{file.name} lists other label names for {name!r} than the table's first file, so their ids differ. "
                "Write the labels as names, or cast every file to the same ClassLabel."
            )
