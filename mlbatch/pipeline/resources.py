"""What a run has to work with: an engine, a memory budget and scratch folders."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from types import TracebackType

from mlbatch.engine.graph import Engine, Progress
from mlbatch.engine.threads import ThreadEngine
from mlbatch.settings import Settings
from mlbatch.stats.room import Room
from mlbatch.stats.summing import MOST_COUNTERS
from mlbatch.storage.locations import Location
from mlbatch.storage.scratch import ScratchFolder

_LIBRARIES = 330 * 10**6  # Resident before any row is read.
_FOR_SLICES = 70 * 10**6  # Polars keeps about this much of what its large sums have freed.
_DEFAULT_BUDGET = 100 * 10**6
_LEAST_BUDGET = 32 * 10**6
_BUDGETS_A_THREAD = 3  # Its buffers, its batch, and the copies made of either.
_BYTES_A_COUNTER = 200  # At the peak of a merge, or of finishing.


@contextmanager
def open_engine(settings: Settings, progress: Progress | None, modules: Collection[str]) -> Iterator[Engine]:
    """`modules` hold the code of the user's own metrics."""
    if settings.scheduler is None:
        most_threads = ((settings.memory_limit or 2**62) - _LIBRARIES) // (_BUDGETS_A_THREAD * _LEAST_BUDGET)
        yield ThreadEngine(settings.workers, most_threads, progress)
        return
    from mlbatch.engine.cluster import cluster_engine  # Importing dask.distributed takes half a second.

    with cluster_engine(settings.scheduler, settings.scheduler_timeout, progress, modules) as cluster:
        yield cluster


def room_for_tasks(settings: Settings, engine: Engine) -> Room:
    budget = _DEFAULT_BUDGET
    if settings.memory_limit is not None:
        free = settings.memory_limit - _LIBRARIES - (_FOR_SLICES if settings.by else 0)
        budget = max(_LEAST_BUDGET, free // (_BUDGETS_A_THREAD * engine.threads_per_process))
    most_counters = part_counters = budget // _BYTES_A_COUNTER
    if engine.is_cluster and settings.memory_limit is None and settings.scratch is None:
        most_counters = MOST_COUNTERS  # Its workers may share no folder, so counters move only once they must.
    return Room(budget=budget, most_counters=most_counters, part_counters=part_counters, on_cluster=engine.is_cluster)


class Scratch:
    """Two folders, each made when it is first needed. One ends with the run, and one lasts as long as its result."""

    def __init__(self, parent: str | None, engine: Engine, *, is_only_for_ids: bool = False) -> None:
        self._parent, self._engine, self._is_only_for_ids = parent, engine, is_only_for_ids
        self._temporary: ScratchFolder | None = None
        self._lasting: ScratchFolder | None = None

    def temporary(self) -> Location:
        option = "--scratch (needless with --id none)" if self._is_only_for_ids else "--scratch"
        self._temporary = self._temporary or self._probed(option)
        return self._temporary.location

    def lasting(self) -> Location:
        self._lasting = self._lasting or self._probed("--scratch (needed for so many slices)")
        return self._lasting.location

    @property
    def lasting_folders(self) -> tuple[ScratchFolder, ...]:
        return () if self._lasting is None else (self._lasting,)

    def _probed(self, option: str) -> ScratchFolder:
        folder = ScratchFolder(self._parent)
        try:
            if self._engine.is_cluster:
                (folder.location / "probe").write(b"probe")
                self._engine.check_visible(folder.location / "probe", option)
        except BaseException:
            folder.remove()
            raise
        return folder

    def __enter__(self) -> "Scratch":
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        if self._temporary is not None:
            self._temporary.remove()
        if self._lasting is not None and error is not None:
            self._lasting.remove()
