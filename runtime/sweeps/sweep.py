"""`sweep`: many runs over seeds and settings, with the results in one table. See docs/guides/sweeps.md."""

from __future__ import annotations

import contextlib
import dataclasses
import numbers
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ...dsl import values
from ...dsl.callers import warn
from ...dsl.declaration import Declaration
from ...dsl.exceptions import DataError, DynamoldWarning
from .. import resources
from ..arguments import require_function
from ..data.tables.writing import write_csv
from ..data.trials import Trials
from ..model import Model
from ..storage import archive, compatibility, locks
from ..storage.signals import exiting_on_sigterm, signals_deferred
from ..training.fit import Fit, load
from ..training.optimizers import AnyOptimizer
from ..training.progress import progress_bar
from ..training.schedules import Schedule
from ..training.sources import Source, draw
from ..training.step_check import warn_of_coarse_steps
from ..training.train import checked_seeds
from . import cluster
from .plan import PlannedRun, SweepPlanner, combinations, packs
from .work import RunResult, Scorer, scored, train_pack

if TYPE_CHECKING:
    import pandas as pd

TABLE = "results.csv"
_TABLE_SECONDS = 30  # how often the table is written while the sweep runs
# The types of the table's columns before the scores, and after them.
_NUMBERS = {"epochs_done": "Int64", "loss": "float64", "validation_loss": "float64", "met": "Int64"}
_TEXTS = {"failure": "string", "file": "string"}
_ENDED = ("finished", "met", "converged", "stopped early", "diverged")


class Sweep:
    """The result of `dm.sweep`. Its constructor is private.

    Attributes:
        table: A DataFrame with one row for each run. It has a column for each varied setting, then `seed`, `status`,
            `epochs_done`, `loss`, `validation_loss`, `met`, the scores, `failure` and `file`. The status is that of the
            fit, or "failed", or "waiting" if the sweep stopped first.
        reused: The number of runs that were found finished in the output folder, and so were not trained again.
    """

    def __init__(self, table: pd.DataFrame, fits: list[Fit | Path | None], reused: int) -> None:
        self.table, self._fits, self.reused = table, fits, reused

    def fit(self, row: int) -> Fit:
        """Get the fit of one run. If the sweep had an output folder, the fit is loaded from there.

        Args:
            row: The run's index in `table`, such as `table["loss"].idxmin()`.

        Returns:
            The `Fit`.

        Raises:
            DataError: If there is no such row, the run failed or did not end, or its file cannot be read.
        """
        fit = self._fits[values.whole(row, "The row", 0, len(self._fits) - 1)]
        if fit is None:
            raise DataError(f"Run {row} has no fit: it failed or has not ended. See the table's status and failure.")
        return fit if isinstance(fit, Fit) else load(fit)

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """Write `table` as a CSV file.

        Args:
            path: The file to write. An existing file is replaced.

        Raises:
            DataError: If the file cannot be written.
        """
        write_csv(self.table, path)

    def __repr__(self) -> str:
        counts = ", ".join(f"{count} {status}" for status, count in self.table["status"].value_counts().items())
        return f"<Sweep of {len(self.table)} runs: {counts}>"


def sweep(
    model: Model | Declaration | Callable[..., Model | Declaration],
    trials: Source,
    optimizer: AnyOptimizer | None = None,
    epochs: int = 1000,
    *,
    seeds: Iterable[int] = (0,),
    vary: Mapping[str, Iterable[Any]] | Sequence[Mapping[str, Any]] | None = None,
    score: Scorer | None = None,
    out: str | os.PathLike[str] | None = None,
    scheduler: Any = None,
    params: Mapping[str, Any] | None = None,
    method: str = "adjoint",
    batch: int | None = None,
    window: int | None = None,
    until: float | str | Callable[[Fit], Any] | None = None,
    validation: Trials | None = None,
    patience: int | None = None,
    every: int = 1,
    solver: str | None = None,
    substeps: int | None = None,
    dtype: Any = None,
    save_trials: bool = True,
    progress: bool | None = None,
    threads: int | None = None,
    memory: float | None = None,
    only: Iterable[str] | None = None,
    fixed: Iterable[str] | None = None,
    shooting: int | None = None,
    check_step: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
    max_step: float | None = None,
) -> Sweep:
    """Train every seed with every combination of settings, and collect the results in one table.

    Each run gives exactly the fit that `train` would give on the same machine. A run that diverges or raises an error
    does not stop the sweep: its row records the failure, and there is a warning at the end. docs/guides/sweeps.md has
    examples.

    Args:
        model: A network, a compiled model, or a function that returns either.
        trials: The training `Trials`, or a function that takes a NumPy generator and returns the trials of one epoch.
        optimizer: The optimiser. The default is that of `dm.train`, or `dm.Adam(0.01)` if one of its constants varies.
        epochs: The maximum number of epochs of each run.
        seeds: The seeds to train with each combination of settings.
        vary: A dict of lists for a full grid, or a list of dicts for just those combinations. A key names a setting of
            training or compiling, a constant of the optimiser such as "optimizer.rate", a parameter whose initial value
            is varied, or an argument of `model` or `trials` if that is a function.
        score: A function of a fit that returns a number, or a dict of numbers, for the table.
        out: A folder in which each fit is saved as it ends, along with the table. Runs that are already there are not
            trained again.
        scheduler: To run on a Dask cluster: a `distributed.Client`, a scheduler's address, or its .json file.
        params: Initial values, by name, that replace those of `model.init(seed)` in every run.
        method, batch, window, only, fixed, shooting: How each run is trained, as in `train`.
        until, validation, patience, every: When each run stops, as in `train`.
        solver: The solver, as in `Network.compile`. This and the other settings of compiling default to those of a
            compiled model, or else to the defaults of `compile`.
        substeps: The number of fixed steps between two samples.
        dtype: "float64" or "float32".
        save_trials: If False, leave the trials out of the saved fits.
        progress: Whether to show a progress bar. By default there is one in a terminal or a notebook.
        threads: The maximum number of threads, as in `train`. On a cluster it applies to each task, and the default is
            1.
        memory, check_step: As in `train`.
        rtol: The relative tolerance of a solver with error control.
        atol: The absolute tolerance of a solver with error control.
        max_step: The longest step of a solver with error control.

    Returns:
        A `Sweep`, with the table and the fits.

    Raises:
        DataError: If an argument or a varied setting is invalid, the folder is in use or cannot be written, the
            scheduler cannot be reached, or every run failed.
        DeclarationError: If a setting of compiling is invalid, or does not suit the network.
        KeyboardInterrupt: On Ctrl-C. Its `sweep` has the results so far.
    """
    seeds = checked_seeds(seeds)
    if not seeds:
        raise DataError("seeds is empty. Give one or more, such as range(32).")
    if score is not None:
        require_function(score, "score", "the fit, that returns a number")
    here, check_step = resources.threads(threads), values.flag(check_step, "check_step")
    resources.tape_bytes(memory)
    training = {
        "trials": trials, "optimizer": optimizer, "epochs": epochs, "method": method,
        "batch": batch, "window": window, "until": until, "validation": validation, "patience": patience,
        "every": every, "shooting": shooting, "only": only, "fixed": fixed,
    }  # fmt: skip
    given = {"solver": solver, "substeps": substeps, "dtype": dtype, "rtol": rtol, "atol": atol, "max_step": max_step}
    compiling = {name: value for name, value in given.items() if value is not None}
    planner = SweepPlanner(model, training, params, compiling, saved=out is not None)
    entries = [entry for settings in combinations(vary, len(seeds)) for entry in planner.entries(settings, seeds)]

    faulty: dict[str, str] = {}
    with contextlib.ExitStack() as stack:
        client = None if scheduler is None else stack.enter_context(cluster.connected(scheduler))
        save_trials = values.flag(save_trials, "save_trials")
        folder = None if out is None else archive.made_folder(out, "out").absolute()
        if folder:
            stack.enter_context(exiting_on_sigterm())
            stack.enter_context(locks.claimed(folder / TABLE))
        collected = _Results(entries, score, folder, save_trials)
        collected.bar = stack.enter_context(progress_bar(progress, len(collected.distinct), "run", "sweep"))
        try:
            collected.write_table()  # fail now, and not hours later, if the folder cannot be written
            waiting = collected.unfinished()
            running = {"threads": threads, "memory": memory, "check_step": check_step}
            if client is None:
                for pack in packs(waiting, here):
                    train_pack(pack, running, collected.receive)
            else:
                running["threads"] = threads or 1  # Dask gives a task one thread
                faulty = cluster.run_packs(client, [*packs(waiting, threads or 1)], running, score, collected.receive)
            collected.write_table()
        except BaseException as interruption:
            interruption.sweep = collected.sweep()  # type: ignore[attr-defined]
            with contextlib.suppress(DataError):
                collected.write_table()
            raise
    result = collected.sweep()
    try:
        _report(result.table, faulty)
        warn_of_coarse_steps([collected.step_errors.get(entry.key) for entry in entries] if check_step else [])
    except (DataError, DynamoldWarning) as problem:
        vars(problem)["sweep"] = result
        raise
    return result


def _report(table: pd.DataFrame, faulty: dict[str, str]) -> None:
    failures = table["failure"].dropna()
    if (table["status"] == "failed").all():
        raise DataError(f"No run of the sweep could be trained. {failures.iloc[0]}")
    for fault in dict.fromkeys(faulty.values()):
        workers = ", ".join(worker for worker in faulty if faulty[worker] == fault)
        warn(f"Runs that failed on {workers} were offered to the other workers. Repair or remove it. {fault}")
    if len(failures):
        warn(f"{len(failures)} of {len(table)} runs diverged or failed. Run {failures.index[0]}: {failures.iloc[0]}")


class _Results:
    """The results of each run so far, by its key. With an output folder, fits are kept on disk and not in memory."""

    def __init__(self, entries: list[PlannedRun], score: Scorer | None, folder: Path | None, save_trials: bool) -> None:
        self._entries, self._score, self._save_trials = entries, score, save_trials
        self.distinct = {entry.key: entry for entry in entries}
        self.bar: Any = None
        self.step_errors: dict[str, float | None] = {}
        self._results: dict[str, dict[str, Any]] = {}
        self._fits: dict[str, Fit | Path] = {}
        self._reused: set[str] = set()
        self._written = time.monotonic()
        self._folder = folder

    def unfinished(self) -> list[PlannedRun]:
        """Record the runs that are already saved or have already failed, and return the rest."""
        for key, entry in self.distinct.items():
            if entry.failure:
                self._note(key, RunResult(None, entry.failure))
            elif fit := self._saved(entry):
                self._fits[key] = self._path(key)
                self._reused.add(key)
                self._note(key, scored(RunResult(fit, fit.failure), self._score))
        return [entry for key, entry in self.distinct.items() if key not in self._results]

    def receive(self, outcomes: dict[str, RunResult]) -> None:
        with signals_deferred():
            for key, outcome in outcomes.items():
                self._note(key, outcome)
            for key, outcome in outcomes.items():
                if outcome.fit and self._folder:
                    outcome.fit.save(self._path(key), trials=self._save_trials)
                    self._fits[key] = self._path(key)
        for key, outcome in outcomes.items():
            self._note(key, scored(outcome, self._score))
        if time.monotonic() - self._written > _TABLE_SECONDS:
            self.write_table()

    def sweep(self) -> Sweep:
        import pandas as pd

        entries, fits = self._entries, [self._fits.get(entry.key) for entry in self._entries]
        settings = pd.DataFrame([{name: _cell(entry.settings, name) for name in entry.settings} for entry in entries])
        rows = pd.DataFrame([{"seed": x.seed, "status": "waiting"} | self._results.get(x.key, {}) for x in entries])
        rows["file"] = [fit.name if isinstance(fit, Path) else None for fit in fits]
        columns = [*dict.fromkeys(["seed", "status", *_NUMBERS, *(x for x in rows if x not in _TEXTS)]), *_TEXTS]
        results = rows.reindex(columns=columns).astype(_NUMBERS | _TEXTS)
        table = settings.join(results.rename(columns={name: f"score.{name}" for name in settings}))
        return Sweep(table, fits, sum(entry.key in self._reused for entry in entries))

    def write_table(self) -> None:
        if self._folder:
            with signals_deferred():
                self.sweep().to_csv(self._folder / TABLE)
        self._written = time.monotonic()

    def _path(self, key: str) -> Path:
        assert self._folder
        return self._folder / f"{key[:24]}.dynamold"

    def _saved(self, entry: PlannedRun) -> Fit | None:
        if not (self._folder and entry.setup):
            return None
        try:
            fit = load(self._path(entry.key))
        except DataError:
            return None
        model, trials, training = entry.setup.model, entry.setup.trials, entry.setup.training
        used = vars(fit._progress.settings)
        records = [compatibility.network_record(each._record) for each in (fit.model, model)]
        same = (fit.seed, fit.model._recipe) == (entry.seed, model._recipe) and archive.same(*records)
        if not (fit.status in _ENDED and same and all(used[name] == training[name] for name in used)):
            return None
        # The sweep's model has its kernel already, and the score may need trials that were left out of the file.
        return dataclasses.replace(fit, model=model, trials=fit.trials or draw(trials, entry.seed, 0))

    def _note(self, key: str, outcome: RunResult) -> None:
        row: dict[str, Any] = {"status": "failed", "failure": outcome.failure}
        if fit := outcome.fit:
            row |= {"status": fit.status, "epochs_done": fit.epochs, "met": fit.met}
            self._fits.setdefault(key, fit)
            self.step_errors[key] = fit.step_error
            if len(fit.losses) and not fit.failure:
                row["loss"] = fit.losses[-1]
            if (held_out := list(fit.validation.values())) and not fit.failure:
                row["validation_loss"] = held_out[-1] if fit._chosen_epoch is None else min(held_out)
        self._results[key] = row | (outcome.scores or {})
        if self.bar is not None:
            self.bar.update(len(self._results) - self.bar.n)


def _cell(settings: dict[str, Any], name: str) -> Any:
    """Format a setting for the table."""
    value = settings[name]
    if isinstance(value, numbers.Real | str | np.bool_ | None):
        return value
    if isinstance(value, AnyOptimizer):  # omit its defaults, and the constants that have their own columns
        own = [key for key in vars(value) if f"optimizer.{key}" not in settings]
        changed = (f"{key}={vars(value)[key]!r}" for key in own if vars(value)[key] != getattr(type(value), key))
        return f"{type(value).__name__}({', '.join(changed)})"
    if isinstance(value, Schedule) or (isinstance(value, list | tuple) and all(isinstance(x, str) for x in value)):
        return repr(value)
    if isinstance(value, np.ndarray) and value.size <= 16:
        return repr(value.tolist())
    return getattr(value, "__name__", None) or values.shown(value)
