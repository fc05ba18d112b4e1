"""The noise of `net.observe(name, expr)`, whose best value at any other parameters is the residuals' root mean square.

A search that always takes that value minimises Σ n log RSS over the observed quantities. With one, its minimum is that
of ordinary least squares, in any units and from any initial noise.
"""

from __future__ import annotations

import copy
import functools
import math

import numpy as np

from ..execution.executor import Options
from ..execution.inputs import BoundTrials
from ..execution.simulation import Simulation
from ..model import Model
from .derived import sample_weights
from .squares import BY_LENGTH

_Readings = tuple[np.ndarray, np.ndarray, np.ndarray]


class FittedNoise:
    """`places` has the packed index of each noise that is free, by observed quantity."""

    def __init__(self, model: Model, bound: BoundTrials, moving: np.ndarray) -> None:
        self._executor, self._bound = model._executor, bound
        network, trials = self._executor.network, bound.trials
        weights_known = not (network.integrate in BY_LENGTH or trials.end or trials.step_distance)
        places = {name: int(bound.packing.places[std]) for name, std in network.stds.items()}
        self.places = {name: place for name, place in places.items() if moving[place] and weights_known}
        self._last: tuple[bytes, dict[str, float | None]] = (b"", {})

    def without(self, place: int) -> FittedNoise:
        others = copy.copy(self)
        others.places = {name: own for name, own in self.places.items() if own != place}
        return others

    def at_best(self, packed: np.ndarray, options: Options) -> np.ndarray:
        """Return the parameters with each free noise at its best. One that has no finite residuals is left as it is."""
        best, (last, found) = packed.copy(), self._last
        if last != packed.tobytes():  # a search asks again when it accepts a point
            found = {name: _spread(*each, packed.dtype) for name, each in self.residuals(packed, options).items()}
            self._last = packed.tobytes(), found
        for name, place in self.places.items():
            best[place] = found[name] or best[place]
        return best

    def residuals(self, packed: np.ndarray, options: Options) -> dict[str, _Readings]:
        """For each quantity with a free noise, the residuals, data and weights of the readings that count."""
        if not self.places:
            return {}
        arrays, found = self._executor.system.quantities, {}
        names = list(dict.fromkeys(arrays[name] for name in self.places))
        simulation = Simulation(self._executor, self._bound, options, names, self._bound.trials.samples, checked=[])
        simulation.run(packed)
        for name in self.places:
            (counts, data, weights), run = self._readings[name], simulation.arrays[arrays[name]]
            with np.errstate(over="ignore", invalid="ignore"):
                own = (run[counts] - data).astype(float, copy=False)
            finite = np.isfinite(own)
            found[name] = own[finite], data[finite], weights[finite]
        return found

    @functools.cached_property
    def _readings(self) -> dict[str, _Readings]:
        trials, found = self._bound.trials, {}
        weights = sample_weights(self._executor.network.integrate, trials)[:, :, None]
        for name in self._executor.network.stds:
            counts = ~np.isnan(data := trials.data[name]) & (weights > 0)
            found[name] = counts, data[counts].astype(self._executor.dtype), (weights * counts)[counts]
        return found


def _spread(residuals: np.ndarray, data: np.ndarray, weights: np.ndarray, dtype: np.dtype) -> float | None:
    if not len(residuals):
        return None
    # On exact data the likelihood has no maximum, so the noise stops at the data's rounding.
    floor = float(np.finfo(dtype).eps) * (float(abs(data).max()) or 1)
    size = max(abs(residuals).max(), floor)
    return max(size * math.sqrt((weights * (residuals / size) ** 2).sum() / weights.sum()), floor)
