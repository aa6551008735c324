"""Which format a folder's files have, and which of them are data, by their names."""

import re
from dataclasses import dataclass

from mlbatch.errors import DataError, UsageError, listed
from mlbatch.settings import INPUT_FORMATS
from mlbatch.sources.formats.archives import only_member, open_archive
from mlbatch.sources.formats.names import FormatName
from mlbatch.sources.formats.signatures import refuse_foreign
from mlbatch.sources.formats.streams import compression_of, open_bytes
from mlbatch.sources.table import File, naming_faults

_FORMATS = {
    **{name.value: name for name in FormatName if name not in (FormatName.DELTA, FormatName.ICEBERG)},
    **dict.fromkeys(("", "pq", "parq", "pqt"), FormatName.PARQUET),
    **dict.fromkeys(("feather", "ipc", "arrows"), FormatName.ARROW),
    **dict.fromkeys(("ndjson", "json"), FormatName.JSONL),
    **dict.fromkeys(("qrels", "run"), FormatName.TREC),
    "svm": FormatName.LIBSVM,
    "tab": FormatName.TSV,
    "xlsm": FormatName.XLSX,
}
# What often lies beside the data, and is data only if nothing else is. Each group gives way to those before it.
_SIDE_ENDINGS = ({"npz", "arff", "fasttext", "matrix"}, {"json"}, {"xlsx", "xlsm"})
_VAGUE_ENDINGS = ("", "txt", "dat", "out", "data")
_NOTE_ENDING = "note"  # Stands in for the ending of a README and the like.
_NOTES = ("readme", "license", "licence", "notice", "manifest")
_LEFTOVERS = re.compile(r"(?:~|\.(?:bak|backup|old|orig|tmp|temp|part|partial|inprogress|swp|_copying_))$")
_CHECKSUMS = ("md5", "sha1", "sha256", "sig", "asc", "lock", "json", "yaml", "yml", "log", "dvc")


@dataclass(frozen=True)
class Choice:
    format: FormatName  # JSONL stands for JSON too, since a file's content tells them apart.
    files: list[File]
    skipped: list[File]


def choose_format(files: list[File], given: str | None, option: str) -> Choice:
    endings = _endings(files)
    format = _FORMATS[given] if given else _format_of(files, endings, option)
    by_ending = any(_FORMATS.get(ending) == format for ending in endings)
    choice = Choice(format, files=[], skipped=[])
    for file, ending in zip(files, endings):
        if len(files) == 1 or _is_data(file, ending, format, by_ending):
            choice.files.append(file)
        else:
            choice.skipped.append(file)
    if not choice.files:
        raise UsageError(f"{files[0].place.parent} holds no {format} file. Check {option}.")
    if format in (FormatName.CSV, FormatName.TSV, FormatName.JSONL):
        _refuse_misnamed_text(choice)
    return choice


def format_named_by(files: list[File]) -> FormatName | None:
    """The one format that their endings name, unless a file with a vague ending may be the data."""
    endings = set(_endings(files))
    named = _named_formats(endings)
    return named.pop() if len(named) == 1 and endings.isdisjoint(_VAGUE_ENDINGS) else None


def _refuse_misnamed_text(choice: Choice) -> None:
    """Such as part-2.txt among CSV files, whose rows would be lost."""
    for file in (file for file in choice.skipped if ending_of(file) in _VAGUE_ENDINGS):
        if (start := _first_names(file)) and start == _first_names(choice.files[0]):
            raise DataError(
                f"{file.name} starts like {choice.files[0].name}, so it may be more rows. If it is, give it the same "
                "ending. If not, remove it, or give a glob that matches only the data."
            )


def _first_names(file: File) -> bytes:
    """A CSV's header, or the first key of JSON Lines."""
    with naming_faults(file), open_bytes(file) as source:
        return re.split(rb"[\r\n:]", source.read(200))[0]


def _endings(files: list[File]) -> list[str]:
    """A bare `.zip` is looked into only if no other file is data."""
    endings = [ending_of(file) for file in files]
    if _named_formats(set(endings)):
        return endings
    return [packed_ending(file) for file in files]


def ending_of(file: File) -> str:
    """The ending before any compression's. A bare `.gz` has none, as Athena writes it, but a bare `.zip` is `zip`."""
    name, compression = file.place.name.lower(), compression_of(file)
    inner = _last_ending(name.removesuffix(f".{compression}") if compression else name)
    return compression if compression not in (None, "gz") and (not inner or inner not in _FORMATS) else inner


def packed_ending(file: File) -> str:
    """As `ending_of`, but a bare `.zip` has the ending of the file in it."""
    if (ending := ending_of(file)) != "zip":
        return ending
    with naming_faults(file):
        try:
            with open_archive(file) as archive:
                return _last_ending(only_member(archive, file).lower().rpartition("/")[2]) or ending
        except (OSError, DataError):
            refuse_foreign(file, None)
            raise


def _last_ending(name: str) -> str:
    stem, _, ending = name.rpartition(".")
    if (stem or ending) in _NOTES:
        return _NOTE_ENDING
    return ending if stem else ""


def _named_formats(endings: set[str]) -> set[FormatName]:
    for group in (endings.difference(*_SIDE_ENDINGS), *(endings & group for group in _SIDE_ENDINGS)):
        if found := {_FORMATS[ending] for ending in group if ending in _FORMATS}:
            return found
    return set()


def _format_of(files: list[File], endings: list[str], option: str) -> FormatName:
    found = _named_formats(set(endings))
    if len(found) > 1:
        names = listed(sorted(name.value for name in found))
        raise UsageError(f"{files[0].place.parent} holds {names} files. Choose with {option}.")
    if not found and not _is_parquet(files[0]):
        with naming_faults(files[0]):
            refuse_foreign(files[0], None)
        names = ", ".join(INPUT_FORMATS)
        raise UsageError(f"The name {files[0].name} does not tell its format. Give {option}: {names}.")
    return found.pop() if found else FormatName.PARQUET


def _is_data(file: File, ending: str, format: FormatName, by_ending: bool) -> bool:
    """`by_ending` says whether any file's ending names the format."""
    if ending in _FORMATS and by_ending:
        return _FORMATS[ending] == format
    if ending in (_NOTE_ENDING, "md") or (by_ending and ending in _CHECKSUMS):
        return False
    name = file.place.name.lower()
    could_be_data = not by_ending or (format is FormatName.PARQUET and _is_parquet(file))
    # Such as a.csv.1 or a.csv.xz: leaving it out may lose rows, and reading it may count them twice.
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
