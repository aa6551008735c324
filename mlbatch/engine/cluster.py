"""The engine for a Dask cluster. TLS and all else come from Dask's own configuration."""

import asyncio
import os
import pickle
import time
import warnings
from collections.abc import Callable, Collection, Coroutine, Iterator
from concurrent.futures import CancelledError, Future, wait
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import cloudpickle
from dask.task_spec import GraphNode, Task
from distributed import Client, KilledWorker
from distributed.client import futures_of
from distributed.comm import CommClosedError

from mlbatch.engine.graph import Engine, Graph, Progress
from mlbatch.engine.parcel import Parcel
from mlbatch.errors import MlbatchError, RunError, UsageError, listed
from mlbatch.storage.locations import Location, reporting_faults, retrying
from mlbatch.version import build_id

_POLL = 0.5  # Seconds between looks at the cluster.


class ClusterEngine(Engine):
    is_cluster = True
    fewest_rounds = 12  # The scheduler hands tasks out ahead of time, and evens out only many small ones.

    def __init__(
        self, client: Client, timeout: float, progress: Progress | None, modules: Collection[str] = ()
    ) -> None:
        """`modules` hold the code of the user's own metrics."""
        super().__init__(progress)
        self._modules = modules
        self.client, self.timeout = client, timeout
        self.build = build_id()
        self._checked: set[str] = set()
        self._check_builds(self._ask_workers(build_id))

    def _check_builds(self, builds: dict[str, Any]) -> None:
        if any("No module named 'mlbatch'" in str(theirs) for theirs in builds.values()):
            raise _not_installed("mlbatch")
        if others := set(map(str, builds.values())) - {self.build}:
            raise UsageError(
                f"The workers must run the same mlbatch as this process, {self.build!r}, "
                f"but some have {listed(others, 2)}."
            )
        self._checked |= builds.keys()

    def _check_newcomers(self, workers: Collection[str]) -> None:
        """A worker that cannot unpickle a task's inputs never starts it, and Dask would wait for ever."""
        if newcomers := set(workers) - self._checked:
            self._check_builds(self._answers_of(newcomers, build_id) or {})

    def threads_of_processes(self) -> list[int]:
        return list(self._await_workers().values())

    def _await_workers(self) -> dict[str, int]:
        """The threads of each worker that can take a task, once there is one. A worker short of memory takes none."""
        deadline, wanted = time.monotonic() + self.timeout, None
        while not (running := self.client.run_on_scheduler(_RUNNING_WORKERS)):
            # An adaptive cluster starts workers only for tasks that wait.
            wanted = wanted or self.client.submit(int, pure=False)
            if time.monotonic() > deadline:
                wanted.cancel()
                raise self._no_workers()
            time.sleep(0.1)
        return dict(running)

    def _no_workers(self) -> RunError:
        if self.client.nthreads():
            return RunError(
                f"Every worker has been paused for {self.timeout:g} s, as Dask does when memory is short. "
                "Give them more, lower --memory-limit, or raise --scheduler-timeout."
            )
        return RunError(
            f"The cluster has had no workers for {self.timeout:g} s. Start some, or raise --scheduler-timeout."
        )

    def packed(self, shared: Any) -> Any:
        return Parcel.of(shared, self._modules)

    def task_part(self, value: Any, key: str | None = None) -> GraphNode:
        """As bytes that only a worker opens, so that the scheduler needs nothing but Dask."""
        return Task(key, pickle.loads, cloudpickle.dumps(value))

    def check_visible(self, location: Location, option: str) -> None:
        answers = self._ask_workers(_can_see, location)
        for worker, answer in answers.items():
            if isinstance(answer, MlbatchError):
                raise type(answer)(f"The worker {worker} cannot reach {option}, {location}. {answer}")
        if blind := [worker for worker, seen in answers.items() if seen is not True]:
            raise UsageError(
                f"The workers {listed(blind, 3)} cannot see {location}. Put {option} on storage that they all share."
            )

    def _ask_workers(self, question: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
        """Each worker's answer, or what it raised. One that leaves or is cut off meanwhile is left out."""
        deadline = time.monotonic() + self.timeout
        while not (answers := self._answers_of(self._await_workers(), question, *arguments)):
            if answers is not None and time.monotonic() > deadline:
                raise RunError("The scheduler cannot reach any of its workers. Check the network between them.")
            time.sleep(_POLL)
        return answers

    def _answers_of(
        self, workers: Collection[str], question: Callable[..., Any], *arguments: Any
    ) -> dict[str, Any] | None:
        """Of those that can be reached. None if one left meanwhile: Dask would wait for it, perhaps for ever."""
        request = self.client.run(question, *arguments, workers=list(workers), on_error="return", asynchronous=True)
        replies = self._start(request)
        try:
            while not wait([replies], _POLL).done:
                if not self.client.nthreads().keys() >= set(workers):
                    return None
            return {worker: reply for worker, reply in replies.result().items() if not isinstance(reply, OSError)}
        finally:
            replies.cancel()

    def compute(self, stage: str, graph: Graph, keys: list[str]) -> list[Any]:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")  # What the tasks share is in it only once.
            futures = self.client.get(graph, keys, sync=False)
        try:
            # A finished result can still be lost with its worker, so the cluster is watched until all have arrived.
            results = self._start(self.client.gather(futures, asynchronous=True))
            while not wait([results], _POLL).done:
                self._check_newcomers(self._await_workers())
                # A future for each task would tell the progress too, but would keep every partial result alive.
                self.progress(stage, self.client.run_on_scheduler(_FINISHED, list(graph)) - 1, len(graph) - 1)
            values = _arrived(results)
            self.progress(stage, len(graph) - 1, len(graph) - 1)
            return values
        except BaseException:
            with suppress(Exception):
                self.client.cancel(futures_of(futures), force=True)
            raise

    def _start(self, request: Coroutine[Any, Any, Any]) -> Future[Any]:
        """In the client's own thread, which leaves this one free to watch the cluster."""
        return asyncio.run_coroutine_threadsafe(request, self.client.loop.asyncio_loop)


def _arrived(results: Future[Any]) -> list[Any]:
    try:
        return list(results.result())
    except ModuleNotFoundError as error:  # A worker may take a task before it is checked, or lack a dependency.
        raise _not_installed(error.name) from error


def _not_installed(module: str | None) -> UsageError:
    return UsageError(f"Some workers have no {module}. Install it in their environment.")


async def _can_see(location: Location) -> bool:
    """In a thread, since a worker whose event loop waits for storage sends no heartbeat."""
    with reporting_faults():
        return await asyncio.to_thread(retrying, location.exists)


# A lambda travels by value, so the scheduler needs no mlbatch to run it.
_RUNNING_WORKERS = lambda dask_scheduler: {each.address: each.nthreads for each in dask_scheduler.running}  # noqa: E731
_FINISHED = lambda keys, dask_scheduler: sum(  # noqa: E731
    getattr(dask_scheduler.tasks.get(key), "state", "") in ("memory", "released") for key in keys
)


@contextmanager
def cluster_engine(
    scheduler: Any, timeout: float, progress: Progress | None, modules: Collection[str] = ()
) -> Iterator[Engine]:
    """`scheduler` is an address, a scheduler file, or the caller's own client, which stays open."""
    with ExitStack() as stack:
        client = scheduler if isinstance(scheduler, Client) else stack.enter_context(_connect(scheduler, timeout))
        try:
            yield ClusterEngine(client, timeout, progress, modules)
        except KilledWorker as error:
            raise RunError(
                f"One task killed several workers, perhaps for lack of memory. Lower --memory-limit. {error}"
            ) from error
        except (CommClosedError, CancelledError) as error:
            raise RunError(f"Lost the cluster: {error}") from error
        except Exception as error:
            if client.status == "running" or isinstance(error, MlbatchError):
                raise
            # Dask closes a client that has lost its scheduler, and each later call fails in its own way.
            raise RunError("Lost the cluster: the connection to its scheduler is closed.") from error


def _connect(scheduler: Any, timeout: float) -> Client:
    is_file = isinstance(scheduler, str) and (os.path.exists(scheduler) or ":" not in scheduler)
    if is_file and not os.path.isfile(scheduler):
        raise UsageError(
            f"--scheduler {scheduler!r} is neither an address, such as tcp://host:8786, nor a scheduler file."
        )
    try:
        return Client(**{"scheduler_file" if is_file else "address": scheduler}, timeout=timeout, set_as_default=False)
    except (OSError, RuntimeError) as error:
        raise RunError(f"Cannot reach the scheduler {scheduler} within {timeout:g} s: {error}") from error
    except (TypeError, ValueError, KeyError) as error:
        raise UsageError(f"--scheduler {scheduler!r} cannot be used: {error}") from error
