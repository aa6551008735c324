"""Compiles a kernel on its first call, for explicit signatures only."""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial, wraps
from typing import Any

import numba
from numba import types
from numba.core.caching import FunctionCache
from numba.extending import register_jitable

inlined: Callable[[Callable[..., Any]], Callable[..., Any]] = register_jitable(error_model="numpy")
_compiling = threading.Lock()


def _numba_type(spelling: str) -> Any:
    name, bracket, rest = spelling.partition("[")
    scalar = getattr(types, name)
    return types.Array(scalar, rest.count(",") + 1, "C", readonly=not rest.endswith("!")) if bracket else scalar


def _compiled(function: Callable[..., Any], signatures: list[tuple[Any, ...]]) -> Any:
    build = partial(numba.njit, signatures, nogil=True, error_model="numpy")
    try:
        return build(cache=True)(function)
    except Exception:  # Nowhere to write, or a cache that a crash left empty or cut short. Its errors are of any type.
        with suppress(RuntimeError, OSError):
            FunctionCache(function).flush()  # So that the next run caches afresh.
        return build(cache=False)(function)


def kernel(arguments: str, each: tuple[str, ...] = ("",)) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """`arguments` is like "int64[] T[,]! boolean": `!` marks an array that is written, and T is each of `each`.

    Signatures are explicit because processes that compile different ones at once corrupt Numba's cache.
    """
    signatures = [tuple(_numba_type(word.replace("T", name)) for word in arguments.split()) for name in each]

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        compiled: list[Callable[..., Any]] = []

        @wraps(function)
        def call(*values: Any) -> Any:
            if not compiled:
                with _compiling:
                    if not compiled:
                        compiled.append(_compiled(function, signatures))
            return compiled[0](*values)

        return call

    return decorate
