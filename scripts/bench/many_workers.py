"""The processor time that one job takes on 24 one-thread workers and on 2, less what they use while idle.

usage: python -m scripts.bench.many_workers
"""

import statistics
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from distributed import Client, LocalCluster

import mlbatch
from scripts.bench import data
from scripts.bench.cases import DENSE, IDS, JOIN

ROOT = Path(tempfile.gettempdir()) / "mlbatch-bench"
JOBS = {
    "Sets": (IDS, {}),
    "A join": (JOIN, {}),
    "AP and AUC": (DENSE, {"metric": "average_precision_macro,roc_auc_macro"}),
}
IDLE_SECONDS, REPEATS = 4, 3


def used(client: Client) -> float:
    return sum(client.run(time.process_time).values())


def seconds_by_job(workers: int) -> dict[str, tuple[float, float]]:
    """At work, and idling."""
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "env": {"POLARS_MAX_THREADS": "1"}}
    with (
        LocalCluster(n_workers=workers, threads_per_worker=1, memory_limit=0, **local) as cluster,
        Client(cluster) as client,
    ):
        found = {}
        for name, (job, options) in JOBS.items():
            # Each worker first imports the libraries and loads the kernels, as it does once in its life.
            client.run(warm_up, data.build(replace(job, rows=2000, file_rows=1000), ROOT), options)
            before = used(client)
            time.sleep(IDLE_SECONDS)
            idle_rate, paths, runs = (used(client) - before) / IDLE_SECONDS, data.build(job, ROOT), []
            for _ in range(REPEATS):
                before, started = used(client), time.perf_counter()
                mlbatch.evaluate(*paths, scheduler=client, **options)
                idling = idle_rate * (time.perf_counter() - started)
                runs.append((used(client) - before - idling, idling))
            found[name] = statistics.median_low(runs)
        return found


def warm_up(paths: list[str], options: dict) -> None:
    mlbatch.evaluate(*paths, **options)


if __name__ == "__main__":
    few, many = seconds_by_job(2), seconds_by_job(24)
    print("| Job | 2 workers, s | 24 workers, s | Ratio | Idling on 24, s |\n|:--|--:|--:|--:|--:|")
    for name in JOBS:
        (on_few, _), (on_many, idling) = few[name], many[name]
        print(f"| {name} | {on_few:.1f} | {on_many:.1f} | {on_many / on_few:.2f} | {idling:.1f} |")
