"""Digests of everything that decides a run's result.

Data is digested by its content, and a user's function by its code and the values that it reads.
"""

from __future__ import annotations

import copyreg
import functools
import hashlib
import sys
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ...dsl.declaration import Declaration
from ...dsl.records import to_record
from ..data.trials import Trials
from ..model import Model
from ..storage import compatibility

_PACKAGE = __name__.partition(".")[0]
_PLAIN = (type(None), type(...), bool, int, float, complex, str, bytes)


class Opaque(Exception):
    """The content of a value cannot be digested."""


def is_users(namespace: dict[str, Any]) -> bool:
    """Whether a module's code is the user's own, and so may change, or be missing on another machine."""
    name, file = str(namespace.get("__name__")), namespace.get("__file__")
    if name == "__main__" or name not in sys.modules:
        return True
    if name.partition(".")[0] == _PACKAGE or not isinstance(file, str):
        return False
    installed = {"site-packages", "dist-packages"} & set(Path(file).parts)
    return not (installed or _is_standard(file))


@functools.cache
def _is_standard(file: str) -> bool:
    # Homebrew's standard library lies behind a link, so it has more than one path.
    return Path(file).resolve().is_relative_to(Path(functools.__file__).resolve().parent)


class Fingerprints:
    """Gives equal digests for equal content, in every process. Digests are cached, so objects must not change."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[Any, str]] = {}
        self._open: dict[int, int] = {}
        self._cycles = 0

    def __call__(self, value: Any) -> str:
        try:
            return self._digest(value)
        except Exception as problem:
            raise Opaque(f"{type(problem).__name__}: {problem}") from problem

    def _digest(self, value: Any) -> str:
        if type(value) in _PLAIN:
            return repr(value)
        if id(value) in self._known:
            return self._known[id(value)][1]
        if id(value) in self._open:
            self._cycles += 1
            return f"^{len(self._open) - self._open[id(value)]}"
        self._open[id(value)], cycles = len(self._open), self._cycles
        try:
            if type(value) is np.ndarray and not value.dtype.hasobject:
                digest = hashlib.sha256(repr((value.dtype.descr, value.shape)).encode())
                digest.update(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
            else:
                digest = hashlib.sha256(repr([self._digest(part) for part in self._parts(value)]).encode())
        finally:
            del self._open[id(value)]
        if cycles == self._cycles:  # within a cycle, a digest depends on where the cycle was entered
            self._known[id(value)] = (value, digest.hexdigest())
        return digest.hexdigest()

    def _parts(self, value: Any) -> list[Any]:
        if type(value) in (list, tuple):
            return [type(value).__name__, *value]
        if type(value) is dict:
            return ["dict", *value, *value.values()]
        if isinstance(value, set | frozenset):
            return ["set", *sorted(map(self._digest, value))]
        if isinstance(value, Trials):
            return ["trials", value._record()]
        if isinstance(value, Declaration):
            return ["network", compatibility.network_record(to_record(value))]
        if isinstance(value, Model):
            record, *recipe = value.__reduce__()[1]
            while recipe[-1] is None:  # drop unused settings that version 0.1 did not have
                recipe.pop()
            return ["object", Model, (compatibility.network_record(record), *recipe)]
        if isinstance(value, types.ModuleType):
            return ["module", compatibility.module_name(value.__name__)]
        if isinstance(value, types.CodeType):
            shape = (value.co_argcount, value.co_kwonlyargcount, value.co_varnames, value.co_exceptiontable)
            return ["code", value.co_code, value.co_consts, value.co_names, shape]
        if isinstance(value, types.FunctionType):
            closure = [cell.cell_contents for cell in value.__closure__ or ()]
            if not is_users(value.__globals__):
                return ["function", *_name(value), closure]
            read = _read_from(value.__globals__, list(dict.fromkeys(_names(value.__code__))), closure)
            return ["function", value.__code__, value.__defaults__, value.__kwdefaults__, closure, read]
        if isinstance(value, type):
            module = sys.modules.get(value.__module__)
            if module and not is_users(vars(module)):
                return ["class", *_name(value)]
            own = {name: x for name, x in vars(value).items() if callable(x) or not name.startswith(("__", "_abc_"))}
            return ["class", value.__bases__, own]
        if isinstance(value, types.MemberDescriptorType):
            return ["slot", value.__name__]
        for wrapped in ("__wrapped__", "fget", "func"):  # caches, static and class methods, and properties
            if hasattr(type(value), "__get__") and hasattr(value, wrapped) and type(value) is not functools.partial:
                return [wrapped, getattr(value, wrapped), getattr(value, "__self__", None)]
        if isinstance(value, types.MethodType):
            return ["method", value.__func__, value.__self__]
        reducer = copyreg.dispatch_table.get(type(value))
        reduced = reducer(value) if reducer else value.__reduce_ex__(4)
        if isinstance(reduced, str):
            return ["global", getattr(value, "__module__", None), reduced]
        return ["object", *(list(part) if isinstance(part, Iterator) else part for part in reduced)]


def _name(value: type | types.FunctionType) -> tuple[str | None, str]:
    return value.__module__ and compatibility.home(value.__module__, value.__qualname__), value.__qualname__


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)


def _read_from(namespace: dict[str, Any], names: list[str], closure: list[Any]) -> list[Any]:
    """Look up `names` in `namespace`, and in any of the user's modules that it or `closure` refers to."""
    read = [(name, namespace[name]) for name in names if name in namespace]
    waiting, seen = [*closure, *(value for _, value in read)], set()
    while waiting:
        module = waiting.pop()
        if isinstance(module, types.ModuleType) and module not in seen and is_users(vars(module)):
            seen.add(module)
            found = [(name, vars(module)[name]) for name in names if name in vars(module)]
            read += found
            waiting += (value for _, value in found)
    return read
