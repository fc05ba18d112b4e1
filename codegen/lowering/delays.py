"""Lowers dm.delay. The solver supplies each delayed value, and its time derivative for the gradient of the lag."""

from __future__ import annotations

import math

import numpy as np
import sympy as sp

from ...dsl.exceptions import DeclarationError
from ...dsl.symbols import Frozen
from ..ir.arrays import Loops, Ref, Role, Side, refs
from ..ir.functions import Times
from ..ir.spelling import word
from ..ir.system import DelayArrays, System
from .builder import Builder


def delayed(
    builder: Builder, present: Ref, lag: sp.Expr, loops: Loops, mask: Ref | None, fixed: np.ndarray | float = 0
) -> sp.Expr:
    """The value that the entry `present` had `lag` + `fixed` earlier, over the loops' indices."""
    system = builder.system
    sources = [system.arrays[name] for name in system.sources(ref.array for ref in refs(lag))]
    if moving := [array.label for array in sources if array.role not in (Role.PARAMETER, Role.CONSTANT)]:
        raise DeclarationError(f"A lag reads {min(moving)}. Use a number, or an expression of parameters alone.")
    entries = system.entries[mask.array] if mask else None
    shape = tuple(axis.size for axis in loops.values())
    count = entries.axis.size if entries else math.prod(shape)
    if not count or (lag == 0 and not np.any(fixed)):
        return present
    units = np.zeros(count, int)
    if present.indices:
        axis = list(mask.indices if mask else loops).index(str(present.indices[0]))
        units = list(entries.tables.values())[axis] if entries else np.indices(shape, np.int32)[axis].ravel()

    label = word(system, present)
    name = f"delay_{label}"
    source = system.arrays[present.array]
    stored = builder.value(f"{name}_present", f"{label}.present", source.ref, source.loops, hoist=False)
    varies = any(ref.letters for ref in refs(lag))
    lags = builder.value(
        f"{name}_lag", f"{label}.lag", lag, loops if varies else {}, mask if varies else None, hoist=False
    )
    past, slope = (builder.array(f"{name}_{w}", f"{label}.{w}", Role.SUPPLIED, loops, mask) for w in ("past", "slope"))
    if (stored.array, Side.VALUE) in system.unbounded:
        system.unbounded |= {(past.array, Side.VALUE), (slope.array, Side.VALUE)}
    trained = any(array.trainable for array in sources)
    arrays = (stored.array, lags.array, past.array, slope.array)
    system.delays.append(DelayArrays(*arrays, units, np.arange(count) * varies, np.broadcast_to(fixed, count), trained))
    return past - Times(slope, lag - Frozen(lag)) if trained else past


def check_delays(system: System) -> None:
    """Check that only the dynamics and the error read delayed values, since the solver supplies them nowhere else."""
    if system.delays and not system.velocities:
        raise DeclarationError(
            "A delay needs a solver, but this network has no units with state. Shift the data in time instead."
        )
    pasts = {delay.past for delay in system.delays}
    readers = {
        "A delayed quantity": [delay.present for delay in system.delays],
        "A start": list(system.starts.values()),
        "An event, a spike or an impulse": system.jumps,
        "A switch that the solver locates": [switch.margin for switch in system.switches],
    }
    for what, arrays in readers.items() if pasts else ():
        if pasts & system.sources(arrays):
            raise DeclarationError(
                f"{what} reads a delay, but only the dynamics and the error may do so. Read a state that follows the "
                "delayed quantity instead, combine nested delays by adding their lags, or smooth the switch."
            )
