"""Sweeps each range alone, given the weight that lies above it, and adds up what the sweeps found."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from mlbatch.arrays import Array
from mlbatch.decode.names import text_hashes
from mlbatch.errors import DataError
from mlbatch.kernels.sums import sweep_curves
from mlbatch.prepare.slicing import BUCKETS
from mlbatch.stats.curves.ranges import Excerpt, Range
from mlbatch.stats.curves.reading import read_segments
from mlbatch.stats.curves.statistic import SUMS, Curves, curve_hashes
from mlbatch.stats.curves.writing import sort_segments
from mlbatch.stats.exact import ratio_sums
from mlbatch.stats.label_counts import LabelCounts
from mlbatch.stats.schema import LEFT_OUT, NO_BUCKET, SLICE, Frames
from mlbatch.stats.summing import summed
from mlbatch.stats.totals import Totals

_PLOTTED_LABELS = 6
# Keeps some of a frame of (curve, score, tp, fp, support, plotted). Applied to each range, then to what they kept.
StepChooser = Callable[[pl.DataFrame], pl.DataFrame]


@dataclass(frozen=True, kw_only=True)
class Sweep:
    span: Range
    first: int  # The first curve's place in the list of curves.
    curves: pl.DataFrame
    replicates: int  # All the rows, and then with intervals the rows without each bucket.
    choose: StepChooser | None
    carried: Array | None = None  # The true and false weight of the first curve that earlier ranges hold.

    @property
    def ends_within_curve(self) -> bool:
        return self.span.upper.is_within_curve and self.curves["hash"][-1] == self.span.upper.curve


class _Entries(NamedTuple):
    """The true or the false entries of a range, by curve and key. The last two are empty where there are none."""

    offsets: Array
    keys: Array
    weights: Array
    buckets: Array


def list_curves(statistic: Curves, frames: Frames, slices: pl.Series | None) -> pl.DataFrame:
    """The curves that hold a true entry, in hash order. The others are undefined, and are never sorted."""
    counts = frames[Totals().name if statistic.is_pooled else LabelCounts().name]
    keys = [name for name in (SLICE, "label") if name in counts.columns]
    curves = summed(counts.select(*keys, "support"), keys).filter(pl.col("support") > 0)
    if slices is None:  # The commonest are plotted.
        curves = curves.sort(-pl.col("support"), *keys)
    hashes = curve_hashes(
        len(curves),
        slice_hashes=None if slices is None else text_hashes(slices)[curves[SLICE].to_numpy()],
        label_hashes=None if statistic.is_pooled else text_hashes(curves["label"]),
    )
    curves = curves.with_columns(hash=hashes, plotted=pl.int_range(pl.len()) < _PLOTTED_LABELS).sort("hash")
    if curves["hash"].n_unique() < len(curves):
        raise DataError("Two curves share a hash. Rename a label or a slice.")
    return curves


def sweeps_for(
    ranges: Sequence[Range], curves: pl.DataFrame, replicates: int, choose: StepChooser | None
) -> list[Sweep]:
    hashes, sweeps = curves["hash"].to_numpy(), []
    for span in ranges:
        past_last = span.upper.curve + 1 if span.upper.is_within_curve else span.upper.curve
        first, stop = np.searchsorted(hashes, np.array([span.lower.curve, past_last], np.uint64)).tolist()
        if stop > first:
            own_curves = curves[first:stop].select("hash", "support", "plotted")
            sweeps.append(Sweep(span=span, first=first, curves=own_curves, replicates=replicates, choose=choose))
    return sweeps


def _read(excerpts: Sequence[Excerpt], span: Range, curves: Array) -> tuple[Array, dict[str, Array]]:
    return read_segments(excerpts).trimmed_to(span.lower, span.upper).gathered_by_curve(curves)


def last_curve_weight(sweep: Sweep) -> Array:
    """The true and the false weight of the range's last curve: in all, then in each bucket."""
    totals, span = np.zeros((2, sweep.replicates)), sweep.span
    for side_totals, excerpts in zip(totals, (span.true_excerpts, span.false_excerpts)):
        reads = [[excerpt] for excerpt in excerpts] if span.is_tie else [excerpts]  # A huge tie would not fit at once.
        for some in filter(None, reads):
            _, columns = _read(some, span, sweep.curves["hash"].to_numpy()[-1:])
            weights = columns.get("weights")
            side_totals[0] += len(columns["keys"]) if weights is None else weights.sum()
            if sweep.replicates > 1:
                side_totals[1:] += np.bincount(columns["buckets"], weights, BUCKETS)
    return totals


def with_carried(sweeps: Sequence[Sweep], weights: Sequence[Array]) -> list[Sweep]:
    """Tells each sweep what lies above it. `weights` are those of the sweeps that end within a curve."""
    above: dict[int, Array] = {}  # By the curve's place in the list.
    told, unread = [], iter(weights)
    for sweep in sweeps:
        told.append(replace(sweep, carried=above.get(sweep.first)))
        if sweep.ends_within_curve:
            last = sweep.first + len(sweep.curves) - 1
            above[last] = above.get(last, 0) + next(unread)
    return told


def run_sweep(sweep: Sweep) -> tuple[Array, pl.DataFrame | None]:
    """The sums by curve and replicate, and the chosen steps."""
    if sweep.span.is_tie:
        true, false = (_tie_entries(sweep, totals) for totals in last_curve_weight(sweep))
    else:
        true, false = (_sorted_entries(sweep, each) for each in (sweep.span.true_excerpts, sweep.span.false_excerpts))
    key_type = np.result_type(true.keys, false.keys)
    true, false = (side._replace(keys=side.keys.astype(key_type, copy=False)) for side in (true, false))
    sums = np.zeros((len(sweep.curves), len(SUMS), sweep.replicates))
    steps = np.empty((4, len(true.keys) if sweep.choose else 0))
    carried = np.zeros((2, sweep.replicates)) if sweep.carried is None else sweep.carried
    written = sweep_curves(*true, *false, carried, sums, steps)
    if sweep.choose is None:
        return sums, None
    places, keys, tp, fp = steps[:, :written]
    places = places.astype(np.int64)
    columns = {"curve": places + sweep.first, "score": -keys, "tp": tp, "fp": fp}
    columns |= {name: sweep.curves[name].to_numpy()[places] for name in ("support", "plotted")}
    return sums, sweep.choose(pl.DataFrame(columns))


def _sorted_entries(sweep: Sweep, excerpts: Sequence[Excerpt]) -> _Entries:
    offsets, columns = np.zeros(len(sweep.curves) + 1, np.int64), {"keys": np.empty(0, np.float32)}
    if excerpts:
        offsets, columns = _read(excerpts, sweep.span, sweep.curves["hash"].to_numpy())
    keys = columns.pop("keys")
    order = sort_segments(offsets, keys, with_order=bool(columns))
    extras = {name: column[order] for name, column in columns.items()}
    return _Entries(offsets, keys, extras.get("weights", np.empty(0)), extras.get("buckets", np.empty(0, np.uint8)))


def _tie_entries(sweep: Sweep, totals: Array) -> _Entries:
    """One side of a huge tie, as one weighted entry for each bucket."""
    weights = totals[1:] if sweep.replicates > 1 else totals
    buckets = np.flatnonzero(weights)
    keys = np.full(len(buckets), sweep.span.lower.key)
    return _Entries(np.array([0, len(buckets)]), keys, weights[buckets], buckets.astype(np.uint8))


def curves_frame(
    curves: pl.DataFrame, replicates: int, sweeps: Sequence[Sweep], swept: Sequence[Array]
) -> pl.DataFrame:
    """The statistic: one row for each curve and replicate, in that order."""
    count = len(curves) * replicates
    # A curve that spans several ranges has a term from each.
    targets = [np.arange(len(sweep.curves) * replicates) + sweep.first * replicates for sweep in sweeps]
    rows = np.concatenate([np.empty(0, np.int64), *targets])

    def terms(name: str) -> Array:
        return np.concatenate([np.empty(0), *(sums[:, SUMS.index(name)].reshape(-1) for sums in swept)])

    columns = {}
    for high, low in (("precision_high", "precision_low"), ("losses_high", "losses_low")):
        columns[high], columns[low], _ = ratio_sums(np.tile(rows, 2), count, np.concatenate([terms(high), terms(low)]))
    for name in ("listed_true", "listed_false"):
        columns[name] = np.bincount(rows, terms(name), count).astype(np.float64)
    places = np.repeat(np.arange(len(curves)), replicates)
    keys = {name: curves[name].gather(places) for name in (SLICE, "label") if name in curves.columns}
    left_out = np.tile(np.arange(NO_BUCKET, replicates - 1, dtype=np.int32), len(curves))
    return pl.DataFrame({**keys, LEFT_OUT: left_out, **columns})


def plot_points(steps: pl.DataFrame) -> pl.DataFrame:
    """The first step in each hundredth of recall."""
    shown = steps.filter("plotted").with_columns(part=(100 * pl.col("tp") / pl.col("support")).floor())
    return shown.filter(pl.col("score") == pl.col("score").max().over("curve", "part")).drop("part")
