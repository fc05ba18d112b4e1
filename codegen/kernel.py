"""Generates a network's kernel in four steps: lower, build the solver's step, differentiate, and emit."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass

import numpy as np

from ..dsl.description import Description
from ..dsl.expressions import nodes
from ..dsl.symbols import Frozen
from .autodiff.chain_rule import active_arrays
from .autodiff.sharing import share_costly_values
from .emit.cython import CythonWriter, Needs
from .emit.lifetimes import local_arrays
from .emit.rendering import render
from .emit.structs import Offsets, Structs, stored
from .ir.arrays import Role
from .ir.program import Program, Term
from .ir.system import ACTIVATIONS, STEP, VELOCITIES, System, ascii_name
from .lowering.delays import check_delays
from .lowering.network import lower, thaw
from .lowering.storage import choose_storage
from .lowering.switches import check_delayed_switches, objection, state_threshold
from .programs import (
    Programs,
    add_running_sums,
    adjoint_programs,
    examining_programs,
    lag_programs,
    moving_in_jumps,
    stepping_tangents,
    tangent_programs,
    value_programs,
    weight_programs,
)
from .solvers.jacobian import jacobian
from .solvers.modes import hold_modes
from .solvers.operations import INTO_STEP, PRESENT, ROUNDS, add_operation_vectors, needs_operations, operation_facts
from .solvers.small_lu import written_out
from .solvers.sparse_lu import factors
from .solvers.spike_timing import stop_timers
from .solvers.step import NEXT, add_state_vectors
from .solvers.tableaux import Solver
from .solvers.time_switches import move_switches_inside

# What each variant of a kernel differentiates:
#   adjoint  the loss, by the adjoint method
#   forward  the loss and the run, by forward sensitivities
#   vjp      the run, by the adjoint method, for model.vjp
#   thawed   the dynamics, ignoring dm.frozen, for model.jacobian
VARIANTS = ("adjoint", "forward", "vjp", "thawed")


@dataclass(frozen=True)
class Kernel:
    """A kernel's source, and the information that the runtime needs to call it. It holds no SymPy expression."""

    source: str
    system: System
    structs: Offsets
    tables: dict[str, np.ndarray]  # of indices, in the order in which the kernel receives them
    logged: bool  # whether it logs a sequence of operations, instead of taking equal steps
    operations: int  # roughly how many one evaluation of the network takes
    freezes: bool  # whether the dynamics has dm.frozen
    objection: str | None = None  # the reason why the gradient is refused
    threshold: str | None = None  # a quantity that jumps at a threshold, where the gradient ignores the crossing time


def generate(network: Description, solver: Solver, substeps: int, dtype: str, variant: str) -> Kernel:
    how = {"rates": solver.exponential, "cotangents": variant == "vjp", "located": solver.controlled}
    system = lower(network, **how, overridable=True, gathered=True)
    if variant == "thawed":
        thaw(system)
    trained = [*system.states, *(name for name, array in system.arrays.items() if array.trainable)]
    trained += [delay.past for delay in system.delays]
    given = [*system.streams, *system.given_starts.values()]
    moving = [*trained, *given] if variant == "vjp" else trained
    logged = needs_operations(system, solver)
    in_jumps = moving_in_jumps(system) if logged else []
    fired = [event.fired for event in system.events.values()]
    refusal = objection(system, _active(system, [*moving, *system.sums, *fired]), solver.controlled)
    sees = solver.controlled or network.discrete  # a discrete map has no crossing time
    threshold = None if sees else state_threshold(system, _active(system, trained))
    add_solver(network, system, solver)
    add_running_sums(system)
    anything = _active(system, [*moving, *system.sums, *in_jumps])
    share_costly_values(system, anything)

    values = value_programs(system, solver)
    # Within a sample, the means over the trial are constants. Their own derivatives pass through the running sums.
    means = active_arrays(system, values["averages"], [s for s, term in system.sums.items() if term in anything])
    derived = weight_programs(system, values, means, active_arrays(system, values["error"], means))
    active = active_arrays(system, _joined(values, without="averages"), moving)
    derived |= (tangent_programs if variant == "forward" else adjoint_programs)(system, values, active)
    if logged and solver.controlled:
        probed = active_arrays(system, _joined(values, without="averages"), trained)
        derived |= stepping_tangents(system, values, probed)
    if system.delays:
        derived |= lag_programs(system, values, active)

    template = "forward.pyx.j2" if variant == "forward" else "adjoint.pyx.j2"
    kernel = _emit(template, system, solver, substeps, dtype, values, derived)
    return dataclasses.replace(kernel, objection=refusal, threshold=threshold)


def simulator(
    network: Description, system: System, solver: Solver, substeps: int, dtype: str, shown: list[str]
) -> Kernel:
    """A kernel that only runs a lowered network, in plain loops. The export prints it as C."""
    system.sums, system.error, system.speed, system.unmet = {}, None, None, None
    add_solver(network, system, solver)
    add_running_sums(system)
    values = value_programs(system, solver)
    # After a step, the layers are read out without evaluating the dynamics, so the readout must compute all it needs.
    layers = (array for array in shown if array not in system.velocities.values())
    values["readout"] = system.program(system.needed(layers, system.with_role(Role.CONSTANT)))
    del values["averages"]
    return _emit("adjoint.pyx.j2", system, solver, substeps, dtype, values, {}, exported=True)


def _emit(
    template: str,
    system: System,
    solver: Solver,
    substeps: int,
    dtype: str,
    values: Programs,
    derived: Programs,
    exported: bool = False,
) -> Kernel:
    """Write the source. The tape keeps what the `derived` programs read."""
    logged, programs, lu_tables = needs_operations(system, solver), values | derived, {}
    rests = bool(solver.fallback or solver.diagonal) and not (system.delays or exported)
    operations = operation_facts(system, solver) | {"RESTS": int(rests)} if logged else {}
    if logged and solver.controlled:
        programs |= examining_programs(system, values)
    written_lu = None
    if logged and solver.implicit:
        slopes = jacobian(system, values["dynamics"])
        plan = factors(system.arrays[ACTIVATIONS].size, slopes.nodes, slopes.rows, slopes.columns, slopes.places)
        programs["jacobian"], lu_tables, starts = slopes.program, plan.tables, plan.tables["lu_starts"]
        operations |= {"UNKNOWNS": slopes.nodes, "SOLVED_FOR": plan.solved_for, "IMPLICIT_COST": round(plan.cost)}
        written_lu = None if exported else written_out(plan, system.arrays[ACTIVATIONS].size)
        operations |= {"ENTRIES": int(starts[-1]), "FACTORS": int(starts[plan.solved_for])}

    needs = Needs(local_arrays(system, programs.values()), exported)
    bodies = _bodies(system, programs, needs, dtype, logged)
    kept = _read_by(system, derived) | ({INTO_STEP, PRESENT} if system.delays else set())
    kept |= {ROUNDS} & system.arrays.keys() | {VELOCITIES for delay in system.delays if delay.trained}
    in_steps = ("step_", "implicit_step_", "dynamics_")
    outside_steps = _read_by(system, {name: own for name, own in derived.items() if not name.startswith(in_steps)})
    inside = _read_by(system, {name: own for name, own in derived.items() if name.startswith(in_steps)})
    inside = kept if system.delays else inside | {ROUNDS, STEP} & kept  # a delay is read again within a step
    structs = Structs(system, needs, kept, inside, outside_steps if logged else set())
    facts = {"title": ascii_name(system.name), "solver": solver, "substeps": substeps, "dtype": dtype, "stored": stored}
    facts |= {"operations": operations, "lu_tables": lu_tables, "written_lu": written_lu}
    facts["lends"] = bool(solver.fallback) and not (solver.borrows or exported)
    source = render(template, system=system, structs=structs, bodies=bodies, **facts)
    count = sum(map(_operations, system.program(system.with_role(Role.VALUE)).terms))
    dynamics = system.program(system.needed(system.velocities.values())).terms
    freezes = any(isinstance(node, Frozen) for term in dynamics for node in nodes(term.expr))
    tables = structs.tables | lu_tables
    return Kernel(source, system.outline(), structs.offsets(), tables, logged, count, freezes)


def _operations(term: Term) -> int:
    each = sum(10 if node.is_Function else 1 for node in nodes(term.expr))
    return each * math.prod(axis.size for axis in term.loops.values())


def add_solver(network: Description, system: System, solver: Solver) -> None:
    """Add the arrays that the solver needs to a lowered system."""
    if solver.controlled and system.velocities:
        check_delayed_switches(system)
        hold_modes(system)
    elif not network.discrete:
        move_switches_inside(system)
    if not solver.controlled:
        stop_timers(system)
    check_delays(system)
    choose_storage(system)
    add_state_vectors(system, solver)
    if needs_operations(system, solver):
        add_operation_vectors(system, solver)
    else:
        system.add(NEXT, "next A", Role.STATE, system.arrays[ACTIVATIONS].axes, overwrites=ACTIVATIONS)


def _active(system: System, sources: list[str]) -> set[str]:
    return active_arrays(system, system.program(system.definitions), sources)


def _read_by(system: System, programs: Programs) -> set[str]:
    return {system.arrays[name].shares or name for program in programs.values() for name in program.reads()}


def _joined(programs: Programs, without: str) -> Program:
    return Program(tuple(s for name, program in programs.items() if name != without for s in program.statements))


def _bodies(system: System, programs: Programs, needs: Needs, dtype: str, logged: bool) -> dict[str, str]:
    parts: dict[str, list[Program | str]] = {name: [program] for name, program in programs.items()}
    if not logged:
        # A step ends by overwriting the activations, so they are recorded on the tape just before that.
        step = programs["step"]
        parts["step"] = [Program(step.statements[:-1], step.inputs), "record(w)", Program(step.statements[-1:])]
    return {name: CythonWriter(system, needs, dtype).body(*own) for name, own in parts.items()}
