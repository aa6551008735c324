import pytest

from tests.storage.conftest import bucket, proxy, server  # noqa: F401
from tests.tables.writers import sqlite_catalogue


@pytest.fixture
def catalogue(tmp_path, monkeypatch):
    """Known to pyiceberg's configuration as `lake`."""
    with sqlite_catalogue(tmp_path) as catalogue:
        monkeypatch.setenv("PYICEBERG_CATALOG__LAKE__URI", catalogue.properties["uri"])
        yield catalogue
