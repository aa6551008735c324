"""Writes down a counted job as a run: how it was made, its conventions, its audit, and what the user should be told."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from mlbatch.decode.audit_keys import AuditKey
from mlbatch.decode.codes import Codebook
from mlbatch.decode.reading import Layout, Reading, Role
from mlbatch.errors import DataError, UsageError, counted, listed
from mlbatch.pipeline.cache import digest
from mlbatch.pipeline.checking import improbable_scores
from mlbatch.pipeline.partial import Partial
from mlbatch.pipeline.plan import Job
from mlbatch.prepare.decisions import ByLabel
from mlbatch.runs.conventions import Conventions
from mlbatch.runs.label_set import LabelSet
from mlbatch.runs.run import Run, Slices
from mlbatch.settings import Check, Outside, Policy, Settings, Unparsable
from mlbatch.stats.curves.statistic import CurvePoints
from mlbatch.stats.label_counts import LabelCounts
from mlbatch.stats.schema import Frames
from mlbatch.stats.seen_labels import SeenLabels
from mlbatch.stats.statistic import Input
from mlbatch.version import __version__

_AUDITED = (
    *(AuditKey.MISSING_PRED, AuditKey.MISSING_TRUTH, AuditKey.DUPLICATE_IDS),
    *(AuditKey.NULL_IDS, AuditKey.NULL_ROWS, AuditKey.NULL_TRUTH),
)


def record_run(
    job: Job, partial: Partial, *, statistics: Frames, slices: Sequence[Slices], accepted: list[Check]
) -> Run:
    settings, codebook = job.settings, job.plan.codebook
    labels = _labels(codebook, statistics)
    lacking = _labels_lacking(job, labels)
    saved = [each for each in (*job.plan.recipe.whole, CurvePoints()) if each.is_saved and each.name in statistics]
    audit: dict[str, Any] = {key.value: partial.audit.counts[key] for key in (*_AUDITED, *_audited_by_policy(settings))}
    audit |= {"skipped_columns": job.inference.skipped_columns, "accepted": [str(check) for check in accepted]}
    run = Run(
        statistics={each.name: statistics[each.name] for each in saved},
        declarations={each.name: each.declaration for each in saved},
        slices=tuple(slices),
        labels=labels,
        metrics=job.choice.metrics,
        conventions=conventions_of(job),
        has_predictions=job.has_predictions,
        declared_order=settings.vocabulary is not None,
        declared_labels=codebook.vocabulary is not None,
        ci_level=settings.ci_level if settings.has_buckets else None,
        unbucketed=job.plan.recipe.unbucketed,
        ci_unit=settings.ci_unit,
        per_label=settings.per_label,
        confusions=settings.confusions,
        audit=audit | {f"labels_without_{option}": count for option, count in lacking.items()},
        provenance=_provenance(job, partial),
        notes=_notes(job, partial, lacking),
    )
    run.sources.extend(_sources(job))
    return _without_probabilities(run, job) if improbable_scores(statistics) else run


def _audited_by_policy(settings: Settings) -> Iterator[AuditKey]:
    if settings.unparsable is not Unparsable.ERROR:
        yield from (AuditKey.UNPARSABLE_ROWS, AuditKey.PARSED_ROWS)
    if settings.outside_vocabulary is not Outside.ERROR:
        yield from (AuditKey.OUTSIDE_LABELS, AuditKey.PREDICTED_LABELS)


def _labels(codebook: Codebook, statistics: Frames) -> LabelSet:
    if codebook.vocabulary is None:
        seen = [statistics[each.name]["label"] for each in (LabelCounts(), SeenLabels()) if each.name in statistics]
        return LabelSet.of(pl.concat(seen).unique().sort())
    if codebook.labels_are_codes:
        return LabelSet(codebook.code_limit)
    assert codebook.fixed_labels is not None
    return LabelSet.of(codebook.fixed_labels)


def _sources(job: Job) -> list[str]:
    """One table of labels may serve many runs, as long as each takes only the rows that it has predictions for."""
    missing_pred = job.settings.missing_pred
    shares_labels = missing_pred is Policy.SKIP or (job.settings.where and missing_pred is Policy.ERROR)
    tables = job.tables[:1] if shares_labels else job.tables
    return list(dict.fromkeys(file.identity for table in tables for file in table.files if file.location))


def _without_probabilities(run: Run, job: Job) -> Run:
    void = [each.name for each in job.plan.recipe.whole if Input.PROBABILITIES in each.inputs]
    rest = run.without_statistics(void)
    names = [metric.name for metric in run.metrics if not rest.allows(metric)]
    note = f"Left out {listed(names)}, since some scores lie outside 0 and 1. For logits give --logits."
    return replace(rest, notes=[*run.notes, note])


def _provenance(job: Job, partial: Partial) -> dict[str, Any]:
    settings, files = job.settings, [file for table in job.tables for file in table.files]
    reused = len([file for file in files if file.name in partial.reused])
    columns = {}
    for side in job.plan.sides:
        for reading in side.readings:
            columns[str(reading.role)] = _columns_of(reading, settings)
            if reading.partner:
                columns["relevance" if reading.role is Role.TRUTH else "score_labels"] = reading.partner
    if ids := job.plan.sides[0].ids:
        columns["id"] = ",".join(ids)
    if settings.time:
        columns["time"] = settings.time
    return {
        "name": settings.name,
        "inputs": [table.name for table in job.tables],
        "columns": columns,
        "where": list(settings.where),
        "files_read": len([file for file in files if file.location]) - reused,
        "files_reused": reused,
        "files_skipped": sum(len(table.skipped) for table in job.tables),
        "seconds": 0.0,
        "version": __version__,
    }


def _columns_of(reading: Reading, settings: Settings) -> str:
    given = {Role.TRUTH: settings.truth, Role.PRED: settings.pred, Role.SCORE: settings.score}
    return ",".join(given[reading.role]) if reading.layout is Layout.WIDE else reading.columns[0]


def conventions_of(job: Job) -> Conventions:
    preparation = job.plan.recipe.preparation
    decision, respelling = preparation.decision, job.plan.codebook.respelling
    thresholds = decision.thresholds if decision else None
    return replace(
        Conventions.known_from(job.settings),
        threshold=thresholds.default if thresholds else None,
        thresholds=_short_digest(thresholds),
        strict_threshold=bool(thresholds and job.settings.strict_threshold),
        scale=str(preparation.scale) if thresholds or Input.PROBABILITIES in job.choice.inputs else None,
        top_k=decision.top_k if decision else None,
        label_map=digest(respelling.mapping)[:16] if respelling and job.settings.label_map is not None else None,
        propensities=_short_digest(preparation.inverse_propensities),
    )


def _short_digest(given: ByLabel | None) -> str | None:
    if given is None or not given.numbers:
        return None
    # Twelve digits, since the last bit of a propensity's logarithm may differ between platforms.
    return digest([(label, f"{value:.12g}") for label, value in sorted(given.numbers.items())])[:16]


def _labels_lacking(job: Job, labels: LabelSet) -> dict[str, int]:
    """For each option that gives a number for each label, how many of the run's it lacks."""
    preparation, settings = job.plan.recipe.preparation, job.settings
    options = {
        "thresholds": preparation.decision.thresholds if preparation.decision else None,
        "propensities": preparation.inverse_propensities,
    }
    lacking = {}
    for option, given in options.items():
        if given is None or not given.numbers:
            continue
        known = pl.Series(list(given.numbers), dtype=pl.String).implode()
        lacking[option] = sum(int((~block.cast(pl.String).is_in(known)).sum()) for block in labels.blocks())
        if lacking[option] == len(labels) > 0:
            raise DataError(
                f"--{option} has {listed(given.numbers, 3)}, but none of the data's labels: "
                f"{listed(labels.between(0, 3))}, ..."
            )
    if lacking.get("thresholds") and settings.raw_scores and settings.threshold is None:
        raise UsageError("--thresholds lacks some labels, and --raw-scores has no default for them. Give --threshold.")
    return lacking


def _notes(job: Job, partial: Partial, lacking: dict[str, int]) -> list[str]:
    notes = [note for table in job.tables for note in table.description.notes]
    notes += [
        f"Not read, being of another format: {listed(table.skipped, 5)}." for table in job.tables if table.skipped
    ]
    if made_up := partial.audit.examples.get(AuditKey.OUTSIDE_LABELS):
        notes.append(f"Some predicted labels are outside the vocabulary, such as {listed(made_up)}.")
    takes_logits = job.settings.logits and any(side.scale for side in job.plan.sides)
    if takes_logits and not partial.audit.counts[AuditKey.SCORES_OUTSIDE_UNIT]:
        notes.append("--logits is set, but every score lies between 0 and 1. If they are probabilities, leave it out.")
    return notes + [
        f"--{option} lacks {counted(count, 'label')}, which took the default."
        for option, count in lacking.items()
        if count
    ]
