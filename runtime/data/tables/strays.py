"""Rows among the samples that are something else: empty rows, a row of units, and the header of a second table."""

from __future__ import annotations

import re
from itertools import takewhile
from typing import Any

import numpy as np

from ....dsl.exceptions import DataError
from .columns import Column, Table, folded, shown, tidy
from .numbers import DASHES, is_missing
from .request import Request
from .rows import is_value
from .times import is_duration


def without_empty_rows(table: Table, request: Request) -> Table:
    """Drop the empty rows. Those within a trial whose rows are `dt` apart stay, as samples with missing values."""
    if table.empty is None or not table.empty.any():
        return table
    filled, empty = np.flatnonzero(~table.empty), np.flatnonzero(table.empty)
    if request.dt is None or not filled.size:
        return table.take(filled)
    following = np.searchsorted(filled, empty)
    before, after = filled[np.maximum(following - 1, 0)], filled[np.minimum(following, len(filled) - 1)]
    inside = np.full(len(empty), True) if not request.trial else before != after
    for column in request.trial:
        cells = table.columns[column]
        inside &= [tidy(one) == tidy(other) for one, other in zip(cells[before], cells[after], strict=True)]
    for column in set(request.grouping) - set(request.numeric):
        table.columns[column] = cells = table.columns[column].copy()
        cells[empty] = cells[before]
    return table.take(np.union1d(filled, empty[inside]))


def check_units(table: Table, request: Request) -> None:
    """Refuse a first row that has no values, but has words, or the dashes that stand for no unit."""
    first = 0 if table.empty is None else int(table.empty.argmin())
    if request.quantity is not None and tidy(table.columns[request.quantity].flat[first]):
        return  # the row of an unlisted quantity may hold anything
    cells = _valueless(table, request, first)
    dropping = request.dropping([table.numbers[first]]) if table.numbers else table.dropping
    if words := _words(cells, request):
        cell = shown(tidy(cells[words[0]]))
        problem = f"{cell} is not a number, and this looks like a row of units. Leave it out {dropping}."
        remedy = f" If it is a sample, pass missing=[{cell}]." * (request.time is None)
        raise table.error(first, words[0], problem + remedy)
    if not request.missing and (dashed := [column for column, cell in cells.items() if folded(cell) in DASHES]):
        problem = "a first row of dashes could hold units or be a sample."
        raise table.error(first, dashed[0], f"{problem} Leave it out {dropping}, or keep it with missing=['-'].")


def check_one_table(table: Table, request: Request) -> None:
    """Refuse a table in which samples follow a repeat of the header, or follow an empty row and a row of words."""
    if table.empty is None:
        return
    filled = np.flatnonzero(~table.empty).tolist()
    headings = {column: folded(table.headings[column]) for column in request.measured}
    named = _words(headings, request)
    for at, row in enumerate(filled[1:-1], 1):
        repeats = any(folded(table.columns[column][row]) == headings[column] for column in named)
        is_heading = repeats or (table.empty[row - 1] and _words(_valueless(table, request, row), request))
        if is_heading and any(not _valueless(table, request, later) for later in filled[at + 1 : at + 50]):
            # The second table may have a title, in a column that is not read.
            titles = takewhile(lambda above: _valueless(table, request, filled[above]), range(at - 1, 0, -1))
            start = min((above for above in titles if table.empty[filled[above] - 1]), default=at)
            rows = [filled[start - 1], filled[start], filled[-1]]
            if table.numbers and not table.transposed:
                end, start, last = (table.numbers[row] for row in rows)
                raise DataError(
                    f"{table.source} holds two tables, one below the other: the first ends in row {end}, and the "
                    f"second is in rows {start} to {last}. Pass skip_rows=range({start}, {last + 1}) to read the "
                    f"first, or skip_rows=range(1, {start}) to read the second."
                )
            raise DataError(
                f"{table.source} holds two tables, one after the other: the first ends at {table.row_name(rows[0])}, "
                f"and the second begins at {table.row_name(rows[1])}. Keep one of them."
            )


def _valueless(table: Table, request: Request, row: int) -> dict[Column, Any]:
    """Return the row's cells of values and times, or nothing if any of them is a value or a time."""
    cells = {column: np.ravel(table.columns[column][row : row + 1])[0] for column in request.measured}
    # Dates take too many forms to list, but each has two digits in a row, unless its format is given.
    digits, times = r"\d" if request.time_format else r"\d\d", [tidy(cells[column]) for column in request.timing]
    dated = any(re.search(digits, time) or is_duration(time) for time in times)
    return {} if dated or any(map(is_value, cells.values())) else cells


def _words(cells: dict[Column, Any], request: Request) -> list[Column]:
    marks = set(map(folded, request.missing))
    # A formula, a spreadsheet's error or a limit such as <0.05 stands for a value.
    texts = {column: cell for column, cell in cells.items() if isinstance(cell, str) and tidy(cell)[:1] not in "=#<>"}
    return [at for at, text in texts.items() if not (is_missing(text) or is_value(text) or folded(text) in marks)]
