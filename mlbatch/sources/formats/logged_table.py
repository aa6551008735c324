"""What Delta and Iceberg share: the files that a log lists, and their partition values as folder keys."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import TypeVar

import polars as pl
import pyarrow as pa

from mlbatch.arrays import to_polars
from mlbatch.errors import DataError, NoRowsError
from mlbatch.sources.formats.logged_fields import LoggedField
from mlbatch.sources.formats.logged_parquet import Edits, LoggedFormat
from mlbatch.sources.listing import file_at
from mlbatch.sources.table import File
from mlbatch.sources.text_types import TextType
from mlbatch.storage.locations import Location

_REQUESTS_AT_ONCE = 16
T = TypeVar("T")
U = TypeVar("U")


@dataclass(frozen=True)
class LoggedTable:
    format: LoggedFormat
    files: list[File]
    key_types: dict[str, TextType]


def logged_table(
    name: str,
    *,
    columns: Sequence[LoggedField],
    places: Sequence[Location],
    edits: Sequence[Edits],
    keys: dict[str, pa.Array],
) -> LoggedTable:
    """`places`, `edits` and each of the `keys` have one item for each live file."""
    if not places:
        raise NoRowsError(f"{name} holds no live rows.")
    place, times = Counter(places).most_common(1)[0]
    if times > 1:
        raise DataError(f"The log of {name} lists {place} twice, so its rows would count twice. Repair the table.")
    texts = {key: to_polars(values).cast(pl.String).to_list() for key, values in keys.items()}
    files = [
        replace(file, keys={key: texts[key][index] for key in keys}, edits=edits[index])
        for index, file in enumerate(side_by_side(lambda place: _live_file(place, name), places))
    ]
    return LoggedTable(
        format=LoggedFormat(columns=tuple(column for column in columns if column.name not in keys)),
        files=files,
        key_types={column.name: key_type(column.type) for column in columns if column.name in keys},
    )


def side_by_side(fetch: Callable[[T], U], items: Iterable[T]) -> list[U]:
    """A log may list thousands of files, and each request to an object store is mostly waiting."""
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as threads:
        return list(threads.map(fetch, items))


def _live_file(place: Location, table: str) -> File:
    try:
        return file_at(place)
    except FileNotFoundError:
        raise DataError(
            f"The log of {table} lists {place}, which is not there. Restore the file, or repair the table."
        ) from None


def whole_path(path: str, options: str) -> Location:
    """A log's absolute path or URI, with no escapes left in it. `options` are those of the table's own URI."""
    if path.startswith("file:"):
        return Location("/" + path.removeprefix("file:").lstrip("/"))
    return Location.parse(f"{path}?{options}" if options and "://" in path else path)


def options_of(location: Location) -> str:
    return location.root.partition("?")[2]


def key_type(kind: pa.DataType) -> TextType:
    if pa.types.is_timestamp(kind):
        return TextType.ZONED if kind.tz else TextType.TIMESTAMP
    tests = {
        TextType.WHOLE: pa.types.is_integer(kind),
        TextType.NUMBER: pa.types.is_floating(kind) or pa.types.is_decimal(kind),
        TextType.BOOLEAN: pa.types.is_boolean(kind),
        TextType.DATE: pa.types.is_date(kind),
    }
    return next((key_type for key_type, holds in tests.items() if holds), TextType.TEXT)
