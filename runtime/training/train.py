"""`train` and `train_many`."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ...dsl import values
from ...dsl.callers import warn
from ...dsl.dependencies import warn_of_spreads
from ...dsl.exceptions import DataError
from .. import resources
from ..arguments import listed
from ..data.trials import Trials
from ..execution.executor import Options, checked_seed
from ..execution.objective import fixed_parameters
from ..model import Model, require_model
from ..storage.signals import signals_deferred
from . import checkpoints, diagnostics
from .fit import Fit
from .loop import TrainingLoop
from .monitoring import Monitor
from .optimizers import AnyOptimizer
from .progress import progress_bar
from .settings import EPOCHS, Settings, default_optimizer
from .sources import Source
from .step_check import warn_of_coarse_steps


def train(
    model: Model,
    trials: Source | Iterable[Trials],
    optimizer: AnyOptimizer | None = None,
    epochs: int | None = None,
    *,
    seed: int | None = None,
    params: Mapping[str, Any] | None = None,
    method: str = "adjoint",
    batch: int | None = None,
    window: int | None = None,
    until: float | str | Callable[[Fit], Any] | None = None,
    validation: Trials | None = None,
    patience: int | None = None,
    callback: Callable[[Fit], Any] | None = None,
    every: int = 1,
    checkpoint: str | os.PathLike[str] | None = None,
    checkpoint_every: float = 60.0,
    resume: bool | Fit | str | os.PathLike[str] = False,
    progress: bool | None = None,
    threads: int | None = None,
    memory: float | None = None,
    only: Iterable[str] | None = None,
    fixed: Iterable[str] | None = None,
    shooting: int | None = None,
    check_step: bool = True,
) -> Fit:
    """Train a model on trials. docs/guides/training.md and docs/guides/fitting.md have examples.

    Args:
        model: The compiled model, whose network must have an error.
        trials: The training `Trials`, a function that takes a NumPy generator and returns the trials of one epoch, or
            an iterable with one `Trials` for each epoch. A list or a data loader starts again when it runs out, and an
            iterator then ends the training.
        optimizer: A `dm.Adam`, `dm.SGD`, `dm.DeltaBarDelta`, `dm.LBFGS` or `dm.LevenbergMarquardt`. The default is
            Levenberg-Marquardt for a sum of squares or observations, and otherwise LBFGS. It is `dm.Adam(0.01)` where
            those cannot be used, or over 200 values that all trials share are trained. With random effects it is LBFGS.
            A resumed run keeps its own.
        epochs: The total number of epochs, including those of a resumed run. For LBFGS and Levenberg-Marquardt it is
            the maximum number of iterations. The default is 1000, or that of the resumed run.
        seed: The seed of the initial parameters, the noise, the shuffling and the generator passed to `trials`. The
            default is 0, or that of the resumed run.
        params: The initial parameters. The default is `model.init(seed)`. They are ignored when a run is resumed.
        method: How the gradient is computed: "adjoint", "forward" or "equilibrium". See `Model.loss_and_grad`.
            Levenberg-Marquardt always uses forward sensitivities.
        batch: The number of trials in a minibatch. The trials are shuffled in each epoch. By default, each update uses
            all of them.
        window: Learn online, with an update after every `window` steps. The state then carries over from one epoch to
            the next.
        until: Stop when the loss is at most this number, when `net.goal` holds if it is "goal", or when a function of
            the fit returns True.
        validation: Held-out `Trials`. Their loss is recorded in `fit.validation`, and `fit.params` are the parameters
            with the lowest such loss, unless `until` was met. LBFGS and Levenberg-Marquardt keep their last point,
            unless `patience` is given.
        patience: Stop after this many epochs without a lower held-out loss. It needs `validation`.
        callback: A function that is called with a copy of the fit so far.
        every: The number of epochs between evaluations of `validation`, `callback` and `until`. Without `batch` or
            `window`, SGD, Adam and delta-bar-delta test a loss or the goal at every epoch.
        checkpoint: A file in which the fit is saved at the start, at intervals, at the end, and on Ctrl-C or SIGTERM.
        checkpoint_every: The number of seconds between checkpoints.
        resume: True to continue from `checkpoint` if that file exists, or a fit or the path of one to continue from.
            The result is identical to that of an uninterrupted run.
        progress: Whether to show a progress bar. By default there is one in a terminal or a notebook.
        threads: The maximum number of threads. The default is `DYNAMOLD_THREADS`, or else every available core. It does
            not affect the result.
        memory: The size of the adjoint's tape in MB, 128 by default. Beyond it, parts of the run are recomputed from
            checkpoints. It does not affect the result.
        only: The names of the parameters to train. The others keep their initial values, and no new kernel is built.
        fixed: The names of the parameters not to train. Give at most one of `only` and `fixed`.
        shooting: Use multiple shooting, with segments of this many samples. It needs LBFGS or Levenberg-Marquardt.
        check_step: If True, a model with fixed steps is run once more after training with half the step. That gives
            `fit.step_error`, and an `AccuracyWarning` if it is above 5%.

    Returns:
        A `Fit`, with the trained parameters and the history of the loss.

    Raises:
        DataError: If an argument is invalid or does not match the model, the checkpoint exists and `resume` is not set,
            or the run to resume had other settings.
        DeclarationError: If the network has no error, has no goal for `until="goal"`, does not suit the optimiser, or
            has a likelihood and a trained `noise`.
        DivergenceError: If the run, the loss or the gradient stops being finite. Its `fit` has the last good
            parameters.
        BuildError: If the kernel cannot be compiled.
        KeyboardInterrupt: On Ctrl-C. Its `fit` is the fit as of the last complete epoch.
    """
    saver = None if checkpoint is None else checkpoints.Checkpoint(checkpoint, checkpoint_every)
    (fit,) = earlier = checkpoints.fits_to_resume(resume, saver)
    seeds = [checked_seed((fit.seed if fit else 0) if seed is None else seed)]
    settings = _settings(model, trials, earlier, optimizer, epochs, method, batch, window, only, fixed, shooting)
    how = settings, Monitor(until, validation, patience, callback, every), Options(0, True, threads, memory)
    given, asked = None if params is None else [params], epochs is not None
    return _train(model, trials, *how, given, seeds, earlier, saver, progress, check_step, asked, alone=True)[0]


def train_many(
    model: Model,
    trials: Source | Iterable[Trials],
    optimizer: AnyOptimizer | None = None,
    epochs: int | None = None,
    *,
    seeds: Iterable[int] | None = None,
    params: Iterable[Mapping[str, Any]] | None = None,
    method: str = "adjoint",
    batch: int | None = None,
    window: int | None = None,
    until: float | str | Callable[[Fit], Any] | None = None,
    validation: Trials | None = None,
    patience: int | None = None,
    callback: Callable[[Fit], Any] | None = None,
    every: int = 1,
    checkpoint: str | os.PathLike[str] | None = None,
    checkpoint_every: float = 60.0,
    resume: bool | Iterable[Fit] | str | os.PathLike[str] = False,
    progress: bool | None = None,
    threads: int | None = None,
    memory: float | None = None,
    only: Iterable[str] | None = None,
    fixed: Iterable[str] | None = None,
    shooting: int | None = None,
    check_step: bool = True,
) -> list[Fit]:
    """Train a model from several seeds or initial parameters at once.

    The runs share SIMD lanes and threads, and each fit is identical to the one that `train` would return. A run that
    diverges does not stop the others: its fit has the status "diverged", and there is a warning.

    Args:
        model: The compiled model, whose network must have an error.
        trials: As in `train`. A function draws for each seed, and an iterable gives every run the same items.
        seeds: One seed for each run, such as `range(32)`. With `params` alone, every run has the seed 0.
        params: One dict of initial parameters for each run. The default is `model.init(seed)`. Give `seeds`, `params`,
            or equally many of both.
        until, patience: As in `train`. Each run stops on its own.
        callback: A function that is called with a copy of each run's fit so far.
        checkpoint: A folder in which the runs are saved as in `train`, as `0.dynamold`, `1.dynamold` and so on.
        resume: True to continue from `checkpoint`, or such a folder or a list of fits to continue from. A run that has
            no fit there starts afresh.
        optimizer, epochs, method, batch, window, only, fixed, shooting: How each run is trained, as in `train`.
        validation, every, checkpoint_every, progress, threads, memory, check_step: As in `train`.

    Returns:
        A list with one `Fit` for each run, in the order given.

    Raises:
        DataError: If an argument is invalid or does not match the model, the runs would not fit in memory, or they
            cannot be resumed.
        DeclarationError: If the network has no error, has no goal for `until="goal"`, does not suit the optimiser, or
            has a likelihood and a trained `noise`.
        BuildError: If the kernel cannot be compiled.
        KeyboardInterrupt: On Ctrl-C. Its `fits` are the fits so far.
    """
    given, numbers = _members(require_model(model), seeds, params)
    saver = None if checkpoint is None else checkpoints.Checkpoint(checkpoint, checkpoint_every, len(numbers))
    earlier = checkpoints.fits_to_resume(resume, saver, len(numbers))
    settings = _settings(model, trials, earlier, optimizer, epochs, method, batch, window, only, fixed, shooting)
    how = settings, Monitor(until, validation, patience, callback, every), Options(0, True, threads, memory)
    asked = epochs is not None
    return _train(model, trials, *how, given, numbers, earlier, saver, progress, check_step, asked, alone=False)


def _settings(
    model: Model, trials: Any, earlier: Sequence[Fit | None], optimizer: Any, epochs: Any, *rest: Any
) -> Settings:
    """Check the settings. The optimiser and the epochs default to those of a resumed run."""
    method, batch, window, only, fixed, shooting = rest
    saved = next((fit._progress.settings for fit in earlier if fit), None)
    held = fixed_parameters(require_model(model)._executor.network, only, fixed)
    if optimizer is None:
        optimizer = (
            saved.optimizer if saved else default_optimizer(model, trials, method, batch, window, held, shooting)
        )
    if epochs is None:
        epochs = saved.epochs if saved else EPOCHS
    return Settings(optimizer, epochs, method, batch, window, held, shooting)


def _train(
    model: Model,
    trials: Source | Iterable[Trials],
    settings: Settings,
    monitor: Monitor,
    options: Options,
    params: list[Any] | None,
    seeds: list[int],
    earlier: list[Fit | None],
    saver: checkpoints.Checkpoint | None,
    progress: bool | None,
    check_step: bool,
    epochs_given: bool,
    alone: bool,
) -> list[Fit]:
    """Train every member. One that is `alone` raises its divergence, and leaves `fit` on an exception, not `fits`."""
    values.flag(check_step, "check_step")
    network, fits, starts, gaps = model._executor.network, list[Fit](), list[Any](), dict[int, float]()
    # Trials that a function draws differ between seeds, so such members are trained one at a time.
    size = 1 if callable(trials) else len(seeds)

    def begin(at: int) -> TrainingLoop:
        own = slice(at, at + size)
        loop = TrainingLoop(model, trials, settings, monitor, options, params and params[own], seeds[own], earlier[own])
        diagnostics.refuse_fitted_noise(network, settings)
        new = [start for start, fit in zip(loop.starts, earlier[own], strict=True) if not fit]
        if new:
            warn_of_spreads(network, settings.fixed)
            diagnostics.check_starts(network, settings, new)
        starts.extend(new)
        return loop

    def after_call(at: int) -> None:
        if bar is not None:
            epoch, losses = loop.members.latest()
            if len(losses):
                bar.set_postfix_str(f"loss {np.median(losses):.4g}", refresh=False)
            bar.update(at * settings.epochs + min(epoch, loop.members.epoch) - bar.n)
        if saver and saver.due:
            saver.write(loop.fits(), at)

    if not seeds:
        return []
    try:
        loop = begin(0)
        with (
            progress_bar(progress, settings.epochs * (len(seeds) // size), "epoch", "training") as bar,
            saver.held() if saver else contextlib.nullcontext(),
        ):
            for at in range(0, len(seeds), size):
                loop = begin(at) if at else loop
                if saver:
                    saver.save(loop.fits(), at)  # fail now, and not hours later, if the path cannot be written
                try:
                    loop.run(functools.partial(after_call, at))
                    gaps |= loop.unjoined()
                    if check_step:
                        loop.check_steps()
                finally:
                    with signals_deferred():
                        fits += loop.fits("interrupted")
                        if saver:
                            saver.write(fits[at:], at)
        if failed := [index for index, fit in enumerate(fits) if fit.failure]:
            if alone:
                raise loop.members.failures[0]
            first = fits[failed[0]].failure
            warn(f"{len(failed)} of {len(fits)} fits diverged: those at {values.shown(failed)}. {first}")
        if epochs_given and loop.end < settings.epochs:
            warn(
                f"The trials ran out after {loop.end:,} of {settings.epochs:,} epochs, so training ended there. Pass "
                "a list or a data loader, which starts again, or leave out epochs=."
            )
        diagnostics.check_fits(network, settings, [] if any(earlier) else starts, fits, loop.fresh)
        diagnostics.check_joined(gaps, len(fits))
        if not (epochs_given or gaps or any(earlier)):
            diagnostics.check_converged(settings, fits)
        warn_of_coarse_steps([fit.step_error for fit in fits])
    except BaseException as stop:
        if not alone:
            vars(stop)["fits"] = [*fits, *itertools.takewhile(bool, earlier[len(fits) :])]
        elif fits:
            vars(stop)["fit"] = fits[0]
        raise
    return fits


def _members(model: Model, seeds: Any, params: Any) -> tuple[list[Any] | None, list[int]]:
    if seeds is None and params is None:
        raise DataError("train_many needs seeds=, such as range(32), or params=, a list of dicts.")
    starts = None if params is None else listed(params, "params", "a list of dicts")
    numbers = [0] * len(starts or ()) if seeds is None else checked_seeds(seeds)
    if starts is not None and len(starts) != len(numbers):
        raise DataError(f"There are {len(numbers)} seeds and {len(starts)} params. Give as many of each.")
    # Each run holds its initial values, a state with two moments, two snapshots of that state, and a fit.
    each = 14 * model._executor.packing.size * model._executor.dtype.itemsize + 2000
    resources.require(len(numbers) * each, f"Training {len(numbers):,} fits", "Train fewer at a time.")
    return starts, numbers


def checked_seeds(seeds: Any) -> list[int]:
    return [checked_seed(seed) for seed in listed(seeds, "seeds", "a list or range, such as range(32)")]
