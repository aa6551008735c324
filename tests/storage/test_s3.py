"""Object storage, against moto's S3 server on loopback, behind a proxy that can drop connections."""

import contextlib
import io
import pickle
import socket
import socketserver
import subprocess
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import boto3
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mlbatch
from mlbatch.engine.threads import ThreadEngine
from mlbatch.sources.formats.parquet import ParquetFormat
from mlbatch.sources.listing import list_files
from mlbatch.storage import locations
from tests.engine.test_faults import wait_until
from tests.support import cli, local_cluster, only, refused, sets_of, stable, synthetic

SECRET = "never-show-this-secret"
TABLE = pa.table(synthetic(200))


class Relay(socketserver.BaseRequestHandler):
    def handle(self):
        with socket.create_connection(self.server.target) as upstream, contextlib.suppress(OSError):
            threading.Thread(target=self.forward, args=(upstream,), daemon=True).start()
            while data := upstream.recv(65536):
                if b"PAR1" in data and self.server.drops > 0:
                    self.server.drops -= 1
                    self.request.sendall(data[: len(data) // 2])
                    break
                self.request.sendall(data)

    def forward(self, upstream):
        with contextlib.suppress(OSError):
            while data := self.request.recv(65536):
                if self.server.unavailable and self.server.unavailable in data.partition(b"\r\n")[0]:
                    self.request.sendall(b"HTTP/1.1 503 Slow Down\r\nContent-Length: 0\r\n\r\n")
                else:
                    upstream.sendall(data)


def accepts(address):
    with socket.socket() as probe:
        return probe.connect_ex(address) == 0


@pytest.fixture(scope="module")
def proxy():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        target = free.getsockname()
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(target[1])]
    with (
        subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server,
        socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as relay,
        pytest.MonkeyPatch.context() as patch,
    ):
        relay.target, relay.drops, relay.daemon_threads, relay.block_on_close = target, 0, True, False
        relay.unavailable = b""
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        settings = {
            "ACCESS_KEY_ID": "test",
            "SECRET_ACCESS_KEY": SECRET,
            "REGION": "us-east-1",
            "EC2_METADATA_DISABLED": "true",
        }
        for name, value in (settings | {"ENDPOINT_URL": f"http://127.0.0.1:{relay.server_address[1]}"}).items():
            patch.setenv(f"AWS_{name}", value)
        try:
            wait_until(lambda: accepts(target), server)
            yield relay
        finally:
            relay.shutdown()
            server.kill()


class Bucket:
    def __init__(self, port):
        self.name = uuid.uuid4().hex
        self.client = boto3.client("s3", endpoint_url=f"http://127.0.0.1:{port}", region_name="us-east-1")
        self.client.create_bucket(Bucket=self.name)

    def __truediv__(self, key):
        return f"s3://{self.name}/{key}"

    def put(self, key, columns=None):
        buffer = io.BytesIO()
        if columns is not None:
            pq.write_table(pa.table(columns), buffer)
        self.client.put_object(Bucket=self.name, Key=key, Body=buffer.getvalue())

    def objects(self, prefix):
        listing = self.client.list_objects_v2(Bucket=self.name, Prefix=prefix).get("Contents", [])
        return {
            each["Key"]: self.client.get_object(Bucket=self.name, Key=each["Key"])["Body"].read() for each in listing
        }


@pytest.fixture
def bucket(proxy):
    return Bucket(proxy.target[1])


def test_more_than_a_page_of_keys_with_folder_markers(bucket):
    with ThreadPoolExecutor(4) as pool:
        list(
            pool.map(lambda n: bucket.put(f"run1/day={n // 20}/{n}.parquet", sets_of(("a", "ab"[n % 2]))), range(1040))
        )
    for marker in ("run1/", "run1/day=0/", "run1/day=0_$folder$", "run1/_SUCCESS"):
        bucket.put(marker)
    bucket.put("run10/other.parquet", sets_of(("z", "z")))
    result = mlbatch.evaluate(bucket / "run1", where="day >= 50 OR day = 0", by="day")
    assert (result.slices["day", "rows"].rows(), result.metrics["exact_match"]) == ([(0, 20), (50, 20), (51, 20)], 0.5)
    assert len(list_files(bucket / "run1/").files) == 1040
    assert mlbatch.evaluate(bucket / "run1/day=5?/*1.parquet").rows == 4


def test_input_output_cache_and_scratch_with_no_credential_anywhere(bucket, monkeypatch):
    bucket.put("p/0.parquet", TABLE.select(["id", "y_score"])[::-1])
    bucket.put("t/0.parquet", TABLE.select(["id", "y_true"]))
    graphs, original = [], ThreadEngine.compute
    monkeypatch.setattr(
        ThreadEngine,
        "compute",
        lambda self, stage, graph, keys: graphs.append(pickle.dumps(graph)) or original(self, stage, graph, keys),
    )
    inputs, expected = (bucket / "p", bucket / "t"), stable(mlbatch.evaluate(TABLE, pred="none"))
    for reused in (0, 2):
        result = mlbatch.evaluate(*inputs, output=bucket / "p/run", cache=bucket / "cache", scratch=bucket / "scratch")
        assert (stable(mlbatch.load(bucket / "p/run")), result.run.provenance["files_reused"]) == (expected, reused)
    assert set(bucket.objects("scratch")) <= {"scratch/"}
    assert not any(SECRET.encode() in data for data in (*graphs, *bucket.objects("").values()))
    for uri in (
        f"s3://test:{SECRET}@{bucket.name}/p",
        f"s3://test:a/{SECRET}@{bucket.name}/p",
        bucket / f"p?secret_key={SECRET}",
    ):
        assert SECRET not in cli("evaluate", uri, code=2).output
    with local_cluster() as client:
        assert stable(mlbatch.evaluate(*inputs, scheduler=client, scratch=bucket / "scratch")) == expected


def test_dropped_connections_are_retried(bucket, proxy):
    bucket.put("a.parquet", only(TABLE, "y_true", "y_pred"))
    expected = stable(mlbatch.evaluate(bucket / "a.parquet"))
    proxy.drops = 6  # More than PyArrow retries by itself.
    assert stable(mlbatch.evaluate(bucket / "a.parquet")) == expected and proxy.drops == 0
    proxy.drops = 1000
    refused(1, "Input or output failed", bucket / "a.parquet")
    proxy.drops = 0


def test_an_object_replaced_within_the_second(bucket, monkeypatch, tmp_path):
    for predicted, right in (("a", 1), ("b", 0)):
        bucket.put("a.parquet", sets_of(("a", predicted)))
        assert mlbatch.evaluate(bucket / "a.parquet", cache=tmp_path).metrics["exact_match"] == right
    original = ParquetFormat.read

    def replacing(self, partition, wanted):
        yield from original(self, partition, wanted)
        bucket.put("a.parquet", sets_of(("a", "c")))

    monkeypatch.setattr(ParquetFormat, "read", replacing)
    refused(1, "changed during the run", bucket / "a.parquet")
    refused(2, "does not exist", bucket / "typo")


@pytest.fixture
def delta(bucket, tmp_path):
    """A table whose first rows were replaced, after a checkpoint."""
    import deltalake

    deltalake.write_deltalake(tmp_path, pa.table(sets_of(("a", "b"))))
    deltalake.write_deltalake(tmp_path, pa.table(sets_of(("a", "a"))), mode="overwrite")
    deltalake.DeltaTable(tmp_path).create_checkpoint()
    deltalake.write_deltalake(tmp_path, pa.table(sets_of(("b", "b"))), mode="append")
    for path in filter(Path.is_file, tmp_path.rglob("*")):
        bucket.client.upload_file(str(path), bucket.name, f"table/{path.relative_to(tmp_path)}")
    return bucket / "table"


def test_a_delta_log_is_read_from_the_tables_own_endpoint(delta, proxy):
    proxy.unavailable = b"/"  # The default endpoint.
    try:
        result = mlbatch.evaluate(
            f"{delta}?endpoint_override=127.0.0.1:{proxy.target[1]}&scheme=http", input_format="delta"
        )
    finally:
        proxy.unavailable = b""
    assert (result.rows, result.metrics["exact_match"]) == (2, 1)


def test_a_failed_probe_for_a_log_does_not_pass_for_no_log(delta, bucket, proxy, monkeypatch):
    monkeypatch.setattr(locations, "_RETRY_PAUSES", ())
    a_file = next(key for key in bucket.objects("table/part"))
    refused(4, "Delta table", bucket / a_file)
    proxy.unavailable = b"_delta_log"
    try:
        refused(1, "Input or output failed", bucket / a_file)
    finally:
        proxy.unavailable = b""


def test_a_key_with_two_slashes(bucket):
    bucket.put("d/a.parquet", sets_of(("a", "a")))
    bucket.put("d//b.parquet", sets_of(("a", "b")))
    for path, code in (("d", 4), ("d/*", 4), ("d//b.parquet", 2)):
        refused(code, "'//'", bucket / path)
