"""A counted run: its statistics, and all that must be known to finish them. This is what a saved run holds."""

import uuid
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import polars as pl

from mlbatch.arrays import normalised
from mlbatch.decode.slices import JOINER
from mlbatch.errors import DataError, listed
from mlbatch.metrics.catalog import Metric, find_metric
from mlbatch.sources.projection import spelt_as
from mlbatch.stats.statistics import Statistics, merged, summed

_CURVES = {"label_curves", "pooled_curve"}
_POLICIES = ("nulls", "missing_pred", "missing_truth", "duplicates")


@dataclass(frozen=True)
class Run:
    statistics: Statistics  # `labels` is in label order.
    metrics: list[str]
    holds: list[str]  # In the words of the catalog's `needs`.
    conventions: dict[str, Any]
    top_depth: int = 0
    by: list[list[str]] = field(default_factory=list)
    slice_kinds: dict[str, str] = field(default_factory=dict)
    declared_order: bool = False
    declared_labels: bool = False  # Whether a vocabulary or a dense layout fixed them, for each slice too.
    ci_level: float | None = None
    ci_unit: str | None = None
    per_label: bool = False
    confusions: int | None = None
    audit: dict[str, Any] = field(default_factory=dict)
    sources: list[str] = field(
        default_factory=lambda: [f"run {uuid.uuid4().hex}"]
    )  # What a merge must not count twice.
    facts: dict[str, Any] = field(default_factory=dict)  # The `run` object of the JSON.
    gates: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def labels(self) -> pl.Series:
        return self.statistics["labels"]["label"]

    def allows(self, metric: Metric) -> bool:
        return metric.needed <= set(self.holds) and ("top_hits" not in metric.needed or metric.k <= self.top_depth)


def on_shared_labels(runs: Sequence[Run]) -> list[Run]:
    """The runs over the union of their labels; else a junk label would improve a run's Hamming loss."""
    _check_conventions(runs)
    runs = [_spelt_like(run, runs[-1]) for run in runs]
    filled = [run.labels for run in runs if len(run.labels)] or [runs[0].labels]
    if len({labels.dtype for labels in filled}) > 1:
        raise DataError("One run has label names and another has ids. Evaluate them with the same --vocabulary.")
    labels = pl.concat(filled).unique(maintain_order=True)
    labels = labels if all(run.declared_order for run in runs) else labels.sort()
    retype = pl.selectors.by_name("label", "missed", "predicted", require_all=False).cast(labels.dtype)
    return [
        replace(
            run,
            statistics={name: frame.with_columns(retype) for name, frame in run.statistics.items()}
            | {"labels": labels.to_frame()},
            declared_labels=any(each.declared_labels for each in runs),
        )
        for run in runs
    ]


def _spelt_like(run: Run, other: Run) -> Run:
    """With the other's letter case for slice columns, and with labels and slices as they are spelt today."""
    columns = [name for cross in other.by for name in cross]
    names = {name: spelt_as(name, columns) or name for name in run.slice_kinds}
    statistics = run.statistics
    for keys, respell in ((("label", "missed", "predicted"), normalised), (("slice",), _canonical_slices)):
        found = statistics["labels" if "label" in keys else "overlaps"].get_column(keys[0], default=None)
        if found is None or found.dtype != pl.String:
            continue
        old = found.unique()
        new = respell(old)
        if not new.equals(old) and new.n_unique() == len(old):
            respelt = pl.selectors.by_name(*keys, require_all=False).replace(old, new)
            statistics = {name: frame.with_columns(respelt) for name, frame in statistics.items()}
    return replace(
        run,
        statistics=statistics,
        by=[[names[name] for name in cross] for cross in run.by],
        slice_kinds={names[name]: kind for name, kind in run.slice_kinds.items()},
    )


def _canonical_slices(texts: pl.Series) -> pl.Series:
    """Format 1 kept each file's Unicode form, and as many zeros after the seconds as its timestamps' unit has."""
    return normalised(texts).str.replace_all(rf"(\d\d:\d\d:\d\d)\.0+(Z?(?:{JOINER}|$))", "$1$2")


def _check_conventions(runs: Sequence[Run]) -> None:
    differences = []
    for name in runs[0].conventions:
        # A run that passed under `error` had no such rows, so it agrees with any other policy.
        values = [
            run.conventions.get(name) for run in runs if name not in _POLICIES or run.conventions[name] != "error"
        ]
        if others := [value for value in values if value != values[0]]:
            differences.append(f"{name} ({values[0]!r} and {others[0]!r})")
    if differences:
        raise DataError(
            f"The runs differ in their conventions: {', '.join(differences)}. Evaluate them with the same options."
        )


def merge_runs(runs: Sequence[Run]) -> Run:
    runs = on_shared_labels(runs)
    first = runs[0]
    if twice := [
        source for source, count in Counter(source for run in runs for source in run.sources).items() if count > 1
    ]:
        raise DataError(f"More than one of the runs counted {listed(twice, 3)}. Merge runs over different files.")
    notes = ["Checked that no file is counted twice. Ids are not checked across runs."]
    by = [cross for cross in first.by if all(cross in run.by for run in runs)]
    if dropped := {",".join(cross) for run in runs for cross in run.by if cross not in by}:
        notes.append(f"Left out the slices by {listed(sorted(dropped))}, which not every run has.")
    with_intervals = all(run.ci_level and run.ci_unit == first.ci_unit for run in runs)
    if not with_intervals and any(run.ci_level for run in runs):
        notes.append("Left out the intervals: not every run has --ci with the same --ci-unit.")
    depth = min(run.top_depth for run in runs)
    holds = set.intersection(*(set(run.holds) for run in runs)) - _CURVES
    names = set.intersection(*(set(run.statistics) for run in runs)) - {"curves", "curve_points", "labels"}
    names -= set() if "gains" in holds or not any("gains" in run.holds for run in runs) else {"top_hits"}
    parts = [
        {name: _regrouped(run.statistics[name], run.by, by, with_intervals, depth) for name in sorted(names)}
        for run in runs
    ]
    audit = Counter[str]()
    for run in runs:
        audit.update({name: count for name, count in run.audit.items() if isinstance(count, int)})
    for name in audit.keys() & {"labels_without_thresholds", "labels_without_propensities"}:
        audit[name] = max(run.audit.get(name, 0) for run in runs)  # The runs share their labels, unlike their rows.
    result = replace(
        first,
        statistics=merged(parts) | {"labels": first.statistics["labels"]},
        holds=sorted(holds),
        conventions=first.conventions
        | {name: value for run in runs for name in _POLICIES if (value := run.conventions[name]) != "error"},
        top_depth=depth,
        by=by,
        ci_level=first.ci_level if with_intervals else None,
        confusions=first.confusions if "confusions" in names else None,
        audit=first.audit | audit | {"accepted": sorted({name for run in runs for name in run.audit["accepted"]})},
        sources=[source for run in runs for source in run.sources],
        facts={
            **{key: first.facts.get(key) for key in ("name", "columns") if _all_agree(runs, key)},
            "inputs": list(dict.fromkeys(path for run in runs for path in run.facts.get("inputs", ()))),
            "where": first.facts.get("where", []) if _all_agree(runs, "where") else ["each run's own --where"],
            "merged_runs": sum(run.facts.get("merged_runs", 1) for run in runs),
            "files_read": 0,
            "files_reused": sum(run.facts["files_read"] + run.facts["files_reused"] for run in runs),
        },
        gates=[],
    )
    asked = list(dict.fromkeys(name for run in runs for name in run.metrics))
    if lost := [name for name in asked if not result.allows(find_metric(name))]:
        notes.append(
            f"Cannot merge {listed(lost, 50)}: AP and AUC need all the scores at once, "
            "and others need every run to hold their statistics."
        )
    if lost == asked:
        raise DataError(notes[-1])
    return replace(result, metrics=[name for name in asked if name not in lost], notes=notes)


def _all_agree(runs: Sequence[Run], fact: str) -> bool:
    return all((run.facts.get(fact) or None) == (runs[0].facts.get(fact) or None) for run in runs)


def _regrouped(
    frame: pl.DataFrame, own: list[list[str]], by: list[list[str]], buckets: bool, depth: int
) -> pl.DataFrame:
    """A statistic with only the slicings, buckets and depth that all the runs share."""
    before = frame
    if "by" in frame.columns and own != by:
        places = {own.index(cross): place for place, cross in enumerate(by)} or {0: 0}
        frame = frame.filter(pl.col("by").is_in(list(places))).with_columns(pl.col("by").replace(places))
        frame = frame if by else frame.drop("by", "slice")
    if "bucket" in frame.columns and not buckets:
        frame = frame.drop("bucket")
    if "rank" in frame.columns:
        frame = frame.filter(pl.col("rank") < depth).with_columns(pl.col("true_size").clip(upper_bound=depth))
    return (frame if frame is before else summed([frame])).select(sorted(frame.columns))
