"""How a result was made, in a line or two, so that a skipped row or a threshold is never out of sight."""

from collections.abc import Iterator

from mlbatch.analysis.comparison import Differences
from mlbatch.decode.audit_keys import AuditKey
from mlbatch.decode.side import Scale
from mlbatch.errors import counted
from mlbatch.report import Subject
from mlbatch.report.wording import name_of, percent
from mlbatch.runs.conventions import Conventions
from mlbatch.runs.run import Run
from mlbatch.settings import Outside, Policy

_SCORES = {Scale.PROBABILITIES: "score", Scale.LOGITS: "sigmoid(logit)", Scale.RAW: "raw score"}


def method_of(subject: Subject) -> list[str]:
    if not isinstance(subject, Differences):
        return list(filter(None, (_inputs(subject.run), " ".join(_rules(subject.run)))))
    runs = {"Baseline": subject.baseline.run, "Candidate": subject.candidate.run}
    lines = [" ".join(filter(None, (f"{title}:", _inputs(run), *_rules(run)))) for title, run in runs.items()]
    return [*lines, "Both are averaged over the labels of either."]


def _inputs(run: Run) -> str:
    """A run that an earlier version saved knows none of this."""
    provenance, parts = run.provenance, []
    if inputs := provenance.get("inputs"):
        shown = " and ".join(map(_path, inputs[:2])) + (f" and {len(inputs) - 2:,} more" if len(inputs) > 2 else "")
        parts.append(f"{'Merged from' if provenance.get('merged_runs') else 'From'} {shown}")
    if columns := provenance.get("columns"):
        parts.append(
            "(" + ", ".join(f"{role.replace('_', ' ')}: {name_of(name)}" for role, name in columns.items()) + ")"
        )
    if where := provenance.get("where"):
        parts.append("where " + " and ".join(map(name_of, where[:5])))
    name = f"{name_of(provenance['name'])}. " if provenance.get("name") else ""
    return (name + " ".join(parts) + ".") if parts else name.strip()


def _path(path: str) -> str:
    """The end of a long path says more than its start."""
    return name_of(path if len(path) < 90 else "…" + path[-89:])


def _rules(run: Run) -> Iterator[str]:
    conventions, audit = run.conventions, run.audit
    if run.has_predictions:
        yield f"Predicted: {_decision(conventions)}."
    which = "declared" if run.declared_labels or run.declared_order else "seen"
    ignored = f", without {', '.join(map(name_of, conventions.ignore_label[:5]))}" if conventions.ignore_label else ""
    yield f"Averages are over the {counted(len(run.labels), 'label')} {which}{ignored}."
    for key, policy, what in (
        (AuditKey.MISSING_PRED, conventions.missing_pred, "with no prediction"),
        (AuditKey.MISSING_TRUTH, conventions.missing_truth, "with no labels"),
        (AuditKey.NULL_ROWS, conventions.nulls, "with a null in place of labels"),
        (AuditKey.NULL_IDS, conventions.nulls, "with a null id"),
    ):
        if count := audit.get(key):
            yield f"{'Skipped' if policy is Policy.SKIP else 'Counted as empty'}: {counted(count, 'row')} {what}."
    yield from _untidy_answers(run)
    if count := audit.get("duplicate_ids"):
        yield f"Skipped: all but the {conventions.duplicates} row of {counted(count, 'repeated id')}."
    if columns := audit.get("skipped_columns"):
        yield f"Not taken for labels: {', '.join(map(name_of, columns[:5]))}{', …' if len(columns) > 5 else ''}."
    if count := run.provenance.get("files_skipped"):
        yield f"Not read: {counted(count, 'file')} of another format."
    if accepted := audit.get("accepted"):
        yield f"Checks overruled: {', '.join(accepted)}."
    if (is_paired := run.provenance.get("baseline_paired")) is not None:
        yield f"The baseline is {'on the same rows' if is_paired else 'on other rows, or unpaired'}."
    if (stored := run.provenance.get("baseline_conventions")) and run.has_predictions:
        theirs = _decision(Conventions.from_dict(stored))
        if theirs != _decision(conventions):
            yield f"The baseline predicted: {theirs}."


def _untidy_answers(run: Run) -> Iterator[str]:
    conventions, audit = run.conventions, run.audit
    steps = [name_of(conventions.relabel)] if conventions.relabel else []
    if steps := steps + ([f"a map ({conventions.label_map[:6]})"] if conventions.label_map else []):
        yield f"Labels are respelt by {' and then '.join(steps)}."
    if conventions.derive:
        yield f"Derived: {'; '.join(map(name_of, conventions.derive[:5]))}."
    if count := audit.get(AuditKey.UNPARSABLE_ROWS):
        rate = percent(count / (count + audit[AuditKey.PARSED_ROWS]))
        yield f"Counted as empty: {counted(count, 'unparsable prediction')} ({rate})."
    if count := audit.get(AuditKey.OUTSIDE_LABELS):
        fate = "Dropped" if conventions.outside_vocabulary is Outside.DROP else "Counted as wrong"
        rate = percent(count / audit[AuditKey.PREDICTED_LABELS])
        yield f"{fate}: {counted(count, 'predicted label')} outside the vocabulary ({rate})."


def _decision(conventions: Conventions) -> str:
    parts = []
    if conventions.top_k:
        parts.append(f"each row's top {conventions.top_k:,}")
    if conventions.threshold is not None:
        limit = f"{conventions.threshold:g}"
        if conventions.thresholds:  # The digest tells two models' files apart.
            limit = f"each label's threshold (set {conventions.thresholds[:6]})"
        parts.append(
            f"{_SCORES[Scale(str(conventions.scale))]} {'>' if conventions.strict_threshold else '>='} {limit}"
        )
    return " with ".join(parts) or "the labels as given"
