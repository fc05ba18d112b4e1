"""The optimisers' settings.

The first-order update rules run in the driver (runtime/execution/driver/optimizers.pxi). LBFGS and Levenberg-Marquardt,
which the code calls searches, run in runtime/fitting/.
"""

from __future__ import annotations

import abc
import dataclasses
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ...dsl import values
from ...dsl.exceptions import DataError
from ..execution.interface import Rule
from ..fitting import lbfgs, levenberg_marquardt
from ..fitting.problem import Problem
from ..fitting.search import Iteration, SearchState
from .schedules import SCHEDULES, Schedule

_POSITIVE, _FRACTION = {"above": 0}, {"least": 0, "below": 1}


@dataclass(frozen=True, kw_only=True)
class Optimizer:
    """The base of the first-order optimisers, with gradient clipping and a schedule for the rate."""

    clip: float | None = None
    schedule: Schedule | None = None

    _rule: ClassVar[int]
    _ranges: ClassVar[dict[str, Any]]  # the allowed range of each constant, in the order that the rule reads them

    def __post_init__(self) -> None:
        ranges = self._ranges | ({} if self.clip is None else {"clip": _POSITIVE})
        for name, allowed in ranges.items():
            object.__setattr__(
                self, name, values.number(getattr(self, name), f"{type(self).__name__}'s {name}", **allowed)
            )
        if self.schedule is not None and type(self.schedule) not in SCHEDULES.values():
            raise DataError(
                f"schedule is {values.shown(self.schedule)}. Use dm.Cosine(), dm.Exponential(...) or dm.Steps(...)."
            )

    def _constants(self) -> np.ndarray:
        return np.array([getattr(self, name) for name in self._ranges])

    def _first_moments(self) -> tuple[float, float]:
        return 0.0, 0.0

    def _record(self) -> dict[str, Any]:
        schedule = self.schedule and {"kind": type(self.schedule).__name__, **vars(self.schedule)}
        return {"kind": type(self).__name__, **vars(self), "schedule": schedule}

    def __repr__(self) -> str:
        shown = [
            *self._ranges,
            *(field.name for field in dataclasses.fields(Optimizer) if getattr(self, field.name)),
        ]
        return f"{type(self).__name__}({', '.join(f'{name}={getattr(self, name)!r}' for name in shown)})"


@dataclass(frozen=True, repr=False)
class SGD(Optimizer):
    """Gradient descent with momentum: v ← momentum·v + g, then w ← w − rate·v.

    The arguments are also read-only attributes.

    Args:
        rate: The learning rate, 0 or more.
        momentum: The fraction of v that is kept at each update, from 0 to below 1.
        clip: The maximum norm of the whole gradient, or None for no clipping.
        schedule: A `dm.Cosine`, `dm.Exponential` or `dm.Steps` that scales the rate by epoch, or None.

    Raises:
        DataError: If an argument is outside its range.
    """

    rate: float = 0.1
    momentum: float = 0.0

    _rule = Rule.SGD
    _ranges: ClassVar = {"rate": {"least": 0}, "momentum": _FRACTION}


@dataclass(frozen=True, repr=False)
class DeltaBarDelta(Optimizer):
    """Jacobs's delta-bar-delta rule, which adapts a separate learning rate for each weight.

    It compares the sign of the gradient g with that of its running average, ḡ ← (1 − theta) g + theta ḡ. The arguments
    are also read-only attributes.

    Args:
        rate: The initial learning rate of every weight, 0 or more.
        kappa: The amount that is added to a weight's rate when the signs agree, 0 or more.
        phi: The fraction by which a weight's rate shrinks when the signs differ, from 0 to below 1.
        theta: The weight of the past in ḡ, from 0 to below 1.
        clip: The maximum norm of the whole gradient, or None for no clipping.
        schedule: A `dm.Cosine`, `dm.Exponential` or `dm.Steps` that scales the rate by epoch, or None.

    Raises:
        DataError: If an argument is outside its range.
    """

    rate: float = 0.5
    kappa: float = 0.2
    phi: float = 0.5
    theta: float = 0.7

    _rule = Rule.DELTA_BAR_DELTA
    _ranges: ClassVar = {"rate": {"least": 0}, "kappa": {"least": 0}, "phi": _FRACTION, "theta": _FRACTION}

    def _first_moments(self) -> tuple[float, float]:
        return 0.0, self.rate


@dataclass(frozen=True, repr=False)
class Adam(Optimizer):
    """Kingma and Ba's Adam, which scales each step by running averages of the gradient and its square.

    The arguments are also read-only attributes.

    Args:
        rate: The learning rate, 0 or more. Each parameter moves by about this much in one update.
        beta1: The decay of the average gradient, from 0 to below 1.
        beta2: The decay of the average squared gradient, from 0 to below 1.
        epsilon: A positive number that is added to the denominator of the step.
        clip: The maximum norm of the whole gradient, or None for no clipping.
        schedule: A `dm.Cosine`, `dm.Exponential` or `dm.Steps` that scales the rate by epoch, or None.

    Raises:
        DataError: If an argument is outside its range.
    """

    rate: float = 0.001
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8

    _rule = Rule.ADAM
    _ranges: ClassVar = {"rate": {"least": 0}, "beta1": _FRACTION, "beta2": _FRACTION, "epsilon": _POSITIVE}


@dataclass(frozen=True, kw_only=True)
class Search(abc.ABC):
    """The base of the optimisers that use all trials at once, choose their own step sizes, and stop at convergence."""

    tolerance: float

    _ranges: ClassVar[tuple[str, ...]] = ("tolerance",)

    def __post_init__(self) -> None:
        tolerance = values.number(self.tolerance, f"{type(self).__name__}'s tolerance", least=0, below=1)
        object.__setattr__(self, "tolerance", tolerance)

    @abc.abstractmethod
    def _iterate(self, problem: Problem, at: SearchState, tolerance: float) -> Iteration[SearchState]: ...

    @abc.abstractmethod
    def _fits(self, memory: int, free: int) -> bool:
        """Whether a saved optimiser state of length `memory` is valid for `free` trained values."""

    def _record(self) -> dict[str, Any]:
        return {"kind": type(self).__name__, **vars(self)}


@dataclass(frozen=True, kw_only=True)
class LBFGS(Search):
    """Limited-memory BFGS, a quasi-Newton method for any smooth loss. It needs no learning rate.

    One epoch is one iteration on all the trials. The loss must be deterministic, so minibatches, windows, noise and
    trials drawn by a function are refused. The arguments are also read-only attributes.

    Args:
        tolerance: The fit has converged when five iterations in a row lower the loss by less than this fraction, or
            when no step lowers it. From 0 to below 1.
        history: The number of past steps from which the curvature is estimated, from 1 to 1000.

    Raises:
        DataError: If an argument is outside its range.
    """

    tolerance: float = 1e-10
    history: int = 20

    _ranges = ("tolerance", "history")

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "history", values.whole(self.history, "LBFGS's history", 1, 1000))

    def _iterate(self, problem: Problem, at: SearchState, tolerance: float) -> Iteration[SearchState]:
        return lbfgs.iterate(problem, at, tolerance, self.history)

    def _fits(self, memory: int, free: int) -> bool:
        return memory == 0 or (memory - 1) % (2 * free) == free


@dataclass(frozen=True, kw_only=True)
class LevenbergMarquardt(Search):
    """The Levenberg-Marquardt method: damped Gauss-Newton steps, for an error that is a sum of squares.

    The residuals are read from `net.error`, and their Jacobian comes from forward sensitivities. One epoch is one
    iteration on all the trials. The loss must be deterministic, so minibatches, windows, noise and trials drawn by a
    function are refused. `tolerance` is also a read-only attribute.

    Args:
        tolerance: The fit has converged when no step is predicted to lower the loss by this fraction. From 0 to below
            1.

    Raises:
        DataError: If an argument is outside its range.
    """

    tolerance: float = 1e-13

    def _iterate(self, problem: Problem, at: SearchState, tolerance: float) -> Iteration[SearchState]:
        return levenberg_marquardt.iterate(problem, at, tolerance)

    def _fits(self, memory: int, free: int) -> bool:
        return memory in (0, 1 + free)


AnyOptimizer = Optimizer | Search
OPTIMIZERS = {kind.__name__: kind for kind in (SGD, DeltaBarDelta, Adam, LBFGS, LevenbergMarquardt)}


def from_record(record: dict[str, Any]) -> AnyOptimizer:
    def build(kinds: dict[str, Any], kind: str, **settings: Any) -> Any:
        return kinds[kind](**settings)

    schedule = {"schedule": build(SCHEDULES, **record["schedule"])} if record.get("schedule") else {}
    return build(OPTIMIZERS, **record | schedule)
