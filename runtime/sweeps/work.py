"""Trains and scores one pack of a sweep's runs, locally or on a worker."""

from __future__ import annotations

import dataclasses
import numbers
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...dsl import values
from ...dsl.exceptions import AccuracyWarning, BuildError, DataError, DynamoldError
from ..training.fit import Fit
from ..training.sources import draw
from ..training.train import train_many
from .plan import RESULTS, Pack, Setup, error_text

Scorer = Callable[[Fit], Any]


@dataclass(frozen=True)
class RunResult:
    """A run's fit, or its failure. `scores` is None until the fit has been scored."""

    fit: Fit | None
    failure: str | None = None
    scores: dict[str, Any] | None = field(default=None, kw_only=True)
    unbuilt: bool = field(default=False, kw_only=True)  # this machine could not build the kernel


Deliver = Callable[[dict[str, RunResult]], None]


def train_pack(pack: Pack, running: dict[str, Any], deliver: Deliver) -> None:
    """Deliver an outcome for each run, by its key. On Ctrl-C, runs that have ended are still delivered."""
    setup, starts = pack
    training: dict[str, Any] = setup.training | running | {"fixed": setup.training["fixed"] or None, "progress": False}
    try:
        params = [_initial_values(setup, *start) for start in starts.values()]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", r"\d+ of \d+ fits diverged")
            warnings.filterwarnings("ignore", category=AccuracyWarning)  # the sweep warns once for all its runs
            seeds = [seed for seed, _ in starts.values()]
            fits = train_many(setup.model, setup.trials, seeds=seeds, params=params, **training)
    except Exception as problem:
        if len(starts) == 1 or (isinstance(problem, DynamoldError) and not isinstance(problem, DataError)):
            deliver(
                dict.fromkeys(starts, RunResult(None, error_text(problem), unbuilt=isinstance(problem, BuildError)))
            )
        else:  # one run may be at fault, through its initial values or the user's function
            for key in starts:
                train_pack(pack.alone(key), running, deliver)
    except BaseException as interruption:
        so_far = zip(starts, getattr(interruption, "fits", ()), strict=False)
        deliver({key: _outcome(fit) for key, fit in so_far if fit.status != "interrupted"})
        raise
    else:
        deliver(dict(zip(starts, map(_outcome, fits), strict=True)))


def _initial_values(setup: Setup, seed: int, given: dict[str, Any]) -> dict[str, np.ndarray]:
    parameters = setup.model._description.parameters
    has_rows = any(parameter.by for parameter in parameters.values())
    first = setup.model.init(seed, draw(setup.trials, seed, 0) if has_rows else None)
    for name, value in given.items():
        if value.ndim > len(parameters[name].shape):
            first[name] = value
        else:
            first = first | {name: np.broadcast_to(value, first[name].shape)}  # this keeps the rows' labels
    return first


def _outcome(fit: Fit) -> RunResult:
    if all(np.isfinite(value).all() for value in fit.params.values()):
        return RunResult(fit, fit.failure)
    return RunResult(None, "The last update left weights that are not finite. Lower the rate.")


def scored(outcome: RunResult, score: Scorer | None) -> RunResult:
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
