"""Draws new data and new subjects from a model."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ...dsl.exceptions import DataError
from ...dsl.measurements.discrete import Categorical
from ...dsl.measurements.priors import cuts, random_effects
from ..data.trials import Trials
from ..execution.executor import Options
from ..execution.inputs import BoundTrials
from ..execution.packing import Params
from ..execution.simulation import Simulation
from ..fitting.derived import derived_model, free_name
from ..model import Model, Network
from .priors import priors_of


class Predictor:
    """Computes the observations' distributions along the trials, for one vector of packed parameters after another."""

    def __init__(self, model: Model, bound: BoundTrials, options: Options) -> None:
        self._observations = model._executor.network.observations
        derived, outputs = derived_model(model, "predictions", _add_outputs)
        executor, trials = derived._executor, bound.trials
        arrays = {name: [executor.system.readouts[each] for each in own] for name, own in outputs.items()}
        names = [array for own in arrays.values() for array in own]
        bound = executor.bind(trials, scoring=False, packing=bound.packing)
        checked = [executor.system.activations[variable.name] for variable in executor.network.variables]
        self._simulation = Simulation(executor, bound, options, names, trials.samples, checked)
        self._call = self._simulation.prepared()
        self._arrays = {name: [self._simulation.arrays[array] for array in own] for name, own in arrays.items()}

    def __call__(self, packed: np.ndarray) -> dict[str, list[np.ndarray]]:
        """For each observation, the data's negative log-density and then the arguments. The arrays are used again."""
        self._call(packed)
        if fault := self._simulation.fault():
            raise fault
        return self._arrays

    def draw(self, name: str, arguments: list[np.ndarray], rng: np.random.Generator) -> np.ndarray:
        """Draw with arguments of one shape. Those of a category are its probabilities, along a further last axis."""
        own = self._observations[name]
        if isinstance(own, Categorical):
            below = arguments[0].cumsum(axis=-1)[..., :-1]
            return (below < rng.random((*below.shape[:-1], 1))).sum(axis=-1).astype(float)
        try:
            return own._drawn_with(arguments, rng)
        except ValueError as reason:
            raise DataError(f"The observation {name!r} cannot be drawn at these parameters: {reason}.") from None

    def chosen(self, name: str, where: np.ndarray) -> list[np.ndarray]:
        """The latest call's arrays for one observation, at the readings that `where` marks."""
        surprises, *arguments = self._arrays[name]
        if isinstance(self._observations[name], Categorical):
            return [surprises[where], arguments[0][where[..., 0]]]
        return [(x if x.shape == where.shape else np.broadcast_to(x, where.shape))[where] for x in self._arrays[name]]


def readings(trials: Trials, name: str, units: int) -> np.ndarray:
    """Where the trials have a reading, or every sample if they lack that data."""
    inside = (np.arange(trials.samples) < trials.lengths[:, None])[..., None]
    return inside & (~np.isnan(trials.data[name]) if name in trials.data else np.ones(units, bool))


def with_new_subjects(model: Model, params: Mapping[str, Any], trials: Trials, rng: np.random.Generator) -> Params:
    """Return the parameters, with the random effects of the trials' subjects drawn from the population."""
    executor = model._executor
    if not (names := random_effects(executor.network.parameters)):
        raise DataError(f"The network {model.name!r} has no random effects. Give a parameter with by= a prior=.")
    first = model.init(0, trials)
    own = {name: first[name] if name in names else value for name, value in params.items()}
    packed = (packing := executor.packing_for(own, trials)).pack(own)
    for name in names:  # in the order of declaration, since a prior may read an earlier effect
        if any(map(np.any, cuts(packing.parameters[name]))):
            raise DataError(f"The random effect {name!r} has bounds, so it cannot be drawn. Drop them.")
        for terms in priors_of(packing, [name]).terms:
            packed[terms.places[0]] = terms.prior._drawn_with(terms.arguments(packed), rng)
    return packing.unpack(packed)


def replicated(model: Model, params: Mapping[str, Any], trials: Trials, rng: np.random.Generator) -> Trials:
    """Return the trials with new draws in place of their readings."""
    network, data = model._executor.network, trials.data
    if not network.observations:
        raise DataError(f"The network {model.name!r} has no observations to draw. Declare them with net.observe.")
    packed, bound = model._executor.load(params, trials, scoring=False)
    predictor = Predictor(model, bound, Options(int(rng.integers(2**63))))
    for name in predictor(packed):
        where = readings(trials, name, network.data[name].size)
        data[name] = np.full(where.shape, np.nan)
        data[name][where] = predictor.draw(name, predictor.chosen(name, where)[1:], rng)
    return trials.replace(data=data)


def _add_outputs(net: Network) -> dict[str, list[str]]:
    net._unmeasured()
    names: dict[str, list[str]] = {}
    for name, observation in net._observations.items():
        own = observation._distribution
        arguments = [own._prediction()] if isinstance(own, Categorical) else own._arguments
        for expr in (own._at(observation.a).args[0], *arguments):
            names.setdefault(name, []).append(output := free_name(net, "predicted"))
            net.output(output, expr)
    return names
