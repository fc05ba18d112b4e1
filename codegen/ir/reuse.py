"""Finds a named quantity, such as a group's output, in later formulas, so that it is computed once.

The DSL hands out such a quantity as its formula, and SymPy merges that into the sum or product around it.
"""

from __future__ import annotations

import collections
import functools
from typing import Any

import sympy as sp

from ...dsl.expressions import nodes
from .arrays import Ref, refs
from .functions import COSTLY, exact
from .program import Term


class Quantities:
    def __init__(self) -> None:
        self._named: dict[sp.Basic, Ref] = {}
        # The sums and products among them, each under one of its terms or factors.
        self._merged: dict[sp.Basic, list[sp.Expr]] = collections.defaultdict(list)

    def add(self, array: Ref, expr: sp.Expr) -> None:
        """From now on, read `array` in place of `expr`."""
        expr = self.within(expr)
        if not expr.args or {letter for ref in refs(expr) for letter in ref.letters} != array.letters:
            return
        self._named[expr] = array
        if expr.is_Add or expr.is_Mul:
            self._merged[min(_pieces(expr)[1], key=lambda piece: len(self._merged[piece]))].append(expr)

    def within(self, expr: sp.Expr) -> sp.Expr:
        @functools.cache
        def visit(node: Any) -> Any:
            if (args := tuple(map(visit, node.args))) != node.args:
                node = node.func(*args)
            if node not in self._named and (node.is_Add or node.is_Mul):
                for formula in [each for piece in _pieces(node)[1] for each in self._merged.get(piece, ())]:
                    node = _taken_out(node, formula, self._named[formula]) if node.func is formula.func else node
            return self._named.get(node, node)

        return visit(expr) if self._named else expr

    def in_term(self, term: Term) -> Term:
        expr = self.within(term.expr)
        return term if expr is term.expr else Term(term.result, expr, term.loops, term.mask)


def is_costly(expr: sp.Expr) -> bool:
    return any(isinstance(node, COSTLY) for node in nodes(expr))


def _pieces(expr: sp.Expr) -> tuple[sp.Expr, dict[sp.Expr, sp.Expr]]:
    """A sum's number and each term's coefficient, or a product's number and its factors."""
    if expr.is_Add:
        number, rest = expr.as_coeff_Add()
        return number, dict(term.as_coeff_Mul()[::-1] for term in sp.Add.make_args(rest))
    number, rest = expr.as_coeff_Mul()
    return number, dict.fromkeys(sp.Mul.make_args(rest), sp.S.One)


def _taken_out(whole: sp.Expr, formula: sp.Expr, array: Ref) -> sp.Expr:
    """The sum or product with `array` in place of the terms or factors of `formula`, if it has them all."""
    (number, pieces), (own_number, own) = _pieces(whole), _pieces(formula)
    if not own.keys() <= pieces.keys():
        return whole
    rest = [weight * piece for piece, weight in pieces.items() if piece not in own]
    # A multiple of a cheap formula is more likely a coincidence than a use of the quantity.
    costly = is_costly(formula)
    if whole.is_Mul:
        scale = number / own_number
        return sp.Mul(exact(scale), array, *rest) if costly or own_number == 1 or abs(float(scale)) == 1 else whole
    scale, *others = (pieces[piece] / weight for piece, weight in own.items())
    left = number - scale * own_number
    cancels = abs(scale * own_number) > abs(number)  # the array would bring in a number that must be subtracted again
    plain = abs(float(scale)) == 1 and left.is_zero
    if cancels or any(other != scale for other in others) or not (costly or plain):
        return whole
    return sp.Add(exact(scale) * array, exact(left), *rest)
