"""Collects the arguments that tell where the forcing has a kink or a pulse. landmarks.pxi ends steps there.

Forcing is whatever is known for a whole step in advance: a function of the time, of interpolated inputs, of any state
variable that moves at a constant speed between switches, and of the delayed values of those.
"""

from __future__ import annotations

import enum
from collections.abc import Iterable
from typing import Any

import sympy as sp

from ...dsl.expressions import nodes
from ...dsl.symbols import Frozen
from ..ir.arrays import Ref, Role, refs
from ..ir.functions import Absolute, Choose, Floor, Formula, Given, Larger, Power, Rectified, Sign, Smaller, Times
from ..ir.program import Term
from ..ir.spelling import spelled
from ..ir.system import ELAPSED, TIME, Landmarks, System

_PERIODIC = (sp.sin, sp.cos, sp.tan)
_COMPARISONS = (sp.Lt, sp.Le, sp.Gt, sp.Ge)


class _Kind(enum.IntEnum):
    """What a step may not pass, apart from a turning point of the argument."""

    KINK = 0  # its 0
    SIGNED = 1  # the same, where the function is smooth
    LEVELLED = 2  # the levels over which an exponential or a sigmoid does its work
    PERIODIC = 3  # each quarter of a period


def find_landmarks(system: System) -> Landmarks:
    """Define an array for each argument. The modes of the switches must be held already."""
    pasts = {delay.present: delay.past for delay in system.delays}
    clocks = _moving(system)[0]
    timed, unknown = _following(system, [TIME, ELAPSED, *clocks]), unforeseen(system)
    delayed = system.dependents(pasts.values())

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
            # A comparison of delayed values has no mode. The formula is continuous there, or it would be refused.
            if isinstance(node, _COMPARISONS) and is_forcing(node) and any(ref.array in delayed for ref in refs(node)):
                found.setdefault((_Kind.KINK, node.lhs - node.rhs), term)

    for name in reversed(system.needed(system.continuous)):
        for term in system.definitions[name]:
            visit(term.expr, term, name in sharpened or pasts.get(name) in sharpened)
    arrays: dict[_Kind, list[str]] = {kind: [] for kind in _Kind}
    for (kind, argument), term in found.items():
        arrays[kind] += filter(None, [add_argument(system, argument, term)])
    read = system.sources(name for own in arrays.values() for name in own)
    return Landmarks(tuple(map(tuple, arrays.values())), tuple(clock for clock in clocks if clock in read))


def unforeseen(system: System) -> set[str]:
    """The arrays that change within a step in a way that is not known in advance."""
    return _following(system, _moving(system)[1])


def _moving(system: System) -> tuple[list[str], list[str]]:
    """The state variables that move at a constant speed between switches, and the others that move."""
    velocities = {system.activations[name]: d for name, d in system.velocities.items()}
    moving = [state for state, d in velocities.items() if any(term.expr != 0 for term in system.definitions[d])]
    varying = _following(system, [TIME, ELAPSED, *moving])
    return [x for x in moving if velocities[x] not in varying], [x for x in moving if velocities[x] in varying]


def add_argument(system: System, argument: sp.Expr, term: Term) -> str | None:
    """Define an array for a part of the term's formula, and return its name unless it is empty."""
    letters = {letter for ref in refs(argument) for letter in ref.letters}
    loops = {index: axis for index, axis in term.loops.items() if index in letters}
    name = spelled(system, argument, "landmark", term.result)
    if not (array := system.add_unnamed(name, Role.VALUE, loops.values())).size:
        return None
    system.definitions[array.name] = [Term(Ref(array.name, loops), argument, loops)]
    return array.name


def _following(system: System, sources: Iterable[str]) -> set[str]:
    """These arrays and all that change with them within a step: through delays, but not through a held mode."""
    found, held = set(sources), {switch.held for switch in system.switches}
    for name, terms in system.definitions.items():
        read = {ref.array for term in terms for ref in term.reads}
        if read & found and held.isdisjoint(read):
            found |= {name, *(delay.past for delay in system.delays if delay.present == name)}
    return found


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
