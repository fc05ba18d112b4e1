"""Gives the tables' ids their meaning in the model."""

from __future__ import annotations

from collections.abc import Mapping

from ...dsl import limits, values
from ..sbml.formulas import Formula, Tree
from ..sbml.model import Entity, Model, Species
from ..sbml.places import Place
from .formulas import Parser
from .tables import Row, by_id


class Names:
    """The tables' own quantities join the model as parameters, so that one evaluator serves all formulas."""

    def __init__(self, model: Model, mapping: list[Row]) -> None:
        self.model, self.parse = model, Parser()
        self.own = list(model.entities)  # those of the SBML file
        self._assigned = {name for event in model.events.values() for name in event.assignments}
        self._aliases: dict[str, str] = {}
        for name, row in by_id(mapping, "petabEntityId").items():
            if (target := row.text("modelEntityId")) and target != name:
                reaction, _, local = target.partition(".")
                key = model.reactions[reaction].local.get(local) if local and reaction in model.reactions else target
                if name in model.ids and name != key:
                    raise row.place.error(f"The model already has the id {name!r}. Choose another.")
                self._aliases[name] = self._known(key or target, row.place)
        model.ids.update(self._aliases)

    def key(self, name: str) -> str:
        return self._aliases.get(name, name)

    def add(self, name: str, place: Place) -> str:
        """Return the key of an entity. One that the model lacks is added, without a value."""
        if (key := self.key(name)) not in self.model.entities:
            if key in self.model.ids or key == "time":
                raise place.error(f"{name!r} names something else than a parameter, species or compartment.")
            self.define(key, place)
        return key

    def define(self, key: str, place: Place, rule: Formula | None = None) -> str:
        self.model.ids.add(key)
        self.model.entities[key] = Entity("parameter", place, not rule, None, rule=rule)
        return key

    def fresh(self, name: str, suffix: str = "") -> str:
        """Take an id that nothing else has."""
        whole = name + suffix
        fits = whole not in self.model.ids and len(whole) <= limits.NAME_LENGTH
        return self.model.fresh(whole if fits else f"{name[:70]}{suffix}_{len(self.model.ids)}")

    def is_variable(self, key: str) -> bool:
        """Whether reactions, a rate rule or events can change it."""
        entity = self.model.entities[key]
        free = isinstance(entity, Species) and not (entity.constant or entity.boundary)
        return bool(free or entity.rate or key in self._assigned)

    def resolved(self, formula: Formula, local: Mapping[str, str] | None = None) -> Formula:
        """The formula in the model's keys."""

        def resolve(tree: Tree) -> Tree:
            if tree.kind == "name":
                key = (local or {}).get(tree.value) or self._known(self.key(tree.value), formula.place)
                return tree._replace(value=key)
            return tree._replace(args=tuple(map(resolve, tree.args))) if tree.args else tree

        return formula if formula.tree.kind == "number" else formula._replace(tree=resolve(formula.tree))

    def _known(self, key: str, place: Place) -> str:
        if key not in self.model.entities and key not in self.model.reactions:
            raise place.error(
                f"It names {values.shown(key)}, which is neither in the model nor in the parameter table."
                f"{values.suggestion(key, self.model.entities)}"
            )
        return key
