"""Train the network of a model file.

The output folder receives fit.dynamold (the fit, which is also the checkpoint), history.csv and plot.png.
A PEtab problem is trained from many starts, and the best is also written as estimates.tsv and simulations.tsv.
Ctrl-C and SIGTERM save the fit, or the starts that have ended. To continue, add --resume.

examples:
  dynamold train examples/xor.py --out out/xor
  dynamold train examples/xor.py --out out/xor --epochs 5000 --resume
  dynamold train examples/xor.py --out out/adam --optimizer adam --rate 0.1 --until goal
  dynamold train examples/real_data/lynx_hare.py --data pelts.csv --out out/pelts
  dynamold train problem.yaml --out out/problem --starts 500 --scheduler tcp://node1:8786
"""

from __future__ import annotations

import argparse
import contextlib
import difflib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..dsl.exceptions import DataError, DynamoldError
from . import optimizers, starts
from .messages import tell
from .model_files import COMPILE_SETTINGS, TRAIN_SETTINGS, ModelFile, load_model_file
from .sources import (
    FIT,
    MODEL_HELP,
    add_choice_arguments,
    add_compile_arguments,
    choice,
    given,
    load_fit,
    make_folder,
    model_of,
)

if TYPE_CHECKING:
    import pandas as pd

    from ..runtime.model import Model
    from ..runtime.storage.locks import Claim
    from ..runtime.training.fit import Fit
    from ..runtime.training.sources import Source

_HISTORY, _PLOT = "history.csv", "plot.png"
_ESTIMATES, _SIMULATIONS = "estimates.tsv", "simulations.tsv"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help=MODEL_HELP)
    parser.add_argument("--out", type=Path, metavar="DIR", required=True, help="the output folder")
    parser.add_argument("--data", type=Path, metavar="PATH", help="a data file to pass to the model file's read_trials")
    earlier = parser.add_mutually_exclusive_group()
    earlier.add_argument("--resume", action="store_true", help="continue from the fit in DIR, if there is one")
    earlier.add_argument("--overwrite", action="store_true", help="replace the result in DIR")
    parser.add_argument(
        "--checkpoint-every", type=float, metavar="SECONDS", help="the time between checkpoints (default: 60)"
    )
    parser.add_argument("--threads", type=int, metavar="N", help="the maximum number of threads")
    parser.add_argument("--memory", type=float, metavar="MB", help="the memory budget for the adjoint's tape")
    parser.add_argument("--quiet", action="store_true", help="show no progress bar and no summary")
    starts.add_arguments(parser)

    group = parser.add_argument_group("training (each overrides the file's setting)")
    group.add_argument(
        "--epochs", type=int, metavar="N", help="the total number of epochs, including any before --resume"
    )
    group.add_argument("--seed", type=int, metavar="N", help="the seed for initial weights, noise and generated trials")
    group.add_argument(
        "--optimizer", choices=optimizers.NAMES, help="the optimiser; the file's clip and schedule are kept"
    )
    group.add_argument("--rate", type=float, help="the optimiser's learning rate")
    group.add_argument("--clip", type=float, metavar="NORM", help="limit the gradient's norm")
    group.add_argument("--method", metavar="NAME", help="the gradient method: adjoint, forward or equilibrium")
    group.add_argument("--batch", type=int, metavar="N", help="the number of trials in a minibatch")
    group.add_argument("--window", type=int, metavar="N", help="learn online, with an update every N steps")
    group.add_argument("--until", type=_loss_or_goal, metavar="LOSS|goal", help="stop at this loss, or at net.goal")
    group.add_argument(
        "--validation", type=Path, metavar="PATH", help="a file of held-out trials to pass to read_trials"
    )
    group.add_argument("--patience", type=int, metavar="N", help="stop after N epochs with no better held-out loss")
    group.add_argument("--every", type=int, metavar="N", help="evaluate the held-out loss every N epochs")
    group.add_argument("--shooting", type=int, metavar="N", help="multiple shooting, with segments of N samples")
    group.add_argument(
        "--check-step",
        action=argparse.BooleanOptionalAction,
        help="after training, check the fit by halving the solver's step",
    )
    add_choice_arguments(group)
    add_compile_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    file = load_model_file(arguments.file, arguments.data, not arguments.no_priors)
    count = starts.count(file, arguments)
    trials, settings, model = file.require_trials(), _settings(file, arguments), model_of(file, arguments)
    _warn_of_misspellings(file)
    if arguments.params and model._packing.axes:
        settings["params"] = _with_new_rows(model, trials, settings)
    from ..runtime.build import toolchain
    from ..runtime.storage.signals import exiting_on_sigterm
    from ..runtime.training.train import train

    toolchain.find()  # a missing compiler is found before anything is written
    folder, table = arguments.out, None
    with _claimed(folder) as checkpoint:
        earlier, resuming = _earlier_result(arguments, starts.TABLE if count else Path(FIT))
        try:
            with exiting_on_sigterm(), _replacing(earlier if arguments.overwrite else [], folder / FIT):
                if count:
                    fit, table = starts.best(model, trials, count, settings, arguments)
                else:
                    fit = train(model, trials, **settings, checkpoint=checkpoint, resume=resuming)
                fit.save(folder / FIT)  # a failed checkpoint only warns, but failing to save the result is an error
        except BaseException as stop:
            if (unfinished := getattr(stop, "fit", None)) is not None:
                _keep_unfinished(unfinished, arguments)
            raise
        if file.problem:
            file.problem.write_estimates(fit.params, folder / _ESTIMATES)
            file.problem.write_simulations(model.simulate(fit.params, file.problem.trials), folder / _SIMULATIONS)
        _write_history(fit, folder, table)
    if not arguments.quiet:
        lines = [] if table is None else [starts.summary(table)]
        print(*lines, _summary(fit, settings.get("until")), sep="\n")
        also = [_ESTIMATES, _SIMULATIONS] * bool(file.problem) + [str(starts.TABLE)] * bool(count)
        print(f"Wrote {', '.join([str(folder / FIT), *also, _HISTORY])} and {_PLOT}")


@contextlib.contextmanager
def _claimed(folder: Path) -> Iterator[Claim]:
    """Lock the fit's path against other writers. A newly created folder is removed again if it stays empty."""
    from ..runtime.storage import locks

    new = not folder.exists()
    make_folder(folder)
    try:
        with locks.claimed(folder / FIT) as claim:
            yield claim
    finally:
        if new:
            with contextlib.suppress(OSError):
                folder.rmdir()


def _earlier_result(arguments: argparse.Namespace, progress: Path) -> tuple[list[Path], bool]:
    """Return the files of an earlier result in the output folder, and whether to resume from its file `progress`."""
    folder = arguments.out
    names = (FIT, _HISTORY, _PLOT, _ESTIMATES, _SIMULATIONS, starts.TABLE)
    earlier = [folder / name for name in names if (folder / name).exists()]
    resuming = arguments.resume and folder / progress in earlier
    if earlier and not (resuming or arguments.overwrite):
        go_on = "--resume to continue from it, " * (folder / progress in earlier)
        raise DataError(f"{earlier[0]} exists. Pass {go_on}--overwrite to replace it, or another --out.")
    if arguments.resume and not resuming:
        tell(f"{folder} has no fit to resume, so training starts afresh")
    return earlier, resuming


def _keep_unfinished(fit: Fit, arguments: argparse.Namespace) -> None:
    folder = arguments.out
    fit.save(folder / FIT)
    advice = "" if fit.failure else f" {starts.how_to_continue(arguments)}"
    tell(f"{folder / FIT} has the weights of epoch {fit.epochs}.{advice}")
    if fit.epochs:  # otherwise plotting would restart the build that was just interrupted
        _write_history(fit, folder)


def _loss_or_goal(word: str) -> float | str:
    try:
        return word if word == "goal" else float(word)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{word!r} is neither a loss nor 'goal'") from None


def _settings(file: ModelFile, arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the keyword arguments of `train`: the file's settings, overridden by the flags."""
    settings = file.train_settings | given(arguments, (*TRAIN_SETTINGS, "checkpoint_every", "threads", "memory"))
    settings["optimizer"] = _optimizer(file.train_settings.get("optimizer"), arguments)
    if arguments.validation:
        settings["validation"] = file.read(arguments.validation)
    if arguments.params:
        settings["params"] = params = load_fit(arguments.params).params
        if unshared := sorted(params.keys() ^ file.net._parameters.keys()):
            raise DataError(
                f"Only one of {arguments.params} and {file.path} has the parameter {unshared[0]!r}. "
                "Give --params a fit of the same network."
            )
    chosen = choice(file, arguments)
    if file.problem and not arguments.params:
        settings["params"] = file.problem.params if arguments.nominal else file.held(chosen)
    return settings | chosen | {"progress": False if arguments.quiet else None}


def _with_new_rows(model: Model, source: Source, settings: dict[str, Any]) -> dict[str, Any]:
    """Return the earlier fit's weights, reinitialising `by=` parameters whose rows do not match these trials."""
    from ..runtime.data.rows import matched
    from ..runtime.execution.executor import checked_seed
    from ..runtime.execution.objective import fixed_parameters
    from ..runtime.training.sources import draw

    network, params, seed = model._description, settings["params"], checked_seed(settings.get("seed") or 0)
    trials, alone = draw(source, seed, 0), fixed_parameters(network, settings.get("only"), settings.get("fixed"))
    for by, axis in model._packing_for(params, trials).axes.items():
        own = [name for name, parameter in network.parameters.items() if parameter.by == by]
        try:
            matched(by, trials._rows.get(by), trials.count, *axis)
        except DataError:
            if kept := [name for name in own if name in alone]:
                raise DataError(
                    f"These trials need new rows by {by!r}, so {kept[0]!r} cannot stay fixed. Train it too."
                ) from None
            first = model.init(seed, trials)
            params = params | {name: first[name] for name in own}
            tell(f"These trials need new rows by {by!r}, so these parameters start afresh: {', '.join(own)}")
    return params


def _optimizer(optimizer: Any, arguments: argparse.Namespace) -> Any:
    from ..runtime.training.optimizers import AnyOptimizer
    from ..runtime.training.settings import FIRST_ORDER

    if optimizer is None and (arguments.optimizer or given(arguments, ("rate", "clip"))):
        optimizer = FIRST_ORDER
    if not isinstance(optimizer, AnyOptimizer):
        return optimizer  # `train` chooses the default, or reports the error
    return optimizers.chosen(optimizer, arguments.optimizer, **given(arguments, ("rate", "clip")))


def _warn_of_misspellings(file: ModelFile) -> None:
    from ..runtime.execution.recipes import CONTROL

    names = {name.lower(): name for name in file.namespace}
    for setting in COMPILE_SETTINGS + TRAIN_SETTINGS:
        if setting in CONTROL and not file.has_error_control:
            continue
        if setting not in file.namespace and (close := difflib.get_close_matches(setting, names, 1, 0.85)):
            tell(f"warning: {file.path} defines `{names[close[0]]}`, which is not a setting. Did you mean `{setting}`?")


@contextlib.contextmanager
def _replacing(earlier: list[Path], fit: Path) -> Iterator[None]:
    """Move an earlier result aside, and restore it if the new run fails before it has saved a fit."""
    aside = {path: path.replace(path.with_name(f"{path.name}.earlier")) for path in earlier}
    try:
        yield
    finally:
        replaced = fit.exists()
        for path, kept in aside.items():
            if replaced:
                kept.unlink()
            else:
                kept.replace(path)


def _write_history(fit: Fit, folder: Path, table: pd.DataFrame | None = None) -> None:
    fit.to_csv(folder / _HISTORY)
    from matplotlib.figure import Figure

    from ..analysis import plots

    figure = Figure(figsize=(11, 4), layout="constrained")
    left, right = figure.subplots(1, 2)
    plots.loss(fit, left)
    try:
        if table is None:
            plots.activations(fit, right)
        else:
            plots.starts(table, right)
    except DynamoldError as problem:  # a whole run may not fit in memory, even though training did
        right.set_axis_off()
        tell(f"warning: The plot shows only the loss. {problem}")
    figure.savefig(folder / _PLOT, dpi=120)


def _summary(fit: Fit, until: Any) -> str:
    ending = {
        "met": "met its criterion",
        "finished": "finished" + " without meeting its criterion" * (until is not None),
    }
    lines = [f"{fit.model.name} {ending.get(fit.status, fit.status)} at epoch {fit.epochs}, with {fit.optimizer}"]
    if len(fit.losses):
        lines.append(
            f"The loss went from {fit.losses[0]:.4g} to {fit.losses[-1]:.4g}"
            + ", and was still improving" * fit.improving
        )
    if fit.validation:
        best = min(fit.validation, key=fit.validation.__getitem__)
        lines.append(f"The held-out loss was lowest at epoch {best}: {fit.validation[best]:.4g}")
    if fit.step_error is not None:
        lines.append(
            f"With half the step, the quantities in the error move by {100 * fit.step_error:.2g}% of their range"
        )
    return "\n".join(lines)
