"""The result of training, and its saved form."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from ...dsl import values
from ...dsl.exceptions import DataError
from ...dsl.measurements.priors import random_effects
from ..data.rows import TRIAL, checked_labels, labelled
from ..data.trials import Trials
from ..execution.executor import Executor, checked_seed
from ..execution.inputs import require_trials
from ..execution.packing import Packing, Params
from ..inference.predictions import replicated, with_new_subjects
from ..model import Model, notebook
from ..storage import archive
from .ensemble import state_size
from .optimizers import AnyOptimizer, Search
from .settings import Settings

if TYPE_CHECKING:
    import pandas as pd

STATUSES = ("finished", "met", "converged", "stopped early", "diverged", "interrupted", "running")
_IMPROVING = 0.01  # the fraction by which the loss must fall from one tenth of the epochs to the next


@dataclass(frozen=True)
class Progress:
    """The state that resuming needs, in addition to the fit's public attributes."""

    settings: Settings
    state: np.ndarray  # in the layout of Ensemble
    updates: int
    streams: int  # the number of trials whose state online learning carries between epochs
    best: np.ndarray | None = None  # the packed parameters with the lowest held-out loss
    search: np.ndarray | None = None  # in the layout of Searches


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """The result of training, as returned by `dm.train` and `dm.load`. Its constructor is private.

    Attributes:
        model: The `Model` that was trained.
        params: The trained parameters, as a dict of arrays by name. With held-out trials, they are those with the
            lowest held-out loss, unless `until` was met, or LBFGS or Levenberg-Marquardt ran without `patience`.
            Random effects are at each subject's mode.
        losses: The training loss of each epoch, taken before that epoch's update. With minibatches or windows it is the
            mean over them. With random effects it is the negative log marginal likelihood, plus any other priors.
        epochs: The number of completed epochs.
        status: Why training ended: "finished" (no epochs or trials were left), "met" (`until` held), "converged"
            (LBFGS or Levenberg-Marquardt reached its tolerance), "stopped early" (`patience` ran out), "diverged" or
            "interrupted". It is "running" in a callback or a periodic checkpoint.
        seed: The seed of the run.
        trials: The training trials, or those of the first epoch if each epoch had its own. None if the fit was
            loaded from a file that was saved without them.
        validation: The held-out loss by epoch. It is empty without held-out trials.
        failure: The error message if training diverged, or else None.
        step_error: How far the fitted run moves, relative to its range, when the fixed step is halved. None if that was
            not checked.
    """

    model: Model
    params: Params
    losses: np.ndarray
    epochs: int
    status: str
    seed: int
    trials: Trials | None
    validation: dict[int, float]
    failure: str | None
    step_error: float | None = None
    _progress: Progress = field(kw_only=True)
    _held_out: Trials | None = field(default=None, kw_only=True)  # for the report

    @property
    def met(self) -> int | None:
        """The epoch at which `until` held, or None."""
        return self.epochs if self.status == "met" else None

    @property
    def improving(self) -> bool:
        """Whether training ran out of epochs while the loss was still falling.

        That holds for LBFGS or Levenberg-Marquardt whenever it has not converged. For the other optimisers, the mean
        loss of the last tenth of the epochs must be below that of the tenth before, by 1% and by more than chance.
        """
        if self.status != "finished" or not self.epochs:
            return False
        if isinstance(self.optimizer, Search):
            return True
        if len(self.losses) < 2 * (span := max(len(self.losses) // 10, 1)):
            return False
        before, last = self.losses[-2 * span :].reshape(2, span)
        with np.errstate(all="ignore"):
            chance = 2 * np.diff(self.losses[-2 * span :]).std() / np.sqrt(span)
            return bool(before.mean() - last.mean() > max(_IMPROVING * abs(last.mean()), chance))

    @property
    def labels(self) -> dict[str, tuple[str, ...]]:
        """The row labels for each `by=` name whose trials had labels. The arrays in `params` carry them too."""
        axes = self.model._executor.packing_for(self.params).axes
        return {by: axis.labels for by, axis in axes.items() if axis.labels}

    @property
    def optimizer(self) -> AnyOptimizer:
        """The optimiser that the fit was trained with."""
        return self._progress.settings.optimizer

    @property
    def _chosen_epoch(self) -> int | None:
        """The epoch of `params`, if they are those with the lowest held-out loss."""
        best, packed = self._progress.best, self.model._executor.packing_for(self.params).pack(self.params)
        chosen = best is not None and self.validation and np.array_equal(packed, best)
        return min(self.validation, key=self.validation.__getitem__) if chosen else None

    def new_subjects(self, trials: Trials | None = None, seed: int = 0) -> Params:
        """Draw the random effects of new subjects from the fitted population.

        Args:
            trials: The `Trials` whose subjects get the effects. The default is the fitted trials.
            seed: The random seed.

        Returns:
            A dict of all the parameters, for `model.simulate` or as the `params=` of `dm.train`.

        Raises:
            DataError: If the network has no random effects, or the trials do not match it.
        """
        rng = np.random.default_rng([checked_seed(seed), 0])
        return with_new_subjects(self.model, self.params, require_trials(trials or self.trials), rng)

    def replicate(self, trials: Trials | None = None, seed: int = 0) -> Trials:
        """Simulate the experiment again, with new noise in the observations and, for a population, new subjects.

        Args:
            trials: The `Trials` to repeat. The default is the fitted trials. A missing reading stays missing, and an
                observed quantity that they lack is drawn at every sample. The inputs stay as they are.
            seed: The random seed.

        Returns:
            The trials, with the drawn data.

        Raises:
            DataError: If the network has no observations, or the trials do not match it.
            DivergenceError: If the run is not finite.
        """
        trials, rng = require_trials(trials or self.trials), np.random.default_rng([checked_seed(seed), 1])
        varied = random_effects(self.model._executor.network.parameters)
        return replicated(self.model, self.new_subjects(trials, seed) if varied else self.params, trials, rng)

    def to_frame(self) -> pd.DataFrame:
        """Convert the training history to a table.

        Returns:
            A DataFrame with the columns `epoch` and `loss`, and `validation` if there were held-out trials.
        """
        import pandas as pd

        columns = {"loss": pd.Series(self.losses)} | (
            {"validation": pd.Series(self.validation)} if self.validation else {}
        )
        return pd.DataFrame(columns).rename_axis("epoch").reset_index()

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """Write the training history, as given by `to_frame`, to a CSV file.

        Args:
            path: The file to write. An existing file is replaced.

        Raises:
            DataError: If the file cannot be written.
        """
        from ..data.tables.writing import write_csv

        write_csv(self.to_frame(), path)

    def save(self, path: str | os.PathLike[str], *, trials: bool = True) -> None:
        """Save the fit in one file, which `dm.load` opens and from which training can resume.

        The file is written atomically: if saving fails, an existing file is unchanged.

        Args:
            path: The file to write. An existing file is replaced.
            trials: If False, leave the training and held-out trials out of the file.

        Raises:
            DataError: If the file cannot be written, is read-only or is the checkpoint of a running fit. Also if
                `params` were edited and no longer match the model.
        """
        model, progress = self.model, self._progress
        packing = model._executor.packing_for(self.params)
        content = {
            "model": {"network": model._record, **model._recipe.arguments()},
            "params": packing.unpack(packing.pack(self.params)),
            "labels": {by: list(axis.labels) for by, axis in packing.axes.items() if axis.labels},
            "history": {
                "losses": self.losses,
                "validation_epochs": np.array(list(self.validation), np.int64),
                "validation_losses": np.array(list(self.validation.values()), np.float64),
                **{name: getattr(self, name) for name in ("epochs", "status", "seed", "failure")},
                **({} if self.step_error is None else {"step_error": np.array(self.step_error, np.float64)}),
            },
            "progress": {name: x for name, x in vars(progress).items() if name != "search" or x is not None}
            | {"settings": progress.settings.record()},
            "trials": self.trials._record(TRIAL in packing.axes)
            if values.flag(trials, "trials") and self.trials
            else None,
        }
        if trials and self._held_out:
            content["held_out"] = self._held_out._record()
        archive.write(path, content)

    def _repr_html_(self) -> str:
        return notebook().fit_html(self)

    def __repr__(self) -> str:
        loss = f", loss {self.losses[-1]:.4g}" if len(self.losses) else ""
        still = ", still improving" * self.improving
        return f"<Fit of {self.model.name!r}: {self.status} at epoch {self.epochs}{loss}{still}>"


def load(path: str | os.PathLike[str]) -> Fit:
    """Load a fit that was written by `fit.save`, a checkpoint or a sweep.

    Loading executes no code from the file, and needs no compiler.

    Args:
        path: The file to read.

    Returns:
        The `Fit`.

    Raises:
        DataError: If the file is missing, unreadable, damaged, too large for the memory, or in a newer format.
    """
    return archive.read(path, _from_content)


def _migrated(content: dict[str, Any]) -> dict[str, Any]:
    """Bring the content of an earlier format up to date."""
    # In format 2, an LBFGS fit that was saved during slow progress has these counts as arrays.
    for section, name in (("history", "epochs"), ("progress", "updates")):
        if content["version"] == 2 and isinstance(count := content[section][name], np.ndarray) and not count.ndim:
            content[section][name] = count.item()
    return {"labels": {}} | content  # format 1 has no labels


def _from_content(content: dict[str, Any]) -> Fit:
    content = _migrated(content)
    recipe, history, params = content["model"], content["history"], content["params"]
    model = Model(recipe.pop("network"), **recipe)
    executor = model._executor
    trials = None if content["trials"] is None else _trials(content["trials"])
    held_out = _trials(content["held_out"]) if "held_out" in content else None
    # Rows that were saved without labels are in the order of the fit's own trials.
    own = {by: rows.labels for each in (held_out, trials) if each for by, rows in each._rows.items() if rows.labels}
    # Check the declared shapes against the stored arrays first, so that a small file cannot allocate a large model.
    if params.keys() != executor.network.parameters.keys():
        raise DataError("Its parameters do not match its network.")
    for name, parameter in executor.network.parameters.items():
        rows = np.shape(params[name])[:1] if parameter.by else ()
        _array(params[name], f"parameter {name!r}", executor.dtype, rows + parameter.shape)
        if rows:
            labels, implied = checked_labels(content["labels"].get(parameter.by), *rows), own.get(str(parameter.by), ())
            params[name] = labelled(params[name], labels or (implied if (len(implied),) == rows else None))
    packing = executor.packing_for(params)
    progress, epochs = _progress(executor, packing, **content["progress"]), values.whole(history["epochs"], "epochs", 0)
    if not isinstance(history["failure"], str | None):
        raise DataError("Its failure message is not text.")
    scored = _array(history["validation_epochs"], "held-out epochs", np.int64, (len(history["validation_epochs"]),))
    scores = _array(history["validation_losses"], "held-out losses", np.float64, scored.shape)
    if (np.diff(scored) <= 0).any() or (scored < 0).any() or (scored > epochs + 1).any():
        raise DataError("Its held-out epochs are out of order.")
    if (progress.best is not None) != bool((scores < np.inf).any()):
        raise DataError("Its best parameters do not match its held-out losses.")
    return Fit(
        model,
        packing.unpack(packing.pack(params)),
        _array(history["losses"], "losses", np.float64, (epochs,), (epochs + 1,)),
        epochs,
        values.one_of(history["status"], STATUSES, "status"),
        values.whole(history["seed"], "seed", 0, 2**63 - 1),
        trials,
        dict(zip(scored.tolist(), scores.tolist(), strict=True)),
        history["failure"],
        float(_array(history["step_error"], "step error", np.float64, ())) if "step_error" in history else None,
        _progress=progress,
        _held_out=held_out,
    )


def _progress(
    executor: Executor,
    packing: Packing,
    settings: Any,
    state: Any,
    updates: Any,
    streams: Any,
    best: Any = None,
    search: Any = None,
) -> Progress:
    settings, streams = Settings.from_record(settings), values.whole(streams, "streams")
    _array(state, "optimiser's state", executor.dtype, (state_size(executor, packing, settings, streams),))
    if best is not None:
        _array(best, "best parameters", executor.dtype, (packing.size,))
    if search is not None and not np.isfinite(_array(search, "optimiser's state", np.float64, (len(search),))).all():
        raise DataError("Its optimiser's state is not finite.")
    # Masked weights read this entry, so any other value would connect them.
    if any(packed[packing.trained] != 0 for packed in (state, best) if packed is not None):
        raise DataError("Its masked weights are not 0.")
    return Progress(settings, state, values.whole(updates, "updates", 0), streams, best, search)


def _trials(record: dict[str, Any]) -> Trials:
    """Rebuild saved trials. Times and lengths must be stored in full, or a small file could expand into huge arrays."""
    if not isinstance(record["times"], np.ndarray):
        raise DataError("Its trials have no times.")
    if record["lengths"] is not None:
        _array(record["lengths"], "trials' lengths", np.int64, (record["count"],))
    return Trials._from_record(record)


def _array(array: Any, what: str, dtype: Any, *shapes: tuple[int, ...]) -> np.ndarray:
    if not isinstance(array, np.ndarray) or array.dtype != dtype or array.shape not in shapes:
        raise DataError(f"Its {what} should be {np.dtype(dtype)} of shape {shapes[0]}.")
    return array
