"""One HTML file that works offline and holds aggregates only."""

from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader

from mlbatch.analysis.findings import Findings
from mlbatch.analysis.trend.history import History
from mlbatch.report import Subject
from mlbatch.report.method import method_of
from mlbatch.report.section import Section, Space, Topic
from mlbatch.report.sections import sections_of, summary
from mlbatch.report.wording import name_of


@cache
def _templates() -> Environment:
    return Environment(loader=PackageLoader("mlbatch.report"), autoescape=True, trim_blocks=True, lstrip_blocks=True)


def render(subject: Subject) -> str:
    from mlbatch.report import plots  # A notebook's tables need not wait for Matplotlib.

    parts: list[Any] = [*sections_of(subject, Space(labels=2000, slices=500, wide=True))]
    after_metrics = 1 + [part.topic for part in parts].index(Topic.METRICS)
    if isinstance(subject, Findings):
        before_confusions = len(parts) - 1 if parts[-1].topic is Topic.CONFUSIONS else len(parts)
        parts.insert(before_confusions, plots.precision_recall(subject))
        parts.insert(after_metrics, plots.score_against_support(subject))
        conventions = subject.run.conventions.to_dict() | {"ci_unit": subject.run.ci_unit}
        parts += [
            _listing("Audit", subject.audit),
            _listing("Conventions", conventions),
            _listing("Run", subject.run.provenance),
        ]
        title = "Evaluation"
    elif isinstance(subject, History):
        parts = [*parts[: after_metrics - 1], *plots.trends(subject), *parts[after_metrics - 1 :]]
        title = "Trend"
    else:
        parts.insert(after_metrics, plots.changes(subject))
        title = "Candidate against baseline"
    notes = [name_of(note) if len(note) < 100 else note[:2000] for note in subject.notes]
    page = _templates().get_template("report.html")
    return page.render(
        title=title,
        summary=summary(subject),
        method=method_of(subject),
        failed=not subject.passed,
        notes=notes,
        parts=[part for part in parts if part],
    )


def render_fragment(subject: Subject) -> str:
    sections = sections_of(subject, Space(labels=30, slices=30, wide=False))
    return (
        _templates()
        .get_template("fragment.html")
        .render(summary=summary(subject), method=method_of(subject), sections=sections)
    )


def _listing(title: str, entries: dict[str, Any]) -> Section:
    def text(value: Any) -> str:
        if isinstance(value, list):
            return ", ".join(map(text, value[:20])) + (", …" if len(value) > 20 else "")
        return f"{value:,}" if type(value) is int else name_of(value)

    rows = [
        [name.replace("_", " "), text(value)]
        for name, value in entries.items()
        if value not in (None, [], {}) and name not in ("no_interval", "baseline_conventions")
    ]
    return Section(title, [], rows, (0, 1), topic=Topic.LISTING)
