"""The engine inside a task, for a piece of work that is small enough to go through all its stages there."""

from collections.abc import Callable, Sequence
from typing import Any

from mlbatch.engine.graph import Engine, R


class InlineEngine(Engine):
    fewest_rounds = 1

    def __init__(self) -> None:
        super().__init__(progress=None)

    def threads_of_processes(self) -> list[int]:
        return [1]

    def map(self, stage: str, function: Callable[..., R], items: Sequence[Any], shared: Any) -> list[R]:
        return [function(shared, item) for item in items]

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
        return merge(self.map(stage, function, items, shared))
