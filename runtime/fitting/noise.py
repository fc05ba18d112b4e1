"""The noise of `net.observe(name, expr)`, whose best value at any other parameters is the residuals' root mean square.

A search that always takes that value minimises Σ n log RSS over the observed quantities. With one, its minimum is that
of ordinary least squares, in any units and from any initial noise.
"""

from __future__ import annotations

import copy
import functools

import numpy as np

from ..execution.executor import Options
from ..execution.inputs import BoundTrials
from ..execution.simulation import Simulation
from ..model import Model
from .derived import sample_weights
from .squares import BY_LENGTH


class FittedNoise:
    """`places` has the packed index of each noise that is free, by observed quantity."""

    def __init__(self, model: Model, bound: BoundTrials, moving: np.ndarray) -> None:
        self._executor, self._bound = model._executor, bound
        network, trials = self._executor.network, bound.trials
        weights_known = not (network.integrate in BY_LENGTH or trials.end or trials.step_distance)
        places = {name: int(bound.packing.places[std]) for name, std in network.stds.items()}
        self.places = {name: place for name, place in places.items() if moving[place] and weights_known}

    def without(self, place: int) -> FittedNoise:
        others = copy.copy(self)
        others.places = {name: own for name, own in self.places.items() if own != place}
        return others

    def at_best(self, packed: np.ndarray, options: Options) -> np.ndarray:
        """Return the parameters with each free noise at its best. One that has no finite residuals is left as it is."""
        best = packed.copy()
        for name, (residuals, data, weights) in self.residuals(packed, options).items():
            if len(residuals):
                # On exact data the likelihood has no maximum, so the noise stops at the data's rounding.
                floor = np.finfo(packed.dtype).eps * (abs(data).max() or 1)
                size = max(abs(residuals).max(), floor)
                best[self.places[name]] = max(size * np.average((residuals / size) ** 2, weights=weights) ** 0.5, floor)
        return best

    def residuals(self, packed: np.ndarray, options: Options) -> dict[str, tuple[np.ndarray, ...]]:
        """For each quantity with a free noise, the residuals, data and weights of the readings that count."""
        if not self.places:
            return {}
        arrays, trials = self._executor.system.quantities, self._bound.trials
        names = list(dict.fromkeys(arrays[name] for name in self.places))
        simulation = Simulation(self._executor, self._bound, options, names, trials.samples, checked=[])
        for array in simulation.arrays.values():
            array[:] = np.nan  # nothing is written past a trial's end
        simulation.run(packed)
        found = {}
        for name in self.places:
            data = trials.data[name].astype(packed.dtype, copy=False)
            with np.errstate(over="ignore", invalid="ignore"):
                residuals = simulation.arrays[arrays[name]] - data
            weights = np.broadcast_to(self._weights, residuals.shape)
            counts = np.isfinite(residuals) & (weights > 0)
            found[name] = tuple(x[counts].astype(float, copy=False) for x in (residuals, data, weights))
        return found

    @functools.cached_property
    def _weights(self) -> np.ndarray:
        return sample_weights(self._executor.network.integrate, self._bound.trials)[:, :, None]
