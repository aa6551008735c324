"""How much a task may hold."""

from dataclasses import dataclass

from mlbatch.storage.locations import Location


@dataclass(frozen=True, kw_only=True)
class Room:
    budget: int = 0  # Bytes for its buffers.
    most_counters: int = 0  # Of all its slices. Past this they are moved.
    part_counters: int = 0  # How many it then sums or finishes at once.
    counter_folder: Location | None = None  # Set once the slices' counters are known not to fit.
    on_cluster: bool = False


class NeedsShuffle(Exception):
    """The slices' counters have outgrown the room. The stage starts again, and moves them."""
