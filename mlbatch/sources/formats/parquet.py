"""Parquet."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from mlbatch.errors import DataError
from mlbatch.sources.boundary import Trust
from mlbatch.sources.formats.row_groups import RowGroupReader
from mlbatch.sources.projection import Projection, spelt_as
from mlbatch.sources.table import Description, File, Format, Partition

_READ_WHOLE = 1 << 20
_LOCAL_BUFFERS, _REMOTE_BUFFERS = 1 << 21, 1 << 24  # Bytes, for all the columns together.
_SMALLEST_BUFFER = 1 << 16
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
            source, options = _buffered(opened, file, columns=len(projection.names))
            reader = pq.ParquetFile(source, **options)
            schema, metadata = reader.schema_arrow, reader.metadata
            _refuse_joined_files(source, metadata, file)
            found = projection.find(schema, file.name)
            check_label_names(self.label_names, schema, found, file)
            starts = [0, *accumulate(_row_groups(metadata))]
            stop = starts[-1] if partition.stop is None else partition.stop
            groups = _groups_between(starts, partition.start, stop)
            if not groups:
                return
            chosen = set(found.values())
            starts_of = {
                found[name]: _starts(schema, found[name], paths)
                for name, paths in projection.paths.items()
                if name in found
            }
            leaves = {
                leaf: path[0]
                for leaf, path in enumerate(reader.reader.column_paths)
                if path[0] in chosen and any(path[: len(start)] == start for start in starts_of.get(path[0], [[]]))
            }
            coded = {spelling for name, spelling in found.items() if name in projection.coded}
            cells = {spelling for name, spelling in found.items() if name in projection.cells}
            if texts := _leaves_to_keep_coded(metadata, groups, leaves, coded):
                reader = pq.ParquetFile(source, metadata=metadata, read_dictionary=texts, **options)
            # PyArrow cannot build one batch of lists from two row groups' dictionaries.
            apart = bool(texts) or any(_nests_a_dictionary(schema.field(name).type) for name in chosen)
            batches = RowGroupReader(reader, leaves, cells - coded, projection).batches(groups, apart)
            for batch in _trimmed(batches, position=starts[groups[0]], start=partition.start, stop=stop):
                yield projection.select(batch, found)


def _buffered(opened: pa.NativeFile, file: File, columns: int) -> tuple[pa.NativeFile, dict[str, Any]]:
    """What to read from, and PyArrow's options. Unbuffered, a whole column chunk is read at once, however large."""
    if file.size <= _READ_WHOLE:
        return pa.BufferReader(opened.read_buffer()), _OPTIONS
    all_buffers = _REMOTE_BUFFERS if file.place.root else _LOCAL_BUFFERS
    return opened, _OPTIONS | {"buffer_size": max(_SMALLEST_BUFFER, all_buffers // max(columns, 1))}


def _starts(schema: pa.Schema, column: str, paths: Iterable[tuple[str, ...]]) -> list[list[str]]:
    """How the paths of the needed leaves start. Only steps into structs are followed, which writers spell alike."""
    starts = []
    for steps in paths:
        start, kind = [column], schema.field(column).type
        for step in steps:
            if not pa.types.is_struct(kind) or (name := spelt_as(step, kind.names)) is None:
                break
            start, kind = [*start, name], kind.field(name).type
        starts.append(start)
    return starts


def _groups_between(starts: list[int], start: int, stop: int) -> list[int]:
    """The row groups that hold any of these rows. `starts` has each group's first row, and the end."""
    return [
        group for group, (first, end) in enumerate(pairwise(starts)) if first < end and start < end and first < stop
    ]


def _trimmed(batches: Iterator[pa.RecordBatch], position: int, start: int, stop: int) -> Iterator[pa.RecordBatch]:
    """The rows from `start` to `stop`, which may lie inside row groups. The batches begin at the row `position`."""
    for batch in batches:
        rows_before = max(start - position, 0)
        position += batch.num_rows
        rows_after = max(position - stop, 0)
        yield batch[rows_before : batch.num_rows - rows_after] if rows_before or rows_after else batch
        if position >= stop:
            return
    raise OSError(f"it holds {position:,} of the {stop:,} rows that its footer lists")


def _leaves_to_keep_coded(
    metadata: pq.FileMetaData, groups: list[int], leaves: dict[int, str], coded: set[str]
) -> list[int]:
    first = metadata.row_group(groups[0])
    if sum(first.column(leaf).num_values for leaf in leaves) < _DICTIONARY_PAYS:
        return []
    return [leaf for leaf, name in leaves.items() if name in coded and _is_coded_text(metadata, groups, leaf)]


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
