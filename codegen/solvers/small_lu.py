"""Lists the operations of a small sparse factorisation, so that a kernel can have them as straight code.

That takes a third of the time of loops over tables. `f` holds the factors, and `z0`, `z1` and so on are local values.
"""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from .sparse_lu import Factors

_MOST_PRODUCTS, _LONGEST_LINE = 4000, 80  # beyond these, the build would take too long


class Line(NamedTuple):
    """result = (first − Σ products) · factor, or the reciprocal of that difference."""

    result: str
    first: str
    products: list[tuple[str, str]]
    factor: str | None = None
    inverts: bool = False


class Row(NamedTuple):
    number: int
    unit: int | None  # None for an entry of an array between the state and the velocities
    partials: dict[int, list[int]]  # by column
    lines: list[Line]


class WrittenLU(NamedTuple):
    rows: list[Row]
    solve: list[Line]
    transposed: list[Line]


def written_out(plan: Factors, states: int) -> WrittenLU | None:
    if plan.products > _MOST_PRODUCTS or plan.solved_for > 3 * _LONGEST_LINE:
        return None
    tables = {name.removeprefix("lu_"): table.tolist() for name, table in plan.tables.items()}
    count = len(tables["order"])
    rows = [_row(tables, (place + plan.solved_for) % count, states) for place in range(count)]
    found = WrittenLU(rows, *(_substitution(tables, plan.solved_for, states, way) for way in (False, True)))
    lines = [
        *(line.products for row in rows for line in row.lines),
        *(line.products for line in found.solve + found.transposed),
    ]
    longest = max(*map(len, lines), *(len(places) for row in rows for places in row.partials.values()))
    return found if longest <= _LONGEST_LINE else None


def _row(tables: dict[str, list[int]], i: int, states: int) -> Row:
    def entries(kind: str, row: int) -> list[tuple[int, int]]:
        return [(n, tables[f"{kind}columns"][n]) for n in range(*tables[f"{kind}starts"][row : row + 2])]

    diagonals, partials, lines = tables["diagonals"], dict[int, list[int]]({i: []}), []
    products: dict[int, list[tuple[str, str]]] = defaultdict(list)
    for n, column in entries("partial_", i):
        partials.setdefault(column, []).append(tables["partials"][n])
    for place, column in [*((-1, column) for _, column in entries("early_", i)), *entries("", i)]:
        first, stored = f"z{column}" if column in partials else "wide(0)", [f"f[{place}]"] * (place >= 0)
        if place >= diagonals[i]:
            lines.append(Line(stored[0], first, products[column], inverts=column == i))
            continue
        lines.append(Line(" = ".join([*stored, f"z{column}"]), first, products[column], f"f[{diagonals[column]}]"))
        for n, other in entries("", column):
            products[other] += [(f"z{column}", f"f[{n}]")] * (n > diagonals[column])
    return Row(i, unit if (unit := tables["order"][i]) < states else None, partials, lines)


def _substitution(tables: dict[str, list[int]], count: int, states: int, transposed: bool) -> list[Line]:
    below: list[list[tuple[str, str]]] = [[] for _ in range(count)]
    above: list[list[tuple[str, str]]] = [[] for _ in range(count)]
    for row in range(count):
        for n in range(*tables["starts"][row : row + 2]):
            i, j = (row, tables["columns"][n])[:: -1 if transposed else 1]
            if i != j:
                (below if j < i else above)[i].append((f"f[{n}]", f"z{j}"))
    given = [f"x[{unit}]" if unit < states else None for unit in tables["order"][:count]]
    pivots = [f"f[{n}]" for n in tables["diagonals"]]
    down = [Line(f"z{i}", given[i] or "wide(0)", below[i], pivots[i] if transposed else None) for i in range(count)]
    results = [f"{x} = z{i}" if x else f"z{i}" for i, x in enumerate(given)]
    up = [Line(results[i], f"z{i}", above[i][::-1], None if transposed else pivots[i]) for i in range(count)]
    return down + up[::-1]
