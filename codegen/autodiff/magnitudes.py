"""How large a program's results would be if none of their terms cancelled. Their rounding errors are in proportion."""

from __future__ import annotations

from collections.abc import Container

import sympy as sp

from ..ir.arrays import Ref, Side
from ..ir.functions import Absolute, Choose, Times
from ..ir.program import Program, Term
from ..ir.system import System
from .partials import partials


def magnitudes(system: System, program: Program, active: Container[str]) -> Program:
    """The program from the magnitudes of the inputs to those of the outputs. They take the places of the tangents."""

    def magnitude(expr: sp.Expr, term: Term) -> sp.Expr:
        if expr.is_number:
            return abs(expr)
        if isinstance(expr, Ref):
            return expr.on(Side.TANGENT) if expr.array in active else Absolute(expr)
        if isinstance(expr, sp.Add | sp.Mul | Times):
            return expr.func(*(magnitude(arg, term) for arg in expr.args))
        if expr.is_Pow and expr.exp.is_positive:
            return magnitude(expr.base, term) ** expr.exp
        if isinstance(expr, Choose):
            return Choose(expr.args[0], *(magnitude(arg, term) for arg in expr.args[1:]))
        slopes = partials(system, term if expr is term.expr else Term(term.result, expr, term.loops), active)
        return Absolute(expr) + sp.Add(*(Absolute(slope) * ref.on(Side.TANGENT) for ref, slope in slopes.items()))

    terms = (
        Term(term.result.on(Side.TANGENT), magnitude(term.expr, term), term.loops)
        for term in program.terms
        if term.result.array in active
    )
    inputs, outputs = (tuple(ref.on(Side.TANGENT) for ref in ends) for ends in (program.inputs, program.outputs))
    return Program(tuple(terms), inputs, outputs)
