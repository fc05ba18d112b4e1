"""Velocities and Jacobians at a fixed number of states. Searches ask for them often, so each job is prepared once."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

import numpy as np

from ...runtime import resources
from ...runtime.data.trials import Trials
from ...runtime.execution.executor import Options
from ...runtime.execution.interface import Task
from ...runtime.execution.simulation import Simulation
from ...runtime.model import Model

_QUIET = Options(noise=False, threads=1)
_Run = Callable[[np.ndarray], object]


class Probe:
    """One-sample trials, whose starts are overwritten in place. The results are overwritten by the next call."""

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
        faults[:] = -1
        run(packed)
        velocities = np.concatenate(arrays, axis=1)
        velocities[faults >= 0] = np.nan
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
