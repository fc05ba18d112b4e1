"""Adds definitions to a system, and keeps track of the data that may be missing from each."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import sympy as sp

from ..autodiff.finiteness import may_overflow
from ..ir.arrays import Loops, Ref, Role, Side, refs
from ..ir.functions import Given
from ..ir.program import Term
from ..ir.reuse import Quantities, is_costly
from ..ir.spelling import spelled
from ..ir.system import System
from .splitting import gather_constants, split


class Builder:
    def __init__(self, system: System, gathers: bool = False) -> None:
        self.system, self._gathers = system, gathers
        self.quantities = Quantities()
        self._missing: dict[str, list[Ref]] = {}  # for each array, the data from which it would inherit a NaN
        self._parts: dict[tuple[sp.Basic, Ref | None], Ref] = {}  # of long formulas

    def array(
        self, name: str, label: str | None, role: Role, loops: Loops, mask: Ref | None = None, **more: Any
    ) -> Ref:
        """Add an array. `name` has a fixed prefix, so that it cannot clash with a keyword or macro.

        An array that the user did not name has no label, and a `name` that is spelled from its formula.
        """
        more["mask"] = mask and mask.array
        if label is None:
            return Ref(self.system.add_unnamed(name, role, loops.values(), **more).name, loops)
        return Ref(self.system.add(name, label, role, loops.values(), **more).name, loops)

    def define(self, result: Ref, terms: Sequence[Term], hoist: bool = False) -> Ref:
        """Define `result` by its terms. With `hoist`, it is computed only once if it reads only parameters."""
        array = self.system.arrays[result.array]
        terms = list(terms) or [Term(result, sp.S.Zero, dict(zip(map(str, result.indices), array.axes, strict=True)))]
        self.system.declared[array.name] = terms
        terms = [split(self.quantities.in_term(term), self._part) for term in terms]
        terms = [gather_constants(term, self._is_constant, self._part) for term in terms] if self._gathers else terms
        self._store(result, terms, hoist)
        return result

    def value(
        self, name: str, label: str | None, expr: sp.Expr, loops: Loops, mask: Ref | None = None, hoist: bool = True
    ) -> Ref:
        """Define an array whose entries are `expr`, over the loops' indices."""
        result = self.array(name, label, Role.VALUE, loops, mask)
        self.define(result, [Term(result, expr, loops, mask)], hoist)
        own = dict(zip(loops, self.system.arrays[result.array].loops, strict=True))
        self.mark_missing(result, [data.renamed(own) for data in self.missing(expr)])
        return result

    def spelled(self, expr: sp.Expr, kind: str = "") -> str:
        return spelled(self.system, self.quantities.within(expr), kind)

    def quantity(self, name: str, label: str, expr: sp.Expr, loops: Loops, mask: Ref | None, sent: bool = False) -> Ref:
        """Define a value that runs record. Later formulas read it, unless it is constant or is on connections.

        For a cheap formula over many units, an array would only slow a kernel, unless it is `sent` to connections.
        """
        result = self.value(name, label, expr, loops, mask, hoist=False)
        pays = sent or not (loops and self._gathers) or is_costly(expr)
        if pays and len(loops) < 2 and mask is None and not all(map(self._is_constant, refs(expr))):
            self.quantities.add(result, expr)
        return result

    def total(
        self, name: str, label: str | None, expr: sp.Expr, loops: Loops, mask: Ref | None, hoist: bool = True
    ) -> Ref:
        """Define the sum of `expr` over the loops, omitting any unit whose data is missing."""
        result = self.array(name, label, Role.VALUE, {}, is_sum=True)
        return self.define(result, [Term(result, Given(expr, *self.missing(expr)), loops, mask)], hoist)

    def reading(self, array: str, changed: dict[str, str], suffix: str) -> str:
        """An array that is computed as `array` is, but from the arrays that `changed` puts in place of others."""
        system, copies = self.system, dict(changed)
        for name in system.needed([array]):
            terms, own = system.definitions[name], system.arrays[name]
            if any(ref.array in copies for term in terms for ref in term.reads):
                copies[name] = system.add(name + suffix, own.label + suffix, own.role, own.axes, mask=own.mask).name
                moved = (ref for term in terms for ref in (term.result, *term.reads) if ref.array in copies)
                entries: dict[Ref, sp.Expr] = {ref: Ref(copies[ref.array], ref.indices) for ref in moved}
                self.define(entries[terms[0].result], [term.substituted(entries) for term in terms])
        return copies.get(array, array)

    def mark_missing(self, array: Ref, data: list[Ref]) -> None:
        if data:
            self._missing[array.array] = data
            self.system.has_missing.add(array.array)
            self.system.unbounded.add((array.array, Side.VALUE))

    def missing(self, expr: sp.Expr) -> list[Ref]:
        """The entries of data whose NaN would make `expr` NaN."""
        found = (
            data.renamed(dict(zip(self.system.arrays[ref.array].loops, ref.indices, strict=True)))
            for ref in refs(expr)
            for data in self._missing.get(ref.array, ())
        )
        return list(dict.fromkeys(found))

    def _store(self, result: Ref, terms: list[Term], hoist: bool) -> None:
        system = self.system
        system.definitions[result.array] = terms
        if any(may_overflow(system, term.expr) for term in terms):
            system.unbounded.add((result.array, Side.VALUE))
        if hoist and all(self._is_constant(ref) for term in terms for ref in term.reads):
            system.arrays[result.array].role = Role.CONSTANT

    def _is_constant(self, ref: Ref) -> bool:
        return self.system.arrays[ref.array].role in (Role.PARAMETER, Role.CONSTANT)

    def _part(self, expr: sp.Expr, term: Term) -> Ref:
        """Define an array for a part of the term's formula. Identical parts share one array."""
        letters = {letter for ref in refs(expr) for letter in ref.letters}
        loops = {index: axis for index, axis in term.loops.items() if index in letters}
        mask = term.mask if len(loops) == len(term.loops) else None
        if (expr, mask) not in self._parts:
            role = Role.TOTAL if self.system.arrays[term.result.array].role is Role.TOTAL else Role.VALUE
            result = self.array(spelled(self.system, expr, within=term.result), None, role, loops, mask, is_part=True)
            self._parts[expr, mask] = result
            self._store(result, [Term(result, expr, loops, mask)], hoist=True)
        return self._parts[expr, mask]
