"""Metrics of the user's own: a function of tp, fp, fn and tn, or a `Metric` over statistics of their own."""

import math
import re
import sys
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pkgutil import resolve_name
from typing import Any

import numpy as np
import polars as pl

from mlbatch.arrays import Array
from mlbatch.errors import UsageError, listed
from mlbatch.fingerprint import fingerprint, package_of
from mlbatch.metrics.catalog import ratio_metric
from mlbatch.metrics.metric import UNBOUNDED, Average, Better, Metric
from mlbatch.metrics.outcomes import Outcomes
from mlbatch.metrics.sets import AtZero, Ratio
from mlbatch.metrics.view import View
from mlbatch.stats.schema import BUCKET, LEFT_OUT, ROW, ROWS, SLICE, WEIGHT, Schema
from mlbatch.stats.statistic import Statistic
from mlbatch.stats.users_code import blaming

CountsFunction = Callable[[float, float, float, float], float]
_NAME = r"[a-z][a-z0-9_]{0,59}(@[0-9]{1,7})?"
_TAKEN = ("all", "chou", "by", "rows", "labels", "missing_pred", "missing_truth", "labelled_share")
_ROUNDING = 1e-9  # How far a value may overstep its bounds.


def counts_metric(
    function: CountsFunction,
    average: Average | str,
    *,
    name: str | None = None,
    better: Better | str = Better.HIGHER,
    bounds: tuple[float, float] = UNBOUNDED,
) -> Metric:
    """A metric from a function of four numbers, tp, fp, fn and tn. Its name ends in the average."""
    stem = name or getattr(function, "__name__", "").lower()
    with blaming("counts_metric"):
        average, better = Average(average), Better(better)
    ratio = Ratio(partial(_terms_of, function, stem), AtZero.ZERO_DIVISION)
    text = (function.__doc__ or "a function of tp, fp, fn and tn").strip().partition("\n")[0].rstrip(".")
    metric = ratio_metric(stem, ratio, average, text=text, bounds=bounds)
    return replace(metric, better=better, origin=function)


def _terms_of(function: CountsFunction, name: str, outcomes: Outcomes) -> tuple[Array, Array]:
    """One call for each distinct set of counts, with plain numbers. On arrays, `np.mean([a, b])` would mix labels."""
    counts = pl.DataFrame({"tp": outcomes.tp, "fp": outcomes.fp, "fn": outcomes.fn, "tn": outcomes.tn})
    distinct = counts.unique()
    with blaming(f"The metric {name!r}"), np.errstate(divide="ignore", invalid="ignore"):
        found = pl.Series("value", [_value_of(function, row) for row in distinct.iter_rows()], pl.Float64)
    values = counts.join(distinct.with_columns(found), counts.columns, maintain_order="left")["value"].to_numpy()
    is_defined = np.isfinite(values)
    return np.where(is_defined, values, 0.0), np.where(is_defined, 1.0, 0.0)


def _value_of(function: CountsFunction, counts: tuple[float, ...]) -> float:
    try:
        return float(function(*counts))
    except ZeroDivisionError:
        return math.nan


def imported(spelling: str) -> Any:
    """The object that `package.module:name` names. The working folder is searched last."""
    if "" not in sys.path:
        sys.path.append("")
    with blaming(f"Importing the metric {spelling!r}"):
        return resolve_name(spelling)


def users_metrics(given: Any) -> list[Metric]:
    """A bare function names no average, so it gives the micro and the macro one."""
    if isinstance(given, Metric):
        if given.version:  # It has been through here, or comes from a saved run.
            return [given]
        return [_guarded(given)]
    if not callable(given) or isinstance(given, type):
        raise UsageError(f"A metric is a name, a function of tp, fp, fn and tn, or a Metric, and not {given!r}.")
    return [_guarded(counts_metric(given, average)) for average in (Average.MICRO, Average.MACRO)]


def _guarded(metric: Metric) -> Metric:
    if not re.fullmatch(_NAME, metric.name) or metric.name in _TAKEN or metric.name.endswith(("_lower", "_upper")):
        raise UsageError(
            f"A metric cannot be named {metric.name!r}. Use lower-case letters, digits and underscores, and none of "
            f"{listed(_TAKEN)}. To name a lambda, give it to counts_metric with name=."
        )
    with blaming(f"The metric {metric.name!r}"):
        statistics = tuple(metric.statistics)
        average, better, (low, high) = Average(metric.average), Better(metric.better), map(float, metric.bounds)
    for statistic in statistics:
        if problem := _problem_with(statistic):
            raise UsageError(f"The statistic {statistic!r} of the metric {metric.name!r} {problem}.")
    metric = replace(
        metric,
        statistics=statistics,
        average=average,
        better=better,
        bounds=(low, high),
        origin=metric.origin or metric,
    )
    version = fingerprint((metric.formula, statistics), modules=modules_of([metric]))
    return replace(metric, formula=partial(_checked_values, metric), version=version)


def _problem_with(statistic: Any) -> str | None:
    if not isinstance(statistic, Statistic) or not isinstance(getattr(statistic, "schema", None), Schema):
        return "must be an instance of a subclass of Statistic, with a Schema as its `schema`"
    if statistic.is_built_in:
        return None
    schema = statistic.schema
    if type(statistic).merge is not Statistic.merge or not (schema.is_additive and schema.is_grouped):
        return "must merge by adding up, since weights, slices and intervals rest on that"
    if not all(isinstance(names, tuple) for names in (schema.keys, schema.counts, schema.fractions, schema.labels)):
        return "needs tuples of names in its schema, such as ('hits',)"
    columns = [*schema.keys, *schema.counts, *schema.fractions]
    is_reserved = {ROW, SLICE, BUCKET, LEFT_OUT} & set(columns) or {ROWS, WEIGHT} & {*schema.keys, *schema.fractions}
    if not schema.sums or len(set(columns)) < len(columns) or is_reserved or not set(schema.labels) <= set(schema.keys):
        return (
            "needs a schema with at least one count or fraction, labels that are among its keys, and distinct "
            f"columns other than {listed([ROW, SLICE, BUCKET, LEFT_OUT])}"
        )
    return None


def _checked_values(metric: Metric, view: View) -> Array:
    culprit = f"The formula of {metric.name!r}"
    with blaming(culprit), np.errstate(divide="ignore", invalid="ignore"):
        values = np.asarray(metric.formula(view.limited_to(metric.all_statistics)), np.float64)
    if values.shape != (view.groups.count,):
        raise UsageError(f"{culprit} must give an array with one value for each group, as view.total and view.sum do.")
    values = np.where(np.isfinite(values) & (view.weight > 0), values, np.nan)
    low, high = metric.bounds
    if len(beyond := values[(values < low - _ROUNDING) | (values > high + _ROUNDING)]):
        raise UsageError(f"{culprit} gave {beyond[0]:g}, which is outside its bounds, {low:g} to {high:g}.")
    return values


def modules_of(metrics: Iterable[Metric]) -> set[str]:
    """Where the code of the users' metrics is."""
    pieces: list[Any] = []
    for metric in metrics:
        if isinstance(metric.origin, Metric):
            pieces += [metric.origin.formula, *metric.statistics]
        elif metric.origin is not None:
            pieces.append(metric.origin)
    functions = (piece.func if isinstance(piece, partial) else piece for piece in pieces)
    modules = {getattr(function, "__module__", None) or "mlbatch" for function in functions}
    return {module for module in modules if package_of(module) != "mlbatch"}
