"""Recognises the terms that run as register-tiled products, in products.h, outer.h and sparse.h."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ..ir.arrays import Array, Axis, Index, Lookup, Ref, Role, Side
from ..ir.program import Term
from ..ir.system import Entries, System
from ..lowering.translation import FEW_WEIGHTS


@dataclass(frozen=True)
class Product:
    """A term `result += weights · vector`, or `result += by_row ⊗ by_column` if the result is the weights' adjoint."""

    weights: Array
    entries: Entries | None  # None unless the weights are stored as a list
    by_row: Ref  # the vector along the weights' first axis
    by_column: Ref
    kind: str  # "rows": the result is `by_row`; "columns": it is `by_column`; "outer"
    delayed: bool = False  # `by_column` is a delayed array, and the columns are positions in the window of delays
    of_tangent: bool = False  # the matrix is the weights' tangent

    @property
    def matrix(self) -> str:
        """A name for the matrix. Weights that several connections share give another matrix for each delay."""
        return f"{self.by_column.array}_" * self.delayed + self.weights.name

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.entries or self.weights).shape


def as_product(system: System, term: Term) -> Product | None:
    if not term.is_contraction or len(term.expr.args) != 2:
        return None
    if any(ref.array in system.recalled for ref in (term.result, *term.reads)):
        return None if term.result.side is Side.TANGENT else _delayed_product(system, term)
    factors = {ref.indices: ref for ref in (term.result, *term.expr.args)}
    matrix = next((ref for indices, ref in factors.items() if set(indices) == set(term.loops)), None)
    if matrix is None:
        return None
    weights = system.arrays[matrix.array]
    entries = system.entries.get(weights.mask or "")
    axes: list[Index] = [Lookup(table, "c") for table in entries.tables] if entries else list(matrix.indices)
    vectors = [factors[index,] for index in axes if (index,) in factors]
    if weights.role is not Role.PARAMETER or weights.by or len(axes) != 2 or len(vectors) != 2:
        return None
    if any(system.arrays[ref.array].role is Role.PARAMETER for ref in vectors):
        return None
    kind = {matrix: "outer", vectors[0]: "rows", vectors[1]: "columns"}[term.result]
    product = Product(weights, entries, vectors[0], vectors[1], kind, of_tangent=matrix.side is Side.TANGENT)
    return product if math.prod(product.shape) > FEW_WEIGHTS else None


def _delayed_product(system: System, term: Term) -> Product | None:
    """With a lag on each connection, the weights act as a sparse matrix on the window of all delayed values."""
    factors = (term.result, *term.expr.args)
    past = next(ref for ref in factors if ref.array in system.recalled)
    if set(past.indices) != set(term.loops):  # it has no value for each connection
        return None
    matrix = next((ref for ref in factors if ref is not past and ref.indices == past.indices), None)
    vector = next((ref for ref in factors if ref.indices != past.indices), None)
    if matrix is None or vector is None or len(vector.indices) != 1 or not vector.letters:
        return None
    weights, targets = system.arrays[matrix.array], system.arrays[vector.array]
    if weights.role is not Role.PARAMETER or weights.by or weights.size <= FEW_WEIGHTS:
        return None
    if targets.role is Role.PARAMETER or vector.array in system.recalled:
        return None
    (index,) = vector.indices
    if isinstance(index, Lookup):
        rows = system.entries[weights.mask or ""].tables[index.table]
    else:
        rows = np.indices(weights.shape)[matrix.indices.index(index)].ravel()
    first = system.recalled[past.array]
    tables = {"rows": rows, "columns": system.tables["recalled_positions"][first : first + weights.size]}
    entries = Entries(Axis("c", weights.size), (targets.size, int(system.tables["tap_starts"][-1])), tables, True)
    kind = {matrix: "outer", vector: "rows", past: "columns"}[term.result]
    return Product(weights, entries, vector, past, kind, delayed=True)
