"""Checks that a loss is a negative log-density, as random effects and posteriors need."""

from __future__ import annotations

import sympy as sp

from ...dsl import values
from ...dsl.description import Description
from ...dsl.exceptions import DeclarationError
from ...dsl.symbols import NegLogDensity, Total
from ..data.trials import Trials


def require_likelihood(
    network: Description, trials: Trials, user: str, trusted: bool = False, or_else: str = ""
) -> None:
    """`user` names what needs it. If the error is `trusted`, the user has said that it is one."""
    for term in () if trusted else sp.Add.make_args(network.error):
        if not (isinstance(term, Total) and isinstance(term.args[0], NegLogDensity)):
            raise DeclarationError(
                f"{user} needs a log-density, and the error has the term {values.shown(term)}. Declare the data with "
                f"net.observe, and write a penalty as a prior=.{or_else}"
            )
    if network.integrate != "sum":
        raise DeclarationError(
            f"{user} needs a log-density, and with integrate={network.integrate!r} the loss is not the sum over the "
            "readings. Set net.integrate = 'sum'."
        )
    if trials.end or trials.step_distance:
        raise DeclarationError(
            f"{user} needs the same readings at all parameters, and end= or step_distance= changes them. Drop that."
        )
