"""Gates: bounds on a run's figures, such as `each_slice(lower(delta(f1_micro))) >= -0.01`."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum, auto

from mlbatch.analysis.labels import TRIALS_OF
from mlbatch.errors import UsageError, listed
from mlbatch.metrics.curves import Area
from mlbatch.metrics.lookup import find_metric
from mlbatch.metrics.metric import Average, Metric
from mlbatch.metrics.sets import RATIOS
from mlbatch.runs.run import Run

_GATE = re.compile(
    r"(?:(?P<scope>each_slice|each_label)\()?(?:(?P<end>lower|upper)\()?(?P<delta>delta\()?(?P<name>[\w@.-]+)"
    r"(?P<closing>\)*)(?P<test>[<>]=?)(?P<limit>[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)"
)


class Scope(StrEnum):
    WHOLE_RUN = auto()
    EACH_SLICE = auto()
    EACH_LABEL = auto()


class End(StrEnum):
    """Of an interval."""

    LOWER = auto()
    UPPER = auto()


class Test(StrEnum):
    AT_LEAST = ">="
    ABOVE = ">"
    AT_MOST = "<="
    BELOW = "<"


class Audited(StrEnum):
    """What gates can test beside the metrics."""

    ROWS = auto()
    MISSING_PRED = auto()
    MISSING_TRUTH = auto()
    LABELLED_SHARE = auto()


@dataclass(frozen=True, kw_only=True)
class Gate:
    text: str
    scope: Scope
    end: End | None
    is_delta: bool
    name: str  # Of a metric, of what is audited, or for each label of a column of their figures.
    metric: Metric | None  # What must be counted for it. None for what is audited.
    test: Test
    limit: float


def parse_gates(texts: Iterable[str], among: Sequence[Metric]) -> list[Gate]:
    """`among` are the run's metrics, which may include the user's own."""
    return [_parse(text, among) for text in texts]


def _parse(text: str, among: Sequence[Metric]) -> Gate:
    match = _GATE.fullmatch(re.sub(r"\s*([()<>=])\s*", r"\1", text.strip()).lower())
    if not match or len(match["closing"]) != len([part for part in ("scope", "end", "delta") if match[part]]):
        raise UsageError(
            f"Cannot read the gate {text!r}. Quote it in the shell, and write it like 'f1_macro>=0.8', "
            "'lower(delta(f1_micro))>=-0.01' or 'each_label(recall)>=0.3'."
        )
    name, scope, is_delta = match["name"], Scope(match["scope"] or Scope.WHOLE_RUN), bool(match["delta"])
    end, metric = End(match["end"]) if match["end"] else None, None
    if name in list(Audited):
        is_of_slices = scope is Scope.EACH_SLICE and name in (Audited.ROWS, Audited.LABELLED_SHARE) and not is_delta
        if end or not (scope is Scope.WHOLE_RUN or is_of_slices):
            raise UsageError(
                f"In the gate {text!r}: {name} takes only delta(). rows and labelled_share also take each_slice()."
            )
    elif scope is Scope.EACH_LABEL:
        if name not in (columns := [*RATIOS, *map(str, Area)]):
            raise UsageError(f"In the gate {text!r}, each_label takes one of {listed(columns)}.")
        if end and (is_delta or name not in TRIALS_OF):
            raise UsageError(
                f"In the gate {text!r}: a label has intervals for its precision and recall alone, not their changes."
            )
        metric = find_metric(f"{name}_{Average.MACRO}")
    else:
        metric = find_metric(name, among)
        name = metric.name
    return Gate(
        text=text,
        scope=scope,
        end=end,
        is_delta=is_delta,
        name=name,
        metric=metric,
        test=Test(match["test"]),
        limit=float(match["limit"]),
    )


def check_gates(
    gates: Iterable[Gate], *, has_intervals: bool, by: Sequence[Sequence[str]], baseline: Run | None
) -> None:
    """Refuses a gate that could never be judged, before any data is read."""
    for gate in gates:
        needs = []
        if gate.end and not has_intervals:
            needs.append("--ci")
        if gate.scope is Scope.EACH_SLICE and not by:
            needs.append("--by")
        if gate.is_delta:
            needs += ["--baseline"] if baseline is None else _needs_of_baseline(gate, baseline, by)
        if needs:
            raise UsageError(f"The gate {gate.text!r} needs {' and '.join(needs)}.")


def _needs_of_baseline(gate: Gate, baseline: Run, by: Sequence[Sequence[str]]) -> list[str]:
    def folded(cross: Sequence[str]) -> tuple[str, ...]:
        return tuple(column.strip().casefold() for column in cross)

    needs = []
    if gate.metric is not None and not can_judge(gate, baseline):
        needs.append(f"a baseline evaluated with -m {gate.metric.name}")
    if gate.end and not baseline.ci_level:
        needs.append("a baseline evaluated with --ci")
    if gate.scope is Scope.EACH_SLICE and not set(map(folded, by)) <= set(map(folded, baseline.by)):
        needs.append("a baseline with the same --by")
    return needs


def can_judge(gate: Gate, run: Run) -> bool:
    """Whether the run holds the statistics, or the saved figures of a user's metric."""
    if gate.metric is None:
        return True
    versions = [gate.metric, *(metric for metric in run.metrics if metric.is_same_as(gate.metric))]
    slicings = run.slices if gate.scope is Scope.EACH_SLICE else ()
    return any(run.allows(metric) and all(slices.allows(metric) for slices in slicings) for metric in versions)
