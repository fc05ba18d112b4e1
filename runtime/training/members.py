"""What the training loop asks of an optimiser. A member is one of the parameter sets that are trained together."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ...dsl.exceptions import DivergenceError, UnsettledError
from ..execution.executor import Options
from ..execution.inputs import BoundTrials
from ..fitting.shooting import Segments
from ..model import Model
from .settings import Settings


class Snapshot(NamedTuple):
    """A member as of its last complete, finite epoch. `state` begins with its packed parameters."""

    state: np.ndarray
    epoch: int
    updates: int
    losses: np.ndarray
    status: str | None
    search: np.ndarray | None = None  # the state of dm.LBFGS or dm.LevenbergMarquardt


@dataclass(eq=False)
class Members(abc.ABC):
    """The members under one optimiser. An interrupt at any moment leaves each with a snapshot that can be resumed."""

    model: Model
    settings: Settings
    options: Options
    starts: Sequence[Any]
    seeds: Sequence[int]
    bound: BoundTrials  # the trials of the next epoch, which the loop may replace
    criterion: dict[str, Any]  # the loss or the goal of until=, as members of a Job
    tests_until: bool = False  # `advance` stops a member that meets the criterion
    segments: Segments | None = None
    epoch: int = 0  # that of the running members
    failures: dict[int, DivergenceError] = field(default_factory=dict)

    converges: ClassVar[bool] = False  # the optimiser ends by itself, at a minimum

    @abc.abstractmethod
    def advance(self, until: int) -> None:
        """Train the running members for at least one epoch, and at most to the epoch `until`."""

    def advance_through(self, bounds: list[BoundTrials]) -> None:
        """Train for one epoch on each of these trials."""
        for bound in bounds:
            self.bound = bound
            self.advance(self.epoch + 1)

    @abc.abstractmethod
    def running(self) -> list[int]: ...

    @abc.abstractmethod
    def pause(self, index: int, paused: bool = True) -> None: ...

    @abc.abstractmethod
    def status(self, index: int) -> str | None:
        """Return "met", "converged" or "diverged" if the optimiser has ended this member."""

    @abc.abstractmethod
    def packed(self, index: int) -> np.ndarray: ...

    @abc.abstractmethod
    def snapshot(self, index: int) -> Snapshot: ...

    @abc.abstractmethod
    def resume(self, index: int, snapshot: Snapshot) -> None: ...

    @abc.abstractmethod
    def latest(self) -> tuple[int, np.ndarray]:
        """Return the highest epoch reached, and each member's last loss."""

    def point(self, index: int) -> np.ndarray:
        """Return the packed parameters, with the starts of any segments."""
        return self.packed(index)

    def _fail(self, index: int, cause: DivergenceError, epoch: int, advice: str = "") -> None:
        advice = f" The fit keeps the last good weights.{advice}" * bool(epoch)
        failure = type(cause)(f"Training stopped at epoch {epoch}. {cause}{advice}")
        if isinstance(cause, UnsettledError):
            failure.trials = cause.trials  # type: ignore[attr-defined]
        self.failures[index] = failure
