import os
from pathlib import Path

# Before Numba is imported: check every index, in a cache of the tests' own.
os.environ["NUMBA_BOUNDSCHECK"] = "1"
os.environ["NUMBA_CACHE_DIR"] = str(Path(__file__).parent.parent / ".pytest_cache" / "numba")
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
for name in [name for name in os.environ if name.startswith("MLBATCH_")]:
    del os.environ[name]

import pytest  # noqa: E402
from hypothesis import HealthCheck, settings  # noqa: E402

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    folder = Path(os.environ.get("REAL_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("the public data sets are not here; REAL_DATA names their folder")
    return folder


@pytest.fixture(scope="session")
def client():
    from tests.support import local_cluster

    with local_cluster() as client:
        yield client


@pytest.fixture
def tiny_tasks(monkeypatch):
    """Makes small inputs take the paths of large ones: many tasks, spills, shards, parts and score ranges."""
    from mlbatch.pipeline import curve_stage, dividing, resources
    from mlbatch.sources import partitions
    from mlbatch.stats import parts
    from mlbatch.stats.curves import writing

    monkeypatch.setattr(partitions, "_SMALLEST_TASK", 1)
    monkeypatch.setattr(resources, "_DEFAULT_BUDGET", 2000)
    monkeypatch.setattr(dividing, "_SMALLEST_SHARD", 200)
    monkeypatch.setattr(curve_stage, "_SMALLEST_RANGE", 8)
    monkeypatch.setattr(writing, "STRIDE", 4)
    monkeypatch.setattr(writing, "_SHORT_SEGMENT", 6)
    monkeypatch.setattr(parts, "_COUNTERS_SIDE_BY_SIDE", 500)
