"""Derivatives that the network itself uses as values. They become definitions, which can be differentiated again."""

from __future__ import annotations

import dataclasses

import sympy as sp

from ...dsl.symbols import Frozen
from ..autodiff.chain_rule import active_arrays, adjoint, tangent
from ..ir.arrays import Ref, Role, Side
from ..ir.functions import Thawing
from ..ir.program import Program, Term
from ..ir.system import System
from .builder import Builder


def gradient(builder: Builder, scalar: Ref, activation: Ref) -> Ref:
    """Lower dm.grad to the adjoint program of the scalar, with an array for each adjoint."""
    system = builder.system
    path = system.program(system.needed([scalar.array], known=system.sources([activation.array])))
    backward = adjoint(_scratch(system), path, active_arrays(system, path, [activation.array]), [scalar])
    terms: dict[str, list[Term]] = {scalar.array: [Term(scalar.on(Side.ADJOINT), sp.S.One, {})]}
    for term in backward.terms:
        terms.setdefault(term.result.array, []).append(term)

    names: dict[str, str] = {}
    numbers: dict[Ref, sp.Expr] = {}  # constant adjoints, such as the seed of 1, which are substituted directly

    def as_value(ref: Ref) -> Ref:
        return Ref(names[ref.array], ref.indices)

    later_first = dict.fromkeys(term.result.array for term in reversed(path.terms))
    for name in [*(name for name in later_first if name in terms), activation.array]:
        array = system.arrays[name]
        label = f"∂{system.arrays[scalar.array].label}/∂{array.label}"
        settings = {"mask": array.mask, "derivative": (scalar.array, name)}
        names[name] = system.add(f"grad_{scalar.array}_by_{name}", label, Role.VALUE, array.axes, **settings).name
        own = [
            term.substituted(
                {ref: numbers.get(ref, as_value(ref)) for ref in (term.result, *term.reads) if ref.side is Side.ADJOINT}
            )
            for term in terms.get(name, ())
        ]
        builder.define(as_value(array.ref), own)
        if len(own) == 1 and own[0].expr.is_Number and not (own[0].loops or array.axes):
            numbers[array.ref.on(Side.ADJOINT)] = own[0].expr
    return as_value(activation)


def own_slope(builder: Builder, velocity: Ref, activation: Ref) -> Ref | None:
    """Each unit's ∂d/∂a along the paths that stay within the unit, or None if there is no such path.

    Paths through a sum or through a connection's source involve other units, and are omitted. The result is the true
    derivative, which ignores dm.frozen.
    """
    system = builder.system
    shape = system.arrays[activation.array].shape

    def stays(name: str) -> bool:
        array = system.arrays[name]
        own = array.shape == shape and not (array.is_sum or array.other_units or array.derivative)
        return own or array.is_part

    local = system.program(filter(stays, system.needed([velocity.array]))).terms
    path = Program(tuple(Term(t.result, t.expr.replace(Frozen, Thawing), t.loops, t.mask) for t in local))
    terms: dict[str, list[Term]] = {}
    for term in tangent(_scratch(system), path, active_arrays(system, path, [activation.array])).terms:
        terms.setdefault(term.result.array, []).append(term)

    slopes: dict[str, str] = {}

    def slope(ref: Ref) -> sp.Expr:
        if ref.indices[: len(activation.indices)] != activation.indices:
            return sp.S.Zero
        return Ref(slopes[ref.array], ref.indices) if ref.array in slopes else sp.Integer(ref.array == activation.array)

    for name, carried in terms.items():
        own = [(t, t.expr.xreplace({r: slope(r) for r in t.reads if r.side is Side.TANGENT})) for t in carried]
        if own := [(term, expr.replace(Thawing, Frozen)) for term, expr in own if expr != 0]:
            array = system.arrays[name]
            label = f"∂{array.label}/∂{system.arrays[activation.array].label}"
            slopes[name] = system.add(f"slope_{name}", label, Role.VALUE, array.axes, mask=array.mask).name
            own_terms = [Term(Ref(slopes[name], t.result.indices), expr, t.loops, t.mask) for t, expr in own]
            builder.define(own_terms[0].result, own_terms, hoist=True)
    return Ref(slopes[velocity.array], velocity.indices) if velocity.array in slopes else None


def _scratch(system: System) -> System:
    """A copy of the system, so that adjoints and tangents marked unbounded here are not marked so for the loss."""
    return dataclasses.replace(system, unbounded=set(system.unbounded))
