"""The distributions of real numbers. Each has Stan's meaning."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy as sp

from ..expressions import expm1, log1p, named
from .density import Distribution, Information

_NEAREST_KINK = 1e-12  # in scales


@dataclass(frozen=True)
class Uniform(Distribution):
    """A uniform distribution, for the `init` or `prior` of a parameter or a connection, or for `net.observe`.

    Args:
        low: The lower limit.
        high: The upper limit.

    Raises:
        DeclarationError: If a limit is neither an expression nor a number within ±1e300, or `high` is below `low`.
    """

    low: Any = -1.0
    high: Any = 1.0

    _limited = True

    def __post_init__(self) -> None:
        low = self._check("low", above=-1e300)
        self._check("high", least=-math.inf if low is None else low, below=1e300)

    def _spread(self) -> sp.Expr:
        low, high = self._arguments
        return high - low

    def _prediction(self) -> sp.Expr:
        return sp.Add(*self._arguments) / 2

    def _formula(self, observed: sp.Expr) -> sp.Expr:
        return sp.log(self._spread()) + infinite_outside(observed, *self._arguments)

    def _below(self, x: sp.Expr) -> sp.Expr:
        return sp.Max(0, sp.Min(1, (x - self._arguments[0]) / self._spread()))

    def _support(self, data: np.ndarray) -> tuple[Any, str]:
        return _between(data, *self._arguments)

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.uniform(self.low, self.high, shape)

    def _least(self) -> float:
        return self.low

    def _magnitude(self) -> float:
        return max(abs(self.low), abs(self.high))


@dataclass(frozen=True)
class LogUniform(Distribution):
    """A log-uniform distribution, in which every decade is equally likely, for an `init`, a `prior` or `net.observe`.

    Args:
        low: The lower limit, which must be positive.
        high: The upper limit.

    Raises:
        DeclarationError: If a limit is neither an expression nor a finite positive number, or `high` is below `low`.
    """

    low: Any
    high: Any

    _limited = _positive = True

    def __post_init__(self) -> None:
        self._check("high", least=self._check("low", above=0) or 0)

    def _spread(self) -> sp.Expr:
        low, high = self._arguments
        return sp.log(high) - sp.log(low)

    def _prediction(self) -> sp.Expr:
        low, high = self._arguments
        return (high - low) / self._spread()

    def _formula(self, observed: sp.Expr) -> sp.Expr:
        return sp.log(self._spread()) + sp.log(observed) + infinite_outside(observed, *self._arguments)

    def _below(self, x: sp.Expr) -> sp.Expr:
        return Uniform(*map(sp.log, self._arguments))._below(sp.log(x))

    def _support(self, data: np.ndarray) -> tuple[Any, str]:
        inside, wanted = _between(data, *self._arguments)
        return inside & (data > 0), f"positive {wanted}"

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return np.clip(np.exp(rng.uniform(np.log(self.low), np.log(self.high), shape)), self.low, self.high)

    def _least(self) -> float:
        return self.low

    def _magnitude(self) -> float:
        return math.sqrt(self.low) * math.sqrt(self.high)


@dataclass(frozen=True)
class Normal(Distribution):
    """A normal distribution, for the `init` or `prior` of a parameter or a connection, or for `net.observe`.

    Args:
        mean: The mean.
        std: The standard deviation.

    Raises:
        DeclarationError: If an argument is neither an expression nor a finite number, or `std` is negative.
    """

    mean: Any = 0.0
    std: Any = 1.0

    def __post_init__(self) -> None:
        self._check("mean")
        self._check("std", least=0)

    def _formula(self, observed: sp.Expr) -> sp.Expr:
        score, log_std = _standardised("log_std", observed, *self._arguments)
        return score**2 / 2 + log_std + sp.log(2 * sp.pi) / 2

    def _information(self, observed: sp.Expr) -> Information:
        mean, std = self._arguments
        return [(mean, std**-2), (std, 2 * std**-2)]

    def _below(self, x: sp.Expr) -> sp.Expr:
        mean, std = self._arguments
        return sp.erfc((mean - x) / (sp.sqrt(2) * std), evaluate=False) / 2

    def _above(self, x: sp.Expr) -> sp.Expr:
        return Normal(x, self.std)._below(self._arguments[0])

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.normal(self.mean, self.std, shape)


@dataclass(frozen=True)
class LogNormal(Distribution):
    """A distribution whose logarithm is normal, for an `init`, a `prior` or `net.observe`. Its median is exp(mu).

    Args:
        mu: The mean of the logarithm, such as `sp.log(x)`.
        sigma: The standard deviation of the logarithm.

    Raises:
        DeclarationError: If an argument is neither an expression nor a finite number, or `sigma` is negative.
    """

    mu: Any = 0.0
    sigma: Any = 1.0

    _logarithmic = _positive = True

    def __post_init__(self) -> None:
        self._check("mu", above=-700, below=700)
        self._check("sigma", least=0)

    def _prediction(self) -> sp.Expr:
        return sp.exp(self._arguments[0])

    def _formula(self, observed: sp.Expr) -> sp.Expr:
        return Normal(self.mu, self.sigma)._formula(sp.log(observed)) + sp.log(observed)

    def _information(self, observed: sp.Expr) -> Information:
        return Normal(self.mu, self.sigma)._information(sp.log(observed))

    def _below(self, x: sp.Expr) -> sp.Expr:
        return Normal(self.mu, self.sigma)._below(sp.log(x))

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.lognormal(self.mu, self.sigma, shape)

    def _magnitude(self) -> float:
        return math.exp(self.mu)


@dataclass(frozen=True)
class Laplace(Distribution):
    """A double exponential distribution, for an `init`, a `prior`, or observations with outliers in `net.observe`.

    Args:
        location: The mean and median.
        scale: The mean absolute deviation from it.

    Raises:
        DeclarationError: If an argument is neither an expression nor a finite number, or `scale` is negative.
    """

    location: Any = 0.0
    scale: Any = 1.0

    _kinked = True

    def __post_init__(self) -> None:
        self._check("location")
        self._check("scale", least=0)

    def _formula(self, observed: sp.Expr) -> sp.Expr:
        score, log_scale = _standardised("log_scale", observed, *self._arguments)
        return abs(score) + log_scale + sp.log(2)

    def _information(self, observed: sp.Expr) -> Information:
        location, scale = self._arguments
        return [(location, scale**-2), (scale, scale**-2)]

    def _curvature(self, observed: sp.Expr) -> Information:
        # Steps by the expected information stall at the first kink. These are those of reweighted least squares.
        location, scale = self._arguments
        distance = named("distance", sp.Max(abs(location - observed), _NEAREST_KINK * scale, evaluate=False))
        return [(location, 1 / (scale * distance)), (scale, scale**-2)]

    def _below(self, x: sp.Expr) -> sp.Expr:
        location, scale = self._arguments
        tail = sp.exp(-abs(x - location) / scale) / 2
        return sp.Piecewise((sp.exp((x - location) / scale) / 2, x <= location), (1 - tail, True))

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.laplace(self.location, self.scale, shape)


@dataclass(frozen=True)
class LogLaplace(Distribution):
    """A distribution whose logarithm is Laplace's, for an `init`, a `prior` or `net.observe`.

    Args:
        location: The median of the logarithm.
        scale: The mean absolute deviation of the logarithm from it.

    Raises:
        DeclarationError: If an argument is neither an expression nor a finite number, or `scale` is negative.
    """

    location: Any = 0.0
    scale: Any = 1.0

    _logarithmic = _positive = _kinked = True

    def __post_init__(self) -> None:
        self._check("location", above=-700, below=700)
        self._check("scale", least=0)

    def _prediction(self) -> sp.Expr:
        return sp.exp(self._arguments[0])

    def _formula(self, observed: sp.Expr) -> sp.Expr:
        return Laplace(*self._arguments)._formula(sp.log(observed)) + sp.log(observed)

    def _information(self, observed: sp.Expr) -> Information:
        return Laplace(*self._arguments)._information(sp.log(observed))

    def _curvature(self, observed: sp.Expr) -> Information:
        return Laplace(*self._arguments)._curvature(sp.log(observed))

    def _below(self, x: sp.Expr) -> sp.Expr:
        return Laplace(*self._arguments)._below(sp.log(x))

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return np.exp(rng.laplace(self.location, self.scale, shape))

    def _magnitude(self) -> float:
        return math.exp(self.location)


@dataclass(frozen=True)
class Cauchy(Distribution):
    """A distribution with very heavy tails, for an `init`, a `prior` or `net.observe`.

    Args:
        location: The median.
        scale: Half the distance between the quartiles.

    Raises:
        DeclarationError: If an argument is neither an expression nor a finite number, or `scale` is negative.
    """

    location: Any = 0.0
    scale: Any = 1.0

    def __post_init__(self) -> None:
        self._check("location")
        self._check("scale", least=0)

    def _formula(self, observed: sp.Expr) -> sp.Expr:
        score, log_scale = _standardised("log_scale", observed, *self._arguments)
        return log1p(score**2) + log_scale + sp.log(sp.pi)

    def _information(self, observed: sp.Expr) -> Information:
        location, scale = self._arguments
        return [(location, scale**-2 / 2), (scale, scale**-2 / 2)]

    def _curvature(self, observed: sp.Expr) -> Information:
        location, scale = self._arguments
        return [(location, 2 / (scale**2 + (location - observed) ** 2)), (scale, scale**-2 / 2)]

    def _below(self, x: sp.Expr) -> sp.Expr:
        location, scale = self._arguments
        return sp.atan((x - location) / scale) / sp.pi + sp.S.Half

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return self.location + self.scale * rng.standard_cauchy(shape)


@dataclass(frozen=True)
class Gamma(Distribution):
    """A distribution of positive values with the mean shape / rate, for an `init`, a `prior` or `net.observe`.

    `Gamma(1, rate)` is the exponential distribution, and `Gamma(k / 2, 1 / 2)` is χ² with k degrees of freedom.

    Args:
        shape: The square of the mean, divided by the variance.
        rate: The inverse of the scale.

    Raises:
        DeclarationError: If an argument is neither an expression nor a finite positive number.
    """

    shape: Any
    rate: Any

    _positive = True

    def __post_init__(self) -> None:
        self._check("shape", above=0)
        self._check("rate", above=0)

    def _prediction(self) -> sp.Expr:
        shape, rate = self._arguments
        return shape / rate

    def _formula(self, observed: sp.Expr) -> sp.Expr:
        shape, rate = self._arguments
        power = sp.Piecewise((0, sp.Eq(shape, 1) & sp.Eq(observed, 0)), ((shape - 1) * sp.log(observed), True))
        return rate * observed - power - shape * sp.log(rate) + sp.loggamma(shape, evaluate=False)

    def _information(self, observed: sp.Expr) -> Information:
        # The trigamma function, by its recurrence and then its asymptotic series.
        (shape, _), mean, far = self._arguments, self._prediction(), self._arguments[0] + 6
        trigamma = sum((shape + k) ** -2 for k in range(6)) + 1 / far + far**-2 / 2 + far**-3 / 6 - far**-5 / 30
        return [(mean, shape / mean**2), (shape, trigamma - 1 / shape)]

    def _pull(self, value: sp.Expr) -> Information:
        return [(sp.log(value), sp.Max(self._arguments[0] - 1, 0)), *self._information(value)]

    def _below(self, x: sp.Expr) -> sp.Expr:
        shape, rate = self._arguments
        return sp.lowergamma(shape, rate * x, evaluate=False) / sp.gamma(shape, evaluate=False)

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.gamma(self.shape, 1 / self.rate, shape)

    def _magnitude(self) -> float:
        return self.shape / self.rate


@dataclass(frozen=True)
class Rayleigh(Distribution):
    """The distribution of the length of two independent normal values, for an `init`, a `prior` or `net.observe`.

    Args:
        sigma: The standard deviation of each, which is also the mode.

    Raises:
        DeclarationError: If `sigma` is neither an expression nor a finite positive number.
    """

    sigma: Any

    _positive = True

    def __post_init__(self) -> None:
        self._check("sigma", above=0)

    def _prediction(self) -> sp.Expr:
        return self._spread() * sp.sqrt(sp.pi / 2)

    def _formula(self, observed: sp.Expr) -> sp.Expr:
        return (observed / self._spread()) ** 2 / 2 + 2 * sp.log(self._spread()) - sp.log(observed)

    def _information(self, observed: sp.Expr) -> Information:
        return [(self._prediction(), 4 / self._prediction() ** 2)]

    def _pull(self, value: sp.Expr) -> Information:
        return [(value / self._spread(), 1 + (self._spread() / value) ** 2)]

    def _below(self, x: sp.Expr) -> sp.Expr:
        return -expm1(-((x / self._spread()) ** 2) / 2)

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.rayleigh(self.sigma, shape)


def _standardised(name: str, observed: sp.Expr, centre: sp.Expr, spread: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
    """Return (centre − observed) / spread and log spread, in a form that squares neither, as that could overflow."""
    log_spread = named(name, sp.log(spread))
    return named("score", (centre - observed) * sp.exp(-log_spread)), log_spread


def infinite_outside(observed: sp.Expr, low: sp.Expr, high: sp.Expr) -> sp.Expr:
    return -sp.log(named("inside", sp.Piecewise((1, (observed >= low) & (observed <= high)), (0, True))))


def _between(data: np.ndarray, low: sp.Expr, high: sp.Expr) -> tuple[np.ndarray, str]:
    least, most = float(low) if low.is_number else -math.inf, float(high) if high.is_number else math.inf
    return (data >= least) & (data <= most), f"numbers from {least:g} to {most:g}"
