"""What the reports for people show of a trend."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from mlbatch.analysis.trend.history import Change, History, Line
from mlbatch.errors import counted
from mlbatch.metrics.metric import Better
from mlbatch.report.section import Section, Space, Topic
from mlbatch.report.wording import name_of, percent, shown

_BARS, _NO_BAR = "▁▂▃▄▅▆▇█", "·"
_MOST_BARS = 31
_LEAST_RANGE = 0.1  # Of the values' size. Else the bars would make a cliff of any noise.


def span_of(history: History) -> str:
    periods, window = history.timeline, history.settings.window
    span = f"{counted(len(periods), history.every or 'period')} from {periods[0]} to {periods[-1]}"
    return span if window == 1 else f"{span}, in windows of {window:,}"


def where_of(line: Line) -> str:
    return name_of(line.by) if line.by else "all rows"


def describe(change: Change) -> str:
    shift = change.shift
    return (
        f"{change.metric.name} is {change.verdict} for {where_of(change.line)} since {change.since}: "
        f"{shown(shift.before)} before, {shown(shift.after)} after"
    )


def sparkline(values: pl.Series) -> str:
    """Where there are too many periods, a bar is the mean of several."""
    means = [
        pl.Series(some, nan_to_null=True).mean()
        for some in np.array_split(values.to_numpy(), min(len(values), _MOST_BARS))
    ]
    heights = np.array(means, float)
    if np.isnan(heights).all():
        return _NO_BAR * len(heights)
    low, high = np.nanmin(heights), np.nanmax(heights)
    extent = max(high - low, _LEAST_RANGE * max(abs(low), abs(high))) or 1
    steps = np.rint(((heights - (low + high) / 2) / extent + 0.5) * (len(_BARS) - 1))
    return "".join(_NO_BAR if np.isnan(step) else _BARS[int(step)] for step in steps)


def trend_sections(history: History, space: Space) -> Iterator[Section]:
    if history.alerts:
        yield _alerts(history)
    yield _changes(history, space)
    yield _metrics(history)
    yield _periods(history, space)
    if len(history.lines) > 1:
        yield _slices(history, space)


def _alerts(history: History) -> Section:
    rows = [["passed" if alert["passed"] else "FAILED", alert["metric"]] for alert in history.alerts]
    failed = sum(not alert["passed"] for alert in history.alerts)
    title = f"Alerts: {failed} of {len(rows)} raised" if failed else "Alerts: none raised"
    remarks = [f"{describe(change)}." for change in history.found if change.is_alarming]
    remarks[3:] = [f"And {len(remarks) - 3:,} more."] if len(remarks) > 3 else []
    return Section(title, ["verdict", "metric"], rows, text_columns=(0, 1), remarks=remarks, topic=Topic.GATES)


def _latest(values: pl.Series) -> Any:
    """The newest periods often have no labels yet."""
    return values.drop_nulls().last()


def _metrics(history: History) -> Section:
    names, periods = [metric.name for metric in history.run.metrics], history.periods
    columns = [
        ("metric", names),
        ("trend", [sparkline(periods[name]) for name in names]),
        ("latest", [shown(_latest(periods[name])) for name in names]),
    ]
    return Section.of("Metrics", columns, texts=["trend"], topic=Topic.METRICS)


def _changes(history: History, space: Space) -> Section:
    found, names = history.found[: space.slices], ", ".join(metric.name for metric in history.watched)
    if not found:
        return Section(f"No lasting change in {names}", [], [])
    entries = [change.to_dict() for change in found]
    columns = [("where", [where_of(change.line) for change in found])]
    if len(history.watched) > 1:
        columns.append(("metric", [entry["metric"] for entry in entries]))
    columns.append(("since", [entry["since"] for entry in entries]))
    columns += [(name, [shown(entry[name]) for entry in entries]) for name in ("before", "after")]
    if space.wide or len(history.watched) == 1:
        columns.append(("change", [shown(entry["interval"], signed=True) for entry in entries]))
    columns.append(("verdict", [entry["verdict"] if entry["stands"] else "over" for entry in entries]))
    remarks = [f"The first {len(found):,} of {len(history.found):,}."] if len(found) < len(history.found) else []
    return Section.of(f"Lasting changes in {names}", columns, texts=("where", "metric", "verdict"), remarks=remarks)


def _labelled(row: dict[str, Any]) -> str:
    if row["labelled_share"] is None and not row["rows"]:
        return "no rows"
    return "no labels yet" if row["labelled_share"] == 0 else percent(row["labelled_share"])


def _periods(history: History, space: Space) -> Section:
    rows, main = history.periods.tail(space.slices + 1).to_dicts(), history.watched[0].name
    ends = [[row[f"{main}_lower"], row[f"{main}_upper"]] for row in rows]
    columns = [
        ("period", [row["period"] for row in rows]),
        ("rows", [shown(row["rows"]) for row in rows]),
        ("labelled", list(map(_labelled, rows))),
        (main, [shown(row[main]) for row in rows]),
        ("interval", [shown(None if both[0] is None else both) for both in ends]),
    ]
    others = [metric.name for metric in history.run.metrics if metric.name != main] if space.wide else []
    columns += [(name, [shown(row[name]) for row in rows]) for name in others]
    cut = len(rows) < len(history.periods)
    remarks = [f"The last {len(rows):,} of {len(history.periods):,}. JSON and CSV have them all."] if cut else []
    return Section.of("Periods", columns, remarks=remarks, topic=Topic.SLICES)


def _slices(history: History, space: Space) -> Section:
    """Where they do not all fit: those that changed, and then the worst."""
    main, lines, remarks = history.watched[0], history.lines[1:], []

    def values(line: Line) -> pl.Series:
        return pl.Series(line.grid.windows.estimates[main.name].values[line.cells], nan_to_null=True)

    if len(lines) > space.slices:
        changed = {id(change.line) for change in history.found}
        sign = -1 if main.better is Better.LOWER else 1

        def rank(line: Line) -> tuple[bool, float]:
            latest = _latest(values(line))
            return id(line) not in changed, np.inf if latest is None else sign * latest

        remarks.append(f"{space.slices:,} of {len(lines):,} slices: those that changed, and then the worst.")
        lines = sorted(lines, key=rank)[: space.slices]
    columns = [
        ("slice", list(map(where_of, lines))),
        ("trend", [sparkline(values(line)) for line in lines]),
        ("latest", [shown(_latest(values(line))) for line in lines]),
    ]
    return Section.of(f"Slices, by {main.name}", columns, texts=["trend"], remarks=remarks, topic=Topic.SLICES)
