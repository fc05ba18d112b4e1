"""The vectors and tables with which schedule.pxi orders the scheduled events."""

from __future__ import annotations

import itertools

import numpy as np

from ...dsl.exceptions import DeclarationError
from ..ir.arrays import Role
from ..ir.system import System
from .tableaux import Solver

RANKS, FAULTS = "RANKS", "FAULTS"


def add_schedule(system: System, solver: Solver) -> None:
    arrays, events = system.arrays, list(system.events.values())
    scheduled = [event.order for event in events if event.order]
    if scheduled and not solver.controlled:
        name = next(name for name, event in system.events.items() if event.order)
        raise DeclarationError(
            f"The event {name!r} has delay=, priority= or at_start=, or comes from SBML, so it needs error control. "
            "Compile with solver='auto'."
        )
    system.concatenate(RANKS, "ranks", Role.VALUE, (order.rank for order in scheduled))
    system.concatenate(FAULTS, "faults", Role.VALUE, (event.fault for event in events if event.fault))
    if not scheduled:
        return
    firsts = list(itertools.accumulate((arrays[event.holds].size for event in events), initial=0))
    watched = system.sources(event.holds for event in events if event.order or event.fault)
    kinds = [(switch.margin in watched) + switch.equality for switch in system.switches]
    system.tables |= {
        "scheduled_units": np.array([first for first, event in zip(firsts, events, strict=False) if event.order]),
        "persistent": np.array([order.persistent for order in scheduled]),
        "clashes": np.array([one.clashes(other) for one in scheduled for other in scheduled]),
        "at_start": np.repeat([event.at_start for event in events], np.diff(firsts)),
        "switch_kinds": np.repeat(kinds, [arrays[switch.margin].size for switch in system.switches]),
    }
