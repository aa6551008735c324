"""The engine for a Dask cluster. TLS and all else come from Dask's own configuration."""

import os
import pickle
import time
from collections.abc import Collection, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from importlib.util import find_spec
from typing import Any

import cloudpickle
from dask.task_spec import GraphNode, Task
from distributed import Client, KilledWorker, wait
from distributed.client import futures_of
from distributed.comm import CommClosedError

from mlbatch.engine.graph import Engine, Graph, Progress
from mlbatch.engine.parcel import Parcel
from mlbatch.errors import RunError, UsageError, listed
from mlbatch.storage.locations import Location
from mlbatch.version import build_id

_NOT_INSTALLED = "Some workers have no mlbatch. Install it in their environment."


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
        self._await_workers()
        self.build = ours = build_id()
        if not all(client.run(find_spec, "mlbatch").values()):
            raise UsageError(_NOT_INSTALLED)
        if others := {str(theirs) for theirs in client.run(build_id, on_error="return").values()} - {ours}:
            raise UsageError(
                f"The workers must run the same mlbatch as this process, {ours!r}, but some have {listed(others, 2)}."
            )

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
        answers = self.client.run(location.exists, on_error="return")
        if blind := [worker for worker, seen in answers.items() if seen is not True]:
            raise UsageError(
                f"The workers {listed(blind, 3)} cannot see {location}. Put {option} on storage that they all share."
            )

    def compute(self, stage: str, graph: Graph, keys: list[str]) -> list[Any]:
        futures = self.client.get(graph, keys, sync=False)
        try:
            while not any(future.status == "error" for future in futures):
                with suppress(TimeoutError), self.client.as_current():
                    wait(futures, timeout=0.5)
                    break
                self._await_workers()
                # A future for each task would tell the progress too, but would keep every partial result alive.
                self.progress(stage, self.client.run_on_scheduler(_FINISHED, list(graph)) - 1, len(graph) - 1)
            self.progress(stage, len(graph) - 1, len(graph) - 1)
            return list(self.client.gather(futures))
        except BaseException:
            with suppress(Exception):
                self.client.cancel(futures_of(futures), force=True)
            raise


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
        except ModuleNotFoundError as error:
            if error.name != "mlbatch":
                raise
            raise UsageError(_NOT_INSTALLED) from error  # On a worker that joined after the checks.
        except (CommClosedError, CancelledError) as error:
            raise RunError(f"Lost the cluster: {error}") from error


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
