"""The sums along each precision-recall curve. They take all the rows at once, so two runs' cannot be merged."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from mlbatch.arrays import Array
from mlbatch.batch import hashed
from mlbatch.stats.parts import SHARD_BITS, shards_of
from mlbatch.stats.schema import LEFT_OUT, Schema
from mlbatch.stats.statistic import Input, Statistic

# A high and a low double make one sum of 106 bits. `sweep_curves` says what each is.
SUMS = ("precision_high", "precision_low", "losses_high", "losses_low", "listed_true", "listed_false")
CURVE_BITS = 63  # The spare bit leaves room for a bound past the last curve.


@dataclass(frozen=True)
class Curves(Statistic):
    inputs = frozenset({Input.TRUTH, Input.SCORES})
    is_pooled: ClassVar[bool]


@dataclass(frozen=True)
class LabelCurves(Curves):
    """One for each label."""

    schema = Schema(keys=("label", LEFT_OUT), counts=SUMS, labels=("label",), is_additive=False)
    is_pooled = False


@dataclass(frozen=True)
class PooledCurves(Curves):
    """One for all the labels together."""

    schema = Schema(keys=(LEFT_OUT,), counts=SUMS, is_additive=False)
    is_pooled = True


@dataclass(frozen=True)
class CurvePoints(Statistic):
    """Some steps of the whole run's curves, to plot or to tune by. The pooled curve's label is null."""

    schema = Schema(
        keys=("label", "score"), counts=("tp", "fp", "support"), labels=("label",), is_grouped=False, is_additive=False
    )


@dataclass(frozen=True)
class Family:
    """The curves of one grouping."""

    statistic: Curves
    by: int


def curve_hashes(count: int, *, slice_hashes: Array | None, label_hashes: Array | None) -> Array:
    """A slice's curves start with its shard, so that the curves of one part are neighbours."""
    labels = np.zeros(count, np.uint64) if label_hashes is None else label_hashes
    if slice_hashes is None:
        return labels >> np.uint64(64 - CURVE_BITS)
    own_bits = CURVE_BITS - SHARD_BITS
    shards = shards_of(slice_hashes).astype(np.uint64)
    return shards << np.uint64(own_bits) | hashed(slice_hashes, labels) >> np.uint64(64 - own_bits)
