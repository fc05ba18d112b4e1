"""`uncertainty`: the standard errors, intervals and bands of a fit. See docs/guides/fitting.md."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import sympy as sp

from ...dsl import values
from ...dsl.callers import warn
from ...dsl.description import Description
from ...dsl.exceptions import DataError
from ...dsl.symbols import DataSymbol, ParameterSymbol, operand
from ...runtime.data.trials import Trials
from ...runtime.execution.executor import Options
from ...runtime.execution.packing import Params
from ...runtime.fitting.derived import sample_weights
from ...runtime.fitting.noise import FittedNoise
from ...runtime.fitting.problem import Problem
from ...runtime.fitting.residuals import count_residuals, log_weights
from ...runtime.fitting.sensitivities import of_quantity
from ...runtime.fitting.squares import NotSumOfSquares, penalties, squares
from ...runtime.training.fit import Fit
from ...runtime.training.optimizers import LBFGS, LevenbergMarquardt, Search
from ...runtime.training.searches import saved_state
from . import curvature, derived, sandwich
from .profiles import Profile, Profiler

if TYPE_CHECKING:
    import pandas as pd

MOST_VALUES = 2000
_CONVERGED = 0.1  # a fit has converged if it is within this many standard errors of the optimum
_UNBOUNDED = math.log(100)  # a larger standard error of a logarithm means that the value is not identified


class Band(NamedTuple):
    """A pointwise confidence or prediction band for a group's activations, as returned by `Uncertainty.band`.

    Attributes:
        t: The sample times, as in `Run.t`.
        estimate: The activations with the fitted parameters, of shape `(trials, samples, units)`.
        lower: The lower edge of the band, in the same shape.
        upper: The upper edge of the band, in the same shape.
    """

    t: np.ndarray
    estimate: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


def uncertainty(
    fit: Fit, *, likelihood: bool = False, trials: Trials | None = None, threads: int | None = None
) -> Uncertainty:
    """Estimate the uncertainty of the parameters that a fit trained.

    For a sum of squares, the covariance is s² (JᵀJ)⁻¹, with the noise variance s² estimated from the residuals. For
    observations it is the inverse of the expected information, and for another likelihood the inverse Hessian. If 50
    or more residuals are significantly autocorrelated, a sandwich estimate widens it. Each assumption that fails, such
    as convergence, gives a `DynamoldWarning`.
    docs/guides/fitting.md has an example.

    Args:
        fit: A `Fit` that trained at most 2,000 values, with any optimiser.
        likelihood: Whether an error of your own is a negative log-likelihood, and not a sum of squares. Observations
            and the likelihoods of `dm.errors` are recognised without it.
        trials: The trials that were fitted. They are needed only if the fit was saved without them.
        threads: The maximum number of threads. By default, every available core is used.

    Returns:
        An `Uncertainty`, with standard errors, correlations, profile intervals and confidence bands.

    Raises:
        DataError: If the error is not a sum of squares and `likelihood` is False, there are too few measurements or too
            many values, the trials are missing, or the fit was trained online or at equilibrium.
        DeclarationError: If the loss is not deterministic or its gradient is not exact, as with noise or `dm.frozen`.
        DivergenceError: If the loss or its curvature is not finite at the fitted parameters.
    """
    found = Uncertainty(fit, likelihood, trials, threads)
    for note in found.notes:
        warn(note)
    return found


class Uncertainty:
    """The uncertainty of a fit, as returned by `dm.analysis.uncertainty`. Its constructor is private.

    It prints as a table with one row for each trained value, under a name such as "k", "w[0,1]" or "ka[Ann]".

    Attributes:
        errors: The standard errors by parameter name, each in the parameter's shape and units. An error is infinite if
            the data do not determine the value, and NaN if the estimate is on a bound.
        unidentifiable: The names of the parameters with a value that the data do not determine, or whose logarithm has
            a standard error above log 100.
        notes: A message for each assumption that fails.
        variance: The estimate s² of the variance of a weighted residual. It is 1 for a likelihood. If all observations
            have the default noise, it is n / (n − p), the factor by which that noise's square is too small.
        degrees_of_freedom: The number of residuals, less the number of values that they determine. It is infinite for a
            likelihood, unless all observations have the default noise.
        autocorrelation: The correlation of neighbouring residuals, if a sandwich estimate has widened the errors,
            intervals and bands for it. Otherwise None.
    """

    def __init__(self, fit: Fit, likelihood: bool, trials: Trials | None, threads: int | None) -> None:
        if not isinstance(fit, Fit):
            raise DataError(f"The fit is {values.shown(fit)}. Pass what dm.train returns.")
        if (trials := fit.trials if trials is None else trials) is None:
            raise DataError("The fit was saved without its trials. Pass them as trials=.")
        self._fit, self._trials, self._threads = fit, trials, threads
        network = fit.model._description
        self._likelihood = likelihood = values.flag(likelihood, "likelihood") or bool(network.likelihoods)
        packed, bound = fit.model._load(fit.params, trials, scoring=True)
        self._problem, self._point = problem, point = _fitted_problem(fit, packed, bound, likelihood, threads)
        self._packing, count = bound.packing, len(problem.free)
        self._network, self._bound, self._packed = network, bound, packed
        entries = bound.packing.entries()
        self._entries = {entries[place].label: entries[place] for place in problem.free.tolist()}
        (slopes,) = (expected := problem.expected()).slopes([point])
        if not slopes.finite:
            raise problem.failure(point)
        self._loss = slopes.loss - problem.excess(point)
        self._values, self._units = packed[problem.free].astype(float), problem.units(point)[:count]
        self._inside = inside = (self._values > problem.lower[:count]) & (self._values < problem.upper[:count])

        self.variance, self.degrees_of_freedom = 1.0, math.inf
        if problem.residuals:
            self._inverse = curvature.resolved(expected, point, curvature.of_squares(problem, slopes, inside))
        else:
            self._inverse = curvature.of_likelihood(problem, point, inside)
        self._readings = _readings_with_default_noise(fit, packed, bound, threads)
        if self._readings:
            self.degrees_of_freedom = self._left_over(self._readings, count - len(network.stds))
            self.variance = self._readings / self.degrees_of_freedom
        elif not likelihood:
            measured = [not penalty for penalty in penalties(squares(network)[0])]
            self.degrees_of_freedom = self._left_over(count_residuals(fit.model, bound, packed, measured), count)
            self.variance = 2 * self._loss / self.degrees_of_freedom
        self._textbook = self._inverse
        self._inverse, self.autocorrelation = sandwich.widened(expected, point, self._textbook, self.variance)
        self._step_errors = np.where(inside, self._deviation(np.eye(count)), np.nan)
        self._errors = self._step_errors * self._units

        names = dict.fromkeys(entry.parameter for entry in self._entries.values())
        self.errors: Params = {name: self._shaped(name, self._errors) for name in names}
        self._unidentified = self._step_errors > np.where(problem.logarithmic[:count], _UNBOUNDED, np.finfo(float).max)
        unidentified = {
            entry.parameter for entry, free in zip(self._entries.values(), self._unidentified, strict=True) if free
        }
        self.unidentifiable = tuple(name for name in names if name in unidentified)
        # At a kink the gradient is not 0 even at the minimum, so the search's own curvature judges the distance to it.
        search = (
            self._textbook if expected is problem else curvature.of_squares(problem, problem.slopes([point])[0], inside)
        )
        self.notes = tuple(self._failed_assumptions(slopes.gradient[:count], search))

    @property
    def covariance(self) -> pd.DataFrame:
        """The covariance of the estimates in their own units, as a DataFrame. NaN for a value with no finite error."""
        import pandas as pd

        units = np.where(np.isfinite(self._errors), self._units, np.nan)
        matrix = self.variance * self._inverse.matrix * np.outer(units, units)
        return pd.DataFrame(matrix, list(self._entries), list(self._entries))

    @property
    def correlations(self) -> pd.DataFrame:
        """The correlations between the estimates, as a DataFrame laid out like `covariance`."""
        return self.covariance / np.outer(self._errors, self._errors)

    @property
    def aic(self) -> float:
        """Akaike's criterion, 2k − 2 log L, for k trained values. The lower of two fits to the same data is preferred.

        A sum of squares counts as normal noise, whose variance is one more value.
        """
        surprise, fitted = self._surprise
        return 2 * surprise + 2 * fitted

    @property
    def bic(self) -> float:
        """The Bayesian information criterion, k log n − 2 log L, for n readings. It is otherwise like `aic`."""
        surprise, fitted = self._surprise
        return 2 * surprise + fitted * math.log(self._count_readings())

    def interval(self, name: str | sp.Expr, level: float = 0.95) -> tuple[Any, Any]:
        """Compute a profile confidence interval, by holding a value away from its estimate and refitting the others.

        For an expression the interval is by the delta method, on the logarithm if it is a product of powers of
        parameters with `scale="log"`.

        Args:
            name: A parameter or its name, the name of one row of the table, such as "w[0,1]", or an expression of
                parameters, such as `beta / gamma`.
            level: The confidence level, between 0 and 1.

        Returns:
            The pair `(lower, upper)`: numbers for one value, or arrays in the shape of the parameter. An end that the
            data do not limit is the parameter's bound, which may be 0 or infinite. An end that could not be found is
            NaN, with a warning.

        Raises:
            DataError: If there is no such name, the expression reads more than parameters, or `level` is not between 0
                and 1.
        """
        if isinstance(name := operand(name), ParameterSymbol) and name.name in self.errors:
            name = name.name
        if isinstance(name, sp.Expr):
            return self._delta_interval(name, level)
        if values.one_of(name, self._entries | self.errors, "The name") in self._entries:
            return self._profile(name, level, 2).interval
        ends = np.zeros((2, len(self._entries)))
        for at, (label, entry) in enumerate(self._entries.items()):
            if entry.parameter == name:
                ends[:, at] = self._profile(label, level, 2).interval
        return self._shaped(name, ends[0]), self._shaped(name, ends[1])

    def profile(self, name: str, level: float = 0.95) -> Profile:
        """Compute the profile likelihood of one value, which `plots.profile` draws.

        Args:
            name: The name of one row of the table, such as "k" or "w[0,1]".
            level: The confidence level of the profile's interval, between 0 and 1.

        Returns:
            A `Profile`.

        Raises:
            DataError: If there is no such row, or `level` is not between 0 and 1.
        """
        return self._profile(values.one_of(name, self._entries, "The name"), level, 8)

    def band(self, group: str, trials: Trials | None = None, level: float = 0.95, *, prediction: bool = False) -> Band:
        """Compute a pointwise confidence band for a group's activations, to first order in the parameters.

        Args:
            group: The name of a state variable, a layer, an output or an observed quantity.
            trials: The `Trials` to run, such as a finer grid of times. The default is the fitted trials.
            level: The confidence level, between 0 and 1.
            prediction: If True, the band is for a new measurement of an observed quantity, and so includes its noise.

        Returns:
            A `Band`.

        Raises:
            DataError: If there is no such group, the trials do not match the model, `level` is not between 0 and 1, or
                `prediction` is asked of a category or of a quantity that is not observed.
            DivergenceError: If the run or its sensitivities are not finite.
        """
        fit, critical, trials = self._fit, self._critical(level), self._trials if trials is None else trials
        noise = derived.observed(self._network, group) if values.flag(prediction, "prediction") else None
        run = fit.model.simulate(fit.params, trials, threads=self._threads)
        centre = run[group]
        slopes, places = of_quantity(fit.model, fit.params, trials, group, Options(threads=self._threads))
        entries = np.broadcast_to(self._entry_of[places], (len(centre), places.shape[1]))
        reach = np.empty(centre.shape)
        for trial, own in enumerate(entries):
            by_step = slopes[trial, : centre.shape[1]][..., own >= 0] * self._units[own[own >= 0]]
            reach[trial] = critical * self._deviation(by_step, own[own >= 0])
        if noise is None:
            return Band(run.t, centre, centre - reach, centre + reach)
        given, normal = derived.arguments(fit, trials, group, noise, centre), critical * math.sqrt(self.variance)
        return Band(run.t, centre, *derived.predicted(noise, given, centre, reach, level, normal))

    def to_frame(self, level: float | None = None) -> pd.DataFrame:
        """Make a table of the estimates.

        Args:
            level: If given, also compute each value's profile interval at this confidence level.

        Returns:
            A DataFrame with a row for each trained value. Its columns are `estimate`, `error`, with a `level` also
            `lower` and `upper`, and `remark`, which is "on a bound", "not identified" or empty.

        Raises:
            DataError: If `level` is not between 0 and 1.
        """
        import pandas as pd

        table = pd.DataFrame({"estimate": self._values, "error": self._errors}, list(self._entries))
        if level is not None:
            table[["lower", "upper"]] = [self.interval(name, level) for name in self._entries]
        return table.assign(remark=np.select([~self._inside, self._unidentified], ["on a bound", "not identified"], ""))

    def __reduce__(self) -> tuple[Any, ...]:
        return Uncertainty, (self._fit, self._likelihood, self._trials, self._threads)

    def __repr__(self) -> str:
        table = self.to_frame().rename(columns={"remark": ""}).to_string(float_format="{:.5g}".format)
        basis = (
            "the likelihood"
            if math.isinf(self.degrees_of_freedom)
            else f"least squares, with {self.degrees_of_freedom} degrees of freedom"
        )
        lines = [f"Standard errors from {basis}", *map(str.rstrip, table.splitlines())]
        if self.autocorrelation is not None:
            lines.append(
                f"The residuals are autocorrelated ({self.autocorrelation:.2f} between neighbours), so a sandwich "
                "estimate has widened the errors, intervals and bands."
            )
        return "\n".join([*lines, *self.notes])

    @cached_property
    def _entry_of(self) -> np.ndarray:
        """For each packed value, its row of the table, or −1."""
        entries = np.full(self._packing.size, -1)
        entries[self._problem.free] = np.arange(len(self._entries))
        return entries

    @cached_property
    def _surprise(self) -> tuple[float, int]:
        """The negative log-likelihood at the estimates, and the number of values that were fitted for it."""
        fit, integrate, fitted = self._fit, self._network.integrate, len(self._entries)
        if not self._likelihood:
            count, measured = self._count_readings(), [not own for own in penalties(squares(self._network)[0])]
            variance = max(self.variance * self.degrees_of_freedom / count, np.finfo(float).tiny)
            weights = log_weights(fit.model, self._bound, self._packed, measured)
            return count * (math.log(2 * math.pi * variance) + 1) / 2 - weights, fitted + 1
        if integrate != "sum":
            raise DataError(
                f"With integrate={integrate!r} the loss is not a log-likelihood, which AIC and BIC need. Set "
                "net.integrate = 'sum' and fit again."
            )
        return self._loss, fitted

    def _count_readings(self) -> int:
        """Count the readings. A likelihood of the user's own has as many as the fullest data that it reads."""
        network, trials = self._network, self._trials
        if not self._likelihood:
            return int(self.degrees_of_freedom) + len(self._entries) - self._inverse.flat.shape[1]
        within = (np.arange(trials.samples) < trials.lengths[:, None])[..., None]

        def count(expr: sp.Expr, by_sample: bool = False) -> int:
            present = (~np.isnan(trials.data[data.name]) & within for data in expr.atoms(DataSymbol))
            return max((int((x.all(axis=2) if by_sample else x).sum()) for x in present), default=int(within.sum()))

        return sum(count(term.observed, term.kind == "OneHot") for term in network.likelihoods) or count(network.error)

    def _delta_interval(self, expr: sp.Expr, level: float) -> tuple[Any, Any]:
        critical, (centre, partials) = self._critical(level), derived.linearised(expr, self._fit.params)
        slopes = np.zeros((centre.size, len(self._entries) + 1))  # the last column takes what was not trained
        for name, partial in partials.items():
            slopes[np.arange(centre.size), self._entry_of[self._packing.places[name]].ravel()] += partial.ravel()
        reach = critical * self._deviation(slopes[:, :-1] * self._units)
        reach = np.where(slopes[:, :-1][:, ~self._inside].any(axis=1), np.nan, reach).reshape(centre.shape)
        if derived.is_log_linear(expr, self._network):
            with np.errstate(over="ignore"):
                lower, upper = centre * np.exp(-reach / centre), centre * np.exp(reach / centre)
        else:
            lower, upper = centre - reach, centre + reach
        return (lower, upper) if centre.shape else (float(lower), float(upper))

    def _left_over(self, readings: int, fitted: int) -> int:
        """Return the degrees of freedom that remain to estimate the noise."""
        if (left := readings - fitted + self._inverse.flat.shape[1]) < 1:
            raise DataError(
                f"{readings} measurements leave no degrees of freedom to estimate the noise, once {fitted} values are "
                "fitted. Fit fewer values, or give a known noise, as in net.observe(name, dm.Normal(mean, std))."
            )
        return left

    def _statistic(self, rise: float) -> float:
        """Convert a rise of the loss to the statistic whose root has Student's distribution, or the normal one."""
        if self._readings:  # the loss is n/2 · log RSS, and this is the F statistic of least squares
            return self.degrees_of_freedom * math.expm1(min(2 * rise / self._readings, 500))
        return 2 * rise / max(self.variance, np.finfo(float).tiny)

    def _deviation(self, slopes: np.ndarray, entries: Any = slice(None)) -> np.ndarray:
        spread = self._inverse.spread(slopes, entries)
        return np.sqrt(spread * np.where(np.isinf(spread), 1, self.variance))

    def _shaped(self, name: str, by_entry: np.ndarray) -> np.ndarray:
        packed = np.zeros(self._packing.size)
        packed[self._problem.free] = by_entry
        return self._packing.unpack(packed)[name]

    def _critical(self, level: float) -> float:
        from scipy import stats

        return float(stats.t.isf((1 - values.number(level, "level", above=0, below=1)) / 2, self.degrees_of_freedom))

    @cached_property
    def _profiler(self) -> Profiler:
        method = LevenbergMarquardt(tolerance=1e-10) if self._problem.residuals else LBFGS()
        loose = np.flatnonzero(self._problem.logarithmic[: len(self._inside)] & (self._unidentified | ~self._inside))
        return Profiler(self._problem, method, self._point, self._statistic, loose)

    def _profile(self, name: str, level: float, points: int) -> Profile:
        at, critical = list(self._entries).index(name), self._critical(level)
        wide, plain = (float(np.linalg.norm(inverse.root[at])) for inverse in (self._inverse, self._textbook))
        widening = wide / plain if plain else 1.0
        return self._profiler.profile(at, name, self._step_errors[at] / widening, critical * widening, level, points)

    def _escaping(self, uphill: np.ndarray) -> list[str]:
        """The unidentified log-scale values that a Newton step, which is −`uphill`, takes further from their `init`."""
        count, problem = len(uphill), self._problem
        outward = uphill * problem.step_to(self._point, problem.sizes)[:count] > 0
        escaping = problem.logarithmic[:count] & self._unidentified & outward
        return [name for name, escapes in zip(self._entries, escaping, strict=True) if escapes]

    def _failed_assumptions(self, gradient: np.ndarray, search: curvature.Inverse) -> Iterator[str]:
        fit, network, trials = self._fit, self._fit.model._description, self._trials
        step = search.root @ (gradient @ search.root)
        # With exact data the standard errors are only rounding, so the step must also exceed rounding.
        far = step @ gradient > _CONVERGED**2 * self.variance and abs(step).max() > np.finfo(fit.model.dtype).eps ** 0.5
        off_minimum = (fit.status != "converged") if self._problem.segments else (far or self._inverse.saddle)
        best = fit.epochs if fit._chosen_epoch is None else fit._chosen_epoch
        if off_minimum and best < fit.epochs and fit.status != "met":
            yield (
                f"The estimates are those of epoch {best:,}, which had the lowest held-out loss. They are not at a "
                "minimum of the training loss, which these standard errors assume. Fit again without validation=."
            )
        elif off_minimum and fit.status == "converged" and (escaping := self._escaping(step)):
            yield (
                f"These estimates have run toward 0 or infinity: {values.shown(escaping)}. The loss has no minimum at "
                "a finite logarithm, so the standard errors are only a rough guide. Use .interval."
            )
        elif off_minimum:
            yield (
                "The fit has not converged to a minimum, which these standard errors assume. Continue from "
                f"fit.params with dm.{'LevenbergMarquardt' if self._problem.residuals else 'LBFGS'}()."
            )
        if held := [name for name, inside in zip(self._entries, self._inside, strict=True) if not inside]:
            yield (
                f"These estimates are on a bound: {values.shown(held)}. They have no standard error, and the other "
                "standard errors treat them as known. Use .interval, or widen the bounds."
            )
        if self._likelihood:
            if network.integrate != "sum":
                yield (
                    f"With integrate={network.integrate!r} the loss is a mean, and a log-likelihood is a sum, so the "
                    "errors are too large. Set net.integrate = 'sum' and fit again."
                )
            return
        if any(penalties(squares(network)[0])):
            yield (
                "The error has a penalty, which is a square that reads no data. It biases the estimates, and the "
                "standard errors count it as a measurement. Fit without it for standard errors that rest on the data "
                "alone."
            )
        weights = sample_weights(network.integrate, trials)
        if np.ptp(weights[weights > 0]) > 1e-6 * weights.max():
            yield (
                f"With integrate={network.integrate!r}, these samples are weighted unequally by their times or their "
                "trials' lengths, as if some were more precise. Set net.integrate = 'sum' and fit again."
            )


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
    if not 0 < (count := int(bound.packing.moving(settings.fixed).sum())) <= MOST_VALUES:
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
        problem = Problem(fit.model, bound, Options(threads=threads), **choices)  # type: ignore[arg-type]
    except NotSumOfSquares as reason:
        raise DataError(
            f"Standard errors need a sum of squares. {reason} For a negative log-likelihood, pass likelihood=True."
        ) from None
    if not (settings.shooting and isinstance(settings.optimizer, Search)):
        return problem, packed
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


def _readings_with_default_noise(fit: Fit, packed: np.ndarray, bound: Any, threads: int | None) -> int:
    """Count the readings if the fit is one of least squares: all its loss is observations whose noise it estimated."""
    network = fit.model._description
    noise = FittedNoise(fit.model, bound, bound.packing.moving(fit._progress.settings.fixed))
    if len(noise.places) != len(sp.Add.make_args(network.error)):
        return 0
    return sum(len(residuals) for residuals, *_ in noise.residuals(packed, Options(threads=threads)).values())
