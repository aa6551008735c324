"""A Parquet file from frames that come one at a time."""

import io
from collections.abc import Iterable, Iterator
from itertools import chain

import polars as pl
import pyarrow.parquet as pq


class _Drained(io.RawIOBase):
    """Holds what was written only until it is taken."""

    def __init__(self) -> None:
        self._blocks: list[bytes] = []

    def writable(self) -> bool:
        return True

    def write(self, data: bytes) -> int:  # type: ignore[override]
        self._blocks.append(bytes(data))
        return len(data)

    def take(self) -> bytes:
        taken, self._blocks = self._blocks, []
        return b"".join(taken)


def parquet_blocks(frames: Iterable[pl.DataFrame]) -> Iterator[bytes]:
    """There is at least one frame, and they all have the same columns."""
    tables = (frame.to_arrow(compat_level=pl.CompatLevel.oldest()) for frame in frames)
    first, sink = next(tables), _Drained()
    with pq.ParquetWriter(sink, first.schema, compression="zstd") as writer:
        for table in chain([first], tables):
            writer.write_table(table)
            yield sink.take()
    yield sink.take()
