"""Whatever the user passed, as a table. Each source is opened once for a run, however often the run reads it."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import polars as pl
import pyarrow as pa

from mlbatch.errors import DataError, MlbatchError, NoRowsError
from mlbatch.settings import Quote, Settings
from mlbatch.sources.copies import refuse_copies
from mlbatch.sources.endings import choose_format, format_named_by, packed_ending
from mlbatch.sources.formats.arff import ArffFormat
from mlbatch.sources.formats.arrow import ArrowFormat
from mlbatch.sources.formats.delimited import DelimitedFormat
from mlbatch.sources.formats.fasttext import FastTextFormat
from mlbatch.sources.formats.header import HeaderFinder
from mlbatch.sources.formats.jsonl import JsonLinesFormat, Shape
from mlbatch.sources.formats.libsvm import LibsvmFormat
from mlbatch.sources.formats.logged import open_logged
from mlbatch.sources.formats.logged_parquet import LoggedFormat
from mlbatch.sources.formats.matrices import NpyFormat
from mlbatch.sources.formats.memory import table_in_memory
from mlbatch.sources.formats.names import FormatName
from mlbatch.sources.formats.npz import NpzFormat
from mlbatch.sources.formats.parquet import ParquetFormat
from mlbatch.sources.formats.signatures import refuse_foreign
from mlbatch.sources.formats.text_matrix import TextMatrixFormat
from mlbatch.sources.formats.trec import TrecFormat
from mlbatch.sources.formats.workbook import WorkbookFormat
from mlbatch.sources.listing import hive_keys, list_files
from mlbatch.sources.projection import spelt_as
from mlbatch.sources.table import Description, File, Format, Table, naming_faults
from mlbatch.sources.text_types import KEY_TYPES, TextType, narrowest_type
from mlbatch.storage.locations import Location, is_transfer_fault

# Given a table's name, files and the types of their keys: the names of the files that need not be read.
Pruner = Callable[[str, list[File], dict[str, TextType]], frozenset[str]]
_BINARY_FORMATS: dict[type, FormatName] = {
    ParquetFormat: FormatName.PARQUET,
    ArrowFormat: FormatName.ARROW,
    NpyFormat: FormatName.NPY,
    NpzFormat: FormatName.NPZ,
    WorkbookFormat: FormatName.XLSX,
}
_TEXT_FORMATS = (
    DelimitedFormat,
    JsonLinesFormat,
    TextMatrixFormat,
    LibsvmFormat,
    ArffFormat,
    FastTextFormat,
    TrecFormat,
)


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
        # The folders inside a table with a log mean nothing: they may bear a column's old name, or a hash of it.
        above = f"{shown}/" if isinstance(format, LoggedFormat) else files[0].place.path
        files = _with_keys_above(files, above, lambda key: spelt_as(key, self.grouping_names) is not None)
        pruned = self.prune(shown, files, _key_types(files) | logged_types)
        description = _describe(format, [file for file in files if file.name not in pruned], shown)
        # In the part of the path that the user typed, `id=7` is less likely to be meant than the files' own `id`.
        files = _with_keys_above(files, above, lambda key: spelt_as(key, description.schema.names) is None)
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
        return self._format(choice.format, is_truth, given, choice.files[0]), choice.files, choice.skipped, {}

    def _format(self, name: FormatName, is_truth: bool, given: str | None, first: File) -> Format:
        settings = self.settings
        wants_scores = bool(settings.score) or settings.sets_threshold
        if name in (FormatName.CSV, FormatName.TSV, FormatName.XLSX):
            finder = HeaderFinder(
                delimiter="\t" if name is FormatName.TSV else ",",
                given_names=settings.truth_columns if is_truth else settings.pred_columns,
                usual_names=self.usual_names,
                quote=settings.quote,
                is_ragged=settings.ragged,
            )
            if name is FormatName.XLSX:
                return WorkbookFormat(replace(finder, quote=Quote.DOUBLE, other_delimiters=""), "utf-8")
            return DelimitedFormat(finder, settings.encoding)
        formats = {
            FormatName.PARQUET: ParquetFormat(),
            FormatName.ARROW: ArrowFormat(),
            FormatName.JSONL: JsonLinesFormat(settings.encoding, _json_shape(given, first), is_truth, wants_scores),
            FormatName.NPY: NpyFormat(is_truth, wants_scores),
            FormatName.NPZ: NpzFormat(is_truth, wants_scores),
            FormatName.MATRIX: TextMatrixFormat(is_truth, wants_scores, settings.encoding),
            FormatName.ARFF: ArffFormat(finds_labels=not settings.truth, encoding=settings.encoding),
            FormatName.FASTTEXT: FastTextFormat(is_truth, settings.encoding),
            FormatName.LIBSVM: LibsvmFormat(is_truth, settings.encoding),
            FormatName.TREC: TrecFormat(is_truth, settings.encoding),
        }
        return formats[name]


def with_own_formats(sources: Sequence[Any], settings: Settings) -> Settings:
    """If just one of two inputs has an ending that names another format than --input-format, it keeps that format."""
    given = settings.input_format
    if given is None or settings.truth_format or not all(isinstance(each, str | os.PathLike) for each in sources):
        return settings
    others = [_other_format(os.fspath(source), given) for source in sources] if len(sources) == 2 else []
    if others.count(None) != 1:
        return settings
    return (
        replace(settings, input_format=None, truth_format=given)
        if others[0]
        else replace(settings, truth_format=others[1])
    )


def _other_format(path: str, given: str) -> str | None:
    with suppress(MlbatchError, OSError):  # Opening it will say what is wrong.
        # A table with a log is not listed just to find that out, and may be named by its metadata file.
        has_log = given in (FormatName.DELTA, FormatName.ICEBERG)
        if has_log and (not Location.parse(path).info().is_file or ".metadata.json" in path):
            return None
        files = list_files(path).files
        named = format_named_by(files)
        if named is FormatName.JSONL:
            if given in (FormatName.JSON, named):
                return None
            return FormatName.JSON if any(packed_ending(file) == "json" for file in files) else named
        return None if named == given else named
    return None


def _json_shape(given: str | None, first: File) -> Shape:
    if given == FormatName.JSONL:
        return Shape.LINES
    return Shape.BY_CONTENT if given or packed_ending(first) == "json" else Shape.BY_ENDING


def _describe(format: Format, files: list[File], name: str) -> Description:
    """By the first file that has any column. Each later file is held against it as it is read."""
    for file in sorted(files, key=lambda file: not file.size):
        with naming_faults(file):
            description = _describe_file(format, file)
        if description.schema.names:
            return description
    raise NoRowsError(f"{name} has no rows.")


def _describe_file(format: Format, file: File) -> Description:
    """Any bytes may pass for text, so text is looked at first. A binary format's reader knows its own."""
    name = _BINARY_FORMATS.get(type(format))
    if isinstance(format, _TEXT_FORMATS) and name is None:
        refuse_foreign(file, None)
    try:
        return format.describe(file)
    except (OSError, pa.ArrowException, DataError) as error:
        if name is not None and not is_transfer_fault(error):
            refuse_foreign(file, name)
        raise


def _with_keys_above(files: list[File], path: str, is_wanted: Callable[[str], bool]) -> list[File]:
    """Adds the keys in the part of the path that the user typed, as in `dump/day=3`."""
    above = {key: value for key, value in hive_keys(path).items() if key not in files[0].keys and is_wanted(key)}
    return [replace(file, keys=above | file.keys) for file in files] if above else files


def _key_types(files: list[File]) -> dict[str, TextType]:
    keys = dict.fromkeys(key for file in files for key in file.keys)
    values = {key: pl.Series([file.keys.get(key) for file in files], dtype=pl.String) for key in keys}
    return {key: narrowest_type(texts, KEY_TYPES) for key, texts in values.items()}
