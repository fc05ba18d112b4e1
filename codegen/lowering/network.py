"""Lowers a declared network to a system of definitions in index notation."""

from __future__ import annotations

import numpy as np
import sympy as sp

from ...dsl import symbols
from ...dsl.description import Description
from ...dsl.exceptions import DeclarationError
from ...dsl.expressions import nodes, survey
from ...dsl.measurements.priors import cuts, plain, read_by, surprise
from ..ir.arrays import Axis, Loops, Ref, Role, loops_over
from ..ir.functions import Choose, Times
from ..ir.program import Term
from ..ir.system import ELAPSED, GAP, INTERVAL, MARGIN, STEP, SWITCH_TIME, TIME, WEIGHT, System
from .builder import Builder
from .derivatives import own_slope
from .jumps import held, lower_jumps
from .starts import resolve_starts
from .translation import Translator

PRIOR = "prior"


def lower(
    network: Description,
    *,
    rates: bool = False,
    cotangents: bool = False,
    located: bool = False,
    overridable: bool = False,
    priors: bool = False,
    gathered: bool = False,
) -> System:
    """Lower a network. `rates` adds the leak rates that exponential Euler needs.

    With `cotangents`, the loss is Σ cotangent · a, for model.vjp. `located` means that the solver locates the times of
    events, so that they need no surrogate gradient. `overridable` means that trials may give their own starts. `priors`
    adds the priors' sum, which is only for display, since they have kernels of their own.
    With `gathered`, what a scalar formula computes from parameters alone gets an array, and is computed once.
    """
    if not network.sizes:
        raise DeclarationError(f"The network {network.name!r} has no units. Add some with net.state or net.units.")
    system = System(network.name, "sum" if cotangents else network.integrate)
    translate = Translator(network, Builder(system, gathered), mark_sources=rates)
    try:
        _declare_parameters(translate)
        _declare_sources(translate)
        _lower_dynamics(translate, rates)
        resolve_starts(translate, overridable)
        lower_jumps(translate, located)
        _lower_readouts(translate)
        system.speed = translate.averages.speed.array
        (_lower_cotangents if cotangents else _lower_measures)(translate)
        if priors:
            _lower_priors(translate)
    except RecursionError:
        raise DeclarationError(
            f"The layers of {network.name!r} are nested too deeply. Declare them in the order of their use."
        ) from None
    return system


def thaw(system: System) -> None:
    """Remove dm.frozen. This must follow lowering, because inside dm.grad it affects values as well as derivatives."""
    for terms in system.definitions.values():
        terms[:] = [Term(t.result, t.expr.replace(symbols.Frozen, lambda x: x), t.loops, t.mask) for t in terms]


def _declare_parameters(translate: Translator) -> None:
    network, system = translate.network, translate.system
    for name, parameter in network.parameters.items():
        owner, _, part = name.partition(".")
        word = part or ("weight" if name in network.connections else "param")
        symbol = symbols.ParameterSymbol(name)
        loops: Loops
        if part and owner in network.connections:  # a factor of low-rank weights
            loops, mask = loops_over(*(Axis(name, size) for size in parameter.shape)), None
        else:
            loops, mask = translate.range(symbol)
        ref = translate.builder.array(f"{word}_{owner}", name, Role.PARAMETER, loops, mask)
        system.arrays[ref.array].trainable, system.arrays[ref.array].by = parameter.trainable, parameter.by
        if parameter.positive():
            system.positive.add(ref.array)
        translate.known[symbol], system.parameters[name] = ref, ref.array


def _declare_sources(translate: Translator) -> None:
    network, builder, system, known = translate.network, translate.builder, translate.system, translate.known
    driving = _driving_data(network)
    for name in network.data:
        symbol = symbols.DataSymbol(name)
        ref = builder.array(f"data_{name}", name, Role.DATA, *translate.range(symbol))
        known[symbol], system.data[name] = ref, ref.array
        builder.mark_missing(ref, [] if name in driving else [ref])
    known[symbols.t] = builder.array(TIME, "t", Role.SUPPLIED, {})
    builder.array(SWITCH_TIME, "t±", Role.SUPPLIED, {})
    for name, label in {STEP: "Δt", WEIGHT: "sample.weight", GAP: "sample.gap", MARGIN: "sample.margin"}.items():
        builder.array(name, label, Role.CLOCK, {})
    if network.interpolated:
        _interpolate_inputs(translate)
    for variable in network.variables:
        name, where = variable.name, translate.range(variable.a)
        known[variable.a] = builder.array(f"a_{name}", f"{name}.a", Role.STATE, *where)
        system.clamps[name] = builder.array(f"clamp_{name}", f"{name}.clamp", Role.DATA, *where).array


def _interpolate_inputs(translate: Translator) -> None:
    builder = translate.builder
    elapsed = builder.array(ELAPSED, "sample.elapsed", Role.SUPPLIED, {})
    interval = builder.array(INTERVAL, "sample.interval", Role.CLOCK, {})
    for name in translate.network.interpolated:
        symbol = symbols.DataSymbol(name)
        held, where = translate.known[symbol], translate.range(symbol)
        ahead = builder.array(f"ahead_{name}", f"{name}.next", Role.DATA, *where)
        part = Choose(interval > 0, elapsed / interval, 0)
        line, translate.system.ahead[name] = held + part * (ahead - held), ahead.array
        if name in translate.network.cubic:
            here = builder.array(f"curvature_{name}", f"{name}.curvature", Role.DATA, *where)
            there = builder.array(f"curvature_ahead_{name}", f"{name}.next_curvature", Role.DATA, *where)
            line -= interval**2 * part * (1 - part) * ((2 - part) * here + (1 + part) * there) / 6
            translate.system.curvatures[name] = here.array, there.array
        translate.known[symbol] = builder.value(f"a_{name}", f"{name}.a", line, *where, hoist=False)


def _driving_data(network: Description) -> set[str]:
    """The data that the dynamics or a layer reads, which must not be missing."""
    equations = [connection.term for connection in network.connections.values()]
    equations += [
        expr for variable in network.variables for expr in (variable.dynamics, variable.noise, variable.impulse)
    ]
    equations += [expr for event in network.events.values() for expr in event._formulas]
    equations += map(symbols.DataSymbol, network.interpolated)
    return {node.name for node in nodes(sp.Tuple(*equations)) if isinstance(node, symbols.DataSymbol)}


def _lower_dynamics(translate: Translator, rates: bool) -> None:
    network, builder, system = translate.network, translate.builder, translate.system
    for name, group in network.groups.items():
        system.activations[name] = translate(group.a).array
    for name, group in network.groups.items():
        system.outputs[name] = translate.on_units(group.out, group).array
    for variable in network.variables:
        name, where = variable.name, translate.range(variable.a)
        dynamics = held(translate, name, translate(variable.dynamics))
        velocity = builder.value(f"d_{name}", f"{name}.d", dynamics, *where, hoist=False)
        translate.known[variable.d], system.velocities[name] = velocity, velocity.array
        start = builder.value(f"start_{name}", f"{name}.start", translate(variable.start), *where, hoist=False)
        system.starts[name] = start.array
        if variable.noise != 0:
            noise = held(translate, name, translate(variable.noise))
            system.noises[name] = builder.value(f"noise_{name}", f"{name}.noise", noise, *where).array
        if rates and (rate := own_slope(builder, velocity, translate(variable.a))):
            system.rates[name] = rate.array


def _lower_readouts(translate: Translator) -> None:
    for name, expr in translate.network.outputs.items():
        label = f"{name}.predicted" if name in translate.network.data else name
        value = translate.builder.quantity(f"output_{name}", label, translate(expr), *translate.range(expr))
        translate.system.readouts[name] = value.array


def _lower_measures(translate: Translator) -> None:
    network, builder, system = translate.network, translate.builder, translate.system
    if network.error is not None:
        error = translate(network.error)
        _set_error(translate, builder.value("error", "E", error, {}, hoist=False))
        # These entries are not inside a sum that could omit them, so they must not be missing.
        unsummed = sp.Tuple(error, *(system.arrays[name].ref for name in system.means.values()))
        system.has_missing -= {data.array for data in builder.missing(unsummed)}
        system.nesting = survey(network.error, "The error").means
    if network.goal is not None:
        missed = Choose(translate(network.goal), 0, 1)
        system.unmet = builder.total("unmet", "unmet", missed, *translate.range(network.goal), hoist=False).array


def _lower_priors(translate: Translator) -> None:
    if not (chosen := [(each, each.prior) for each in translate.network.parameters.values() if each.prior]):
        return
    total, terms = translate.builder.array(PRIOR, "P", Role.VALUE, {}), []
    for parameter, prior in chosen:
        value, moves = symbols.ParameterSymbol(parameter.name), bool(read_by(*prior._arguments))
        sides = zip(parameter.range(), cuts(parameter), strict=True)
        ends = [sp.Float(end.max()) if moves and cut.all() and not np.ptp(end) else None for end, cut in sides]
        terms.append(Term(total, translate(plain(surprise(prior, value, *ends))), *translate.range(value)))
    translate.builder.define(total, terms)


def _lower_cotangents(translate: Translator) -> None:
    error, terms = translate.builder.array("error", "E", Role.VALUE, {}), []
    network, system = translate.network, translate.system
    for name, expr in ({name: group.a for name, group in network.groups.items()} | dict(network.outputs)).items():
        where = translate.range(expr)
        value = Ref(system.readouts[name], where[0]) if name in system.readouts else translate(expr)
        cotangent = translate.builder.array(f"cotangent_{name}", f"{name}.cotangent", Role.DATA, *where)
        system.cotangents[name] = cotangent.array
        terms.append(Term(error, Times(cotangent, value), *where))
    _set_error(translate, translate.builder.define(error, terms))


def _set_error(translate: Translator, error: Ref) -> None:
    translate.system.error, translate.system.loss = error.array, translate.averages.loss(error).array
