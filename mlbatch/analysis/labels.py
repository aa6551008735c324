"""What a run says about single labels: their figures, the long tail and the confusions."""

from collections.abc import Iterator
from functools import cached_property
from statistics import NormalDist
from typing import Any

import numpy as np
import polars as pl

from mlbatch.analysis.distributions import quantiles, wilson
from mlbatch.analysis.intervals import FEWEST_BUCKETS, effective_size
from mlbatch.arrays import Array, places_in
from mlbatch.metrics.curves import Area, area_by_label
from mlbatch.metrics.outcomes import Outcomes
from mlbatch.metrics.sets import RATIOS
from mlbatch.metrics.view import View
from mlbatch.runs.run import Run
from mlbatch.stats.confusions import Confusions
from mlbatch.stats.curves.statistic import LabelCurves
from mlbatch.stats.label_counts import LabelCounts
from mlbatch.stats.schema import WEIGHT

BANDS = ("head", "torso", "tail")
# The ratios that have an interval for each label: the counts that add up to their trials.
TRIALS_OF = {"precision": ("tp", "fp"), "recall": ("support",)}
_BAND_ENDS = (0.5, 0.9)  # Shares of all true labels.
_NAMED = 20


class LabelFigures:
    """Each is computed once for each label that occurs, and once for all those that do not."""

    def __init__(self, run: Run, view: View) -> None:
        self._run, self._view = run, view
        self._counted: pl.Series = view.counters(LabelCounts()).keys["label"]

    @cached_property
    def _columns(self) -> dict[str, Array]:
        run, view, outcomes = self._run, self._view, self._view.by_label
        counts, values = {"support": outcomes.support}, {}
        if run.has_predictions:
            counts |= {"tp": outcomes.tp, "fp": outcomes.fp, "fn": outcomes.fn, "tn": outcomes.tn}
            values = {name: ratio.each(outcomes, view.zero_values) for name, ratio in RATIOS.items()}
        if run.has_predictions and run.ci_level:
            for name in TRIALS_OF:
                values[f"{name}_lower"], values[f"{name}_upper"] = self._interval(name, run.ci_level)
        if run.holds(LabelCurves()):
            values |= {area.value: area_by_label(area, view) for area in Area}
        if run.conventions.weight is None:
            counts = {name: count.astype(np.int64) for name, count in counts.items()}
        return counts | values

    def _places(self, labels: pl.Series) -> Array:
        """-1 is the last entry, which stands for the labels that never occur."""
        return places_in(labels, self._counted)

    def of(self, labels: pl.Series) -> pl.DataFrame:
        places = self._places(labels)
        columns = {name: column[places] for name, column in self._columns.items()}
        return pl.DataFrame({"label": labels, **columns}, nan_to_null=True)

    def column(self, name: str, labels: pl.Series) -> Array:
        return self._columns[name][self._places(labels)]

    def blocks(self) -> Iterator[pl.DataFrame]:
        """Of every label, in order."""
        return map(self.of, self._run.labels.blocks())

    @cached_property
    def occurring(self) -> pl.DataFrame:
        """Of the labels that have counts, in order."""
        return self.of(self._counted.gather(np.argsort(self._run.labels.places_of(self._counted))))

    def interval(self, name: str, level: float, labels: pl.Series) -> tuple[Array, Array]:
        lower, upper = self._interval(name, level)
        return lower[self._places(labels)], upper[self._places(labels)]

    def _interval(self, name: str, level: float) -> tuple[Array, Array]:
        """Wilson's. Dependent or weighted rows count as the trials that the jackknife's variance implies."""
        outcomes = self._view.by_label
        trials = np.sum([getattr(outcomes, count) for count in TRIALS_OF[name]], axis=0)
        with np.errstate(divide="ignore", invalid="ignore"):
            share = outcomes.tp / trials
            if self._run.rows_are_independent:
                return wilson(share, trials, NormalDist().inv_cdf((1 + level) / 2))
            counters = self._view.counters(LabelCounts())
            owners, own_trials = counters.owners, np.sum([counters.shares[count] for count in TRIALS_OF[name]], axis=0)
            replicates = (outcomes.tp[owners] - counters.shares["tp"]) / (trials[owners] - own_trials)
            buckets = np.bincount(owners, own_trials > 0, len(trials))
            variance = np.bincount(owners, (replicates - share[owners]) ** 2, len(trials)) * (buckets - 1) / buckets
            size = effective_size(share, variance, otherwise=buckets)
            return wilson(np.where(buckets >= FEWEST_BUCKETS, share, np.nan), size, quantiles(level, buckets))

    def long_tail(self) -> dict[str, Any]:
        commonest = self.occurring.sort("support", descending=True, maintain_order=True)
        never = {
            "never_predicted": commonest.filter(pl.col("support") > 0, pl.col("tp") + pl.col("fp") == 0),
            "never_right": commonest.filter(pl.col("tp") == 0, pl.col("fp") > 0),
        }
        named = {
            name: {"count": len(some), "labels": some["label"].head(_NAMED).to_list()} for name, some in never.items()
        }
        return {"bands": self._bands(commonest)} | named

    def _bands(self, commonest: pl.DataFrame) -> list[dict[str, Any]]:
        """Head labels are the commonest, up to half of all true labels; the tail holds the last tenth."""
        support = pl.col("support")
        middles = commonest.select(support, share=(support.cum_sum() - support / 2) / support.sum())
        shares = middles.select(pl.col("share").mean().over("support").fill_nan(1)).to_series()  # Equals share a band.
        # One more entry stands for the labels that never occur, which are in the tail.
        bands = np.searchsorted(_BAND_ENDS, np.append(shares.to_numpy().round(9), 1))
        copies = np.append(np.ones(len(commonest)), len(self._run.labels) - len(commonest))
        counts = {name: np.append(commonest[name].cast(pl.Float64).to_numpy(), 0) for name in ("support", "tp", "fp")}
        totals = {name: np.bincount(bands, count, len(BANDS)) for name, count in counts.items()}
        labels = Outcomes(groups=bands, group_count=len(BANDS), copies=copies, cases=0, **counts)
        pooled = Outcomes(
            groups=np.arange(len(BANDS)), group_count=len(BANDS), copies=np.ones(len(BANDS)), cases=0, **totals
        )
        zero_values = self._view.zero_values
        columns = {
            "band": BANDS,
            "labels": np.bincount(bands, copies, len(BANDS)).astype(np.int64),
            "support": pl.Series(totals["support"]).cast(commonest["support"].dtype),
            **{f"{name}_micro": RATIOS[name].each(pooled, zero_values) for name in ("precision", "recall", "f1")},
            "f1_macro": RATIOS["f1"].mean(labels, zero_values),
        }
        return pl.DataFrame(columns, nan_to_null=True).filter(pl.col("labels") > 0).to_dicts()


def commonest_confusions(run: Run) -> pl.DataFrame:
    pairs = run.statistics[Confusions().name].select("missed", "predicted", rows=WEIGHT).filter(pl.col("rows") > 0)
    count, order = run.confusions or 0, ["rows", "missed", "predicted"]
    return pairs.top_k(count, by=order, reverse=[False, True, True]).sort(order, descending=[True, False, False])
