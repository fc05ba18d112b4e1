"""The uncertainty of the random effects: each subject's own, and what it inherits from the population's estimates."""

from __future__ import annotations

import numpy as np

from ...runtime.execution.packing import Params
from ...runtime.inference.populations import Population
from .curvature import Inverse


class Subjects:
    def __init__(self, problem: Population, point: np.ndarray, inverse: Inverse) -> None:
        effects, packing = problem.effects, problem.bound.packing
        z, self._covariances, self._slopes = problem.conditional(point)
        self._places, self._inverse = effects.places, inverse
        self._subject_of = np.full(packing.size, -1)
        self._subject_of[effects.places] = np.arange(len(z))[:, None]

        def shaped(by_subject: np.ndarray) -> Params:
            packed = np.zeros(packing.size)
            packed[effects.places] = by_subject
            return {name: own for name, own in packing.unpack(packed).items() if name in effects.names}

        self.errors = shaped(np.sqrt(self._covariances.diagonal(axis1=1, axis2=2) + inverse.spread(self._slopes)))
        seen = z[np.unique(effects.subjects)]
        shrunk = shaped(1 - seen.std(axis=0, ddof=1) if len(seen) > 1 else np.full(z.shape, np.nan))
        self.shrinkage = {name: np.asarray(own[0]) for name, own in shrunk.items()}
        self.logarithmic = {name: getattr(packing.parameters[name].prior, "_logarithmic", False) for name in shrunk}

    def deviation(self, by_step: np.ndarray, by_value: np.ndarray, places: np.ndarray) -> np.ndarray:
        """Return the standard errors of one trial's quantities, given also their slopes by the values at `places`."""
        subject = self._subject_of[places].max()
        by_effect = by_value[..., self._subject_of[places] >= 0]
        own = ((by_effect @ self._covariances[subject]) * by_effect).sum(axis=-1)
        return np.sqrt(own + self._inverse.spread(by_step + by_effect @ self._slopes[subject]))
