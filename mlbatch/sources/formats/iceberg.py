"""Iceberg tables: the manifests say which files are live and which rows are deleted, and ids tell the columns."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat, ManifestEntry, ManifestFile
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.name_mapping import MappedField
from pyiceberg.transforms import IdentityTransform

from mlbatch.arrays import is_text
from mlbatch.errors import DataError
from mlbatch.sources.formats.deletions import PositionDeletes, position_deletes_in
from mlbatch.sources.formats.iceberg_metadata import OwnStorage, find_metadata, reading_metadata
from mlbatch.sources.formats.logged_fields import LoggedField, Origin, field_id
from mlbatch.sources.formats.logged_parquet import Edits
from mlbatch.sources.formats.logged_table import LoggedTable, logged_table, side_by_side
from mlbatch.sources.table import File, Partition

_FILE_PATH_ID = 2147483546  # Of the column `file_path` in a delete file.
_REWRITE = "Compact the table, as Spark's rewrite_data_files does, or export its rows to plain Parquet."


def open_iceberg(path: str) -> LoggedTable:
    name, metadata, storage = find_metadata(path)
    with reading_metadata(name):
        entries, columns = _live_entries(metadata, storage), _columns(metadata)
        data = _holding(DataFileContent.DATA, entries)
        values = [_identity_values(entry.data_file, metadata, columns) for entry in data]
        keys = {
            column.name: pa.array([each[column.name] for each in values], column.type)
            for column in columns
            # A folder key needs a value for every file, so not one that only some partition specs have.
            if _can_be_key(column.type) and all(column.name in each for each in values)
        }
    _refuse_unreadable(entries, name)
    deletes = _deletes_by_file(_holding(DataFileContent.POSITION_DELETES, entries), data, storage)
    return logged_table(
        name,
        columns=columns,
        places=[storage.place(entry.data_file.file_path) for entry in data],
        edits=[
            Edits(deletions=tuple(deletes[entry.data_file.file_path]), constants=constants)
            for entry, constants in zip(data, values)
        ],
        keys=keys,
    )


def _live_entries(metadata: TableMetadata, storage: OwnStorage) -> list[ManifestEntry]:
    """By commit, and then in the order of writing. Manifests are listed newest first."""
    snapshot = metadata.current_snapshot()
    if snapshot is None:
        return []
    fetched = side_by_side(lambda manifest: _entries_in(manifest, storage), snapshot.manifests(storage))
    entries = [entry for some in reversed(fetched) for entry in some]
    totals = snapshot.summary.additional_properties if snapshot.summary else {}
    _check_complete(snapshot.manifest_list, entries, [totals.get("total-data-files"), totals.get("total-delete-files")])
    return sorted(entries, key=_commit_of)


def _entries_in(manifest: ManifestFile, storage: OwnStorage) -> list[ManifestEntry]:
    entries = manifest.fetch_manifest_entry(storage, discard_deleted=True)
    _check_complete(manifest.manifest_path, entries, [manifest.added_files_count, manifest.existing_files_count])
    return entries


def _check_complete(path: str, entries: list[ManifestEntry], counts: list[int | str | None]) -> None:
    """pyiceberg takes an Avro file that is cut short for one with fewer entries."""
    expected = sum(int(count or 0) for count in counts)
    if len(entries) < expected:
        raise DataError(f"Cannot read all of {path}: it leads to {len(entries):,} of {expected:,} files. Restore it.")


def _commit_of(entry: ManifestEntry) -> int:
    return entry.sequence_number or 0


def _holding(content: DataFileContent, entries: list[ManifestEntry]) -> list[ManifestEntry]:
    return [entry for entry in entries if entry.data_file.content == content]


def _refuse_unreadable(entries: list[ManifestEntry], name: str) -> None:
    oldest_data = min(map(_commit_of, _holding(DataFileContent.DATA, entries)), default=None)
    for entry in entries:
        file = entry.data_file
        if file.content == DataFileContent.EQUALITY_DELETES:
            # They apply only to older files, so those that a compaction left behind delete nothing.
            if oldest_data is not None and oldest_data < _commit_of(entry):
                raise DataError(f"{name} has equality deletes, which mlbatch cannot apply. {_REWRITE}")
        elif file.file_format == FileFormat.PUFFIN:
            raise DataError(f"{name} has Iceberg's deletion vectors, which mlbatch cannot apply. {_REWRITE}")
        elif file.file_format != FileFormat.PARQUET:
            raise DataError(f"{name} has {file.file_format.name} files. Rewrite them as Parquet.")


def _columns(metadata: TableMetadata) -> list[LoggedField]:
    schema = metadata.schema()
    # For files that were written before they joined the table, and so have no ids.
    names = dict(_names_by_id(metadata.name_mapping() or ()))

    def origin_of(field: pa.Field) -> Origin:
        id = field_id(field)
        assert id is not None
        return Origin(id=id, names=names.get(id, ()), default=schema.find_field(id).initial_default)

    return [LoggedField.of(column, origin_of) for column in schema_to_pyarrow(schema)]


def _names_by_id(mapping: Iterable[MappedField]) -> Iterator[tuple[int | None, tuple[str, ...]]]:
    for field in mapping:
        yield field.field_id, tuple(field.names)
        yield from _names_by_id(field.fields)


def _identity_values(file: DataFile, metadata: TableMetadata, columns: list[LoggedField]) -> dict[str, Any]:
    """By column, the values that all the file's rows share because the table was partitioned by them."""
    spec = next(spec for spec in metadata.partition_specs if spec.spec_id == file.spec_id)
    by_id = {
        field.source_id: file.partition[place]
        for place, field in enumerate(spec.fields)
        if isinstance(field.transform, IdentityTransform)
    }
    return {column.name: by_id[column.origin.id] for column in columns if column.origin.id in by_id}


def _can_be_key(kind: pa.DataType) -> bool:
    """Whether its values come back from text unchanged."""
    if is_text(kind):
        return kind in (pa.string(), pa.large_string())
    if pa.types.is_timestamp(kind):
        return bool(kind.unit == "us")
    return bool(pa.types.is_integer(kind) or pa.types.is_boolean(kind) or pa.types.is_date(kind))


def _deletes_by_file(
    deletes: list[ManifestEntry], data: list[ManifestEntry], storage: OwnStorage
) -> dict[str, list[PositionDeletes]]:
    """A data file gets only the delete files that name it, so that its neighbours keep their keys in the cache."""
    commits = {entry.data_file.file_path: _commit_of(entry) for entry in data}
    by_file = defaultdict(list)
    for entry, found in zip(deletes, side_by_side(lambda entry: _deletes_in(entry.data_file, storage), deletes)):
        for each in found:
            if each.data_file in commits and commits[each.data_file] <= _commit_of(entry):
                by_file[each.data_file].append(each)
    return by_file


def _deletes_in(listed: DataFile, storage: OwnStorage) -> list[PositionDeletes]:
    place = storage.place(listed.file_path)
    file = File(name=str(place), size=listed.file_size_in_bytes, location=place)
    lowest, highest = ((bounds or {}).get(_FILE_PATH_ID) for bounds in (listed.lower_bounds, listed.upper_bounds))
    if lowest and lowest == highest:  # It names one data file, so it can stay closed until that one is read.
        return [PositionDeletes(Partition(file), lowest.decode())]
    return position_deletes_in(file)
