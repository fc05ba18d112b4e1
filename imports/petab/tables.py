"""Splits a table's text into rows that know their line, so that each fault can be reported where it is."""

from __future__ import annotations

import csv
import difflib
import io
import math
import re
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from ...dsl import limits as network_limits
from ...dsl import values
from ..sbml.places import Place
from . import limits

ID = re.compile(r"[A-Za-z_]\w*", re.ASCII)
NUMBER = re.compile(r"[+-]?((\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?|inf(inity)?)", re.ASCII | re.IGNORECASE)
_EMPTY = {"nan", "NaN", "NAN", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", "<NA>"}
_NEVER_LEFT_OUT = ("measurement", "time", "estimate")  # editors drop the empty cells at the end of a row
_SEPARATORS, _HEADER_LINES = "\t,;", 20


class Row(NamedTuple):
    place: Place
    columns: dict[str, int]
    cells: list[str]

    def text(self, column: str) -> str:
        """A cell, which is "" if it is empty or NaN, or if the table has no such column."""
        cell = self.cells[self.columns[column]] if column in self.columns else ""
        return "" if cell in _EMPTY else cell

    def required(self, column: str) -> str:
        if column not in self.columns:
            raise Place(self.place.file).error(f"It has no column {column!r}.{values.suggestion(column, self.columns)}")
        if not (cell := self.text(column)):
            raise self.place.error(f"Its {column} is empty.")
        return cell

    def id(self, column: str) -> str:
        if not ID.fullmatch(cell := self.required(column)) or len(cell) > network_limits.NAME_LENGTH:
            raise self.place.error(
                f"Its {column} is {values.shown(cell)}. An id has up to {network_limits.NAME_LENGTH} letters, digits "
                "and underscores, and does not start with a digit."
            )
        return cell

    def number(self, column: str, default: float | None = None) -> float:
        cell = self.required(column) if default is None else self.text(column)
        return self.as_number(cell, column) if cell or default is None else default

    def as_number(self, text: str, column: str) -> float:
        if not NUMBER.fullmatch(plain := text.replace("\N{MINUS SIGN}", "-")):
            raise self.place.error(f"Its {column} is {values.shown(text)}, which is not a number.{comma_hint(text)}")
        if math.isinf(number := float(plain)) and "n" not in plain.lower():
            raise self.place.error(f"Its {column} is {values.shown(text)}, which is too large a number.")
        return number

    def items(self, column: str) -> list[str]:
        """A cell that is a list with semicolons."""
        cell = self.text(column).removesuffix(";")
        return [item.strip() for item in cell.split(";")] if cell else []

    def option(self, column: str, options: Iterable[str], default: str) -> str:
        spellings = {option.lower(): option for option in options}
        if (cell := self.text(column) or default).lower() not in spellings:
            raise self.place.error(f"Its {column} is {values.shown(cell)}. Use {values.listed(spellings.values())}.")
        return spellings[cell.lower()]


def comma_hint(text: str) -> str:
    return " Write numbers with a decimal point, and no commas." * bool(re.search(r"\d,\d", text))


def by_id(rows: list[Row], column: str) -> dict[str, Row]:
    found: dict[str, Row] = {}
    for row in rows:
        if (first := found.setdefault(name := row.id(column), row)) is not row:
            raise row.place.error(f"{name!r} is already in {first.place.file}, line {first.place.line}. Remove one.")
    return found


def check_columns(rows: list[Row], known: Collection[str]) -> None:
    """A table may have columns of its own, but a misspelt optional column would silently change the problem."""
    for row in {row.place.file: row for row in rows}.values():
        others = {_loose(column): column for column in row.columns if column not in known}
        for meant in (column for column in known if column not in row.columns):
            cut_short = [other for other in others if len(other) > 10 and _loose(meant).startswith(other)]
            for close in difflib.get_close_matches(_loose(meant), others, 1, 0.92) or cut_short:
                raise Place(row.place.file).error(
                    f"It has a column {others[close]!r}, but PEtab spells it {meant!r}. Rename it."
                )


def _loose(column: str) -> str:
    return re.sub(r"[\W_]", "", column).lower().removesuffix("s")


def parse_table(text: str, file: str, key: str, room: int) -> list[Row]:
    """Return the rows below the header, which is the first line that has the column `key`."""
    if not text.strip():
        return []
    lines = io.StringIO(text, newline=None).readlines()
    too_many = Place(file).error(f"The tables of a problem can have at most {limits.CELLS:,} cells.")
    if max(map(text.count, _SEPARATORS)) > room:
        raise too_many
    first, separator = _header(lines, file, key)
    records = _records(lines[first:], file, first, separator)
    place, header = next(records)
    columns = {name: position for position, name in enumerate(header) if name}
    if repeated := [name for position, name in enumerate(header) if name and columns[name] != position]:
        raise place.error(f"It has two columns {values.shown(repeated[0])}. Remove one.")
    rows, width = [], max(columns.values(), default=0) + 1
    for place, cells in records:
        if any(cells[width:]):
            raise place.error(f"It has more cells than the {width} of the header.{comma_hint(separator.join(cells))}")
        if any(columns.get(name, 0) >= len(cells) for name in _NEVER_LEFT_OUT):
            raise place.error(f"It has fewer cells than the {width} of the header. Separate all its cells alike.")
        if (room := room - width) < 0:
            raise too_many
        if cells[:width] != header[:width]:  # tables that were joined repeat the header
            rows.append(Row(place, columns, cells[:width] + [""] * (width - len(cells))))
    return rows


def _header(lines: list[str], file: str, key: str) -> tuple[int, str]:
    for number, line in enumerate(lines[:_HEADER_LINES]):
        for separator in _SEPARATORS:
            if key in (cell.strip().strip('"').strip() for cell in line.split(separator)):
                return number, separator
    found = next(line for line in lines if line.strip()).strip()
    raise Place(file).error(
        f"It has no column {key!r}. Its first line is {values.shown(found)}. Name the columns as PEtab does, and "
        "separate them with tabs."
    )


def _records(lines: list[str], file: str, skipped: int, separator: str) -> Iterator[tuple[Place, list[str]]]:
    reader, line = csv.reader(lines, delimiter=separator, strict=True, skipinitialspace=True), skipped + 1
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            if any(cells) and (any(cells[1:]) or not cells[0].startswith("# ")):  # a full row is never a comment
                yield Place(file, line), cells
            line = skipped + reader.line_num + 1
    except csv.Error as fault:
        raise Place(file, line).error(f"A quote is not closed, or a cell is too long ({fault}).") from None
