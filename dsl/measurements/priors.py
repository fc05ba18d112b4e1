"""Checks a parameter's prior, and writes its negative logarithm."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import sympy as sp

from .. import values
from ..exceptions import DeclarationError
from ..expressions import CONDITIONS, FUNCTIONS, expression, nodes
from ..parameters import Parameter
from ..symbols import Named, ParameterSymbol
from .density import Distribution
from .distributions import distribution

_BY_ENTRY = (*FUNCTIONS, *CONDITIONS, sp.Add, sp.Mul, sp.Pow, ParameterSymbol)


def plain(expr: sp.Expr) -> sp.Expr:
    return expr.replace(lambda node: isinstance(node, Named), lambda node: node.args[1])


def read_by(*exprs: sp.Basic) -> list[str]:
    """The parameters that these expressions read, in an order that is the same in every process."""
    return [node.name for node in nodes(sp.Tuple(*exprs)) if isinstance(node, ParameterSymbol)]


def check_prior(own: Parameter, earlier: Mapping[str, Parameter]) -> None:
    """Require arguments with one value for each of the parameter's, from parameters that were declared before it."""
    if (prior := own.prior) is None:
        return
    what, arguments = f"The prior of {own.name!r}", [plain(argument) for argument in prior._arguments]
    prior._for_units(1, what)
    for node in nodes(sp.Tuple(*arguments)):
        if isinstance(node, sp.Expr) and not (node.is_number or isinstance(node, _BY_ENTRY)):
            raise DeclarationError(
                f"{what} reads {values.shown(node)}, and a prior's arguments may be only formulas of parameters, entry "
                "by entry. Write a covariate in the equations, as in typical * weight * sp.exp(effect)."
            )
    for name in read_by(*arguments):
        if (other := earlier.get(name)) is None or name == other.owner:
            raise DeclarationError(f"{what} reads {name!r}. Use what a parameter method of this network has returned.")
        if other.shape not in ((), (1,)) and (other.shape != own.shape or other.mask is not own.mask):
            raise DeclarationError(
                f"{what} reads {name!r}, of shape {other.shape}. Use a scalar, or a parameter of the same units."
            )
        if other.by not in (None, own.by):
            raise DeclarationError(
                f"{what} reads {name!r}, which has a row for each {other.by}, and {own.name!r} has "
                + (f"one for each {own.by}. Nested groupings are not supported. " if own.by else "none. ")
                + "Give each its own prior, and add them in the equations."
            )
    lower, upper = own.range()
    if not (lower < upper).all():
        raise DeclarationError(f"{what} is {prior}, which has no mass within the bounds. Widen them, or change it.")
    if read_by(*arguments) and any(map(np.any, cuts(own))):
        try:
            expression(prior._mass(sp.S.One, None), what)
        except DeclarationError:
            raise DeclarationError(
                f"{what} is cut off by bounds, and the mass that is left of a {type(prior).__name__} distribution "
                "can be computed only if its arguments are numbers. Drop the bounds."
            ) from None


def cuts(own: Parameter) -> tuple[np.ndarray, np.ndarray]:
    """For each entry, whether its lower and its upper bound cut some of the prior off."""
    assert own.prior
    (lower, upper), (least, most) = own.range(), own.prior._reach()
    return np.broadcast_to(lower > least, own.shape), np.broadcast_to(upper < most, own.shape)


def surprise(prior: Distribution, value: sp.Expr, lower: Any, upper: Any) -> sp.Expr:
    """The negative log-density, rescaled to the mass between the bounds. One that cuts nothing off is None."""
    uncut = lower is None and upper is None
    return prior._formula(value) + (0 if uncut else sp.log(prior._mass(lower, upper)))


def renamed(prior: Distribution, arguments: list[sp.Expr]) -> Distribution:
    return distribution(type(prior).__name__, *arguments)


def random_effects(parameters: Mapping[str, Parameter]) -> list[str]:
    """The parameters with rows whose prior reads a trained parameter, and any others with those rows and a prior."""
    own = [each for each in parameters.values() if each.by and each.trainable and each.prior]
    read = {each.name: read_by(*each.prior._arguments) for each in own if each.prior}
    groupings = {each.by for each in own if any(parameters[name].trainable for name in read[each.name])}
    return [each.name for each in own if each.by in groupings]
