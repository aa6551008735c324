"""The formats for programs: JSON, CSV and Prometheus. They hold every figure, at full precision."""

import csv
import io
import json
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from mlbatch.analysis.comparison import Differences
from mlbatch.analysis.findings import Findings
from mlbatch.analysis.trend.history import History
from mlbatch.errors import printable
from mlbatch.report import Subject, findings_of

_LINES_AT_ONCE = 5000
_FORMULA_SIGNS = "=+-@"
_FAMILIES = {
    "overall": "mlbatch_metric",
    "gate": "mlbatch_gate_passed",
    "alert": "mlbatch_alert",
    "change": "mlbatch_change",
}
_encode = json.JSONEncoder(allow_nan=False).encode


class Record(NamedTuple):
    scope: str
    key: Any
    name: str
    value: Any
    interval: list[float] | None = None


def _in_blocks(lines: Iterable[Any]) -> Iterator[list[Any]]:
    unread = iter(lines)
    while block := list(islice(unread, _LINES_AT_ONCE)):
        yield block


def as_json(subject: Subject) -> Iterator[str]:
    """A list's entries take one line each, which keeps a million labels quick to write and easy to grep."""
    before = "{\n"
    for key, value in subject.document().items():
        yield f"{before}  {_encode(key)}: "
        if isinstance(value, list | Iterator):
            yield from _json_list(value)
        elif isinstance(value, dict) and value:
            yield "{\n" + ",\n".join(f"    {_encode(name)}: {_encode(each)}" for name, each in value.items()) + "\n  }"
        else:
            yield _encode(value)
        before = ",\n"
    yield "\n}\n"


def _json_list(entries: Iterable[Any]) -> Iterator[str]:
    is_empty = True
    for block in _in_blocks(entries):
        yield ("[\n    " if is_empty else ",\n    ") + ",\n    ".join(map(_encode, block))
        is_empty = False
    yield "[]" if is_empty else "\n  ]"


def _records(subject: Findings | Differences) -> Iterator[Record]:
    if isinstance(subject, Differences):
        for name, entry in subject.metrics.items():
            yield Record("baseline", None, name, entry["baseline"])
            yield Record("candidate", None, name, entry["candidate"])
            yield Record("delta", None, name, entry["delta"], entry["interval"])
    else:
        yield from _result_records(subject)
    for gate in {gate["gate"]: gate for gate in subject.gates}.values():
        yield Record("gate", gate["gate"], "passed", int(gate["passed"]))


def _result_records(findings: Findings) -> Iterator[Record]:
    document = findings.document()
    yield Record("overall", None, "labels", document["labels"])
    with_share = findings.run.conventions.allows_unlabelled
    yield from _group_records("overall", document | {"labelled_share": findings.labelled_share}, with_share=with_share)
    for entry in document["slices"]:
        yield from _group_records("slice", entry, with_share=with_share)
    for row in document["per_label"]:
        for name, value in row.items():
            if name != "label" and not name.endswith(("_lower", "_upper")):
                interval = None if row.get(f"{name}_lower") is None else [row[f"{name}_lower"], row[f"{name}_upper"]]
                yield Record("label", row["label"], name, value, interval)
    for pair in document.get("confusions", ()):
        yield Record("confusion", {"missed": pair["missed"], "predicted": pair["predicted"]}, "rows", pair["rows"])
    for cell in document.get("confusion_matrix", ()):
        yield Record("confusion_matrix", {"true": cell["true"], "predicted": cell["predicted"]}, "rows", cell["rows"])


def _group_records(scope: str, entry: dict[str, Any], *, with_share: bool) -> Iterator[Record]:
    yield Record(scope, entry.get("by"), "rows", entry["rows"])
    for name, value in entry["metrics"].items():
        yield Record(scope, entry.get("by"), name, value, entry["intervals"].get(name))
    if with_share:
        yield Record(scope, entry.get("by"), "labelled_share", entry["labelled_share"])


def _trend_records(history: History) -> Iterator[Record]:
    for scope, entries in (("period", history.entries(history.periods)), ("slice", history.slice_entries())):
        for entry in entries:
            key = _period_key("period", entry["period"], entry.get("by", {}))
            yield from _group_records(scope, entry | {"by": key}, with_share=True)
    for change in history.changes:
        key = _period_key("since", change["since"], change["by"])
        yield Record("change", key, change["metric"], change["delta"], change["interval"])
    yield from _alert_records(history)


def _latest_records(history: History) -> Iterator[Record]:
    """A gauge has only a present value. For a change, that is how far the metric now is from where it was before."""
    yield from _group_records("overall", next(history.entries(history.periods.tail(1))), with_share=True)
    for entry in history.slice_entries(only_latest=True):
        yield from _group_records("slice", entry, with_share=True)
    for change in history.standing:
        yield Record("change", change.line.by or None, change.metric.name, change.shift.present - change.shift.before)
    yield from _alert_records(history)


def _alert_records(history: History) -> Iterator[Record]:
    return (Record("alert", None, alert["metric"], int(not alert["passed"])) for alert in history.alerts)


def _period_key(name: str, period: str, by: dict[str, Any]) -> str:
    return ",".join(filter(None, (f"{name}={period}", _key_text(by))))


def _key_text(key: Any) -> str:
    if not isinstance(key, dict):
        return "" if key is None else str(key)

    def part(value: Any) -> str:  # Quoted where it would be taken for a null or for two parts.
        is_plain = isinstance(value, str) and value != "null" and not set(value) & set(',"')
        return value if is_plain else json.dumps(value, ensure_ascii=False)

    return ",".join(f"{name}={part(value)}" for name, value in key.items())


def as_csv(subject: Subject) -> Iterator[str]:
    yield "scope,key,metric,value,lower,upper\n"
    for block in _in_blocks(_trend_records(subject) if isinstance(subject, History) else _records(subject)):
        buffer = io.StringIO()
        csv.writer(buffer, lineterminator="\n").writerows(
            [scope, _as_text_cell(_key_text(key)), name, value, *(interval or (None, None))]
            for scope, key, name, value, interval in block
        )
        yield buffer.getvalue()


def _as_text_cell(text: str) -> str:
    """A spreadsheet would run a formula, even after a semicolon where that is its delimiter."""
    text = printable(text)
    if text.lstrip().startswith(tuple(_FORMULA_SIGNS)):
        text = f"'{text}"
    if ";" in text:
        for sign in _FORMULA_SIGNS:
            text = text.replace(f";{sign}", f";'{sign}")
    return text


def as_prometheus(subject: Subject) -> str:
    """The `name` label keeps two jobs on one host from writing the same series."""
    families: dict[str, list[str]] = {}
    job = findings_of(subject).run.provenance.get("name")
    records = _latest_records(subject) if isinstance(subject, History) else _records(subject)
    for scope, key, name, value, interval in records:
        family = _FAMILIES.get(scope, f"mlbatch_{scope}_metric")
        labels = {} if scope == "gate" else {"metric": name}
        labels |= {} if key is None else {"slice" if scope == "change" else scope: _key_text(key)}
        labels |= {"name": job} if job else {}
        text = ",".join(f'{label}="{_quoted(content)}"' for label, content in labels.items())
        for suffix, number in (("", value), *zip(("_lower", "_upper"), interval or ())):
            families.setdefault(family + suffix, []).append(
                f"{family}{suffix}{{{text}}} {'NaN' if number is None else number}"
            )
    return "".join(f"# TYPE {family} gauge\n" + "\n".join(lines) + "\n" for family, lines in families.items())


def _quoted(text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return "".join(char if char.isprintable() else "\\" + printable(char) for char in escaped)
