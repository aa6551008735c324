"""Delta tables: the log says which files are live, which of their rows are deleted, and what the columns are."""

import base64
import json
import re
import string
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any
from urllib.parse import unquote

import deltalake
import polars as pl
import pyarrow as pa

from mlbatch.errors import DataError, UsageError, listed
from mlbatch.sources.formats.deletions import Deletions, InlineBitmap, StoredBitmap
from mlbatch.sources.formats.logged_fields import LoggedField, Origin
from mlbatch.sources.formats.logged_parquet import Edits
from mlbatch.sources.formats.logged_table import LoggedTable, logged_table, options_of, whole_path
from mlbatch.storage.locations import Location

_KNOWN_FEATURES = {
    *("columnMapping", "deletionVectors", "timestampNtz", "typeWidening", "typeWidening-preview"),
    *("v2Checkpoint", "vacuumProtocolCheck", "variantType"),
}
_LOG = "_delta_log"
_ACTION_COLUMNS = ("path", "modification_time", "partition", "deletion_vector")
# Z85 is Base85 with other digits.
_Z85_TO_BASE85 = str.maketrans(
    string.digits + string.ascii_lowercase + string.ascii_uppercase + ".-:+=^!/*?&<>()[]{}@%$#",
    string.digits + string.ascii_uppercase + string.ascii_lowercase + "!#$%&()*+-;<=>?@^_`{|}~",
)
_UUID_DIGITS = 20


def open_delta(path: str) -> LoggedTable:
    folder = Location.parse(path)
    if not (folder / _LOG).exists():
        raise UsageError(f"{folder} is not a Delta table: it has no _delta_log folder.")
    try:
        with _local_log(folder) as local:
            table = deltalake.DeltaTable(local)
            _refuse_unknown_features(table, folder)
            actions, keys = _live_actions(table), table.metadata().partition_columns
            origin_of = partial(_origin, mode=_mapping_mode(table))
            columns = [LoggedField.of(column, origin_of) for column in pa.schema(table.schema().to_arrow())]
        vectors = actions.get_column("deletion_vector", default=pl.repeat(None, len(actions), eager=True))
        edits = [Edits((_deletions(vector, folder),) if vector else ()) for vector in vectors]
    except (deltalake.exceptions.DeltaError, ValueError) as error:
        raise DataError(f"Cannot read the Delta log in {folder}: {error}") from None
    return logged_table(
        str(folder),
        columns=columns,
        places=[_place(uri, folder) for uri in actions["path"]],
        edits=edits,
        keys={key: actions["partition"].struct.field(key).to_arrow() for key in keys if len(actions)},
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


def _refuse_unknown_features(table: Any, folder: Location) -> None:
    if features := set(table.protocol().reader_features or ()) - _KNOWN_FEATURES:
        raise DataError(
            f"{folder} uses {listed(sorted(features))}, which mlbatch cannot read. "
            "Export the current rows to plain Parquet first."
        )


def _live_actions(table: Any) -> pl.DataFrame:
    """One row for each live file, oldest first."""
    actions = pa.table(table.get_add_actions())
    needed = actions.select([name for name in _ACTION_COLUMNS if name in actions.column_names])
    return pl.DataFrame(needed).sort("modification_time", "path")


def _mapping_mode(table: Any) -> str:
    """The setting counts only where the protocol allows for it."""
    protocol = table.protocol()
    is_allowed = protocol.min_reader_version == 2 or "columnMapping" in (protocol.reader_features or ())
    return str(table.metadata().configuration.get("delta.columnMapping.mode", "none")).lower() if is_allowed else "none"


def _origin(field: pa.Field, mode: str) -> Origin:
    """A list's item and a map's key and value are never mapped."""
    notes = field.metadata or {}
    if mode == "id" and (id := notes.get(b"delta.columnMapping.id")):
        return Origin(id=int(id))
    if mode == "name" and (name := notes.get(b"delta.columnMapping.physicalName")):
        return Origin(names=(name.decode(),))
    return Origin(names=(field.name,))


def _deletions(vector: dict[str, Any], folder: Location) -> Deletions:
    text, size, count = vector["pathOrInlineDv"], vector["sizeInBytes"], vector["cardinality"]
    match vector["storageType"]:
        case "i":
            return InlineBitmap(log=folder / _LOG, data=_from_z85(text)[:size], count=count)
        case "p":
            location = _place(text, folder)
        case "u":
            prefix, name = text[:-_UUID_DIGITS], uuid.UUID(bytes=_from_z85(text[-_UUID_DIGITS:]))
            location = (folder / prefix) / f"deletion_vector_{name}.bin"
        case other:
            raise ValueError(f"a deletion vector has the unknown storage type {other!r}")
    return StoredBitmap(location=location, offset=vector["offset"] or 0, size=size, count=count)


def _from_z85(text: str) -> bytes:
    return base64.b85decode(text.translate(_Z85_TO_BASE85))


def _place(uri: str, folder: Location) -> Location:
    """The log's paths are URIs, most often relative to the table."""
    if uri.startswith("file:") or "://" in uri:
        return whole_path(unquote(uri), options_of(folder))
    return folder / unquote(uri)
