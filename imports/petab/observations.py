"""Declares each observable as one observation, whose overrides are data."""

from __future__ import annotations

import numpy as np
import sympy as sp

from ...dsl.measurements.continuous import Laplace, LogLaplace, LogNormal, Normal
from ..sbml import mathml
from .choices import Choices
from .measurements import Measurement, Observable


class Observations:
    def __init__(self, choices: Choices, measurements: list[Measurement]) -> None:
        self._choices, self._measurements = choices, measurements

    def placeholder(self, observable: Observable, position: int) -> sp.Expr:
        key, choices = observable.placeholders[position], self._choices
        overrides = [self._measurements[number].overrides[position] for number in observable.measurements]
        options, codes = choices.options(key, overrides)
        if len(options) == 1:
            return mathml.number(options[0]) if isinstance(options[0], float) else options[0]
        return choices.declare(key, options, _filled(choices.samples.spread(observable.measurements, codes)))

    def declare(self, observables: list[Observable]) -> None:
        quantities, samples = self._choices.quantities, self._choices.samples
        for observable in observables:
            key, numbers = observable.key, observable.measurements
            values = np.array([self._measurements[number].value for number in numbers])
            mean, spread = quantities.value(key), quantities.number(observable.noise)
            self._check_spread(observable, spread)
            with observable.row.place.blamed():
                if observable.log_of_base:
                    mean, spread = mathml.apply("ln", [mean]), observable.log_of_base * spread
                normal, laplace = (LogNormal, LogLaplace) if observable.log_of_base else (Normal, Laplace)
                quantities.network.observe(key, (laplace if observable.is_laplace else normal)(mean, spread))
            samples.add(key, samples.spread(numbers, values))

    def _check_spread(self, observable: Observable, spread: sp.Expr) -> None:
        numbers = [(observable.row, spread)] if spread.is_Number else []
        if (read := observable.noise.tree.value) in observable.placeholders:
            own = (self._measurements[number] for number in observable.measurements)
            trees = ((each.row, each.overrides[observable.placeholders.index(read)].tree) for each in own)
            numbers = [(row, tree.value) for row, tree in trees if tree.kind == "number"]
        for row, number in numbers:
            if number <= 0:
                raise row.place.error(f"Its noise has the size {float(number):g}. Use a positive number.")


def _filled(codes: np.ndarray) -> np.ndarray:
    """Give a sample without a measurement the override of the one before it in its trial, or else of the first."""
    known = ~np.isnan(codes)
    source = np.maximum.accumulate(np.where(known, np.arange(codes.shape[1]), known.argmax(axis=1)[:, None]), axis=1)
    return np.nan_to_num(np.take_along_axis(codes, source, axis=1)).astype(int)
