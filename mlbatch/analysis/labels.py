"""What a run says about single labels: their table, the long tail, confusions and look-alike names."""

from typing import Any

import numpy as np
import polars as pl

from mlbatch.analysis.intervals import label_bounds
from mlbatch.analysis.run import Run
from mlbatch.metrics.catalog import CURVES, Metric
from mlbatch.metrics.curves import area_by_label, areas
from mlbatch.metrics.sets import RATIOS
from mlbatch.metrics.view import Outcomes, Split, places_in

BANDS = ("head", "torso", "tail")
_BAND_ENDS = (0.5, 0.9)  # Shares of all true labels.
_NAMED = 20


def label_table(run: Run, split: Split, rows_are_independent: bool) -> pl.DataFrame:
    view = split.whole
    outcomes = view.by_label
    counts = {"support": np.append(view.counts("label_counts", "support"), 0)}
    values = {}
    if "sets" in run.holds:
        counts |= {"tp": outcomes.tp, "fp": outcomes.fp, "fn": outcomes.fn, "tn": outcomes.tn}
        values = {name: ratio.each(outcomes, split.rules) for name, ratio in RATIOS.items()}
        for name in ("precision", "recall") if run.ci_level else ():
            values[f"{name}_lower"], values[f"{name}_upper"] = label_bounds(
                split, name, run.ci_level or 0, rows_are_independent
            )
    if "label_curves" in run.holds:
        values |= {name: area_by_label(name, view) for name in CURVES}
    if run.conventions["weight"] is None:
        counts = {name: count.astype(np.int64) for name, count in counts.items()}
    rows = places_in(
        run.labels, split.table("label_counts").keys["label"]
    )  # -1 is the row for labels that never occur.
    return pl.DataFrame(
        {"label": run.labels} | {name: column[rows] for name, column in (counts | values).items()}, nan_to_null=True
    )


def undefined_labels(split: Split, metrics: list[Metric]) -> dict[str, int]:
    """For each average over labels, on how many of them the value is 0/0."""
    counts = {}
    for metric in metrics:
        if "label_curves" in metric.needed:
            counts[metric.name] = split.labels - len(
                areas(split.whole, metric.name.rpartition("_")[0], micro=False).rows
            )
        elif metric.ratio is not None and metric.name.endswith("_macro"):
            outcomes = split.whole.by_label
            counts[metric.name] = int(outcomes.copies[metric.ratio.terms(outcomes)[1] == 0].sum())
    return {name: count for name, count in counts.items() if count}


def long_tail(table: pl.DataFrame, split: Split) -> dict[str, Any]:
    """Head labels are the commonest, up to half of all true labels; the tail holds the last tenth."""
    table = table.sort("support", descending=True, maintain_order=True)
    support = pl.col("support")
    middles = table.select(support, share=(support.cum_sum() - support / 2) / support.sum())
    shares = middles.select(pl.col("share").mean().over("support").fill_nan(1)).to_series()  # Equals share a band.
    bands = np.searchsorted(_BAND_ENDS, shares.to_numpy().round(9))
    counts = [table[name].cast(pl.Float64).to_numpy() for name in ("tp", "fp", "fn", "tn")]
    labels = Outcomes(bands, 3, np.ones(len(table)), *counts)
    pooled = Outcomes(np.arange(3), 3, np.ones(3), *(np.bincount(bands, count, 3).astype(float) for count in counts))
    columns = {f"{name}_micro": RATIOS[name].each(pooled, split.rules) for name in ("precision", "recall", "f1")}
    columns["f1_macro"] = RATIOS["f1"].mean(labels, split.rules)
    totals = pl.Series(pooled.tp + pooled.fn).cast(table["support"].dtype)
    summary = pl.DataFrame(
        {"band": BANDS, "labels": np.bincount(bands, minlength=3), "support": totals, **columns}, nan_to_null=True
    )
    never = {
        "never_predicted": table.filter(pl.col("support") > 0, pl.col("tp") + pl.col("fp") == 0),
        "never_right": table.filter(pl.col("tp") == 0, pl.col("fp") > 0),
    }
    return {"bands": summary.filter(pl.col("labels") > 0).to_dicts()} | {
        name: {"count": len(some), "labels": some["label"].head(_NAMED).to_list()} for name, some in never.items()
    }


def commonest_confusions(run: Run) -> pl.DataFrame:
    pairs = run.statistics["confusions"].select("missed", "predicted", rows="weight")
    count, order = run.confusions or 0, ["rows", "missed", "predicted"]
    return pairs.top_k(count, by=order, reverse=[False, True, True]).sort(order, descending=[True, False, False])


def folded(labels: pl.Series) -> pl.Series:
    """Without case, surrounding space, a hashtag's sign, and characters that take no room."""
    is_ascii = (labels.str.len_bytes() == labels.str.len_chars()).all()
    plain = labels if is_ascii else labels.str.normalize("NFKC").str.replace_all(r"[\u200b\u2060\ufeff\u00ad]", "")
    return plain.str.strip_chars().str.strip_prefix("#").str.to_lowercase()


def lookalikes(labels: pl.Series | None, among: pl.Series | None = None) -> list[list[str]]:
    """Groups of labels that fold to one. With `among`, only the groups that hold one of those."""
    if labels is None or labels.dtype != pl.String:
        return []
    keyed = pl.DataFrame({"label": labels, "key": folded(labels)})
    if keyed["key"].equals(keyed["label"]):
        return []
    alike = keyed.filter(pl.col("key").is_duplicated())
    if among is not None:
        alike = alike.filter(pl.col("label").is_in(among.implode()).any().over("key"))
    return alike.group_by("key").agg(pl.col("label").sort()).sort("key")["label"].head(_NAMED).to_list()
