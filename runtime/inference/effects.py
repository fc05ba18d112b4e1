"""The random effects of all subjects, side by side: each run of a kernel serves every subject at once.

An effect is `centre + spread · z`, or the exponential of that, so its prior is standard normal in z. Arrays have a row
for each subject, and a column for each of its effects.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..execution.executor import Options
from ..execution.inputs import BoundTrials
from ..execution.interface import Task
from ..execution.packing import Packing
from ..fitting.residuals import Residuals
from ..model import Model
from .priors import priors_of

_MOST_STEPS, _REFRESHED_EVERY = 200, 10
_MOST_UNSEEN = 8  # steps whose gain is too small for the loss to confirm
_LONGEST, _SHORTEST = 3.0, 1e-6  # in spreads, and as a fraction of Newton's step


class Scaling(NamedTuple):
    """Converts between z and the effects, at one value of the population's parameters."""

    centre: np.ndarray  # the effect at z = 0
    spread: np.ndarray
    logarithmic: np.ndarray

    @classmethod
    def at(cls, packing: Packing, names: Sequence[str], packed: np.ndarray) -> Scaling:
        found = np.zeros((3, packing.trained))
        for terms in priors_of(packing, names).terms:
            mean, spread = terms.arguments(packed)
            own, logarithmic = terms.places[0], terms.prior._logarithmic
            found[0, own], found[1, own], found[2, own] = np.exp(mean) if logarithmic else mean, spread, logarithmic
        centre, spread, kinds = found[:, places_of(packing, names)]
        return cls(centre, np.where(spread > 0, spread, np.nan), kinds > 0)

    def effects(self, z: np.ndarray) -> np.ndarray:
        return np.where(self.logarithmic, self.centre * np.exp(self.spread * z), self.centre + self.spread * z)

    def z(self, effects: np.ndarray) -> np.ndarray:
        return np.where(self.logarithmic, np.log(effects / self.centre), effects - self.centre) / self.spread

    def slopes(self, effects: np.ndarray) -> np.ndarray:
        return self.spread * np.where(self.logarithmic, effects, 1)


class Joint(NamedTuple):
    """The negative log-density of each subject's data and z, less z's constant, and its gradient with respect to z."""

    losses: np.ndarray
    gradients: np.ndarray
    packed: np.ndarray  # the parameters, with the effects at z
    by_packed: np.ndarray  # the gradient of all the data's terms


def places_of(packing: Packing, names: Sequence[str]) -> np.ndarray:
    return np.hstack([packing.places[name].reshape(len(packing.places[name]), -1) for name in names])


class Effects:
    """Values that are not finite pass through these methods, so call them with NumPy's warnings off."""

    def __init__(self, model: Model, bound: BoundTrials, options: Options, names: Sequence[str]) -> None:
        self.names, self.places, packing = names, places_of(bound.packing, names), bound.packing
        self._executor, self._bound, self._options = model._executor, bound, options
        self.subjects = bound.rows[str(packing.parameters[names[0]].by)]  # of each trial
        self._residuals = Residuals(model, bound, ~packing.moving(names), expected=True)
        self._rtol = (model._recipe.rtol or 0) * bool(model.variables)

    def scaling(self, packed: np.ndarray) -> Scaling:
        return Scaling.at(self._bound.packing, self.names, packed)

    def joint(self, packed: np.ndarray, scaling: Scaling, z: np.ndarray) -> Joint:
        packed, by_trial = packed.copy(), np.zeros(len(self.subjects))
        packed[self.places] = effects = scaling.effects(z)
        how = Task.GRADIENT, "adjoint", self._bound, self._options, packed
        gradient = self._executor.perform(*how, trial_losses=by_trial).gradient
        losses = np.bincount(self.subjects, by_trial, len(z)) + (z * z).sum(axis=1) / 2
        gradients = gradient[self.places] * scaling.slopes(effects) + z
        return Joint(np.where(np.isfinite(losses + gradients.sum(axis=1)), losses, np.inf), gradients, packed, gradient)

    def information(self, packed: np.ndarray, scaling: Scaling) -> np.ndarray:
        """Return each subject's expected information about z, from its data and its prior."""
        (count, size), slopes = self.places.shape, scaling.slopes(packed[self.places])
        by_trial = np.concatenate([part.curvature for part in self._residuals.products(packed, self._options)])
        summed = np.zeros((count, size, size))
        np.add.at(summed, self.subjects, by_trial)
        return summed * slopes[:, :, None] * slopes[:, None] + np.eye(size)

    def at_centres(self, packed: np.ndarray) -> np.ndarray:
        centred = packed.copy()
        centred[self.places] = self.scaling(packed).centre
        return centred

    def likelier(self, packed: np.ndarray, other: np.ndarray) -> np.ndarray:
        """Give each subject the more probable of its effects in two vectors of one population."""
        scaling, found = self.scaling(packed), packed.copy()
        own, others = (self.joint(packed, scaling, scaling.z(each[self.places])).losses for each in (packed, other))
        places = self.places[others < own]
        found[places] = other[places]
        return found

    def at_modes(self, packed: np.ndarray) -> np.ndarray:
        """Move each subject's effects to their mode, by BFGS from the expected information.

        Each begins where it is, or at the population's centre if that is more probable.
        """
        if not np.isfinite((scaling := self.scaling(packed))[:2]).all():
            return packed
        z = np.nan_to_num(scaling.z(packed[self.places]), posinf=0, neginf=0)
        here, centre = self.joint(packed, scaling, z), self.joint(packed, scaling, 0 * z)
        stays = here.losses <= centre.losses
        z, losses = z * stays[:, None], np.minimum(here.losses, centre.losses)
        gradients, packed = np.where(stays[:, None], here.gradients, centre.gradients), packed.copy()
        if not np.isfinite(losses).all():
            return packed
        lengths, unseen, enough = np.ones(len(z)), np.zeros(len(z)), max(self._rtol**2 / 100, 1e-18)
        for count in range(_MOST_STEPS):
            packed[self.places] = scaling.effects(z)
            if count % _REFRESHED_EVERY == 0:
                inverses = inverted(self.information(packed, scaling))
            steps = -(inverses @ gradients[..., None])[..., 0]
            gains = -(steps * gradients).sum(axis=1)
            if not (active := (gains > enough) & (lengths > _SHORTEST) & (unseen < _MOST_UNSEEN)).any():
                break
            steps *= (active * lengths / np.maximum(abs(steps).max(axis=1) / _LONGEST, 1))[:, None]
            tried, noise = self.joint(packed, scaling, z + steps), (10 * self._rtol + 1e-13) * (1 + abs(losses))
            taken = active & (tried.losses < losses + noise * (gains < noise))
            inverses = _updated(inverses, steps * taken[:, None], tried.gradients - gradients)
            z[taken], losses[taken], gradients[taken] = (z + steps)[taken], tried.losses[taken], tried.gradients[taken]
            lengths, unseen = np.where(taken, 1, lengths / 4), unseen + (gains < noise)
        return packed


def inverted(matrices: np.ndarray) -> np.ndarray:
    """Invert symmetric matrices whose eigenvalues should be about 1 or more. One that is not finite counts as 1."""
    sound = np.isfinite(matrices).all(axis=(1, 2), keepdims=True)
    sizes, axes = np.linalg.eigh(np.where(sound, matrices, np.eye(matrices.shape[1])))
    return axes / np.maximum(sizes, 1e-3)[:, None] @ axes.mT


def _updated(inverses: np.ndarray, steps: np.ndarray, changes: np.ndarray) -> np.ndarray:
    """BFGS's update, for the subjects whose step showed a positive curvature."""
    bends = (steps * changes).sum(axis=1)[:, None, None]
    across = np.eye(steps.shape[1]) - steps[:, :, None] * changes[:, None] / bends
    return np.where(bends > 0, across @ inverses @ across.mT + steps[:, :, None] * steps[:, None] / bends, inverses)
