"""Finds the layout of a text file: what separates its cells, and which line is its header.

pandas.read_csv cannot do the splitting. It hides which rows were short and which line each came from, and a stray quote
makes it silently swallow the rows below.
"""

from __future__ import annotations

import contextlib
import csv
import re
from collections.abc import Iterator, Sequence
from itertools import chain, product
from typing import NamedTuple

from ....dsl.exceptions import DataError
from .columns import shown
from .numbers import is_missing, is_number
from .request import Request
from .rows import Row, filled_width, header_of_positions, holds, is_comment, is_value, likeliest_header

# Aligned columns are separated by any run of spaces, or by two or more if the names themselves contain a space.
SPACE, WIDE_SPACE = " ", "  "
ALIGNED = (SPACE, WIDE_SPACE)
_SEPARATORS = (",", ";", "\t", "|", *ALIGNED)

Line = tuple[int, str]


class Header(NamedTuple):
    number: int
    names: list[str]  # padded with an empty name for each further column that a row may have
    separator: str
    width: int  # the number of cells in a full row


def split(line: str, separator: str, following: Iterator[Line]) -> list[str]:
    """Split a row into cells. It continues into the `following` lines while a quote is open."""
    if separator == WIDE_SPACE:
        return re.split(r"\s{2,}|\t", line.strip())
    if '"' not in line:
        return line.split() if separator == SPACE else line.split(separator)
    if separator == SPACE:
        line = line.strip().replace("\t", " ")
    # Without `strict`, a stray quote would swallow the rows below it.
    is_open = line.count('"') % 2 == 1
    lines = chain([line], (text for _, text in following)) if is_open else [line]
    return next(csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=is_open))


def _split_head(lines: Sequence[Line], separator: str) -> list[Row]:
    """Split each line that could be the header, and number it by its last line, since a name may hold line breaks."""
    rows = []
    for index, (_, line) in enumerate(lines):
        following = iter(nearby := lines[index + 1 : index + 50])
        with contextlib.suppress(csv.Error):
            cells = split(line, separator, following)
            if filled_width(cells):
                rows.append(Row(lines[index + len(nearby) - len(list(following))][0], cells))
    return rows


def find_header(source: str, head: Sequence[Line], request: Request) -> Header:
    """Find the header among the first lines that are not blank. With no header, its names are empty."""
    plain = [line for line in head if not is_comment(line[1], request.comment)]
    if not (plain or (head and request.names)):
        raise DataError(f"{source} is empty. Expected a row for each sample.")
    # NumPy and gnuplot write the header as the last comment above the data.
    above = [line for line in head if not plain or line[0] < plain[0][0]][-1:]
    comment = [(number, text.lstrip().removeprefix(request.comment or "#")) for number, text in above]
    separator = separator_of_samples(plain, request.decimal)
    if request.names:
        header = _by_name([plain, comment + plain[:1], above + plain[:1]], separator, request)
    else:
        header = _by_position(source, plain, comment, separator, request)
    asked = (column + 1 for column in request.columns if isinstance(column, int) and column < len(header.names))
    return header._replace(width=max([header.width, *asked]))


def _by_name(places: Sequence[Sequence[Line]], likely: str, request: Request) -> Header:
    """Find the line and the separator that show every name, or else the likeliest, for the error to list."""
    separators = sorted(dict.fromkeys([likely, *_SEPARATORS]), key=lambda each: each in ALIGNED)
    depth = 1 if all(map(is_number, request.names)) else None  # numerals could match a row of data
    for lines, separator in product(places, separators):
        rows = _split_head(lines, separator)
        # Split at its spaces, a formula in a description would seem to name its variables.
        whole = (row for row in rows[:depth] if holds(row.cells, request.names))
        header = next((row for row in whole if separator != SPACE or "=" not in row.cells), Row(0, []))
        # A single name shows no separator, so assume a comma unless the samples have another.
        if len(header.cells) > 1 or (header.cells and separator in (",", likely)):
            break
    else:
        rows = [row for lines in places[:2] for row in _split_head(lines, likely)[:depth]]
        separator, header = likely, likeliest_header(rows, request.names)
    below = (row for row in rows if row.number > header.number)
    row = next(below, Row(0, []))
    # A title may hold the names too, but is seldom as wide as the header below it.
    while not depth and holds(row.cells, request.names) and not fits(row.cells, filled_width(header.cells)):
        header, row = row, next(below, Row(0, []))
    names = _names(header, row.cells or header.cells, separator, [*places[0], *places[1]], request)
    separator = ";" if len(names) == 1 and request.decimal == "," else separator
    return Header(header.number, names, separator, filled_width(names))


def _names(header: Row, sample: Sequence[str], separator: str, lines: Sequence[Line], request: Request) -> list[str]:
    """Return the header's names. If aligned ones outnumber the cells, they have a caption or hold spaces."""
    names = list(header.cells)
    if separator not in ALIGNED or len(names) <= len(sample):
        return names
    if len(names) == len(sample) + 1 and names[0].endswith(":"):
        return names[1:]
    wide = split(dict(lines)[header.number], WIDE_SPACE, iter(()))
    return wide if len(wide) == len(sample) or not request.names else names


def _by_position(
    source: str, lines: Sequence[Line], comment: Sequence[Line], separator: str, request: Request
) -> Header:
    head = _split_head(lines, separator) or [Row(0, [""])]
    number, cells = header_of_positions(source, head, request)
    samples = [row.cells for row in head if row.number > number] or [cells]
    names = _names(Row(number, cells), samples[0], separator, lines, request)
    if request.header and all(map(is_number, cells)):
        for row in _split_head(comment, separator) + _split_head(comment, SPACE):
            if len(row.cells) == len(cells):
                raise DataError(
                    f"{source}: the header could be the comment in row {row.number}, or the numbers in row {number}. "
                    f"Pass header=False if those are a sample, or else add skip_rows=[{row.number}]."
                )
    in_doubt = separator == "," and not request.decimal and request.columns == [0] and len(names) < 2
    if in_doubt and all(is_number(line) or is_missing(line) for line in map(",".join, samples)):
        raise DataError(f"{source} could have one column or two. Pass decimal=',' for one, or decimal='.' for two.")
    width, widest = filled_width(names or samples[0]), max(map(len, samples))
    if separator == SPACE:
        if not names:
            _check_spaced_labels(source, [line for line in lines if line[0] > number])
        width = widest = max(len(names), len(samples[0])) if names else widest
    if len(names) < filled_width(samples[0]):  # a header that is a cell short does not limit the rows
        names = []
    return Header(number, names + [""] * (widest - len(names)), separator, width)


def _check_spaced_labels(source: str, lines: Sequence[Line]) -> None:
    """Without a header, a label such as `rat 1` between wider gaps could be one cell or two."""
    rows = [split(text, WIDE_SPACE, iter(())) for _, text in lines if '"' not in text]
    spaced = (cell for row in rows for cell in row if " " in cell)
    label = next((cell for cell in spaced if not all(is_value(word) or is_missing(word) for word in cell.split())), "")
    if label and len({len(row) for row in rows}) == 1 and len(rows[0]) > 1:
        raise DataError(
            f"{source} has no header, and {shown(label)} could be one cell or several. "
            "Add a header, or separate the cells with commas or tabs."
        )


def separator_of_samples(lines: Sequence[Line], decimal: str | None) -> str:
    """Find the separator that most lines with digits have. Commas and spaces come last, since cells hold them too."""
    samples = [
        re.sub('"[^"]*"', '""', line).replace(",\t", ",").strip(" \n") for _, line in lines if re.search(r"\d", line)
    ]
    # Commas are decimal marks if the user says so, or if spaces separate the numbers, as in 0,5 1,5.
    for index, line in enumerate(samples):
        spaced = "  " in line or (" " in line and all(map(is_number, line.split())))
        if decimal == "," or (spaced and all(is_number(cell) for cell in line.split() if "," in cell)):
            samples[index] = re.sub(r"(?<=\d),(?=\d)", ".", line)
    counts = {separator: sum(separator in line for line in samples) for separator in ";|\t, "}
    usual = (separator for separator, count in counts.items() if count and 2 * count >= len(samples))
    return next(usual, None) or next((separator for separator, count in counts.items() if count), SPACE)


def fits(cells: Sequence[str], width: int) -> bool:
    return len(cells) == width or filled_width(cells) <= width < len(cells)
