"""Which columns hold the truth, the predictions and the scores."""

from collections.abc import Sequence
from dataclasses import dataclass

from mlbatch.errors import UsageError, listed, suggestion
from mlbatch.sources.table import Table, is_index, matches, spelt_as

_NEUTRAL = ("labels", "label", "tags", "tag", "label_ids")
USUAL = {
    "truth": ("y_true", "truth", "true_labels", "ground_truth", "gold", "target", "targets", "actual", *_NEUTRAL),
    "pred": ("y_pred", "pred", "preds", "prediction", "predictions", "predicted", "predicted_labels", "pred_labels"),
    "score": (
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


def find_column(name: str, table: Table, option: str) -> str:
    if found := spelt_as(name, table.columns):
        return found
    raise unknown_column(name, [table], option)


def unknown_column(name: str, tables: Sequence[Table], option: str) -> UsageError:
    columns = list(dict.fromkeys(column for table in tables for column in table.columns))
    where = " or ".join(table.name for table in tables)
    return UsageError(
        f"{option}: no column {name!r} in {where}.{suggestion(name, columns)} Columns: {listed(columns, 30)}."
    )


def select_given(role: str, given: tuple[str, ...], table: Table, taken: set[str]) -> Selection:
    option, text = f"--{role}", given[0]
    if len(given) == 1 and spelt_as(text, table.columns):
        return Selection((find_column(text, table, option),))
    if len(given) == 1 and "*" in text:
        if text.count("*") > 1:
            raise UsageError(f"{option}: a pattern takes one '*', which stands for the label's name.")
        prefix, _, suffix = text.partition("*")
        names = table.description.schema.names
        columns = tuple(name for name in names if matches(name, text) and name not in taken and not is_index(name))
        if not columns:
            raise unknown_column(text, [table], option)
        return Selection(columns, tuple(name[len(prefix) : len(name) - len(suffix)] for name in columns), text)
    parts = given if len(given) > 1 else [part.strip() for part in text.split(",") if part.strip()] or [text]
    columns = tuple(find_column(part, table, option) for part in parts)
    return Selection(columns, columns)


def select_usual(role: str, table: Table, taken: set[str], names: Sequence[str] = ()) -> Selection | None:
    usual = names or USUAL[role]
    found = [
        name for name in table.description.schema.names if name.lower().replace(" ", "_") in usual and name not in taken
    ]
    if len(set(found)) > 1:
        raise UsageError(f"{table.name} has {listed(found)}. Choose one with --{role}.")
    return Selection((found[0],), guessed=True) if found else None


def select_neutral(table: Table, taken: set[str]) -> Selection | None:
    """In a table of predictions alone, a column named like `labels` holds the predicted ones."""
    return select_usual("pred", table, taken, _NEUTRAL)


def undecided(role: str, table: Table) -> UsageError:
    options = "--truth" if role == "truth" else "--pred or --score"
    return UsageError(
        f"Cannot tell which column of {table.name} holds the {'true labels' if role == 'truth' else 'predictions'}. "
        f"Give {options}: a column, or a pattern such as '*' for one column for each label. "
        f"Columns: {listed(table.columns, 30)}."
    )


def passed_over(selection: Selection, table: Table) -> list[str]:
    """The index, id, slice and weight columns that a pattern matches, but does not take for labels."""
    chosen = set(selection.columns)
    return [
        name for name in table.description.schema.names if matches(name, selection.pattern or "") and name not in chosen
    ]
