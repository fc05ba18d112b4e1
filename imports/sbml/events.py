"""Declares a model's events as the DSL's scheduled events."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
import sympy as sp

from ...dsl.expressions import at_trigger
from ...dsl.symbols import Named, ParameterSymbol, t
from .model import Event
from .quantities import Quantities


def declare_events(quantities: Quantities, pending: int) -> None:
    """Declare the events. Values from the time of the trigger need a queue, so they are kept only where it matters."""
    events = {name: _Translated(quantities, event) for name, event in quantities.model.events.items()}
    _refuse_random_order(events)
    writers: dict[sp.Basic, set[str]] = {}
    for name, event in events.items():
        for written in event.writes:
            writers.setdefault(written, set()).add(name)

    def disturbed(name: str, read: set[sp.Basic]) -> bool:
        """Whether another event changes any of these."""
        return any(writer != name for symbol in read for writer in itertools.islice(writers.get(symbol, ()), 2))

    for name, event in events.items():
        source, values, delayed = event.source, event.values, event.delay != 0
        retriggered = disturbed(name, quantities.reads(event.when))
        for target, value in values.items() if source.values_from_trigger else ():
            read = quantities.reads(value)
            if delayed or disturbed(name, read) or (retriggered and read & event.writes):
                values[target] = at_trigger(value)
        once = _is_once(quantities, event.when) or not (delayed or retriggered)
        with source.place.blamed():
            quantities.network.event(
                name,
                event.when,
                quantities.resets(values),
                delay=event.delay,
                priority=event.priority,
                persistent=source.persistent,
                at_start=source.at_start,
                pending=1 if once else pending,
            )


class _Translated:
    """An event's formulas as expressions."""

    def __init__(self, quantities: Quantities, source: Event) -> None:
        self.source, self.when = source, quantities.condition(source.trigger)
        self.delay = quantities.number(source.delay) if source.delay else sp.S.Zero
        self.priority = quantities.number(source.priority) if source.priority else None
        self.values = {name: quantities.number(value) for name, value in source.assignments.items()}
        with source.place.blamed():
            self.writes: set[sp.Basic] = {variable.a for variable in quantities.resets(self.values)}
        self.level = None if self.priority is None else _at_defaults(quantities, self.priority)


def _is_once(quantities: Quantities, when: Any) -> bool:
    """Whether the condition is that a fixed time has passed."""
    passed = isinstance(when, sp.Gt | sp.Ge | sp.Lt | sp.Le) and when.gts == t
    return passed and all(isinstance(symbol, ParameterSymbol) for symbol in quantities.reads(when.lts))


def _at_defaults(quantities: Quantities, expr: sp.Expr) -> sp.Expr:
    """The expression with the parameters' values from the file."""
    plain = expr.replace(Named, lambda _, inner: inner)
    parameters = quantities.network._parameters
    values = {
        symbol: sp.Float(float(init))
        for symbol in plain.atoms(ParameterSymbol)
        if isinstance(init := parameters[symbol.name].init, np.ndarray)
    }
    return plain.xreplace(values).evalf()


def _refuse_random_order(events: dict[str, _Translated]) -> None:
    """Refuse the ties that are certain to occur. The run fails at any other whose order matters."""
    first: dict[tuple[Any, ...], str] = {}
    for name, event in events.items():
        moment = (event.when, event.delay, event.source.at_start, event.level)
        for written in sorted(event.writes, key=str) if event.priority is not None else ():
            if (other := first.setdefault((*moment, written), name)) != name:
                raise event.source.place.error(
                    f"It has the same trigger and priority as {other!r}, and both assign to one variable. SBML asks "
                    "for a random order of such events, which is not supported. Give them different priorities."
                )
