"""The distributions of counts and of categories. Each has Stan's meaning."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy as sp

from .. import values
from ..exceptions import DeclarationError
from ..expressions import expm1, expression, frozen, log1p, named, total, unit
from ..symbols import softplus
from .density import Distribution, Information

_LARGEST_LOG_MEAN = 30  # exp(30) exceeds any count, yet Adam's squared gradient still fits in float32
_SOFTPLUS_IS_EXP = -37  # below this, softplus and exp agree to the last bit
_DISPERSION_TERMS = 12
MOST_CLASSES, _COMPARED_AT_ONCE = 1_000, 8


@dataclass(frozen=True)
class Poisson(Distribution):
    """A distribution of counts whose variance equals their mean, for `net.observe` or for an `init`.

    Args:
        mean: The expected count.

    Raises:
        DeclarationError: If `mean` is neither an expression nor a number from 0 to 1e18.
    """

    mean: Any
    _whole = True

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
    _whole = True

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
    _whole = True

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

    _whole = False

    def _formula(self, observed: sp.Expr) -> sp.Expr:
        return -observed * self._log_probabilities()

    def _information(self, observed: sp.Expr) -> Information:
        return [(logs, p * total(observed)) for logs, p in super()._information(observed)]

    def _support(self, data: np.ndarray) -> tuple[Any, str]:
        return data >= 0, "weights of 0 or more"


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
