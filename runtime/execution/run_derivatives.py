"""Derivatives of a run: vector-Jacobian products, forward sensitivities, and the Jacobian of the dynamics."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...codegen.ir.system import ACTIVATIONS
from ...dsl import values
from ...dsl.exceptions import DataError, DivergenceError
from .. import resources
from ..data.splines import Spline
from ..data.trials import Trials
from .executor import Executor, Options
from .inputs import BoundTrials
from .interface import Task, fill, output, outputs
from .packing import Params
from .runs import ByGroup
from .simulation import diagnose, simulate
from .slots import direction_places


@dataclass(frozen=True, eq=False)
class Cotangents:
    """The result of `model.vjp`: the gradients of Σ cotangent · a. Each has the shape of the array that was given.

    Attributes:
        params: The gradient with respect to each trainable parameter, by name.
        data: The gradient with respect to each data array of the trials, by name.
        start: The gradient with respect to each start array of the trials, by name.
    """

    params: Params
    data: dict[str, np.ndarray]
    start: dict[str, np.ndarray]


def vjp(executor: Executor, params: Any, trials: Trials, cotangents: Any, options: Options) -> Cotangents:
    packed, bound = executor.load(params, trials, scoring=False)
    synaptic = executor.network.synaptic
    executor.require_gradient("vjp")
    if trials.end or trials.step_distance:
        # As with the loss, the gradient treats the lengths and times that the run finds as fixed.
        found = simulate(executor, packed, bound, options, last=False, strict=True)
        bound = executor.bind(bound.trials._as_run(found.t, found.lengths), scoring=False, packing=bound.packing)
    given = _checked_cotangents(executor, bound.trials, cotangents)
    shapes = {name: (trials.count, *array.shape[1:]) for name, array in trials._arrays["data"].items()}
    shapes |= {name: (trials.count, *shape[1:]) for name, shape in trials._shapes["data"].items() if len(shape) == 3}
    size = 8 * sum(math.prod(shape) for shape in shapes.values())
    resources.require(2 * size, "The gradient of the data", "Take fewer trials at a time.")
    data = {name: np.zeros(shape) for name, shape in shapes.items()}
    start = {name: np.zeros((trials.count, 1, array.shape[2])) for name, array in bound.trials._arrays["start"].items()}
    # Each cubic input's curvatures have gradients too, which the spline passes on to the values.
    bends = {name: np.zeros_like(data[name]) for name in executor.system.curvatures if data[name].shape[1] > 1}
    seeded, members = pullback(executor, bound, given, data, start, bends)
    _, (slopes,), finite = executor.perform(Task.GRADIENT, "vjp", seeded, options, packed, **members)
    for name, by_curvature in bends.items():
        data[name] += Spline(bound.trials).pull_back(by_curvature)
    if not (finite and all(np.abs(x).max(initial=0) <= executor.largest for x in (*data.values(), *start.values()))):
        raise diagnose(executor, packed, bound, options, slopes, scoring=False)

    for name in start:
        start[name] *= ~np.isnan(bound.trials._arrays["start"][name])
        if trials._shapes["start"][name] == (1, 1):
            start[name] = start[name].sum(axis=2, keepdims=True)
        elif math.prod(trials._shapes["start"][name][1:]) != start[name].shape[2]:
            start[name] = synaptic[name].unlisted(start[name])

    def as_given(kind: str, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        shapes = trials._shapes[kind]
        summed = {name: x.sum(axis=0) if shapes[name][0] == 1 else x for name, x in arrays.items()}
        return {name: x.reshape(shapes[name]).astype(executor.dtype, copy=False) for name, x in summed.items()}

    return Cotangents(bound.packing.unpack_gradient(slopes), as_given("data", data), as_given("start", start))


def pullback(
    executor: Executor, bound: BoundTrials, cotangents: Params, data: Params, start: Params, curvatures: Params
) -> tuple[BoundTrials, dict[str, Any]]:
    """Describe a vector-Jacobian product, which adds to the float64 arrays in `data`, `start` and `curvatures`.

    Return the trials with their cotangents, and the other members of the job.
    """
    kernel, sizes, wanted = executor.kernel("vjp"), executor.network.sizes, []
    system, places = kernel.system, kernel.structs.gradient
    given = [cotangents[name] if name in cotangents else np.zeros((1, 1, size)) for name, size in sizes.items()]

    def want(x: np.ndarray, *arrays: str | None, early: bool = False) -> None:
        """Add to `x` the adjoints of the array that holds a sample of it, and of one that holds the next sample."""
        for ahead, array in enumerate(arrays):
            if array in places:
                wanted.append(fill(output(x, places[array], x.shape[2]), ahead=ahead, early=early))

    for name, x in data.items():
        want(x, system.data.get(name), system.ahead.get(name), early=name in bound.trials._arrays["equilibrate"])
    for name, x in start.items():
        want(x, system.given_starts.get(name))
    for name, x in curvatures.items():
        want(x, *system.curvatures[name])
    starts = [output(x, kernel.structs.values[system.activations[name]], x.shape[2]) for name, x in start.items()]
    more = outputs("data_adjoint", wanted) | outputs("start_adjoint", starts)
    if any(data[name].shape[1] > 1 for name in data.keys() & executor.requirements.driving):
        # Step to every sample: each has its own gradient, even if it equals the previous one.
        bound, more["by_samples"] = bound.changed(breaks=None), True
    return bound.with_streams(given), more


def _checked_cotangents(executor: Executor, trials: Trials, cotangents: Any) -> dict[str, np.ndarray]:
    """Check the cotangents, and list those of states on connections."""
    groups = executor.network.sizes
    if not isinstance(cotangents, Mapping):
        raise DataError(
            f"The cotangents are {values.shown(cotangents)}. Use a dict such as {{'h': array}}, shaped as run.a."
        )
    found = {}
    for name, value in cotangents.items():
        if name not in groups:
            raise DataError(
                f"There is a cotangent for {values.shown(name)}, which is not a group or an output. "
                f"Those are: {values.listed(groups)}.{values.suggestion(name, groups)}"
            )
        array, shape = (
            values.real_array(value, f"The cotangent of {name!r}"),
            (trials.count, trials.samples, *executor.network.shape(name)),
        )
        if array.shape != shape:
            raise DataError(
                f"The cotangent of {name!r} has shape {array.shape}. It needs that of run[{name!r}], {shape}."
            )
        if place := trials._first(~(np.abs(array) <= executor.largest)):
            raise DataError(
                f"The cotangent of {name!r} is {array[place]} in trial {place[0]}, sample {place[1]}. Use numbers that "
                f"are finite in {executor.dtype}, and 0 for a sample that does not count."
            )
        structure = executor.network.synaptic.get(name)
        found[name] = np.ascontiguousarray(structure.listed(array) if structure else array)
    return found


def sensitivities(executor: Executor, params: Any, trials: Trials, options: Options) -> dict[str, Params]:
    (packed, bound), kernel = executor.load(params, trials, scoring=False), executor.kernel("forward")
    packing, synaptic = bound.packing, executor.network.synaptic
    executor.require_gradient("vjp")
    system, offsets = kernel.system, kernel.structs.values
    names = [*system.activations, *executor.requirements.available(trials)]
    sizes = {name: executor.network.sizes[name] for name in names if system.quantities[name] in offsets}
    entries = packing.trained + 1 + sum(places.size for places in packing.places.values())
    resources.require(
        trials.count * trials.samples * sum(sizes.values()) * entries * executor.dtype.itemsize,
        f"The sensitivities of {trials.count:,} trials and {trials.samples:,} samples to {packing.trained:,} values",
        "Take fewer trials or samples, or use model.vjp.",
    )
    # Each trial reads one row, so the slopes by the other rows are zeros, and their number is quadratic in the rows.
    others = sum(packing.places[name][1:].size for name in packing.trainable if packing.parameters[name].by)
    if (zeros := trials.count * trials.samples * sum(sizes.values()) * others * executor.dtype.itemsize) > 10**8:
        raise DataError(
            f"The sensitivities of {trials.count:,} trials would hold {zeros / 1e6:,.0f} MB of zeros, for the rows of "
            "by= that a trial does not read. Take one row at a time, with model.select, or use model.vjp."
        )
    run = simulate(executor, packed, bound, options, last=True, strict=True)
    arrays, places = [system.quantities[name] for name in sizes], direction_places(packing)[0]
    # The spare direction stays 0, and serves the masked weights.
    found = dict(zip(sizes, tangents(executor, packed, bound, options, arrays, spare=1), strict=True))
    direction = np.full(packing.trained + 1, len(places))
    direction[places] = np.arange(len(places))
    for name in found.keys() & system.activations.keys():
        require_finite_tangents(found[name])
    longest = int(run.lengths.max()) if trials.end else trials.samples
    beyond, results = np.arange(longest) >= run.lengths[:, None], ByGroup()

    def by_parameter(by_direction: np.ndarray, name: str) -> np.ndarray:
        if (by := packing.parameters[name].by) is None:
            return by_direction[..., direction[packing.places[name]]]
        slopes = np.zeros((*by_direction.shape[:-1], *packing.places[name].shape), executor.dtype)
        own_row: Any = (np.arange(trials.count), *[slice(None)] * (by_direction.ndim - 2), bound.rows[by])
        slopes[own_row] = by_direction[..., direction[packing.places[name][0]]]
        return slopes

    for group, array in found.items():
        array = synaptic[group].unlisted(array[:, :longest]) if group in synaptic else array[:, :longest]
        results[group] = {name: by_parameter(np.moveaxis(array, 2, -1), name) for name in packing.trainable}
        for slopes in results[group].values():
            slopes[beyond] = np.nan
    return results


def tangents(
    executor: Executor, packed: np.ndarray, bound: BoundTrials, options: Options, arrays: Sequence[str], spare: int = 0
) -> list[np.ndarray]:
    """The forward sensitivities of the kernel's arrays, each `(trials, samples, directions + spare, units)`."""
    kernel, trials, directions = executor.kernel("forward"), bound.trials, len(direction_places(bound.packing)[0])
    sizes = [kernel.system.arrays[name].size for name in arrays]
    found = [np.zeros((trials.count, trials.samples, directions + spare, size), executor.dtype) for size in sizes]
    wanted = [output(x, kernel.structs.values[name], x.shape[3]) for name, x in zip(arrays, found, strict=True)]
    executor.perform(Task.SENSITIVITIES, "forward", bound, options, packed, **outputs("output", wanted))
    return found


def require_finite_tangents(slopes: np.ndarray) -> None:
    if not np.isfinite(slopes).all():
        raise DivergenceError(
            "The run is finite, but its sensitivities are not. Look for a root, power or log at zero, where the slope "
            "is infinite. In a long or chaotic trial they can overflow: shorten it, or use float64."
        )


def start_gradient(
    executor: Executor, packed: np.ndarray, bound: BoundTrials, options: Options, variant: str, **more: Any
) -> np.ndarray:
    """The gradient of the loss with respect to the starts, `(trials, n)`. Unlike `vjp`, it needs no other kernel."""
    found = np.zeros((bound.trials.count, 1, executor.state_size))
    wanted = output(found, executor.kernel(variant).structs.values[ACTIVATIONS], executor.state_size)
    executor.perform(Task.GRADIENT, variant, bound, options, packed, **outputs("start_adjoint", [wanted]), **more)
    return found[:, 0]


def jacobians(executor: Executor, packed: np.ndarray, bound: BoundTrials, options: Options, variant: str) -> np.ndarray:
    """∂D/∂A at each trial's first sample."""
    shape = (bound.trials.count, executor.state_size, executor.state_size)
    resources.require(
        math.prod(shape) * executor.dtype.itemsize, f"Jacobians of shape {shape}", "Ask for fewer at a time."
    )
    found = np.zeros(shape, executor.dtype)
    if found.size:
        executor.perform(Task.JACOBIANS, variant, bound.first_sample(), options, packed, jacobians=found)
    return found
