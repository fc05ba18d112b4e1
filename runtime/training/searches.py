"""The members under dm.LBFGS or dm.LevenbergMarquardt. Each one's progress is a tuple that is replaced as a whole."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...dsl.exceptions import DataError, DeclarationError, DivergenceError
from ..fitting.problem import Problem
from ..fitting.search import SearchState, iterate, run_batched
from ..fitting.squares import NotSumOfSquares
from ..inference.populations import problem_for
from .members import Members, Snapshot
from .optimizers import LevenbergMarquardt, Search


class _Member(NamedTuple):
    state: SearchState
    losses: tuple[float, ...] = ()


def saved_state(problem: Problem, optimizer: Search, saved: np.ndarray | None) -> SearchState:
    size = problem.bound.packing.size
    if saved is None or len(saved) < size or not optimizer._fits(len(saved) - size, len(problem.places)):
        raise DataError("The saved state of the fit's optimiser is damaged. Begin a new run with params=fit.params.")
    return SearchState(saved[:size].astype(problem.model.dtype), saved[size:])


@dataclass(eq=False)
class Searches(Members):
    converges = True

    def __post_init__(self) -> None:
        settings, starts, bound = self.settings, self.starts, self.bound
        assert isinstance(settings.optimizer, Search)
        self._optimizer = settings.optimizer
        how: dict[str, Any] = {name: getattr(settings, name) for name in ("fixed", "shooting", "method")}
        squares = isinstance(settings.optimizer, LevenbergMarquardt)
        try:
            self.problem = problem_for(
                self.model, bound, self.options, least_squares=squares, members=len(starts), **how
            )
        except NotSumOfSquares as reason:
            raise DeclarationError(f"dm.LevenbergMarquardt needs a sum of squares. {reason} Use dm.LBFGS().") from None
        self.segments, first = self.problem.segments, bound.packing.first_values(starts, settings.fixed)
        self._members = [_Member(SearchState(self.problem.begin(packed), np.zeros(0))) for packed in first]
        self._paused = [False] * len(starts)

    def resume(self, index: int, snapshot: Snapshot) -> None:
        state = saved_state(self.problem, self._optimizer, snapshot.search)
        converged = len(snapshot.losses) > snapshot.epoch  # the status says "met" if both happened at once
        self._members[index] = _Member(state._replace(converged=converged), tuple(snapshot.losses))

    def running(self) -> list[int]:
        return [at for at, paused in enumerate(self._paused) if not (paused or self.status(at))]

    def pause(self, index: int, paused: bool = True) -> None:
        self._paused[index] = paused

    def status(self, index: int) -> str | None:
        return "diverged" if index in self.failures else "converged" if self._members[index].state.converged else None

    def packed(self, index: int) -> np.ndarray:
        return self.problem.own(self.point(index))

    def point(self, index: int) -> np.ndarray:
        return self._members[index].state.point

    def snapshot(self, index: int) -> Snapshot:
        state, losses = self._members[index]
        epoch, saved = len(losses) - bool(state.converged), np.append(state.point, state.memory)
        return Snapshot(self.packed(index), epoch, epoch, np.array(losses, float), self.status(index), saved)

    def latest(self) -> tuple[int, np.ndarray]:
        losses = [own.losses for own in self._members]
        return max(map(len, losses)), np.array([own[-1] for own in losses if own])

    def advance(self, until: int) -> None:
        members, problem = self._members, self.problem
        iterations = {at: iterate(self._optimizer, problem, members[at].state) for at in self.running()}
        for index, result in run_batched(iterations):
            if isinstance(result, DivergenceError):
                self._fail(index, result, self.epoch)
                continue
            (before, after), (state, losses) = result, members[index]
            constant = problem.constant(state.point, before)
            last = [after.slopes.loss + constant] if after.converged and after.slopes else []
            members[index] = _Member(after, (*losses, before + constant, *last))
        self.epoch += 1
