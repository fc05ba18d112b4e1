"""The one family of distributions, by the names that records and nodes hold."""

from __future__ import annotations

import dataclasses
from typing import Any

from .. import values
from ..exceptions import DeclarationError
from ..symbols import NegLogDensity
from .continuous import (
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
from .density import Distribution
from .discrete import Categorical, NegativeBinomial, OneHot, Poisson

# These names are part of the file format: if a class is renamed, keep its old name here.
CONTINUOUS = (Uniform, LogUniform, Normal, LogNormal, Laplace, LogLaplace, Cauchy, Gamma, Rayleigh)
FAMILY: dict[str, type[Distribution]] = {
    kind.__name__: kind for kind in (*CONTINUOUS, Poisson, NegativeBinomial, Categorical, OneHot)
}


def distribution(kind: str, *arguments: Any) -> Distribution:
    """Make a distribution from its name and its arguments in order, as a record or a node holds them."""
    fields = [field.name for field in dataclasses.fields(FAMILY[kind])] if kind in FAMILY else None
    if fields is None or len(fields) != len(arguments):
        raise DeclarationError(f"There is no distribution {values.shown(kind)} of {len(arguments)} argument(s).")
    return FAMILY[kind](**dict(zip(fields, arguments, strict=True)))


def distribution_of(node: NegLogDensity) -> Distribution:
    return distribution(node.kind, *node.args[2:])
