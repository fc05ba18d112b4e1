"""The command line. Each command is a module with `add_arguments(parser)` and `run(arguments)`.

A command's docstring is its help text. Heavy imports are inside `run`, so that --help responds immediately.
"""

from __future__ import annotations

import argparse
import atexit
import gc
import importlib
import io
import os
import signal
import sys
import warnings
from collections.abc import Sequence

from .. import __version__
from ..dsl.exceptions import DynamoldError
from .messages import tell, with_flags
from .model_files import located

_COMMANDS = {
    "derive": "print a network's equations and derivatives",
    "emit": "write a network's Cython kernel to a folder",
    "train": "train a network, and save the fit, its loss history and a plot",
    "simulate": "run a fit or a model file, and write the run as CSV",
    "report": "write an HTML report on a fit",
    "export": "write a fit as plain C99",
    "sweep": "train over many seeds and settings",
}
_OBJECTS_A_COLLECTION = 100_000
_EPILOG = """\
A model file is a Python file that defines `net`. For training, it also defines `trials` and any settings.
An SBML model (.xml) or a PEtab problem (.yaml) can take its place.
Run `dynamold COMMAND --help` for the options of a command.

examples:
  dynamold derive examples/xor.py
  dynamold train examples/xor.py --out out/xor
  dynamold train problem.yaml --out out/problem --starts 100
  dynamold simulate out/xor --last
  dynamold report out/xor --out report.html
"""


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    if argv is None:
        # The process is ours. Searching the libraries' objects for cycles, as they load and at exit, frees nothing.
        gc.set_threshold(_OBJECTS_A_COLLECTION)
        atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # not every terminal has ∂
    try:
        status = _status(words)
        sys.stdout.flush()
    except KeyboardInterrupt:
        tell("interrupted")
        return 128 + signal.SIGINT
    except BrokenPipeError:
        # Python flushes stdout again at exit, which would raise a second error.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + 13  # the number of SIGPIPE, which Windows does not define
    except (OSError, MemoryError) as problem:
        tell(f"error: {str(problem) or 'There is not enough memory.'}")
        return 1
    return status


def _status(words: list[str]) -> int:
    arguments = argparse.Namespace()
    try:
        _parser(words).parse_args(words or ["--help"], arguments)
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: tell(f"warning: {message}")
            return arguments.run(arguments) or 0
    except SystemExit as leaving:  # from argparse, or from SIGTERM once the checkpoint is written
        if isinstance(leaving.code, int | None):
            return leaving.code or 0
        tell(f"error: {leaving.code}")
        return 1
    except Exception as problem:
        message = located(problem)
        if message is None and isinstance(problem, DynamoldError):
            # Flags do not affect the calls inside a model file, so do not suggest any for those.
            from_file = problem.__cause__ is not None and located(problem.__cause__)
            message = str(problem) if from_file else with_flags(str(problem), vars(arguments))
        if message is None or isinstance(problem, BrokenPipeError) or getattr(arguments, "traceback", False):
            raise
        tell(f"error: {message}")
        return 1


def _parser(words: list[str]) -> argparse.ArgumentParser:
    layout = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(
        prog="dynamold",
        description="Declare a dynamical network, read its derivatives, and train it in compiled code.",
        epilog=_EPILOG,
        formatter_class=layout,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"dynamold {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, formatter_class=layout, allow_abbrev=False)
        if words[:1] == [name]:
            module = importlib.import_module(f".{name}", __name__)
            command.description, heading, examples = (module.__doc__ or "").partition("examples:\n")
            command.epilog = heading + examples
            module.add_arguments(command)
            command.add_argument("--traceback", action="store_true", help="show the Python traceback on an error")
            command.set_defaults(run=module.run)
    return parser
