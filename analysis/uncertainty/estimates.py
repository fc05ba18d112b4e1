"""`uncertainty`: the standard errors, intervals and bands of a fit. See docs/guides/fitting.md."""

from __future__ import annotations

import math
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import sympy as sp

from ...dsl import values
from ...dsl.callers import warn
from ...dsl.exceptions import DataError
from ...dsl.symbols import ParameterSymbol, operand
from ...runtime.data.trials import Trials
from ...runtime.execution.packing import Params
from ...runtime.training.fit import Fit
from ...runtime.training.optimizers import LBFGS, LevenbergMarquardt
from .assumptions import failed_assumptions
from .bands import Band, band
from .expressions import around, delta_interval
from .optimum import Optimum
from .profiles import Profile, Profiler

if TYPE_CHECKING:
    import pandas as pd


def uncertainty(
    fit: Fit, *, likelihood: bool = False, trials: Trials | None = None, threads: int | None = None
) -> Uncertainty:
    """Estimate the uncertainty of the parameters that a fit trained.

    For a sum of squares, the covariance is s² (JᵀJ)⁻¹, with the noise variance s² estimated from the residuals. For
    observations it is the inverse of the expected information, and for another likelihood the inverse Hessian. With
    random effects it is the inverse Hessian of the marginal likelihood. Priors add their curvature. If 50 or more
    residuals are significantly autocorrelated, a sandwich estimate widens it. Each assumption that fails, such as
    convergence, gives a `DynamoldWarning`. docs/guides/fitting.md has an example.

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
            the data do not determine the value, and NaN if the estimate is on a bound. Those of random effects are
            here too, but not in the table.
        unidentifiable: The names of the parameters with a value that the data do not determine, or whose logarithm has
            a standard error above log 100.
        shrinkage: For each random effect, 1 less the standard deviation of the subjects' modes over the population's.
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
        self._at = at = Optimum(fit, trials, values.flag(likelihood, "likelihood"), threads)
        self.variance, self.degrees_of_freedom, self.autocorrelation = at.variance, at.freedom, at.autocorrelation
        names = dict.fromkeys(entry.parameter for entry in at.entries.values())
        self.errors: Params = {name: at.shaped(name, at.errors) for name in names}
        self.errors |= at.subjects.errors if at.subjects else {}
        self.shrinkage: Params = at.subjects.shrinkage if at.subjects else {}
        self.unidentifiable = tuple(dict.fromkeys(at.entries[row].parameter for row in at.named(at.unidentified)))
        self.notes = tuple(failed_assumptions(at))

    @property
    def covariance(self) -> pd.DataFrame:
        """The covariance of the estimates in their own units, as a DataFrame. NaN for a value with no finite error."""
        import pandas as pd

        units = np.where(np.isfinite(self._at.errors), self._at.units, np.nan)
        matrix = self.variance * self._at.inverse.matrix * np.outer(units, units)
        return pd.DataFrame(matrix, list(self._at.entries), list(self._at.entries))

    @property
    def correlations(self) -> pd.DataFrame:
        """The correlations between the estimates, as a DataFrame laid out like `covariance`."""
        return self.covariance / np.outer(self._at.errors, self._at.errors)

    @property
    def aic(self) -> float:
        """Akaike's criterion, 2k − 2 log L, for k trained values. The lower of two fits to the same data is preferred.

        A sum of squares counts as normal noise, whose variance is one more value.
        """
        surprise, fitted = self._at.surprise
        return 2 * surprise + 2 * fitted

    @property
    def bic(self) -> float:
        """The Bayesian information criterion, k log n − 2 log L, for n readings. It is otherwise like `aic`."""
        surprise, fitted = self._at.surprise
        return 2 * surprise + fitted * math.log(self._at.readings)

    def interval(self, name: str | sp.Expr, level: float = 0.95) -> tuple[Any, Any]:
        """Compute a profile confidence interval, by holding a value away from its estimate and refitting the others.

        For an expression the interval is by the delta method, on the logarithm if it is a product of powers of
        parameters with `scale="log"`. For the default noise of an observation, it is the χ² interval of least squares.
        For a random effect, it is from the standard errors.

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
            return delta_interval(self._at, name, level)
        if self._at.subjects and isinstance(name, str) and name in self.shrinkage:
            logarithmic = self._at.subjects.logarithmic[name]
            return around(self._at.fit.params[name], self._at.critical(level) * self.errors[name], logarithmic)
        if values.one_of(name, self._at.entries | self.errors, "The name") in self._at.entries:
            return self._at.noise_interval(name, level) or self._profile(name, level, 2).interval
        ends = np.zeros((2, len(self._at.entries)))
        for at, (label, entry) in enumerate(self._at.entries.items()):
            if entry.parameter == name:
                ends[:, at] = self._profile(label, level, 2).interval
        return self._at.shaped(name, ends[0]), self._at.shaped(name, ends[1])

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
        return self._profile(values.one_of(name, self._at.entries, "The name"), level, 8)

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
        trials = self._at.trials if trials is None else trials
        return band(self._at, group, trials, level, values.flag(prediction, "prediction"))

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

        table = pd.DataFrame({"estimate": self._at.values, "error": self._at.errors}, list(self._at.entries))
        if level is not None:
            table[["lower", "upper"]] = [self.interval(name, level) for name in self._at.entries]
        return table.assign(remark=self._remarks())

    def _remarks(self) -> np.ndarray:
        return np.select([~self._at.inside, self._at.unidentified], ["on a bound", "not identified"], "")

    def _rows(self) -> list[str]:
        """The table as text. Through pandas, that would take longer than a small fit."""
        names, numbers = ["", *self._at.entries], {"estimate": self._at.values, "error": self._at.errors}
        columns = [np.strings.ljust(names, max(map(len, names)))]
        for title, own in numbers.items():
            cells = [f" {title}", *(f"{x:.5g}".replace("nan", "NaN") for x in own)]
            columns.append(np.strings.rjust(cells, max(map(len, cells))))
        remarks = [f" {remark}" for remark in ("", *self._remarks())]
        return [" ".join(row).rstrip() for row in zip(*columns, remarks, strict=True)]

    def __reduce__(self) -> tuple[Any, ...]:
        return Uncertainty, (self._at.fit, self._at.likelihood, self._at.trials, self._at.threads)

    def __repr__(self) -> str:
        priors = " and the priors" * bool(self._at.problem.priors.terms)
        basis = (
            f"the {'marginal ' * bool(self.shrinkage)}likelihood{priors}"
            if math.isinf(self.degrees_of_freedom)
            else f"least squares, with {self.degrees_of_freedom} degrees of freedom"
        )
        lines = [f"Standard errors from {basis}", *self._rows() * bool(self._at.entries)]
        if shown := [
            f"{name}{list(index) or ''} {x:z.0%}"
            for name, own in self.shrinkage.items()
            for index, x in np.ndenumerate(own)
            if np.isfinite(x)
        ]:
            lines.append(f"Shrinkage: {', '.join(shown)}")
        if self.autocorrelation is not None:
            lines.append(
                f"The residuals are autocorrelated ({self.autocorrelation:.2f} between neighbours), so a sandwich "
                "estimate has widened the errors, intervals and bands."
            )
        return "\n".join([*lines, *self.notes])

    @cached_property
    def _profiler(self) -> Profiler:
        at = self._at
        method = LevenbergMarquardt(tolerance=1e-10) if at.problem.residuals else LBFGS()
        loose = np.flatnonzero(at.logarithmic & (at.unidentified | ~at.inside))
        return Profiler(at.problem, method, at.point, at.statistic, loose)

    def _profile(self, name: str, level: float, points: int) -> Profile:
        at = self._at
        row, critical = list(at.entries).index(name), at.critical(level)
        wide, plain = (float(np.linalg.norm(inverse.root[row])) for inverse in (at.inverse, at.textbook))
        widening = wide / plain if plain else 1.0
        return self._profiler.profile(row, name, at.step_errors[row] / widening, critical * widening, level, points)
