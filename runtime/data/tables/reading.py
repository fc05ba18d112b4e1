"""Turns a user's table into the arguments of `Trials`."""

from __future__ import annotations

import dataclasses
import os
from typing import Any

import numpy as np
import pandas as pd

from ....dsl.callers import warn
from ....dsl.exceptions import DataError
from .arrays import read_frame
from .columns import Column, Table, named, shown, tidy
from .files import read_file
from .labels import read_labels
from .layouts.doses import check_without_doses, with_doses
from .layouts.quantities import pivot, select_quantities
from .numbers import read_numbers
from .request import Request
from .strays import check_one_table, check_units, without_empty_rows
from .times import TIME_UNITS, holds_numbers, joined_times, read_moments

MAX_PADDING = 50_000_000


def read_table(source: str | os.PathLike[str] | pd.DataFrame, data: Any = None, **options: Any) -> dict[str, Any]:
    """Read a CSV, TSV, text, .xlsx or .npz file, or a DataFrame. The options are the fields of `Request`."""
    known = [field.name for field in dataclasses.fields(Request) if field.init]
    if unknown := [option for option in options if option not in known]:
        raise DataError(f"There is no option {unknown[0]}= for reading a table. There are: {', '.join(known)}.")
    request = Request(data, **options)
    if not isinstance(source, str | os.PathLike | pd.DataFrame):
        raise DataError(f"Expected the path of a table, or a DataFrame, but got {type(source).__name__}.")
    table = read_frame(source, request) if isinstance(source, pd.DataFrame) else read_file(source, request)
    if not table.rows or (table.empty is not None and table.empty.all()):
        raise DataError(f"{table.source} has a header, but no rows of data.")
    try:
        if request.fault:
            raise DataError(request.fault)
        check_units(table, request)
        arguments = _arguments(without_empty_rows(table, request), request)
    except DataError:
        check_one_table(table, request)  # a second table fails in many ways, none of which shows the cause
        raise
    for message in request.warnings:
        warn(message)
    return arguments


def _arguments(table: Table, request: Request) -> dict[str, Any]:
    if request.quantity is not None:
        table = select_quantities(table, request)
    if len(request.timing) > 1:
        table.columns[request.time] = joined_times([table.columns[column] for column in request.timing])
    if not request.trial:
        trial_of_row, labels = np.arange(table.rows) // (table.rows // table.stacked_trials), None
    else:
        trial_of_row, labels = read_labels(table, request.trial, exact=bool(request.exact_labels), of="trial")
    by = {name: _owners(table, request, name, trial_of_row, labels) for name in request.by}
    numbers, times = _numbers_and_times(table, request, trial_of_row)
    if times is not None:
        if request.quantity is None:
            _check_order(table, request.time, times, trial_of_row, labels)
        _check_repeats(table, request, times, trial_of_row)
        if request.quantity is not None:
            numbers, times, trial_of_row = pivot(table, request, numbers[request.value], times, trial_of_row)
        elif request.doses:
            numbers, times, trial_of_row = with_doses(table, request, numbers, times, trial_of_row)
        elif request.doses is None:
            check_without_doses(table, request, numbers, times, trial_of_row)
    request.warnings += [
        f"{table.source} has no value in column {named(column)}, so as a target it would train nothing. "
        "Check that it is the column you meant."
        for column in request.used_as("data")
        if np.isnan(numbers[column]).all()
    ][:1]
    arguments = _arranged(table.source, request, numbers, times, trial_of_row)
    return (
        arguments | {"labels": labels} | ({} if request.t0 is None else {"t0": request.t0}) | ({"by": by} if by else {})
    )


def _owners(table: Table, request: Request, by: str, trial_of_row: np.ndarray, trials: list[str] | None) -> list[str]:
    """Return each trial's label from the columns of one `by=` name."""
    label_of_row, labels = read_labels(table, request.by[by], exact=bool(request.exact_labels), of=by)
    first_rows = np.unique(trial_of_row, return_index=True)[1]
    if (wrong := label_of_row != label_of_row[first_rows][trial_of_row]).any():
        row = int(wrong.argmax())
        first = int(first_rows[trial_of_row[row]])
        trial = f"trial {shown(trials[trial_of_row[row]])}" if trials else "its trial"
        remedy = "Give no two trials the same label." if trials else "Name the column of trials with trial=."
        raise table.error(
            row,
            request.by[by][0],
            f"the {by} is {shown(labels[label_of_row[row]])}, but {trial} began with "
            f"{shown(labels[label_of_row[first]])} in {table.row_name(first)}. A trial has one {by}. {remedy}",
        )
    return [labels[code] for code in label_of_row[first_rows]]


def _numbers_and_times(
    table: Table, request: Request, trial_of_row: np.ndarray
) -> tuple[dict[Column, np.ndarray], np.ndarray | None]:
    time, columns = request.time, request.numeric
    spelt_out = request.time_format is not None or len(request.timing) > 1
    stamped = time is not None and (spelt_out or not holds_numbers(table.columns[time]))
    if not stamped:
        request.refuse("times that are plain numbers", "time_unit", "dayfirst", "time_format")
        # Read the times with the other numbers, since they all help to identify the decimal mark.
        columns += [] if time is None else [time]
    numbers = read_numbers(table, columns, decimal=request.decimal, missing=request.missing)
    if time is None:
        return numbers, None
    times = (
        read_moments(table, time, request.dayfirst, request.time_format, request.decimal) if stamped else numbers[time]
    )
    if (absent := np.isnan(times)).any():
        raise table.error(int(absent.argmax()), time, "the time is missing. Give every row one, or use dt=.")
    if times.dtype.kind == "M":
        origins = pd.Series(times.astype(np.int64)).groupby(trial_of_row).transform("min")
        times = times - origins.to_numpy().astype(times.dtype)
    return numbers, times / TIME_UNITS[request.time_unit or "s"] if stamped else times


def _check_order(
    table: Table, time: Column, times: np.ndarray, trial_of_row: np.ndarray, labels: list[str] | None
) -> None:
    previous = pd.Series(range(table.rows)).groupby(trial_of_row).shift(fill_value=-1).to_numpy()
    if (wrong := (previous >= 0) & (times < times[previous])).any():
        row, cells = int(wrong.argmax()), table.columns[time]
        within = f"trial {shown(labels[trial_of_row[row]])}" if labels else "a trial"
        remedy = "Sort or correct the rows" + ("." if labels else ", or name the column of trials with trial=.")
        raise table.error(
            row,
            time,
            f"{shown(tidy(cells[row]))} does not come after {shown(tidy(cells[previous[row]]))} in "
            f"{table.row_name(previous[row])}. Times must increase within {within}, or stay equal. {remedy}",
        )


def _check_repeats(table: Table, request: Request, times: np.ndarray, trial_of_row: np.ndarray) -> None:
    """Flag a table in which most times repeat, since an unread column may hold its trials or quantities."""
    if request.replicates or (request.replicates is None and table.width <= len(request.columns)):
        return
    keys = pd.DataFrame({"trial": trial_of_row, "time": times})
    if request.quantity is not None:
        keys["quantity"] = table.columns[request.quantity]
    again = keys.duplicated()
    if not again.any():
        return
    row = int(again.argmax())
    earlier = table.row_name(int((keys == keys.iloc[row]).all(axis="columns").argmax()))
    of = "" if request.quantity is None else f" for {shown(keys['quantity'][row])}"
    found = f"{shown(tidy(table.columns[request.time][row]))} is there already{of}, in {earlier}"
    if request.replicates is False:
        raise table.error(row, request.time, f"{found}. Correct the rows, or leave out replicates=False.")
    if 2 * len(keys[again].drop_duplicates()) <= (~again).sum():
        return
    remedies = ["If the rows are of several trials, name their column with trial=."] * (not request.trial)
    remedies += ["If each row holds one quantity, pass quantity= and value=."] * (request.quantity is None)
    problem = f"{found}, and most times repeat. {' '.join(remedies)} If they are replicates, pass replicates=True."
    if not request.trial:
        raise table.error(row, request.time, problem)
    if remedies:
        request.warnings.append(str(table.error(row, request.time, problem)))


def _arranged(
    source: str, request: Request, numbers: dict[Column, np.ndarray], times: np.ndarray | None, trial_of_row: np.ndarray
) -> dict[str, Any]:
    """Arrange the rows as trials and samples, with NaN after the end of a shorter trial."""
    sample_of_row = pd.Series(trial_of_row).groupby(trial_of_row).cumcount().to_numpy()
    lengths = np.bincount(trial_of_row)
    rows, trials, samples = len(trial_of_row), len(lengths), int(lengths.max())
    units = sum(numbers[column].size // rows for column in request.used_as("data", "clamp")) + (times is not None)
    if (padding := (trials * samples - rows) * units) > MAX_PADDING:
        raise DataError(
            f"{source}: padding {trials:,} trials to the longest ({samples:,} samples) would add {padding:,} values, "
            f"and the limit is {MAX_PADDING:,}. Check that trial= names the right column, or cut the longest trials "
            "into pieces."
        )

    def joined(groups: dict[str, list[Column]]) -> dict[str, np.ndarray]:
        return {group: np.column_stack([numbers[column] for column in columns]) for group, columns in groups.items()}

    def padded(by_row: np.ndarray) -> np.ndarray:
        values = np.full((trials, samples, *by_row.shape[1:]), np.nan)
        values[trial_of_row, sample_of_row] = by_row
        return values

    clamps = joined(request.clamp)
    if request.quantity is not None:  # the samples that replicates add must not release a clamp
        keys = [trial_of_row, times]
        clamps = {group: pd.DataFrame(values).groupby(keys).ffill().to_numpy() for group, values in clamps.items()}
    arguments = {
        "data": {group: padded(values) for group, values in joined(request.data).items()},
        "clamp": {group: padded(values) for group, values in clamps.items()},
        "start": {group: values[sample_of_row == 0] for group, values in joined(request.start).items()},
        "lengths": None if lengths.min() == samples else lengths,
    }
    if times is None:
        return arguments | {"dt": request.dt, "samples": samples}
    longest = times[trial_of_row == lengths.argmax()]
    return arguments | {"times": longest if np.array_equal(longest[sample_of_row], times) else padded(times)}
