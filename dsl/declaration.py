"""The methods with which a user declares a network."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, TypeVar

import numpy as np
import sympy as sp
from sympy.logic.boolalg import BooleanAtom

from . import limits, parameters, values
from .connections import Connection, SynapticState, Transpose
from .events import Event, Schedule
from .exceptions import DeclarationError
from .expressions import condition, expression, survey
from .extents import Extent, Extents
from .groups import Group, Inputs, Layer, Part, Receiver, Units, Variable
from .measurements.continuous import Normal
from .measurements.density import Distribution
from .measurements.observations import Observation
from .measurements.outputs import Output
from .measurements.priors import check_prior
from .parameters import Parameter
from .symbols import DataSymbol, ParameterSymbol, identity, logistic
from .weights.options import like_weights, own_weights, shared_weights
from .weights.structure import Structure

INTEGRALS = ("mean", "time", "length", "frozen-length", "samples", "final", "sum")

Function = Callable[[sp.Expr], Any]
_Group = TypeVar("_Group", bound=Group)


class Declaration(Part):
    """The groups, connections, parameters and error of a network. Each is checked when it is declared.

    Args:
        name: One line of up to 100 printable characters.
        discrete: Whether the network is a map, a ← a + d, instead of a differential equation.

    Attributes:
        name: The network's name.

    Raises:
        DeclarationError: If the name is invalid, or `discrete` is not True or False.
    """

    def __init__(self, name: str, *, discrete: bool = False) -> None:
        if not (isinstance(name, str) and name.isprintable() and 0 < len(name) <= limits.NAME_LENGTH):
            raise DeclarationError(
                f"The network's name is {values.shown(name)}. Use one line of up to {limits.NAME_LENGTH} characters."
            )
        self.name = name
        self._discrete = values.flag(discrete, "discrete=", DeclarationError)
        self._groups: dict[str, Group] = {}
        self._connections: dict[str, Connection] = {}
        self._events: dict[str, Event] = {}
        self._parameters: dict[str, Parameter] = {}
        self._data: dict[str, Group] = {}
        self._outputs: dict[str, Output] = {}
        self._observations: dict[str, Observation] = {}
        self._order: list[Group | Connection | Parameter | DataSymbol | Output] = []
        self._extents = Extents(name, self._groups, self._connections, self._parameters, self._data)
        self._error: sp.Expr | None = None
        self._goal: sp.Basic | None = None
        self._integrate: str | None = None
        self._observing = True  # in a derived network, the observations only declare their data and parameters
        self._flat_in_logs = False  # whether no prior on a log scale means flat in the logarithm, as in PEtab 1
        self._events_in_order = True  # in fits of formats 1 and 2, simultaneous resets all read the state before them

    @property
    def discrete(self) -> bool:
        """Whether the network is a map, a ← a + d, with samples one time unit apart."""
        return self._discrete

    @property
    def groups(self) -> Mapping[str, Group]:
        """A read-only mapping from names to the groups and to the state variables declared with `state`."""
        return MappingProxyType(self._groups)

    @property
    def connections(self) -> Mapping[str, Connection]:
        """A read-only mapping from names to the connections."""
        return MappingProxyType(self._connections)

    @property
    def error(self) -> sp.Expr | None:
        """The error at one sample, E(t, A, D), or None if it has not been set. Assign a scalar expression to it.

        It may read the time, activations, velocities, data and parameters. `dm.errors` has ready-made measures, and
        `integrate` sets how the error is combined over a trial into the loss. Observations add their terms to it.

        Raises:
            DeclarationError: If the assigned value is not a valid scalar expression of this network.
        """
        return self._error

    @error.setter
    def error(self, expr: Any) -> None:
        self._error = None if expr is None else self._checked(expr, "The error", None, velocity=True)

    @property
    def goal(self) -> sp.Basic | None:
        """The condition at which `dm.train(..., until="goal")` stops, or None if it has not been set.

        Assign a condition such as `abs(y.a - y.data("target")) < 0.1`. The goal is met when it holds for every unit at
        the last sample of every trial. Units whose target is NaN are ignored.

        Raises:
            DeclarationError: If the assigned value is not a condition on this network, or reads `dm.over_time`.
        """
        return self._goal

    @goal.setter
    def goal(self, holds: Any) -> None:
        if holds is not None:
            holds = condition(holds, "The goal")
            self._extents.of(holds, "The goal")
            _refuse_means(holds, "The goal")
        self._goal = holds

    @property
    def integrate(self) -> str:
        """How the errors at the samples of a trial are combined into the loss. Assign one of these names.

        - "mean" (the default): the mean over all samples of all trials, so that each reading counts once.
        - "time": each trial's mean, weighted by the time to the next sample.
        - "samples": each trial's unweighted mean, so that each trial counts once.
        - "length": the mean, weighted by the distance that the state travels.
        - "frozen-length": the same, with no gradient through those distances.
        - "final": the error at the last sample.
        - "sum": the sum over all samples and trials, as a likelihood needs. It is the default with observations
          or priors.

        Raises:
            DeclarationError: If any other value is assigned.
        """
        density = self._observations or any(parameter.prior for parameter in self._parameters.values())
        return self._integrate or ("sum" if density else "mean")

    @integrate.setter
    def integrate(self, how: str) -> None:
        self._integrate = values.one_of(how, INTEGRALS, "net.integrate", DeclarationError)

    def state(self, name: str, start: Any = 0, size: int = 1) -> Variable:
        """Declare a state variable, with no bias, no output function and no default dynamics.

        Args:
            name: A Python identifier that is not yet used in the network.
            start: The initial value: a number, or an expression of parameters, data and other variables' starts.
            size: The number of units.

        Returns:
            The new variable, which stands for its value in expressions. Set its `dynamics` before you compile.

        Raises:
            DeclarationError: If the name is invalid or taken, `size` is not from 1 to 1,000,000, or `start` is not a
                valid expression of that size.
        """
        name = self._fresh_name(name, "a state variable")
        variable = Variable(self, name, values.whole(size, f"The size of {name!r}", 1, limits.UNITS, DeclarationError))
        variable.start = start
        return self._add_state(variable)

    def inputs(self, name: str, size: int, output: Function = identity, *, interpolate: str = "hold") -> Inputs:
        """Declare a group of input units, whose activations are the trials' data of the same name.

        Args:
            name: A Python identifier that is not yet used in the network.
            size: The number of units.
            output: A function of a SymPy expression that gives `out` from the activation.
            interpolate: "hold" keeps each sample's value until the next sample. "linear" interpolates between them,
                and "cubic" follows a spline through them.

        Returns:
            The new group, with the quantities `a` and `out`.

        Raises:
            DeclarationError: If the name is invalid or taken, `size` is not from 1 to 1,000,000, `output` does not give
                a valid expression, or `interpolate` is unknown.
        """
        values.one_of(interpolate, ("hold", "linear", "cubic"), "interpolate", DeclarationError)
        if isinstance(name, str) and name in self._data:
            raise DeclarationError(f"{name!r} already names data. Give the inputs another name.")
        group = self._add_group(Inputs, name, size, False, output=output)
        group._interpolate = None if interpolate == "hold" else interpolate
        return group

    def units(
        self, name: str, size: int, output: Function = logistic, decay: Function = identity, bias: Any = True
    ) -> Units:
        """Declare a group of units with state. Until you assign its `dynamics`, da/dt = net − decay(a).

        Args:
            name: A Python identifier that is not yet used in the network.
            size: The number of units.
            output: A function of a SymPy expression that gives `out` from the activation, such as `sp.tanh`.
            decay: A function of a SymPy expression that gives the leak term `decay` from the activation.
            bias: True for a trained bias named "<name>.bias", False for no bias, or the bias's initial value: a number,
                an array or a distribution.

        Returns:
            The new group, with the quantities `a`, `out`, `net`, `decay`, `d` and `clamped`.

        Raises:
            DeclarationError: If the name is invalid or taken, `size` is not from 1 to 1,000,000, `output` or `decay`
                does not give a valid expression, or `bias` has the wrong shape.
        """
        group = self._add_group(Units, name, size, bias, output=output, decay=decay)
        group._dynamics = group.net - group.decay
        return group

    def layer(self, name: str, size: int, output: Function = identity, bias: Any = True) -> Layer:
        """Declare a group of units without state, whose activation equals their net input at every instant.

        Args:
            name: A Python identifier that is not yet used in the network.
            size: The number of units.
            output: A function of a SymPy expression that gives `out` from the activation, such as `sp.tanh`.
            bias: True for a trained bias named "<name>.bias", False for no bias, or the bias's initial value: a number,
                an array or a distribution.

        Returns:
            The new group, with the quantities `a`, `out` and `net`.

        Raises:
            DeclarationError: If the name is invalid or taken, `size` is not from 1 to 1,000,000, `output` does not give
                a valid expression, or `bias` has the wrong shape.
        """
        return self._add_group(Layer, name, size, bias, output=output)

    def parameter(
        self,
        name: str,
        init: Any,
        trainable: bool = True,
        bounds: Any = None,
        *,
        by: str | None = None,
        scale: str = "linear",
        prior: Distribution | None = None,
    ) -> sp.Expr:
        """Declare a scalar parameter.

        Args:
            name: A Python identifier that is not yet used in the network. It is the parameter's key in `params`.
            init: The initial value: a number, `dm.Uniform`, `dm.LogUniform` or `dm.Normal`.
            trainable: Whether training updates the parameter. A fixed parameter can still be changed in `params`,
                without recompiling.
            bounds: `(lower, upper)`, enforced after every update. Use None for a side without a bound.
            by: A grouping of the trials, such as "subject" or "trial". The parameter then has one value for each
                subject or trial, along the first axis of its entry in `params`.
            scale: "linear", or "log" to keep the parameter positive and optimise its logarithm.
            prior: A distribution over the parameter's own units, cut off at its bounds. Its arguments may read other
                parameters. With `by`, trained arguments make the parameter a random effect.

        Returns:
            The parameter's symbol, for use in expressions.

        Raises:
            DeclarationError: If the name is invalid or taken, `init` is not a scalar or a distribution, or `init`
                conflicts with `bounds` or `scale`.
        """
        return self._add_parameter(name, (), init, trainable, bounds, by=by, scale=scale, prior=prior)

    def output(self, name: str, expr: Any) -> sp.Expr:
        """Declare a quantity that runs record at each sample, as `run[name]`.

        Args:
            name: A Python identifier that is not yet used in the network.
            expr: A scalar expression, or one with a value for each unit of a group.

        Returns:
            The expression, for use in others.

        Raises:
            DeclarationError: If the name is invalid or taken, or `expr` is invalid, ranges over connections, or reads a
                velocity or `dm.over_time`.
        """
        name = self._fresh_name(name, "an output")
        self._outputs[name] = output = Output(name, self._on_units(expr, f"The output {name!r}"))
        self._order.append(output)
        return output.expr

    def observe(self, name: str, distribution: Any) -> None:
        """Declare that the trials' data `name` are drawn from a distribution. NaN marks a missing value.

        The loss gains their negative log-density, with all its constants. `run[name]` is the distribution's mean, a
        log-normal's median, or the probabilities of the categories.

        Args:
            name: A Python identifier. It is the key in `dm.Trials(data=...)`. It may be the name of the group or output
                that is observed, but is otherwise not yet used in the network.
            distribution: A distribution such as `dm.Poisson(x)`, whose arguments may be expressions. An expression
                alone is the mean of normal noise, whose standard deviation is the new parameter "<name>.std".

        Raises:
            DeclarationError: If the name is invalid or taken, or an expression is invalid, ranges over connections, or
                reads a velocity or `dm.over_time`.
        """
        name, what = values.identifier(name, "an observation"), f"The observation {name!r}"
        if name in self._data:
            raise DeclarationError(f"{name!r} already names data. Give the observation another name.")
        std = None if isinstance(distribution, Distribution) else f"{name}.std"
        given = Normal(expression(distribution, what)) if std else distribution
        arguments = sp.Tuple(*(self._on_units(argument, what) for argument in given._arguments))
        given, size = given._for_units(self._width(arguments, what) or 1, what)
        shown = self._groups[name].a if name in self._groups else getattr(self._outputs.get(name), "expr", None)
        if shown != given._prediction():  # otherwise run[name] has one meaning, and the name can be shared
            self._fresh_name(name, "the observation")
        if std:
            self._parameters[std] = parameters.declare(std, (), 1.0, scale="log")
            given = Normal(arguments[0], ParameterSymbol(std))
        self._observations[name] = self._data[name] = Observation(self, name, size, given, std)
        self._order.append(self._observations[name])

    def event(
        self,
        name: str,
        when: Any,
        reset: Mapping[Variable, Any] | None = None,
        *,
        refractory: Any = None,
        surrogate: float | None = None,
        delay: Any = None,
        priority: Any = None,
        persistent: bool = True,
        at_start: bool = False,
        pending: int = limits.USUAL_PENDING,
    ) -> Event:
        """Declare an event, which fires for each unit whose condition changes from false to true.

        With `delay`, `priority` or `at_start`, the event is scheduled, as in SBML. Scheduled events take effect one at
        a time, and before a sample that has the same time. They need a scalar condition, and error control.

        Args:
            name: A Python identifier that is not yet used in the network. It is the event's key in `run.events`.
            when: An inequality such as `v.a > 1`, or several joined with `&` and `|`.
            reset: A dict from state variables to their values after the event, such as `{v: 0}`.
            refractory: A duration, or an expression for one, which is computed when a unit fires. For that long the
                unit cannot fire, and the variables that the event both resets and tests are held.
            surrogate: The width of the surrogate gradient for fixed-step solvers. A spike is given the slope of
                logistic(margin / surrogate), where the margin is the amount by which the condition holds. The solvers
                "adaptive" and "stiff" ignore it, and "auto" refuses it.
            delay: The time from the trigger until the event takes effect, computed at the trigger. The reset is
                computed when it takes effect, except for its parts in `dm.at_trigger`.
            priority: An expression. Of the events that are due at one moment, the highest takes effect first.
            persistent: If False, an event is dropped if its condition becomes false before it has taken effect.
            at_start: If True, a condition that holds at the start triggers the event.
            pending: How many triggers may wait at a time. A run that needs more fails.

        Returns:
            The event. Use it as the source in `connect` to send spikes.

        Raises:
            DeclarationError: If the name is invalid or taken; `when` is not an inequality, or reads a velocity,
                `dm.over_time` or a quantity on connections; `reset` names anything but a state variable of matching
                size; `refractory` is negative; `surrogate` is not positive; or a scheduled event is not a scalar, or
                has `refractory`.
        """
        name, what = self._fresh_name(name, "an event"), f"The condition of {name!r}"
        schedule = Schedule(delay, priority, persistent, at_start, pending).checked(self, name)
        if schedule and sum(bool(event._schedule) for event in self._events.values()) >= limits.SCHEDULED:
            raise DeclarationError(f"A network can have at most {limits.SCHEDULED:,} scheduled events.")
        if not (schedule and isinstance(when, BooleanAtom)):
            when = condition(when, what)
        extent = self._extents.of(when, what)
        _refuse_means(when, what)
        if isinstance(extent, Connection) or survey(when, what).velocity is not None:
            raise DeclarationError(
                f"{what} reads a velocity, or a quantity on connections. Use only quantities of units, and write "
                "g.dynamics instead of g.d."
            )
        size = extent.size if extent else 1
        self._events[name] = event = Event(self, name, when, size, reset, surrogate, schedule, refractory)
        self._groups.update((variable.name, variable) for variable in event._variables)
        self._order.append(event)
        return event

    def connect(
        self,
        name: str,
        source: Group | tuple[Group, Group],
        target: Receiver | Variable,
        mask: Any = None,
        symmetric: bool = False,
        sign: Any = None,
        rank: int | None = None,
        trainable: bool = True,
        init: Any = None,
        *,
        tie: Any = None,
        weights: Connection | Transpose | None = None,
        delay: Any = None,
        prior: Distribution | None = None,
    ) -> Connection:
        """Declare weights from `source` to `target`, of shape `(target, source)`.

        Args:
            name: A Python identifier that is not yet used in the network. It is the weights' key in `params`.
            source: A group, an event that sends spikes, or a pair of groups. A pair gives sigma-pi weights of shape
                `(target, first, second)`, which multiply the product of the two outputs.
            target: Units or a layer. If the source is an event, units or one of their state variables.
            mask: An array of 0 and 1 in the shape of the weights, where 0 means no connection. With a SciPy sparse
                array, the weights are stored as a vector over its entries, in row-major order.
            symmetric: Whether the matrix is kept symmetric.
            sign: +1, −1 or 0 (unconstrained), given once for all weights, per source (Dale's law) or per connection.
            rank: The rank of a low-rank matrix. It is stored as the factors "<name>.left" and "<name>.right", or, if it
                is symmetric, as "<name>.left" and "<name>.scale".
            trainable: Whether training updates the weights.
            init: The initial weights: a number, an array or a distribution. With `rank`, a distribution or a tuple with
                one init per factor. The default is uniform with variance 1 / fan-in, and at most ±1 wide. A
                SciPy sparse matrix also gives the mask, if there is none.
            tie: An integer array in the shape of the weights. Entries with the same index share one value, and −1 means
                no connection. `dm.ties` builds the common patterns.
            weights: Another connection `c`, or `c.T`, whose weights and mask this connection shares. It cannot be
                combined with any of the options above.
            delay: A conduction delay, by which `c.pre` lags the source, or after which an event's spikes arrive. It
                is a number, an expression of scalar parameters, or a dense or sparse array in the shape of the weights.
            prior: A distribution for each independent weight, whose arguments may read scalar parameters.

        Returns:
            The new connection. Assign to its `term` to change what it adds to the target's net input.

        Raises:
            DeclarationError: If the name is invalid or taken, an end is not a suitable group of this network, an array
                has the wrong shape or values, or the options cannot be combined.
        """
        name = self._fresh_name(name, "a connection")
        ends = (target, *source) if isinstance(source, tuple | list) and len(source) == 2 else (target, source)
        for end in ends:
            if not isinstance(end, Group) or isinstance(end, SynapticState) or end._network is not self:
                raise DeclarationError(
                    f"{name!r} connects {values.shown(end)}, which is not a group of the network {self.name!r}. Pass "
                    "a group returned by its inputs, units or layer method."
                )
        if any(isinstance(end, Event) for end in ends):
            if len(ends) > 2 or not isinstance(target, Variable):
                raise DeclarationError(
                    f"{name!r} connects an event. An event must be the only source, and the target must be units or "
                    "one of their state variables."
                )
        elif not isinstance(target, Receiver):
            raise DeclarationError(
                f"{name!r} leads to {target!r}, which has no net input. Connect to units or a layer."
            )
        shape = tuple(end.size for end in ends)
        if weights is None:
            structure = own_weights(name, shape, mask, symmetric, sign, rank, tie, trainable, init, prior)
            check_prior(structure.weights[0], self._parameters)
        else:
            other = weights.connection if isinstance(weights, Transpose) else weights
            if not isinstance(other, Connection) or other._network is not self:
                raise DeclarationError(
                    f"weights= of {name!r} is {values.shown(weights)}. Pass a connection of this network, or its .T. "
                    "For initial values, use init=."
                )
            if (
                any(x is not None for x in (mask, sign, rank, tie, init, prior))
                or symmetric is not False
                or trainable is not True
            ):
                raise DeclarationError(
                    f"{name!r} uses the weights of {other.name!r}, with their mask and all their settings. "
                    f"Give the other options to {other.name!r}."
                )
            structure = shared_weights(name, shape, other.name, other._structure, other is not weights)
        lag = self._lag(name, ends, structure, delay)
        self._connections[name] = connection = Connection(self, name, ends, structure, lag)
        self._parameters.update((parameter.name, parameter) for parameter in structure.weights)
        self._order.append(connection)
        return connection

    def _lag(self, name: str, ends: tuple[Group, ...], structure: Structure, delay: Any) -> sp.Expr | np.ndarray | None:
        what = f"delay= of {name!r}"
        if delay is None:
            return None
        single = isinstance(delay, sp.Basic | Group)
        if single or not (lags := values.real_array(like_weights(structure, delay, what), what)).ndim:
            lag = self._checked(delay, what, None)
            constant = all(isinstance(symbol, ParameterSymbol) for symbol in lag.free_symbols)
            if isinstance(ends[1], Event) and (lag.is_negative or not constant):
                raise DeclarationError(f"{what} is {lag}. Use a delay of 0 or more, which reads only parameters.")
            return lag
        if lags.shape != structure.value_shape or not ((lags >= 0) & (lags < np.inf)).all():
            raise DeclarationError(
                f"{what} is {values.shown(delay)}. Use one lag, or an array of shape {structure.value_shape}, "
                "with finite lags of 0 or more."
            )
        return values.frozen_copy(lags.astype(np.float64))

    def _variables(self) -> list[Variable]:
        return [group for group in self._groups.values() if isinstance(group, Variable)]

    def _taken(self, name: str) -> Group | Connection | Parameter | Output | None:
        kinds = (self._groups, self._events, self._connections, self._parameters, self._outputs, self._observations)
        return next((kind[name] for kind in kinds if name in kind), None)

    def _fresh_name(self, name: object, what: str) -> str:
        name = values.identifier(name, what)
        if taken := self._taken(name):
            raise DeclarationError(
                f"The name {name!r} is already taken ({type(taken).__name__.lower()}). Give {what} another name. "
                "If you ran a notebook's cell twice, make the network again, from dm.Network(...) on."
            )
        if len(self._order) >= limits.DECLARATIONS:
            raise DeclarationError(
                f"A network can have at most {limits.DECLARATIONS:,} groups, connections and parameters. Put units "
                "that share their equations into one group."
            )
        return name

    def _register(self, group: Group) -> None:
        self._groups[group.name] = group
        self._order.append(group)
        if isinstance(group, Inputs):
            self._data[group.name] = group

    def _add_group(
        self,
        kind: type[_Group],
        name: str,
        size: int,
        bias: Any,
        output: Function,
        decay: Function | None = None,
    ) -> _Group:
        name = self._fresh_name(name, "a group")
        group = kind(self, name, values.whole(size, f"The size of {name!r}", 1, limits.UNITS, DeclarationError))
        if isinstance(bias, bool | np.bool_):
            bias = parameters.default_init(size) if bias else None
        if bias is not None:
            bias = parameters.declare(f"{name}.bias", (group.size,), bias, owner=name)
        self._register(group)
        try:
            group._out = group._apply(output, "output")
            if isinstance(group, Units):
                group._decay = group._apply(decay, "decay")  # type: ignore[arg-type]
        except BaseException:
            # Undo the registration, so that a corrected call can use the same name.
            self._order.remove(self._groups.pop(name))
            if kind is Inputs:
                del self._data[name]
            self._extents.forget()
            raise
        if bias is not None:
            self._parameters[bias.name] = bias
        return group

    def _add_state(self, variable: Variable) -> Variable:
        self._register(variable)
        return variable

    def _add_parameter(self, name: str, shape: tuple[int, ...], *settings: Any, **structure: Any) -> sp.Expr:
        name = self._fresh_name(name, "a parameter")
        check_prior(parameter := parameters.declare(name, shape, *settings, **structure), self._parameters)
        self._parameters[name] = parameter
        self._order.append(parameter)
        return ParameterSymbol(name)

    def _add_data(self, name: str, group: Group) -> sp.Expr:
        symbol = DataSymbol(values.identifier(name, "data"))
        if name not in self._data:
            self._data[name] = group
            self._order.append(symbol)
        if self._data[name].size != group.size:
            raise DeclarationError(
                f"The data {name!r} has {self._data[name].size} units for {self._data[name].name!r}, and "
                f"{group.name!r} has {group.size}. Give this data another name."
            )
        return symbol

    def _checked(self, value: object, what: str, extent: Extent, velocity: bool = False) -> sp.Expr:
        expr = expression(value, what)
        self._extents.require(expr, extent, what)
        if not velocity and (read := survey(expr, what).velocity) is not None:
            raise DeclarationError(
                f"{what} reads the velocity {read}, but only the error can read velocities. Use {read.owner}.dynamics."
            )
        if not velocity:
            _refuse_means(expr, what)
        return expr

    def _on_units(self, value: object, what: str) -> sp.Expr:
        """Check an expression that may be a scalar, or range over the units of any group."""
        expr = expression(value, what)
        if isinstance(extent := self._extents.of(expr, what), Connection):
            raise DeclarationError(
                f"{what} ranges over the connections of {extent.name!r}. Give a quantity of units, or use dm.sum."
            )
        return self._checked(expr, what, extent)

    def _unmeasured(self) -> None:
        """Remove all that measures a run. A derived network adds its own measures."""
        self._order = [part for part in self._order if not isinstance(part, Output)]
        self._outputs.clear()
        self._error, self._goal, self._observing = None, None, False

    def _width(self, expr: sp.Expr, what: str) -> int | None:
        """Return the number of units that `expr` ranges over, or None if it does not range over units."""
        extent = self._extents.of(expr, what)
        return extent.size if isinstance(extent, Group) else None


def _refuse_means(expr: sp.Basic, what: str) -> None:
    if survey(expr, what).means:
        raise DeclarationError(
            f"{what} reads dm.over_time, which only the error can read, because the mean is known only after the "
            "trial has ended. For a running mean, add a state variable."
        )
