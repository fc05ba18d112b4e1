"""Negative log-likelihoods, constants included. They take a group where `net.observe` takes a distribution."""

from __future__ import annotations

from typing import Any

import sympy as sp

from .. import values
from ..exceptions import DeclarationError
from ..groups import Group
from ..measurements.continuous import Normal
from ..measurements.discrete import OneHot, Poisson
from .arguments import constant, free_name, require, target_for


def gaussian(group: Group, target: Any, std: Any = None, *, output: bool = False) -> sp.Expr:
    """Return the Gaussian negative log-likelihood, −Σ log N(target; a, std²), including its constant.

    Args:
        group: The group whose activations predict the mean.
        target: The observations, usually `group.data(name)`. Units whose data is NaN are left out.
        std: The standard deviation: a positive number or expression. By default each unit gets a trained one that
            starts at 1, whose logarithm is the new parameter "<group>_log_std".
        output: Whether the mean is the output `out` instead of the activation.

    Returns:
        A scalar expression for `net.error`. With `net.integrate = "sum"`, the loss covers all the data.

    Raises:
        DeclarationError: If `group` is not a group, `target` is not a valid expression, or `std` is not positive.
    """
    require(group, Group, "gaussian")
    mean = group.out if values.flag(output, "output=", DeclarationError) else group.a
    target = target_for(group, target)
    if std is None:
        std = sp.exp(group.parameter(free_name(group, "log_std"), 0.0))
    return Normal(mean, constant(std, "std", above=0))._at(target)


def poisson(group: Group, counts: Any, exposure: Any = 1, *, output: bool = False) -> sp.Expr:
    """Return the Poisson negative log-likelihood, −Σ log Poisson(counts; exposure·rate), including its constant.

    The rate is exp(a). Above a mean count of exp(30) it is continued along its tangent, so that the loss and its
    gradient stay finite even if the initial weights are poor.

    Args:
        group: The group that predicts the rates.
        counts: The observed counts, usually `group.data(name)`. Units whose data is NaN are left out.
        exposure: The factor from a rate to an expected count, such as the width of a time bin.
        output: Whether the rate is the output `out` instead of exp(a).

    Returns:
        A scalar expression for `net.error`. With `net.integrate = "sum"`, the loss covers all the data.

    Raises:
        DeclarationError: If `group` is not a group, `counts` is not a valid expression, or `exposure` is not positive.
    """
    require(group, Group, "poisson")
    counts, exposure = target_for(group, counts, "The count"), constant(exposure, "exposure", above=0)
    rate = group.out if values.flag(output, "output=", DeclarationError) else sp.exp(group.a)
    return Poisson(exposure * rate)._at(counts)


def cross_entropy(group: Group, target: Any) -> sp.Expr:
    """Return the softmax cross-entropy, −Σ target·log softmax(a).

    Args:
        group: A group with one unit per class, whose activations are the logits.
        target: One-hot labels or class probabilities, usually `group.data(name)`.

    Returns:
        A scalar expression for `net.error`.

    Raises:
        DeclarationError: If `group` is not a group of 2 to 1,000 units, or `target` is not a valid expression.
    """
    require(group, Group, "cross_entropy")
    choice, _ = OneHot(logits=group.a)._for_units(group.size, f"dm.errors.cross_entropy of {group.name!r}")
    return choice._at(target_for(group, target))
