"""Events: conditions on the state that reset it and send spikes."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple, NoReturn

import sympy as sp

from . import limits, values
from .connections import SynapticState
from .exceptions import DeclarationError
from .expressions import nodes
from .groups import Group, Owner, Variable
from .symbols import AtTrigger, Choose


class Schedule(NamedTuple):
    """When an event takes effect, and in what order. Its fields are the arguments of `net.event`."""

    delay: Any
    priority: Any
    persistent: bool
    at_start: bool
    pending: int

    def checked(self, network: Owner, name: str) -> Schedule | None:
        """Return the schedule with valid fields, or None for an event that needs none."""
        persistent, at_start = (
            values.flag(getattr(self, field), f"{field}= of {name!r}", DeclarationError)
            for field in ("persistent", "at_start")
        )
        pending = values.whole(self.pending, f"pending= of {name!r}", 1, limits.PENDING, DeclarationError)
        if self.delay is None and self.priority is None and not at_start:
            if not persistent or pending != limits.USUAL_PENDING:
                raise DeclarationError(f"{name!r} never waits, so persistent= and pending= need delay= or priority=.")
            return None
        delay = network._checked(0 if self.delay is None else self.delay, f"The delay of {name!r}", None)
        if delay.is_negative:
            raise DeclarationError(f"The delay of {name!r} is {delay}, which is negative. Use a delay of 0 or more.")
        priority = None if self.priority is None else network._checked(self.priority, f"The priority of {name!r}", None)
        return Schedule(delay, priority, persistent, at_start, pending)


class Event(Group):
    """An event, which fires for each unit whose condition changes from false to true. Create one with `net.event`.

    Use it as the source in `net.connect` to send spikes. It has no quantities of its own, so `a`, `out`, `parameter`,
    `data` and `state` raise `DeclarationError`.

    Attributes:
        name: The event's name, which is its key in `run.events`.
        size: The number of units that the condition ranges over, or 1 for a scalar condition.
    """

    _spikes = True

    def __init__(
        self,
        network: Owner,
        name: str,
        when: sp.Basic,
        size: int,
        reset: Any,
        surrogate: Any,
        schedule: Schedule | None,
        refractory: Any,
    ) -> None:
        self.name, self.size, self._network, self._when = name, size, network, when
        self._schedule = schedule
        if schedule and (size > 1 or surrogate is not None):
            raise DeclarationError(
                f"The event {name!r} has delay=, priority= or at_start=, so its condition must be a scalar, and it "
                "cannot have surrogate=."
            )
        if not schedule and any(isinstance(node, sp.Eq | sp.Ne) for node in nodes(when)):
            raise DeclarationError(
                f"The event {name!r} tests for equality, which a moving state never meets exactly. Use < or >."
            )
        self._surrogate = surrogate
        if surrogate is not None:
            self._surrogate = values.number(surrogate, f"surrogate= of {name!r}", above=0, failure=DeclarationError)
        if not isinstance(reset, Mapping | None):
            raise DeclarationError(f"reset= of {name!r} is {values.shown(reset)}. Use a dict such as {{v: 0}}.")
        self._reset = {}
        for variable, value in (reset or {}).items():
            if (
                not isinstance(variable, Variable)
                or isinstance(variable, SynapticState)
                or variable._network is not network
            ):
                raise DeclarationError(
                    f"The event {name!r} resets {values.shown(variable)}. The keys of reset= must be this network's "
                    f"units or their state variables, as in {{v: 0}}."
                )
            if size not in (1, variable.size):
                raise DeclarationError(
                    f"The event {name!r} has {size} units, but it resets {variable.name!r}, which has "
                    f"{variable.size}. Reset a variable of the same size as the condition, or send spikes with "
                    "net.connect."
                )
            self._reset[variable.name] = network._checked(value, f"The reset of {variable.name!r}", variable)
        kept = [node for node in nodes(sp.Tuple(*self._reset.values())) if isinstance(node, AtTrigger)]
        self._kept = {node: f"kept{number}" for number, node in enumerate(kept, 1)}
        for node in kept:
            network._checked(node, f"The argument of dm.at_trigger in {name!r}", None)
        self._queue = self._new_queue(schedule) if schedule else {}
        self._refractory: sp.Expr = sp.S.Zero
        self._timer = None if refractory is None else self._new_timer(refractory)

    def _new_timer(self, refractory: Any) -> Variable | None:
        """The state variable with what is left of each unit's refractory period."""
        what = f"refractory= of {self.name!r}"
        if self._schedule:
            raise DeclarationError(f"{what} does not go with delay=, priority= or at_start=. Drop one of them.")
        name = self._network._fresh_name(f"{self.name}__refractory", f"what has the name that {what} needs")
        timer = Variable(self._network, name, self.size)
        self._refractory = self._network._checked(refractory, what, timer)
        if self._refractory.is_negative:
            raise DeclarationError(f"{what} is {refractory}, which is negative. Use a duration of 0 or more.")
        timer._dynamics = Choose(timer.a > 0, sp.S.NegativeOne, sp.S.Zero)
        return None if self._refractory.is_zero else timer

    @property
    def _variables(self) -> list[Variable]:
        return [*self._queue.values(), *filter(None, [self._timer])]

    def _new_queue(self, schedule: Schedule) -> dict[str, Variable]:
        """The state variables in which triggers wait."""
        parts = [*["due"] * (not schedule.delay.is_zero), *self._kept.values()]
        slots = schedule.pending if schedule.persistent else 1
        what = f"what has the name that the queue of {self.name!r} needs"
        names = {part: self._network._fresh_name(f"{self.name}__{part}", what) for part in ["age", *parts] if parts}
        queue = {part: Variable(self._network, name, slots) for part, name in names.items()}
        for variable in queue.values():
            variable._dynamics = sp.S.Zero
        return queue

    @property
    def _timing(self) -> list[sp.Basic]:
        """The formulas that decide when it takes effect."""
        waiting = (self._schedule.delay, self._schedule.priority) if self._schedule else ()
        return [self._when, self._refractory, *(expr for expr in waiting if expr is not None)]

    @property
    def _formulas(self) -> list[sp.Basic]:
        return [*self._timing, *self._reset.values()]

    @property
    def when(self) -> sp.Basic:
        """The condition that fires the event when it changes from false to true."""
        return self._when

    @property
    def reset(self) -> Mapping[str, sp.Expr]:
        """A read-only mapping from the name of each variable that the event resets to its new value."""
        return MappingProxyType(self._reset)

    @property
    def surrogate(self) -> float | None:
        """The width of the logistic whose slope is a spike's surrogate gradient under fixed steps, or None."""
        return self._surrogate

    def _no_units(self, *_: Any, **__: Any) -> NoReturn:
        """Not available on an event: using it raises `DeclarationError`."""
        raise DeclarationError(
            f"{self.name!r} is an event, and has no quantities of its own. In a connection's term, read the "
            "quantities of the firing units with c.pre.of(v.a)."
        )

    a = out = property(_no_units)  # type: ignore[assignment]
    parameter = data = state = _no_units
