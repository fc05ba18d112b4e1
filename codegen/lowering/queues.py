"""Lowers the queue of a scheduled event, in which a trigger waits until it takes effect.

The queue is made of state variables, so its gradient, checkpoints and export need nothing of their own. Each slot has
an age, which is 0 if it is free and otherwise counts the triggers from its own on; the time at which it is due; and
the values that the event keeps from its trigger.
"""

from __future__ import annotations

import sympy as sp

from ...dsl.events import Event, Schedule
from ...dsl.symbols import Frozen, t
from ..ir.arrays import Loops, Ref, Role
from ..ir.functions import Choose, Smaller, Times
from ..ir.program import Term
from ..ir.system import Fault
from .translation import Translator


class Queue:
    """The formulas of one queue.

    Attributes:
        ready: 1 if a slot is due, and otherwise 0.
        fault: The `Fault` that a trigger would now be.
        pushed: The new values of the queue's variables after a trigger.
        popped: Their new values after the event has taken effect.
    """

    def __init__(self, translate: Translator, event: Event, schedule: Schedule) -> None:
        self._translate, self._builder, self._name = translate, translate.builder, event.name
        variables = event._queue
        self._loops: Loops = translate.range(variables["age"].a)[0]
        age, delay = translate(variables["age"].a), translate(schedule.delay)
        taken = Frozen(Smaller(age, sp.S.One))
        due = taken
        if "due" in variables:  # a free slot has a margin that never switches
            margin = taken * (translate(t) - translate(variables["due"].a)) - (1 - taken)
            due = Choose(margin >= 0, 1, 0)
        due = self._each("ready", due)
        self.ready = Smaller(self._total("readies", due), sp.S.One)

        if self._loops:
            free = self._first("free", self._each("vacant", 1 - taken), self._numbers())
            oldest = self._first("oldest", due, self._each("youth", -Frozen(age)))
        else:
            free = oldest = sp.S.One
        # A trigger of an event that is not persistent can only find a slot that has lapsed.
        full = sp.Eq(self._total("taken", taken), variables["age"].size) if schedule.persistent else sp.false
        self.fault = Choose(delay < 0, int(Fault.NEGATIVE_DELAY), Choose(full, int(Fault.QUEUE_FULL), 0))

        stored = {"due": translate(t) + delay} | {key: translate(kept.args[0]) for kept, key in event._kept.items()}
        self.pushed = {variables["age"].name: (1 - free) * (age + taken) + free}
        for key, variable in variables.items():
            if key in stored:
                self.pushed[variable.name] = Times(1 - free, translate(variable.a)) + Times(free, stored[key])
        self.popped = {variables["age"].name: (1 - oldest) * age}

        self._recalled = {kept: sp.Symbol(variables[key].name, real=True) for kept, key in event._kept.items()}
        for kept, key in event._kept.items():
            translate.known[self._recalled[kept]] = self._total(key, oldest * translate(variables[key].a))

    def recalling(self, value: sp.Expr) -> sp.Expr:
        """Translate a reset, with each dm.at_trigger read from the slot that takes effect."""
        return self._translate(value.xreplace(self._recalled))

    def _each(self, word: str, expr: sp.Expr) -> Ref:
        return self._builder.value(f"{word}_{self._name}", f"{self._name}.{word}", expr, self._loops, hoist=False)

    def _total(self, word: str, expr: sp.Expr) -> sp.Expr:
        if not self._loops:
            return expr
        return self._builder.total(f"{word}_{self._name}", f"{self._name}.{word}", expr, self._loops, None, hoist=False)

    def _numbers(self) -> Ref:
        slots = self._builder.array(f"slot_{self._name}", f"{self._name}.slot", Role.VALUE, self._loops)
        terms = [Term(Ref(slots.array, [n]), sp.Integer(n), {}) for n in range(1, self._loops["i"].size)]
        return self._builder.define(slots, terms, hoist=True)

    def _first(self, word: str, among: Ref, order: Ref) -> Ref:
        """1 for the slot that comes first in this order, of those at which `among` is 1."""
        ahead = self._builder.array(
            f"before_{word}_{self._name}", f"{self._name}.before_{word}", Role.VALUE, self._loops
        )
        other = {"i": "j"}
        count = Choose(order.renamed(other) < order, Frozen(among.renamed(other)), 0)
        self._builder.define(ahead, [Term(ahead, count, {"i": self._loops["i"], "j": self._loops["i"]})])
        return self._each(word, Choose(ahead > 0, 0, Frozen(among)))
