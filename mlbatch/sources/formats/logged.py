"""Tables whose own log says which files hold their rows."""

from importlib.util import find_spec

from mlbatch.errors import UsageError
from mlbatch.sources.formats.logged_table import LoggedTable
from mlbatch.sources.formats.names import FormatName


def open_logged(path: str, given: str | None) -> LoggedTable | None:
    """None for a path that is to be listed as plain files. The libraries are optional, and slow to import."""
    if given == FormatName.DELTA:
        _require("deltalake", FormatName.DELTA)
        from mlbatch.sources.formats.delta import open_delta

        return open_delta(path)
    if given == FormatName.ICEBERG:
        _require("pyiceberg", FormatName.ICEBERG)
        from mlbatch.sources.formats.iceberg import open_iceberg

        return open_iceberg(path)
    return None


def _require(package: str, extra: FormatName) -> None:
    if find_spec(package) is None:
        raise UsageError(
            f"{extra.title()} tables need the {package} package. Install mlbatch with its '{extra}' extra."
        )
