"""Reads text files within the size limits, and checks that each row matches the header."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

from ....dsl.exceptions import DataError
from .columns import Table, shown
from .numbers import is_missing, is_number
from .request import Request
from .rows import MAX_HEADER_ROW, Row, collect, collect_grid, filled_width, is_comment, is_value, transposed
from .separators import ALIGNED, SPACE, WIDE_SPACE, Header, Line, find_header, fits, separator_of_samples, split

MAX_LINE = 10_000_000

_HEAD_CHARACTERS = 1_000_000


def read_text(path: Path, request: Request) -> Table:
    request.refuse("a text file", "sheet")
    source = str(path)
    try:
        file = path.open(encoding=request.encoding or "utf-8-sig")
    except (LookupError, ValueError):
        raise DataError(f"encoding={request.encoding!r} is not a text encoding. Try 'cp1252' or 'utf-16'.") from None
    try:
        with file:
            lines = _numbered(source, file, request)
            return (_read_across if request.transpose else _read_down)(source, _take_head(lines), lines, request)
    except UnicodeError as error:
        raise DataError(
            f"{source} is not {request.encoding or 'UTF-8'} text ({error}). Save it as UTF-8, or name its encoding, "
            "such as encoding='cp1252' or encoding='utf-16'."
        ) from None


def _read_down(source: str, head: list[Line], rest: Iterator[Line], request: Request) -> Table:
    header = find_header(source, [line for line in head if line[1].strip()], request)
    lines: Iterator[Line] = (line for line in chain(head, rest) if line[0] > header.number)
    # Each line ends twice when Python's csv module writes to a file that Windows translates.
    spacers = [text for number, text in head if number % 2 == 0]
    if request.dt is not None and len(spacers) > 1 and not "".join(spacers).strip():
        if header.width == 1:
            raise DataError(
                f"{source}: every second row is empty, which could be double spacing or missing values. Write NaN in "
                "those rows if they are samples, or else leave them out, as in skip_rows=range(2, 1000, 2)."
            )
        lines = (line for line in lines if line[1].strip() or line[0] % 2)
    table = collect(source, Row(header.number, header.names), _rows(source, lines, header, request), request)
    table.semicolons = header.separator == ";"
    return table


def _read_across(source: str, head: list[Line], rest: Iterator[Line], request: Request) -> Table:
    separator = separator_of_samples(
        [line for line in head if not is_comment(line[1], request.comment)], request.decimal
    )
    lines = chain(head, rest)
    filled = ((number, text) for number, text in lines if text.strip() and not is_comment(text, request.comment))
    across = (Row(number, _cells(source, number, text, separator, lines)) for number, text in filled)
    table = collect_grid(source, transposed(source, across), request)
    for column, cells in table.columns.items():
        if separator == SPACE and table.rows and cells[-1] is None:
            problem = "the row is short, and spaces do not show which cells are missing. Write NaN for each."
            raise table.error(table.rows - 1, column, problem)
    table.semicolons = separator == ";"
    return table


def _numbered(source: str, file: Iterable[str], request: Request) -> Iterator[Line]:
    for number, line in enumerate(file, 1):
        if len(line) > MAX_LINE:
            raise DataError(f"{source}, row {number} is longer than the limit of {MAX_LINE:,} characters.")
        if number not in request.skip_rows:
            yield number, line


def _take_head(lines: Iterator[Line]) -> list[Line]:
    head, characters = [], 0
    for line in lines:
        head.append(line)
        characters += len(line[1])
        if line[0] >= MAX_HEADER_ROW or characters > _HEAD_CHARACTERS:
            break
    return head


def _rows(source: str, lines: Iterator[Line], header: Header, request: Request) -> Iterator[Row]:
    aligned = header.separator in ALIGNED
    separator = SPACE if aligned else header.separator
    padding = ' \t\n\xa0"' + separator
    first: list[str] = []
    short_row, writes_empty_cells = 0, False
    for number, line in lines:
        text = line.lstrip()
        if is_comment(text, request.comment):
            if request.comment is None:
                _check_comment(source, number, text, separator, header.width)
            continue
        if not text.strip(padding):
            yield Row(number, [])
            continue
        cells = _cells(source, number, line, separator, lines)
        if aligned and len(cells) > header.width:
            cells = wide if len(wide := split(line, WIDE_SPACE, lines)) == header.width else cells
        first = first or cells
        if not (request.fault or fits(cells, header.width)) and (problem := _width_problem(cells, first, header)):
            full = f"the header in row {header.number}" if any(header.names) else "a full row"
            request.fault = (
                f"{source}, row {number} has {len(cells)} cell{'s' * (len(cells) != 1)}, but {full} has "
                f"{header.width}. {problem}, or leave the row out with skip_rows=[{number}]."
            )
        if len(cells) >= header.width:
            writes_empty_cells = writes_empty_cells or not cells[header.width - 1].strip()
        elif len(cells) < len(first) and not line.endswith("\n"):
            request.warnings.append(
                f"{source} ends in the middle of row {number}, so its last cell may be cut short. End the line if it "
                f"is complete, or leave it out with skip_rows=[{number}]."
            )
        else:
            short_row = short_row or number
        yield Row(number, cells)
    if short_row and writes_empty_cells:
        request.warnings.append(
            f"{source}, row {short_row} ends early, though other rows write out their empty cells. The cells that it "
            "lacks were taken to be the last ones. Give every column a cell."
        )


def _cells(source: str, number: int, line: str, separator: str, following: Iterator[Line]) -> list[str]:
    try:
        return split(line, separator, following)
    except csv.Error as error:
        raise DataError(
            f"{source}, row {number}: a quote is not closed, or a quoted cell is too long ({error}). "
            f"Correct the row, or leave it out with skip_rows=[{number}]."
        ) from None


def _check_comment(source: str, number: int, text: str, separator: str, width: int) -> None:
    cells = text.split(None if separator == SPACE else separator)
    if text[1:2].strip() and fits(cells, width) and any(map(is_number, cells)):
        raise DataError(
            f"{source}, row {number}: {shown(text.strip())} could be a comment or a sample. "
            "Pass comment='#' to leave such rows out, or comment='' to read them."
        )


def _width_problem(cells: Sequence[str], first: Sequence[str], header: Header) -> str | None:
    """Say why a short or long row cannot be read, with the remedy, or return None. `first` is the first sample."""
    if len(cells) < header.width:
        if header.separator in ALIGNED:
            return "Spaces do not show which cells are missing. Give every column a cell (NaN if it has no value)"
        opens_with_word = not (is_value(cells[0]) or is_missing(cells[0]))
        if opens_with_word and (is_value(first[0]) or not any(map(is_value, cells))):
            return "It may be a note, or have another separator. Give every column a cell if it is a sample"
    elif len(header.names) == 1 and header.separator == ",":
        return "Pass decimal=',' if these are decimal commas"
    elif len(cells) > len(header.names) or (any(header.names) and filled_width(cells) > filled_width(first)):
        return "Name every column and quote cells that hold the separator, or give every column by its position"
    elif header.separator == "," and re.fullmatch(r"[^.]*\d,\d[^.]*", ",".join(cells)[:1000]):
        return "A comma in it may be a decimal mark. If none is, name the last column or ask for it by its position"
    return None
