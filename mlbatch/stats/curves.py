"""The score shuffle's second half: each range is swept alone, given the weight that lies above it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from mlbatch.arrays import Array
from mlbatch.errors import DataError
from mlbatch.kernels.sums import sweep_curves
from mlbatch.stats.exact import ratio_sums
from mlbatch.stats.score_runs import Family, Piece, Range, curve_hashes, read_range, sort_piles, text_hashes
from mlbatch.stats.statistics import BUCKETS, check_budget, summed

SUMS = ("precision_high", "precision_low", "losses_high", "losses_low", "listed_true", "listed_false")
_PLOTTED_LABELS = 6
# Keeps some of a frame of (curve, score, tp, fp, support, plotted). Applied to each range, then to what they kept.
StepChooser = Callable[[pl.DataFrame], pl.DataFrame]


@dataclass(frozen=True)
class Sweep:
    span: Range
    first: int  # The first curve's row in the family's table.
    curves: pl.DataFrame
    lanes: int
    choose: StepChooser | None
    carried: Array | None = None

    @property
    def ends_within_curve(self) -> bool:
        return self.span.upper[1] > -np.inf and self.curves["hash"][-1] == self.span.upper[0]


def curve_table(label_counts: pl.DataFrame, family: Family) -> pl.DataFrame:
    """The curves that hold a true entry, in hash order. The others are undefined, and are never sorted."""
    if "by" in label_counts.columns:
        label_counts = label_counts.filter(pl.col("by") == max(family.by, 0))
    table = label_counts.select(
        pl.col("slice") if family.by >= 0 else pl.lit(None, pl.String).alias("slice"),
        pl.col("label") if not family.micro else pl.lit(None, label_counts["label"].dtype).alias("label"),
        "support",
    )
    table = summed([table]).filter(pl.col("support") > 0).sort("support", "label", descending=[True, False])
    nothing = np.zeros(len(table), np.uint64)
    hashes = curve_hashes(
        nothing if family.by < 0 else text_hashes(table["slice"]),
        nothing if family.micro else text_hashes(table["label"]),
    )
    if len(np.unique(hashes)) < len(hashes):
        raise DataError("Two curves share a 63-bit hash. Rename a label or a slice.")
    return table.with_columns(hash=hashes, plotted=pl.int_range(pl.len()) < _PLOTTED_LABELS).sort("hash")


def sweeps_for(ranges: Sequence[Range], table: pl.DataFrame, buckets: bool, choose: StepChooser | None) -> list[Sweep]:
    lanes = 1 + BUCKETS * buckets
    check_budget(len(table) * lanes)
    hashes, sweeps = table["hash"].to_numpy(), []
    for span in ranges:
        first, stop = np.searchsorted(
            hashes, np.array([span.lower[0], span.upper[0] + (span.upper[1] > -np.inf)], np.uint64)
        )
        if stop > first:
            sweeps.append(
                Sweep(
                    span, int(first), table[int(first) : int(stop)].select("hash", "support", "plotted"), lanes, choose
                )
            )
    return sweeps


def last_curve_weight(sweep: Sweep) -> Array:
    """The (true, false) weight of the range's last curve: in all, then in each bucket. Reads one run at a time."""
    totals = np.zeros((2, sweep.lanes))
    for side, pieces in enumerate(sweep.span.pieces):
        for start in range(0, len(pieces), step := 1 if sweep.span.is_tie else len(pieces) or 1):
            _, columns = read_range(
                pieces[start : start + step], sweep.span.lower, sweep.span.upper, sweep.curves["hash"].to_numpy()[-1:]
            )
            weights = columns.get("weights")
            totals[side, 0] += len(columns["keys"]) if weights is None else weights.sum()
            if sweep.lanes > 1:
                totals[side, 1:] += np.bincount(columns["buckets"], weights, BUCKETS)
    return totals


def with_carried(sweeps: Sequence[Sweep], weights: Sequence[Array]) -> list[Sweep]:
    """`weights` are those of the sweeps that end within a curve."""
    out, carried, open_curve, unread = [], None, None, iter(weights)
    for sweep in sweeps:
        carried = carried if sweep.first == open_curve else None
        out.append(replace(sweep, carried=carried))
        if sweep.ends_within_curve:
            carried = next(unread) + (0 if carried is None or len(sweep.curves) > 1 else carried)
            open_curve = sweep.first + len(sweep.curves) - 1
    return out


def run_sweep(sweep: Sweep) -> tuple[Array, pl.DataFrame | None]:
    sides = (
        _tie_entries(sweep) if sweep.span.is_tie else [_sorted_entries(sweep, pieces) for pieces in sweep.span.pieces]
    )
    kind = np.result_type(*(keys.dtype for _, keys, _, _ in sides))
    arguments = [part for offsets, keys, *rest in sides for part in (offsets, keys.astype(kind, copy=False), *rest)]
    sums = np.zeros((len(sweep.curves), len(SUMS), sweep.lanes))
    steps = np.empty((4, len(sides[0][1]) if sweep.choose else 0))
    carried = np.zeros((2, sweep.lanes)) if sweep.carried is None else sweep.carried
    steps = steps[:, : sweep_curves(*arguments, carried, sums, steps)]
    if sweep.choose is None:
        return sums, None
    curves = steps[0].astype(np.int64)
    columns = {"curve": curves + sweep.first, "score": -steps[1], "tp": steps[2], "fp": steps[3]}
    return sums, sweep.choose(
        pl.DataFrame(columns | {name: sweep.curves[name].to_numpy()[curves] for name in ("support", "plotted")})
    )


def _sorted_entries(sweep: Sweep, pieces: Sequence[Piece]) -> tuple[Array, Array, Array, Array]:
    offsets, columns = np.zeros(len(sweep.curves) + 1, np.int64), {"keys": np.empty(0, np.float32)}
    if pieces:
        offsets, columns = read_range(pieces, sweep.span.lower, sweep.span.upper, sweep.curves["hash"].to_numpy())
        sort_piles(offsets, columns)
    return offsets, columns["keys"], columns.get("weights", np.empty(0)), columns.get("buckets", np.empty(0, np.uint8))


def _tie_entries(sweep: Sweep) -> list[tuple[Array, Array, Array, Array]]:
    """A huge tie, as one weighted entry for each side and bucket."""
    sides = []
    for totals in last_curve_weight(sweep):
        weights = totals[1:] if sweep.lanes > 1 else totals
        buckets = np.flatnonzero(weights)
        sides.append(
            (
                np.array([0, len(buckets)]),
                np.full(len(buckets), sweep.span.lower[1]),
                weights[buckets],
                buckets.astype(np.uint8),
            )
        )
    return sides


def curves_frame(
    family: Family, table: pl.DataFrame, buckets: bool, sweeps: Sequence[Sweep], sums: Sequence[Array]
) -> pl.DataFrame:
    """One row for each curve and lane. `left_out` is the bucket that a lane lacks, or -1."""
    lanes = 1 + BUCKETS * buckets
    count = len(table) * lanes
    cells = np.concatenate(
        [np.empty(0, np.int64), *(np.arange(len(each.curves) * lanes) + each.first * lanes for each in sweeps)]
    )
    parts = np.concatenate(
        [np.empty((len(SUMS), 0)), *(each.transpose(1, 0, 2).reshape(len(SUMS), -1) for each in sums)], axis=1
    )
    columns = [
        column
        for pair in (0, 2)
        for column in ratio_sums(np.tile(cells, 2), count, parts[pair : pair + 2].reshape(-1))[:2]
    ]
    columns += [np.bincount(cells, parts[place], count).astype(np.float64) for place in (4, 5)]
    keys = table.select("slice", "label")[np.repeat(np.arange(len(table)), lanes)]
    left_out = np.tile(np.arange(-1, lanes - 1, dtype=np.int32), len(table))
    return keys.with_columns(by=pl.lit(family.by, pl.Int32), left_out=left_out, **dict(zip(SUMS, columns)))


def plot_points(steps: pl.DataFrame) -> pl.DataFrame:
    """The first step in each hundredth of recall."""
    shown = steps.filter("plotted").with_columns(part=(100 * pl.col("tp") / pl.col("support")).floor())
    return shown.filter(pl.col("score") == pl.col("score").max().over("curve", "part")).drop("part")
