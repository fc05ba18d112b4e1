"""Decomposes a DSL expression into a product, a polynomial or a sum of exponentials.

The decomposition looks inside dm.named and the ends of connections. SymPy's `cancel` and `factor` are not used, because
they can take unbounded time and fail on floats that differ only by rounding.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from typing import Any

import sympy as sp

from ...dsl.symbols import AtEnd, Named, exprel
from ..ir.functions import exact

Polynomial = dict[sp.Expr, Any]  # the coefficient of each monomial; its integer exponents may be negative
Exponentials = dict[sp.Expr, sp.Expr]  # Σ c·exp(z), as a mapping from z to c

ZERO, ONE = sp.S.Zero, sp.S.One
cached = functools.lru_cache(maxsize=2**15)

# A sum with more terms is not decomposed, which bounds the work at each node.
_MONOMIALS, _EXPONENTIALS = 32, 8
# SymPy factors exp(c) out of exp(x + c), and a small c loses digits when it is recovered by a logarithm.
_ROUNDING = 1e-10
_TRANSPARENT = (sp.Add, sp.Mul, sp.Pow, sp.exp, sp.log, sp.cosh, sp.sinh, sp.Abs, sp.sign, exprel)


@cached
def opened(expr: sp.Expr) -> Any:
    """Strip the outermost dm.named, move a connection's end inwards, and rewrite exp(n·log x) as xⁿ."""
    if isinstance(expr, Named):
        return opened(expr.args[1])
    if isinstance(expr, sp.exp):
        logs = [part for part in sp.Mul.make_args(expr.exp) if isinstance(part, sp.log) and not part.is_number]
        if len(logs) == 1:
            return logs[0].args[0] ** (expr.exp / logs[0])
    if isinstance(expr, AtEnd) and isinstance(inner := opened(expr.args[0]), _TRANSPARENT):
        return inner.func(*(arg if arg.is_number else AtEnd(arg, *expr.args[1:]) for arg in inner.args))
    if isinstance(expr, AtEnd):
        return AtEnd(inner, *expr.args[1:])
    return expr


@cached
def reads(expr: sp.Basic) -> frozenset[tuple[sp.Symbol, tuple[sp.Basic, ...]]]:
    """Return each symbol in `expr`, paired with the connection and end at which it is read, if any."""
    if isinstance(expr, sp.Symbol):
        return frozenset([(expr, ())])
    if isinstance(expr, AtEnd):
        return frozenset((symbol, expr.args[1:]) for symbol, _ in reads(expr.args[0]))
    return frozenset().union(*map(reads, expr.args))


def related(one: sp.Basic, other: sp.Basic) -> bool:
    return not reads(one).isdisjoint(reads(other))


def factors(expr: sp.Expr, exponent: sp.Expr = ONE) -> Iterator[tuple[Any, sp.Expr]]:
    """Yield the bases and exponents of a product. A named base keeps its name unless it can be factored further."""
    inner = opened(expr)
    if inner.is_Mul and exponent.is_Integer:
        for arg in inner.args:
            yield from factors(arg, exponent)
    elif inner.is_Pow and exponent.is_Integer and not inner.is_number:
        yield from factors(inner.base, exact(inner.exp * exponent))
    else:
        yield expr, exponent


def _summed(terms: Iterable[tuple[sp.Expr, Any]]) -> Polynomial:
    result: Polynomial = {}
    for monomial, coefficient in terms:
        before = result.pop(monomial, ZERO)
        if abs(before + coefficient) > _ROUNDING * abs(coefficient):
            result[monomial] = before + coefficient
    return result


def _times(one: Polynomial, other: Polynomial) -> Polynomial:
    return _summed((m * n, a * b) for m, a in one.items() for n, b in other.items())


@cached
def polynomial(expr: sp.Expr) -> Polynomial:
    inner = opened(expr)
    if inner.is_Number:
        return {ONE: inner} if inner else {}
    if inner.is_Add:
        result = _summed(term for arg in inner.args for term in polynomial(arg).items())
        return result if len(result) <= _MONOMIALS else {inner: ONE}
    result = {ONE: ONE}
    for base, exponent in factors(inner):
        base = opened(base)
        if base.is_Number and exponent.is_Integer:
            part = {ONE: base**exponent}
        else:
            part = polynomial(base) if base.is_Add and exponent == 1 else {base**exponent: ONE}
        if len(result := _times(result, part)) > _MONOMIALS:
            return {inner: ONE}
    return result


def expression(terms: Polynomial) -> sp.Expr:
    return sp.Add(*(exact(coefficient) * monomial for monomial, coefficient in terms.items()))


def constant(expr: sp.Expr) -> sp.Expr | None:
    """Return the number that `expr` expands to, or None if it is not constant."""
    value = expression(polynomial(expr))
    return value if value.is_number else None


def degrees(monomial: sp.Expr) -> dict[sp.Expr, int]:
    pairs = (f.args if f.is_Pow and f.exp.is_Integer else (f, 1) for f in sp.Mul.make_args(monomial) if f != 1)
    return {base: int(degree) for base, degree in pairs}


def quotient(above: Polynomial, below: Polynomial) -> Polynomial | None:
    """Return `above` / `below` by long division, or None if the remainder is more than rounding error."""
    bases = list(dict.fromkeys(base for monomial in (*below, *above) for base in degrees(monomial)))

    def leading(terms: Polynomial) -> sp.Expr:
        return max(terms, key=lambda monomial: [degrees(monomial).get(base, 0) for base in bases])

    result: Polynomial = {}
    for _ in range(len(above) if below else 0):
        top, bottom = leading(above), leading(below)
        step = {top / bottom: above[top] / below[bottom]}
        result = _summed([*result.items(), *step.items()])
        above = _summed([*above.items(), *((m, -c) for m, c in _times(step, below).items())])
        if not above:
            return result
    return None


def _zeros(terms: Polynomial) -> list[Polynomial]:
    """Return the factors that can be zero: the bases common to all terms, and the sum left after dividing them out."""
    each = [degrees(monomial) for monomial in terms]
    least = {base: min(own.get(base, 0) for own in each) for one in each for base in one}
    found = [polynomial(base) for base, degree in least.items() if degree > 0 and not base.is_number]
    if len(terms) > 1:
        found.append(_times(terms, {sp.Mul(*(base**-degree for base, degree in least.items())): ONE}))
    return found


def cancelled(one: sp.Expr, other: sp.Expr) -> tuple[sp.Expr, sp.Expr] | None:
    """Divide both expressions by a common factor that can be zero. Return None if they have no such factor."""
    # A symbol that is read both at a connection's end and outside it is a scalar, so the two readings are equal.
    places = reads(one) | reads(other)
    scalars = {AtEnd(symbol, *end): symbol for symbol, end in places if end and (symbol, ()) in places}
    a, b = (polynomial(expression(polynomial(e)).xreplace(scalars) if scalars else e) for e in (one, other))
    mine, theirs = _zeros(a), _zeros(b)
    for zero in (*mine, *theirs):
        if len(zero) > 1 or (zero in mine and zero in theirs):
            left, right = quotient(a, zero), quotient(b, zero)
            if left and right:
                return expression(left), expression(right)
    return None


def ratio(above: sp.Expr, below: sp.Expr) -> sp.Expr | None:
    """Return `above` / `below` if it is a number, and otherwise None."""
    result = quotient(polynomial(above), polynomial(below))
    return exact(result[ONE]) if result and list(result) == [ONE] else None


@cached
def exponentials(expr: sp.Expr) -> Exponentials:
    """Write `expr` as Σ c·exp(z). Terms without an exponential form the coefficient of z = 0."""
    inner, terms = opened(expr), []
    if inner.is_number:
        return {ZERO: expr}
    if isinstance(inner, sp.exp):
        terms = [(inner.exp, ONE)]
    elif isinstance(inner, sp.cosh):
        terms = [(inner.args[0], sp.S.Half), (-inner.args[0], sp.S.Half)]
    elif inner.is_Pow and inner.base.is_number and inner.base.is_positive:
        terms = [(inner.exp * sp.log(inner.base), ONE)]
    elif inner.is_Pow and len(base := exponentials(inner.base)) == 1:
        terms = [(z * inner.exp, c**inner.exp) for z, c in base.items() if inner.exp.is_Integer or c.is_positive]
    elif inner.is_Add:
        terms = [term for arg in inner.args for term in exponentials(arg).items()]
    elif inner.is_Mul:
        terms = [(ZERO, ONE)]
        for arg in inner.args:
            part = exponentials(arg)
            # Expanding a product of differences would cause catastrophic cancellation.
            if len(terms) > _EXPONENTIALS or (len(terms) > 1 and len(part) > 1):
                return {ZERO: expr}
            terms = [(z + y, c * d) for z, c in terms for y, d in part.items()]
    grouped: dict[sp.Expr, list[sp.Expr]] = {}
    for z, c in terms:
        grouped.setdefault(z, []).append(c)
    if len(grouped) > _EXPONENTIALS or all(z == 0 for z in grouped):
        return {ZERO: expr}
    return {z: sp.Add(*grouped[z]) for z in sorted(grouped, key=lambda z: z != 0)}
