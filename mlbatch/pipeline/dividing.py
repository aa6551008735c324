"""Divides the files, or the spilt rows, into tasks of about equal size."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from mlbatch.align.shards import RowSpill
from mlbatch.align.zipping import NeedsJoin, unequal_lengths
from mlbatch.engine.graph import Engine
from mlbatch.sources import partitions
from mlbatch.sources.partitions import FileBlocks, cost, pack
from mlbatch.sources.table import File, Format, Partition
from mlbatch.storage.locations import retrying

_SMALLEST_SHARD, _LARGEST_SHARD = 1 << 20, 1 << 24  # In bytes.
_IN_CACHE = 1 << 22  # Where a spill costs nothing to open, joins are kept small enough for the processor's cache.
_FEW_FOOTERS = 64  # Up to here the client reads them itself.


@dataclass(frozen=True)
class Divider:
    formats: Sequence[Format]  # For each table.
    files: Sequence[Sequence[File]]
    engine: Engine

    @property
    def _total_bytes(self) -> int:
        return sum(cost(file) for some in self.files for file in some)

    @property
    def task_bytes(self) -> int:
        return partitions.task_bytes(self._total_bytes, self.engine.workers, self.engine.fewest_rounds)

    def packs(self, table: int, piece_bytes: int, *, numbered: bool = False) -> list[list[Partition]]:
        """Larger files are cut into pieces. Rows that are `numbered` need every file's count."""
        blocks = self._blocks(table, lambda file: numbered or file.size > piece_bytes)
        return pack(partitions.split(blocks, piece_bytes), self.task_bytes)

    def _blocks(self, table: int, is_needed: Callable[[File], bool]) -> list[FileBlocks]:
        """Reads the footers of the files that need it."""
        format, files = self.formats[table], self.files[table]
        chosen = [file for file in files if is_needed(file)]
        if len(chosen) > _FEW_FOOTERS and chosen[0].location:
            packs = pack(((file, 1) for file in chosen), max(16, len(chosen) // (4 * self.engine.workers)))
            by_pack = self.engine.map("Reading footers", partitions.count_blocks, packs, format)
        else:
            by_pack = [retrying(lambda: partitions.count_blocks(format, chosen))]
        found = (blocks for some in by_pack for blocks in some)
        return [next(found) if is_needed(file) else (file, None) for file in files]

    def zipped_ranges(self, *, keyed: bool) -> list[list[list[Partition]]]:
        """For each task, the same rows of both tables."""
        sides = [self._blocks(table, lambda _: True) for table in range(len(self.files))]
        rows, other_rows = map(partitions.total_rows, sides)
        if rows is None or other_rows is None:  # Text is read from its start, so one task takes it all.
            if keyed and max(map(len, self.files)) > 1:
                raise NeedsJoin
            return [[[Partition(file) for file in files] for files in self.files]]
        if rows != other_rows:
            raise NeedsJoin if keyed else unequal_lengths(rows, other_rows)
        if not rows:
            raise NeedsJoin
        # Cutting within a block decodes its start twice, so cut where the table with the larger blocks allows.
        blocks = max(([size for _, sizes in side for size in sizes or ()] for side in sides), key=max)
        task_rows = max(1, int(rows * self.task_bytes / self._total_bytes))
        ends = list(accumulate(map(sum, pack(zip(blocks, blocks), task_rows))))
        return [list(pair) for pair in zip(*(partitions.row_ranges(side, ends) for side in sides))]

    def shard_tasks(
        self, spills: list[list[RowSpill]], budget: int, *, are_in_memory: bool
    ) -> list[tuple[list[list[RowSpill]], int]]:
        """Shards are joined a few at a time. A task is its stretch of every spill, and its number of joins."""
        sizes = np.sum([spill.shard_bytes for side in spills for spill in side], axis=0)
        total, workers = int(sizes.sum()), self.engine.workers
        join_bytes = max(
            _SMALLEST_SHARD, min(_IN_CACHE if are_in_memory else _LARGEST_SHARD, budget // 8, total // workers)
        )
        joins = pack(enumerate(sizes.tolist()), join_bytes)
        task_bytes = partitions.task_bytes(total, workers, self.engine.fewest_rounds)
        tasks = pack(((shards, int(sizes[shards].sum())) for shards in joins), task_bytes)
        bounds = [np.array([*(shards[0] for shards in task), task[-1][-1] + 1]) for task in tasks]
        return [([[spill.between(own) for spill in side] for side in spills], len(own) - 1) for own in bounds]
