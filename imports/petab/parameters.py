"""Reads the parameter table: each parameter's nominal value, bounds, scale and start distribution."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from ...dsl.measurements.continuous import Laplace, LogNormal, LogUniform, Normal, Uniform
from .tables import Row, by_id, check_columns

_PRIOR_COLUMNS = {1: ("objectivePriorType", "objectivePriorParameters"), 2: ("priorDistribution", "priorParameters")}
_START_COLUMNS = ("initializationPriorType", "initializationPriorParameters")
_COLUMNS = ("parameterScale", "lowerBound", "upperBound", "nominalValue", "estimate", *_START_COLUMNS)
_FLAT = "parameterScaleUniform"
_STARTS = ("uniform", "normal", "laplace", "logNormal", "logLaplace")
_SCALED_STARTS = (_FLAT, "parameterScaleNormal", "parameterScaleLaplace")
_DISTRIBUTIONS = {
    "uniform": Uniform,
    "normal": Normal,
    "laplace": Laplace,
    "loguniform": LogUniform,
    "lognormal": LogNormal,
    "loglaplace": lambda location, scale: LogNormal(location, math.sqrt(2) * scale),  # of the same variance
}


class Parameter(NamedTuple):
    row: Row
    nominal: float
    settings: dict[str, Any]  # the arguments of `net.parameter`


def read_parameters(rows: list[Row], version: int, priors: bool) -> dict[str, Parameter]:
    check_columns(rows, (*_COLUMNS, *_PRIOR_COLUMNS[version]))
    parameters = {}
    for name, row in by_id(rows, "parameterId").items():
        with row.place.blamed():
            parameters[name] = _estimated(row, version) if _is_estimated(row) else _fixed(row)
        if priors and parameters[name].settings["trainable"] and _has_prior(row):
            raise row.place.error(
                f"{name!r} has a prior, and priors are not supported yet. Pass priors=False to leave them out, and "
                "fit the likelihood alone."
            )
    return parameters


def _is_estimated(row: Row) -> bool:
    row.required("estimate")
    return row.option("estimate", ("1", "0", "true", "false", "1.0", "0.0"), "") in ("1", "1.0", "true")


def _has_prior(row: Row) -> bool:
    kind, arguments = map(row.text, _PRIOR_COLUMNS[1])
    return bool(kind not in ("", _FLAT) or arguments or row.text("priorDistribution"))


def _nominal(row: Row, default: float | None = None) -> float:
    if math.isinf(nominal := row.number("nominalValue", default)):
        raise row.place.error(f"Its nominalValue is {nominal}. Use a finite number.")
    return nominal


def _fixed(row: Row) -> Parameter:
    return Parameter(row, nominal := _nominal(row), {"init": nominal, "trainable": False})


def _estimated(row: Row, version: int) -> Parameter:
    lower, upper = row.number("lowerBound"), row.number("upperBound")
    if lower > upper:
        raise row.place.error(f"Its lowerBound {lower:g} is above its upperBound {upper:g}.")
    # Version 2 leaves the scale to the tool.
    scale = row.option("parameterScale", ("lin", "log", "log10"), "log" if version == 2 and lower > 0 else "lin")
    if (is_log := scale != "lin") and (lower < 0 or upper <= 0):
        raise row.place.error(f"It has the scale {scale} and the bounds {lower:g} and {upper:g}. Use positive bounds.")
    bounded = upper < math.inf and lower > (0 if is_log else -math.inf)
    start = _start(row, version, scale) or (bounded and (LogUniform if is_log else Uniform)(lower, upper))
    if bounded:
        nominal = _nominal(row, math.sqrt(lower) * math.sqrt(upper) if is_log else lower / 2 + upper / 2)
    else:
        nominal = _nominal(row)
    init = start or min(max(nominal, lower), upper)
    settings = {"init": init, "trainable": True, "bounds": (lower, upper), "scale": "log" if is_log else "linear"}
    return Parameter(row, nominal, settings)


def _start(row: Row, version: int, scale: str) -> Any:
    """The distribution of starts that the row states, if any. In version 2 that is the prior."""
    kind_column, column = _START_COLUMNS if version == 1 else _PRIOR_COLUMNS[2]
    if version == 1:
        kind = row.option(kind_column, _STARTS + _SCALED_STARTS, _FLAT)
    elif (kind := row.text(kind_column).replace("-", "")) not in _DISTRIBUTIONS:
        return None
    arguments = [row.as_number(item, column) for item in row.items(column)]
    if not arguments and kind in (_FLAT, "uniform"):
        return None if kind == _FLAT else Uniform(row.number("lowerBound"), row.number("upperBound"))
    if len(arguments) != 2:
        raise row.place.error(f"Its {column} has {len(arguments)} number(s), and {kind} takes 2.")
    if kind in _SCALED_STARTS:
        kind = kind.replace("parameterScale", "" if scale == "lin" else "log")
        arguments = [argument * (math.log(10) if scale == "log10" else 1) for argument in arguments]
        if kind == "logUniform":
            arguments = [math.exp(min(argument, 700)) for argument in arguments]
    return _DISTRIBUTIONS[kind.lower()](*arguments)
