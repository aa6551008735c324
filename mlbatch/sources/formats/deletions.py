"""Where a log keeps the numbers of a file's deleted rows. A task gets a small reference, and reads them there."""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa

from mlbatch.arrays import Array, to_polars
from mlbatch.errors import DataError
from mlbatch.sources.formats.parquet import ParquetFormat
from mlbatch.sources.projection import Projection
from mlbatch.sources.table import File, Partition
from mlbatch.storage.locations import Location, is_transfer_fault

_BITMAP_MAGIC = bytes.fromhex("d1d33964")
_WORD = 4  # Bytes, of a bitmap's length and of its checksum.


class Deletions:
    def rows(self) -> Array:
        """Numbered from 0 in the data file."""
        raise NotImplementedError


def deleted_rows(sources: Sequence[Deletions]) -> Array:
    """Rising, and each once."""
    rows = np.concatenate([np.empty(0, np.int64), *(source.rows() for source in sources)])
    return rows if (rows[1:] > rows[:-1]).all() else pl.Series(rows).unique().sort().to_numpy()


@dataclass(frozen=True)
class InlineBitmap(Deletions):
    """A deletion vector that is short enough to lie in the log."""

    log: Location
    data: bytes
    count: int

    def rows(self) -> Array:
        with _reading(self.log):
            return _rows_in_bitmap(self.data, self.count)


@dataclass(frozen=True)
class StoredBitmap(Deletions):
    """A deletion vector in a file, between its length and its checksum."""

    location: Location
    offset: int
    size: int
    count: int

    def rows(self) -> Array:
        with _reading(self.location), self.location.open() as source:
            framed = source.read_at(min(_WORD + self.size + _WORD, source.size()), self.offset)
            length, data, checksum = framed[:_WORD], framed[_WORD:-_WORD], framed[-_WORD:]
            if int.from_bytes(length) != self.size or int.from_bytes(checksum) != zlib.crc32(data):
                raise ValueError("a deletion vector fails its checksum")
            return _rows_in_bitmap(data, self.count)


def _rows_in_bitmap(data: bytes, count: int) -> Array:
    from pyroaring import BitMap64

    if not data.startswith(_BITMAP_MAGIC):
        raise ValueError("a deletion vector is not a portable Roaring bitmap")
    bitmap = BitMap64.deserialize(data[len(_BITMAP_MAGIC) :])
    if len(bitmap) != count:
        raise ValueError(f"a deletion vector holds {len(bitmap):,} rows, and the log says {count:,}")
    return np.frombuffer(bitmap.to_array(), np.int64)


@dataclass(frozen=True)
class PositionDeletes(Deletions):
    """The stretch of one of Iceberg's delete files that speaks of one data file."""

    stretch: Partition
    data_file: str  # As the delete file spells it.

    def rows(self) -> Array:
        positions = [np.empty(0, np.int64)]
        for frame in _delete_rows(self.stretch, ("file_path", "pos")):
            positions.append(frame.filter(pl.col("file_path") == self.data_file)["pos"].to_numpy())
        return np.concatenate(positions)


def position_deletes_in(file: File) -> list[PositionDeletes]:
    """One for each data file that the delete file names."""
    stretches: dict[str, Partition] = {}
    before = 0
    for frame in _delete_rows(Partition(file), ("file_path",)):
        row = pl.col("row").cast(pl.Int64) + before
        ends = frame.with_row_index("row").group_by("file_path").agg(start=row.min(), stop=row.max() + 1)
        for path, start, stop in ends.rows():
            stretches[path] = Partition(file, stretches[path].start if path in stretches else start, stop)
        before += len(frame)
    return [PositionDeletes(stretch, path) for path, stretch in stretches.items()]


def _delete_rows(stretch: Partition, columns: tuple[str, ...]) -> Iterator[pl.DataFrame]:
    with _reading(stretch.file.place):
        for batch in ParquetFormat().read(stretch, Projection(columns, coded=frozenset({"file_path"}))):
            batch.validate(full=True)
            if any(column.null_count for column in batch.columns):
                raise ValueError("it holds a null")
            yield pl.DataFrame({name: to_polars(batch[name]) for name in columns})


@contextmanager
def _reading(location: Location) -> Iterator[None]:
    """Blames the file of deletions for a fault, and not the data file that is being read."""
    try:
        yield
    except FileNotFoundError:
        raise DataError(
            f"The table's log lists {location}, which is not there. Restore the file, or repair the table."
        ) from None
    except (ValueError, OSError, pa.ArrowException) as error:
        if is_transfer_fault(error) or isinstance(error, MemoryError):
            raise
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise DataError(f"Cannot tell the deleted rows from {location}: {cause}. Restore it.") from None
