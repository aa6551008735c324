"""One pure renderer for each output format. It gives a text, or the blocks of one that can be long."""

from collections.abc import Iterator
from importlib import import_module

from mlbatch.analysis.comparison import Differences
from mlbatch.analysis.findings import Findings
from mlbatch.analysis.trend.history import History
from mlbatch.errors import UsageError
from mlbatch.settings import OUTPUT_FORMATS

Subject = Findings | Differences | History
# Imported on demand: a run that prints JSON should not wait for Rich or Matplotlib.
_RENDERERS = {
    "table": ("terminal", "render"),
    "markdown": ("markdown", "render"),
    "json": ("records", "as_json"),
    "csv": ("records", "as_csv"),
    "prometheus": ("records", "as_prometheus"),
    "html": ("page", "render"),
    "notebook": ("page", "render_fragment"),
}


def findings_of(subject: Subject) -> Findings:
    """The one run that a report is chiefly about."""
    if isinstance(subject, Differences):
        return subject.candidate
    return subject.overall if isinstance(subject, History) else subject


def render(subject: Subject, format: str) -> Iterator[str]:
    if format not in _RENDERERS:
        raise UsageError(f"Unknown format {format!r}. Choose {', '.join(OUTPUT_FORMATS)}.")
    module, function = _RENDERERS[format]
    text = getattr(import_module(f"mlbatch.report.{module}"), function)(subject)
    return iter([text] if isinstance(text, str) else text)
