import pickle
from pathlib import Path

import deltalake
import pyarrow as pa

import mlbatch
from mlbatch.sources.formats.logged import open_logged
from tests.storage.conftest import DENIED, SECRET
from tests.support import refused
from tests.tables.support import assert_same_figures, some_rows
from tests.tables.writers import (
    DELETION_VECTORS,
    delta_delete,
    delta_files,
    iceberg_delete,
    iceberg_files,
    sqlite_catalogue,
)


def test_delta(bucket, proxy, tmp_path):
    folder, settings = tmp_path / "table", DELETION_VECTORS | {"delta.columnMapping.mode": "name"}
    deltalake.write_deltalake(folder, some_rows(), partition_by=["day"], configuration=settings)
    delta_delete(folder, delta_files(folder)[0], [1, 2, 3])
    for path in filter(Path.is_file, folder.rglob("*")):
        bucket.client.upload_file(str(path), bucket.name, f"table/{path.relative_to(folder)}")
    expected = pa.table(deltalake.DeltaTable(folder).scan().read_all())
    assert len(expected) == 57
    proxy.scope_to(read_only=("table/",))
    for counts in ((2, 0), (0, 2)):
        run = {"cache": tmp_path / "cache"}
        assert assert_same_figures(bucket / "table", "delta", expected, run=run, by="day") == counts
    proxy.refusal = lambda request: DENIED if request.key.endswith(".bin") else None
    refused(2, "Access is denied", bucket / "table", input_format="delta")


def test_iceberg(bucket, proxy, tmp_path, monkeypatch):
    endpoint = f"http://127.0.0.1:{proxy.target[1]}"
    settings = {"s3.endpoint": endpoint, "s3.region": "us-east-1", "s3.access-key-id": "test"}
    settings["s3.secret-access-key"] = SECRET
    with sqlite_catalogue(tmp_path, warehouse=bucket / "lake", **settings) as catalogue:
        table = catalogue.create_table("db.rows", some_rows().schema, properties={"password": SECRET})
        table.append(some_rows())
        iceberg_delete(table, {iceberg_files(table)[0]: [1, 2, 3]}, with_bounds=False)
    for key, value in catalogue.properties.items():
        monkeypatch.setenv(f"PYICEBERG_CATALOG__LAKE__{key.upper().replace('.', '__').replace('-', '_')}", value)
    expected = table.scan().to_arrow()
    assert len(expected) == 57
    assert_same_figures(table.metadata_location, "iceberg", expected)
    proxy.refusal = lambda request: DENIED if request.key.endswith(".avro") else None
    refused(2, "Access is denied", table.metadata_location, input_format="iceberg")
    # The catalogue's endpoint, or the URI's, holds for every file. The environment's is the proxy.
    proxy.reset()
    for path in ("lake.db.rows", f"{table.metadata_location}?endpoint_override={endpoint}"):
        assert_same_figures(path, "iceberg", expected)
        assert SECRET.encode() not in pickle.dumps(open_logged(path, "iceberg"))
    assert not proxy.requests
    assert SECRET not in repr(mlbatch.evaluate("lake.db.rows", input_format="iceberg").to_dict())
