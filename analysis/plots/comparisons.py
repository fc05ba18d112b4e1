"""Finds the quantities and targets that a network's error compares, so that a plot can show them together."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy as sp

from ...dsl.description import Description
from ...dsl.expressions import nodes
from ...dsl.groups import Inputs, Variable
from ...dsl.symbols import AtEnd, DataSymbol, Gradient, Node, OverTime, ParameterSymbol, Quantity, Time, Total, Unit
from ...runtime.data.trials import Trials
from ...runtime.execution.runs import Run
from ...runtime.execution.slots import trial_rows
from ...runtime.fitting.derived import time_weights
from ...runtime.training.fit import Fit


@dataclass(frozen=True)
class Comparison:
    """The error compares `value` with `target`. `value` is the `quantity` of `group`, or of one `unit` of it."""

    group: str
    quantity: str
    value: sp.Expr
    target: sp.Expr
    unit: int | None = None


def comparisons(network: Description) -> list[Comparison]:
    """List the differences in the error, in the order in which their groups were declared."""
    if network.error is None:
        return []
    known: dict[sp.Expr, tuple[str, str]] = {}
    for name, group in network.groups.items():
        if name in network.synaptic:
            continue
        if not isinstance(group, Inputs):
            known |= {group.out: (name, "output"), group.a: (name, "activation")}
        if isinstance(group, Variable):
            known[group.d] = (name, "velocity")
    found = [c for c in dict.fromkeys(_differences(network.compared, known)) if not _on_connections(network, c)]
    # An error such as cross-entropy takes no difference. There, a group's own data is its target.
    read = set(nodes(network.error))
    for name, group in network.data.items():
        if DataSymbol(name) in read and all(comparison.group != group.name for comparison in found):
            unused = not any(c.target.has(DataSymbol(name)) for c in found)
            own = [value for value, (owner, _) in known.items() if owner == group.name and value in read]
            found += [Comparison(*known[value], value, DataSymbol(name)) for value in own[:unused]]
    return sorted(found, key=lambda comparison: (list(network.groups).index(comparison.group), comparison.unit or 0))


def of_group(found: list[Comparison], group: str) -> list[Comparison]:
    """Return a group's first comparison, or all those of that quantity if the error compares it unit by unit."""
    own = [comparison for comparison in found if comparison.group == group]
    if not own or own[0].unit is None:
        return own[:1]
    return list({c.unit: c for c in own if c.quantity == own[0].quantity and c.unit is not None}.values())


def _on_connections(network: Description, comparison: Comparison) -> bool:
    """Whether the comparison reads states or weights on connections, which do not belong to a group's units."""
    sides = sp.Tuple(comparison.value, comparison.target)
    owners = {quantity.owner for quantity in sides.atoms(Quantity)}
    owners |= {getattr(network.parameters.get(p.name), "owner", p.name) for p in sides.atoms(ParameterSymbol)}
    return not owners.isdisjoint([*network.synaptic, *network.structures])


def _differences(expr: sp.Basic, known: dict[sp.Expr, tuple[str, str]]) -> Iterator[Comparison]:
    if isinstance(expr, sp.Add) and (comparison := _as_comparison(expr, known)):
        yield comparison
    else:
        for part in expr.args:
            yield from _differences(part, known)


def _as_comparison(difference: sp.Add, known: dict[sp.Expr, tuple[str, str]]) -> Comparison | None:
    quantities = sorted(difference.atoms(Quantity), key=str)
    if difference.has(AtEnd, Gradient) or any(q.aspect not in ("a", "d") for q in quantities):
        return None
    # A velocity's target may be a field of the state. Any other target comes from the data or the time.
    velocities = [q for q in quantities if q.aspect == "d"]
    value = sp.Add(*(term for term in difference.args if term.has(*velocities or quantities)))
    rest = difference - value
    aimed = rest.has(DataSymbol, Time) or (velocities and rest.has(Quantity))
    for shown, target in ((value, -rest), (-value, rest)) if aimed else ():
        if isinstance(shown, sp.Function) and shown.func == target.func and len(shown.args) == 1:
            shown, target = shown.args[0], target.args[0]  # such as log(a) − log(target)
        whole, unit = (shown.args[0], int(shown.args[1])) if isinstance(shown, Unit) else (shown, None)
        if whole in known:
            return Comparison(*known[whole], shown, target, unit)
    given = sp.Add(*(term for term in sp.Add.make_args(rest) if term.has(DataSymbol) and not term.has(Quantity)))
    if value == 0 or given == 0 or given.has(Total) or value.has(*given.atoms(DataSymbol)):
        return None
    sign = 1 if given.could_extract_minus_sign() else -1
    return Comparison(min(value.atoms(Quantity), key=str).owner, "read-out", sign * (difference - given), -sign * given)


def evaluate(expr: sp.Expr, run: Run, trials: Trials, fit: Fit) -> np.ndarray:
    """Evaluate `expr` along a run of these trials, as `(trials, samples, units)`. Missing data is NaN."""
    samples = run.t.shape[-1]
    inside = np.arange(samples) < run.lengths[:, None]

    def value(node: Any) -> Any:
        if isinstance(node, Quantity):
            return getattr(run, node.aspect)[node.owner]
        if isinstance(node, DataSymbol):
            return trials.data[node.name][:, :samples] if node.name in trials.data else np.nan
        if isinstance(node, ParameterSymbol):
            given, by = np.asarray(fit.params[node.name]), fit.model._description.parameters[node.name].by
            if by is None:
                return given
            return given[trial_rows(fit.model._packing_for(fit.params, trials), trials)[by]].reshape(
                trials.count, 1, -1
            )
        if isinstance(node, OverTime):
            weights = _weights(run, inside, fit.model._description.integrate)[..., None]
            return np.where(weights > 0, weights * value(node.args[0]), 0).sum(axis=1, keepdims=True)
        if isinstance(node, Time):
            return run.t[..., None]
        if isinstance(node, Total):
            return np.atleast_1d(value(node.args[0])).sum(axis=-1, keepdims=True)
        if isinstance(node, Unit):
            return np.take(np.atleast_1d(value(node.args[0])), [int(node.args[1])], axis=-1, mode="clip")
        if isinstance(node, Node):
            return value(node.args[-1])
        # Users' names never reach the code that lambdify writes: dummies stand in for them.
        leaves = {leaf: sp.Dummy() for leaf in _leaves(node)}
        function = sp.lambdify(list(leaves.values()), node.xreplace(leaves), ["scipy", "numpy"])
        return function(*np.broadcast_arrays(*map(value, leaves)))

    with np.errstate(all="ignore"):
        return np.where(inside[..., None], value(expr), np.nan)


def _weights(run: Run, inside: np.ndarray, integrate: str) -> np.ndarray:
    """Return each sample's weight in the mean over its trial, as docs/reference/contract.md defines it."""
    last = np.arange(inside.shape[1]) == run.lengths[:, None] - 1
    weights = 1.0 * (last if integrate == "final" else inside)
    if integrate in ("time", "length", "frozen-length"):
        times = np.broadcast_to(run.t, inside.shape)
        for own, moments, length in zip(weights, times, run.lengths, strict=True):
            own[:length] = time_weights(moments[:length])
    if integrate in ("length", "frozen-length"):
        speeds = np.sqrt(sum((d.reshape(*inside.shape, -1) ** 2).sum(axis=2) for d in run.d.values()))
        distances = np.where(inside, weights * speeds, 0)
        weights = np.where(distances.any(axis=1, keepdims=True), distances, weights)
    return weights / weights.sum(axis=1, keepdims=True)


def _leaves(expr: sp.Basic) -> Iterator[sp.Basic]:
    if isinstance(expr, sp.Symbol | Node):
        yield expr
    else:
        for part in expr.args:
            yield from _leaves(part)
