"""The one cache of the models that fitting and the analyses derive from the user's, and helpers for making them."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from ...dsl.records import Record, from_record, to_record
from ..data.trials import Trials
from ..model import Model, Network

_MADE: weakref.WeakKeyDictionary[Model, dict[Hashable, Any]] = weakref.WeakKeyDictionary()


def derived_model(
    model: Model,
    key: Hashable,
    edit: Callable[[Network], Any] | None = None,
    changes: Record | None = None,
    **settings: Any,
) -> tuple[Model, Any]:
    """Return an edited copy of the model and the result of `edit`. Both are cached under `key`, with the kernels.

    `changes` replace entries of the network's record before the edit, and `settings` replace arguments of `compile`.
    """
    made = _MADE.setdefault(model, {})
    if key not in made:
        network = from_record(model._record | (changes or {}), Network)
        result = edit(network) if edit else None
        made[key] = Model(to_record(network), *model._recipe._replace(**settings)), result
    return made[key]


def free_name(network: Network, name: str) -> str:
    rows = {parameter.by for parameter in network._parameters.values()}
    while network._taken(name) or name in network._data or name in rows:
        name += "_"
    return name


def time_weights(times: np.ndarray) -> np.ndarray:
    """Weight each time by the gap after it, split among the samples at that time. The last uses the gap before it."""
    distinct, which, repeats = np.unique(times, return_inverse=True, return_counts=True)
    gaps = np.diff(distinct)
    return (np.append(gaps, gaps[-1]) / repeats)[which] if len(gaps) else np.ones(len(times))


def sample_weights(integrate: str, trials: Trials) -> np.ndarray:
    """Return each sample's weight in the loss, `(trials, samples)`, as docs/reference/contract.md defines it."""
    to_go = trials.lengths[:, None] - np.arange(trials.samples)
    weights = (to_go == 1 if integrate == "final" else to_go > 0).astype(float)
    if integrate == "time":
        for own, times, length in zip(weights, np.broadcast_to(trials.times, to_go.shape), trials.lengths, strict=True):
            own[:length] = time_weights(times[:length])
    if integrate == "mean":
        return weights / weights.sum()
    return weights if integrate == "sum" else weights / weights.sum(axis=1, keepdims=True) / trials.count
