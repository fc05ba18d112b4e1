"""Print a network's equations and their partial derivatives. This needs no compiler.

examples:
  dynamold derive examples/xor.py
  dynamold derive examples/xor.py --latex > xor.tex
  dynamold derive examples/xor.py --latex --section Dynamics --section dD/dA --symbol "h=x" --symbol "w=W"
"""

from __future__ import annotations

import argparse
from pathlib import Path

from .sources import SOURCE_HELP, load_source, model_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help=SOURCE_HELP)
    parser.add_argument("--latex", action="store_true", help="print LaTeX instead of plain text")
    parser.add_argument("--adjoint", action="store_true", help="add the adjoint equations and the gradient's integral")
    parser.add_argument(
        "--section", action="append", metavar="HEADING", help="print only this section; may be repeated"
    )
    parser.add_argument(
        "--symbol",
        action="append",
        type=_symbol,
        metavar="NAME=LATEX",
        help="your own symbol for a name; implies --latex",
    )
    parser.add_argument(
        "--width", type=int, metavar="N", help="letters in a typeset line (default 68); implies --latex"
    )


def _symbol(text: str) -> tuple[str, str]:
    name, equals, symbol = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} has no '='. Write NAME=LATEX, such as tau=T.")
    return name, symbol


def run(arguments: argparse.Namespace) -> None:
    derivatives = model_of(load_source(arguments.file)).network.derivatives(adjoint=arguments.adjoint)
    width = {} if arguments.width is None else {"width": arguments.width}
    if arguments.latex or arguments.symbol or width:
        print(derivatives.latex(dict(arguments.symbol or ()), arguments.section, **width))
    else:
        print(derivatives.text(sections=arguments.section))
