"""What follows from the estimates: expressions of them, and the range of a new measurement."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import sympy as sp

from ...dsl import values
from ...dsl.description import Description
from ...dsl.exceptions import DataError
from ...dsl.measurements import distributions as family
from ...dsl.symbols import Named, ParameterSymbol
from ...runtime.data.trials import Trials
from ...runtime.fitting.derived import derived_model, free_name
from ...runtime.model import Network
from ...runtime.training.fit import Fit

Edges = tuple[np.ndarray, np.ndarray]


def linearised(expr: sp.Expr, params: Mapping[str, np.ndarray]) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Evaluate an expression of parameters and its derivative with respect to each, entry by entry."""
    expr = expr.replace(lambda node: isinstance(node, Named), lambda node: node.args[1])
    symbols = sorted(expr.free_symbols, key=str)
    if others := [str(x) for x in symbols if not (isinstance(x, ParameterSymbol) and x.name in params)]:
        raise DataError(
            f"The expression reads {values.listed(others)}, and an interval needs one of the fit's parameters alone. "
            "For a quantity that changes in time, declare it with net.output and use .band."
        )
    if len(shapes := {params[x.name].shape for x in symbols if params[x.name].size > 1}) > 1:
        raise DataError(f"The expression has parameters of the shapes {sorted(shapes)}. Use one shape, and scalars.")
    shape, formulas = next(iter(shapes), ()), [expr, *map(expr.diff, symbols)]
    found = np.zeros((len(formulas), *shape))
    for index in np.ndindex(shape):
        at = {x: sp.Float(params[x.name][index] if params[x.name].size > 1 else params[x.name].item()) for x in symbols}
        try:
            found[(slice(None), *index)] = [float(formula.xreplace(at)) for formula in formulas]
        except TypeError:
            raise DataError(f"{values.shown(expr)} has no real value and slope at the estimates.") from None
    return found[0], {x.name: slope for x, slope in zip(symbols, found[1:], strict=True)}


def is_log_linear(expr: sp.Expr, network: Description) -> bool:
    """Whether it is a product of powers of log-scale parameters, so that its logarithm is linear in theirs."""
    powers = [factor.as_base_exp() for factor in sp.Mul.make_args(expr) if not factor.is_number]
    return all(
        isinstance(base, ParameterSymbol) and network.parameters[base.name].scale == "log" and power.is_number
        for base, power in powers
    )


def observed(network: Description, name: str) -> family.Distribution:
    if name not in network.observations or isinstance(network.observations[name], family.Categorical):
        raise DataError(
            f"A prediction band needs a number whose noise is declared, and {values.shown(name)} is not one. Declare "
            "it with net.observe, or drop prediction=."
        )
    return network.observations[name]


def arguments(fit: Fit, trials: Trials, name: str, own: family.Distribution, centre: np.ndarray) -> list[Any]:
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


def predicted(
    own: family.Distribution, given: list[Any], centre: np.ndarray, reach: np.ndarray, level: float, normal: float
) -> Edges:
    """Add the noise's reach on each side to that of the estimate, in quadrature. That is exact for normal noise.

    `normal` is how many fitted standard deviations normal noise reaches.
    """
    from scipy import stats

    if isinstance(own, family.Normal):
        return centre - (both := np.hypot(reach, normal * given[1])), centre + both
    if isinstance(own, family.LogNormal):
        factor = np.exp(np.hypot(reach / centre, normal * given[1]))
        return centre / factor, centre * factor
    first, last = given[0], given[-1]
    if isinstance(own, family.Laplace):
        low, high = (centre + sign * last * math.log(1 - level) for sign in (1, -1))
    elif isinstance(own, family.Uniform):
        low, high = stats.uniform.interval(level, first, last - first)
    elif isinstance(own, family.LogUniform):
        low, high = stats.loguniform.interval(level, first, last)
    elif isinstance(own, family.Poisson):
        low, high = stats.poisson.interval(level, abs(first))
    else:
        low, high = stats.nbinom.interval(level, last, last / (last + abs(first)))
    low, high = centre - np.hypot(centre - low, reach), centre + np.hypot(high - centre, reach)
    if isinstance(own, family.Poisson | family.NegativeBinomial):
        return np.maximum(low, 0).round(), high.round()
    return low, high
