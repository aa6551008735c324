"""Cuts a worker off in the middle of a job, and proves that it was the middle."""

import json
import subprocess
import time
from collections.abc import Callable
from typing import Any

from scripts.several_hosts.cluster import STEP, Cluster
from scripts.several_hosts.hosts import Failure, Host

_LONGEST_WAIT = 900  # In seconds.


class Link:
    """One worker's link, and the scheduler's view of that worker."""

    def __init__(self, cluster: Cluster, worker: Host, stage: str) -> None:
        self._cluster, self._worker, self._stage = cluster, worker, stage
        follower = cluster.client.start(
            *STEP, "follow", cluster.address, worker.address, stage, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
        assert follower.stdout
        self._lines, self._views = follower.stdout, map(json.loads, follower.stdout)
        next(self._views)

    def cut_midway(self, run: subprocess.Popen[str]) -> str:
        """Once the worker has finished some of the stage's tasks and has more. It must still owe some afterwards."""
        self._view_with(run, "work on the stage", lambda view: view["has_finished"] and view["is_running"])
        self._cluster.switch.cut(self._worker)
        cut_at = time.time()
        stuck = self._view_with(
            run, "tasks after the cut", lambda view: view["time"] > cut_at + 1 and view["is_running"]
        )
        dropped = self._view_with(run, "left the cluster", lambda view: not view["is_member"])
        self._lines.close()  # The follower's next line then ends it.
        return (
            f"{self._worker.name} cut while {self._stage}, tasks: {stuck['has_finished']} done, "
            f"{stuck['is_running']} under way; dropped after {dropped['time'] - cut_at:.0f} s"
        )

    def _view_with(
        self, run: subprocess.Popen[str], what: str, holds: Callable[[dict[str, Any]], object]
    ) -> dict[str, Any]:
        deadline = time.monotonic() + _LONGEST_WAIT
        for view in self._views:
            if holds(view):
                return dict(view)
            if run.poll() is not None or time.monotonic() > deadline:
                break
        raise Failure(f"The cut proves nothing, as {self._worker.name} never had {what}. Try more --rows.")

    def mend(self) -> None:
        """The host comes back with a new worker, since one that Dask has dropped shuts itself down."""
        self._cluster.switch.mend(self._worker)
        self._cluster.start_worker(self._worker)
        self._cluster.await_workers()
