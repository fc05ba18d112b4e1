"""The residuals of a sum of squares, as the outputs of a derived network, and their normal equations."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from .. import resources
from ..data.trials import Trials
from ..execution.executor import Options
from ..execution.inputs import BoundTrials
from ..execution.interface import Task, output, outputs
from ..execution.simulation import Simulation
from ..execution.slots import direction_places
from ..model import Model, Network
from .derived import derived_model, free_name, sample_weights
from .sensitivities import of_arrays, trial_places
from .squares import Square, is_gated, penalties, squares

_VALUES_AT_A_TIME = 2**22


class Products(NamedTuple):
    """Some trials' share of the loss ½ rᵀr, and each trial's JᵀJ and Jᵀr over the packed values at its `places`."""

    loss: float
    places: np.ndarray
    curvature: np.ndarray
    gradient: np.ndarray


class Residuals:
    """The residuals of a model on some trials. Its methods take the packed parameters of `model`.

    Those parameters are a prefix of the derived network's. With a `likelihood` or priors, the products hold only the
    curvature, and the loss and its gradient are the model's own.
    """

    def __init__(
        self, model: Model, bound: BoundTrials, moving: np.ndarray, factors_only: bool = False, expected: bool = False
    ) -> None:
        network, trials = model._executor.network, bound.trials
        self.squares, has_constants = squares(network, expected)
        self.likelihood, self._declared = (
            bool(network.likelihoods or bound.packing.has_priors),
            (model._executor, bound),
        )
        self.leaves_constants = has_constants and not self.likelihood
        edit = functools.partial(_add_outputs, found=self.squares, factors_only=factors_only)
        derived, (masks, weight) = derived_model(model, ("residuals", factors_only, *self.squares), edit)
        self._executor = executor = derived._executor
        self._names = list(executor.system.readouts.values())
        self._packing = executor.packing_with(*bound.packing.axes.items())
        self._moving, self._size = moving, sum(square.size for square in self.squares)

        data = {name: x for name, x in trials._arrays["data"].items() if name in network.data}
        incomplete = {name for name in data if trials._first(np.isnan(data[name]))}
        data[weight] = np.sqrt(sample_weights(network.integrate, trials))[:, :, None]
        for square, mask in zip(self.squares, masks, strict=True):
            missing = (np.isnan(data[name]) for name in incomplete & square.targets)
            missing = (gaps.any(axis=2, keepdims=True) if square.together else gaps for gaps in missing)
            data[mask] = 1.0 * ~functools.reduce(np.logical_or, missing, np.zeros((1, 1, square.size), bool))
        self._trials, self._weight, self._masks = trials.replace(data=data), weight, masks

    def weights(self) -> list[np.ndarray]:
        """For each square, return the square roots of its residuals' weights, `(trials, samples, units)`."""
        data = self._trials.data
        return [data[self._weight] * data[mask] for mask in self._masks]

    def values(self, packed: np.ndarray, options: Options) -> list[np.ndarray]:
        """Return each square's weighted residuals, `(trials, samples, units)`, with 0 where a target is missing."""
        return self._run(self._padded(packed), self._bind(self._trials), options)

    def readings(self, packed: np.ndarray, options: Options, least: int) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        """For each square that compares the run with data, by its index, the residuals and where they are present.

        If there cannot be `least` in all, nothing is run and there are none.
        """
        measured = [square.measured for square in self.squares]
        wanted = measured if self.likelihood else [not penalty for penalty in penalties(self.squares)]
        if sum(map(np.count_nonzero, itertools.compress(self.weights(), wanted))) < least:
            return {}
        found = zip(wanted, self.values(packed, options), strict=True)
        return {at: (own, np.isfinite(own) & (own != 0)) for at, (is_wanted, own) in enumerate(found) if is_wanted}

    def jacobians(self, packed: np.ndarray, options: Options) -> Iterator[tuple[slice, np.ndarray, list[np.ndarray]]]:
        """Yield some trials at a time, their `trial_places`, and slopes `(trials, samples, units, directions)`."""
        trials, sizes = self._trials, {name: own.size for name, own in zip(self._names, self.squares, strict=True)}
        size = max(_VALUES_AT_A_TIME // (trials.samples * self._size * len(direction_places(self._packing)[0])), 1)
        for at in range(0, trials.count, size):
            bound = self._bind(trials if size >= trials.count else trials[at : at + size])
            slopes, places = of_arrays(self._executor, self._padded(packed), bound, options, sizes)
            yield slice(at, at + size), places, [own.mT for own in slopes]

    def loss(self, packed: np.ndarray, options: Options) -> float:
        if self.likelihood:
            executor, declared = self._declared
            return executor.score(packed, declared, options).loss
        return sum(_half_square(self._run(self._padded(packed), bound, options)) for bound, _ in self._parts)

    def products(self, packed: np.ndarray, options: Options) -> Iterator[Products]:
        packed, offsets = self._padded(packed), self._executor.kernel("forward").structs.values
        count = self._directions["direction_count"]
        for bound, places in self._parts:
            trials = bound.trials.count
            if self.likelihood:
                residuals = [np.zeros((trials, 1, square.size), packed.dtype) for square in self.squares]
            else:
                residuals = self._run(packed, bound, options)
            sums, loss = np.zeros((trials, count + 1, count)), _half_square(residuals)
            if np.isfinite(loss):
                given = [output(r, offsets[name], r.shape[2]) for name, r in zip(self._names, residuals, strict=True)]
                more: dict[str, Any] = {
                    "products": sums,
                    "columns": np.zeros((trials, count, self._size)),
                    "residual_count": self._size,
                }
                more |= outputs("output", given) | self._directions
                self._executor.perform(Task.SENSITIVITIES, "forward", bound, options, packed, **more)
            if not bound.rows:
                sums, places = sums.sum(axis=0, keepdims=True), places[:1]
            yield Products(loss, places, sums[:, :count], sums[:, count])

    @functools.cached_property
    def _directions(self) -> dict[str, Any]:
        return self._executor.directions("forward", self._packing, self._moving)

    @functools.cached_property
    def _parts(self) -> list[tuple[BoundTrials, np.ndarray]]:
        """The trials in batches, each with the packed index of every sensitivity direction in each trial."""
        trials, first = self._trials, self._directions["directions"]["place"]
        each = len(first) * (len(first) + self._size) + trials.samples * self._size
        resources.require(40 * each, f"Least squares in {len(first):,} values", "Use dm.LBFGS().")
        size, parts = max(_VALUES_AT_A_TIME // each, 16 if each < _VALUES_AT_A_TIME else 1), []
        for at in range(0, trials.count, size):
            bound = self._bind(trials if size >= trials.count else trials[at : at + size])
            parts.append((bound, trial_places(bound, first)))
        return parts

    def _bind(self, trials: Trials) -> BoundTrials:
        return self._executor.bind(trials, scoring=False, packing=self._packing)

    def _padded(self, packed: np.ndarray) -> np.ndarray:
        return np.concatenate([packed, np.zeros(self._packing.size - len(packed), packed.dtype)])

    def _run(self, packed: np.ndarray, bound: BoundTrials, options: Options) -> list[np.ndarray]:
        simulation = Simulation(self._executor, bound, options, self._names, bound.trials.samples)
        for array in simulation.arrays.values():
            array[:] = 0  # nothing is written past a trial's end
        simulation.run(packed)
        for array in simulation.arrays.values():
            array[simulation.faults >= 0] = np.nan
        return list(simulation.arrays.values())


def count_residuals(model: Model, bound: BoundTrials, packed: np.ndarray, counted: list[bool]) -> int:
    """Count the residuals of the `counted` squares that are not missing and have a weight other than 0."""
    moving = bound.packing.moving(())
    residuals = Residuals(model, bound, moving)
    if any(map(is_gated, residuals.squares)):
        present = Residuals(model, bound, moving, factors_only=True).values(packed, Options())
    else:
        present = residuals.weights()
    return sum(int(np.count_nonzero(x)) for x, wanted in zip(present, counted, strict=True) if wanted)


def log_weights(model: Model, bound: BoundTrials, packed: np.ndarray, counted: list[bool]) -> float:
    """Sum the logarithms of the factors of the residuals that `count_residuals` counts."""
    factors = Residuals(model, bound, bound.packing.moving(()), factors_only=True).values(packed, Options())
    return sum(float(np.log(abs(x[x != 0])).sum()) for x, wanted in zip(factors, counted, strict=True) if wanted)


def _half_square(arrays: list[np.ndarray]) -> float:
    with np.errstate(over="ignore"):
        return sum(float(np.square(array, dtype=float).sum()) for array in arrays) / 2


def _add_outputs(net: Network, found: list[Square], factors_only: bool) -> tuple[list[str], str]:
    """Add an output for each square. Return the inputs that mask each one's missing units, and that weight a sample."""
    net._unmeasured()
    velocities = {v.d: (1 - v.clamped) * v.dynamics for v in net._variables()}  # an output cannot read v.d
    weight, masks = net.inputs(free_name(net, "sample_weight"), 1), []
    for number, square in enumerate(found):
        masks.append(mask := net.inputs(free_name(net, f"present_{number}"), square.size))
        value = (square.factor * (square.gate if factors_only else square.root)).xreplace(velocities)
        residual = sp.Piecewise((weight.a * value, weight.a * mask.a > 0), (0, True))
        net.output(free_name(net, f"residual_{number}"), residual)
    return [mask.name for mask in masks], weight.name
