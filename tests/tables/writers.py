"""Deletes rows as Spark does, with no rewrite. deltalake and pyiceberg read such deletes, but do not write them."""

import json
import string
import uuid
import zlib
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat, ManifestContent, ManifestWriterV2
from pyroaring import BitMap64

DELETION_VECTORS = {"delta.enableDeletionVectors": "true"}
Z85 = string.digits + string.ascii_lowercase + string.ascii_uppercase + ".-:+=^!/*?&<>()[]{}@%$#"
PATH_ID, POSITION_ID = 2147483546, 2147483545


def z85(data):
    data += bytes(-len(data) % 4)
    words = (int.from_bytes(data[start : start + 4]) for start in range(0, len(data), 4))
    return "".join(Z85[word // 85**power % 85] for word in words for power in range(4, -1, -1))


def delta_actions(folder):
    for log in sorted(Path(folder).glob("_delta_log/*.json")):
        yield from map(json.loads, log.read_text().splitlines())


def delta_files(folder):
    """The `add` actions of the live files."""
    live = {}
    for action in delta_actions(folder):
        if "remove" in action:
            live.pop(action["remove"]["path"])
        elif "add" in action:
            live[action["add"]["path"]] = action["add"]
    return list(live.values())


def delta_commit(folder, *actions):
    version = len(list(folder.glob("_delta_log/*.json")))
    (folder / f"_delta_log/{version:020}.json").write_text("".join(f"{json.dumps(each)}\n" for each in actions))


def delta_delete(folder, add, rows, storage="u"):
    """Gives a live file a deletion vector, in place of any that it has."""
    data, name = (1681511377).to_bytes(4, "little") + BitMap64(rows).serialize(), uuid.uuid4()
    vector = {"storageType": storage, "sizeInBytes": len(data), "cardinality": len(rows), "pathOrInlineDv": z85(data)}
    if storage != "i":
        path = folder / f"ab/deletion_vector_{name}.bin"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(b"\1" + len(data).to_bytes(4) + data + zlib.crc32(data).to_bytes(4))
        vector |= {"offset": 1, "pathOrInlineDv": path.as_uri() if storage == "p" else "ab" + z85(name.bytes)}
    remove = {"path": add["path"], "dataChange": True, "deletionVector": add.get("deletionVector")}
    delta_commit(folder, {"remove": remove}, {"add": add | {"deletionVector": vector}})


def delta_change_schema(folder, edit):
    """`edit` changes the schema's JSON text."""
    metadata = [action["metaData"] for action in delta_actions(folder) if "metaData" in action][-1]
    delta_commit(folder, {"metaData": metadata | {"schemaString": edit(metadata["schemaString"])}})


def sqlite_catalogue(folder, **settings):
    catalogue = SqlCatalog("lake", **{"uri": f"sqlite:///{folder}/lake.db", "warehouse": folder.as_uri()} | settings)
    catalogue.create_namespace("db")
    return catalogue


def iceberg_files(table):
    return [task.file for task in table.scan().plan_files()]


class DeleteManifestWriter(ManifestWriterV2):
    def content(self):
        return ManifestContent.DELETES

    @property
    def _meta(self):
        return super()._meta | {"content": "deletes"}


def iceberg_delete(table, rows_by_file, with_bounds=True, **overrides):
    """Commits one delete file, for data files of one partition."""
    files = sorted(rows_by_file, key=lambda file: file.file_path)
    columns = {
        "file_path": [file.file_path for file in files for _ in rows_by_file[file]],
        "pos": [row for file in files for row in rows_by_file[file]],
    }
    schema = pa.schema(
        pa.field(name, kind, nullable=False, metadata={"PARQUET:field_id": str(id)})
        for name, kind, id in (("file_path", pa.string(), PATH_ID), ("pos", pa.int64(), POSITION_ID))
    )
    output = table.io.new_output(f"{table.location()}/data/deletes-{uuid.uuid4()}.parquet")
    with output.create() as sink:
        pq.write_table(pa.table(columns, schema), sink, write_page_checksum=True)
    description = {
        "content": DataFileContent.POSITION_DELETES,
        "file_path": output.location,
        "file_format": FileFormat.PARQUET,
        "partition": files[0].partition,
        "record_count": len(columns["pos"]),
        "file_size_in_bytes": len(output),
        "lower_bounds": {PATH_ID: files[0].file_path.encode()} if with_bounds else {},
        "upper_bounds": {PATH_ID: files[-1].file_path.encode()} if with_bounds else {},
    }
    deletes = DataFile.from_args(**description | overrides)
    deletes.spec_id = files[0].spec_id
    with table.transaction() as transaction, transaction.update_snapshot().fast_append() as commit:
        commit.new_manifest_writer = lambda spec: DeleteManifestWriter(
            table.specs()[deletes.spec_id], table.schema(), commit.new_manifest_output(), commit.snapshot_id, "null"
        )
        commit.append_data_file(deletes)
    return output.location
