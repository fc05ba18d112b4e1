"""Train the network of a model file for many seeds and settings.

The output folder receives each run's fit, and results.csv with one row per run. After Ctrl-C or
SIGTERM, run the same command again: it skips the runs that have finished.

--vary takes a setting (epochs, batch, solver, ...), optimizer (adam, sgd, lbfgs, ...), a constant
of the optimiser (optimizer.rate, ...), a parameter, or an argument of the file's trials or --build function.

examples:
  dynamold sweep examples/xor.py --out out/seeds --seeds 0-31
  dynamold sweep examples/xor.py --out out/rates --seeds 0-7 --vary optimizer=adam,sgd --vary optimizer.rate=0.1,1
  dynamold sweep model.py --out out/sizes --build network --vary hidden=8,32 --scheduler tcp://node1:8786
"""

from __future__ import annotations

import argparse
import contextlib
import itertools
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..dsl.exceptions import DataError
from . import optimizers
from .messages import tell
from .model_files import COMPILE_SETTINGS, ModelFile, load_model_file
from .sources import MODEL_HELP, add_choice_arguments, add_compile_arguments, choice, given

if TYPE_CHECKING:
    from ..runtime.sweeps.sweep import Sweep

_WORDS = {"none": None, "true": True, "false": False}
_ROWS_SHOWN = 40


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", type=Path, metavar="FILE", help=MODEL_HELP)
    add("--out", type=Path, metavar="DIR", required=True, help="the output folder")
    add(
        "--seeds", type=_seeds, nargs="+", metavar="SEEDS", help="seeds, as in 0-31 or 1,5,9 (default: the file's seed)"
    )
    add(
        "--vary",
        type=_axis,
        action="append",
        default=[],
        metavar="NAME=V1,V2",
        help="a setting and its values; repeat for each setting to vary",
    )
    add("--build", metavar="FUNCTION", help="a function in the model file that builds a network from settings")
    add(
        "--score",
        metavar="FUNCTION",
        help="a function in the model file that maps a fit to a number or a dict of numbers",
    )
    add("--data", type=Path, metavar="PATH", help="a data file to pass to the model file's read_trials")
    add("--validation", type=Path, metavar="PATH", help="a file of held-out trials to pass to read_trials")
    add("--epochs", type=int, metavar="N", help="the number of epochs (overrides the file's setting)")
    add("--scheduler", metavar="ADDRESS", help="a Dask scheduler's address, or its .json file (default: this machine)")
    add("--threads", type=int, metavar="N", help="the maximum number of threads per task")
    add("--memory", type=float, metavar="MB", help="the memory budget for the adjoint's tape")
    add("--quiet", action="store_true", help="show no progress bar and no summary")
    add_choice_arguments(parser)
    add_compile_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    vary = dict(arguments.vary)
    if len(vary) < len(arguments.vary):
        raise DataError("--vary names a setting twice. Give all its values at once, as in --vary batch=8,16.")
    file = load_model_file(arguments.file, arguments.data, not arguments.no_priors)
    from ..runtime.sweeps.sweep import TABLE, sweep

    settings = file.compiling(given(arguments, COMPILE_SETTINGS), varied="solver" in vary)
    settings |= file.train_settings | (chosen := choice(file, arguments)) | {"params": file.held(chosen)}
    settings |= given(arguments, ("epochs", "scheduler", "threads", "memory"))
    seed = settings.pop("seed", None)
    if arguments.validation:
        settings["validation"] = file.read(arguments.validation)
    if "optimizer" in vary:
        vary["optimizer"] = [_optimizer(name, settings.get("optimizer")) for name in vary["optimizer"]]
    try:
        result = sweep(
            _function(file, "--build", arguments.build) or file.net,
            file.require_trials(),
            seeds=itertools.chain(*itertools.chain(*arguments.seeds)) if arguments.seeds else [seed or 0],
            vary=vary,
            score=_function(file, "--score", arguments.score),
            out=arguments.out,
            progress=False if arguments.quiet else None,
            **settings,
        )
    except (KeyboardInterrupt, SystemExit) as stop:
        if hasattr(stop, "sweep"):
            tell(f"{arguments.out} has every run that finished. Run the same command again to continue.")
        raise
    if not arguments.quiet:
        print(_summary(result))
        print(f"Wrote {arguments.out / TABLE}, which names each run's fit")
    # A run that diverged is a valid result. Any other exception from a run or its score is a failure.
    return int(result.table.loc[result.table["status"] != "diverged", "failure"].notna().any())


def _seeds(word: str) -> list[range]:
    spans = [re.fullmatch(r"([0-9]{1,19})(?:-([0-9]{1,19}))?", part.strip()) for part in word.split(",")]
    ranges = [range(int(span[1]), int(span[2] or span[1]) + 1) for span in spans if span]
    if len(ranges) < len(spans) or not all(ranges):
        raise argparse.ArgumentTypeError(f"{word!r} is not a list of seeds, such as 0-31 or 1,5,9")
    from ..runtime.sweeps.plan import MOST_RUNS

    if sum(span.stop - span.start for span in ranges) > MOST_RUNS:
        raise argparse.ArgumentTypeError(f"{word!r} is too many seeds; a sweep has at most {MOST_RUNS:,} runs")
    return ranges


def _axis(word: str) -> tuple[str, list[Any]]:
    name, _, listed = word.partition("=")
    parts = [part.strip() for part in listed.split(",")]
    if not (name.strip() and all(parts)):
        raise argparse.ArgumentTypeError(f"{word!r} is not a name and its values, such as optimizer.rate=0.01,0.1")
    return name.strip(), [_value(part) for part in parts]


def _value(word: str) -> Any:
    """Parse a number, None, True or False. Any other word stays a string."""
    for kind in (int, float):
        with contextlib.suppress(ValueError):
            return kind(word)
    return _WORDS.get(word.lower(), word)


def _optimizer(name: object, files_own: Any) -> Any:
    """Return the named optimiser with the file's clip and schedule, as `dynamold train --optimizer` does."""
    from ..dsl import values

    return optimizers.chosen(files_own, values.one_of(name, optimizers.NAMES, "An optimizer of --vary"))


def _function(file: ModelFile, flag: str, name: str | None) -> Any:
    if name is not None and not callable(file.namespace.get(name)):
        raise DataError(f"{flag} names {name!r}, which is not a function in {file.path}. Define it at the top level.")
    return name and file.namespace[name]


def _summary(result: Sweep) -> str:
    table = result.table
    shown = table.drop(columns=["failure", "file"]).dropna(axis="columns", how="all")
    counts = ", ".join(f"{count} {status}" for status, count in table["status"].value_counts().items())
    reused = f" ({result.reused} of them from before)" if result.reused else ""
    rows = shown.to_string(max_rows=_ROWS_SHOWN, float_format="{:.4g}".format, na_rep="").replace("<NA>", "    ")
    return f"{rows}\n{len(table)} run{'s' * (len(table) != 1)}: {counts}{reused}"
