"""Computes the loss, its gradient and Jacobians from packed parameters."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...codegen.ir.system import ACTIVATIONS
from .. import resources
from .calls import Result
from .executor import Executor, Options
from .inputs import BoundTrials
from .interface import Output, Task, array_of, fill


def score(executor: Executor, packed: np.ndarray, bound: BoundTrials, options: Options, **more: Any) -> Result:
    return executor.perform(Task.SCORE, "adjoint", bound, options, packed, **more)


def gradient(
    executor: Executor, packed: np.ndarray, bound: BoundTrials, options: Options, variant: str, **more: Any
) -> Result:
    return executor.perform(Task.GRADIENT, variant, bound, options, packed, **more)


def start_gradient(
    executor: Executor,
    packed: np.ndarray,
    bound: BoundTrials,
    options: Options,
    variant: str,
    at_end: np.ndarray,
    **more: Any,
) -> np.ndarray:
    """The gradient of `at_end` · (final activations) with respect to the starts. The network's error must be 0.

    `at_end` and the result have shape `(trials, n)`. Unlike `vjp`, this needs no separate kernel.
    """
    executor.require_error(for_gradient=False)
    place, found = executor.kernel(variant).structs.values[ACTIVATIONS], np.zeros_like(at_end)[:, None]
    more |= outputs("start_adjoint", [output(found, place, executor.state_size)])
    gradient(executor, packed, bound, options, variant, end_adjoints=at_end, end_adjoints_at=place, **more)
    return found[:, 0]


def output(array: np.ndarray | None, offset: int, units: int) -> Any:
    """An Output that copies `units` of the kernel's vectors into an array of shape `(trials, samples or 1, ...)`."""
    if array is None:
        return Output(None, offset, units)
    sample_step = math.prod(array.shape[2:])
    return fill(
        Output(None, offset, units, array.shape[1] * sample_step, sample_step * (array.shape[1] > 1)), values=array
    )


def outputs(name: str, found: list[Any]) -> dict[str, Any]:
    """The members of a Job for one list of outputs."""
    return {f"{name}s": array_of(Output, found), f"{name}_count": len(found)}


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
