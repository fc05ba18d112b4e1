"""The runs that the analyses of the dynamics need: velocities, Jacobians and trajectories from given states."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from ..codegen.ir.system import ACTIVATIONS
from .data.trials import Trials
from .execution.calls import Call
from .execution.executor import Options
from .execution.run_derivatives import jacobians, start_gradient
from .execution.simulation import Simulation
from .model import Model

_QUIET = Options(noise=False, threads=1)


class Points:
    """One-sample trials, whose starts are overwritten in place. Searches ask for their velocities very often."""

    def __init__(self, model: Model, trials: Trials) -> None:
        self._executor, self.trials, self._bound = model._executor, trials, model._bind(trials, scoring=False)
        self._starts = [trials._arrays["start"][name] for name in model.variables]
        for start in self._starts:
            start.flags.writeable = True

    def load(self, states: np.ndarray) -> None:
        first = 0
        for start in self._starts:
            start[: len(states), 0] = states[:, first : first + start.shape[2]]
            first += start.shape[2]

    def velocities(self, packed: np.ndarray) -> np.ndarray:
        """`(trials, n)`, with a row of NaN wherever a velocity is not finite."""
        simulation, call = self._simulation
        call(packed)
        velocities = np.concatenate(list(simulation.arrays.values()), axis=2)[:, 0]
        # The kernel takes a start of NaN for one that was not given.
        velocities[(simulation.faults >= 0) | np.isnan(np.concatenate(self._starts, axis=2)).any(axis=(1, 2))] = np.nan
        return velocities

    def jacobians(self, packed: np.ndarray) -> np.ndarray:
        return jacobians(self._executor, packed, self._bound, _QUIET, self._executor.true_slopes)

    @cached_property
    def _simulation(self) -> tuple[Simulation, Call]:
        simulation = Simulation(self._executor, self._bound, _QUIET, list(self._executor.system.velocities.values()), 1)
        return simulation, simulation.prepared()


def trajectories(model: Model, packed: np.ndarray, trials: Trials, rtol: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the states at the trials' samples, and each trial's outcome. A trial that fails raises no error."""
    bound, options = model._bind(trials, scoring=False), Options(noise=False)
    done = Simulation(model._executor, bound, options, [ACTIVATIONS], trials.samples, rtol=rtol, lossless=True)
    done.run(packed)
    return done.arrays[ACTIVATIONS], done.outcomes


def pull_back(model: Model, packed: np.ndarray, trials: Trials, at_end: np.ndarray, rtol: float) -> np.ndarray:
    """Return each row of `at_end` times ∂(end)/∂(start) of its trial. The network's error must be 0."""
    executor, bound = model._executor, model._bind(trials, scoring=False)
    place = executor.kernel(variant := executor.true_slopes).structs.values[ACTIVATIONS]
    more = {"end_adjoints": at_end, "end_adjoints_at": place, "rtol": rtol, "lossless": True}
    return start_gradient(executor, packed, bound, Options(noise=False), variant, **more)
