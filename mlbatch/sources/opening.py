"""Whatever the user passed, as a table."""

import os
from dataclasses import replace
from typing import Any

from mlbatch.settings import Settings
from mlbatch.sources.copies import refuse_copies
from mlbatch.sources.endings import choose_format
from mlbatch.sources.formats.arrow import ArrowFormat
from mlbatch.sources.formats.delimited import DelimitedFormat
from mlbatch.sources.formats.delta import delta_files
from mlbatch.sources.formats.jsonl import JsonLinesFormat
from mlbatch.sources.formats.libsvm import LibsvmFormat
from mlbatch.sources.formats.matrices import NpyFormat
from mlbatch.sources.formats.memory import table_in_memory
from mlbatch.sources.formats.parquet import ParquetFormat
from mlbatch.sources.formats.trec import TrecFormat
from mlbatch.sources.listing import hive_keys, list_files
from mlbatch.sources.table import File, Format, Table
from mlbatch.sources.where import Condition, pruned


def open_table(source: Any, is_truth: bool, settings: Settings, conditions: list[Condition], usual: set[str]) -> Table:
    """`usual` are the column names by which the header of a text file can be told from a title."""
    if not isinstance(source, str | os.PathLike):
        return table_in_memory(source, is_truth, settings)
    path, option = os.fspath(source), "--truth-format" if is_truth else "--input-format"
    name = (settings.truth_format if is_truth else None) or settings.input_format
    if name == "delta":
        files, skipped = delta_files(path), list[str]()
    else:
        listing = list_files(path)
        choice = choose_format(listing.files, name, option)
        refuse_copies(listing.base.path, choice.files)
        name, files, skipped = choice.format, choice.files, [file.name for file in choice.skipped]
    shown = path.partition("?")[0] if "://" in path else path
    table = Table(shown, _format(name, is_truth, settings, usual), tuple(files), skipped=tuple(skipped))
    table = pruned(table, conditions)
    if above := keys_above(table.files[0]).keys() - set(table.columns):
        keyed = (
            replace(file, keys=file.keys | {key: keys_above(file).get(key) for key in above}) for file in table.files
        )
        table = replace(table, files=tuple(keyed))
    return table


def _format(name: str, is_truth: bool, settings: Settings, usual: set[str]) -> Format:
    if name in ("csv", "tsv"):
        columns = settings.truth_columns if is_truth else settings.pred_columns
        return DelimitedFormat("," if name == "csv" else "\t", columns, tuple(sorted(usual)), settings.encoding)
    formats = {
        "arrow": ArrowFormat(),
        "jsonl": JsonLinesFormat(settings.encoding),
        "npy": NpyFormat(is_truth, bool(settings.score) or settings.sets_threshold),
        "libsvm": LibsvmFormat(is_truth, settings.encoding),
        "trec": TrecFormat(is_truth, settings.encoding),
    }
    return formats.get(name, ParquetFormat())


def keys_above(file: File) -> dict[str, str | None]:
    return {key: value for key, value in hive_keys(file.place.path).items() if key not in file.keys}
