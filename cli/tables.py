"""The options of `Trials.read`, as flags."""

from __future__ import annotations

import argparse
import re
from typing import TYPE_CHECKING, Any

from ..dsl.exceptions import DataError
from .sources import given

if TYPE_CHECKING:
    from ..runtime.data.trials import Trials


def _column(word: str) -> str | int:
    """Parse a column. A plain integer is a position. Any other spelling, such as 01 or "1", is a name."""
    return int(word) if re.fullmatch("0|[1-9][0-9]{0,17}", word) else re.sub(r'^"(.*)"$', r"\1", word)


def _parts(word: str) -> list[str | int]:
    """Parse the columns of one time or label. A comma before a space is part of a name, as in `Time, s`."""
    return [_column(part) for part in re.split(r",(?! )", word)]


def _columns(word: str) -> list[tuple[str, list[str | int]]]:
    name, equals, columns = word.partition("=")
    if not equals and all(each.isidentifier() for each in word.split(",")):
        return [(each, [each]) for each in word.split(",")]
    if not (name and columns):
        raise argparse.ArgumentTypeError(f"{word!r} is not NAME=COLUMNS, such as x=left,right, or a list of names")
    return [(name, [_column(column) for column in columns.split(",")])]


_BY_NAME = {"action": "extend", "type": _columns, "metavar": "NAME[=COLUMNS]"}
_COLUMN = {"type": _column, "metavar": "COLUMN"}
_PARTS = {"action": "extend", "type": _parts, "metavar": "COLUMNS"}
_ROLES = {"input": "data", "clamp": "clamp", "start": "start", "by": "by"}
_FLAGS: dict[str, dict[str, Any]] = {
    "input": _BY_NAME | {"help": "inputs or other data, with one column per unit, as in x=left,right"},
    "clamp": _BY_NAME | {"help": "clamped values, with empty cells where a unit is free"},
    "start": _BY_NAME | {"help": "initial states, from each trial's first row"},
    "time": _PARTS | {"help": "the column of times, or several as in date,clock, instead of --dt"},
    "trial": _PARTS | {"help": "the column of trial labels, or several as in region,age"},
    "by": _BY_NAME | {"help": "each trial's label for by= parameters, as in subject=id"},
    "quantity": _COLUMN | {"help": "in long form, the column that names what each row measures"},
    "value": _COLUMN | {"help": "in long form, the column of values"},
    "transpose": {"action": "store_const", "const": True, "help": "the samples run across the page"},
    "header": {"action": argparse.BooleanOptionalAction, "help": "whether the first row is a header"},
    "sheet": {"metavar": "NAME", "help": "the sheet of a workbook"},
    "encoding": {"metavar": "NAME", "help": "the text encoding, if it is not UTF-8"},
    "decimal": {"metavar": "MARK", "help": "the decimal mark: '.' or ','"},
    "comment": {"metavar": "MARK", "help": "the text that starts a comment line"},
    "missing": {"action": "append", "metavar": "TEXT", "help": "a cell's text that means a missing value"},
    "skip_rows": {
        "action": "extend",
        "nargs": "+",
        "type": int,
        "metavar": "ROW",
        "help": "row numbers to skip, from 1",
    },
    "dayfirst": {"action": argparse.BooleanOptionalAction, "help": "whether 01/02/2024 is in February"},
    "time_format": {"metavar": "CODES", "help": "the format of timestamps, as for strptime"},
    "time_unit": {"metavar": "UNIT", "help": "the unit to convert dates and durations to: ms, s, min, h or d"},
    "exact_labels": {"action": "store_const", "const": True, "help": "treat labels such as left and Left as distinct"},
    "replicates": {"action": argparse.BooleanOptionalAction, "help": "whether rows of a trial may share a time"},
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "with --table", """A column is a name, or a position from 0. Quote a name that is an integer: '"405"'."""
    )
    for name, options in _FLAGS.items():
        group.add_argument(_flag(name), **options)


def read(arguments: argparse.Namespace) -> Trials | None:
    """Return the trials in `--table`, or None if it is not given."""
    from ..runtime.data.trials import Trials

    options = given(arguments, _FLAGS)
    if arguments.table is None:
        if options:
            raise DataError(f"{_flag(next(iter(options)))} applies only to a table. Pass --table too, or drop it.")
        return None
    if (arguments.time is None) == (arguments.dt is None):
        raise DataError("--table needs either --time COLUMN or --dt STEP, and not both.")
    for flag, role in _ROLES.items():
        pairs = options.pop(flag, [])
        options[role] = dict(pairs)
        if len(options[role]) < len(pairs):
            raise DataError(f"--{flag} gives the same name twice. List all its columns at once, as in x=left,right.")
    return Trials.read(arguments.table, dt=arguments.dt, **options)


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"
