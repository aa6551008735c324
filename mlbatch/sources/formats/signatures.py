"""Tells what a file is by its first bytes, where it cannot be read as it stands."""

import re
from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa

from mlbatch.errors import DataError
from mlbatch.sources.formats.read_ahead import open_with_read_ahead
from mlbatch.sources.formats.streams import compression_of, open_bytes
from mlbatch.sources.table import File

_HEAD = 1024
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x1f\x80]")
_AS_PARQUET = "write the table as Parquet"
_AS_NPZ = "save its arrays with np.savez(path, y_true=..., y_score=...)"
_ZIP = rb"PK\x03\x04"


@dataclass(frozen=True)
class _Signature:
    start: bytes  # A pattern.
    what: str
    advice: str
    own_names: tuple[str, ...] = ()  # The formats and compressions that do read it.
    is_text: bool = False


def _misnamed(start: bytes, what: str, name: str, *others: str) -> _Signature:
    return _Signature(start, what, f"End its name in .{name}, or give --input-format {name}", (name, *others))


def _compressed(start: bytes, what: str, ending: str, *others: str) -> _Signature:
    return _Signature(start, what, f"Unpack it; or, if it holds text, end its name in .{ending}", (ending, *others))


# The first that matches counts, so the kinds of zip stand before zip itself.
_SIGNATURES = (
    _Signature(
        rb"version https://git-lfs", "a Git LFS pointer, not the data", "Run 'git lfs pull' to fetch it", is_text=True
    ),
    _Signature(
        rb"(?i:(?:\xef\xbb\xbf)?\s*<(?:!doctype html|html|head)\b)",
        "an HTML page, perhaps an error or a login page that a download saved",
        "Download the file itself",
        is_text=True,
    ),
    _Signature(
        rb"(?:\xef\xbb\xbf)?\s*<(?:\?xml|Error>)",
        "XML, perhaps an error that a download saved",
        "Download the file again, or export the table as CSV",
        is_text=True,
    ),
    _Signature(
        _ZIP + rb".{26}[^/]*/data\.pkl|\x80\x02\x8a\x0al\xfc\x9c",
        "a PyTorch file, which holds a pickle",
        f"Nothing is unpickled here. If you trust it, load it with torch.load and {_AS_NPZ}",
    ),
    _Signature(
        rb"\x80[\x02-\x05]",
        "a Python pickle",
        f"Nothing is unpickled here. If you trust it, load it in Python, and {_AS_PARQUET} or {_AS_NPZ}",
    ),
    _Signature(rb"MATLAB [57]\.", "a MATLAB file", f"Load it with scipy.io.loadmat (or h5py, for 7.3), and {_AS_NPZ}"),
    _Signature(rb"\x89HDF\r\n", "an HDF5 file", f"Load it with h5py or pandas, and {_AS_NPZ} or {_AS_PARQUET}"),
    _Signature(rb".{4}\0{4}\{[\"\s]", "a safetensors file", f"Load it with safetensors.numpy, and {_AS_NPZ}"),
    _Signature(
        rb"ORC[\x00-\x08\x0a-\x1f\x80-\xff]|ORC.\0", "an ORC file", f"Read it with pyarrow.orc, and {_AS_PARQUET}"
    ),
    _Signature(rb"Obj\x01", "an Avro file", f"Read it with polars.read_avro, and {_AS_PARQUET}"),
    _Signature(rb"SQLite format 3\0", "a SQLite database", f"Export the rows as CSV, or {_AS_PARQUET}"),
    _Signature(rb".{8}DUCK", "a DuckDB database", f"Use COPY to {_AS_PARQUET}"),
    _Signature(rb"\xd0\xcf\x11\xe0", "an old .xls workbook, or one with a password", "Save it as plain .xlsx or CSV"),
    _Signature(_ZIP + rb".{26}mimetypeapplication/vnd\.oasis", "an OpenDocument file", "Save it as .xlsx or CSV"),
    _Signature(rb"%PDF-", "a PDF document", "Export the table from its source as CSV", is_text=True),
    _Signature(rb".{257}ustar", "a tar archive", "Unpack it, and name the folder or the file"),
    _Signature(rb"7z\xbc\xaf\x27\x1c", "a 7-Zip archive", "Unpack it, and name the folder or the file"),
    _Signature(rb"Rar!\x1a\x07", "a RAR archive", "Unpack it, and name the folder or the file"),
    _Signature(rb"\xfd7zXZ\0", "compressed with xz", "Unpack it, or compress it as .gz, .zst, .bz2 or .zip"),
    _Signature(rb"\x04\x22\x4d\x18", "compressed with LZ4", "Unpack it, or compress it as .gz, .zst, .bz2 or .zip"),
    _misnamed(rb"PAR1", "Parquet", "parquet"),
    _misnamed(rb"ARROW1\0", "an Arrow file", "arrow"),
    _misnamed(rb"\x93NUMPY", "one NumPy array", "npy"),
    _misnamed(_ZIP + rb".{26}(?:\[Content_Types\]\.xml|_rels/|docProps/|xl/)", "an Excel workbook", "xlsx"),
    _misnamed(_ZIP + rb".{26}[\w-]+\.npy", "a NumPy archive", "npz", "npy"),
    _compressed(_ZIP, "a zip archive", "zip", "npz", "xlsx"),
    _compressed(rb"\x1f\x8b", "compressed with gzip", "gz"),
    _compressed(rb"\x28\xb5\x2f\xfd", "compressed with Zstandard", "zst"),
    _compressed(rb"BZh[1-9]1AY&SY", "compressed with bzip2", "bz2"),
)


def refuse_foreign(file: File, format: str | None) -> None:
    """Says nothing of a file that may be what it is taken for."""
    with open_with_read_ahead(file) as source:
        head = source.read(_HEAD)
    compression = compression_of(file)
    _refuse(file, head, {format, compression}, "is")
    if compression and format != "parquet":
        with suppress(OSError, pa.ArrowException), open_bytes(file) as source:  # Its reader will report the damage.
            _refuse(file, source.read(_HEAD), {format}, "holds what is")
    elif compression and not head.startswith(b"PAR1"):
        raise DataError(f"{file.name} is packed as a whole, and Parquet cannot be read so. Unpack it.")


def _refuse(file: File, head: bytes, taken_for: set[str | None], verb: str) -> None:
    is_binary = _CONTROL_BYTE.search(head) is not None  # A CSV's header may start with any letters.
    for signature in _SIGNATURES:
        if (is_binary or signature.is_text) and re.match(signature.start, head, re.DOTALL):
            if taken_for.isdisjoint(signature.own_names):
                raise DataError(f"{file.name} {verb} {signature.what}. {signature.advice}.")
            return
