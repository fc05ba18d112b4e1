"""Tests whether a switch is a kink or a jump, by comparing its two sides at random points on its boundary.

The random seed is fixed, so the result is reproducible.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Container, Mapping
from typing import Any, NamedTuple

import numpy as np
import sympy as sp
from sympy.codegen.cfunctions import expm1, log1p
from sympy.core.relational import Relational

from ...dsl.expressions import nodes
from ...dsl.symbols import Frozen, Infinite, NotANumber, exprel, logistic, softplus
from ..ir import functions
from ..ir.arrays import refs
from ..ir.functions import Absolute, Choose, Exprel, Given, Larger, Power, Rectified, Sign, Smaller, Times

Points = dict[sp.Basic, np.ndarray]

_POINTS, _HALVINGS = 2048, 80
# A jump is measured relative to the two sides' difference away from the boundary, so the test is independent of scale.
_JUMP, _ROUNDING = 1e-6, 1e-13
_OUTLIERS = 0.002  # rounding in a steep function can look like a jump at a rare point


def _folded(function: Any) -> Callable[..., Any]:
    return lambda *args: functools.reduce(function, args)


def _special() -> Any:
    from scipy import special

    return special


def _through_sympy(kind: type) -> Callable[..., Any]:
    """Return a NumPy function of (z, order) for a derivative that NumPy lacks, by lambdifying its SymPy form."""
    z = sp.Symbol("z", real=True)
    built = functools.cache(lambda order: sp.lambdify(z, functions.to_sympy(kind(z, sp.Integer(order))), "numpy"))
    return lambda value, order: built(int(order))(value)


_NUMPY: dict[type, Callable[..., Any]] = {
    **{sp.Add: _folded(np.add), sp.Mul: _folded(np.multiply), sp.Pow: np.power, Power: np.power},
    **{sp.exp: np.exp, sp.log: np.log, sp.sin: np.sin, sp.cos: np.cos, sp.tan: np.tan, sp.atan: np.arctan},
    **{sp.tanh: np.tanh, sp.erf: np.vectorize(math.erf), logistic: logistic._imp_, softplus: softplus._imp_},
    **{Absolute: np.abs, Sign: np.sign, Larger: np.maximum, Smaller: np.minimum, Choose: np.where, sp.ITE: np.where},
    **{sp.Lt: np.less, sp.Le: np.less_equal, sp.Gt: np.greater, sp.Ge: np.greater_equal},
    **{sp.Eq: np.equal, sp.Ne: np.not_equal, sp.Not: np.logical_not},
    **{sp.And: _folded(np.logical_and), sp.Or: _folded(np.logical_or)},
    **{sp.sinh: np.sinh, sp.cosh: np.cosh, expm1: np.expm1, log1p: np.log1p, functions.Floor: np.floor},
    **{functions.Arcsine: np.arcsin, functions.Arccosine: np.arccos, functions.Angle: np.arctan2},
    functions.Erfc: lambda x: _special().erfc(x),
    sp.loggamma: lambda x: _special().loggamma(x),
    sp.polygamma: lambda order, x: _special().polygamma(int(order), x),
    Rectified: lambda x: np.maximum(x, 0.0),
    Times: lambda a, b: np.where((a == 0) | (b == 0), 0.0, a * b),
    functions.Exponential: np.exp,
    Exprel: exprel._imp_,
    functions.ReciprocalExprel: lambda z: 1 / exprel._imp_(z),
    functions.ExprelSlope: _through_sympy(functions.ExprelSlope),
    functions.ReciprocalExprelSlope: _through_sympy(functions.ReciprocalExprelSlope),
    Given: lambda value, *data: value,
    Frozen: lambda value: value,
    Infinite: lambda: np.float64(np.inf),
    NotANumber: lambda: np.float64(np.nan),
}


class Switch(NamedTuple):
    node: sp.Basic  # a comparison, or a function that jumps
    boundary: sp.Expr  # 0 where it switches
    sides: tuple[sp.Basic, sp.Basic]  # the node's value on each side


def _value(expr: Any, points: Mapping[sp.Basic, np.ndarray]) -> Any:
    known = dict(points)

    def value(node: Any) -> Any:
        if node not in known:
            if node is sp.true or node is sp.false:
                return bool(node)
            if isinstance(node, sp.Expr) and node.is_number:
                return np.float64(node if node.is_real else np.nan)
            written = isinstance(node, functions.Formula)
            known[node] = value(node.written()) if written else _NUMPY[type(node)](*map(value, node.args))
        return known[node]

    return value(expr)


def continuous(expr: sp.Expr, switch: Switch, positive: Container[str]) -> bool:
    """Return whether `expr` is continuous across the switch. The arrays in `positive` are kept above 0 if possible."""
    parts = [part for part in sp.Add.make_args(expr) if switch.node in nodes(part)]

    def compared(points: Points) -> tuple[np.ndarray, np.ndarray]:
        """Return the difference between the two sides, and the magnitude of their terms."""
        sides = [points | {switch.node: _value(side, points)} for side in switch.sides]
        one, other = ([_value(part, side) for part in parts] for side in sides)
        return np.abs(sum(one) - sum(other)), sum(map(abs, one + other))

    with np.errstate(all="ignore"):
        # Some boundaries are reached only when a parameter is negative, so try again without the constraint.
        for kept in (positive, ()):
            low, high, far, found = _on_boundary(sp.Tuple(*parts), switch.boundary, kept)
            gaps, sizes = zip(*map(compared, (low, high, *far)), strict=True)
            jump, nearby = np.fmin(gaps[0], gaps[1]), np.nan_to_num(np.fmax(gaps[2], gaps[3]))
            size = np.fmin(sizes[0], sizes[1])
            if (found := found & np.isfinite(jump)).any():
                return bool((found & (jump > _JUMP * nearby + _ROUNDING * size)).sum() <= _OUTLIERS * found.sum())
    return False


def _on_boundary(
    expr: sp.Expr, boundary: sp.Expr, positive: Container[str]
) -> tuple[Points, Points, list[Points], np.ndarray]:
    """Bisect for the boundary. Return points on each side of it, points far from it, and where it was found."""
    rng, moving = np.random.default_rng(0), refs(boundary)
    tests = [node for node in nodes(expr) if isinstance(node, Relational)]
    marks = [abs(float(node)) for test in tests for node in nodes(test) if node.is_Number and node]

    def draw(array: str) -> np.ndarray:
        # Other conditions may confine the jump to a narrow range, so draw some values close to their constants.
        close = 1 + rng.choice([-1, 1], _POINTS) * 10 ** rng.uniform(-4, 0, _POINTS)
        kinds = (
            rng.uniform(0.1, 2, _POINTS),
            10 ** rng.uniform(-3, 4, _POINTS),
            rng.choice(marks or [1], _POINTS) * close,
        )
        return np.choose(rng.integers(3, size=_POINTS), kinds) * (
            1 if array in positive else rng.choice([-1, 1], _POINTS)
        )

    start: Points = {ref: draw(ref.array) for ref in dict.fromkeys([*refs(expr), *moving])}
    # Keep exponents moderate, because in float64 a root of high degree is indistinguishable from a jump.
    exponents = (ref for node in nodes(expr) if isinstance(node, Power) for ref in refs(node.args[1]))
    start |= {ref: rng.uniform(0.5, 3, _POINTS) for ref in exponents if ref.array in positive}
    # Draw the conditions on other quantities directly, so that even a narrow one is true half the time.
    start |= {test: rng.random(_POINTS) < 0.5 for test in tests if not set(refs(test)) & set(moving)}
    pivot = rng.integers(len(moving), size=_POINTS)

    def at(value: np.ndarray) -> Points:
        return start | {ref: np.where(pivot == n, value, start[ref]) for n, ref in enumerate(moving)}

    low, high = (np.array([draw(ref.array) for ref in moving])[pivot, np.arange(_POINTS)] for _ in range(2))
    side = np.sign(_value(boundary, at(low)))
    found = side * np.sign(_value(boundary, at(high))) < 0
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        same = np.sign(_value(boundary, at(middle))) == side
        low, high = np.where(same, middle, low), np.where(same, high, middle)
    # Use a random distance, because a round one could land on the next boundary of a periodic switch.
    reach = np.maximum(abs(low), 1) * rng.uniform(0.4, 0.5, _POINTS)
    return at(low), at(high), [at(low - reach), at(low + reach)], found
