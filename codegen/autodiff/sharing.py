"""Stores expensive subexpressions in the forward sweep, so that the partials do not compute them again."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable

import sympy as sp

from ...dsl.expressions import nodes
from ..ir.arrays import Ref, Role, Side
from ..ir.functions import COSTLY, Power
from ..ir.program import Term
from ..ir.spelling import spelled
from ..ir.system import System
from .finiteness import may_overflow
from .partials import partials


def share_costly_values(system: System, active: Container[str]) -> None:
    """Give an array to each expensive subexpression that a term shares with its partials. Equal ones share it.

    The partials keep their values, and the new arrays are not active. Terms over connections are skipped, because
    storing a value per connection would cost more than computing it twice.
    """
    definitions: dict[str, list[Term]] = {}
    stored: dict[tuple[sp.Basic, tuple[int, ...]], Ref] = {}

    def keep(value: sp.Basic, term: Term) -> Ref:
        if (key := (value, tuple(axis.size for axis in term.loops.values()))) not in stored:
            array = system.add_unnamed(spelled(system, value, within=term.result), Role.VALUE, term.loops.values())
            stored[key] = Ref(array.name, term.loops)
            definitions[array.name] = [_with_partials(Term(stored[key], value, term.loops), {})]
            if may_overflow(system, value):
                system.unbounded.add((array.name, Side.VALUE))
        return Ref(stored[key].array, term.loops)

    for name, terms in system.definitions.items():
        if system.arrays[name].role is Role.VALUE:
            terms = [term if term.over_connections else _shared(system, term, active, keep) for term in terms]
        definitions[name] = terms
    system.definitions = definitions


def _shared(system: System, term: Term, active: Container[str], keep: Callable[[sp.Basic, Term], Ref]) -> Term:
    expr, slopes = term.expr, partials(system, term, active)
    while (value := _innermost_shared(expr, slopes.values())) is not None:
        kept = keep(value, term)
        swap = {value: kept}
        if isinstance(value, Power):
            swap |= {node: node.args[0] * kept for node in nodes(expr) if _lowered(node) == value}
        expr, slopes = expr.xreplace(swap), {ref: slope.xreplace(swap) for ref, slope in slopes.items()}
    return term if expr is term.expr else _with_partials(Term(term.result, expr, term.loops), slopes)


def _with_partials(term: Term, slopes: dict[Ref, sp.Expr]) -> Term:
    term.partials.update(dict.fromkeys(term.reads, sp.S.Zero) | slopes)
    return term


def _lowered(node: sp.Basic) -> sp.Basic | None:
    """For x^p, return x^(p − 1), from which one multiplication gives x^p and another gives its slope."""
    if isinstance(node, Power) and node.args[1].is_Number and node.args[1] > 1:
        return Power(node.args[0], node.args[1] - 1)
    return None


def _innermost_shared(expr: sp.Expr, slopes: Iterable[sp.Expr]) -> sp.Basic | None:
    wanted = set(nodes(sp.Tuple(*slopes)))
    for node in sp.postorder_traversal(expr):
        if isinstance(node, COSTLY) and not node.is_number:
            for candidate in (node, _lowered(node)):
                if candidate in wanted:
                    return candidate
    return None
