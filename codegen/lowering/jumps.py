"""Lowers the discontinuous changes of state: impulses, events with their resets, and spikes."""

from __future__ import annotations

from typing import Any

import sympy as sp

from ...dsl.events import Event
from ...dsl.expressions import nodes
from ...dsl.symbols import Frozen, logistic
from ..ir.arrays import Role, loops_over
from ..ir.functions import Choose, Floor, Larger, Smaller, Times
from ..ir.program import Term
from ..ir.system import EventArrays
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

    No step ends exactly there, so `Mod(t, 24) <= 0` would never be seen to hold. Also returns the arrays that count
    each Mod's wraps, now and at the last test.
    """
    builder, loops = translate.builder, loops_over(units(event))
    found = (node for node in nodes(event.when) if isinstance(node, sp.Mod))
    mods = sorted((mod for mod in found if translate.range(mod)[0].keys() <= loops.keys()), key=sp.default_sort_key)
    arrays, wrapped = {}, {}
    for mod in mods:
        count = Floor(translate(mod.args[0]) / translate(mod.args[1]))
        now = builder.value(f"wraps_{event.name}", f"{event.name}.wraps", count, loops, hoist=False)
        last = builder.array(f"last_{event.name}", f"{event.name}.last_wraps", Role.SUPPLIED, loops)
        arrays[now.array], wrapped[mod] = last.array, sp.Ne(now, last)
    cases = []
    for together in dict.fromkeys([*((mod,) for mod in mods), tuple(mods)] if mods else []):
        then = event.when.xreplace(dict.fromkeys(together, sp.S.Zero))
        cases.append(sp.And(translate(then) if then.args else then, *(wrapped[mod] for mod in together)))
    return sp.Or(*cases), arrays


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
