"""The chain rule as a transformation of programs: `adjoint` is reverse mode, and `tangent` is forward mode."""

from __future__ import annotations

import dataclasses
from collections.abc import Container, Iterable, Iterator

import sympy as sp

from ..ir.arrays import Ref, Side
from ..ir.functions import Times
from ..ir.program import Evaluation, Hold, Program, Statement, Term
from ..ir.system import System
from .finiteness import may_overflow
from .partials import partials


def active_arrays(system: System, program: Program, sources: Iterable[str]) -> set[str]:
    """Return the `sources`, and every array of the program that has a nonzero derivative with respect to one."""
    active = set(sources)
    for term in program.terms:
        if partials(system, term, active):
            active.add(term.result.array)
    return active | {name for name, array in system.arrays.items() if active.intersection(array.parts or ())}


def adjoint(system: System, program: Program, active: Container[str], seeds: Iterable[Ref]) -> Program:
    """Return the program that propagates the adjoints of `seeds` back to the active arrays that they depend on.

    It reads the values of the original program, so those must be stored. Adjoints that no seed reaches are not written.
    """
    seeds = tuple(seed.on(Side.ADJOINT) for seed in seeds)
    statements: list[Statement] = []
    reached: set[tuple[str, int]] = set()

    def reach(entries: Iterable[Ref]) -> None:
        reached.update((name, ref.stage) for ref in entries for name in (ref.array, *system.parts(ref.array)))

    reach(seeds)
    for statement in reversed(program.statements):
        if not isinstance(statement, Term):
            statements.append(_on(statement, Side.ADJOINT))
            reach(statement.inputs if isinstance(statement, Evaluation) else ())
        elif (statement.result.array, statement.result.stage) in reached:
            carried = statement.result.on(Side.ADJOINT)
            for ref, partial in partials(system, statement, active).items():
                result = ref.on(Side.ADJOINT)
                expr = _product(system, statement, partial, carried, result)
                statements.append(Term(result, expr, statement.loops, statement.mask, statement, (ref,)))
                reach([ref])
    return Program(tuple(statements), seeds)


def tangent(system: System, program: Program, active: Container[str]) -> Program:
    """Return the program that propagates the tangents of the active arrays to everything computed from them."""

    def statements() -> Iterator[Statement]:
        for statement in program.statements:
            if not isinstance(statement, Term):
                yield _on(statement, Side.TANGENT)
            elif slopes := partials(system, statement, active):
                result = statement.result.on(Side.TANGENT)
                # The tangent of weights times sources stays two such products, so that each can be tiled.
                for by in [(ref,) for ref in slopes] if statement.is_contraction else [tuple(slopes)]:
                    parts = (_product(system, statement, slopes[ref], ref.on(Side.TANGENT), result) for ref in by)
                    yield Term(result, sp.Add(*parts), statement.loops, statement.mask, statement, by)

    inputs, outputs = (tuple(ref.on(Side.TANGENT) for ref in ends) for ends in (program.inputs, program.outputs))
    return Program(tuple(statements()), inputs, outputs)


def _on(statement: Evaluation | Hold, side: Side) -> Statement:
    if isinstance(statement, Hold):
        return Hold(statement.changes.on(side))
    return dataclasses.replace(statement, side=side)


def _product(system: System, term: Term, partial: sp.Expr, carried: Ref, result: Ref) -> sp.Expr:
    """Multiply a partial by an adjoint or tangent, with 0 × ∞ and 0 × NaN as 0, so an untaken branch adds nothing."""
    if not may_overflow(system, sp.Tuple(partial, carried)):
        return partial * carried
    system.unbounded.add((result.array, result.side))
    return partial * carried if term.is_contraction else Times(partial, carried)
