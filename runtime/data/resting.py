"""Describes trials with steady states to the driver. The kernel finds those states, in resting.pxi.

Two samples come before a trial that is equilibrated, both at its first time. From the first it runs to rest, and at the
second its starts act as clamps. Samples at infinite time repeat the last finite one, from which the trial runs to rest.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ...codegen.kernel import Kernel
from ...codegen.solvers.tableaux import Solver
from ...dsl.exceptions import DataError
from .trials import Trials

LEAD_IN = 2
Arrays = dict[str, dict[str, np.ndarray]]  # by kind, and then by name


def require_support(trials: Trials, kernel: Kernel, solver: Solver) -> None:
    system = kernel.system
    if system.velocities and not (solver.fallback or solver.diagonal):
        raise DataError(
            f"A steady state needs implicit steps, and the model's solver is {solver.name!r}. Compile with the default "
            "solver='auto'. For a map, or with fixed steps, give the trials enough samples to settle instead."
        )
    if system.delays or system.routes:
        raise DataError("Steady states do not go with delays. Give the trials enough time to settle instead.")
    if (system.nesting or system.integrate not in ("mean", "samples", "sum", "final")) and np.isinf(trials.times).any():
        raise DataError(
            "A sample at infinite time has no weight in a mean over time. Set net.integrate to 'mean' or 'sum'."
        )


def clock(trials: Trials, times: np.ndarray) -> dict[str, Any]:
    """Return the members of a Bound. `times` has a row for all trials or for each, and begins with any `t0`."""
    finite = np.isfinite(times)
    times = np.fmax.accumulate(np.where(finite, times, np.nan), axis=1)
    lead_in = LEAD_IN * trials._equilibrates
    rests = np.empty((trials.count, 2), np.int64)
    rests[:, 0] = np.where(trials._equilibrated(), 0, -1) if trials._equilibrates else -1
    rests[:, 1] = lead_in + np.where(finite.all(axis=1), times.shape[1], finite.argmin(axis=1) - 1)
    return {
        "times": np.pad(times, ((0, 0), (lead_in, 0)), "edge"),
        "lead_in": lead_in + trials._leads_in,
        "rests": rests,
    }


def streams(trials: Trials, arrays: Arrays) -> tuple[Arrays, dict[tuple[str, str], np.ndarray]]:
    """Return the streams' arrays, and the values that some of them have instead at one of the two early samples."""
    chosen, starts = trials._equilibrated()[:, None, None], arrays["start"]
    for name, start in starts.items():
        if place := trials._first(np.isnan(start) & ~chosen):
            raise DataError(f"The start {name!r} is NaN in trial {place[0]}, which is not equilibrated. Give a number.")
    early = {
        ("data", name): np.where(chosen, x, arrays["data"][name][:, :1]) for name, x in arrays["equilibrate"].items()
    }
    early |= {("clamp", name): np.broadcast_to(x, (trials.count, *x.shape[1:])) for name, x in starts.items()}
    free = {name: np.full((1, 1, x.shape[2]), np.nan) for name, x in starts.items()}
    own = {"clamp": free | arrays["clamp"], "start": {name: np.where(chosen, np.nan, x) for name, x in starts.items()}}
    return arrays | own, {key: np.ascontiguousarray(x, float) for key, x in early.items()}
