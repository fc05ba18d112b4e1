"""The one family of distributions, for initial values, priors and observations. Each has Stan's meaning.

A distribution writes its negative log-density and its expected information once, in SymPy. An error holds only a
`NegLogDensity` node, which lowering replaces by the first, and from which Levenberg-Marquardt reads the second.
"""

from __future__ import annotations

import copy
import dataclasses
import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import sympy as sp

from .. import values
from ..exceptions import DeclarationError
from ..expressions import expm1, expression, frozen, log1p, named, total, unit
from ..symbols import NegLogDensity, label, operand, softplus

# Pairs (θ, I), for which the expected information about the parameters is Σ I ∇θ ∇θᵀ.
Information = list[tuple[sp.Expr, sp.Expr]]

_LARGEST_LOG_MEAN = 30  # exp(30) exceeds any count, yet Adam's squared gradient still fits in float32
_SOFTPLUS_IS_EXP = -37  # below this, softplus and exp agree to the last bit
_DISPERSION_TERMS = 12
_NEAREST_KINK = 1e-12  # in scales
MOST_CLASSES, _COMPARED_AT_ONCE = 1_000, 8


@dataclass(frozen=True)
class Distribution:
    """The base of the family. A subclass's fields are its arguments, each a number or an expression."""

    _logarithmic: ClassVar[bool] = False  # its first argument is the location of the logarithm
    _positive: ClassVar[bool] = False
    _limited: ClassVar[bool] = False  # its arguments are its limits
    _kinked: ClassVar[bool] = False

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


@dataclass(frozen=True)
class Poisson(Distribution):
    """A distribution of counts whose variance equals their mean, for `net.observe` or for an `init`.

    Args:
        mean: The expected count.

    Raises:
        DeclarationError: If `mean` is neither an expression nor a number from 0 to 1e18.
    """

    mean: Any

    def __post_init__(self) -> None:
        self._check("mean", least=0, below=1e18)

    def _formula(self, observed: sp.Expr) -> sp.Expr:
        mean, log_mean = _mean_count(self._arguments[0])
        return mean - _times_count(observed, log_mean) + sp.loggamma(observed + 1)

    def _information(self, observed: sp.Expr) -> Information:
        mean, _ = _mean_count(self._arguments[0])
        return [(mean, _reciprocal(mean))]

    def _support(self, data: np.ndarray) -> tuple[Any, str]:
        return _counts(data)

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return np.asarray(rng.poisson(abs(self.mean), shape), float)


@dataclass(frozen=True)
class NegativeBinomial(Distribution):
    """A distribution of counts whose variance is mean + mean² / dispersion, for `net.observe` or for an `init`.

    Args:
        mean: The expected count.
        dispersion: A positive value. The larger it is, the closer the distribution is to Poisson's.

    Raises:
        DeclarationError: If an argument is neither an expression nor a number in its range.
    """

    mean: Any
    dispersion: Any

    def __post_init__(self) -> None:
        self._check("mean", least=0, below=1e18)
        self._check("dispersion", above=0)

    def _formula(self, observed: sp.Expr) -> sp.Expr:
        (mean, log_mean), size = _mean_count(self._arguments[0]), self._arguments[1]
        ways = sp.loggamma(observed + size) - sp.loggamma(size, evaluate=False) - sp.loggamma(observed + 1)
        return (observed + size) * log1p(mean / size) - _times_count(observed, log_mean - sp.log(size)) - ways

    def _information(self, observed: sp.Expr) -> Information:
        (mean, _), size = _mean_count(self._arguments[0]), self._arguments[1]
        # The dispersion's has no closed form. This is Fisher's series, Σ (k − 1)! qᵏ / (k · size (size + 1) … (size +
        # k − 1)) from k = 2, with an estimate of its tail that has the right limits.
        q, last = named("q", mean / (mean + size)), _DISPERSION_TERMS + 1
        series = -(1 + last / size) * expm1(-size * log1p((1 + mean / size) / last))
        for k in range(last - 1, 1, -1):
            series = 1 + q * sp.Rational(k * k, k + 1) / (size + k) * series
        return [(mean, _reciprocal(mean) / (1 + mean / size)), (size, series * q**2 / (2 * size * (size + 1)))]

    def _support(self, data: np.ndarray) -> tuple[Any, str]:
        return _counts(data)

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return np.asarray(rng.poisson(rng.gamma(self.dispersion, abs(self.mean) / self.dispersion, shape)), float)

    def _magnitude(self) -> float:
        return self.mean


@dataclass(frozen=True, kw_only=True)
class Categorical(Distribution):
    """A choice of one category, for `net.observe`. The data give its index, from 0, and a run gives the probabilities.

    Args:
        logits: An expression with one unit for each category. The probabilities are its softmax.

    Raises:
        DeclarationError: If `logits` is not a valid expression.
    """

    logits: Any
    _classes: Any = dataclasses.field(default=None, repr=False)  # only the network knows the size of an expression

    def __post_init__(self) -> None:
        if isinstance(self.logits, list | tuple | np.ndarray):
            raise DeclarationError(
                f"Categorical's logits are {values.shown(self.logits)}. Give one expression with a unit for each "
                "category, such as a layer, or a parameter times inputs."
            )
        object.__setattr__(self, "logits", expression(self.logits, "Categorical's logits"))
        if self._classes is not None:
            values.whole(self._classes, "The number of categories", 2, MOST_CLASSES, DeclarationError)

    def _for_units(self, units: int, what: str) -> tuple[Distribution, int]:
        if not 2 <= units <= MOST_CLASSES:
            raise DeclarationError(
                f"{what} has logits of {units:,} unit(s). Give it a unit for each class, from 2 to {MOST_CLASSES:,}."
            )
        return dataclasses.replace(self, _classes=units), 1

    def _log_probabilities(self) -> sp.Expr:
        # A tree of maxima, because one long Max would nest too deeply.
        entries = [unit(self.logits, index) for index in range(self._classes)]
        while len(entries) > 1:
            heats = (entries[at : at + _COMPARED_AT_ONCE] for at in range(0, len(entries), _COMPARED_AT_ONCE))
            entries = [named("largest", sp.Max(*heat, evaluate=False)) for heat in heats]
        # Softmax is the same under any shift, so freezing this one leaves the gradient exact.
        shifted = named("shifted", self.logits - frozen(entries[0]))
        return shifted - named("log_sum", sp.log(total(sp.exp(shifted))))

    def _prediction(self) -> sp.Expr:
        return sp.exp(named("log_p", self._log_probabilities()))

    def _formula(self, observed: sp.Expr) -> sp.Expr:
        logs = named("log_p", self._log_probabilities())
        return -sp.Add(*(sp.Piecewise((unit(logs, k), sp.Eq(observed, k)), (0, True)) for k in range(self._classes)))

    def _information(self, observed: sp.Expr) -> Information:
        return [(named("log_p", self._log_probabilities()), self._prediction())]

    def _support(self, data: np.ndarray) -> tuple[Any, str]:
        return _counts(data)[0] & (data < int(self._classes)), f"whole numbers from 0 to {self._classes - 1}"


@dataclass(frozen=True, kw_only=True)
class OneHot(Categorical):
    """The same choice, with data that give a weight to each category, as `dm.errors.cross_entropy` takes them."""

    def _formula(self, observed: sp.Expr) -> sp.Expr:
        return -observed * self._log_probabilities()

    def _information(self, observed: sp.Expr) -> Information:
        return [(logs, p * total(observed)) for logs, p in super()._information(observed)]

    def _support(self, data: np.ndarray) -> tuple[Any, str]:
        return data >= 0, "weights of 0 or more"


# These names are part of the file format: if a class is renamed, keep its old name here.
CONTINUOUS = (Uniform, LogUniform, Normal, LogNormal, Laplace, LogLaplace, Cauchy, Gamma, Rayleigh)
FAMILY: dict[str, type[Distribution]] = {
    kind.__name__: kind for kind in (*CONTINUOUS, Poisson, NegativeBinomial, Categorical, OneHot)
}


def distribution(kind: str, *arguments: Any) -> Distribution:
    """Make a distribution from its name and its arguments in order, as a record or a node holds them."""
    fields = [field.name for field in dataclasses.fields(FAMILY[kind])] if kind in FAMILY else None
    if fields is None or len(fields) != len(arguments):
        raise DeclarationError(f"There is no distribution {values.shown(kind)} of {len(arguments)} argument(s).")
    return FAMILY[kind](**dict(zip(fields, arguments, strict=True)))


def distribution_of(node: NegLogDensity) -> Distribution:
    return distribution(node.kind, *node.args[2:])


def _standardised(name: str, observed: sp.Expr, centre: sp.Expr, spread: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
    """Return (centre − observed) / spread and log spread, in a form that squares neither, as that could overflow."""
    log_spread = named(name, sp.log(spread))
    return named("score", (centre - observed) * sp.exp(-log_spread)), log_spread


def infinite_outside(observed: sp.Expr, low: sp.Expr, high: sp.Expr) -> sp.Expr:
    return -sp.log(named("inside", sp.Piecewise((1, (observed >= low) & (observed <= high)), (0, True))))


def _between(data: np.ndarray, low: sp.Expr, high: sp.Expr) -> tuple[np.ndarray, str]:
    least, most = float(low) if low.is_number else -math.inf, float(high) if high.is_number else math.inf
    return (data >= least) & (data <= most), f"numbers from {least:g} to {most:g}"


def _counts(data: np.ndarray) -> tuple[np.ndarray, str]:
    return (data >= 0) & (data == np.floor(data)), "whole numbers of 0 or more"


def _mean_count(mean: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
    """Return a mean count and its logarithm, in forms that stay finite where an exp or softplus in it would not."""
    links = [factor for factor in sp.Mul.make_args(mean) if isinstance(factor, sp.exp | softplus)]
    rest = sp.Mul(*(factor for factor in sp.Mul.make_args(mean) if factor not in links))
    log_mean = sp.log(rest)
    for link in links:
        x = link.args[0]
        log_mean += x if isinstance(link, sp.exp) else sp.Piecewise((x, x < _SOFTPLUS_IS_EXP), (sp.log(link), True))
    if not rest.is_nonnegative:
        # A solver may leave a mean just below 0, so a count of 0 allows that. But a fit must not gain by it.
        mean = sp.Piecewise((mean, frozen(rest) >= 0), (-mean, True))
    if any(isinstance(link, sp.exp) for link in links):
        top = _LARGEST_LOG_MEAN
        mean = sp.Piecewise((sp.exp(top) * (1 + log_mean - top), log_mean > top), (mean, True))
    return mean, log_mean


def _times_count(count: sp.Expr, logarithm: sp.Expr) -> sp.Expr:
    """A count of 0 is possible at a mean of 0."""
    return sp.Piecewise((0, sp.Eq(count, 0)), (count * logarithm, True))


def _reciprocal(mean: sp.Expr) -> sp.Expr:
    return sp.Piecewise((1 / (own := named("mean", mean)), own > 0), (0, True))
