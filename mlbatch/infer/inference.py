"""Puts the decisions about single columns together, into one reading of each table."""

from dataclasses import dataclass, replace

import polars as pl
import pyarrow as pa

from mlbatch.decode.codes import Codebook
from mlbatch.decode.ids import IdKind, id_kind
from mlbatch.decode.periods import PERIOD
from mlbatch.decode.reading import Layout, Reading, Role
from mlbatch.decode.respelling import Respelling
from mlbatch.decode.side import PREDICTIONS_TABLE, Side
from mlbatch.decode.slices import SliceKind, slice_kind
from mlbatch.errors import UsageError
from mlbatch.infer import assignment, columns
from mlbatch.infer.draft import Draft
from mlbatch.infer.labels import declared_vocabulary, settle_labels
from mlbatch.infer.scores import read_scores
from mlbatch.infer.sets import read_long, read_sets
from mlbatch.infer.styles import Given, holds_one_label
from mlbatch.infer.suspicions import watches_for
from mlbatch.infer.wide import read_wide
from mlbatch.settings import LayoutOption, Settings, Unparsable
from mlbatch.sources.projection import Lookout
from mlbatch.sources.table import Table
from mlbatch.where.conditions import Condition

_SINGULAR_NAMES = ("label", "tag")


@dataclass(frozen=True)
class Inference:
    sides: tuple[Side, ...]  # The predictions, then the labels if they have a table of their own.
    codebook: Codebook
    by: tuple[tuple[str, ...], ...]
    slice_kinds: dict[str, str]
    skipped_columns: list[str]  # Those that a pattern matches, but that are no labels.
    unused_columns: tuple[list[str], ...]  # For each table.
    ids_rise: bool  # In the sample. It only chooses the quicker way to look for repeats.

    @property
    def readings(self) -> dict[Role, Reading]:
        return {reading.role: reading for side in self.sides for reading in side.readings}


def infer(
    tables: list[Table], settings: Settings, conditions: list[Condition], respelling: Respelling | None
) -> Inference:
    drafts = [Draft(table, settings) for table in tables]
    assignment.assign_ids(drafts, settings)
    by = assignment.assign_groups(drafts, settings)
    assignment.assign_conditions(drafts, conditions)
    assignment.assign_roles(drafts, settings)
    assignment.assign_spares(drafts, settings)
    declared = declared_vocabulary(drafts, settings)
    for draft in drafts:
        draft.declared = declared
        draft.readings = [_read(role, draft, has_other_table=len(drafts) > 1) for role in draft.selections]
    assignment.refuse_unclear_conditions(drafts)
    codebook = settle_labels(drafts, declared, respelling, settings)
    id_kinds = tuple(
        id_kind([kind for draft, name in zip(drafts, names) for kind in draft.sample.types(name)])
        for names in zip(*(draft.ids for draft in drafts))
    )
    skipped = {name for draft in drafts for name in draft.passed_over}
    for draft in drafts:
        skipped.update(
            name for each in draft.selections.values() for name in columns.taken_elsewhere(each, draft.table)
        )
    return Inference(
        sides=tuple(_side(number, draft, id_kinds) for number, draft in enumerate(drafts)),
        codebook=codebook,
        by=by,
        slice_kinds={
            name: slice_kind(draft.sample.types(name), draft.text_types.get(name))
            for draft in drafts
            for name in draft.slices
        }
        | {PERIOD: SliceKind.TEXT},
        skipped_columns=sorted(skipped),
        unused_columns=tuple([*draft.unused_columns, *draft.unused_keys] for draft in drafts),
        ids_rise=_ids_rise(drafts, id_kinds),
    )


def _read(role: Role, draft: Draft, has_other_table: bool) -> Reading:
    selection, partner, sample = draft.selections[role], draft.partners.get(role), draft.sample
    if selection.labels:
        reading = read_wide(role, selection, sample)
        draft.passed_over += sorted(set(selection.columns) - set(reading.columns))
        return reading
    column = selection.columns[0]
    given = Given(
        layout=draft.option("truth_layout" if role is Role.TRUTH else "pred_layout"),
        separator=(draft.settings.truth_separator if role is Role.TRUTH else None) or draft.option("separator"),
        is_lenient=role is not Role.TRUTH and draft.settings.unparsable is Unparsable.EMPTY,
        ignored=draft.settings.ignore_label,
        vocabulary=draft.declared,
    )
    # Beside another table, a column called `label` with one label in each cell is most likely long.
    may_be_long = given.layout is None and has_other_table and bool(draft.ids) and column.lower() in _SINGULAR_NAMES
    if role is Role.SCORE:
        reading = read_scores(column, partner, sample, given)
    elif given.layout is LayoutOption.LONG or partner or (may_be_long and holds_one_label(sample, column)):
        reading = read_long(role, column, relevance=partner, sample=sample, given=given)
    else:
        reading = read_sets(role, column, sample, given)
    if reading.long and not draft.ids:
        raise UsageError(f"{draft.table.name} is a long table, whose rows --id must gather.")
    if role is Role.PRED and draft.settings.ranked and (reading.long or reading.layout is not Layout.SET):
        raise UsageError("--ranked needs --pred to be a column of lists of labels.")
    return replace(reading, is_from_format="separator" in draft.table.description.implied)


def _ids_rise(drafts: list[Draft], id_kinds: tuple[IdKind, ...]) -> bool:
    """In the first part of the id. Two tables are paired folder by folder, and so go by the first that is no key."""
    draft = drafts[0]
    place = next((at for at, name in enumerate(draft.ids) if len(drafts) == 1 or name not in draft.table.keys), None)
    if place is None or id_kinds[place] is not IdKind.INTEGER:
        return False
    arrays = [array for array in draft.sample.arrays(draft.ids[place]) if array.type != pa.null()]
    return all(pl.Series(array).is_sorted() for array in arrays)


def _side(number: int, draft: Draft, id_kinds: tuple[IdKind, ...]) -> Side:
    listlike = [name for each in draft.readings if each.layout is not Layout.WIDE for name in each.all_columns]
    untyped_slices = [name for name in draft.slices if all(map(pa.types.is_null, draft.sample.types(name)))]
    unseen = [
        name for name in (*listlike, *untyped_slices) if name not in draft.table.keys and draft.sample.is_empty(name)
    ]
    side = Side(
        table=number,
        format=draft.table.format,
        readings=tuple(draft.readings),
        keys=tuple(draft.table.keys),
        computed=draft.table.computed,
        ids=tuple(draft.ids),
        id_kinds=id_kinds,
        slices=(*draft.slice_columns, *draft.spares),
        weight=draft.weight,
        unit=draft.unit,
        conditions=tuple(draft.conditions),
        text_types=draft.text_types | draft.text_types_of([name for each in draft.spares for name in each.columns]),
        unseen=tuple(dict.fromkeys([*draft.unseen, *unseen])),
        watches=watches_for(draft),
        nulls=draft.settings.nulls,
        unparsable=draft.settings.unparsable,
        ranked=draft.settings.ranked,
    )
    # A long table's id gathers rows from every folder.
    return replace(side, ids_are_scoped=draft.ids_are_scoped and not side.long, lookout=_lookout(draft, side))


def _lookout(draft: Draft, side: Side) -> Lookout:
    """The names by which `assignment` and `suspicions` would have taken a column, had the first file had it."""
    settings, table = draft.settings, draft.table
    if table.description.implied.keys() - {"separator"}:  # The format has columns of its own.
        return Lookout()
    patterns = [selection.pattern for selection in draft.selections.values() if selection.pattern]
    if side.table == PREDICTIONS_TABLE and not settings.pred:
        patterns += columns.USUAL[Role.PRED]
    if side.table == PREDICTIONS_TABLE and not settings.score:
        patterns += columns.USUAL[Role.SCORE]
    if Role.TRUTH in draft.selections and not settings.truth:
        patterns += columns.USUAL[Role.TRUTH]
    patterns += [name.strip() for cross in (*settings.by, settings.time) if cross for name in cross.split(",")]
    patterns += filter(None, (settings.weight, settings.ci_unit))
    if not settings.id and not settings.by_position:
        patterns.append("id")
    if side.long:
        patterns = ["*"]
    return Lookout(tuple(dict.fromkeys(patterns)), tuple(table.columns))
