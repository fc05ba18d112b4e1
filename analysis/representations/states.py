"""Arrays of states, with their labels and scales, as the analyses and plots take them."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np

from ...dsl import values
from ...dsl.exceptions import DataError
from ...runtime.model import Model


def listed(model: Model, name: str, array: np.ndarray) -> np.ndarray:
    """Flatten a state on connections to one last axis, as in `model.variables`. Other groups are unchanged."""
    structure = model._description.synaptic.get(name)
    return array if structure is None else structure.listed(array)


def joined(model: Model, activations: Mapping[str, np.ndarray]) -> np.ndarray:
    """Concatenate all the state variables along the last axis, in the order of the Jacobian's rows."""
    return np.concatenate([listed(model, name, activations[name]) for name in model.variables], axis=-1)


def present_rows(states: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the states that hold no NaN, `(states, units)`, and the mask that selects them."""
    array = values.real_array(states, "states")
    if array.ndim < 2 or not array.size:
        raise DataError(f"states has shape {array.shape}. It needs shape (states, units) or (trials, samples, units).")
    present = ~np.isnan(array).any(axis=-1)
    rows = array[present]
    if not len(rows) or not np.abs(rows).max() < np.float64(1e150):
        raise DataError("The states are all NaN, or hold values beyond 1e150. Pass those of a run that stayed finite.")
    return rows, present


def labelled_rows(states: Any, labels: Any) -> tuple[np.ndarray, np.ndarray, list[Hashable]]:
    """Return the states that have a label, the class index of each, and the names of the classes."""
    rows, present = present_rows(states)
    classes, names = classes_of(labels, present)
    if not names:
        raise DataError("Every label is None or NaN. Give each state its class.")
    return rows[classes >= 0], classes[classes >= 0], names


def classes_of(labels: Any, present: np.ndarray) -> tuple[np.ndarray, list[Hashable]]:
    """Return each present state's class index, or −1 for none, and the sorted names of the classes."""
    import pandas as pd

    try:
        table, shape = np.array(labels, dtype=object), present.shape
        if table.shape[:-1] == shape:  # tuples, such as (function, value)
            table = np.fromiter(map(tuple, table.reshape(present.size, -1)), object).reshape(shape)
        if table.shape in (shape, shape[:1]):
            table = np.broadcast_to(table.T, shape[::-1]).T
            classes, names = pd.factorize(table[present], sort=True)
            return classes, [name.item() if isinstance(name, np.generic) else name for name in names]
    except (TypeError, ValueError):
        raise DataError(f"labels is {values.shown(labels)}. Use an array of numbers, strings or tuples.") from None
    raise DataError(
        f"labels has shape {table.shape}, and the states need {shape}. Give a label for each state or each trial."
    )


def class_means(rows: np.ndarray, classes: np.ndarray) -> np.ndarray:
    sums = np.zeros((classes.max() + 1, rows.shape[1]))
    np.add.at(sums, classes, rows)
    return sums / np.bincount(classes)[:, None]


def variable_scales(states: np.ndarray, sizes: Iterable[int]) -> np.ndarray:
    """Return a scale for each unit: the widest range in its variable, relative to the widest in any variable.

    `sizes` has the number of units in each variable. After states are divided by these scales, the distances between
    them do not depend on any variable's unit of measurement.
    """
    sizes = [size for size in sizes if size]
    parts = np.split(states.reshape(-1, states.shape[-1]), np.cumsum(sizes)[:-1], axis=1)
    ranges = np.array([(np.nanmax(part, axis=0) - np.nanmin(part, axis=0)).max() for part in parts], float)
    # A variable that moves only by rounding must not be magnified.
    ranges = np.maximum(ranges, [np.finfo(states.dtype).eps ** 0.5 * np.nanmax(np.abs(part)) for part in parts])
    return np.repeat(np.where(ranges > 0, ranges / (ranges.max() or 1), 1), sizes)
