"""Cuts tables into partitions, and packs those into tasks."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import TypeVar

from mlbatch.sources.table import File, Format, Partition, naming_faults

_SMALLEST_TASK = 1 << 20
_WORTHWHILE_TASK = 1 << 24
_LARGEST_TASK = 1 << 28
FileBlocks = tuple[File, list[int] | None]
T = TypeVar("T")


def task_bytes(total: int, workers: int, fewest_rounds: int) -> int:
    """Few and equal tasks, in whole rounds of the workers: each one's counts must be merged, which may be many.

    Past two rounds, tasks are made no smaller than is worth their own cost: a shuffle reads every spill for each.
    """
    fewest_rounds = min(fewest_rounds, max(2, total // (workers * _WORTHWHILE_TASK)))
    rounds = max(fewest_rounds, math.ceil(total / (workers * _LARGEST_TASK)))
    return max(_SMALLEST_TASK, total // (rounds * workers) + 1)


def pack(items: Iterable[tuple[T, int]], size: int) -> list[list[T]]:
    """Neighbouring items, in lists whose sizes add up to about `size`."""
    packs: dict[int, list[T]] = {}
    before = 0
    for item, weight in items:
        middle = before + weight // 2  # An item goes where most of it lies.
        packs.setdefault(middle // size, []).append(item)
        before += weight
    return list(packs.values())


def cost(file: File) -> int:
    return file.size + (1 << 15)  # Opening a file is about as much work as decoding this many bytes.


def count_blocks(format: Format, files: Sequence[File]) -> list[FileBlocks]:
    """Each file's blocks, with the version that they belong to."""
    counted = []
    for file in with_versions(None, files):
        with naming_faults(file):
            counted.append((file, format.blocks(file)))
    return counted


def with_versions(_: None, files: Sequence[File]) -> list[File]:
    return [
        replace(file, version=file.location.version()) if file.location and not file.version else file for file in files
    ]


def split(counted: Sequence[FileBlocks], size: int) -> list[tuple[Partition, int]]:
    """Partitions of about `size` bytes where the blocks allow it, each with its bytes."""
    partitions, rows_before = [], 0
    for file, blocks in counted:
        if blocks is None:
            partitions.append((Partition(file, rows_before=rows_before), cost(file)))
            rows_before += 1 << 40  # Keeps row numbers apart where the count is not known.
            continue
        rows = max(sum(blocks), 1)
        packs = pack(((block, block * file.size // rows) for block in blocks), size)
        rows_in_packs = [sum(some) for some in packs] or [0]  # An empty file is still read, to check its columns.
        for start, stop in pairwise([0, *accumulate(rows_in_packs)]):
            partitions.append((Partition(file, start, stop, rows_before), cost(file) * (stop - start) // rows))
        rows_before += sum(blocks)
    return partitions


def total_rows(counted: Sequence[FileBlocks]) -> int | None:
    blocks = [blocks for _, blocks in counted if blocks is not None]
    return sum(map(sum, blocks)) if len(blocks) == len(counted) else None


def row_ranges(counted: Sequence[FileBlocks], ends: Sequence[int]) -> list[list[Partition]]:
    """The partitions that hold the table's rows up to each of the rising `ends`, from the end before it."""
    ranges: list[list[Partition]] = [[] for _ in ends]
    index = first = 0
    for file, blocks in counted:
        position, last = first, first + sum(blocks or ())
        while position < last:
            while ends[index] <= position:
                index += 1
            stop = min(last, ends[index])
            ranges[index].append(Partition(file, start=position - first, stop=stop - first, rows_before=first))
            position = stop
        first = last
    return ranges
