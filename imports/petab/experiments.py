"""Reads the conditions of either version as experiments, each a series of periods."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Container, Mapping
from typing import NamedTuple, TypeVar

from ...dsl import values
from ..sbml.formulas import Formula
from . import limits
from .files import Files
from .names import Names
from .tables import Row, by_id, check_columns

# By the key of each target, its new value. None stands for the value that the model states.
Changes = Mapping[str, Formula | None]
_Found = TypeVar("_Found")
_PRE, _SIM = "preequilibrationConditionId", "simulationConditionId"


class Period(NamedTuple):
    time: float  # of its beginning, which is -inf for an equilibration
    changes: Changes


class Experiment(NamedTuple):
    label: str
    periods: list[Period]  # the last has a finite time


def read_experiments(files: Files, names: Names, tabled: Container[str]) -> tuple[list[Experiment], list[int]]:
    """Return the experiments that have measurements, and each measurement's. `tabled` is the parameter table's keys."""
    measurements, first = files.tables["measurement"], files.version == 1
    check_columns(measurements, (_PRE, _SIM) if first else ("experimentId",))
    conditions = _conditions(files, names, tabled)
    keys = [(row.text(_PRE), row.required(_SIM)) if first else ("", _experiment(row)) for row in measurements]
    rows = dict(zip(reversed(keys), reversed(measurements), strict=True))
    ends: dict[tuple[str, str], float] = {}
    for key, row in zip(keys, measurements, strict=True):
        ends[key] = max(ends.get(key, -math.inf), row.number("time"))
    # Neighbouring trials share SIMD lanes, and so take as long as the longest of them.
    numbers = {key: number for number, key in enumerate(sorted(ends, key=ends.__getitem__))}
    count, targets = len(files.tables["experiment"]) + len(numbers), len(set().union(*conditions.values()))
    if count * targets > limits.CHANGES:
        raise files.place.error(
            f"It has {count:,} periods, and its conditions have {targets:,} targets. Their product can be at most "
            f"{limits.CHANGES:,}. Split the problem."
        )
    courses = _courses(files.tables["experiment"], conditions)
    uses, experiments = Counter(name for _, name in numbers), []
    for before, name in numbers:
        row = rows[before, name]
        if not first:
            periods = _find(courses, name, "experiment", row) if name else [Period(0, {})]
        elif before:
            rest, changes = (_find(conditions, each, "condition", row) for each in (before, name))
            periods = [Period(-math.inf, rest), Period(0, _after_equilibration(rest, changes, names))]
        else:
            periods = [Period(0, _find(conditions, name, "condition", row))]
        label = f"{name} after {before}" if before and uses[name] > 1 else name or "no experiment"
        experiments.append(Experiment(label, periods))
    return experiments, [numbers[key] for key in keys]


def _experiment(row: Row) -> str:
    if _SIM in row.columns and "experimentId" not in row.columns:
        raise row.place.error(f"It has the {_SIM} of PEtab 1, but the YAML file says version 2.")
    return row.text("experimentId")


def _find(known: Mapping[str, _Found], name: str, kind: str, row: Row) -> _Found:
    if name not in known:
        raise row.place.error(f"The {kind} table has no {values.shown(name)}.{values.suggestion(name, known)}")
    return known[name]


def _conditions(files: Files, names: Names, tabled: Container[str]) -> dict[str, dict[str, Formula]]:
    rows = files.tables["condition"]
    if files.version == 1:
        conditions: dict[str, dict[str, Formula]] = {row.id("conditionId"): {} for row in rows}
        for _, own in itertools.groupby(rows, lambda row: row.place.file):  # another file may add to a condition
            by_id(list(own), "conditionId")
        cells = [(row, c, c) for row in rows for c in row.columns if c not in ("conditionId", "conditionName")]
    else:
        conditions = {row.id("conditionId"): {} for row in rows}
        cells = [(row, row.id("targetId"), "targetValue") for row in rows if row.required("targetValue")]
    outputs = {
        name
        for row in files.tables["observable"]
        for column in ("observableFormula", "noiseFormula")
        for name in names.parse(row.required(column), row, column).names()
    }
    outputs.update(item for row in files.tables["measurement"] for item in row.items("observableParameters"))
    outputs.update(item for row in files.tables["measurement"] for item in row.items("noiseParameters"))
    first_rows = {target: row for row, target, _ in reversed(cells)}
    keys = {target: _target(target, row, names, tabled, outputs) for target, row in first_rows.items()}
    for row, target, column in cells:
        if (text := row.text(column)) and (files.version == 2 or text != target):
            if keys[target] in (changes := conditions[row.text("conditionId")]):
                raise row.place.error(f"The condition sets {target!r} twice. Remove one.")
            changes[keys[target]] = names.resolved(names.parse(text, row, column))
    return conditions


def _target(name: str, row: Row, names: Names, tabled: Container[str], outputs: Container[str]) -> str:
    entities, what = names.model.entities, f"It sets {values.shown(name)}"
    if (key := names.key(name)) in tabled:
        raise row.place.error(f"{what}, which the parameter table gives too. Remove one.")
    if key not in entities and name not in outputs:
        raise row.place.error(
            f"{what}, which is not a parameter, species or compartment of the model, and is in no observable."
            f"{values.suggestion(name, entities)}"
        )
    if entities[names.add(name, row.place)].rule:
        raise row.place.error(f"{what}, which an assignment rule gives. Set something that the rule reads.")
    return key


def _after_equilibration(before: Mapping[str, Formula], changes: Mapping[str, Formula], names: Names) -> Changes:
    """In version 1 an empty cell leaves the state as it is, but gives a parameter the model's value."""
    after: dict[str, Formula | None] = dict(changes)
    for key, value in before.items():
        if names.model.entities[key].kind == "parameter" and not names.is_variable(key):
            if key not in changes:
                after[key] = None
            elif changes[key].tree == value.tree:
                del after[key]
    return after


def _courses(rows: list[Row], conditions: Mapping[str, dict[str, Formula]]) -> dict[str, list[Period]]:
    check_columns(rows, ("time", "conditionId"))
    courses: dict[str, dict[float, dict[str, Formula]]] = {}
    for row in rows:
        if (time := row.number("time")) == math.inf:
            raise row.place.error("Its time is inf. Use a finite time, or -inf for an equilibration.")
        changes = courses.setdefault(row.id("experimentId"), {}).setdefault(time, {})
        added = _find(conditions, row.text("conditionId"), "condition", row) if row.text("conditionId") else {}
        if twice := [key for key in added if key in changes]:
            raise row.place.error(f"Another condition sets {twice[0]!r} at the same time. Remove one.")
        changes |= added
    for course in courses.values():
        for value in (initial := course[min(course)]).values():
            if clash := [name for name in value.names() if name in initial]:
                raise value.place.error(
                    f"It reads {clash[0]!r} at the start of an experiment that also sets it there, so it has no "
                    "earlier value. Use numbers and the parameter table's ids."
                )
        if max(course) == -math.inf:
            course[0.0] = {}
    return {name: [Period(time, course[time]) for time in sorted(course)] for name, course in courses.items()}
