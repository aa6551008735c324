"""Saves a trend's reports. They hold no statistics, so they cannot be opened as a run."""

from collections.abc import Iterable

from mlbatch.errors import UsageError
from mlbatch.runs.saving import check_writable
from mlbatch.sources.listing import RUN_MANIFEST
from mlbatch.storage.locations import Location
from mlbatch.storage.replacing import replace_files

_MARKER = ".mlbatch-trend"
_PAGE, _DOCUMENT = "report.html", "result.json"


def check_trend_destination(folder: Location) -> None:
    check_writable(folder)
    is_ours = (folder / _MARKER).exists() and not (folder / RUN_MANIFEST).exists()
    if not is_ours and (others := [name for name in (_PAGE, _DOCUMENT) if (folder / name).exists()]):
        raise UsageError(f"{folder} has a {others[0]} that is not a trend's. Choose another folder.")


def save_trend(folder: Location, *, page: Iterable[bytes], document: Iterable[bytes]) -> None:
    check_trend_destination(folder)
    folder.make_folder()
    replace_files(folder, [(_MARKER, [b""]), (_PAGE, page), (_DOCUMENT, document)], new_files_like=_DOCUMENT)
