"""What every input is to the rest of the package: files of one format, read in chunks of columns."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any

import polars as pl
import pyarrow as pa

from mlbatch.arrays import text_array, to_polars
from mlbatch.errors import DataError, RunError, listed
from mlbatch.storage.locations import Location, is_transfer_fault

CHUNK_CELLS = 1 << 20
CHUNK_ROWS = 1 << 17


@dataclass(frozen=True)
class File:
    name: str
    size: int
    location: Location | None = None
    modified: int = 0  # In seconds.
    version: str | None = None
    keys: dict[str, str | None] = field(default_factory=dict)  # Hive partition values.
    data: Any = None  # An object in memory, in place of a location.
    first_row: int = 0  # Where that object starts in what the user passed.

    @property
    def place(self) -> Location:
        assert self.location is not None
        return self.location

    @property
    def identity(self) -> str:
        return self.name if self.place.root else os.path.realpath(self.name)

    def key(self, name: str) -> str | None:
        if name not in self.keys:
            raise DataError(f"{self.name} lies in no '{name}=' folder, unlike other files. Move it into one.")
        return self.keys[name]

    def check_unchanged(self) -> None:
        if self.location is None:
            return
        if self.version is not None:
            same = self.location.version() == self.version
        else:
            info = self.location.info()
            same = (info.size, (info.mtime_ns or 0) // 10**9) == (self.size, self.modified)
        if not same:
            raise RunError(f"{self.name} changed during the run. Run again once its writer has finished.")


@dataclass(frozen=True)
class Partition:
    """A file, or a range of its rows."""

    file: File
    start: int = 0
    stop: int | None = None
    rows_before: int = 0  # In the table's earlier files.


@dataclass(frozen=True)
class Wanted:
    """The columns to read."""

    names: tuple[str, ...]
    coded: frozenset[str] = frozenset()  # Few distinct texts, so best read as a dictionary.
    cells: frozenset[str] = frozenset()  # Label sets, in which empty text is a value.
    numbers: frozenset[str] = frozenset()
    patterns: tuple[str, ...] = ()  # A file must have no further column that matches one of these,
    known: frozenset[str] = frozenset()  # other than those in the table's first file.
    most_rows: int = CHUNK_ROWS
    threads: bool = False

    def find(self, schema: pa.Schema, file: File) -> list[str]:
        """The wanted columns as this file spells them."""
        present = schema.names
        counts = Counter(present)
        found = [name if name in counts else spelt_as(name, present) for name in self.names]
        for name, spelling in zip(self.names, found):
            if spelling is None:
                raise DataError(
                    f"{file.name} has no column {name!r}, which other files have. It has {listed(present)}."
                )
            if counts[spelling] > 1:
                raise DataError(f"{file.name} has more than one column named {spelling!r}. Rename or remove one.")
        for name in counts.keys() - self.known - set(found) if self.patterns else ():
            if any(matches(name, pattern) for pattern in self.patterns) and not is_index(name):
                raise DataError(
                    f"{file.name} has the column {name!r}, which other files lack. Name the label columns in a list."
                )
        return [name for name in found if name is not None]

    def rows_for(self, cells_per_row: float) -> int:
        # Each column costs a call or two for each chunk, so very wide tables take taller chunks.
        cells = max(CHUNK_CELLS, min(8192 * len(self.names), 16 * CHUNK_CELLS))
        return max(1, min(self.most_rows, int(cells / max(cells_per_row, 1))))


@dataclass(frozen=True)
class Description:
    schema: pa.Schema
    implied: dict[str, Any] = field(default_factory=dict)  # Settings that the format implies, unless given.
    label_names: dict[str, list[str]] = field(default_factory=dict)  # By column, from the schema's metadata.
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Format:
    """Reads one kind of file."""

    is_text = False  # Whether numbers arrive as text.

    def describe(self, file: File) -> Description:
        raise NotImplementedError

    def blocks(self, file: File) -> list[int] | None:
        """The rows in each part of the file that can be read alone; None where only a full read would tell."""
        return None

    def read(self, partition: Partition, wanted: Wanted) -> Iterator[pa.RecordBatch]:
        """The partition's rows, with the wanted columns in order."""
        raise NotImplementedError


@dataclass(frozen=True)
class Chunk:
    columns: dict[str, pa.Array]
    rows: int
    partition: Partition
    start: int  # The first row's number in its file, from 0.

    @property
    def first(self) -> int:
        """The first row's number in the whole table."""
        return self.partition.rows_before + self.start

    def slice(self, start: int, stop: int) -> "Chunk":
        columns = {name: column[start:stop] for name, column in self.columns.items()}
        return Chunk(columns, stop - start, self.partition, self.start + start)

    def column(self, name: str) -> pa.Array:
        if name in self.columns:
            return self.columns[name]
        value = text_array([self.partition.file.key(name)])
        zeros = pa.Array.from_buffers(pa.int32(), self.rows, [None, pa.py_buffer(bytes(4 * self.rows))])
        return pa.DictionaryArray.from_arrays(zeros, value, safe=False)


@dataclass(frozen=True)
class Table:
    name: str
    format: Format
    files: tuple[File, ...]
    pruned: bool = False  # Whether --where removed files unread.
    skipped: tuple[str, ...] = ()  # Files of no known format that lay among the others.

    @cached_property
    def description(self) -> Description:
        file = next((file for file in self.files if file.size), self.files[0])
        with naming_faults(file):
            return self.format.describe(file)

    @cached_property
    def keys(self) -> list[str]:
        return list(dict.fromkeys(key for file in self.files for key in file.keys))

    @cached_property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*self.description.schema.names, *self.keys]))


def read_chunks(format: Format, partition: Partition, wanted: Wanted) -> Iterator[Chunk]:
    file, start = partition.file, partition.start
    with naming_faults(file):
        for batch in map(_without_views, format.read(partition, wanted)):
            for offset in range(0, batch.num_rows, wanted.most_rows):
                piece = batch if batch.num_rows <= wanted.most_rows else batch.slice(offset, wanted.most_rows)
                yield Chunk(dict(zip(wanted.names, piece.columns)), piece.num_rows, partition, start)
                start += piece.num_rows
    file.check_unchanged()
    if partition.stop not in (None, start):
        raise DataError(f"{file.name} is damaged: it holds fewer rows than it says. Write it again.")


def _without_views(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Many of PyArrow's functions do not take the string views that Polars writes."""
    if not any("_view" in str(kind) for kind in set(batch.schema.types)):
        return batch
    return pa.RecordBatch.from_arrays([to_polars(column).to_arrow() for column in batch.columns], batch.schema.names)


@contextmanager
def naming_faults(file: File) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise DataError(
            f"{file.name} is not text in the expected encoding ({error}). Save it as UTF-8, or give --encoding."
        ) from None
    except (OSError, pa.ArrowException, pl.exceptions.PolarsError, DataError) as error:
        if is_transfer_fault(error) or isinstance(error, MemoryError):
            raise
        file.check_unchanged()  # A file that is being replaced looks damaged.
        if isinstance(error, DataError):
            raise
        cause = str(error).strip().partition("\n")[0].rstrip(".")[:300]
        way_out = "save it as UTF-8 or give --encoding" if "UTF8" in cause else "write it again or check --input-format"
        raise DataError(
            f"{file.name} is damaged, half-written or in another format: {cause}. Please {way_out}."
        ) from None


def spelt_as(name: str, names: Sequence[str]) -> str | None:
    """The name itself, or else the only one that differs from it in letter case alone."""
    if name in names:
        return name
    alike = {other for other in names if other.casefold() == name.casefold()}
    return alike.pop() if len(alike) == 1 else None


def matches(name: str, pattern: str) -> bool:
    return fnmatchcase(name.lower(), pattern.lower().replace("[", "[[]").replace("?", "[?]"))


def is_index(name: str) -> bool:
    """Whether pandas or Dask wrote this column for an index with no name."""
    return name.startswith(("Unnamed: ", "__index_level_", "__null_dask_index__")) or not name
