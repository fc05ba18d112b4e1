"""Model files: SBML, PEtab, or Python that defines `net` and, for training, the trials and the settings."""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
import itertools
import os
import sys
import types
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..dsl.exceptions import DataError, DynamoldError, DynamoldWarning

if TYPE_CHECKING:
    from ..imports.petab.problem import PetabProblem
    from ..runtime.model import Network
    from ..runtime.training.sources import Source

SBML, PETAB = (".xml", ".sbml"), (".yaml", ".yml")
COMPILE_SETTINGS = ("solver", "substeps", "dtype", "rtol", "atol", "max_step")
TRAIN_SETTINGS = (
    "optimizer",
    "epochs",
    "seed",
    "method",
    "batch",
    "window",
    "until",
    "validation",
    "patience",
    "every",
    "shooting",
    "check_step",
)
CHOICES = ("only", "fixed")  # the settings that choose which parameters to train
_ARGUMENTS = {"trials": "a NumPy generator", "read_trials": "a path", "until": "the fit so far"}
_PREFIX = "dynamold_model_file_"
_numbers = itertools.count()


@dataclasses.dataclass(frozen=True)
class ModelFile:
    """What a model file defines. The settings are keyword arguments of `net.compile` and `dm.train`."""

    path: Path
    net: Network
    trials: Source | None
    compile_settings: dict[str, Any]
    train_settings: dict[str, Any]
    namespace: dict[str, Any]
    problem: PetabProblem | None = None

    def read(self, data: str | os.PathLike[str]) -> Source:
        """Return the trials that the file's `read_trials` function reads from the path `data`."""
        from ..dsl import values
        from ..runtime.data.trials import Trials

        if self.path.suffix != ".py":
            raise DataError(f"{self.path} cannot read {data}. Only a Python model file can, with `read_trials`.")
        if not callable(self.namespace.get("read_trials")):
            raise DataError(f"{self.path} cannot read {data}. Define `def read_trials(path)` there.")
        trials = _blaming(self.path, lambda: self.namespace["read_trials"](os.fspath(data)))
        if not (isinstance(trials, Trials) or callable(trials)):
            raise DataError(f"`read_trials` of {self.path} returned {values.shown(trials)}. Return dm.Trials.")
        return trials

    def compiling(self, flags: dict[str, Any], varied: bool = False) -> dict[str, Any]:
        """Return the arguments of `net.compile`, with the flags overriding the file.

        `varied` is true if a sweep chooses the solver. A script may use a name such as `rtol` for its own purposes, so
        the settings of error control are ignored with a fixed-step solver.
        """
        from ..runtime.execution.recipes import CONTROL, overridden

        settings = self.compile_settings
        if not (varied or "solver" in flags or self.has_error_control):
            for name in settings.keys() & CONTROL:
                warnings.warn(
                    f"`{name}` of {self.path} is not used, since its solver takes fixed steps. Set solver = "
                    "'auto', or rename it.",
                    DynamoldWarning,
                    stacklevel=2,
                )
            settings = {name: value for name, value in settings.items() if name not in CONTROL}
        return overridden(settings, flags)

    @property
    def has_error_control(self) -> bool:
        from ..codegen.solvers.tableaux import SOLVERS
        from ..runtime.execution.recipes import DEFAULT_SOLVER

        solver = self.compile_settings.get("solver", DEFAULT_SOLVER)
        return not self.net.discrete and isinstance(solver, str) and solver in SOLVERS and SOLVERS[solver].controlled

    def choice(self) -> dict[str, Any]:
        """Return the file's `only` or `fixed`. These are common words, so they count only if they name parameters."""
        found = {}
        for setting in CHOICES:
            given = self.namespace.get(setting)
            names = [given] if isinstance(given, str) else given if isinstance(given, list | tuple | set) else []
            if not names or not all(isinstance(name, str) for name in names):
                continue
            if any(name in self.net._parameters or name in self.net.connections for name in names):
                found[setting] = given
            else:
                warnings.warn(
                    f"`{setting}` of {self.path} names no parameter, so it is not used as a training setting. Correct "
                    "the names in it, or rename the variable.",
                    DynamoldWarning,
                    stacklevel=2,
                )
        return found

    def held(self, choice: dict[str, Any]) -> dict[str, Any]:
        """Return the nominal values of the parameters that `choice` fixes, which a PEtab problem would else draw."""
        from ..dsl.description import Description
        from ..runtime.execution.objective import fixed_parameters

        if not (self.problem and choice):
            return {}
        fixed = fixed_parameters(Description(self.net), *map(choice.get, CHOICES))
        return {name: self.problem.params[name] for name in fixed}

    def require_trials(self) -> Source:
        if self.trials is not None:
            return self.trials
        if self.path.suffix.lower() in SBML:
            raise DataError(
                f"{self.path} has no trials. To simulate it, pass --dt and --samples, or --table. To train it, use a "
                "PEtab problem, or a Python file with `net = dm.read_sbml(...)`, its observations and its trials."
            )
        if "read_trials" in self.namespace:
            raise DataError(f"{self.path} reads its trials from a file. Name that file with --data PATH.")
        raise DataError(f"{self.path} has no trials. Define `trials = dm.Trials(...)` or `def read_trials(path)`.")


def is_model_file(path: Path) -> bool:
    return path.suffix == ".py" or path.suffix.lower() in SBML + PETAB


def load_model_file(
    path: str | os.PathLike[str], data: str | os.PathLike[str] | None = None, priors: bool = True
) -> ModelFile:
    """Collect what a model file defines. With `data`, the trials come from its `read_trials(data)`."""
    if (path := Path(path)).suffix.lower() in SBML:
        from ..imports.sbml.reader import read_sbml

        file = ModelFile(path, read_sbml(path), None, {}, {}, {})
    elif path.suffix.lower() in PETAB:
        from ..imports.petab.reader import read_petab

        problem = read_petab(path, priors)
        file = ModelFile(path, problem.network, problem.trials, {}, {}, {}, problem)
    else:
        file = _load_python(path)
    return file if data is None else dataclasses.replace(file, trials=file.read(data))


def _load_python(path: Path) -> ModelFile:
    from ..dsl import values
    from ..runtime.data.trials import Trials
    from ..runtime.model import Network

    namespace = _run(path)
    if not isinstance(namespace.get("net"), Network):
        found = f"sets `net` to {values.shown(namespace['net'])}" if "net" in namespace else "defines no `net`"
        raise DataError(f"{path} {found}. A model file has `net = dm.Network(...)` at its top level.")
    trials = namespace.get("trials")
    if not (isinstance(trials, Trials | None) or callable(trials)):
        raise DataError(
            f"{path} sets `trials` to {values.shown(trials)}. Use dm.Trials, or a function that returns them."
        )

    for name, argument in _ARGUMENTS.items():
        if isinstance(function := namespace.get(name), types.FunctionType):
            try:
                inspect.signature(function).bind(None)
            except TypeError:
                place = f"{function.__code__.co_filename}, line {function.__code__.co_firstlineno}"
                raise DataError(f"{place}: `{name}` must take one argument, {argument}.") from None

    def settings(names: tuple[str, ...]) -> dict[str, Any]:
        return {name: namespace[name] for name in names if name in namespace}

    return ModelFile(path, namespace["net"], trials, settings(COMPILE_SETTINGS), settings(TRAIN_SETTINGS), namespace)


def located(problem: BaseException) -> str | None:
    """Format the error with its file and line if it arose in a model file's code. Otherwise return None."""
    import linecache
    import traceback

    places = [
        (frame.f_code.co_filename, line)
        for frame, line in traceback.walk_tb(problem.__traceback__)
        if str(frame.f_globals.get("__name__")).startswith(_PREFIX)
    ]
    cause = str(problem)
    if isinstance(problem, SyntaxError) and problem.filename and problem.lineno:
        places, cause = [(problem.filename, problem.lineno)], problem.msg
    if not places:
        return None
    file, line = places[-1]
    linecache.checkcache(file)
    kind = "" if isinstance(problem, DynamoldError) else f"{type(problem).__name__}: "
    return f"{file}, line {line}: {kind}{cause}\n    {linecache.getline(file, line).strip()}".rstrip()


def _run(path: Path) -> dict[str, Any]:
    try:
        source = path.read_bytes()
    except OSError as problem:
        raise DataError(f"Cannot read {path}: {problem.strerror}. Give the path of a model file.") from None
    if path.suffix != ".py":
        raise DataError(
            f"{path} is not a model file. Give a .py file that defines `net`, SBML (.xml) or PEtab (.yaml)."
        )
    if b"\0" in source:
        raise DataError(f"{path} is not Python text. Save it as UTF-8.")
    module = types.ModuleType(f"{_PREFIX}{next(_numbers)}")
    module.__file__ = str(path.absolute())
    sys.modules[module.__name__] = module  # dataclasses look their module up
    # The file may import modules from its own folder. That folder goes last, so that it cannot shadow a library.
    if (folder := str(path.resolve().parent)) not in sys.path:
        sys.path.append(folder)
    _blaming(path, lambda: exec(compile(source, str(path), "exec", dont_inherit=True), vars(module)))
    return vars(module)


def _blaming(path: Path, call: Callable[[], Any]) -> Any:
    try:
        with contextlib.redirect_stdout(sys.stderr):  # keep the file's prints out of the command's output
            return call()
    except BrokenPipeError:
        raise
    except SystemExit as leaving:
        advice = 'Put code that runs as a script under `if __name__ == "__main__":`.'
        raise DataError(f"{located(leaving)}\nThe model file exits while it is being loaded. {advice}") from leaving
    except Exception as problem:
        raise DataError(located(problem) or f"{path}: {type(problem).__name__}: {problem}") from problem
