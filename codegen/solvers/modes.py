"""Makes the dynamics smooth within a step, so that a solver with error control can locate its switches.

Each comparison, sign and floor that depends on the state or on time gets a margin, which is its switching function. The
expression then reads a mode instead of the margin's sign or floor. The solver holds the modes constant during a step.
Where the solver supplies NaN, the mode is computed from the margin.
"""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

import sympy as sp

from ..autodiff.finiteness import may_overflow
from ..ir.arrays import Ref, Role, refs
from ..ir.functions import Absolute, Choose, Floor, Sign
from ..ir.program import Term
from ..ir.spelling import spelled
from ..ir.system import ELAPSED, TIME, HeldSwitch, System

_COMPARISONS = (sp.Lt, sp.Le, sp.Gt, sp.Ge)


def hold_modes(system: System) -> None:
    moving = system.dependents({TIME, ELAPSED, *system.states})
    stepping = system.continuous
    # A scheduled event may ask for equality, which holds for an instant as its margin passes 0.
    scheduled = system.sources(event.holds for event in system.events.values() if event.order or event.fault)
    equalities: set[str] = set()
    definitions: dict[str, list[Term]] = {}
    modes: dict[tuple[Any, ...], Ref] = {}
    margins: dict[Ref, str] = {}  # by mode

    def mode(function: Any, margin: sp.Expr, term: Term) -> sp.Expr:
        if function is Sign and margin.could_extract_minus_sign():  # x < 1 and x >= 1 are one switch
            return -mode(Sign, -margin, term)
        letters = {letter for ref in refs(margin) for letter in ref.letters}
        loops = {index: axis for index, axis in term.loops.items() if index in letters}
        mask = term.mask if len(loops) == len(term.loops) else None
        if (function, margin, mask) not in modes:
            name = spelled(system, margin, "margin", term.result)
            roles = {"margin": Role.VALUE, "held": Role.SUPPLIED, "mode": Role.VALUE}
            arrays = (
                system.add_unnamed(name.replace("margin", kind, 1), role, loops.values(), mask=mask and mask.array)
                for kind, role in roles.items()
            )
            value, held, used = (Ref(array.name, loops) for array in arrays)
            definitions[value.array] = [Term(value, margin, loops, mask)]
            definitions[used.array] = [Term(used, Choose(_is_number(held), held, function(value)), loops, mask)]
            system.switches.append(HeldSwitch(value.array, held.array, function is Floor))
            moving.add(used.array)
            modes[function, margin, mask], margins[used] = used, value.array
        return modes[function, margin, mask]

    def smooth(term: Term) -> Term:
        @functools.cache
        def held(node: Any) -> Any:
            args = tuple(map(held, node.args))
            equality = isinstance(node, sp.Eq | sp.Ne) and term.result.array in scheduled
            switches = equality or isinstance(node, (*_COMPARISONS, Sign, Floor))
            if switches and any(ref.array in moving for ref in refs(node)):
                if isinstance(node, sp.Rel):
                    sign = mode(Sign, args[0] - args[1], term)
                    equalities.update(margins[ref] for ref in refs(sign) if equality)
                    return node.func(sign, 0)
                return mode(type(node), args[0], term)
            if args == node.args:
                return node
            if isinstance(node, Choose) and may_overflow(system, sp.Tuple(*args[1:])):
                # A branch may be undefined past its switch, as a square root is below 0. Then use the unheld condition.
                return Choose(_is_number(Choose(*args)), Choose(*args), Choose(node.args[0], *args[1:]))
            return node.func(*args)

        return term if held(term.expr) is term.expr else Term(term.result, held(term.expr), term.loops, term.mask)

    for name, terms in system.definitions.items():
        definitions[name] = list(map(smooth, terms)) if name in stepping and name in moving else terms
    system.definitions = definitions
    switches = (dataclasses.replace(switch, equality=switch.margin in equalities) for switch in system.switches)
    system.switches = sorted(switches, key=lambda switch: switch.floors)


def _is_number(value: sp.Expr) -> sp.Basic:
    return Absolute(value) >= 0
