"""Loops that visit only the units that fire and their connections, so that a jump costs its spikes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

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


class Visit:
    """The loops of a term that needs only the spikes in `gate`. `i` is the target, and `j` the source."""

    def __init__(self, system: System, gate: Ref, term: Term) -> None:
        self.system, self._gate, self._loops = system, gate, term.loops
        self.renamed: dict[Index, Index] = {}  # the ends of a listed connection
        self._name, self._size, self._route = gate.array, system.arrays[gate.array].size, system.routes.get(gate.array)
        self._each, found = self._route and self._route.each, {}
        if "c" in term.loops:
            mask, entries = next(pair for pair in system.entries.items() if pair[1].axis is term.loops["c"])
            letters = {table: "j" if Lookup(table, "c") in gate.indices else "i" for table in entries.tables}
            self.renamed = {Lookup(table, "c"): letter for table, letter in letters.items()}
            ends = dict.fromkeys("ij", np.zeros(entries.axis.size, int))
            ends |= {letters[name]: table for name, table in entries.tables.items()}
            order = np.lexsort((ends["i"], ends["j"]))
            if self._each:
                order = order[np.argsort(np.lexsort((self._each.targets, self._each.sources)))]
            else:
                self._name = mask + "_transposed" * any(table[-1] != letter for table, letter in letters.items())
            found = {"starts": ends["j"][order], "targets": ends["i"][order], "order": order}
        elif self._each:
            found = {"starts": self._each.sources, "targets": self._each.targets}
        if found:
            found["starts"] = np.searchsorted(found["starts"], np.arange(self._size + 1))
        self.tables = {f"{word}_{self._name}": table for word, table in found.items()}

    def around(self, body: Lines, address: Callable[[Ref], str]) -> Lines:
        name, unit = self._name, "i" if self._gate.indices == ("i",) else "j"
        if self.tables:
            first, end = f"p.starts_{name}[j]", f"p.starts_{name}[j + 1]"
            if self._each:
                first, end = f"{first} + now.arrivals[n].first", f"{first} + now.arrivals[n].end"
            body = [f"i = p.targets_{name}[k]", *[f"c = p.order_{name}[k]"] * ("c" in self._loops), *body]
            body = [f"for k in range({first}, {end}):", *indented(body)]
        elif unit == "j" and "i" in self._loops:
            body = [f"for i in range({self._loops['i'].size}):", *indented(body)]
        if self._route:
            before = self.system.tables["route_senders"][list(self.system.routes).index(self._gate.array)]
            body = [f"j = now.arrivals[n].sender - {before}", f"if 0 <= j < {self._size}:", *indented(body)]
            return ["for n in range(now.arrival_count):", *indented(body)]
        find = f"{unit} = next_spike({address(self._gate)}, {{}}, {self._size})"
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
    for ref in (term.result, *term.reads):
        if ref.array in system.routes:
            return ref.on(Side.VALUE)
    fired = {event.fired for event in system.events.values()}
    gate = next((ref for ref in term.reads if ref.array in fired and ref.side is Side.VALUE), None)
    return gate if gate is not None and term.loops and term.expr.xreplace({gate: sp.S.Zero}) == 0 else None
