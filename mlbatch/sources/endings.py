"""Which format a folder's files have, and which of them are data, by their names."""

import re
from dataclasses import dataclass

from mlbatch.errors import DataError, UsageError, listed
from mlbatch.settings import INPUT_FORMATS
from mlbatch.sources.formats.names import FormatName
from mlbatch.sources.formats.streams import open_bytes
from mlbatch.sources.table import File, naming_faults

_FORMATS = {
    **{name.value: name for name in FormatName if name not in (FormatName.DELTA, FormatName.ICEBERG)},
    **dict.fromkeys(("", "pq", "parq", "pqt"), FormatName.PARQUET),
    **dict.fromkeys(("feather", "ipc", "arrows"), FormatName.ARROW),
    **dict.fromkeys(("ndjson", "json"), FormatName.JSONL),
    **dict.fromkeys(("qrels", "run"), FormatName.TREC),
    "svm": FormatName.LIBSVM,
    "tab": FormatName.TSV,
}
_VAGUE_ENDINGS = ("", "txt", "dat", "out", "data")
_NOTE_ENDING = "note"  # Stands in for the ending of a README and the like.
_NOTES = ("readme", "license", "licence", "notice", "manifest")
_LEFTOVERS = re.compile(r"(?:~|\.(?:bak|backup|old|orig|tmp|temp|part|partial|inprogress|swp|_copying_))$")
_CHECKSUMS = ("md5", "sha1", "sha256", "sig", "asc", "lock", "json", "yaml", "yml", "log", "dvc")


@dataclass(frozen=True)
class Choice:
    format: FormatName
    files: list[File]
    skipped: list[File]


def choose_format(files: list[File], given: str | None, option: str) -> Choice:
    format = FormatName(given) if given else _format_of(files, option)
    by_ending = any(_FORMATS.get(_ending(file)) == format for file in files)
    choice = Choice(format, files=[], skipped=[])
    for file in files:
        if len(files) == 1 or _is_data(file, format, by_ending):
            choice.files.append(file)
        else:
            choice.skipped.append(file)
    if not choice.files:
        raise UsageError(f"{files[0].place.parent} holds no {format} file. Check {option}.")
    if format in (FormatName.CSV, FormatName.TSV, FormatName.JSONL):
        _refuse_misnamed_text(choice)
    return choice


def _refuse_misnamed_text(choice: Choice) -> None:
    """Such as part-2.txt among CSV files, whose rows would be lost."""
    for file in (file for file in choice.skipped if _ending(file) in _VAGUE_ENDINGS):
        if (start := _first_names(file)) and start == _first_names(choice.files[0]):
            raise DataError(
                f"{file.name} starts like {choice.files[0].name}, so it may be more rows. If it is, give it the same "
                "ending. If not, remove it, or give a glob that matches only the data."
            )


def _first_names(file: File) -> bytes:
    """A CSV's header, or the first key of JSON Lines."""
    with naming_faults(file), open_bytes(file) as source:
        return re.split(rb"[\r\n:]", source.read(200))[0]


def _ending(file: File) -> str:
    stem, _, ending = file.place.name.lower().removesuffix(".gz").rpartition(".")
    if (stem or ending) in _NOTES:
        return _NOTE_ENDING
    return ending if stem else ""


def _format_of(files: list[File], option: str) -> FormatName:
    endings = set(map(_ending, files))
    found = {_FORMATS[ending] for ending in endings - {"json"} if ending in _FORMATS}
    if not found and "json" in endings:  # Beside other data, .json files are metadata.
        return FormatName.JSONL
    if len(found) > 1:
        names = sorted(name.value for name in found)
        raise UsageError(f"{files[0].place.parent} holds {listed(names)} files. Choose with {option}.")
    if not found and not _is_parquet(files[0]):
        raise UsageError(f"The name {files[0].name} does not tell its format. Give {option}: {listed(INPUT_FORMATS)}.")
    return found.pop() if found else FormatName.PARQUET


def _is_data(file: File, format: FormatName, by_ending: bool) -> bool:
    """`by_ending` says whether any file's ending names the format."""
    ending = _ending(file)
    if ending in _FORMATS and by_ending:
        return _FORMATS[ending] == format
    if ending in (_NOTE_ENDING, "md") or (by_ending and ending in _CHECKSUMS):
        return False
    name = file.place.name.lower()
    could_be_data = not by_ending or (format is FormatName.PARQUET and _is_parquet(file))
    # Such as a.csv.1 or a.csv.zst: leaving it out may lose rows, and reading it may count them twice.
    names_format = by_ending and any(_FORMATS.get(part.rstrip("~")) == format for part in name.split(".")[1:] if part)
    if names_format or (could_be_data and _LEFTOVERS.search(name)):
        raise DataError(
            f"{file.name} may be a backup, an unfinished file, or more rows. If it is data, give it the others' "
            "ending and compression. If not, remove it, or give a glob that matches only the data."
        )
    return could_be_data


def _is_parquet(file: File) -> bool:
    with file.place.open() as source:
        return bool(source.read(4) == b"PAR1")
