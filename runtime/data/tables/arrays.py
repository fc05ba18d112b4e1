"""Reads tables whose columns are already arrays: DataFrames and .npz files."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ....dsl.exceptions import DataError
from .columns import Table, check_cells, find_columns, shown
from .request import Request

_FILE_OPTIONS = ("header", "sheet", "encoding", "comment", "skip_rows")


def read_frame(frame: pd.DataFrame, request: Request) -> Table:
    """Read columns and named index levels. Messages identify a row by its index."""
    request.refuse("a DataFrame", *_FILE_OPTIONS)
    frame = _transposed(frame) if request.transpose else frame
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    names = [*frame.columns, *levels]
    found = find_columns("The DataFrame", names, request.among(names), bool(request.transpose))
    width = frame.shape[1]
    columns = {
        name: _values(frame.iloc[:, at] if at < width else frame.index.get_level_values(levels[at - width]))
        for name, at in found.items()
    }
    return Table(
        "The DataFrame",
        columns,
        lambda row: f"{'column' if request.transpose else 'index'} {frame.index[row]}",
        dropping="with its .drop()",
        width=width + len(levels),
        empty=frame.isna().to_numpy().all(axis=1) & (frame.index.names == [None]),
        headings={name: names[at] for name, at in found.items()},
        transposed=bool(request.transpose),
    )


def _transposed(frame: pd.DataFrame) -> pd.DataFrame:
    """Swap rows and columns. The old header comes last, as an index with the name in the frame's corner."""
    if frame.index.names == [None] and frame.index.dtype.kind in "iu" and frame.size:
        first = frame.iloc[:, 0]
        frame = frame if pd.api.types.is_numeric_dtype(first) else frame.iloc[:, 1:].set_axis(pd.Index(first))
    if frame.columns.names == [None]:
        frame = frame.rename_axis(columns=frame.index.name or "columns")
    return frame.T


def _values(column: Any) -> np.ndarray:
    if isinstance(column.dtype, pd.DatetimeTZDtype):
        return pd.DatetimeIndex(column).tz_convert(None).to_numpy()
    if isinstance(column.dtype, np.dtype) and column.dtype.kind != "O":
        return column.to_numpy()
    cells = np.array(column.astype(object), object)
    cells[np.asarray(column.isna())] = None
    return cells


def read_npz(path: Path, request: Request) -> Table:
    request.refuse("an .npz", *_FILE_OPTIONS, *["transpose"] * bool(request.transpose))
    source = str(path)
    arrays = {}
    with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
        width = len(archive.files)
        for name, position in find_columns(source, archive.files, request.columns).items():
            try:
                arrays[name] = archive[archive.files[position]]
            except ValueError as error:
                raise DataError(
                    f"{source}: the array {shown(name)} cannot be read ({error}). Save numbers or "
                    "strings with numpy.savez; Python objects are never loaded."
                ) from None
    stack = next((name for name, values in arrays.items() if values.ndim == 3), None)
    if stack is not None and request.trial:
        raise DataError(f"{source}: the first axis of {shown(stack)} gives the trials. Leave trial= out.")
    shape = (1, *np.shape(next(iter(arrays.values()))), 1) if stack is None else arrays[stack].shape
    trials, samples = shape[:2]
    columns = {}
    for name, values in arrays.items():
        if stack is None and name in (*request.timing, *request.grouping):
            forms, values = ["samples"], values[:, 0] if values.shape[1:] == (1,) else values
        elif name in request.timing:
            forms = ["samples", "trials samples"]
        elif stack is None or name in request.used_as("data", "clamp"):
            forms = ["samples", "samples units", "trials samples units"]
            if trials == samples > 1:  # a first axis could be either
                del forms[:2]
        else:
            forms = ["trials", "trials units", "trials samples units"]
        columns[name] = _spread(f"{source}: the array {shown(name)}", values, forms, trials, samples)
    check_cells(source, sum(values.size for values in columns.values()))
    return Table(
        source,
        {name: values.reshape(trials * samples, *values.shape[2:]) for name, values in columns.items()},
        lambda row: f"index {row if stack is None else list(divmod(int(row), samples))}",
        stacked_trials=trials,
        width=width if stack is None else 0,
    )


def _spread(what: str, values: np.ndarray, forms: list[str], trials: int, samples: int) -> np.ndarray:
    """Broadcast an array, whose axes are those of one of the forms, to a view that begins with trials and samples."""
    sizes = {"trials": trials, "samples": samples, "units": values.shape[-1] if values.ndim else 0}
    for axes in map(str.split, forms):
        if values.size and values.shape == tuple(sizes[axis] for axis in axes):
            whole = np.expand_dims(values, [at for at, axis in enumerate(("trials", "samples")) if axis not in axes])
            return np.broadcast_to(whole, (trials, samples, *whole.shape[2:]))
    shapes = " or ".join(f"({', '.join(form.split())})" for form in forms)
    raise DataError(f"{what} has shape {values.shape}. Expected {shapes}, with {trials} trials and {samples} samples.")
