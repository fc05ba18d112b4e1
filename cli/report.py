"""Write a self-contained HTML report on a fit: its equations, training, behaviour and generated code.

If `dynamold train` ran many starts, the report on its folder has their waterfall plot.

examples:
  dynamold report out/xor --out report.html
  dynamold report out/logic --out report.html --symbols AND=0,1,1 OR=1,1,0 XOR=1,0,1 0=0,0,0 1=1,1,1
  dynamold report out/grammar --out report.html --symbols a b c --answers a b c
"""

from __future__ import annotations

import argparse
from pathlib import Path

from ..dsl.exceptions import DataError
from . import starts
from .sources import FIT_HELP, fit_path, load_fit, prepare_output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("fit", type=Path, metavar="FIT", help=FIT_HELP)
    parser.add_argument("--out", type=Path, metavar="HTML", required=True, help="the output file")
    for flag, what in (("--symbols", "inputs"), ("--answers", "outputs")):
        text = f"names for patterns of the {what}; if no values are given, one name per unit"
        parser.add_argument(flag, nargs="+", action="extend", metavar="NAME[=V1,V2]", help=text)


def run(arguments: argparse.Namespace) -> None:
    symbols, answers = _patterns(arguments.symbols, "--symbols"), _patterns(arguments.answers, "--answers")
    fit = load_fit(arguments.fit)
    prepare_output(arguments.out, fit_path(arguments.fit))
    from .. import analysis

    analysis.report(fit, arguments.out, symbols=symbols, answers=answers, starts=starts.saved(arguments.fit))
    print(f"Wrote {arguments.out}")


def _patterns(words: list[str] | None, flag: str) -> list[str] | dict[str, list[float]] | None:
    # A name may itself contain an equals sign, so only what follows the last one can be values.
    parts = [word.rpartition("=") for word in words or ()]
    if not any(name and numbers for name, _, numbers in parts):
        return words
    patterns = {}
    for name, sign, numbers in parts:
        try:
            pattern = [float(number) for number in numbers.split(",")]
        except ValueError:
            pattern = []
        if not (name and pattern) or name in patterns:
            raise DataError(
                f"{flag} has {name + sign + numbers!r}. Give each name once, all as NAME=V1,V2 or all without values."
            )
        patterns[name] = pattern
    return patterns
