"""Reads Excel workbooks: chooses the sheet, finds the header and reads the cells' values.

pandas.read_excel would silently give a missing value for an error such as #DIV/0!, for a formula that was never
computed, and for all rows of a merged cell but the first. Like openpyxl, it would also round times to milliseconds.
"""

from __future__ import annotations

import datetime
import functools
import re
import warnings
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from ....dsl.exceptions import DataError
from .columns import Table, check_cells, folded, listed, shown, tidy
from .request import Request
from .rows import (
    MAX_HEADER_ROW,
    Row,
    collect_grid,
    header_likeness,
    holds,
    is_comment,
    is_value,
    likeliest_header,
    transposed,
)

_MAX_SHEET_ROWS = 1_048_576
_LEAST_HIDDEN_DATE = 10_000  # in days: a longer time whose format shows no year is a date after 1927
_MERGED = re.compile(rb"""mergeCell\s+ref=["']([A-Z]{1,3}\d{1,7}:[A-Z]{1,3}\d{1,7})["']""")


def read_workbook(path: Path, request: Request) -> Table:
    from openpyxl.reader.excel import ExcelReader

    request.refuse("a workbook", "encoding")
    with path.open("rb") as file, warnings.catch_warnings():
        # openpyxl warns of styles and extensions that it would lose on saving.
        warnings.filterwarnings("ignore", module="openpyxl")
        written, stored = (ExcelReader(file, read_only=True, data_only=x, keep_links=False) for x in (False, True))
        written.read()
        # Without the styles, openpyxl leaves each date as the number that is stored, and does not round it.
        for read in (stored.read_manifest, stored.read_strings, stored.read_workbook, stored.read_worksheets):
            read()
        titles = [sheet.title for sheet in written.wb.worksheets]
        chosen = [title for title in titles if request.sheet is None or folded(title) == folded(request.sheet)]
        if request.sheet is not None and not chosen:
            raise DataError(f"{path} has no sheet {shown(request.sheet)}. Its sheets are: {listed(titles)}.")
        sources = {title: f"{path}, sheet {shown(title)}" for title in chosen}
        rows = {title: _rows(sources[title], written.wb[title], stored.wb[title], request) for title in chosen}
        if request.transpose:
            rows = {title: transposed(sources[title], _samples(rows[title], request.comment)) for title in chosen}
        heads = {title: list(islice(rows[title], MAX_HEADER_ROW)) for title in chosen}

        title, header = _choose_sheet(path, heads, request)
        merged = _merged(written, title, bool(request.transpose))
        samples = _samples(chain(heads[title], rows[title]), "" if request.transpose else request.comment)
        # A header that is merged down fills the rows below it, which are then neither empty rows nor samples.
        covered = range(header.number + 1, max(merged.get(header.number, {}).values(), default=0) + 1)
        if not any(map(is_value, header.cells)):
            merged.pop(header.number, None)
            samples = (row for row in samples if row.cells or row.number not in covered)
        return collect_grid(sources[title], _filled_down(samples, merged), request, header)


def _rows(source: str, written: Any, stored: Any, request: Request) -> Iterator[Row]:
    """Yield rows of values, from a sheet with its formulas and formats, and the same with its bare stored values."""
    # The size that a sheet declares is often wrong, and would cut rows off.
    written.reset_dimensions()
    stored.reset_dimensions()
    bare, walked = enumerate(stored.iter_rows(), 1), 0
    for number, cells in enumerate(written.iter_rows(), 1):
        check_cells(source, walked := walked + len(cells))
        if number > _MAX_SHEET_ROWS:
            raise DataError(f"{source} has more than the {_MAX_SHEET_ROWS:,} rows that a sheet can hold.")
        values = [cell.value for cell in cells]
        if any(cell.data_type in "fd" for cell in cells):
            saved = zip(cells, next(row for at, row in bare if at == number), strict=True)
            values = [_value(*pair, written.parent.epoch) for pair in saved]
        if number not in request.skip_rows:
            yield Row(number, values)


def _value(cell: Any, stored: Any, epoch: datetime.datetime) -> Any:
    """Return the cell's value. A number of days that is formatted as a date or a time becomes one."""
    days = stored.value
    if days is None and stored.data_type == "n":
        return cell.value  # a formula that was never computed stays text, so that it is not taken for an empty cell
    if stored.data_type != "n" or not (shows := _time_shown(cell.number_format)):
        return days
    try:
        if shows == "duration" or days < (1 if shows == "date" else _LEAST_HIDDEN_DATE):
            duration = datetime.timedelta(days)
            return (datetime.datetime.min + duration).time() if shows != "duration" and not duration.days else duration
        # Excel counts 29 February 1900, and the 15 digits of a date reach to 10 microseconds.
        whole = days // 1 + (days < 60 and epoch.year == 1899)
        return epoch + datetime.timedelta(whole, microseconds=round(days % 1 * 86_400e6, -1))
    except (OverflowError, ValueError):
        return "#VALUE!"


@functools.lru_cache(maxsize=256)
def _time_shown(number_format: str) -> str | None:
    from openpyxl.styles.numbers import STRIP_RE, is_date_format, is_timedelta_format

    if not is_date_format(number_format):
        return None
    has_year = "y" in STRIP_RE.sub("", number_format).lower()
    return "duration" if is_timedelta_format(number_format) else "date" if has_year else "clock"


def _choose_sheet(path: Path, heads: dict[str, list[Row]], request: Request) -> tuple[str, Row]:
    """Return the sheet that has the columns, and its row that is most like their header."""
    names = request.names
    filled = {title: [row for row in head if any(map(tidy, row.cells))] for title, head in heads.items()}
    if not names:  # every sheet has the positions, but a sheet of notes has no values
        valued = [title for title, head in filled.items() if any(is_value(x) for row in head for x in row.cells)]
        filled = {title: filled[title] for title in valued or filled}
    headers = {title: likeliest_header(head, names) for title, head in filled.items() if head}
    if not headers:
        raise DataError(f"{path} is empty. Expected a row for each sample.")
    if len(titles := [title for title, header in headers.items() if holds(header.cells, names)]) > 1:
        raise DataError(
            f"{path} has these columns on several sheets: {listed(titles)}. Choose one, as in sheet={titles[0]!r}."
        )
    return max(headers.items(), key=lambda item: header_likeness(item[1].cells, names))


def _samples(rows: Iterable[Row], comment: str | None) -> Iterator[Row]:
    """Yield the rows that are not comments. An empty row has no cells."""
    for row in rows:
        filled = [text for cell in row.cells if (text := tidy(cell))]
        # Beside other cells, a label such as #1 is data.
        default = "#" if len(filled) == 1 else "# "
        if not filled:
            yield Row(row.number, [])
        elif not is_comment(filled[0], default if comment is None else comment):
            yield row


def _merged(reader: Any, title: str, transpose: bool) -> dict[int, dict[int, int]]:
    """Map each merged cell's first row and column to its last row. openpyxl omits them in read-only mode."""
    from openpyxl.utils import range_boundaries

    part = next(link.target for sheet, link in reader.parser.find_sheets() if sheet.name == title)
    merged: dict[int, dict[int, int]] = {}
    for cells in _MERGED.findall(reader.archive.read(part)):
        left, top, right, bottom = range_boundaries(cells.decode())
        first, last, column = (left, right, top) if transpose else (top, bottom, left)
        merged.setdefault(first, {})[column - 1] = last
    return merged


def _filled_down(rows: Iterator[Row], merged: dict[int, dict[int, int]]) -> Iterator[Row]:
    """Copy a vertically merged cell's value, which only its first row stores, to all its rows."""
    spanning: dict[int, tuple[int, Any]] = {}
    for number, stored in rows:
        cells = list(stored)
        spanning = {at: span for at, span in spanning.items() if number <= span[0]}
        for at, (_, value) in spanning.items() if cells else ():
            cells += [None] * (at + 1 - len(cells))
            cells[at] = value
        spanning |= {at: (last, cells[at]) for at, last in merged.get(number, {}).items() if at < len(cells)}
        yield Row(number, cells)
