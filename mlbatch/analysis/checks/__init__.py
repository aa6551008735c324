"""Checks on the merged statistics, for input that was read without a fault but probably not as it was meant.

They see every row, cost next to nothing, and do not depend on the split.
"""

from collections.abc import Callable, Collection, Iterable

from mlbatch.analysis.checks.check_input import CheckInput
from mlbatch.analysis.checks.spelling import disjoint_sides, lookalike_labels
from mlbatch.analysis.checks.syntax import uncut_labels
from mlbatch.analysis.checks.vectors import vectors_read_as_sets
from mlbatch.analysis.checks.watched import single_label_scores, unused_columns
from mlbatch.errors import DataError
from mlbatch.settings import Check

# Each gives its problems, with the way out. One cause may trip several, so the more particular come first.
_CHECKS: dict[Check, Callable[[CheckInput], Iterable[str]]] = {
    Check.VECTOR: vectors_read_as_sets,
    Check.SYNTAX: uncut_labels,
    Check.UNUSED: unused_columns,
    Check.DISJOINT: disjoint_sides,
    Check.LOOKALIKE: lookalike_labels,
    Check.SINGLE_LABEL: single_label_scores,
}


def run_checks(data: CheckInput, accepted: Collection[Check]) -> list[Check]:
    """Stops the run unless each check that fires is accepted. Returns those."""
    problems: dict[Check, list[str]] = {}
    for check, find in _CHECKS.items():
        if found := list(dict.fromkeys(find(data))):
            problems[check] = found
    lines = [
        f"{' '.join(found)} If the data is right as read, give --accept {check}."
        for check, found in problems.items()
        if check not in accepted
    ]
    if lines:
        raise DataError("\n".join(lines))
    return list(problems)
