"""Outputs: named expressions that a run records."""

from __future__ import annotations

from dataclasses import dataclass

import sympy as sp


@dataclass(frozen=True, eq=False)
class Output:
    name: str
    expr: sp.Expr
