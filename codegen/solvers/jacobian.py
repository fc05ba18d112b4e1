"""The Jacobian of the dynamics, as the program that computes its partials and a graph that says where each belongs.

The nodes are the state's units, followed by the entries of the arrays between the state and the velocities. Each
partial of each term is an edge. Keeping those inner nodes keeps the graph as sparse as the equations: a dm.sum that
every unit reads adds one node, where ∂D/∂A itself would be full.
"""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass

import numpy as np

from ..autodiff.chain_rule import active_arrays
from ..autodiff.partials import partials
from ..ir.arrays import Lookup, Ref, Role
from ..ir.program import Program, Term
from ..ir.system import System
from .sparse_lu import require_room


@dataclass(frozen=True)
class Jacobian:
    program: Program
    nodes: int
    # For each edge. A unit's row holds the partials of its velocity.
    rows: np.ndarray
    columns: np.ndarray
    places: np.ndarray  # in the program's results, taken one after another


def jacobian(system: System, dynamics: Program) -> Jacobian:
    active, reached, pairs = active_arrays(system, dynamics, system.states), set(system.velocities.values()), []
    for term in reversed(dynamics.terms):
        if term.result.array in reached and _count(term):
            own = partials(system, term, active)
            pairs += [(term, ref, own[ref]) for ref in reversed(own)]
            reached.update(ref.array for ref in own)
    pairs.reverse()
    require_room(sum(_count(term) for term, _, _ in pairs) // 3)

    names = list(dict.fromkeys([*system.states, *(ref.array for _, ref, _ in pairs)]))
    *starts, nodes = itertools.accumulate((system.arrays[name].size for name in names), initial=0)
    first = dict(zip(names, starts, strict=True))
    first |= {d: first[system.activations[name]] for name, d in system.velocities.items()}
    terms, edges, place = [], [np.zeros((3, 0), int)], 0
    for term, ref, slope in pairs:
        array = system.add(f"{term.result.array}_by_{ref.array}", "partial", Role.PARTIAL, term.loops.values())
        terms.append(Term(Ref(array.name, term.loops), slope, term.loops, origin=term, by=(ref,)))
        exists = np.ones(array.size, bool)
        for weights in (read for read in term.reads if read.array in system.dense_masks):
            exists &= system.dense_masks[weights.array].ravel()[_positions(system, term, weights)]
        ends = [first[end.array] + _positions(system, term, end) for end in (term.result, ref)]
        edges.append(np.array([*ends, place + np.arange(array.size)])[:, exists])
        place += array.size
    return Jacobian(Program(tuple(terms)), nodes, *np.concatenate(edges, axis=1))


def _count(term: Term) -> int:
    return math.prod(axis.size for axis in term.loops.values())


def _positions(system: System, term: Term, ref: Ref) -> np.ndarray:
    """The entry's position in its array, for each pass through the term's loops."""
    loops = dict(zip(term.loops, np.indices([axis.size for axis in term.loops.values()]), strict=True))
    tables = {name: table for entries in system.entries.values() for name, table in entries.tables.items()}
    position = np.zeros(_count(term), int)
    for index, size in zip(ref.indices, system.arrays[ref.array].shape, strict=True):
        along = tables[index.table] if isinstance(index, Lookup) else loops.get(str(index), index)
        position = position * size + np.ravel(along)
    return position
