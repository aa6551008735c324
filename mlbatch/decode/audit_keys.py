"""What the audit counts. Runs are saved with these names, so they must not change."""

from enum import StrEnum, auto

from mlbatch.decode.reading import Role


class AuditKey(StrEnum):
    NULL_IDS = auto()
    NULL_ROWS = auto()  # Rows with a null in place of any labels or scores.
    NULL_TRUTH = auto()  # Predictions whose truth is a null.
    SCORES_OUTSIDE_UNIT = auto()  # Batches with a score below 0 or above 1.
    UNPARSABLE_ROWS = auto()
    PARSED_ROWS = auto()  # Whose prediction is text that is not blank, under --unparsable empty.
    OUTSIDE_LABELS = auto()
    OUTSIDE_IDS = auto()  # Those of them that are whole numbers, beside a vocabulary of names.
    PREDICTED_LABELS = auto()  # With those, under --outside-vocabulary.
    PAIRED_IDS = auto()
    MISSING_PRED = auto()
    MISSING_TRUTH = auto()
    DUPLICATE_IDS = auto()
    UNWEIGHTED_IDS = auto()  # Kept, though the table with the weights lacks them.
    CONFLICTING_IDS = auto()  # Their rows in a long table differ in slice, weight or unit.


def conflicting_key(role: Role) -> str:
    """Ids of a long table whose rows differ in this role's column, which is not itself long."""
    return f"conflicting {role}"


def differing_key(role: Role) -> str:
    """Repeated ids whose rows differ in this role's column."""
    return f"differing {role}"


def disagreeing_key(column: str) -> str:
    """Rows whose two tables have different values in this column of a --by."""
    return f"disagreeing {column}"


def split_key(table: int) -> str:
    """Ids of which --where removed some rows of this table, and kept others."""
    return f"split {table}"


def emptied_key(table: int) -> str:
    """Ids of which --where removed every row of this table, while the other table kept one."""
    return f"emptied {table}"
