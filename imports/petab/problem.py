"""What `dm.read_petab` returns."""

from __future__ import annotations

import csv
import io
import os
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from ...dsl import values
from ...dsl.exceptions import DataError
from ...runtime.data.tables.writing import _as_text
from ...runtime.data.trials import Trials
from ...runtime.execution.runs import Run
from ...runtime.model import Network
from ...runtime.storage import archive
from .tables import ID, NUMBER, Row


class PetabProblem:
    """A PEtab problem, from `dm.read_petab`. Its constructor is private.

    Attributes:
        network: The model with its observations. Its loss is the negative log-likelihood.
        trials: One trial for each experiment, or for each pair of conditions in version 1, with the measurements.
        params: The nominal value of each parameter, in linear units, and the model's other constants.
    """

    def __init__(
        self,
        network: Network,
        trials: Trials,
        params: dict[str, np.ndarray],
        parameters: list[Row],
        measurements: list[Row],
        places: list[tuple[str, int, int]],
    ) -> None:
        self.network, self.trials, self.params = network, trials, params
        self._parameters, self._measurements, self._places = parameters, measurements, places

    def write_estimates(self, params: Mapping[str, Any], path: str | os.PathLike[str]) -> None:
        """Write the problem's parameter table, with `params` as its nominal values.

        Args:
            params: Values for the table's parameters, such as `fit.params`.
            path: The TSV file to write. An existing file is replaced.

        Raises:
            DataError: If `params` lacks a number for one of the table's parameters, or the file cannot be written.
        """
        if not isinstance(params, Mapping):
            raise DataError(f"params is {values.shown(params)}. Use a dict, such as fit.params.")
        numbers = []
        for name in (row.text("parameterId") for row in self._parameters):
            if name not in params or (array := values.real_array(params[name], f"The parameter {name!r}")).size != 1:
                raise DataError(
                    f"params needs one number for {name!r}. Pass a fit's params, or problem.params | yours."
                )
            numbers.append(array.item())
        _write(self._parameters, "nominalValue", "nominalValue", numbers, path)

    def write_simulations(self, run: Run, path: str | os.PathLike[str]) -> None:
        """Write PEtab's simulation table: the measurement table, with the run's values in place of the measurements.

        Args:
            run: A run of the problem's trials, as from `model.simulate(params, problem.trials)`.
            path: The TSV file to write. An existing file is replaced.

        Raises:
            DataError: If `run` is not a whole run of these trials, or the file cannot be written.
        """
        if not (isinstance(run, Run) and run.labels == self.trials.labels and np.array_equal(run.t, self.trials.times)):
            raise DataError(f"The run is {values.shown(run)}. Pass model.simulate(params, problem.trials).")
        arrays = {name: run[name] for name in {name for name, _, _ in self._places}}
        numbers = [arrays[name][trial, sample].item() for name, trial, sample in self._places]
        _write(self._measurements, "measurement", "simulation", numbers, path)

    def __repr__(self) -> str:
        estimated = sum(parameter.trainable for parameter in self.network._parameters.values())
        return (
            f"<PEtab problem {self.network.name!r}: {len(self._places):,} measurement(s) in {self.trials.count:,} "
            f"trial(s), {estimated:,} parameter(s) to estimate>"
        )


def _write(rows: list[Row], old: str, new: str, numbers: list[float], path: str | os.PathLike[str]) -> None:
    """Write the rows, with the numbers in the column `new` in place of the column `old`."""
    target = archive.local_path(path)
    headers = {id(row.columns): row.columns for row in rows}.values()
    columns = [*dict.fromkeys([*(name for header in headers for name in header if name != new or new == old), old])]
    writer = csv.writer(text := io.StringIO(), delimiter="\t", lineterminator="\n")
    writer.writerow(_inert(new if name == old else name) for name in columns)
    for row, number in zip(rows, numbers, strict=True):
        cells = {name: row.cells[position] for name, position in row.columns.items()} | {old: repr(float(number))}
        writer.writerow(_inert(cells.get(name, "")) for name in columns)
    with archive.replacing(target) as file:
        file.write(text.getvalue().encode())


def _inert(cell: str) -> str:
    """Keep a spreadsheet from running text as a formula. PEtab's lists of numbers and ids stay as they are."""
    plain = all(NUMBER.fullmatch(item) or ID.fullmatch(item) for item in re.split(r"\s*;\s*", cell))
    return cell if plain else _as_text(cell)
