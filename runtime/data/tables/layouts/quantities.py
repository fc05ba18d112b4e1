"""Tables in long form, where each row is one measurement: a time, a quantity and its value."""

from __future__ import annotations

import dataclasses

import numpy as np
import pandas as pd

from .....dsl.exceptions import DataError
from ..columns import Column, Table, check_cells, listed, shown, tidy
from ..labels import read_labels
from ..request import ROLES, Request


def select_quantities(table: Table, request: Request) -> Table:
    """Keep the rows of the requested quantities. The other rows may hold anything."""
    if table.stacked_trials > 1 or any(column.ndim > 1 for column in table.columns.values()):
        raise DataError(f"{table.source}: with quantity=, each array must have the shape (measurements,).")
    codes, labels = read_labels(table, [request.quantity], exact=bool(request.exact_labels), of="quantity")
    asked = [tidy(quantity) for quantity in request.used_as(*ROLES)]
    if absent := [quantity for quantity in asked if quantity not in labels]:
        raise DataError(f"{table.source} has no quantity {shown(absent[0])}. Its quantities are: {listed(labels)}.")
    rows = np.flatnonzero(np.isin(labels, asked)[codes])
    columns = table.columns | {request.quantity: np.array(labels, object)[codes]}
    return dataclasses.replace(table, columns=columns).take(rows)


def pivot(
    table: Table, request: Request, values: np.ndarray, times: np.ndarray, trial_of_row: np.ndarray
) -> tuple[dict[Column, np.ndarray], np.ndarray, np.ndarray]:
    """Pivot to one row for each time of a trial, in order. Return each quantity's values, the times and the trials.

    A quantity's second value at one time goes into a second row at that time.
    """
    keys = pd.DataFrame({"trial": trial_of_row, "time": times, "quantity": table.columns[request.quantity]})
    keys["replicate"] = keys.groupby(list(keys), sort=False).cumcount()
    row = ["trial", "time", "replicate"]
    check_cells(table.source, len(keys.drop_duplicates(row)) * keys["quantity"].nunique())
    wide = keys.assign(value=values).pivot(index=row, columns="quantity", values="value").sort_index()
    numbers = {quantity: wide[tidy(quantity)].to_numpy() for quantity in request.used_as(*ROLES)}
    return numbers, np.array(wide.index.get_level_values("time")), np.array(wide.index.get_level_values("trial"))
