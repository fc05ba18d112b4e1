"""Reads the observable table and the measurement table."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, field
from typing import NamedTuple

from ...dsl import values
from ..sbml.formulas import Formula
from .files import Files
from .names import Names
from .tables import ID, NUMBER, Row, by_id, check_columns

_FORMULAS = ("observableFormula", "noiseFormula")
_KINDS = ("observable", "noise")
_DISTRIBUTIONS = [scale + name for scale in ("", "log-", "log10-") for name in ("normal", "laplace")]


class Measurement(NamedTuple):
    row: Row
    observable: str
    time: float
    value: float
    overrides: list[Formula]  # one for each of the observable's placeholders


@dataclass
class Observable:
    row: Row
    key: str  # of the entity whose rule is the observable's formula
    noise: Formula
    placeholders: list[str]  # their keys
    is_laplace: bool
    log_of_base: float | None  # if the noise is that of a logarithm
    measurements: list[int] = field(default_factory=list)


def read_measurements(files: Files, names: Names) -> tuple[dict[str, Observable], list[Measurement]]:
    """Return the observables that are measured, and the measurements. The observables join the model as rules."""
    rows = files.tables["measurement"]
    if not rows:
        raise files.place.error("Its measurement table has no rows.")
    check_columns(rows, ("observableParameters", "noiseParameters", "modelId"))
    table = _ObservableTable(files, names)
    observables: dict[str, Observable] = {}
    measurements = []
    for number, row in enumerate(rows):
        if (name := row.required("observableId")) not in observables:
            observables[name] = table.observable(name, row)
        if files.model_id and row.text("modelId") not in ("", files.model_id):
            raise row.place.error(f"Its modelId is {values.shown(row.text('modelId'))}. Use {files.model_id!r}.")
        observables[name].measurements.append(number)
        overrides = [each for kind in _KINDS for each in _overrides(row, kind, table.placeholders[name][kind], names)]
        measurements.append(Measurement(row, name, row.number("time"), _value(row, observables[name]), overrides))
    return observables, measurements


def _value(row: Row, observable: Observable) -> float:
    value = row.number("measurement", math.nan if "measurement" in row.columns else None)
    if math.isinf(value):
        raise row.place.error(f"Its measurement is {value}. Use a finite number, or leave it empty.")
    if observable.log_of_base and value <= 0:
        raise row.place.error(f"Its measurement is {value:g}, but its observable's noise is that of a logarithm.")
    return value


def _overrides(row: Row, kind: str, placeholders: list[str], names: Names) -> list[Formula]:
    items = row.items(column := f"{kind}Parameters")
    if len(items) != len(placeholders):
        raise row.place.error(
            f"It has {len(items)} {column}, and its observable has {len(placeholders)} placeholder(s) for them."
        )
    for item in items:
        if not ID.fullmatch(item) and not NUMBER.fullmatch(item):
            row.as_number(item, column)
    return [names.resolved(names.parse(item, row, column)) for item in items]


class _ObservableTable:
    def __init__(self, files: Files, names: Names) -> None:
        rows, self._names = files.tables["observable"], names
        placeholders = [f"{kind}Placeholders" for kind in _KINDS]
        check_columns(rows, ("observableTransformation", "noiseDistribution", *placeholders))
        self._rows = by_id(rows, "observableId")
        self._formulas = {
            name: [names.parse(row.required(column), row, column) for column in _FORMULAS]
            for name, row in self._rows.items()
        }
        self.placeholders = {
            name: {
                kind: self._numbered(name, kind) if files.version == 1 else row.items(f"{kind}Placeholders")
                for kind in _KINDS
            }
            for name, row in self._rows.items()
        }
        # An id that the model has too keeps its meaning in the model.
        self._readable = {name for name in self._rows if name not in names.model.ids}
        self._keys = {name: names.fresh(name) for name in self._rows}
        self._local: dict[str, dict[str, str]] = {}

    def observable(self, name: str, measurement: Row) -> Observable:
        if name not in self._rows:
            raise measurement.place.error(
                f"The observable table has no {values.shown(name)}.{values.suggestion(name, self._rows)}"
            )
        row, noise = self._rows[name], self._formulas[name][1]
        waiting = [name, *self._others(name, noise)]
        while waiting:
            if (each := waiting.pop()) not in self._local:
                waiting += self._add(each)
        base, _, distribution = row.option("noiseDistribution", _DISTRIBUTIONS, "normal").rpartition("-")
        transformation = row.option("observableTransformation", ("lin", "log", "log10"), "lin")
        if base and transformation != "lin":
            raise row.place.error("Both its observableTransformation and its noiseDistribution take a logarithm.")
        log_of_base = {"lin": None, "log": 1.0, "log10": math.log(10)}[base or transformation]
        own = [self._local[name][each] for kind in _KINDS for each in self.placeholders[name][kind]]
        noise = self._resolved(name, noise)
        return Observable(row, self._keys[name], noise, own, distribution == "laplace", log_of_base)

    def _numbered(self, name: str, kind: str) -> list[str]:
        pattern = re.compile(rf"{kind}Parameter([1-9]\d{{0,5}})_{name}")
        read = (pattern.fullmatch(each) for formula in self._formulas[name] for each in formula.names())
        numbers = sorted({int(found[1]) for found in read if found})
        if numbers and numbers[-1] != len(numbers):
            raise self._rows[name].place.error(f"Its {kind}Parameters have the numbers {numbers}. Count from 1.")
        return [f"{kind}Parameter{number}_{name}" for number in numbers]

    def _others(self, name: str, formula: Formula) -> list[str]:
        """The other observables that a formula reads."""
        own = {name, *self.placeholders[name]["observable"], *self.placeholders[name]["noise"]}
        others = [each for each in formula.names() if each in self._readable and each not in own]
        for other in others:
            if self.placeholders[other]["observable"]:
                raise formula.place.error(
                    f"It reads the observable {other!r}, whose placeholders only that one's measurements fill. Write "
                    "its formula out."
                )
        return others

    def _add(self, name: str) -> list[str]:
        """Add an observable and its placeholders to the model, and return the observables that it reads."""
        names, place, formula = self._names, self._rows[name].place, self._formulas[name][0]
        placeholders = [each for kind in _KINDS for each in self.placeholders[name][kind]]
        if len(set(placeholders)) < len(placeholders) or not all(map(ID.fullmatch, placeholders)):
            raise place.error(f"Its placeholders are {values.shown(placeholders)}. Give each its own id.")
        self._local[name] = {each: names.define(names.fresh(each), place) for each in placeholders}
        names.define(self._keys[name], place, self._resolved(name, formula))
        return self._others(name, formula)

    def _resolved(self, name: str, formula: Formula) -> Formula:
        observables = {each: self._keys[each] for each in formula.names() if each in self._readable}
        return self._names.resolved(formula, observables | self._local[name])
