"""The population with every effect at its centre. Levenberg-Marquardt fits that from any distance."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..fitting.problem import Problem, Slopes
from ..fitting.residuals import Residuals
from .effects import Effects

_WIDTH = 1e-6  # of a difference of the centres, relative to the value


class Pooled(Problem):
    """It has the population's entries. One that acts only through the subjects' differences has no slope, and stays."""

    def __init__(self, population: Problem, effects: Effects) -> None:
        vars(self).update(vars(population))
        self._effects = effects
        self.residuals = Residuals(self.model, self.bound, self.bound.packing.moving(()), expected=True)

    def moved(self, point: np.ndarray, step: np.ndarray) -> np.ndarray:
        return self._effects.at_centres(super().moved(point, step))

    def sums_of_squares(self, points: Sequence[np.ndarray]) -> list[float]:
        return [self._evaluate(point)[0] for point in points]

    def slopes(self, points: Sequence[np.ndarray]) -> list[Slopes]:
        return list(map(self._slopes, points))

    def _evaluate(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        joint = self._effects.joint(point, self._effects.scaling(point), np.zeros(self._effects.places.shape))
        loss, gradient = self.priors.evaluate(point)
        return joint.losses.sum() + loss, joint.by_packed + gradient[: len(joint.by_packed)]

    def _slopes(self, point: np.ndarray) -> Slopes:
        assert self.residuals
        ends = [self.moved(point, step) for step in np.diag(self.short_steps(point, _WIDTH))]
        by_step = np.array([(end - point) / (self.step(point, end)[at] or np.inf) for at, end in enumerate(ends)]).T
        (loss, gradient), curvature = self._evaluate(point), self._summed(point, self._of_priors(point)).curvature
        for part in self.residuals.products(point, self._options):
            own = by_step[part.places]
            curvature = curvature + np.tensordot(own, part.curvature @ own, ((0, 1), (0, 1)))
        return Slopes(loss, gradient @ by_step[: len(gradient)], curvature)
