"""What every distribution has, whether it gives initial values, a prior or an observation.

A distribution writes its negative log-density and its expected information once, in SymPy. An error holds only a
`NegLogDensity` node, which lowering replaces by the first, and from which Levenberg-Marquardt reads the second.
"""

from __future__ import annotations

import copy
import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import sympy as sp

from .. import values
from ..exceptions import DeclarationError
from ..expressions import expression, total
from ..symbols import NegLogDensity, label, operand

# Pairs (θ, I), for which the expected information about the parameters is Σ I ∇θ ∇θᵀ.
Information = list[tuple[sp.Expr, sp.Expr]]


@dataclass(frozen=True)
class Distribution:
    """The base of the family. A subclass's fields are its arguments, each a number or an expression."""

    _logarithmic: ClassVar[bool] = False  # its first argument is the location of the logarithm
    _positive: ClassVar[bool] = False
    _limited: ClassVar[bool] = False  # its arguments are its limits
    _kinked: ClassVar[bool] = False
    _whole: ClassVar[bool] = False  # its values are whole numbers

    def _check(self, field: str, **allowed: float) -> float | None:
        """Check one argument, and return it if it is a number."""
        value, what = operand(getattr(self, field)), f"{type(self).__name__}'s {field}"
        if not isinstance(value, sp.Expr):
            return values.number(value, what, failure=DeclarationError, **allowed)
        object.__setattr__(self, field, value := expression(value, what))
        return values.number(float(value), what, failure=DeclarationError, **allowed) if value.is_number else None

    @property
    def _arguments(self) -> tuple[sp.Expr, ...]:
        return tuple(expression(value, "An argument") for value in vars(self).values() if value is not None)

    def _for_units(self, units: int, what: str) -> tuple[Distribution, int]:
        """Prepare to score data, given the units of the arguments. Also return the number of units of that data."""
        if self._spread().is_zero:
            raise DeclarationError(f"{what} is {self}, which has no spread, and so no density. Give it some.")
        return self, units

    def _at(self, observed: sp.Expr) -> sp.Expr:
        """The negative log-density as a term of an error. It is inside one sum, so a missing value drops all of it."""
        return total(NegLogDensity(label(type(self).__name__), observed, *self._arguments))

    def _spread(self) -> sp.Expr:
        return self._arguments[-1]

    def _prediction(self) -> sp.Expr:
        """What a run shows of an observed quantity."""
        return self._arguments[0]

    def _formula(self, observed: sp.Expr) -> sp.Expr:
        """The negative log-density, with all its constants."""
        raise NotImplementedError

    def _information(self, observed: sp.Expr) -> Information | None:
        """The expected information, or None if it has none."""
        return None

    def _curvature(self, observed: sp.Expr) -> Information | None:
        """What Levenberg-Marquardt steps by. That is the expected information, wherever the density is smooth."""
        return self._information(observed)

    def _pull(self, value: sp.Expr) -> Information:
        """The same for a prior, in which the value moves too."""
        if not (found := self._curvature(value)):
            return []
        return [(found[0][0] - (sp.log(value) if self._logarithmic else value), found[0][1]), *found[1:]]

    def _below(self, x: sp.Expr) -> sp.Expr:
        """The probability of a value below `x`, which is within `_reach`. A prior needs it."""
        raise NotImplementedError

    def _above(self, x: sp.Expr) -> sp.Expr:
        return 1 - self._below(x)

    def _mass(self, lower: sp.Expr | None, upper: sp.Expr | None) -> sp.Expr:
        if lower is None:
            return sp.S.One if upper is None else self._below(upper)
        return self._above(lower) if upper is None else self._below(upper) - self._below(lower)

    def _reach(self) -> tuple[float, float]:
        """The range outside which the density is 0, whatever the parameters are."""
        widest = 0 if self._positive else -math.inf, math.inf
        ends = self._arguments if self._limited else (sp.Dummy(),) * 2
        lower, upper = (float(end) if end.is_number else far for end, far in zip(ends, widest, strict=True))
        return lower, upper

    def _support(self, data: np.ndarray) -> tuple[Any, str]:
        """Where the data are possible for some value of the parameters, and what such data are."""
        return (data > 0, "positive numbers") if self._positive else (True, "numbers")

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        raise NotImplementedError

    def _drawn_with(self, arguments: list[np.ndarray], rng: np.random.Generator) -> np.ndarray:
        """Draw once for each entry of these values of the arguments."""
        vars(numeric := copy.copy(self)).update(zip(vars(self), arguments, strict=True))
        return numeric._draw(rng, arguments[0].shape)

    def _least(self) -> float:
        """A number that is positive only if every draw is."""
        return math.ulp(0) * self._positive

    def _magnitude(self) -> float:
        """The typical size of a draw."""
        return sum(map(abs, vars(self).values()))
