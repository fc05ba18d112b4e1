"""The runs that the analyses of the dynamics need: velocities, Jacobians and trajectories from given states."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

import numpy as np

from ..codegen.ir.system import ACTIVATIONS
from . import resources
from .data.trials import Trials
from .execution.executor import Options
from .execution.gradients import start_gradient
from .execution.interface import Task
from .execution.simulation import Simulation
from .model import Model

_QUIET = Options(noise=False, threads=1)
_Run = Callable[[np.ndarray], object]


class Probe:
    """One-sample trials, whose starts are overwritten in place. The results are overwritten by the next call.

    Searches ask for these often, so each job is prepared once.
    """

    def __init__(self, model: Model, trials: Trials) -> None:
        self._model, self.trials = model, trials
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
        run, arrays, faults = self._simulation
        run(packed)
        velocities = np.concatenate(arrays, axis=1)
        # The kernel takes a start of NaN for one that was not given.
        velocities[(faults >= 0) | np.isnan(np.concatenate(self._starts, axis=2)).any(axis=(1, 2))] = np.nan
        return velocities

    def jacobians(self, packed: np.ndarray) -> np.ndarray:
        run, jacobians = self._linearisation
        jacobians[:] = 0
        run(packed)
        return jacobians

    @cached_property
    def _simulation(self) -> tuple[_Run, list[np.ndarray], np.ndarray]:
        executor = self._model._executor
        names = list(executor.system.velocities.values())
        simulation = Simulation(executor, executor.bind(self.trials, scoring=False), _QUIET, names, 1)
        return simulation.run, [simulation.arrays[name][:, 0] for name in names], simulation.faults

    @cached_property
    def _linearisation(self) -> tuple[_Run, np.ndarray]:
        executor = self._model._executor
        shape = (self.trials.count, executor.state_size, executor.state_size)
        resources.require(16 * shape[0] * shape[1] ** 2, f"Jacobians of shape {shape}", "Ask for fewer at a time.")
        jacobians = np.zeros(shape)
        bound = executor.bind(self.trials, scoring=False)
        return executor.prepared(
            Task.JACOBIANS, self._model._true_slopes, bound, _QUIET, jacobians=jacobians
        ), jacobians


def trajectories(model: Model, packed: np.ndarray, trials: Trials, rtol: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the states at the trials' samples, and each trial's outcome. A trial that fails raises no error."""
    bound, options = model._bind(trials, scoring=False), Options(noise=False)
    done = Simulation(model._executor, bound, options, [ACTIVATIONS], trials.samples, rtol=rtol, lossless=True)
    done.run(packed)
    return done.arrays[ACTIVATIONS], done.outcomes


def pull_back(model: Model, packed: np.ndarray, trials: Trials, at_end: np.ndarray, rtol: float) -> np.ndarray:
    """Return each row of `at_end` times ∂(end)/∂(start) of its trial."""
    bound, options = model._bind(trials, scoring=False), Options(noise=False)
    return start_gradient(model._executor, packed, bound, options, model._true_slopes, at_end, rtol=rtol, lossless=True)
