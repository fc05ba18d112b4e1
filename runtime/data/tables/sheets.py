"""Reads Excel workbooks: chooses the sheet, finds the header and reads the cells' values.

pandas.read_excel would silently give a missing value for an error such as #DIV/0!, for a formula that was never
computed, and for all rows of a merged cell but the first. Like openpyxl, it would also round times to milliseconds.
"""

from __future__ import annotations

import datetime
import functools
import posixpath
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any
from xml.etree import ElementTree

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
_MERGED = re.compile(rb"""mergeCell\s+ref=["']([A-Z]{1,3})(\d{1,7}):([A-Z]{1,3})(\d{1,7})["']""")


def read_workbook(path: Path, request: Request) -> Table:
    import openpyxl

    request.refuse("a workbook", "encoding")
    with path.open("rb") as file, warnings.catch_warnings():
        # openpyxl warns of styles and extensions that it would lose on saving.
        warnings.filterwarnings("ignore", module="openpyxl")
        formulas, results = (
            openpyxl.load_workbook(file, read_only=True, data_only=computed, keep_links=False)
            for computed in (False, True)
        )
        # This leaves dates and times as the numbers that are stored, for `_value` to convert.
        formulas._date_formats = results._date_formats = set()
        titles = [sheet.title for sheet in formulas.worksheets]
        chosen = [title for title in titles if request.sheet is None or folded(title) == folded(request.sheet)]
        if request.sheet is not None and not chosen:
            raise DataError(f"{path} has no sheet {shown(request.sheet)}. Its sheets are: {listed(titles)}.")
        sources = {title: f"{path}, sheet {shown(title)}" for title in chosen}
        rows = {title: _rows(sources[title], formulas[title], results[title], request) for title in chosen}
        if request.transpose:
            rows = {title: transposed(sources[title], _samples(rows[title], request.comment)) for title in chosen}
        heads = {title: list(islice(rows[title], MAX_HEADER_ROW)) for title in chosen}

        title, header = _choose_sheet(path, heads, request)
        merged, comment = _merged(file, title, bool(request.transpose)), "" if request.transpose else request.comment
        samples = _samples(chain(heads[title], rows[title]), comment)
        # A header that is merged down fills the rows below it, which are then neither empty rows nor samples.
        covered = range(header.number + 1, max(merged.get(header.number, {}).values(), default=0) + 1)
        if not any(map(is_value, header.cells)):
            merged.pop(header.number, None)
            samples = (row for row in samples if row.cells or row.number not in covered)
        body = _filled_down(samples, merged)
        return collect_grid(sources[title], list(islice(body, MAX_HEADER_ROW)), body, header, request)


def _rows(source: str, formulas: Any, results: Any, request: Request) -> Iterator[Row]:
    """Yield rows of values. A formula that was never computed stays text, so that it is not taken for an empty cell."""
    # The size that a sheet declares is often wrong, and would cut rows off.
    formulas.reset_dimensions()
    results.reset_dimensions()
    computed, walked = enumerate(results.iter_rows(), 1), 0
    for number, cells in enumerate(formulas.iter_rows(), 1):
        walked += len(cells)
        check_cells(source, walked)
        if number > _MAX_SHEET_ROWS:
            raise DataError(f"{source} has more than the {_MAX_SHEET_ROWS:,} rows that a sheet can hold.")
        if any(cell.data_type == "f" for cell in cells):
            saved = zip(cells, next(row for at, row in computed if at == number), strict=True)
            cells = [cell if result.value is None and result.data_type == "n" else result for cell, result in saved]
        if number not in request.skip_rows:
            yield Row(number, [_value(cell, formulas.parent.epoch) for cell in cells])


def _value(cell: Any, epoch: datetime.datetime) -> Any:
    """Return the cell's value. A number of days that is formatted as a date or a time becomes one."""
    days = cell.value
    if cell.data_type != "n" or days is None or not (shows := _time_shown(cell.number_format)):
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
    headers = {title: header for title, head in heads.items() if (header := likeliest_header(head, names))}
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


def _merged(file: IO[bytes], title: str, transpose: bool) -> dict[int, dict[int, int]]:
    """Map each merged cell's first row and column to its last row. openpyxl omits them in read-only mode."""
    from openpyxl.utils import column_index_from_string

    with zipfile.ZipFile(file) as archive:

        def linked(part: str, attribute: str, ending: str) -> str:
            folder, name = posixpath.split(part)
            links = ElementTree.fromstring(archive.read(posixpath.join(folder, "_rels", f"{name}.rels")))
            target = next(link.attrib["Target"] for link in links if f"/{link.get(attribute)}".endswith(f"/{ending}"))
            return posixpath.normpath(posixpath.join(folder, target)).lstrip("/")

        book = linked("", "Type", "officeDocument")
        sheets = ElementTree.fromstring(archive.read(book)).iterfind("{*}sheets/*")
        link = next(v for sheet in sheets if sheet.get("name") == title for k, v in sheet.items() if k.endswith("}id"))
        ranges = _MERGED.findall(archive.read(linked(book, "Id", link)))
    merged: dict[int, dict[int, int]] = {}
    for left, top, right, bottom in ranges:
        rows, columns = (int(top), int(bottom)), tuple(column_index_from_string(x.decode()) for x in (left, right))
        (first, last), (column, _) = (columns, rows) if transpose else (rows, columns)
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
