"""Finds the constants that must become state variables, because of how the experiments change them."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping

from ..sbml.formulas import Formula
from ..sbml.model import Species
from .experiments import Experiment
from .names import Names

_TIME = ""  # no id is empty


def changing_constants(names: Names, experiments: list[Experiment], tabled: Container[str], version: int) -> set[str]:
    """Most constants that a later period sets are simply inputs. These are the others.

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
