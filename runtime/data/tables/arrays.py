"""Reads tables whose columns are already arrays: DataFrames and .npz files."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ....dsl.exceptions import DataError
from .columns import Column, Table, check_cells, find_columns, shown
from .request import Request

_FILE_OPTIONS = ("header", "sheet", "encoding", "comment", "skip_rows")


def read_frame(frame: pd.DataFrame, request: Request) -> Table:
    """Read columns and named index levels. Messages identify a row by its index."""
    request.refuse("a DataFrame", *_FILE_OPTIONS)
    frame = _transposed(frame) if request.transpose else frame
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    names = [*frame.columns, *levels]
    found = find_columns("The DataFrame", names, request.columns, bool(request.transpose))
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
    for name, values in arrays.items():
        if not 1 <= np.ndim(values) <= 3 or values.size == 0:
            raise _shape_error(source, name, values, "(samples,), (samples, units) or (trials, samples, units)")
    check_cells(source, sum(values.size for values in arrays.values()))

    stack = next((name for name, values in arrays.items() if values.ndim == 3), None)
    if stack is None:
        first = next(iter(arrays))
        rows, single = len(arrays[first]), (*request.timing, *request.grouping)
        for name, values in arrays.items():
            if name in single and values.size == rows == len(values):
                arrays[name] = values.reshape(rows)
            elif name in single:
                raise _shape_error(source, name, values, f"({rows},), as {shown(first)} has {rows} samples")
            elif len(values) != rows:
                raise _shape_error(source, name, values, f"{rows} samples on its first axis, like {shown(first)}")
        return Table(source, arrays, lambda row: f"index {row}", width=width)

    if request.trial:
        raise DataError(f"{source}: the first axis of {shown(stack)} gives the trials. Leave trial= out.")
    trials, samples = arrays[stack].shape[:2]
    varying = request.used_as("data", "clamp")
    spread = {
        name: _spread(source, name, values, trials, samples, name in request.timing, name not in varying)
        for name, values in arrays.items()
    }
    check_cells(source, sum(values.size for values in spread.values()))
    return Table(
        source,
        {name: values.reshape(trials * samples, *values.shape[2:]) for name, values in spread.items()},
        lambda row: f"index [{row // samples}, {row % samples}]",
        stacked_trials=trials,
    )


def _spread(
    source: str, name: Column, values: np.ndarray, trials: int, samples: int, is_time: bool, is_start: bool
) -> np.ndarray:
    """Broadcast an array to a view whose first axes are trials and samples."""
    if is_time:
        if values.shape not in ((samples,), (trials, samples)):
            raise _shape_error(source, name, values, f"({samples},) or ({trials}, {samples})")
        return np.broadcast_to(values, (trials, samples))
    if values.shape[:-1] == (trials, samples):
        return values
    if is_start:
        if values.ndim == 3 or len(values) != trials:
            raise _shape_error(source, name, values, f"({trials}, units) or ({trials}, {samples}, units)")
        return np.broadcast_to(values[:, None], (trials, samples, *values.shape[1:]))
    if values.ndim == 3 or len(values) != samples:
        raise _shape_error(source, name, values, f"({trials}, {samples}, units), or ({samples}, units) for all trials")
    if trials == samples > 1:
        raise _shape_error(
            source,
            name,
            values,
            f"({trials}, {samples}, units), as its first axis could be trials or samples",
        )
    return np.broadcast_to(values, (trials, *values.shape))


def _shape_error(source: str, name: Column, values: np.ndarray, expected: str) -> DataError:
    return DataError(f"{source}: the array {shown(name)} has shape {np.shape(values)}. Expected {expected}.")
