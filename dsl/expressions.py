"""Validation of expressions, and the operations that the DSL adds to SymPy's."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import sympy as sp
from sympy.codegen.cfunctions import expm1, log1p
from sympy.core.symbol import Str
from sympy.functions.elementary.piecewise import ExprCondPair
from sympy.logic.boolalg import Boolean, BooleanFunction

from . import limits, values
from .exceptions import DeclarationError
from .symbols import (
    AtEnd,
    AtTrigger,
    Choose,
    DataSymbol,
    Delay,
    Frozen,
    Gradient,
    Named,
    NegLogDensity,
    NotFinite,
    OverTime,
    ParameterSymbol,
    Quantity,
    Time,
    Total,
    Unit,
    exprel,
    label,
    logistic,
    operand,
    relu,
    softplus,
)

FUNCTIONS = (
    *(sp.exp, sp.log, sp.sin, sp.cos, sp.tan, sp.atan, sp.tanh, sp.erf),
    *(sp.sinh, sp.cosh, sp.asin, sp.acos, sp.atan2, sp.erfc, sp.loggamma, expm1, log1p, sp.floor, sp.Mod, sp.Heaviside),
    *(sp.Abs, sp.sign, sp.Min, sp.Max, sp.Piecewise, exprel, logistic, relu, softplus),
)
CONDITIONS = (sp.Lt, sp.Le, sp.Gt, sp.Ge, sp.Eq, sp.Ne, sp.And, sp.Or, sp.Not, sp.ITE)
OPERATIONS = (
    *(sp.Add, sp.Mul, sp.Pow, ExprCondPair),
    *(Total, Frozen, Gradient, Named, Unit, AtEnd, OverTime, Delay, NegLogDensity, AtTrigger, Choose),
)
BRANCHES = FUNCTIONS + CONDITIONS + OPERATIONS
SYMBOLS = (Quantity, ParameterSymbol, DataSymbol, Time)

_SURVEYS_KEPT = 2**16
_HARMLESS_SHIFT = 30  # exp(±30) leaves most of float32's range to the other factor
_FOR_ARRAYS = (
    "To use an array in an expression, declare it with g.parameter(name, array, trainable=False), or supply it in "
    "the trials and read it with g.data(name)."
)


def expression(value: object, what: str) -> sp.Expr:
    """Convert `value` to a validated expression. Strings are rejected, never parsed."""
    value = operand(value)
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, numbers.Real) and not isinstance(value, bool | sp.Basic):
        value = sp.Integer(int(value)) if isinstance(value, numbers.Integral) else sp.Float(float(value))
    if not isinstance(value, sp.Expr):
        raise DeclarationError(
            f"{what} is {values.shown(value)}, which is not a number or a SymPy expression. {_remedy(value)}"
        )
    return _checked(value, what)


def _remedy(value: object) -> str:
    if isinstance(value, np.ndarray | list | tuple | sp.NDimArray):
        return _FOR_ARRAYS
    if isinstance(value, Boolean | bool):
        return "To turn a condition into a number, write sp.Piecewise((1, condition), (0, True))."
    if hasattr(type(value), "_draw"):
        return "A distribution can only be the init of a parameter or its prior, or be observed with net.observe."
    if callable(value):
        return "Apply the function to a quantity, such as g.a."
    return "Build it from quantities such as g.a, g.out, g.net and g.data(name)."


def condition(value: object, what: str) -> Boolean:
    if type(value) not in CONDITIONS:
        raise DeclarationError(
            f"{what} is {values.shown(value)}. Use a condition, such as abs(y.a - y.data('target')) < 0.1."
        )
    return _checked(value, what)


def _checked(root: Any, what: str) -> Any:
    @functools.cache
    def mended(node: sp.Basic) -> sp.Basic:
        if not _survey(node).split:
            return node
        node = node.func(*(mended(arg) if arg.args else arg for arg in node.args))
        return _rejoined(node) if _is_split(node) else node

    if survey(root, what).split:
        root = mended(root)
        survey(root, what)
    return root


def _is_split(node: sp.Basic) -> bool:
    """Detect SymPy's rewriting of exp(t − 800.0) as 3.7e-348·exp(t), whose factors leave the range of a float."""
    if not (node.is_Mul and node.args[0].is_Float and any(isinstance(factor, sp.exp) for factor in node.args)):
        return False
    return bool(node.args[0]) and _HARMLESS_SHIFT < abs(float(sp.log(abs(node.args[0])))) < 2**53


def _rejoined(product: Any) -> sp.Expr:
    """Move the constant factor back into the exponent, as an integer, which SymPy does not pull out again."""
    constant, *factors = product.args
    shift = round(sp.log(abs(constant)))
    rest = float((constant * sp.exp(-shift, evaluate=False)).evalf(30))
    return sp.Mul(
        sp.sign(rest) if abs(abs(rest) - 1) < 1e-15 else rest,
        sp.exp(sp.Add(shift, *(factor.exp for factor in factors if isinstance(factor, sp.exp)))),
        *(factor for factor in factors if not isinstance(factor, sp.exp)),
    )


class Survey(NamedTuple):
    """Facts about an expression that has passed validation."""

    size: int  # the number of nodes, counting a shared subexpression at each use, as a saved file does
    depth: int
    split: bool  # whether it contains a product that `_rejoined` must repair
    velocity: Quantity | None  # one of the velocities that it reads, if any
    means: int = 0  # how deeply dm.over_time is nested


def survey(root: sp.Basic, what: str) -> Survey:
    """Reject unknown nodes and oversized trees. Each node is visited once, however many expressions share it."""
    try:
        return _survey(root)
    except RecursionError:
        raise _too_large(what) from None
    except DeclarationError as refusal:
        raise DeclarationError(f"{what}{refusal}") from None


def _survey(node: sp.Basic) -> Survey:
    return _survey_once(id(node), node)


# The id in the key stops the cache from comparing equal copies, which would walk their whole trees.
@functools.lru_cache(_SURVEYS_KEPT)
def _survey_once(_: int, node: Any) -> Survey:
    check_node(node, "")
    split = _is_split(node)
    parts = [_survey(arg) for arg in node.args[split:]]
    # These compile to nested conditionals, with one level per argument.
    own = len(parts) if isinstance(node, sp.Piecewise | sp.Max | sp.Min) else 1
    size, depth = 1 + sum(part.size for part in parts), own + max((part.depth for part in parts), default=0)
    if depth > limits.NESTING or size > limits.EXPRESSION_NODES:
        raise _too_large("")
    if isinstance(node, Quantity) and node.aspect == "d":
        return Survey(size, depth, split, node)
    velocity = next((part.velocity for part in parts if part.velocity is not None), None)
    means = isinstance(node, OverTime) + max((part.means for part in parts), default=0)
    if isinstance(node, Delay) and (means or velocity is not None):
        raise DeclarationError(" delays a velocity or a dm.over_time. Delay g.dynamics, or put dm.delay inside.")
    if means and isinstance(node, Gradient):
        raise DeclarationError(
            " takes dm.grad of a dm.over_time, which does not belong to a single moment. Put dm.grad inside "
            "dm.over_time."
        )
    return Survey(size, depth, split or any(part.split for part in parts), velocity, means)


def _too_large(what: str) -> DeclarationError:
    return DeclarationError(
        f"{what} is nested more than {limits.NESTING} deep (each branch of a Piecewise counts as a level) or has over "
        f"{limits.EXPRESSION_NODES:,} parts. Write it once for a whole group, or split it over layers."
    )


def check_node(node: Any, what: str) -> None:
    if isinstance(node, sp.Symbol) and type(node) not in SYMBOLS:
        raise DeclarationError(
            f"{what} contains the symbol {node.name!r}, which no network declared. Declare it with net.parameter, "
            "g.parameter or g.data. For time, use dm.t."
        )
    if isinstance(node, sp.Expr) and node.is_Atom and node.is_number:
        huge = node.is_Rational and max(abs(node.p), node.q).bit_length() > limits.NUMBER_BITS
        if huge or not node.is_real or not (node.is_zero or 0 < abs(float(node)) < float("inf")):
            raise DeclarationError(
                f"{what} contains {'a huge number' if huge else str(node)}. Use real numbers within float64's range."
            )
    elif isinstance(node, sp.NDimArray | sp.MatrixBase):
        raise DeclarationError(f"{what} contains an array. {_FOR_ARRAYS}")
    elif type(node) not in BRANCHES + SYMBOLS and not isinstance(node, Str | NotFinite | sp.logic.boolalg.BooleanAtom):
        hint = " For a derivative, use dm.grad." if isinstance(node, sp.Derivative) else ""
        raise DeclarationError(
            f"{what} uses {type(node).__name__}, which the DSL does not support. Write it with powers, sqrt, "
            f"{', '.join(function.__name__ for function in FUNCTIONS)} and dm.sum.{hint}"
        )
    if isinstance(node, sp.Piecewise) and node.args[-1].cond != sp.true:
        raise DeclarationError(f"{what} has a Piecewise with no default branch. End it with (value, True).")
    tests = node.args[1:] if isinstance(node, ExprCondPair) else node.args if isinstance(node, BooleanFunction) else ()
    for test in tests:
        if isinstance(test, sp.Symbol):
            raise DeclarationError(f"{what} uses {test} as a condition. Use a comparison, such as {test} > 0.")
    if isinstance(node, sp.Pow):
        check_exponent(node.exp, what)
    if isinstance(node, Delay) and node.args[1].is_negative:
        raise DeclarationError(f"{what} has the lag {node.args[1]}, which is negative. Use a lag of 0 or more.")


def check_exponent(exponent: sp.Basic, what: str) -> None:
    if exponent.is_Number and abs(exponent) > limits.EXPONENT:
        raise DeclarationError(f"{what} has an exponent beyond ±{limits.EXPONENT}. Use exp and log instead.")


def nodes(root: sp.Basic) -> Iterator[sp.Basic]:
    """Yield each distinct node once, parents first, in an order that is the same in every process."""
    seen, waiting = set(), [root]
    while waiting:
        node = waiting.pop()
        if node not in seen:
            seen.add(node)
            yield node
            waiting.extend(reversed(node.args))


def total(expr: Any) -> sp.Expr:
    """Sum an expression over the units or connections that it ranges over. Call it as `dm.sum`.

    Masked connections are left out. In the error, a unit whose target is NaN is left out of the innermost sum that
    reads the target.

    Args:
        expr: An expression with one value per unit or per connection. The sum of a scalar is that scalar.

    Returns:
        A scalar expression.

    Raises:
        DeclarationError: If `expr` is not a valid expression.
    """
    expr = expression(expr, "The argument of dm.sum")
    return expr if expr.is_number else Total(expr)


def over_time(expr: Any) -> sp.Expr:
    """Average an expression over the trial. The result can be used only in the error.

    Args:
        expr: The expression. Its samples are weighted as `net.integrate` weights them in the loss.

    Returns:
        An expression that ranges over the same units or connections as `expr`.

    Raises:
        DeclarationError: If `expr` is not a valid expression.
    """
    expr = expression(expr, "The argument of dm.over_time")
    return expr if expr.is_number else OverTime(expr)


def delay(expr: Any, lag: Any) -> sp.Expr:
    """Read an expression at an earlier time. Before the start of the trial, it has its value at the start.

    Args:
        expr: The expression to delay.
        lag: A non-negative number, or an expression of parameters, which may be trained.

    Returns:
        An expression for the value of `expr` at time t − `lag`.

    Raises:
        DeclarationError: If an argument is not a valid expression, the lag is negative, or either reads a velocity or
            `dm.over_time`.
    """
    expr, lag = expression(expr, "The argument of dm.delay"), expression(lag, "The lag of dm.delay")
    return expr if expr.is_number or lag.is_zero else expression(Delay(expr, lag), "dm.delay")


def at_trigger(expr: Any) -> sp.Expr:
    """In the reset of an event with `delay=` or `priority=`, read an expression as it was when the event was triggered.

    The rest of the reset is computed when the event takes effect.

    Args:
        expr: A scalar expression.

    Returns:
        An expression for that earlier value.

    Raises:
        DeclarationError: If `expr` is not a valid expression.
    """
    expr = expression(expr, "The argument of dm.at_trigger")
    varies = any(isinstance(node, Quantity | DataSymbol | Time) for node in nodes(expr))
    return AtTrigger(expr) if varies else expr


def frozen(expr: Any) -> sp.Expr:
    """Stop the gradient at an expression, like `stop_gradient` in JAX or `detach` in PyTorch.

    Args:
        expr: The expression.

    Returns:
        An expression with the same value, which differentiation treats as a constant.

    Raises:
        DeclarationError: If `expr` is not a valid expression.
    """
    expr = expression(expr, "The argument of dm.frozen")
    return expr if expr.is_number else Frozen(expr)


def grad(scalar: Any, group: Any) -> sp.Expr:
    """Differentiate a scalar expression with respect to a group's activations.

    Args:
        scalar: A scalar expression, such as an energy.
        group: A group, or its activation `group.a`.

    Returns:
        An expression for ∂scalar/∂a, with one value per unit of `group`. It can be differentiated again.

    Raises:
        DeclarationError: If `scalar` is not a valid expression, or `group` is neither a group nor an activation.
    """
    activation = getattr(group, "a", group)
    if not (isinstance(activation, DataSymbol) or (isinstance(activation, Quantity) and activation.aspect == "a")):
        raise DeclarationError(f"dm.grad cannot differentiate with respect to {values.shown(group)}. Pass a group.")
    return Gradient(expression(scalar, "The scalar of dm.grad"), activation)


def named(name: str, expr: Any) -> sp.Expr:
    """Name a subexpression, so that it is computed once and has its own line in the derivatives and the code.

    Args:
        name: A Python identifier.
        expr: The expression.

    Returns:
        An expression with the same value and gradient as `expr`.

    Raises:
        DeclarationError: If `name` is not an identifier, or `expr` is not a valid expression.
    """
    name = values.identifier(name, "a dm.named quantity")
    expr = expression(expr, f"The quantity {name!r}")
    return expr if expr.is_number else Named(label(name), expr)


def unit(expr: Any, index: int) -> sp.Expr:
    """Select the value of an expression at one unit.

    Args:
        expr: An expression with one value per unit of a group.
        index: The unit's index, counted from 0. It is checked against the group's size when the result is used.

    Returns:
        A scalar expression.

    Raises:
        DeclarationError: If `expr` is not a valid expression, or `index` is not an integer from 0 to 1,000,000.
    """
    index = values.whole(index, "The index of dm.unit", 0, limits.UNITS, DeclarationError)
    return Unit(expression(expr, "The argument of dm.unit"), sp.Integer(index))
