"""Declares a model's quantities in a network: each id becomes a parameter, a state variable or an expression."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import sympy as sp

from ...dsl.declaration import Declaration
from ...dsl.expressions import expression
from ...dsl.groups import Variable
from ...dsl.symbols import Quantity, Time
from . import mathml
from .evaluation import Evaluator, Scope
from .formulas import Formula
from .model import Entity, Model, Species
from .sharing import Sharing


class Quantities:
    """The meaning of a model's ids in a network. Each is declared when it is first asked for.

    A species' id means its concentration or its amount, as in SBML's formulas. So it does in all the arguments and
    results here.

    Args:
        model: The model.
        network: The network, which may already have parameters and inputs.
        given: By id, what replaces the file's initial value and initial assignment. For a constant it is the value at
            all times, and nothing is declared. It is a number, an expression, or a function that is passed this object
            and returns one. The function may call `value` and `stated`.
        settings: By id, arguments of `net.parameter`. They make a parameter of a constant with an initial assignment.
        trainable: Whether the other parameters are trainable. Sizes, stoichiometries and species never are.
        changing: The ids of constants that the caller's own events change. They become state variables.

    Attributes:
        variables: The state variables, by id.
        amounts: The ids of concentrations whose state variable is the amount, because their compartment varies.
    """

    def __init__(
        self,
        model: Model,
        network: Declaration,
        given: Mapping[str, Any] | None = None,
        settings: Mapping[str, Mapping[str, Any]] | None = None,
        trainable: bool = True,
        changing: Iterable[str] = (),
    ) -> None:
        self.model, self.network = model, network
        self._given, self._settings = given or {}, settings or {}
        uses = collections.Counter(model.names_read())
        self._trained = set(uses) if trainable else set()
        uses.update({name: len(reaction.changes) for name, reaction in model.reactions.items()})
        self._shared = Sharing(model, network, uses)
        self._evaluate = Evaluator(model)
        self._known: dict[tuple[str, str], sp.Expr] = {}
        self._open: list[tuple[str, str]] = []
        self._reactions: dict[str, list[tuple[str, int, Formula]]] = {}
        for name, reaction in model.reactions.items():
            for species, sign, stoichiometry in reaction.changes:
                self._reactions.setdefault(species, []).append((name, sign, stoichiometry))
        self._changing = {*changing, *(name for event in model.events.values() for name in event.assignments)}
        self.variables: dict[str, Variable] = {}
        self.amounts = {name for name, entity in model.entities.items() if self._is_diluted(entity)}
        for name, entity in model.entities.items():
            free = isinstance(entity, Species) and not (entity.constant or entity.boundary)
            if not entity.rule and (free or entity.rate or name in self._changing or name in self.amounts):
                self._add_variable(name)

    def declare(self) -> None:
        """Declare all parameters and equations."""
        # Plain parameters keep the file's order. In the order of the others, no chain of rules recurses deeply.
        plain = [name for name, entity in self.model.entities.items() if not (entity.initial or entity.rule)]
        for name in filter(self.has_value, [*plain, *self.model.in_order()]):
            self.value(name)
        for name, variable in list(self.variables.items()):
            entity = self.model.entities[name]
            with entity.place.blamed():
                variable.start = self._initial(name) * self._stored_per_unit(name, at_start=True)
                variable.dynamics = self._velocity(name)

    def has_value(self, name: str) -> bool:
        """Whether the id has a value. One that nothing reads may have none."""
        if name in self.model.reactions:
            return self.model.reactions[name].law is not None
        entity = self.model.entities[name]
        overridden = name in self._given or "init" in self._settings.get(name, ())
        return bool(entity.value is not None or entity.initial or entity.rule or overridden)

    def value(self, name: str) -> sp.Expr:
        """The expression that a species, compartment, parameter, stoichiometry or reaction stands for."""
        return self._once("value", name, lambda: self._value(name))

    def stated(self, name: str) -> sp.Expr:
        """The initial value that the file states, whatever `given` says."""
        entity = self.model.entities[name]
        if entity.initial:
            return self.number(entity.initial, at_start=True)
        if entity.value is None:
            raise entity.place.error(
                f"It has no value. Give it one in the file, or pass parameters={{{name!r}: {{'init': value}}}}."
            )
        value = mathml.number(entity.value)
        if not isinstance(entity, Species) or entity.is_amount == entity.value_is_amount or not entity.value:
            return value
        return mathml.apply("times" if entity.is_amount else "divide", [value, self._at_start(entity.compartment)])

    def number(self, formula: Formula, at_start: bool = False, local: Mapping[str, str] | None = None) -> sp.Expr:
        scope = Scope(self._at_start if at_start else self.value, self._rate, local or {})
        return mathml.as_number(self._evaluate(formula, scope))

    def condition(self, formula: Formula) -> Any:
        return mathml.as_condition(self._evaluate(formula, Scope(self.value, self._rate)))

    def reads(self, expr: sp.Basic) -> set[sp.Basic]:
        """The symbols that an expression depends on."""
        return self._shared.reads(expr)

    def resets(self, assignments: Mapping[str, sp.Expr]) -> dict[Variable, sp.Expr]:
        """The resets that give these ids these values. A change of a compartment's size keeps the amounts in it."""
        resets = {self.variables[name]: value * self._stored_per_unit(name) for name, value in assignments.items()}
        after = {variable.a: value for variable, value in resets.items()}
        for name, variable in list(self.variables.items()):
            entity = self.model.entities[name]
            if (
                isinstance(entity, Species)
                and entity.rate
                and not entity.is_amount
                and self._varies(entity.compartment)
            ):
                size = self.value(entity.compartment)
                if (new := self._shared.substituted(size, after)) != size:
                    resets[variable] = resets.get(variable, variable.a) * size / new
        return resets

    def _varies(self, name: str) -> bool:
        entity = self.model.entities[name]
        return bool(entity.rule or entity.rate or name in self._changing)

    def _is_diluted(self, entity: Entity) -> bool:
        if not isinstance(entity, Species) or entity.is_amount or entity.rule or entity.rate:
            return False
        return self._varies(entity.compartment)

    def _add_variable(self, name: str) -> Variable:
        with self.model.place(name).blamed():
            own = self.model.fresh(f"{name}_amount") if name in self.amounts else name
            self.variables[name] = self.network.state(own)
        return self.variables[name]

    def _once(self, aspect: str, name: str, make: Callable[[], sp.Expr]) -> sp.Expr:
        key = (aspect, name)
        if key not in self._known:
            if key in self._open:
                loop = dict.fromkeys(each for _, each in self._open[self._open.index(key) :])
                raise self.model.place(name).error(f"Its {aspect} depends on itself ({' → '.join([*loop, name])}).")
            self._open.append(key)
            with self.model.place(name).blamed():
                self._known[key] = make()
            self._open.pop()
        return self._known[key]

    def _value(self, name: str) -> sp.Expr:
        if name in self.variables:
            return self.variables[name].a / self._stored_per_unit(name)
        if name in self.model.reactions or self.model.entities[name].rule:
            return self._shared(name, self._defined(name, at_start=False))
        return self._constant(name)

    def _defined(self, name: str, at_start: bool) -> sp.Expr:
        reaction = self.model.reactions.get(name)
        formula = reaction.law if reaction else self.model.entities[name].rule
        if formula is None:
            raise self.model.place(name).error("It has no kinetic law, so its rate is unknown. Give it one.")
        return self.number(formula, at_start, reaction.local if reaction else None)

    def _constant(self, name: str) -> sp.Expr:
        entity, settings = self.model.entities[name], self._settings.get(name, {})
        initial = sp.S.Zero if "init" in settings else self._initial(name)
        if initial.is_Number and name not in self._given:
            trainable = bool(settings) or (entity.kind == "parameter" and name in self._trained)
            return self.network.parameter(name, **{"init": float(initial), "trainable": trainable, **settings})
        if any(
            isinstance(symbol, Quantity | Time) for symbol in self.reads(initial)
        ):  # it keeps the value from the start
            variable = self._add_variable(name)
            variable.start, variable.dynamics = initial, 0
            return variable.a
        return self._shared(name, initial)

    def _initial(self, name: str) -> sp.Expr:
        def make() -> sp.Expr:
            if name not in self._given:
                return self.stated(name)
            given = self._given[name]
            return expression(
                given(self) if callable(given) and not isinstance(given, sp.Basic) else given, "Its value"
            )

        return self._once("initial value", name, make)

    def _at_start(self, name: str) -> sp.Expr:
        """Like `value`, but a concentration is not computed from its compartment's size, which may depend on it."""
        if name in self.amounts:
            return self._initial(name)
        if self.amounts and (name in self.model.reactions or self.model.entities[name].rule):
            return self._once("start", name, lambda: self._shared(name, self._defined(name, at_start=True), "_0"))
        return self.value(name)

    def _stored_per_unit(self, name: str, at_start: bool = False) -> sp.Expr:
        """The state variable over the id's value."""
        if name not in self.amounts:
            return sp.S.One
        return (self._at_start if at_start else self.value)(self._compartment(name))

    def _compartment(self, name: str) -> str:
        species: Any = self.model.entities[name]
        return species.compartment

    def _velocity(self, name: str) -> sp.Expr:
        """The rate of change of the id's state variable."""

        def make() -> sp.Expr:
            entity = self.model.entities[name]
            if entity.rate:
                return self.number(entity.rate)
            if not isinstance(entity, Species) or name not in self._reactions:
                return sp.S.Zero
            flows = (sign * self.number(count) * self.value(by) for by, sign, count in self._reactions[name])
            change = self._shared.total(name, flows) * (
                self.value(entity.conversion_factor) if entity.conversion_factor else 1
            )
            is_amount = entity.is_amount or name in self.amounts
            return change if is_amount else mathml.apply("divide", [change, self.value(entity.compartment)])

        return self._once("rate of change", name, make)

    def _rate(self, name: str) -> sp.Expr:
        """SBML's rateOf."""
        if name in self.model.reactions or self.model.entities[name].rule:
            raise self.model.place(name).error("A formula gives its value, so SBML does not allow its rateOf.")
        if name not in self.amounts:
            return self._velocity(name)
        compartment = self._compartment(name)
        return (self._velocity(name) - self.value(name) * self._rate(compartment)) / self.value(compartment)
