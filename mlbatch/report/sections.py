"""What the reports for people show, as titled sections of text. The terminal, Markdown and HTML only dress them."""

from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from mlbatch.analysis.comparison import Differences
from mlbatch.analysis.confusion_matrix import dense
from mlbatch.analysis.findings import Findings
from mlbatch.analysis.trend.history import History
from mlbatch.errors import counted
from mlbatch.metrics.catalog import CHOU, headline
from mlbatch.metrics.metric import Better, Metric
from mlbatch.report import Subject, findings_of
from mlbatch.report.section import Section, Space, Topic
from mlbatch.report.trend_sections import span_of, trend_sections
from mlbatch.report.wording import amount, name_of, percent, shown

_SLICE_METRICS = ("f1_micro", "f1_macro", "exact_match", "map", "roc_auc_macro")
_SHORT = {"average_precision": "AP", "roc_auc": "AUC", "specificity": "specif."}
_COUNTS = ("support", "tp", "fp", "fn")
_FEW_SLICES = 4  # Up to here each slice is a column.
_FEW_CLASSES, _FEW_CLASSES_WHEN_WIDE = 10, 30  # Up to here the confusion matrix is a grid.
_MISTAKES = 20


def summary(subject: Subject) -> str:
    findings = findings_of(subject)
    rows = counted(findings.rows, "row")
    if isinstance(subject, Differences) and not subject.same_rows:
        rows += f" against {subject.baseline.rows:,} other ones"
    text, weight = f"{rows}, {counted(len(findings.run.labels), 'label')}", findings.run.conventions.weight
    if isinstance(subject, History):
        text += f", {span_of(subject)}"
    return f"{text}, weighted by {name_of(weight)}" if weight else text


def sections_of(subject: Subject, space: Space) -> list[Section]:
    if isinstance(subject, History):
        return list(trend_sections(subject, space))
    gates = [_gates(subject.gates)] if subject.gates else []
    return [*gates, *(_result(subject, space) if isinstance(subject, Findings) else _comparison(subject))]


def _result(findings: Findings, space: Space) -> Iterator[Section]:
    yield _metrics(findings, space)
    if findings.confusion_cells is not None:
        yield _confusion_matrix(findings, findings.confusion_cells, space)
    if findings.run.per_label or space.wide:
        yield _labels(findings, space)
        if findings.long_tail:
            yield _long_tail(findings.long_tail)
    for by in range(len(findings.run.by)):
        yield _slices(findings, by, space)
    if findings.confusions is not None:
        yield _confusions(findings.confusions, most=min(20 * space.slices, 1000))


def _interval_heading(level: float) -> str:
    return f"{100 * level:g}% interval"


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
    return Section(title, ["verdict", "gate", "value"], rows, text_columns=(0, 1), remarks=remarks, topic=Topic.GATES)


def _metrics(findings: Findings, space: Space) -> Section:
    values, level = findings.metrics, findings.run.ci_level
    columns = [("metric", list(values))]
    if not CHOU.keys().isdisjoint(values):
        columns.append(("Chou", [CHOU.get(name, "") for name in values]))
    columns.append(("value", list(map(shown, values.values()))))
    if level:
        columns.append((_interval_heading(level), list(map(shown, findings.intervals.values()))))
    if space.wide:
        columns.append(("meaning", list(map(_meaning, findings.run.metrics))))
    return Section.of("Metrics", columns, texts=("Chou", "meaning"), topic=Topic.METRICS)


def _meaning(metric: Metric) -> str:
    return f"{metric.definition} (lower is better)" if metric.better is Better.LOWER else metric.definition


def _labels(findings: Findings, space: Space) -> Section:
    total, remarks = len(findings.run.labels), []
    if total <= space.labels:
        figures = findings.per_label
    else:
        figures, choice = _notable_labels(findings.label_figures.occurring, space)
        remarks.append(f"{len(figures):,} of {total:,} labels: {choice}. per_label.parquet has them all.")
    if space.wide:
        wanted = [*_COUNTS, "precision", "recall", "specificity", "f1", "average_precision", "roc_auc"]
    elif "roc_auc" in figures.columns:
        wanted = ["support", "precision", "recall", "f1", "average_precision", "roc_auc"]
    else:
        wanted = ["support", "fp", "fn", "precision", "recall", "specificity", "f1"]

    def cell(row: dict[str, Any], name: str) -> str:
        if name in _COUNTS:
            return amount(row[name])
        if space.wide and row.get(f"{name}_lower") is not None:
            return f"{shown(row[name])} ({row[f'{name}_lower']:.2f} to {row[f'{name}_upper']:.2f})"
        return shown(row[name])

    rows = figures.to_dicts()
    columns = [("label", [name_of(row["label"]) for row in rows])]
    columns += [
        (_SHORT.get(name, name), [cell(row, name) for row in rows]) for name in wanted if name in figures.columns
    ]
    return Section.of("Labels", columns, remarks=remarks, topic=Topic.LABELS)


def _notable_labels(figures: pl.DataFrame, space: Space) -> tuple[pl.DataFrame, str]:
    """Those that fit, and how they were chosen."""
    score = next((name for name in ("f1", "average_precision") if name in figures.columns), "support")
    true = figures.filter(pl.col("support") > 0)
    worst = true.sort(score, "support", descending=[False, True], maintain_order=True)
    if not space.wide:
        return worst.head(space.labels), f"the worst by {score}"
    commonest = true.sort("support", descending=True, maintain_order=True).head(space.labels // 2)
    both = pl.concat([commonest, worst.head(space.labels // 2)]).unique("label", maintain_order=True)
    return both, f"the {len(commonest):,} commonest and the worst by {score}"


def _long_tail(tail: dict[str, Any]) -> Section:
    names = ["precision_micro", "recall_micro", "f1_micro", "f1_macro"]
    rows = [
        [band["band"], shown(band["labels"]), amount(band["support"]), *(shown(band[name]) for name in names)]
        for band in tail["bands"]
    ]
    remarks = ["Head: the commonest labels, to half of all true labels. Tail: the last tenth."]
    for key, what in (("never_predicted", "Never predicted"), ("never_right", "Predicted but never right")):
        if count := tail[key]["count"]:
            named = ", ".join(map(name_of, tail[key]["labels"][:6]))
            remarks.append(f"{what} ({count:,}): {named}{', …' if count > 6 else ''}")
    return Section("Long tail", ["band", "labels", "support", "precision", "recall", *names[2:]], rows, remarks=remarks)


def _slices(findings: Findings, by: int, space: Space) -> Section:
    run, (keys, figures) = findings.run, findings.slice_frames(by)
    title, names = f"By {name_of(', '.join(run.by[by]))}", [metric.name for metric in run.metrics]
    main = headline(list(filter(run.slices[by].allows, run.metrics)) or run.metrics)
    most, remarks = max(space.slices // len(run.by), 10), []
    if len(keys) > most:
        remarks.append(
            f"The worst {most:,} of {len(keys):,} slices by {main.name}. JSON and slices.parquet have them all."
        )
        goodness = -pl.col(main.name) if main.better is Better.LOWER else pl.col(main.name)
        order = figures.select(pl.arg_sort_by(goodness, -pl.col("rows"), nulls_last=True, maintain_order=True))
        keys, figures = (frame[order.to_series().head(most)] for frame in (keys, figures))
    slices = [", ".join(map(name_of, row)) for row in keys.rows()]
    sizes = [("rows", list(map(shown, figures["rows"])))]
    if (figures["labelled_share"] < 1).any():
        sizes.append(("labelled", list(map(percent, figures["labelled_share"]))))
    if len(slices) <= _FEW_SLICES and not run.ci_level:
        rows = [[name, *cells] for name, cells in sizes] + [[name, *map(shown, figures[name])] for name in names]
        return Section(title, ["metric", *slices], rows, topic=Topic.SLICES)

    columns = [("slice", slices), *sizes, (main.name, list(map(shown, figures[main.name])))]
    if run.ci_level:
        ends = figures[f"{main.name}_lower", f"{main.name}_upper"].rows()
        columns.append(("interval", [shown(None if lower is None else [lower, upper]) for lower, upper in ends]))
    others = [name for name in dict.fromkeys([*_SLICE_METRICS, *names]) if name in names and name != main.name]
    spare_columns = (32 if space.wide else 5) - len(columns)
    columns += [(name, list(map(shown, figures[name]))) for name in others[:spare_columns]]
    if len(others) > spare_columns and not remarks:
        remarks.append("JSON and CSV have the slices' other metrics.")
    return Section.of(title, columns, remarks=remarks, topic=Topic.SLICES)


def _confusions(pairs: pl.DataFrame, most: int) -> Section:
    rows = [[name_of(missed), name_of(wrong), amount(count)] for missed, wrong, count in pairs.head(most).rows()]
    remarks = [f"The first {len(rows):,} of {len(pairs):,} pairs."] if len(rows) < len(pairs) else []
    header = ["missed", "predicted instead", "rows"]
    return Section("Confusions", header, rows, text_columns=(0, 1), remarks=remarks, topic=Topic.CONFUSIONS)


def _confusion_matrix(findings: Findings, cells: pl.DataFrame, space: Space) -> Section:
    if len(findings.run.labels) <= (_FEW_CLASSES_WHEN_WIDE if space.wide else _FEW_CLASSES):
        names, matrix = list(map(name_of, findings.run.labels.spelt_out())), dense(findings.run, cells)
        rows = [[name, *map(amount, counts)] for name, counts in zip(names, matrix.tolist())]
        return Section("Confusion matrix", ["true", *names], rows, remarks=["Each column is a predicted class."])
    mistakes = cells.filter(pl.col("true") != pl.col("predicted")).sort("rows", descending=True, maintain_order=True)
    rows = [[name_of(true), name_of(wrong), amount(count)] for true, wrong, count in mistakes.head(_MISTAKES).rows()]
    remarks = [f"The {len(rows):,} commonest mistakes. JSON and CSV have every cell."]
    return Section("Confusion matrix", ["true", "predicted", "rows"], rows, text_columns=(0, 1), remarks=remarks)


def _change_columns(entries: Sequence[dict[str, Any]], level: float | None) -> list[tuple[str, list[str]]]:
    columns = [
        ("baseline", [shown(entry["baseline"]) for entry in entries]),
        ("candidate", [shown(entry["candidate"]) for entry in entries]),
        ("change", [shown(entry["delta"], signed=True) for entry in entries]),
    ]
    if level is not None:
        columns.append((_interval_heading(level), [shown(entry["interval"], signed=True) for entry in entries]))
        columns.append(("verdict", [entry["verdict"] for entry in entries]))
    return columns


def _comparison(differences: Differences) -> Iterator[Section]:
    metrics, level = differences.metrics, differences.level
    columns = [("metric", list(metrics)), *_change_columns(list(metrics.values()), level)]
    yield Section.of("Metrics", columns, texts=["verdict"], topic=Topic.METRICS)
    if labels := differences.labels:
        columns = [
            ("label", [name_of(each["label"]) for each in labels]),
            ("support", [amount(each["support"]) for each in labels]),
            *_change_columns(labels, level=None),
        ]
        if "errors_delta" in labels[0]:
            columns.append(("errors", [amount(each["errors_delta"], signed=True) for each in labels]))
        remark = f"These account for {sum(each['share'] for each in labels):.0%} of the movement in all labels."
        yield Section.of(f"Labels that changed most, by {labels[0]['metric']}", columns, remarks=[remark])
    if slices := differences.slices:
        columns = [("slice", [name_of(each["by"]) for each in slices]), *_change_columns(slices, level)]
        remarks = ["The intervals hold for all the slices together."] if level else []
        yield Section.of(
            f"Slices that changed most, by {slices[0]['metric']}", columns, texts=["verdict"], remarks=remarks
        )
