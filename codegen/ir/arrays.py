"""Arrays with named axes, and references to their entries."""

from __future__ import annotations

import enum
import functools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import sympy as sp

from ...dsl.expressions import nodes

INDICES = ("i", "j", "k")


@dataclass(frozen=True)
class Axis:
    """A group's units, the modes of low-rank weights, or a list of connections."""

    name: str
    size: int


@dataclass(frozen=True)
class Lookup:
    """The index `table[index]`. Writing through it is a scatter-add."""

    table: str
    index: str


Index = str | int | Lookup  # a loop's letter, a fixed position, or a table's entry
Loops = Mapping[str, Axis]


def loops_over(*axes: Axis) -> dict[str, Axis]:
    """Assign an index to each axis. An axis of size 1 gets none, which is enough to implement broadcasting."""
    return {index: axis for index, axis in zip(INDICES, axes, strict=False) if axis.size > 1}


class Side(enum.Enum):
    """Whether a reference means an array's value, its adjoint or its tangent."""

    VALUE = "value"
    ADJOINT = "adjoint"
    TANGENT = "tangent"


class Ref(sp.Symbol):
    """One entry of an array. Each stage of a Runge-Kutta step has its own copy of the arrays."""

    array: str
    indices: tuple[Index, ...]
    side: Side
    stage: int

    def __new__(cls, array: str, indices: Iterable[Index] = (), side: Side = Side.VALUE, stage: int = 0) -> Any:
        return _ref(array, tuple(indices), side, stage)

    def on(self, side: Side) -> Ref:
        return Ref(self.array, self.indices, side, self.stage)

    def at_stage(self, stage: int) -> Ref:
        return Ref(self.array, self.indices, self.side, stage)

    def renamed(self, indices: Mapping[Any, Index]) -> Ref:
        return Ref(self.array, (indices.get(index, index) for index in self.indices), self.side, self.stage)

    @property
    def letters(self) -> set[str]:
        """The indices of the loops on which this entry depends."""
        return {i.index if isinstance(i, Lookup) else i for i in self.indices if not isinstance(i, int)}


@functools.lru_cache(maxsize=2**16)
def _ref(array: str, indices: tuple[Index, ...], side: Side, stage: int) -> Ref:
    # SymPy compares and sorts symbols by name, so the name spells out every field.
    prefix = "" if side is Side.VALUE else f"{side.value}."
    ref = sp.Symbol.__xnew__(Ref, f"{prefix}{array}[{','.join(map(str, indices))}]{stage or ''}", real=True)
    ref.array, ref.indices, ref.side, ref.stage = array, indices, side, stage
    return ref


def refs(expr: sp.Basic) -> list[Ref]:
    """The entries that `expr` reads, in an order that is the same in every process."""
    return sorted((node for node in nodes(expr) if isinstance(node, Ref)), key=lambda ref: ref.name)


class Role(enum.Enum):
    STATE = "the activation of a state variable"
    PARAMETER = "a parameter"
    DATA = "data or a clamp, from the trials"
    CLOCK = "the current sample's step and weight"
    SUPPLIED = "the time or a noise draw, from the solver"
    MASK = "1 where a connection exists"
    CONSTANT = "computed from parameters alone"
    TOTAL = "a sum over a trial's samples, or computed from such sums"
    VALUE = "computed at each sample"
    PARTIAL = "a partial that an implicit step builds its Jacobian from"


@dataclass
class Array:
    name: str  # an identifier that is safe in C and Cython
    label: str  # the user's notation, such as "h.net"
    role: Role
    axes: tuple[Axis, ...]
    trainable: bool = False
    by: str | None = None  # a parameter with one row per subject or trial; each lane holds its own row
    mask: str | None = None  # only the entries of this mask exist
    parts: tuple[str, ...] | None = None  # the array is the concatenation of these arrays
    overwrites: str | None = None  # it reuses the storage of this array, which is not read again
    shares: str | None = None  # its values are stored in this array, though its derivatives have their own storage
    derivative: tuple[str, str] | None = None  # it holds ∂first/∂second, for dm.grad
    is_unnamed: bool = False  # its name is made from its formula, which may be shown in its place
    is_part: bool = False  # it holds a part of a long formula
    is_sum: bool = False  # it holds a dm.sum
    other_units: bool = False  # it holds a connection's source, even if that is the target itself

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.size for axis in self.axes)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def loops(self) -> dict[str, Axis]:
        return dict(zip(INDICES, self.axes, strict=False))

    @property
    def ref(self) -> Ref:
        """The generic entry, such as `name[i,j]`."""
        return Ref(self.name, self.loops)
