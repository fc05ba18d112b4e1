"""Trajectories of a field: the compiled solvers integrate a differential equation, and a map is iterated.

The analyses count their effort in steps, since they do not know the model's time scales. The solvers run for a given
time. `Trajectories` joins the two, by choosing each duration from the step size of the run before it.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ...dsl.exceptions import DivergenceError
from ...runtime import phase_space
from ...runtime.data.trials import Trials
from ...runtime.execution.interface import Failure
from ...runtime.execution.packing import initial
from ...runtime.fitting.derived import derived_model
from ...runtime.model import Model, Network
from .field import Field, padded

EPS = float(np.finfo(np.float64).eps)
_ESCAPE = 1e15  # a trajectory has diverged when it is this many times as large as its start, or as its scale
_COARSE = 1e-6  # the tolerance for a second try
_LONGEST_STEP = 1e100
_STEPS_BEFORE_STIFF = 700  # most trajectories settle sooner, and then the stiff solver need not be built
_MOST_FOR_EIGENVALUES = 2_000
_SIZE = "characteristic_size_of_{}"


class Solution(NamedTuple):
    points: np.ndarray  # (trajectories, samples, n); NaN from where a trajectory fails
    steps: np.ndarray  # how many steps each trajectory took
    failures: np.ndarray  # a `Failure` for each trajectory


class Flow:
    """Solves a field's differential equation from many starts. Each has its own steps, and fails on its own.

    The solver is "stiff" if that is asked for or the model was compiled with it, and otherwise "adaptive".
    """

    def __init__(self, field: Field, stiff: bool = False) -> None:
        self.field, self.stiff = field, stiff or field.model.solver == "stiff"
        self._model = _with_error_control(field.model, "stiff" if self.stiff else "adaptive")
        scales = np.zeros(len(field.free))
        scales[field.free] = field.scale
        sizes = {_SIZE.format(name): scales[span].max() for name, span in field.spans.items()}
        declared = {name: self._model._description.parameters[name] for name in sizes}
        ones = initial(declared, 0, np.dtype(self._model.dtype), {})
        self._packed = self._model._packing.pack({**field.params, **{name: sizes[name] * ones[name] for name in sizes}})

    def solve(self, starts: np.ndarray, times: np.ndarray, tolerance: float) -> Solution:
        """The points at `times`, which are `(starts, samples)` and begin at 0."""
        states, outcomes = phase_space.trajectories(self._model, self._packed, self._trials(starts, times), tolerance)
        points, outcomes = self.field.points_of(states[: len(starts)]), outcomes[: len(starts)]
        solution = Solution(points, outcomes["steps"].copy(), outcomes["failure"].astype(int))
        # Rounding can keep the solver from locating a switch to a very fine tolerance.
        if tolerance < _COARSE and (stalled := solution.failures == Failure.TOO_MANY_STEPS).any():
            for whole, part in zip(solution, self.solve(starts[stalled], times[stalled], _COARSE), strict=True):
                whole[stalled] = part
        return solution

    def pull_back(self, starts: np.ndarray, times: np.ndarray, covectors: np.ndarray, tolerance: float) -> np.ndarray:
        """Each row of `covectors` times ∂(end)/∂(start) of its trajectory, including the switches that it crosses.

        The samples at `times` are where the adjoint can restart if its tape outgrows the memory.
        """
        field, trials = self.field, self._trials(starts, times)
        at_end = np.zeros((trials.count, len(field.free)))
        at_end[: len(starts), field.free] = covectors / field.scale
        found = phase_space.pull_back(self._model, self._packed, trials, at_end, tolerance)
        return found[: len(starts), field.free] * field.scale

    def _trials(self, starts: np.ndarray, times: np.ndarray) -> Trials:
        rows = np.arange(padded(len(starts))).clip(max=len(starts) - 1)
        states = self.field.states(starts[rows])
        start = {name: states[:, span] for name, span in self.field.spans.items()}
        return self.field.trials(times[rows], start)


class Trajectories:
    """Many trajectories that advance together by about the same number of steps, each with its own clock.

    They change to the stiff solver if explicit steps are too short. Each call is too brief for "auto" to notice that.
    """

    def __init__(self, field: Field, starts: np.ndarray, tolerance: float) -> None:
        self.field, self.tolerance = field, tolerance
        self.flow = None if field.discrete else Flow(field)
        self.points = starts.copy()
        self.step_sizes, self.taken = np.ones(len(starts)), np.zeros(len(starts))  # in the last call of `advance`
        if self.flow:
            self.step_sizes *= 0.1 / np.median(fastest_rate(field, starts[:16]))
        self._spent, self._next_check = 0.0, float(_STEPS_BEFORE_STIFF)
        # A trajectory that has diverged, or that is stuck on a switch, does not move again.
        self.diverged, self.stuck = ~np.isfinite(field.states(starts)).all(axis=1), np.zeros(len(starts), bool)
        self._limits = _ESCAPE * np.maximum(np.abs(starts).max(axis=1), 1)

    def keep(self, which: np.ndarray) -> None:
        for name in ("points", "step_sizes", "taken", "diverged", "stuck", "_limits"):
            setattr(self, name, getattr(self, name)[which])

    def advance(self, steps: int, samples: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Take about this many steps, and return the times and points of `samples` even intervals along the way.

        They are `(trajectories, samples + 1)` and `(trajectories, samples + 1, n)`, and include both ends. The times
        begin at 0. For a map, `samples` must divide `steps`.
        """
        self._look_for_stiffness()
        self._spent += steps
        times = np.outer(self.step_sizes, steps * np.arange(samples + 1) / samples)
        paths = np.full((*times.shape, self.field.size), np.nan)
        moving = np.flatnonzero(~self.diverged & ~self.stuck)
        self.taken = np.full(len(times), float(steps))
        if not len(moving):
            return times, paths
        if self.flow:
            paths[moving], taken, failures = self.flow.solve(self.points[moving], times[moving], self.tolerance)
            self.taken[moving] = taken
            self.step_sizes[moving] *= (steps / taken.clip(min=1)).clip(max=8)
            self.step_sizes = self.step_sizes.clip(max=_LONGEST_STEP)
            self.stuck[moving] = failures == Failure.CHATTER
            # The duration was far too long for these. They stay where they are, and try a shorter one next time.
            waiting = moving[failures == Failure.TOO_MANY_STEPS]
            times[waiting], paths[waiting] = 0, self.points[waiting, None]
        else:
            paths[moving] = iterate(self.field, self.points[moving], steps, samples)
        lost = np.logical_or.accumulate(~(np.abs(paths).max(axis=2) < self._limits[:, None]), axis=1)
        paths[lost] = np.nan
        self.diverged |= lost[:, -1] & ~self.stuck
        self.points = np.where(lost[:, :1], self.points, paths[np.arange(len(paths)), (~lost).sum(axis=1) - 1])
        return times, paths

    def _look_for_stiffness(self) -> None:
        """Stability limits the explicit steps if they are not well below 1 / the largest eigenvalue."""
        if (
            not self.flow
            or self.flow.stiff
            or self._spent < self._next_check
            or self.field.size > _MOST_FOR_EIGENVALUES
        ):
            return
        self._next_check, some = 1.5 * self._spent, np.flatnonzero(~self.diverged & ~self.stuck)[:3]
        slopes = np.nan_to_num(self.field.slope(self.points[some]), posinf=0, neginf=0) if len(some) else []
        if any(
            h * np.abs(np.linalg.eigvals(slope)).max() > 1.5
            for h, slope in zip(self.step_sizes[some], slopes, strict=True)
        ):
            self.flow = Flow(self.field, stiff=True)

    def require_bounded(self) -> None:
        """Raise a `DivergenceError` if any trajectory has failed."""
        for first in np.flatnonzero(self.stuck | self.diverged):
            cause = Failure.CHATTER if self.stuck[first] else Failure.STEP_VANISHED
            raise failure(self.field, cause, self.points[first])


def iterate(field: Field, starts: np.ndarray, steps: int, samples: int) -> np.ndarray:
    """The points of the map a ← a + d after each of `samples` equal numbers of steps, with the starts first."""
    paths = np.repeat(starts[:, None], samples + 1, axis=1)
    for sample in range(1, samples + 1):
        for _ in range(steps // samples):
            starts = starts + field.flow(starts)
        paths[:, sample] = starts
    return paths


def failure(field: Field, cause: int, point: np.ndarray) -> DivergenceError:
    """The error for a trajectory that could not be followed much beyond `point`."""
    if cause == Failure.CHATTER:
        return DivergenceError(
            "The trajectory sticks to a threshold at which the velocity jumps, because the flow leads into it from "
            "both sides. Replace the sign or the threshold with a steep tanh or logistic."
        )
    return DivergenceError(
        f"The trajectory diverges: {field.free_names[np.abs(point).argmax()]} grows without bound, or the state "
        "reaches a place where the dynamics are not finite. Try another start=."
    )


def fastest_rate(field: Field, points: np.ndarray) -> np.ndarray:
    """A unit of inverse time at each point: a bound on the Jacobian's eigenvalues, or the relative speed if larger."""
    speeds = (np.abs(field.flow(points)) / (1 + np.abs(points))).max(axis=1)
    bounds = np.nan_to_num([speeds, np.abs(field.slope(points)).sum(axis=2).max(axis=1)], posinf=0).max(axis=0)
    return np.where(bounds > 1 / _LONGEST_STEP, bounds, 1)  # where nothing moves, any rate will do


def _with_error_control(model: Model, solver: str) -> Model:
    """The model's dynamics alone, without its noise and its error, for one of the solvers with error control.

    These solvers hold one tangent to the tolerance, in a direction that moves each trainable parameter in proportion
    to its value. So the weights are fixed here, and each start is declared as a parameter whose value is the
    variable's characteristic size. The steps then resolve a change of the start, even at rest or far from the origin.
    """
    parts = [part | {"trainable": False} if "trainable" in part else part for part in model._record["parts"]]
    changes = {"discrete": False, "parts": parts}
    settings = {"solver": solver, "substeps": 1, "rtol": None, "atol": None}
    return derived_model(model, ("flow", solver), _with_sized_starts, changes, **settings)[0]


def _with_sized_starts(network: Network) -> None:
    network._unmeasured()
    network.error = 0  # only a kernel with an error can run the adjoint
    for variable in network._variables():
        variable.noise, variable.start = 0, variable.parameter(_SIZE.format(variable.name), 1.0)
