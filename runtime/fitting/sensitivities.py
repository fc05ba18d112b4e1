"""Forward sensitivities in a form whose size is linear in the trials, since each has only its own row's values."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from ...dsl.exceptions import DataError
from .. import resources
from ..data.trials import Trials
from ..execution.executor import Executor, Options
from ..execution.inputs import BoundTrials
from ..execution.packing import Params
from ..execution.run_derivatives import require_finite_tangents, tangents
from ..execution.slots import direction_places
from ..model import Model


def trial_places(bound: BoundTrials, first: np.ndarray) -> np.ndarray:
    """Return the packed index of each direction in each trial, given those of the first row. Without rows, once."""
    places = np.repeat(first[None], bound.trials.count, axis=0) if bound.rows else first[None]
    for name, parameter in bound.packing.parameters.items():
        if parameter.by:
            row = bound.packing.places[name][0]
            places[:, np.isin(first, row)] += row.size * bound.rows[parameter.by][:, None]
    return places


def of_arrays(
    executor: Executor, packed: np.ndarray, bound: BoundTrials, options: Options, sizes: Mapping[str, int]
) -> tuple[list[np.ndarray], np.ndarray]:
    """Return the slopes of the kernel's arrays, each `(trials, samples, directions, units)`, and `trial_places`."""
    trials, first = bound.trials, direction_places(bound.packing)[0]
    resources.require(
        24 * trials.count * trials.samples * len(first) * sum(sizes.values()),
        f"The sensitivities of {trials.count:,} trials and {trials.samples:,} samples to {len(first):,} values",
        "Take fewer trials or samples.",
    )
    return tangents(executor, packed, bound, options, list(sizes)), trial_places(bound, first)


def of_quantity(
    model: Model, params: Params, trials: Trials, name: str, options: Options
) -> tuple[np.ndarray, np.ndarray]:
    """Return the slopes of `run[name]`, with the directions last, and `trial_places`."""
    executor, network = model._executor, model._executor.network
    (packed, bound), kernel = executor.load(params, trials, scoring=False), executor.kernel("forward")
    if (array := kernel.system.quantities.get(name)) not in kernel.structs.values:
        raise DataError(f"{name!r} depends on no parameter. Name a state variable, a layer or an output.")
    (slopes,), places = of_arrays(executor, packed, bound, options, {array: network.sizes[name]})
    if name in kernel.system.activations:
        require_finite_tangents(slopes)
    return np.moveaxis(network.synaptic[name].unlisted(slopes) if name in network.synaptic else slopes, 2, -1), places
