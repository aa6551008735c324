"""Everything that is decided before the rows are counted."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
import pyarrow as pa

from mlbatch.align.audit import Policies
from mlbatch.decode.codes import Codebook, are_whole
from mlbatch.decode.names import Names
from mlbatch.decode.reading import Layout, Role
from mlbatch.decode.side import Scale, Side
from mlbatch.errors import DataError, UsageError, listed
from mlbatch.infer.columns import UnknownColumn
from mlbatch.infer.inference import Inference, infer
from mlbatch.metrics.catalog import CURVE_DEFAULTS, RANKING_DEFAULTS, SET_DEFAULTS, Metric, find_metrics
from mlbatch.metrics.extreme import inverse_propensity
from mlbatch.pipeline.cache import Cache
from mlbatch.pipeline.propensities import read_training_counts
from mlbatch.settings import Settings
from mlbatch.sources.projection import Lookout
from mlbatch.sources.small_files import read_thresholds
from mlbatch.sources.table import Table
from mlbatch.stats.counter import Recipe
from mlbatch.stats.decisions import ByLabel, Rule
from mlbatch.stats.groups import Slicing
from mlbatch.stats.score_runs import Family
from mlbatch.storage.locations import Location
from mlbatch.where.conditions import parse_where

_LACKS = {
    "sets": "--threshold, --thresholds or --top-k, since --raw-scores has no default threshold",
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
    hashes_ids: bool = False
    splits_ids: frozenset[int] = frozenset()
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
    inference: Inference
    plan: Plan
    metrics: list[Metric]
    holds: set[str]


def digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode(errors="backslashreplace")).hexdigest()


def plan_job(tables: list[Table], settings: Settings, also: Sequence[Metric] = ()) -> Job:
    """`also` are the metrics that gates need."""
    tables, inference = _infer(tables, settings)
    if len(tables) > 1 and not inference.sides[0].ids:  # Rows that pair by position must all keep their places.
        tables = [replace(table, pruned=frozenset()) for table in tables]
    ranking_only = bool(tables[0].description.implied.get("ranking")) or not _can_decide(inference, settings)
    metrics = _choose_metrics(inference, settings, also, ranking_only)
    holds = {need for metric in metrics for need in metric.needed}
    if settings.confusions or (settings.per_label and not ranking_only):
        holds.add("sets")
    recipe = _recipe(inference, settings, metrics, holds)
    roles = _roles_to_read(inference, settings, recipe, holds)
    holds.add("all_labels")
    if Role.PRED in roles and recipe.rule is None:
        holds.add("sets")
    plan = Plan(
        sides=tuple(_narrowed(side, roles, recipe, settings) for side in inference.sides),
        codebook=inference.codebook,
        slice_names=recipe.slicings[0].column_names if recipe.slicings else {},
        recipe=recipe,
        policies=Policies(settings.missing_pred, settings.missing_truth, settings.duplicates, settings.nulls),
    )
    return Job(tables, inference, plan, metrics, holds)


def _infer(tables: list[Table], settings: Settings) -> tuple[list[Table], Inference]:
    conditions = parse_where(settings.where, two_tables=len(tables) > 1)
    while True:
        try:
            return tables, infer(tables, settings, conditions)
        except UnknownColumn as unknown:
            late = [table.format.search(table.files, Lookout(unknown.wanted, tuple(table.columns))) for table in tables]
            if not any(late):
                raise
            tables = [table.with_columns(fields) for table, fields in zip(tables, late)]
        except (pa.ArrowException, pl.exceptions.PolarsError) as error:
            cause = str(error).partition("\n")[0]
            names = " or ".join(table.name for table in tables)
            raise DataError(
                f"Cannot read labels from {names}: {cause}. Write them as lists of UTF-8 text or ids."
            ) from None


def _can_decide(inference: Inference, settings: Settings) -> bool:
    """Scores on a scale of their own have no default threshold."""
    has_rule = settings.sets_threshold or settings.top_k is not None
    return Role.PRED in inference.readings or has_rule or not settings.raw_scores


def _narrowed(side: Side, roles: set[Role], recipe: Recipe, settings: Settings) -> Side:
    """With only what this run must read and prove."""
    applies_threshold = recipe.rule is not None and recipe.rule.thresholds is not None
    readings = [reading for reading in side.readings if reading.role in roles]
    if settings.metric:  # Else the default metrics depend on whether every row scores every label.
        readings = [replace(each, labels=()) if each.layout is Layout.SPARSE else each for each in readings]
    unread = {name for reading in side.readings if reading.role not in roles for name in reading.all_columns}
    return replace(
        side,
        readings=tuple(readings),
        unseen=tuple(name for name in side.unseen if name not in unread),
        scale=scale_of(settings) if applies_threshold else None,
    )


def scale_of(settings: Settings) -> Scale:
    if settings.raw_scores:
        return Scale.RAW
    return Scale.LOGITS if settings.logits else Scale.PROBABILITIES


def _choose_metrics(
    inference: Inference, settings: Settings, also: Sequence[Metric], ranking_only: bool
) -> list[Metric]:
    scores = inference.readings.get(Role.SCORE)
    possible = {"sets", "all_labels"} if _can_decide(inference, settings) else {"all_labels"}
    possible |= {"ranks", "top_hits"} if scores or settings.ranked else set()
    possible |= {"label_curves", "pooled_curve"} if scores else set()
    possible |= {"gains"} if settings.propensities is not None else set()
    names = list(settings.metric)
    if not names:
        names += SET_DEFAULTS if not ranking_only or settings.sets_threshold or settings.top_k else ()
        names += RANKING_DEFAULTS if "ranks" in possible else ()
        names += CURVE_DEFAULTS if scores and scores.scores_every_label else ()
        names += ("psp@1", "psp@3", "psp@5") if {"gains", "ranks"} <= possible else ()
    metrics = find_metrics([*names, *(metric.name for metric in also)], lambda metric: metric.needed <= possible)
    lacking = [(metric.name, _LACKS[min(lack)]) for metric in metrics if (lack := metric.needed - possible)]
    if settings.confusions and "sets" not in possible:
        lacking.append(("--confusions", _LACKS["sets"]))
    if lacking:
        raise UsageError("\n".join(f"{name} needs {what}." for name, what in lacking))
    if (settings.sets_threshold or settings.logits or settings.raw_scores) and not scores:
        raise UsageError(
            "Thresholds, --logits and --raw-scores apply to scores, and there are none. Name them with --score."
        )
    if settings.top_k and "ranks" not in possible:
        raise UsageError("--top-k needs scores or --ranked.")
    return metrics


def _recipe(inference: Inference, settings: Settings, metrics: list[Metric], holds: set[str]) -> Recipe:
    names = {column: Names() for cross in inference.by for column in cross}
    decides = "sets" in holds and (Role.PRED not in inference.readings or settings.sets_threshold or settings.top_k)
    return Recipe(
        rule=_rule(inference, settings) if decides else None,
        may_be_softmax=bool(decides) and not settings.sets_threshold and not settings.top_k,
        ranks="ranks" in holds,
        curves=tuple(
            Family(by, micro)
            for micro, need in ((False, "label_curves"), (True, "pooled_curve"))
            for by in range(-1, len(inference.by))
            if need in holds
        ),
        top_depth=max((int(metric.k) for metric in metrics if "top_hits" in metric.needed), default=0),
        gains=_gains(inference.codebook, settings) if "gains" in holds else None,
        confusions=bool(settings.confusions),
        slicings=tuple(Slicing(cross, names) for cross in inference.by),
        digest=bool(inference.sides[0].ids) and not inference.sides[0].ids_are_scoped,
        buckets=settings.ci,
        weighted=settings.weight is not None,
    )


def _roles_to_read(inference: Inference, settings: Settings, recipe: Recipe, holds: set[str]) -> set[Role]:
    """A column may go unread only if it can change no figure: it may hold a label that the others lack, or a null."""
    readings = inference.readings
    if inference.codebook.vocabulary is None or settings.nulls != "error":
        return set(readings)
    uses_scores = recipe.rule is not None or recipe.ranks or recipe.curves or recipe.top_depth
    roles = {Role.TRUTH}
    if uses_scores:
        roles.add(Role.SCORE if Role.SCORE in readings else Role.PRED)
    if ("sets" in holds and recipe.rule is None) or not uses_scores:
        roles.add(Role.PRED if Role.PRED in readings else Role.SCORE)
    return roles


def _rule(inference: Inference, settings: Settings) -> Rule:
    thresholds = None
    if settings.sets_threshold or not settings.top_k:
        given = (
            {} if settings.thresholds is None else _by_name(read_thresholds(settings.thresholds), inference.codebook)
        )
        thresholds = ByLabel(given, 0.5 if settings.threshold is None else settings.threshold)
        if not settings.raw_scores and (
            odd := [x for x in (thresholds.default, *given.values()) if not -1e-7 <= x <= 1]
        ):
            raise UsageError(
                f"The threshold {listed(odd, 3)} is no probability. For the scores' own scale, give --raw-scores."
            )
    score_type = inference.readings[Role.SCORE].score_type if Role.SCORE in inference.readings else "float32"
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
