"""One statistic as arrays, from which any bucket can be taken out quickly."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np
import polars as pl

from mlbatch.arrays import Array
from mlbatch.batch import order_by_group
from mlbatch.prepare.slicing import BUCKETS
from mlbatch.stats.schema import BUCKET, NO_BUCKET, SLICE, Schema

T = TypeVar("T")


class Counters:
    """There is one counter for each group and key. They stay the same when a bucket is left out.

    With intervals, a share is what one bucket adds to one counter, its owner.
    """

    def __init__(self, frame: pl.DataFrame, schema: Schema) -> None:
        keys = [name for name in schema.keys_of(frame) if name != BUCKET]
        sums = {name: frame[name].cast(pl.Float64).to_numpy() for name in schema.sums}
        if BUCKET in frame.columns:
            self.keys, owners = _numbered_keys(frame, keys)
            self.size = int(owners.max(initial=-1)) + 1
            order, self._bucket_starts = order_by_group(frame[BUCKET].to_numpy(), BUCKETS)
            self.owners = owners[order]
            self.shares = {name: share[order] for name, share in sums.items()}
            self.totals = {name: self.sum_of_shares(share) for name, share in self.shares.items()}
        else:
            self.keys, self.size, self.totals = frame.select(keys), len(frame), sums
        self.groups = self.keys[SLICE].to_numpy().astype(np.int64) if SLICE in keys else np.zeros(self.size, np.int64)
        self._memo: dict[Hashable, Any] = {}

    def key(self, name: str) -> Array:
        return self.once(name, lambda: self.keys[name].cast(pl.Float64).to_numpy())

    def once(self, name: Hashable, compute: Callable[[], T]) -> T:
        """For what depends on the keys alone, and so serves every replicate."""
        if name not in self._memo:
            self._memo[name] = compute()
        return self._memo[name]

    def sum_of_shares(self, by_share: Array) -> Array:
        return np.bincount(self.owners, by_share, self.size).astype(np.float64)

    def without(self, name: str, bucket: int) -> Array:
        if bucket == NO_BUCKET:
            return self.totals[name]
        own = slice(self._bucket_starts[bucket], self._bucket_starts[bucket + 1])
        rest = self.totals[name].copy()
        rest[self.owners[own]] -= self.shares[name][own]
        return rest


def _numbered_keys(frame: pl.DataFrame, keys: list[str]) -> tuple[pl.DataFrame, Array]:
    """The distinct keys, and the number of each row's."""
    owners = np.zeros(len(frame), np.int64)
    if not keys or frame.is_empty():
        return frame.select(keys).clear(), owners
    members = frame.with_row_index("row").group_by(keys).agg("row")
    owners[members["row"].explode().to_numpy()] = np.repeat(
        np.arange(len(members)), members["row"].list.len().to_numpy()
    )
    return members.select(keys), owners
