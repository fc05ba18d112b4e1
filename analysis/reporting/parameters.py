"""A short description of each parameter, for a table."""

from __future__ import annotations

import numpy as np

from ...dsl.parameters import Parameter
from ...runtime.training.fit import Fit
from .blocks import counted, number


def summary(array: np.ndarray) -> str:
    held = np.ravel(array)
    return ", ".join(map(number, held)) if held.size <= 4 else f"{number(held.min())} to {number(held.max())}"


def shape_of(parameter: Parameter) -> str:
    return " × ".join(map(str, parameter.shape)) or "scalar"


def parameter_rows(fit: Fit) -> list[tuple[str, str, str]]:
    """The name, the shape and the values of each parameter of a fit."""
    rows = []
    for name, parameter in fit.model._description.parameters.items():
        held = np.asarray(fit.params[name])
        each = f", for each of {counted(len(held), 'row')} by {parameter.by}" if parameter.by else ""
        fixed = not parameter.trainable or name in fit._progress.settings.fixed
        shown = summary(held if parameter.mask is None else held[parameter.mask])
        rows.append((name, shape_of(parameter) + each, shown + " (fixed)" * fixed))
    return rows
