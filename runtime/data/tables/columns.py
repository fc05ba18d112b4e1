"""The requested columns of a table, in one form for every kind of file."""

from __future__ import annotations

import dataclasses
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ....dsl.exceptions import DataError

MAX_CELLS = 50_000_000

# Terminal colour codes, control characters and zero-width marks. Joiners are kept, since they change the letters.
_UNPRINTED = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1b\x7f\xad\u200b\u200e\u200f\u202a-\u202e\u2060\ufeff]")
SPREADSHEET_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?])")

# A name, or a position from 0.
Column = str | int


@dataclass
class Table:
    """Columns by the names under which they were requested. Each is `(rows,)`, or `(rows, units)` from an .npz."""

    source: str
    columns: dict[Column, np.ndarray]
    # Describes a row for a message, so that the user can find it.
    row_name: Callable[[int], str]
    semicolons: bool = False
    # The number of equally long trials that the rows were flattened from.
    stacked_trials: int = 1
    # How the user can drop a row, for messages.
    dropping: str = "with skip_rows="
    # The number of columns in the source, including those that were not requested.
    width: int = 0
    # Whether each row is empty throughout, in the columns that were not requested too.
    empty: np.ndarray | None = None
    # Each column's cell in the header, and each row's number in a file.
    headings: dict[Column, Any] = field(default_factory=dict)
    numbers: Sequence[int] = ()
    transposed: bool = False

    @property
    def rows(self) -> int:
        return len(next(iter(self.columns.values())))

    def error(self, row: int, column: Column, problem: str) -> DataError:
        kind = "row" if self.transposed else "column"
        return DataError(f"{self.source}, {self.row_name(row)}, {kind} {named(column)}: {problem}")

    def take(self, rows: np.ndarray) -> Table:
        """Keep these rows, under the names that they have."""
        columns = {column: cells[rows] for column, cells in self.columns.items()}
        return dataclasses.replace(
            self, columns=columns, row_name=lambda row: self.row_name(rows[row]), empty=None, numbers=()
        )


def shown(cell: Any) -> str:
    """Quote and shorten a cell or a name for a message."""
    text = str(cell)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def named(column: Column) -> str:
    return shown(column) if isinstance(column, str) else str(column)


def listed(names: Iterable[Any]) -> str:
    present = [name for name in names if tidy(name)]
    rest = f" and {len(present) - 50} more" if len(present) > 50 else ""
    return (", ".join(shown(tidy(name)) for name in present[:50]) or "none") + rest


def tidy(cell: Any) -> str:
    """Normalise a cell's text: collapse spaces, drop invisible characters, and compose accents (NFC)."""
    return "" if cell is None else unicodedata.normalize("NFC", " ".join(_UNPRINTED.sub("", str(cell)).split()))


def folded(cell: Any) -> str:
    return unicodedata.normalize("NFKC", tidy(cell)).casefold()


def find_columns(
    source: str, header: Sequence[Any], columns: Sequence[Column], transposed: bool = False
) -> dict[Column, int]:
    """Find the position of each column. An exact spelling wins, since `V` and `v` may be different columns."""
    kind = "row" if transposed else "column"
    positions = defaultdict(list)
    for position, cell in enumerate(header):
        positions[folded(cell)].append(position)
    found: dict[Column, int] = {}
    taken: dict[int, Column] = {}
    for column in columns:
        alike = positions[folded(column)]
        matches = [position for position in alike if tidy(header[position]) == tidy(column)] or alike
        if isinstance(column, int):
            if not 0 <= column < len(header):
                raise DataError(
                    f"{source} has no {kind} {column}. Its positions run from 0 to {len(header) - 1}."
                    + f" Give a label as a string, as in '{column}'." * bool(matches)
                )
            matches = [column]
        if not matches:
            raise DataError(
                f"{source} has no {kind} {shown(column)}. Its {kind}s are: {listed(header)}. "
                f"A {kind} may also be given by its position, from 0."
            )
        if len(matches) > 1:
            raise DataError(
                f"{source}: {shown(column)} matches {kind}s {matches[0] + 1} and {matches[1] + 1} "
                f"({listed(header[position] for position in matches)}). Give the exact spelling of one, "
                f"or its position from 0, which is {matches[0]} or {matches[1]}."
                + " If there are two tables, one below the other, leave one out with skip_rows=."
                * transposed
            )
        found[column] = matches[0]
        if tidy(other := taken.setdefault(matches[0], column)) != tidy(column):
            raise DataError(
                f"{source}: {named(other)} and {named(column)} both match the {kind} {shown(header[matches[0]])}. "
                f"Spell them alike if that is meant. Its {kind}s are: {listed(header)}."
            )
    return found


def check_cells(source: str, cells: int) -> None:
    if cells > MAX_CELLS:
        raise DataError(
            f"{source} has more than {MAX_CELLS:,} cells to read, which is the limit. "
            "Split it, or pass arrays to Trials."
        )
