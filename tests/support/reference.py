"""The numerical contract in plain NumPy, read straight off the DSL's expressions.

It shares no code with lowering, printing or the kernels. A group's values are vectors, and a connection's are
arrays with one axis for each end.
"""

import functools

import numpy as np
import scipy.special
import sympy as sp

from dynamold.dsl.connections import Connection
from dynamold.dsl.groups import Inputs, Layer

FUNCTIONS = {
    "Add": lambda *args: sum(args),
    "Mul": lambda *args: functools.reduce(np.multiply, args),
    "Max": lambda *args: functools.reduce(np.maximum, args),
    "Min": lambda *args: functools.reduce(np.minimum, args),
    "Pow": np.power,
    "Abs": np.abs,
    "erf": scipy.special.erf,
    "logistic": scipy.special.expit,
    "softplus": lambda x: np.logaddexp(0, x),
    "relu": lambda x: np.maximum(0, x),
    "Frozen": lambda x: x,
    "ITE": np.where,
    "Not": np.logical_not,
    "And": np.logical_and,
    "Or": np.logical_or,
    "StrictLessThan": np.less,
    "LessThan": np.less_equal,
    "StrictGreaterThan": np.greater,
    "GreaterThan": np.greater_equal,
}
TABLEAUX = {
    "euler": [[1]],
    "heun": [[1], [1 / 2, 1 / 2]],
    "rk4": [[1 / 2], [0, 1 / 2], [0, 0, 1], [1 / 6, 1 / 3, 1 / 3, 1 / 6]],
}


def present(structure):
    """Where there is a connection."""
    if structure.entries is None:
        return np.ones(structure.shape, bool) if structure.mask is None else structure.mask
    mask = np.zeros(structure.shape, bool)
    mask[structure.entries] = True
    return mask


def whole(structure, values):
    """With an axis for each end, from that or from a list of the connections."""
    array = np.zeros(structure.shape)
    array[present(structure)] = values if values.ndim == 1 else values[present(structure)]
    return array


class Instant:
    """One trial at one moment."""

    def __init__(self, net, params, a, data, clamp, t):
        self.net, self.params, self.a, self.data, self.clamp, self.t = net, params, a, data, clamp, t
        self.value = functools.cache(self._value)
        self.mean = None  # of an expression over the trial, once that has ended

    def _value(self, expr):
        kind = type(expr).__name__
        if expr.is_number:
            return float(expr)
        if kind in ("Time", "DataSymbol"):
            return self.t if kind == "Time" else self.data[expr.name]
        if kind == "ParameterSymbol":
            return self._parameter(expr.name)
        if kind == "OverTime":
            return self.mean(expr.args[0])
        if kind == "Quantity":
            return self._quantity(self.net.groups[expr.owner], expr.aspect)
        if kind == "Total":
            terms, over = np.asarray(self.value(expr.args[0])), self.net.extent(expr.args[0])
            if isinstance(over, Connection) and len(self._ends(expr.args[0], over)) == len(over.shape):
                terms = np.where(present(self.net.structures[over.name]), terms, 0)
            return np.nansum(terms)
        if kind == "AtEnd":
            axes = range(len(self.net.connections[expr.args[1].name].shape))
            return np.reshape(self.value(expr.args[0]), [-1 if axis == expr.args[2] else 1 for axis in axes])
        if kind in ("Named", "Unit"):
            return self.value(expr.args[1]) if kind == "Named" else self.value(expr.args[0])[int(expr.args[1])]
        if kind == "Gradient":
            return self._gradient(expr.args[0], expr.args[1].owner)
        if kind == "Piecewise":
            chosen = self.value(expr.args[-1].expr)
            for branch in expr.args[-2::-1]:
                chosen = np.where(self.value(branch.cond), self.value(branch.expr), chosen)
            return chosen + 0 * sum(self.value(data) for data in expr.atoms(sp.Symbol) if data.name in self.data)
        return (FUNCTIONS.get(kind) or getattr(np, kind))(*map(self.value, expr.args))

    def _ends(self, expr, connection):
        """A sum runs over the ends that it reads, and only one that reads them all sees the mask."""
        if self.net.extent(expr) is not connection:
            return set()
        if type(expr).__name__ == "AtEnd":
            return {int(expr.args[2])}
        if isinstance(expr, sp.Symbol):
            return set(range(len(connection.shape)))
        return set().union(*(self._ends(arg, connection) for arg in expr.args))

    def _parameter(self, name):
        params, structure = self.params, self.net.structures.get(name)
        if structure is None:
            owner = self.net.structures.get(self.net.parameters[name].owner)
            return params[name] if owner is None else whole(owner, params[name])
        if structure.shared:
            return self._parameter(structure.shared).T if structure.transposed else self._parameter(structure.shared)
        if name in params:
            return whole(structure, params[name] if structure.tie is None else params[name][structure.tie])
        left = params[f"{name}.left"]
        return left * params[f"{name}.scale"] @ left.T if structure.symmetric else left @ params[f"{name}.right"].T

    def _quantity(self, group, aspect):
        if structure := self.net.synaptic.get(group.name):
            held = ~np.isnan(self.clamp.get(group.name, np.nan)) | ~present(structure)
        else:
            held = ~np.isnan(self.clamp.get(group.name, np.full(group.size, np.nan)))
        if aspect in ("clamped", "d"):
            return held * 1.0 if aspect == "clamped" else np.where(held, 0, self.value(group.dynamics))
        if aspect == "a" and not isinstance(group, Layer):
            return self.a[group.name]
        total = self.params.get(f"{group.name}.bias", np.zeros(group.size))
        for c in self.net.connections.values():
            if c.target is group:
                terms = np.where(present(self.net.structures[c.name]), self.value(c.term), 0)
                total = total + terms.reshape(group.size, -1).sum(axis=1)
        return total

    def _gradient(self, scalar, name, step=1e-4):
        def at(shift):
            moved = self.a | {name: self.a[name] + step * shift}
            return Instant(self.net, self.params, moved, self.data, self.clamp, self.t).value(scalar)

        units = np.eye(self.a[name].size).reshape(-1, *self.a[name].shape)
        slopes = [(8 * (at(e) - at(-e)) - (at(2 * e) - at(-2 * e))) / (12 * step) for e in units]
        return np.reshape(slopes, self.a[name].shape)


def run_trial(model, params, trials, index):
    """The trial's loss, and each group's activations."""
    net, length = model._executor.network, trials.lengths[index]
    variables, rows = (
        {variable.name: variable for variable in net.variables},
        {"trial": range(trials.count)} | trials.by,
    )
    params = {name: params[name][rows[p.by][index]] if p.by else params[name] for name, p in net.parameters.items()}

    def shaped(name, values):
        if (structure := net.synaptic.get(name)) is None:
            return values
        return whole(structure, values if values.size == structure.count else values.reshape(structure.shape))

    times = np.broadcast_to(trials.times, (trials.count, trials.samples))[index, :length]
    gaps = np.append(np.diff(times), times[-1] - times[-2]) if length > 1 else np.ones(1)
    a, path, instants, speeds = {}, [], [], []
    for k, (t, gap) in enumerate(zip(times, gaps, strict=True)):
        data, clamp = ({name: x[index, k] for name, x in kind.items()} for kind in (trials.data, trials.clamp))
        clamp = {name: shaped(name, values) for name, values in clamp.items()}
        at = functools.partial(Instant, net, params, data=data, clamp=clamp)
        for name, variable in variables.items():
            if k == 0:
                ones = shaped(name, np.ones(variable.size))
                own = np.where(ones, at({}, t=t).value(variable.start), 0)
                a[name] = shaped(name, trials.start[name][index]) if name in trials.start else own
            if name in clamp:
                a[name] = np.where(np.isnan(clamp[name]), a[name], clamp[name])
        now = at(dict(a), t=t)
        path.append({name: now.value(g.a) for name, g in net.groups.items() if not isinstance(g, Inputs)})
        instants.append(now)
        speeds.append(np.sqrt(sum((now.value(variable.d) ** 2).sum() for variable in variables.values())))
        h = gap / model.substeps
        for substep in range(model.substeps):
            base, slopes, offset = a, [], 0
            for row in TABLEAUX[model.solver]:
                stage = at(a, t=t + (substep + offset) * h)
                slopes.append({name: stage.value(variable.d) for name, variable in variables.items()})
                a = {n: base[n] + h * sum(b * d[n] for b, d in zip(row, slopes, strict=True)) for n in variables}
                offset = sum(row)
    lengths = gaps * speeds if any(speeds) else gaps
    weights = {"time": gaps, "mean": None, "samples": None, "sum": None, "final": np.arange(length) == length - 1}

    @functools.cache
    def mean(expr):
        return np.average([now.value(expr) for now in instants], axis=0, weights=weights.get(net.integrate, lengths))

    for now in instants:
        now.mean = mean
    paths = {name: np.array([now[name] for now in path]) for name in path[0]}
    paths |= {name: paths[name][:, present(each)] for name, each in net.synaptic.items() if each.entries is not None}
    return mean(net.error) * (length if net.integrate == "sum" else 1), paths
