"""Collects the arguments that tell where the forcing has a kink or a pulse. landmarks.pxi ends steps there.

Forcing is whatever is known for a whole step in advance: a function of the time, of interpolated inputs, and of any
state variable that moves at a constant speed.
"""

from __future__ import annotations

import enum
from typing import Any

import sympy as sp

from ...dsl.expressions import nodes
from ...dsl.symbols import Frozen
from ..ir.arrays import Ref, Role, refs
from ..ir.functions import Absolute, Choose, Floor, Formula, Given, Larger, Power, Rectified, Sign, Smaller, Times
from ..ir.program import Term
from ..ir.system import ELAPSED, TIME, Landmarks, System

_PERIODIC = (sp.sin, sp.cos, sp.tan)


class _Kind(enum.IntEnum):
    """What a step may not pass, apart from a turning point of the argument."""

    KINK = 0  # its 0
    SIGNED = 1  # the same, where the function is smooth
    LEVELLED = 2  # the levels over which an exponential or a sigmoid does its work
    PERIODIC = 3  # each quarter of a period


def find_landmarks(system: System) -> Landmarks:
    """Define an array for each argument. The modes of the switches must be held already."""
    pasts = [delay.past for delay in system.delays]
    varying = system.dependents([TIME, ELAPSED, *system.states, *pasts])
    steady = {system.activations[name]: d for name, d in system.velocities.items() if d not in varying}
    clocks = [state for state, d in steady.items() if any(term.expr != 0 for term in system.definitions[d])]
    held = {switch.held for switch in system.switches}
    timed, unknown = {TIME, ELAPSED, *clocks}, {*system.states, *pasts} - steady.keys()
    for name, terms in system.definitions.items():
        if held.isdisjoint(read := {ref.array for term in terms for ref in term.reads}):
            timed |= {name} if read & timed else set()
            unknown |= {name} if read & unknown else set()

    found: dict[tuple[_Kind, sp.Expr], Term] = {}
    sharpened: set[str] = set()  # the arrays that a nonlinear function reads, which may make a pulse of a sinusoid

    def is_timed(expr: sp.Basic) -> bool:
        return any(ref.array in timed for ref in refs(expr))

    def is_forcing(expr: sp.Basic) -> bool:
        return is_timed(expr) and not any(ref.array in unknown for ref in refs(expr))

    def visit(node: Any, term: Term, sharp: bool) -> None:
        if isinstance(node, Ref):
            sharpened.update([node.array] * sharp)
        elif isinstance(node, Formula):
            visit(node.written(), term, sharp)
        elif is_timed(node):
            linear = isinstance(node, sp.Add | sp.Mul | Times | Choose | Given | Frozen) or not isinstance(
                node, sp.Expr
            )
            for arg in node.args:
                visit(arg, term, sharp or not linear)
            for kind, argument in _arguments(node, linear, [*filter(is_forcing, node.args)]):
                if is_forcing(argument) and (sharp or kind is not _Kind.PERIODIC):
                    found.setdefault((kind, argument), term)

    for name in reversed(system.needed(system.continuous)):
        for term in system.definitions[name]:
            visit(term.expr, term, name in sharpened)
    arrays: dict[_Kind, list[str]] = {kind: [] for kind in _Kind}
    for (kind, argument), term in found.items():
        letters = {letter for ref in refs(argument) for letter in ref.letters}
        loops = {index: axis for index, axis in term.loops.items() if index in letters}
        if (array := system.add(*system.numbered("argument"), Role.VALUE, loops.values())).size:
            system.definitions[array.name] = [Term(Ref(array.name, loops), argument, loops)]
            arrays[kind].append(array.name)
    read = system.sources(name for own in arrays.values() for name in own)
    return Landmarks(tuple(map(tuple, arrays.values())), tuple(clock for clock in clocks if clock in read))


def _arguments(node: Any, linear: bool, forcing: list[sp.Expr]) -> list[tuple[_Kind, sp.Expr]]:
    """The arguments to watch for one node. `forcing` holds those of its own arguments that are forcing."""
    if isinstance(node, sp.Add | sp.Mul) and forcing[1:]:  # one part may rise as another falls
        whole = node.func(*forcing)
        return [] if any(isinstance(part, _PERIODIC) for part in nodes(whole)) else [(_Kind.SIGNED, whole)]
    if linear or isinstance(node, Sign | Floor):
        return []
    if isinstance(node, Absolute | Rectified | Larger | Smaller):
        return [(_Kind.KINK, node.args[0] - sp.Add(*node.args[1:]))]
    if isinstance(node, sp.Pow | Power):
        base, exponent = node.args
        return [(_Kind.SIGNED, base), *[(_Kind.LEVELLED, exponent * sp.log(base))] * (exponent in forcing)]
    kind = _Kind.PERIODIC if isinstance(node, _PERIODIC) else _Kind.SIGNED if node.func is sp.log else _Kind.LEVELLED
    return [(kind, argument) for argument in forcing]
