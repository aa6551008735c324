"""Real processes: killed workers, signals, full disks and read-only installs."""

import json
import os
import resource
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import dask
import numpy as np
import pyarrow as pa
import pytest
from distributed import WorkerPlugin

import mlbatch
from mlbatch.engine import cluster
from tests.support import (
    COMMAND,
    local_cluster,
    named,
    only,
    process,
    refused,
    stable,
    synthetic,
    write,
    write_scheduler_file,
)


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    folder, columns = tmp_path_factory.mktemp("tables"), synthetic(40_000, labels=8)
    predictions = pa.table(only(columns, "id", "y_score")).take(np.random.default_rng(0).permutation(40_000))
    write(folder / "p", predictions, range(1000, 40_000, 1000))
    write(folder / "t", only(columns, "id", "y_true", "country"), [9000, 20_000])
    write(folder / "one", {name: named(columns[name]) for name in ("y_true", "y_pred")}, range(400, 40_000, 400))
    return folder


class KillOnce(WorkerPlugin):
    """Kills the worker that first finishes a task of each stage, before the result leaves it."""

    def __init__(self, folder):
        self.folder = folder

    def transition(self, key, start, finish, **_):
        if start == "executing" and str(key).startswith("mlbatch-"):
            try:
                os.close(os.open(self.folder / key.split("-")[1], os.O_CREAT | os.O_EXCL))
            except FileExistsError:
                return
            os.kill(os.getpid(), signal.SIGKILL)


def test_a_worker_killed_in_each_stage_changes_nothing(tables, tmp_path):
    jobs = [((tables / "p", tables / "t"), {"metric": "all", "ci": True}), ((tables / "one",), {"per_label": True})]
    (tmp_path / "plan").touch()
    with local_cluster(silence_logs=100) as client:
        client.register_plugin(KillOnce(tmp_path))
        for inputs, options in jobs:
            assert stable(mlbatch.evaluate(*inputs, scheduler=client, **options)) == stable(
                mlbatch.evaluate(*inputs, **options)
            )
    assert {"counting", "spilling", "joining", "merge", "weighing", "sweeping"} <= {
        path.name for path in tmp_path.iterdir()
    }


def test_a_scheduler_file_and_errors_from_workers(client, tables, tmp_path):
    write_scheduler_file(client, tmp_path / "scheduler.json")
    assert (
        mlbatch.evaluate(tables / "one", scheduler=tmp_path / "scheduler.json", cache=tmp_path / "cache").rows == 40_000
    )
    refused(
        4, "row 3001: found a null", {"y_true": [["a"]] * 3000 + [None], "y_pred": [["a"]] * 3001}, scheduler=client
    )


def test_tls_comes_from_dasks_settings(tables, tmp_path):
    import dask
    from distributed import Security

    security = Security.temporary()
    (tmp_path / "cert").write_text(security.tls_ca_file)
    (tmp_path / "key").write_text(security.tls_client_key)
    files = {
        "ca-file": str(tmp_path / "cert"),
        "client.cert": str(tmp_path / "cert"),
        "client.key": str(tmp_path / "key"),
    }
    with local_cluster(1, security=security, processes=False, protocol="tls") as client:
        with dask.config.set({f"distributed.comm.tls.{name}": path for name, path in files.items()}):
            assert mlbatch.evaluate(tables / "one", scheduler=client.scheduler.address).rows == 40_000
        with pytest.raises(mlbatch.MlbatchError, match="scheduler"):
            mlbatch.evaluate(tables / "one", scheduler=client.scheduler.address, scheduler_timeout=1)


def test_checks_before_any_work(client, tables, tmp_path, monkeypatch):
    # This path is the test's own working folder here, and another folder in each worker.
    monkeypatch.chdir(tmp_path)
    private = "/proc/self/cwd"
    refused(2, "cannot see.*--scratch", tables / "p", tables / "t", scheduler=client, scratch=private)
    shutil.copy(tables / "one/part-0.parquet", tmp_path)
    refused(2, "cannot see.*the data", f"{private}/part-0.parquet", scheduler=client)
    monkeypatch.setattr(cluster, "build_id", os.getpid)
    refused(2, "must run the same mlbatch", tables / "one", scheduler=client)


def test_no_scheduler_and_no_workers_fail_in_the_stated_time(tables):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        refused(
            1,
            "within 0.5 s",
            tables / "one",
            scheduler=f"tcp://127.0.0.1:{unused.getsockname()[1]}",
            scheduler_timeout=0.5,
        )
    with local_cluster(0) as client:
        refused(1, "no workers for 0.5 s", tables / "one", scheduler=client, scheduler_timeout=0.5)
    refused(2, "neither an address", tables / "one", scheduler="missing.json")


def wait_until(condition, job=None):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline and (job is None or job.poll() is None)
        time.sleep(0.002)


@pytest.fixture(scope="module")
def long_job(tmp_path_factory):
    """Many minutes of scores, as links to one file."""
    folder = tmp_path_factory.mktemp("long")
    scores = pa.FixedSizeListArray.from_arrays(np.random.default_rng(0).random(2_000_000, np.float32), 10)
    write(folder, {"y_true": pa.ListArray.from_arrays(np.arange(200_001), np.arange(200_000) % 10), "y_score": scores})
    for copy in range(1, 2000):
        os.link(folder / "part-0.parquet", folder / f"part-{copy}.parquet")
    return folder


@pytest.mark.parametrize(
    ("number", "on_cluster"),
    [(signal.SIGINT, False), (signal.SIGTERM, False), (signal.SIGHUP, False), (signal.SIGTERM, True)],
)
def test_signals_stop_the_run_and_clean_up(request, long_job, tmp_path, number, on_cluster):
    client = request.getfixturevalue("client") if on_cluster else None
    arguments = [
        "--scratch",
        tmp_path,
        "-o",
        tmp_path / "run",
        *(["--scheduler", client.scheduler.address] if client else []),
    ]
    with subprocess.Popen(
        [*COMMAND, "evaluate", long_job, *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),  # The tests themselves may run under nohup.
    ) as job:
        try:
            wait_until(lambda: len(list(tmp_path.glob("*/*"))) > 1, job)
            job.send_signal(number)
            printed, messages = job.communicate(timeout=30)
        finally:
            job.kill()
    assert (job.returncode, printed, messages.strip()[-8:]) == (128 + number, b"", b"Stopped.")
    assert not list(tmp_path.iterdir())
    if client:
        wait_until(lambda: not client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)))


def test_a_full_disk_gives_an_error_and_no_result(tables, tmp_path):
    process("evaluate", tables / "p", tables / "t")  # So that the limit below meets no kernel being cached.
    arguments = ("evaluate", tables / "p", tables / "t", "--scratch", tmp_path)
    outcome = process(*arguments, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000)))
    assert (outcome.returncode, outcome.stdout) == (1, "")
    assert "No space is left" in outcome.stderr and "--scratch" in outcome.stderr and not list(tmp_path.iterdir())


KILLED_AT_A_WRITE = """
import os, signal, sys
from mlbatch.cli import main
from mlbatch.storage.locations import Location
original, left = Location.put, [int(sys.argv.pop(1))]
def put(location, data):
    left[0] -= 1
    data = data if isinstance(data, bytes) else b"".join(data)
    original(location, data if left[0] else data[:len(data) // 2])
    if not left[0]:
        os.kill(os.getpid(), signal.SIGKILL)
Location.put = put
main()
"""


@pytest.mark.parametrize(("writes", "reused"), [(40, 39), (103, 100), (108, 100)])
def test_a_job_killed_while_it_writes_leaves_nothing_half_written(tables, tmp_path, writes, reused):
    mlbatch.evaluate([["a"]], [["a"]], output=tmp_path / "run")
    before = (tmp_path / "run/result.json").read_text()
    arguments = [tables / "one", "--cache", tmp_path / "cache", "-o", tmp_path / "run", "--workers", "1"]
    assert (
        subprocess.run([sys.executable, "-c", KILLED_AT_A_WRITE, str(writes), "evaluate", *arguments]).returncode == -9
    )
    assert (tmp_path / "run/result.json").read_text() == before and mlbatch.load(tmp_path / "run").rows == 1
    resumed = mlbatch.evaluate(tables / "one", cache=tmp_path / "cache")
    assert resumed.run.provenance["files_reused"] == reused and stable(resumed) == stable(
        mlbatch.evaluate(tables / "one")
    )


def test_a_read_only_install_with_no_home(tables, tmp_path):
    """Root ignores permissions, so a file stands where each cache folder would go."""
    shutil.copytree(Path(mlbatch.__file__).parent, tmp_path / "mlbatch", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("mlbatch/kernels/__pycache__", "home"):
        (tmp_path / name).touch()
    environment = {"HOME": str(tmp_path / "home"), "PYTHONDONTWRITEBYTECODE": "1", "PATH": os.environ["PATH"]}
    outcome = process("evaluate", tables / "one", "--format", "json", "-o", "run", env=environment, cwd=tmp_path)
    assert (outcome.stderr, json.loads(outcome.stdout)["rows"]) == ("", 40_000)
    assert not list(tmp_path.rglob("*.nbi"))


def test_a_worker_with_other_source_that_joins_in_mid_run_is_refused(tables, tmp_path):
    shutil.copytree(Path(mlbatch.__file__).parent, tmp_path / "mlbatch", ignore=shutil.ignore_patterns("__pycache__"))
    with (tmp_path / "mlbatch/metrics/sets.py").open("a") as source:
        source.write("# Patched.\n")
    joined = []
    with local_cluster(1, silence_logs=100) as client:

        def swap_workers(*_):
            if not joined:
                (first,) = client.nthreads()
                command = [sys.executable, "-m", "distributed.cli.dask_worker", client.scheduler.address, "--no-nanny"]
                command += ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
                joined.append(subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL))
                client.wait_for_workers(2, timeout=60)
                client.retire_workers([first])

        try:
            refused(2, "must run the same mlbatch", tables / "p", tables / "t", scheduler=client, progress=swap_workers)
        finally:
            for worker in joined:
                worker.kill()
                worker.wait()


FORKED = """
import multiprocessing, mlbatch
def rows(_):
    try:
        return mlbatch.evaluate([["a"]], [["a"]]).rows
    except mlbatch.UsageError as error:
        return error
rows(0)
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(*pool.map(rows, [0]))
"""


def test_a_forked_child_gets_an_error_and_does_not_hang():
    assert "spawn" in subprocess.run([sys.executable, "-c", FORKED], capture_output=True, text=True, timeout=90).stdout


@pytest.mark.parametrize("content", [b"", b"\x80\x05junk"])
def test_a_broken_kernel_cache_heals(tmp_path, content):
    write(tmp_path / "d", {"y_true": [[3]], "y_pred": [[3]]})
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    expected = process("evaluate", tmp_path / "d", env=environment).stdout
    indexes = list(tmp_path.rglob("*.nbi"))
    for index in indexes:
        index.write_bytes(content)
    assert process("evaluate", tmp_path / "d", env=environment).stdout == expected != ""
    assert indexes and all(index.read_bytes() != content for index in indexes)


def test_an_adaptive_cluster_starts_from_no_workers(tables):
    with local_cluster(workers=0) as client:
        client.cluster.adapt(minimum=0, maximum=1, interval="100ms", wait_count=100)
        assert stable(mlbatch.evaluate(tables / "one", scheduler=client)) == stable(mlbatch.evaluate(tables / "one"))


def test_workers_that_are_all_paused_fail_in_the_stated_time(tables):
    # Any worker is past this share of its memory at once.
    with dask.config.set({"distributed.worker.memory.pause": 0.001}), local_cluster(workers=1) as client:
        while client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.running)):
            time.sleep(0.1)
        refused(1, "paused for 0.5 s", tables / "one", scheduler=client, scheduler_timeout=0.5)


def test_a_scheduler_that_dies_gives_an_error(tables, tmp_path):
    file, local = tmp_path / "scheduler.json", ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"]
    commands = (
        ["scheduler", "--port", "0"],
        ["worker", "--no-nanny", "--nthreads", "1", "--local-directory", tmp_path],
    )
    scheduler, worker = (
        subprocess.Popen(
            [sys.executable, "-m", "dask", *command, *local, "--scheduler-file", file], stderr=subprocess.DEVNULL
        )
        for command in commands
    )
    try:
        wait_until(lambda: file.exists() and file.stat().st_size)
        options = {"scheduler": file, "scheduler_timeout": 10, "progress": lambda *_: scheduler.kill()}
        refused(1, "Lost the cluster", tables / "p", tables / "t", **options)
    finally:
        for each in (scheduler, worker):
            each.kill()
            each.wait()
