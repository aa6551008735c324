"""What the reports for people show, as titled tables of text. The terminal, Markdown and HTML only dress them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from mlbatch.analysis.comparison import Differences, headline
from mlbatch.analysis.findings import Findings
from mlbatch.errors import counted, printable
from mlbatch.metrics.catalog import CHOU

_LONGEST_NAME = 100
_SLICE_METRICS = ("f1_micro", "f1_macro", "exact_match", "map", "roc_auc_macro")
_SHORT = {"average_precision": "AP", "roc_auc": "AUC", "specificity": "specif."}


@dataclass(frozen=True)
class Section:
    title: str
    header: list[str]
    rows: list[list[str]]
    text_columns: Sequence[int] = (0,)  # The others hold numbers.
    remarks: list[str] = field(default_factory=list)
    kind: str = ""


@dataclass(frozen=True)
class Room:
    """How much a report has room for."""

    labels: int
    slices: int
    wide: bool


def shown(value: Any, signed: bool = False) -> str:
    if value is None:
        return "n/a"
    if isinstance(value, list):
        return f"{shown(value[0], signed)} to {shown(value[1], signed)}"
    sign = "+" if signed and value else ""
    if isinstance(value, int):
        return f"{value:{sign},}"
    return f"{value:{sign}.2e}" if 0 < abs(value) < (0.00005 if signed else 0.001) else f"{value:{sign},.4f}"


def amount(value: float, signed: bool = False) -> str:
    """A count, or a sum of weights."""
    return shown(int(value), signed) if value == int(value) or abs(value) >= 1000 else f"{value:{'+' * signed}.4g}"


def name_of(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name_of(key)}={name_of(each)}" for key, each in value.items())[: 3 * _LONGEST_NAME]
    text = "(null)" if value is None else printable(str(value)) or "(empty)"
    return text if len(text) <= _LONGEST_NAME else text[: _LONGEST_NAME - 1] + "…"


def summary(subject: Findings | Differences) -> str:
    findings = subject if isinstance(subject, Findings) else subject.candidate
    weight = findings.run.conventions["weight"]
    text = f"{counted(findings.rows, 'row')}, {counted(len(findings.run.labels), 'label')}"
    return text + (f", weighted by {name_of(weight)}" if weight else "")


def sections_of(subject: Findings | Differences, room: Room) -> list[Section]:
    return list(_result(subject, room) if isinstance(subject, Findings) else _comparison(subject))


def _result(findings: Findings, room: Room) -> Iterator[Section]:
    if findings.gates:
        yield _gates(findings.gates)
    yield _metrics(findings, room.wide)
    if findings.run.per_label or room.wide:
        yield _labels(findings, room)
        if findings.long_tail:
            yield _long_tail(findings.long_tail)
    for by in range(len(findings.run.by)):
        yield _slices(findings, by, room)
    if findings.confusions is not None:
        rows = [
            [name_of(missed), name_of(wrong), amount(count)]
            for missed, wrong, count in findings.confusions.head(20 * room.slices).rows()[:1000]
        ]
        cut = [f"The first {len(rows):,} of {len(findings.confusions):,} pairs."] * (
            len(rows) < len(findings.confusions)
        )
        yield Section("Confusions", ["missed", "predicted instead", "rows"], rows, (0, 1), cut, "confusions")


def _gates(gates: list[dict[str, Any]]) -> Section:
    rows = [["passed" if gate["passed"] else "FAILED", name_of(gate["gate"]), shown(gate["value"])] for gate in gates]
    remarks = [
        f"{name_of(gate['gate'])} fails for {gate['failed']:,}: "
        + "; ".join(
            f"{name_of(each.get('by', each.get('label')))} ({shown(each['value'])})" for each in gate["worst"][:5]
        )
        for gate in gates
        if gate.get("failed")
    ]
    failed = sum(not gate["passed"] for gate in gates)
    title = f"Gates: {failed} of {len(gates)} failed" if failed else "Gates: all passed"
    return Section(title, ["verdict", "gate", "value"], rows, (0, 1), remarks, "gates")


def _metrics(findings: Findings, wide: bool) -> Section:
    values, intervals, level = findings.metrics, findings.intervals, findings.run.ci_level
    has_chou = not CHOU.keys().isdisjoint(values)
    header = [
        "metric",
        *["Chou"] * has_chou,
        "value",
        *[f"{100 * (level or 0):g}% interval"] * bool(level),
        *["meaning"] * wide,
    ]
    rows = [
        [
            metric.name,
            *[CHOU.get(metric.name, "")] * has_chou,
            shown(values[metric.name]),
            *[shown(intervals.get(metric.name))] * bool(level),
            *[metric.definition + " (lower is better)" * (metric.direction < 0)] * wide,
        ]
        for metric in findings.catalog
    ]
    return Section(
        "Metrics",
        header,
        rows,
        [at for at, name in enumerate(header) if name in ("metric", "Chou", "meaning")],
        kind="metrics",
    )


def _labels(findings: Findings, room: Room) -> Section:
    table, remarks = findings.per_label, []
    wanted = ["tp", "fp", "fn", "precision", "recall", "specificity", "f1", "average_precision", "roc_auc"]
    if not room.wide:
        wanted = wanted[3:5] + wanted[6:] if "roc_auc" in table.columns else wanted[1:]
    columns = [name for name in wanted if name in table.columns]
    if len(table) > room.labels:
        score = next((name for name in ("f1", "average_precision") if name in columns), "support")
        ranked = table.filter(pl.col("support") > 0)
        worst = ranked.sort(score, "support", descending=[False, True], maintain_order=True).head(
            room.labels // (1 + room.wide)
        )
        common = ranked.sort("support", descending=True, maintain_order=True).head(room.labels // 2 * room.wide)
        total, table = len(table), pl.concat([common, worst]).unique("label", maintain_order=True)
        choice = f"the {len(common):,} commonest and the worst" if room.wide else "the worst"
        remarks.append(f"{len(table):,} of {total:,} labels: {choice} by {score}. per_label.parquet has them all.")

    def cell(row: dict[str, Any], name: str) -> str:
        if name in ("support", "tp", "fp", "fn"):
            return amount(row[name])
        bounded = room.wide and row.get(f"{name}_lower") is not None
        return shown(row[name]) + (f" ({row[f'{name}_lower']:.2f} to {row[f'{name}_upper']:.2f})" if bounded else "")

    rows = [[name_of(row["label"]), *(cell(row, name) for name in ("support", *columns))] for row in table.to_dicts()]
    return Section(
        "Labels",
        ["label", "support", *(_SHORT.get(name, name) for name in columns)],
        rows,
        remarks=remarks,
        kind="labels",
    )


def _long_tail(tail: dict[str, Any]) -> Section:
    names = ["precision_micro", "recall_micro", "f1_micro", "f1_macro"]
    rows = [
        [band["band"], shown(band["labels"]), amount(band["support"]), *(shown(band[name]) for name in names)]
        for band in tail["bands"]
    ]
    remarks = ["Head: the commonest labels, to half of all true labels. Tail: the last tenth."]
    for key, what in (("never_predicted", "Never predicted"), ("never_right", "Predicted but never right")):
        if count := tail[key]["count"]:
            remarks.append(
                f"{what} ({count:,}): {', '.join(map(name_of, tail[key]['labels'][:6]))}{', …' * (count > 6)}"
            )
    return Section("Long tail", ["band", "labels", "support", "precision", "recall", *names[2:]], rows, remarks=remarks)


def _slices(findings: Findings, by: int, room: Room) -> Section:
    keys, figures = findings.slice_table(by)
    title, names, main = (
        f"By {name_of(', '.join(findings.run.by[by]))}",
        findings.run.metrics,
        headline(findings.catalog),
    )
    most, remarks = max(room.slices // len(findings.run.by), 10), []
    if len(keys) > most:
        order = figures.select(
            pl.arg_sort_by(
                pl.col(main.name) * (main.direction or 1), -pl.col("rows"), nulls_last=True, maintain_order=True
            )
        )
        remarks.append(
            f"The worst {most:,} of {len(keys):,} slices by {main.name}. JSON and slices.parquet have them all."
        )
        keys, figures = (frame[order.to_series().head(most)] for frame in (keys, figures))
    slices = [", ".join(map(name_of, row)) for row in keys.rows()]
    if len(slices) <= 4 and not findings.run.ci_level:
        rows = [[name, *map(shown, figures[name])] for name in ("rows", *names)]
        return Section(title, ["metric", *slices], rows, kind="slices")
    usual = list(dict.fromkeys([main.name, *(name for name in _SLICE_METRICS if name in names), *names]))
    columns = usual[: 30 if room.wide else 2 if findings.run.ci_level else 3]
    if len(columns) < len(names) and not remarks:
        remarks.append("JSON and CSV have the slices' other metrics.")
    header, rows = ["slice", "rows", *columns], []
    for name, row in zip(slices, figures.to_dicts()):
        rows.append([name, shown(row["rows"]), *(shown(row[column]) for column in columns)])
        if findings.run.ci_level:
            lower, upper = row[f"{main.name}_lower"], row[f"{main.name}_upper"]
            rows[-1].insert(3, shown(None if lower is None else [lower, upper]))
    return Section(
        title,
        header[:3] + ["interval"] * bool(findings.run.ci_level) + header[3:],
        rows,
        remarks=remarks,
        kind="slices",
    )


def _comparison(differences: Differences) -> Iterator[Section]:
    judged = differences.level is not None

    def change(entry: dict[str, Any]) -> list[str]:
        values = [shown(entry["baseline"]), shown(entry["candidate"]), shown(entry["delta"], signed=True)]
        return values + [shown(entry["interval"], signed=True), entry["verdict"]] * judged

    header = ["baseline", "candidate", "change", *[f"{100 * (differences.level or 0):g}% interval", "verdict"] * judged]
    yield Section(
        "Metrics",
        ["metric", *header],
        [[name, *change(entry)] for name, entry in differences.metrics.items()],
        (0, 5),
        kind="metrics",
    )
    if labels := differences.labels:
        errors = "errors_delta" in labels[0]
        rows = [
            [
                name_of(each["label"]),
                amount(each["support"]),
                shown(each["baseline"]),
                shown(each["candidate"]),
                shown(each["delta"], signed=True),
            ]
            + [amount(each.get("errors_delta", 0), signed=True)] * errors
            for each in labels
        ]
        remark = f"These account for {sum(each['share'] for each in labels):.0%} of the movement in all labels."
        yield Section(
            f"Labels that changed most, by {labels[0]['metric']}",
            ["label", "support", *header[:3], *["errors"] * errors],
            rows,
            remarks=[remark],
        )
    if slices := differences.slices:
        rows = [[name_of(each["by"]), *change(each)] for each in slices]
        yield Section(f"Slices that changed most, by {slices[0]['metric']}", ["slice", *header], rows, (0, 5))
