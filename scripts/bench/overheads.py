"""What the matrix does not time: start-up, matrices in memory, stopping, and each task's own cost.

usage: python -m scripts.bench.overheads
"""

import operator
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from distributed import Client, LocalCluster

import mlbatch
from mlbatch.engine.cluster import ClusterEngine
from mlbatch.engine.threads import ThreadEngine
from mlbatch.stats.label_counts import LabelCounts
from scripts.bench import data
from scripts.bench.cases import DENSE, JOIN
from scripts.bench.peers import scikit_learn_sets, sparse_matrix

COMMAND = [sys.executable, "-m", "mlbatch"]
ROOT = Path(tempfile.gettempdir()) / "mlbatch-bench"


def seconds(action: Callable[[], object], repeats: int = 3) -> float:
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        action()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def start_up() -> None:
    run = partial(subprocess.run, check=True, capture_output=True)
    print(f"--help: {seconds(partial(run, [*COMMAND, '--help'])):.2f} s")
    jobs = {
        "set metrics": data.build(data.Data("names", 1000), ROOT),
        "a join with every metric": [
            *data.build(data.Data("dense", 1000, labels=8, pairing="shuffled"), ROOT),
            "-m",
            "all",
        ],
    }
    for name, arguments in jobs.items():
        with tempfile.TemporaryDirectory() as cache:
            job = partial(run, [*COMMAND, "evaluate", *arguments], env=os.environ | {"NUMBA_CACHE_DIR": cache})
            print(f"compiling on the first run, {name}: {seconds(job, 1) - seconds(job):.1f} s")


def in_memory() -> None:
    for labels, convert in ((20, data.hot), (1000, sparse_matrix)):
        sets = data.label_sets(data.Data("ids", 10**6, labels), np.random.default_rng(0), 10**6)
        truth, pred = (convert(lists, labels) for lists in sets)
        ours, theirs = partial(mlbatch.evaluate, pred, truth), partial(scikit_learn_sets, truth, pred)
        assert all(np.isclose(ours().metrics[name], value, 1e-9) for name, value in theirs().items())
        times = seconds(ours), seconds(theirs)
        print(f"a million rows by {labels}, {type(truth).__name__}: {times[0]:.3f} s, scikit-learn {times[1]:.2f} s")


def stopping(more: list[str], where: str) -> None:
    worst = 0.0
    for job in (JOIN, DENSE):
        for delay in (1.5, 2.5, 3.5):
            arguments = [*COMMAND, "evaluate", *data.build(job, ROOT), *more]
            with subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
                time.sleep(delay)
                process.send_signal(signal.SIGTERM)
                worst = max(worst, seconds(process.wait, 1))
    print(f"stopping on SIGTERM, {where}, worst of 6: {worst:.2f} s")


def task_costs(client: Client) -> None:
    for name, engine in (("threads", ThreadEngine(None, 64, None)), ("a cluster", ClusterEngine(client, 30, None))):
        each = seconds(partial(engine.fold, "Idling", operator.add, range(2000), 0, sum)) / 2000
        print(f"scheduling a task on {name}: {1000 * each:.2f} ms")
    for labels in (1000, 10**6):
        part = mlbatch.evaluate(pa.table(data.columns(data.Data("ids", 10**6, labels), 0, 2 * 10**6))).run.statistics
        merge = partial(LabelCounts().merge, [part[LabelCounts().name]] * 16)
        print(f"merging a task's counts of {labels:,} labels: {1000 * seconds(merge) / 16:.2f} ms")


if __name__ == "__main__":
    start_up()
    in_memory()
    stopping([], "threads")
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 100}
    with LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster, Client(cluster) as client:
        task_costs(client)
        stopping(["--scheduler", cluster.scheduler_address], "a cluster")
