"""Declares what the experiments set: constants become inputs, and state variables get starts and impulses."""

from __future__ import annotations

from typing import Any

import numpy as np
import sympy as sp

from .choices import Choices, Value


class Conditions:
    def __init__(self, choices: Choices) -> None:
        self._choices, self._quantities = choices, choices.quantities
        self._periods = [experiment.periods for experiment in choices.samples.experiments]
        # Positions in the list of all trials' periods: of each trial's first, and of each sample's.
        self._firsts = np.cumsum([0, *map(len, self._periods[:-1])])
        self._current = self._firsts[:, None] + choices.samples.period

    def value(self, key: str) -> sp.Expr:
        """A constant's value at all times, or a state variable's at the start."""
        choices = self._choices
        if key in self._quantities.variables:
            firsts = [periods[0].changes.get(key) for periods in self._periods]
            if not any(firsts):
                return self._quantities.stated(key)
            options, codes = choices.options(key, firsts)
            return choices.declare(choices.names.fresh(key, "_start"), options, codes[:, None], codes)
        held = []
        for periods in self._periods:
            value = None
            held += [value := period.changes.get(key, value) for period in periods]
        options, codes = choices.options(key, held)
        return choices.declare(key, options, codes[self._current], codes[self._firsts])

    def declare_jumps(self) -> None:
        """Declare the changes of state variables after the start. A new size of a compartment keeps concentrations."""
        quantities = self._quantities
        later = {key for periods in self._periods for period in periods[1:] for key in period.changes}
        new = {key: self._after(key) for key in quantities.variables if key in later}
        for key, variable in quantities.variables.items():
            entity: Any = quantities.model.entities[key]
            if key in new or (key in quantities.amounts and entity.compartment in new):
                value = quantities.value(key)
                jump = new.get(key, value) - value
                if key in quantities.amounts:
                    size = quantities.value(entity.compartment)
                    new_size = new.get(entity.compartment, size)
                    jump = jump * new_size + value * (new_size - size)
                with entity.place.blamed():
                    variable.impulse = jump

    def _after(self, key: str) -> sp.Expr:
        """The value just after each sample."""
        choices = self._choices
        changes: list[Value] = [
            period.changes.get(key, "kept") if number else "kept"
            for periods in self._periods
            for number, period in enumerate(periods)
        ]
        options, codes = choices.options(key, changes)
        kept = codes[self._firsts]
        codes = np.where(choices.samples.begins, codes[self._current], kept[:, None])
        with self._quantities.model.entities[key].place.blamed():
            return choices.declare(choices.names.fresh(key, "_reset"), options, codes, kept)
