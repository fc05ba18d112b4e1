"""The interface through which the generator, the runtime and the analyses read a declaration."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping

import numpy as np
import sympy as sp

from .connections import Connection, SynapticState
from .declaration import Declaration
from .events import Event
from .expressions import nodes
from .extents import Extent
from .groups import Group, Inputs, Variable
from .measurements.density import Distribution
from .measurements.discrete import Categorical
from .measurements.distributions import distribution_of
from .parameters import Parameter
from .symbols import DataSymbol, Delay, NegLogDensity, ParameterSymbol, logistic
from .weights.structure import Structure


class Description:
    """A read-only view of a network. It is private, so unlike `Declaration` it can change between releases."""

    def __init__(self, network: Declaration) -> None:
        self.name, self.discrete, self.integrate = network.name, network.discrete, network.integrate
        observed = network._observations if network._observing else {}
        self.observations = {name: each._distribution for name, each in observed.items()}
        self.stds = {name: each._std for name, each in observed.items() if each._std}  # of those with default noise
        terms = [each._at(DataSymbol(name)) for name, each in self.observations.items()]
        terms += [] if network.error is None else [network.error]
        self.error, self.goal = sp.Add(*terms) if terms else None, network.goal  # the error includes the observations
        self.groups: Mapping[str, Group] = dict(network.groups)
        self.variables: list[Variable] = network._variables()
        self.noisy = [variable.name for variable in self.variables if variable.noise != 0]
        self.events: Mapping[str, Event] = dict(network._events)
        self.events_in_order, self.flat_in_logs = network._events_in_order, network._flat_in_logs
        inputs = {name: group._interpolate for name, group in self.groups.items() if isinstance(group, Inputs)}
        self.interpolated = [name for name, how in inputs.items() if how]
        self.cubic = [name for name, how in inputs.items() if how == "cubic"]
        self.connections: Mapping[str, Connection] = dict(network.connections)
        self.structures: Mapping[str, Structure] = {name: c._structure for name, c in self.connections.items()}
        lags = {name: c._lag for name, c in self.connections.items() if c._lag is not None}
        self.spike_delays = {name: lags.pop(name) for name in list(lags) if self.connections[name].sources[0]._spikes}
        self.lags = {name: lag for name, lag in lags.items() if isinstance(lag, np.ndarray)}
        # For each state variable on connections, the structure of those connections.
        self.synaptic: Mapping[str, Structure] = {
            v.name: v._connection._structure for v in self.variables if isinstance(v, SynapticState)
        }
        self.parameters: Mapping[str, Parameter] = dict(network._parameters)
        self.data: Mapping[str, Group] = dict(network._data)  # the group that sets the size of each data array
        self.outputs = {name: output.expr for name, output in network._outputs.items()}
        self.outputs |= {n: each._prediction() for n, each in self.observations.items() if n not in self.groups}
        self._extents = network._extents

    @functools.cached_property
    def formulas(self) -> frozenset[sp.Basic]:
        """Every node of every equation and measure. A group's `out` is among them only if one of those reads it."""
        found = [self.error, self.goal, *self.outputs.values(), *(c.term for c in self.connections.values())]
        found += [expr for v in self.variables for expr in (v.dynamics, v.start, v.noise, v.impulse)]
        found += [expr for event in self.events.values() for expr in event._formulas]
        found += [delay for delay in self.spike_delays.values() if isinstance(delay, sp.Expr)]
        return frozenset(nodes(sp.Tuple(*(expr for expr in found if expr is not None))))

    @functools.cached_property
    def likelihoods(self) -> Mapping[NegLogDensity, Distribution]:
        """The terms of the error that are negative log-densities, from observations or from `dm.errors`."""
        found = () if self.error is None else nodes(self.error)
        return {node: distribution_of(node) for node in found if isinstance(node, NegLogDensity)}

    @functools.cached_property
    def compared(self) -> sp.Expr | None:
        """The error with each likelihood of a quantity replaced by the difference of its prediction from the data."""
        own = {node: each for node, each in self.likelihoods.items() if not isinstance(each, Categorical)}
        differences = {node: each._prediction() - node.observed for node, each in own.items()}
        return None if self.error is None else self.error.xreplace(differences) if differences else self.error

    @functools.cached_property
    def idle_outs(self) -> frozenset[str]:
        """The units that have the default output function, although nothing reads it."""
        return frozenset(v.name for v in self.variables if v.out == logistic(v.a) and v.out not in self.formulas)

    @functools.cached_property
    def longest_lag(self) -> float:
        """An upper bound on the lags, from constants, connections' lag arrays and parameters' upper bounds."""
        found = self.formulas.union(nodes(sp.Tuple(*(group.out for group in self.groups.values()))))

        def bound(lag: sp.Expr) -> float:
            if lag.is_number:
                return float(lag)
            parameter = self.parameters.get(lag.name) if isinstance(lag, ParameterSymbol) else None
            upper = parameter.bounds[1] if parameter and parameter.bounds else None
            return math.inf if upper is None else float(np.max(upper))

        own = (float(lags.max(initial=0)) for lags in self.lags.values())
        return max((*own, *(bound(node.args[1]) for node in found if isinstance(node, Delay))), default=0.0)

    @functools.cached_property
    def sizes(self) -> Mapping[str, int]:
        """The number of units of all that `run[name]` gives: the groups, and then the outputs."""
        outputs = {name: getattr(self.extent(expr), "size", 1) for name, expr in self.outputs.items()}
        return {name: group.size for name, group in self.groups.items()} | outputs

    def shape(self, name: str) -> tuple[int, ...]:
        """Return the shape of a group's activations or of an output at one sample, as users see them."""
        return self.synaptic[name].value_shape if name in self.synaptic else (self.sizes[name],)

    def extent(self, expr: sp.Basic) -> Extent:
        """Return the group or connection that `expr` ranges over, or None for a scalar."""
        return self._extents.of(expr, "An expression")
