"""Programs: lists of statements, nearly all of the form `result[i] += Σ expr`."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import sympy as sp

from .arrays import Lookup, Loops, Ref, Side, refs


@dataclass(frozen=True, eq=False)
class Term:
    """Adds `expr` to `result` for every value of the loops' indices at which `mask` is 1. Arrays begin as 0."""

    result: Ref
    expr: sp.Expr
    loops: Loops
    mask: Ref | None = None
    # A derived term applies the partials of `origin` by the entries in `by`.
    origin: Term | None = None
    by: tuple[Ref, ...] = ()
    partials: dict[Ref, sp.Expr] = field(default_factory=dict, init=False, repr=False)  # a cache

    @functools.cached_property
    def reads(self) -> list[Ref]:
        return refs(self.expr)

    @property
    def summed(self) -> tuple[str, ...]:
        return tuple(index for index in self.loops if index not in self.result.letters)

    @property
    def over_connections(self) -> bool:
        indices = (index for ref in (self.result, *self.reads) for index in ref.indices)
        return len(self.loops) > 1 or self.mask is not None or any(isinstance(index, Lookup) for index in indices)

    @property
    def is_contraction(self) -> bool:
        """Whether the term is a plain product of entries, over connections."""
        return self.over_connections and self.expr.is_Mul and all(isinstance(arg, Ref) for arg in self.expr.args)

    def substituted(self, entries: Mapping[Ref, sp.Expr]) -> Term:
        return Term(entries.get(self.result, self.result), self.expr.xreplace(entries), self.loops, self.mask)


@dataclass(frozen=True)
class Evaluation:
    """Evaluates the dynamics on one stage's arrays, from `inputs` to `outputs`. Its adjoint runs the other way."""

    stage: int
    inputs: tuple[Ref, ...]
    outputs: tuple[Ref, ...]
    side: Side = Side.VALUE
    implicit: bool = False  # the stage's activations also depend on its own velocity


@dataclass(frozen=True)
class Hold:
    """Sets to 0 the entries of `changes` that belong to clamped units. It is its own tangent and adjoint."""

    changes: Ref


Statement = Term | Evaluation | Hold


@dataclass(frozen=True)
class Program:
    """A sequence of statements. The `inputs` have values on entry, and the `outputs` must have values on exit."""

    statements: tuple[Statement, ...]
    inputs: tuple[Ref, ...] = ()
    outputs: tuple[Ref, ...] = ()

    @property
    def terms(self) -> list[Term]:
        return [statement for statement in self.statements if isinstance(statement, Term)]

    def reads(self) -> set[str]:
        """The arrays whose values the program reads."""
        return {ref.array for term in self.terms for ref in term.reads if ref.side is Side.VALUE}


def whole(arrays: Iterable[str], side: Side = Side.VALUE, stage: int = 0) -> tuple[Ref, ...]:
    """References that stand for whole arrays."""
    return tuple(Ref(array, (), side, stage) for array in arrays)
