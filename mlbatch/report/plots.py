"""The report's plots, as SVG images. Matplotlib is imported here and nowhere else."""

import base64
import io
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from mlbatch.analysis.comparison import Differences
from mlbatch.analysis.findings import Findings
from mlbatch.analysis.trend.history import Change, History, Line
from mlbatch.report.trend_sections import where_of
from mlbatch.report.wording import name_of
from mlbatch.stats.curves.statistic import CurvePoints

_BLUE, _RED, _GREEN, _GREY = "#2563eb", "#c2410c", "#15803d", "#6b7280"
_MOST_DOTS = 2000
_MOST_CHARTS = 12
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "mlbatch",
    "text.parse_math": False,
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9ca3af",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e5e7eb",
}


@dataclass(frozen=True)
class Plot:
    title: str
    caption: str
    image: str  # A data URI: inside an <img>, nothing in it can run.


def _drawn(draw: Callable[[Axes], None], height: float = 3.8, left: float = 0.07, right: float = 0.98) -> str:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # The browser draws the text, with its own fonts.
        figure = Figure(figsize=(10, height))
        figure.subplots_adjust(left, 0.55 / height, right, 1 - 0.1 / height)
        draw(figure.subplots())
        buffer = io.BytesIO()
        figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None, "Type": None, "Format": None})
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()


def _short(label: Any) -> str:
    text = name_of(label)
    return text if len(text) <= 24 else text[:23] + "…"


def score_against_support(findings: Findings) -> Plot | None:
    figures = findings.label_figures.occurring.filter(pl.col("support") > 0)
    name = next((name for name in ("f1", "average_precision") if name in figures.columns), None)
    if name is None or (figures := figures.drop_nulls(name)).is_empty():
        return None
    support, score = figures["support"].to_numpy().astype(float), figures[name].to_numpy()
    title, many = "F1" if name == "f1" else "Average precision", len(figures) > _MOST_DOTS

    def draw(axes: Axes) -> None:
        if many:
            limits = (np.log10(support.min()), np.log10(support.max()) + 0.01, 0, 1)
            cells = axes.hexbin(
                support,
                score,
                xscale="log",
                bins="log",
                gridsize=(60, 16),
                extent=limits,
                mincnt=1,
                cmap="viridis_r",
                linewidths=0.1,
            )
            axes.figure.colorbar(
                cells, label="labels", pad=0.01, fraction=0.04, format=FuncFormatter(lambda value, _: f"{value:,.0f}")
            )
        else:
            axes.scatter(support, score, s=26, color=_BLUE, alpha=0.6, linewidths=0)
            _name_outliers(axes, figures["label"].to_list(), support, score)
        axes.set(xscale="log", ylim=(-0.05, 1.05), xlabel="support (rows in which the label is true)", ylabel=title)
        steps = LogLocator(subs=(1, 2, 5) if support.max() < 1000 * support.min() else (1,))
        axes.xaxis.set(major_locator=steps, major_formatter="{x:,.10g}", minor_formatter=NullFormatter())

    caption = "Each cell counts labels." if many else "Each dot is a label; those named lose the most rows."
    return Plot(f"{title} against support", caption, _drawn(draw, right=0.9 if many else 0.96))


def _name_outliers(axes: Axes, labels: list[Any], support: Any, score: Any) -> None:
    across = np.log(support / support.min()) / max(np.log(support.max() / support.min()), 1e-9)
    named: list[int] = []
    for place in np.argsort(-support * (1 - score), kind="stable")[:14]:
        if all(abs(across[place] - across[other]) > 0.11 or abs(score[place] - score[other]) > 0.06 for other in named):
            named.append(place)
            side = -1 if across[place] > 0.9 else 1
            point = (support[place], score[place])
            axes.annotate(
                _short(labels[place]),
                point,
                (5 * side, 3),
                textcoords="offset points",
                fontsize=8.5,
                ha="left" if side > 0 else "right",
            )


def precision_recall(findings: Findings) -> Plot | None:
    points = findings.run.statistics.get(CurvePoints().name)
    if points is None or points.is_empty():
        return None
    curves = points.sort("support", "label", "tp", descending=[True, False, False]).partition_by(
        "label", maintain_order=True
    )

    def draw(axes: Axes) -> None:
        lines = []
        for curve in curves:
            tp, fp, pooled = curve["tp"].to_numpy(), curve["fp"].to_numpy(), curve["label"][0] is None
            look: dict[str, Any] = {"color": "black", "linewidth": 2.2} if pooled else {"linewidth": 1.4}
            lines += axes.plot(tp / curve["support"][0], tp / np.maximum(tp + fp, 1e-300), **look)
        names = ["all labels" if curve["label"][0] is None else _short(curve["label"][0]) for curve in curves]
        axes.legend(lines, names, loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False)
        axes.set(xlim=(0, 1.005), ylim=(0, 1.03), xlabel="recall", ylabel="precision")

    return Plot("Precision and recall", "The commonest labels, at each hundredth of recall.", _drawn(draw, right=0.78))


def changes(differences: Differences) -> Plot | None:
    bounded = {metric.name for metric in differences.candidate.run.metrics if metric.bounds[1] == 1}
    entries = {
        name: entry for name, entry in differences.metrics.items() if entry["delta"] is not None and name in bounded
    }
    if not entries:
        return None

    def draw(axes: Axes) -> None:
        for place, entry in enumerate(entries.values()):
            colour = {"better": _GREEN, "worse": _RED}.get(entry["verdict"], _GREY)
            axes.plot(entry["interval"] or [entry["delta"]] * 2, [place] * 2, color=colour, linewidth=2)
            axes.plot(entry["delta"], place, "o", color=colour)
        axes.axvline(0, color="black", linewidth=0.8)
        axes.set_yticks(range(len(entries)), list(entries))
        axes.set(ylim=(len(entries) - 0.5, -0.5), xlabel="candidate minus baseline")

    return Plot(
        "Changes",
        "Green is better, orange is worse and grey is unclear.",
        _drawn(draw, 0.9 + 0.24 * len(entries), left=0.21),
    )


def trends(history: History) -> list[Plot]:
    """The whole run's first, and then those of the slices that changed."""
    charts: dict[tuple[str, int], tuple[Line, list[Change]]] = {
        (metric.name, id(history.lines[0])): (history.lines[0], []) for metric in history.watched[: _MOST_CHARTS // 2]
    }
    for change in history.found:
        charts.setdefault((change.metric.name, id(change.line)), (change.line, []))[1].append(change)
    return [_trend(name, line, found) for (name, _), (line, found) in list(charts.items())[:_MOST_CHARTS]]


def _trend(name: str, line: Line, found: list[Change]) -> Plot:
    figures = line.figures()
    periods, places = figures["period"].to_list(), np.arange(len(figures))
    values, lower, upper = (figures[f"{name}{ending}"].to_numpy() for ending in ("", "_lower", "_upper"))
    unlabelled = (figures["labelled_share"] == 0).fill_null(False).to_numpy()

    def draw(axes: Axes) -> None:
        axes.fill_between(places, lower, upper, color=_BLUE, alpha=0.15, linewidth=0)
        axes.plot(places, values, color=_BLUE, linewidth=1.6, marker="o", markersize=3.5 if len(places) < 100 else 0.5)
        edges = np.repeat(places, 2) + np.tile([-0.5, 0.5], len(places))
        whole_height = axes.get_xaxis_transform()
        axes.fill_between(
            edges, 0, np.repeat(unlabelled, 2), color=_GREY, alpha=0.15, linewidth=0, transform=whole_height
        )
        for change in found:
            _mark(axes, change, periods)
        axes.set(xlim=(-0.5, len(places) - 0.5), ylabel=name)
        axes.margins(y=0.15)
        axes.xaxis.set(
            major_locator=MaxNLocator(6, integer=True, min_n_ticks=1),
            major_formatter=FuncFormatter(lambda place, _: periods[int(place)] if 0 <= place < len(periods) else ""),
        )

    caption = f"The band is the {100 * (line.grid.run.ci_level or 0):g}% interval."
    caption += " Dashes show the levels around each change." if found else ""
    caption += " Grey periods have no labels yet." if unlabelled.any() else ""
    return Plot(f"{name} for {where_of(line)}", caption, _drawn(draw, height=2.8, left=0.08, right=0.94))


def _mark(axes: Axes, change: Change, periods: list[str]) -> None:
    shift, colour = change.shift, _GREEN if change.verdict == "better" else _RED
    edge = shift.since - 0.5
    axes.axvline(edge, color=colour, linewidth=1.2)
    axes.hlines(
        [shift.before, shift.after], [shift.start - 0.5, edge], [edge, shift.until + 0.5], _GREY, "dashed", linewidth=1
    )
    side = -1 if edge > 0.75 * len(periods) else 1
    axes.annotate(
        f"{shift.after - shift.before:+.3f} since {periods[shift.since]}",
        (edge, 0.93 if shift.after < shift.before else 0.04),
        (5 * side, 0),
        xycoords=axes.get_xaxis_transform(),
        textcoords="offset points",
        color=colour,
        ha="left" if side > 0 else "right",
    )
