"""What every input is to the rest of the package: files of one format, read in chunks of columns."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any

import polars as pl
import pyarrow as pa

from mlbatch.arrays import Array, is_text, text_array, to_arrow
from mlbatch.errors import DataError, RunError
from mlbatch.sources.boundary import Trust, UnsoundColumn, checked
from mlbatch.sources.projection import Computed, Lookout, Projection, dead_ends_of
from mlbatch.sources.sizes import even_cuts
from mlbatch.sources.text_types import TextType
from mlbatch.storage.locations import Location, is_transfer_fault
from mlbatch.storage.refusals import is_denied


@dataclass(frozen=True)
class File:
    name: str
    size: int
    location: Location | None = None
    modified: int = 0  # In seconds.
    version: str | None = None
    keys: dict[str, str | None] = field(default_factory=dict)  # Hive partition values.
    # What a table's log says of its rows, such as which are deleted. Its repr is a part of the file's key in the cache.
    edits: Any = None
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
class Description:
    schema: pa.Schema
    implied: dict[str, Any] = field(default_factory=dict)  # Settings that the format implies, unless given.
    label_names: dict[str, list[str]] = field(default_factory=dict)  # By column, from the schema's metadata.
    notes: tuple[str, ...] = ()
    is_matrix: bool = False  # Whether the one column holds the rows of a matrix.


@dataclass(frozen=True)
class Format:
    """Reads one kind of file."""

    is_text = False  # Whether numbers arrive as text.
    has_dates_as_text = False  # Whether only dates do.
    has_schema = True  # Whether each file says which columns and fields it has.
    trust = Trust.NOTHING

    def describe(self, file: File) -> Description:
        raise NotImplementedError

    def blocks(self, file: File) -> list[int] | None:
        """The rows in each part of the file that can be read alone; None where only a full read would tell."""
        return None

    def read(self, partition: Partition, projection: Projection) -> Iterator[pa.RecordBatch]:
        """The partition's rows, with the projection's columns in order."""
        raise NotImplementedError

    def search(self, files: tuple[File, ...], lookout: Lookout) -> list[pa.Field]:
        """Columns that the description lacks, in a format whose rows need not all have every column."""
        return []


@dataclass(frozen=True)
class Chunk:
    columns: dict[str, pa.Array]
    rows: int
    partition: Partition
    start: int  # The first row's number in its file, from 0.
    picked: Array | None = None  # Where rows were filtered out: each remaining one's distance from `start`.

    @property
    def first(self) -> int:
        """The first row's number in the whole table."""
        return self.partition.rows_before + self.start

    def place_of(self, row: int) -> int:
        """The number that users see: from 1, in the file or in the object that they passed."""
        distance = row if self.picked is None or not self.rows else int(self.picked[row])
        return self.partition.file.first_row + self.start + distance + 1

    def slice(self, start: int, stop: int) -> "Chunk":
        columns = {name: column[start:stop] for name, column in self.columns.items()}
        if self.picked is None:
            return Chunk(columns, stop - start, self.partition, self.start + start)
        return replace(self, columns=columns, rows=stop - start, picked=self.picked[start:stop])

    def take(self, rows: Array) -> "Chunk":
        indices = to_arrow(rows)
        columns = {name: column.take(indices) for name, column in self.columns.items()}
        return replace(self, columns=columns, rows=len(rows), picked=rows if self.picked is None else self.picked[rows])

    def dead_ends(self, name: str) -> pa.Array:
        return self.columns.get(dead_ends_of(name), pa.nulls(self.rows))

    def column(self, name: str) -> pa.Array:
        if name in self.columns:
            return self.columns[name]
        value = self.partition.file.key(name)
        if value is None:
            return pa.nulls(self.rows, pa.large_string())
        zeros = pa.Array.from_buffers(pa.int32(), self.rows, [None, pa.py_buffer(bytes(4 * self.rows))])
        return pa.DictionaryArray.from_arrays(zeros, _dictionary_of_one(value), safe=False)


@lru_cache(maxsize=64)
def _dictionary_of_one(text: str) -> pa.Array:
    return text_array([text])


@dataclass(frozen=True)
class Table:
    name: str
    format: Format
    description: Description
    all_files: tuple[File, ...]
    key_types: dict[str, TextType] = field(default_factory=dict)
    pruned: frozenset[str] = frozenset()  # The names of the files whose folders --where rules out.
    skipped: tuple[str, ...] = ()  # Files of no known format that lay among the others.
    late_rows: tuple[Chunk, ...] = ()  # Rows that an earlier plan did not fit. They are part of every sample.
    late_texts: tuple[tuple[str, str], ...] = ()  # By column, the cells that an earlier plan's types did not fit.
    computed: tuple[Computed, ...] = ()
    computed_types: dict[str, pa.DataType] = field(default_factory=dict)
    from_json: frozenset[str] = frozenset()  # The nested fields that lie in text.

    @cached_property
    def files(self) -> tuple[File, ...]:
        return tuple(file for file in self.all_files if file.name not in self.pruned)

    @property
    def keys(self) -> list[str]:
        return list(self.key_types)

    @cached_property
    def stored_columns(self) -> list[str]:
        """Those inside the files. A folder's key hides a column of the same name, as in Hive and DuckDB."""
        hidden = {key.casefold() for key in self.keys}
        stored = [name for name in self.description.schema.names if name.casefold() not in hidden]
        return [*stored, *(name for name in self.computed_types if name not in stored)]

    @cached_property
    def nested(self) -> dict[str, str]:
        """The columns that are nested fields, each with the one that it lies in."""
        return {each.name: each.sources[0] for each in self.computed if each.steps}

    def arrives_as_text(self, column: str) -> bool:
        """Whether it is text that may spell numbers or dates: a CSV's cell, or a value from JSON in a cell."""
        return column in self.from_json if column in self.computed_types else self.format.is_text

    @cached_property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*self.stored_columns, *self.keys]))

    def type_of(self, column: str) -> pa.DataType:
        if column in self.computed_types:
            return self.computed_types[column]
        schema = self.description.schema
        kind = (
            pa.large_string()
            if column in self.key_types
            else schema.field(schema.get_all_field_indices(column)[0]).type
        )
        return getattr(kind, "storage_type", kind)

    def with_columns(self, fields: list[pa.Field]) -> "Table":
        schema = pa.schema([*self.description.schema, *fields])
        return replace(self, description=replace(self.description, schema=schema))


def read_chunks(format: Format, partition: Partition, projection: Projection) -> Iterator[Chunk]:
    file, start = partition.file, partition.start
    stored = projection.stored(file.keys) if projection.computed else projection
    with naming_faults(file):
        for batch in format.read(partition, stored):
            columns = {name: _checked(column, name, file, format) for name, column in zip(stored.names, batch.columns)}
            for chunk in _cut_by_rows(Chunk(columns, batch.num_rows, partition, start), projection.most_rows):
                yield from _cut_by_entries(_with_computed(chunk, stored, projection), projection)
            start += batch.num_rows
    file.check_unchanged()
    if partition.stop not in (None, start):
        raise DataError(f"{file.name} is damaged: it holds fewer rows than it says. Write it again.")


def _with_computed(chunk: Chunk, stored: Projection, wanted: Projection) -> Chunk:
    if not stored.computed:
        return chunk
    columns, file = dict(chunk.columns), chunk.partition.file

    def column(name: str) -> pa.Array:
        if name in columns or name in file.keys:
            return columns[name] if name in columns else chunk.column(name)
        return pa.nulls(chunk.rows)

    for each in stored.computed:
        made = each.computed(column, chunk.rows, file.name)
        columns.pop(dead_ends_of(each.name), None)
        columns |= {
            name: array if each.steps else _checked(array, name, file, Format()) for name, array in made.items()
        }
    kept = (own for name in wanted.names for own in (name, dead_ends_of(name)))
    return replace(chunk, columns={name: columns[name] for name in kept if name in columns})


def _cut_by_rows(chunk: Chunk, most_rows: int) -> Iterator[Chunk]:
    for start in range(0, chunk.rows, most_rows):
        yield chunk if chunk.rows <= most_rows else chunk.slice(start, min(start + most_rows, chunk.rows))


def _cut_by_entries(chunk: Chunk, projection: Projection) -> Iterator[Chunk]:
    """A reader goes by the average row, so a stretch of long rows can give it far more entries than it meant."""
    label_columns = [
        column
        for name, column in chunk.columns.items()
        # A coded text is one label, however long.
        if name in projection.cells and not (name in projection.coded and is_text(column.type))
    ]
    for start, stop in pairwise(even_cuts(label_columns, chunk.rows)):
        yield chunk if stop - start == chunk.rows else chunk.slice(start, stop)


def _checked(column: pa.Array, name: str, file: File, format: Format) -> pa.Array:
    try:
        return checked(column, format.trust)
    except UnsoundColumn as fault:
        raise DataError(f"{file.name}, column {name!r}: {fault}.") from None


@contextmanager
def naming_faults(file: File) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise DataError(
            f"{file.name} is not text in the expected encoding ({error}). Save it as UTF-8, or give --encoding."
        ) from None
    except (OSError, pa.ArrowException, pl.exceptions.PolarsError, DataError) as error:
        if isinstance(error, OSError) and is_denied(error) and file.name not in str(error):
            raise PermissionError(f"{file.name}: {error}") from error  # S3 does not say which object it denied.
        if is_transfer_fault(error) or isinstance(error, MemoryError):
            raise
        file.check_unchanged()  # A file that is being replaced looks damaged.
        if isinstance(error, DataError):
            raise
        cause = str(error).strip().partition("\n")[0].rstrip(".")[:300]
        if isinstance(error, pa.ArrowNotImplementedError):
            raise DataError(f"{file.name} uses what PyArrow cannot read: {cause}. Write it in a plainer way.") from None
        raise DataError(
            f"{file.name} is damaged, half-written or in another format: {cause}. "
            "Write it again, or check --input-format."
        ) from None
