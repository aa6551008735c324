"""Delta tables: the log says which files are live, and what the columns are."""

import json
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import unquote

import polars as pl
import pyarrow as pa

from mlbatch.arrays import is_text
from mlbatch.errors import DataError, NoRowsError, UsageError, listed
from mlbatch.sources.formats.parquet import ParquetFormat
from mlbatch.sources.listing import file_at
from mlbatch.sources.projection import Lookout, Projection
from mlbatch.sources.table import Description, File, Partition
from mlbatch.sources.text_types import TextType
from mlbatch.storage.locations import Location

_HARMLESS_FEATURES = {"timestampNtz", "v2Checkpoint", "vacuumProtocolCheck", "typeWidening", "variantType"}
_LOG = "_delta_log"


@dataclass(frozen=True)
class DeltaFormat(ParquetFormat):
    """An old file lacks the columns that were added later, and may have narrower types."""

    types: dict[str, pa.DataType] = field(default_factory=dict)

    def describe(self, file: File) -> Description:
        return Description(pa.schema(self.types))

    def read(self, partition: Partition, projection: Projection) -> Iterator[pa.RecordBatch]:
        lenient = replace(projection, optional=frozenset(projection.names), lookout=Lookout(), paths={})
        for batch in super().read(partition, lenient):
            columns = [_widened(column, self.types[name]) for name, column in zip(projection.names, batch.columns)]
            yield pa.RecordBatch.from_arrays(columns, projection.names)


def _widened(column: pa.Array, kind: pa.DataType) -> pa.Array:
    if pa.types.is_null(column.type):
        return pa.nulls(len(column), kind)
    return column if _leaves(column.type) == _leaves(kind) else column.cast(kind)


def _leaves(kind: pa.DataType) -> list[pa.DataType]:
    if kind.num_fields:
        return [leaf for place in range(kind.num_fields) for leaf in _leaves(kind.field(place).type)]
    return [pa.string() if is_text(kind) else kind]


@dataclass(frozen=True)
class DeltaTable:
    format: DeltaFormat
    files: list[File]
    key_types: dict[str, TextType]


def open_delta(path: str) -> DeltaTable:
    try:
        import deltalake
    except ImportError:
        raise UsageError("Delta tables need the deltalake package. Install mlbatch with its 'delta' extra.") from None
    folder = Location.parse(path)
    if not (folder / _LOG).exists():
        raise UsageError(f"{folder} is not a Delta table: it has no _delta_log folder.")
    try:
        with _local_log(folder) as local:
            table = deltalake.DeltaTable(local)
            _refuse_features(table, folder)
            actions = pl.DataFrame(table.get_add_actions(flatten=True)).sort("modification_time", "path")
            schema, keys = pa.schema(table.schema().to_arrow()), table.metadata().partition_columns
    except deltalake.exceptions.DeltaError as error:
        raise DataError(f"Cannot read the Delta log in {folder}: {error}") from None
    if actions.is_empty():
        raise NoRowsError(f"{folder} holds no live rows.")
    values = actions.select("path", *(pl.col(f"partition.{key}").cast(pl.String) for key in keys))
    return DeltaTable(
        format=DeltaFormat(types={column.name: column.type for column in schema if column.name not in keys}),
        files=[replace(_live_file(name, folder), keys=dict(zip(keys, row))) for name, *row in values.rows()],
        key_types={key: _key_type(schema.field(key).type) for key in keys},
    )


@contextmanager
def _local_log(folder: Location) -> Iterator[str]:
    """deltalake has an S3 client of its own, with other settings, so a remote log is fetched by ours."""
    if not folder.root:
        yield folder.path
        return
    log, checkpoint = folder / _LOG, 0
    with suppress(FileNotFoundError, ValueError, KeyError):
        checkpoint = int(json.loads((log / "_last_checkpoint").read())["version"])
    with tempfile.TemporaryDirectory(prefix="mlbatch-delta-") as local:
        for info in log.children(recursive=True):
            name = info.path[len(log.path) + 1 :]
            version = re.match(r"\d+(?=\.)", name)
            if info.is_file and ".." not in name.split("/") and (not version or int(version[0]) >= checkpoint):
                copy = Location(f"{local}/{_LOG}/{name}")
                copy.parent.make_folder()
                copy.write((log / name).read())
        yield local


def _refuse_features(table: Any, folder: Location) -> None:
    features = set(table.protocol().reader_features or ()) - _HARMLESS_FEATURES - {"columnMapping"}
    if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
        features.add("columnMapping")
    if features:
        raise DataError(
            f"{folder} uses {listed(sorted(features))}, so its files do not hold its rows as they are. "
            "Export the current rows to plain Parquet first."
        )


def _live_file(uri: str, folder: Location) -> File:
    place = _place(uri, folder)
    try:
        return file_at(place)
    except FileNotFoundError:
        raise DataError(
            f"The Delta log in {folder} lists {place}, which is not there. Restore the file, or repair the table."
        ) from None


def _place(uri: str, folder: Location) -> Location:
    """The log's paths are URIs, most often relative to the table."""
    if uri.startswith("file:"):
        return Location("/" + unquote(uri.removeprefix("file:")).lstrip("/"))
    if "://" not in uri:
        return folder / unquote(uri)
    return Location.parse(unquote(uri) + "".join(folder.root.partition("?")[1:]))  # On the table's own endpoint.


def _key_type(kind: pa.DataType) -> TextType:
    if pa.types.is_timestamp(kind):
        return TextType.ZONED if kind.tz else TextType.TIMESTAMP
    tests = {
        TextType.WHOLE: pa.types.is_integer(kind),
        TextType.NUMBER: pa.types.is_floating(kind) or pa.types.is_decimal(kind),
        TextType.BOOLEAN: pa.types.is_boolean(kind),
        TextType.DATE: pa.types.is_date(kind),
    }
    return next((key_type for key_type, holds in tests.items() if holds), TextType.TEXT)
