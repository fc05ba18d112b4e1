"""The order of elimination and the pattern of the LU factors, as the tables that sparse_lu.pxi reads."""

from __future__ import annotations

import heapq
from dataclasses import dataclass

import numpy as np

from ...dsl.exceptions import DeclarationError

MOST_ENTRIES = 5_000_000


@dataclass(frozen=True)
class Factors:
    """The unknowns are numbered so that those which a solve needs come first. The others are eliminated before them.

    Tables:
        order: Each unknown's node in the Jacobian's graph.
        starts, columns, diagonals: The factors by rows, without L's entries in the columns that a solve does not need.
        early_starts, early_columns: The columns of those entries.
        partial_starts, partial_columns, partials: The Jacobian's edges by rows.
    """

    tables: dict[str, np.ndarray]
    solved_for: int
    products: int  # in one factorisation
    cost: float  # a rough figure for an implicit step, in explicit steps


def require_room(entries: int) -> None:
    if entries > MOST_ENTRIES:
        raise DeclarationError(
            f"Implicit steps factor the Jacobian, and this network's factors would have over {MOST_ENTRIES:,} entries. "
            "Use solver='adaptive', or 'exponential-euler' if the stiffness comes from its leaks."
        )


def factors(states: int, nodes: int, rows: np.ndarray, columns: np.ndarray, places: np.ndarray) -> Factors:
    """Plan the factorisation of a graph whose first `states` nodes are the state's units."""
    graph = _Graph(nodes, rows, columns)
    graph.eliminate(range(states, nodes), thrifty=True)
    early = len(graph.order)
    graph.eliminate(sorted(set(range(nodes)) - set(graph.order)), thrifty=False)
    order, solved_for = np.roll(graph.order, -early), nodes - early
    number = np.argsort(order)
    at_rows, at_columns = (number[np.concatenate(parts)] for parts in (graph.rows, graph.columns))
    turn = (np.arange(nodes) + early) % nodes  # when each unknown is eliminated
    lower = turn[at_columns] < turn[at_rows]

    def by_rows(rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        ranks = np.lexsort((turn[columns], rows))
        return np.searchsorted(rows[ranks], np.arange(nodes + 1)), columns[ranks], ranks

    dropped = lower & (at_columns >= solved_for)
    starts, kept, _ = by_rows(at_rows[~dropped], at_columns[~dropped])
    early_starts, early_columns, _ = by_rows(at_rows[dropped], at_columns[dropped])
    partial_starts, partial_columns, ranks = by_rows(number[rows], number[columns])
    diagonals = np.flatnonzero(kept == np.repeat(np.arange(nodes), np.diff(starts)))
    tables = {"order": order, "starts": starts, "columns": kept, "diagonals": diagonals}
    tables |= {"early_starts": early_starts, "early_columns": early_columns}
    tables |= {"partial_starts": partial_starts, "partial_columns": partial_columns, "partials": places[ranks]}
    products = int((starts[1:] - diagonals)[at_columns[lower]].sum())
    cost = 2 + (products + 12 * starts[solved_for]) / (7 * (len(rows) + 4 * states))
    return Factors({f"lu_{name}": table.astype(np.int32) for name, table in tables.items()}, solved_for, products, cost)


class _Graph:
    """Gaussian elimination on a pattern, by Markowitz's rule: the next pivot is the one that can fill the least.

    Of equal ones it is that which waits for the shortest chain of others, so that the CPU can overlap their rows.
    """

    def __init__(self, nodes: int, rows: np.ndarray, columns: np.ndarray) -> None:
        self._in_row: list[set[int]] = [set() for _ in range(nodes)]
        self._in_column: list[set[int]] = [set() for _ in range(nodes)]
        for row, column in zip(rows.tolist(), columns.tolist(), strict=True):
            if row != column:
                self._in_row[row].add(column)
                self._in_column[column].add(row)
        self._entries = sum(map(len, self._in_row))
        self._depths = [0] * nodes
        self.order: list[int] = []
        self.rows, self.columns = [np.arange(nodes)], [np.arange(nodes)]  # of the factors' entries, in parts

    def eliminate(self, candidates: range | list[int], thrifty: bool) -> None:
        """Eliminate these nodes, or if `thrifty` only those that leave the graph about as sparse as it was."""
        left, rows, columns = set(candidates), [], []
        heap = sorted(map(self._rank, left))
        while heap:
            fill, depth, pivot = rank = heapq.heappop(heap)
            if pivot not in left or rank != self._rank(pivot):
                continue
            right, below = self._in_row[pivot], self._in_column[pivot]
            if thrifty and fill > 2 * (len(right) + len(below)):
                continue
            # Past this, the rest would fill up anyway.
            if not thrifty and len(left) > 50 and fill > min(len(left) / 1.5, len(left) / 4 + 50) ** 2:
                self._fill_up(sorted(left))
                break
            left.remove(pivot)
            self.order.append(pivot)
            rows += [pivot] * len(right) + list(below)
            columns += list(right) + [pivot] * len(below)
            self._entries += _merge(self._in_row, below, right, pivot)
            _merge(self._in_column, right, below, pivot)
            require_room(self._entries // (3 if thrifty else 1))
            for node in (right | below) & left:
                self._depths[node] = max(self._depths[node], depth + 1)
                heapq.heappush(heap, self._rank(node))
        self.rows.append(np.array(rows, int))
        self.columns.append(np.array(columns, int))
        self._entries -= len(rows)

    def _rank(self, node: int) -> tuple[int, int, int]:
        return len(self._in_row[node]) * len(self._in_column[node]), self._depths[node], node

    def _fill_up(self, nodes: list[int]) -> None:
        require_room(self._entries - sum(len(self._in_row[node]) for node in nodes) + len(nodes) ** 2)
        rows, columns = np.array(nodes)[np.array(np.nonzero(~np.eye(len(nodes), dtype=bool)))]
        self.rows.append(rows)
        self.columns.append(columns)
        self.order += nodes


def _merge(lines: list[set[int]], changed: set[int], added: set[int], pivot: int) -> int:
    """Put `added` in place of the pivot in these lines, and return how many entries that makes."""
    made = 0
    for node in changed:
        line = lines[node]
        line.remove(pivot)
        made -= len(line)
        line |= added
        line.discard(node)
        made += len(line)
    return made
