"""Divides a system into the programs that a kernel runs, and derives their adjoints and tangents."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator

from .autodiff.chain_rule import active_arrays, adjoint, tangent
from .autodiff.magnitudes import magnitudes
from .ir.arrays import Ref, Role, Side
from .ir.program import Evaluation, Program, Statement, whole
from .ir.system import ACTIVATIONS, ELAPSED, NEXT_SHIFT, SHIFT, STARTS, SUMS, TERMS, TIME, VELOCITIES, System
from .solvers.operations import DENSE, JUMPS, MARGINS, STEPS, needs_operations, operation_programs
from .solvers.step import NEXT, step
from .solvers.tableaux import Solver

Programs = dict[str, Program]


def value_programs(system: System, solver: Solver) -> Programs:
    """Divide the system into programs, according to when each array is computed."""
    fixed = [*system.with_role(Role.CONSTANT), *system.with_role(Role.TOTAL)]
    dynamics = system.needed(system.velocities.values(), fixed)

    def after_dynamics(*results: str | None) -> Program:
        return system.program(system.needed(results, fixed + dynamics))

    programs = {
        "start": system.program(system.needed(system.starts.values(), fixed)),
        "dynamics": system.program(dynamics),
        "readout": after_dynamics(*system.quantities.values(), *system.outputs.values()),
        "error": after_dynamics(system.error, *system.sums.values()),
        "averages": system.program(system.with_role(Role.TOTAL)),
        "ending": after_dynamics(system.speed, system.unmet),
    }
    if needs_operations(system, solver):
        programs |= operation_programs(system, solver, fixed, dynamics)
    else:
        programs["step"] = step(system, solver, fixed + dynamics)
    constants = system.sources(name for program in programs.values() for name in program.reads())
    return {"prepare": system.program(n for n in system.with_role(Role.CONSTANT) if n in constants)} | programs


def weight_programs(system: System, values: Programs, active: set[str], by_means: set[str]) -> Programs:
    """The programs for ∂loss/∂term of each running sum, which both gradient methods need.

    `by_means` holds the arrays that are active when only the means over time are perturbed.
    """
    seeds = whole([*filter(None, [system.loss]), *system.with_role(Role.TOTAL)])
    return {
        "averages_adjoint": adjoint(system, values["averages"], active, seeds),
        "means_adjoint": adjoint(system, values["error"], by_means, whole([TERMS])),
    }


def adjoint_programs(system: System, values: Programs, active: set[str]) -> Programs:
    """The adjoints of one sample, in reverse order: the step, the error, and then the dynamics, which both read."""
    state = whole([ACTIVATIONS, VELOCITIES])
    results = [NEXT, DENSE] if "conditions" in values else [NEXT] if system.velocities else []
    steps = {name: adjoint(system, values[name], active, whole(results)) for name in STEPS if name in values}
    error = adjoint(system, values["error"], active, whole([TERMS]))
    written = {t.result.array for each in (*steps.values(), error) for t in each.terms} - set(system.parts(VELOCITIES))
    shared = whole(dict.fromkeys(t.result.array for t in values["dynamics"].terms if t.result.array in written))

    # The adjoint of the dynamics adds to the shared arrays, so its caller must initialise them.
    def with_shared(statement: Statement) -> Statement:
        if not isinstance(statement, Evaluation):
            return statement
        more = (ref.at_stage(statement.stage) for ref in shared)
        return dataclasses.replace(statement, outputs=(*statement.outputs, *more))

    defined = _on(Side.ADJOINT, (*state, *shared))
    programs = {
        f"{name}_adjoint": Program(tuple(map(with_shared, each.statements)), each.inputs, defined)
        for name, each in steps.items()
        if each.statements or name == "step"
    }
    programs |= {
        "error_adjoint": Program(error.statements, error.inputs + defined),
        "dynamics_adjoint": adjoint(system, values["dynamics"], active, (*state, *shared)),
        "start_adjoint": adjoint(system, values["start"], active, whole([STARTS])),
        "prepare_adjoint": adjoint(system, values["prepare"], active, (t.result for t in values["prepare"].terms)),
    }
    if "observe" in values:
        programs["observe_adjoint"] = adjoint(system, values["observe"], active, (*state, *shared))
    return programs | {
        f"{name}_adjoint": dataclasses.replace(
            adjoint(system, jump, own, jump.outputs), outputs=_on(Side.ADJOINT, jump.inputs)
        )
        for name, jump, own in _jumps(system, values, active)
    }


def tangent_programs(system: System, values: Programs, active: set[str]) -> Programs:
    layers = {term.result.array for term in values["readout"].terms + values["dynamics"].terms}
    shown = [name for name in system.quantities.values() if name in layers and name not in active]
    outputs: dict[str, list[str]] = {"error": [TERMS], "readout": shown} | (
        {"observe": []} if "observe" in values else {}
    )
    return stepping_tangents(system, values, active) | _tangents(system, values, active, **outputs)


def stepping_tangents(system: System, values: Programs, active: set[str]) -> Programs:
    """The tangents that propagate a sensitivity along a run. Error control also needs them, for its probe."""
    return (
        _tangents(system, values, active, prepare=[], start=[STARTS], dynamics=[VELOCITIES])
        | {f"{name}_tangent": tangent(system, values[name], active) for name in STEPS if name in values}
        | {f"{name}_tangent": tangent(system, jump, own) for name, jump, own in _jumps(system, values, active)}
    )


def examining_programs(system: System, values: Programs) -> Programs:
    """The programs that error control calls in its own run, apart from the probe's."""
    dynamics = Program(values["dynamics"].statements, whole([ACTIVATIONS]), whole([VELOCITIES]))
    conditions = dataclasses.replace(values["conditions"], outputs=whole([MARGINS]))
    pasts = [delay.past for delay in system.delays]
    return {
        "margin_rates": rates(system, conditions, system.states),
        "landmark_rates": rates(system, values["landmarks"], [*system.landmarks.clocks, *pasts]),
        "magnitudes": magnitudes(system, dynamics, active_arrays(system, dynamics, [*system.states, TIME, ELAPSED])),
    }


def rates(system: System, program: Program, states: Iterable[str]) -> Program:
    """The rates of change of a program's results, as its tangent along the trajectory."""
    return tangent(system, program, active_arrays(system, program, [*states, TIME, ELAPSED]))


def lag_programs(system: System, values: Programs, active: set[str]) -> Programs:
    """What the gradient of a trained lag needs where the lag is 0, or where the delayed quantity jumps."""
    lags = values["lags"]
    return {
        "present_rates": rates(system, values["remember"], system.states),
        "lags_tangent": tangent(system, lags, active),
        "lags_adjoint": adjoint(system, lags, active, lags.outputs),
    }


def moving_in_jumps(system: System) -> list[str]:
    """The differentiable inputs of a jump, apart from the state and the parameters."""
    spikes = [event.fired for event in system.events.values() if event.surrogate]
    spikes += [arrived for arrived, route in system.routes.items() if system.events[route.event].surrogate]
    return [TIME, ELAPSED, SHIFT, NEXT_SHIFT, *spikes]


def _tangents(system: System, values: Programs, active: set[str], **outputs: list[str]) -> Programs:
    return {
        f"{name}_tangent": tangent(system, dataclasses.replace(values[name], outputs=whole(arrays)), active)
        for name, arrays in outputs.items()
    }


def _jumps(system: System, values: Programs, active: set[str]) -> Iterator[tuple[str, Program, set[str]]]:
    """Each jump's name, program and active arrays. Time is active only in resets and spikes, whose time can shift."""
    for name in JUMPS if "conditions" in values else ():
        more = set(moving_in_jumps(system)) - (set() if name in ("reset", "spike", "deliver") else {TIME, ELAPSED})
        yield name, values[name], active_arrays(system, values[name], active | more)


def add_running_sums(system: System) -> None:
    system.concatenate(TERMS, "terms", Role.VALUE, system.sums.values())
    system.concatenate(SUMS, "sums", Role.TOTAL, system.sums)


def _on(side: Side, refs: Iterable[Ref]) -> tuple[Ref, ...]:
    return tuple(ref.on(side) for ref in refs)
