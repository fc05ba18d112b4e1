"""Splits long formulas into named parts, so that all later work is linear in the number of distinct subexpressions.

SymPy walks an expression as a tree, and a partial repeats the subexpressions around its variable. Without splitting,
the cost would be exponential in the depth of nesting, and quadratic in the length of a sum inside a function.
"""

from __future__ import annotations

import collections
from collections.abc import Callable

import sympy as sp

from ...dsl.expressions import nodes
from ..ir.arrays import Ref, refs
from ..ir.functions import Floor, Larger, Sign, Smaller
from ..ir.program import Term

# The largest size, in nodes, of a subexpression that occurs more than once, and of one that occurs once.
_REPEATED, _SINGLE = 32, 96
_OVER_CONNECTIONS = 4  # the limits are this much higher over connections, where storing a part costs more memory
_IN_A_CHOICE = 3  # the arguments of Max and Min count this many times, because the slope repeats them
_FACTORS = 12


def split(term: Term, name: Callable[[sp.Expr, Term], Ref]) -> Term:
    """Return the term with each long subexpression replaced by the array entry that `name` creates for it."""
    uses = collections.Counter(arg for node in nodes(term.expr) for arg in node.args)
    scale = _OVER_CONNECTIONS if term.over_connections else 1
    done: dict[sp.Basic, tuple[sp.Basic, int]] = {}

    def shorten(node: sp.Basic) -> tuple[sp.Basic, int]:
        if node not in done:
            parts = [shorten(arg) for arg in node.args]
            while node.is_Mul and len(parts) > _FACTORS:
                parts = [*parts[_FACTORS:], (name(sp.Mul(*(part for part, _ in parts[:_FACTORS])), term), 1)]
            copies = _IN_A_CHOICE if isinstance(node, Larger | Smaller) else 1
            args, size = tuple(part for part, _ in parts), 1 + copies * sum(size for _, size in parts)
            new = node if args == node.args else node.func(*args)
            long = size > scale * (_REPEATED if uses[node] > 1 else _SINGLE)
            named = long and node is not term.expr and isinstance(new, sp.Expr) and not new.is_number
            done[node] = (name(new, term), 1) if named else (new, size)
        return done[node]

    expr = shorten(term.expr)[0]
    return term if expr is term.expr else Term(term.result, expr, term.loops, term.mask)


def gather_constants(term: Term, is_constant: Callable[[Ref], bool], name: Callable[[sp.Expr, Term], Ref]) -> Term:
    """Name what a scalar term computes from parameters alone, such as the k · volume of a rate law.

    The term then has one partial in place of several. A switch is left alone, as its branches must be compared.
    """
    if term.loops or all(map(is_constant, term.reads)):
        return term
    if any(isinstance(node, Floor | Sign) or not isinstance(node, sp.Expr) for node in nodes(term.expr)):
        return term

    def is_fixed(node: sp.Basic) -> bool:
        return bool(own := refs(node)) and all(map(is_constant, own))

    def gathered(node: sp.Basic) -> sp.Basic:
        if not node.args or (node.is_Mul and not node.as_coeff_Mul()[1].args):
            return node
        if is_fixed(node):
            return name(node, term)
        fixed = [*filter(is_fixed, node.args)] if node.is_Add or node.is_Mul else []
        args = [gathered(arg) for arg in node.args if arg not in fixed] + [
            gathered(node.func(*fixed)) for _ in fixed[:1]
        ]
        return node if set(args) == set(node.args) else node.func(*args)

    expr = gathered(term.expr)
    return term if expr is term.expr else Term(term.result, expr, term.loops, term.mask)
