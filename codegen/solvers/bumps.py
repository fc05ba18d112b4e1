"""Finds the functions of the state that may be a narrow bump, with no sign of it on either side.

Each gets a position: a number that changes sign at the bump, and is about 1 in size at its edges. error_control.pxi
rejects a step that takes a position from one side to the other.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import sympy as sp

from ...dsl.symbols import logistic
from ..ir.arrays import Ref, Role, refs
from ..ir.functions import Absolute, Erfc, Exponential, Formula, Larger, Power, Rectified, Sign
from ..ir.program import Term
from ..ir.stable_functions import ReciprocalSum
from ..ir.system import System
from .landmarks import add_argument, unforeseen

POSITIONS = "POSITIONS"
_SIGMOIDS = (logistic, sp.tanh, sp.erf, Erfc, sp.atan)


def add_positions(system: System) -> None:
    moving, continuous = unforeseen(system), system.continuous
    found: dict[sp.Expr, Term] = {}
    edges: dict[frozenset[str], dict[sp.Expr, list[Term]]] = defaultdict(lambda: defaultdict(list))

    def movers(expr: sp.Basic) -> frozenset[str]:
        return frozenset(ref.array for ref in refs(expr)) & moving

    def visit(node: Any, term: Term, outer: Any) -> None:
        """`outer` is the nearest function around the node that can flatten it."""
        if isinstance(node, ReciprocalSum):
            for _, exponent in node.terms:
                edges[movers(exponent)][exponent].append(term)
        if isinstance(node, Formula):
            return visit(node.written(), term, outer)
        if isinstance(node, Ref) or not movers(node):
            return None
        if isinstance(node, _SIGMOIDS):
            edges[movers(node)][node.args[0]].append(term)
        if outer is not None and _is_even(node) and (position := _position(node, outer)) is not None:
            found.setdefault(position, term)
        for arg in node.args:
            visit(arg, term, node if _flattens(node) else outer)
        return None

    for name in system.needed(continuous):
        for term in system.definitions[name]:
            visit(term.expr, term, None)
    edges.pop(frozenset(), None)
    for own in (own for own in edges.values() if len(own) > 1):
        # Two sigmoids of one value make a window only where some formula reads both.
        reached = {
            argument: system.dependents(term.result.array for term in terms) & continuous
            for argument, terms in own.items()
        }
        for argument, arrays in reached.items():
            if any(other != argument and not arrays.isdisjoint(theirs) for other, theirs in reached.items()):
                found.setdefault(argument, own[argument][0])
    parts = [add_argument(system, position, term) for position, term in found.items()]
    system.concatenate(POSITIONS, "positions", Role.VALUE, filter(None, parts))


def _is_even(node: Any) -> bool:
    return isinstance(node, Absolute) or (isinstance(node, sp.Pow | Power) and bool(node.args[1].is_even))


def _flattens(node: Any) -> bool:
    if isinstance(node, sp.Pow | Power):
        return bool(node.args[1].is_negative)
    return isinstance(node, (Exponential, sp.exp, Rectified, Larger, *_SIGMOIDS))


def _position(even: Any, outer: Any) -> sp.Expr | None:
    """How far the outer function's argument is from its value at the centre, with the sign of the side."""
    argument = outer.args[0] - outer.args[1] if isinstance(outer, Larger) else outer.args[0]
    side, centre = even.args[0], argument.xreplace({even: sp.S.Zero})
    if centre == argument or centre.has(sp.zoo, sp.nan):
        return None
    if not isinstance(outer, sp.Pow | Power | Rectified | Larger):
        return Sign(side) * Absolute(argument - centre)
    # A denominator K² + x² is a Hill function's, whose x stays on one side.
    hill = isinstance(side, Ref) and isinstance(outer, sp.Pow | Power)
    return None if centre == 0 or hill else Sign(side) * Absolute(argument / centre - 1)
