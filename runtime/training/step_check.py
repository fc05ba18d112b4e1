"""Checks a fixed step: halves it, and measures the change in the quantities that the error reads."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np
import sympy as sp

from ...dsl import values
from ...dsl.callers import warn
from ...dsl.description import Description
from ...dsl.exceptions import AccuracyWarning, DataError, DeclarationError, DivergenceError
from ...dsl.expressions import nodes
from ...dsl.symbols import Quantity
from ..data.splines import Spline
from ..data.trials import Trials
from ..execution.executor import Executor, Options
from ..execution.inputs import BoundTrials
from ..execution.packing import Packing
from ..execution.simulation import Simulation, simulate
from ..fitting.derived import derived_model
from ..model import Model

TOLERATED = 0.05
_VALUES_AT_A_TIME = 2**21


class StepCheck:
    """Compares a run with one at half the step.

    The number of substeps is compiled into the kernel, so the finer run reuses that kernel on trials with an extra
    sample in each gap. Only a network with impulses, which would also act at the extra samples, needs a second kernel
    with twice the substeps.
    """

    def __init__(self, model: Model, trials: Trials, packing: Packing, measured: Description, threads: int | None):
        """Prepare to compare the quantities that the error of the network `measured` reads."""
        self._model, self._executor, self._trials, self._packing = model, model._executor, trials, packing
        self._options, self._final = Options(0, False, threads), measured.integrate == "final"
        system = self._executor.system
        self._names = [
            (system.velocities if each.aspect == "d" else system.activations)[each.owner]
            for each in _read_by(measured, measured.error)
        ]
        self._applies = bool(self._names) and not model.discrete and not model._recipe.rtol
        self._kept: list[tuple[Simulation, Simulation]] = []

    def __call__(self, packed: np.ndarray) -> float | None:
        """Return the largest relative change, or None if there is no fixed step or the run fails."""
        if not self._applies or self._trials.samples + self._trials._leads_in < 2:
            return None
        squares, counts = np.zeros(len(self._names)), np.zeros(len(self._names))
        least, most = np.full(len(self._names), np.inf), np.full(len(self._names), -np.inf)
        try:
            for coarse, fine in self._kept or self._simulations(packed):
                coarse.run(packed)
                fine.run(packed)
                if (coarse.faults >= 0).any():
                    return None
                if (fine.faults >= 0).any():
                    return math.inf
                to_go = coarse.lengths[:, None] - np.arange(coarse.arrays[self._names[0]].shape[1])
                inside, scored = to_go > 0, to_go == 1 if self._final else to_go > 0
                extra = fine.arrays[self._names[0]].shape[1] - to_go.shape[1]  # samples that the finer run has
                same = np.s_[:, extra + 1 - to_go.shape[1] :: 2] if extra else np.s_[:]
                for at, name in enumerate(self._names):
                    run = coarse.arrays[name][inside]
                    shift = fine.arrays[name][same][scored].astype(float) - coarse.arrays[name][scored]
                    squares[at], counts[at] = squares[at] + np.vdot(shift, shift), counts[at] + shift.size
                    least[at], most[at] = min(least[at], run.min()), max(most[at], run.max())
        except (DataError, DeclarationError, DivergenceError):  # not enough memory, or too many substeps
            return None
        # The range of a quantity at rest is only rounding error, so it needs a floor.
        floor = math.sqrt(np.finfo(self._executor.dtype).eps) * np.maximum(abs(least), abs(most))
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            return float(np.where(squares == 0, 0, np.sqrt(squares / counts) / np.maximum(most - least, floor)).max())

    def _simulations(self, packed: np.ndarray) -> Iterator[tuple[Simulation, Simulation]]:
        """Yield the coarse and fine simulations in batches of trials. A single batch is kept for the next fit."""
        trials, arrays = self._trials, self._executor.system.arrays
        width = sum(arrays[name].size for name in self._names)
        width += sum(x.shape[2] for kind in ("data", "clamp") for x in trials._arrays[kind].values() if x.shape[1] > 1)
        size = max(_VALUES_AT_A_TIME // (trials.samples * width), 1)
        for first in range(0, trials.count, size):
            part = trials if size >= trials.count else trials[first : first + size]
            if part.end or part.step_distance:
                run = simulate(self._executor, packed, self._bind(part), self._options, last=False, strict=True)
                part = part._as_run(run.t, run.lengths)
            finer, halved = self._halved(part)
            coarse, fine = self._bind(part), finer.bind(halved, scoring=False, packing=self._packing)
            pair = self._simulation(self._executor, coarse), self._simulation(finer, fine)
            if part is trials:
                self._kept = [pair]
            yield pair

    def _halved(self, trials: Trials) -> tuple[Executor, Trials]:
        network = self._executor.network
        if all(variable.impulse == 0 for variable in network.variables):
            return self._executor, with_midpoints(trials, network.interpolated, network.cubic)
        return derived_model(self._model, "finer", substeps=2 * self._model.substeps)[0]._executor, trials

    def _bind(self, trials: Trials) -> BoundTrials:
        return self._executor.bind(trials, scoring=False, packing=self._packing)

    def _simulation(self, executor: Executor, bound: BoundTrials) -> Simulation:
        return Simulation(executor, bound, self._options, self._names, bound.trials.samples)


def with_midpoints(trials: Trials, interpolated: Sequence[str], cubic: Sequence[str] = ()) -> Trials:
    """Insert a sample in each gap, including that from t0. It repeats the previous data unless that is interpolated."""
    lead_in = int(trials._leads_in)
    source = np.maximum(np.arange(-lead_in, 2 * trials.samples - 1) // 2, 0)

    def doubled(array: np.ndarray, linear: bool) -> np.ndarray:
        result = array[:, source]
        with np.errstate(all="ignore"):  # values past a trial's end are arbitrary
            result[:, lead_in + 1 :: 2] += np.diff(array, axis=1) / 2 if linear else 0
        return result

    times = doubled(np.atleast_2d(trials.times), linear=True)
    if lead_in and trials.t0 is not None:
        times = np.repeat(times, max(len(trials.t0) // len(times), 1), axis=0)
        times[:, 0] -= (times[:, 0] - trials.t0) / 2
    finer = {
        kind: {
            name: doubled(x, kind == "data" and name in interpolated) if x.shape[1] > 1 else x
            for name, x in trials._arrays[kind].items()
        }
        for kind in ("data", "clamp")
    }
    for name in (name for name in cubic if finer["data"][name].shape[1] > 1):
        bends, gaps = Spline(trials).curvatures(trials.data[name]), np.diff(np.atleast_2d(trials.times))[:, :, None]
        finer["data"][name] = doubled(trials.data[name], linear=True)
        finer["data"][name][:, lead_in + 1 :: 2] -= gaps**2 * (bends[:, 1:] + bends[:, :-1]) / 16
    return trials.replace(times=times, lengths=2 * trials.lengths - 1 + lead_in, **finer)


def _read_by(network: Description, expr: sp.Basic | None) -> list[Quantity]:
    """List the activations and velocities in `expr`, including those that its net inputs sum."""
    found: dict[Quantity, None] = {}
    waiting, opened = [expr], set()
    for each in waiting:
        for node in nodes(sp.Tuple(each)):
            if isinstance(node, Quantity) and node.aspect in ("a", "d"):
                found[node] = None
            elif isinstance(node, Quantity) and node.aspect == "net" and node not in opened:
                opened.add(node)
                waiting += [c.term for c in network.connections.values() if c.target.name == node.owner]
    return list(found)


def warn_of_coarse_steps(step_errors: Sequence[float | None]) -> None:
    errors = {at: error for at, error in enumerate(step_errors) if error and error > TOLERATED}
    if not errors:
        return
    fits, worst = len(step_errors), max(errors.values())
    which = f" in {len(errors)} of {fits} fits, those at {values.shown(list(errors))}" * (fits > 1)
    effect = f"moves by {worst:.1%} of its range" if math.isfinite(worst) else "stops being finite"
    warn(
        f"The step is too coarse{which}: when it is halved, a quantity that the error reads {effect}. The fitted "
        "parameters therefore compensate for the solver's error, and are not those of the differential equations. "
        "Compile with more substeps= or a better solver=, such as 'auto' or 'rk4'. If the discrete steps are part of "
        "your model, or the run is chaotic, pass check_step=False.",
        AccuracyWarning,
    )
