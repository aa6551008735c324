"""A run, finished: every figure that the reports show, each computed when it is first asked for."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Any

import polars as pl

from mlbatch.analysis import labels
from mlbatch.analysis.intervals import REASONS, Estimate, estimate
from mlbatch.analysis.run import Run
from mlbatch.arrays import Array
from mlbatch.decode.slices import JOINER, slice_values
from mlbatch.errors import UsageError, counted, listed
from mlbatch.metrics.catalog import Metric, find_metrics
from mlbatch.metrics.view import Rules, Split

FORMAT_VERSION = 1


def number(value: float) -> float | None:
    return None if math.isnan(value) else float(value)


def interval_of(found: Estimate, group: int = 0) -> list[float] | None:
    if found.lower is None or found.upper is None or math.isnan(found.lower[group]):
        return None
    return [float(found.lower[group]), float(found.upper[group])]


def with_metrics(run: Run, spellings: tuple[str, ...]) -> Run:
    metrics = find_metrics(spellings, run.allows)
    if lacking := [metric.name for metric in metrics if not run.allows(metric)]:
        raise UsageError(f"The run lacks the statistics for {listed(lacking)}. Evaluate again with -m.")
    return replace(run, metrics=[metric.name for metric in metrics]) if metrics else run


class Findings:
    def __init__(self, run: Run) -> None:
        self.run = run
        self._splits: dict[int, Split] = {}
        self._estimates: dict[int, dict[str, Estimate]] = {}

    @cached_property
    def catalog(self) -> list[Metric]:
        return find_metrics(self.run.metrics)

    @property
    def _rows_are_independent(self) -> bool:
        return self.run.ci_unit is None and self.run.conventions["weight"] is None

    def split(self, by: int = -1) -> Split:
        if by not in self._splits:
            values = (self.run.conventions[name] for name in ("zero_division", "both_empty"))
            rules = Rules(*(math.nan if value == "skip" else float(value) for value in values))
            self._splits[by] = Split(self.run.statistics, by, len(self.run.labels), rules, self.run.declared_labels)
        return self._splits[by]

    def estimates(self, by: int = -1) -> dict[str, Estimate]:
        if by not in self._estimates:
            self._estimates[by] = estimate(self.split(by), self.catalog, self.run.ci_level, self._rows_are_independent)
        return self._estimates[by]

    @cached_property
    def rows(self) -> int:
        return int(self.split().frame("overlaps")["rows"].sum())

    @property
    def metrics(self) -> dict[str, float | None]:
        return {name: number(found.values[0]) for name, found in self.estimates().items()}

    @property
    def intervals(self) -> dict[str, list[float] | None]:
        return {name: interval_of(found) for name, found in self.estimates().items() if self.run.ci_level}

    @property
    def gates(self) -> list[dict[str, Any]]:
        return self.run.gates

    @property
    def passed(self) -> bool:
        return all(gate["passed"] for gate in self.run.gates)

    @cached_property
    def per_label(self) -> pl.DataFrame:
        return labels.label_table(self.run, self.split(), self._rows_are_independent)

    @cached_property
    def long_tail(self) -> dict[str, Any] | None:
        return labels.long_tail(self.per_label, self.split()) if "sets" in self.run.holds else None

    @cached_property
    def confusions(self) -> pl.DataFrame | None:
        return labels.commonest_confusions(self.run) if self.run.confusions else None

    def slice_keys(self, by: int) -> pl.DataFrame:
        """Each group's values, in the order of the split's groups."""
        texts, columns = self.split(by).slices, self.run.by[by]
        assert texts is not None
        parts = texts.str.split(JOINER)
        return pl.DataFrame(
            {name: slice_values(parts.list.get(at), self.run.slice_kinds[name]) for at, name in enumerate(columns)}
        )

    def slice_table(self, by: int) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The slices' values and their figures, row for row and in the order of the values."""
        figures = {"rows": self.slice_rows(by)}
        for name, found in self.estimates(by).items():
            figures[name] = found.values
            if found.lower is not None and found.upper is not None:
                figures |= {f"{name}_lower": found.lower, f"{name}_upper": found.upper}
        keys = self.slice_keys(by)
        numbered = keys.rename({name: str(place) for place, name in enumerate(keys.columns)}).with_row_index()
        order = numbered.sort(numbered.columns[1:], nulls_last=True)["index"]
        return keys[order], pl.DataFrame(figures, nan_to_null=True)[order]

    @cached_property
    def slices(self) -> pl.DataFrame:
        """`by` names the --by of each row; the columns of the others are null there."""
        frames = []
        for by, cross in enumerate(self.run.by):
            keys, figures = self.slice_table(by)
            keys = keys.rename({name: f"{name}_" for name in cross if name in ("by", *figures.columns)})
            frames.append(keys.hstack(figures).with_columns(by=pl.lit(",".join(cross))))
        if not frames:
            return pl.DataFrame(
                schema={"by": pl.String, "rows": pl.Int64} | dict.fromkeys(self.run.metrics, pl.Float64)
            )
        every = pl.concat(frames, how="diagonal_relaxed")
        return every[
            ["by", *(name for name in every.columns if name not in ("by", *figures.columns)), *figures.columns]
        ]

    @property
    def labelled_share(self) -> float | None:
        """Of the rows that have a prediction."""
        audit, policies = self.run.audit, self.run.conventions
        kinds = {"missing_pred": "missing_pred", "missing_truth": "missing_truth", "null_truth": "nulls"}
        labelled = self.rows - sum(audit[kind] for kind, policy in kinds.items() if policies[policy] == "empty")
        predicted = labelled + audit["missing_truth"] + audit["null_truth"]
        return max(labelled, 0) / predicted if predicted > 0 else None

    def slice_rows(self, by: int) -> Array:
        view = self.split(by).whole
        return view.total("overlaps", view.counts("overlaps", "rows")).astype(int)

    @cached_property
    def audit(self) -> dict[str, Any]:
        overlaps = self.split().frame("overlaps")
        empty = {
            f"empty_{side}_rows": int(overlaps.filter(pl.col(size) == 0)["rows"].sum())
            for side, size in (("truth", "true_size"), ("pred", "pred_size"))
        }
        reasons = {
            name: REASONS[found.reasons[0]] for name, found in self.estimates().items() if found.reasons is not None
        }
        return {
            **self.run.audit,
            "labelled_share": self.labelled_share,
            **(empty if "sets" in self.run.holds else empty | {"empty_pred_rows": None}),
            "undefined_labels": labels.undefined_labels(self.split(), self.catalog),
            "lookalike_labels": labels.lookalikes(self.run.labels),
            "no_interval": {name: reason for name, reason in reasons.items() if reason},
        }

    @property
    def notes(self) -> list[str]:
        """What a reader should know before trusting the figures."""
        audit, notes = self.audit, list(self.run.notes)
        if alike := audit["lookalike_labels"]:
            notes.append(
                f"Counted as different labels, though they look alike: {'; '.join(listed(some) for some in alike[:5])}."
            )
        for by in range(len(self.run.by)):
            if alike := labels.lookalikes(self.split(by).slices):
                notes.append(f"Counted as different slices, though they look alike: {listed(alike[0])}.")
        counts = self.split().table("label_counts").totals
        if counts["fp"].any() and not (counts["support"] * (counts["tp"] + counts["fp"])).any() and self.rows >= 10:
            notes.append(
                "No predicted label is true in any row. Check that both sides spell their labels the same way."
            )
        for name, count in audit["undefined_labels"].items():
            if name.startswith(("roc_auc", "average_precision")):
                notes.append(
                    f"{name} is over {len(self.run.labels) - count:,} of "
                    f"{counted(len(self.run.labels), 'label')}; it is undefined on the rest."
                )
        for reason in dict.fromkeys(audit["no_interval"].values()):
            names = [name for name, why in audit["no_interval"].items() if why == reason]
            notes.append(f"No interval for {', '.join(names)}: {reason}.")
        return notes

    def to_dict(self) -> dict[str, Any]:
        run = self.run
        document: dict[str, Any] = {"format_version": FORMAT_VERSION, "rows": self.rows, "labels": len(run.labels)}
        if run.conventions["weight"] is not None:
            document["weight"] = float(self.split().whole.weight[0])
        document |= {
            "metrics": self.metrics,
            "intervals": self.intervals,
            "per_label": self.per_label.to_dicts() if run.per_label else [],
        }
        if run.per_label and self.long_tail:
            document["long_tail"] = self.long_tail
        if self.confusions is not None:
            document["confusions"] = self.confusions.to_dicts()
        slices = [entry for by in range(len(run.by)) for entry in self._slice_entries(by)]
        intervals = {"ci_level": run.ci_level, "ci_unit": run.ci_unit} if run.ci_level else {}
        return document | {
            "slices": slices,
            "gates": run.gates,
            "audit": self.audit,
            "conventions": run.conventions | intervals,
            "run": run.facts,
        }

    def _slice_entries(self, by: int) -> list[dict[str, Any]]:
        keys, figures = self.slice_table(by)
        names = self.run.metrics
        bounds = [
            pl.when(pl.col(f"{name}_lower").is_not_null())
            .then(pl.concat_list(f"{name}_lower", f"{name}_upper"))
            .alias(name)
            for name in (names if self.run.ci_level else ())
        ]
        intervals = figures.select(bounds).to_dicts() if bounds else [{} for _ in range(len(keys))]
        parts = zip(keys.to_dicts(), figures["rows"].to_list(), figures[names].to_dicts(), intervals)
        return [
            {"by": key, "rows": rows, "metrics": metrics, "intervals": bound} for key, rows, metrics, bound in parts
        ]
