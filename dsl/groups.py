"""Groups of units, and their state variables."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, Protocol

import sympy as sp

from . import values
from .callers import called_by_user, warn
from .exceptions import DeclarationError, MissingPartError
from .expressions import expression
from .symbols import DataSymbol, Quantity


class Owner(Protocol):
    """What a group or connection needs of the network that declared it."""

    def _taken(self, name: str) -> object: ...

    def _add_parameter(self, name: str, shape: tuple[int, ...], *settings: Any, **structure: Any) -> sp.Expr: ...

    def _add_data(self, name: str, group: Group) -> sp.Expr: ...

    def _fresh_name(self, name: object, what: str) -> str: ...

    def _add_state(self, variable: Variable) -> Variable: ...

    def _checked(self, value: object, what: str, extent: Any) -> sp.Expr: ...

    def _width(self, expr: sp.Expr, what: str) -> int | None: ...


class Part:
    """The base of everything declared. Reading or setting an unknown attribute raises an error, which catches typos."""

    name: str
    _instead: ClassVar[dict[str, str]] = {}  # advice to give for particular missing attributes

    def __setattr__(self, attribute: str, value: object) -> None:
        known = getattr(type(self), attribute, None)
        fresh = attribute.startswith("_") or (attribute in ("name", "size") and attribute not in vars(self))
        if not (fresh or (isinstance(known, property) and known.fset)):
            settable = [name for name in dir(self) if getattr(getattr(type(self), name, None), "fset", None)]
            raise DeclarationError(
                f"{attribute!r} cannot be set on {self!r}. What can be set: {values.listed(settable)}."
                + values.suggestion(attribute, settable)
            )
        super().__setattr__(attribute, value)

    if not TYPE_CHECKING:  # type checkers should still report missing attributes

        def __getattr__(self, attribute: str) -> NoReturn:
            if attribute.startswith("_") or attribute == "name":
                raise AttributeError(attribute)
            known = [name for name in dir(self) if not name.startswith("_")]
            raise MissingPartError(
                f"{self!r} has no {attribute!r}. It has {values.listed(known)}."
                + (self._instead.get(attribute) or values.suggestion(attribute, known))
            )

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}>"


def _on_activation(operation: Callable[..., Any], reflected: bool = False) -> Callable[..., sp.Expr]:
    """Return an operator's method, in which the group stands for its activation."""

    def method(group: Group, *other: Any) -> sp.Expr:
        operands = [each._sympy_() if isinstance(each, Group) else each for each in (group, *other)]
        return operation(*(operands[::-1] if reflected else operands))

    return method


class Group(Part):
    """A group of units that share their equations. Create one with `net.inputs`, `net.units` or `net.layer`.

    Its quantities are SymPy expressions that stand for every unit of the group at once. A group whose output is the
    identity, such as a state variable, can itself be used in an expression, where it stands for its activation.

    Attributes:
        name: The group's name, by which trials and runs know it.
        size: The number of units.
    """

    _instead = dict.fromkeys(("d", "dynamics", "decay", "start"), " For that, declare the group with net.units.")
    _spikes = False  # true for an event, whose connections act only when it fires

    def __init__(self, network: Owner, name: str, size: int) -> None:
        self.name, self.size, self._network = name, size, network
        self._out: sp.Expr = self.a

    def _sympy_(self) -> sp.Expr:
        """SymPy calls this to convert an operand or an argument."""
        if self.out != self.a:
            raise DeclarationError(
                f"{self.name!r} has an output function, so in an expression it could mean two things. Write "
                f"{self.name}.a for its activation, or {self.name}.out for its output."
            )
        return self.a

    __add__, __radd__ = _on_activation(operator.add), _on_activation(operator.add, reflected=True)
    __sub__, __rsub__ = _on_activation(operator.sub), _on_activation(operator.sub, reflected=True)
    __mul__, __rmul__ = _on_activation(operator.mul), _on_activation(operator.mul, reflected=True)
    __truediv__, __rtruediv__ = _on_activation(operator.truediv), _on_activation(operator.truediv, reflected=True)
    __pow__, __rpow__ = _on_activation(operator.pow), _on_activation(operator.pow, reflected=True)
    __mod__, __rmod__ = _on_activation(operator.mod), _on_activation(operator.mod, reflected=True)
    __neg__, __pos__, __abs__ = _on_activation(operator.neg), _on_activation(operator.pos), _on_activation(abs)
    __lt__, __le__, __gt__, __ge__ = map(_on_activation, (operator.lt, operator.le, operator.gt, operator.ge))
    __hash__ = Part.__hash__

    def __eq__(self, other: object) -> bool:
        if isinstance(other, numbers.Real) and called_by_user():
            warn(
                f"== and != compare the group {self.name!r} itself with {other}, and not its values. Write "
                f"sp.Eq({self.name}, {other}) or sp.Ne({self.name}, {other})."
            )
        return self is other

    @property
    def a(self) -> sp.Expr:
        """The activation, as an expression with one value per unit."""
        return Quantity(f"{self.name}.a")

    @property
    def out(self) -> sp.Expr:
        """The output, which is the group's `output` function applied to the activation. Connections read it."""
        return self._out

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
        """Declare a parameter with one value per unit.

        Args:
            name: A Python identifier that is not yet used in the network. It is the parameter's key in `params`.
            init: The initial value: a number, an array of shape `(size,)`, `dm.Uniform`, `dm.LogUniform` or
                `dm.Normal`.
            trainable: Whether training updates the parameter. A fixed parameter can still be changed in `params`,
                without recompiling.
            bounds: `(lower, upper)`, enforced after every update. Each is a number, an array, or None for no bound.
            by: A grouping of the trials, such as "subject" or "trial". The parameter then has one row of values for
                each subject or trial.
            scale: "linear", or "log" to keep the parameter positive and optimise its logarithm.
            prior: A distribution for each value, as in `net.parameter`.

        Returns:
            The parameter's symbol, for use in expressions.

        Raises:
            DeclarationError: If the name is invalid or taken, an array has the wrong shape, or `init` conflicts with
                `bounds` or `scale`.
        """
        return self._network._add_parameter(
            name, (self.size,), init, trainable, bounds, owner=self.name, by=by, scale=scale, prior=prior
        )

    def data(self, name: str) -> sp.Expr:
        """Declare data, such as a target, that the trials supply with one value per trial, sample and unit.

        Args:
            name: A Python identifier. It is the key in `dm.Trials(data=...)`. Using a name again gives the same data.

        Returns:
            The data's symbol, for use in expressions.

        Raises:
            DeclarationError: If the name is invalid, or already names data for a group of another size.
        """
        return self._network._add_data(name, self)

    def state(self, name: str) -> Variable:
        """Declare an additional state variable on these units, such as an adaptation current.

        Args:
            name: A Python identifier that is not yet used in the network. Trials and runs know the variable by it.

        Returns:
            The new variable. Set its `dynamics` before you compile the network.

        Raises:
            DeclarationError: If the name is invalid or taken.
        """
        variable = Variable(self._network, self._network._fresh_name(name, "a state variable"), self.size)
        variable._host = self.name
        return self._network._add_state(variable)

    @property
    def _extent(self) -> Any:
        """The group or connection that this group's quantities range over."""
        return self

    def _apply(self, function: Callable[[sp.Expr], Any], role: str) -> sp.Expr:
        what = f"The {role} of {self.name!r}"
        try:
            result = function(self.a)
        except (TypeError, AttributeError, ValueError, RuntimeError, ArithmeticError, LookupError) as problem:
            raise DeclarationError(
                f"{what}, {values.shown(function)}, cannot be applied to a SymPy expression ({problem}). Use a "
                "function that SymPy can evaluate, such as sp.tanh, dm.logistic or lambda a: a**3."
            ) from problem
        return self._network._checked(expression(result, what), what, self)


class Inputs(Group):
    """Input units, whose activations are the trials' data of the same name. Create them with `net.inputs`."""

    _interpolate: str | None = None  # "linear" or "cubic", unless the data is held between samples

    @property
    def a(self) -> sp.Expr:
        """The activation, which is the trials' data, as an expression with one value per unit."""
        return DataSymbol(self.name)


class Receiver(Group):
    """A group that can be the target of a connection."""

    @property
    def net(self) -> sp.Expr:
        """The net input: the bias plus the terms of all incoming connections, with one value per unit."""
        return Quantity(f"{self.name}.net")


class Layer(Receiver):
    """Units without state, whose activation equals their net input at every instant. Create them with `net.layer`."""


class Variable(Group):
    """A state variable, with one differential equation per unit. Create one with `net.state` or `g.state`."""

    _dynamics: sp.Expr | None = None
    _start: sp.Expr = sp.S.Zero
    _noise: sp.Expr = sp.S.Zero
    _impulse: sp.Expr = sp.S.Zero
    _host: str | None = None  # the group or connection whose `state` method declared this variable

    @property
    def d(self) -> sp.Expr:
        """The velocity da/dt, which is 0 for a clamped unit. Only the error and the goal can read it."""
        return Quantity(f"{self.name}.d")

    @property
    def clamped(self) -> sp.Expr:
        """An expression that is 1 where the trial clamps the unit, and 0 elsewhere."""
        return Quantity(f"{self.name}.clamped")

    @property
    def dynamics(self) -> sp.Expr:
        """The right-hand side of the differential equation, da/dt. Assign an expression to it.

        For units, the default is `g.net - g.decay`. A variable declared with `state` has no default.

        Raises:
            DeclarationError: If it is read before it is set, or if the assigned expression is invalid, ranges over a
                group of another size, or reads a velocity or `dm.over_time`.
        """
        if self._dynamics is None:
            raise DeclarationError(f"The state {self.name!r} has no dynamics. Set {self.name}.dynamics.")
        return self._dynamics

    @dynamics.setter
    def dynamics(self, expr: Any) -> None:
        self._dynamics = self._network._checked(expr, f"The dynamics of {self.name!r}", self._extent)

    @property
    def start(self) -> sp.Expr:
        """The initial activation, 0 by default. Assign an expression to it.

        It may read other variables, which have their starting values. A `start` given in the trials takes precedence.

        Raises:
            DeclarationError: If the assigned expression is invalid, for the same reasons as with `dynamics`.
        """
        return self._start

    @start.setter
    def start(self, expr: Any) -> None:
        self._start = self._network._checked(expr, f"The start of {self.name!r}", self._extent)

    @property
    def noise(self) -> sp.Expr:
        """The amplitude σ of white noise, 0 by default. Assign an expression to it.

        Each step adds σ √Δt times a standard normal draw to the activation.

        Raises:
            DeclarationError: If the assigned expression is invalid, for the same reasons as with `dynamics`.
        """
        return self._noise

    @noise.setter
    def noise(self, expr: Any) -> None:
        self._noise = self._network._checked(expr, f"The noise of {self.name!r}", self._extent)

    @property
    def impulse(self) -> sp.Expr:
        """An amount added to the activation just after each sample, such as a dose. Assign an expression to it.

        The default is 0.

        Raises:
            DeclarationError: If the assigned expression is invalid, for the same reasons as with `dynamics`.
        """
        return self._impulse

    @impulse.setter
    def impulse(self, expr: Any) -> None:
        self._impulse = self._network._checked(expr, f"The impulse of {self.name!r}", self._extent)


class Units(Variable, Receiver):
    """Units with state and a net input. Create them with `net.units`."""

    _decay: sp.Expr

    @property
    def decay(self) -> sp.Expr:
        """The leak term, which is the group's `decay` function applied to the activation."""
        return self._decay
