"""Copies libSBML's tree of a formula into plain data. No formula is ever parsed from text."""

from __future__ import annotations

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, NamedTuple

import libsbml

from . import limits
from .places import Place

_KINDS = {
    getattr(libsbml, name): re.sub(r"AST_((FUNCTION|LOGICAL|RELATIONAL|CONSTANT|NAME)_)?", "", name).lower()
    for name in dir(libsbml)
    if name.startswith("AST_") and not name.startswith("AST_TYPECODE")
}
_ASSOCIATIVE = ("plus", "times", "and", "or")


class Tree(NamedTuple):
    kind: str  # "number", "name", "function" for a call, or an operator such as "plus"
    args: tuple[Tree, ...] = ()
    value: Any = None  # the number, or the id


class Formula(NamedTuple):
    tree: Tree
    place: Place

    def names(self) -> Iterator[str]:
        """The ids whose values it reads."""
        waiting = [self.tree]
        while waiting:
            tree = waiting.pop()
            waiting += () if tree.kind == "rate_of" else tree.args
            if tree.kind == "name":
                yield tree.value


def formula(holder: Any, place: Place) -> Formula | None:
    """The formula of a libSBML element. From level 3 version 2 on, it may have none."""
    if holder is None or not holder.isSetMath():
        return None
    place = place.at(holder)
    return Formula(_tree(holder.getMath(), place, 0), place)


def _tree(node: Any, place: Place, depth: int) -> Tree:
    kind = _KINDS[node.getType()]
    if depth > limits.FORMULA_DEPTH:
        raise place.error(f"The formula is nested over {limits.FORMULA_DEPTH} deep. Split it with assignment rules.")
    if kind == "real_e":  # libSBML's product with a power of ten is off by a rounding error
        return Tree("number", value=float(f"{Decimal(repr(node.getMantissa())):f}e{node.getExponent()}"))
    if kind in ("integer", "real", "rational", "avogadro"):
        return Tree("number", value=float(node.getValue()))
    if kind == "delay":
        raise place.error("It uses delay(), which is not supported. Write that equation by hand, with dm.delay.")
    if kind == "minus" and node.getNumChildren() == 2:
        kind = "plus"
    args = tuple(
        Tree("minus", (_tree(child, place, depth + 1),)) if negated else _tree(child, place, depth + 1)
        for child, negated in _operands(node, kind)
    )
    return Tree(kind, args, node.getName() if kind in ("name", "function") else None)


def _operands(root: Any, kind: str) -> Iterator[tuple[Any, bool]]:
    """Yield each operand and whether it is subtracted. Programs write long sums and choices as chains of short ones."""
    waiting = [(root, False, True)]
    while waiting:
        node, negated, joins = waiting.pop()
        own, count = _KINDS[node.getType()], node.getNumChildren()
        subtracts = kind == "plus" and own == "minus" and count == 2
        if not joins or not (own == kind or subtracts):
            yield node, negated
            continue
        for n in reversed(range(count)):
            otherwise = kind == "piecewise" and n == count - 1 and n % 2 == 0
            waiting.append((node.getChild(n), negated != (subtracts and n == 1), kind in _ASSOCIATIVE or otherwise))
