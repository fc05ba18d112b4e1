"""The members under a first-order optimiser, with many epochs in each call of the driver.

The driver writes its progress directly into these arrays, and reading a member's result changes nothing.
"""

from __future__ import annotations

import math
import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...dsl.exceptions import DataError, DivergenceError
from .. import resources
from ..execution.calls import Call
from ..execution.equilibrium import at_equilibrium
from ..execution.executor import Executor, Options
from ..execution.inputs import BoundTrials
from ..execution.interface import Member, Status, Task, fill
from ..execution.packing import Packing
from ..execution.simulation import diagnose
from ..execution.slots import direction_places
from ..fitting.search import chatters
from ..inference.priors import priors_of
from .members import Members, Snapshot
from .optimizers import Optimizer
from .settings import Settings

# NumPy compares with a plain integer far faster than with an enum. The driver skips a member that is not running.
_RUNNING, _DIVERGED, _PAUSED = int(Status.RUNNING), int(Status.DIVERGED), -1
_CALL_SECONDS = 0.25  # the driver returns about this often, for the progress bar and checkpoints
_MOST_EPOCHS_A_CALL = 2**17


def state_size(executor: Executor, packing: Packing, settings: Settings, trials: int) -> int:
    """Return the size of a member's state: packed parameters, two moments, and what online learning carries over."""
    if not isinstance(settings.optimizer, Optimizer):
        return packing.size
    trained = packing.trained
    directions = len(direction_places(packing)[0]) if settings.method == "forward" and settings.window else 0
    carried = max(executor.state_size, 1) * (1 + directions) if settings.window else 0
    return packing.size + 2 * trained + trials * carried


@dataclass(eq=False)
class Ensemble(Members):
    def __post_init__(self) -> None:
        settings, starts, bound = self.settings, self.starts, self.bound
        assert isinstance(settings.optimizer, Optimizer)
        self.executor = executor = self.model._executor
        self._optimizer = settings.optimizer
        self._variant, self._streams = "forward" if settings.method == "forward" else "adjoint", bound.trials.count
        packing, count, size = bound.packing, len(starts), state_size(executor, bound.packing, settings, self._streams)
        resources.require(
            3 * count * size * executor.dtype.itemsize,
            f"Training {count:,} set(s) of {packing.trained:,} weights",
            "Train fewer at a time; online, use fewer trials or method='adjoint'.",
        )
        self.states = np.zeros((count, size), executor.dtype)
        self._snapshots = np.empty((count, 2, size), executor.dtype)
        # The driver can test the criterion only if the weights stay the same throughout an epoch.
        self.tests_until = settings.batch is None and settings.window is None
        criterion = self.criterion if self.tests_until else {"enough": -math.inf, "seeks_goal": False}
        lower, upper = packing.bounds(settings.fixed) or (None, None)
        self._common: dict[str, Any] = criterion | {
            "moments_at": packing.size,
            "carried_at": packing.size + 2 * packing.trained,
            "noisy": True,
            "rule": self._optimizer._rule,
            "constants": self._optimizer._constants(),
            "clip": self._optimizer.clip or math.inf,
            "lower": lower,
            "upper": upper,
        }
        if settings.fixed:
            self._common["moving"] = moving = packing.moving(settings.fixed)
            self._common |= executor.directions(self._variant, packing, moving)
        self.states[:, : packing.size] = packing.first_values(starts, settings.fixed)
        if (logarithmic := packing.logarithmic() & packing.moving(settings.fixed)).any():
            self._common["logarithmic"] = logarithmic
        moments = self.states[:, packing.size : packing.size + 2 * packing.trained]
        moments[:] = np.repeat(settings.optimizer._first_moments(), packing.trained)
        self.members = np.zeros(count, np.dtype(Member))
        self.members["seed"], self._statuses = self.seeds, self.members["status"]
        self.losses = np.zeros((count, 0))
        self._first_epochs = [0] * count
        self._form: object = None
        self._span = 0.0  # the epochs that take about _CALL_SECONDS
        if settings.window:
            self._check_online(bound)

    def resume(self, index: int, snapshot: Snapshot) -> None:
        state, epoch, updates, losses = snapshot[:4]
        self._lengthen_history(epoch)
        self.states[index], self.losses[index, :epoch], self._first_epochs[index] = state, losses[:epoch], epoch
        self.members["epoch"][index], self.members["updates"][index] = epoch, updates

    def running(self) -> list[int]:
        return [at for at, status in enumerate(self._statuses.tolist()) if status == _RUNNING]

    def pause(self, index: int, paused: bool = True) -> None:
        self._statuses[index] = _PAUSED if paused else _RUNNING

    def status(self, index: int) -> str | None:
        return "diverged" if index in self.failures else "met" if self.members.item(index)[1] == Status.MET else None

    def packed(self, index: int) -> np.ndarray:
        return self.states[index]

    def latest(self) -> tuple[int, np.ndarray]:
        epochs = np.minimum(self.members["epoch"], self.losses.shape[1])
        return int(epochs.max()), self.losses[np.arange(len(epochs)), np.maximum(epochs - 1, 0)]

    def snapshot(self, index: int) -> Snapshot:
        _, status, epoch, updates, updates_before, updates_earlier = self.members.item(index)
        state = self.states[index]
        if status in (Status.DIVERGED, Status.INTERRUPTED):  # in the middle of an epoch
            if status == Status.DIVERGED and updates == updates_before and epoch > self._first_epochs[index]:
                epoch, updates_before = epoch - 1, updates_earlier
            state, updates = self._snapshots[index, epoch % 2], updates_before
        # When the driver stops a member, the loss that met the criterion is part of the history.
        losses = self.losses[index, : epoch + (status == Status.MET)]
        return Snapshot(state.copy(), epoch, updates, losses, self.status(index))

    def advance(self, until: int) -> None:
        first, updating = self.epoch, self.settings.method == "equilibrium"
        if self.settings.window:
            self._check_online(self.bound)
        if self.bound.form != self._form:
            self._prepare(updating)
        plan, call = self._plan, self._call
        span = 1 if updating else min(self._span or _CALL_SECONDS / 2 / plan.seconds, _MOST_EPOCHS_A_CALL)
        end, began, job = min(until, first + max(int(span), 1)), time.perf_counter(), call.job
        if end > job.losses_step:
            self._lengthen_history(end)
            fill(job, losses=self.losses, losses_step=self.losses.shape[1])
        if self._optimizer.schedule:
            fill(job, schedule=self._optimizer.schedule._factors(np.arange(first, end), self.settings.epochs))
        job.bound, job.first_epoch, job.end_epoch = self.bound.struct, first, end
        call.struct.threads = 1 if updating else plan.threads_for(end - first)
        for at in self.running() if updating else ():
            self._at_equilibrium(at, at * plan.together)
        call.perform()
        self.epoch, self._span = end, _CALL_SECONDS * (end - first) / (time.perf_counter() - began + 1e-9)
        for index, status in enumerate(self._statuses.tolist()):
            if status == _DIVERGED and index not in self.failures:
                seed, epoch = self.members[["seed", "epoch"]].item(index)
                options = Options(seed, threads=self.options.threads)
                state = self.states[index]
                cause = priors_of(self.bound.packing).failure(state[: self.bound.packing.size])
                self._diverged(index, cause or diagnose(self.executor, state, self.bound, options, None, epoch))

    def _prepare(self, updating: bool) -> None:
        """Plan for trials of this form, and make a call that lacks only its epochs."""
        bound, count, trials = self.bound, len(self.states), self.bound.trials.count
        sizes = {"batch": min(self.settings.batch or trials, trials), "window": self.settings.window or 0}
        plan = self.executor.plan(Task.TRAIN, self._variant, bound, self.options, members=count, **sizes)
        built, job = self.executor.job(
            Task.UPDATE if updating else Task.TRAIN, self._variant, bound, plan, **self._common | sizes
        )
        # Members stop at different epochs, so each thread takes several small shares to balance the load.
        share = plan.together * math.ceil(count / plan.together / (4 * plan.threads)) if plan.threads > 1 else count
        call = Call(built, job, self.states, 1 if updating else share, plan.threads)
        order = np.zeros((len(call.scores), trials), np.int64) if sizes["batch"] < trials else None
        fill(job, members=self.members, snapshots=self._snapshots, order=order)
        self._plan, self._call, self._form = plan, call, bound.form

    def _lengthen_history(self, epochs: int) -> None:
        count, held = self.losses.shape
        if held < epochs:
            room = min(max(epochs, 2 * held, 256), self.settings.epochs)
            resources.require(
                16 * count * room, f"The history of {count:,} fit(s) over {room:,} epochs", "Train fewer at a time."
            )
            self.losses = np.concatenate([self.losses, np.zeros((count, room - held))], axis=1)

    def _at_equilibrium(self, index: int, row: int) -> None:
        """Compute the score and the gradient at equilibrium, from which the driver takes its step."""
        try:
            result = at_equilibrium(self.executor, self.states[index], self.bound, self.options)
            self._call.scores[row], self._call.gradients[row, :-1] = result.scores[0], result.gradient
        except DivergenceError as failure:
            self._diverged(index, failure)
            self._call.scores[row] = math.nan, 0

    def _diverged(self, index: int, cause: DivergenceError) -> None:
        advice = "" if chatters(cause) else " Lower the rate, or set the optimiser's clip=."
        self._fail(index, cause, int(self.members["epoch"][index]), advice)

    def _check_online(self, bound: BoundTrials) -> None:
        trials = bound.trials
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
