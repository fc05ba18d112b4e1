"""One training run from start to end: the calls of the driver, and the monitoring between them."""

from __future__ import annotations

import dataclasses
import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...dsl import values
from ...dsl.callers import warn
from ...dsl.exceptions import DataError, DeclarationError, DivergenceError, UnsettledError
from ..arguments import require_function
from ..data.rows import TRIAL
from ..data.trials import Trials
from ..execution.equilibrium import at_equilibrium
from ..execution.executor import Options
from ..execution.gradients import Result, score
from ..execution.inputs import BoundTrials
from ..execution.packing import RowAxes
from ..fitting.search import chatters
from ..model import Model
from .ensemble import Ensemble, Snapshot
from .fit import Fit, Progress
from .monitoring import HeldOut, Monitor
from .optimizers import Search
from .searches import Searches
from .settings import Settings
from .step_check import StepCheck

_CALL_SECONDS = 0.25  # the driver returns about this often, for the progress bar and checkpoints
_MOST_EPOCHS_A_CALL = 2**17

Source = Trials | Callable[[np.random.Generator], Trials]


def draw(source: Any, seed: int, epoch: int) -> Trials:
    """Return an epoch's trials. A function receives a generator that depends only on the seed and the epoch."""
    trials = source(np.random.default_rng([seed, epoch, 1])) if callable(source) else source
    if not isinstance(trials, Trials):
        raise DataError(
            f"The trials are {values.shown(trials)}. Use dm.Trials, or a function that takes a NumPy generator "
            "and returns them."
        )
    return trials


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
        source: Source,
        settings: Settings,
        monitor: Monitor,
        options: Options,
        starts: Sequence[Any] | None,
        seeds: Sequence[int],
    ) -> None:
        self.model, self.source, self.settings, self.monitor, self.seeds = model, source, settings, monitor, seeds
        self.executor, self.options = model._executor, options
        self.executor.require_error(for_gradient=True)
        if monitor.seeking and self.executor.system.unmet is None:
            raise DeclarationError("until='goal' needs a goal. Set net.goal before you compile the network.")
        if callable(source):
            settings.require_steps("trials that are drawn afresh")
            require_function(source, "trials", "a NumPy generator, that returns dm.Trials")
        self.first_trials = draw(source, seeds[0], 0)
        self.starts = [model.init(seed, self.first_trials) for seed in seeds] if starts is None else starts
        self.packing = self.executor.packing_for(self.starts[0], self.first_trials)
        _check_rows(self.packing.axes, self.first_trials, fresh=callable(source), new=starts is None)
        first = self._bind(self.first_trials)
        self.ensemble = (
            Searches(model, settings, options, self.starts, first)
            if isinstance(settings.optimizer, Search)
            else Ensemble(self.executor, settings, options, self.starts, seeds, first)
        )
        self.epoch = self._drawn = 0
        self._held_out = [HeldOut() for _ in seeds]
        self._stopped: dict[int, str] = {}
        self._step_errors: dict[int, float | None] = {}
        # The driver can test the stopping criterion only if the weights stay the same throughout an epoch.
        self._in_driver = isinstance(self.ensemble, Ensemble) and settings.batch is None and settings.window is None
        self._until_in_python = callable(monitor.until) or (monitor.until is not None and not self._in_driver)
        self._monitoring = self._until_in_python or monitor.validation is not None or monitor.callback is not None
        self._validation: BoundTrials | None = None
        if monitor.validation is not None:
            if TRIAL in self.packing.axes:
                raise DataError(
                    "The held-out trials of validation= have no rows in the parameters with by='trial'. Evaluate "
                    "them after training instead, once you have trained their own rows with only=."
                )
            try:
                self._validation = self.executor.bind(monitor.validation, scoring=True, packing=self.packing)
            except DataError as problem:
                raise DataError(f"validation= does not fit the model. {problem}") from None

    def resume(self, earlier: Fit) -> None:
        progress = earlier._progress
        self.epoch = earlier.epochs
        self.ensemble.resume(
            Snapshot(progress.state, earlier.epochs, progress.updates, earlier.losses, earlier.status, progress.search)
        )
        best = progress.state if progress.best is None else progress.best
        for epoch, loss in earlier.validation.items():
            self._held_out[0].note(epoch, loss, best)
        if self._validation is not None and (noted := self._held_out[0].best):
            now = self._score(0, self._validation, best).loss
            if not math.isclose(now, noted[0], rel_tol=1e-4):  # another CPU may round differently
                warn(
                    f"The best weights had a held-out loss of {noted[0]:.6g}, and now have {now:.6g}. If the held-out "
                    "trials have changed, the losses are not comparable. Begin a new run with params=fit.params."
                )

    def run(self, after_call: Callable[[], None]) -> None:
        if isinstance(self.ensemble, Searches):
            self._search(self.ensemble, after_call)
        else:
            self._step(self.ensemble, after_call)

    def _search(self, searches: Searches, after_call: Callable[[], None]) -> None:
        monitored, began_at, total = searches.running, self.epoch, self.settings.epochs
        while True:
            due, running = self.epoch % self.monitor.every == 0 or self.epoch == total, set(searches.running)
            for index in monitored.tolist() if self._monitoring else ():
                if index not in searches.failures and (due or index not in running):
                    self._monitor_member(index, self.epoch > began_at)
            if self.epoch >= total or not len(monitored := searches.running):
                return
            searches.advance()
            self.epoch += 1
            after_call()

    def _step(self, ensemble: Ensemble, after_call: Callable[[], None]) -> None:
        monitor, total = self.monitor, self.settings.epochs
        ensemble.build()
        one_by_one = callable(self.source) or self.settings.method == "equilibrium"
        span, began_at = max(1, int(_CALL_SECONDS / 2 / ensemble.plan.seconds)), self.epoch
        while True:
            if callable(self.source) and self._drawn != self.epoch < total:
                ensemble.use(self._bind(draw(self.source, self.seeds[0], self.epoch)))
                self._drawn = self.epoch
            if self._monitoring and (self.epoch % monitor.every == 0 or self.epoch == total):
                for index in ensemble.running.tolist():
                    self._monitor_member(index, self.epoch > began_at)
            if self.epoch >= total or not len(ensemble.running):
                return
            end = min(self.epoch + (1 if one_by_one else min(span, _MOST_EPOCHS_A_CALL)), total)
            if self._monitoring:
                end = min(end, (self.epoch // monitor.every + 1) * monitor.every)
            began, criteria = (
                time.perf_counter(),
                (monitor.enough, monitor.seeking) if self._in_driver else (-math.inf, False),
            )
            ensemble.advance(self.epoch, end, *criteria)
            pace = (end - self.epoch) / (time.perf_counter() - began + 1e-9)
            self.epoch, span = end, max(1, int(pace * _CALL_SECONDS))
            after_call()

    def check_steps(self) -> None:
        if self.settings.method == "equilibrium":  # a fixed point does not depend on the step
            return
        # With shooting, each segment is checked separately, since any change moves a whole chaotic run.
        shot = self.ensemble if isinstance(self.ensemble, Searches) and self.settings.shooting else None
        model, bound = (shot.problem.model, shot.problem.bound) if shot else (self.model, self.ensemble.bound)
        trials = bound.trials if shot else self.first_trials
        check = StepCheck(model, trials, bound.packing, self.executor.network, self.options.threads)
        for index in range(len(self.seeds)):
            if index not in self.ensemble.failures:
                packed = shot.point(index) if shot else self._result(index, self.ensemble.snapshot(index))
                self._step_errors[index] = check(packed)

    def unjoined(self) -> dict[int, float]:
        """Return the widest gap between segments, for each member whose segments have not joined."""
        if not isinstance(self.ensemble, Searches) or not (segments := self.ensemble.problem.segments):
            return {}
        points = {at: self.ensemble.point(at) for at in range(len(self.seeds)) if at not in self.ensemble.failures}
        return {at: segments.widest_gap(point) for at, point in points.items() if not segments.joined(point)}

    def _result(self, index: int, snapshot: Snapshot) -> np.ndarray:
        """Return the fit's packed parameters: the best on the held-out trials, unless the criterion was met."""
        best = self._held_out[index].best
        return best[2] if best and self._stopped.get(index, snapshot.status) != "met" else snapshot.state

    def fit(self, index: int, unfinished: str = "running") -> Fit:
        snapshot, held_out = self.ensemble.snapshot(index), self._held_out[index]
        state, epoch, updates, losses, status, search = snapshot
        losses.flags.writeable = False
        word = self._stopped.get(index) or status or ("finished" if epoch >= self.settings.epochs else unfinished)
        failure = self.failure(index)
        best = held_out.best[2][: self.packing.size] if held_out.best else None
        return Fit(
            self.model,
            self.packing.unpack(self._result(index, snapshot)),
            losses,
            epoch,
            word,
            self.seeds[index],
            self.first_trials,
            dict(held_out.losses),
            None if failure is None else str(failure),
            self._step_errors.get(index),
            _progress=Progress(self.settings, state, updates, self.first_trials.count, best, search),
            _held_out=self.monitor.validation,
        )

    def failure(self, index: int) -> DivergenceError | None:
        cause = self.ensemble.failures.get(index)
        if cause is None:
            return None
        if isinstance(self.ensemble, Searches):
            epoch, advice = self.ensemble.snapshot(index).epoch, ""
        else:
            epoch = int(self.ensemble.members["epoch"][index])
            advice = "" if chatters(cause) else " Lower the rate, or set the optimiser's clip=."
        advice = f" The fit keeps the last good weights.{advice}" * bool(epoch)
        failure = type(cause)(f"Training stopped at epoch {epoch}. {cause}{advice}")
        if isinstance(cause, UnsettledError):
            failure.trials = cause.trials  # type: ignore[attr-defined]
        return failure

    def _bind(self, trials: Trials) -> BoundTrials:
        return self.executor.bind(trials, scoring=True, seeking=self.monitor.seeking, packing=self.packing)

    def _monitor_member(self, index: int, advanced: bool) -> None:
        monitor, held_out, state = self.monitor, self._held_out[index], self.ensemble.packed(index)
        if self._validation is not None and self.epoch not in held_out.losses:
            loss = self._score(index, self._validation).loss
            held_out.note(self.epoch, loss if math.isfinite(loss) else math.inf, state)
        if monitor.callback and advanced:
            monitor.callback(self._latest(index))
        if self._until_in_python and self._met(index):
            self._stop(index, "met")
        elif monitor.patience and self.epoch - (held_out.best[1] if held_out.best else 0) >= monitor.patience:
            self._stop(index, "stopped early")

    def _latest(self, index: int) -> Fit:
        """Return the fit so far, with the current weights even if earlier ones had a lower held-out loss."""
        fit = self.fit(index)
        return dataclasses.replace(fit, params=self.packing.unpack(fit._progress.state)) if fit.validation else fit

    def _met(self, index: int) -> bool:
        if callable(self.monitor.until):
            answer = self.epoch > 0 and self.monitor.until(self._latest(index))
            try:
                return bool(answer)
            except ValueError:
                raise DataError(f"until returned {values.shown(answer)}. Return one True or False.") from None
        result = self._score(index, self.ensemble.bound)
        at_goal = self.monitor.seeking and result.unmet == 0 and math.isfinite(result.loss)
        return result.loss <= self.monitor.enough or at_goal

    def _score(self, index: int, bound: BoundTrials, packed: Any = None) -> Result:
        """Evaluate the loss, with the same noise each time so that the values are comparable."""
        state = self.ensemble.packed(index) if packed is None else packed
        options = dataclasses.replace(self.options, seed=self.seeds[index])
        if self.settings.method != "equilibrium":
            return score(self.executor, state, bound, options, epoch=-1)
        try:
            return at_equilibrium(self.executor, state, bound, options)
        except DivergenceError:
            return Result(math.inf, math.inf)

    def _stop(self, index: int, why: str) -> None:
        if why == "met" or index in self.ensemble.running:  # a member that has just converged keeps that status
            self._stopped[index] = why
        self.ensemble.stop(index)
