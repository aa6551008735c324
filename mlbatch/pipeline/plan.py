"""Everything that is decided before the rows are counted."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import polars as pl
import pyarrow as pa

from mlbatch.align.audit import Policies
from mlbatch.arrays import Array
from mlbatch.decode.codes import Codebook
from mlbatch.decode.names import Names
from mlbatch.decode.reading import Layout, Role
from mlbatch.decode.revisions import LateText
from mlbatch.decode.side import Scale, Side
from mlbatch.errors import DataError, UsageError
from mlbatch.infer.columns import UnknownColumn
from mlbatch.infer.computing import with_computed_columns
from mlbatch.infer.inference import Inference, infer
from mlbatch.metrics.metric import Metric
from mlbatch.pipeline.cache import Cache, digest
from mlbatch.pipeline.choosing import Choice, choose_metrics
from mlbatch.pipeline.label_map import read_respelling
from mlbatch.pipeline.recipe import recipe_for
from mlbatch.prepare.steps import Preparation
from mlbatch.settings import Duplicates, Policy, Settings
from mlbatch.sources.computed import WiderTextFound
from mlbatch.sources.formats.logged_parquet import LoggedFormat
from mlbatch.sources.projection import Lookout
from mlbatch.sources.table import Table
from mlbatch.stats.counting import Recipe
from mlbatch.stats.room import Room
from mlbatch.stats.statistic import Input
from mlbatch.storage.locations import Location
from mlbatch.where.conditions import parse_where

_OF_SCORES = frozenset({Input.RANKING, Input.SCORES, Input.PROBABILITIES})


@dataclass(frozen=True, kw_only=True)
class Plan:
    """What every task is given. It names no file, and holds no credential."""

    sides: tuple[Side, ...]
    codebook: Codebook
    slice_names: dict[str, Names]
    recipe: Recipe
    policies: Policies
    room: Room = Room()
    ids_rise: bool = False  # In the sample.
    spare_cores: bool = False
    is_one_task: bool = False  # Whether one task goes through all the stages, so that no row leaves its process.
    hashes_ids: bool = False
    reads_pruned: frozenset[int] = frozenset()  # The tables whose ids are read even from files that --where rules out.
    splits_ids: frozenset[int] = frozenset()
    sieve: Array | None = None  # Of the ids that have labels.
    row_scratch: Location | None = None
    hash_scratch: Location | None = None
    score_scratch: Location | None = None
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
        if not self.room.on_cluster or self.is_one_task:
            return {}
        labels = {} if self.codebook.is_portable else {"labels": self.codebook.names}
        return labels | {each.field: self.slice_names[each.name] for side in self.sides for each in side.slices}

    @property
    def fingerprint(self) -> str:
        """Of all that a file's statistics depend on, other than the file and the source code."""
        prunes = self.keyed or len(self.sides) == 1
        sides = tuple(map(_for_unpruned_files, self.sides)) if prunes else self.sides
        return digest((sides, self.codebook, self.recipe, self.policies))


def _for_unpruned_files(side: Side) -> tuple[Side, bool]:
    """A file that is read has passed any condition on its folders, so a job may move `day >= ...` on each night."""
    others = tuple(condition for condition in side.conditions if not side.is_on_folders(condition))
    return replace(side, conditions=others), bool(side.conditions)


@dataclass(frozen=True, kw_only=True)
class Job:
    tables: list[Table]
    settings: Settings
    inference: Inference
    choice: Choice
    plan: Plan
    has_predictions: bool


def plan_job(tables: list[Table], settings: Settings, also: Sequence[Metric] = ()) -> Job:
    """`also` are the metrics that gates need."""
    if settings.duplicates is Duplicates.LAST and any(isinstance(table.format, LoggedFormat) for table in tables):
        raise UsageError(
            "--duplicates last goes by the order of the files, which a Delta or Iceberg table does not keep: a delete "
            "or a compaction writes old rows anew. Merge the corrections into the table, or pick rows with --where."
        )
    tables, inference = _infer(tables, settings)
    if len(tables) > 1 and not inference.sides[0].ids:  # Rows that pair by position must all keep their places.
        tables = [replace(table, pruned=frozenset()) for table in tables]
    choice = choose_metrics(inference, settings, also, is_ranking=bool(tables[0].description.implied.get("ranking")))
    recipe = recipe_for(choice, inference, settings)
    roles = _roles_to_read(inference, settings, choice, recipe.preparation)
    scale = _scale_to_prove(choice, recipe.preparation)
    plan = Plan(
        sides=tuple(_narrowed(side, roles, scale, settings) for side in inference.sides),
        codebook=inference.codebook,
        slice_names=recipe.slicings[0].column_names if recipe.slicings else {},
        recipe=recipe,
        ids_rise=inference.ids_rise,
        policies=Policies(
            missing_pred=settings.missing_pred,
            missing_truth=settings.missing_truth,
            duplicates=settings.duplicates,
            nulls=settings.nulls,
        ),
    )
    has_predictions = recipe.preparation.decision is not None or Role.PRED in roles
    return Job(
        tables=tables, settings=settings, inference=inference, choice=choice, plan=plan, has_predictions=has_predictions
    )


def _infer(tables: list[Table], settings: Settings) -> tuple[list[Table], Inference]:
    conditions = parse_where(settings.where, two_tables=len(tables) > 1)
    respelling = read_respelling(settings)
    while True:
        try:
            tables = with_computed_columns(tables, settings, conditions)
            return tables, infer(tables, settings, conditions, respelling)
        except WiderTextFound as wider:
            tables = [LateText(wider.column, wider.text).added_to(table) for table in tables]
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


def _roles_to_read(inference: Inference, settings: Settings, choice: Choice, preparation: Preparation) -> set[Role]:
    """A column may go unread only if it can change no figure: it may hold a label that the others lack, or a null."""
    readings = inference.readings
    if inference.codebook.vocabulary is None or settings.nulls is not Policy.ERROR:
        return set(readings)
    uses_scores = preparation.decision is not None or not _OF_SCORES.isdisjoint(choice.inputs)
    roles = {Role.TRUTH}
    if uses_scores:
        roles.add(Role.SCORE if Role.SCORE in readings else Role.PRED)
    if (Input.PRED in choice.inputs and preparation.decision is None) or not uses_scores:
        roles.add(Role.PRED if Role.PRED in readings else Role.SCORE)
    return roles


def _scale_to_prove(choice: Choice, preparation: Preparation) -> Scale | None:
    """Where no threshold applies, a score that is no probability is counted, and need not stop the run."""
    applies_threshold = preparation.decision is not None and preparation.decision.thresholds is not None
    takes_sigmoid = Input.PROBABILITIES in choice.inputs and preparation.scale is Scale.LOGITS
    return preparation.scale if applies_threshold or takes_sigmoid else None


def _narrowed(side: Side, roles: set[Role], scale: Scale | None, settings: Settings) -> Side:
    """With only what this run must read and prove."""
    readings = [reading for reading in side.readings if reading.role in roles]
    if settings.metric:  # Else the default metrics depend on whether every row scores every label.
        readings = [replace(each, labels=()) if each.layout is Layout.SPARSE else each for each in readings]
    unread = {name for reading in side.readings if reading.role not in roles for name in reading.all_columns}
    unseen = tuple(name for name in side.unseen if name not in unread)
    return replace(side, readings=tuple(readings), unseen=unseen, scale=scale)
