"""The training loop, for every optimiser and any number of members: take the trials, monitor, and advance."""

from __future__ import annotations

import dataclasses
import math
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ...dsl import values
from ...dsl.callers import warn
from ...dsl.exceptions import DataError, DeclarationError, DivergenceError
from ..arguments import require_function
from ..data.rows import TRIAL
from ..data.trials import Trials
from ..execution.calls import Result
from ..execution.equilibrium import at_equilibrium
from ..execution.executor import Options
from ..execution.inputs import BoundTrials
from ..execution.packing import RowAxes
from ..inference.populations import loss_of_new_subjects
from ..inference.priors import with_priors
from ..model import Model
from .checkpoints import check_same_run
from .diagnostics import checked_monitor, require_search_for_effects
from .ensemble import Ensemble
from .fit import Fit, Progress
from .members import Members, Snapshot
from .monitoring import HeldOut, Monitor
from .optimizers import Search
from .searches import Searches
from .settings import Settings
from .sources import Feed, Source, is_iterable
from .step_check import StepCheck

_AHEAD_SECONDS = 0.01  # trials are drawn ahead for about this much training


def _check_rows(axes: RowAxes, trials: Trials, fresh: bool, new: bool) -> None:
    """Check the `by=` rows. `fresh` means that each epoch draws its trials, and `new` that they set the row count."""
    for by, axis in axes.items():
        rows = trials._rows.get(by)
        if fresh and rows is None and axis.rows > 1:
            raise DataError(
                f"Parameters by {by!r} have a row for each trial, and these trials are new in every epoch. Draw them "
                "as a subset of one dm.Trials, as in all_trials[chosen], or drop by=."
            )
        if new and not fresh and rows and not (rows.labels or rows.implicit) and len(set(rows.index)) < axis.rows / 2:
            warn(
                f"by[{by!r}] goes up to {axis.rows - 1}, so there are {axis.rows} rows, and no trial reads most of "
                "them. Numbers are taken as row indices from 0. If they are identifiers, give them as text."
            )


class TrainingLoop:
    def __init__(
        self,
        model: Model,
        source: Source | Iterable[Trials],
        settings: Settings,
        monitor: Monitor,
        options: Options,
        starts: Sequence[Any] | None,
        seeds: Sequence[int],
        earlier: Sequence[Fit | None],
    ) -> None:
        self.model, self.source, self.settings, self.monitor, self.seeds = model, source, settings, monitor, seeds
        self.executor, self.options, self.end = model._executor, options, settings.epochs
        self.executor.require_error(for_gradient=True)
        if monitor.seeking and self.executor.system.unmet is None:
            raise DeclarationError("until='goal' needs a goal. Set net.goal before you compile the network.")
        self.fresh = callable(source) or is_iterable(source)
        if self.fresh:
            settings.require_steps("trials that are drawn afresh")
        if callable(source):
            require_function(source, "trials", "a NumPy generator, that returns dm.Trials")
        self._feed = Feed(source, seeds[0])
        first, self.starts = self._feed.first, []
        for at, (seed, fit) in enumerate(zip(seeds, earlier, strict=True)):
            if fit and fit.model._executor.packing.axes:  # the saved state replaces these, which give only the rows
                self.starts.append(fit.params)
            else:
                self.starts.append(model.init(seed, first) if fit or starts is None else starts[at])
        self.packing = self.executor.packing_for(self.starts[0], first)
        _check_rows(self.packing.axes, first, self.fresh, new=starts is None and not any(earlier))
        require_search_for_effects(self.executor.network, settings, monitor)
        bound = self._bind(first)
        self._drawn = monitor.validation  # the held-out trials, if a report can run them
        self._validation = self._held_out_loss(monitor.validation, bound) if monitor.validation is not None else None
        self.monitor = monitor = checked_monitor(self.executor.network, first, monitor)
        kind = Searches if isinstance(settings.optimizer, Search) else Ensemble
        criterion = {"enough": monitor.enough, "seeks_goal": monitor.seeking}
        self.members: Members = kind(model, settings, options, self.starts, seeds, bound, criterion)
        self._until_in_python = callable(monitor.until) or (monitor.until is not None and not self.members.tests_until)
        self._judging = self._until_in_python or monitor.validation is not None
        self._held_out = [HeldOut() for _ in seeds]
        self._ahead = 1
        self._stopped: dict[int, str] = {}
        self._judged: dict[int, int] = {}  # the epoch at which each member was last monitored
        self._step_errors: dict[int, float | None] = {}
        self._waiting: dict[int, set[int]] = {}  # the members that join in at each epoch
        for index, fit in enumerate(earlier):
            if fit:
                self._resume(index, fit)
            self.members.pause(index)
            self._waiting.setdefault(fit.epochs if fit else 0, set()).add(index)

    def _held_out_loss(self, trials: Trials, bound: BoundTrials) -> Callable[[int, np.ndarray], float]:
        try:
            if marginal := loss_of_new_subjects(self.model, bound, self.options, self.settings.fixed, trials):
                self._drawn = None
                return lambda _, state: marginal(state)
            if TRIAL not in self.packing.axes:
                held_out = self.executor.bind(trials, scoring=True, packing=self.packing)
                return lambda index, state: self._score(index, held_out, state).loss
        except DataError as problem:
            raise DataError(f"validation= does not fit the model. {problem}") from None
        raise DataError(
            "The held-out trials of validation= have no rows in the parameters with by='trial'. Evaluate them after "
            "training instead, once you have trained their own rows with only=."
        )

    def _resume(self, index: int, earlier: Fit) -> None:
        progress, first, seed = earlier._progress, self._feed.first, self.seeds[index]
        check_same_run(earlier, self.model, self.source, first, self.settings, seed, self._validation is not None)
        self.members.resume(
            index, Snapshot(progress.state, earlier.epochs, progress.updates, earlier.losses, None, progress.search)
        )
        best = progress.state if progress.best is None else progress.best
        for epoch, loss in earlier.validation.items():
            self._held_out[index].note(epoch, loss, best)
        if self._validation is not None and (noted := self._held_out[index].best):
            now = self._validation(index, best)
            if not math.isclose(now, noted[0], rel_tol=1e-4):  # another CPU may round differently
                warn(
                    f"The best weights had a held-out loss of {noted[0]:.6g}, and now have {now:.6g}. If the held-out "
                    "trials have changed, the losses are not comparable. Begin a new run with params=fit.params."
                )

    def run(self, after_call: Callable[[], None]) -> None:
        members, every, monitoring = self.members, self.monitor.every, self._judging or self.monitor.callback
        advanced: list[int] = []
        while advanced or self._waiting:
            epoch = members.epoch = members.epoch if advanced else min(self._waiting)
            joining = self._waiting.pop(epoch, set())
            for index in joining:
                members.pause(index, False)
            if self.fresh:
                self._take_trials(epoch)
            due = epoch % every == 0 or epoch == self.end
            for index in [*advanced, *sorted(joining)] if monitoring else ():
                if (status := members.status(index)) == "converged" or (due and not status):
                    self._monitor_member(index, epoch, advanced=index not in joining)
            if advanced := members.running() if epoch < self.end else []:
                stop = min((epoch // every + 1) * every if monitoring else self.end, self.end, *self._waiting)
                if self.fresh:
                    self._advance_afresh(epoch, stop)
                else:
                    members.advance(stop)
                after_call()

    def _advance_afresh(self, epoch: int, stop: int) -> None:
        """Draw for several short epochs before training them. Python takes half the time with no kernel in between."""
        bounds, began = [self.members.bound], time.perf_counter()
        most = 1 if self.monitor.until is not None else min(self._ahead, stop - epoch)  # none may be drawn in vain
        try:
            while len(bounds) < most and self._feed.move_to(epoch + len(bounds)):
                bounds.append(self._bind(self._feed.trials))
        except Exception:  # the epochs before a failure of the user's own code still count
            self.members.advance_through(bounds)
            raise
        self.members.advance_through(bounds)
        self._ahead = min(int(len(bounds) * _AHEAD_SECONDS / (time.perf_counter() - began + 1e-9)) + 1, 2 * len(bounds))

    def _take_trials(self, epoch: int) -> None:
        # After the last epoch, until= is tested on that epoch's trials.
        before, wanted = self._feed.trials, max(min(epoch, self.settings.epochs - 1), 0)
        if not self._feed.move_to(wanted):
            self.end = wanted
        if self._feed.trials is not before:
            self.members.bound = self._bind(self._feed.trials)

    def check_steps(self) -> None:
        if self.settings.method == "equilibrium":  # a fixed point does not depend on the step
            return
        # With shooting, each segment is checked separately, since any change moves a whole chaotic run.
        members, shot = self.members, self.members.segments
        model, trials = (shot.model, shot.bound.trials) if shot else (self.model, self._feed.first)
        check = StepCheck(model, trials, (shot or members).bound.packing, self.executor.network, self.options.threads)
        for index in range(len(self.seeds)):
            if index not in members.failures:
                packed = members.point(index) if shot else self._result(index, members.snapshot(index))
                self._step_errors[index] = check(packed)

    def unjoined(self) -> dict[int, float]:
        """Return the widest gap between segments, for each member whose segments have not joined."""
        if not (segments := self.members.segments):
            return {}
        points = {at: self.members.point(at) for at in range(len(self.seeds)) if at not in self.members.failures}
        return {at: segments.widest_gap(point) for at, point in points.items() if not segments.joined(point)}

    def _result(self, index: int, snapshot: Snapshot) -> np.ndarray:
        """Return the fit's packed parameters: the best on the held-out trials, if those decide, or else the last."""
        best, met = self._held_out[index].best, self._stopped.get(index, snapshot.status) == "met"
        return best[2] if best and not met and (self.monitor.patience or not self.members.converges) else snapshot.state

    def fits(self, unfinished: str = "running") -> list[Fit]:
        return [self.fit(index, unfinished) for index in range(len(self.seeds))]

    def fit(self, index: int, unfinished: str = "running") -> Fit:
        snapshot, held_out, first = self.members.snapshot(index), self._held_out[index], self._feed.first
        state, epoch, updates, losses, status, search = snapshot
        losses.flags.writeable = False
        unjudged = unfinished == "interrupted" and self._judging and self._judged.get(index) != epoch
        word = self._stopped.get(index) or status or (unfinished if epoch < self.end or unjudged else "finished")
        failure = self.members.failures.get(index)
        best = held_out.best[2][: self.packing.size] if held_out.best else None
        return Fit(
            self.model,
            self.packing.unpack(self._result(index, snapshot)),
            losses,
            epoch,
            word,
            self.seeds[index],
            first,
            dict(held_out.losses),
            None if failure is None else str(failure),
            self._step_errors.get(index),
            _progress=Progress(self.settings, state, updates, first.count, best, search),
            _held_out=self._drawn,
        )

    def _bind(self, trials: Trials) -> BoundTrials:
        bound = self.executor.bind(trials, scoring=True, seeking=self.monitor.seeking, packing=self.packing)
        self.executor.requirements.require_lag_gradient(trials)
        # A search adds the priors itself, to the trials or to their segments.
        return bound if isinstance(self.settings.optimizer, Search) else with_priors(bound, self.settings.method)

    def _monitor_member(self, index: int, epoch: int, advanced: bool) -> None:
        monitor, held_out, state = self.monitor, self._held_out[index], self.members.packed(index)
        if self._validation is not None and epoch not in held_out.losses:
            loss = self._validation(index, state)
            held_out.note(epoch, loss if math.isfinite(loss) else math.inf, state)
        if monitor.callback and advanced:
            monitor.callback(self._latest(index))
        stale = monitor.patience and epoch - (held_out.best[1] if held_out.best else 0) >= monitor.patience
        met = self._until_in_python and self._met(index, epoch, state)
        if met or (stale and not self.members.status(index)):  # a member that has just converged keeps that status
            self._stopped[index] = "met" if met else "stopped early"
            self.members.pause(index)
        self._judged[index] = epoch

    def _latest(self, index: int) -> Fit:
        """Return the fit so far, with the current weights even if earlier ones had a lower held-out loss."""
        fit = self.fit(index)
        return dataclasses.replace(fit, params=self.packing.unpack(fit._progress.state)) if fit.validation else fit

    def _met(self, index: int, epoch: int, state: np.ndarray) -> bool:
        if callable(self.monitor.until):
            answer = epoch > 0 and self.monitor.until(self._latest(index))
            try:
                return bool(answer)
            except ValueError:
                raise DataError(f"until returned {values.shown(answer)}. Return one True or False.") from None
        result = self._score(index, with_priors(self.members.bound), state)
        at_goal = self.monitor.seeking and result.unmet == 0 and math.isfinite(result.loss)
        return result.loss <= self.monitor.enough or at_goal

    def _score(self, index: int, bound: BoundTrials, state: np.ndarray) -> Result:
        """Evaluate the loss, with the same noise each time so that the values are comparable."""
        options = dataclasses.replace(self.options, seed=self.seeds[index])
        if self.settings.method != "equilibrium":
            return self.executor.score(state, bound, options, epoch=-1)
        try:
            return at_equilibrium(self.executor, state, bound, options)
        except DivergenceError:
            return Result([[math.inf, math.inf]], np.zeros((1, 0)), False)
