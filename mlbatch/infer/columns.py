"""Which columns hold the truth, the predictions and the scores."""

from collections.abc import Sequence
from dataclasses import dataclass

from mlbatch.decode.reading import Role
from mlbatch.errors import UsageError, listed, suggestion
from mlbatch.sources.projection import is_index, matches, spelt_as, underscored
from mlbatch.sources.table import Table

_NEUTRAL = ("labels", "label", "tags", "tag", "label_ids")
USUAL = {
    Role.TRUTH: ("y_true", "truth", "true_labels", "ground_truth", "gold", "target", "targets", "actual", *_NEUTRAL),
    Role.PRED: ("y_pred", "pred", "preds", "prediction", "predictions", "predicted", "predicted_labels", "pred_labels"),
    Role.SCORE: (
        *("y_score", "y_scores", "score", "scores", "y_prob", "y_proba", "probs", "probas"),
        *("probability", "probabilities", "logits"),
    ),
}


@dataclass(frozen=True)
class Selection:
    """One column, or one for each label."""

    columns: tuple[str, ...]
    labels: tuple[str, ...] = ()  # Of a wide table, column by column.
    pattern: str | None = None
    guessed: bool = False


class UnknownColumn(UsageError):
    """In JSON Lines, a column with one of the `wanted` names may yet turn up on a later line."""

    wanted: tuple[str, ...] = ()

    @classmethod
    def named(cls, name: str, tables: Sequence[Table], option: str) -> "UnknownColumn":
        columns = list(dict.fromkeys(column for table in tables for column in table.columns))
        where = " or ".join(table.name for table in tables)
        hint = suggestion(name, columns) + (" Put text in single quotes." if option in ("--where", "--derive") else "")
        hint += " 'mlbatch inspect' lists the nested fields." if "." in name else ""
        error = cls(f"{option}: no column {name!r} in {where}.{hint} Columns: {listed(columns, 30)}.")
        error.wanted = tuple(dict.fromkeys((name, name.partition(".")[0])))
        return error

    @classmethod
    def for_role(cls, role: Role, table: Table) -> "UnknownColumn":
        what, options = ("true labels", "--truth") if role is Role.TRUTH else ("predictions", "--pred or --score")
        error = cls(
            f"Cannot tell which column of {table.name} holds the {what}. "
            f"Give {options}: a column, or a pattern such as '*' for one column for each label. "
            f"Columns: {listed(table.columns, 30)}."
        )
        error.wanted = USUAL[role] if role is Role.TRUTH else (*USUAL[Role.PRED], *USUAL[Role.SCORE])
        return error


def find_column(name: str, table: Table, option: str) -> str:
    if found := spelt_as(name, table.columns):
        return found
    raise UnknownColumn.named(name, [table], option)


def select_given(role: Role, given: tuple[str, ...], table: Table, taken: set[str]) -> Selection:
    option, text = f"--{role}", given[0]
    if len(given) == 1 and spelt_as(text, table.columns):
        return Selection((find_column(text, table, option),))
    if len(given) == 1 and "*" in text:
        if text.count("*") > 1:
            raise UsageError(f"{option}: a pattern takes one '*', which stands for the label's name.")
        prefix, _, suffix = text.partition("*")
        names = [name for name in table.stored_columns if name not in table.nested]
        columns = tuple(name for name in names if matches(name, text) and name not in taken and not is_index(name))
        if not columns:
            raise UnknownColumn.named(text, [table], option)
        labels = tuple(name[len(prefix) : len(name) - len(suffix)] for name in columns)
        return Selection(columns, labels=labels, pattern=text)
    parts = list(given)
    if len(given) == 1:
        parts = [part.strip() for part in text.split(",") if part.strip()] or [text]
    columns = tuple(find_column(part, table, option) for part in parts)
    return Selection(columns, labels=columns)


def select_usual(role: Role, table: Table, taken: set[str], names: Sequence[str] = ()) -> Selection | None:
    usual = names or USUAL[role]
    found = [name for name in table.stored_columns if underscored(name) in usual and name not in taken]
    if len(set(found)) > 1:
        raise UsageError(f"{table.name} has {listed(found)}. Choose one with --{role}.")
    return Selection((found[0],), guessed=True) if found else None


def select_neutral(table: Table, taken: set[str]) -> Selection | None:
    """In a table of predictions alone, a column named like `labels` holds the predicted ones."""
    return select_usual(Role.PRED, table, taken, _NEUTRAL)


def taken_elsewhere(selection: Selection, table: Table) -> list[str]:
    """The index, id, slice and weight columns that a pattern matches, but does not take for labels."""
    chosen = set(selection.columns)
    matching = [name for name in table.stored_columns if selection.pattern and matches(name, selection.pattern)]
    return [name for name in matching if name not in chosen]
