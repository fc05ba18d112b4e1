"""Finds the layout of a text file: what separates its cells, and which line is its header.

pandas.read_csv cannot do the splitting. It hides which rows were short and which line each came from, and a stray quote
makes it silently swallow the rows below.
"""

from __future__ import annotations

import csv
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from ....dsl.exceptions import DataError
from .columns import Column, shown
from .numbers import is_missing, is_number
from .request import Request
from .rows import Row, filled_width, header_likeness, header_of_positions, holds, is_comment, is_value

_DELIMITERS = (",", ";", "\t", "|")
# Aligned columns are separated by any run of spaces, or by two or more if the names themselves contain a space.
SPACE, WIDE_SPACE = " ", "  "
ALIGNED = (SPACE, WIDE_SPACE)

Line = tuple[int, str]


class Header(NamedTuple):
    first_row: int
    last_row: int  # a quoted name may hold line breaks
    separator: str
    names: list[str]  # padded with an empty name for each further column that a row may have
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


def _candidates(lines: Sequence[Line], index: int, separators: Sequence[str]) -> Iterator[Header]:
    """Yield one candidate header from this line for each separator."""
    number, line = lines[index]
    for separator in separators:
        nearby = lines[index + 1 : index + 50]
        following = iter(nearby)
        try:
            names = split(line, separator, following)
        except csv.Error:
            continue
        used = len(nearby) - len(list(following))
        yield Header(number, lines[index + used][0], separator, names, filled_width(names))


def find_header(source: str, head: Sequence[Line], request: Request) -> Header:
    mark = "#" if request.comment is None else request.comment
    plain = [line for line in head if not is_comment(line[1].lstrip(), mark)]
    if not (plain or (head and request.names)):
        raise DataError(f"{source} is empty. Expected a row for each sample.")
    # NumPy and gnuplot write the header as the last comment above the data.
    above = [line for line in head if not plain or line[0] < plain[0][0]][-1:]
    uncommented = [(number, text.lstrip().removeprefix(mark)) for number, text in above]

    if not request.names:
        if request.header and above:
            _check_commented_header(source, uncommented[0], plain[0])
        return _by_position(source, plain, request)
    # Names that are all numerals could match a row of data, so only the first line is tried.
    depth = 1 if all(map(is_number, request.names)) else len(plain)
    found = (
        _header_with(request.names, lines, among, separators)
        for lines, among in ((plain, depth), (uncommented + plain, len(above)), (above + plain, len(above)))
        for separators in (_DELIMITERS, ALIGNED)
    )
    header = next(filter(None, found), None) or _likeliest(uncommented + plain, len(above) + depth, request)
    if len(header.names) == 1 and request.decimal == ",":
        header = header._replace(separator=";")
    return _widened(_without_caption(header, plain), request)


def _without_caption(header: Header, lines: Sequence[Line]) -> Header:
    """Drop a word such as `Data:` that stands before the names of aligned columns, above no column of its own."""
    if header.separator in ALIGNED and header.width > 1 and header.names[0].endswith(":"):
        shorter = header._replace(names=header.names[1:], width=header.width - 1)
        return shorter if _fits_next_row(shorter, lines) else header
    return header


def _header_with(
    columns: Sequence[Column], lines: Sequence[Line], among: int, separators: Sequence[str]
) -> Header | None:
    """Find a header that names all these columns within the first `among` lines."""
    found: list[Header] = []
    for index in range(min(among, len(lines))):
        # A single name shows no separator, so assume a comma.
        candidates = [
            each for each in _candidates(lines, index, separators) if len(each.names) > 1 or each.separator == ","
        ]
        # Split at its spaces, a formula in a description would seem to name its variables.
        whole = [each for each in candidates if holds(each.names, columns) and not _is_formula(each)]
        # A title may hold the names too, but is seldom as wide as the row below it.
        if fitting := [each for each in whole if _fits_next_row(each, lines)]:
            return fitting[0]
        if found and not whole:
            break
        found = whole
    return found[0] if found else None


def _is_formula(line: Header) -> bool:
    return line.separator == SPACE and "=" in line.names


def _likeliest(lines: Sequence[Line], among: int, request: Request) -> Header:
    """Find the line that is most like a header, so that the error message can list its names."""

    def likeness(header: Header) -> tuple[bool, int, bool, int]:
        found, words = header_likeness(header.names, request.names)
        delimited = header.separator in _DELIMITERS and len(header.names) > 1
        return delimited and words > 0, found, _fits_next_row(header, lines), words

    candidates = (_candidates(lines, index, _DELIMITERS + ALIGNED) for index in range(min(among, len(lines))))
    return max(chain.from_iterable(candidates), key=likeness)


def _check_commented_header(source: str, comment: Line, first: Line) -> None:
    """With header=True, do not drop a row of numbers if the comment above it could be the header."""
    for separator in (*_DELIMITERS, SPACE):
        names, cells = (text.strip().split(None if separator == SPACE else separator) for _, text in (comment, first))
        if len(names) == len(cells) and all(map(is_number, cells)):
            raise DataError(
                f"{source}: the header could be the comment in row {comment[0]}, or the numbers in row {first[0]}. "
                f"Pass header=False if those are a sample, or else add skip_rows=[{comment[0]}]."
            )


def _by_position(source: str, lines: Sequence[Line], request: Request) -> Header:
    """Find the header, or make an empty one, when no column is named."""
    separator = separator_of_samples([text for _, text in lines], request.decimal)
    candidates = (each for index in range(len(lines)) for each in _candidates(lines, index, [separator]))
    head = [Row(each.last_row, each.names) for each in candidates if each.width] or [Row(0, [""])]
    number, cells = header_of_positions(source, head, request)
    cells = _without_caption(Header(number, number, separator, list(cells), filled_width(cells)), lines).names
    samples = [row.cells for row in head if row.number > number] or [cells]
    in_doubt = separator == "," and not request.decimal and request.columns == [0] and len(cells) < 2
    if in_doubt and all(is_number(line) or is_missing(line) for line in map(",".join, samples)):
        raise DataError(f"{source} could have one column or two. Pass decimal=',' for one, or decimal='.' for two.")
    names, width = list(cells), filled_width(cells or samples[0])
    if separator == SPACE:
        if not names:
            _check_spaced_labels(source, [line for line in lines if line[0] > number])
        if len(names) > len(samples[0]):
            names = split(dict(lines)[number], WIDE_SPACE, iter(()))
        widest = width = max(len(names), *map(len, samples[:1] if names else samples))
    else:
        widest = max(map(len, samples))
    if len(names) < filled_width(samples[0]):  # a header that is a cell short does not limit the rows
        names = []
    return _widened(Header(number, number, separator, names + [""] * (widest - len(names)), width), request)


def _check_spaced_labels(source: str, lines: Sequence[Line]) -> None:
    """Without a header, a label such as `rat 1` between wider gaps could be one cell or two."""
    rows = [split(text, WIDE_SPACE, iter(())) for _, text in lines if '"' not in text and text.strip()]
    spaced = (cell for row in rows for cell in row if " " in cell)
    label = next((cell for cell in spaced if not all(is_value(word) or is_missing(word) for word in cell.split())), "")
    if label and len({len(row) for row in rows}) == 1 and len(rows[0]) > 1:
        raise DataError(
            f"{source} has no header, and {shown(label)} could be one cell or several. "
            "Add a header, or separate the cells with commas or tabs."
        )


def separator_of_samples(lines: Sequence[str], decimal: str | None) -> str:
    """Find the separator that most lines with digits have. Commas and spaces come last, since cells hold them too."""
    samples = [
        re.sub('"[^"]*"', '""', line).replace(",\t", ",").strip(" \n") for line in lines if re.search(r"\d", line)
    ]
    # Commas are decimal marks if the user says so, or if spaces separate the numbers, as in 0,5 1,5.
    for index, line in enumerate(samples):
        spaced = "  " in line or (" " in line and all(map(is_number, line.split())))
        if decimal == "," or (spaced and all(is_number(cell) for cell in line.split() if "," in cell)):
            samples[index] = re.sub(r"(?<=\d),(?=\d)", ".", line)
    counts = {separator: sum(separator in line for line in samples) for separator in ";|\t, "}
    usual = (separator for separator, count in counts.items() if count and 2 * count >= len(samples))
    return next(usual, None) or next((separator for separator, count in counts.items() if count), SPACE)


def _widened(header: Header, request: Request) -> Header:
    """Widen the header to include the columns that are requested by position."""
    asked = [column for column in request.columns if isinstance(column, int)]
    return header._replace(width=max([header.width, *(column + 1 for column in asked if column < len(header.names))]))


def _fits_next_row(header: Header, lines: Sequence[Line]) -> bool:
    index = bisect_right(lines, header.last_row, key=lambda line: line[0])
    separators = ALIGNED if header.separator in ALIGNED else [header.separator]
    return index < len(lines) and any(fits(row.names, header.width) for row in _candidates(lines, index, separators))


def fits(cells: Sequence[str], width: int) -> bool:
    return len(cells) == width or filled_width(cells) <= width < len(cells)
