"""Confidence bands around a fitted run, and the range of a new measurement."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from ...dsl import values
from ...dsl.description import Description
from ...dsl.exceptions import DataError
from ...dsl.measurements import continuous, discrete
from ...dsl.measurements.density import Distribution
from ...dsl.symbols import ParameterSymbol
from ...runtime.data.trials import Trials
from ...runtime.execution.executor import Options
from ...runtime.fitting.derived import derived_model, free_name
from ...runtime.fitting.sensitivities import of_quantity
from ...runtime.model import Network
from ...runtime.training.fit import Fit
from .optimum import Optimum

Edges = tuple[np.ndarray, np.ndarray]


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


def band(at: Optimum, name: str, trials: Trials, level: float, prediction: bool) -> Band:
    fit, critical = at.fit, at.critical(level)
    noise = _observed(at.network, name) if prediction else None
    run = fit.model.simulate(fit.params, trials, threads=at.threads)
    centre = run[name]
    slopes, places = of_quantity(fit.model, fit.params, trials, name, Options(threads=at.threads))
    entries = np.broadcast_to(at.entry_of[places], (len(centre), places.shape[1]))
    reach = np.empty(centre.shape)
    for trial, own in enumerate(entries):
        by_step = slopes[trial, : centre.shape[1]][..., own >= 0] * at.units[own[own >= 0]]
        if at.subjects:
            by_steps = by_step @ np.eye(len(at.entries))[own[own >= 0]]
            reach[trial] = critical * at.subjects.deviation(by_steps, slopes[trial, : centre.shape[1]], places[trial])
        else:
            reach[trial] = critical * at.deviation(by_step, own[own >= 0])
    if noise is None:
        return Band(run.t, centre, centre - reach, centre + reach)
    given, normal = _arguments(fit, trials, name, noise, centre), critical * math.sqrt(at.variance)
    return Band(run.t, centre, *_predicted(noise, given, centre, reach, level, normal))


def _observed(network: Description, name: str) -> Distribution:
    if name not in network.observations or isinstance(network.observations[name], discrete.Categorical):
        raise DataError(
            f"A prediction band needs a number whose noise is declared, and {values.shown(name)} is not one. Declare "
            "it with net.observe, or drop prediction=."
        )
    return network.observations[name]


def _arguments(fit: Fit, trials: Trials, name: str, own: Distribution, centre: np.ndarray) -> list[Any]:
    """Evaluate a distribution's arguments along a run, whose `run[name]` is `centre`."""

    def declare(net: Network, argument: sp.Expr) -> str:
        net._unmeasured()
        net.output(output := free_name(net, "argument"), argument)
        return output

    def value(argument: sp.Expr) -> Any:
        if argument == own._prediction():
            return centre
        if sp.exp(argument) == own._prediction():
            return np.log(centre)
        if argument.is_number:
            return float(argument)
        if isinstance(argument, ParameterSymbol) and fit.params[argument.name].size == 1:
            return fit.params[argument.name].item()
        model, output = derived_model(fit.model, ("argument", argument), lambda net: declare(net, argument))
        read = {key: x for key, x in trials.data.items() if key != name}
        return model.simulate(fit.params, trials.replace(data=read, count=trials.count), record=[output])[output]

    return list(map(value, own._arguments))


def _predicted(
    own: Distribution, given: list[Any], centre: np.ndarray, reach: np.ndarray, level: float, normal: float
) -> Edges:
    """Add the noise's reach on each side to that of the estimate, in quadrature. That is exact for normal noise.

    `normal` is how many fitted standard deviations normal noise reaches.
    """
    from scipy import stats

    if isinstance(own, continuous.Normal):
        return centre - (both := np.hypot(reach, normal * given[1])), centre + both
    if isinstance(own, continuous.LogNormal):
        factor = np.exp(np.hypot(reach / centre, normal * given[1]))
        return centre / factor, centre * factor
    first, last = given[0], given[-1]
    if isinstance(own, continuous.Laplace):
        low, high = (centre + sign * last * math.log(1 - level) for sign in (1, -1))
    elif isinstance(own, continuous.LogLaplace):
        low, high = (centre * (1 - level) ** (sign * last) for sign in (1, -1))
    elif isinstance(own, continuous.Cauchy):
        low, high = stats.cauchy.interval(level, first, last)
    elif isinstance(own, continuous.Gamma):
        low, high = stats.gamma.interval(level, first, scale=1 / last)
    elif isinstance(own, continuous.Rayleigh):
        low, high = stats.rayleigh.interval(level, scale=first)
    elif isinstance(own, continuous.Uniform):
        low, high = stats.uniform.interval(level, first, last - first)
    elif isinstance(own, continuous.LogUniform):
        low, high = stats.loguniform.interval(level, first, last)
    elif isinstance(own, discrete.Poisson):
        low, high = stats.poisson.interval(level, abs(first))
    else:
        low, high = stats.nbinom.interval(level, last, last / (last + abs(first)))
    low, high = centre - np.hypot(centre - low, reach), centre + np.hypot(high - centre, reach)
    if isinstance(own, discrete.Poisson | discrete.NegativeBinomial):
        return np.maximum(low, 0).round(), high.round()
    return low, high
