"""Declares a whole model in a network."""

from __future__ import annotations

from ...dsl import limits
from ...dsl.callers import warn
from ...dsl.symbols import NOT_A_NUMBER, ParameterSymbol, Quantity, t
from . import mathml
from .events import declare_events
from .quantities import Quantities


def declare_equations(quantities: Quantities, pending: int = limits.USUAL_PENDING) -> None:
    """Declare all that decides how the state moves: the parameters, the equations and the events."""
    quantities.declare()
    declare_events(quantities, pending)


def declare_outputs(quantities: Quantities) -> None:
    """Make an output of each id that is neither a parameter nor a state variable, and of each constraint."""
    model, network = quantities.model, quantities.network
    for name, part in (model.entities | model.reactions).items():
        value = quantities.value(name) if quantities.has_value(name) else NOT_A_NUMBER
        if value not in (ParameterSymbol(name), Quantity(f"{name}.a")):
            with part.place.blamed():
                network.output(name, value)
    if not network.groups and not network._outputs:  # a run must have something to record
        network.output(model.fresh("time"), t)
    for name, holds in model.constraints.items():
        with holds.place.blamed():
            network.output(name, mathml.as_number(quantities.condition(holds)))
        warn(
            f"{holds.place}: A run does not stop where this constraint fails. "
            f"run[{name!r}] is 1 where it holds, and 0 elsewhere."
        )
