"""From what the user asked for to metrics. No other code reads a metric's name."""

import re
from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from typing import Any, TypeVar

from mlbatch.errors import UsageError, suggestion
from mlbatch.metrics.catalog import BINARY, CATALOG, CHOU, SINGLE_LABEL, f_beta_metric
from mlbatch.metrics.custom import imported, users_metrics
from mlbatch.metrics.metric import Average, Classes, Metric

T = TypeVar("T")
_ALL = "all"
_GROUPS = {"chou": tuple(CHOU), "single_label": SINGLE_LABEL, "binary": BINARY}
_LARGEST_K = 1_000_000
_AVERAGES = "|".join(Average)
_SPELLINGS = {alias: metric for metric in CATALOG.values() for alias in (metric.name, *metric.aliases)}
_AMBIGUOUS = {
    "coverage": "chou_coverage (row recall), coverage_error (ranking depth), or label_coverage@k",
}


def find_metric(spelling: str, among: Sequence[Metric] = ()) -> Metric:
    """One of the catalog, or else one of the user's own that is `among` these."""
    name = _tidied(spelling)
    if metric := _in_catalog(name, spelling) or next((each for each in among if each.name == name), None):
        return metric
    if name in _AMBIGUOUS:
        raise UsageError(f"{spelling!r} means several things. Choose {_AMBIGUOUS[name]}.")
    names = [*CATALOG, *(each.name for each in among if each.origin is not None)]
    if averages := [known for known in names if re.fullmatch(rf"{re.escape(name)}(_({_AVERAGES})|@k)", known)]:
        raise UsageError(f"{spelling!r} needs an average. Choose {', '.join(averages)}.")
    hint = suggestion(name, [*_SPELLINGS, *names])
    raise UsageError(f"Unknown metric {spelling!r}.{hint} 'mlbatch metrics' lists them all.")


class ByMetric(dict[str, T]):
    """Its keys are the metrics' first names, but it answers to any spelling that `metric` takes."""

    def _first_name(self, spelling: object) -> Any:
        if super().__contains__(spelling) or not isinstance(spelling, str):
            return spelling
        try:
            name = find_metric(spelling).name
        except UsageError:
            name = _tidied(spelling)  # Perhaps one of the user's own.
        return name if super().__contains__(name) else spelling

    def __getitem__(self, spelling: str) -> T:
        return super().__getitem__(self._first_name(spelling))

    def __contains__(self, spelling: object) -> bool:
        return super().__contains__(self._first_name(spelling))

    def get(self, spelling: str, default: Any = None, /) -> Any:
        return super().get(self._first_name(spelling), default)


def _tidied(spelling: str) -> str:
    return spelling.strip().lower().replace("-", "_")


def _in_catalog(name: str, spelling: str) -> Metric | None:
    stem, _, k = name.partition("@")
    if f"{stem}@k" in CATALOG and k:
        if not re.fullmatch(r"[0-9]{1,7}", k) or not 1 <= int(k) <= _LARGEST_K:
            raise UsageError(f"In {spelling!r}, k must be a whole number from 1 to {_LARGEST_K:,}, as in {stem}@5.")
        return CATALOG[f"{stem}@k"].at(int(k))
    if name in _SPELLINGS:
        return _SPELLINGS[name]
    f_beta = re.fullmatch(rf"f([0-9]{{1,3}}(?:\.[0-9]{{1,3}})?)_({_AVERAGES})", name)
    if f_beta and Fraction(f_beta[1]):
        metric = f_beta_metric(Fraction(f_beta[1]), Average(f_beta[2]))
        return CATALOG.get(metric.name, metric)
    return None


def find_metrics(
    choices: Iterable[Any], is_possible: Callable[[Metric], bool] = lambda _: True, among: Sequence[Metric] = ()
) -> list[Metric]:
    """Each choice is a name, a group, a user's object or `module:name`. All the bad ones are reported together.

    The group `all` takes only the metrics that are possible, and none that needs one label a row.
    """
    found: dict[str, Metric] = {}
    problems = []
    for choice in choices:
        try:
            for metric in _expanded(choice, is_possible, among):
                if found.get(metric.name, metric).version != metric.version:
                    raise UsageError(f"Two different metrics are named {metric.name!r}. Rename one.")
                found.setdefault(metric.name, metric)
        except UsageError as error:
            problems.append(str(error))
    if problems:
        raise UsageError("\n".join(problems))
    return list(found.values())


def _expanded(choice: Any, is_possible: Callable[[Metric], bool], among: Sequence[Metric]) -> list[Metric]:
    if not isinstance(choice, str) or ":" in choice:
        metrics = users_metrics(imported(choice) if isinstance(choice, str) else choice)
        if taken := [metric.name for metric in metrics if _in_catalog(metric.name, metric.name)]:
            raise UsageError(f"mlbatch has a metric named {taken[0]!r} already. Give yours another name.")
        return metrics
    if group := _GROUPS.get(_tidied(choice)):
        return [CATALOG[name] for name in group]
    if choice.lower() == _ALL:
        for_any_rows = [name for name, metric in CATALOG.items() if metric.classes is Classes.ANY]
        names = dict.fromkeys(name.replace("@k", f"@{k}") for name in for_any_rows for k in (1, 3, 5))
        return list(filter(is_possible, map(find_metric, names)))
    return [find_metric(choice, among)]
