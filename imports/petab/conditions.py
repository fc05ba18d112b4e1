"""Declares what the experiments set: constants become inputs, and state variables get starts and impulses."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping
from typing import Any

import numpy as np
import sympy as sp

from ..sbml.formulas import Formula
from ..sbml.model import Species
from .choices import Choices, Value
from .experiments import Experiment
from .names import Names

_TIME = ""  # no id is empty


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


def changing_constants(names: Names, experiments: list[Experiment], tabled: Container[str], version: int) -> set[str]:
    """Most constants that a later period sets are simply inputs. These others become state variables.

    They are computed once, from something that changes later, or their value just before a change is needed.
    """
    model = names.model
    reads: dict[str, set[str]] = {name: {*reaction.local.values()} for name, reaction in model.reactions.items()}
    for name, reaction in model.reactions.items():
        reads[name] |= _read(reaction.law) - reaction.local.keys()
    for name, entity in model.entities.items():
        reads[name] = set() if name in tabled else _read(entity.rule or entity.initial)
        if isinstance(entity, Species):
            reads[name].add(entity.compartment)
    later: set[str] = set()
    read_at_changes: set[str] = set()
    for experiment in experiments:
        for number, period in enumerate(experiment.periods):
            for target, value in period.changes.items():
                reads[target] |= (read := _read(value))
                if number:
                    later.add(target)
                    read_at_changes |= read
    readers: dict[str, set[str]] = {}
    for name, read in reads.items():
        for each in read:
            readers.setdefault(each, set()).add(name)

    variables = [_TIME, *filter(names.is_variable, model.entities)]
    changing = later & _reached(variables, readers)
    # In version 1, the simulation's condition holds in the parameters' initial assignments too.
    changing |= {
        name
        for name in _reached(later, readers)
        if name in model.entities and (version == 2 or model.entities[name].kind == "species")
    }
    # A trigger must see all of a period's changes at once.
    watched = {each for event in model.events.values() for each in _read(event.trigger)}
    watched |= read_at_changes if version == 2 else set()
    changing |= later & (watched | _reached(watched, reads))
    return {name for name in changing if not model.entities[name].rule}


def _read(formula: Formula | None) -> set[str]:
    found, waiting = set(), [formula.tree] if formula else []
    while waiting:
        tree = waiting.pop()
        waiting += tree.args
        if tree.kind in ("name", "time"):
            found.add(tree.value or _TIME)
    return found


def _reached(sources: Iterable[str], edges: Mapping[str, set[str]]) -> set[str]:
    """All that is one step or more from a source."""
    found, waiting = set[str](), list(sources)
    while waiting:
        new = edges.get(waiting.pop(), set()) - found
        found |= new
        waiting += new
    return found
