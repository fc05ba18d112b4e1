"""Lowers the discontinuous changes of state: impulses, events with their resets, and spikes."""

from __future__ import annotations

from typing import Any

import sympy as sp

from ...dsl.events import Event
from ...dsl.expressions import nodes
from ...dsl.symbols import Frozen, Named, logistic
from ..ir.arrays import Role, loops_over, refs
from ..ir.functions import Choose, Floor, Larger, Smaller, Times
from ..ir.program import Term
from ..ir.system import ELAPSED, TIME, EventArrays
from .translation import Translator, units


def lower_jumps(translate: Translator, located: bool) -> None:
    """Fill the system's `impulses`, `resets` and `spikes`, which map a variable to its activations after that jump."""
    network, builder, system = translate.network, translate.builder, translate.system

    def after(word: str, name: str, expr: sp.Expr) -> str:
        where = translate.range(network.groups[name].a)
        return builder.value(f"{word}_{name}", f"{name}.{word}", expr, *where, hoist=False).array

    for variable in network.variables:
        if variable.impulse != 0:
            system.impulses[variable.name] = after(
                "pushed", variable.name, translate(variable.a) + translate(variable.impulse)
            )

    blended: dict[str, sp.Expr] = {}
    for name, event in network.events.items():
        loops = loops_over(units(event))
        firing, armed, fired = (
            builder.array(f"{w}_{name}", f"{name}.{w}", Role.SUPPLIED, loops) for w in ("firing", "armed", "fired")
        )
        condition, spike = translate(event.when), firing
        at_wrap, wraps = _holds_at_a_wrap(translate, event)
        holds = builder.value(f"holds_{name}", f"{name}.holds", Choose(condition | at_wrap, 1, 0), loops, hoist=False)
        if event.surrogate is not None and not located:
            soft = logistic(_margin(condition) / event.surrogate)
            spike += armed * (soft - Frozen(soft))
        spike = builder.value(f"spike_{name}", f"{name}.spike", spike, loops, hoist=False)
        resets, earlier = {}, dict(blended) if network.events_in_order else {}
        for target, value in event.reset.items():
            resets[target] = after("reset", target, translate(value))
            before = blended.get(target, translate(network.groups[target].a))
            read = system.sources([resets[target]])
            changed = {a: after("partly", n, x) for n, x in earlier.items() if (a := system.activations[n]) in read}
            new = system.arrays[builder.reading(resets[target], changed, ".later")].ref
            blended[target] = Times(1 - spike, before) + Times(spike, new)
            if changed:  # a chain of events would otherwise copy each formula into all the later ones
                blended[target] = system.arrays[after("partly", target, blended[target])].ref
        repeats = not located and any(system.activations[n] in system.sources([holds.array]) for n in resets)
        arrays = (ref.array for ref in (holds, firing, armed, spike, fired))
        system.events[name] = EventArrays(*arrays, resets, event.surrogate is not None and not located, repeats, wraps)  # type: ignore[call-arg, arg-type]
    system.resets = {name: after("jumped", name, expr) for name, expr in blended.items()}

    for variable in network.variables:
        incoming = [
            c for c in network.connections.values() if c.target is variable and c.sources[0].name in network.events
        ]
        if incoming:
            a, loops = translate(variable.a), loops_over(units(variable))
            result = builder.array(f"spiked_{variable.name}", f"{variable.name}.spiked", Role.VALUE, loops)
            terms = [Term(result, a, loops)]
            for connection in incoming:
                fired = system.arrays[system.events[connection.sources[0].name].fired].ref.renamed({"i": "j"})
                terms.append(Term(result, translate(connection.term) * fired, *translate.connections(connection)))
            system.spikes[variable.name] = builder.define(result, terms).array


def _holds_at_a_wrap(translate: Translator, event: Event) -> tuple[Any, dict[str, str]]:
    """Whether the condition held at an instant at which a Mod in it was 0, since it was last tested.

    No step ends exactly there, so `Mod(t, 24) <= 0` would never be seen to hold. The same goes for a Mod that is
    written with a floor. Also returns the arrays that count each one's wraps, now and at the last test.
    """
    builder, loops = translate.builder, loops_over(units(event))
    found = (node for node in nodes(event.when) if isinstance(node, sp.Mod | sp.floor))
    saws = sorted((saw for saw in found if translate.range(saw)[0].keys() <= loops.keys()), key=sp.default_sort_key)
    saws = [saw for saw in saws if isinstance(saw, sp.Mod) or _without_floor(translate, event.when, saw) is not None]
    arrays, wrapped = {}, {}
    for saw in saws:
        count = Floor(translate(saw.args[0]) / (translate(saw.args[1]) if isinstance(saw, sp.Mod) else 1))
        now = builder.value(f"wraps_{event.name}", f"{event.name}.wraps", count, loops, hoist=False)
        last = builder.array(f"last_{event.name}", f"{event.name}.last_wraps", Role.SUPPLIED, loops)
        arrays[now.array], wrapped[saw] = last.array, sp.Ne(now, last)
    cases = []
    for together in dict.fromkeys([*((saw,) for saw in saws), tuple(saws)] if saws else []):
        then = event.when.xreplace({saw: sp.S.Zero for saw in together if isinstance(saw, sp.Mod)})
        for saw in together:
            if isinstance(saw, sp.floor) and (cancelled := _without_floor(translate, then, saw)) is not None:
                then = cancelled
        cases.append(sp.And(translate(then) if then.args else then, *(wrapped[saw] for saw in together)))
    return sp.Or(*cases), arrays


def _without_floor(translate: Translator, when: Any, floor: sp.floor) -> Any:
    """The condition at an instant at which the floor equals its argument, or None if no Mod is written with it.

    It is part of a Mod, as in t − 24 floor(t / 24), if the argument then cancels out of a comparison.
    """
    system, cancelled = translate.system, {}
    for test in nodes(when):
        if isinstance(test, sp.Lt | sp.Le | sp.Gt | sp.Ge) and floor in nodes(test):
            margin = (test.lhs - test.rhs).xreplace({floor: floor.args[0]}).replace(Named, lambda _, inner: inner)
            parts = sp.Add.make_args(sp.expand_mul(margin))
            # 1.7 * (t / 1.7) may leave a rounding error of t.
            margin = sp.Add(*(part for part in parts if part.is_number or abs(part.as_coeff_Mul()[0]) > 1e-15))
            read = [{ref.array for ref in refs(translate(expr))} for expr in (margin, floor.args[0])]
            moving = system.dependents([TIME, ELAPSED, *system.activations.values()])
            if moving & read[1] and not moving & read[0]:
                cancelled[test] = test.func(margin, 0)
    return when.xreplace(cancelled) if cancelled else None


def _margin(condition: Any) -> sp.Expr:
    """Return the signed amount by which a condition holds, which is negative where it is false."""
    if isinstance(condition, sp.And | sp.Or):
        first, *rest = map(_margin, condition.args)
        for margin in rest:
            first = (Smaller if isinstance(condition, sp.And) else Larger)(first, margin)
        return first
    if isinstance(condition, sp.Not):
        return -_margin(condition.args[0])
    if isinstance(condition, sp.ITE):
        return _margin(condition.to_nnf(simplify=False))
    return condition.gts - condition.lts
