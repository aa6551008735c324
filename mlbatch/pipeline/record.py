"""Writes down a counted job as a run: its conventions, its audit, and what the user should be told."""

from typing import Any

import polars as pl

from mlbatch.analysis.run import Run
from mlbatch.errors import DataError, counted, listed
from mlbatch.pipeline.counts import Counts
from mlbatch.pipeline.plan import Job, digest
from mlbatch.settings import Settings
from mlbatch.sources.table import spelt_as
from mlbatch.stats.decisions import ByLabel
from mlbatch.version import __version__

_AUDITED = ("missing_pred", "missing_truth", "duplicate_ids", "null_ids", "null_rows")


def record_run(job: Job, settings: Settings, counts: Counts, seconds: float) -> Run:
    recipe, fixed = job.plan.recipe, job.plan.codebook.fixed_labels
    labels = counts.statistics["labels"]["label"].sort() if fixed is None else fixed
    audit: dict[str, Any] = {name: counts.audit.counts[name] for name in _AUDITED} | {
        "skipped_columns": job.layout.skipped_columns
    }
    notes = _notes(job, settings, counts)
    for option, given in (("thresholds", recipe.rule and recipe.rule.thresholds), ("propensities", recipe.gains)):
        if given and given.values:
            audit[f"labels_without_{option}"] = lacking = _labels_lacking(labels, given, option)
            notes += [f"--{option} lacks {counted(lacking, 'label')}, which took the default."] * bool(lacking)
    files = [file for table in job.tables for file in table.files]
    reused = sum(file.name in counts.reused for file in files)
    run = Run(
        counts.statistics | {"labels": labels.alias("label").to_frame()},
        [metric.name for metric in job.metrics],
        sorted(job.holds),
        _conventions(job, settings),
        recipe.top_depth,
        [list(cross) for cross in job.layout.by],
        job.layout.slice_kinds,
        settings.vocabulary is not None,
        settings.ci_level if settings.ci else None,
        settings.ci_unit,
        settings.per_label,
        settings.confusions,
        audit,
        facts={
            "files_read": sum(file.location is not None for file in files) - reused,
            "files_reused": reused,
            "files_skipped": sum(len(table.skipped) for table in job.tables),
            "seconds": round(seconds, 3),
            "version": __version__,
        },
        notes=notes,
    )
    # One table of labels may serve many runs, as long as each takes only the rows that it has predictions for.
    shares_labels = settings.missing_pred == "skip" or (settings.where and settings.missing_pred == "error")
    counted_tables = job.tables[:1] if shares_labels else job.tables
    run.sources.extend(
        dict.fromkeys(file.identity for table in counted_tables for file in table.files if file.location)
    )
    return run


def _conventions(job: Job, settings: Settings) -> dict[str, Any]:
    rule, gains = job.plan.recipe.rule, job.plan.recipe.gains
    thresholds = rule.thresholds if rule else None
    zero_rules = {"zero_division": settings.zero_division, "both_empty": settings.both_empty or settings.zero_division}
    return {name: value if value == "skip" else int(value) for name, value in zero_rules.items()} | {
        "threshold": thresholds.default if thresholds else None,
        "thresholds": _short_digest(thresholds),
        "strict_threshold": bool(thresholds and settings.strict_threshold),
        "scale": None
        if thresholds is None
        else "logits"
        if settings.logits
        else "raw"
        if settings.raw_scores
        else "probabilities",
        "top_k": rule.top_k if rule else None,
        "propensities": _short_digest(gains),
        "ignore_label": sorted(set(settings.ignore_label)),
        "weight": settings.weight,
        **vars(job.plan.policies),
    }


def _short_digest(given: ByLabel | None) -> str | None:
    # Twelve digits, since the last bit of a propensity's logarithm may differ between platforms.
    return (
        digest([(label, f"{value:.12g}") for label, value in sorted(given.values.items())])[:16]
        if given and given.values
        else None
    )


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
    if len(job.tables) == 1 and not job.plan.keyed and (name := spelt_as("id", job.tables[0].columns)):
        notes.append(f"Each row counts as a sample; give --id {name} to check that column for repeats.")
    if settings.logits and job.plan.recipe.rule and not counts.audit.counts["scores_outside_unit"]:
        notes.append("--logits is set, but every score lies between 0 and 1. If they are probabilities, leave it out.")
    return notes
