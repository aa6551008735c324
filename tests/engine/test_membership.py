"""A scheduler and workers as processes of their own, which come, go, freeze or lack mlbatch."""

import os
import signal
import subprocess
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache
from operator import call, getitem

import pytest
from distributed import Client, WorkerPlugin

import mlbatch
from mlbatch.engine import cluster
from mlbatch.engine.cluster import ClusterEngine, cluster_engine
from mlbatch.errors import RunError, UsageError
from mlbatch.storage.locations import Location
from tests.engine.test_faults import wait_until
from tests.support import only, refused, stable, synthetic, write

DASK = "import runpy; runpy.run_module('dask', run_name='__main__')"
# Where only Dask is installed.
HIDE_MLBATCH = """
import sys
class Hider:
    def __init__(self, finder):
        self.finder = finder
    def __getattr__(self, name):
        return getattr(self.finder, name)
    def find_spec(self, name, *rest):
        return None if name == "mlbatch" else self.finder.find_spec(name, *rest)
sys.meta_path[:] = map(Hider, sys.meta_path)
"""


class Processes(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.file = folder, folder / "scheduler.json"

    def start(self, *arguments, has_mlbatch, **settings):
        command = [sys.executable, "-c", DASK if has_mlbatch else HIDE_MLBATCH + DASK, *arguments]
        command += ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--scheduler-file", self.file]
        process = self.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL, env=os.environ | settings))
        self.callback(process.kill)
        return process

    def scheduler(self, has_mlbatch=True, worker_ttl="5 minutes"):
        settings = {"DASK_DISTRIBUTED__SCHEDULER__WORKER_TTL": worker_ttl}
        process = self.start("scheduler", "--port", "0", has_mlbatch=has_mlbatch, **settings)
        wait_until(lambda: self.file.exists() and self.file.stat().st_size, process)
        self.client = self.enter_context(Client(scheduler_file=self.file, set_as_default=False))
        return self.client

    def worker(self, has_mlbatch=True, threads=1):
        before = self.client.nthreads().keys()
        options = ("--no-nanny", "--nthreads", str(threads), "--local-directory", self.folder)
        process = self.start("worker", *options, has_mlbatch=has_mlbatch)
        wait_until(lambda: self.client.nthreads().keys() - before, process)
        (process.address,) = self.client.nthreads().keys() - before
        wait_until(lambda: process.address in self.client.run_on_scheduler(cluster._RUNNING_WORKERS), process)
        return process


@pytest.fixture
def processes(tmp_path):
    with Processes(tmp_path) as started:
        yield started


@pytest.fixture
def tables(tmp_path):
    columns = synthetic(300)
    predictions = {name: values[::-1] for name, values in only(columns, "id", "y_score").items()}
    return write(tmp_path / "p", predictions, [100]), write(tmp_path / "t", only(columns, "id", "y_true", "country"))


def test_the_scheduler_needs_no_mlbatch(processes, tables):
    client = processes.scheduler(has_mlbatch=False)
    with pytest.raises(ModuleNotFoundError):
        client.run_on_scheduler(exec, "import mlbatch", {})
    processes.worker()
    processes.worker()
    options = {"metric": "all", "by": "country", "ci": True}
    expected = stable(mlbatch.evaluate(*tables, **options))
    assert stable(mlbatch.evaluate(*tables, scheduler=processes.file, **options)) == expected
    refused(
        4, "row 3001: found a null", {"y_true": [["a"]] * 3000 + [None], "y_pred": [["a"]] * 3001}, scheduler=client
    )


def test_a_worker_with_no_mlbatch_is_refused_whenever_it_joins(processes, tables):
    client = processes.scheduler()
    first = processes.worker()

    def swap_workers(*_):
        if first.poll() is None:
            processes.worker(has_mlbatch=False)
            first.kill()
            first.wait()

    refused(2, "workers have no mlbatch", *tables, scheduler=client, progress=swap_workers)
    refused(2, "workers have no mlbatch", *tables, scheduler=client)


def test_a_late_worker_with_no_mlbatch_among_others(processes):
    client = processes.scheduler()
    processes.worker()
    with pytest.raises(UsageError, match="workers have no mlbatch"), cluster_engine(client, 30, None) as engine:
        # Once the stage is under way, so that it must fetch what the tasks share from the first worker.
        join_once = cache(lambda: processes.worker(has_mlbatch=False))
        engine.progress = lambda *_: join_once()
        engine.map("Waiting", call, [0.1] * 900, time.sleep)


def test_the_scheduler_is_lost_between_stages(processes):
    processes.scheduler()
    processes.worker()
    with pytest.raises(RunError, match="Lost the cluster"), cluster_engine(str(processes.file), 2, None) as engine:
        processes.client.shutdown()
        wait_until(lambda: engine.client.status == "closed")
        engine.threads_of_processes()


def test_each_stage_sees_the_present_workers(processes):
    client = processes.scheduler()
    processes.worker()
    engine = ClusterEngine(client, 30, None)
    assert (engine.workers, engine.threads_per_process) == (1, 1)
    second = processes.worker(threads=3)
    assert (engine.workers, engine.threads_per_process) == (4, 3)
    client.retire_workers([second.address])
    assert (engine.workers, engine.threads_per_process) == (1, 1)


class Fatal(Location):
    """Sends a signal to the one process, if that asks for it."""

    def exists(self):
        _, process, number = self.path.split("/")
        if int(process) == os.getpid():
            os.kill(os.getpid(), int(number))
        return True


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=["dies", "freezes"])
def test_a_worker_lost_during_a_check_is_not_taken_for_blind(processes, number):
    client = processes.scheduler(worker_ttl="5s")
    processes.worker()
    lost = processes.worker()
    engine = ClusterEngine(client, 30, None)
    engine.check_visible(Fatal(f"/{lost.pid}/{int(number)}"), "the data")
    assert engine.map("Picking", getitem, [1, 0], "ab") == ["b", "a"] and engine.workers == 1


def test_the_only_worker_is_replaced_during_a_check(processes):
    client = processes.scheduler()
    lost = processes.worker()
    engine = ClusterEngine(client, 90, None)
    with ThreadPoolExecutor(1) as pool:
        check = pool.submit(engine.check_visible, Fatal(f"/{lost.pid}/{int(signal.SIGKILL)}"), "the data")
        lost.wait()
        processes.worker()
        assert check.result() is None


class DieWhenAskedForResults(WorkerPlugin):
    def setup(self, worker):
        worker.handlers["get_data"] = lambda **_: os.kill(os.getpid(), signal.SIGKILL)


def test_the_last_worker_leaves_with_finished_results(processes):
    client = processes.scheduler()
    processes.worker()
    client.register_plugin(DieWhenAskedForResults())
    with pytest.raises(RunError, match="no workers for 1 s"):
        ClusterEngine(client, 1, None).map("Picking", getitem, [0], "ab")


def test_a_large_share_gives_no_warning(client):
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        assert ClusterEngine(client, 30, None).map("Picking", getitem, [0, -1], bytes(32 << 20)) == [0, 0]
