"""What follows a spike: the timers of refractory periods, and the tables with which flights.pxi delays it.

Fixed steps count a period in whole steps. As in Brian2, it begins with the step in which the unit fired, and a step
that does not fit into what is left of it is free. A timer stands still within a step, so that all the stages agree on
whether the unit is held.
"""

from __future__ import annotations

import itertools

import numpy as np
import sympy as sp

from ...dsl.expressions import nodes
from ..ir.arrays import Ref
from ..ir.functions import Choose
from ..ir.program import Term
from ..ir.system import STEP, System
from .step import NEXT

_TWO_STEPS = 1.999 * Ref(STEP)  # a period of whole steps may be a little short by rounding


def stop_timers(system: System) -> None:
    timers = {system.activations[name] for name in system.timers}
    for name in system.needed([*system.velocities.values(), *system.noises.values(), *system.rates.values()]):
        terms = system.definitions[name]
        for at, term in enumerate(terms):
            tests = (node for node in nodes(term.expr) if isinstance(node, sp.Gt) and node.rhs == 0)
            if held := {test: test.lhs > _TWO_STEPS for test in tests if getattr(test.lhs, "array", None) in timers}:
                terms[at] = Term(term.result, term.expr.xreplace(held), term.loops, term.mask)
    for name in system.timers:
        velocity = system.arrays[system.velocities[name]]
        system.definitions[velocity.name] = [Term(velocity.ref, sp.S.Zero, velocity.loops)]


def ticks(system: System) -> list[Term]:
    """The terms that end a step. A timer is then above 0 if the step was held."""
    following = dict(zip(system.velocities, system.parts(NEXT), strict=True))
    timers = {following[name]: system.arrays[system.activations[name]] for name in system.timers}
    return [
        Term(Ref(result, left.loops), -Choose(left.ref > _TWO_STEPS, Ref(STEP), left.ref), left.loops)
        for result, left in timers.items()
    ]


def timer_tables(system: System) -> dict[str, np.ndarray]:
    """The place of each event unit's timer in the state, or −1. Only a period that is computed needs it."""
    firsts = dict(zip(system.velocities, system.tables["firsts"], strict=False))
    places = {name: np.full(system.arrays[event.holds].size, -1) for name, event in system.events.items()}
    computed = False
    for timer, name in system.timers.items():
        places[name] = firsts[timer] + np.arange(len(places[name]))
        computed |= any(term.reads for term in system.definitions[system.events[name].resets[timer]])
    return {"event_timers": np.concatenate(list(places.values()))} if computed else {}


def flight_tables(system: System) -> dict[str, np.ndarray]:
    """Each route's first sender and its event's first unit, and each sender's delays beyond the route's lag."""
    sizes = {name: system.arrays[event.holds].size for name, event in system.events.items()}
    units = dict(zip(sizes, itertools.accumulate(sizes.values(), initial=0), strict=False))
    counts, delays = [], []
    for route in system.routes.values():
        size = sizes[route.event]
        counts.append(np.bincount(route.each.sources, minlength=size) if route.each else np.ones(size, int))
        delays.append(route.each.delays if route.each else np.zeros(size))
    return {
        "route_units": np.array([units[route.event] for route in system.routes.values()]),
        "route_senders": np.cumsum([0, *map(len, counts)]),
        "sender_firsts": np.cumsum(np.concatenate([[0], *counts])),
        "sender_delays": np.concatenate(delays).view(np.int32),  # a float64 takes two of a table's words
    }
