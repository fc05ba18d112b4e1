"""A run as a function of arrays, with its vector-Jacobian product. The JAX and PyTorch layers both wrap this."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from ...dsl import values
from ...dsl.callers import warn
from ...dsl.exceptions import DataError
from ...dsl.parameters import Parameter
from ..data.rows import Labels, labelled, labels_of
from ..data.trials import Trials
from ..execution.calls import Call
from ..execution.executor import Options
from ..execution.inputs import BoundTrials, require_trials
from ..execution.interface import Task
from ..execution.packing import Params
from ..execution.run_derivatives import pullback
from ..execution.simulation import Simulation
from ..model import Model
from .exchange import ArrayType, Buffer, Exchange, Link

_MOST_LAYERS = 8  # that a model keeps prepared
Key = tuple[str, str]  # "params", "data" or "start", and a name


def arguments(**given: Any) -> dict[Key, Any]:
    """Merge several dicts of arrays into one, keyed by `(kind, name)`."""
    for kind, arrays in given.items():
        if not isinstance(arrays, Mapping) and (arrays is not None or kind == "params"):
            raise DataError(f"{kind} is {values.shown(arrays)}. Use a dict from names to arrays.")
    return {(kind, name): array for kind, arrays in given.items() for name, array in (arrays or {}).items()}


def row_labels(params: Mapping[str, Any]) -> dict[str, Labels]:
    """Collect the parameters' row labels, which other libraries' arrays cannot carry."""
    return {name: labels for (_, name), array in arguments(params=params).items() if (labels := labels_of(array))}


def with_labels(params: Params, labels: Mapping[str, Labels]) -> Params:
    for name in labels.keys() & params.keys():
        if params[name].shape[:1] != (len(labels[name]),):
            raise DataError(
                f"The parameter {name!r} has shape {params[name].shape}, and the layer was made for the rows "
                f"{values.shown(labels[name])}. Make another layer for other rows."
            )
    return {name: labelled(array, labels.get(name)) for name, array in params.items()}


def symmetrised(model: Model, params: Mapping[str, Any]) -> dict[str, Any]:
    """Replace each symmetric matrix by (w + wᵀ) / 2, since another library's optimiser may break its symmetry."""
    result = dict(params)
    for name, w in params.items():
        if (parameter := _symmetric(model, name)) and tuple(w.shape) == parameter.shape:
            result[name] = (w + parameter.transposed(w)) / 2
    return result


def bounds(model: Model) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Return the range of each trainable parameter that has bounds or a sign. Masked entries are unbounded."""
    found = {}
    for name, parameter in model._executor.network.parameters.items():
        used = True if parameter.mask is None else parameter.mask
        lower, upper = parameter.range()
        if parameter.trainable and (np.isfinite(lower).any() or np.isfinite(upper).any()):
            found[name] = np.where(used, lower, -np.inf), np.where(used, upper, np.inf)
    return found


def layer_for(
    model: Model,
    trials: Trials,
    forms: dict[Key, ArrayType],
    labels: Mapping[str, Labels],
    is_double: bool,
    options: Options,
) -> PreparedLayer:
    """Return a layer from among the model's most recent ones, or else prepare it."""
    recent = model._executor.once(("layers",), lambda: functools.lru_cache(_MOST_LAYERS)(partial(PreparedLayer, model)))
    how = options.noise, options.threads, options.memory
    return recent(require_trials(trials), tuple(forms.items()), tuple(labels.items()), is_double, *how)


class PreparedLayer:
    """A model on given trials, as a function of a seed and of arrays of given forms. Its results have one precision."""

    def __init__(self, model: Model, trials: Trials, forms: Any, labels: Any, is_double: bool, *options: Any) -> None:
        self.model, self._executor, self._trials = model, model._executor, trials
        self.forms: dict[Key, ArrayType] = dict(forms)
        self._labels, self._options, self._bounds = dict(labels), Options(0, *options), bounds(model)
        network, system = self._executor.network, self._executor.system
        for kind, name in self.forms:
            # Trials ignore unknown data, so a misspelt name would silently leave their own data in use.
            if kind == "data" and name not in network.data:
                raise DataError(
                    f"data has {values.shown(name)}, which the model lacks. It has {values.listed(network.data)}."
                    + values.suggestion(name, network.data)
                )
            if kind == "data" and name in network.cubic:
                raise DataError(
                    f"data has {name!r}, a cubic input, whose spline is fitted to the trials. Put it in the trials, or "
                    "declare it with interpolate='linear'."
                )
            if kind == "start" and trials._equilibrates:
                raise DataError("start= does not go with trials that are equilibrated. Put the start in the trials.")
        own = self._load()[1].trials
        kept = {*self._executor.kernel().structs.values, *map(system.data.get, own._arrays["data"])}
        names = [
            *(name for name, array in system.activations.items() if array in kept),
            *self._executor.requirements.available(own),
        ]
        self.results = {name: ArrayType((own.count, own.samples, *network.shape(name)), is_double) for name in names}
        self.forward, self.backward = functools.cache(self._forward), functools.cache(self._backward)

    def warn_of(self, arrays: Sequence[np.ndarray], wanted: Sequence[Key] | None) -> None:
        """Warn of doubtful arguments of a run, or of its adjoint if any gradients are `wanted`."""
        for (kind, name), array in zip(self.forms, arrays, strict=False):
            if wanted and kind == "data" and (kind, name) in wanted and np.isnan(array).any():
                warn(
                    f"The data {name!r} holds NaN and is being differentiated, so the gradient of whatever computed "
                    "it is likely to be NaN too. Pad short trials with 0 before they enter the encoder."
                )
            if not wanted and kind == "params" and name in self._bounds:
                inside, rounding = np.clip(array, *self._bounds[name]), 4 * np.finfo(np.float32).eps
                if not np.allclose(inside, array, rtol=rounding, atol=0, equal_nan=True):
                    warn(
                        f"The parameter {name!r} has left its bounds or sign, which other libraries' optimisers do not "
                        "know of. After each update, call layer.project() in PyTorch, or layer.project(params) in JAX."
                    )

    def raise_failure(self, arrays: Sequence[np.ndarray], seed: int, cotangents: Params | None = None) -> None:
        """Repeat a run that was not finite, or its adjoint, through the methods that find the cause."""
        params, trials = self._split(arrays)
        options: dict[str, Any] = {"seed": seed, "noise": self._options.noise, "threads": self._options.threads}
        lengths = self.model.simulate(params, trials, last=True, **options).lengths
        if cotangents is not None:
            longest = lengths.max() if trials.end else None
            self.model.vjp(params, trials, {name: x[:, :longest] for name, x in cotangents.items()}, **options)

    def _forward(self, names: tuple[str, ...]) -> Exchange:
        """From the seed and the arrays to these results, with 0 past a trial's end, where NaN would spoil gradients."""
        packed, bound = self._load()
        arrays = [self._executor.system.quantities[name] for name in names]
        run = self._simulation(bound, arrays)
        links = [self._link(name, run.arrays[array]) for name, array in zip(names, arrays, strict=True)]
        calls, results = [run.prepared()], [(self.results[n], link) for n, link in zip(names, links, strict=True)]
        return Exchange(calls, self._arguments(packed, bound, calls), results)

    def _backward(self, names: tuple[str, ...], wanted: tuple[Key, ...]) -> Exchange:
        """From the seed, the arrays and the cotangents of `names` to the `wanted` gradients."""
        executor, (packed, bound), first = self._executor, self._load(), None
        executor.require_gradient("vjp")
        count, samples, sizes = bound.trials.count, bound.trials.samples, executor.network.sizes
        if bound.struct.self_ending:  # as with the loss, the lengths and times that a run finds count as fixed
            first = self._simulation(bound, [])
            times = {"times": first.times, "times_step": samples} if bound.trials.step_distance else {}
            bound = bound.changed(self_ending=False, step_distance=0, lengths=first.lengths, **times)
        cotangents = {name: np.zeros((count, samples, sizes[name]), executor.dtype) for name in names}
        places = {key: _places(bound, key) for key in wanted if key[0] != "params"}
        places = {key: np.broadcast_to(x, (count, *x.shape[1:])) for key, x in places.items()}
        data, start = (
            {n: np.zeros(x.shape) for (k, n), x in places.items() if k == kind} for kind in ("data", "start")
        )
        seeded, members = pullback(executor, bound, cotangents, data, start, {})
        call = executor.prepared(Task.GRADIENT, "vjp", seeded, self._options, **members)

        def source(kind: str, name: str) -> Link:
            if kind == "params":  # the gradient of one that is not trainable is 0
                span, own = bound.packing.source(name)
                return Link(slopes := call.gradients[0, :-1][span], own[: len(slopes)])
            return Link((data if kind == "data" else start)[name], places[kind, name])

        calls = [call, first.prepared()] if first else [call]
        given = self._arguments(packed, bound, calls)
        given += [(self.results[name], [self._link(name, x)]) for name, x in cotangents.items()]
        return Exchange(calls, given, [(self.forms[key], source(*key)) for key in wanted])

    def _simulation(self, bound: BoundTrials, arrays: list[str]) -> Simulation:
        system, kept = self._executor.system, bound.trials.samples
        checked = [name for name in system.activations.values() if name in self._executor.kernel().structs.values]
        return Simulation(self._executor, bound, self._options, arrays, kept, checked, values_only=True)

    def _load(self) -> tuple[np.ndarray, BoundTrials]:
        """Check stand-ins for the arguments, which become the arrays that the jobs read."""
        stand_ins = [
            np.ones(form.shape) if kind == "params" else _indices(form) for (kind, _), form in self.forms.items()
        ]
        return self._executor.load(*self._split(stand_ins), scoring=False)

    def _arguments(self, packed: np.ndarray, bound: BoundTrials, calls: list[Call]) -> list[Buffer]:
        """Say where the seed and each array go. The seed is two words of 32 bits, which are copied as if floats."""
        for call in calls:
            call.states[0] = packed
        buffers = [(ArrayType((2,), False), [Link(call.seeds.view(np.float32), None) for call in calls])]
        for (kind, name), form in self.forms.items():
            if kind == "params":
                span, own = bound.packing.source(name)
                buffers.append((form, [Link(call.states[0, span], own) for call in calls]))
            else:
                buffers.append((form, [Link(bound.trials._arrays[kind][name], _places(bound, (kind, name)))]))
        return buffers

    def _link(self, name: str, own: np.ndarray) -> Link:
        """A result has the shape of its weights if it is a state on connections, and the kernel lists its entries."""
        structure, shape = self._executor.network.synaptic.get(name), self.results[name].shape
        return Link(own, structure.listed(np.arange(math.prod(shape)).reshape(shape)) if structure else None)

    def _split(self, arrays: Sequence[np.ndarray]) -> tuple[Params, Trials]:
        given: dict[str, Params] = {"params": {}, "data": {}, "start": {}}
        for (kind, name), array in zip(self.forms, arrays, strict=True):
            given[kind][name] = array
        return with_labels(given.pop("params"), self._labels), _with_arrays(self._trials, given)


def _indices(form: ArrayType) -> np.ndarray:
    """An array in which each entry is its own index, so that it shows where the trials put each."""
    size = math.prod(form.shape)
    return np.arange(size, dtype=form.dtype if size <= 2**24 else float).reshape(form.shape)


def _places(bound: BoundTrials, key: Key) -> np.ndarray:
    return bound.trials._arrays[key[0]][key[1]].astype(np.int64)


def _symmetric(model: Model, name: str) -> Parameter | None:
    parameter = model._executor.network.parameters.get(name)
    return parameter if parameter and parameter.symmetric else None


def _with_arrays(trials: Trials, given: dict[str, Params]) -> Trials:
    """Replace the trials' data and starts by the given arrays, which may also change the number of trials."""
    if not any(given.values()):
        return trials
    own = trials._arguments()
    changes: dict[str, Any] = {kind: own[kind] | arrays for kind, arrays in given.items()}
    count = max((len(x) for arrays in given.values() for x in arrays.values() if x.ndim > 1), default=1)
    others = [x for kind in ("data", "clamp", "start") for x in (own | changes)[kind].values() if x.ndim > 1]
    by_trial = trials.times.ndim > 1 or own["lengths"] is not None or trials.by or any(len(x) > 1 for x in others)
    replaces_batch = any(trials._shapes[kind].get(name, (1,))[0] > 1 for kind in given for name in given[kind])
    if count == 1 and (by_trial or not replaces_batch):
        count = trials.count  # an array with one trial applies to all
    if count != trials.count:
        changes |= {"count": count, "labels": None}
    try:
        return trials.replace(**changes)
    except DataError as error:
        if count == trials.count:
            raise
        raise DataError(
            f"data= and start= make a batch of {count}, and the trials have {trials.count}. {error} Select the "
            "batch's trials with trials[rows], or remove from the trials everything that differs between them."
        ) from None
