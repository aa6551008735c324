"""The live files of a Delta table."""

from dataclasses import replace
from urllib.parse import unquote

import polars as pl

from mlbatch.errors import DataError, NoRowsError, UsageError, listed
from mlbatch.sources.listing import file_at
from mlbatch.sources.table import File
from mlbatch.storage.locations import Location

_HARMLESS_FEATURES = {"timestampNtz", "v2Checkpoint", "vacuumProtocolCheck", "typeWidening", "variantType"}


def delta_files(path: str) -> list[File]:
    try:
        import deltalake
    except ImportError:
        raise UsageError("Delta tables need the deltalake package. Install mlbatch with its 'delta' extra.") from None
    folder = Location.parse(path)
    if not (folder / "_delta_log").exists():
        raise UsageError(f"{folder} is not a Delta table: it has no _delta_log folder.")
    try:
        table = deltalake.DeltaTable(str(folder))
        features = set(table.protocol().reader_features or ()) - _HARMLESS_FEATURES - {"columnMapping"}
        if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
            features.add("columnMapping")
        if features:
            raise DataError(
                f"{folder} uses {listed(sorted(features))}, so its files do not hold its rows as they are. "
                "Export the current rows to plain Parquet first."
            )
        actions = pl.DataFrame(table.get_add_actions(flatten=True)).sort("modification_time", "path")
    except deltalake.exceptions.DeltaError as error:
        raise DataError(f"Cannot read the Delta log in {folder}: {error}") from None
    if actions.is_empty():
        raise NoRowsError(f"{folder} holds no live rows.")
    keys = table.metadata().partition_columns
    values = actions.select("path", *(pl.col(f"partition.{key}").cast(pl.String) for key in keys))
    return [
        replace(file_at(Location.parse(name) if "://" in name else folder / unquote(name)), keys=dict(zip(keys, row)))
        for name, *row in values.rows()
    ]
