"""The symbols and functions that the DSL adds to SymPy.

A symbol consists only of its class and its name. Everything else about it is stored in the network that declared it, so
SymPy's cache can never leak information from one network into another's expressions.
"""

from __future__ import annotations

import numbers
from typing import Any, ClassVar, NoReturn

import numpy as np
import sympy as sp
from sympy.core.symbol import Str

from . import values
from .callers import called_by_user, inside_sympy, sympy_call, warn
from .exceptions import DeclarationError, NoArrayError


class _NoArray:
    """Raises an error when used as an array. Otherwise np.sum and np.mean would return their argument unchanged."""

    _iterable = False

    def _refuse(self, use: str) -> NoReturn:
        raise NoArrayError(
            f"{self} is a SymPy expression that stands for every unit, so it cannot be used with {use}. Use "
            "dm.sum(expr) for a sum, dm.unit(expr, n) for one unit, net.connect for a matrix product, and SymPy's "
            "functions instead of NumPy's."
        )

    # Iteration falls back on this method. Defining __iter__ would make SymPy treat the symbol as a list.
    def __getitem__(self, index: object) -> NoReturn:
        self._refuse("an index, a loop or Python's sum")

    def __array_function__(self, function: Any, *_: Any) -> NoReturn:
        _NoArray._refuse(self, f"np.{function.__name__}")


def _array_function(self: sp.Expr, function: Any, types: Any, args: Any, options: Any) -> Any:
    """Refuse NumPy's functions on a formula of our symbols. Any other formula is treated as if this did not exist."""
    if not self.is_Matrix and self.has(_Signal, ParameterSymbol):
        _NoArray.__array_function__(self, function)  # type: ignore[arg-type]
    others = [kind for kind in types if not issubclass(kind, sp.Expr)]
    return np.empty(0).__array_function__(function, others, args, options)


# A sum or a product has SymPy's own class, and NumPy asks only the class.
sp.Expr.__array_function__ = _array_function


class _NoTruth:
    """Raises an error when user code tests its truth. For SymPy, which relies on it, it stays always true."""

    def __bool__(self) -> bool:
        if called_by_user():
            raise DeclarationError(
                f"{self} has no value until the network runs, so Python's if, and, or and not cannot test it. "
                f"Write sp.Piecewise((one, {self} > 0), (other, True)). To test whether it was given, use `is None`."
            )
        return True


class _NoEquality:
    """Warns when compared with a number by == or !=, because SymPy compares formulas and not values."""

    def __eq__(self, other: object) -> bool:
        if isinstance(other, int | float | np.number) and called_by_user():
            warn(f"{self} == {other} compares formulas, and is always False. Write sp.Eq({self}, {other}).")
        return super().__eq__(other)

    def __ne__(self, other: object) -> bool:
        if isinstance(other, int | float | np.number) and called_by_user():
            warn(f"{self} != {other} compares formulas, and is always True. Write sp.Ne({self}, {other}).")
        return not self == other

    __hash__ = sp.Expr.__hash__


class RealSymbol(_NoTruth, sp.Symbol):
    def __new__(cls, name: str, **_: Any) -> Any:
        return super().__new__(cls, name, real=True)


class _Signal(_NoArray, _NoEquality, RealSymbol):
    """A quantity that changes in time, although SymPy treats it as a constant."""

    def _eval_subs(self, old: sp.Basic, new: sp.Basic) -> Any:
        # If the same call also substitutes this symbol, the result is what the user intended.
        if old == t and (call := sympy_call("subs")) and self not in call[1]:
            problem = (
                f"subs(dm.t, {new}) leaves {self} unchanged, because a quantity is not a function of dm.t. For an "
                "earlier value, use dm.delay(quantity, lag). For the initial value, use g.start."
            )
            if new.has(t):
                raise DeclarationError(problem)
            warn(problem)
        return super()._eval_subs(old, new)

    @property
    def free_symbols(self) -> set[sp.Basic]:
        # SymPy's calculus reads this property to decide what is constant.
        if (call := sympy_call("diff", "integrate", "limit", "series", "summation")) and t in call[1]:
            warn(
                f"SymPy's {call[0]} treats {self} as a constant in dm.t. For a velocity, use g.d or g.dynamics; "
                "for an integral over time, add a state whose dynamics is the integrand."
            )
        return {self}


class Quantity(_Signal):
    """`owner.a`, `owner.d`, `owner.net` or `owner.clamped`."""

    @property
    def owner(self) -> str:
        return self.name.partition(".")[0]

    @property
    def aspect(self) -> str:
        return self.name.partition(".")[2]


class ParameterSymbol(_NoArray, RealSymbol):
    pass


class DataSymbol(_Signal):
    pass


class Time(_NoEquality, RealSymbol):
    """The time within a trial, `dm.t`. It is a scalar SymPy symbol that any equation or error can read."""


t = Time("t")


class Node(_NoTruth, _NoEquality, sp.Expr):
    """A real-valued operation that SymPy carries along without rewriting it."""

    is_commutative = True
    is_real = True
    is_number = False

    def has(self, *patterns: Any) -> bool:
        # In a condition, SymPy lifts out any Piecewise that it finds, even from inside a sum.
        return patterns != (sp.Piecewise,) and super().has(*patterns)

    def _eval_subs(self, old: sp.Basic, new: sp.Basic) -> Any:
        # SymPy tries to solve a condition of a nested Piecewise, and would recurse without end in seeking this
        # node's period. The error tells it to leave the condition as it is.
        if isinstance(new, sp.Dummy) and inside_sympy("periodicity"):
            raise NotImplementedError(f"The period of {self} is unknown.")
        return super()._eval_subs(old, new)


class Total(Node):
    """Total(expr): the sum over the units or connections that `expr` ranges over."""

    def _sympystr(self, printer: Any) -> str:
        return f"sum({printer._print(self.args[0])})"


class Frozen(_NoArray, Node):
    """Frozen(expr): its value, with no gradient."""

    def _eval_derivative(self, symbol: sp.Symbol) -> sp.Expr:
        return sp.S.Zero

    def _sympystr(self, printer: Any) -> str:
        return f"frozen({printer._print(self.args[0])})"


class OverTime(Node):
    """OverTime(expr): its mean over the trial."""

    def _sympystr(self, printer: Any) -> str:
        return f"over_time({printer._print(self.args[0])})"


class Delay(_NoArray, Node):
    """Delay(expr, lag): the value of `expr` at time t − lag."""

    def _sympystr(self, printer: Any) -> str:
        return f"delay({printer._print(self.args[0])}, {printer._print(self.args[1])})"


class Choose(Node):
    """Choose(condition, a, b): a Piecewise of two branches, which SymPy neither multiplies out nor tries to solve."""

    def __new__(cls, condition: Any, a: Any, b: Any) -> Any:
        a, b = sp.S(a), sp.S(b)
        if condition is sp.true or a == b:
            return a
        return b if condition is sp.false else super().__new__(cls, condition, a, b)

    def _eval_derivative(self, x: sp.Symbol) -> sp.Expr:
        condition, a, b = self.args
        return Choose(condition, a.diff(x), b.diff(x))

    def _sympystr(self, printer: Any) -> str:
        return "({1} if {0} else {2})".format(*map(printer._print, self.args))


class AtTrigger(_NoArray, Node):
    """AtTrigger(expr): in an event's reset, the value that `expr` had when the event was triggered."""

    def _sympystr(self, printer: Any) -> str:
        return f"at_trigger({printer._print(self.args[0])})"


class NotFinite(Node):
    """A constant that imported formulas may have. SymPy's own would swallow the rest of a formula, or raise in it."""

    value: ClassVar[float]

    def _eval_derivative(self, symbol: sp.Symbol) -> sp.Expr:
        return sp.S.Zero

    def _sympystr(self, printer: Any) -> str:
        return str(self.value)


class Infinite(NotFinite):
    value = np.inf


class NotANumber(NotFinite):
    value = np.nan


INFINITY, NOT_A_NUMBER = Infinite(), NotANumber()


class Gradient(_NoArray, Node):
    """Gradient(scalar, activation): the derivative of the scalar with respect to each unit's activation."""


class Named(_NoArray, Node):
    """Named(label, expr): a quantity with a line of its own in the derivation and the code."""

    def _sympystr(self, printer: Any) -> str:
        return printer._print(self.args[0])


class NegLogDensity(Node):
    """NegLogDensity(label, observed, *arguments): −log of the density of the distribution that the label names."""

    @property
    def kind(self) -> str:
        return self.args[0].name

    @property
    def observed(self) -> sp.Expr:
        return self.args[1]

    def _sympystr(self, printer: Any) -> str:
        return f"nll({printer._print(self.observed)} ~ {self.kind}({', '.join(map(printer._print, self.args[2:]))}))"


class Unit(Node):
    """Unit(expr, index): the value at one unit."""


class AtEnd(_NoArray, Node):
    """AtEnd(expr, connection, axis): `expr` at a connection's target (axis 0) or source (1 and 2)."""

    def _sympystr(self, printer: Any) -> str:
        expr, connection, axis = self.args
        return f"{connection}.{('post', 'pre', 'second')[axis]}({printer._print(expr)})"


def operand(value: Any) -> Any:
    """Return the activation that a group stands for in an expression, and any other value as it is."""
    return value._sympy_() if hasattr(type(value), "_sympy_") else value


def label(text: str) -> Str:
    return Str(text)


class _RealFunction(_NoArray, _NoTruth, _NoEquality, sp.Function):
    nargs = 1
    is_real = True

    def __new__(cls, *args: Any, **options: Any) -> Any:
        args = tuple(map(operand, args))
        # SymPy would evaluate a string.
        if len(args) != 1 or isinstance(args[0], bool) or not isinstance(args[0], sp.Expr | numbers.Real):
            raise DeclarationError(
                f"dm.{cls.__name__} got {', '.join(map(values.shown, args)) or 'nothing'}. "
                "Pass one number or SymPy expression, such as g.net."
            )
        return super().__new__(cls, *args, **options)

    def _eval_evalf(self, prec: int) -> Any:
        return self.definition(self.args[0])._eval_evalf(prec) if self.args[0].is_number else None


class logistic(_RealFunction):
    """The logistic function, 1 / (1 + exp(−x)), computed without overflow.

    Args:
        x: A number or a SymPy expression, passed by position.

    Returns:
        A SymPy expression.

    Raises:
        DeclarationError: If it is not given exactly one number or expression.
    """

    definition = staticmethod(lambda x: 1 / (1 + sp.exp(-x)))
    _imp_ = staticmethod(lambda x: np.exp(-np.logaddexp(0.0, np.negative(x))))

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return self * (1 - self)


class softplus(_RealFunction):
    """The softplus function, log(1 + exp(x)), computed without overflow.

    Args:
        x: A number or a SymPy expression, passed by position.

    Returns:
        A SymPy expression.

    Raises:
        DeclarationError: If it is not given exactly one number or expression.
    """

    definition = staticmethod(lambda x: sp.log(1 + sp.exp(x)))
    _imp_ = staticmethod(lambda x: np.logaddexp(0.0, x))

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return logistic(self.args[0])


class relu(_RealFunction):
    """The rectifier, max(0, x). Its slope at 0 is 0, and it propagates NaN.

    Args:
        x: A number or a SymPy expression, passed by position.

    Returns:
        A SymPy expression.

    Raises:
        DeclarationError: If it is not given exactly one number or expression.
    """

    definition = staticmethod(lambda x: sp.Max(0, x))
    _imp_ = staticmethod(lambda x: np.maximum(0.0, x))

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return sp.Piecewise((1, self.args[0] > 0), (0, True))


class exprel(_RealFunction):
    """The relative exponential, (exp(x) − 1) / x, which is 1 at x = 0.

    The function, its reciprocal and their slopes are accurate for every x, as Hodgkin-Huxley rate functions need.

    Args:
        x: A number or a SymPy expression, passed by position.

    Returns:
        A SymPy expression.

    Raises:
        DeclarationError: If it is not given exactly one number or expression.
    """

    definition = staticmethod(lambda x: sp.S.One if x.is_zero else (sp.exp(x, evaluate=False) - 1) / x)

    @staticmethod
    def _imp_(x: Any) -> Any:
        return np.where(x == 0, 1.0, np.expm1(x) / np.where(x == 0, 1.0, x))

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        x = self.args[0]
        # Near 0 the closed form suffers from cancellation, so use the Taylor series there.
        series = sp.Add(*(n * x ** (n - 1) / sp.factorial(n + 1) for n in range(1, 14)))
        return sp.Piecewise((series, x**2 < sp.Rational(1, 16)), ((sp.exp(x) - self) / x, True))


def identity(a: sp.Expr) -> sp.Expr:
    """The identity function, for use as a group's `output` or `decay`.

    Args:
        a: An expression.

    Returns:
        `a`, unchanged.
    """
    return a
