"""A run as a function of arrays, with its vector-Jacobian product. The JAX and PyTorch layers both wrap this."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...dsl import values
from ...dsl.callers import warn
from ...dsl.exceptions import DataError
from ...dsl.parameters import Parameter
from ..data.rows import Labels, labelled, labels_of
from ..data.trials import End, Trials
from ..execution.inputs import require_trials
from ..execution.packing import Params
from ..model import Model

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


@dataclass(frozen=True)
class Layer:
    """One call of a model. Its methods take the arrays in the order of `keys`."""

    model: Model
    trials: Trials
    keys: tuple[Key, ...]
    labels: Mapping[str, Labels]
    noise: bool
    threads: int | None
    memory: float | None

    def __post_init__(self) -> None:
        require_trials(self.trials)
        known = self.model._executor.network.data
        for kind, name in self.keys:
            # Trials ignore unknown data, so a misspelt name would silently leave their own data in use.
            if kind == "data" and name not in known:
                raise DataError(
                    f"data has {values.shown(name)}, which the model lacks. It has {values.listed(known)}."
                    + values.suggestion(name, known)
                )

    def shapes(self, given: Sequence[tuple[int, ...]]) -> dict[str, tuple[int, ...]]:
        """Return the shapes of the results of `forward` for inputs of these shapes, by running a single step."""
        params, trials = self._split([np.broadcast_to(1.0, shape) for shape in given])
        brief = trials.replace(end=End(time=np.finfo(float).tiny), t0=None)
        run = self.model.simulate(
            params, brief, seed=0, noise=self.noise, last=True, strict=False, threads=self.threads
        )
        return {name: (trials.count, trials.samples, *a.shape[2:]) for name, a in (run.a | run.outputs).items()}

    def forward(self, arrays: Sequence[np.ndarray], seed: int) -> dict[str, np.ndarray]:
        """Return the activations, with 0 past a trial's end, since NaN would spoil the gradient of what reads them."""
        params, trials = self._split(arrays)
        run = self.model.simulate(params, trials, seed=seed, noise=self.noise, threads=self.threads)
        self._warn_of_bounds(params)
        beyond, results = np.arange(trials.samples) >= run.lengths[:, None], {}
        for name, a in (run.a | run.outputs).items():
            results[name] = np.empty((trials.count, trials.samples, *a.shape[2:]), self.model.dtype)
            results[name][:, : a.shape[1]] = a
            results[name][beyond] = 0
        return results

    def backward(
        self, arrays: Sequence[np.ndarray], seed: int, cotangents: Mapping[str, np.ndarray], wanted: Sequence[bool]
    ) -> list[np.ndarray | None]:
        """Return the gradient of each `wanted` array. That of a parameter that is not trainable is 0."""
        params, trials = self._split(arrays)
        options: dict[str, Any] = {"seed": seed, "noise": self.noise, "threads": self.threads}
        if trials.end:
            longest = self.model.simulate(params, trials, last=True, **options).lengths.max()
            cotangents = {name: cotangent[:, :longest] for name, cotangent in cotangents.items()}
        pulled = self.model.vjp(params, trials, cotangents, memory=self.memory, **options)

        def gradient(kind: str, name: str, array: np.ndarray) -> np.ndarray:
            if kind == "data" and np.isnan(array).any():
                warn(
                    f"The data {name!r} holds NaN and is being differentiated, so the gradient of whatever computed "
                    "it is likely to be NaN too. Pad short trials with 0 before they enter the encoder."
                )
            found = getattr(pulled, kind).get(name)
            if found is None:
                return np.zeros_like(array)
            if kind == "params" and (parameter := _symmetric(self.model, name)):
                diagonal = parameter.upper() & parameter.transposed(parameter.upper())
                found = np.where(diagonal, found, found / 2)  # the two halves share G + Gᵀ
            return np.asarray(found, array.dtype).reshape(array.shape)

        return [gradient(*key, x) if want else None for key, x, want in zip(self.keys, arrays, wanted, strict=True)]

    def _split(self, arrays: Sequence[np.ndarray]) -> tuple[Params, Trials]:
        given: dict[str, Params] = {"params": {}, "data": {}, "start": {}}
        for (kind, name), array in zip(self.keys, arrays, strict=True):
            given[kind][name] = array
        params = with_labels(symmetrised(self.model, given.pop("params")), self.labels)
        return params, _with_arrays(self.trials, given)

    def _warn_of_bounds(self, params: Params) -> None:
        for name, (lower, upper) in bounds(self.model).items():
            value = np.asarray(params[name])
            if not np.allclose(np.clip(value, lower, upper), value, rtol=4 * np.finfo(np.float32).eps, atol=0):
                warn(
                    f"The parameter {name!r} has left its bounds or sign, which other libraries' optimisers do not "
                    "know of. After each update, call layer.project() in PyTorch, or layer.project(params) in JAX."
                )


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
