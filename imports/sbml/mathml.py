"""MathML's operators, in the functions that the DSL has.

Numbers are floats and are folded at once, so that SymPy never starts on a huge exact power. Comparisons are left
unevaluated. A choice is no Piecewise, which SymPy would multiply out, and on which it may recurse without end.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import sympy as sp
from sympy.logic.boolalg import BooleanAtom

from ...dsl import limits
from ...dsl.exceptions import DeclarationError
from ...dsl.expressions import CONDITIONS, expression, log1p, named, survey
from ...dsl.symbols import INFINITY, NOT_A_NUMBER, Choose, t

_WHAT = "The formula"
_NOT_FINITE = {INFINITY: sp.oo, -INFINITY: -sp.oo, NOT_A_NUMBER: sp.nan}  # SymPy's own, for folding constants
_BRANCHES = 8  # a longer choice is halved, since each branch counts as a level of nesting
_OPEN_DEPTH = 6  # SymPy's time to learn whether a function is real grows exponentially with its argument's nesting


def number(value: float) -> sp.Expr:
    if not math.isfinite(value):
        return NOT_A_NUMBER if math.isnan(value) else INFINITY if value > 0 else -INFINITY
    return sp.Integer(int(value)) if value in (-1, 0, 1) else sp.Float(value)


def as_number(value: Any) -> sp.Expr:
    return _piecewise(sp.S.One, value, sp.S.Zero) if isinstance(value, (*CONDITIONS, BooleanAtom)) else value


def as_condition(value: Any) -> Any:
    return value if isinstance(value, (*CONDITIONS, BooleanAtom)) else _compare(operator.ne, sp.Ne, value, sp.S.Zero)


def apply(kind: str, args: list[Any]) -> Any:
    """Return the operator's result: an expression or a condition."""
    if kind not in _OPERATORS:
        raise DeclarationError(f"{_WHAT} uses {kind!r}, which is not part of SBML's MathML here.")
    least, most, convert, function = _OPERATORS[kind]
    if not least <= len(args) <= most:
        raise DeclarationError(f"{_WHAT} gives {kind!r} {len(args)} operand(s), and it takes {least}.")
    args = list(map(convert, args))
    if convert is as_number and all(arg.is_Number or arg in _NOT_FINITE for arg in args):
        args = [_NOT_FINITE.get(arg, arg) for arg in args]
    if sp.nan in args and kind not in _RELATIONS:
        return NOT_A_NUMBER
    if kind in _FUNCTIONS.keys() - {"minus"} or kind in ("power", "root", "log", "rem", "quotient"):
        args = [
            arg if arg.is_Number or survey(arg, _WHAT).depth <= _OPEN_DEPTH else named("inner", arg) for arg in args
        ]
    result = function(*args)
    if not isinstance(result, sp.Expr):
        survey(result, _WHAT)
        return result
    if result.is_number or isinstance(result, sp.AccumBounds):
        return _folded(result)
    return expression(result, _WHAT)


def _folded(constant: sp.Expr) -> sp.Expr:
    value = constant.evalf(17)
    return number(float(value) if value.is_Number else math.nan)


def _power(base: sp.Expr, exponent: sp.Expr) -> sp.Expr:
    if base.is_Number and base.is_zero:
        above, below = (apply(relation, [exponent, base]) for relation in ("gt", "lt"))
        return _piecewise(sp.S.Zero, above, INFINITY, below, sp.S.One)
    if base.is_Number and float(base) == math.e:
        return sp.exp(exponent)
    if exponent.is_Number and abs(exponent) <= limits.EXPONENT and float(2 * exponent).is_integer():
        exponent = sp.Rational(int(2 * exponent), 2)
    return base**exponent


def _over(above: sp.Expr, below: sp.Expr) -> sp.Expr:
    if below.is_Number and below.is_zero:
        return above * (sp.oo if above.is_Number else INFINITY)
    return above / below


def _inverse(x: sp.Expr) -> sp.Expr:
    return apply("divide", [sp.S.One, x])


def _ln(x: sp.Expr) -> sp.Expr:
    if x.is_Number and x <= 0:
        return number(-math.inf if x.is_zero else math.nan)
    return _folded(sp.log(x)) if x.is_Number else sp.log(x)


def _log(*args: sp.Expr) -> sp.Expr:
    base, x = (sp.Float(10), *args)[-2:]
    if x.is_Number and base.is_Number and x > 0 and float(base) in (2, 10):  # exact at the powers of the base
        return number((math.log2 if float(base) == 2 else math.log10)(float(x)))
    return apply("divide", [_ln(x), _ln(base)])


def _plain(function: Any) -> Callable[..., sp.Expr]:
    return lambda *args: function(*args, evaluate=all(arg.is_Number for arg in args))


def _extreme(function: Any, *args: sp.Expr) -> sp.Expr:
    if len(args) > _BRANCHES:
        args = tuple(named("extreme", _extreme(function, *half)) for half in (args[::2], args[1::2]))
    return _plain(function)(*args)


def _floor(x: sp.Expr) -> sp.Expr:
    return number(np.floor(float(x))) if x.is_Number else sp.floor(x, evaluate=False)


def _odd(function: Callable[[sp.Expr], sp.Expr]) -> Callable[[sp.Expr], sp.Expr]:
    """The odd function that equals `function` from 0 upward."""
    return lambda x: _piecewise(function(x), _compare(operator.ge, sp.Ge, x, sp.S.Zero), -function(-x))


def _quotient(x: sp.Expr, y: sp.Expr) -> sp.Expr:
    return _odd(lambda part: apply("floor", [part]))(apply("divide", [x, y]))


def _remainder(x: sp.Expr, y: sp.Expr) -> sp.Expr:
    if x.is_Number and y.is_Number:
        return number(math.fmod(x, y) if x.is_finite and not y.is_zero else math.nan)
    if y.is_Number and y.is_zero:
        return NOT_A_NUMBER
    return _odd(lambda part: sp.Mod(part, _plain(sp.Abs)(y), evaluate=False))(x)


def _factorial(x: sp.Expr) -> sp.Expr:
    if x.is_Number:
        return number(math.nan if x < 0 else math.inf if x > 170 else math.gamma(float(x) + 1))
    return sp.exp(sp.loggamma(x + 1))


def _arccosh(x: sp.Expr) -> sp.Expr:
    return sp.log(x + sp.sqrt((x - 1) * (x + 1)))


def _arctanh(x: sp.Expr) -> sp.Expr:
    return sp.atanh(x) if x.is_Number else (log1p(x) - log1p(-x)) / 2


_arcsinh = _odd(lambda x: log1p(x + x**2 / (1 + sp.sqrt(1 + x**2))))


def _compare(on_floats: Any, relation: Any, *args: sp.Expr) -> Any:
    def pair(left: sp.Expr, right: sp.Expr) -> Any:
        if left.is_Number and right.is_Number:
            return sp.S(on_floats(float(left), float(right)))
        if left == right:
            return sp.S(on_floats(0, 0))
        return relation(left, right, evaluate=False)

    return sp.And(*itertools.starmap(pair, itertools.pairwise(args)))


def _piecewise(*args: Any) -> sp.Expr:
    pieces, otherwise = [], as_number(args[-1]) if len(args) % 2 else None
    for value, condition in zip(map(as_number, args[::2]), map(as_condition, args[1::2]), strict=False):
        if condition is sp.true:
            otherwise = value
            break
        if condition is not sp.false:
            pieces.append((value, condition))
    return _choice(pieces, number(math.nan) if otherwise is None else otherwise)


def _choice(pieces: list[tuple[sp.Expr, Any]], otherwise: sp.Expr) -> sp.Expr:
    if len(pieces) > _BRANCHES:
        first, rest = pieces[: len(pieces) // 2], pieces[len(pieces) // 2 :]
        among_first = sp.Or(*(condition for _, condition in first))
        pieces, otherwise = [(_choice(first[:-1], first[-1][0]), among_first)], _choice(rest, otherwise)
    return functools.reduce(lambda rest, piece: Choose(piece[1], piece[0], rest), reversed(pieces), otherwise)


def _xor(*args: Any) -> Any:
    if len(args) < 2:
        return sp.Or(*args)
    one, other = _xor(*args[: len(args) // 2]), _xor(*args[len(args) // 2 :])
    survey(result := (one & ~other) | (~one & other), _WHAT)
    return result


_FUNCTIONS: dict[str, Callable[[sp.Expr], sp.Expr]] = {
    **{name: getattr(sp, name) for name in ("exp", "sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{"arcsin": sp.asin, "arccos": sp.acos, "arctan": sp.atan},
    **{"arcsinh": _arcsinh, "arccosh": _arccosh, "arctanh": _arctanh},
    **{"ln": _ln, "abs": _plain(sp.Abs), "floor": _floor, "ceiling": lambda x: -_floor(-x), "factorial": _factorial},
    "minus": operator.neg,
}
_RECIPROCALS = {"sec": "cos", "csc": "sin", "cot": "tan", "sech": "cosh", "csch": "sinh", "coth": "tanh"}
_RELATIONS = {"eq": (operator.eq, sp.Eq), "neq": (operator.ne, sp.Ne), "lt": (operator.lt, sp.Lt)}
_RELATIONS |= {"leq": (operator.le, sp.Le), "gt": (operator.gt, sp.Gt), "geq": (operator.ge, sp.Ge)}


def _reciprocal(name: str, x: sp.Expr) -> sp.Expr:
    return _inverse(apply(name, [x]))


def _of_reciprocal(name: str, x: sp.Expr) -> sp.Expr:
    return apply(name, [_inverse(x)])


# For each operator: the fewest and the most operands, their conversion, and the function.
_OPERATORS: dict[str, tuple[int, float, Callable[[Any], Any], Callable[..., Any]]] = {
    **{name: (1, 1, as_number, function) for name, function in _FUNCTIONS.items()},
    **{name: (1, 1, as_number, functools.partial(_reciprocal, of)) for name, of in _RECIPROCALS.items()},
    **{
        f"arc{name}": (1, 1, as_number, functools.partial(_of_reciprocal, f"arc{of}"))
        for name, of in _RECIPROCALS.items()
    },
    **{name: (0, math.inf, as_number, functools.partial(_compare, *both)) for name, both in _RELATIONS.items()},
    "time": (0, 0, as_number, lambda: t),
    "pi": (0, 0, as_number, lambda: sp.pi),
    "e": (0, 0, as_number, lambda: sp.E),
    "true": (0, 0, as_number, lambda: sp.true),
    "false": (0, 0, as_number, lambda: sp.false),
    "plus": (0, math.inf, as_number, sp.Add),
    "times": (0, math.inf, as_number, sp.Mul),
    "divide": (2, 2, as_number, _over),
    "power": (2, 2, as_number, _power),
    "root": (1, 2, as_number, lambda *args: _power(args[-1], _inverse(args[0]) if args[1:] else sp.S.Half)),
    "log": (1, 2, as_number, _log),
    "quotient": (2, 2, as_number, _quotient),
    "rem": (2, 2, as_number, _remainder),
    "min": (1, math.inf, as_number, functools.partial(_extreme, sp.Min)),
    "max": (1, math.inf, as_number, functools.partial(_extreme, sp.Max)),
    "piecewise": (0, math.inf, lambda operand: operand, _piecewise),
    "and": (0, math.inf, as_condition, sp.And),
    "or": (0, math.inf, as_condition, sp.Or),
    "xor": (0, math.inf, as_condition, _xor),
    "not": (1, 1, as_condition, sp.Not),
    "implies": (2, 2, as_condition, lambda premise, conclusion: ~premise | conclusion),
}
