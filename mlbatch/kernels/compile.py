"""Compiles a kernel on its first call, for explicit signatures only."""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial, wraps
from typing import Any

import numba
from numba import types
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.extending import register_jitable

inlined: Callable[[Callable[..., Any]], Callable[..., Any]] = register_jitable(error_model="numpy")
_compiling = threading.Lock()


def _numba_type(spelling: str) -> Any:
    name, bracket, rest = spelling.partition("[")
    scalar = getattr(types, name)
    if not bracket:
        return scalar
    return types.Array(scalar, ndim=rest.count(",") + 1, layout="C", readonly=not rest.endswith("!"))


class _LeanCache(FunctionCache):
    """Loads compiled code without first importing Numba's whole compiler, and SciPy with it: a quarter of a second."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)  # A kernel that makes an array needs Numba's allocator.
        return self._load_overload(signature, context)


def _compiled(function: Callable[..., Any], signatures: list[tuple[Any, ...]]) -> Any:
    jit = partial(numba.njit, nogil=True, error_model="numpy")
    try:
        dispatcher = jit(function)
        dispatcher._cache = _LeanCache(function)
        for signature in signatures:
            dispatcher.compile(signature)
        dispatcher.disable_compile()
        return dispatcher
    except Exception:  # Nowhere to write, or a cache that a crash left empty or cut short. Its errors are of any type.
        with suppress(RuntimeError, OSError):
            FunctionCache(function).flush()  # So that the next run caches afresh.
        return jit(signatures)(function)


def kernel(arguments: str, each: tuple[str, ...] = ("",)) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """`arguments` is like "int64[] T[,]! boolean": `!` marks an array that is written, and T is each of `each`.

    Signatures are explicit because processes that compile different ones at once corrupt Numba's cache.
    """
    signatures = [tuple(map(_numba_type, arguments.replace("T", name).split())) for name in each]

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
