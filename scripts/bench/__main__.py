"""Runs whole processes in turn, checks their answers against each other, and prints a Markdown table."""

import argparse
import json
import math
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

API = "import json, sys, mlbatch; print(json.dumps({'metrics': mlbatch.evaluate(*sys.argv[1:]).metrics}))"
# A child's peak memory starts from its parent's, so the data is made in another process.
BUILD = "from scripts.bench.data import Data, Path, build; print(*build({!r}, Path({!r})), sep='\\n')"
CACHED = ("cached", "new day")
LONG_RUN = 12  # Seconds. A longer run is not repeated.


@dataclass(frozen=True)
class Timing:
    seconds: float
    megabytes: float
    printed: dict


def once(command: list[str]) -> Timing:
    with tempfile.TemporaryFile() as printed, tempfile.TemporaryFile() as messages:
        started = time.perf_counter()
        process = subprocess.Popen([sys.executable, *command], stdout=printed, stderr=messages)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - started, status
        printed.seek(0)
        messages.seek(0)
        if status:
            raise RuntimeError(f"{command} failed:\n{messages.read().decode()[-2000:]}")
        # Only the head is parsed, since 100,000 slices would swell this process.
        head, *rest = re.split(r',\n  "(?:intervals|periods)"', printed.read(1 << 16).decode())
        return Timing(seconds, usage.ru_maxrss * 1024 / 1e6, json.loads(head + "}" * bool(rest)))


def median(command: list[str], repeats: int, before: Callable[[], None] = lambda: None) -> Timing:
    def timed() -> Timing:
        before()
        return once(command)

    timings = [timed()]
    timings += [timed() for _ in range(repeats - 1 if timings[0].seconds < LONG_RUN else 0)]
    middle = sorted(timings, key=lambda timing: timing.seconds)[len(timings) // 2]
    return replace(middle, megabytes=max(timing.megabytes for timing in timings))


@contextmanager
def way_in(through: str, root: Path) -> Iterator[list[str]]:
    """The further arguments for running through a cache or a cluster."""
    if through.startswith("cluster"):
        from distributed import LocalCluster

        local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "env": {"POLARS_MAX_THREADS": "1"}}
        with LocalCluster(n_workers=int(through.split()[1]), threads_per_worker=1, **local) as cluster:
            yield ["--scheduler", cluster.scheduler_address]
    elif through in CACHED:
        shutil.rmtree(root / "cache", ignore_errors=True)
        yield ["--cache", str(root / "cache")]
    else:
        yield []


def renew_last_day(paths: list[str]) -> None:
    """To the cache, a file with another time is a new one."""
    for path in paths:
        max(Path(path).glob("day=*/part-*")).touch()


def measure(case, root: Path, repeats: int, with_peers: bool) -> dict:
    paths, tiny = (
        subprocess.check_output([sys.executable, "-c", BUILD.format(data, str(root))], text=True).splitlines()
        for data in (case.data, case.data.tiny())
    )
    with way_in(case.through, root) as more:
        start, end = ["-m", "mlbatch", case.command], [*case.arguments.split(), *more, "--format", "json"]
        start, end = (["-c", API], []) if case.through == "api" else (start, end)
        start_up = median([*start, *tiny, *end], 3)
        first = once([*start, *paths, *end]) if case.through in CACHED else None
        ours = median(
            [*start, *paths, *end], repeats, partial(renew_last_day, paths if case.through == "new day" else [])
        )
    record = {
        "name": case.name,
        "rows": case.data.rows,
        "seconds": ours.seconds,
        "megabytes": ours.megabytes,
        "start_up": start_up.seconds,
    }
    record["floor"] = median(["-m", "scripts.bench.floor", *paths], repeats).printed["seconds"]
    record["peers"] = {"first run": [first.seconds, first.megabytes]} if first else {}
    for peer in case.peers if with_peers else ():
        theirs = median(["-m", "scripts.bench.peers", peer, str(case.data.labels), *paths], repeats)
        for name, value in theirs.printed["metrics"].items():
            if not math.isclose(value, ours.printed["metrics"][name], rel_tol=1e-5):  # Some peers sum in float32.
                raise RuntimeError(
                    f"{case.name}: {peer} gives {name} = {value}, and mlbatch {ours.printed['metrics'][name]}"
                )
        record["peers"][re.sub(r"-(curves|by-day|m..ro-by-slice|losses|calibration)$", "", peer)] = [
            theirs.seconds,
            theirs.megabytes,
        ]
    return record


def table_row(record: dict) -> str:
    seconds, net = record["seconds"], record["seconds"] - record["start_up"]
    # Spark's memory is in a Java process that the timing does not see.
    peers = "; ".join(
        f"{peer} {theirs:.1f} s{'' if peer == 'spark' else f', {size / 1000:.1f} GB'} (**{theirs / seconds:.1f}x**)"
        for peer, (theirs, size) in record["peers"].items()
    )
    floor = f"{record['floor']:.2f} | {net / record['floor']:.1f}" if record["rows"] > 1000 else " | "
    return f"| {record['name']} | {record['rows']:,} | {seconds:.2f} | {record['megabytes']:.0f} | {floor} | {peers} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="run the cases whose names hold one of these; default: all")
    parser.add_argument(
        "--data", type=Path, default=Path(tempfile.gettempdir()) / "mlbatch-bench", help="where inputs are kept"
    )
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--no-peers", action="store_true")
    options = parser.parse_args()
    from scripts.bench.cases import CASES

    print("| Case | Rows | Seconds | Peak MB | Floor, s | Over floor | Peers |\n|:--|--:|--:|--:|--:|--:|:--|")
    for case in CASES:
        if not options.names or any(name in case.name for name in options.names):
            record = measure(case, options.data, options.repeats, not options.no_peers)
            with (options.data / "results.jsonl").open("a") as results:
                print(json.dumps(record), file=results)
            print(table_row(record), flush=True)


if __name__ == "__main__":
    main()
