"""Maps trials to the rows of parameters that have one row for each subject or trial."""

from __future__ import annotations

from collections.abc import Container, Mapping, Set
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...dsl import values
from ...dsl.exceptions import DataError
from ...dsl.parameters import Parameter
from ..arguments import listed

TRIAL = "trial"
MOST_ROWS = 10**9
Labels = tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Rows:
    """The parameter row that each trial uses. A subset of trials keeps the count and labels of the whole set."""

    index: np.ndarray  # each trial's row
    count: int
    labels: Labels | None = None
    implicit: bool = False  # the rows are the trial numbers, and were not given with by=

    def __getitem__(self, chosen: np.ndarray) -> Rows:
        return Rows(values.frozen_copy(self.index[chosen]), self.count, self.labels, self.implicit)

    def record(self) -> dict[str, Any]:
        return vars(self) | {"labels": self.labels and list(self.labels)}

    @classmethod
    def from_record(cls, index: Any, count: Any, labels: Any, implicit: Any) -> Rows:
        count = values.whole(count, "The number of rows", 1, MOST_ROWS)
        rows, labels = _given("by", index), checked_labels(labels, count)
        if rows.labels or rows.count > count:
            raise DataError("Its trials have rows that are out of range.")
        return cls(rows.index, count, labels, values.flag(implicit, "implicit"))


def checked_labels(labels: Any, count: int) -> Labels | None:
    if labels is not None and not (
        all(isinstance(x, str) for x in labels) and len(set(labels)) == len(labels) == count
    ):
        raise DataError(f"The labels {values.shown(labels)} are not {count} different names.")
    return labels and tuple(labels)


def checked_rows(by: Any) -> dict[str, Rows]:
    if by is None:
        return {}
    if not isinstance(by, Mapping) or not all(isinstance(name, str) and name.isidentifier() for name in by):
        raise DataError(f"by is {values.shown(by)}. Use a dict such as {{'subject': [0, 0, 1]}}.")
    return {name: rows if isinstance(rows, Rows) else _given(f"by[{name!r}]", rows) for name, rows in by.items()}


def _given(what: str, given: Any) -> Rows:
    wanted = "a row number from 0, or a label as text, for each trial"
    if isinstance(given, Set):
        raise DataError(f"{what} is a set, which has no order. Give a list with {wanted}.")
    items = given if isinstance(given, np.ndarray) and given.ndim == 1 else listed(given, what, wanted, MOST_ROWS)
    if len(items) and all(isinstance(item, str) for item in items):
        numbers = {label: number for number, label in enumerate(dict.fromkeys(map(str, items)))}
        return Rows(
            values.frozen_copy(np.array([numbers[item] for item in items], np.int64)), len(numbers), (*numbers,)
        )
    if not any(isinstance(item, str) for item in items[:1]):
        array = values.real_array(items, what)
        if array.ndim == 1 and array.size and ((array >= 0) & (array < MOST_ROWS) & (array == np.round(array))).all():
            return Rows(values.frozen_copy(array.astype(np.int64)), int(array.max()) + 1)
    raise DataError(f"{what} is {values.shown(given)}. Give {wanted}.")


def matched(by: str, rows: Rows | None, trials: int, count: int, labels: Labels | None) -> np.ndarray:
    """Find each trial's row among the `count` rows of the parameters."""
    if count == 1 and (rows is None or rows.implicit):
        return np.zeros(trials, np.int64)
    if rows is None and by != TRIAL:
        raise DataError(
            f"The parameters have {count} rows by {by!r}. Give each trial's row with dm.Trials(by={{{by!r}: [...]}})."
        )
    rows = rows or Rows(np.arange(trials, dtype=np.int64), trials, implicit=True)
    remedy = "For new rows, take those parameters from model.init(seed, trials), and train them with only=."
    if rows.labels and labels:
        numbers = {label: number for number, label in enumerate(labels)}
        index = np.array([numbers.get(label, -1) for label in rows.labels], np.int64)[rows.index]
        if (index < 0).any():
            label = rows.labels[rows.index[index.argmin()]]
            raise DataError(f"The {by} {label!r} has no row. The parameters have {values.shown(labels)}. {remedy}")
        return index
    if rows.labels:
        raise DataError(
            f"The trials name each {by}, as in {values.shown(rows.labels)}, but the parameters' rows have no labels. "
            "Use a fit's params as they are, or label the rows with model.init(0, trials) | params, where the trials "
            f"name each {by} in the order of the rows."
        )
    if rows.implicit and rows.count != count:
        raise DataError(f"The parameters have {count} rows by {by!r}, and these trials need {rows.count}. {remedy}")
    if rows.index.max() >= count:
        raise DataError(
            f"The {by} {rows.index.max()} has no row: the parameters have {count}, numbered from 0. {remedy}"
        )
    places = {label: place for place, label in enumerate(labels or ())}
    for number in np.unique(rows.index).tolist() if labels else ():
        if labels and places.get(str(number), number) != number:
            raise DataError(
                f"The {by} {number} could mean row {number}, which is {labels[number]!r}, or the label '{number}'. "
                "Give the label as text."
            )
    return rows.index


class LabelledRows(np.ndarray):
    """A parameter whose first axis has `labels`. Copies and arithmetic keep them, and indexing gives a plain array."""

    labels: Labels | None = None

    def __array_finalize__(self, source: Any) -> None:
        self.labels = getattr(source, "labels", None) if getattr(source, "shape", None) == self.shape else None

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        plain = np.asarray(array)
        return labelled(plain, self.labels) if plain.shape == self.shape else plain[()] if return_scalar else plain

    def __getitem__(self, key: Any) -> Any:
        return np.asarray(self)[key]

    def __reduce__(self) -> tuple[Any, ...]:
        return labelled, (np.asarray(self), self.labels)

    def __repr__(self) -> str:
        return repr(np.asarray(self))


def labelled(array: np.ndarray, labels: Labels | None) -> np.ndarray:
    if labels is None:
        return array
    view = array.view(LabelledRows)
    view.labels = labels
    return view


def labels_of(array: object) -> Labels | None:
    return array.labels if isinstance(array, LabelledRows) else None


class LabelledParams(dict[str, Any]):
    """Parameters in which `self | other` gives each label to the row that replaces its own, unless that has one."""

    def __or__(self, other: Any) -> Any:
        if not isinstance(other, dict):
            return NotImplemented
        merged = LabelledParams({**self, **other})
        for name, rows in other.items():
            labels = labels_of(self.get(name))
            if labels and isinstance(rows, np.ndarray | list | tuple) and not labels_of(rows):
                array = values.real_array(rows, f"The parameter {name!r}")
                merged[name] = labelled(array, labels) if array.shape[:1] == (len(labels),) else rows
        return merged


class RowNeeded(DataError):
    """One row must be chosen. `args` has the cause, the `by=` name and an example row, for the command line's hint."""

    def __str__(self) -> str:
        cause, by, example = self.args
        return f"{cause} Choose one with params=model.select(params, {by}={example!r})."


def selected(parameters: Mapping[str, Parameter], params: Any, chosen: Mapping[str, Any]) -> dict[str, Any]:
    """Keep one row, given by label or number, of each parameter whose `by=` name is in `chosen`."""
    params = dict(_mapping(params))
    for by, row in chosen.items():
        own = [name for name, parameter in parameters.items() if parameter.by == by]
        if not own:
            known = dict.fromkeys(parameter.by for parameter in parameters.values() if parameter.by)
            raise DataError(f"No parameter has by={values.shown(by)}. The rows are by: {values.listed(known)}.")
        tables = {name: _table(parameters[name], params.get(name)) for name in own}
        labels = next(filter(None, (labels_of(params.get(name)) for name in own)), None)
        for name, table in tables.items():
            if table is not None:
                known_as = labels_of(params[name]) or (labels if labels and len(labels) == len(table) else None)
                if isinstance(row, str) and not known_as:
                    raise DataError(f"The rows of {name!r} have no labels. Give the {by}'s number, not {row!r}.")
                if isinstance(row, str):
                    values.one_of(row, known_as or (), f"The {by}")
                else:
                    values.whole(row, f"The {by}, if not a label,", 0, len(table) - 1)
                number = int(matched(by, _given(f"The {by}", [row]), 1, len(table), known_as)[0])
                params[name] = labelled(table[[number]], known_as and (known_as[number],))
    return params


def with_one_row(parameters: Mapping[str, Parameter], params: Any, read: Container[str], user: str) -> dict[str, Any]:
    """Require one row of each parameter in `read`, and keep the first row of the others. `user` names the caller."""
    params = dict(_mapping(params))
    for name in several_rows(parameters, params):
        by, labels = parameters[name].by, labels_of(params[name])
        if name in read:
            cause = f"{user} takes one {by}, and {name!r} has {len(params[name])} rows."
            raise RowNeeded(cause, by, labels[0] if labels else 0)
        params[name] = np.asarray(params[name])[:1]
    return {name: np.asarray(value) if labels_of(value) else value for name, value in params.items()}


def several_rows(parameters: Mapping[str, Parameter], params: Any) -> list[str]:
    """List the parameters that have more than one row in `params`."""
    tables = {name: _table(parameter, _mapping(params).get(name)) for name, parameter in parameters.items()}
    return [name for name, table in tables.items() if table is not None and len(table) > 1]


def _table(parameter: Parameter, given: Any) -> np.ndarray | None:
    """Return the parameter's array if it has rows, or else None. Its shape is checked later, by packing."""
    if given is None or not parameter.by:
        return None
    array = np.asarray(values.real_array(given, f"The parameter {parameter.name!r}"))
    return array if array.ndim > len(parameter.shape) and len(array) else None


def _mapping(params: Any) -> Mapping[str, Any]:
    if not isinstance(params, Mapping):
        raise DataError(f"params is {values.shown(params)}. Use a dict, such as model.init(seed) or fit.params.")
    return params
