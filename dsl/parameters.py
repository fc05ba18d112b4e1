"""Parameters: their initial values, bounds and structure."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import values
from .exceptions import DeclarationError
from .measurements.continuous import Uniform
from .measurements.density import Distribution
from .measurements.discrete import Categorical
from .measurements.distributions import CONTINUOUS, distribution
from .weights.balance import Balance

Init = Distribution | np.ndarray
SCALES = ("linear", "log")


def default_init(fan_in: float) -> Uniform:
    """Return a uniform distribution with variance 1 / fan-in, but never wider than ±1."""
    reach = min(1.0, math.sqrt(3 / max(fan_in, 1)))
    return Uniform(-reach, reach)


@dataclass(frozen=True, eq=False)
class Parameter:
    """One entry of a model's `params`. Its arrays broadcast to `shape`. With `by`, that is the shape of one row."""

    name: str
    shape: tuple[int, ...]
    init: Init
    trainable: bool = True
    bounds: tuple[np.ndarray, np.ndarray] | None = None
    owner: str | None = None  # the group or connection, if any
    mask: np.ndarray | None = None
    symmetric: bool = False
    sign: np.ndarray | None = None
    balance: Balance | None = None  # for signed weights with the default init
    mirror: np.ndarray | None = None  # for symmetric sparse weights, the index of each entry's transpose
    by: str | None = None
    scale: str = "linear"  # with "log", optimisers step in the logarithm
    prior: Distribution | None = None

    def transposed(self, value: np.ndarray) -> np.ndarray:
        return value.T if self.mirror is None or not value.ndim else value[self.mirror]

    def upper(self) -> np.ndarray:
        """Return a mask of the upper triangle of a symmetric matrix, which determines the other entries."""
        return np.triu(np.ones(self.shape, bool)) if self.mirror is None else np.arange(self.shape[0]) <= self.mirror

    def range(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the lowest and highest values that training may give each entry."""
        lower, upper = self.bounds or (np.array(-np.inf), np.array(np.inf))
        if self.sign is not None:
            lower, upper = np.where(self.sign > 0, 0.0, -np.inf), np.where(self.sign < 0, 0.0, np.inf)
        if self.prior is None:
            return lower, upper
        least, most = self.prior._reach()
        return np.asarray(np.maximum(lower, least)), np.asarray(np.minimum(upper, most))

    def positive(self) -> bool:
        """Return whether every entry starts above 0, or is bounded below by 0."""
        least = self.init if isinstance(self.init, np.ndarray) else self.init._least()
        return bool(np.min(least) > 0 or self.range()[0].min() >= 0)

    def size(self) -> float:
        """Return the typical magnitude of the initial values, or 1 if they are all 0."""
        init = self.init
        return float(np.abs(init).max(initial=0) if isinstance(init, np.ndarray) else init._magnitude()) or 1.0

    def first_value(self, rng: np.random.Generator, rows: tuple[int, ...] = ()) -> np.ndarray:
        if isinstance(self.init, np.ndarray):
            value = np.broadcast_to(self.init, rows + self.shape)
        else:
            value = self.init._draw(rng, rows + self.shape)
            if self.sign is not None:
                value = np.where(self.sign == 0, value, self.sign * np.abs(value))
            value = np.clip(value, *self.range())
        if self.symmetric:
            value = np.where(self.upper(), value, self.transposed(value))
        value = np.array(value if self.mask is None else np.where(self.mask, value, 0.0))
        return value if self.balance is None or self.sign is None else self.balance(value, self.sign, rng)


def shaped(value: object, shape: tuple[int, ...], what: str) -> np.ndarray:
    """Return a read-only copy of a number, or of an array of exactly this shape."""
    array = values.real_array(value, what, DeclarationError)
    if array.shape not in ((), shape):
        raise DeclarationError(f"{what} has shape {array.shape}. Give one number, or an array of shape {shape}.")
    if np.isnan(array).any():
        raise DeclarationError(f"{what} contains NaN. Give a number for every entry.")
    return values.frozen_copy(array.astype(np.float64))


def declare(
    name: str, shape: tuple[int, ...], init: Any, trainable: Any = True, bounds: Any = None, **structure: Any
) -> Parameter:
    """Validate the arguments and return the parameter."""
    what = f"The init of {name!r}"
    if callable(init) or hasattr(init, "rvs"):
        raise DeclarationError(
            f"{what} is {values.shown(init)}. Use a number, an array, or a distribution such as "
            "dm.Uniform(low, high), dm.LogUniform(low, high) or dm.Normal(mean, std)."
        )
    init = _drawable(init, what) if isinstance(init, Distribution) else shaped(init, shape, what)
    if structure.get("by") is not None:
        values.identifier(structure["by"], f"the rows of {name!r} (by=)")
    if not isinstance(prior := structure.get("prior"), (*CONTINUOUS, type(None))):
        raise DeclarationError(
            f"The prior of {name!r} is {values.shown(prior)}. Use a distribution of real numbers: "
            f"{', '.join(f'dm.{kind.__name__}' for kind in CONTINUOUS)}."
        )
    trainable = values.flag(trainable, f"trainable= of {name!r}", DeclarationError)
    parameter = Parameter(name, shape, init, trainable, _bounds(bounds, shape, name), **structure)
    if isinstance(init, np.ndarray):
        used = True if parameter.mask is None else parameter.mask
        lower, upper = parameter.range()
        if not np.isfinite(init).all() or (((init < lower) | (init > upper)) & used).any():
            raise DeclarationError(
                f"{what} is infinite, or violates its bounds or sign{' or the range of its prior' * bool(prior)}. "
                "Use finite values that satisfy them."
            )
        if parameter.symmetric and ((init != parameter.transposed(init)) & used).any():
            raise DeclarationError(f"{what} is not symmetric. Use (w + w.T) / 2, or drop symmetric=True.")
    if values.one_of(parameter.scale, SCALES, f"scale= of {name!r}", DeclarationError) == "log":
        _check_positive(parameter)
    return parameter


def _drawable(init: Distribution, what: str) -> Distribution:
    if isinstance(init, Categorical) or not all(argument.is_number for argument in init._arguments):
        raise DeclarationError(
            f"{what} is {init}, which depends on the network. Initial values are drawn before it runs, so give a "
            "distribution of plain numbers."
        )
    return distribution(type(init).__name__, *map(float, vars(init).values()))


def _check_positive(parameter: Parameter) -> None:
    init, (lower, upper) = parameter.init, parameter.range()
    least = init if isinstance(init, np.ndarray) else np.maximum(init._least(), lower)
    if (((least <= 0) | (upper <= 0)) & (True if parameter.mask is None else parameter.mask)).any():
        raise DeclarationError(
            f"{parameter.name!r} has scale='log', but can start at or below 0. Give it a positive init, such as "
            "dm.LogUniform(low, high), or drop scale=."
        )


def _bounds(bounds: Any, shape: tuple[int, ...], name: str) -> tuple[np.ndarray, np.ndarray] | None:
    if bounds is None:
        return None
    if not isinstance(bounds, tuple | list) or len(bounds) != 2:
        raise DeclarationError(
            f"The bounds of {name!r} are {values.shown(bounds)}. Use (lower, upper), with None for no bound."
        )
    lower, upper = (
        shaped(default if bound is None else bound, shape, f"A bound of {name!r}")
        for bound, default in zip(bounds, (-np.inf, np.inf), strict=True)
    )
    if ((lower > upper) | (lower == np.inf) | (upper == -np.inf)).any():
        raise DeclarationError(f"The bounds of {name!r} leave no value between them. Use (lower, upper).")
    return lower, upper
