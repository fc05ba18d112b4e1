"""What a notebook shows of a network and of a fit. Both are HTML in which the user's names stay text."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ...dsl.description import Description
from ...dsl.exceptions import DynamoldError
from ...dsl.parameters import Parameter
from ...runtime.model import Network
from ...runtime.training.fit import Fit
from ..plots import diagram
from .blocks import Block, Note, Text, attempt, number, rendered, table
from .equations import equations_of
from .estimates import assessed, estimates
from .parameters import shape_of, summary


def network_html(network: Network) -> str:
    """Show the variables, parameters and equations. An unfinished network says what it lacks."""
    blocks = attempt("The description of the network", _network, network)
    return rendered("notebook.html", title=f"Network {network.name}", blocks=blocks)


def fit_html(fit: Fit) -> str:
    """Show how training ended, and the estimates with their standard errors where those apply."""
    loss = f", with a loss of {number(fit.losses[-1])}" if len(fit.losses) else ""
    still = " The loss was still falling." * fit.improving
    blocks: list[Block] = [Text(f"{fit.status.capitalize()} at epoch {fit.epochs:,}{loss}.{still}")]
    blocks += [Note(fit.failure, alarming=True)] if fit.failure else []
    # Standard errors would cost a callback's every display, and mean nothing before the end.
    blocks += attempt("The estimates", estimates, fit, None if fit.status == "running" else assessed(fit))
    return rendered("notebook.html", title=f"Fit of {fit.model.name}", blocks=blocks)


def _network(network: Network) -> Iterator[Block]:
    described = Description(network)
    rows = [(name, diagram.kind(group), f"{group.size:,}") for name, group in described.groups.items()]
    for name in [*described.outputs, *(name for name in described.observations if name in described.groups)]:
        law = described.observations.get(name)
        rows.append((name, f"observed, {type(law).__name__}" if law else "output", f"{described.sizes[name]:,}"))
    if rows:
        yield table(("Variable", "Kind", "Size"), rows)
    if parameters := [(name, shape_of(own), _first(own), _traits(own)) for name, own in described.parameters.items()]:
        yield table(("Parameter", "Shape", "Initial value", ""), parameters)
    try:
        yield from equations_of(network)
    except DynamoldError as unfinished:
        yield Note(str(unfinished))


def _first(parameter: Parameter) -> str:
    if isinstance(init := parameter.init, np.ndarray):
        return summary(init)
    return f"{type(init).__name__}({', '.join(number(float(x)) for x in init._arguments)})"


def _traits(parameter: Parameter) -> str:
    low, high = (summary(np.unique(end)).replace("inf", "∞") for end in parameter.range())
    traits = {
        "fixed": not parameter.trainable,
        "log scale": parameter.scale == "log",
        f"by {parameter.by}": parameter.by,
        f"from {low} to {high}": parameter.bounds,
    }
    return ", ".join(trait for trait, has in traits.items() if has)
