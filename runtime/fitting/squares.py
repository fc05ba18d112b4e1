"""Reads a declared error as a sum of squares, E = ½ Σ r² + constants.

A likelihood is not one, but its expected information has the same form, JᵀJ. So it is read as squares whose slopes give
that information. Only those that are `measured` have values with a meaning: Pearson's residuals.
"""

from __future__ import annotations

import contextlib
import weakref
from dataclasses import dataclass, replace

import sympy as sp

from ...dsl import values
from ...dsl.connections import Connection
from ...dsl.description import Description
from ...dsl.exceptions import DeclarationError
from ...dsl.expressions import frozen, nodes, survey
from ...dsl.measurements.discrete import Categorical
from ...dsl.symbols import DataSymbol, Named, NegLogDensity, ParameterSymbol, Quantity, Total, t

BY_LENGTH = ("length", "frozen-length")
_READ: weakref.WeakKeyDictionary[Description, dict[bool, tuple[list[Square], bool]]] = weakref.WeakKeyDictionary()


class NotSumOfSquares(DeclarationError):
    """The error is not a sum of squares. The message says why, and the caller adds the remedy."""


@dataclass(frozen=True)
class Square:
    """`size` residuals, each `factor · root`. A unit's residual is dropped where any of `targets` is NaN."""

    root: sp.Expr = sp.S.One
    factor: sp.Expr = sp.sqrt(2)  # noqa: RUF009
    size: int = 1
    targets: frozenset[str] = frozenset()
    gate: sp.Expr = sp.S.One  # 0 where a weight within `root` makes it 0, whatever the run
    together: bool = False  # whether a gap in any unit drops them all
    measured: bool = False  # in a likelihood, whether `root` is a location less its data


def squares(network: Description, expected: bool = False) -> tuple[list[Square], bool]:
    """Return the squares, and whether the error also has constant terms, which training cannot change.

    A likelihood gives the curvature that suits a search, or with `expected` its expected information in every case.
    """
    read = _READ.setdefault(network, {})
    return read.get(expected) or read.setdefault(expected, _squares(network, expected))


def _squares(network: Description, expected: bool) -> tuple[list[Square], bool]:
    if network.integrate in BY_LENGTH:
        raise NotSumOfSquares(f"With integrate={network.integrate!r}, the weights of the samples depend on the run.")
    if survey(network.error, "The error").means:
        raise NotSumOfSquares("The error reads dm.over_time, which depends on the whole trial and not on one sample.")
    reader = _Reader(network, expected)
    if not (found := reader.squares(network.error, Square())):
        raise NotSumOfSquares("The error depends on nothing that can be trained.")
    return found, reader.met_constants


def penalties(found: list[Square]) -> list[bool]:
    """For each square, whether it is a penalty: one that reads no data, or no state if no square reads data."""
    kind = DataSymbol if any(square.root.has(DataSymbol) for square in found) else Quantity
    return [not square.root.has(kind) for square in found]


def is_gated(square: Square) -> bool:
    """Whether its weight may be 0 at some samples or units."""
    weight = square.factor * square.gate
    return weight.has(DataSymbol, t) or any(isinstance(node, sp.Piecewise) for node in nodes(weight))


class _Reader:
    def __init__(self, network: Description, expected: bool) -> None:
        self._network, self._expected, self.met_constants = network, expected, False

    def squares(self, expr: sp.Expr, outer: Square) -> list[Square]:
        if not self._is_trainable(expr * outer.factor):
            self.met_constants = True
            return []
        if isinstance(expr, Named):
            return self.squares(expr.args[1], outer)
        if isinstance(expr, NegLogDensity):
            return self._information(expr, outer)
        if expr.is_Add:
            return [square for term in expr.args for square in self.squares(term, outer)]
        if isinstance(expr, Total):
            return self._sum(expr.args[0], outer)
        if isinstance(expr, sp.Piecewise):
            return [square for at in range(len(expr.args)) for square in self._branch(expr, at, outer)]
        return self._product(expr, outer)

    def _sum(self, term: sp.Expr, outer: Square) -> list[Square]:
        extent = self._network.extent(term)
        if isinstance(extent, Connection) or outer.size > 1:
            what = "over connections" if isinstance(extent, Connection) else "within another"
            raise NotSumOfSquares(f"The error has a dm.sum {what}, of {values.shown(term)}.")
        size = 1 if extent is None else extent.size
        return self.squares(term, replace(outer, size=size, targets=outer.targets | _own_data(term)))

    def _information(self, term: NegLogDensity, outer: Square) -> list[Square]:
        own = self._network.likelihoods[term]
        if (information := (own._information if self._expected else own._curvature)(term.observed)) is None:
            raise NotSumOfSquares(f"The limits of a {term.kind} distribution have no expected information.")
        found = []
        for at, (quantity, weight) in enumerate(information):
            if not self._is_trainable(quantity):
                continue
            size = max(outer.size, getattr(self._network.extent(quantity), "size", 1))
            factor = frozen(outer.factor / sp.sqrt(2) * sp.Mul(*map(_root, sp.Mul.make_args(weight))))
            measured = at == 0 and not isinstance(own, Categorical)
            if measured:
                quantity -= sp.log(term.observed) if own._logarithmic else term.observed
            together = size > outer.size
            found.append(replace(outer, root=quantity, factor=factor, size=size, together=together, measured=measured))
        return found

    def _branch(self, choice: sp.Piecewise, at: int, outer: Square) -> list[Square]:
        def only_there(expr: sp.Expr) -> sp.Expr:
            return sp.Piecewise(*((expr if own == at else 0, pair.cond) for own, pair in enumerate(choice.args)))

        if (branch := choice.args[at].expr) == 0:
            return []
        if not self._is_trainable(branch) and any(self._is_trainable(pair.cond) for pair in choice.args):
            raise NotSumOfSquares(f"The error has the branch {values.shown(branch)}, which is not a square.")
        found = self.squares(branch, outer)
        return [replace(each, root=only_there(each.root), factor=only_there(each.factor)) for each in found]

    def _product(self, expr: sp.Expr, outer: Square) -> list[Square]:
        """Read a product in which one factor is a square or a sum of squares, and the others are its weight."""
        factors = sp.Mul.make_args(expr)

        def weighted(at: int) -> Square:
            return replace(outer, factor=outer.factor * sp.Mul(*map(_root, factors[:at] + factors[at + 1 :])))

        moving = [] if sp.Mul(*(f for f in factors if f.is_number)).is_negative else list(enumerate(factors))
        moving = [(at, factor) for at, factor in moving if self._is_trainable(factor)]
        for at, factor in moving:
            if isinstance(factor, Named | NegLogDensity | Total | sp.Add | sp.Piecewise):
                with contextlib.suppress(NotSumOfSquares):
                    return self.squares(factor, weighted(at))
        even = [at for at, factor in moving if _is_even_power(factor) and factor.exp > 0]
        if not even:
            raise NotSumOfSquares(f"The error has the term {values.shown(expr)}, which is not a square.")
        at = max(even, key=lambda at: (factors[at].has(DataSymbol), factors[at].has(Quantity)))
        return [replace(weighted(at), root=_root(factors[at]), gate=self._gate(factors[at].base))]

    def _gate(self, expr: sp.Expr) -> sp.Expr:
        """An expression that is 0 where `expr` is 0 for any values of what training changes."""
        if isinstance(expr, Named):
            return self._gate(expr.args[1])
        if expr.is_Pow:
            return self._gate(expr.base) if expr.exp.is_positive else sp.S.One
        if not self._is_trainable(expr) and not expr.is_Mul:
            return expr
        if isinstance(expr, sp.Piecewise) and not any(self._is_trainable(pair.cond) for pair in expr.args):
            return sp.Piecewise(*((self._gate(pair.expr), pair.cond) for pair in expr.args))
        gates = list(map(self._gate, expr.args)) if expr.is_Mul or expr.is_Add else [sp.S.One]
        if expr.is_Mul:
            return sp.Mul(*gates)
        return sp.S.One if any(gate.is_number and gate != 0 for gate in gates) else sp.Add(*map(abs, gates))

    def _is_trainable(self, expr: sp.Basic) -> bool:
        """Whether training can change `expr`. Shared and low-rank weights are not listed, and count as trainable."""
        parameters = self._network.parameters
        return any(
            isinstance(node, Quantity)
            or (isinstance(node, ParameterSymbol) and getattr(parameters.get(node.name), "trainable", True))
            for node in nodes(expr)
        )


def _is_even_power(expr: sp.Expr) -> bool:
    return bool(expr.is_Pow and expr.exp.is_Number and float(expr.exp) % 2 == 0)


def _root(expr: sp.Expr) -> sp.Expr:
    return expr.base ** (int(expr.exp) // 2) if _is_even_power(expr) else sp.sqrt(expr)


def _own_data(expr: sp.Basic) -> set[str]:
    """Return the names of the data that `expr` reads outside any dm.sum."""
    if isinstance(expr, DataSymbol):
        return {expr.name}
    return set() if isinstance(expr, Total) else set().union(*map(_own_data, expr.args))
