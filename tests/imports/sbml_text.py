"""Writes small SBML models. Each function returns one element, and `sbml` sorts them into their lists."""

import re

import libsbml

LISTS = {
    "functionDefinition": "FunctionDefinitions",
    "compartment": "Compartments",
    "species": "Species",
    "parameter": "Parameters",
    "initialAssignment": "InitialAssignments",
    **dict.fromkeys(("assignmentRule", "rateRule", "algebraicRule"), "Rules"),
    "constraint": "Constraints",
    "reaction": "Reactions",
    "event": "Events",
}
CORE = 'xmlns="http://www.sbml.org/sbml/level3/version2/core" level="3" version="2"'
COMP = 'xmlns:comp="http://www.sbml.org/sbml/level3/version1/comp/version1" comp:required="true"'


def tag(name, inside="", **attributes):
    written = {k: str(v).lower() if isinstance(v, bool) else v for k, v in attributes.items() if v is not None}
    return f"<{name}{''.join(f' {key}={str(value)!r}' for key, value in written.items())}>{inside}</{name}>"


def math(formula):
    """MathML, from libSBML's infix notation or from the MathML inside."""
    if str(formula).startswith("<"):
        return f'<math xmlns="http://www.w3.org/1998/Math/MathML">{formula}</math>'
    return " ".join(libsbml.writeMathMLToString(libsbml.parseL3Formula(str(formula))).partition("?>")[2].split())


def lists(*parts):
    kinds = {}
    for part in sorted(parts, key=lambda part: list(LISTS).index(re.match(r"<(\w+)", part)[1])):
        kinds.setdefault(LISTS[re.match(r"<(\w+)", part)[1]], []).append(part)
    return "\n".join(tag(f"listOf{kind}", "\n" + "\n".join(own)) for kind, own in kinds.items())


def sbml(*parts, head=CORE, inside="", after="", **attributes):
    model = tag("model", lists(*parts) + inside, id="model", **attributes)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n<sbml {head}>\n{model}{after}\n</sbml>\n'


def compartment(name, size=1, constant=True, **more):
    return tag("compartment", id=name, size=size, constant=constant, **more)


def parameter(name, value=None, constant=True):
    return tag("parameter", id=name, value=value, constant=constant)


def variable(name, value=None):
    return parameter(name, value, constant=False)


def species(name, place, concentration=None, amount=None, substance=False, boundary=False, constant=False, **more):
    more |= {"hasOnlySubstanceUnits": substance, "boundaryCondition": boundary, "constant": constant}
    return tag("species", id=name, compartment=place, initialConcentration=concentration, initialAmount=amount, **more)


def reaction(name, reactants, products, law, local=None, **more):
    """The reactants and products are dicts. A stoichiometry is a number, or the id that something assigns to."""

    def references(kind, counts):
        def one(of, count):
            given = {"id": count} if isinstance(count, str) else {"stoichiometry": count}
            return tag("speciesReference", species=of, constant="id" not in given, **given)

        return tag(f"listOf{kind}", "".join(one(*each) for each in counts.items())) * bool(counts)

    own = "".join(tag("localParameter", id=key, value=value) for key, value in (local or {}).items())
    law = tag("kineticLaw", math(law) + tag("listOfLocalParameters", own) * bool(own)) if law else ""
    inside = references("Reactants", reactants) + references("Products", products) + law
    return tag("reaction", inside, id=name, reversible=False, **more)


def function(name, formula):
    return tag("functionDefinition", math(formula), id=name)


def initial(name, formula):
    return tag("initialAssignment", math(formula), symbol=name)


def rule(name, formula):
    return tag("assignmentRule", math(formula), variable=name)


def rate(name, formula):
    return tag("rateRule", math(formula), variable=name)


def event(name, when, assignments, delay=None, priority=None, persistent=True, at_start=False, from_trigger=True):
    inside = tag("trigger", math(when), initialValue=not at_start, persistent=persistent)
    for kind, formula in {"priority": priority, "delay": delay}.items():
        inside += "" if formula is None else tag(kind, math(formula))
    own = "".join(tag("eventAssignment", math(value), variable=key) for key, value in assignments.items())
    return tag("event", inside + tag("listOfEventAssignments", own), id=name, useValuesFromTriggerTime=from_trigger)
