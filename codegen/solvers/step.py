"""Builds a solver's step from its tableau, as a program. Its adjoint and tangent are derived as for any program."""

from __future__ import annotations

import math
from collections.abc import Iterator
from fractions import Fraction

import sympy as sp

from ..ir.arrays import Ref, Role
from ..ir.functions import Exprel, Power
from ..ir.program import Evaluation, Hold, Program, Statement, Term, whole
from ..ir.system import ACTIVATIONS, DRAWS, ELAPSED, MARGIN, STARTS, STEP, SWITCH_TIME, TIME, VELOCITIES, System
from .tableaux import Row, Solver

INCREMENTS, NEXT = "INCREMENTS", "NEXT"


def add_state_vectors(system: System, solver: Solver) -> None:
    """Add the arrays that a step treats as single vectors over all state variables."""
    draws, increments = [], []
    for name in system.velocities if solver.exponential or system.noises else ():
        velocity = system.definitions[system.velocities[name]][0]
        axes, mask = velocity.loops.values(), system.arrays[velocity.result.array].mask
        draw = None
        if name in system.noises:
            draws.append(system.add(f"draw_{name}", f"{name}.draw", Role.SUPPLIED, axes, mask=mask).name)
            draw = Ref(draws[-1], velocity.loops)
        increments.append(system.add(f"increment_{name}", f"{name}.increment", Role.VALUE, axes, mask=mask).name)
        expr = _increment(system, name, velocity.result, draw, solver.exponential)
        system.definitions[increments[-1]] = [Term(Ref(increments[-1], velocity.loops), expr, velocity.loops)]
    system.concatenate(ACTIVATIONS, "A", Role.STATE, system.states)
    system.concatenate(VELOCITIES, "D", Role.VALUE, system.velocities.values())
    system.concatenate(STARTS, "starts", Role.VALUE, system.starts.values())
    system.concatenate(DRAWS, "draws", Role.SUPPLIED, draws)
    system.concatenate(INCREMENTS, "increments", Role.VALUE, increments)


def _increment(system: System, name: str, velocity: Ref, draw: Ref | None, exponential: bool) -> sp.Expr:
    """What a step adds apart from the tableau's slopes: the noise, and the entire step of exponential Euler."""
    h = Ref(STEP)
    drift, spread = h * velocity if exponential else sp.S.Zero, Power(h, sp.S.Half)
    if name in system.rates:
        exponent = h * Ref(system.rates[name], velocity.indices)
        # The leak also damps the noise during the step. This gives the exact Ornstein-Uhlenbeck variance.
        drift, spread = drift * Exprel(exponent), spread * Power(Exprel(2 * exponent), sp.S.Half)
    return drift if draw is None else drift + Ref(system.noises[name], velocity.indices) * spread * draw


def step(system: System, solver: Solver, known: list[str]) -> Program:
    """The program from stage 0's `known` values to the next activations, which its last statement writes."""
    if not system.velocities:
        return Program(())
    inputs = (*whole([ACTIVATIONS, VELOCITIES]), *whole(known))
    return Program((*stages(system, solver, known), update(system, solver)), inputs)


def combination(system: System, row: Row) -> sp.Expr:
    """h Σ weight · slope."""
    d = system.arrays[VELOCITIES].ref
    return Ref(STEP) * sp.Add(*(sp.Rational(weight) * d.at_stage(stage) for stage, weight in enumerate(row)))


def stages(system: System, solver: Solver, known: list[str]) -> Iterator[Statement]:
    """The statements of a step between its first evaluation and its final update."""
    state, h, read = system.arrays[ACTIVATIONS], Ref(STEP), system.sources(system.velocities.values())
    if increments := system.parts(INCREMENTS):
        yield from system.program(system.needed(increments, known)).statements
        yield Hold(Ref(INCREMENTS))
    for stage, row in enumerate(solver.rows[:-1], 1):
        offset, time = sp.Rational(sum(row) + solver.diagonal), Ref(TIME, stage=stage)
        if read & {TIME, SWITCH_TIME}:
            yield Term(time, Ref(TIME) + offset * h, {})
        if SWITCH_TIME in read:
            yield Term(Ref(SWITCH_TIME, stage=stage), time + (1 - 2 * offset) * Ref(MARGIN), {})
        if ELAPSED in read or system.delays:
            yield Term(Ref(ELAPSED, stage=stage), Ref(ELAPSED) + offset * h, {})
        yield Term(state.ref.at_stage(stage), state.ref + combination(system, row), state.loops)
        if solver.diagonal:
            d = system.arrays[VELOCITIES].ref
            yield Term(d.at_stage(stage), combination(system, _predictor(solver, stage)) / h, state.loops)
        ends = whole([ACTIVATIONS], stage=stage), whole([VELOCITIES], stage=stage)
        yield Evaluation(stage, *ends, implicit=bool(solver.diagonal))


def _predictor(solver: Solver, stage: int) -> Row:
    """The weights of the slope that puts an implicit stage on the curve through the start and the last two stages.

    A stiff component's slopes are too noisy to extrapolate, but its values are not.
    """
    rows = [(), *((*row, solver.diagonal) for row in solver.rows[:-1])]
    known, weights = sorted({0, max(stage - 2, 0), stage - 1}), [-weight for weight in solver.rows[stage - 1]]
    for one in known:
        others = [sum(rows[other]) for other in known if other != one]
        share = math.prod((sum(rows[stage]) - time) / (sum(rows[one]) - time) for time in others)
        for slope, weight in enumerate(rows[one]):
            weights[slope] += Fraction(share) * weight
    return tuple(weight / solver.diagonal for weight in weights)


def update(system: System, solver: Solver) -> Term:
    state, extra = system.arrays[ACTIVATIONS], system.arrays[INCREMENTS].ref if system.parts(INCREMENTS) else 0
    return Term(system.arrays[NEXT].ref, state.ref + combination(system, solver.rows[-1]) + extra, state.loops)
