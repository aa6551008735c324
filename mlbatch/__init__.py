"""Exact multi-label classification metrics for large prediction dumps."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mlbatch.errors import DataError, MlbatchError, NoRowsError, RunError, UsageError
from mlbatch.version import __version__

if TYPE_CHECKING:
    from mlbatch.api import compare, evaluate, load, merge, trend, tune
    from mlbatch.metrics.custom import counts_metric
    from mlbatch.metrics.metric import Metric
    from mlbatch.result import Comparison, Result, Trend, Tuning
    from mlbatch.scoring import scorer
    from mlbatch.stats.schema import Schema
    from mlbatch.stats.statistic import Input, Statistic

__all__ = [
    "Comparison",
    "DataError",
    "Input",
    "Metric",
    "MlbatchError",
    "NoRowsError",
    "Result",
    "RunError",
    "Schema",
    "Statistic",
    "Trend",
    "Tuning",
    "UsageError",
    "__version__",
    "compare",
    "counts_metric",
    "evaluate",
    "load",
    "merge",
    "scorer",
    "trend",
    "tune",
]
_HOMES = {
    "api": ("compare", "evaluate", "load", "merge", "trend", "tune"),
    "metrics.custom": ("counts_metric",),
    "metrics.metric": ("Metric",),
    "result": ("Comparison", "Result", "Trend", "Tuning"),
    "scoring": ("scorer",),
    "stats.schema": ("Schema",),
    "stats.statistic": ("Input", "Statistic"),
}


def __getattr__(name: str) -> Any:
    # Polars, PyArrow and Numba take most of a second to import, which `--help` must not pay.
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"mlbatch.{module}"), name)
    raise AttributeError(f"module 'mlbatch' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
