"""Paths and URIs. Each process builds its own file systems, since a pickled one would carry secret keys."""

import errno
import os
import re
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import TypeVar
from urllib.parse import parse_qsl, unquote

import pyarrow as pa
from pyarrow import fs

from mlbatch.errors import RunError, UsageError, listed
from mlbatch.storage.refusals import lasting_cause

_URI = re.compile(r"(?P<scheme>[a-z][a-z0-9+]+)://(?P<path>.*?)(?:\?(?P<query>\w+=.*))?", re.DOTALL)
_PUBLIC_OPTIONS = ("region", "endpoint_override", "scheme")
_RETRY_PAUSES = (0.2, 1.0)
T = TypeVar("T")


@dataclass(frozen=True)
class Location:
    path: str
    root: str = ""  # The URI that opens the file system; empty for the local one.

    @classmethod
    def parse(cls, text: str) -> "Location":
        match = _URI.fullmatch(text)
        if not match or match["scheme"] == "file":
            return cls(os.path.abspath(os.path.expanduser(unquote(match["path"]) if match else text)))
        scheme, path, query = match["scheme"].replace("s3a", "s3"), match["path"].rstrip("/"), match["query"] or ""
        host = path.partition("/")[0]
        has_password = re.match(r"[^/]*:.*@", path) or "@" in query
        if has_password or any(key not in _PUBLIC_OPTIONS for key, _ in parse_qsl(query)):
            raise UsageError(
                f"A {scheme}:// URI holds credentials or an option other than {listed(_PUBLIC_OPTIONS)}. "
                "Give credentials through the environment or a profile, so that they stay out of logs and results."
            )
        if "//" in path:
            raise UsageError(f"The path of a {scheme}:// URI cannot hold '//'. Remove one, or copy the object.")
        root = f"{scheme}://{host}{'?' if query else ''}{query}"
        return cls(_open_root(root)[1].rstrip("/") + path[len(host) :], root)

    def __str__(self) -> str:
        if not self.root:
            return self.path
        return self.root.partition("?")[0] + self.path.removeprefix(_open_root(self.root)[1].rstrip("/"))

    def __truediv__(self, name: str) -> "Location":
        return replace(self, path=f"{self.path.rstrip('/')}/{name}")

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def parent(self) -> "Location":
        return replace(self, path=self.path.rpartition("/")[0] or ("" if self.root else "/"))

    @property
    def system(self) -> fs.FileSystem:
        return _open_root(self.root)[0]

    def info(self) -> fs.FileInfo:
        return self.system.get_file_info(self.path)

    def exists(self) -> bool:
        return bool(self.info().type != fs.FileType.NotFound)

    def is_folder(self) -> bool:
        return bool(self.info().type == fs.FileType.Directory)

    def children(self, recursive: bool = False) -> list[fs.FileInfo]:
        return list(self.system.get_file_info(fs.FileSelector(self.path, allow_not_found=True, recursive=recursive)))

    def not_found(self) -> FileNotFoundError:
        return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(self))

    def open(self) -> pa.NativeFile:
        return self.system.open_input_file(self.path)

    def create(self) -> pa.NativeFile:
        return self.system.open_output_stream(self.path, compression=None)

    def read(self) -> bytes:
        def whole() -> bytes:
            with self.open() as source:
                return bytes(source.read())

        return retrying(whole)

    def make_folder(self) -> None:
        self.system.create_dir(self.path)

    def write(self, data: bytes) -> None:
        """Replaces the file whole or not at all. An object store does so by itself."""
        if self.root.startswith(("s3:", "gs:", "gcs:")):
            retrying(lambda: self.put(data))
            return
        draft = self.parent / f".{self.name}.{uuid.uuid4().hex}.draft"
        try:
            draft.put(data)
            self.system.move(draft.path, self.path)
        except BaseException:
            with suppress(OSError):
                self.system.delete_file(draft.path)
            raise

    def put(self, data: bytes | Iterable[bytes]) -> None:
        """Writes in place."""
        with self.create() as sink:
            for block in [data] if isinstance(data, bytes) else data:
                sink.write(block)

    def version(self) -> str:
        """Changes whenever the content may have. Object stores keep times to the second, so ask for the ETag."""
        if not self.root:
            status = os.stat(self.path)
            return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"
        with self.open() as source:
            tag = source.metadata().get("ETag")
            return f"{source.size()}:{tag.decode() if tag else self.info().mtime_ns}"


@cache
def _open_root(root: str) -> tuple[fs.FileSystem, str]:
    if not root:
        return fs.LocalFileSystem(), ""
    try:
        return _open_s3(root) if root.startswith("s3://") else fs.FileSystem.from_uri(root)
    except (ValueError, NotImplementedError, ImportError) as error:
        raise UsageError(f"Cannot open {root}: {error}") from None


def _open_s3(root: str) -> tuple[fs.FileSystem, str]:
    bucket, _, query = root.removeprefix("s3://").partition("?")
    options = {
        "endpoint_override": os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL"),
        "region": os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION"),
    } | dict(parse_qsl(query))
    if not options["endpoint_override"] and "region=" not in query:
        with suppress(OSError):  # A closed network may reach only its own region's endpoint.
            options["region"] = fs.resolve_s3_region(bucket)
    retries = fs.AwsStandardS3RetryStrategy(max_attempts=4)
    return fs.S3FileSystem(retry_strategy=retries, connect_timeout=10, request_timeout=60, **options), bucket


def is_transfer_fault(error: BaseException) -> bool:
    """Whether the bytes failed to arrive. PyArrow raises a plain OSError for damaged bytes as well."""
    remote = re.search("AWS Error|curlCode|google::cloud|Azure|HDFS", str(error))
    return isinstance(error, OSError) and (error.errno is not None or remote is not None)


def retrying(action: Callable[[], T]) -> T:
    """Runs an action that is safe to repeat, and repeats it after a passing fault of a remote file system."""
    for pause in _RETRY_PAUSES:
        try:
            return action()
        except OSError as error:
            if error.errno is not None or not is_transfer_fault(error) or lasting_cause(error):
                raise
        time.sleep(pause)
    return action()


@contextmanager
def reporting_faults() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if cause := lasting_cause(error):
            raise UsageError(f"{cause} ({error})") from error
        raise RunError(f"Input or output failed: {error}") from error
    except MemoryError as error:
        raise RunError("Out of memory. Use fewer --workers or a lower --memory-limit.") from error
