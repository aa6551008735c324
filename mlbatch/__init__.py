"""Exact multi-label classification metrics for large prediction dumps."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mlbatch.errors import DataError, MlbatchError, NoRowsError, RunError, UsageError
from mlbatch.version import __version__

if TYPE_CHECKING:
    from mlbatch.api import compare, evaluate, load, merge, tune
    from mlbatch.result import Comparison, Result, Tuning

__all__ = [
    "Comparison",
    "DataError",
    "MlbatchError",
    "NoRowsError",
    "Result",
    "RunError",
    "Tuning",
    "UsageError",
    "__version__",
    "compare",
    "evaluate",
    "load",
    "merge",
    "tune",
]


def __getattr__(name: str) -> Any:
    # Polars, PyArrow and Numba take most of a second to import, which `--help` must not pay.
    if name not in __all__:
        raise AttributeError(f"module 'mlbatch' has no attribute {name!r}")
    return getattr(import_module("mlbatch.result" if name[0].isupper() else "mlbatch.api"), name)


def __dir__() -> list[str]:
    return __all__
