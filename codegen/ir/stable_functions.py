"""Formulas for which the usual differentiation rules give 0 · ∞ or ∞ / ∞, each with a rule that avoids this."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

import sympy as sp

from .functions import Absolute, Choose, Exponential, Formula, Larger, Power, Sign, Times

Terms = list[tuple[sp.Expr, sp.Expr]]  # each (c, z) stands for c·exp(z)


def _total(terms: Iterable[tuple[sp.Expr, sp.Expr]]) -> sp.Expr:
    return sp.Add(*(Times(c, Exponential(z)) for c, z in terms))


class _OfExponentials(Formula):
    """A function of Σ c·exp(z). Its arguments alternate between the c and the z of each term."""

    @classmethod
    def of(cls, terms: Terms, shift: Any = 0) -> sp.Expr:
        """The function of the sum divided by exp(shift)."""
        return cls(*(part for c, z in terms for part in (c, z - shift)))

    @property
    def terms(self) -> Terms:
        return list(zip(self.args[::2], self.args[1::2], strict=True))

    def relative_slope(self, x: sp.Symbol) -> sp.Expr:
        """The sum's logarithmic derivative. Each term's share is itself a ReciprocalSum, so overflow makes it 0."""
        terms, times = self.terms, self.product_rule(x)
        return sp.Add(*(times(c.diff(x) + c * z.diff(x), ReciprocalSum.of(terms, z)) for c, z in terms))

    def product_rule(self, x: sp.Symbol) -> Any:
        """Use Times, since exponential decay dominates an infinite slope, unless log x makes the decay a power law."""
        return sp.Mul if any(log.has(x) for _, z in self.terms for log in z.atoms(sp.log)) else Times


class ReciprocalSum(_OfExponentials):
    """1 / Σ c·exp(z)."""

    def written(self) -> sp.Expr:
        return 1 / _total(self.terms)

    def _eval_derivative(self, x: sp.Symbol) -> sp.Expr:
        return -self.product_rule(x)(self, self.relative_slope(x))


class LogSum(_OfExponentials):
    """log Σ c·exp(z)."""

    def written(self) -> sp.Expr:
        largest = functools.reduce(Larger, (z for _, z in self.terms))
        return largest + sp.log(_total((c, Whole(z) - largest) for c, z in self.terms))

    def _eval_derivative(self, x: sp.Symbol) -> sp.Expr:
        return self.relative_slope(x)


class Whole(Formula):
    """The identity. It stops SymPy from merging its argument into a sum, or distributing a power over its factors."""

    def __new__(cls, value: sp.Expr) -> Any:
        return super().__new__(cls, value) if value.is_Add or value.is_Mul else value

    def written(self) -> sp.Expr:
        return self.args[0]

    def _eval_derivative(self, x: sp.Symbol) -> sp.Expr:
        return self.args[0].diff(x)


class Hill(Formula):
    """Hill(x, k, n) = xⁿ / (kⁿ + xⁿ), where x or k may be 0 and n may have either sign."""

    def written(self) -> sp.Expr:
        x, k, n = self.args
        return 1 / (1 + Power(Whole(k / x), n))

    def _eval_derivative(self, by: sp.Symbol) -> sp.Expr:
        x, k, n = self.args
        spread = self * Hill(k, x, n)
        by_exponent = Times(spread, sp.log(Whole(x / k)))
        slopes = HillSlope(x, k, n, spread), -HillSlope(k, x, n, spread), by_exponent
        return sp.Add(*(Times(slope, arg.diff(by)) for slope, arg in zip(slopes, self.args, strict=True)))


class HillSlope(Formula):
    """∂Hill/∂x, from spread = Hill · (1 − Hill). It takes no power of its own, which is slow unless n is a number."""

    def __new__(cls, x: sp.Expr, k: sp.Expr, n: sp.Expr, spread: sp.Expr) -> Any:
        return _hill_slope(x, k, n) if n.is_number else super().__new__(cls, x, k, n, spread)

    def written(self) -> sp.Expr:
        x, k, n, spread = self.args
        flat, steep = (test(Absolute(n), 1, evaluate=False) for test in (sp.Gt, sp.Lt))
        at_zero = Choose(flat, 0, Choose(steep, n / Absolute(x), n / k))
        return Choose(sp.Gt(Whole(x / k), 0, evaluate=False), n * spread / x, at_zero)

    def _eval_derivative(self, by: sp.Symbol) -> sp.Expr:
        return _hill_slope(*self.args[:3]).diff(by)


def _hill_slope(x: sp.Expr, k: sp.Expr, n: sp.Expr) -> sp.Expr:
    size = abs(n) if n.is_number else Absolute(n)
    return Times(n / k, Times(Power(Whole(x / k), size - 1), Hill(k, x, size) ** 2))


class SignedPower(Formula):
    """SignedPower(x, p) = sign(x)·|x|^p."""

    def written(self) -> sp.Expr:
        x, p = self.args
        return Sign(x) * Power(Absolute(x), p)

    def _eval_derivative(self, by: sp.Symbol) -> sp.Expr:
        x, p = self.args
        size = Absolute(x)
        return Times(Times(p, Power(size, p - 1)), x.diff(by)) + Times(Times(self, sp.log(size)), p.diff(by))


class Damped(Formula):
    """Damped(a, b) = a·b. Where a is 0 and b is finite, the slope is a′·b, however steep b is."""

    def written(self) -> sp.Expr:
        return sp.Mul(*self.args)

    def _eval_derivative(self, x: sp.Symbol) -> sp.Expr:
        a, b = self.args
        slope = a.diff(x)
        return (slope * b if slope.is_number else Damped(slope, b)) + Times(a, b.diff(x))


class Either(Formula):
    """Either(z, a, b): two forms of one function, a for z > 0 and b elsewhere. The solver sees no switch in it."""

    def __new__(cls, z: sp.Expr, a: sp.Expr, b: sp.Expr) -> Any:
        return a if a == b else super().__new__(cls, z, a, b)

    def written(self) -> sp.Expr:
        z, a, b = self.args
        return Choose(sp.Gt(z, 0, evaluate=False), a, b)

    def _eval_derivative(self, x: sp.Symbol) -> sp.Expr:
        z, a, b = self.args
        return Either(z, a.diff(x), b.diff(x))
