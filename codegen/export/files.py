"""Writes the header and the source of an exported network."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ...dsl.description import Description
from ..emit.loops import WIDTH, indented
from ..emit.rendering import render, with_includes
from ..ir.arrays import Array, Role
from ..ir.system import System
from ..kernel import simulator
from ..lowering.builder import Builder
from ..lowering.network import lower
from ..solvers.tableaux import Solver
from .parsing import Source
from .printing import CPrinter
from .pruning import Pruner

Stored = Callable[[System, Array], np.ndarray]  # a parameter's values, as the array stores them

# An exported run has no driver: nothing is recorded or differentiated, and nothing stops it. Its caller may change the
# activations, so a delayed quantity can always jump.
_KNOWN = {f"w.context.{member}": 0 for member in ("tape", "keys", "is_stopped", "by_samples", "probing")}
_KNOWN |= {"w.context.lossless": 1, "MAGNIFIERS": 0, "NULL": 0, "LANES": 1, "OBSERVES": 0, "CONTINUOUS": 0}
_SUPPLIED = ("report", "open_implicit")  # export.c.j2 has its own
_WHOLE = ("Values", "Clock", "Stream", "Partials")  # the structs that keep the members that no function names


def write_c(
    network: Description, stored: Stored, name: str, solver: Solver, substeps: int, dtype: str, **control: float | None
) -> tuple[str, str]:
    """Return the header and the source, without noise. `control` holds rtol, atol and max_step."""
    system = lower(network, rates=solver.exponential, located=solver.controlled, gathered=True)
    noisy, system.noises = list(system.noises), {}
    readable = _readable(system)
    kernel = simulator(network, system, solver.whole, substeps, dtype, list(readable))
    source, arrays = Source(with_includes(kernel.source)), system.arrays
    known = source.constants | _KNOWN | {f"w.context.{setting}": float(x or 0) for setting, x in control.items()}
    known["w.context.max_step"] = control["max_step"] or math.inf
    weights = {array: stored(system, arrays[array])[: arrays[array].size] for array in system.parameters.values()}
    weights = {array: x.reshape(arrays[array].shape) for array, x in weights.items()} | kernel.tables
    printer = CPrinter(Pruner(source, known, _SUPPLIED), dtype, weights, {f"{name}_{x}" for x in ("step", "observe")})
    controlled = kernel.logged and solver.controlled
    roots = ["prepare", "begin", "impose_clamps", "arrive", "advance", "readout", "broken_lanes", "flat"]
    roots += ["clear_modes"] * kernel.logged + ["review", "give_credit"] * controlled
    for root in roots + ["recall", *["remembers"] * controlled] * bool(system.delays):
        printer.add(root)

    used, real = printer.used, "float" if dtype == "float32" else "double"
    used |= {
        "Work.p",
        "Parameters",
        "Work.now",
        "Sample",
        "Sample.clock",
        "Work.context",
        "Context.clamps",
        "Context.starts",
        "Clock",
        "Stream",
    }
    used |= {"Context.reader"} if system.events else set()
    used |= {f"Control.{member}" for member in ("steps", "failure", "failed_at")}
    read = {name for name in system.streams if f"Sample.{name}" in used}
    facts = {
        "name": name,
        "real": real,
        "f": "f" * (dtype == "float32"),
        "solver": solver,
        "substeps": substeps,
        "control": control,
        "discrete": network.discrete,
        "noisy": noisy,
        "operations": kernel.logged,
        "controlled": controlled,
        "locates": controlled and bool(system.switches or system.events),
        "delays": bool(system.delays),
        "flights": bool(system.routes),
        "impulses": bool(system.impulses),
        "events": _events(system)[: len(network.events)] if kernel.logged else [],
        "data": [arrays[array] for array in system.data.values() if array in read],
        "ahead": [arrays[array] for array in system.ahead.values()],
        "curvatures": [arrays[array] for pair in system.curvatures.values() for array in pair],
        "readable": [(arrays[array], meaning) for array, meaning in readable.items()],
        "variables": _variables(system),
        "layers": [arrays[array] for array in system.activations.values() if array in system.definitions],
        "structs": dict(_structs(source, printer, name, real)),
        "weights": [_weight(system, n, x, real, printer.literal) for n, x in weights.items() if f"network.{n}" in used],
        "constants": {"LANES": 1} | source.constants,
        "functions": printer.functions,
        "used": used,
        "dimensions": lambda array: _dimensions(array.shape or (1,)),
    }
    return render("export.h.j2", **facts), render("export.c.j2", **facts)


def _structs(source: Source, printer: CPrinter, prefix: str, real: str) -> Iterator[tuple[str, list[str]]]:
    """The declarations of the members in use, for each struct in use. In the header, types need the prefix."""
    found = {}
    for name, members in reversed(source.structs.items()):  # a struct comes after those that it holds
        if name in printer.used:
            kept = (pair for pair in members.items() if name in _WHOLE or f"{name}.{pair[0]}" in printer.used)
            found[name] = [printer.declared(*pair) for pair in kept] or ["char nothing"]
    for name, lines in reversed(found.items()):
        lines = [re.sub(rf"^(const )?({'|'.join(found)}) ", rf"\1struct {prefix}_\2 ", line) for line in lines]
        yield name, [re.sub(r"^(const )?real ", rf"\1{real} ", line) for line in lines]


def _events(system: System) -> list[dict[str, Any]]:
    sizes = [system.arrays[event.fired].size for event in system.events.values()]
    rows = zip(system.events.items(), sizes, itertools.accumulate(sizes, initial=0), strict=False)
    return [{"name": name, "fired": event.fired, "size": size, "first": first} for (name, event), size, first in rows]


def _readable(system: System) -> dict[str, str]:
    """The arrays that the caller may read, each with a description. Every output is named after its group."""
    found = {}
    for group, activation in system.activations.items():
        array, output = system.arrays[activation], system.arrays[system.outputs[group]]
        if array.role is not Role.DATA:
            found[activation] = f"the activation of {'the layer ' * (group not in system.velocities)}{group}"
            found[activation] += ", for each connection in row-major order" * bool(array.mask)
        if output is not array:
            if output.label != f"{group}.out":
                own = Builder(system).value(f"out_{group}", f"{group}.out", output.ref, array.loops, hoist=False)
                system.outputs[group] = own.array
            found[system.outputs[group]] = "its output" if activation in found else f"the output of {group}"
        if group in system.velocities:
            found[system.velocities[group]] = "its velocity"
    return found | {array: f"the output {name}" for name, array in system.readouts.items()}


def _variables(system: System) -> list[dict[str, Any]]:
    tables = {"a": system.activations, "d": system.velocities, "clamp": system.clamps}
    sizes = [system.arrays[velocity].size for velocity in system.velocities.values()]
    return [
        {part: table[name] for part, table in tables.items()} | {"size": size, "first": first}
        for name, size, first in zip(system.velocities, sizes, itertools.accumulate(sizes, initial=0), strict=False)
    ]


def _weight(system: System, name: str, values: np.ndarray, kind: str, literal: Callable[[Any], str]) -> dict[str, str]:
    """A member of the weights' struct: a parameter, or a table of indices."""
    if array := system.arrays.get(name):
        note = f"{array.label}, for each connection in the list" if array.mask else array.label
    elif name in ("tap_fixed_lags", "sender_delays"):
        note, kind, values, literal = "a constant that is added to each lag", "double", values.view(float), str
    else:
        kind = "short" if abs(values).max(initial=0) < 2**15 else "long"
        note, literal = "indices for the solver or for a list of connections", str
    values = values if values.size else np.zeros(1, values.dtype)  # C has no empty arrays
    value = "\n".join(_braced(values, literal)) if values.ndim else literal(values)
    return {"name": name, "declared": f"{kind} {name}{_dimensions(values.shape)}", "note": note, "value": value}


def _dimensions(shape: tuple[int, ...]) -> str:
    return "".join(f"[{max(size, 1)}]" for size in shape)


def _braced(array: np.ndarray, literal: Callable[[Any], str]) -> list[str]:
    if array.ndim > 1:
        rows = ["\n".join(_braced(row, literal)) + "," for row in array]
        return ["{", *indented("\n".join(rows).split("\n")), "}"]
    entries = [literal(value) for value in array]
    each = (WIDTH - 16) // (max(map(len, entries)) + 2)
    rows = [", ".join(entries[first : first + each]) for first in range(0, len(entries), each)]
    return [f"{{{rows[0]}}}"] if len(rows) == 1 else ["{", *indented(f"{row}," for row in rows), "}"]
