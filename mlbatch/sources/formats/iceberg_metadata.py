"""Finds an Iceberg table's present metadata: in a named file, by a folder's hint, or in a catalogue."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn
from urllib.parse import urlencode

from pyiceberg import exceptions
from pyiceberg.catalog import load_catalog
from pyiceberg.io import PY_IO_IMPL, FileIO, InputFile
from pyiceberg.serializers import FromInputFile
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.utils.config import Config

from mlbatch.errors import DataError, MlbatchError, RunError, UsageError
from mlbatch.sources.formats.logged_table import options_of, whole_path
from mlbatch.sources.managed import ICEBERG_NAMES, iceberg_version
from mlbatch.storage.locations import Location

_CATALOGUE_NAME = re.compile(r"[^/.]+(?:\.[^/.]+){2,}")
_URI_OPTIONS = {"s3.endpoint": "endpoint_override", "s3.region": "region"}
_OWN_OPTIONS = "mlbatch.options"
_LASTING_FAULTS = (
    *(exceptions.UnauthorizedError, exceptions.ForbiddenError, exceptions.OAuthError),
    *(exceptions.NoSuchPropertyException, ValueError),
)


class OwnStorage(FileIO):
    """Has pyiceberg read through mlbatch's client, as the tasks do. Of its settings, only the public ones are used."""

    def place(self, path: str) -> Location:
        settings = {option: self.properties[key] for key, option in _URI_OPTIONS.items() if key in self.properties}
        s3_options = urlencode(settings, safe=":/@") if path.startswith("s3") else ""
        return whole_path(path, self.properties.get(_OWN_OPTIONS, s3_options))

    def new_input(self, location: str) -> InputFile:
        return _Input(self.place(location))

    def new_output(self, location: str) -> NoReturn:
        raise NotImplementedError("mlbatch never writes to a table")

    def delete(self, location: object) -> NoReturn:
        raise NotImplementedError("mlbatch never writes to a table")


class _Input(InputFile):
    def __init__(self, place: Location) -> None:
        super().__init__(str(place))
        self._place = place

    def __len__(self) -> int:
        return int(self._place.info().size)

    def exists(self) -> bool:
        return self._place.exists()

    def open(self, seekable: bool = True) -> io.BytesIO:
        try:
            return io.BytesIO(self._place.read())
        except FileNotFoundError:
            raise DataError(
                f"The Iceberg table needs {self._place}, which is not there. Its paths are absolute, so it cannot be "
                "moved, and an old metadata file may have expired. Restore the file, or give the present metadata file."
            ) from None


def find_metadata(path: str) -> tuple[str, TableMetadata, OwnStorage]:
    """With the table's name for messages, and the way to its other files."""
    if _CATALOGUE_NAME.fullmatch(path) and not os.path.lexists(path) and not path.endswith(".metadata.json"):
        return path, *_from_catalogue(path)
    location = Location.parse(path)
    if not location.exists():
        raise UsageError(f"{location} does not exist. Give {ICEBERG_NAMES}.")
    file = _hinted_file(location) if location.is_folder() else location
    if not file.name.endswith(".json"):
        raise UsageError(f"{file} is not the metadata of an Iceberg table. Give {ICEBERG_NAMES}.")
    with reading_metadata(str(file)):
        metadata = FromInputFile.table_metadata(_Input(file))
    return str(location), metadata, OwnStorage({_OWN_OPTIONS: options_of(location)})


@contextmanager
def reading_metadata(name: str) -> Iterator[None]:
    try:
        yield
    except (MlbatchError, OSError, MemoryError):
        raise
    except Exception as error:  # Damage raises errors of any type, and their texts quote the table's properties.
        raise DataError(
            f"Cannot read the Iceberg metadata of {name} ({type(error).__name__}). It is damaged, or newer than this "
            "pyiceberg. Restore it, or upgrade pyiceberg."
        ) from None


def _hinted_file(folder: Location) -> Location:
    """The newest file may be of a commit that failed, and a hint may lag. Where they agree, that is the table."""
    metadata = folder / "metadata"
    names = [info.base_name for info in metadata.children()] if metadata.is_folder() else []
    versions = {name: version for name in names if (version := iceberg_version(name)) is not None}
    if not versions:
        raise UsageError(f"{folder} is not an Iceberg table: it has no metadata/*.metadata.json. Give {ICEBERG_NAMES}.")
    last = max(versions.values())
    newest, *rivals = sorted(name for name in versions if versions[name] == last)
    if "version-hint.text" in names:
        hint = (metadata / "version-hint.text").read().decode(errors="replace").strip()
        is_hinted = newest.startswith(f"v{hint}.") or newest in (hint, f"{hint}.metadata.json")
        if is_hinted and not rivals:
            return metadata / newest
        cause = "its version-hint.text does not single out the newest metadata file"
    else:
        cause = "it has no version-hint.text"
    raise DataError(
        f"Cannot prove the present state of the Iceberg table {folder}: {cause}. Give {ICEBERG_NAMES}. "
        f"The newest file, which may be of a commit that failed, is {metadata / newest}."
    )


def _from_catalogue(name: str) -> tuple[TableMetadata, OwnStorage]:
    """A catalogue's errors may quote its URI or a token, so only their types are shown."""
    catalogue_name, _, table = name.partition(".")
    own = {PY_IO_IMPL: f"{__name__}.{OwnStorage.__name__}", "init_catalog_tables": "false"}
    try:
        settings = Config().get_catalog_config(catalogue_name)
        if settings is None:
            raise UsageError(
                f"{name} is no file, and pyiceberg knows no catalogue {catalogue_name!r}. "
                f"Add it to .pyiceberg.yaml, or set PYICEBERG_CATALOG__{catalogue_name.upper()}__URI."
            )
        with load_catalog(catalogue_name, **settings | own) as catalogue:  # type: ignore[arg-type]
            return catalogue.load_table(table).metadata, OwnStorage(catalogue.properties)
    except MlbatchError:
        raise
    except (exceptions.NoSuchTableError, exceptions.NoSuchNamespaceError):
        raise UsageError(f"The catalogue {catalogue_name!r} has no table {table!r}.") from None
    except (exceptions.NotInstalledError, ModuleNotFoundError) as error:
        raise UsageError(f"The catalogue {catalogue_name!r} needs another package. {error}") from None
    except Exception as error:
        if type(error) in (OSError, PermissionError):  # From our own storage, which says what is wrong.
            raise
        kind = UsageError if isinstance(error, _LASTING_FAULTS) else RunError
        raise kind(
            f"The catalogue {catalogue_name!r} failed with {type(error).__name__}. Check its settings and credentials: "
            f"`pyiceberg --catalog {catalogue_name} describe {table}` shows the whole error."
        ) from None
