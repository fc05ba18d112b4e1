"""Loops that visit only the units that fire and their connections, so that a jump costs its spikes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import sympy as sp

from ..ir.arrays import Index, Lookup, Ref, Role, Side
from ..ir.program import Term
from ..ir.system import System
from ..lowering.translation import FEW_WEIGHTS
from .loops import Lines, indented


@dataclass(frozen=True)
class Sorted:
    """A copy of a parameter in the order of the sources, so that one spike reads adjacent values."""

    name: str
    size: int
    packing: str  # the call that fills it
    index: str


@dataclass
class Visit:
    """The loops of some terms that add nothing where `gate` is 0. `i` is the target, and `j` the source."""

    system: System
    gate: Ref
    term: Term
    tables: dict[str, np.ndarray] = field(default_factory=dict)
    renamed: dict[Index, Index] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._name, self._size = self.gate.array, self.system.arrays[self.gate.array].size
        self._unit = "i" if self.gate.indices == ("i",) else "j"
        if "c" in self.term.loops:
            self._name, entries = next(p for p in self.system.entries.items() if p[1].axis is self.term.loops["c"])
            self.renamed = {Lookup(t, "c"): "j" if Lookup(t, "c") in self.gate.indices else "i" for t in entries.tables}
            ends = dict.fromkeys("ij", np.zeros(entries.axis.size, int))
            ends |= {str(self.renamed[Lookup(name, "c")]): table for name, table in entries.tables.items()}
            self._name += "_transposed" * any(old.table[-1] != new for old, new in self.renamed.items())
            order = np.argsort(ends["j"], kind="stable")
            starts = np.searchsorted(ends["j"][order], np.arange(self._size + 1))
            found = {"starts": starts, "targets": ends["i"][order], "order": order}
            self.tables = {f"{word}_{self._name}": table for word, table in found.items()}

    def around(self, body: Lines, address: Callable[[Ref], str]) -> Lines:
        name, unit, loops = self._name, self._unit, self.term.loops
        if self.tables:
            body = [f"i, c = p.targets_{name}[k], p.order_{name}[k]", *body]
            body = [f"for k in range(p.starts_{name}[j], p.starts_{name}[j + 1]):", *indented(body)]
        elif unit == "j" and "i" in loops:
            body = [f"for i in range({loops['i'].size}):", *indented(body)]
        find = f"{unit} = next_spike({address(self.gate)}, {{}}, {self._size})"
        return [find.format(0), f"while {unit} < {self._size}:", *indented([*body, find.format(f"{unit} + 1")])]

    def sorted(self, ref: Ref) -> Sorted | None:
        array = self.system.arrays[ref.array]
        if array.role is not Role.PARAMETER or array.by or ref.side is not Side.VALUE or array.size <= FEW_WEIGHTS:
            return None
        weights = f"<weight*>p.{array.name}"
        if ref.indices == ("c",):
            name = f"sorted_{self._name}_{array.name}"
            return Sorted(name, array.size, f"reorder(p.{name}, {weights}, p.order_{self._name}, {array.size})", "k")
        if ref.indices == ("i", "j"):
            name, (rows, columns) = f"sorted_{array.name}", array.shape
            return Sorted(name, array.size, f"by_columns(p.{name}, {weights}, {rows}, {columns})", f"{rows} * j + i")
        return None


def gate_of(system: System, term: Term) -> Ref | None:
    """The spikes without which a term of a jump, or of its derivative, would change nothing."""
    if term.result.side is Side.VALUE and term.result.array in system.gates:
        return system.gates[term.result.array]
    fired = {event.fired for event in system.events.values()}
    gate = next((ref for ref in term.reads if ref.array in fired and ref.side is Side.VALUE), None)
    return gate if gate is not None and term.loops and term.expr.xreplace({gate: sp.S.Zero}) == 0 else None
