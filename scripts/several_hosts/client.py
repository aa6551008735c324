"""What the script does on the client's host, one step for each process: python -m scripts.several_hosts.client STEP."""

import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from distributed import Client
from pyarrow import fs

from mlbatch.storage.locations import Location

BUCKET = "jobs"
_LABELS, _FILES = 20, 24


def make_data(rows: str) -> None:
    """The same files in the working folder and in the bucket."""
    count, random = int(rows), np.random.default_rng(0)
    truth = random.random((count, _LABELS)) < np.linspace(0.4, 0.05, _LABELS)
    scores = (1 / (1 + np.exp(1 - 2 * truth + random.normal(size=truth.shape)))).astype(np.float32)
    table = pa.table(
        {
            "id": random.permutation(count),
            "country": pa.array(["de", "fr", "jp", "us"]).take(random.integers(0, 4, count)),
            "y_true": _label_sets(truth),
            "y_pred": _label_sets(scores >= 0.5),
            "y_score": pa.FixedSizeListArray.from_arrays(scores.ravel(), _LABELS),
        }
    )
    tables = {
        "sets": table.drop_columns("y_score"),
        "scores": table.select(["y_true", "y_score"]),
        "predictions": table.select(["id", "y_pred"]).take(random.permutation(count)),
        "labels": table.select(["id", "y_true"]),
    }
    for name, content in tables.items():
        Path("data", name).mkdir(parents=True)
        for part in range(_FILES):
            path = Path("data", name, f"part-{part}.parquet")
            pq.write_table(content[part * count // _FILES : (part + 1) * count // _FILES], path)
            Location.parse(f"s3://{BUCKET}/{path}").write(path.read_bytes())


def _label_sets(is_member: np.ndarray) -> pa.Array:
    return pa.ListArray.from_arrays(np.append(0, is_member.sum(axis=1).cumsum()), is_member.nonzero()[1])


def make_bucket(endpoint: str) -> None:
    """Once the store takes a file, which is a while after it first answers."""
    store, deadline = fs.S3FileSystem(endpoint_override=endpoint, allow_bucket_creation=True), time.monotonic() + 90
    while True:
        try:
            store.create_dir(BUCKET)
            return Location.parse(f"s3://{BUCKET}/ready").write(b"ready")
        except OSError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.5)


def show(uri: str) -> None:
    print(Location.parse(uri).read().decode())


def list_files(uri: str) -> None:
    print(*(info.path for info in Location.parse(uri).children(recursive=True) if info.is_file))


def await_workers(scheduler: str, count: str) -> None:
    with Client(scheduler, timeout=60) as client:
        client.wait_for_workers(int(count), timeout=120)


def follow(scheduler: str, address: str, stage: str) -> None:
    """Prints a line, again and again, on how the worker at this address stands in this stage."""

    def look(dask_scheduler: Any) -> dict[str, Any]:
        worker = next((each for each in dask_scheduler.workers.values() if each.host == address), None)
        tasks = [task for key, task in dask_scheduler.tasks.items() if str(key).startswith(f"mlbatch-{stage}-")]
        return {
            "is_member": worker is not None,
            "has_finished": sum(worker in (task.who_has or ()) for task in tasks),
            "is_running": sum(worker is not None and task.processing_on is worker for task in tasks),
        }

    with Client(scheduler) as client:
        while True:
            print(json.dumps(client.run_on_scheduler(look) | {"time": time.time()}), flush=True)
            time.sleep(0.02)


if __name__ == "__main__":
    steps = {step.__name__: step for step in (make_data, make_bucket, show, list_files, await_workers, follow)}
    steps[sys.argv[1]](*sys.argv[2:])
