"""Helpers shared by the commands, for loading a fit or model file and for checking output paths."""

from __future__ import annotations

import argparse
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..dsl.exceptions import DataError
from .messages import tell
from .model_files import CHOICES, COMPILE_SETTINGS, PETAB, SBML, ModelFile, is_model_file, load_model_file

if TYPE_CHECKING:
    from ..runtime.model import Model
    from ..runtime.training.fit import Fit

FIT = "fit.dynamold"  # in the folder that `train` writes
MODEL_HELP = "a model file: Python (.py), SBML (.xml) or PEtab (.yaml)"
FIT_HELP = "a saved fit, or the folder that `dynamold train` wrote"
SOURCE_HELP = f"a model file (.py, .xml or .yaml), {FIT_HELP}"
_NEVER_WRITTEN = (".py", ".dynamold", ".xlsx", ".npz", *SBML, *PETAB)


def load_fit(path: Path) -> Fit:
    from ..runtime.training.fit import load

    if is_model_file(path):
        raise DataError(f"{path} is a model file, and a fit is needed. Make one with `dynamold train`.")
    if path.is_dir() and not (path / FIT).exists() and (found := min(path.glob("*.dynamold"), default=None)):
        raise DataError(f"{path} has no {FIT}. Name one of its fits, such as {found}.")
    fit = load(fit_path(path))
    if fit.status in ("diverged", "interrupted", "running"):
        tell(f"warning: The training of {path} is unfinished: {fit.status} at epoch {fit.epochs}.")
    return fit


def fit_path(path: Path) -> Path:
    return path / FIT if path.is_dir() else path


def load_source(path: Path, data: Path | None = None) -> ModelFile | Fit:
    """Load a model file or a fit. Only the suffix decides which, so a supposed fit is never run as code."""
    if not path.exists() and Path(f"{path}.py").exists():
        raise DataError(f"There is no file {path}. Did you mean {path}.py?")
    return load_model_file(path, data) if is_model_file(path) else load_fit(path)


def add_compile_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("integration (each overrides the file's setting)")
    group.add_argument(
        "--solver",
        metavar="NAME",
        help="auto (the default), adaptive, stiff, or with fixed steps euler, heun, rk4 or exponential-euler",
    )
    group.add_argument("--substeps", type=int, metavar="N", help="the number of fixed steps between two samples")
    group.add_argument("--rtol", type=float, metavar="X", help="the relative tolerance of error control")
    group.add_argument("--atol", type=float, metavar="X", help="the absolute tolerance of error control")
    group.add_argument("--max-step", type=float, metavar="STEP", help="the longest step under error control")
    group.add_argument("--dtype", metavar="TYPE", help="float64 or float32")


def add_choice_arguments(parser: argparse._ActionsContainer) -> None:
    group = parser.add_mutually_exclusive_group()
    for flag, text in (("--only", "train only these parameters"), ("--fixed", "keep these parameters fixed")):
        group.add_argument(flag, nargs="+", action="extend", metavar="NAME", help=text)
    parser.add_argument("--no-priors", action="store_true", help="leave out a PEtab problem's priors")


def choice(file: ModelFile, arguments: argparse.Namespace) -> dict[str, Any]:
    """Return which parameters to train. Either flag replaces both `only` and `fixed` in the model file."""
    return given(arguments, CHOICES) or file.choice()


def given(arguments: argparse.Namespace, names: Iterable[str]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(arguments, name, None)) is not None}


def model_of(source: ModelFile | Fit, arguments: argparse.Namespace | None = None) -> Model:
    """Return the source's model, with the flags applied. No C compiler is needed until the model runs."""
    from ..dsl.dependencies import warn_of_unused
    from ..dsl.records import to_record
    from ..runtime.execution.recipes import DEFAULTS, overridden
    from ..runtime.model import Model

    settings: dict[str, Any]
    flags = given(arguments, COMPILE_SETTINGS) if arguments else {}
    if isinstance(source, ModelFile):
        net, settings = source.net, DEFAULTS | source.compiling(flags)
    else:
        net, settings = source.model.network, overridden(source.model._recipe.arguments(), flags)
    model = Model(to_record(net), **settings)
    if isinstance(source, ModelFile):
        warn_of_unused(model._description)
    return model


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as problem:
        raise DataError(f"Cannot make the folder {path}: {problem.strerror}. Choose another with --out.") from None


def prepare_output(path: Path, *inputs: Path | None) -> None:
    """Create an output file's folder, after checking that the file would not replace an input, model file or fit."""
    if path.is_dir():
        raise DataError(f"{path} is a folder. Give --out the name of a file.")
    if path.exists() and any(read and read.exists() and path.samefile(read) for read in inputs):
        raise DataError(f"{path} is read by this command, and would be overwritten. Choose another file with --out.")
    if path.suffix.lower() in _NEVER_WRITTEN:
        raise DataError(f"This command writes no {path.suffix} file, so {path} is left alone. Choose another --out.")
    if path.is_file() and zipfile.is_zipfile(path):
        raise DataError(f"{path} is a fit or another archive, and would be overwritten. Choose another --out.")
    make_folder(path.parent)
