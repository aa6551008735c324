"""A digest of a user's object: its data, and its code as it is in memory, with all that the code refers to.

A repr may be cut short, a closure has none, and a source file may have changed since it was imported. So none of
those can tell whether two statistics count the same thing.
"""

import hashlib
import pickle
import sys
import sysconfig
from collections.abc import Collection, Iterator, Mapping
from enum import Enum
from functools import cached_property, partial
from pathlib import Path
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import polars as pl

_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, Enum, np.generic, type(Ellipsis))
# Python and dataclasses put these in every class, and pickling rewrites some of them.
_MADE_BY_PYTHON = ("__", "_abc_")
_OWN_SPECIAL_METHODS = ("__call__", "__post_init__", "__getitem__", "__contains__")


def package_of(module: str) -> str:
    return module.partition(".")[0]


def is_installed(package: str) -> bool:
    """Whether it comes with Python or from site-packages, and not from a folder of the user's."""
    file = getattr(sys.modules.get(package), "__file__", None)
    folders = (sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
    is_in_folders = file is not None and any(map(Path(file).is_relative_to, folders))
    return package == "mlbatch" or package in sys.stdlib_module_names or is_in_folders


def fingerprint(value: Any, *, modules: Collection[str] = ()) -> str:
    """Installed code goes by its name, but for the packages of these `modules`."""
    digest = hashlib.sha256()
    for piece in _Walk({package_of(module) for module in modules}).pieces(value):
        digest.update(piece if isinstance(piece, bytes) else piece.encode(errors="backslashreplace"))
        digest.update(b"\0")
    return digest.hexdigest()[:16]


class _Walk:
    def __init__(self, packages: set[str]) -> None:
        self._packages = packages
        self._open: list[Any] = []  # What is being walked, so that a cycle ends.
        self._walked_code: set[Any] = set()

    def _is_users(self, module: str | None) -> bool:
        package = package_of(module or "")
        return package in self._packages or not is_installed(package)

    def pieces(self, value: Any) -> Iterator[str | bytes]:
        if isinstance(value, _PLAIN):
            yield repr(value)
        elif any(value is outer for outer in self._open):
            yield "cycle"
        else:
            self._open.append(value)
            yield type(value).__name__
            for inner in self._contents(value):
                yield from self.pieces(inner)
            yield "end"
            self._open.pop()

    def _contents(self, value: Any) -> Collection[Any]:
        if isinstance(value, list | tuple):
            return value
        if isinstance(value, set | frozenset):  # Their order differs from process to process.
            return sorted(fingerprint(item, modules=self._packages) for item in value)
        if isinstance(value, Mapping):
            return list(value.items())
        if isinstance(value, np.ndarray):
            return [str(value.dtype), value.shape, value.tolist() if value.dtype.hasobject else value.tobytes()]
        if isinstance(value, pl.Series | pl.DataFrame):
            frame = pl.DataFrame(value)
            return [repr(dict(frame.schema)), repr(frame.rows())]
        if isinstance(value, CodeType):
            return [value.co_code, value.co_consts, value.co_names]
        if isinstance(value, ModuleType):
            return [value.__name__]
        if isinstance(value, FunctionType | type):
            return self._definition(value)
        return self._state(value)

    def _definition(self, value: FunctionType | type) -> list[Any]:
        if value in self._walked_code:
            return [value.__name__]
        self._walked_code.add(value)
        if isinstance(value, type):
            if not self._is_users(value.__module__):
                return [value.__name__]
            members = vars(value).items()
            own = {
                name: each
                for name, each in members
                if not name.startswith(_MADE_BY_PYTHON) or name in _OWN_SPECIAL_METHODS
            }
            return [value.__bases__, sorted(own.items())]
        closure = list(map(_content_of, value.__closure__ or ()))
        if not self._is_users(value.__module__):  # A library's wrapper holds the user's function in its closure.
            return [value.__qualname__, closure]
        return [value.__code__, value.__defaults__, value.__kwdefaults__, closure, self._referred_to(value)]

    def _referred_to(self, function: FunctionType) -> list[Any]:
        """Its globals, and what it may take from the user's modules, whether imported outside it or within."""
        names = sorted(set(_names_in(function.__code__)))
        found = [function.__globals__[name] for name in names if name in function.__globals__]
        modules = [each for each in found if isinstance(each, ModuleType)]
        modules += [sys.modules[name] for name in names if name in sys.modules and name not in function.__globals__]
        for module in modules:  # The list grows, for `package.module.name`.
            if self._is_users(module.__name__):
                members = [vars(module)[name] for name in names if name in vars(module)]
                modules += [each for each in members if isinstance(each, ModuleType) and each not in modules]
                found += members
        return found

    def _state(self, value: Any) -> list[Any]:
        if isinstance(value, partial):
            return [value.func, value.args, value.keywords]
        if isinstance(value, MethodType):
            return [value.__func__, value.__self__]
        if isinstance(value, property):
            return [value.fget]
        if isinstance(value, cached_property):
            return [value.func]
        if hasattr(value, "__wrapped__"):  # Cached, compiled, static and class methods.
            return [value.__wrapped__]
        if _is_plain_object(value):
            # What a cached property has stored follows from the rest.
            state = {
                name: each
                for name, each in vars(value).items()
                if not isinstance(getattr(type(value), name, None), cached_property)
            }
            return [type(value), sorted(state.items())]
        try:
            return [pickle.dumps(value, protocol=5)]
        except (pickle.PicklingError, TypeError, AttributeError):  # A lock or an open file.
            return [repr(value)]


def _content_of(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # The enclosing function never set this variable.
        return None


def _is_plain_object(value: Any) -> bool:
    """Whether its attributes are all its state."""
    kind: Any = type(value)
    is_usual = kind.__reduce__ is object.__reduce__ and kind.__new__ is object.__new__
    return is_usual and hasattr(value, "__dict__") and not getattr(kind, "__slots__", ())


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
