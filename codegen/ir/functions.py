"""Replacements for the SymPy functions whose own derivatives are numerically unsafe.

SymPy's `sign` differentiates to DiracDelta, its `Abs` introduces complex parts, and the derivative of `x**y` divides by
x. SymPy never simplifies these replacements, or twins, and each defines the rule that `sympy.diff` applies to it.
"""

from __future__ import annotations

import functools
from typing import Any

import sympy as sp
from sympy.codegen.cfunctions import expm1, log1p

from ...dsl.symbols import Choose, Frozen, Node, NotFinite, exprel, relu


class Given(Node):
    """Given(value, *data): `value` where none of the data is NaN, otherwise 0."""

    def __new__(cls, value: Any, *data: sp.Symbol) -> Any:
        return super().__new__(cls, value, *data) if data and value != 0 else value

    def _eval_derivative(self, x: sp.Symbol) -> sp.Expr:
        return Given(self.args[0].diff(x), *self.args[1:])


class Times(Node):
    """A product in which 0 times infinity or NaN is 0, so that an unused branch contributes no gradient."""

    def __new__(cls, a: Any, b: Any) -> Any:
        return a * b if a.is_Number or b.is_Number else super().__new__(cls, a, b)

    def _eval_derivative(self, x: sp.Symbol) -> sp.Expr:
        a, b = self.args
        return Times(a.diff(x), b) + Times(a, b.diff(x))


class Power(Node):
    """A power whose exponent is not an integer."""

    def __new__(cls, base: Any, exponent: Any) -> Any:
        if exponent.is_Number and float(exponent).is_integer():
            return base ** sp.Integer(int(exponent))
        return base**exponent if base.is_number and exponent.is_number else super().__new__(cls, base, exponent)

    def _eval_derivative(self, x: sp.Symbol) -> sp.Expr:
        base, exponent = self.args
        by_base = Times(Times(exponent, Power(base, exponent - 1)), base.diff(x))
        rate = exponent.diff(x)
        return by_base if rate == 0 else by_base + Times(Times(self, sp.log(base)), rate)


class Sign(Node):
    def _eval_derivative(self, x: sp.Symbol) -> sp.Expr:
        return sp.S.Zero


class Floor(Node):
    def _eval_derivative(self, x: sp.Symbol) -> sp.Expr:
        return sp.S.Zero


class Absolute(Node):
    def _eval_derivative(self, x: sp.Symbol) -> sp.Expr:
        return Sign(self.args[0]) * self.args[0].diff(x)


class Larger(Node):
    """The maximum of two values. At a tie, its derivative is the mean of their derivatives."""

    def _eval_derivative(self, x: sp.Symbol) -> sp.Expr:
        return _slope_of_choice(*self.args, *(arg.diff(x) for arg in self.args))


class Smaller(Node):
    """The minimum of two values. At a tie, its derivative is the mean of their derivatives."""

    def _eval_derivative(self, x: sp.Symbol) -> sp.Expr:
        return _slope_of_choice(*self.args[::-1], *(arg.diff(x) for arg in self.args))


def _slope_of_choice(a: sp.Expr, b: sp.Expr, if_above: sp.Expr, if_below: sp.Expr) -> sp.Expr:
    return Choose(a > b, if_above, Choose(a < b, if_below, (if_above + if_below) / 2))


class Rectified(Node):
    """dm.relu."""

    def _eval_derivative(self, x: sp.Symbol) -> sp.Expr:
        return Choose(self.args[0] > 0, self.args[0].diff(x), 0)


class Arcsine(Node):
    def _eval_derivative(self, x: sp.Symbol) -> sp.Expr:
        return _slope_of_arcsine(self.args[0], x)


class Arccosine(Node):
    def _eval_derivative(self, x: sp.Symbol) -> sp.Expr:
        return -_slope_of_arcsine(self.args[0], x)


def _slope_of_arcsine(z: sp.Expr, x: sp.Symbol) -> sp.Expr:
    # The form 1 − z² would lose accuracy to cancellation near ±1.
    return Times(Power((1 - z) * (1 + z), -sp.S.Half), z.diff(x))


class Angle(Node):
    """Angle(y, x) is atan2, which SymPy would turn into a Piecewise with a NaN."""

    def _eval_derivative(self, by: sp.Symbol) -> sp.Expr:
        y, x = self.args
        return (x * y.diff(by) - y * x.diff(by)) / (x**2 + y**2)


class Erfc(Node):
    """erfc, kept from SymPy's rewriting of erfc(−z) as 2 − erfc(z), which loses accuracy in the tail."""

    def _eval_derivative(self, x: sp.Symbol) -> sp.Expr:
        return -2 / sp.sqrt(sp.pi) * Exponential(-(self.args[0] ** 2)) * self.args[0].diff(x)


class Formula(Node):
    """A formula with its own differentiation rule. It is computed and displayed in the form that `written` gives."""

    def written(self) -> sp.Expr:
        raise NotImplementedError


def written_out(expr: sp.Basic) -> sp.Basic:
    """`expr` with each Formula and Times in the plain notation that a reader expects."""
    if not expr.has(Formula, Times):
        return expr
    if isinstance(expr, Formula):
        return written_out(expr.written())
    return (sp.Mul if isinstance(expr, Times) else expr.func)(*map(written_out, expr.args))


class Exponential(Node):
    """exp(z), from which SymPy cannot factor a constant. Where it underflows, its derivative is 0 whatever z′ is."""

    def __new__(cls, z: sp.Expr) -> Any:
        return sp.S.One if z.is_Number and z.is_zero else super().__new__(cls, z)

    def _eval_derivative(self, x: sp.Symbol) -> sp.Expr:
        return Times(self, self.args[0].diff(x))


class Exprel(Node):
    """(exp(z) − 1) / z, which is 1 at 0."""

    def _eval_derivative(self, x: sp.Symbol) -> sp.Expr:
        return ExprelSlope(self.args[0], sp.S.One) * self.args[0].diff(x)


class ReciprocalExprel(Node):
    """z / (exp(z) − 1). The quotient rule would divide infinity by infinity at large z."""

    def _eval_derivative(self, x: sp.Symbol) -> sp.Expr:
        return ReciprocalExprelSlope(self.args[0], sp.S.One) * self.args[0].diff(x)


class _NthDerivative(Node):
    """Its arguments are z and the order n."""

    def _eval_derivative(self, x: sp.Symbol) -> sp.Expr:
        z, order = self.args
        return self.func(z, order + 1) * z.diff(x)


class ExprelSlope(_NthDerivative):
    pass


class ReciprocalExprelSlope(_NthDerivative):
    pass


class Thawing(Node):
    """Like Frozen, except that it can be differentiated. The derivative is frozen in turn."""

    def _eval_derivative(self, x: sp.Symbol) -> sp.Expr:
        slope = self.args[0].diff(x)
        return slope if slope.is_number else Thawing(slope)


def _piecewise(*pairs: sp.Tuple) -> sp.Expr:
    return functools.reduce(lambda rest, pair: Choose(pair[1], pair[0], rest), pairs[-2::-1], pairs[-1][0])


def _power(base: sp.Expr, exponent: sp.Expr) -> sp.Expr:
    if isinstance(base, Exprel) and exponent.is_Number and exponent < 0:
        return Power(ReciprocalExprel(*base.args), -exponent)
    return Power(base, exponent)


def _exprel_derivative(power: int, z: sp.Expr, order: sp.Integer) -> sp.Expr:
    x = sp.Dummy(real=True)
    return sp.diff(exprel(x) ** power, x, order).xreplace({x: z})


# The functions that can be infinite or NaN at a finite argument.
UNBOUNDED = (
    *(Power, sp.log, sp.exp, sp.tan, Exponential, Exprel, ExprelSlope, Formula),
    *(sp.sinh, sp.cosh, expm1, log1p, Arcsine, Arccosine, sp.loggamma, sp.polygamma, NotFinite),
)
# The functions whose values are worth storing if a derivative needs them again.
COSTLY = (sp.Function, Power, Exponential, Exprel, ReciprocalExprel, Formula, Arcsine, Arccosine, Angle, Erfc)

_TWINS: dict[type, Any] = {
    sp.Pow: _power,
    sp.Abs: Absolute,
    sp.sign: Sign,
    sp.Max: lambda *args: functools.reduce(Larger, args),
    sp.Min: lambda *args: functools.reduce(Smaller, args),
    sp.Piecewise: _piecewise,
    sp.functions.elementary.piecewise.ExprCondPair: sp.Tuple,
    relu: Rectified,
    exprel: Exprel,
    sp.asin: Arcsine,
    sp.acos: Arccosine,
    sp.atan2: Angle,
    sp.erfc: Erfc,
    sp.floor: Floor,
    sp.Mod: lambda x, modulus: x - modulus * Floor(x / modulus),
    sp.Heaviside: lambda x, at_zero: Choose(x > 0, 1, Choose(x < 0, 0, at_zero)),
}
_ORIGINALS: dict[type, Any] = {
    Power: sp.Pow,
    Absolute: sp.Abs,
    Sign: sp.sign,
    Larger: sp.Max,
    Smaller: sp.Min,
    Choose: lambda condition, a, b: sp.Piecewise((a, condition), (b, True)),
    Rectified: relu,
    Times: sp.Mul,
    Given: lambda value, *data: value,
    Frozen: lambda value: value,
    Arcsine: sp.asin,
    Arccosine: sp.acos,
    Angle: sp.atan2,
    Erfc: sp.erfc,
    Floor: sp.floor,
    Exponential: sp.exp,
    Exprel: exprel,
    ReciprocalExprel: lambda z: 1 / exprel(z),
    ExprelSlope: functools.partial(_exprel_derivative, 1),
    ReciprocalExprelSlope: functools.partial(_exprel_derivative, -1),
}


def exact(number: sp.Expr) -> sp.Expr:
    """Convert a float with an integer value, such as 2.0, to an integer."""
    return sp.Integer(int(number)) if number.is_Float and float(number).is_integer() else number


def twin(kind: type) -> Any:
    """The constructor of the lowered form of this kind of node."""
    return _TWINS.get(kind, kind)


def to_sympy(expr: sp.Basic) -> sp.Basic:
    """Convert a lowered expression back to SymPy's own functions, assuming that no data is missing."""
    if isinstance(expr, Formula):
        return to_sympy(expr.written())
    return _ORIGINALS.get(type(expr), expr.func)(*map(to_sympy, expr.args)) if expr.args else expr
