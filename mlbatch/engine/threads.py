"""The default engine, which needs nothing started."""

import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from typing import Any

import dask.threaded
from dask.system import CPU_COUNT

from mlbatch.engine.graph import Engine, Graph, Progress, running


class ThreadEngine(Engine):
    def __init__(self, workers: int | None, most: int, progress: Progress | None) -> None:
        super().__init__(progress)
        self._threads = max(1, min(workers or CPU_COUNT, most))

    def threads_of_processes(self) -> list[int]:
        return [self._threads]

    def compute(self, stage: str, graph: Graph, keys: list[str]) -> list[Any]:
        stop, done, total = threading.Event(), count(1), len(graph) - 1
        self.progress(stage, 0, total)
        callbacks = (None, None, None, lambda *_: self.progress(stage, next(done), total), None)
        # With a pool of our own, no task outlives the stage, so clean-up cannot race with one.
        with ThreadPoolExecutor(self.workers, "mlbatch", lambda: setattr(running, "stop", stop)) as pool:
            try:
                return list(dask.threaded.get(graph, keys, pool=pool, callbacks=[callbacks]))
            finally:
                stop.set()
