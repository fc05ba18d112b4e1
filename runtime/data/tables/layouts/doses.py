"""Rows of doses, as NONMEM's tables have them. Each repeat and the end of each infusion gets a row of its own."""

from __future__ import annotations

import numpy as np
import pandas as pd

from .....dsl.exceptions import DataError
from ..columns import Column, Table, named, tidy
from ..request import Request

MOST_ADDED = 10_000_000
Numbers = dict[Column, np.ndarray]
_USUAL = {"amount": "AMT", "rate": "RATE", "measured": "DV"}
_IGNORED = {
    "RATE": "the dose is an infusion. Read this column too, and name it as 'rate' in doses=.",
    "DUR": "a duration is not read. Give the rate instead, and name its column as 'rate' in doses=.",
    "ADDL": "the dose is repeated. In doses=, name this column as 'additional', and II as 'interval'.",
    "SS": "steady-state doses are not supported. Write out the earlier doses, as with ADDL and II.",
} | dict.fromkeys(("MDV", "EVID"), "the row has no reading. Name this column as 'unmeasured' in doses=.")


def with_doses(
    table: Table, request: Request, numbers: Numbers, times: np.ndarray, trial_of_row: np.ndarray
) -> tuple[Numbers, np.ndarray, np.ndarray]:
    """Return the rows with the added ones. An amount is then a bolus, and a rate is the sum of those that run."""
    if any(x.ndim > 1 for x in numbers.values()):
        raise DataError(f"{table.source}: doses= needs one number in each cell. Give each unit its own array.")
    routes, last = request.doses, pd.Series(times).groupby(trial_of_row).transform("max").to_numpy()
    rows = pd.DataFrame({"trial": trial_of_row, "time": times, "rank": np.arange(len(times))})
    measured, parts = dict.fromkeys(column for route in routes for column in route["measured"]), []
    checked = [_checked(table, route, numbers) for route in routes]
    unmeasured = np.any([(amount > 0) | (skipped > 0) for amount, *_, skipped in checked], axis=0)
    readings = {column: ~np.isnan(numbers[column]) & ~unmeasured for column in measured}
    _refuse_ignored(table, request, [amount > 0 for amount, *_ in checked], list(readings.values()))
    for at, (amount, rate, repeats, interval, _) in enumerate(checked):
        repeats = np.minimum(repeats, np.floor((last - times) / np.where(repeats > 0, interval, np.inf)))
        if repeats.sum() > MOST_ADDED:
            raise DataError(f"{table.source} has over {MOST_ADDED:,} additional doses. Check their intervals.")
        row = np.repeat(np.arange(len(times)), (amount > 0) * (1 + repeats.astype(int)))
        repeat, flow = np.arange(len(row)) - np.searchsorted(row, row), rate[row]
        # An added row comes after the table's own at its time, so a reading there is a trough.
        doses = pd.DataFrame({"trial": trial_of_row[row], "time": times[row] + repeat * interval[row]})
        doses["rank"] = np.where(repeat > 0, len(times), row)
        doses = doses.assign(
            **{f"amount{at}": amount[row] * (flow == 0), f"rate{at}": flow, f"running{at}": 1 * (flow > 0)}
        )
        ends = doses[flow > 0].assign(rank=len(times), **{f"rate{at}": -flow[flow > 0], f"running{at}": -1})
        ends["time"] += amount[row][flow > 0] / flow[flow > 0]
        # A delay reads the first row for all earlier times, so that row must have no infusion.
        firsts = rows.drop_duplicates("trial").assign(rank=-1)
        parts += [doses, ends[ends["time"] < last[row][flow > 0]], firsts[rate[firsts.index] > 0]]
    whole = pd.concat([rows, *parts]).fillna(0).groupby(["trial", "time", "rank"]).sum().reset_index()
    rank, trial = whole["rank"].to_numpy(), whole["trial"].to_numpy()
    is_own = (rank >= 0) & (rank < len(times))
    by_trial = pd.Series(np.where(is_own, rank, np.nan)).groupby(trial)
    source = by_trial.ffill().fillna(by_trial.bfill()).to_numpy().astype(int)  # the row whose covariates it holds
    found = {column: x[source] for column, x in numbers.items()}
    found |= {column: np.where(is_own & ~unmeasured[source], found[column], np.nan) for column in measured}
    for at, route in enumerate(routes):
        found[route["amount"][0]] = whole[f"amount{at}"].to_numpy()
        rate, running = whole[[f"rate{at}", f"running{at}"]].groupby(trial).cumsum().to_numpy().T
        found |= {column: np.where(running > 0, rate, 0) for column in route.get("rate", ())}
    return found, whole["time"].to_numpy(), trial


def check_without_doses(
    table: Table, request: Request, numbers: Numbers, times: np.ndarray, trial_of_row: np.ndarray
) -> None:
    """Refuse NONMEM's RATE as a plain input, if holding it would not give its AMT. Warn of its DV of 0 in a dose."""
    columns = _by_name(table)
    if "AMT" not in columns:
        return
    amount = numbers.get(columns["AMT"], _loosely(table.columns[columns["AMT"]]))
    routes = {key: columns.get(name, name) for key, name in _USUAL.items() if name in columns or name == "DV"}
    remedy = f"Read these columns with doses={routes}. To take the table as it is, pass doses=[]."
    if (rate := numbers.get(columns.get("RATE", ""))) is not None:
        given = rate * (pd.Series(times).groupby(trial_of_row).shift(-1).to_numpy() - times)
        if (wrong := (amount > 0) & (rate > 0) & (abs(given - amount) > 1e-3 * amount)).any():
            row = int(wrong.argmax())
            problem = f"held until the next row, this rate gives {given[row]:g}, and the amount is {amount[row]:g}."
            raise table.error(row, columns["RATE"], f"{problem} {remedy}")
    if (seen := numbers.get(columns.get("DV", ""))) is not None and (amount > 0).any() and not seen[amount > 0].any():
        request.warnings.append(
            f"{table.source} has a DV of 0 in every row of a dose, which counts as a reading. {remedy}"
        )


def _refuse_ignored(table: Table, request: Request, doses: list[np.ndarray], readings: list[np.ndarray]) -> None:
    """Refuse a row whose meaning in NONMEM depends on a column that nothing uses. The lists mark each column's rows."""
    routed = [column for route in request.doses for columns in route.values() for column in columns]
    for name, column in _by_name(table).items():
        cells, faults = table.columns[column], []
        unused = column not in (routed if name == "RATE" else request.columns)
        if name == "EVID":
            faults.append((_loosely(cells) > 2, "resets are not supported. Make each occasion a trial of its own."))
        if unused and name == "C":
            faults.append((cells.astype(str) == "C", f"the row is marked as ignored. Leave it out {table.dropping}."))
        if unused and name in _IGNORED:
            rows = np.any(readings if name in ("MDV", "EVID") else doses, axis=0)
            faults.append((rows & (abs(_loosely(cells)) > 0), _IGNORED[name]))
        if unused and name in ("CMT", "DVID"):
            kinds, mixed = pd.factorize(cells)[0], "it differs from earlier rows'. Give each its own column of {}."
            faults += [(rows & (kinds != kinds[rows.argmax()]), mixed.format("readings")) for rows in readings]
            faults += [(rows & (kinds != kinds[rows.argmax()]), mixed.format("amounts")) for rows in doses]
        for wrong, problem in faults:
            if wrong.any():
                raise table.error(int(wrong.argmax()), column, problem)


def _by_name(table: Table) -> dict[str, Column]:
    return {tidy(table.headings.get(key, key)).upper(): key for key, cells in table.columns.items() if cells.ndim == 1}


def _loosely(cells: np.ndarray) -> np.ndarray:
    """The numbers in a column that nobody asked for, with NaN for anything else."""
    return pd.to_numeric(pd.Series(cells).astype(str).str.replace(",", "."), errors="coerce").to_numpy(float)


def _checked(table: Table, route: dict[str, list[Column]], numbers: Numbers) -> list[np.ndarray]:
    """Return a route's columns, with 0 for what is empty or not given."""
    keys = ("amount", "rate", "additional", "interval", "unmeasured")
    found = {key: np.nan_to_num(numbers[route[key][0]]) if key in route else np.zeros(table.rows) for key in keys}
    amount, rate, repeats, interval, _ = found.values()
    faults = [
        (key, x < 0, "it is negative. Use 0 or more; a rate or a duration cannot be fitted.")
        for key, x in found.items()
    ]
    faults += [
        (key, (x > 0) & (amount == 0), f"the row has no amount in {named(route['amount'][0])}. Give the dose's total.")
        for key, x in (("rate", rate), ("additional", repeats))
    ]
    faults += [
        ("additional", repeats != np.round(repeats), "the number of additional doses is not whole. Correct it."),
        ("interval", (repeats > 0) & (interval == 0), "the additional doses have no interval. Give one."),
    ]
    for key, wrong, problem in faults:
        if wrong.any():
            raise table.error(int(wrong.argmax()), route[key][0], problem)
    return list(found.values())
