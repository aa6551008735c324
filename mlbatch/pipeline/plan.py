"""Everything that is decided before the rows are counted."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from mlbatch.align.audit import Policies
from mlbatch.decode.codes import Codebook, Names, are_whole
from mlbatch.decode.rows import Side
from mlbatch.errors import UsageError, listed
from mlbatch.infer.columns import USUAL
from mlbatch.infer.sides import Layout, lay_out
from mlbatch.metrics.catalog import CURVE_DEFAULTS, RANKING_DEFAULTS, SET_DEFAULTS, Metric, find_metrics
from mlbatch.metrics.extreme import inverse_propensity
from mlbatch.pipeline.cache import Cache
from mlbatch.pipeline.propensities import read_training_counts
from mlbatch.settings import Settings
from mlbatch.sources.opening import open_table
from mlbatch.sources.small_files import read_thresholds
from mlbatch.sources.table import Table
from mlbatch.sources.where import Condition, parse_where
from mlbatch.stats.counter import Recipe
from mlbatch.stats.decisions import ByLabel, Rule
from mlbatch.stats.groups import Slicing
from mlbatch.stats.score_runs import Family
from mlbatch.storage.locations import Location

_LACKS = {
    "sets": "predicted labels",
    "ranks": "scores or --ranked",
    "top_hits": "scores or --ranked",
    "label_curves": "scores",
    "pooled_curve": "scores",
    "gains": "--propensities and --train-rows",
}


@dataclass(frozen=True)
class Plan:
    """What every task is given. It names no file, and holds no credential."""

    sides: tuple[Side, ...]
    codebook: Codebook
    slice_names: dict[str, Names]
    recipe: Recipe
    policies: Policies
    budget: int = 0  # Bytes for one task's buffers.
    spare_cores: bool = False
    on_cluster: bool = False
    scratch: Location | None = None
    cache: Cache | None = None

    @property
    def keyed(self) -> bool:
        return bool(self.sides[0].ids)

    @property
    def numbered(self) -> bool:
        """Whether rows go to the intervals' buckets by their numbers in the table, having no id or unit."""
        return self.recipe.buckets and not self.keyed and not any(side.unit for side in self.sides)

    @property
    def local_codes(self) -> dict[str, Names]:
        """The codes that must be translated when rows move between processes."""
        labels = {} if self.codebook.is_portable else {"labels": self.codebook.names}
        return labels | {f"by:{key}": names for key, names in self.slice_names.items()} if self.on_cluster else {}

    @property
    def fingerprint(self) -> str:
        """Of all that a file's statistics depend on, other than the file."""
        return digest((self.sides, self.codebook, self.recipe, self.policies))


@dataclass(frozen=True)
class Job:
    tables: list[Table]
    layout: Layout
    plan: Plan
    metrics: list[Metric]
    holds: set[str]


def digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode(errors="backslashreplace")).hexdigest()


def plan_job(
    sources: Sequence[Any], settings: Settings, also: Sequence[Metric] = (), facts: frozenset[str] = frozenset()
) -> Job:
    """`also` are the metrics that gates need, and `facts` what earlier attempts learnt of the data."""
    find_metrics(settings.metric)
    conditions = parse_where(settings.where)
    tables = _open_tables(sources, settings, conditions)
    layout = lay_out(tables, settings, conditions, facts)
    if len(tables) > 1 and not layout.sides[0].ids and any(table.pruned for table in tables):
        tables = _open_tables(sources, settings, [])  # Rows that pair by position must all keep their places.
    ranking_only = bool(tables[0].description.implied.get("ranking"))
    metrics = _choose_metrics(layout, settings, also, ranking_only)
    holds = {need for metric in metrics for need in metric.needed}
    if settings.confusions or (settings.per_label and not ranking_only):
        holds.add("sets")
    recipe = _recipe(layout, settings, metrics, holds)
    roles = _roles_to_read(layout, recipe, holds)
    if layout.codebook.vocabulary is not None or roles >= layout.readings.keys():
        holds.add("all_labels")
    if "pred" in roles and recipe.rule is None:
        holds.add("sets")
    applies_threshold = recipe.rule is not None and recipe.rule.thresholds is not None
    scale = None if settings.raw_scores or not applies_threshold else "logits" if settings.logits else "probabilities"
    sides = tuple(
        replace(side, readings=tuple(r for r in side.readings if r.role in roles), scale=scale) for side in layout.sides
    )
    slice_names = recipe.slicings[0].column_names if recipe.slicings else {}
    policies = Policies(settings.missing_pred, settings.missing_truth, settings.duplicates, settings.nulls)
    return Job(tables, layout, Plan(sides, layout.codebook, slice_names, recipe, policies), metrics, holds)


def _open_tables(sources: Sequence[Any], settings: Settings, conditions: list[Condition]) -> list[Table]:
    named = [*settings.truth, *settings.pred, *settings.score, *settings.id, *settings.by, settings.weight or "id"]
    usual = {
        "id",
        *(name for names in USUAL.values() for name in names),
        *(part for text in named for part in text.replace("=", ",").split(",")),
    }
    if len(sources) == 1:
        settings = replace(settings, pred_columns=settings.pred_columns or settings.truth_columns)
    return [
        open_table(source, is_truth, settings, conditions, usual - {""})
        for source, is_truth in zip(sources, (False, True))
    ]


def _choose_metrics(layout: Layout, settings: Settings, also: Sequence[Metric], ranking_only: bool) -> list[Metric]:
    scores = layout.readings.get("score")
    possible = {"sets", "all_labels"}
    possible |= {"ranks", "top_hits"} if scores or settings.ranked else set()
    possible |= {"label_curves", "pooled_curve"} if scores else set()
    possible |= {"gains"} if settings.propensities is not None else set()
    names = list(settings.metric)
    if not names:
        names += SET_DEFAULTS if not ranking_only or settings.sets_threshold or settings.top_k else ()
        names += RANKING_DEFAULTS if "ranks" in possible else ()
        names += CURVE_DEFAULTS if scores and scores.complete else ()
        names += ("psp@1", "psp@3", "psp@5") if {"gains", "ranks"} <= possible else ()
    metrics = find_metrics([*names, *(metric.name for metric in also)], lambda metric: metric.needed <= possible)
    if lacking := [(metric.name, _LACKS[min(lack)]) for metric in metrics if (lack := metric.needed - possible)]:
        raise UsageError("\n".join(f"{name} needs {what}." for name, what in lacking))
    if (settings.sets_threshold or settings.logits or settings.raw_scores) and not scores:
        raise UsageError(
            "Thresholds, --logits and --raw-scores apply to scores, and there are none. Name them with --score."
        )
    if settings.top_k and "ranks" not in possible:
        raise UsageError("--top-k needs scores or --ranked.")
    return metrics


def _recipe(layout: Layout, settings: Settings, metrics: list[Metric], holds: set[str]) -> Recipe:
    names = {column: Names() for cross in layout.by for column in cross}
    decides = "sets" in holds and ("pred" not in layout.readings or settings.sets_threshold or settings.top_k)
    return Recipe(
        rule=_rule(layout, settings) if decides else None,
        ranks="ranks" in holds,
        curves=tuple(
            Family(by, micro)
            for micro, need in ((False, "label_curves"), (True, "pooled_curve"))
            for by in range(-1, len(layout.by))
            if need in holds
        ),
        top_depth=max((int(metric.k) for metric in metrics if "top_hits" in metric.needed), default=0),
        gains=_gains(layout.codebook, settings) if "gains" in holds else None,
        confusions=bool(settings.confusions),
        slicings=tuple(Slicing(cross, names) for cross in layout.by),
        buckets=settings.ci,
        weighted=settings.weight is not None,
    )


def _roles_to_read(layout: Layout, recipe: Recipe, holds: set[str]) -> set[str]:
    if "all_labels" in holds and layout.codebook.vocabulary is None:
        return set(layout.readings)  # Any of them may hold a label that the others lack.
    uses_scores = recipe.rule is not None or recipe.ranks or recipe.curves or recipe.top_depth
    roles = {"truth", "score" if "score" in layout.readings else "pred"} if uses_scores else {"truth"}
    if ("sets" in holds and recipe.rule is None) or len(roles) == 1:
        roles.add("pred" if "pred" in layout.readings else "score")
    return roles


def _rule(layout: Layout, settings: Settings) -> Rule:
    thresholds = None
    if settings.sets_threshold or not settings.top_k:
        given = {} if settings.thresholds is None else _by_name(read_thresholds(settings.thresholds), layout.codebook)
        thresholds = ByLabel(given, 0.5 if settings.threshold is None else settings.threshold)
        if not settings.raw_scores and (
            odd := [x for x in (thresholds.default, *given.values()) if not -1e-7 <= x <= 1]
        ):
            raise UsageError(
                f"The threshold {listed(odd, 3)} is no probability. For the scores' own scale, give --raw-scores."
            )
    score_type = layout.readings["score"].score_type if "score" in layout.readings else "float32"
    return Rule(thresholds, settings.top_k, settings.strict_threshold, settings.logits, score_type)


def _gains(codebook: Codebook, settings: Settings) -> ByLabel:
    counts = _by_name(read_training_counts(settings), codebook)
    gains = inverse_propensity(
        np.array([*counts.values(), 0]), settings.train_rows or 0, settings.propensity_a, settings.propensity_b
    )
    return ByLabel(dict(zip(counts, gains.tolist())), float(gains[-1]))


def _by_name(values: dict[str, float], codebook: Codebook) -> dict[str, float]:
    """Ids index a vocabulary of names here, as they do in the data."""
    vocabulary = codebook.vocabulary
    if vocabulary is None or vocabulary.is_numeric or not values.keys().isdisjoint(vocabulary.names):
        return values
    if not are_whole(pl.Series(list(values), dtype=pl.String)):
        return values
    return {
        vocabulary.names[int(key)] if 0 <= int(key) < vocabulary.size else key: value for key, value in values.items()
    }
