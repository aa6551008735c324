"""Gates: bounds on a run's figures, such as `each_slice(lower(delta(f1_micro))) >= -0.01`."""

import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from mlbatch.analysis.comparison import Differences
from mlbatch.analysis.findings import Findings, number
from mlbatch.analysis.run import Run
from mlbatch.arrays import Array
from mlbatch.errors import UsageError, listed
from mlbatch.metrics.catalog import CURVES, Metric, find_metric
from mlbatch.metrics.sets import RATIOS
from mlbatch.settings import Settings

_GATE = re.compile(
    r"(?:(?P<scope>each_slice|each_label)\()?(?:(?P<bound>lower|upper)\()?(?P<delta>delta\()?(?P<name>[\w@.-]+)(?P<closing>\)*)"
    r"(?P<test>[<>]=?)(?P<limit>[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)"
)
_TESTS = {">=": operator.ge, ">": operator.gt, "<=": operator.le, "<": operator.lt}
_NAMED = 10
AUDITED = ("rows", "missing_pred", "missing_truth", "labelled_share")  # What gates can test beside the metrics.


@dataclass(frozen=True)
class Gate:
    text: str
    scope: str | None
    bound: str | None
    delta: bool
    name: str  # A metric, or under each_label a column of the per-label table.
    test: str
    limit: float

    @property
    def metric(self) -> Metric | None:
        if self.name in AUDITED:
            return None
        return find_metric(f"{self.name}_macro" if self.scope == "each_label" else self.name)


def parse_gates(settings: Settings, baseline: Run | None) -> list[Gate]:
    """Refuses a gate that could never be judged, before any data is read."""
    gates = [_parse(text) for text in settings.gate]
    for gate in gates:
        needs = {"--ci": gate.bound and not settings.ci, "--by": gate.scope == "each_slice" and not settings.by}
        if gate.delta and baseline is None:
            needs["--baseline"] = True
        elif gate.delta and baseline is not None:
            if gate.metric is not None:
                needs[f"a baseline evaluated with -m {gate.metric.name}"] = not baseline.allows(gate.metric)
            needs["a baseline evaluated with --ci"] = gate.bound and not baseline.ci_level
            theirs = {",".join(cross).casefold() for cross in baseline.by}
            lacks_slices = any(re.sub(r"\s*,\s*", ",", cross).casefold() not in theirs for cross in settings.by)
            needs["a baseline with the same --by"] = gate.scope == "each_slice" and lacks_slices
        if lacking := [what for what, lacks in needs.items() if lacks]:
            raise UsageError(f"The gate {gate.text!r} needs {' and '.join(lacking)}.")
    return gates


def _parse(text: str) -> Gate:
    match = _GATE.fullmatch(re.sub(r"\s*([()<>=])\s*", r"\1", text.strip()).lower())
    if not match or len(match["closing"]) != sum(bool(match[part]) for part in ("scope", "bound", "delta")):
        raise UsageError(
            f"Cannot read the gate {text!r}. Quote it in the shell, and write it like 'f1_macro>=0.8', "
            "'lower(delta(f1_micro))>=-0.01' or 'each_label(recall)>=0.3'."
        )
    name = match["name"]
    if name in AUDITED:
        fits_scope = match["scope"] is None or (
            match["scope"] == "each_slice" and name == "rows" and not match["delta"]
        )
        if match["bound"] or not fits_scope:
            raise UsageError(f"In the gate {text!r}: {name} takes only delta(). rows also takes each_slice() alone.")
    elif match["scope"] != "each_label":
        name = find_metric(name).name
    elif name not in (*RATIOS, *CURVES):
        raise UsageError(f"In the gate {text!r}, each_label takes one of {listed([*RATIOS, *CURVES])}.")
    elif match["bound"] and (match["delta"] or name not in ("precision", "recall")):
        raise UsageError(
            f"In the gate {text!r}: a label has intervals for its precision and recall alone, not their changes."
        )
    return Gate(text, match["scope"], match["bound"], bool(match["delta"]), name, match["test"], float(match["limit"]))


def judge(gate: Gate, findings: Findings, differences: Differences | None) -> dict[str, Any]:
    """The value shown is the worst one. An undefined value does not pass."""
    values, describe = (_label_values if gate.scope == "each_label" else _values)(gate, findings, differences)
    badness = np.nan_to_num(-values if gate.test[0] == ">" else values, nan=np.inf)
    failing = np.flatnonzero(~_TESTS[gate.test](values, gate.limit))
    verdict = {"gate": gate.text, "value": number(values[np.argmax(badness)]) if len(values) else None}
    outcome: dict[str, Any] = verdict | {"passed": bool(len(values) and not len(failing))}
    if gate.scope:
        worst = failing[np.argsort(-badness[failing], kind="stable")[:_NAMED]].tolist()
        outcome |= {
            "failed": len(failing),
            "worst": [describe(place) | {"value": number(values[place])} for place in worst],
        }
    if gate.delta and differences is not None:
        outcome["paired"] = differences.paired
    return outcome


Described = tuple[Array, Callable[[int], dict[str, Any]]]


def _values(gate: Gate, findings: Findings, differences: Differences | None) -> Described:
    slicings = range(len(findings.run.by)) if gate.scope else [-1]
    values = [_group_values(gate, by, findings, differences) for by in slicings]
    places = [(by, group) for by, some in zip(slicings, values) for group in range(len(some))]
    # A slice that is gone has changed by more than any number can say.
    lost = (
        [key for by in slicings for key in differences.lost_slices(by)]
        if gate.scope and gate.delta and differences
        else []
    )

    def describe(place: int) -> dict[str, Any]:
        if place >= len(places):
            return {"by": lost[place - len(places)]}
        by, group = places[place]
        return {"by": findings.slice_keys(by).row(group, named=True)}

    return np.concatenate([*values, np.full(len(lost), np.nan)]), describe


def _group_values(gate: Gate, by: int, findings: Findings, differences: Differences | None) -> Array:
    if gate.name not in AUDITED:
        found = differences.delta(gate.name, by) if gate.delta and differences else findings.estimates(by)[gate.name]
        return np.asarray(getattr(found, gate.bound or "values"))

    def audited(side: Findings) -> Array:
        return np.array(side.slice_rows(by) if gate.name == "rows" else [side.audit[gate.name]], float)

    return audited(findings) - audited(differences.baseline) if gate.delta and differences else audited(findings)


def _label_values(gate: Gate, findings: Findings, differences: Differences | None) -> Described:
    table = differences.candidate.per_label if gate.delta and differences else findings.per_label
    values = table[f"{gate.name}_{gate.bound}" if gate.bound else gate.name]
    if gate.delta and differences:
        values = values - differences.baseline.per_label[gate.name]
    has_weight = findings.split().whole.weight[0] > 0  # Else each label's value is only the rule for 0/0.
    return np.where(has_weight, values.cast(pl.Float64).to_numpy(), np.nan), lambda place: {
        "label": table["label"][place]
    }
