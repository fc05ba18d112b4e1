"""The position of each array in the kernel's structs. The templates and the runtime both use this."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..ir.arrays import Array, Axis, Role
from ..ir.system import SUMS, System
from .cython import Needs
from .products import Product
from .sparse_plans import padded_count, sparse_plan

_LONG, _ALIGNED = 512, 16  # with one lane, loops over long arrays are faster if those start on a cache line


@dataclass(frozen=True)
class Sums:
    """Where one parameter's gradient is summed, as the numbers of vectors and weights before it in Gradient."""

    parameter: Array
    vectors_before: int
    weights_before: int
    in_lanes: bool  # whether each lane has its own sums


@dataclass(frozen=True)
class Offsets:
    """What the driver must know of the structs. Each member is as in `Structs`."""

    values: dict[str, int]
    gradient: dict[str, int]
    sums: list[Sums]
    weights: list[Array]
    weights_at: int  # the number of vectors before them in Parameters
    kept_size: int
    value_count: int


def stored(array: Array) -> int:
    """The number of entries stored. It is at least 1, because a mask may keep none and C has no empty arrays."""
    return max(array.size, 1)


def offsets(arrays: Iterable[Array]) -> dict[str, int]:
    arrays = list(arrays)
    return dict(zip((a.name for a in arrays), itertools.accumulate(map(stored, arrays), initial=0), strict=False))


class Structs:
    """Lays out the structs. `kept` names the arrays that some derivative reads.

    `in_steps` and `outside_steps` name those that the derivatives of a step or the dynamics read, and the others.
    """

    def __init__(
        self, system: System, needs: Needs, kept: set[str], in_steps: set[str], outside_steps: set[str]
    ) -> None:
        self._system, self.needs = system, needs
        parameters = self._arrays(system.parameters.values())

        # Parameters holds what is constant across samples. The driver fills in the rows and the weights.
        self.rows = [array for array in parameters if array.by]
        self.totals = self._arrays([*system.parts(SUMS), *system.with_role(Role.TOTAL)])
        self.constants = self._arrays(name for name in system.with_role(Role.CONSTANT) if name in needs.members)
        self.weights = [array for array in parameters if not array.by]

        # Gradient starts with the same members as Parameters, so that the same offsets apply to both.
        self.vectors = [*self.rows, *self.totals, *self.constants]
        given = self._arrays([*system.streams, *system.given_starts.values()])
        self.lane_sums = [array for array in (*self.weights, *given) if array.name in needs.gradients]

        # Sample holds a pointer to each stream of the trials: these, the clamps and the starts.
        self.streams = self._arrays([*system.streams, *system.cotangents.values()])

        self.partials = [array for array in system.arrays.values() if array.role is Role.PARTIAL]

        # Values starts with the arrays that go on the tape. The parts of a vector stay contiguous.
        vectors = [array.parts for array in system.arrays.values() if array.parts and array.role is not Role.TOTAL]
        in_vectors = {part for parts in vectors for part in parts}
        singles = [name for name, array in system.arrays.items() if array.role is Role.SUPPLIED and array.parts is None]
        singles += [name for name in system.with_role(Role.VALUE) if name in needs.members]
        unused = (name for name in singles if system.arrays[name].shares and name not in needs.members)
        elsewhere = in_vectors.union(system.recalled, system.routes, unused)
        blocks = [*vectors, *((name,) for name in singles if name not in elsewhere)]
        kept, late, early = (
            {part for name in names for part in system.parts(name)} for names in (kept, in_steps, outside_steps)
        )
        blocks.sort(key=lambda block: 2 if early.isdisjoint(block) else not late.isdisjoint(block))
        unlogged = (block for block in blocks if early.intersection(block) and late.isdisjoint(block))
        self.first_logged = self.size(self._arrays(name for block in unlogged for name in block))
        self.kept_outside_steps = self._arrays(name for block in blocks if early.intersection(block) for name in block)
        self.kept = self._arrays(name for block in blocks if kept.intersection(block) for name in block)
        self.temporaries = self._arrays(name for block in blocks if not kept.intersection(block) for name in block)
        if max(map(stored, self.temporaries), default=0) >= _LONG and (gap := -self.size(self.kept) % _ALIGNED):
            self.temporaries.insert(0, Array("aligning", "aligning", Role.VALUE, (Axis("gap", gap),)))
        self.kept_size, self.value_count = self.size(self.kept), self.size(self.kept + self.temporaries)
        self.values = offsets(self.kept + self.temporaries)
        for array in system.arrays.values():
            if array.parts is not None and array.role is not Role.TOTAL:
                self.values[array.name] = self.values[array.parts[0]] if array.parts else 0

    def offsets(self) -> Offsets:
        sizes = self.size(self.vectors), self.kept_size, self.value_count
        return Offsets(self.values, self.gradient, self.sums, self.weights, *sizes)

    @staticmethod
    def size(arrays: Iterable[Array]) -> int:
        return sum(map(stored, arrays))

    @cached_property
    def gradient(self) -> dict[str, int]:
        """The offsets of the vectors in Gradient."""
        return offsets(self.vectors + self.lane_sums)

    @cached_property
    def sums(self) -> list[Sums]:
        outers, vectors = [product.weights for product in self.needs.outers.values()], self.vectors + self.lane_sums
        before = offsets(outers)
        in_lanes = [Sums(a, self.gradient[a.name], 0, True) for a in self.lane_sums if a.role is Role.PARAMETER]
        return in_lanes + [Sums(array, self.size(vectors), before[array.name], False) for array in outers]

    @cached_property
    def tables(self) -> dict[str, np.ndarray]:
        """The kernel's index tables, in the order in which it receives them."""
        known = {name: table for entries in self._system.entries.values() for name, table in entries.tables.items()}
        found = {name: known[name] for name in self.needs.tables} | self.needs.fanouts | self._system.tables
        for panel, product in self.needs.panels.items():
            if product.entries:
                ends = list(product.entries.tables.values())
                found[f"plan_{panel}"] = sparse_plan(*ends[:: 1 if product.kind == "rows" else -1])
        return {name: np.ascontiguousarray(table, np.int32) for name, table in found.items()}

    def panel_size(self, panel: str) -> int:
        product = self.needs.panels[panel]
        rows, columns = product.shape[:: 1 if product.kind == "rows" else -1]
        # Leave room to pad the rows to a whole vector, and to align the start.
        return padded_count(self.tables[f"plan_{panel}"]) if product.entries else (rows + 15) * columns + 16

    @staticmethod
    def queue_size(product: Product) -> int:
        """The size of a queue, which allows for at least outer.h's queue_length, plus spare rows for the edge tiles."""
        units = sum(product.shape)
        return (units + 8) * min(33, 10 + 1024 // units)

    def _arrays(self, names: Iterable[str]) -> list[Array]:
        return [self._system.arrays[name] for name in names]
