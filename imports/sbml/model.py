"""An SBML model as plain data. It has what bears on the result, in the same form for every level."""

from __future__ import annotations

import graphlib
from collections.abc import Iterator
from dataclasses import dataclass, field

from .formulas import Formula
from .places import Place


@dataclass
class Entity:
    """A compartment, a species, a parameter, or a stoichiometry that has an id."""

    kind: str
    place: Place
    constant: bool
    value: float | None
    initial: Formula | None = None
    rule: Formula | None = None  # an assignment rule
    rate: Formula | None = None


@dataclass
class Species(Entity):
    compartment: str = ""
    is_amount: bool = False  # whether its id stands for an amount, and not a concentration
    value_is_amount: bool = False
    boundary: bool = False
    conversion_factor: str | None = None


@dataclass
class Reaction:
    place: Place
    law: Formula | None
    local: dict[str, str]  # from the ids of its own parameters to their keys in `entities`
    changes: list[tuple[str, int, Formula]]  # a species, −1 for a reactant or +1 for a product, and the stoichiometry

    def names(self) -> Iterator[str]:
        return (self.local.get(name, name) for name in (self.law.names() if self.law else ()))


@dataclass
class Function:
    arguments: tuple[str, ...]
    body: Formula


@dataclass
class Event:
    place: Place
    trigger: Formula
    assignments: dict[str, Formula]
    delay: Formula | None
    priority: Formula | None
    persistent: bool
    at_start: bool  # whether it fires if its trigger holds at the start
    values_from_trigger: bool


@dataclass
class Model:
    name: str
    entities: dict[str, Entity] = field(default_factory=dict)
    reactions: dict[str, Reaction] = field(default_factory=dict)
    functions: dict[str, Function] = field(default_factory=dict)
    events: dict[str, Event] = field(default_factory=dict)
    constraints: dict[str, Formula] = field(default_factory=dict)
    ids: set[str] = field(default_factory=set)  # all that are taken

    def fresh(self, name: str) -> str:
        """Take an id for something that has none in the file."""
        while name in self.ids:
            name += "_"
        self.ids.add(name)
        return name

    def in_order(self) -> list[str]:
        """The ids that formulas define, at all times or at the start. Each follows those that it reads."""
        formulas = {name: entity.rule or entity.initial for name, entity in self.entities.items()}
        reads = {name: [*formula.names()] for name, formula in formulas.items() if formula}
        reads |= {name: [*reaction.names()] for name, reaction in self.reactions.items() if reaction.law}
        try:
            return [name for name in graphlib.TopologicalSorter(reads).static_order() if name in reads]
        except graphlib.CycleError as cycle:
            loop = cycle.args[1][::-1]
            raise self.place(loop[0]).error(f"Its value depends on itself ({' → '.join(loop)}).") from None

    def place(self, name: str) -> Place:
        return (self.entities.get(name) or self.reactions[name]).place

    def names_read(self) -> Iterator[str]:
        """The keys of all that some formula reads."""
        formulas: list[Formula | None] = [*self.constraints.values()]
        for entity in self.entities.values():
            formulas += [entity.initial, entity.rule, entity.rate]
        for event in self.events.values():
            formulas += [event.trigger, event.delay, event.priority, *event.assignments.values()]
        for reaction in self.reactions.values():
            formulas += [stoichiometry for _, _, stoichiometry in reaction.changes]
            yield from reaction.names()
        yield from (name for formula in formulas if formula for name in formula.names())
