"""Writing checkpoints, and checking that a run can resume from one."""

from __future__ import annotations

import contextlib
import os
import time
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...dsl import values
from ...dsl.exceptions import DataError, DynamoldWarning
from ..arguments import listed
from ..data.rows import TRIAL
from ..data.trials import Trials
from ..model import Model
from ..storage import archive, compatibility, locks
from ..storage.signals import exiting_on_sigterm, signals_deferred
from .fit import Fit, load
from .settings import Settings
from .sources import is_iterable


class Checkpoint:
    """One file, or for a `count` of members a folder with a file for each."""

    def __init__(self, path: Any, interval: float, count: int | None = None) -> None:
        self.interval = values.number(interval, "checkpoint_every (in seconds)", least=0)
        if count is None:
            self.path = archive.local_path(path, "checkpoint").absolute()  # a callback may call os.chdir
            self.files, self._claim = [self.path], path if isinstance(path, locks.Claim) else self.path
        else:
            self.path = archive.made_folder(path, "checkpoint").absolute()
            self.files, self._claim = _files(self.path, count), self.path / locks.NUMBERED
        self._written = time.monotonic()
        with locks.claimed(self._claim):
            self._found = [*map(_version, self.files)]

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Take the lock, check that no file has changed since this run first saw it, and save on SIGTERM."""
        # What a callback saved here would be overwritten, so it is refused like any other writer.
        with exiting_on_sigterm(), locks.claimed(self._claim, writable=False):
            if [*map(_version, self.files)] != self._found:
                raise DataError(
                    f"Another run wrote {self.path} while this one was starting. Pass resume=True to continue from "
                    "it, or choose another checkpoint=."
                )
            yield

    @property
    def due(self) -> bool:
        return time.monotonic() - self._written >= self.interval

    def save(self, fits: Sequence[Fit], first: int) -> None:
        """Save the members from `first` on, while the checkpoint is `held`."""
        with locks.claimed(locks.Claim(Path(self._claim))):
            for index, fit in enumerate(fits, first):
                fit.save(self.files[index])

    def write(self, fits: Sequence[Fit], first: int) -> None:
        """Save the fits. If that fails, warn and let training continue, since the previous checkpoint is intact."""
        try:
            with signals_deferred():
                self.save(fits, first)
        except DataError as problem:
            epoch = max(fit.epochs for fit in fits)
            warnings.warn(f"No checkpoint was written at epoch {epoch}. {problem}", DynamoldWarning, stacklevel=2)
        self._written = time.monotonic()


def _files(folder: Path, count: int) -> list[Path]:
    return [folder / f"{index}.dynamold" for index in range(count)]


def _version(path: Path) -> tuple[int, int] | None:
    with contextlib.suppress(OSError):
        status = path.stat()
        return status.st_size, status.st_mtime_ns  # some shares give a new inode each time
    return None


def fits_to_resume(resume: Any, checkpoint: Checkpoint | None, count: int | None = None) -> list[Fit | None]:
    """Return each member's earlier fit, or None. `count` is given if there are many members."""
    size = 1 if count is None else count
    held = checkpoint.files if checkpoint else []
    if resume is None or resume is False:
        if checkpoint and any(map(os.path.lexists, held)):
            raise DataError(
                f"The checkpoint {checkpoint.path} exists. Pass resume=True to continue from it, or delete it to "
                "start again."
            )
        return [None] * size
    if resume is True:
        if checkpoint is None:
            raise DataError("resume=True continues from checkpoint=. Pass that too, or give resume= a fit or its path.")
        return [load(path) if os.path.lexists(path) else None for path in held]
    given: list[Any] = [resume]
    if count is not None and isinstance(resume, str | os.PathLike):
        given = [path if os.path.lexists(path) else None for path in _files(Path(resume).expanduser(), count)]
        if not any(given):
            raise DataError(f"{resume} has no fits to resume. Give the folder that was checkpoint= of train_many.")
    elif count is not None:
        given = listed(resume, "resume", "True, a checkpoint's folder, or a list with a fit for each run", count)
    earlier = [fit if isinstance(fit, Fit | None) else load(archive.local_path(fit, "resume")) for fit in given]
    earlier += [None] * (size - len(earlier))
    for path, fit in zip(held, earlier, strict=False):
        if os.path.lexists(path) and not (fit and _leads_to(path, fit)):
            raise DataError(
                f"The checkpoint {path} holds work that the fit to resume lacks, and would be overwritten. "
                "Pass resume=True to continue from it, or choose another checkpoint=."
            )
    return earlier


def _leads_to(path: Path, fit: Fit) -> bool:
    """Whether the file holds the same run as `fit`, at the same epoch or an earlier one."""
    try:
        held = load(path)
    except DataError:
        return False
    return np.array_equal(held.losses[: held.epochs], fit.losses[: min(held.epochs, fit.epochs)])


def check_same_run(
    earlier: Fit, model: Model, source: Any, trials: Trials, settings: Settings, seed: int, validating: bool
) -> None:
    """Require that only the number of epochs differs, since a resumed run must equal an uninterrupted one."""
    progress, numbered = earlier._progress, TRIAL in model._executor.packing.axes
    pairs: dict[str, Any] = {
        "network": [compatibility.network_record(each._record) for each in (earlier.model, model)],
        "seed": (earlier.seed, seed),
        "set of trials": ((earlier.trials or trials)._record(numbered), trials._record(numbered)),
        "number of trials": (progress.streams, trials.count),
        "validation": (bool(earlier.validation) or (validating and not earlier.epochs), validating),
        **{
            name: (value, getattr(settings, name))
            for name, value in vars(progress.settings).items()
            if name != "epochs"
        },
    }
    # Only its first item shows that an iterator is at its beginning, and that a loader keeps its order.
    if is_iterable(source) and not (
        archive.same(*pairs["set of trials"]) and (earlier.trials or isinstance(source, Sequence))
    ):
        found = "began with another set of trials" if earlier.trials else "was saved without the trials to compare"
        raise DataError(
            f"The fit to resume {found}. Resuming reads an iterable again from its start, so pass a new one that "
            "yields the same items in the same order, or begin a new run from its weights with params=fit.params."
        )
    if (weighting := earlier.model._record["integrate"]) != model._record["integrate"]:
        raise DataError(
            f"The fit to resume had another net.integrate. Set net.integrate = {weighting!r}, or begin a new run from "
            "its weights with params=fit.params."
        )
    for what, (before, now) in pairs.items():
        if not archive.same(before, now):
            raise DataError(
                f"The fit to resume had another {what}. Pass the same as before, or begin a new run from its weights "
                "with params=fit.params."
            )
    if earlier.model._recipe != model._recipe:
        saved = ", ".join(f"{name}={value!r}" for name, value in earlier.model._recipe.arguments().items())
        raise DataError(
            f"The fit to resume had another solver, tolerance or dtype. Compile with {saved}, or set the same in the "
            "model file. Or begin a new run from its weights with params=fit.params."
        )
    if settings.epochs < earlier.epochs:
        raise DataError(
            f"epochs is {settings.epochs}, and the fit to resume has done {earlier.epochs} already. epochs counts the "
            f"total, so for {settings.epochs} more, give {earlier.epochs + settings.epochs}."
        )
    packed = earlier.model._executor.packing_for(earlier.params).pack(earlier.params)
    if not any(
        np.array_equal(packed, own[: len(packed)]) for own in (progress.state, progress.best) if own is not None
    ):
        raise DataError(
            "The params of the fit to resume were edited, and resuming would undo that. Begin a new run from them "
            "with params=fit.params."
        )
