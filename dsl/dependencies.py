"""Finds the parameters and data that a network's results do not depend on.

Python can silently drop part of an equation, as when `x.a == 0` evaluates to False. Whatever the cause, something that
was declared is then left unused, and this module detects that. It also finds spreads that a fit cannot determine.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable

import sympy as sp

from . import values
from .callers import warn
from .description import Description
from .groups import Inputs, Variable
from .measurements.continuous import Normal, Uniform
from .measurements.priors import random_effects, read_by
from .parameters import Parameter, default_init
from .symbols import DataSymbol, ParameterSymbol, Quantity, Total

_HINT = "If this is unexpected, check the equations for == or !=, which do not compare a quantity's values."


def warn_of_unused(network: Description) -> None:
    """Warn about trained parameters that cannot affect the error, and about inputs and data that nothing reads."""
    sources = _sources(network)
    shown = [group.out for group in network.groups.values() if not isinstance(group, Inputs)]
    shown += [group.a for group in network.groups.values() if not isinstance(group, Inputs)]
    shown += [*(expr for event in network.events.values() for expr in event._timing), *network.outputs.values()]
    read = scored = _reached([*shown, network.error, network.goal], sources)
    if network.error is not None:
        by_length = network.integrate in ("length", "frozen-length")
        scored = _reached([network.error, *(variable.d for variable in network.variables if by_length)], sources)

    # What a prior reads reaches the loss.
    scored = scored | _reached(
        (x for own in network.parameters.values() if own.prior for x in own.prior._arguments), {}
    )
    trained = (name for name, each in network.parameters.items() if each.trainable and not _is_default_bias(each))
    if idle := [name for name in trained if ParameterSymbol(name) not in scored]:
        where = "in the equations" if network.error is None else "that the error reads"
        warn(
            f"In {network.name!r}, these trained parameters reach nothing {where}, so their gradient is 0: "
            f"{values.shown(idle)}. Use each, remove it or pass trainable=False. {_HINT}"
        )
    if unread := [name for name in network.data if DataSymbol(name) not in read]:
        warn(
            f"In {network.name!r}, these inputs or data reach nothing, so their values are ignored: "
            f"{values.shown(unread)}. Connect or use each, or remove it. {_HINT}"
        )


def warn_of_spreads(network: Description, fixed: Collection[str]) -> None:
    """Warn of a spread between values that are not integrated out, since the best fit then says nothing about it."""
    own, effects = network.parameters, random_effects(network.parameters)
    trained = [name for name, each in own.items() if each.trainable and name not in (*fixed, *effects)]
    if trained and (held := [name for name in effects if name in fixed]):
        warn(
            f"The random effect {held[0]!r} is held, so it is not integrated out, and {trained[0]!r} is fitted as if "
            "each subject's effect were known. To integrate it out, add it to only=, or take it out of fixed=."
        )
    if not (priors := {name: prior for name in trained if (prior := own[name].prior)}):
        return
    free = [name for name in trained if name not in priors]
    products = [node.args for node in _reached([network.error], _sources(network)) if isinstance(node, sp.Mul)]
    for name, prior in priors.items():
        for spread in read_by(prior._spread()):
            if spread in free and not (own[spread].range()[0] > 0).all():
                warn(
                    f"The spread {spread!r} is trained together with {name!r}, which is not a random effect, so the "
                    "loss falls without end as both shrink. Hold the spread, give it a dm.LogNormal prior, or draw "
                    "from the posterior with dm.sample."
                )
        if own[name].by and isinstance(prior, Normal) and prior._arguments[0].is_zero:
            for spread in free:
                if any({ParameterSymbol(name), ParameterSymbol(spread)} <= set(factors) for factors in products):
                    warn(
                        f"{spread!r} multiplies {name!r}, whose prior has nothing trained, so the loss falls as the "
                        f"one grows and the other shrinks. For a random effect, write {name!r} alone, with the prior "
                        f"dm.Normal(0, {spread}). The product suits only dm.sample."
                    )


def data_by_sum(expr: sp.Basic) -> list[set[str]]:
    """Return the names of the data read directly in each dm.sum and outside all sums, omitting empty sets."""
    sums = [node.args[0] for node in _reached([expr], {}) if isinstance(node, Total)]
    found = (
        {node.name for node in _reached([each], {}, Total) if isinstance(node, DataSymbol)} for each in (expr, *sums)
    )
    return [names for names in found if names]


def _is_default_bias(parameter: Parameter) -> bool:
    """Return whether this is the bias that a group gets by default, even if its dynamics never read `net`."""
    init = parameter.init
    return parameter.name.endswith(".bias") and isinstance(init, Uniform) and init == default_init(parameter.shape[0])


def _sources(network: Description) -> dict[sp.Basic, list[sp.Basic]]:
    """Map each symbol to the expressions that it is computed from."""
    sources: dict[sp.Basic, list[sp.Basic]] = {}
    for name, group in network.groups.items():
        net = Quantity(f"{name}.net")
        sources[net] = [ParameterSymbol(f"{name}.bias")]
        if isinstance(group, Variable):
            sources[group.a], sources[group.d] = [group.d, group.start, group.noise, group.impulse], [group.dynamics]
        elif not isinstance(group, Inputs):
            sources[group.a] = [net]
    for name, connection in network.connections.items():
        if event := network.events.get(connection.sources[0].name):
            sources[connection.target.a] += [connection.term, *event._timing]
            sources[connection.target.a] += [connection._lag] if isinstance(connection._lag, sp.Expr) else []
        else:
            sources[connection.target.net].append(connection.term)
        structure = network.structures[name]
        holders = [structure.shared] if structure.shared else [weights.name for weights in structure.weights]
        sources[connection.w] = list(map(ParameterSymbol, holders))
    for event in network.events.values():
        for name, value in event.reset.items():
            sources[network.groups[name].a] += [value, *event._timing]
    return sources


def _reached(
    roots: Iterable[sp.Basic | None], sources: dict[sp.Basic, list[sp.Basic]], closed: type | tuple[()] = ()
) -> set[sp.Basic]:
    """Return every node that the roots depend on, without descending into nodes of the type `closed`."""
    seen: set[sp.Basic] = set()
    waiting = [root for root in roots if root is not None]
    while waiting:
        if (node := waiting.pop()) not in seen:
            seen.add(node)
            waiting += () if isinstance(node, closed) else sources.get(node, node.args)
    return seen
