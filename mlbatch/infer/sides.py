"""Puts the decisions about single columns together, into one reading of each table."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from mlbatch.decode.codes import Codebook, Vocabulary
from mlbatch.decode.ids import id_kind
from mlbatch.decode.reading import Reading
from mlbatch.decode.rows import Side
from mlbatch.decode.slices import slice_kind
from mlbatch.errors import DataError, NoRowsError, UsageError, listed
from mlbatch.infer import columns
from mlbatch.infer.columns import Selection, find_column, unknown_column
from mlbatch.infer.labels import settle_labels, vocabulary_of
from mlbatch.infer.readings import (
    Evidence,
    descends_beside,
    holds_fractions,
    is_one_number,
    is_scalar,
    read_scores,
    read_sets,
    read_wide,
)
from mlbatch.infer.sample import Sample, sample_of
from mlbatch.settings import Settings
from mlbatch.sources.small_files import read_vocabulary
from mlbatch.sources.table import Table, spelt_as
from mlbatch.sources.where import Condition


@dataclass(frozen=True)
class Layout:
    sides: tuple[Side, ...]  # The predictions, then the labels if they have a table of their own.
    codebook: Codebook
    by: tuple[tuple[str, ...], ...]
    slice_kinds: dict[str, str]
    skipped_columns: list[str]

    @property
    def readings(self) -> dict[str, Reading]:
        return {reading.role: reading for side in self.sides for reading in side.readings}


@dataclass
class _Draft:
    """One table, while its columns are handed out."""

    table: Table
    settings: Settings
    ids: list[str] = field(default_factory=list)
    slices: dict[str, str] = field(default_factory=dict)
    extras: dict[str, str] = field(default_factory=dict)
    selections: dict[str, Selection] = field(default_factory=dict)
    partners: dict[str, str] = field(default_factory=dict)
    conditions: list[Condition] = field(default_factory=list)
    readings: list[Reading] = field(default_factory=list)

    def option(self, name: str) -> Any:
        return getattr(self.settings, name) or self.table.description.implied.get(name)

    @property
    def taken(self) -> set[str]:
        chosen = (name for selection in self.selections.values() for name in selection.columns)
        return {
            *self.ids,
            *self.slices.values(),
            *self.extras.values(),
            *self.partners.values(),
            *chosen,
            *self.table.keys,
        }

    @cached_property
    def sample(self) -> Sample:
        tested = {name for condition in self.conditions for name in condition.columns.values()}
        cells = [selection.columns[0] for selection in self.selections.values() if not selection.labels]
        sample = sample_of(self.table, sorted(self.taken | tested), [*cells, *self.partners.values()])
        if not sample.chunks:
            raise NoRowsError(f"{self.table.name} has no rows.")
        return sample


def lay_out(tables: list[Table], settings: Settings, conditions: list[Condition], facts: frozenset[str]) -> Layout:
    for table in tables:
        if not table.description.schema.names:
            raise NoRowsError(f"{table.name} has no rows.")
    drafts = [_Draft(table, settings) for table in tables]
    _assign_ids(drafts, settings)
    by = _assign_extras(drafts, settings, conditions)
    _assign_roles(drafts, settings)
    declared = _declared_vocabulary(drafts, settings)
    skipped = [name for draft in drafts for name in _read_roles(draft, declared, facts, paired=len(drafts) > 1)]
    readings, codebook = settle_labels(
        [r for draft in drafts for r in draft.readings], declared, settings.ignore_label, facts
    )
    id_kinds = tuple(
        id_kind([kind for draft, name in zip(drafts, names) for kind in draft.sample.types(name)], "text ids" in facts)
        for names in zip(*(draft.ids for draft in drafts))
    )
    sides = tuple(_side(draft, readings, id_kinds) for draft in drafts)
    kinds = {
        key: slice_kind(draft.sample.types(name)[0], draft.table.format.is_text or name in draft.table.keys)
        for draft in drafts
        for key, name in draft.slices.items()
    }
    return Layout(sides, codebook, by, kinds, sorted(set(skipped)))


def _assign_ids(drafts: list[_Draft], settings: Settings) -> None:
    ids = settings.id
    if (
        not ids
        and not settings.by_position
        and not any(draft.table.description.implied.get("by_position") for draft in drafts)
    ):
        long = "long" in (settings.truth_layout, settings.pred_layout) or settings.relevance
        if len(drafts) > 1 and not all(spelt_as("id", draft.table.columns) for draft in drafts):
            shared = [name for name in drafts[0].table.columns if spelt_as(name, drafts[1].table.columns)]
            raise UsageError(
                "Say how the two tables' rows pair up: --id COL, --id A=B where the names differ, or --by-position."
                + (f" Both have {listed(shared)}." if shared else "")
                + " If these are two files of one table, quote the glob." * (shared == drafts[1].table.columns)
            )
        ids = ("id",) if len(drafts) > 1 or long else ()
    for spelling in ids:
        left, _, right = spelling.partition("=")
        names = [left, right or left] if len(drafts) > 1 else [spelling]
        if not spelt_as(left, drafts[0].table.columns) and spelt_as(right, drafts[0].table.columns):
            names.reverse()
        for draft, name in zip(drafts, names):
            draft.ids.append(find_column(name, draft.table, "--id"))


def _assign_extras(
    drafts: list[_Draft], settings: Settings, conditions: list[Condition]
) -> tuple[tuple[str, ...], ...]:
    tables = [draft.table for draft in drafts]

    def owner(name: str, option: str) -> tuple[_Draft, str]:
        for draft in reversed(drafts):  # The labels' table comes first.
            if found := spelt_as(name, draft.table.columns):
                return draft, found
        raise unknown_column(name, tables, option)

    by = []
    for cross in settings.by:
        whole = any(spelt_as(cross, table.columns) for table in tables)
        owners = [owner(name.strip(), "--by") for name in ([cross] if whole else cross.split(","))]
        for draft, found in owners:
            draft.slices[found] = found
        by.append(tuple(dict.fromkeys(found for _, found in owners)))
    for role, name, option in (("weight", settings.weight, "--weight"), ("unit", settings.ci_unit, "--ci-unit")):
        if name:
            draft, found = owner(name, option)
            draft.extras[role] = found
    for condition in conditions:
        holders = [(draft, bound) for draft in drafts if (bound := condition.bound(draft.table.columns))]
        if not holders:
            for name in condition.columns:
                owner(name, "--where")
            raise UsageError(
                f"--where: one term uses {listed(condition.columns)} from both tables. Join terms with AND."
            )
        for draft, bound in holders:
            draft.conditions.append(bound)
    return tuple(dict.fromkeys(by))


def _assign_roles(drafts: list[_Draft], settings: Settings) -> None:
    predictions, labels = drafts[0], drafts[-1]
    owners = {"truth": labels, "pred": predictions, "score": predictions}
    for role, name in (("truth", "relevance"), ("score", "score_labels")):
        if column := owners[role].option(name):
            owners[role].partners[role] = find_column(column, owners[role].table, "--" + name.replace("_", "-"))
    if settings.ranked and settings.score not in ((), ("none",)):
        raise UsageError("--ranked and --score both give a ranking. Use one.")
    given = {role: draft.option(role) for role, draft in owners.items()}
    given["score"] = ("none",) if settings.ranked else given["score"]
    # A bare '*' takes what the more particular choices leave.
    for role in sorted(filter(given.get, owners), key=lambda role: ("*" in given[role][0], given[role] == ("*",))):
        if given[role] != ("none",):
            owners[role].selections[role] = columns.select_given(
                role, given[role], owners[role].table, owners[role].taken
            )
    for role, draft in owners.items():
        if not given[role] and (usual := columns.select_usual(role, draft.table, draft.taken - set(draft.slices))):
            draft.selections[role] = usual
    if "truth" not in labels.selections:
        raise columns.undecided("truth", labels.table)
    pred = predictions.selections.get("pred")
    may_be_scores = pred and pred.guessed and not given["score"] and "score" not in predictions.selections
    if pred and may_be_scores and holds_fractions(predictions.table, pred.columns[0]):
        predictions.selections["score"] = predictions.selections.pop("pred")
    _pair_single_scores(predictions)
    if not predictions.selections.keys() & {"pred", "score"}:
        neutral = columns.select_neutral(predictions.table, predictions.taken) if len(drafts) > 1 else None
        if neutral is None:
            raise columns.undecided("pred", predictions.table)
        predictions.selections["pred"] = neutral
    if settings.ranked and ("pred" not in predictions.selections or predictions.selections["pred"].labels):
        raise UsageError("--ranked needs --pred to be a column of lists.")


def _pair_single_scores(draft: _Draft) -> None:
    """One score in a row belongs to one label: the table is long, or the column is something else."""
    score = draft.selections.get("score")
    if score is None or score.labels or "score" in draft.partners:
        return
    sample = sample_of(draft.table, score.columns)
    if not sample.chunks or not is_one_number(sample, score.columns[0]):
        return
    label = draft.selections.get("truth") if "truth" in draft.partners else None
    label = label or (columns.select_neutral(draft.table, draft.taken) if draft.ids else None)
    if label is not None:
        draft.partners["score"] = label.columns[0]
    elif score.guessed and "pred" in draft.selections:
        del draft.selections["score"]
    else:
        raise UsageError(
            f"Column {score.columns[0]!r} has one score in each row. For a long table, name its labels' column with "
            "--score-labels; for one column for each label, give --score a pattern."
        )


def _declared_vocabulary(drafts: list[_Draft], settings: Settings) -> Vocabulary | None:
    if settings.vocabulary is not None:
        return vocabulary_of(read_vocabulary(settings.vocabulary))
    stored = [
        names
        for draft in drafts
        for selection in draft.selections.values()
        if (names := draft.table.description.label_names.get(selection.columns[0]))
    ]
    if settings.num_labels is None and stored:
        if any(names != stored[0] for names in stored):
            raise DataError(
                "The columns' metadata list different label names, so their ids differ. Write names instead."
            )
        return vocabulary_of(stored[0])
    sizes = {size for draft in drafts if (size := draft.option("num_labels"))}
    if len(sizes) > 1 or max(sizes, default=0) > 50_000_000:
        raise DataError(f"The inputs declare {listed(sorted(sizes))} labels. Give the right number with --num-labels.")
    return Vocabulary(sizes.pop()) if sizes else None


def _read_roles(draft: _Draft, declared: Vocabulary | None, facts: frozenset[str], paired: bool) -> list[str]:
    skipped: list[str] = []
    sample = draft.sample
    for role, selection in draft.selections.items():
        column, partner = selection.columns[0], draft.partners.get(role)
        layout = draft.option("truth_layout" if role == "truth" else "pred_layout")
        names = frozenset(() if declared is None or declared.is_numeric else declared.names)
        size = None if declared is None else declared.size
        evidence = Evidence(layout, draft.option("separator"), draft.settings.ignore_label, size, names, facts)
        if selection.labels:
            reading, passed = read_wide(role, selection, sample)
            skipped += passed
            if selection.pattern:
                skipped += columns.passed_over(selection, draft.table)
        elif role == "score":
            reading = read_scores(column, partner, sample, evidence)
            if other := descends_beside(reading, sample, draft.selections, layout):
                raise DataError(
                    f"{draft.table.name}: the scores in {column!r} descend in every row, and {other!r} has as many "
                    f"entries. For top-k scores give --score-labels {other}; for dense ones, --pred-layout multihot."
                )
        else:
            singular = paired and draft.ids and column.lower() in ("label", "tag") and is_scalar(sample, column)
            long = layout == "long" or partner is not None or (layout is None and bool(singular))
            reading = replace(read_sets(role, column, sample, evidence, long), partner=partner)
        if reading.long and not draft.ids:
            raise UsageError(f"{draft.table.name} is a long table, whose rows --id must gather.")
        if role == "pred" and draft.settings.ranked and (reading.long or reading.layout != "set"):
            raise UsageError("--ranked needs --pred to be a column of lists of labels.")
        draft.readings.append(reading)
    return skipped


def _side(draft: _Draft, settled: list[Reading], id_kinds: tuple[str, ...]) -> Side:
    table = draft.table
    patterns = tuple(selection.pattern for selection in draft.selections.values() if selection.pattern)
    return Side(
        table.format,
        tuple(reading for reading in settled if reading.role in draft.selections),
        tuple(table.keys),
        tuple(draft.ids),
        id_kinds,
        draft.slices,
        draft.extras.get("weight"),
        draft.extras.get("unit"),
        tuple(condition.typed(draft.sample.joined) for condition in draft.conditions),
        patterns,
        tuple(table.columns) if patterns else (),
        draft.settings.nulls,
        draft.settings.ranked,
    )
