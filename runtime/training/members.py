"""What the training loop asks of an optimiser. A member is one of the parameter sets that are trained together."""

from __future__ import annotations

import abc
from typing import ClassVar, NamedTuple

import numpy as np

from ...dsl.exceptions import DivergenceError, UnsettledError
from ..execution.inputs import BoundTrials
from ..fitting.shooting import Segments


class Snapshot(NamedTuple):
    """A member as of its last complete, finite epoch. `state` begins with its packed parameters."""

    state: np.ndarray
    epoch: int
    updates: int
    losses: np.ndarray
    status: str | None
    search: np.ndarray | None = None  # the state of dm.LBFGS or dm.LevenbergMarquardt


class Members(abc.ABC):
    """The members under one optimiser. An interrupt at any moment leaves each with a snapshot that can be resumed."""

    converges: ClassVar[bool] = False  # the optimiser ends by itself, at a minimum
    tests_until = False  # `advance` stops a member at the loss or the goal of until=
    segments: Segments | None = None
    epoch = 0  # that of the running members
    bound: BoundTrials  # the trials of the next epoch, which the loop may replace
    failures: dict[int, DivergenceError]

    @abc.abstractmethod
    def advance(self, until: int) -> None:
        """Train the running members for at least one epoch, and at most to the epoch `until`."""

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
