"""All of a run but its frames, as JSON."""

from dataclasses import asdict
from typing import Any

import polars as pl

from mlbatch.metrics.lookup import find_metric
from mlbatch.runs.conventions import Conventions
from mlbatch.runs.label_set import LabelSet
from mlbatch.runs.run import Run, Slices
from mlbatch.runs.stored_metrics import description_of, stored_metric
from mlbatch.stats.gaps import NO_GAPS
from mlbatch.stats.schema import Frames, Schema
from mlbatch.stats.statistic import Declaration

RUN_FORMAT = 3
Manifest = dict[str, Any]
_PLAIN_FIELDS = (
    *("has_predictions", "declared_order", "declared_labels", "ci_level", "ci_unit", "per_label", "confusions"),
    *("audit", "sources", "provenance", "gates", "notes"),
)


def described(run: Run) -> Manifest:
    return {
        "format_version": RUN_FORMAT,
        "metrics": [metric.name if metric.origin is None else description_of(metric) for metric in run.metrics],
        "declarations": {name: asdict(declaration) for name, declaration in run.declarations.items()},
        "conventions": run.conventions.to_dict(),
        **{name: getattr(run, name) for name in _PLAIN_FIELDS},
    }


def run_from(manifest: Manifest, *, statistics: Frames, labels: LabelSet, slices: tuple[Slices, ...]) -> Run:
    return Run(
        statistics=statistics,
        labels=labels,
        slices=slices,
        metrics=[find_metric(each) if isinstance(each, str) else stored_metric(each) for each in manifest["metrics"]],
        declarations={name: _declaration(stored) for name, stored in manifest["declarations"].items()},
        conventions=Conventions.from_dict(manifest["conventions"]),
        **{name: manifest[name] for name in _PLAIN_FIELDS},
    )


def implied_gaps(manifest: Manifest) -> pl.DataFrame | None:
    """For slices that were saved without theirs: there are none if the whole run has none."""
    has_gaps = any(manifest["audit"][kind] for kind in ("missing_pred", "missing_truth", "null_rows"))
    return None if has_gaps else NO_GAPS


def _declaration(stored: dict[str, Any]) -> Declaration:
    schema: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value for name, value in stored["schema"].items()
    }
    return Declaration(Schema(**schema), depth=stored["depth"], version=stored["version"])
