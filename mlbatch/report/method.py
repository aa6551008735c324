"""How a result was made, in a line or two, so that a skipped row or a threshold is never out of sight."""

from collections.abc import Iterator
from typing import Any

from mlbatch.analysis.comparison import Differences
from mlbatch.analysis.findings import Findings
from mlbatch.analysis.run import Run
from mlbatch.errors import counted
from mlbatch.report.sections import name_of

# What the audit counts, the policy that deals with it, and how to say it.
_AUDITED = (
    ("missing_pred", "missing_pred", "with no prediction"),
    ("missing_truth", "missing_truth", "with no labels"),
    ("null_rows", "nulls", "with a null in place of labels"),
    ("null_ids", "nulls", "with a null id"),
)


def method_of(subject: Findings | Differences) -> list[str]:
    if isinstance(subject, Findings):
        return list(filter(None, (_inputs(subject.run), " ".join(_rules(subject.run)))))
    runs = {"Baseline": subject.baseline.run, "Candidate": subject.candidate.run}
    lines = [" ".join(filter(None, (f"{title}:", _inputs(run), *_rules(run)))) for title, run in runs.items()]
    return [*lines, "Both are averaged over the labels of either."]


def _inputs(run: Run) -> str:
    """A run that an earlier version saved knows none of this."""
    facts, parts = run.facts, []
    if inputs := facts.get("inputs"):
        shown = " and ".join(map(_path, inputs[:2])) + (f" and {len(inputs) - 2:,} more" if len(inputs) > 2 else "")
        parts.append(f"{'Merged from' if facts.get('merged_runs') else 'From'} {shown}")
    if columns := facts.get("columns"):
        parts.append(
            "(" + ", ".join(f"{role.replace('_', ' ')}: {name_of(name)}" for role, name in columns.items()) + ")"
        )
    if where := facts.get("where"):
        parts.append("where " + " and ".join(map(name_of, where[:5])))
    name = f"{name_of(facts['name'])}. " if facts.get("name") else ""
    return (name + " ".join(parts) + ".") if parts else name.strip()


def _path(path: str) -> str:
    """The end of a long path says more than its start."""
    return name_of(path if len(path) < 90 else "…" + path[-89:])


def _rules(run: Run) -> Iterator[str]:
    conventions, audit = run.conventions, run.audit
    if "sets" in run.holds:
        yield f"Predicted: {_decision(conventions)}."
    which = "declared" if run.declared_labels or run.declared_order else "seen"
    ignored = (
        f", without {', '.join(map(name_of, conventions['ignore_label'][:5]))}" if conventions["ignore_label"] else ""
    )
    yield f"Averages are over the {counted(len(run.labels), 'label')} {which}{ignored}."
    for kind, policy, what in _AUDITED:
        if count := audit.get(kind):
            action = "Skipped" if conventions[policy] == "skip" else "Counted as empty"
            yield f"{action}: {counted(count, 'row')} {what}."
    if count := audit.get("duplicate_ids"):
        yield f"Skipped: all but the first row of {counted(count, 'repeated id')}."
    if columns := audit.get("skipped_columns"):
        yield f"Not taken for labels: {', '.join(map(name_of, columns[:5]))}{', …' if len(columns) > 5 else ''}."
    if count := run.facts.get("files_skipped"):
        yield f"Not read: {counted(count, 'file')} of another format."
    if accepted := audit.get("accepted"):
        yield f"Checks overruled: {', '.join(accepted)}."
    if (is_paired := run.facts.get("baseline_paired")) is not None:
        yield f"The baseline is {'on the same rows' if is_paired else 'on other rows, or unpaired'}."


def _decision(conventions: dict[str, Any]) -> str:
    parts = []
    if conventions["top_k"]:
        parts.append(f"each row's top {conventions['top_k']:,}")
    if conventions["threshold"] is not None:
        scores = {"logits": "sigmoid(logit)", "raw": "raw score"}.get(conventions["scale"], "score")
        limit = "each label's threshold" if conventions["thresholds"] else f"{conventions['threshold']:g}"
        parts.append(f"{scores} {'>' if conventions['strict_threshold'] else '>='} {limit}")
    return " with ".join(parts) or "the labels as given"
