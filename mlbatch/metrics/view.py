"""The statistics as arrays, for all the slices of one --by at once, or for the whole run as one group."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import polars as pl

from mlbatch.arrays import Array
from mlbatch.batch import order_by_group
from mlbatch.stats.statistics import BUCKETS, COUNTS, GROUP_KEYS, Statistics, summed

T = TypeVar("T")


@dataclass(frozen=True)
class Rules:
    """What 0/0 is worth; NaN leaves the row or label out."""

    zero_division: float
    both_empty: float


class Table:
    """One statistic, with a row for each key. The keys stay the same when a bucket is left out."""

    def __init__(self, frame: pl.DataFrame, slices: pl.Series | None, is_summed: bool) -> None:
        names = [name for name in frame.columns if name in COUNTS]
        keys = [name for name in frame.columns if name not in (*COUNTS, "bucket")]
        frame = frame if is_summed else summed([frame])
        if "bucket" in frame.columns:
            lists = frame.group_by(keys).agg("bucket", *names)
            self.keys, frame = lists.select(keys), lists.select("bucket", *names).explode("bucket", *names)
            owners = np.repeat(np.arange(len(lists)), lists["bucket"].list.len().to_numpy())
            order, self._starts = order_by_group(frame["bucket"].to_numpy(), BUCKETS)
            self.owners = owners[order]
            self.shares = {name: frame[name].cast(pl.Float64).to_numpy()[order] for name in names}
            self.totals = {
                name: np.bincount(self.owners, share, len(lists)).astype(float) for name, share in self.shares.items()
            }
        else:
            self.keys = frame.select(keys)
            self.totals = {name: frame[name].cast(pl.Float64).to_numpy() for name in names}
        self.groups = np.zeros(len(self.keys), np.int64) if slices is None else places_in(self.keys["slice"], slices)
        self._memo: dict[Hashable, Any] = {}

    def key(self, name: str) -> Array:
        return self.once(name, lambda: self.keys[name].cast(pl.Float64).to_numpy())

    def once(self, name: Hashable, compute: Callable[[], T]) -> T:
        """For what depends on the keys alone, and so serves every bucket's view."""
        if name not in self._memo:
            self._memo[name] = compute()
        return self._memo[name]

    def bucket(self, bucket: int) -> slice:
        return slice(self._starts[bucket], self._starts[bucket + 1])

    def counts(self, name: str, left_out: int) -> Array:
        name = name if name in self.totals else "rows"  # Unweighted, a row weighs 1.
        if left_out < 0:
            return self.totals[name]
        counts, part = self.totals[name].copy(), self.bucket(left_out)
        counts[self.owners[part]] -= self.shares[name][part]
        return counts


def places_in(values: pl.Series, distinct: pl.Series) -> Array:
    """-1 for a value that is not there."""
    places = pl.int_range(len(distinct), eager=True)
    return values.replace_strict(distinct, places, default=-1, return_dtype=pl.Int64).to_numpy()


class Split:
    """The groups of one --by, or with `by` -1 the whole run."""

    def __init__(self, statistics: Statistics, by: int, labels: int, rules: Rules, declared: bool) -> None:
        """A slice's averages run over all the labels if they are `declared`, and else over its own."""
        self.counts_absent_labels = declared or by < 0
        self.statistics, self.by, self.labels, self.rules = statistics, by, labels, rules
        self.slices = None if by < 0 else self.frame("overlaps")["slice"].unique().sort()
        self.count = 1 if self.slices is None else len(self.slices)
        self._tables: dict[str, Table] = {}
        self.whole = View(self)

    def frame(self, name: str) -> pl.DataFrame:
        frame = self.statistics[name]
        if "by" not in frame.columns:
            return frame
        # Each slicing holds every row, so the first one adds up to the whole run.
        return frame.filter(pl.col("by") == max(self.by, 0)).drop("by" if self.by >= 0 else GROUP_KEYS[:2])

    def table(self, name: str) -> Table:
        if name not in self._tables:
            is_summed = self.by >= 0 or "by" not in self.statistics[name].columns
            self._tables[name] = Table(self.frame(name), self.slices, is_summed)
        return self._tables[name]


@dataclass(frozen=True)
class View:
    split: Split
    left_out: int = -1

    def counts(self, table: str, name: str) -> Array:
        return self.split.table(table).counts(name, self.left_out)

    def total(self, table: str, values: Array) -> Array:
        return np.bincount(self.split.table(table).groups, values, self.split.count).astype(float)

    @cached_property
    def row_weights(self) -> Array:
        return self.counts("overlaps", "weight")

    @cached_property
    def weight(self) -> Array:
        return self.total("overlaps", self.row_weights)

    @cached_property
    def by_label(self) -> "Outcomes":
        """With one more row for each group, which stands for all its labels that never occur."""
        split, table = self.split, self.split.table("label_counts")
        groups = table.once("groups", lambda: np.concatenate([table.groups, np.arange(split.count)]))
        support, tp, fp = (
            np.pad(self.counts("label_counts", name), (0, split.count)) for name in ("support", "tp", "fp")
        )
        copies = np.ones(len(groups))
        absent = table.once("absent", lambda: split.labels - np.bincount(table.groups, minlength=split.count))
        copies[len(table.groups) :] = absent if split.counts_absent_labels else 0
        return Outcomes.of(groups, split.count, copies, support, tp, fp, self.weight[groups])

    @cached_property
    def pooled(self) -> "Outcomes":
        support, tp, fp = (
            self.total("label_counts", self.counts("label_counts", name)) for name in ("support", "tp", "fp")
        )
        count = self.split.count
        return Outcomes.of(np.arange(count), count, np.ones(count), support, tp, fp, self.weight * self.split.labels)

    @cached_property
    def by_row(self) -> "Outcomes":
        table = self.split.table("overlaps")
        true, predicted, hits = (table.key(name) for name in ("true_size", "pred_size", "hits"))
        return Outcomes.of(
            table.groups, self.split.count, self.row_weights, true, hits, predicted - hits, self.split.labels
        )


@dataclass(frozen=True)
class Outcomes:
    """Confusion counts, each standing for `copies` labels or rows of its group."""

    groups: Array
    count: int
    copies: Array
    tp: Array
    fp: Array
    fn: Array
    tn: Array

    @classmethod
    def of(
        cls, groups: Array, count: int, copies: Array, support: Array, tp: Array, fp: Array, cases: Array | int
    ) -> "Outcomes":
        return cls(groups, count, copies, tp, fp, remainder(support, tp), remainder(cases, support + fp))


def remainder(whole: Array | int, part: Array) -> Array:
    """Whole - part, less the dust that sums of fractional weights leave where they should cancel."""
    rest = whole - part
    dust = (rest != 0) & (rest < 1e-12 * whole)
    if dust.any():
        rest[dust & ((rest < 0) | (whole != np.floor(whole)) | (rest != np.floor(rest)))] = 0
    return rest
