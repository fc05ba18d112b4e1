"""Chooses how each masked connection is stored: as a dense matrix with zeros, or as a list of its entries."""

from __future__ import annotations

import math

import numpy as np
import sympy as sp

from ...dsl.expressions import nodes
from ..autodiff.finiteness import may_overflow
from ..ir.arrays import Lookup, Ref, Role
from ..ir.program import Term
from ..ir.system import System

# A mask is stored as a list if its density is below SPARSE_DENSITY and the matrix has at least SPARSE_WEIGHTS entries.
SPARSE_DENSITY, SPARSE_WEIGHTS = 0.25, 1024


def choose_storage(system: System) -> None:
    """Remove the masks from all terms. A term over a list loops over it, and looks up the units at each end."""
    every = system.entries
    system.entries = {mask: entries for mask, entries in every.items() if _needs_list(system, mask)}
    for array in system.arrays.values():
        if array.mask in system.entries:
            array.axes = (system.entries[array.mask].axis,)
        elif array.mask:
            system.dense_masks[array.name] = np.zeros(every[array.mask].shape, bool)
            system.dense_masks[array.name][tuple(every[array.mask].tables.values())] = every[array.mask].axis.size > 0
            array.mask = None
    for terms in system.definitions.values():
        terms[:] = [_unmasked(system, term) if term.mask else term for term in terms]


def _needs_list(system: System, mask: str) -> bool:
    entries = system.entries[mask]
    whole = math.prod(entries.shape)
    if entries.sparse or (whole >= SPARSE_WEIGHTS and entries.axis.size < SPARSE_DENSITY * whole):
        return True
    stored = {name for name, array in system.arrays.items() if array.mask == mask}
    terms = (term for terms in system.definitions.values() for term in terms if term.mask and term.mask.array == mask)
    only_parameters = all(system.arrays[name].role is Role.PARAMETER for name in stored)
    return not (only_parameters and all(_vanishes(system, term, stored) for term in terms))


def _vanishes(system: System, term: Term, zeroed: set[str]) -> bool:
    """Whether the term is certain to be 0 wherever the `zeroed` arrays are 0."""
    divides = any(node.is_Pow and node.exp.is_negative for node in nodes(term.expr))
    zeros = {ref: sp.S.Zero for ref in term.reads if ref.array in zeroed}
    return not divides and not may_overflow(system, term.expr) and term.expr.xreplace(zeros) == 0


def _unmasked(system: System, term: Term) -> Term:
    assert term.mask is not None
    if (entries := system.entries.get(term.mask.array)) is None:
        return Term(term.result, term.expr, term.loops)
    lookups = {index: Lookup(table, "c") for index, table in zip(term.mask.indices, entries.tables, strict=True)}

    def listed(ref: Ref) -> Ref:
        return Ref(ref.array, "c") if system.arrays[ref.array].mask else ref.renamed(lookups)

    return Term(listed(term.result), term.expr.xreplace({ref: listed(ref) for ref in term.reads}), {"c": entries.axis})
