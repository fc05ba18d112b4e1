"""The problem that a fit solved, rebuilt at its optimum, with the curvature and the noise there."""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any

import numpy as np
import sympy as sp

from ...dsl import values
from ...dsl.description import Description
from ...dsl.exceptions import DataError
from ...dsl.symbols import DataSymbol
from ...runtime.data.trials import Trials
from ...runtime.execution.executor import Options
from ...runtime.fitting.noise import FittedNoise
from ...runtime.fitting.problem import Problem
from ...runtime.fitting.residuals import count_residuals, log_weights
from ...runtime.fitting.squares import NotSumOfSquares, penalties, squares
from ...runtime.inference.populations import Population, integrated, problem_for
from ...runtime.training.fit import Fit
from ...runtime.training.optimizers import Search
from ...runtime.training.searches import saved_state
from . import curvature, sandwich
from .subjects import Subjects

MOST_VALUES = 2000
_UNBOUNDED = math.log(100)  # a larger standard error of a logarithm means that the value is not identified


class Optimum:
    """Arrays have an item for each of `entries`, the trained values. `units` converts a step to their own units.

    The covariance of a step is `variance` times `inverse`, which is `textbook` unless a sandwich has widened it.
    """

    def __init__(self, fit: Fit, trials: Trials, likelihood: bool, threads: int | None) -> None:
        self.fit, self.trials, self.threads = fit, trials, threads
        self.network = network = fit.model._description
        self.likelihood = likelihood = likelihood or bool(network.likelihoods)
        self._packed, self._bound = packed, bound = fit.model._load(fit.params, trials, scoring=True)
        if bound.packing.has_priors and not likelihood:
            raise DataError(
                "The network has priors, so its error must be a negative log-likelihood. Declare the data with "
                "net.observe, or pass likelihood=True if the error is one."
            )
        self.problem, self.point = problem, point = _fitted_problem(fit, packed, bound, likelihood, threads)
        self.packing, entries, count = bound.packing, bound.packing.entries(), len(problem.free)
        self.entries = {entries[place].label: entries[place] for place in problem.free.tolist()}
        (slopes,) = (expected := problem.expected()).slopes([point])
        if not slopes.finite:
            raise problem.failure(point)
        self._loss, self.gradient = slopes.loss - problem.excess(point), slopes.gradient[:count]
        self.values, self.units = packed[problem.free].astype(float), problem.units(point)[:count]
        self.logarithmic = problem.logarithmic[:count]
        self.inside = inside = (self.values > problem.lower[:count]) & (self.values < problem.upper[:count])
        if isinstance(problem, Population):
            inside &= ~problem.vanished(point)
            self.textbook = curvature.of_population(problem, point, slopes, inside)
        elif problem.residuals:
            self.textbook = curvature.resolved(expected, point, curvature.of_squares(problem, slopes, inside))
        else:
            self.textbook = curvature.of_likelihood(problem, point, inside)
        # At a kink the gradient is not 0 even at the minimum, so the search's own curvature judges the distance to it.
        self.searched = (
            self.textbook if expected is problem else curvature.of_squares(problem, problem.slopes([point])[0], inside)
        )

        self.variance, self.freedom = 1.0, math.inf
        self._noises = _readings_with_default_noise(fit, packed, bound, threads)
        self._least_squares = sum(self._noises.values())
        if self._least_squares:
            self.freedom = self._left_over(self._least_squares, count - len(network.stds))
            self.variance = self._least_squares / self.freedom
        elif not likelihood:
            self.freedom = self._left_over(self.readings, count)
            self.variance = 2 * self._loss / self.freedom
        self.inverse, self.autocorrelation = sandwich.widened(expected, point, self.textbook, self.variance)
        self.step_errors = np.where(inside, self.deviation(np.eye(count)), np.nan)
        self.errors = self.step_errors * self.units
        self.unidentified = self.step_errors > np.where(self.logarithmic, _UNBOUNDED, np.finfo(float).max)
        self.subjects = Subjects(problem, point, self.inverse) if isinstance(problem, Population) else None

    @cached_property
    def entry_of(self) -> np.ndarray:
        """For each packed value, its index among the entries, or −1."""
        entries = np.full(self.packing.size, -1)
        entries[self.problem.free] = np.arange(len(self.entries))
        return entries

    @cached_property
    def readings(self) -> int:
        """The number of readings. A likelihood of the user's own has as many as the fullest data that it reads."""
        network, trials = self.network, self.trials
        if not self.likelihood:
            return count_residuals(self.fit.model, self._bound, self._packed, self._measured)
        within = (np.arange(trials.samples) < trials.lengths[:, None])[..., None]

        def count(expr: sp.Expr, by_sample: bool = False) -> int:
            present = (~np.isnan(trials.data[data.name]) & within for data in expr.atoms(DataSymbol))
            return max((int((x.all(axis=2) if by_sample else x).sum()) for x in present), default=int(within.sum()))

        return sum(count(term.observed, term.kind == "OneHot") for term in network.likelihoods) or count(network.error)

    @cached_property
    def surprise(self) -> tuple[float, int]:
        """The negative log-likelihood at the estimates, and the number of values that were fitted for it."""
        if not self.likelihood:
            variance = max(self.variance * self.freedom / self.readings, np.finfo(float).tiny)
            weights = log_weights(self.fit.model, self._bound, self._packed, self._measured)
            return self.readings * (math.log(2 * math.pi * variance) + 1) / 2 - weights, len(self.entries) + 1
        if (integrate := self.network.integrate) != "sum":
            raise DataError(
                f"With integrate={integrate!r} the loss is not a log-likelihood, which AIC and BIC need. Set "
                "net.integrate = 'sum' and fit again."
            )
        return self._loss - self.problem.priors.evaluate(self.point)[0], len(self.entries)

    def named(self, chosen: np.ndarray) -> list[str]:
        return [name for name, is_chosen in zip(self.entries, chosen, strict=True) if is_chosen]

    def statistic(self, rise: float) -> float:
        """Convert a rise of the loss to the statistic whose root has Student's distribution, or the normal one."""
        if self._least_squares:  # the loss is n/2 · log RSS, and this is the F statistic of least squares
            return self.freedom * math.expm1(min(2 * rise / self._least_squares, 500))
        return 2 * rise / max(self.variance, np.finfo(float).tiny)

    def critical(self, level: float) -> float:
        from scipy.special import stdtrit

        return -float(stdtrit(self.freedom, (1 - values.number(level, "level", above=0, below=1)) / 2))

    def noise_interval(self, name: str, level: float) -> tuple[float, float] | None:
        """The χ² interval, if `name` is a default noise. Its profile would ignore what the other values absorb."""
        from scipy.special import chdtri

        if not (count := self._noises.get(name)):
            return None
        tail = (1 - values.number(level, "level", above=0, below=1)) / 2
        lower, upper = self.fit.params[name] * np.sqrt(count / chdtri(count / self.variance, [tail, 1 - tail]))
        return float(lower), float(upper)

    def deviation(self, slopes: np.ndarray, entries: Any = slice(None)) -> np.ndarray:
        """Return the standard errors of quantities with these slopes by a step, `(..., entries)`."""
        spread = self.inverse.spread(slopes, entries)
        return np.sqrt(spread * np.where(np.isinf(spread), 1, self.variance))

    def shaped(self, name: str, by_entry: np.ndarray) -> np.ndarray:
        packed = np.zeros(self.packing.size)
        packed[self.problem.free] = by_entry
        return self.packing.unpack(packed)[name]

    @property
    def _measured(self) -> list[bool]:
        return [not penalty for penalty in penalties(squares(self.network)[0])]

    def _left_over(self, readings: int, fitted: int) -> int:
        """Return the degrees of freedom that remain to estimate the noise."""
        if (left := readings - fitted + self.textbook.flat.shape[1]) < 1:
            raise DataError(
                f"{readings} measurements leave no degrees of freedom to estimate the noise, once {fitted} values are "
                "fitted. Fit fewer values, or give a known noise, as in net.observe(name, dm.Normal(mean, std))."
            )
        return left


def _fitted_problem(
    fit: Fit, packed: np.ndarray, bound: Any, likelihood: bool, threads: int | None
) -> tuple[Problem, np.ndarray]:
    """Rebuild the problem that the fit minimised, and return it with the fitted point."""
    settings = fit._progress.settings
    fit.model._require_error(for_gradient=True)
    if settings.method == "equilibrium" or settings.window:
        raise DataError(
            "The fit was trained at equilibrium or online, so it did not minimise the ordinary loss of its trials. "
            "Fit again without method='equilibrium' or window=."
        )
    effects = integrated(fit.model._description, settings.fixed)
    if not (effects or 0 < (count := int(bound.packing.moving(settings.fixed).sum())) <= MOST_VALUES):
        raise DataError(
            f"The fit trained {count:,} values, and standard errors need from 1 to {MOST_VALUES:,}. Choose some with "
            "only=."
        )
    least_squares = not likelihood or _has_information(fit.model._description, bound.trials)
    if settings.shooting and not least_squares:
        raise DataError(
            "With shooting=, standard errors are available only for a sum of squares or for observations. Drop "
            "likelihood=, or declare the likelihood with net.observe."
        )
    choices = {"fixed": settings.fixed, "shooting": settings.shooting, "least_squares": least_squares}
    try:
        problem = problem_for(fit.model, bound, Options(threads=threads), **choices)  # type: ignore[arg-type]
    except NotSumOfSquares as reason:
        raise DataError(
            f"Standard errors need a sum of squares. {reason} For a negative log-likelihood, pass likelihood=True."
        ) from None
    if not (settings.shooting and isinstance(settings.optimizer, Search)):
        return problem, problem.begin(packed) if effects else packed
    point = saved_state(problem, settings.optimizer, fit._progress.search).point
    if not np.array_equal(problem.own(point), packed):
        raise DataError(
            "The fit's params are not those of its segments. Fit again without validation=, and do not edit the params."
        )
    return problem, point


def _has_information(network: Description, trials: Trials) -> bool:
    """Whether the loss has observations, and all its terms have an expected information."""
    try:
        return bool(network.observations and not (trials.end or trials.step_distance) and squares(network))
    except NotSumOfSquares:
        return False


def _readings_with_default_noise(fit: Fit, packed: np.ndarray, bound: Any, threads: int | None) -> dict[str, int]:
    """Count each noise's readings, if the fit is least squares: all its loss is observations with a fitted noise."""
    network = fit.model._description
    noise = FittedNoise(fit.model, bound, bound.packing.moving(fit._progress.settings.fixed))
    if bound.packing.has_priors or len(noise.places) != len(sp.Add.make_args(network.error)):
        return {}
    found = noise.residuals(packed, Options(threads=threads))
    return {network.stds[name]: len(residuals) for name, (residuals, *_) in found.items()}
