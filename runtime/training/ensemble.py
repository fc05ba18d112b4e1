"""Trains several sets of weights (members) at once, with many epochs in each call of the driver.

The driver writes its progress directly into these arrays, and reading a member's result changes nothing. An interrupt
therefore always leaves a state that can be saved.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...dsl.exceptions import DataError, DivergenceError
from .. import resources
from ..execution.equilibrium import at_equilibrium
from ..execution.executor import Executor, Options
from ..execution.inputs import BoundTrials
from ..execution.interface import Member, Score, Status, Task, new_job
from ..execution.packing import Packing
from ..execution.simulation import diagnose
from ..execution.slots import direction_members, direction_places
from ..execution.threads import execute
from .optimizers import Optimizer
from .settings import Settings

_MEMBER, _SCORE = np.dtype(Member), np.dtype(Score)
_STOPPED = (Status.DIVERGED, Status.INTERRUPTED)  # in the middle of an epoch
_WORDS = {Status.MET: "met", Status.DIVERGED: "diverged"}


class Snapshot(NamedTuple):
    """A member as of its last complete, finite epoch. `state` begins with its packed parameters."""

    state: np.ndarray
    epoch: int
    updates: int
    losses: np.ndarray
    status: str | None  # None unless it has met its criterion, converged or diverged
    search: np.ndarray | None = None  # the state of dm.LBFGS or dm.LevenbergMarquardt


def state_size(executor: Executor, packing: Packing, settings: Settings, trials: int) -> int:
    """Return the size of a member's state: packed parameters, two moments, and what online learning carries over."""
    if not isinstance(settings.optimizer, Optimizer):
        return packing.size
    trained = packing.trained
    directions = len(direction_places(packing)[0]) if settings.method == "forward" and settings.window else 0
    carried = max(executor.state_size, 1) * (1 + directions) if settings.window else 0
    return packing.size + 2 * trained + trials * carried


class Ensemble:
    def __init__(
        self,
        executor: Executor,
        settings: Settings,
        options: Options,
        starts: Sequence[Any],
        seeds: Sequence[int],
        bound: BoundTrials,
    ) -> None:
        assert isinstance(settings.optimizer, Optimizer)
        self.executor, self.settings, self.options, self._optimizer = executor, settings, options, settings.optimizer
        self._variant, self._streams = "forward" if settings.method == "forward" else "adjoint", bound.trials.count
        packing, count, size = bound.packing, len(starts), state_size(executor, bound.packing, settings, self._streams)
        resources.require(
            3 * count * size * executor.dtype.itemsize,
            f"Training {count:,} set(s) of {packing.trained:,} weights",
            "Train fewer at a time; online, use fewer trials or method='adjoint'.",
        )
        self.states = np.zeros((count, size), executor.dtype)
        self._snapshots = np.empty((count, 2, size), executor.dtype)
        self._bounds = packing.bounds(settings.fixed)
        self._per_value: dict[str, Any] = {}
        if settings.fixed:
            self._per_value["moving"] = moving = packing.moving(settings.fixed)
            if self._variant == "forward":
                sources = executor.blank_job("forward", packing)._arrays["sources"]
                self._per_value |= direction_members(sources, packing, moving)
        self.states[:, : packing.size] = packing.first_values(starts, settings.fixed)
        if (logarithmic := packing.logarithmic() & packing.moving(settings.fixed)).any():
            self._per_value["logarithmic"] = logarithmic
        moments = self.states[:, packing.size : packing.size + 2 * packing.trained]
        moments[:] = np.repeat(settings.optimizer._first_moments(), packing.trained)
        self.members = np.zeros(count, _MEMBER)
        self.members["seed"] = seeds
        self.losses = np.zeros((count, 0))
        self.failures: dict[int, DivergenceError] = {}
        self._first_epoch = 0
        self._stopped: set[int] = set()
        self.use(bound)

    def resume(self, snapshot: Snapshot) -> None:
        state, epoch, updates, losses = snapshot[:4]
        self.states[0], self.losses, self._first_epoch = state, np.array([losses[:epoch]]), epoch
        self.members["epoch"], self.members["updates"] = epoch, updates

    @property
    def running(self) -> np.ndarray:
        return np.flatnonzero(self.members["status"] == Status.RUNNING)

    def stop(self, index: int) -> None:
        self._stopped.add(index)
        self.members["status"][index] = Status.MET

    def packed(self, index: int) -> np.ndarray:
        return self.states[index]

    def latest(self) -> tuple[int, np.ndarray]:
        """Return the highest epoch reached, and each member's last loss."""
        epochs = np.minimum(self.members["epoch"], self.losses.shape[1])
        return int(epochs.max()), self.losses[np.arange(len(epochs)), np.maximum(epochs - 1, 0)]

    def snapshot(self, index: int) -> Snapshot:
        _, status, epoch, updates, updates_before, updates_earlier = self.members.item(index)
        state = self.states[index]
        if status in _STOPPED:
            if status == Status.DIVERGED and updates == updates_before and epoch > self._first_epoch:
                epoch, updates_before = epoch - 1, updates_earlier
            state, updates = self._snapshots[index, epoch % 2], updates_before
        # When the driver stops a member, the loss that met the criterion is part of the history.
        losses = self.losses[index, : epoch + (status == Status.MET and index not in self._stopped)]
        return Snapshot(state.copy(), epoch, updates, losses, _WORDS.get(status))

    def use(self, bound: BoundTrials) -> None:
        """Train on these trials from now on."""
        self._check_online(bound)
        count = bound.trials.count
        self._sizes = {"batch": min(self.settings.batch or count, count), "window": self.settings.window or 0}
        self.bound = bound
        self.plan = self.executor.plan(
            Task.TRAIN, self._variant, bound, self.options, members=len(self.states), **self._sizes
        )

    def build(self) -> Any:
        return self.executor.libraries(self._variant, self.plan.layout)

    def advance(self, first: int, end: int, enough: float, seeking: bool) -> None:
        """Train from epoch `first` to `end`. A member stops at a loss of `enough`, or at the goal if `seeking`."""
        plan, count = self.plan, len(self.states)
        if self.losses.shape[1] < end:
            room = min(max(end, 2 * self.losses.shape[1]), self.settings.epochs)
            resources.require(
                16 * count * room, f"The history of {count:,} fit(s) over {room:,} epochs", "Train fewer at a time."
            )
            self.losses = np.concatenate([self.losses, np.zeros((count, room - self.losses.shape[1]))], axis=1)
        optimizer, packing = self._optimizer, self.bound.packing
        common = (
            self._sizes
            | self._per_value
            | {
                "state_size": self.states.shape[1],
                "moments_at": packing.size,
                "carried_at": packing.size + 2 * packing.trained,
                "noisy": True,
                "rule": optimizer._rule,
                "constants": optimizer._constants(),
                "schedule": optimizer._factors(first, end, self.settings.epochs),
                "clip": optimizer.clip or math.inf,
                "lower": self._bounds and self._bounds[0],
                "upper": self._bounds and self._bounds[1],
                "first_epoch": first,
                "end_epoch": end,
                "losses_step": self.losses.shape[1],
                "enough": enough,
                "seeks_goal": seeking,
            }
        )
        was_running, updating = self.running, self.settings.method == "equilibrium"
        threads = 1 if updating else plan.threads_for(end - first)
        task, workers = Task.UPDATE if updating else Task.TRAIN, threads if plan.shared else 1
        like = self.executor.job(task, self._variant, self.bound, plan, workers=workers, **common)
        if updating:
            jobs = [self._job(like, slice(index, index + 1), self._at_equilibrium(index)) for index in was_running]
        else:
            # Members stop at different epochs, so each thread takes several small shares to balance the load.
            share = plan.together * math.ceil(count / plan.together / (4 * threads)) if threads > 1 else count
            jobs = [self._job(like, slice(at, at + share), {}) for at in range(0, count, share)]
        execute(self.build(), jobs, threads, plan.brief(end - first))
        for index in was_running[self.members["status"][was_running] == Status.DIVERGED].tolist():
            if index not in self.failures:
                self.failures[index] = self._diagnose(index)

    def _job(self, like: Any, which: slice, given: dict[str, Any]) -> Any:
        together, count = self.plan.together, self.bound.trials.count
        own = {
            "members": self.members[which],
            "member_count": len(self.members[which]),
            "states": self.states[which],
            "snapshots": self._snapshots[which],
            "losses": self.losses[which],
            "scores": np.zeros(together, _SCORE),
            "gradients": np.zeros((together, self.bound.packing.trained + 1)),
            "order": np.zeros((together, count), np.int64) if self._sizes["batch"] < count else None,
        }
        return new_job(like, **own | given)

    def _at_equilibrium(self, index: int) -> dict[str, Any]:
        """Compute the score and the gradient at equilibrium, from which the driver takes its step."""
        try:
            result = at_equilibrium(self.executor, self.states[index], self.bound, self.options)
        except DivergenceError as failure:
            self.failures[int(index)] = failure
            return {"scores": np.array([(math.nan, 0)], _SCORE)}
        return {"scores": np.array([(result.loss, result.unmet)], _SCORE), "gradients": result.gradient}

    def _diagnose(self, index: int) -> DivergenceError:
        member = self.members[index]
        options = Options(int(member["seed"]), threads=self.options.threads)
        return diagnose(self.executor, self.states[index], self.bound, options, None, int(member["epoch"]))

    def _check_online(self, bound: BoundTrials) -> None:
        trials = bound.trials
        if not self.settings.window:
            return
        if self.executor.system.nesting:
            raise DataError(
                "window= updates the weights before a trial ends, but dm.over_time needs the whole trial. Drop one "
                "of them."
            )
        if self.executor.recipe.rtol:
            raise DataError(
                f"window= needs evenly divided steps, and solver={self.executor.recipe.solver!r} chooses its own for "
                "error control. Name a solver with fixed steps, such as solver='euler', or use batch= instead."
            )
        if self.executor.kernel().logged or trials._leads_in:
            raise DataError(
                "window= needs evenly divided steps, so it does not go with events, delays, impulses, interpolated "
                "inputs or t0=. Drop window=, or use batch=."
            )
        if trials.end or trials.step_distance or trials.samples < 2 or self.executor.network.integrate == "final":
            raise DataError(
                "window= treats each trial as a continuing stream, which needs two samples or more, and no end=, "
                "step_distance= or integrate='final'. Drop those, or drop window=."
            )
        if trials.count != self._streams:
            raise DataError(
                f"With window=, each trial continues from the previous epoch, but there were {self._streams} and now "
                f"there are {trials.count}. Return the same number of trials in each epoch."
            )
