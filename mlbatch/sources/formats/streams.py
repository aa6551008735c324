"""Files read from start to end, compressed or not."""

import codecs
import io
from collections.abc import Iterator
from contextlib import contextmanager

import polars as pl
import pyarrow as pa

from mlbatch.errors import DataError, UsageError, quoted
from mlbatch.sources.formats.archives import only_member, open_archive
from mlbatch.sources.formats.read_ahead import open_with_read_ahead
from mlbatch.sources.table import File

BLOCK = 1 << 22
LONGEST_LINE = 1 << 27
_CODECS = {"gz": "gzip", "zst": "zstd", "bz2": "bz2"}
COMPRESSIONS = (*_CODECS, "zip")


def compression_of(file: File) -> str | None:
    """Its last ending, if that is one of COMPRESSIONS."""
    _, dot, ending = file.place.name.lower().rpartition(".")
    return ending if dot and ending in COMPRESSIONS else None


def is_compressed(file: File) -> bool:
    return compression_of(file) is not None


@contextmanager
def open_bytes(file: File) -> Iterator[pa.NativeFile]:
    compression = compression_of(file)
    if compression == "zip":
        with open_archive(file) as archive, archive.open(only_member(archive, file)) as member:
            yield pa.PythonFile(member, "r")
    else:
        with pa.input_stream(open_with_read_ahead(file), compression=_CODECS.get(compression or "")) as source:
            yield source


def _codec(encoding: str) -> str:
    try:
        b"a".decode(encoding, "ignore")
    except (LookupError, ValueError):
        raise UsageError(f"--encoding {encoding!r} is unknown. Try utf-8, utf-16 or cp1252.") from None
    return codecs.lookup(encoding).name


@contextmanager
def open_as_utf8(file: File, encoding: str) -> Iterator[pa.NativeFile]:
    with open_bytes(file) as source:
        yield pa.transcoding_input_stream(source, _codec(encoding), "utf-8")


@contextmanager
def open_text(file: File, encoding: str) -> Iterator[io.TextIOWrapper]:
    name = _codec(encoding)
    with open_bytes(file) as source:
        yield io.TextIOWrapper(source, "utf-8-sig" if name == "utf-8" else name)


def line_blocks(file: File, encoding: str, size: int = BLOCK) -> Iterator[bytes]:
    """A few megabytes of whole lines at a time, as UTF-8 with plain line ends."""
    with open_text(file, encoding) as text:
        while block := text.read(size):
            rest = "" if block.endswith("\n") else text.readline(LONGEST_LINE)
            if len(rest) == LONGEST_LINE:
                raise DataError(f"{file.name} has a line of over {LONGEST_LINE >> 20} MiB. Check --input-format.")
            yield (block + rest).encode()


def numbered_lines(file: File, encoding: str, size: int = BLOCK) -> Iterator[pl.DataFrame]:
    """Blocks of (number, line), numbered from 1."""
    number = 1
    for block in line_blocks(file, encoding, size):
        lines = pl.read_lines(block).with_row_index("number", number)
        number += len(lines)
        yield lines


def refuse_lines(lines: pl.DataFrame, file: File, expected: str) -> None:
    if len(lines):
        raise DataError(
            f"{file.name}, line {lines['number'][0]}: found {quoted(lines['line'][0])}; expected {expected}."
        )


def as_batch(frame: pl.DataFrame) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays([column.rechunk().to_arrow() for column in frame], frame.columns)
