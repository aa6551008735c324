"""Whatever the user passed, as a table."""

import os
from dataclasses import replace
from typing import Any

from mlbatch.errors import UsageError, listed
from mlbatch.settings import INPUT_FORMATS, Settings
from mlbatch.sources.formats.arrow import ArrowFormat
from mlbatch.sources.formats.delimited import DelimitedFormat
from mlbatch.sources.formats.delta import delta_files
from mlbatch.sources.formats.jsonl import JsonLinesFormat
from mlbatch.sources.formats.libsvm import LibsvmFormat
from mlbatch.sources.formats.matrices import NpyFormat
from mlbatch.sources.formats.memory import table_in_memory
from mlbatch.sources.formats.parquet import ParquetFormat
from mlbatch.sources.formats.trec import TrecFormat
from mlbatch.sources.listing import keys_above, list_files
from mlbatch.sources.table import File, Format, Table
from mlbatch.sources.where import Condition, pruned

_ENDINGS = {
    **{name: name for name in INPUT_FORMATS if name != "delta"},
    **dict.fromkeys(("", "pq", "parq", "pqt"), "parquet"),
    **dict.fromkeys(("feather", "ipc", "arrows"), "arrow"),
    **dict.fromkeys(("ndjson", "json"), "jsonl"),
    **dict.fromkeys(("qrels", "run"), "trec"),
    "svm": "libsvm",
    "tab": "tsv",
}
_NOTES = ("readme", "license", "licence", "notice", "manifest")


def open_table(source: Any, is_truth: bool, settings: Settings, conditions: list[Condition], usual: set[str]) -> Table:
    """`usual` are the column names by which the header of a text file can be told from a title."""
    if not isinstance(source, str | os.PathLike):
        return table_in_memory(source, is_truth, settings)
    path, option = os.fspath(source), "--truth-format" if is_truth else "--input-format"
    name = (settings.truth_format if is_truth else None) or settings.input_format
    if name == "delta":
        files, skipped = delta_files(path), list[str]()
    else:
        name, files, skipped = _choose_format(list_files(path), name, option)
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


def _ending(file: File) -> str:
    stem, _, ending = file.place.name.lower().removesuffix(".gz").rpartition(".")
    return "note" if (stem or ending) in _NOTES else ending if stem else ""


def _choose_format(files: list[File], given: str | None, option: str) -> tuple[str, list[File], list[str]]:
    """The format, its files, and the names of the others."""
    formats = [_ENDINGS.get(_ending(file)) for file in files]
    if given is None:
        found = set(filter(None, formats))
        if len(found) > 1 and all(_ending(file) == "json" for file, name in zip(files, formats) if name == "jsonl"):
            found.discard("jsonl")  # Beside other data, .json files are metadata.
        if len(found) > 1:
            raise UsageError(f"{files[0].place.parent} holds {listed(sorted(found))} files. Choose with {option}.")
        if not found and not _is_parquet(files[0]):
            raise UsageError(
                f"The name {files[0].name} does not tell its format. Give {option}: {listed(INPUT_FORMATS)}."
            )
        given = found.pop() if found else "parquet"
    if given not in formats:
        kept = [len(files) == 1 or _ending(file) not in ("note", "md") for file in files]
    else:
        kept = [
            name == given or (name is None and given == "parquet" and _is_parquet(file))
            for file, name in zip(files, formats)
        ]
    return (
        given,
        [file for file, keep in zip(files, kept) if keep],
        [f.name for f, keep in zip(files, kept) if not keep],
    )


def _is_parquet(file: File) -> bool:
    with file.place.open() as source:
        return bool(source.read(4) == b"PAR1")
