"""The graphs that every stage runs, and what both kinds of engine share."""

import threading
import uuid
from collections.abc import Callable, Sequence
from functools import partial
from operator import call
from typing import Any, TypeVar

import numpy as np
from dask.task_spec import DataNode, GraphNode, Task, TaskRef

from mlbatch.engine.parcel import Parcel
from mlbatch.errors import UsageError
from mlbatch.storage.locations import Location, retrying
from mlbatch.version import build_id

Graph = dict[str, Any]
Progress = Callable[[str, int, int], None]  # The stage, the tasks done, and all its tasks.
R = TypeVar("R")
_FAN_IN, _FAN_IN_OF_LARGE = 16, 4
running = threading.local()


class Cancelled(Exception):
    """Ends a task whose run has failed or was interrupted."""


def checkpoint() -> None:
    """Tasks call this between batches."""
    stop = getattr(running, "stop", None)
    if stop is not None and stop.is_set():
        raise Cancelled


class Engine:
    is_cluster = False
    fewest_rounds = 2  # Tasks for each worker.

    def __init__(self, progress: Progress | None) -> None:
        self.build: str | None = None  # The source that every task must be run by, where it could differ.
        self.progress = progress or (lambda *_: None)

    @property
    def workers(self) -> int:
        """The threads that there are now, in all processes."""
        return sum(self.threads_of_processes())

    @property
    def threads_per_process(self) -> int:
        return max(self.threads_of_processes())

    def threads_of_processes(self) -> list[int]:
        raise NotImplementedError

    def map(self, stage: str, function: Callable[..., R], items: Sequence[Any], shared: Any) -> list[R]:
        """function(shared, item) for each item. It may run twice, so it must change nothing that it is given."""
        graph, keys = self._mapping(stage, function, items, shared)
        return self.compute(stage, graph, keys) if keys else []

    def fold(
        self,
        stage: str,
        function: Callable[..., R],
        items: Sequence[Any],
        shared: Any,
        merge: Callable[[Sequence[R]], R],
        *,
        are_large: bool = False,
    ) -> R:
        """Results that `are_large` are merged a few at a time, since each waits in memory for the others."""
        fan_in = _FAN_IN_OF_LARGE if are_large else _FAN_IN
        graph, keys = self._mapping(stage, function, items, shared)
        merging = self.task_part(partial(_merge, self.build, merge))
        while len(keys) > 1:
            groups = {_key("merge"): keys[start : start + fan_in] for start in range(0, len(keys), fan_in)}
            graph |= {key: Task(key, call, merging, *map(TaskRef, parts)) for key, parts in groups.items()}
            keys = list(groups)
        return self.compute(stage, graph, keys)[0]

    def _mapping(
        self, stage: str, function: Callable[..., Any], items: Sequence[Any], shared: Any
    ) -> tuple[Graph, list[str]]:
        plan = _key("plan")
        calls = {_key(stage): self.task_part(partial(_call, self.build, function, item)) for item in items}
        tasks = {key: Task(key, call, each, TaskRef(plan)) for key, each in calls.items()}
        return {plan: self.task_part(self.packed(shared), plan), **tasks}, list(tasks)

    def task_part(self, value: Any, key: str | None = None) -> GraphNode:
        """A value as a graph holds it."""
        return DataNode(key, value)

    def compute(self, stage: str, graph: Graph, keys: list[str]) -> list[Any]:
        raise NotImplementedError

    def packed(self, shared: Any) -> Any:
        """As it is sent to the workers."""
        return shared

    def check_visible(self, location: Location, option: str) -> None:
        """Refuses a file that some worker cannot see."""


def _key(stage: str) -> str:
    return f"mlbatch-{stage.split()[0].lower()}-{uuid.uuid4().hex}"


def _check_build(build: str | None) -> None:
    """A worker may join a cluster at any time, so each task asks."""
    if build is not None and build != (ours := build_id()):
        raise UsageError(f"The workers must run the same mlbatch as the client, {build!r}, but one has {ours!r}.")


def _call(build: str | None, function: Callable[..., R], item: Any, shared: Any) -> R:
    _check_build(build)
    checkpoint()
    # glibc keeps freed blocks up to the largest size it has seen freed. Else each batch's arrays fault in afresh.
    np.empty(31 << 20, np.uint8)
    opened = shared.opened if isinstance(shared, Parcel) else shared
    return retrying(lambda: function(opened, item))


def _merge(build: str | None, merge: Callable[[Sequence[R]], R], *parts: R) -> R:
    _check_build(build)
    return merge(parts)
