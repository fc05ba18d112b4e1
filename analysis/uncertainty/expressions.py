"""Intervals for expressions of the estimates, by the delta method."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import sympy as sp

from ...dsl import values
from ...dsl.description import Description
from ...dsl.exceptions import DataError
from ...dsl.measurements.priors import plain
from ...dsl.symbols import ParameterSymbol
from .optimum import Optimum


def delta_interval(at: Optimum, expr: sp.Expr, level: float) -> tuple[Any, Any]:
    critical, (centre, partials) = at.critical(level), _linearised(expr, at.fit.params)
    if effects := [name for name in partials if at.subjects and name in at.subjects.errors]:
        raise DataError(f"The expression reads the random effect {effects[0]!r}. Make it an output, and use .band.")
    slopes = np.zeros((centre.size, len(at.entries) + 1))  # the last column takes what was not trained
    for name, partial in partials.items():
        slopes[np.arange(centre.size), at.entry_of[at.packing.places[name]].ravel()] += partial.ravel()
    reach = critical * at.deviation(slopes[:, :-1] * at.units)
    reach = np.where(slopes[:, :-1][:, ~at.inside].any(axis=1), np.nan, reach).reshape(centre.shape)
    lower, upper = around(centre, reach, _is_log_linear(expr, at.network))
    return (lower, upper) if centre.shape else (float(lower), float(upper))


def around(centre: np.ndarray, reach: np.ndarray, logarithmic: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the ends of `centre ± reach`, which is taken on the logarithm where that is `logarithmic`."""
    with np.errstate(all="ignore"):
        lower, upper = (np.where(logarithmic, centre * np.exp(x / centre), centre + x) for x in (-reach, reach))
    return lower, upper


def _linearised(expr: sp.Expr, params: Mapping[str, np.ndarray]) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Evaluate an expression of parameters and its derivative with respect to each, entry by entry."""
    expr = plain(expr)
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


def _is_log_linear(expr: sp.Expr, network: Description) -> bool:
    """Whether it is a product of powers of log-scale parameters, so that its logarithm is linear in theirs."""
    powers = [factor.as_base_exp() for factor in sp.Mul.make_args(expr) if not factor.is_number]
    return all(
        isinstance(base, ParameterSymbol) and network.parameters[base.name].scale == "log" and power.is_number
        for base, power in powers
    )
