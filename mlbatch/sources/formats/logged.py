"""Tables whose own log says which files hold their rows."""

from dataclasses import dataclass

from mlbatch.sources.formats.delta import open_delta
from mlbatch.sources.formats.names import FormatName
from mlbatch.sources.table import File, Format
from mlbatch.sources.text_types import TextType


@dataclass(frozen=True)
class LoggedTable:
    format: Format
    files: list[File]
    key_types: dict[str, TextType]


def open_logged(path: str, given: str | None) -> LoggedTable | None:
    """None for a path that is to be listed as plain files."""
    if given != FormatName.DELTA:
        return None
    delta = open_delta(path)
    return LoggedTable(delta.format, delta.files, delta.key_types)
