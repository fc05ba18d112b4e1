"""Reads cells as numbers, exactly and without guessing what a comma means."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from .columns import Column, Table, folded, named, shown

DASHES = {"-", "--", "–", "—"}
_MISSING = {"", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "?", ".", *DASHES}
_WORDS = dict.fromkeys(_MISSING, math.nan) | {"true": 1.0, "false": 0.0}
_OTHER_MARK = {".": ",", ",": "."}
_MARK_NAME = {".": "point", ",": "comma"}

_NUMBER = {
    mark: re.compile(
        rf"[+\-−]?(?=[{mark}]?\d)([1-9]\d{{0,2}}([{other}'’ \xa0\u202f]\d{{3}})+|\d*)"
        rf"([{mark}]\d*)?([eE][+\-−]?\d+)?"
    )
    for mark, other in _OTHER_MARK.items()
}
# 1,234 and 1.234 are numbers under either mark.
_EITHER = {mark: re.compile(rf"[+\-−]?[1-9]\d{{0,2}}[{mark}]\d{{3}}") for mark in _OTHER_MARK}
_ONLY = {
    mark: re.compile(rf"(?=.*[.,])(?!(?:{_EITHER['.'].pattern}|{_EITHER[','].pattern})$){number.pattern}")
    for mark, number in _NUMBER.items()
}
_TO_PYTHON = {mark: str.maketrans(mark + "−", ".-", other + "'’ ") for mark, other in _OTHER_MARK.items()}


def is_missing(cell: Any) -> bool:
    return folded(cell) in _MISSING


def is_number(cell: Any) -> bool:
    return any(number.fullmatch(folded(cell)) for number in _NUMBER.values())


def read_numbers(
    table: Table, names: Sequence[Column], *, decimal: str | None, missing: Sequence[str | float]
) -> dict[Column, np.ndarray]:
    """Return each column as float64, with NaN where a value is missing."""
    mark = decimal or _decimal_mark(table, names)
    words = _WORDS | {folded(word): math.nan for word in missing if isinstance(word, str)}
    codes = [code for each in missing if (code := _number(each, mark, {})) is not None]
    return {name: _column(table, name, mark, words, codes) for name in names}


def _decimal_mark(table: Table, names: Sequence[Column]) -> str:
    """Infer the decimal mark. 1,234 counts as thousands only if its column has an unambiguous example."""
    texts = {
        name: [cell.strip() if isinstance(cell, str) else "" for cell in column.ravel().tolist()]
        for name in names
        if (column := table.columns[name]).dtype.kind in "OU"
    }
    if not table.semicolons and not any("," in "".join(cells) for cells in texts.values()):
        return "."

    def first(pattern: re.Pattern[str], among: Iterable[Column] = texts) -> tuple[int, Column, str] | None:
        for name in among:
            cells = texts[name]
            if cell := next(filter(pattern.fullmatch, cells), None):
                return cells.index(cell) * table.rows // len(cells), name, cell
        return None

    point, comma = first(_ONLY["."]), first(_ONLY[","])
    if point and comma:
        raise table.error(
            *comma[:2],
            f"{shown(comma[2])} needs a decimal comma, but {shown(point[2])} in {table.row_name(point[0])}, "
            f"column {named(point[1])} needs a decimal point. Use one mark throughout.",
        )
    mark = "," if comma else "."
    other = _OTHER_MARK[mark]
    ungrouped = [
        name
        for name, cells in texts.items()
        if not any(other in cell and _ONLY[mark].fullmatch(cell) for cell in cells)
    ]
    doubtful = first(_EITHER[other], ungrouped)
    if not (doubtful or point or comma) and table.semicolons:
        doubtful = first(_EITHER["."])
    if doubtful:
        row, name, cell = doubtful
        used = cell[-4]
        raise table.error(
            row,
            name,
            f"{shown(cell)} could be {cell.replace(used, '.')} or {cell.replace(used, '')}. "
            f"Pass decimal={used!r} for the first, or decimal={_OTHER_MARK[used]!r} for the second.",
        )
    return mark


def _column(table: Table, name: Column, mark: str, words: dict[str, float], codes: Sequence[float]) -> np.ndarray:
    cells = table.columns[name]
    units = cells.size // len(cells)
    if cells.dtype.kind in "biuf":
        values = cells.astype(np.float64)
    elif cells.dtype.kind in "OU":
        parsed = [_number(cell, mark, words) for cell in cells.ravel().tolist()]
        if None in parsed:
            index = parsed.index(None)
            raise table.error(index // units, name, _not_a_number(cells.flat[index], mark, table.dropping))
        values = np.array(parsed, np.float64).reshape(cells.shape)
    else:
        raise table.error(0, name, f"expected real numbers, but it holds {cells.dtype}.")
    if codes:
        # A code such as -999.9 was rounded to the column's own precision when it was stored.
        values[np.isin(values, np.array(codes, cells.dtype if cells.dtype.kind == "f" else float))] = np.nan
    if (infinite := np.flatnonzero(np.isinf(values))).size:
        index = int(infinite[0])
        raise table.error(
            index // units,
            name,
            f"{shown(str(cells.flat[index]).strip())} is not finite. Correct it, or read it as a missing value with "
            f"missing=[float('{values.flat[index]}')].",
        )
    return values


def _number(cell: Any, mark: str, words: dict[str, float]) -> float | None:
    if isinstance(cell, str):
        # float() is correctly rounded, but would also take 1_000.
        if "_" not in cell and _OTHER_MARK[mark] not in cell:
            try:
                return float(cell.replace(mark, "."))
            except ValueError:
                pass
        text = folded(cell)
        if text in words:
            return words[text]
        return float(text.translate(_TO_PYTHON[mark])) if _NUMBER[mark].fullmatch(cell.strip()) else None
    if cell is None:
        return math.nan
    try:
        return float(cell) if isinstance(cell, Real | Decimal | np.bool_) else None
    except (OverflowError, TypeError, ValueError):
        return None


def _not_a_number(cell: Any, mark: str, dropping: str) -> str:
    text = str(cell).strip()
    if text.startswith("="):
        return f"the formula {shown(text)} has no stored value. Open the file in a spreadsheet and save it."
    if _NUMBER[other := _OTHER_MARK[mark]].fullmatch(text):
        return f"{shown(text)} is not a number with a decimal {_MARK_NAME[mark]}. Try decimal={other!r}."
    return (
        f"{shown(text)} is not a number. Correct it, read it as a missing value with missing=[{shown(text)}], or, if "
        f"the row is not a sample, leave it out {dropping}."
    )
