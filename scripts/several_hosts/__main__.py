"""Runs jobs on a cluster of separate hosts, and checks that each gives the bits of a local run.

    sudo .venv/bin/python -m scripts.several_hosts

Needs Linux, root, iproute2, util-linux and SeaweedFS (micromamba create -p DIR -c conda-forge seaweedfs).
"""

import argparse
import json
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scripts.several_hosts.client import BUCKET
from scripts.several_hosts.cluster import Cluster
from scripts.several_hosts.hosts import PROGRAMS, Failure, Host
from scripts.several_hosts.link import Link

S3 = f"s3://{BUCKET}"
_LONGEST_RUN = 900  # Seconds, after which a run counts as hung.
_ROW = "{:<8}{:<10}{:<11}{:>8}  {}"


@dataclass(frozen=True)
class Job:
    name: str
    tables: tuple[str, ...]
    options: tuple[str, ...]
    stage_to_cut: str


JOBS = (
    Job("sets", ("sets",), ("--by", "country", "--ci", "--per-label"), stage_to_cut="counting"),
    Job("join", ("predictions", "labels"), ("--per-label",), stage_to_cut="spilling"),
    Job("curves", ("scores",), ("-m", "average_precision_macro", "-m", "roc_auc_micro"), stage_to_cut="sweeping"),
)


@dataclass(frozen=True)
class Outcome:
    run: str
    seconds: float
    faults: list[str]
    note: str


class Run:
    """One `mlbatch evaluate` on the client's host."""

    def __init__(self, cluster: Cluster, job: Job, data: str, *options: str) -> None:
        self._client, self._started = cluster.client, time.monotonic()
        command = [sys.executable, "-m", "mlbatch", "evaluate", *(f"{data}/{table}" for table in job.tables)]
        with self._client.file("printed").open("w") as printed, self._client.file("log").open("w") as log:
            self.process = self._client.start(
                *command, *job.options, "--format", "json", *options, stdout=printed, stderr=log
            )

    def result(self) -> dict[str, Any]:
        try:
            code = self.process.wait(_LONGEST_RUN)
        except subprocess.TimeoutExpired:
            raise Failure(f"A run hung for {_LONGEST_RUN} s.") from None
        self.seconds = time.monotonic() - self._started
        if code:
            raise Failure(f"A run gave exit {code}.")
        return dict(json.loads(self._client.file("printed").read_text()))


def figures(result: dict[str, Any]) -> str:
    """As text, in which 0.0 and -0.0 differ too."""
    return json.dumps({key: value for key, value in result.items() if key != "run"})


def scratch_files(cluster: Cluster) -> set[str]:
    return set(cluster.step("list_files", f"{S3}/scratch").split())


def check_job(cluster: Cluster, job: Job, victim: Host) -> Iterator[Outcome]:
    local = Run(cluster, job, "data")
    expected = figures(local.result())
    yield Outcome("local", local.seconds, [], "")
    cache = ("--cache", f"{S3}/cache")
    for name, options in (("cluster", cache), ("cached", cache), ("link cut", ())):
        output = f"{S3}/runs/{job.name}"
        places = ("--scheduler", cluster.address, "--scratch", f"{S3}/scratch", "-o", output, *options)
        earlier = scratch_files(cluster)
        link = Link(cluster, victim, job.stage_to_cut) if name == "link cut" else None
        run = Run(cluster, job, f"{S3}/data", *places)
        note = link.cut_midway(run.process) if link else ""
        result = run.result()
        left_behind = scratch_files(cluster) - earlier
        if link:
            link.mend()
            # No client can stop an upload that was on its way when the link was cut, so this is not a fault.
            if late := scratch_files(cluster) - earlier - left_behind:
                note += f"; {len(late)} late upload to scratch once mended"
        reused, read = result["run"]["files_reused"], result["run"]["files_read"]
        checks = {
            "other figures": figures(result) != expected,
            "other figures saved": figures(json.loads(cluster.step("show", f"{output}/result.json"))) != expected,
            "scratch left behind": left_behind,
            "cache not used": name == "cached" and read,
        }
        faults = [fault for fault, is_found in checks.items() if is_found]
        yield Outcome(name, run.seconds, faults, note or f"{read} files read, {reused} reused")


def check_all(cluster: Cluster, rows: int) -> bool:
    cluster.start()
    cluster.step("make_data", rows)
    print(f"{len(cluster.switch.hosts)} hosts, none of which sees another's files. {rows:,} rows.")
    print(_ROW.format("Job", "Run", "Result", "Seconds", "").rstrip())
    all_agree = True
    for job, victim in zip(JOBS, cluster.workers):
        for outcome in check_job(cluster, job, victim):
            verdict = "FAILED" if outcome.faults else "" if outcome.run == "local" else "same bits"
            note = ", ".join(outcome.faults) or outcome.note
            print(_ROW.format(job.name, outcome.run, verdict, f"{outcome.seconds:.1f}", note).rstrip(), flush=True)
            all_agree &= not outcome.faults
    return all_agree


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--weed", default="weed", help="SeaweedFS's program, if it is not on PATH")
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--tcp-timeout", default="30s", help="Dask's distributed.comm.timeouts.tcp and .connect")
    options = parser.parse_args()
    if not (weed := shutil.which(options.weed)):
        sys.exit("Install SeaweedFS (micromamba create -p DIR -c conda-forge seaweedfs), and give --weed DIR/bin/weed.")
    if missing := [program for program in PROGRAMS if not shutil.which(program)]:
        sys.exit(f"Install iproute2 and util-linux: cannot find {', '.join(missing)}.")
    timeouts = {f"DASK_DISTRIBUTED__COMM__TIMEOUTS__{name}": options.tcp_timeout for name in ("TCP", "CONNECT")}
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with ExitStack() as cleanup:
            cluster = Cluster(cleanup, Path(weed).resolve(), timeouts)
            try:
                all_agree = check_all(cluster, options.rows)
            except Failure:
                print(cluster.last_words(), file=sys.stderr)
                raise
    except Failure as failure:
        sys.exit(str(failure))
    except KeyboardInterrupt:
        sys.exit("Stopped.")
    sys.exit(0 if all_agree else 1)


main()
