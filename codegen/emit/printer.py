"""Prints lowered expressions: as kernel code, and as the formulas in its comments."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
import sympy as sp
from sympy.codegen.cfunctions import expm1, log1p

from ...dsl.exceptions import DeclarationError
from ...dsl.symbols import Frozen, NotFinite, logistic, softplus
from ..ir import functions
from ..ir.arrays import Ref
from ..ir.functions import Absolute, Choose, Exprel, Given, Larger, Power, Rectified, Sign, Smaller, Times
from ..ir.stable_functions import Hill

SUM, PRODUCT, ATOM = range(3)
_RUN = 12
Printed = tuple[str, int]  # the text, and its precedence


class _Base(functions.Node):
    """The base of a fractional power. A stage of a step may take a variable that is 0 to just below it."""


FUNCTION_NAMES: dict[type, str] = {
    _Base: "base",
    **{kind: kind.__name__ for kind in (sp.exp, sp.log, sp.sin, sp.cos, sp.tan, sp.atan, sp.tanh, sp.erf)},
    **{kind: kind.__name__ for kind in (sp.sinh, sp.cosh, expm1, log1p, sp.loggamma, sp.polygamma)},
    functions.Arcsine: "asin",
    functions.Arccosine: "acos",
    functions.Angle: "atan2",
    functions.Erfc: "erfc",
    functions.Floor: "floor",
    logistic: "logistic",
    softplus: "softplus",
    Rectified: "relu",
    Absolute: "abs",
    Sign: "sign",
    Larger: "max",
    Smaller: "min",
    functions.Exponential: "exp",
    Exprel: "exprel",
    functions.ExprelSlope: "exprel_slope",
    functions.ReciprocalExprel: "reciprocal_exprel",
    functions.ReciprocalExprelSlope: "reciprocal_exprel_slope",
}


class Printer:
    """Prints arithmetic in the syntax that C and Python share. It accepts only the kinds of node listed here."""

    comparisons: ClassVar[dict[str, str]] = {"<": "less", "<=": "less_equal", "==": "equal", "!=": "unequal"}
    connectives: ClassVar[dict[type, str]] = {sp.And: " & ", sp.Or: " | ", sp.Not: "~"}

    def __init__(self, entry: Callable[[Ref], str]) -> None:
        self.entry = entry

    def __call__(self, expr: sp.Basic) -> str:
        return self.node(expr)[0]

    def at_least(self, expr: sp.Basic, binding: int) -> str:
        text, own = self.node(expr)
        return text if own >= binding else f"({text})"

    def node(self, expr: Any) -> Printed:
        if isinstance(expr, sp.Symbol):
            return self.entry(expr) if isinstance(expr, Ref) else expr.name, ATOM
        if isinstance(expr, sp.Expr) and expr.is_number:
            text = self.number(expr)
            return text, SUM if "-" in text[:7] or "/" in text else ATOM
        match expr:
            case sp.Add():
                return self.add(expr.args), SUM
            case sp.Mul() | sp.Pow() | Power():
                return self.multiply(sp.Mul.make_args(expr))
            case NotFinite():
                return self.not_finite(expr.value), ATOM
            case Frozen():
                return self.node(expr.args[0])
            case Hill(args=(x, k, n)) if not n.is_Integer:
                return self.node(Hill(_Base(x), k, n).written())
            case functions.Formula():
                return self.node(expr.written())
            case Choose():
                return self.call("choose", *expr.args), ATOM
            case Times():
                return self.call("times", *expr.args), ATOM
            case Given():
                present = self.connectives[sp.And].join(self.call("is_number", data) for data in expr.args[1:])
                return f"choose({present}, {self(expr.args[0])}, 0)", ATOM
            case sp.Gt() | sp.Ge():
                return self.compare(expr.rel_op.replace(">", "<"), expr.rhs, expr.lhs)
            case sp.Lt() | sp.Le() | sp.Eq() | sp.Ne():
                return self.compare(expr.rel_op, expr.lhs, expr.rhs)
            case sp.And() | sp.Or():
                return self.connectives[type(expr)].join(self.at_least(arg, ATOM) for arg in expr.args), SUM
            case sp.Not():
                return self.connectives[sp.Not] + self.at_least(expr.args[0], ATOM), ATOM
            case sp.ITE():
                return self.node(expr.to_nnf(simplify=False))
        return self.function(FUNCTION_NAMES[type(expr)], *expr.args), ATOM

    def add(self, terms: Sequence[sp.Expr]) -> str:
        negative = [term for term in terms if term.as_coeff_Mul()[0] < 0]
        first, *positive = [term for term in terms if term not in negative] or [negative.pop(0)]
        text = _joined(" + ", [self(first), *(self.at_least(term, PRODUCT) for term in positive)])
        subtracted = [self.at_least(_negated(term), PRODUCT) for term in negative]
        return " - ".join([text, *([f"({_joined(' + ', subtracted)})"] if len(subtracted) > _RUN else subtracted)])

    def multiply(self, factors: Sequence[Any]) -> Printed:
        constant = sp.Mul(*(factor for factor in factors if factor.is_number))
        above = [self.at_least(abs(constant), ATOM)] if float(abs(constant)) != 1 else []
        below = []
        for factor in factors:
            if factor.is_number:
                continue
            if not isinstance(factor, sp.Pow | Power):
                above.append(self.at_least(factor, ATOM))
            elif factor.args[1].is_Rational and factor.args[1] < 0:
                below.append(self.power(factor.args[0], -factor.args[1]))
            else:
                above.append(self.power(*factor.args))
        text = _joined(" * ", above) or self.number(sp.S.One)
        text = self.quotient(text, below) if below else text
        if constant.is_negative:
            return f"-{text}", SUM
        return text, ATOM if len(above) == 1 and not below else PRODUCT

    def quotient(self, above: str, below: list[str]) -> str:
        return f"{above} / {below[0]}" if len(below) == 1 else f"{above} / ({' * '.join(below)})"

    def power(self, base: sp.Expr, exponent: sp.Expr) -> str:
        if exponent == 1:
            return self.at_least(base, ATOM)
        if exponent == 2:
            return self.call("square", base)
        if exponent.is_Integer:
            return f"whole_power({self(base)}, {exponent})"
        if exponent.is_Number and float(exponent) == 0.5:
            return self.function("sqrt", _Base(base))
        return self.function("pow_positive" if exponent.is_Number else "pow", _Base(base), exponent)

    def compare(self, relation: str, left: sp.Expr, right: sp.Expr) -> Printed:
        return self.call(self.comparisons[relation], left, right), ATOM

    def call(self, name: str, *args: sp.Basic) -> str:
        return f"{name}({', '.join(map(self, args))})"

    def function(self, name: str, *args: sp.Basic) -> str:
        return self.call(name, *args)

    def not_finite(self, value: float) -> str:
        return str(value)

    def number(self, value: sp.Expr) -> str:
        """Print the nearest float64 in full, always with a point or an exponent, so that C never divides integers."""
        exact = value if value.is_Number else value.evalf(30)
        if not (exact.is_real and np.isfinite(float(exact))):
            raise DeclarationError(f"The constant {exact} is not a real number within float64's range. Change it.")
        return repr(float(exact))


def _joined(operator: str, parts: list[str]) -> str:
    """Join the parts, bracketing a long chain in groups, because Cython recurses once per operator."""
    while len(parts) > _RUN:
        parts = [f"({operator.join(parts[at : at + _RUN])})" for at in range(0, len(parts), _RUN)]
    return operator.join(parts)


def _negated(term: sp.Expr) -> sp.Expr:
    coefficient, rest = term.as_coeff_Mul()
    return rest if coefficient == -1 else sp.Mul(-coefficient, *sp.Mul.make_args(rest), evaluate=rest == 1)


class KernelPrinter(Printer):
    """Prints Cython that calls the functions of lanes.h and maths.h."""

    def __init__(self, entry: Callable[[Ref], str], dtype: str) -> None:
        super().__init__(entry)
        self.dtype = dtype

    def function(self, name: str, *args: sp.Basic) -> str:
        return self.call(f"v{name}", *args)

    def quotient(self, above: str, below: list[str]) -> str:
        return f"divide({above}, {' * '.join(below)})"

    def not_finite(self, value: float) -> str:
        return "REAL_NAN" if np.isnan(value) else "REAL_INFINITY"

    def number(self, value: sp.Expr) -> str:
        text = super().number(value)
        if self.dtype == "float64":
            return text
        limits = np.finfo(np.float32)
        if float(text) and not float(limits.tiny) <= abs(float(text)) <= float(limits.max):
            raise DeclarationError(f"The constant {text} does not fit in float32. Rescale it, or use float64.")
        return f"<real>{text}"


class FormulaPrinter(Printer):
    """Prints formulas in the user's notation."""

    connectives: ClassVar[dict[type, str]] = {sp.And: " and ", sp.Or: " or ", sp.Not: "not "}

    def node(self, expr: Any) -> Printed:
        match expr:
            case Times():
                return " * ".join(self.at_least(arg, PRODUCT) for arg in expr.args), PRODUCT
            case Choose():
                return f"({self(expr.args[1])} if {self(expr.args[0])} else {self(expr.args[2])})", ATOM
            case Given():
                return (
                    f"({self(expr.args[0])} if {' and '.join(map(self, expr.args[1:]))} given else 0)",
                    ATOM,
                )
            case Frozen():
                return self.call("frozen", *expr.args), ATOM
        return super().node(expr)

    def power(self, base: sp.Expr, exponent: sp.Expr) -> str:
        if exponent in (1, sp.S.Half):
            return super().power(base, exponent)
        return f"{self.at_least(base, ATOM)}^{self.at_least(exponent, ATOM)}"

    def compare(self, relation: str, left: sp.Expr, right: sp.Expr) -> Printed:
        return f"{self(left)} {relation} {self(right)}", SUM

    def number(self, value: sp.Expr) -> str:
        return f"{float(value):.12g}" if value.is_Float else str(value)
