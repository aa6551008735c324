"""Hands out the tables' columns: ids, slices, weights, conditions and roles."""

import re
from dataclasses import replace

import polars as pl
import pyarrow as pa

from mlbatch.decode.periods import PERIOD
from mlbatch.decode.reading import Role
from mlbatch.decode.slices import SliceColumn
from mlbatch.errors import UsageError, listed
from mlbatch.infer import columns
from mlbatch.infer.columns import UnknownColumn, find_column
from mlbatch.infer.draft import Draft
from mlbatch.infer.sample import Sampler
from mlbatch.infer.scores import holds_scores
from mlbatch.infer.styles import holds_one_number
from mlbatch.settings import LayoutOption, Policy, Settings, flag_name
from mlbatch.sources.projection import spelt_as
from mlbatch.where.conditions import TABLE_NAMES, Condition

NONE = ("none",)
_UNITS, _OTHER_UNITS = ("year", "month", "day", "hour"), ("quarter", "week", "wk", "doy", "yday", "minute")


def assign_ids(drafts: list[Draft], settings: Settings) -> None:
    for spelling in _choose_ids(drafts, settings):
        left, _, right = spelling.partition("=")
        names = [left, right or left] if len(drafts) > 1 else [spelling]
        if not spelt_as(left, drafts[0].table.columns) and spelt_as(right, drafts[0].table.columns):
            names.reverse()  # A=B may name the two tables' columns in either order.
        for draft, name in zip(drafts, names):
            draft.ids.append(find_column(name, draft.table, "--id"))


def _choose_ids(drafts: list[Draft], settings: Settings) -> tuple[str, ...]:
    """The parts of the key, as --id would spell them. One that is only guessed marks the draft's ids as scoped."""
    if settings.id and settings.id != NONE:
        return settings.id
    by_position = settings.by_position or any(draft.table.description.implied.get("by_position") for draft in drafts)
    if len(drafts) > 1:
        return () if by_position else _default_key(drafts, settings)
    if settings.id == NONE:
        return ()
    if LayoutOption.LONG in (settings.truth_layout, settings.pred_layout) or settings.relevance:
        return ("id",)
    (draft,) = drafts
    named = spelt_as("id", draft.table.stored_columns)
    is_a_group = any(name and name.lower() == "id" for name in (settings.ci_unit, *settings.by))
    draft.ids_are_scoped = named is not None and not by_position and not is_a_group and _could_be_id(draft, named)
    return ("id",) if draft.ids_are_scoped else ()


def _could_be_id(draft: Draft, column: str) -> bool:
    kind = draft.table.type_of(column)
    if pa.types.is_floating(kind):
        parts = [pl.Series(part) for part in Sampler(draft.table).sample([column]).arrays(column)]
        return all((part % 1 == 0).all() for part in parts if part.dtype.is_float())
    return not pa.types.is_nested(kind)


def _default_key(drafts: list[Draft], settings: Settings) -> tuple[str, ...]:
    if settings.id != NONE and all(spelt_as("id", draft.table.columns) for draft in drafts):
        return ("id",)
    shared = [name for name in drafts[0].table.columns if spelt_as(name, drafts[1].table.columns)]
    message = "Say how the two tables' rows pair up: --id COL, --id A=B where the names differ, or --by-position."
    if shared:
        message += f" Both have {listed(shared)}."
    if shared == drafts[1].table.columns:
        message += " If these are two files of one table, quote the glob."
    raise UsageError(message)


def _owner(drafts: list[Draft], name: str, option: str) -> tuple[Draft, str]:
    for draft in reversed(drafts):  # The labels' table comes first.
        if found := spelt_as(name, draft.table.columns):
            return draft, found
    raise UnknownColumn.named(name, [draft.table for draft in drafts], option)


def _names_in(cross: str, drafts: list[Draft]) -> list[str]:
    is_one_name = any(spelt_as(cross, draft.table.columns) for draft in drafts)
    return [cross] if is_one_name else [name.strip() for name in cross.split(",")]


def assign_groups(drafts: list[Draft], settings: Settings) -> tuple[tuple[str, ...], ...]:
    """Returns the columns of each --by. A trend has its periods, and then each --by crossed with them."""
    crosses = []
    for cross in settings.by:
        owners = [_owner(drafts, name, "--by") for name in _names_in(cross, drafts)]
        for draft, found in owners:
            draft.slices = list(dict.fromkeys([*draft.slices, found]))
        crosses.append(tuple(dict.fromkeys(found for _, found in owners)))
    if settings.time:
        names = _names_in(settings.time, drafts)
        draft, _ = _owner(drafts[::-1], names[0], "--time")  # The labels' time may be when they arrived.
        parts = tuple(find_column(name, draft.table, "--time") for name in names)
        _refuse_other_units(parts)
        draft.period = SliceColumn(name=PERIOD, columns=parts, every=settings.every)
        crosses = [(PERIOD, *cross) for cross in [(), *crosses]]
    if settings.weight:
        draft, found = _owner(drafts, settings.weight, "--weight")
        draft.weight = found
    if settings.ci_unit:
        draft, found = _owner(drafts, settings.ci_unit, "--ci-unit")
        draft.unit = found
    return tuple(dict.fromkeys(crosses))


def _refuse_other_units(parts: tuple[str, ...]) -> None:
    """Nothing but their names tells a week's number from a month's."""
    named = [
        [word for word in re.findall("[a-z]+", name.lower()) if word in (*_UNITS, *_OTHER_UNITS)] for name in parts
    ]
    is_in_order = all(not words or unit in words for unit, words in zip(_UNITS, named))
    is_date_and_hour = len(parts) == 2 and named[1] == ["hour"] and named[0] in ([], ["day"])
    if len(parts) > 1 and not (is_date_and_hour or (is_in_order and len(parts) <= len(_UNITS))):
        raise UsageError(
            f"--time takes several columns only as year,month,day,hour or a start of that, not {listed(parts)}."
        )


def assign_spares(drafts: list[Draft], settings: Settings) -> None:
    """An id that one table lacks has no value in that table's slice columns, but may have one in the other's."""
    if len(drafts) == 1 or {settings.missing_pred, settings.missing_truth, settings.nulls} == {Policy.ERROR}:
        return
    predictions, labels = drafts
    for owner, other in ((labels, predictions), (predictions, labels)):
        for each in owner.slice_columns:
            if set(each.columns) <= set(owner.ids):
                in_id = tuple(other.ids[owner.ids.index(name)] for name in each.columns)
                other.spares.append(replace(each, columns=in_id, is_spare=True))
            elif other is predictions and (column := _plain_column(each.name, predictions)):
                other.spares.append(replace(each, columns=(column,), is_spare=True))


def _plain_column(name: str, draft: Draft) -> str | None:
    column = spelt_as(name, draft.table.columns)
    if column is None or column in draft.label_columns or pa.types.is_nested(draft.table.type_of(column)):
        return None
    return column


def assign_conditions(drafts: list[Draft], conditions: list[Condition]) -> None:
    for condition in conditions:
        bound = [condition.bound(draft.table.columns, table) for table, draft in enumerate(drafts)]
        if not any(bound):
            named = [draft for name, draft in zip(TABLE_NAMES, drafts) if name in condition.tables]
            for name in condition.columns:
                _owner(named or drafts, name, "--where")
            raise UsageError(
                f"--where: one term uses {listed(condition.columns)} from both tables. Join terms with AND."
            )
        for draft, own in zip(drafts, bound):
            if own is not None:
                draft.conditions.append(replace(own, has_dates_as_text=draft.table.format.has_dates_as_text))


def refuse_unclear_conditions(drafts: list[Draft]) -> None:
    """`cat >= 0` means one thing of the truth, and another of the logits."""
    if len(drafts) == 1:
        return
    on_predictions, on_labels = ({(each.sql, each.term) for each in draft.conditions} for draft in drafts)
    shared = on_predictions & on_labels
    for draft in drafts:
        own = {name for reading in draft.readings if not reading.long for name in reading.all_columns}
        for condition in draft.conditions:
            if (condition.sql, condition.term) in shared and (names := own.intersection(condition.columns.values())):
                name = min(names)
                raise UsageError(
                    f"--where: both tables have {name!r}, which holds labels or scores. "
                    f'Say whose is meant: labels."{name}" or predictions."{name}".'
                )


def assign_roles(drafts: list[Draft], settings: Settings) -> None:
    predictions, labels = drafts[0], drafts[-1]
    owners = {Role.TRUTH: labels, Role.PRED: predictions, Role.SCORE: predictions}
    for role, name in ((Role.TRUTH, "relevance"), (Role.SCORE, "score_labels")):
        if column := owners[role].option(name):
            owners[role].partners[role] = find_column(column, owners[role].table, flag_name(name))
    if settings.ranked and settings.score not in ((), NONE):
        raise UsageError("--ranked and --score both give a ranking. Use one.")
    given = {role: draft.option(role) for role, draft in owners.items()}
    if settings.ranked:
        given[Role.SCORE] = NONE
    _select_columns(owners, given)
    if Role.TRUTH not in labels.selections:
        raise UnknownColumn.for_role(Role.TRUTH, labels.table)
    if not given[Role.SCORE]:
        _take_fractions_for_scores(predictions)
    _pair_single_scores(predictions)
    if not predictions.selections.keys() & {Role.PRED, Role.SCORE}:
        neutral = columns.select_neutral(predictions.table, predictions.taken) if len(drafts) > 1 else None
        if neutral is None:
            raise UnknownColumn.for_role(Role.PRED, predictions.table)
        predictions.selections[Role.PRED] = neutral
    if settings.ranked and (Role.PRED not in predictions.selections or predictions.selections[Role.PRED].labels):
        raise UsageError("--ranked needs --pred to be a column of lists.")


def _select_columns(owners: dict[Role, Draft], given: dict[Role, tuple[str, ...]]) -> None:
    """Each choice takes from what the more particular ones leave: names, patterns, a bare '*', then usual names."""

    def vagueness(role: Role) -> tuple[bool, bool]:
        return "*" in given[role][0], given[role] == ("*",)

    for role in sorted((role for role in owners if given[role]), key=vagueness):
        if given[role] != NONE:
            draft = owners[role]
            draft.selections[role] = columns.select_given(role, given[role], draft.table, draft.taken)
    for role, draft in owners.items():
        if not given[role] and (usual := columns.select_usual(role, draft.table, draft.taken - set(draft.slices))):
            draft.selections[role] = usual


def _take_fractions_for_scores(draft: Draft) -> None:
    pred = draft.selections.get(Role.PRED)
    if pred is None or Role.SCORE in draft.selections or not (pred.guessed or draft.table.description.is_matrix):
        return
    if holds_scores(draft.sampler, pred.columns[0]):
        draft.selections[Role.SCORE] = draft.selections.pop(Role.PRED)


def _pair_single_scores(draft: Draft) -> None:
    """One score in a row belongs to one label: the table is long, or the column is something else."""
    score = draft.selections.get(Role.SCORE)
    if (
        score is None
        or score.labels
        or Role.SCORE in draft.partners
        or draft.table.type_of(score.columns[0]).num_fields
    ):
        return
    column = score.columns[0]
    sample = draft.sampler.sample([column])
    if not holds_one_number(sample, column):
        return
    label = draft.selections.get(Role.TRUTH) if Role.TRUTH in draft.partners else None
    if label is None and draft.ids and not draft.ids_are_scoped:
        label = columns.select_neutral(draft.table, draft.taken)
    if label is not None:
        draft.partners[Role.SCORE] = label.columns[0]
    elif score.guessed and Role.PRED in draft.selections:
        del draft.selections[Role.SCORE]
        if sample.is_empty(column):
            draft.unseen.append(column)
    elif not sample.is_empty(column):
        raise UsageError(
            f"Column {column!r} has one score in each row. For a long table, name its labels' column with "
            "--score-labels; for one column for each label, give --score a pattern."
        )
