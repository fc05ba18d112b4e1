"""Connections between groups, and the state variables on them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from . import values
from .exceptions import DeclarationError
from .expressions import delay, expression
from .groups import Group, Owner, Part, Receiver, Variable
from .symbols import AtEnd, ParameterSymbol, label
from .weights.structure import Structure


class End(Part):
    """The units at one end of a connection, as returned by `c.pre`, `c.post`, `c.first` and `c.second`.

    Its quantities have one value per connection, so they can be combined with `c.w` in a connection's term.
    """

    _instead = dict.fromkeys(("net", "d", "decay", "data", "parameter"), " For any other quantity, use c.pre.of(expr).")

    def __init__(self, connection: Connection, *axes: int) -> None:
        self._connection, self._axes = connection, axes
        self.name = f"{connection.name}.{('post', 'pre', 'second')[axes[0]]}"

    @property
    def a(self) -> sp.Expr:
        """The activation of these units. For a pair of sources, use `c.first.a` or `c.second.a`."""
        return self.of(self._connection._ends[self._axes[0]].a)

    @property
    def out(self) -> sp.Expr:
        """The output of these units. For `c.pre` of a sigma-pi connection, it is the product of both outputs."""
        ends = self._connection._ends
        return sp.Mul(*(End(self._connection, axis).of(ends[axis].out) for axis in self._axes))

    def of(self, expr: Any) -> sp.Expr:
        """Read any quantity of these units, such as a state variable or a parameter, at each connection.

        Args:
            expr: An expression with one value per unit of the group at this end.

        Returns:
            An expression with one value per connection. At the source end, it includes the connection's delay.
            A delayed spike, however, reads the value at its arrival.

        Raises:
            DeclarationError: If `expr` is not a valid expression, or this is `c.pre` of a sigma-pi connection.
        """
        name = self._connection.name
        if len(self._axes) > 1:
            raise DeclarationError(f"{name!r} has two sources, so c.pre is ambiguous. Use c.first or c.second.")
        expr = expression(expr, f"A quantity at an end of {name!r}")
        expr = expr if expr.is_number else AtEnd(expr, label(name), sp.Integer(self._axes[0]))
        lag = None if self._connection._ends[1]._spikes else self._connection._lag
        return delay(expr, lag) if self._axes[0] and isinstance(lag, sp.Expr) else expr


class Connection(Part):
    """Weights from one group, or from a pair of groups, to another group. Create one with `net.connect`.

    Attributes:
        name: The connection's name, which is normally also the key of its weights in `params`.
    """

    def __init__(
        self, network: Owner, name: str, ends: tuple[Group, ...], structure: Structure, lag: sp.Expr | np.ndarray | None
    ) -> None:
        self.name, self._network, self._ends, self._structure, self._lag = name, network, ends, structure, lag
        self._term: sp.Expr = self.w if ends[1]._spikes else self.w * self.pre.out

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the weights: `(target, source)`, or `(target, first, second)` for sigma-pi weights."""
        return tuple(end.size for end in self._ends)

    @property
    def target(self) -> Receiver:
        """The group that the connection leads to."""
        return self._ends[0]  # type: ignore[return-value]

    @property
    def sources(self) -> tuple[Group, ...]:
        """The source groups: a tuple of one group, or of two for a sigma-pi connection."""
        return self._ends[1:]

    @property
    def w(self) -> sp.Expr:
        """The weight, as an expression with one value per connection."""
        return ParameterSymbol(self.name)

    @property
    def T(self) -> Transpose:
        """The transposed weights, to share with another connection through `net.connect(..., weights=c.T)`.

        Raises:
            DeclarationError: If the connection is sigma-pi.
        """
        if len(self._ends) != 2:
            raise DeclarationError(
                f"{self.name!r} is sigma-pi, and only a matrix has a transpose. Use weights={self.name}."
            )
        return Transpose(self)

    @property
    def post(self) -> End:
        """The target end of each connection, with the quantities `.a`, `.out` and `.of(expr)`."""
        return End(self, 0)

    @property
    def pre(self) -> End:
        """The source end of each connection, with the quantities `.a`, `.out` and `.of(expr)`."""
        return End(self, *range(1, len(self._ends)))

    @property
    def first(self) -> End:
        """The first source of a sigma-pi connection, with the quantities `.a`, `.out` and `.of(expr)`."""
        return End(self, 1)

    @property
    def second(self) -> End:
        """The second source of a sigma-pi connection, with the quantities `.a`, `.out` and `.of(expr)`.

        Raises:
            DeclarationError: If the connection has only one source.
        """
        if len(self._ends) < 3:
            raise DeclarationError(f"{self.name!r} has one source. Use c.pre, or connect a pair of groups.")
        return End(self, 2)

    @property
    def term(self) -> sp.Expr:
        """The expression that each connection adds to its target's `net`. Assign to it to change the synapse model.

        The default is `c.w * c.pre.out`. If the source is an event, the default is `c.w`, and the term is added to the
        target's activation when the spike arrives.

        Raises:
            DeclarationError: If the assigned value is not a valid expression with one value per connection.
        """
        return self._term

    @term.setter
    def term(self, expr: Any) -> None:
        self._term = self._network._checked(expr, f"The term of {self.name!r}", self)

    def parameter(
        self,
        name: str,
        init: Any,
        trainable: bool = True,
        bounds: Any = None,
        *,
        scale: str = "linear",
        prior: Any = None,
    ) -> sp.Expr:
        """Declare a parameter with one value per connection. It has the shape and the mask of the weights.

        Args:
            name: A Python identifier that is not yet used in the network. It is the parameter's key in `params`.
            init: The initial value: a number, an array in the shape of the weights, `dm.Uniform`, `dm.LogUniform` or
                `dm.Normal`. With a sparse mask, an array is a vector over the mask's entries.
            trainable: Whether training updates the parameter.
            bounds: `(lower, upper)`, enforced after every update. Each is a number, an array, or None for no bound.
            scale: "linear", or "log" to keep the parameter positive and optimise its logarithm.
            prior: A distribution for each value, as in `net.parameter`.

        Returns:
            The parameter's symbol, for use in expressions.

        Raises:
            DeclarationError: If the name is invalid or taken, an array has the wrong shape, or `init` conflicts with
                `bounds` or `scale`.
        """
        structure = self._structure
        settings = {"owner": self.name, "mask": structure.mask, "scale": scale, "prior": prior}
        return self._network._add_parameter(name, structure.value_shape, init, trainable, bounds, **settings)

    def state(self, name: str) -> Variable:
        """Declare a state variable on each connection, such as a Hebbian trace.

        Args:
            name: A Python identifier that is not yet used in the network. Trials and runs know the variable by it.

        Returns:
            The new variable. Set its `dynamics` before you compile the network.

        Raises:
            DeclarationError: If the name is invalid or taken, the mask leaves no connections, or this connection uses
                the transposed weights of a masked one.
        """
        structure = self._structure
        if not structure.count or (structure.masked and structure.transposed):
            cause = f"is the transpose of the masked {structure.shared!r}" if structure.count else "has no connections"
            remedy = "Give it weights of its own." if structure.count else "Set some entries of its mask to 1."
            raise DeclarationError(f"{self.name!r} {cause}, so it cannot have the state {values.shown(name)}. {remedy}")
        return self._network._add_state(SynapticState(self._network, self._network._fresh_name(name, "a state"), self))


class Transpose(NamedTuple):
    """The transposed weights of a connection, as returned by `c.T`, for `net.connect(..., weights=c.T)`."""

    connection: Connection


class SynapticState(Variable):
    """A state variable with one differential equation per connection. Create one with `c.state`."""

    def __init__(self, network: Owner, name: str, connection: Connection) -> None:
        super().__init__(network, name, connection._structure.count)
        self._connection, self._host = connection, connection.name

    @property
    def _extent(self) -> Connection:
        return self._connection

    @property
    def clamped(self) -> sp.Expr:
        """Not available on connections: reading it raises `DeclarationError`."""
        raise DeclarationError(f"{self.name!r} is a state on connections, and only units have `clamped`.")

    def parameter(
        self,
        name: str,
        init: Any,
        trainable: bool = True,
        bounds: Any = None,
        *,
        by: str | None = None,
        scale: str = "linear",
        prior: Any = None,
    ) -> sp.Expr:
        """Declare a parameter with one value per connection, as `c.parameter` does.

        Args:
            name: A Python identifier that is not yet used in the network. It is the parameter's key in `params`.
            init: The initial value: a number, an array in the shape of the weights, or a distribution.
            trainable: Whether training updates the parameter.
            bounds: `(lower, upper)`, enforced after every update. Each is a number, an array, or None for no bound.
            by: Must be None, because parameters on connections cannot vary by subject or trial.
            scale: "linear", or "log" to keep the parameter positive and optimise its logarithm.
            prior: A distribution for each value, as in `net.parameter`.

        Returns:
            The parameter's symbol, for use in expressions.

        Raises:
            DeclarationError: If `by` is given, or for any reason that `c.parameter` gives.
        """
        if by is not None:
            raise DeclarationError(
                f"{self.name!r} is a state on connections, whose parameters have no by=. Use net.parameter."
            )
        return self._connection.parameter(name, init, trainable, bounds, scale=scale, prior=prior)

    def data(self, name: str) -> sp.Expr:
        """Not available on connections. Read the data of one end instead, with `c.pre.of(g.data(name))`.

        Args:
            name: The name of the data.

        Raises:
            DeclarationError: Always.
        """
        raise DeclarationError(
            f"{self.name!r} is a state on connections, and data belongs to units. Read it as c.pre.of(g.data(name)), "
            "or fix a value for each connection with c.parameter(name, array, trainable=False)."
        )

    def state(self, name: str) -> Variable:
        """Declare another state variable on the same connections.

        Args:
            name: A Python identifier that is not yet used in the network.

        Returns:
            The new variable. Set its `dynamics` before you compile the network.

        Raises:
            DeclarationError: If the name is invalid or taken.
        """
        return self._connection.state(name)
