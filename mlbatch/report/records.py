"""The formats for programs: JSON, CSV and Prometheus. They hold every figure, at full precision."""

import csv
import io
import json
from collections.abc import Iterator
from typing import Any

from mlbatch.analysis.comparison import Differences
from mlbatch.analysis.findings import Findings
from mlbatch.errors import printable
from mlbatch.report import Subject

Record = tuple[str, Any, str, Any, list[float] | None]  # Scope, key, name, value, interval.


def as_json(subject: Subject) -> str:
    """A list's entries take one line each, which keeps a million labels quick to write and easy to grep."""

    def text(value: Any) -> str:
        if isinstance(value, list) and value:
            return "[\n    " + ",\n    ".join(map(encode, value)) + "\n  ]"
        if isinstance(value, dict) and value:
            return "{\n" + ",\n".join(f"    {encode(key)}: {encode(each)}" for key, each in value.items()) + "\n  }"
        return encode(value)

    encode = json.JSONEncoder(allow_nan=False).encode
    return "{\n" + ",\n".join(f"  {encode(key)}: {text(value)}" for key, value in subject.to_dict().items()) + "\n}\n"


def _records(subject: Subject) -> Iterator[Record]:
    if isinstance(subject, Differences):
        for name, entry in subject.metrics.items():
            yield from (
                (part, None, name, entry[part], entry["interval"] if part == "delta" else None)
                for part in ("baseline", "candidate", "delta")
            )
    else:
        yield from _result_records(subject)


def _result_records(findings: Findings) -> Iterator[Record]:
    document = findings.to_dict()
    yield "overall", None, "labels", document["labels"], None
    for scope, entry in (("overall", document), *(("slice", entry) for entry in document["slices"])):
        yield scope, entry.get("by"), "rows", entry["rows"], None
        yield from (
            (scope, entry.get("by"), name, value, entry["intervals"].get(name))
            for name, value in entry["metrics"].items()
        )
    for row in document["per_label"]:
        for name, value in row.items():
            if name != "label" and not name.endswith(("_lower", "_upper")):
                bounds = None if row.get(f"{name}_lower") is None else [row[f"{name}_lower"], row[f"{name}_upper"]]
                yield "label", row["label"], name, value, bounds
    for pair in document.get("confusions", ()):
        yield "confusion", {"missed": pair["missed"], "predicted": pair["predicted"]}, "rows", pair["rows"], None
    for gate in {gate["gate"]: gate for gate in document["gates"]}.values():
        yield "gate", gate["gate"], "passed", int(gate["passed"]), None


def _key_text(key: Any) -> str:
    if not isinstance(key, dict):
        return "" if key is None else str(key)

    def part(value: Any) -> str:  # Quoted where it would be taken for a null or for two parts.
        is_plain = isinstance(value, str) and value != "null" and not set(value) & set(',"')
        return value if is_plain else json.dumps(value, ensure_ascii=False)

    return ",".join(f"{name}={part(value)}" for name, value in key.items())


def as_csv(subject: Subject) -> str:
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(["scope", "key", "metric", "value", "lower", "upper"])
    for scope, key, name, value, interval in _records(subject):
        text = printable(_key_text(key))
        # A spreadsheet would run these as formulas, even after a semicolon where that is its delimiter.
        text = "'" * text.lstrip().startswith(tuple("=+-@")) + text
        for sign in "=+-@" if ";" in text else "":
            text = text.replace(f";{sign}", f";'{sign}")
        writer.writerow([scope, text, name, value, *(interval or (None, None))])
    return buffer.getvalue()


def as_prometheus(subject: Subject) -> str:
    """The `name` label keeps two jobs on one host from writing the same series."""
    families: dict[str, list[str]] = {}
    job = (subject if isinstance(subject, Findings) else subject.candidate).run.facts.get("name")
    for scope, key, name, value, interval in _records(subject):
        family = {"overall": "mlbatch_metric", "gate": "mlbatch_gate_passed"}.get(scope, f"mlbatch_{scope}_metric")
        labels = ({} if scope == "gate" else {"metric": name}) | ({} if key is None else {scope: _key_text(key)})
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
