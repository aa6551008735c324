"""Zip archives, of which `.npz` files and workbooks are two kinds."""

import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from mlbatch.errors import DataError, listed
from mlbatch.sources.formats.read_ahead import open_with_read_ahead
from mlbatch.sources.table import File

MOST_STREAMED = 64 << 30  # In bytes, once unpacked.
_PASSWORD_FLAG = 1


@contextmanager
def open_archive(file: File, most_bytes: int = MOST_STREAMED) -> Iterator[zipfile.ZipFile]:
    """`zipfile` never gives more of a member than the archive's directory says, so the directory can be trusted."""
    try:
        with open_with_read_ahead(file) as source, zipfile.ZipFile(source) as archive:
            refuse_size(file, sum(member.file_size for member in archive.infolist()), most_bytes)
            if any(member.flag_bits & _PASSWORD_FLAG for member in archive.infolist()):
                raise DataError(f"{file.name} needs a password. Unpack it first.")
            yield archive
    except NotImplementedError as error:
        raise DataError(f"{file.name} is packed in a way that Python cannot read ({error}). Unpack it first.") from None
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError) as error:
        raise OSError(str(error) or "it ends too early") from None


def refuse_size(file: File, size: int, most_bytes: int) -> None:
    if size > most_bytes:
        raise DataError(
            f"{file.name} unpacks to {size / 2**30:,.1f} GiB, but the limit for its kind is {most_bytes >> 30} GiB. "
            "Cut it into several files in one folder, or write it as Parquet."
        )


def only_member(archive: zipfile.ZipFile, file: File) -> str:
    """The name of the one data file. macOS adds hidden files of its own to what it packs."""
    names = [
        member.filename
        for member in archive.infolist()
        if not member.is_dir()
        and "__MACOSX" not in member.filename.split("/")
        and not member.filename.rpartition("/")[2].startswith(".")
    ]
    if len(names) != 1:
        found = f"several files: {listed(names)}" if names else "no file"
        raise DataError(f"{file.name} holds {found}. Unpack it and name the data, or pack each data file alone.")
    return names[0]
