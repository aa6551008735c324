"""Paths and URIs. Each process builds its own file systems, since a pickled one would carry secret keys."""

import errno
import os
import re
import tempfile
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
from mlbatch.storage.refusals import is_denied, is_unexplained, lasting_cause

_URI = re.compile(r"(?P<scheme>[a-z][a-z0-9+]+)://(?P<path>.*?)(?:\?(?P<query>\w+=.*))?", re.DOTALL)
_PUBLIC_OPTIONS = ("region", "endpoint_override", "scheme")
_OBJECT_STORES = ("s3:", "gs:", "gcs:")
_PROBE = ".mlbatch-probe"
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

    @property
    def is_on_object_store(self) -> bool:
        return self.root.startswith(_OBJECT_STORES)

    def info(self) -> fs.FileInfo:
        info = self._info_of_folder()
        if info.type == fs.FileType.Unknown and self.root:
            return self._entry_in_parent()
        return info

    def _info_of_folder(self) -> fs.FileInfo:
        """With rights to a prefix alone, S3 denies a question about a key that is not there, but answers a listing.

        The type is Unknown if that shows only that this is no folder.
        """
        try:
            return self.system.get_file_info(self.path)
        except OSError as error:
            if not is_unexplained(error):
                raise
        return fs.FileInfo(self.path, fs.FileType.Directory if self.children() else fs.FileType.Unknown)

    def _entry_in_parent(self) -> fs.FileInfo:
        """Tells a missing file from one that we may not read."""
        missing = fs.FileInfo(self.path, fs.FileType.NotFound)
        try:
            siblings = self.parent.children() if self.parent.path else []
        except OSError as error:
            if is_denied(error):  # So this is the very prefix that we have rights to, and it is still empty.
                return missing
            raise
        return next((info for info in siblings if info.path == self.path), missing)

    def exists(self) -> bool:
        return bool(self.info().type != fs.FileType.NotFound)

    def is_folder(self) -> bool:
        return bool(self._info_of_folder().type == fs.FileType.Directory)

    def children(self, recursive: bool = False) -> list[fs.FileInfo]:
        return list(self.system.get_file_info(fs.FileSelector(self.path, allow_not_found=True, recursive=recursive)))

    def not_found(self) -> FileNotFoundError:
        return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(self))

    def open(self) -> pa.NativeFile:
        try:
            return self.system.open_input_file(self.path)
        except OSError as error:
            if is_unexplained(error) and not self.exists():
                raise self.not_found() from None
            raise

    def create(self) -> pa.NativeFile:
        return self.system.open_output_stream(self.path, compression=None)

    def read(self) -> bytes:
        return retrying(lambda: _whole(self.open()))

    def read_if_there(self) -> bytes | None:
        """Also None if S3 will not say whether it is there, since `read` lists the whole folder to find out."""
        try:
            return retrying(lambda: _whole(self.system.open_input_file(self.path)))
        except OSError as error:
            if isinstance(error, FileNotFoundError) or is_unexplained(error):
                return None
            raise

    def make_folder(self) -> None:
        """An object store needs no folders, and PyArrow would ask for rights to the bucket and to every parent."""
        if not self.is_on_object_store:
            self.system.create_dir(self.path)

    def check_writable(self, option: str) -> None:
        """Refuses, before any work, a folder that could not take its files. The folder need not exist yet."""
        try:
            retrying(self._try_writing)
        except OSError as error:
            if cause := lasting_cause(error):
                raise UsageError(f"{option}: cannot write to {self}. {cause} ({error})") from error
            raise

    def _try_writing(self) -> None:
        if not self.root:
            existing = self
            while not os.path.lexists(existing.path):
                existing = existing.parent
            tempfile.TemporaryFile(dir=existing.path).close()
            return
        self.make_folder()
        (self / _PROBE).put(b"")
        with suppress(OSError):  # Saving needs no right to delete.
            self.system.delete_file((self / _PROBE).path)

    def remove_folder(self) -> None:
        """With all that it holds."""
        try:
            self.system.delete_dir(self.path)
        except OSError as error:
            if not is_unexplained(error):
                raise
            # PyArrow first asks whether a file has this name, which is denied until there is an answer to give.
            self.system.open_output_stream(
                self.path, None, metadata={"Content-Type": "application/x-directory"}
            ).close()
            self.system.delete_dir(self.path)
            self.system.delete_file(self.path)

    def write(self, data: bytes) -> None:
        """Replaces the file whole or not at all. An object store does so by itself."""
        if self.is_on_object_store:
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


def _whole(source: pa.NativeFile) -> bytes:
    with source:
        return bytes(source.read())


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
    system = fs.S3FileSystem(
        retry_strategy=retries,
        connect_timeout=10,
        request_timeout=60,
        allow_delayed_open=True,  # A small file then takes one request, not the three of an upload in parts.
        **options,
    )
    return system, bucket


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
