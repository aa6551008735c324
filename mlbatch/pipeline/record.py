"""Writes down a counted job as a run: how it was made, its conventions, its audit, and what the user should be told."""

from typing import Any

import polars as pl

from mlbatch.analysis.run import Run
from mlbatch.decode.reading import Layout, Reading, Role
from mlbatch.errors import DataError, UsageError, counted, listed
from mlbatch.pipeline.counts import Counts
from mlbatch.pipeline.plan import Job, digest, scale_of
from mlbatch.settings import Check, Settings
from mlbatch.stats.decisions import ByLabel
from mlbatch.stats.statistics import FOR_CHECKS
from mlbatch.version import __version__

_AUDITED = ("missing_pred", "missing_truth", "duplicate_ids", "null_ids", "null_rows", "null_truth")


def record_run(job: Job, settings: Settings, counts: Counts, accepted: list[Check], seconds: float) -> Run:
    recipe, fixed = job.plan.recipe, job.plan.codebook.fixed_labels
    labels = counts.statistics["labels"]["label"].sort() if fixed is None else fixed
    audit: dict[str, Any] = {name: counts.audit.counts[name] for name in _AUDITED}
    audit |= {"skipped_columns": job.inference.skipped_columns, "accepted": [str(check) for check in accepted]}
    notes = _notes(job, settings, counts)
    for option, given in (("thresholds", recipe.rule and recipe.rule.thresholds), ("propensities", recipe.gains)):
        if given and given.values:
            audit[f"labels_without_{option}"] = lacking = _labels_lacking(labels, given, option)
            if lacking:
                notes.append(f"--{option} lacks {counted(lacking, 'label')}, which took the default.")
    if audit.get("labels_without_thresholds") and settings.raw_scores and settings.threshold is None:
        raise UsageError("--thresholds lacks some labels, and --raw-scores has no default for them. Give --threshold.")
    statistics = {name: frame for name, frame in counts.statistics.items() if name not in FOR_CHECKS}
    run = Run(
        statistics=statistics | {"labels": labels.alias("label").to_frame()},
        metrics=[metric.name for metric in job.metrics],
        holds=sorted(job.holds),
        conventions=_conventions(job, settings),
        top_depth=recipe.top_depth,
        by=[list(cross) for cross in job.inference.by],
        slice_kinds=job.inference.slice_kinds,
        declared_order=settings.vocabulary is not None,
        declared_labels=fixed is not None,
        ci_level=settings.ci_level if settings.ci else None,
        ci_unit=settings.ci_unit,
        per_label=settings.per_label,
        confusions=settings.confusions,
        audit=audit,
        facts=_facts(job, settings, counts) | {"seconds": round(seconds, 3), "version": __version__},
        notes=notes,
    )
    # One table of labels may serve many runs, as long as each takes only the rows that it has predictions for.
    shares_labels = settings.missing_pred == "skip" or (settings.where and settings.missing_pred == "error")
    counted_tables = job.tables[:1] if shares_labels else job.tables
    run.sources.extend(
        dict.fromkeys(file.identity for table in counted_tables for file in table.files if file.location)
    )
    return run


def _facts(job: Job, settings: Settings, counts: Counts) -> dict[str, Any]:
    files = [file for table in job.tables for file in table.files]
    reused = sum(file.name in counts.reused for file in files)
    columns = {}
    for side in job.plan.sides:
        for reading in side.readings:
            columns[str(reading.role)] = _columns_of(reading, settings)
            if reading.partner:
                columns["relevance" if reading.role is Role.TRUTH else "score_labels"] = reading.partner
    if ids := job.plan.sides[0].ids:
        columns["id"] = ",".join(ids)
    return {
        "name": settings.name,
        "inputs": [table.name for table in job.tables],
        "columns": columns,
        "where": list(settings.where),
        "files_read": sum(file.location is not None for file in files) - reused,
        "files_reused": reused,
        "files_skipped": sum(len(table.skipped) for table in job.tables),
    }


def _columns_of(reading: Reading, settings: Settings) -> str:
    return ",".join(getattr(settings, reading.role)) if reading.layout is Layout.WIDE else reading.columns[0]


def _conventions(job: Job, settings: Settings) -> dict[str, Any]:
    rule, gains = job.plan.recipe.rule, job.plan.recipe.gains
    thresholds = rule.thresholds if rule else None
    zero_rules = {"zero_division": settings.zero_division, "both_empty": settings.both_empty or settings.zero_division}
    return {name: value if value == "skip" else int(value) for name, value in zero_rules.items()} | {
        "threshold": thresholds.default if thresholds else None,
        "thresholds": _short_digest(thresholds),
        "strict_threshold": bool(thresholds and settings.strict_threshold),
        "scale": str(scale_of(settings)) if thresholds else None,
        "top_k": rule.top_k if rule else None,
        "propensities": _short_digest(gains),
        "ignore_label": sorted(set(settings.ignore_label)),
        "weight": settings.weight,
        **vars(job.plan.policies),
    }


def _short_digest(given: ByLabel | None) -> str | None:
    if given is None or not given.values:
        return None
    # Twelve digits, since the last bit of a propensity's logarithm may differ between platforms.
    return digest([(label, f"{value:.12g}") for label, value in sorted(given.values.items())])[:16]


def _labels_lacking(labels: pl.Series, given: ByLabel, option: str) -> int:
    lacking = int((~labels.cast(pl.String).is_in(list(given.values))).sum())
    if lacking == len(labels) > 0:
        raise DataError(
            f"--{option} has {listed(given.values, 3)}, but none of the data's labels: {listed(labels.head(3))}, ..."
        )
    return lacking


def _notes(job: Job, settings: Settings, counts: Counts) -> list[str]:
    notes = [note for table in job.tables for note in table.description.notes]
    notes += [
        f"Not read, being of another format: {listed(table.skipped, 5)}." for table in job.tables if table.skipped
    ]
    if settings.logits and job.plan.recipe.rule and not counts.audit.counts["scores_outside_unit"]:
        notes.append("--logits is set, but every score lies between 0 and 1. If they are probabilities, leave it out.")
    return notes
