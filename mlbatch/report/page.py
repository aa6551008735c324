"""One HTML file that works offline and holds aggregates only."""

from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader

from mlbatch.analysis.findings import Findings
from mlbatch.report import Subject
from mlbatch.report.method import method_of
from mlbatch.report.sections import Room, Section, name_of, sections_of, summary


@cache
def _templates() -> Environment:
    return Environment(loader=PackageLoader("mlbatch.report"), autoescape=True, trim_blocks=True, lstrip_blocks=True)


def render(subject: Subject) -> str:
    from mlbatch.report import plots  # A notebook's tables need not wait for Matplotlib.

    parts: list[Any] = [*sections_of(subject, Room(labels=2000, slices=500, wide=True))]
    after_metrics = 1 + [part.kind for part in parts].index("metrics")
    if isinstance(subject, Findings):
        parts.insert(len(parts) - (parts[-1].kind == "confusions"), plots.precision_recall(subject))
        parts.insert(after_metrics, plots.score_against_support(subject))
        conventions = subject.run.conventions | {"ci_unit": subject.run.ci_unit}
        parts += [_facts("Audit", subject.audit), _facts("Conventions", conventions), _facts("Run", subject.run.facts)]
        title, failed = "Evaluation", not subject.passed
    else:
        parts.insert(after_metrics, plots.changes(subject))
        title, failed = "Candidate against baseline", False
    notes = [name_of(note) if len(note) < 100 else note[:2000] for note in subject.notes]
    page = _templates().get_template("report.html")
    return page.render(
        title=title,
        summary=summary(subject),
        method=method_of(subject),
        failed=failed,
        notes=notes,
        parts=[part for part in parts if part],
    )


def render_fragment(subject: Subject) -> str:
    sections = sections_of(subject, Room(labels=30, slices=30, wide=False))
    return (
        _templates()
        .get_template("fragment.html")
        .render(summary=summary(subject), method=method_of(subject), sections=sections)
    )


def _facts(title: str, facts: dict[str, Any]) -> Section:
    def text(value: Any) -> str:
        if isinstance(value, list):
            return ", ".join(map(text, value[:20])) + (", …" if len(value) > 20 else "")
        return f"{value:,}" if type(value) is int else name_of(value)

    rows = [
        [name.replace("_", " "), text(value)]
        for name, value in facts.items()
        if value not in (None, [], {}) and name != "no_interval"
    ]
    return Section(title, [], rows, (0, 1), kind="facts")
