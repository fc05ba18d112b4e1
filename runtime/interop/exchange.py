"""A prepared call whose arguments and results are another library's buffers. The driver copies them in and out."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..execution.calls import Call
from ..execution.interface import Copy, array_of, fill


class ArrayType(NamedTuple):
    shape: tuple[int, ...]
    is_double: bool

    @property
    def dtype(self) -> type:
        return np.float64 if self.is_double else np.float32


class Link(NamedTuple):
    """An array that the jobs use, and the flat index in the buffer of each entry. None means the same order."""

    own: np.ndarray
    places: np.ndarray | None


Buffer = tuple[ArrayType, list[Link]]


class Exchange:
    """`calls` has the call itself, and then any that must come before it."""

    def __init__(self, calls: list[Call], given: list[Buffer], results: list[tuple[ArrayType, Link]]) -> None:
        self.call, self.results = calls[0], [form for form, _ in results]
        self._kept, copies = list[object](calls), []
        for index, (form, links) in enumerate([*given, *((form, [link]) for form, link in results)]):
            size = math.prod(form.shape)
            for own, places in links:
                in_order = places is None or (own.size == size and np.array_equal(places.ravel(), np.arange(size)))
                table = None if in_order else np.ascontiguousarray(places, np.int64)
                self._kept += [own, table]
                inside = own.ctypes.data, own.size, own.itemsize == 8, None if table is None else table.ctypes.data
                copies.append(Copy(index, size, form.is_double, *inside))
        counts = {"copies_in": sum(len(links) for _, links in given), "copy_count": len(copies)}
        fill(self.call.struct, copies=array_of(Copy, copies), first=calls[1].address if calls[1:] else None, **counts)

    def __call__(self, arrays: Sequence[np.ndarray]) -> tuple[list[np.ndarray], bool]:
        """Return the results, and whether the run was finite. The arrays must have the forms that were given."""
        results: list[np.ndarray] = [np.empty(form.shape, form.dtype) for form in self.results]
        buffers = [*map(np.ascontiguousarray, arrays), *results]
        return results, self.call.perform((ctypes.c_void_p * len(buffers))(*(x.ctypes.data for x in buffers)))
