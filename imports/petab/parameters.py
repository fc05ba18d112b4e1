"""Reads the parameter table: each parameter's nominal value, bounds, scale, prior and start distribution."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from ...dsl.measurements.continuous import (
    Cauchy,
    Gamma,
    Laplace,
    LogLaplace,
    LogNormal,
    LogUniform,
    Normal,
    Rayleigh,
    Uniform,
)
from ...dsl.measurements.density import Distribution
from .tables import Row, by_id, check_columns

_PRIOR_COLUMNS = {1: ("objectivePriorType", "objectivePriorParameters"), 2: ("priorDistribution", "priorParameters")}
_START_COLUMNS = ("initializationPriorType", "initializationPriorParameters")
_COLUMNS = ("parameterScale", "lowerBound", "upperBound", "nominalValue", "estimate", *_START_COLUMNS)
_FLAT = "parameterScaleUniform"
_SCALED = (_FLAT, "parameterScaleNormal", "parameterScaleLaplace")
_DISTRIBUTIONS: dict[str, Callable[..., Distribution]] = {
    "uniform": Uniform,
    "normal": Normal,
    "laplace": Laplace,
    "log-uniform": LogUniform,
    "log-normal": LogNormal,
    "log-laplace": LogLaplace,
    "cauchy": Cauchy,
    "chisquare": lambda freedom: Gamma(freedom / 2, 0.5),
    "exponential": lambda scale: Gamma(1, 1 / scale),
    "gamma": lambda shape, scale: Gamma(shape, 1 / scale),
    "rayleigh": Rayleigh,
}
_KINDS = {1: ("uniform", "normal", "laplace", "logNormal", "logLaplace", *_SCALED), 2: tuple(_DISTRIBUTIONS)}


class Parameter(NamedTuple):
    row: Row
    nominal: float
    settings: dict[str, Any]  # the arguments of `net.parameter`


def read_parameters(rows: list[Row], version: int, priors: bool) -> dict[str, Parameter]:
    check_columns(rows, (*_COLUMNS, *_PRIOR_COLUMNS[version]))
    parameters = {}
    for name, row in by_id(rows, "parameterId").items():
        with row.place.blamed():
            parameters[name] = _estimated(row, version, priors) if _is_estimated(row) else _fixed(row)
    estimated = [each.settings for each in parameters.values() if each.settings["trainable"]]
    if version == 2 and any(each["prior"] for each in estimated):  # the others are then uniform, which adds a constant
        for each in estimated:
            if not each["prior"] and 0 < each["bounds"][1] - each["bounds"][0] < 1e300:
                each["prior"] = Uniform(*each["bounds"])
    return parameters


def _is_estimated(row: Row) -> bool:
    row.required("estimate")
    return row.option("estimate", ("1", "0", "true", "false", "1.0", "0.0"), "") in ("1", "1.0", "true")


def _nominal(row: Row, default: float | None = None) -> float:
    if math.isinf(nominal := row.number("nominalValue", default)):
        raise row.place.error(f"Its nominalValue is {nominal}. Use a finite number.")
    return nominal


def _fixed(row: Row) -> Parameter:
    return Parameter(row, nominal := _nominal(row), {"init": nominal, "trainable": False})


def _estimated(row: Row, version: int, priors: bool) -> Parameter:
    lower, upper = row.number("lowerBound"), row.number("upperBound")
    if lower > upper:
        raise row.place.error(f"Its lowerBound {lower:g} is above its upperBound {upper:g}.")
    # Version 2 leaves the scale to the tool.
    scale = row.option("parameterScale", ("lin", "log", "log10"), "log" if version == 2 and lower > 0 else "lin")
    if (is_log := scale != "lin") and (lower < 0 or upper <= 0):
        raise row.place.error(f"It has the scale {scale} and the bounds {lower:g} and {upper:g}. Use positive bounds.")
    kind_column, _ = columns = _PRIOR_COLUMNS[version]
    start = _distribution(row, version, scale, *(_START_COLUMNS if version == 1 else columns))
    prior = _distribution(row, version, scale, *columns) if priors else None
    least, most = prior._reach() if prior else (lower, upper)
    least, most = max(least, lower), min(most, upper)
    if prior and lower < upper and least >= most:
        raise row.place.error(f"Its prior has no mass between its bounds {lower:g} and {upper:g}. Widen either.")
    if lower == upper:
        prior, least, most = None, lower, upper
    elif prior and version == 1 and row.option(kind_column, _KINDS[1], _FLAT) == _FLAT:
        # PEtab defines this as no prior. Its density over linear units would pull the estimate down.
        prior = None
        lower, upper = (old if math.isclose(old, new) else new for old, new in ((lower, least), (upper, most)))
        least, most = lower, upper
    if bounded := most < math.inf and least > (0 if is_log else -math.inf):
        nominal = _nominal(row, math.sqrt(least) * math.sqrt(most) if is_log else least / 2 + most / 2)
    else:
        nominal = _nominal(row)
    init = start or ((LogUniform if is_log else Uniform)(least, most) if bounded else min(max(nominal, least), most))
    settings = {"init": init, "trainable": True, "bounds": (lower, upper), "scale": "log" if is_log else "linear"}
    return Parameter(row, nominal, settings | {"prior": prior})


def _distribution(row: Row, version: int, scale: str, kind_column: str, column: str) -> Distribution | None:
    """The distribution over linear units that these columns state, if any."""
    arguments = [row.as_number(item, column) for item in row.items(column)]
    if not (row.text(kind_column) or arguments):
        return None
    kind = stated = row.option(kind_column, _KINDS[version], _FLAT if version == 1 else "uniform")
    if not arguments and kind in (_FLAT, "uniform", "log-uniform"):
        arguments = [row.number("lowerBound"), row.number("upperBound")]
        if kind == _FLAT or not all(map(math.isfinite, arguments)):
            return None
    if kind in _SCALED:
        kind = kind.replace("parameterScale", "" if scale == "lin" else "log")
        arguments = [argument * (math.log(10) if scale == "log10" else 1) for argument in arguments]
        if kind == "logUniform":
            arguments = [math.exp(min(max(argument, -690), 690)) for argument in arguments]
    kind = kind.lower().replace("-", "").replace("log", "log-")
    if len(arguments) != (count := len(inspect.signature(_DISTRIBUTIONS[kind]).parameters)):
        raise row.place.error(f"Its {column} has {len(arguments)} number(s), and {stated} takes {count}.")
    if kind in ("exponential", "gamma") and not arguments[-1] > 0:
        raise row.place.error(f"Its {column} gives {stated} the scale {arguments[-1]:g}. Use a positive one.")
    return _DISTRIBUTIONS[kind](*arguments)
