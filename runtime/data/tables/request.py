"""The arguments of `Trials.read`, validated."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

from ....dsl import values
from ....dsl.exceptions import DataError
from .columns import Column, shown, tidy
from .times import TIME_UNITS

ROLES = ("data", "clamp", "start")

_COLUMN = str | Real | tuple  # a DataFrame's labels may be numbers, or have several levels
_SWITCHES = ("transpose", "header", "dayfirst", "exact_labels", "replicates")
_DOSE_KEYS = ("amount", "measured", "rate", "additional", "interval", "unmeasured")
_NONMEM = ("AMT", "RATE", "DUR", "ADDL", "SS", "EVID", "MDV", "CMT", "DVID", "C")
_CHOICES = {"decimal": (".", ","), "time_unit": tuple(TIME_UNITS)}


@dataclass
class Request:
    """The options that `Trials.read` documents. None means that the option is inferred from the table."""

    data: Any = None
    clamp: Any = None
    start: Any = None
    time: Any = None
    dt: float | None = None
    trial: Any = None
    quantity: Any = None
    value: Any = None
    header: bool | None = None
    sheet: str | None = None
    encoding: str | None = None
    comment: str | None = None
    skip_rows: Any = ()
    decimal: str | None = None
    missing: Any = ()
    dayfirst: bool | None = None
    time_format: str | None = None
    time_unit: str | None = None
    exact_labels: bool | None = None
    by: Any = None
    t0: Any = None
    replicates: bool | None = None
    transpose: bool | None = None
    doses: Any = None
    # The columns that together give the time. If there are several, `time` is the name of their joined text.
    timing: list[Column] = field(default_factory=list, init=False)
    # Warnings about what was read. They are issued at the end, unless the table is refused.
    warnings: list[str] = field(default_factory=list, init=False)
    # The first row that does not match the header. It is reported once the rows below have shown why.
    fault: str = field(default="", init=False)

    def __post_init__(self) -> None:
        if (self.time is None) == (self.dt is None):
            raise DataError("Give exactly one of time=, the column of times, and dt=, the step between rows.")
        if self.dt is not None:
            self.refuse("rows that are dt= apart", "replicates")
            self.dt = values.number(self.dt, "dt", above=0)
        for option, value in [(option, value) for option, value in vars(self).items() if value is not None]:
            if option in _SWITCHES:
                setattr(self, option, values.flag(value, option))
            elif option in _CHOICES:
                values.one_of(value, _CHOICES[option], option)
            elif option in ("quantity", "value"):
                setattr(self, option, _column(option, value))
            elif option in ("sheet", "encoding", "comment", "time_format") and not isinstance(value, str):
                raise DataError(f"{option} must be a string, but got {value!r}.")
        if isinstance(self.skip_rows, Integral):
            raise DataError(f"skip_rows must list the rows to leave out, as in [{self.skip_rows}]; it is not a count.")
        self.skip_rows = set(_items("skip_rows", self.skip_rows, Integral, "row numbers"))
        self.missing = _items("missing", self.missing, str | Real, "texts or numbers")
        self.trial = [] if self.trial is None else _columns("trial", self.trial)
        if self.time is not None:
            self.timing = _columns("time", self.time)
            self.time = self.timing[0] if len(self.timing) == 1 else " + ".join(map(str, self.timing))
        for role in (*ROLES, "by"):
            setattr(self, role, _groups(role, getattr(self, role)))
        if (self.quantity is None) != (self.value is None) or (self.value is not None and self.time is None):
            raise DataError("A table in long form needs three columns: quantity=, value= and time=. Give all three.")
        if self.quantity is not None and self.quantity in (self.value, *self.timing, *self.grouping):
            raise DataError(f"quantity= needs a column of its own, but {shown(self.quantity)} is given twice.")
        if self.doses is not None:
            self.doses = [self._route(each) for each in (self.doses if isinstance(self.doses, list) else [self.doses])]
        if not self.columns or (self.value is not None and not self.used_as(*ROLES)):
            raise DataError("No column is asked for. Name some, as in data={'input': ['x1', 'x2']}.")
        if self.header is False and self.names:
            raise DataError(f"With header=False no column has a name. Give the position of {shown(self.names[0])}.")

    def _route(self, given: Any) -> dict[str, list[Column]]:
        """Check the columns of one kind of dose."""
        if self.time is None or self.quantity is not None:
            raise DataError("doses= needs time=, and a table with a column for each quantity.")
        if not (isinstance(given, Mapping) and {"amount", "measured"} <= given.keys() <= set(_DOSE_KEYS)):
            raise DataError(
                f"doses is {shown(given)}. Give the columns as in {{'amount': 'AMT', 'measured': 'DV'}}, and any of "
                f"{values.listed(_DOSE_KEYS[2:])}."
            )
        if ("additional" in given) != ("interval" in given):
            raise DataError("In doses=, 'additional' and 'interval' go together. Give both, as ADDL and II.")
        route = {key: [_column(f"doses[{key!r}]", own)] for key, own in given.items() if key != "measured"}
        route["measured"] = _columns("doses['measured']", given["measured"])
        for key in _DOSE_KEYS[:3]:
            if unread := [column for column in route.get(key, ()) if column not in self.used_as("data")]:
                raise DataError(f"doses[{key!r}] is {shown(unread[0])}, which is not among the data. Read it too.")
        return route

    def used_as(self, *roles: str) -> list[Column]:
        return [column for role in roles for columns in getattr(self, role).values() for column in columns]

    @property
    def numeric(self) -> list[Column]:
        """The columns that hold the units' values."""
        dosing = [column for route in self.doses or () for columns in route.values() for column in columns]
        return list(dict.fromkeys([*self.used_as(*ROLES), *dosing])) if self.value is None else [self.value]

    @property
    def measured(self) -> list[Column]:
        """The columns that hold values or times."""
        return [*self.numeric, *self.timing]

    @property
    def grouping(self) -> list[Column]:
        """The columns that say which trial a row belongs to, or which subject."""
        return [*self.trial, *(column for columns in self.by.values() for column in columns)]

    @property
    def columns(self) -> list[Column]:
        columns = [*self.measured, *self.grouping, self.quantity]
        return [column for column in dict.fromkeys(columns) if column is not None]

    def among(self, header: Sequence[Any]) -> list[Column]:
        """The columns to read. For a table of doses, also those of NONMEM's that would change its meaning."""
        asked = {tidy(column).upper() for column in self.columns}
        if not (self.doses or (self.doses is None and "RATE" in asked)):
            return self.columns
        others = (tidy(cell) for at, cell in enumerate(header) if at not in self.columns)
        return [*self.columns, *(name for name in others if name.upper() in set(_NONMEM) - asked)]

    @property
    def names(self) -> list[Column]:
        """The columns that only a header can give."""
        return [column for column in self.columns if isinstance(column, str)]

    def place(self, number: int) -> str:
        """Name the row of the file, or the column if it is transposed, that holds a sample."""
        return f"{'column' if self.transpose else 'row'} {number}"

    def dropping(self, rows: object = "") -> str:
        """Say how to leave a sample out of a file."""
        return "by deleting its column" if self.transpose else f"with skip_rows={rows}"

    def refuse(self, subject: str, *options: str) -> None:
        for option in options:
            if getattr(self, option) not in (None, set()):
                raise DataError(f"{option}= does not apply to {subject}. Leave it out.")


def _items(option: str, value: Any, kind: Any, expected: str) -> list[Any]:
    is_many = isinstance(value, Iterable) and not isinstance(value, str) and getattr(value, "ndim", 1) > 0
    items = list(value) if is_many else [value]
    if not all(isinstance(item, kind) for item in items):
        raise DataError(f"{option} must be a list of {expected}, but got {shown(value)}.")
    return items


def _column(option: str, column: Any) -> Column:
    if not isinstance(column, _COLUMN) or not tidy(column):
        raise DataError(f"{option} must name a column, or give its position from 0, but got {shown(column)}.")
    return int(column) if isinstance(column, Integral) and not isinstance(column, bool) else str(column)


def _columns(option: str, given: Any) -> list[Column]:
    """One column, or a list of them. A tuple is one column with several levels."""
    columns = [given] if isinstance(given, tuple) else _items(option, given, _COLUMN, "column names or positions")
    if not columns or isinstance(given, set | frozenset):
        raise DataError(f"{option} must be a column, or a list of columns in order, but got {given!r}.")
    return [_column(option, column) for column in columns]


def _groups(role: str, groups: Any) -> dict[str, list[Column]]:
    if groups is None:
        return {}
    if not isinstance(groups, Mapping):
        names = list(groups) if isinstance(groups, Iterable) and not isinstance(groups, str) else [groups]
        groups = {name: name for name in names} if all(isinstance(name, str) for name in names) else names
    if not isinstance(groups, Mapping) or not all(isinstance(group, str) for group in groups):
        raise DataError(
            f"{role} must list the names of columns, or map names to columns as in {{'x': ['a', 2]}}, "
            f"but got {shown(groups)}."
        )
    if wrong := [group for group in groups if not group.isidentifier()]:
        raise DataError(
            f"{role} has the name {shown(wrong[0])}, and a network's names are Python identifiers. "
            f"Give the column another name, as in {role}={{'x': {shown(wrong[0])}}}."
        )
    listed = {group: list(given) if isinstance(given, tuple) else given for group, given in groups.items()}
    return {group: _columns(f"{role}[{group!r}]", given) for group, given in listed.items()}
