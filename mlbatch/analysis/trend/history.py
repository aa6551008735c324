"""A run that is sliced by period, finished: each period's figures, the lasting changes, and the alerts."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import polars as pl

from mlbatch.analysis.figures import Figures
from mlbatch.analysis.findings import FORMAT_VERSION, Findings, with_lists
from mlbatch.analysis.slice_tables import order_of, side_by_side, slice_keys
from mlbatch.analysis.trend.changes import Shift, find_shifts
from mlbatch.analysis.trend.grid import Grid, periods_and_lines, slice_texts
from mlbatch.analysis.trend.series import Series, has_variance
from mlbatch.analysis.trend.timeline import timeline
from mlbatch.arrays import Array
from mlbatch.errors import counted, listed
from mlbatch.metrics.metric import Metric
from mlbatch.runs.run import Run
from mlbatch.settings import Every, Settings

_CELLS_AT_ONCE = 10_000  # As Python objects.
_NEARLY_WHOLE = 0.88  # Of its neighbours' rows: less than February has, and more than six days of seven.
_GONE_AFTER = 7  # Periods.


@dataclass(frozen=True)
class Line:
    """The whole run or one slice, over time."""

    grid: Grid
    number: int
    by: dict[str, Any]

    @property
    def cells(self) -> Array:
        return np.arange(len(self.grid.periods)) + self.number * len(self.grid.periods)

    def series(self, metric: str, is_compared: Array) -> Series:
        """Of each period alone."""
        single = self.grid.single
        return Series.of(single.estimates[metric].take(np.where(is_compared, self.cells, -1)), single.rows[self.cells])

    def figures(self) -> pl.DataFrame:
        return figures_of(self.grid, self.cells)


@dataclass(frozen=True, kw_only=True)
class Change:
    metric: Metric
    line: Line
    shift: Shift

    @property
    def since(self) -> str:
        return str(self.line.grid.periods[self.shift.since])

    @property
    def verdict(self) -> str:
        return self.metric.better.verdict(has_risen=self.shift.after > self.shift.before)

    @property
    def is_alarming(self) -> bool:
        return self.shift.stands and self.verdict != "better"

    def to_dict(self) -> dict[str, Any]:
        shift, delta = self.shift, self.shift.after - self.shift.before
        return {
            "metric": self.metric.name,
            "by": self.line.by,
            "since": self.since,
            "before": shift.before,
            "after": shift.after,
            "delta": delta,
            "interval": [delta - shift.reach, delta + shift.reach],
            "verdict": self.verdict,
            "stands": shift.stands,
        }


def figures_of(grid: Grid, cells: Array) -> pl.DataFrame:
    """Of the windows that end in these cells."""
    columns = {
        "period": grid.periods.gather(cells % len(grid.periods)),
        "rows": grid.windows.rows[cells],
        "labelled_share": grid.labelled_shares[cells],
    }
    for name, estimate in grid.windows.estimates.items():
        own = estimate.take(cells)
        columns[name] = own.values
        if own.spread is not None and grid.run.ci_level:
            columns[f"{name}_lower"], columns[f"{name}_upper"] = own.interval(grid.run.ci_level)
    return pl.DataFrame(columns, nan_to_null=True)


class History:
    def __init__(
        self, run: Run, finished: Mapping[int, Figures], watched: Sequence[Metric], settings: Settings
    ) -> None:
        """Changes are looked for in the `watched` metrics. They are those of --alert, if there are any."""
        self.run, self.watched, self.settings = run, watched, settings
        self.overall = Findings(run, finished)
        figures = [self.overall.figures(by) for by in range(len(run.slices))]
        seen, _ = periods_and_lines(pl.concat(map(slice_texts, run.slices, figures)))
        self.timeline, self.every = timeline(seen, settings.every)
        self.grids = [
            Grid(run=run, slices=slices, figures=own, periods=self.timeline, window=settings.window)
            for slices, own in zip(run.slices, figures)
        ]

    @cached_property
    def lines(self) -> list[Line]:
        """The whole run, and then each --by's slices in the order of their values."""
        lines = [Line(self.grids[0], 0, {})]
        for grid in self.grids[1:]:
            keys = slice_keys(grid.lines, grid.columns, grid.slices.kinds[1:])
            order = order_of(keys)
            lines += [Line(grid, number, by) for number, by in zip(order.tolist(), keys[order].to_dicts())]
        return lines

    @cached_property
    def _is_compared(self) -> Array:
        """A part of a week has another mix of days than a whole one. It shows by having fewer rows."""
        rows, is_compared = self.grids[0].single.rows, np.ones(len(self.timeline), bool)
        if self.every in (Every.WEEK, Every.MONTH):
            filled = np.flatnonzero(rows)
            for end, neighbours in ((filled[0], filled[1:4]), (filled[-1], filled[-4:-1])):
                is_compared[end] = not len(neighbours) or rows[end] >= _NEARLY_WHOLE * np.median(rows[neighbours])
        return is_compared

    def _is_gone(self, line: Line) -> bool:
        """Whether a slice has had no labelled rows for a while, in which others have."""
        latest = np.flatnonzero(self.grids[0].single.rows)[-_GONE_AFTER:]
        return not line.grid.single.rows[line.cells[latest]].any()

    @cached_property
    def _usable_periods(self) -> dict[str, list[Array]]:
        """For each watched metric and grid, how many periods of each line can be tested."""
        return {
            metric.name: [
                has_variance(grid.single.estimates[metric.name])
                .reshape(len(grid.lines), -1)[:, self._is_compared]
                .sum(axis=1)
                for grid in self.grids
            ]
            for metric in self.watched
        }

    @cached_property
    def found(self) -> list[Change]:
        """Those that are alarming first, the whole run's ahead of the slices', and then by size."""
        by_grid = [[line for line in self.lines if line.grid is grid] for grid in self.grids]
        families = [
            [line.series(metric.name, self._is_compared) for line in lines]
            for metric in self.watched
            for lines in by_grid
        ]
        shifts = find_shifts(families, false_alarms=self.settings.false_alarms, min_change=self.settings.min_change)
        changes = [
            Change(metric=metric, line=line, shift=replace(shift, stands=False) if self._is_gone(line) else shift)
            for (metric, line), own in zip(product(self.watched, self.lines), shifts)
            for shift in own
        ]

        def rank(change: Change) -> tuple[bool, bool, float]:
            return not change.is_alarming, bool(change.line.by), -abs(change.shift.after - change.shift.before)

        return sorted(changes, key=rank)

    @property
    def changes(self) -> list[dict[str, Any]]:
        return [change.to_dict() for change in self.found]

    @property
    def alerts(self) -> list[dict[str, Any]]:
        alarming = {change.metric.name for change in self.found if change.is_alarming}
        return [
            {"metric": each.name, "passed": each.name not in alarming} for each in self.watched if self.settings.alert
        ]

    @property
    def passed(self) -> bool:
        return all(alert["passed"] for alert in self.alerts)

    @cached_property
    def periods(self) -> pl.DataFrame:
        return self.lines[0].figures()

    @cached_property
    def slices(self) -> pl.DataFrame:
        """`by` names the --by of each row; the columns of the others are null there."""
        pairs = [(grid.columns, *self._slice_frames(grid)) for grid in self.grids[1:]]
        return side_by_side(pairs) if pairs else self.periods.clear().insert_column(0, pl.Series("by", [], pl.String))

    def _slice_frames(self, grid: Grid) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The values and figures of the windows in which a slice has rows or predictions."""
        keys = slice_keys(grid.lines, grid.columns, grid.slices.kinds[1:])
        cells = np.arange(grid.size).reshape(len(grid.lines), -1)[order_of(keys)].reshape(-1)
        cells = cells[(grid.windows.rows[cells] > 0) | ~np.isnan(grid.labelled_shares[cells])]
        return keys[cells // len(grid.periods)], figures_of(grid, cells)

    @property
    def standing(self) -> list[Change]:
        """For each metric and slice, the earliest change that stands; of those that are alarming, if any are."""
        earliest: dict[tuple[str, int], Change] = {}
        for change in sorted(self.found, key=lambda change: (not change.is_alarming, change.shift.since)):
            if change.shift.stands:
                earliest.setdefault((change.metric.name, id(change.line)), change)
        return list(earliest.values())

    @property
    def notes(self) -> list[str]:
        notes = [*self.run.notes, *self.overall.notes_on_labels()]
        enough = f"two periods with about ten labelled {'values of --ci-unit' if self.run.ci_unit else 'rows'} each"
        for name, (of_whole_run, *of_slices) in self._usable_periods.items():
            if of_whole_run[0] < 2:
                notes.append(f"{name} cannot be compared yet: that takes {enough}.")
            elif count := sum(int((own < 2).sum()) for own in of_slices):
                notes.append(f"{name} is not watched in {counted(count, 'slice')}, for want of {enough}.")
            if 0 < np.nanmax(np.abs(self.grids[0].single.estimates[name].values), initial=0) < self.settings.min_change:
                notes.append(f"{name} is always smaller than --min-change, so hardly any change can count. Lower that.")
        if unfinished := self.timeline.filter(~self._is_compared).to_list():
            notes.append(f"Not compared with the others, being only a part of a {self.every}: {listed(unfinished)}.")
        if unknown := [",".join(grid.columns) or "the periods" for grid in self.grids if grid.slices.gaps is None]:
            notes.append(f"The labelled share is unknown for {listed(unknown)}, which the predictions do not tell.")
        return notes

    def entries(self, figures: pl.DataFrame) -> Iterator[dict[str, Any]]:
        names = [metric.name for metric in self.run.metrics]
        for block in figures.iter_slices(_CELLS_AT_ONCE):
            for row in block.iter_rows(named=True):
                ends = {name: [row.get(f"{name}_lower"), row.get(f"{name}_upper")] for name in names}
                yield {key: row[key] for key in ("period", "rows", "labelled_share")} | {
                    "metrics": {name: row[name] for name in names},
                    "intervals": {name: None if both[0] is None else both for name, both in ends.items()},
                }

    def slice_entries(self, *, only_latest: bool = False) -> Iterator[dict[str, Any]]:
        for grid in self.grids[1:]:
            keys, figures = self._slice_frames(grid)
            if only_latest:
                is_latest = figures["period"] == self.timeline[-1]
                keys, figures = keys.filter(is_latest), figures.filter(is_latest)
            yield from ({"by": by} | entry for by, entry in zip(keys.iter_rows(named=True), self.entries(figures)))

    def to_dict(self) -> dict[str, Any]:
        return with_lists(self.document())

    def document(self) -> dict[str, Any]:
        """The JSON, with iterators in place of the lists that can be long."""
        run, settings = self.run, self.settings
        options = {name: getattr(settings, name) for name in ("time", "window", "min_change", "false_alarms")}
        return {
            "format_version": FORMAT_VERSION,
            "rows": self.overall.rows,
            "labels": len(run.labels),
            "periods": self.entries(self.periods),
            "changes": self.changes,
            "alerts": self.alerts,
            "slices": self.slice_entries(),
            "audit": run.audit | {"labelled_share": self.overall.labelled_share},
            "conventions": run.conventions.to_dict()
            | options
            | {"every": self.every, "ci_level": run.ci_level, "ci_unit": run.ci_unit},
            "run": run.provenance,
        }
