"""The programs for the operations that operations.pxi applies.

Each maps the activations, the shift in a switch's time and the units that fired to their next values.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable

import numpy as np
import sympy as sp

from ...dsl.symbols import Frozen
from ..ir.arrays import Axis, Ref, Role, refs
from ..ir.functions import Times
from ..ir.program import Evaluation, Program, Statement, Term, whole
from ..ir.system import ACTIVATIONS, ELAPSED, NEXT_SHIFT, SHIFT, STEP, TIME, VELOCITIES, System
from .bumps import POSITIONS, add_positions
from .in_place import gate_resets, share_if_safe
from .landmarks import find_landmarks
from .schedule import FAULTS, RANKS, add_schedule
from .singularities import MAGNIFIED, add_magnified
from .spike_timing import flight_tables, ticks, timer_tables
from .step import NEXT, combination, stages, update
from .tableaux import Solver
from .taps import tap_tables

MARGINS, MODES, PULLS, HOLDS = "MARGINS", "MODES", "PULLS", "HOLDS"
FIRING, ARMED, FIRED, NEXT_FIRED, DENSE, ESTIMATE = "FIRING", "ARMED", "FIRED", "NEXT_FIRED", "DENSE", "ESTIMATE"
PRESENT, LAGS, WRAPS, LAST_WRAPS, ARGUMENTS = "PRESENT", "LAGS", "WRAPS", "LAST_WRAPS", "ARGUMENTS"
SHARES = "SHARES"  # each route's part in the spikes that arrive
ROUNDS = "rounds"  # how often the probe iterated at an implicit stage
INTO_STEP = "into_step"  # how far a frame's time lies past the last step that delays can read
STEPS = ("step", "implicit_step")
JUMPS = ("impulse", "enter", "reset", "spike", "deliver", "leave", "remember")
_READS = whole([ACTIVATIONS, FIRED, SHIFT, TIME, ELAPSED])


def needs_operations(system: System, solver: Solver) -> bool:
    return bool(system.velocities and (solver.controlled or system.jumps or system.ahead or system.delays))


def add_operation_vectors(system: System, solver: Solver) -> None:
    arrays, events = system.arrays, system.events.values()
    arrays[STEP].role = Role.SUPPLIED  # each step has its own size
    for name in (ELAPSED, SHIFT, NEXT_SHIFT, INTO_STEP, *[ROUNDS] * solver.controlled):
        if name not in arrays:
            system.add(name, name, Role.SUPPLIED)
    system.switches = [switch for switch in system.switches if arrays[switch.margin].size]
    if solver.controlled:
        system.landmarks = find_landmarks(system)
        add_magnified(system)
        add_positions(system)
    else:
        for name in (MAGNIFIED, POSITIONS):
            system.concatenate(name, name.lower(), Role.VALUE, [])
    system.concatenate(ARGUMENTS, "arguments", Role.VALUE, itertools.chain(*system.landmarks.arguments))
    system.tables["firsts"] = np.cumsum([0, *(arrays[state].size for state in system.states)])
    sizes = [arrays[event.holds].size for event in events]
    system.tables["event_repeats"] = np.repeat([event.repeats for event in events], sizes)
    add_schedule(system, solver)

    def vector(name: str, label: str, role: Role, like: Iterable[str]) -> None:
        parts = [system.add(f"{label}_{n}", f"{arrays[n].label}.{label}", role, arrays[n].axes).name for n in like]
        system.concatenate(name, label, role, parts)

    vector(NEXT, "next", Role.VALUE, system.states)
    vector(PULLS, "pull", Role.SUPPLIED, [switch.margin for switch in system.switches])
    vector(NEXT_FIRED, "next", Role.VALUE, _carried_spikes(system))
    system.concatenate(MARGINS, "margins", Role.VALUE, (switch.margin for switch in system.switches))
    system.concatenate(MODES, "modes", Role.SUPPLIED, (switch.held for switch in system.switches))
    for name, field in {HOLDS: "holds", FIRING: "firing", ARMED: "armed"}.items():
        role = Role.VALUE if name == HOLDS else Role.SUPPLIED
        system.concatenate(name, field, role, (getattr(event, field) for event in events))
    system.concatenate(FIRED, "fired", Role.SUPPLIED, _carried_spikes(system))
    system.concatenate(WRAPS, "wraps", Role.VALUE, (name for event in events for name in event.wraps))
    system.concatenate(LAST_WRAPS, "last", Role.SUPPLIED, (name for event in events for name in event.wraps.values()))
    present = [delay.present for delay in system.delays]
    if present and _shifts(system, solver):  # the jump that a switch makes arrives later by the same shift
        present.append(system.add("shift_present", "shift.present", Role.VALUE).name)
        system.definitions[present[-1]] = [Term(Ref(present[-1]), Ref(SHIFT), {})]
    system.concatenate(PRESENT, "present", Role.VALUE, present)
    system.concatenate(LAGS, "lag", Role.VALUE, [*(delay.lag for delay in system.delays), *system.spike_lags])
    vector(SHARES, "share", Role.SUPPLIED, system.spike_lags)
    system.tables |= tap_tables(system) | timer_tables(system) | (flight_tables(system) if system.routes else {})
    state = [Axis("A", arrays[ACTIVATIONS].size)]
    powers = range(1, len(solver.dense) + 1)
    system.concatenate(
        DENSE, "dense", Role.VALUE, [system.add(f"dense_{m}", f"dense{m}", Role.VALUE, state).name for m in powers]
    )
    estimates = [system.add("estimate", "estimate", Role.VALUE, state).name] if solver.controlled else []
    system.concatenate(ESTIMATE, "estimates", Role.VALUE, estimates)
    for event in () if system.surrogates else events:
        arrays[event.spike].shares = arrays[event.fired].shares = event.firing
    for new, old in [(NEXT, ACTIVATIONS), (NEXT_FIRED, FIRED)] * _is_in_place(system, solver):
        for one, other in zip([new, *system.parts(new)], [old, *system.parts(old)], strict=True):
            arrays[one].shares = other


def _shifts(system: System, solver: Solver) -> bool:
    """Whether the solver locates times that a parameter may shift."""
    return bool(system.switches or (system.routes and solver.controlled))


def _carried_spikes(system: System) -> list[str]:
    """Only a surrogate gives spikes a derivative, which must pass from the resets to the targets."""
    return [event.fired for event in system.events.values() if system.surrogates]


def _is_in_place(system: System, solver: Solver) -> bool:
    """Whether no operation is ever rejected, and nothing looks inside a step after it was taken."""
    return not (solver.controlled or system.delays)


def operation_programs(system: System, solver: Solver, fixed: list[str], dynamics: list[str]) -> dict[str, Program]:
    """The program of each operation. A jump computes all that it reads, as the dynamics is not evaluated for it."""
    arrays, events = system.arrays, system.events.values()
    a, d, following = (arrays[name].ref for name in (ACTIVATIONS, VELOCITIES, NEXT))
    loops = arrays[ACTIVATIONS].loops

    def computing(results: Iterable[str]) -> tuple[Statement, ...]:
        return system.program(system.needed(results, fixed)).statements

    def copy(name: str, source: str) -> Term:
        return Term(arrays[name].ref, arrays[source].ref, arrays[name].loops)

    def jump(results: dict[str, str], more: Iterable[Term] = ()) -> tuple[Statement, ...]:
        pairs = zip(system.parts(NEXT), system.velocities, strict=True)
        terms = [*(copy(part, results.get(name, system.activations[name])) for part, name in pairs), *more]
        computed = system.program(system.needed((ref.array for term in terms for ref in term.reads), fixed)).terms
        if _is_in_place(system, solver):
            share_if_safe(system, results, computed)
        return (*computed, *terms)

    def stepping(method: Solver) -> tuple[list[Statement], list[str]]:
        first = Evaluation(0, whole([ACTIVATIONS]), whole([VELOCITIES]))
        statements = [first, *stages(system, method, fixed + dynamics), update(system, method)]
        rows = [*method.dense, *([method.estimate] if method.controlled else [])]
        for name, row in zip([*system.parts(DENSE), *system.parts(ESTIMATE)], rows, strict=True):
            statements.append(Term(arrays[name].ref, combination(system, row), loops))
        statements += [] if method.controlled else ticks(system)
        return statements, [NEXT, DENSE, ESTIMATE]

    margins, pulls, shift = arrays[MARGINS].ref, arrays[PULLS].ref, Ref(NEXT_SHIFT)
    arriving = zip(system.parts(SHARES), map(Ref, system.spike_lags), strict=True)
    entering = (
        *computing([*system.parts(MARGINS), *system.spike_lags]),
        *[Term(shift, -Times(pulls, margins - Frozen(margins)), arrays[MARGINS].loops)] * bool(system.switches),
        *(Term(shift, Times(Ref(share), Ref(SHIFT) + lag - Frozen(lag)), {}) for share, lag in arriving),
        Term(following, a + Times(Frozen(d), shift), loops),
    )
    leaving = (Term(following, a - Times(Frozen(d), Ref(SHIFT)), loops),)
    fired = [copy(part, event.spike) for part, event in zip(system.parts(NEXT_FIRED), events, strict=False)]
    observed = _observed(system) or set()
    tested = [part for name in (MARGINS, HOLDS, WRAPS, RANKS, FAULTS) for part in system.parts(name)]
    programs: dict[str, tuple[Iterable[Statement], list[str]]] = {
        "step": ((), []) if solver.diagonal else stepping(solver),
        "implicit_step": stepping(solver.implicit) if solver.implicit else ((), []),
        "impulse": (jump(system.impulses), [NEXT]) if system.impulses else ((), []),
        "enter": (entering, [NEXT, NEXT_SHIFT]) if _shifts(system, solver) else ((), []),
        "reset": (jump(system.resets, fired), [NEXT, NEXT_FIRED]) if events else ((), []),
        "spike": (jump(system.spikes), [NEXT]) if system.spikes else ((), []),
        "deliver": (jump(system.arrivals), [NEXT]) if system.arrivals else ((), []),
        "leave": (leaving, [NEXT]) if _shifts(system, solver) else ((), []),
        "remember": (computing(system.parts(PRESENT)), [PRESENT]),
        "observe": (system.program(name for name in dynamics if name in observed).statements, []),
        "lags": (computing(system.parts(LAGS)), [LAGS]),
        "landmarks": (computing(system.parts(ARGUMENTS)), [ARGUMENTS]),
        "magnified": (computing(system.parts(MAGNIFIED)), [MAGNIFIED]),
        "positions": (computing(system.parts(POSITIONS)), [POSITIONS]),
        "conditions": (computing(tested), []),
    }
    if _is_in_place(system, solver) and not system.surrogates:
        gate_resets(system)
    return {name: Program(tuple(own), _READS, whole(results)) for name, (own, results) in programs.items()}


def operation_facts(system: System, solver: Solver) -> dict[str, int]:
    """The constants that operations.pxi and the related include files read."""
    arrays, tables = system.arrays, system.tables
    landmarks = (sum(arrays[name].size for name in kind) for kind in system.landmarks.arguments)
    delayed = system.sources(delay.present for delay in system.delays)
    watched = system.sources(system.parts(ARGUMENTS))
    forcing = [TIME, *system.data.values(), *system.landmarks.clocks]
    return {
        "DEGREE": len(solver.dense),
        "EXPLICIT": int(not solver.diagonal),
        "IMPLICIT": int(solver.implicit is not None),
        "SWITCHING": int(solver.fallback is not None),
        "IMPLICIT_STAGES": (solver.fallback or solver).stages,
        **dict(zip(("KINKS", "SIGNED", "LEVELLED", "LANDMARKS"), itertools.accumulate(landmarks), strict=True)),
        "CLOCKS": int(bool(system.landmarks.clocks)),
        "TIMED_LANDMARKS": int(bool(system.landmarks.clocks or TIME in watched)),
        "DELAYED_LANDMARKS": int(any(delay.past in watched for delay in system.delays)),
        "MAGNIFIERS": arrays[MAGNIFIED].size,
        "BUMPS": arrays[POSITIONS].size,
        "SWITCHES": arrays[MARGINS].size,
        "SIGNS": sum(arrays[switch.margin].size for switch in system.switches if not switch.floors),
        "NODES": nodes_a_step(solver),
        "REMEMBERED": arrays[PRESENT].size,
        "TAPS": len(tables["tap_units"]),
        "WINDOW": int(tables["tap_starts"][-1]),
        "TRAINED_LAGS": int(any(delay.trained for delay in system.delays)),
        "CONTINUOUS": int(_delayed_continuously(system)),
        "DELAYS_FORCING": int(not delayed.isdisjoint(forcing)),
        "OBSERVES": int(_observed(system) is not None),
        "EVENTS": arrays[HOLDS].size,
        "SCHEDULED": arrays[RANKS].size,
        "QUEUES": arrays[FAULTS].size,
        "AT_START": int(any(event.at_start for event in system.events.values())),
        "WRAPPING": arrays[WRAPS].size,
        "IMPULSES": int(bool(system.impulses)),
        "SURROGATES": int(system.surrogates),
        "SPIKES": int(bool(system.spikes)),
        "ROUTES": len(system.routes),
        "ROUTE_LAGS": arrays[LAGS].size - len(system.routes),
        "FLIGHT_ROOM": (int(tables["route_senders"][-1]) // 16 + 1) * 16 if system.routes else 0,
        "TIMERS": len(system.timers) * (not solver.controlled),
        "COMPUTED_PERIODS": int("event_timers" in tables),
        "CONTROLLED": int(solver.controlled),
        "REPEATING": int(all(event.repeats for event in system.events.values()) and not solver.controlled),
        "IN_PLACE": int(_is_in_place(system, solver)),
        "TIMED": int(bool(system.delays or {TIME, ELAPSED} & system.sources(system.parts(MARGINS)))),
        "TOGETHER": int(_order_matters(system) or any(len(event.wraps) > 1 for event in system.events.values())),
    }


def _observed(system: System) -> set[str] | None:
    """The arrays that the error depends on, or None if they include a velocity or a delayed value."""
    read = system.sources([system.error, *system.sums.values()])
    return None if read.intersection([*system.velocities.values(), *(d.past for d in system.delays)]) else read


def _delayed_continuously(system: System) -> bool:
    """Whether the delayed quantities have the same value at the end of one step and at the start of the next."""
    read = system.sources(delay.present for delay in system.delays) - {TIME}
    steady = (Role.STATE, Role.VALUE, Role.PARAMETER, Role.CONSTANT)
    return not system.jumps and all(system.arrays[name].role in steady for name in read)


def nodes_a_step(solver: Solver) -> int:
    """The number of nodes per step that interpolate a delayed quantity to the solver's order."""
    return max(len(solver.dense), 1) + 1


def _order_matters(system: System) -> bool:
    """Whether simultaneous events could give a different result if they fired one at a time."""
    spiked = {system.activations[name] for name in (*system.spikes, *system.arrivals)}
    events = system.events.values()
    changed = [{system.activations[name] for name in event.resets} for event in events]

    def effects(jumps: dict[str, str]) -> set[str]:
        """The arrays that the jumps read or overwrite. Merely adding to a variable is neither: additions commute."""
        touched = set()
        for name, array in jumps.items():
            total = sp.Add(*(term.expr for term in system.definitions[array]))
            own = Ref(system.activations[name], system.arrays[array].loops)
            touched |= system.sources(ref.array for ref in refs(total - own))
        return touched

    used = [system.sources([event.holds, event.rank]) | effects(event.resets) for event in events]
    return bool(spiked & effects(system.spikes).union(effects(system.arrivals), *used)) or any(
        one & other for n, one in enumerate(changed) for m, other in enumerate(used) if n != m
    )
