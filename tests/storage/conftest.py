"""Moto's S3 server on loopback, behind a proxy that can count, refuse and drop requests."""

import contextlib
import io
import socket
import socketserver
import subprocess
import sys
import threading
import uuid
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

import boto3
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.engine.test_faults import wait_until
from tests.support import sets_of

SECRET = "never-show-this-secret"
DENIED = (403, "AccessDenied")


class Request(NamedTuple):
    method: str
    key: str  # Empty for a request about the bucket.
    query: dict[str, str]


class Relay(socketserver.BaseRequestHandler):
    """One connection. Moto closes it after each answer, so it carries one request."""

    def handle(self):
        data = self.request.recv(65536)
        if not data:
            return
        line = data.partition(b"\r\n")[0]
        method, target, _ = line.decode().split()
        parts = urlsplit(target)
        key = unquote(parts.path[1:].partition("/")[2])
        request = Request(method, key, dict(parse_qsl(parts.query, keep_blank_values=True)))
        self.server.requests.append(request)
        with contextlib.suppress(OSError):
            if self.server.unavailable and self.server.unavailable in line:
                self.refuse(request, 503, "SlowDown")
            elif refusal := self.server.refusal(request):
                self.refuse(request, *refusal)
            else:
                self.pass_on(request, data)

    def refuse(self, request, status, code):
        body = "" if request.method == "HEAD" else f"<Error><Code>{code}</Code><Message>Refused</Message></Error>"
        head = f"HTTP/1.1 {status} Refused\r\nConnection: close\r\nContent-Length: {len(body)}"
        self.request.sendall(f"{head}\r\n\r\n{body}".encode())
        while self.request.recv(65536):  # Closing on an unread upload would reset the connection.
            pass

    def pass_on(self, request, start):
        with socket.create_connection(self.server.target) as upstream:
            upstream.sendall(start)
            threading.Thread(target=self.forward, args=(upstream,), daemon=True).start()
            while data := upstream.recv(65536):
                if self.server.hides_missing_keys and request.key and data.startswith(b"HTTP/1.1 404"):
                    self.refuse(request, *DENIED)
                    break
                if b"PAR1" in data and self.server.drops > 0:
                    self.server.drops -= 1
                    self.request.sendall(data[: len(data) // 2])
                    break
                self.server.bytes_sent += len(data)
                self.request.sendall(data)

    def forward(self, upstream):
        with contextlib.suppress(OSError):
            while data := self.request.recv(65536):
                upstream.sendall(data)


class Proxy(socketserver.ThreadingTCPServer):
    daemon_threads, block_on_close, request_queue_size = True, False, 64

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), Relay)
        self.target = target
        self.reset()

    def reset(self):
        self.requests, self.bytes_sent = [], 0
        self.drops = 0  # Answers with Parquet in them that are still to be cut short.
        self.unavailable = b""  # A request with this in its first line gets a 503.
        self.refusal = lambda request: None  # Or a status and S3's code.
        self.hides_missing_keys = False

    def scope_to(self, *prefixes, read_only=()):
        """As AWS treats credentials for these prefixes alone: even a missing key under them is denied."""

        def refusal(request):
            if "delete" in request.query:  # Its keys are in its body.
                return None
            allowed = (*prefixes, *read_only) if request.method in ("GET", "HEAD") else prefixes
            return None if (request.key or request.query.get("prefix", "")).startswith(allowed) else DENIED

        self.refusal, self.hides_missing_keys = refusal, True


def accepts(address):
    with socket.socket() as probe:
        return probe.connect_ex(address) == 0


@pytest.fixture(scope="module")
def server():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        target = free.getsockname()
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(target[1])]
    with (
        subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as moto,
        Proxy(target) as relay,
        pytest.MonkeyPatch.context() as patch,
    ):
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
            wait_until(lambda: accepts(target), moto)
            yield relay
        finally:
            relay.shutdown()
            moto.kill()


@pytest.fixture
def proxy(server):
    server.reset()
    return server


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
