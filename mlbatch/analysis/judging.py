"""Judges gates. Over many slices or labels, the intervals are widened so that they all hold together."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mlbatch.analysis.comparison import Differences
from mlbatch.analysis.distributions import level_for_each
from mlbatch.analysis.findings import Findings, number
from mlbatch.analysis.gates import Audited, End, Gate, Scope, Test
from mlbatch.analysis.intervals import Estimate
from mlbatch.arrays import Array
from mlbatch.errors import DataError

_PASSES = {Test.AT_LEAST: operator.ge, Test.ABOVE: operator.gt, Test.AT_MOST: operator.le, Test.BELOW: operator.lt}
_NAMED = 10


class _Tested(NamedTuple):
    values: Array
    describe: Callable[[int], dict[str, Any]] = lambda _: {}  # Which slice or label a value is of.


def judge(gate: Gate, findings: Findings, differences: Differences | None) -> dict[str, Any]:
    """The value shown is the worst one. An undefined value does not pass."""
    differences = differences if gate.is_delta else None
    if differences is not None and gate.metric is not None and not differences.has(gate.metric.name):
        raise DataError(" ".join([f"Cannot judge the gate {gate.text!r}.", *differences.notes[:1]]))
    tested = {Scope.WHOLE_RUN: _of_whole_run, Scope.EACH_SLICE: _of_slices, Scope.EACH_LABEL: _of_labels}[gate.scope]
    values, describe = tested(gate, findings, differences)
    badness = np.nan_to_num(-values if gate.test in (Test.AT_LEAST, Test.ABOVE) else values, nan=np.inf)
    failing = np.flatnonzero(~_PASSES[gate.test](values, gate.limit))
    outcome: dict[str, Any] = {
        "gate": gate.text,
        "value": number(values[np.argmax(badness)]) if len(values) else None,
        "passed": bool(len(values) and not len(failing)),
    }
    if gate.scope is not Scope.WHOLE_RUN:
        worst = failing[np.argsort(-badness[failing], kind="stable")[:_NAMED]].tolist()
        outcome["failed"] = len(failing)
        outcome["worst"] = [describe(place) | {"value": number(values[place])} for place in worst]
    if differences is not None:
        outcome["paired"] = differences.paired
    return outcome


def _end_of(interval: tuple[Array, Array], end: End) -> Array:
    lower, upper = interval
    return lower if end is End.LOWER else upper


def _values_of(estimates: list[Estimate], end: End | None, level: float | None) -> list[Array]:
    if end is None or level is None:
        return [estimate.values for estimate in estimates]
    level = level_for_each(level, sum(estimate.interval_count for estimate in estimates))
    return [_end_of(estimate.interval(level), end) for estimate in estimates]


def _of_whole_run(gate: Gate, findings: Findings, differences: Differences | None) -> _Tested:
    def audited(side: Findings) -> Array:
        return np.array([side.rows if gate.name == Audited.ROWS else side.audit[gate.name]], float)

    if gate.metric is None:
        return _Tested(audited(findings) if differences is None else audited(findings) - audited(differences.baseline))
    estimates = findings.figures().estimates if differences is None else differences.changes
    return _Tested(_values_of([estimates[gate.name]], gate.end, findings.run.ci_level)[0])


def _of_slices(gate: Gate, findings: Findings, differences: Differences | None) -> _Tested:
    numbers = range(len(findings.run.slices))
    if gate.name == Audited.LABELLED_SHARE:
        estimates = [Estimate(findings.labelled_shares(by)) for by in numbers]
    elif gate.metric is None:
        estimates = [Estimate(findings.figures(by).rows.astype(float)) for by in numbers]
    elif differences is None:
        estimates = [findings.figures(by).estimates[gate.name] for by in numbers]
    else:
        estimates = [differences.slice_changes(gate.name, by).change for by in numbers]
    values = _values_of(estimates, gate.end, findings.run.ci_level)
    if differences is None:
        keys = [findings.slice_keys(by) for by in numbers]
        if gate.name == Audited.LABELLED_SHARE:
            unlabelled = [findings.unlabelled_slices(by) for by in numbers]
            keys, values = [*keys, *unlabelled], [*values, *(np.zeros(len(some)) for some in unlabelled)]
    else:
        keys = [findings.slice_keys(by, differences.slice_changes(gate.name, by).candidate.slices) for by in numbers]
        # A slice that is gone has changed by more than any number can say.
        lost = [differences.lost_slices(gate.name, by) for by in numbers]
        keys, values = [*keys, *lost], [*values, *(np.full(len(some), np.nan) for some in lost)]

    def describe(place: int) -> dict[str, Any]:
        for some in keys:
            if place < len(some):
                break
            place -= len(some)
        return {"by": some.row(place, named=True)}

    return _Tested(np.concatenate(values), describe)


def _of_labels(gate: Gate, findings: Findings, differences: Differences | None) -> _Tested:
    side = findings if differences is None else differences.candidate
    labels, level = side.run.labels.spelt_out(), side.run.ci_level
    if gate.end and level:
        intervals = np.count_nonzero(~np.isnan(side.label_figures.interval(gate.name, level, labels)[0]))
        values = _end_of(
            side.label_figures.interval(gate.name, level_for_each(level, int(intervals)), labels), gate.end
        )
    else:
        values = side.label_figures.column(gate.name, labels)
    if differences is not None:
        values = values - differences.baseline.label_figures.column(gate.name, labels)
    has_weight = findings.view.weight[0] > 0  # Else each label's value is only the rule for 0/0.
    return _Tested(np.where(has_weight, values, np.nan), lambda place: {"label": labels[place]})
