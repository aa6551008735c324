"""The lines of LIBSVM's files, with each one's labels as a sorted set."""

from collections.abc import Iterator

import polars as pl

from mlbatch.errors import UsageError
from mlbatch.sources.formats.libsvm import split_labels
from mlbatch.sources.formats.streams import numbered_lines
from mlbatch.sources.listing import file_at
from mlbatch.sources.table import File, naming_faults
from mlbatch.storage.locations import Location


def existing_file(path: str) -> File:
    location = Location.parse(path)
    if not location.info().is_file:
        raise UsageError(f"{location} is not a file.")
    return file_at(location)


def lines_of(file: File) -> Iterator[pl.DataFrame]:
    with naming_faults(file):
        yield from numbered_lines(file, "utf-8")


def labelled_lines(file: File) -> Iterator[pl.DataFrame]:
    """Blocks with `labels` and `features`. Labels are text, and sort as text."""
    for lines in lines_of(file):
        labels = pl.col("labels").str.extract_all(r"[^\s,]+").list.unique().list.sort()
        yield split_labels(lines, file).with_columns(labels)
