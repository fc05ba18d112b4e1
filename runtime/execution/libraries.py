"""Builds and loads the driver and a network's kernel."""

from __future__ import annotations

import ctypes
import functools
import os
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...codegen.emit.rendering import INCLUDE
from ...dsl.exceptions import DeclarationError
from ..build import cache
from ..build.toolchain import Toolchain
from .interface import DRIVER

# A source of more characters than this is built with -O1. That compiles long scalar code much faster and gives the same
# results bit for bit.
_LONG_SOURCE = 60_000


@dataclass(frozen=True)
class Libraries:
    """The entry points of a loaded kernel and of the driver that runs it."""

    describe: int  # the address of the kernel's one entry point
    memory_needed: Any  # this and `perform_for_python` are the driver's functions
    perform: int  # the address of the driver's entry for C
    perform_for_python: Any
    lender: Lender | None = None


class Lender:
    """Builds the library with a kernel's implicit method when a run first asks for it. See stiffness.pxi."""

    def __init__(self, make: Callable[[], tuple[Libraries, Iterable[np.ndarray]]]) -> None:
        self._make, self._lock = make, threading.Lock()
        self._loan: np.ndarray | None = None
        self._failure: BaseException | None = None
        self.refusal: str | None = None  # why the network has no implicit method
        self._callback = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.POINTER(ctypes.c_int64))(self._lend)
        self.address = ctypes.cast(self._callback, ctypes.c_void_p).value

    def raise_failure(self) -> None:
        """An error cannot pass through the driver. It stops the run, and is raised afterwards."""
        if failure := self._failure:
            self._failure = None
            raise failure

    def _lend(self, stop: Any) -> int | None:
        with self._lock:
            if self._loan is None and not (self.refusal or self._failure):
                try:
                    built, tables = self._make()
                    self._loan = np.array([built.describe, *(table.ctypes.data for table in tables)], np.uintp)
                except DeclarationError as refusal:
                    self.refusal = str(refusal)
                except BaseException as failure:
                    self._failure = failure
            stop[0] |= self._failure is not None
        return None if self._loan is None else self._loan.ctypes.data


def build(source: str, bits: int, layout: str, toolchain: Toolchain) -> Libraries:
    """Load a kernel with this precision and this layout of lanes, and compile it first unless it is cached."""
    level = ["-O1", "-fstrict-aliasing"] if len(source) > _LONG_SOURCE else ["-O3"]
    level += toolchain.vectorising_flags * (layout == "ACROSS_UNITS")
    options = (*level, f"-DREAL_BITS={bits}", f"-DLAYOUT={layout}")
    driver, kernel = cache.load(toolchain, _driver(), cache.Compilation(source, options, (INCLUDE,)))
    return Libraries(ctypes.cast(kernel.describe, ctypes.c_void_p).value or 0, *_entries(driver))


@functools.cache
def _entries(driver: ctypes.CDLL) -> tuple[Any, Any, Any]:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=driver.forget_helpers)
    number, pointer = ctypes.c_int64, ctypes.c_void_p
    return (
        ctypes.CFUNCTYPE(number, pointer)(("memory_needed", driver)),
        ctypes.cast(driver.perform, pointer).value,
        ctypes.PYFUNCTYPE(number, pointer, pointer)(("perform_for_python", driver)),
    )


@functools.cache
def _driver() -> cache.Compilation:
    return cache.Compilation(
        (DRIVER / "driver.pyx").read_text(encoding="utf-8"), ("-O2", "-ftree-vectorize"), (INCLUDE, DRIVER)
    )
