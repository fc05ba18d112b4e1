"""Writes a program as loops, each with its formula in a comment. A subclass supplies the syntax of its language."""

from __future__ import annotations

import abc
import collections
import itertools
import textwrap
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import sympy as sp

from ..ir.arrays import Index, Lookup, Ref, Side, refs
from ..ir.functions import Times
from ..ir.program import Evaluation, Hold, Program, Statement, Term
from ..ir.spelling import spelled
from ..ir.system import System, ascii_name, unused
from .printer import FormulaPrinter

WIDTH = 108
Lines = list[str]


class LoopWriter(abc.ABC):
    """Writes the body of one function. The first write to an array assigns if it can, or else clears it and adds."""

    def __init__(self, system: System) -> None:
        self.system = system
        self.lines: Lines = []
        self._written: set[tuple[str, Side, int]] = set()
        self._temporaries: dict[str, Any] = {}
        self._formula = FormulaPrinter(self._label)

    def write(self, program: Program) -> None:
        self._mark(program.inputs)
        for group in _groups(self.system, program.statements):
            match group[0]:
                case Term():
                    self._terms([term for term in group if isinstance(term, Term)])
                case Hold(changes):
                    self._ensure([changes])
                    self.lines += self.hold(changes)
                case Evaluation() as evaluation:
                    # An adjoint adds to the inputs' adjoints, so both inputs and outputs must be initialised.
                    ends = (*evaluation.inputs, *evaluation.outputs * (evaluation.side is Side.ADJOINT))
                    self._ensure(ref.on(evaluation.side) for ref in ends)
                    self.lines += self.evaluate(evaluation)
                    self._mark(ref.on(evaluation.side) for ref in evaluation.outputs)
        self._ensure(program.outputs)

    @abc.abstractmethod
    def entry(self, ref: Ref) -> str: ...
    @abc.abstractmethod
    def comment(self, text: str) -> Lines: ...
    @abc.abstractmethod
    def loop(self, index: str, size: int, body: Lines) -> Lines: ...
    @abc.abstractmethod
    def assign(self, target: str, operator: str, expr: sp.Basic) -> Lines: ...
    @abc.abstractmethod
    def local(self, name: str, value: sp.Basic) -> Lines: ...
    @abc.abstractmethod
    def clear(self, array: Ref) -> Lines: ...
    @abc.abstractmethod
    def hold(self, changes: Ref) -> Lines: ...
    @abc.abstractmethod
    def evaluate(self, evaluation: Evaluation) -> Lines: ...

    def accumulates(self, array: Ref) -> bool:
        """Whether the array is a running sum over many calls, which is never assigned or cleared."""
        return False

    def library_call(self, term: Term, group: list[Term]) -> Lines | None:
        """Faster code that adds the term to its result, or None. It is empty if another term in `group` does it."""
        return None

    def _temporary(self, name: str) -> sp.Symbol:
        """A variable of one loop, whose name differs from the loop's others and from every array's."""
        name = unused(ascii_name(name), "_", collections.ChainMap(self._temporaries, self.system.arrays))
        self._temporaries[name] = None
        return sp.Symbol(name)

    def _terms(self, terms: list[Term]) -> None:
        for term in terms:
            self.lines += [line for text in self._formulas(term, terms) for line in self.comment(text)]
        plain = []
        for term in terms:
            self._ensure(
                ref for ref in term.reads if ref.side is not Side.VALUE and self.system.arrays[ref.array].parts
            )
            if (call := self.library_call(term, terms)) is None:
                plain.append(term)
            else:
                self._ensure([term.result])
                self.lines += call
        if plain:
            self._loops(plain)

    def _formulas(self, term: Term, group: list[Term]) -> Iterator[str]:
        origin = term.origin
        if origin is None:
            adds = self._begun(term.result) or any(t.result == term.result for t in group[: group.index(term)])
            operator = "+=" if adds or _scatters(term) else "="
            over = f"Σ_{''.join(term.summed)} " if term.summed else ""
            yield f"{self._label(term.result)} {operator} {over}{self._formula(term.expr)}"
        elif not self.system.arrays[origin.result.array].overwrites:  # the partials of a step's update are obvious
            for ref in term.by:
                yield f"∂{self._label(origin.result)}/∂{self._label(ref)} = {self._formula(origin.partials[ref])}"

    def _loops(self, terms: list[Term], around: Callable[[Lines], Lines] | None = None) -> None:
        """Write the terms in one nest of loops. `around` gives other loops, which visit only some of the entries."""
        loops, self._temporaries = terms[0].loops, {}
        temporaries, exprs = dict[sp.Symbol, sp.Basic](), [term.expr for term in terms]
        # A reaction network has thousands of scalar products. They gain nothing from this, which is slow.
        if loops or not all(map(_is_polynomial, exprs)):
            temporaries, exprs = self._common_subexpressions(exprs)
        before, inner, after = [], [], []

        def compute_first(expr: sp.Basic) -> None:
            for symbol in sorted(expr.free_symbols & temporaries.keys(), key=str):
                if (value := temporaries.pop(symbol, None)) is not None:
                    compute_first(value)
                    inner.extend(self.local(symbol.name, value))

        for term, expr in zip(terms, exprs, strict=True):
            result = term.result
            in_register = bool(loops) and not around and list(loops)[-1] not in result.letters
            covers = len(result.indices) == len(loops) - in_register and set(result.indices) <= set(loops)
            covers &= not around or (result.side is Side.VALUE and result.array in self.system.gates)
            alone = all(other.result == result for other in terms if self._overlap(other.result, result))
            operator = "=" if covers and alone and not self._begun(result, any) else "+="
            if operator == "=":
                self._mark([result])
            self._ensure([result])
            compute_first(expr)
            if in_register:
                total = self._temporary("running_sum")
                before += self.local(total.name, sp.S.Zero)
                inner += self.assign(total.name, "+=", expr)
                after += self.assign(self.entry(result), operator, total)
            elif operator == "+=" or not isinstance(expr, Ref) or self.entry(expr) != self.entry(result):
                inner += self.assign(self.entry(result), operator, expr)
        body = inner
        if not inner:
            return
        if around:
            self.lines += around(body)
            return
        for depth, (index, axis) in enumerate(reversed(list(loops.items()))):
            body = self.loop(index, axis.size, body)
            body = [*before, *body, *after] if depth == 0 else body
        self.lines += body

    def _common_subexpressions(self, exprs: list[sp.Expr]) -> tuple[dict[sp.Symbol, sp.Basic], list[sp.Expr]]:
        temporaries, reduced = sp.cse(exprs, order="none")
        names: dict[sp.Symbol, sp.Symbol] = {}
        renamed, reads = {}, dict[sp.Basic, set[Ref]]()
        for symbol, value in temporaries:
            reads[symbol] = set(refs(value)).union(*(reads.get(other, ()) for other in value.free_symbols))
            named = value.xreplace(names)
            names[symbol] = self._temporary(spelled(self.system, named, reads=reads[symbol]))
            renamed[names[symbol]] = named
        return renamed, [expr.xreplace(names) for expr in reduced]

    def _keys(self, ref: Ref) -> list[tuple[str, Side, int]]:
        return [(part, ref.side, ref.stage) for part in self.system.parts(ref.array)]

    def _overlap(self, one: Ref, other: Ref) -> bool:
        return (one.array, one.side, one.stage) == (other.array, other.side, other.stage)

    def _begun(self, ref: Ref, parts: Callable[[Iterable[bool]], bool] = all) -> bool:
        return self.accumulates(ref) or parts(key in self._written for key in self._keys(ref))

    def _mark(self, arrays: Iterable[Ref]) -> None:
        self._written.update(key for ref in arrays for key in self._keys(ref))

    def _ensure(self, arrays: Iterable[Ref]) -> None:
        """Clear the arrays that have not been written yet."""
        for ref in itertools.filterfalse(self._begun, arrays):
            parts = [Ref(key[0], (), ref.side, ref.stage) for key in self._keys(ref) if key not in self._written]
            for array in [ref] if len(parts) == len(self._keys(ref)) else parts:
                self.lines += self.clear(array)
            self._mark([ref])

    def _label(self, ref: Ref) -> str:
        indices = ",".join(map(_index_label, ref.indices))
        stage = f"⟨{ref.stage}⟩" if ref.stage else ""
        label = self.system.arrays[ref.array].label + stage + (f"[{indices}]" if indices else "")
        return f"size({label})" if ref.side is Side.TANGENT else label  # a tangent's own formula is never shown


def _index_label(index: Index) -> str:
    return f"{index.table[-1]}({index.index})" if isinstance(index, Lookup) else str(index)


def _is_polynomial(expr: sp.Basic) -> bool:
    return not expr.args or (isinstance(expr, sp.Add | sp.Mul | Times) and all(map(_is_polynomial, expr.args)))


def _scatters(term: Term) -> bool:
    return any(isinstance(index, Lookup) for index in term.result.indices)


def _groups(system: System, statements: Iterable[Statement]) -> Iterator[list[Statement]]:
    """Group consecutive statements that can share one loop nest."""
    group: list[Statement] = []
    for statement in statements:
        if group and not all(_may_share_loops(system, earlier, statement) for earlier in group):
            yield group
            group = []
        group.append(statement)
    if group:
        yield group


def _may_share_loops(system: System, one: Statement, other: Statement) -> bool:
    """Whether two terms can be fused: they derive from the same term, or are both elementwise over the same units."""
    if not (isinstance(one, Term) and isinstance(other, Term)):
        return False
    if one.origin is not None and one.origin is other.origin:
        return True
    same_units = [*one.loops] == [*other.loops] == ["i"] and one.loops["i"].size == other.loops["i"].size
    if not (same_units and one.result.indices == other.result.indices == ("i",)):
        return False
    overwritten = system.arrays[other.result.array].shares
    shared = [ref for ref in other.reads if ref.array == one.result.array]
    return all(ref.indices == ("i",) for ref in shared + [ref for ref in one.reads if ref.array == overwritten])


def wrapped(text: str, first: str, later: str) -> Lines:
    return textwrap.wrap(
        text, WIDTH, initial_indent=first, subsequent_indent=later, break_long_words=False, break_on_hyphens=False
    )


def indented(lines: Iterable[str]) -> Lines:
    return [f"    {line}" for line in lines]
