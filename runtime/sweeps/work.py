"""Trains and scores one pack of a sweep's runs, locally or on a worker."""

from __future__ import annotations

import dataclasses
import numbers
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...dsl import values
from ...dsl.exceptions import AccuracyWarning, BuildError, DataError, DynamoldError
from ..training.fit import Fit
from ..training.sources import draw
from ..training.train import train_many
from .plan import RESULTS, Setup, error_text

Score = Callable[[Fit], Any]
Start = tuple[int, dict[str, Any]]  # a seed, and the parameters that replace its initial values


@dataclass(frozen=True)
class Outcome:
    """A run's fit, or its failure. `scores` is None until the fit has been scored."""

    fit: Fit | None
    failure: str | None = None
    scores: dict[str, Any] | None = field(default=None, kw_only=True)
    unbuilt: bool = field(default=False, kw_only=True)  # this machine could not build the kernel


def train_pack(
    setup: Setup, starts: Sequence[Start], running: dict[str, Any], deliver: Callable[[dict[int, Outcome]], None]
) -> None:
    """Deliver an outcome for each start, by its index. On Ctrl-C, runs that have ended are still delivered."""
    model, training = setup.model, dict(setup.training)
    training["fixed"] = training["fixed"] or None
    try:
        params = [_initial_values(setup, *start) for start in starts]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", r"\d+ of \d+ fits diverged")
            warnings.filterwarnings("ignore", category=AccuracyWarning)  # the sweep warns once for all its runs
            seeds = [seed for seed, _ in starts]
            fits = train_many(model, setup.trials, seeds=seeds, params=params, progress=False, **training, **running)
    except Exception as problem:
        # One member may be at fault, through its initial values or the user's function. If so, retry each alone.
        shared = isinstance(problem, DynamoldError) and not isinstance(problem, DataError)
        if shared or len(starts) == 1:
            failed = Outcome(None, error_text(problem), unbuilt=isinstance(problem, BuildError))
            deliver(dict.fromkeys(range(len(starts)), failed))
            return
    except BaseException as interruption:
        so_far = enumerate(getattr(interruption, "fits", ()))
        deliver({index: _outcome(fit) for index, fit in so_far if fit.status != "interrupted"})
        raise
    else:
        deliver(dict(enumerate(map(_outcome, fits))))
        return
    for index, start in enumerate(starts):
        train_pack(setup, [start], running, lambda alone: deliver({index: alone[0]} if alone else {}))  # noqa: B023


def _initial_values(setup: Setup, seed: int, given: dict[str, Any]) -> dict[str, np.ndarray]:
    parameters = setup.model._executor.network.parameters
    has_rows = any(parameter.by for parameter in parameters.values())
    first = setup.model.init(seed, draw(setup.trials, seed, 0) if has_rows else None)
    for name, value in given.items():
        if value.ndim > len(parameters[name].shape):
            first[name] = value
        else:
            first = first | {name: np.broadcast_to(value, first[name].shape)}  # this keeps the rows' labels
    return first


def _outcome(fit: Fit) -> Outcome:
    if all(np.isfinite(value).all() for value in fit.params.values()):
        return Outcome(fit, fit.failure)
    return Outcome(None, "The last update left weights that are not finite. Lower the rate.")


def scored(outcome: Outcome, score: Score | None) -> Outcome:
    if score is None or outcome.fit is None or outcome.failure or outcome.scores is not None:
        return outcome
    try:
        result = score(outcome.fit)
        named = result if isinstance(result, Mapping) else {"score": result}
        return dataclasses.replace(outcome, scores={_column(name): _cell(value) for name, value in named.items()})
    except Exception as problem:
        return dataclasses.replace(outcome, scores={}, failure=f"The score failed. {error_text(problem)}")


def _column(name: object) -> str:
    if not isinstance(name, str) or (name in RESULTS and name != "score"):
        raise DataError(
            f"It returned the key {values.shown(name)}. Use a string that is not the name of another column."
        )
    return name


def _cell(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic) and value.ndim == 0:
        value = value.item()
    if not isinstance(value, numbers.Real | str | None):
        raise DataError(f"It returned {values.shown(value)}. Return a number, or a dict of numbers.")
    return value
