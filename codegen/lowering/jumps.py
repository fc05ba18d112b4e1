"""Lowers the discontinuous changes of state: impulses, events with their resets, and spikes."""

from __future__ import annotations

import itertools
from dataclasses import replace
from typing import Any

import numpy as np
import sympy as sp

from ...dsl.connections import Connection
from ...dsl.events import Event, Schedule
from ...dsl.expressions import nodes
from ...dsl.groups import Variable
from ...dsl.symbols import INFINITY, Frozen, Named, logistic
from ..autodiff.finiteness import may_overflow
from ..ir.arrays import Loops, Ref, Role, loops_over, refs
from ..ir.functions import Choose, Floor, Larger, Smaller, Times
from ..ir.program import Term
from ..ir.system import ELAPSED, TIME, Delayed, EventArrays, Order, Route
from .queues import Queue
from .translation import Translator, units


def lower_jumps(translate: Translator, located: bool) -> None:
    """Fill the system's `impulses`, `resets`, `spikes` and `arrivals` with the activations after that jump."""
    network, builder, system = translate.network, translate.builder, translate.system

    def after(word: str, name: str, expr: sp.Expr) -> str:
        where = translate.range(network.groups[name].a)
        return builder.value(f"{word}_{name}", f"{name}.{word}", expr, *where, hoist=False).array

    for variable in network.variables:
        if variable.impulse != 0:
            impulse = held(translate, variable.name, translate(variable.impulse))
            system.impulses[variable.name] = after("pushed", variable.name, translate(variable.a) + impulse)

    blended: dict[str, sp.Expr] = {}
    for name, event in network.events.items():
        if event._schedule:
            continue
        condition, holds, wraps = _condition(translate, event)
        soft = logistic(_margin(condition) / event.surrogate) if event.surrogate is not None and not located else None
        resets = dict(event.reset)
        if event._timer:
            resets[event._timer.name], system.timers[event._timer.name] = event._refractory, name
            resting = translate(event._timer.a) > 0
            holds, soft = Choose(resting, 0, holds), None if soft is None else Choose(resting, 0, soft)
        arrays = _event_arrays(translate, name, loops_over(units(event)), holds, soft)
        spike, earlier = system.arrays[arrays.spike].ref, dict(blended) if network.events_in_order else {}
        for target, value in resets.items():
            arrays.resets[target] = after("reset", target, translate(value))
            before = blended.get(target, translate(network.groups[target].a))
            read = system.sources([arrays.resets[target]])
            changed = {a: after("partly", n, x) for n, x in earlier.items() if (a := system.activations[n]) in read}
            new = system.arrays[builder.reading(arrays.resets[target], changed, ".later")].ref
            blended[target] = Times(1 - spike, before) + Times(spike, new)
            if changed:  # a chain of events would otherwise copy each formula into all the later ones
                blended[target] = system.arrays[after("partly", target, blended[target])].ref
        tested = system.sources([arrays.holds])
        repeats = not located and any(system.activations[target] in tested for target in arrays.resets)
        system.events[name] = replace(arrays, repeats=repeats, wraps=wraps)

    # A scheduled event never fires together with another, and a trigger changes only its own queue.
    alone: dict[str, tuple[EventArrays, dict[str, sp.Expr]]] = {}
    for event in network.events.values():
        alone |= _scheduled(translate, event, event._schedule) if event._schedule else {}
    choices: dict[str, list[tuple[Ref, Ref]]] = {}
    for name, (arrays, values) in alone.items():
        system.events[name] = replace(arrays, resets={n: after("reset", n, value) for n, value in values.items()})
        for target, array in system.events[name].resets.items():
            choices.setdefault(target, []).append((Ref(arrays.spike), system.arrays[array].ref))
    for target, own in choices.items():
        kept = Times(1 - sp.Add(*(spike for spike, _ in own)), blended.get(target, translate(network.groups[target].a)))
        blended[target] = sp.Add(kept, *itertools.starmap(Times, own))
    # A run reports the first units, which are those of the network's own events.
    system.events = {name: system.events[name] for name in network.events} | system.events
    system.resets = {name: after("jumped", name, expr) for name, expr in blended.items()}

    spiking = [c for c in network.connections.values() if c.sources[0].name in network.events]
    for variable in network.variables:
        for word, table, delayed in (("spiked", system.spikes, False), ("reached", system.arrivals, True)):
            incoming = [c for c in spiking if c.target is variable and (c.name in network.spike_delays) == delayed]
            if incoming:
                table[variable.name] = _after_spikes(translate, word, variable, incoming)


def held(translate: Translator, name: str, change: sp.Expr, otherwise: sp.Expr = sp.S.Zero) -> sp.Expr:
    """`change`, except while the variable is held by the refractory period of an event that resets and tests it."""
    system = translate.system
    for event in translate.network.events.values():
        if event._timer and name in event.reset:
            tested = system.sources((ref.array for ref in refs(translate(event.when))), through_delays=False)
            if system.activations[name] in tested:
                change = Choose(translate(event._timer.a) > 0, otherwise, change)
    return change


def _after_spikes(translate: Translator, word: str, variable: Variable, incoming: list[Connection]) -> str:
    builder, system, name = translate.builder, translate.system, variable.name
    a, loops = translate(variable.a), loops_over(units(variable))
    is_held = held(translate, name, a) != a
    own = f"{word}_if_free" if is_held else word
    result = builder.array(f"{own}_{name}", f"{name}.{own}", Role.VALUE, loops)
    terms = [Term(result, a, loops)]
    for connection in incoming:
        term, spikes = translate(connection.term), _spikes(translate, connection).renamed({"i": "j"})
        # A term need not be finite where no spike is sent.
        sent = term * spikes if isinstance(term, Ref) and not may_overflow(system, term) else Times(term, spikes)
        terms.append(Term(result, sent, *translate.connections(connection)))
    builder.define(result, terms)
    if is_held:
        result = builder.value(f"{word}_{name}", f"{name}.{word}", held(translate, name, result, a), loops, hoist=False)
    return result.array


def _spikes(translate: Translator, connection: Connection) -> Ref:
    """The spikes that reach a connection, by source."""
    builder, system, name, event = translate.builder, translate.system, connection.name, connection.sources[0]
    if (delay := translate.network.spike_delays.get(name)) is None:
        return system.arrays[system.events[event.name].fired].ref
    shared, each = sp.S.Zero, None
    if isinstance(delay, np.ndarray):
        structure = translate.network.structures[name]
        (targets, sources), delays = structure.coordinates, structure.listed(delay)
        order = np.lexsort((delays, sources))
        each = Delayed(targets[order], sources[order], delays[order])
    else:
        shared = translate(delay)
    arrived = builder.array(f"arrived_{name}", f"{name}.arrived", Role.SUPPLIED, loops_over(units(event)))
    lag = builder.value(f"delay_{name}", f"{name}.delay", shared, {}, hoist=False)
    system.routes[arrived.array] = Route(event.name, lag.array, each)
    return arrived


def _condition(translate: Translator, event: Event) -> tuple[Any, sp.Expr, dict[str, str]]:
    """The event's condition, an expression that is 1 where it holds or held at a wrap, and the arrays of the wraps."""
    condition = translate(event.when)
    at_wrap, wraps = _holds_at_a_wrap(translate, event)
    return condition, Choose(condition | at_wrap, 1, 0), wraps


def _event_arrays(translate: Translator, name: str, loops: Loops, holds: sp.Expr, soft: Any = None) -> EventArrays:
    """The arrays of an event without resets. `soft` is the function whose slope is its surrogate gradient."""
    builder = translate.builder
    firing, armed, fired = (
        builder.array(f"{w}_{name}", f"{name}.{w}", Role.SUPPLIED, loops) for w in ("firing", "armed", "fired")
    )
    held = builder.value(f"holds_{name}", f"{name}.holds", holds, loops, hoist=False)
    spike = firing if soft is None else firing + armed * (soft - Frozen(soft))
    spike = builder.value(f"spike_{name}", f"{name}.spike", spike, loops, hoist=False)
    return EventArrays(held.array, firing.array, armed.array, spike.array, fired.array, {}, soft is not None, False, {})


def _scheduled(
    translate: Translator, event: Event, schedule: Schedule
) -> dict[str, tuple[EventArrays, dict[str, sp.Expr]]]:
    """The arrays and resets of a scheduled event. With a queue, its trigger is a second event, which fills that."""
    builder, system, name, found = translate.builder, translate.system, event.name, {}
    _, holds, wraps = _condition(translate, event)
    if event._queue:
        queue, trigger = Queue(translate, event, schedule), _event_arrays(translate, f"{name}:trigger", {}, holds)
        fault = builder.value(f"fault_{name}", f"{name}.fault", queue.fault, {}, hoist=False).array
        found[f"{name}:trigger"] = replace(trigger, wraps=wraps, fault=fault, at_start=schedule.at_start), queue.pushed
        ready = queue.ready * (1 if schedule.persistent else Ref(trigger.holds))
        arrays = replace(_event_arrays(translate, name, {}, ready), repeats=True)
        values = {target: queue.recalling(value) for target, value in event.reset.items()} | queue.popped
    else:
        arrays = replace(_event_arrays(translate, name, {}, holds), wraps=wraps, at_start=schedule.at_start)
        values = {target: translate(value) for target, value in event.reset.items()}
    priority = -INFINITY if schedule.priority is None else translate(schedule.priority)
    rank = builder.value(f"priority_{name}", f"{name}.priority", priority, {}, hoist=False).array
    writes = reads = frozenset[str]()
    if schedule.priority is not None:
        writes = frozenset(system.activations[target] for target in values)
        read = [ref.array for ref in refs(sp.Tuple(*values.values()))] + [arrays.holds] * (not schedule.persistent)
        reads = frozenset(system.sources(read))
    order = Order(rank, schedule.persistent and not event._queue, writes, reads)
    return found | {name: (replace(arrays, order=order), values)}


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
        if isinstance(test, sp.Rel) and floor in nodes(test):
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
