"""Whatever the user passed, as a table. Each source is opened once for a run, however often the run reads it."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from mlbatch.errors import NoRowsError
from mlbatch.settings import Settings
from mlbatch.sources.copies import refuse_copies
from mlbatch.sources.endings import choose_format
from mlbatch.sources.formats.arrow import ArrowFormat
from mlbatch.sources.formats.delimited import DelimitedFormat
from mlbatch.sources.formats.header import HeaderFinder
from mlbatch.sources.formats.jsonl import JsonLinesFormat
from mlbatch.sources.formats.libsvm import LibsvmFormat
from mlbatch.sources.formats.logged import open_logged
from mlbatch.sources.formats.matrices import NpyFormat
from mlbatch.sources.formats.memory import table_in_memory
from mlbatch.sources.formats.names import FormatName
from mlbatch.sources.formats.parquet import ParquetFormat
from mlbatch.sources.formats.trec import TrecFormat
from mlbatch.sources.listing import hive_keys, list_files
from mlbatch.sources.projection import spelt_as
from mlbatch.sources.table import Description, File, Format, Table, naming_faults
from mlbatch.sources.text_types import KEY_TYPES, TextType, narrowest_type

# Given a table's name, files and the types of their keys: the names of the files that need not be read.
Pruner = Callable[[str, list[File], dict[str, TextType]], frozenset[str]]


@dataclass(frozen=True)
class Opener:
    settings: Settings
    usual_names: tuple[str, ...] = ()  # By which the header of a text file can be told from a title.
    grouping_names: tuple[str, ...] = ()  # The columns that --where and --by name.
    prune: Pruner = lambda *_: frozenset()

    def open(self, source: Any, is_truth: bool) -> Table:
        if not isinstance(source, str | os.PathLike):
            return table_in_memory(source, is_truth, self.settings)
        path = os.fspath(source)
        shown = path.partition("?")[0] if "://" in path else path
        format, files, skipped, logged_types = self._list(path, is_truth)
        files = _with_keys_above(files, lambda key: spelt_as(key, self.grouping_names) is not None)
        pruned = self.prune(shown, files, _key_types(files) | logged_types)
        description = _describe(format, [file for file in files if file.name not in pruned], shown)
        # In the part of the path that the user typed, `id=7` is less likely to be meant than the files' own `id`.
        files = _with_keys_above(files, lambda key: spelt_as(key, description.schema.names) is None)
        if type(format) in (ParquetFormat, ArrowFormat):
            format = replace(format, label_names=description.label_names)  # type: ignore[call-arg]
        return Table(
            name=shown,
            format=format,
            description=description,
            all_files=tuple(files),
            key_types=_key_types(files) | logged_types,
            pruned=pruned,
            skipped=tuple(file.name for file in skipped),
        )

    def _list(self, path: str, is_truth: bool) -> tuple[Format, list[File], list[File], dict[str, TextType]]:
        """The format, its files, the other files, and the types that a log gives the folder keys."""
        given = (self.settings.truth_format if is_truth else None) or self.settings.input_format
        if (logged := open_logged(path, given)) is not None:
            return logged.format, logged.files, [], logged.key_types
        listing = list_files(path)
        choice = choose_format(listing.files, given, "--truth-format" if is_truth else "--input-format")
        refuse_copies(listing.base.path, choice.files)
        return self._format(choice.format, is_truth, is_given=given is not None), choice.files, choice.skipped, {}

    def _format(self, name: FormatName, is_truth: bool, is_given: bool) -> Format:
        settings = self.settings
        if name in (FormatName.CSV, FormatName.TSV):
            finder = HeaderFinder(
                delimiter="," if name is FormatName.CSV else "\t",
                given_names=settings.truth_columns if is_truth else settings.pred_columns,
                usual_names=self.usual_names,
                quote=settings.quote,
            )
            return DelimitedFormat(finder, settings.encoding)
        formats = {
            FormatName.PARQUET: ParquetFormat(),
            FormatName.ARROW: ArrowFormat(),
            FormatName.JSONL: JsonLinesFormat(settings.encoding, is_certain=is_given),
            FormatName.NPY: NpyFormat(is_truth, wants_scores=bool(settings.score) or settings.sets_threshold),
            FormatName.LIBSVM: LibsvmFormat(is_truth, settings.encoding),
            FormatName.TREC: TrecFormat(is_truth, settings.encoding),
        }
        return formats[name]


def _describe(format: Format, files: list[File], name: str) -> Description:
    """By the first file that has any column. Each later file is held against it as it is read."""
    for file in sorted(files, key=lambda file: not file.size):
        with naming_faults(file):
            description = format.describe(file)
        if description.schema.names:
            return description
    raise NoRowsError(f"{name} has no rows.")


def _with_keys_above(files: list[File], is_wanted: Callable[[str], bool]) -> list[File]:
    """Adds the keys in the part of the path that the user typed, as in `dump/day=3`."""
    first = files[0]
    above = {
        key: value for key, value in hive_keys(first.place.path).items() if key not in first.keys and is_wanted(key)
    }
    return [replace(file, keys=above | file.keys) for file in files] if above else files


def _key_types(files: list[File]) -> dict[str, TextType]:
    keys = dict.fromkeys(key for file in files for key in file.keys)
    values = {key: pl.Series([file.keys.get(key) for file in files], dtype=pl.String) for key in keys}
    return {key: narrowest_type(texts, KEY_TYPES) for key, texts in values.items()}
