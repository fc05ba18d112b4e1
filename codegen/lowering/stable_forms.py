"""Rewrites textbook formulas into equivalent forms whose values and slopes do not hit 0 / 0 or ∞ / ∞.

Each rule examines the factors of one product. The manual's page on maths in the kernels lists the forms.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import sympy as sp
from sympy.codegen.cfunctions import expm1, log1p

from ...dsl.symbols import NegLogDensity, ParameterSymbol, exprel, logistic, softplus
from ..ir.functions import Erfc, Exponential, Times
from ..ir.stable_functions import Damped, Either, Hill, LogSum, ReciprocalSum, SignedPower, Terms
from . import algebra
from .algebra import ONE, ZERO, cached, exponentials, opened, related

_MOST_FACTORS = 40  # the rules compare factors in pairs, so a longer product is left alone


@cached
def stable_form(expr: Any) -> Any:
    """Return a numerically stable equivalent of `expr`. It may contain the nodes of `ir.stable_functions`."""
    if not expr.args or (isinstance(expr, sp.Expr) and expr.is_number):
        return expr
    if isinstance(expr, NegLogDensity):  # its formula is rewritten once it has been written out
        return expr
    result = None
    if expr.is_Mul or expr.is_Pow:
        result = _Product(expr).rewritten()
    elif isinstance(expr, sp.log | log1p):
        result = _logarithm(expr.args[0] + int(isinstance(expr, log1p)))
    elif isinstance(expr, sp.exp) and any(z != 0 for z in exponentials(expr.exp)):
        result = Exponential(stable_form(expr.exp))
    elif expr.is_Add:
        result = _tail(expr)
    # The symbols in an expression determine the units that it ranges over, so no symbol may cancel out.
    return result if result is not None and _range(result) == _range(expr) else _inside(expr)


def _inside(expr: Any) -> Any:
    args = tuple(map(stable_form, expr.args))
    return expr if args == expr.args else expr.func(*args)


def _range(expr: sp.Expr) -> set[Any]:
    return {part for pair in algebra.reads(expr) for part in pair if part != ()}


def _terms(expr: sp.Expr) -> Terms:
    return [(stable_form(c), stable_form(z)) for z, c in exponentials(expr).items()]


def _mixed(terms: Terms) -> bool:
    """Return whether the terms visibly differ in sign, so that two overflows would give ∞ − ∞."""
    return len({c.could_extract_minus_sign() for c, _ in terms}) > 1


def _varies(expr: sp.Expr) -> bool:
    return not all(isinstance(symbol, ParameterSymbol) for symbol, _ in algebra.reads(expr))


def _tail(total: sp.Expr) -> sp.Expr | None:
    """Undo SymPy's rewriting of erfc(−z) as 2 − erfc(z), which loses precision where erfc(−z) is small."""
    number, rest = total.as_coeff_Add()
    for term in sp.Add.make_args(rest):
        weight, function = term.as_coeff_Mul()
        if isinstance(function, sp.erfc) and (number + 2 * weight).is_zero:
            return stable_form(rest - term) - weight * Erfc(-stable_form(function.args[0]))
    return None


def _one_fraction(expr: sp.Expr) -> sp.Expr:
    """Rewrite a sigmoid, or a complement such as 1 − 1 / (1 + exp(z)), as a single fraction of exponentials."""
    number, rest = opened(expr).as_coeff_Add()
    weight, rest = rest.as_coeff_Mul()
    if isinstance(rest := opened(rest), logistic):
        rest = 1 / (1 + sp.exp(-rest.args[0]))
    above, below = _fraction(algebra.factors(weight * rest))
    if len(exponentials(below)) < 2:
        return expr
    terms = [(z, c) for z, c in exponentials(above + number * opened(below)).items() if not c.is_zero]
    return terms[0][1] * sp.exp(terms[0][0]) / below if len(terms) == 1 else expr


def _logarithm(argument: sp.Expr) -> sp.Expr | None:
    """Rewrite the logarithm of a sum of exponentials, or of a product with a positive such sum as a factor."""
    factors = list(algebra.factors(_one_fraction(argument)))
    sums, rest, linear = [], [], ZERO
    for base, exponent in factors:
        terms = _terms(base)
        positive = all(c.is_positive for c, _ in terms)
        if len(terms) > 1 and (positive or (factors == [(base, 1)] and not _mixed(terms))):
            sums.append((terms, exponent))
        elif positive and terms[0][1] != 0:
            rest.append(terms[0][0] ** exponent)
            linear += exponent * terms[0][1]
        else:
            rest.append(base**exponent)
    if not sums:
        return None
    parts = []
    for terms, exponent in sums:
        # z − log(1 + exp(z)) would lose precision, so move z inside the logarithm.
        if any(z.is_number for _, z in _shifted(terms, -linear / exponent)):
            terms, linear = _shifted(terms, -linear / exponent), ZERO
        (b, y), (c, z), *more = sorted(terms, key=lambda term: not term[1].is_number)
        if not more and all(part.is_number for part in (b, y, c)) and b.is_positive and c.is_positive:
            parts.append(exponent * (sp.log(b) + y + softplus(z - y + sp.log(c / b))))
        else:
            parts.append(exponent * LogSum.of(terms))
    return sp.Add(linear, *parts, stable_form(sp.log(sp.Mul(*rest))))


@dataclass(eq=False)
class _Factor:
    base: Any
    exponent: Any
    origin: sp.Expr  # the factor as it was written; a dm.named may stand for several factors
    done: bool = False  # produced by a rule, and so already stable

    @property
    def divides(self) -> bool:
        return bool(self.exponent.could_extract_minus_sign())


class _Product:
    """The factors of a product, which the rewriting rules remove and add to."""

    def __init__(self, expr: sp.Expr) -> None:
        self.origins = sp.Mul.make_args(expr)
        found = (_Factor(*pair, origin) for origin in self.origins for pair in algebra.factors(origin))
        self.factors = list(itertools.islice(found, _MOST_FACTORS + 1))
        self.changed: set[sp.Expr] = set()

    def rewritten(self) -> sp.Expr | None:
        if len(self.factors) > _MOST_FACTORS:
            return None
        rules = (self._zero_over_zero, self._hill, self._poles, self._saturating, self._signed_power, self._log_at_zero)
        for rule in (*rules, self._same_base):
            for factor in list(self.factors):
                if factor.exponent != 0 and not factor.done and not factor.base.is_number:
                    rule(factor)
        parts = [(_inside if part.is_Pow else stable_form)(part) for part in self.origins if part not in self.changed]
        for f in self.factors:
            if f.origin in self.changed and f.exponent != 0:
                parts.append((f.base if f.done else stable_form(f.base)) ** stable_form(f.exponent))
        damped = _damped(parts)
        return sp.Mul(*parts) if damped is None and self.changed else damped

    def _others(self, factor: _Factor) -> Iterator[_Factor]:
        """Yield the factors that a rule may combine with this one, starting with those from the same dm.named."""
        for other in sorted(self.factors, key=lambda other: other.origin != factor.origin):
            if other is not factor and other.exponent != 0 and not other.done:
                yield other

    def _add(self, like: _Factor, base: sp.Expr, exponent: Any = ONE, done: bool = True) -> None:
        pairs = [(base, exponent)] if done else algebra.factors(base, exponent)
        self.factors += [_Factor(*pair, like.origin, done) for pair in pairs]

    def _replace(self, factor: _Factor, partners: list[_Factor], *made: sp.Expr) -> None:
        """Replace `factor` with `made`. A match wholly inside one dm.named is left until that name is visited."""
        origins = {factor.origin, *(partner.origin for partner in partners)}
        base, exponent = factor.origin.args if factor.origin.is_Pow else (factor.origin, ONE)
        if len(origins) > 1 or opened(base) == base or not (exponent.is_Integer and exponent > 0):
            self.changed |= origins
        factor.exponent = ZERO
        for part in made:
            self._add(factor, part)

    def _zero_over_zero(self, factor: _Factor) -> None:
        """Rewrite exp(u) − 1 as u·exprel(u), and cancel u against the other side of the fraction."""
        power, inner = factor.exponent, opened(factor.base)
        if isinstance(inner, exprel) and power.is_Integer and power < 0:
            self._weigh_exprel(factor, [], ZERO, inner.args[0])
        if not power.is_Integer or (pair := _vanishing(factor.base)) is None:
            return
        scale, z, u = pair
        rest, partners = u, []
        for other in self._others(factor):
            if not (other.exponent.is_Integer and other.exponent / power <= -1 and related(other.base, rest)):
                continue
            second = _vanishing(other.base)
            if (both := algebra.cancelled(rest, second[2] if second else other.base)) is not None:
                rest, left = both
                other.exponent += power
                self._add(other, left * (second[0] if second else 1), -power, done=False)
                if second:
                    self._add(other, _scaled_exprel(second[1], second[2], -power))
                partners.append(other)
        if partners:
            self._add(factor, scale * rest, power, done=False)
            self._weigh_exprel(factor, partners, z, u)

    def _weigh_exprel(self, factor: _Factor, partners: list[_Factor], z: sp.Expr, u: sp.Expr) -> None:
        """Replace the factor with a power of exp(z)·exprel(u), absorbing exponentials that overflow as it vanishes."""
        power, weights = factor.exponent, [(ONE, ZERO)]
        for other in self._others(factor):
            terms = _terms(other.base)
            if not (other.exponent.is_Integer and any(related(y, u) for _, y in terms)):
                continue
            if len(terms) == 1:
                weights = [(c * terms[0][0] ** other.exponent, y + terms[0][1] * other.exponent) for c, y in weights]
            elif len(weights) == 1 and other.exponent == 1 and power < 0 and _vanishing(other.base) is None:
                weights = [(c * weights[0][0], y + weights[0][1]) for c, y in terms]
            else:
                continue
            other.exponent = ZERO
            partners.append(other)
        if partners:
            self._replace(factor, partners, sp.Add(*(c * _scaled_exprel(z + y / power, u, power) for c, y in weights)))

    def _hill(self, factor: _Factor) -> None:
        """Rewrite 1 / (a + b) as a Hill function divided by a, if b / a is a power of a ratio."""
        inner, power = opened(factor.base), -factor.exponent
        if not (inner.is_Add and len(inner.args) == 2 and power.is_Integer and power > 0):
            return
        orders = sorted((inner.args, inner.args[::-1]), key=lambda pair: pair[0].is_number)
        # The numerator may hold only one power of a term, as in u / (1 + u)², the slope of a Hill function.
        for (own, second), share in itertools.product(orders, dict.fromkeys((power, ONE))):
            if (found := _power_of_ratio(own, second)) is None:
                continue
            x, k, n = found
            gentle = n.is_Integer and n <= 2
            wanted = [pair for pair in algebra.factors(own) if not pair[0].is_number or not pair[1].is_number]
            held = [next((f for f in self._others(factor) if _holds(f, b, e * share)), None) for b, e in wanted]
            # Small integer powers are safe as written, unless they divide by something that can be 0.
            if None in held or (gentle and not _has_pole(inner)):
                continue
            partners = [partner for partner in held if partner]
            for partner, (_, exponent) in zip(partners, wanted, strict=True):
                partner.exponent -= exponent * share
            number = sp.Mul(*(b**e for b, e in algebra.factors(own) if (b, e) not in wanted))
            self._replace(factor, partners, (Hill(*map(stable_form, (x, k, n))) / number) ** share)
            if share < power:
                self._add(factor, factor.base, share - power, done=False)
                self._hill(self.factors[-1])
            return

    def _poles(self, factor: _Factor) -> None:
        """Multiply through a denominator that has a term such as k / x, so that it stays finite at x = 0."""
        inner, power = opened(factor.base), -factor.exponent
        if not (inner.is_Add and power.is_Integer and power > 0):
            return
        terms, above = [list(algebra.factors(term)) for term in inner.args], ONE
        for pole in dict.fromkeys(pair for term in terms for pair in term if _is_pole(*pair)):
            base, exponent = pole
            if not any(pole in term for term in terms):
                continue
            if exponent.is_Number and exponent < 0:
                terms = [list(algebra.factors(_product([*term, (base, -exponent)]))) for term in terms]
                above *= stable_form(base) ** -exponent
            else:
                k, x = map(stable_form, _fraction(algebra.factors(base)))
                x, k, n = (k, x, -exponent) if exponent.could_extract_minus_sign() else (x, k, exponent)
                rising, falling = (Hill(x, k, stable_form(n)), ONE), (Hill(k, x, stable_form(n)), ONE)
                terms = [[falling if p == pole else p for p in t] if pole in t else [*t, rising] for t in terms]
                above *= rising[0]
        if above != 1:
            self._add(factor, sp.Add(*map(_product, terms)), -power, done=False)
            self._replace(factor, [], above**power)

    def _saturating(self, factor: _Factor) -> None:
        """Merge a denominator that is a sum of exponentials with the numerator's exponentials, into one node."""
        if not factor.divides:
            return
        power, (bounded, terms) = -factor.exponent, _bounded_times_sum(factor.base)
        if len(terms) < 2 or (len(terms) > 2 and _mixed(terms)):
            return
        made, partners, shift = [bounded**-power], [], ZERO
        others = [(other, *_bounded_times_sum(other.base)) for other in self._others(factor) if power.is_Number]
        for other, outer, above in sorted(others, key=lambda found: -len(found[2])):
            if power == 0 or not any(related(y, z) for _, y in above for _, z in terms):
                continue
            if len(above) == 1 and other.exponent.is_Integer:
                c, y = above[0][0] ** other.exponent, above[0][1] * other.exponent
                # If the exponential grows faster than this denominator, leave the excess for another denominator.
                whole = next((power * z for _, z in terms if (algebra.ratio(y, z) or 0) > power), y)
                if not _can_shift(terms, shift + whole / power):
                    continue
                shift += whole / power
                made.append(c)
                if whole != y:
                    self._add(other, sp.exp(y - whole), done=False)
            elif other.exponent.is_Integer and 0 < other.exponent <= power:
                if not all(_can_shift(terms, y) for _, y in above):
                    continue
                made.append((outer * sp.Add(*(c * _reciprocal(terms, y) for c, y in above))) ** other.exponent)
                power -= other.exponent
            else:
                continue
            other.exponent = ZERO
            partners.append(other)
        self._replace(factor, partners, *made, _reciprocal(terms, shift) ** stable_form(power))

    def _signed_power(self, factor: _Factor) -> None:
        """Rewrite |c·x|^p times sign(x), or times x, as a signed power."""
        number, inner = opened(factor.base).as_coeff_Mul()
        inner = opened(inner)
        if not (isinstance(inner, sp.Abs) and number > 0):
            return
        for other in self._others(factor):
            sign = opened(other.base)
            signed = isinstance(sign, sp.sign)
            x, power = (sign.args[0], factor.exponent) if signed else (sign, factor.exponent + 1)
            if other.exponent != 1 or power.is_nonpositive or (power.is_Integer and not signed):
                continue
            both = algebra.cancelled(x, inner.args[0]) if related(x, inner) else None
            if both and both[0].is_number and not _varies(both[1]):
                other.exponent, scale = ZERO, number * abs(both[1] / both[0])
                made = SignedPower(stable_form(x * scale), stable_form(power))
                self._replace(factor, [other], made if signed else made / scale)
                return

    def _same_base(self, factor: _Factor) -> None:
        """Rewrite x^a·x^b as x^(a + b), whose slope at 0 can be finite even if those of the factors are not."""
        if not factor.exponent.is_Number:
            same = [f for f in self._others(factor) if f.base == factor.base and not f.exponent.is_Integer]
            if same:
                exponent = sp.Add(*(f.exponent for f in (factor, *same)))
                for other in same:
                    other.exponent = ZERO
                self._replace(factor, same, stable_form(factor.base) ** stable_form(exponent))

    def _log_at_zero(self, factor: _Factor) -> None:
        """Make a power of x times a polynomial in log(x) evaluate to its limit, 0, at x = 0."""
        if not (factor.exponent.is_Integer and factor.exponent > 0 and _holds_log(factor.base)):
            return
        parts = [pair for monomial in algebra.polynomial(factor.base) for pair in algebra.factors(monomial)]
        if any(_is_pole(*pair) for pair in parts):
            return
        logs = [base.args[0] for base, _ in parts if isinstance(base, sp.log)]
        zeros = [zero for log in logs for zero, _ in algebra.factors(log) if not zero.is_number]
        partners = [
            other
            for other in self._others(factor)
            if not other.divides and any(related(other.base, z) and algebra.cancelled(other.base, z) for z in zeros)
        ]
        if partners:
            vanishing = stable_form(_product([(partner.base, partner.exponent) for partner in partners]))
            for partner in partners:
                partner.exponent = ZERO
            self._replace(factor, partners, Times(vanishing, stable_form(factor.base) ** factor.exponent))


def _product(pairs: list[tuple[Any, Any]]) -> sp.Expr:
    return sp.Mul(*(base**exponent for base, exponent in pairs))


def _fraction(pairs: Any) -> tuple[sp.Expr, sp.Expr]:
    pairs = list(pairs)
    above = [(base, exponent) for base, exponent in pairs if not exponent.is_negative]
    return _product(above), _product([(base, -exponent) for base, exponent in pairs if exponent.is_negative])


def _vanishing(expr: sp.Expr) -> tuple[sp.Expr, sp.Expr, sp.Expr] | None:
    """Return (c, z, u) if `expr` has the form c·exp(z)·(exp(u) − 1), and otherwise None."""
    inner = opened(expr)
    if isinstance(inner, expm1):
        return ONE, ZERO, inner.args[0]
    if isinstance(inner, sp.sinh):
        return sp.S.Half, -inner.args[0], 2 * inner.args[0]
    if len(terms := exponentials(expr)) != 2:
        return None
    (z, b), (y, c) = terms.items()
    ratio = -c / b if (c / b).is_number else algebra.ratio(-c, b)
    if ratio is None or not ratio.is_positive:
        return None
    offset = sp.log(ratio).evalf()
    return -b, z, y - z + (offset if abs(offset) > 1e-15 else 0)


def _scaled_exprel(z: sp.Expr, u: sp.Expr, power: sp.Integer) -> sp.Expr:
    """Return (exp(z)·exprel(u))^power in a form that never multiplies an overflow by an underflow."""
    mirror = algebra.constant(z + u)
    z, u = stable_form(z), stable_form(u)
    plain = Exponential(z * power) * exprel(u) ** power
    if z.is_number:
        return plain
    mirrored = Exponential((z + u if mirror is None else mirror) * power) * exprel(-u) ** power
    return Either(u, mirrored, plain) if mirror is None else mirrored


def _bounded_times_sum(expr: sp.Expr) -> tuple[sp.Expr, Terms]:
    """Write `expr` as a bounded function times a sum of exponentials. A difference becomes a tanh, for precision."""
    inner = opened(expr)
    if isinstance(inner, sp.sinh):
        return sp.tanh(stable_form(inner.args[0])), _terms(sp.cosh(inner.args[0]))
    if isinstance(inner, expm1):
        z = stable_form(inner.args[0])
        return sp.tanh(z / 2), [(ONE, ZERO), (ONE, z)]
    return ONE, _terms(expr)


def _shifted(terms: Terms, shift: sp.Expr) -> Terms:
    offsets = [algebra.constant(z - shift) for _, z in terms]
    return [(c, z - shift if offset is None else offset) for (c, z), offset in zip(terms, offsets, strict=True)]


def _can_shift(terms: Terms, shift: sp.Expr) -> bool:
    return not _mixed(terms) or any(z.is_number for _, z in _shifted(terms, shift))


def _reciprocal(terms: Terms, shift: sp.Expr) -> sp.Expr:
    """Return exp(shift) divided by the sum of the terms."""
    return ReciprocalSum.of(_shifted(terms, shift))


def _power_of_ratio(one: sp.Expr, other: sp.Expr) -> tuple[sp.Expr, sp.Expr, sp.Expr] | None:
    """Return (x, k, n) if `one` / `other` has the form (x / k)^n, and otherwise None."""
    pairs = [*algebra.factors(one), *algebra.factors(other, -ONE)]
    number = _product([(base, exponent) for base, exponent in pairs if base.is_number and exponent.is_number])
    pairs = [(base, exponent) for base, exponent in pairs if not (base.is_number and exponent.is_number)]
    if all(base.is_number for base, _ in pairs) or any(z != 0 for base, _ in pairs for z in exponentials(base)):
        return None
    n = -pairs[0][1] if pairs[0][1].could_extract_minus_sign() else pairs[0][1]
    if not number.is_positive or any(exponent not in (n, -n) for _, exponent in pairs):
        return None
    inner = (
        (part, power if exponent == n else -power) for base, exponent in pairs for part, power in algebra.factors(base)
    )
    x, k = _fraction(inner)
    if number == 1:
        return x, k, n
    # If n is trained, the nth root of the constant would be infinite at n = 0.
    return (x, k / (number ** (1 / n)).evalf(), n) if n.is_number else None


def _holds(factor: _Factor, base: sp.Expr, exponent: sp.Expr) -> bool:
    """Return whether `factor` is `base` to the power `exponent`, or to a power that is higher by an integer."""
    excess = factor.exponent - exponent
    return opened(factor.base) == opened(base) and (
        excess == 0 or (excess.is_Integer and excess > 0 and not exponent.is_negative)
    )


def _is_pole(base: sp.Expr, exponent: sp.Expr) -> bool:
    """Return whether the power divides by a quantity that varies during the run."""
    sign = -1 if exponent.could_extract_minus_sign() else 1
    return any(
        (sign * power).is_negative and _varies(part) and list(exponentials(part)) == [0] and not opened(part).is_Add
        for part, power in algebra.factors(base)
    )


def _has_pole(total: sp.Expr) -> bool:
    """Return whether a term divides by a varying quantity, or by anything if the sum has only parameters."""
    pairs = [pair for term in total.args for pair in algebra.factors(term)]
    return any(exponent.is_negative and (_varies(base) or not _varies(total)) for base, exponent in pairs)


@cached
def _holds_log(expr: sp.Expr) -> bool:
    inner = opened(expr)
    return isinstance(inner, sp.log) or (
        isinstance(inner, sp.Add | sp.Mul | sp.Pow) and any(map(_holds_log, inner.args))
    )


@cached
def _steep_in(expr: sp.Basic) -> frozenset[Any]:
    """Return the symbols under a power whose slope may be infinite at 0, without looking inside dm.named."""
    if expr.is_Pow and not (expr.exp.is_Number and (expr.exp >= 1 or expr.exp <= 0)):
        return algebra.reads(expr.base)
    if isinstance(expr, Hill | SignedPower) and not (expr.args[-1].is_Number and expr.args[-1] >= 1):
        return frozenset().union(*map(algebra.reads, expr.args[:-1]))
    if isinstance(expr, sp.Add | sp.Mul | sp.Pow | sp.Function):
        return frozenset().union(*map(_steep_in, expr.args))
    return frozenset()


def _damped(parts: list[sp.Expr]) -> sp.Expr | None:
    """Rewrite a product like x·f(√x), in which the factor x keeps the slope finite at 0. Otherwise return None."""
    parts = [factor for part in parts for factor in sp.Mul.make_args(part)]
    steep = [part for part in parts if _steep_in(part)]
    under = frozenset().union(*map(_steep_in, steep))
    damping = [part for part in parts if part not in steep and under & algebra.reads(part)]
    damping = [part for part in damping if not (part.is_Pow and part.exp.is_negative)]
    if not damping:
        return None
    steep = [part for part in steep if any(_steep_in(part) & algebra.reads(other) for other in damping)]
    return sp.Mul(Damped(sp.Mul(*damping), sp.Mul(*steep)), *(p for p in parts if p not in steep + damping))
