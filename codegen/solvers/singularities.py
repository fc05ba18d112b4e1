"""Finds the places where a tiny value of the state could matter. tolerance.pxi watches them."""

from __future__ import annotations

from typing import Any

import sympy as sp

from ...dsl.expressions import nodes
from ...dsl.symbols import Frozen
from ..ir.arrays import Ref, Role
from ..ir.functions import Absolute, Choose, Given, Larger, Power, Rectified, Smaller, Times
from ..ir.stable_functions import Hill, SignedPower, Whole
from ..ir.system import System
from .landmarks import add_argument

MAGNIFIED = "MAGNIFIED"


def add_magnified(system: System) -> None:
    """Add a vector of the resets' values, and of what goes to 0 with the state under a log, a quotient or a root."""
    vanishing = {*system.states, *(delay.past for delay in system.delays)}

    def vanishes(node: Any) -> bool:
        if isinstance(node, Ref):
            return node.array in vanishing
        if isinstance(node, sp.Add):
            return all(map(vanishes, node.args))
        if isinstance(node, sp.Mul | Times | Choose | Larger | Smaller):
            return any(map(vanishes, node.args))
        keeping_zero = sp.Pow | Power | Hill | SignedPower | Absolute | Rectified | Frozen | Given | Whole | sp.tanh
        return isinstance(node, keeping_zero) and vanishes(node.args[0])

    def is_singular(node: Any) -> bool:
        if isinstance(node, sp.Pow | Power | Hill | SignedPower):
            return not (node.args[-1].is_number and node.args[-1] >= 1) and vanishes(node.args[0])
        return isinstance(node, sp.log) and vanishes(node.args[0])

    needed = system.needed([*system.running, *filter(None, [system.error]), *system.sums.values()])
    for name in needed:
        if all(vanishes(term.expr) for term in system.definitions[name]):
            vanishing.add(name)
    terms = system.program(needed).terms
    found = {node.args[0]: term for term in terms for node in nodes(term.expr) if is_singular(node)}
    resets = (name for event in system.events.values() for name in event.resets.values())
    found |= {term.result: term for term in system.program(resets).terms[::-1]}
    parts = [add_argument(system, argument, term) for argument, term in found.items()]
    system.concatenate(MAGNIFIED, "magnified", Role.VALUE, filter(None, parts))
