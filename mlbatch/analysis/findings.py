"""A run, finished: every figure that the reports show, each computed when it is first asked for."""

import math
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from mlbatch.analysis import confusion_matrix
from mlbatch.analysis.figures import Figures, Finisher, finish_slices
from mlbatch.analysis.intervals import Estimate, NoInterval
from mlbatch.analysis.labels import LabelFigures, commonest_confusions
from mlbatch.analysis.lookalikes import lookalikes
from mlbatch.analysis.slice_tables import order_of, side_by_side, slice_keys
from mlbatch.arrays import Array, places_in
from mlbatch.decode.gaps import Gap
from mlbatch.errors import counted, listed
from mlbatch.metrics.lookup import ByMetric
from mlbatch.metrics.view import Groups, View
from mlbatch.runs.run import Run
from mlbatch.settings import Policy
from mlbatch.stats.curves.statistic import LabelCurves
from mlbatch.stats.gaps import gaps_of, labelled_shares
from mlbatch.stats.label_counts import LabelCounts
from mlbatch.stats.overlaps import Overlaps
from mlbatch.stats.schema import ROWS, SLICE, WHOLE_RUN

FORMAT_VERSION = 1
_ENTRIES_AT_ONCE = 10_000  # As Python objects.


def number(value: float) -> float | None:
    return None if math.isnan(value) else float(value)


def interval_of(estimate: Estimate, level: float | None) -> list[float] | None:
    """Of the first group."""
    if level is None or estimate.spread is None:
        return None
    lower, upper = estimate.interval(level)
    return None if math.isnan(lower[0]) else [float(lower[0]), float(upper[0])]


def why_no_interval(estimate: Estimate) -> str:
    """For the first group; empty if it has one."""
    return "" if estimate.spread is None else NoInterval(estimate.spread.reasons[0]).text


def with_lists(document: dict[str, Any]) -> dict[str, Any]:
    return {key: list(value) if isinstance(value, Iterator) else value for key, value in document.items()}


class Findings:
    def __init__(self, run: Run, finished: Mapping[int, Figures] | None = None) -> None:
        """`finished` has the figures of any --by that the workers have computed already."""
        run.refuse_misfits(run.metrics)
        self.run = run
        self.view = View(Groups(run.basis, run.statistics))
        self._figures = dict(finished or {})

    def figures(self, by: int = WHOLE_RUN) -> Figures:
        if by not in self._figures:
            self._figures[by] = (
                Finisher.of(self.run).finish(self.view) if by == WHOLE_RUN else finish_slices(self.run, by)
            )
        return self._figures[by]

    @cached_property
    def rows(self) -> int:
        return int(self.run.statistics[Overlaps().name][ROWS].sum())

    @property
    def metrics(self) -> dict[str, float | None]:
        return ByMetric({name: number(estimate.values[0]) for name, estimate in self.figures().estimates.items()})

    @property
    def intervals(self) -> dict[str, list[float] | None]:
        level = self.run.ci_level
        return ByMetric({name: interval_of(each, level) for name, each in self.figures().estimates.items() if level})

    @property
    def gates(self) -> list[dict[str, Any]]:
        return self.run.gates

    @property
    def passed(self) -> bool:
        return all(gate["passed"] for gate in self.gates)

    @cached_property
    def label_figures(self) -> LabelFigures:
        return LabelFigures(self.run, self.view)

    @cached_property
    def per_label(self) -> pl.DataFrame:
        return self.label_figures.of(self.run.labels.spelt_out())

    @cached_property
    def long_tail(self) -> dict[str, Any] | None:
        return self.label_figures.long_tail() if self.run.has_predictions else None

    @cached_property
    def confusions(self) -> pl.DataFrame | None:
        return commonest_confusions(self.run) if self.run.confusions else None

    @cached_property
    def confusion_cells(self) -> pl.DataFrame | None:
        """`true`, `predicted` and `rows`, for the cells of the confusion matrix that are not 0."""
        return confusion_matrix.cells_of(self.run)

    @property
    def confusion_matrix(self) -> Array | None:
        """True classes down and predicted ones across, both in the order of `per_label`."""
        return None if self.confusion_cells is None else confusion_matrix.dense(self.run, self.confusion_cells)

    def slice_keys(self, by: int, texts: pl.Series | None = None) -> pl.DataFrame:
        """The values of the slice columns, for the slices in the order of their figures."""
        slices = self.run.slices[by]
        return slice_keys(self.figures(by).slices if texts is None else texts, slices.columns, slices.kinds)

    def slice_frames(self, by: int) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The slices' values and their figures, row for row and in the order of the values."""
        keys = self.slice_keys(by)
        order = order_of(keys)
        columns = {"rows": self.figures(by).rows[order]}
        for name, estimate in self.figures(by).estimates.items():
            columns[name] = estimate.values[order]
            if self.run.ci_level:
                columns[f"{name}_lower"], columns[f"{name}_upper"] = (
                    end[order] for end in estimate.interval(self.run.ci_level)
                )
        columns["labelled_share"] = self.labelled_shares(by)[order]
        return keys[order], pl.DataFrame(columns, nan_to_null=True)

    @cached_property
    def slices(self) -> pl.DataFrame:
        """`by` names the --by of each row; the columns of the others are null there."""
        if not self.run.slices:
            names = [metric.name for metric in self.run.metrics]
            shares = dict.fromkeys([*names, "labelled_share"], pl.Float64)
            return pl.DataFrame(schema={"by": pl.String, "rows": pl.Int64} | shares)
        return side_by_side([(cross, *self.slice_frames(by)) for by, cross in enumerate(self.run.by)])

    @property
    def labelled_share(self) -> float | None:
        """Of the rows that have a prediction."""
        audit, conventions = self.run.audit, self.run.conventions
        policies = {
            "missing_pred": conventions.missing_pred,
            "missing_truth": conventions.missing_truth,
            "null_truth": conventions.nulls,
        }
        filled = sum(audit[kind] for kind, policy in policies.items() if policy is Policy.EMPTY)
        unlabelled = audit["missing_truth"] + audit["null_truth"]
        shares = labelled_shares(
            rows=np.array([self.rows]), unlabelled=np.array([unlabelled]), filled=np.array([filled])
        )
        return number(shares[0])

    def labelled_shares(self, by: int) -> Array:
        """For the slices in the order of their figures."""
        figures, gaps = self.figures(by), self.run.slices[by].gaps
        if gaps is None:
            return np.full(len(figures.rows), np.nan)
        unlabelled, filled = (gaps_of(figures.slices, gaps, gap) for gap in (Gap.UNLABELLED, Gap.FILLED))
        return labelled_shares(rows=figures.rows, unlabelled=unlabelled, filled=filled)

    def unlabelled_slices(self, by: int) -> pl.DataFrame:
        """The values of the slices that have predictions, but no row to evaluate."""
        gaps = self.run.slices[by].gaps
        texts = pl.Series(dtype=pl.String) if gaps is None else gaps[SLICE].sort()
        return self.slice_keys(by, texts.filter(places_in(texts, self.figures(by).slices) < 0))

    @cached_property
    def audit(self) -> dict[str, Any]:
        run, overlaps = self.run, self.run.statistics[Overlaps().name]

        def empty_rows(size: str) -> int:
            return int(overlaps.filter(pl.col(size) == 0)[ROWS].sum())

        undefined = {each.name: each.undefined_labels(self.view) for each in run.metrics if each.undefined_labels}
        reasons = {name: why_no_interval(estimate) for name, estimate in self.figures().estimates.items()}
        return {
            **run.audit,
            "labelled_share": self.labelled_share,
            "empty_truth_rows": empty_rows("true_size"),
            "empty_pred_rows": empty_rows("pred_size") if run.has_predictions else None,
            "undefined_labels": {name: count for name, count in undefined.items() if count},
            "lookalike_labels": self._lookalike_labels,
            "no_interval": {name: reason for name, reason in reasons.items() if reason},
        }

    @cached_property
    def _lookalike_labels(self) -> list[list[str]]:
        return lookalikes(self.run.labels.listed)

    @property
    def notes(self) -> list[str]:
        """What a reader should know before trusting the figures."""
        return [*self.run.notes, *self.notes_on_labels(), *self._notes_on_slices(), *self._notes_on_metrics()]

    def _notes_on_slices(self) -> Iterator[str]:
        for by, cross in enumerate(self.run.by):
            if alike := lookalikes(self.figures(by).slices):
                yield f"Counted as different slices, though they look alike: {listed(alike[0])}."
            if count := len(keys := self.unlabelled_slices(by)):
                values = listed((row if len(row) > 1 else row[0] for row in keys.head(5).rows()), 5)
                more = ", ..." if count > 5 else ""
                yield f"No labels yet in {counted(count, 'slice')} by {listed(cross)}: {values}{more}."

    def notes_on_labels(self) -> Iterator[str]:
        if alike := self._lookalike_labels:
            yield f"Counted as different labels, though they look alike: {'; '.join(map(listed, alike[:5]))}."
        support, tp, fp = (self.view.counts(LabelCounts(), name) for name in ("support", "tp", "fp"))
        if fp.any() and not ((support > 0) & (tp + fp > 0)).any() and self.rows >= 10:
            yield "No predicted label is true in any row. Check that both sides spell their labels the same way."

    def _notes_on_metrics(self) -> Iterator[str]:
        run, label_count = self.run, len(self.run.labels)
        for metric in run.metrics:
            # A ratio's 0/0 has a rule, but an area's leaves its label out.
            is_area = any(isinstance(statistic, LabelCurves) for statistic in metric.statistics)
            if is_area and (count := self.audit["undefined_labels"].get(metric.name)):
                labels = counted(label_count, "label")
                yield f"{metric.name} is over {label_count - count:,} of {labels}; it is undefined on the rest."
        if lacking := [each.name for each in run.metrics if not all(slices.allows(each) for slices in run.slices)]:
            yield f"The slices were not counted for {listed(lacking)}. To have them, evaluate again with -m."
        reasons = self.audit["no_interval"]
        for reason in dict.fromkeys(reasons.values()):
            yield f"No interval for {', '.join(name for name, why in reasons.items() if why == reason)}: {reason}."

    def to_dict(self) -> dict[str, Any]:
        return with_lists(self.document())

    def document(self) -> dict[str, Any]:
        """The JSON, with iterators in place of the lists that can be long."""
        run = self.run
        document: dict[str, Any] = {"format_version": FORMAT_VERSION, "rows": self.rows, "labels": len(run.labels)}
        if run.conventions.weight is not None:
            document["weight"] = float(self.view.weight[0])
        document |= {
            "metrics": dict(self.metrics),
            "intervals": dict(self.intervals),
            "per_label": self._label_entries(),
        }
        if run.per_label and self.long_tail:
            document["long_tail"] = self.long_tail
        if self.confusions is not None:
            document["confusions"] = self.confusions.to_dicts()
        if self.confusion_cells is not None:
            document["confusion_matrix"] = self.confusion_cells.iter_rows(named=True)
        intervals = {"ci_level": run.ci_level, "ci_unit": run.ci_unit} if run.ci_level else {}
        return document | {
            "slices": (entry for by in range(len(run.slices)) for entry in self._slice_entries(by)),
            "gates": run.gates,
            "audit": self.audit,
            "conventions": run.conventions.to_dict() | intervals,
            "run": run.provenance,
        }

    def _label_entries(self) -> Iterator[dict[str, Any]]:
        for block in self.label_figures.blocks() if self.run.per_label else ():
            yield from block.iter_rows(named=True)

    def _slice_entries(self, by: int) -> Iterator[dict[str, Any]]:
        cells = None if self.confusion_cells is None else confusion_matrix.cells_by_slice(self.run, by)
        if cells is None:
            return self._slice_figures(by)
        texts = self.figures(by).slices.gather(order_of(self.slice_keys(by)))
        return (
            entry | {"confusion_matrix": cells.get(text, [])} for entry, text in zip(self._slice_figures(by), texts)
        )

    def _slice_figures(self, by: int) -> Iterator[dict[str, Any]]:
        names = [metric.name for metric in self.run.metrics]
        ends = [
            pl.when(pl.col(f"{name}_lower").is_not_null())
            .then(pl.concat_list(f"{name}_lower", f"{name}_upper"))
            .alias(name)
            for name in (names if self.run.ci_level else ())
        ]
        for keys, figures in zip(*(frame.iter_slices(_ENTRIES_AT_ONCE) for frame in self.slice_frames(by))):
            intervals = figures.select(ends).to_dicts() if ends else [{} for _ in range(len(keys))]
            columns = zip(
                keys.to_dicts(), figures["rows", "labelled_share"].rows(), figures[names].to_dicts(), intervals
            )
            for key, (rows, share), metrics, own_intervals in columns:
                yield {"by": key, "rows": rows, "labelled_share": share, "metrics": metrics, "intervals": own_intervals}
