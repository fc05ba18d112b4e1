"""Turns rows of cells, from text or a sheet, into columns, and finds where the samples begin."""

from __future__ import annotations

import re
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, dropwhile, islice, zip_longest
from typing import Any, NamedTuple

import numpy as np

from ....dsl.exceptions import DataError
from .columns import SPREADSHEET_ERROR, Column, Table, check_cells, find_columns, folded, shown, tidy
from .numbers import is_missing, is_number
from .request import ROLES, Request
from .times import is_duration

MAX_HEADER_ROW = 1000

_SUMMARY = re.compile(r"((grand |sub)?totals?|sum|mean|average):?", re.IGNORECASE)
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = rf"\d+[-/.]\d+[-/.]\d+|\d+\W{_MONTH}\W+\d+|{_MONTH}\W+\d+"
_OTHER_VALUE = re.compile(rf"true|false|[+-]?inf|({_DATE}|[+-]?(\d+ days?,? \+?)?\d+:\d\d)[^;|]*")


class Row(NamedTuple):
    number: int  # from 1, as an editor shows it
    cells: Sequence[Any]


def is_comment(text: str, mark: str | None) -> bool:
    mark, text = "#" if mark is None else mark, text.lstrip()
    return bool(mark) and text.startswith(mark) and not SPREADSHEET_ERROR.match(text)


def is_value(cell: Any) -> bool:
    """Whether a cell looks like a number, a truth value, a date or a time."""
    return is_number(cell) or bool(_OTHER_VALUE.fullmatch(folded(cell)))


def filled_width(cells: Sequence[Any]) -> int:
    return next((width for width in range(len(cells), 0, -1) if tidy(cells[width - 1])), 0)


def holds(cells: Sequence[Any], columns: Sequence[Column]) -> bool:
    return set(map(folded, columns)) <= set(map(folded, cells))


def header_likeness(cells: Sequence[Any], columns: Sequence[Column]) -> tuple[int, int]:
    """Score a row as a header: how many requested names it holds, then how many words."""
    present = set(map(folded, cells))
    words = sum(isinstance(cell, str) and tidy(cell)[:1].isalpha() for cell in cells)
    return sum(folded(column) in present for column in columns), words


def likeliest_header(head: Sequence[Row], names: Sequence[Column]) -> Row:
    """Return the first of these filled rows that holds every name, or else the row that is most like a header."""
    # Below the first row, numbers that equal the names are data.
    numerals = all(map(is_number, names))
    rows = [row for row in head if row is head[0] or not numerals or header_likeness(row.cells, ())[1]]
    whole = (row for row in rows if holds(row.cells, names))
    return next(whole, None) or max(rows, key=lambda row: header_likeness(row.cells, names), default=Row(0, []))


def header_of_positions(source: str, head: Sequence[Row], request: Request) -> Row:
    """Find the last row above the samples, when no column is named. It has no cells if it is not a header.

    `head` has the first rows that are not empty.
    """
    if request.header is False:
        return Row(0, [])
    marks = set(map(folded, request.missing))
    measured = set(request.measured)

    def values(row: Row) -> set[int]:
        """Outside the column of times, a cell such as 24h is likelier a name."""
        cells = enumerate(row.cells)
        return {at for at, cell in cells if is_value(cell) or (at in request.timing and is_duration(tidy(cell)))}

    def words(row: Row) -> set[int]:
        present = {at for at, cell in enumerate(row.cells) if not (is_missing(cell) or folded(cell) in marks)}
        return present - values(row)

    def below(row: Row) -> Row:
        return next((other for other in head if other.number > row.number), row)

    def opens_like_title(row: Row) -> bool:
        """Whether the row's first cell is a word that does not also label other rows."""
        return 0 in words(row) and sum(tidy(other.cells[0]) == tidy(row.cells[0]) for other in head) == 1

    # A description, with a number here and there, ends at an empty row above a header that is all words.
    typical = next(filter(None, map(values, reversed(head))), set())
    start = next(at for at, row in enumerate(head) if values(row) >= typical or not words(row))
    if start > 1 and not values(head[start - 1]) and head[start - 1].number > head[start - 2].number + 1:
        description, width = head[: start - 1], filled_width(head[start].cells)
        like_samples = sum(filled_width(row.cells) <= width for row in description if values(row) & measured)
        if 2 * like_samples < len(description) > 2:
            head = head[start - 1 :]
    if request.header:
        return head[0]

    first = next((row for row in head if values(row) & (measured or values(row))), head[-1])
    above = [row for row in head if row.number < first.number]
    headings = [
        row
        for row in above
        if words(row) & (values(first) | measured) or (len(row.cells) == 1 and opens_like_title(row))
    ]
    # A setting such as "Rig,4" is not the header if a row with only words follows it.
    last_words = max((row.number for row in above if words(row) and not values(row)), default=0)
    headings = [row for row in headings if not values(row) or row.number > last_words]
    header = next((row for row in headings if filled_width(row.cells) == filled_width(first.cells)), None)

    if header:
        return header
    if headings and len(headings[-1].cells) > 1 and len(headings[-1].cells) >= len(first.cells):
        return headings[-1]

    # No row is clearly the header, so refuse the table unless the first sample is unambiguous.
    # Where most labels repeat, a first row with a label of its own may be a setting, such as "Rig,4".
    labels = Counter(tidy(row.cells[0]) for row in head if 0 in words(row))
    labels_repeat = 0 not in request.grouping and 2 * sum(n for n in labels.values() if n > 1) > len(head)

    def could_be_title(row: Row) -> bool:
        unlike = len(row.cells) < len(below(row).cells) or not values(below(row))
        return opens_like_title(row) and (unlike or (row is first and labels_repeat))

    def is_lone_date(row: Row) -> bool:
        alone = filled_width(row.cells) == 1 and is_value(row.cells[0])
        return alone and not is_number(row.cells[0]) and is_number(first.cells[0])

    doubtful = [row for row in above if row not in headings and words(row) and (not values(row) or could_be_title(row))]
    doubtful += filter(is_lone_date, above)
    # A header has words where the samples have values, or an empty first cell above an index.
    unnamed = set() if tidy(first.cells[0]) else {0} - set(request.numeric)
    if (words(first) | unnamed) & values(below(first)) or could_be_title(first):
        doubtful.append(first)
    if doubtful:
        raise DataError(
            f"{source}, {request.place(doubtful[0].number)} could be a header or a sample. Pass header=True or "
            f"header=False, and leave out any title {request.dropping()}."
        )
    return Row(headings[-1].number if headings else 0, [])


def transposed(source: str, rows: Iterable[Row]) -> Iterator[Row]:
    """Turn a file's columns into rows. Row 1 takes position 0, whichever rows were left out."""
    grid: list[Sequence[Any]] = []
    width = 0
    for number, cells in rows:
        grid += [*[()] * (number - len(grid) - 1), cells]
        width = max(width, len(cells))
        check_cells(source, width * len(grid))
    for number, cells in enumerate(zip_longest(*grid), 1):
        yield Row(number, cells if filled_width(cells) else [])


def collect(source: str, header: Row, body: Iterable[Row], request: Request) -> Table:
    """Keep the requested columns, down to the last row that is not empty. The cells that a row lacks are missing."""
    place = f"{source} (header in {request.place(header.number)})" if filled_width(header.cells) else source
    found = find_columns(place, header.cells, request.among(header.cells), bool(request.transpose))
    positions = list(found.values())
    width = max(positions) + 1
    cells: list[Any] = []
    numbers, empty, count = array("q"), array("b"), 0
    previous: Sequence[Any] = ()
    last: Sequence[Any] = ()
    # With no header, the empty rows above the first sample are a margin.
    for number, row in body if filled_width(header.cells) else dropwhile(lambda row: not row.cells, body):
        check_cells(source, number * len(positions))
        whole = row if len(row) >= width else [*row, *[None] * (width - len(row))]
        picked = [whole[position] for position in positions]
        if request.transpose and request.dt is None and not filled_width(picked):
            row = ()  # only a title or a note reaches this column
        cells += picked
        numbers.append(number)
        empty.append(not row)
        if row:
            previous, last, count = last, row, len(numbers)
    del cells[count * len(positions) :], numbers[count:], empty[count:]
    opening = next(filter(None, map(tidy, last)), "")
    quantities = [] if request.quantity is None else request.used_as(*ROLES)
    earlier = chain(previous, islice(cells, max(len(cells) - len(positions), 0)), quantities)
    if previous and _SUMMARY.fullmatch(opening) and opening not in map(tidy, earlier):
        raise DataError(
            f"{source}, {request.place(numbers[-1])}: {shown(opening)} begins what looks like a summary, not a "
            f"sample. Leave it out {request.dropping([numbers[-1]])}."
        )
    grid = np.fromiter(cells, object, len(cells)).reshape(-1, len(positions))
    return Table(
        source,
        dict(zip(found, grid.T, strict=True)),
        lambda row: request.place(numbers[row]),
        dropping=request.dropping(),
        width=filled_width(header.cells or last),
        empty=np.array(empty, bool),
        headings={column: header.cells[position] for column, position in found.items()},
        numbers=numbers,
        transposed=bool(request.transpose),
    )


def collect_grid(source: str, rows: Iterator[Row], request: Request, header: Row | None = None) -> Table:
    """Collect from a grid, which need not store the empty cells at the end of a row."""
    head = list(islice(rows, MAX_HEADER_ROW))
    filled = [row for row in head if row.cells]
    if not (filled or header):
        raise DataError(f"{source} is empty. Expected a column for each sample.")
    if filled and not request.names:
        header = header_of_positions(source, filled, request)
    number, names = header or likeliest_header(filled, request.names)
    unnamed = max((filled_width(row.cells) for row in filled), default=0) - len(names)
    body = (row for row in chain(head, rows) if row.number > number)
    return collect(source, Row(number, [*names, *[None] * unnamed]), body, request)
