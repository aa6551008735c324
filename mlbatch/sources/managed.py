"""Folders in which a log or a manifest, not the listing, says which files hold the rows."""

import json
import re
from collections.abc import Iterator
from urllib.parse import unquote

from mlbatch.errors import DataError
from mlbatch.sources.table import File
from mlbatch.storage.locations import Location
from mlbatch.storage.refusals import is_denied

_EXPORT = "Export its current rows to plain Parquet first."
_LOG_FOLDERS = {
    "_delta_log": ("a Delta table", "Give the table's own folder, with --input-format delta."),
    ".hoodie": ("a Hudi table", _EXPORT),
}
ICEBERG_NAMES = "the table's present metadata file, or its name in a catalogue as CATALOGUE.NAMESPACE.TABLE"
_AS_ICEBERG = f"With --input-format iceberg, give {ICEBERG_NAMES}."
_ICEBERG_METADATA = re.compile(r"(?:v(\d+)|(\d+)-[\w-]+)(?:\.gz)?\.metadata\.json(?:\.gz)?")
_SPARK_LOG = "_spark_metadata"
MARKERS = (*_LOG_FOLDERS, _SPARK_LOG)


def committed_files(base: Location, files: list[File], markers: set[Location], is_whole_folder: bool) -> list[File]:
    """`markers` are the log folders that the listing met. Others may lie in any parent."""
    for log in refuse_tables(base, files, markers):
        files = _committed_by_spark(log, files, must_be_complete=is_whole_folder and log in markers)
    return _saved_by_hugging_face(files, must_be_complete=is_whole_folder)


def refuse_tables(base: Location, files: list[File], markers: set[Location]) -> list[Location]:
    """Refuses files that lie in a table which keeps old rows. Returns the logs that are left: Spark's."""
    for file in files:
        if _is_iceberg_metadata(file.place):
            raise _keeps_old_rows(file.place.parent.parent, "an Iceberg table", _AS_ICEBERG)
    logs = sorted(markers | set(_markers_above(base, files)), key=str)
    for log in logs:
        if log.name in _LOG_FOLDERS:
            raise _keeps_old_rows(log.parent, *_LOG_FOLDERS[log.name])
    return logs


def _keeps_old_rows(folder: Location, what: str, way_out: str) -> DataError:
    return DataError(f"{folder} holds {what}, whose files keep replaced and deleted rows. {way_out}")


def iceberg_version(name: str) -> int | None:
    """The number in the name of a metadata file; None for any other name."""
    match = _ICEBERG_METADATA.fullmatch(name)
    return int(match[1] or match[2]) if match else None


def _is_iceberg_metadata(location: Location) -> bool:
    return iceberg_version(location.name) is not None and location.parent.name == "metadata"


def _markers_above(base: Location, files: list[File]) -> Iterator[Location]:
    seen: set[Location] = set()
    for folder in {base, *(file.place.parent for file in files[:1] + files[-1:])}:
        while folder.path.strip("/") and folder not in seen:
            seen.add(folder)
            yield from _markers_in(folder)
            folder = folder.parent


def _markers_in(folder: Location) -> list[Location]:
    try:
        metadata = folder / "metadata"
        if metadata.is_folder() and any(_is_iceberg_metadata(metadata / i.base_name) for i in metadata.children()):
            raise _keeps_old_rows(folder, "an Iceberg table", _AS_ICEBERG)
        return [folder / name for name in MARKERS if (folder / name).is_folder()]
    except OSError as error:
        # A parent that we may not list is no table of ours. Any other fault leaves the question open.
        if is_denied(error):
            return []
        raise


def _committed_by_spark(log: Location, files: list[File], must_be_complete: bool) -> list[File]:
    """A streaming job leaves behind the files of batches that it replayed.

    The log has absolute paths, which a copied folder no longer has, so files are matched by their ends.
    """
    committed: dict[str, list[str]] = {}
    for path in _spark_log_paths(log):
        committed.setdefault(path.rpartition("/")[2], []).append(path)
    root, kept = f"{log.parent.path}/", []
    for file in files:
        ending = "/" + unquote(file.place.path.removeprefix(root))
        candidates = committed.get(ending.rpartition("/")[2], [])
        if not file.place.path.startswith(root):
            kept.append(file)
        elif match := next((path for path in candidates if path.endswith(ending)), None):
            candidates.remove(match)
            kept.append(file)
    if must_be_complete and (absent := [path for paths in committed.values() for path in paths]):
        raise DataError(f"{log} lists {absent[0]}, which is not in the folder. Restore the file.")
    return kept


def _spark_log_paths(log: Location) -> set[str]:
    names = [info.base_name for info in log.children()]
    batches = sorted((int(name.partition(".")[0]), name) for name in names if re.fullmatch(r"\d+(\.compact)?", name))
    # A compact file repeats all the batches before it.
    first = max((number for number, name in batches if name.endswith(".compact")), default=0)
    paths: set[str] = set()
    for name in (name for number, name in batches if number >= first):
        try:
            for entry in map(json.loads, filter(bytes.strip, (log / name).read().splitlines()[1:])):
                path = "/" + unquote(unquote(entry["path"]))  # Escaped once as a Hive value, and again as a URI.
                if entry.get("action", "add") == "add":
                    paths.add(path)
                else:
                    paths.discard(path)
        except (ValueError, KeyError, TypeError) as error:
            raise DataError(f"Cannot read Spark's log {log / name}: {error!r}. Restore the file.") from None
    return paths


def _saved_by_hugging_face(files: list[File], must_be_complete: bool) -> list[File]:
    """`map` and `filter` leave whole copies of the rows beside a saved data set."""
    for folder in {file.place.parent for file in files if file.name.endswith(".arrow")}:
        present = {file.place.name for file in files if file.place.parent == folder}
        if (data := _hugging_face_files(folder)) is not None:
            if must_be_complete and (absent := sorted(data - present)):
                raise DataError(f"{folder}/state.json lists {absent[0]}, which is not there. Restore the file.")
            others = present - data
        elif (folder / "dataset_info.json").exists():
            others = {name for name in present if name.startswith("cache-")}
        else:
            continue
        files = [file for file in files if file.place.parent != folder or file.place.name not in others]
    return files


def _hugging_face_files(folder: Location) -> set[str] | None:
    try:
        return {entry["filename"] for entry in json.loads((folder / "state.json").read())["_data_files"]}
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None
