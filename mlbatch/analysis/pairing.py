"""Whether two runs are on the same rows, and the variance of a change where they are."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from mlbatch.analysis.intervals import jackknife, replicates_of
from mlbatch.arrays import Array, places_in
from mlbatch.metrics.metric import Metric
from mlbatch.metrics.view import Groups
from mlbatch.runs.run import Run, Slices
from mlbatch.stats.digest import Digest
from mlbatch.stats.label_counts import LabelCounts
from mlbatch.stats.overlaps import Overlaps
from mlbatch.stats.parts import SliceFrames, common_ranges, load_within
from mlbatch.stats.schema import BUCKET, ROWS
from mlbatch.stats.summing import summed

_SLICES_AT_ONCE = 1 << 15
_WEIGHTS_AGREE = 1e-11  # Sums of fractional weights depend a little on their order.


def have_same_rows(baseline: Run, candidate: Run) -> bool:
    """By the digest of ids and truth where both runs have ids, and by the truth's counts in any case."""
    if baseline.holds(Digest()) and candidate.holds(Digest()):
        before, after = (run.statistics[Digest().name].select(Digest.schema.counts) for run in (baseline, candidate))
        if not before.equals(after):
            return False
    return _have_same_truth(baseline, candidate, within=[])


def have_same_buckets(baseline: Run, candidate: Run) -> bool:
    return baseline.ci_unit == candidate.ci_unit and _have_same_truth(baseline, candidate, within=[BUCKET])


def _have_same_truth(baseline: Run, candidate: Run, within: list[str]) -> bool:
    for statistic, key, count in ((Overlaps(), "true_size", ROWS), (LabelCounts(), "label", "support")):
        keys = [*within, key]
        before, after = (
            summed(run.statistics[statistic.name].select(*keys, count), keys).filter(pl.col(count) > 0).sort(keys)
            for run in (baseline, candidate)
        )
        tolerance = 0 if before[count].dtype.is_integer() else _WEIGHTS_AGREE
        if not before[keys].equals(after[keys]) or not np.allclose(before[count], after[count], tolerance, 0):
            return False
    return True


def paired_variance(metrics: Sequence[Metric], groups: Sequence[Groups]) -> tuple[Array, Array]:
    """The buckets and variance of the change, in the candidate's order of the groups. The baseline is first."""
    before, after = (replicates_of(own, [metric.values])[0][0] for metric, own in zip(metrics, groups))
    if groups[0].slices is not None and groups[1].slices is not None:
        before = before[:, places_in(groups[1].slices, groups[0].slices)]
    buckets, _, variance = jackknife(after - before)
    return buckets, variance


def paired_variance_by_slice(
    metrics: Sequence[Metric], runs: Sequence[Run], slices: Sequence[Slices], order: pl.Series
) -> tuple[Array, Array]:
    """The same for the slices in `order`. The runs' parts are lined up, and loaded a few at a time."""
    buckets, variance = np.zeros(len(order), np.int64), np.zeros(len(order))
    for pieces in _side_by_side(*slices):
        groups = [Groups(run.basis, piece.frames, piece.slices) for run, piece in zip(runs, pieces)]
        places = places_in(pieces[1].slices, order)
        buckets[places], variance[places] = paired_variance(metrics, groups)
    return buckets, variance


def _side_by_side(baseline: Slices, candidate: Slices) -> Iterator[tuple[SliceFrames, SliceFrames]]:
    """Pairs of pieces that hold the same slices, though perhaps in another order."""
    for shards in common_ranges([*baseline.parts, *candidate.parts]):
        befores = list(load_within(baseline.parts, shards))
        for whole in load_within(candidate.parts, shards):
            for before in befores:
                shared = whole.only(places_in(whole.slices, before.slices) >= 0)
                for after in shared.pieces(_SLICES_AT_ONCE) if len(shared.slices) else ():
                    yield before.only(places_in(before.slices, after.slices) >= 0), after
