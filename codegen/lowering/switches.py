"""Finds trained parameters whose gradient would be silently wrong, because they act through a discontinuity."""

from __future__ import annotations

from collections.abc import Container, Iterator

import sympy as sp

from ...dsl.exceptions import DeclarationError
from ...dsl.expressions import nodes
from ...dsl.symbols import Frozen
from ..autodiff.partials import partials
from ..ir.arrays import Ref, Role
from ..ir.functions import Absolute, Choose, Floor, Larger, Rectified, Sign, Smaller
from ..ir.system import ELAPSED, TIME, DelayArrays, System
from .continuity import Switch, continuous

_KINKS = (Absolute, Choose, Floor, Larger, Rectified, Sign, Smaller)


def objection(system: System, active: Container[str], located: bool) -> str | None:
    """Return the reason to reject the system's gradient, or None. `located` means that the solver locates switches."""
    for name, event in () if located else system.events.items():
        if not event.surrogate and any(a in active for a in _live(system.declared[event.holds][0].expr)):
            return (
                f"With fixed steps, a gradient cannot see when the event {name!r} fires. Compile with "
                "solver='auto', which locates it, or give it a surrogate gradient with net.event(..., "
                "surrogate=width)."
            )
    durations = [*system.spike_lags, *(system.events[event].resets[name] for name, event in system.timers.items())]
    for name in () if located else filter(active.__contains__, durations):
        return (
            f"With fixed steps, a gradient cannot see the duration {system.arrays[name].label!r}, which is counted in "
            "whole steps. Compile with solver='auto', or let it read only parameters with trainable=False."
        )
    for delay in system.delays:
        if delay.trained and not located and _can_jump(system, delay):
            return (
                "A delayed quantity can jump (because of data, a switch, an impulse or an event), and with fixed steps "
                "a gradient cannot see when that jump arrives. Compile with solver='auto', which locates it, or "
                "declare the inputs with interpolate='linear', or do not train the lag."
            )
    blamed = next(_moving_a_switch(system, located), None) or next(_acting_only_by_jumps(system, active, located), None)
    if blamed is None:
        return None
    return (
        f"The trained parameter {system.arrays[blamed].label!r} decides where a Piecewise, sign or floor jumps, and a "
        "gradient cannot see that. Smooth the switch, as in dm.logistic((p - dm.t) / width), write a ramp with Min "
        "and Max, wrap the switch's argument in dm.frozen, or declare the parameter with trainable=False."
    )


def state_threshold(system: System, active: Container[str]) -> str | None:
    """Return the label of a quantity in the dynamics that jumps at a threshold on the state, or None."""
    timers = {system.activations[name] for name in system.timers}
    for name in system.needed(system.velocities.values()):
        for expr in _whole_formulas(system, name, active):
            for switch in _switches(expr):
                moves = any(array in active and array not in timers for array in _live(switch.boundary))
                if moves and not continuous(expr, switch, system.positive):
                    return system.arrays[name].label
    return None


def check_delayed_switches(system: System) -> None:
    """Refuse a jump at a threshold on a delayed value, which error control cannot locate.

    A delayed quantity that changes only at samples is harmless, because a step ends where each change arrives.
    """
    moving = {TIME, ELAPSED, *system.states}
    gliding = system.dependents(delay.past for delay in system.delays if moving & system.sources([delay.present]))
    for name in gliding.intersection(system.needed(system.velocities.values())):
        for formula in _whole_formulas(system, name, gliding):
            expr = formula.replace(Frozen, lambda inner: inner)
            for switch in _switches(expr):
                if gliding.intersection(_live(switch.boundary)) and not continuous(expr, switch, system.positive):
                    raise DeclarationError(
                        "A Piecewise, sign, Heaviside, floor or Mod jumps at a threshold on a delayed value, and error "
                        "control cannot locate that. Delay the whole switch instead, as in dm.delay(sp.sign(x.a), lag) "
                        "for sp.sign(dm.delay(x.a, lag)), or smooth it, or name a solver with fixed steps."
                    )


def _can_jump(system: System, delay: DelayArrays) -> bool:
    sources = system.sources([delay.present])
    ramps = [system.activations[name] for name in system.ahead]
    terms = system.program(system.needed([delay.present], ramps)).terms
    switched = any(isinstance(node, Choose | Floor | Sign) for term in terms for node in nodes(term.expr))
    fired = any(system.activations[name] in sources for name in (*system.resets, *system.spikes, *system.arrivals))
    held = [array for name, array in system.data.items() if name not in system.ahead]
    stepped = not sources.isdisjoint([*held, *(system.activations[name] for name in system.impulses)])
    return switched or fired or stepped


def _unfrozen(expr: sp.Basic) -> Iterator[sp.Basic]:
    seen, waiting = set(), [expr]
    while waiting:
        if (node := waiting.pop()) not in seen and not isinstance(node, Frozen):
            seen.add(node)
            yield node
            waiting.extend(reversed(node.args))


def _live(expr: sp.Basic) -> list[str]:
    return [node.array for node in _unfrozen(expr) if isinstance(node, Ref)]


def _updates(system: System, variable: str) -> list[str]:
    tables = (system.velocities, system.starts, system.noises, system.impulses, system.resets, system.spikes)
    return [table[variable] for table in (*tables, system.arrivals) if variable in table]


def _moving_a_switch(system: System, located: bool) -> Iterator[str]:
    """Yield the parameters in the condition of a jump, whether directly or through other arrays of the same unit."""
    behind = {name: name for name, array in system.arrays.items() if array.trainable}
    # A switch on an activation, velocity or net input counts as a threshold on the state, not on a parameter.
    computed = {*system.velocities.values(), *system.activations.values(), *system.net_inputs.values()}
    updates = [update for variable in system.velocities for update in _updates(system, variable)]
    measures = [system.error, *system.sums.values()]
    blind = system.sources([*measures, *set(updates) - set(system.velocities.values())])
    for name in system.needed([*measures, *updates]):
        for expr in _whole_formulas(system, name, behind) if name in blind or not located else ():
            for switch in _switches(expr):
                moved_by = [behind[array] for array in _live(switch.boundary) if array in behind]
                if moved_by and not continuous(expr, switch, system.positive):
                    yield moved_by[0]
        for term in system.definitions[name]:
            passes_on = name not in computed and (not term.summed or system.arrays[name].role is Role.CONSTANT)
            for array in _live(term.expr):
                if passes_on and array in behind:
                    behind[name] = behind[array]


def _whole_formulas(system: System, name: str, moved: Container[str]) -> Iterator[sp.Expr]:
    """Yield the array's formulas as they were before splitting, since a part may jump where the whole does not."""
    scalar, by = system.arrays[name].derivative or (None, None)
    path = system.needed([scalar]) if scalar else []
    if all(each in system.declared for each in path):
        yield from (term.expr for term in system.declared.get(name, ()))
        return
    # This dm.grad was computed from split parts. It can jump only where a parameter moves a kink in the formula.
    for term in (term for each in path for term in system.declared.get(each, ())):
        kinks = (
            node.args[0] if isinstance(node, Choose) else node
            for node in _unfrozen(term.expr)
            if isinstance(node, _KINKS)
        )
        if any(array in moved for kink in kinks for array in _live(kink)):
            yield from (term.expr.diff(ref) for ref in term.reads if ref.array == by)


def _switches(expr: sp.Expr) -> Iterator[Switch]:
    for node in _unfrozen(expr):
        if isinstance(node, Sign):
            yield Switch(node, node.args[0], (sp.S.One, sp.S.NegativeOne))
        elif isinstance(node, Floor):
            nearest = Floor(node.args[0] + sp.S.Half)
            yield Switch(node, sp.sin(sp.pi * node.args[0]), (nearest, nearest - 1))
        elif isinstance(node, Choose):
            for test in nodes(node.args[0]):
                if isinstance(test, sp.Lt | sp.Le | sp.Gt | sp.Ge):
                    yield Switch(test, test.lhs - test.rhs, (sp.true, sp.false))


def _acting_only_by_jumps(system: System, active: Container[str], located: bool) -> Iterator[str]:
    """Yield the parameters that affect the error, but only along paths whose derivative is zero."""
    variables = {system.activations[name]: name for name in system.velocities}
    causes = {event.fired: event.spike for event in system.events.values()} | system.sums
    causes |= {event.firing: event.holds for event in system.events.values()}
    causes |= {arrived: system.events[route.event].spike for arrived, route in system.routes.items()}
    timed = system.continuous | {event.spike for event in system.events.values()} if located else set()
    timed |= {*system.resets.values(), *system.spikes.values(), *system.arrivals.values()}
    spikes = {event.spike for event in system.events.values()}  # a reset that a later one reads has an array of its own
    timed |= {name for name, terms in system.definitions.items() for t in terms if spikes.intersection(_live(t.expr))}

    def reach(smooth: bool) -> set[str]:
        found, waiting = set(), [system.error or ""]
        while waiting:
            if (name := waiting.pop()) in found:
                continue
            found.add(name)
            waiting += _updates(system, variables[name]) if name in variables else []
            waiting += [causes[name]] if name in causes else []
            for term in system.definitions.get(name, ()):
                sloped = smooth and name not in timed
                waiting += [ref.array for ref in partials(system, term, active)] if sloped else _live(term.expr)
        return found

    hidden = reach(smooth=False) - reach(smooth=True)
    return (name for name, array in system.arrays.items() if array.trainable and name in hidden)
