"""Training from many starts, which is a sweep over seeds whose best fit is the result."""

from __future__ import annotations

import argparse
import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..dsl.exceptions import DataError, DivergenceError
from .messages import tell
from .model_files import ModelFile

if TYPE_CHECKING:
    import pandas as pd

    from ..runtime.model import Model
    from ..runtime.training.fit import Fit
    from ..runtime.training.sources import Source

TABLE = Path("starts", "results.csv")  # in the folder that `train` writes
_FOR_PETAB = 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("where training starts")
    one = group.add_mutually_exclusive_group()
    text = f"train from N random starts, and keep the best (default for a PEtab problem: {_FOR_PETAB})"
    one.add_argument("--starts", type=int, metavar="N", help=text)
    one.add_argument("--params", type=Path, metavar="FIT", help="start from the weights of another fit")
    one.add_argument("--nominal", action="store_true", help="start from a PEtab problem's nominal values")
    group.add_argument("--scheduler", metavar="ADDRESS", help="run the starts on Dask: its address, or its .json file")


def count(file: ModelFile, arguments: argparse.Namespace) -> int | None:
    """Return the number of starts, or None for a single fit."""
    from ..dsl import values
    from ..runtime.sweeps.plan import MOST_RUNS

    if arguments.nominal and not file.problem:
        raise DataError(f"--nominal is for a PEtab problem, and {file.path} is not one.")
    if arguments.starts is not None:
        return values.whole(arguments.starts, "--starts", 1, MOST_RUNS)
    if file.problem and not (arguments.params or arguments.nominal):
        return _FOR_PETAB
    if arguments.scheduler:
        raise DataError("--scheduler spreads many starts over a cluster. Pass --starts N too.")
    return None


def best(
    model: Model, trials: Source, starts: int, settings: dict[str, Any], arguments: argparse.Namespace
) -> tuple[Fit, pd.DataFrame]:
    """Return the fit with the lowest loss, and the table of all. The folder's finished starts are not run again."""
    from ..runtime.execution.executor import checked_seed
    from ..runtime.sweeps.sweep import sweep
    from ..runtime.training.sources import draw

    first, folder = checked_seed(settings.get("seed") or 0), arguments.out / TABLE.parent
    settings = {name: value for name, value in settings.items() if name not in ("seed", "checkpoint_every")}
    settings |= {"seeds": range(first, first + starts), "scheduler": arguments.scheduler}
    try:
        result = sweep(model, trials, out=folder, save_trials=False, **settings)
    except (KeyboardInterrupt, SystemExit) as stop:
        if hasattr(stop, "sweep"):
            tell(f"{folder} has every start that finished. {how_to_continue(arguments)}")
        raise
    table = result.table
    if table["loss"].isna().all():
        cause = next(iter(table["failure"].dropna()), "They had no epochs.")
        raise DivergenceError(f"None of the {starts} starts gave a fit. {cause}")
    fit = result.fit(int(table["loss"].idxmin()))
    own = draw(trials, fit.seed, 0)
    return dataclasses.replace(fit, model=model, trials=own, _held_out=settings.get("validation")), table


def how_to_continue(arguments: argparse.Namespace) -> str:
    return f"To continue, run the same command with --resume{' in place of --overwrite' * arguments.overwrite}."


def summary(table: pd.DataFrame) -> str:
    counts = ", ".join(f"{count} {status}" for status, count in table["status"].value_counts().items())
    lowest = ", ".join(f"{loss:.6g}" for loss in table["loss"].nsmallest(5))
    return f"{len(table)} start{'s' * (len(table) != 1)}: {counts}. The lowest losses: {lowest}"


def saved(folder: Path) -> pd.DataFrame | None:
    """Return the table of the starts that `train` ran in this folder, if it ran many."""
    if not (folder / TABLE).is_file():
        return None
    import pandas as pd

    try:
        return pd.read_csv(folder / TABLE, usecols=["status", "loss"], dtype={"loss": float})
    except ValueError as problem:
        raise DataError(f"{folder / TABLE} is damaged ({problem}). Run `dynamold train --resume` again.") from None
