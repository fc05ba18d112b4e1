"""Copies a libSBML document into a `Model`, and refuses what is inconsistent or not supported."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ...dsl import limits, values
from .documents import load
from .formulas import Formula, Tree, formula
from .model import Entity, Event, Function, Model, Reaction, Species
from .places import Place


def read_model(path: Path) -> Model:
    document, has_lines = load(path)  # it owns the memory of all its elements
    return _Extraction(document.getModel(), path, has_lines).model


class _Extraction:
    def __init__(self, source: Any, path: Path, has_lines: bool) -> None:
        name = " ".join((source.getId() or source.getName() or path.stem).split())[:100]
        self.model = Model(name if name and name.isprintable() else "model")
        self._source, self._file = source, Place(str(path), 0 if has_lines else None)
        self._take_ids()
        for element in source.getListOfFunctionDefinitions():
            self._function(element)
        for element in source.getListOfCompartments():
            size = element.getSize() if element.isSetSize() else None
            self._add(element, Entity("compartment", self._place(element), element.getConstant(), size))
        for element in source.getListOfParameters():
            self._add(element, self._parameter(element, element.getConstant()))
        for element in source.getListOfSpecies():
            self._add(element, self._species(element))
        for element in source.getListOfReactions():
            self.model.reactions[element.getId()] = self._reaction(element)
        for element in source.getListOfInitialAssignments():
            self._assign(element, element.getSymbol(), "initial", "initial assignment")
        for element in source.getListOfRules():
            self._rule(element)
        for number, element in enumerate(source.getListOfEvents(), 1):
            self._event(element, number)
        for number, element in enumerate(source.getListOfConstraints(), 1):
            if holds := formula(element, self._place(element)):
                self.model.constraints[self.model.fresh(f"constraint_{number}")] = holds
        self._check_reactants()

    def _place(self, element: Any, what: str = "") -> Place:
        name = element.getIdAttribute()
        what = what or f"the {element.getElementName()}" + f" {values.shown(name)}" * bool(name)
        return self._file._replace(what=what).at(element)

    def _take_ids(self) -> None:
        source = self._source
        elements = [*source.getListOfFunctionDefinitions(), *source.getListOfCompartments(), *source.getListOfSpecies()]
        elements += [*source.getListOfParameters(), *source.getListOfReactions()]
        optional = list(source.getListOfEvents())
        for reaction in source.getListOfReactions() if source.getLevel() > 2 else ():
            optional += [*reaction.getListOfReactants(), *reaction.getListOfProducts()]
        for element in elements + [each for each in optional if each.isSetId()]:
            if element.getId() in self.model.ids:
                raise self._place(element).error("Something else has the same id. Rename one of them.")
            with self._place(element).blamed():
                self.model.ids.add(values.identifier(element.getId(), "this element"))
        if len(self.model.ids) > limits.DECLARATIONS:
            raise self._file.error(f"A model can have at most {limits.DECLARATIONS:,} ids.")

    def _add(self, element: Any, entity: Entity) -> None:
        self.model.entities[element.getId()] = entity

    def _find(self, name: str, place: Place, kind: str | None = None) -> Any:
        entity = self.model.entities.get(name)
        if entity is None or kind not in (None, entity.kind):
            raise place.error(
                f"It names {values.shown(name)}, which is not a {kind or 'species, compartment or parameter'} of the "
                f"model.{values.suggestion(name, self.model.entities.keys() - {name})}"
            )
        return entity

    def _function(self, element: Any) -> None:
        place, annotation = self._place(element), element.getAnnotationString()
        if (found := formula(element, place)) is None:
            return
        tree = found.tree
        if tree.kind != "lambda" or not tree.args or any(each.kind != "name" for each in tree.args[:-1]):
            raise place.error("A function must be a lambda, with its arguments and then its formula.")
        *arguments, body = tree.args
        # By convention, these annotations give a function a meaning for which its formula only stands in.
        if "sbml.org/annotations/distribution" in annotation:
            raise place.error("It stands for a random draw, which is not supported.")
        if "sbml.org/annotations/symbols" in annotation and "wiki/Derivative" in annotation:
            body = Tree("rate_of", tuple(arguments))
        self.model.functions[element.getId()] = Function(tuple(a.value for a in arguments), Formula(body, place))

    def _parameter(self, element: Any, constant: bool) -> Entity:
        return Entity("parameter", self._place(element), constant, element.getValue() if element.isSetValue() else None)

    def _species(self, element: Any) -> Species:
        place, compartment = self._place(element), element.getCompartment()
        self._find(compartment, place, "compartment")
        pointlike = self._source.getCompartment(compartment).getSpatialDimensionsAsDouble() == 0
        if factor := element.getConversionFactor() or self._source.getConversionFactor():
            self._find(factor, place, "parameter")
        if element.isSetInitialAmount() and element.isSetInitialConcentration():
            raise place.error("It has both an initial amount and an initial concentration. Remove one.")
        value = element.getInitialConcentration() if element.isSetInitialConcentration() else None
        return Species(
            "species",
            place,
            element.getConstant(),
            element.getInitialAmount() if element.isSetInitialAmount() else value,
            compartment=compartment,
            is_amount=element.getHasOnlySubstanceUnits() or pointlike,
            value_is_amount=element.isSetInitialAmount(),
            boundary=element.getBoundaryCondition(),
            conversion_factor=factor or None,
        )

    def _reaction(self, element: Any) -> Reaction:
        place, law = self._place(element), element.getKineticLaw()
        if element.isSetFast() and element.getFast():
            raise place.error("It is a fast reaction, which is not supported. Give it a high rate instead.")
        reaction = Reaction(place, formula(law, place), {}, [])
        for parameter in map(law.getParameter, range(law.getNumParameters())) if law else ():
            if parameter.getId() in reaction.local:
                raise self._place(parameter).error("The reaction has two parameters with this id. Remove one.")
            reaction.local[parameter.getId()] = key = self.model.fresh(f"{element.getId()}_{parameter.getId()}")
            self.model.entities[key] = self._parameter(parameter, True)
        for sign, references in ((-1, element.getListOfReactants()), (1, element.getListOfProducts())):
            for reference in references:
                where = place.at(reference)
                stoichiometry = self._stoichiometry(reference, where)
                if not self._find(reference.getSpecies(), where, "species").boundary:
                    reaction.changes.append((reference.getSpecies(), sign, stoichiometry))
        for modifier in element.getListOfModifiers():
            self._find(modifier.getSpecies(), place, "species")
        return reaction

    def _stoichiometry(self, reference: Any, place: Place) -> Formula:
        if written := formula(reference.getStoichiometryMath(), place):
            return written
        number = reference.getStoichiometry() / reference.getDenominator() if reference.isSetStoichiometry() else 1.0
        if reference.getLevel() < 3 or not reference.isSetId():
            return Formula(Tree("number", value=number), place)
        self._add(reference, Entity("stoichiometry", self._place(reference), reference.getConstant(), number))
        return Formula(Tree("name", value=reference.getId()), place)

    def _rule(self, element: Any) -> None:
        if element.isAlgebraic():
            raise self._place(element, "an algebraic rule").error(
                "Algebraic rules are not supported. Solve it for one variable, and write an assignment rule."
            )
        role, what = ("rate", "rate rule") if element.isRate() else ("rule", "assignment rule")
        self._assign(element, element.getVariable(), role, what)

    def _assign(self, element: Any, name: str, role: str, what: str) -> None:
        place = self._place(element, f"the {what} for {values.shown(name)}")
        entity = self._find(name, place)
        if (found := formula(element, place)) is None:
            return
        if role != "initial":
            self._require_variable(entity, place)
        if getattr(entity, role) or entity.rule or (role == "rule" and (entity.initial or entity.rate)):
            raise place.error("Another rule or initial assignment already gives this value. Remove one.")
        setattr(entity, role, found)

    def _require_variable(self, entity: Entity, place: Place) -> None:
        if entity.constant:
            raise place.error(f'It changes {entity.place.what}, which is constant. Give that constant="false".')

    def _event(self, element: Any, number: int) -> None:
        place, trigger, assignments = self._place(element), element.getTrigger(), {}
        for assignment in element.getListOfEventAssignments():
            name, where = assignment.getVariable(), place.at(assignment)
            entity = self._find(name, where)
            if value := formula(assignment, place):
                self._require_variable(entity, where)
                if entity.rule or name in assignments:
                    raise where.error(f"It assigns to {name!r} twice, or an assignment rule does too. Remove one.")
                assignments[name] = value
        if element.getTimeUnits() not in ("", "time"):
            raise place.error("Its own timeUnits are not supported. Give its delay in the model's units of time.")
        if when := formula(trigger, place):
            self.model.events[element.getId() or self.model.fresh(f"event_{number}")] = Event(
                place,
                when,
                assignments,
                formula(element.getDelay(), place),
                formula(element.getPriority(), place),
                trigger.getPersistent(),
                not trigger.getInitialValue(),
                element.getUseValuesFromTriggerTime(),
            )

    def _check_reactants(self) -> None:
        for reaction in self.model.reactions.values():
            for name, _, _ in reaction.changes:
                species = self.model.entities[name]
                if species.constant or species.rule or species.rate:
                    raise reaction.place.error(
                        f"It changes the species {name!r}, which is constant or has a rule. Give that species "
                        'boundaryCondition="true".'
                    )
