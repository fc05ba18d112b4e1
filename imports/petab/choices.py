"""Declares a quantity that is one of several values, depending on the trial and the sample."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np
import sympy as sp

from ...dsl.expressions import named
from ...dsl.symbols import Choose
from ..sbml import mathml
from ..sbml.formulas import Formula
from ..sbml.quantities import Quantities
from .names import Names
from .samples import Samples

Value = Formula | Literal["kept"] | None  # None is the value that the model states


class Choices:
    """However many numbers there are, they are one input. A second input picks among expressions, if there are any."""

    def __init__(self, quantities: Quantities, names: Names, samples: Samples) -> None:
        self.quantities, self.names, self.samples = quantities, names, samples

    def options(self, key: str, values: Iterable[Value]) -> tuple[list[float | sp.Expr], np.ndarray]:
        """Return the different values that the id `key` is given, and the position of each value among them."""
        options: list[float | sp.Expr] = []
        places: dict[object, int] = {}
        codes = []
        for value in values:
            if (tree := getattr(value, "tree", value)) not in places:
                places[tree] = len(options)
                options.append(self._evaluated(key, value))
            codes.append(places[tree])
        return options, np.array(codes)

    def _evaluated(self, key: str, value: Value) -> float | sp.Expr:
        if isinstance(value, Formula):
            plain = value.tree.kind == "number" and math.isfinite(value.tree.value)
            return value.tree.value if plain else self.quantities.number(value)
        if value == "kept":
            return self.quantities.value(key)
        entity = self.names.model.entities[key]
        if entity.value is None and not entity.initial:
            raise entity.place.error(
                f"The model has no value for {key!r}, so every simulation's condition must set it."
            )
        return self.quantities.stated(key)

    def declare(
        self, name: str, options: Sequence[float | sp.Expr], codes: np.ndarray, resting: np.ndarray | None = None
    ) -> sp.Expr:
        """Return `options[codes[trial, sample]]`, or `options[resting[trial]]` during an equilibration.

        If all options are numbers, the result is the input `name`, which must be free in the network.
        """
        is_number = np.array([isinstance(option, float | int | sp.Number) for option in options])
        numbers = np.array([float(option) if plain else 0 for option, plain in zip(options, is_number, strict=True)])
        branches = [option for option, plain in zip(options, is_number, strict=True) if not plain]

        def given(name: str, table: np.ndarray) -> sp.Expr:
            self.samples.add(name, table[codes], None if resting is None else table[resting])
            return self.quantities.network.inputs(name, 1).a

        if not branches:
            return given(name, numbers)
        places = np.where(is_number, len(branches), np.cumsum(~is_number) - 1).astype(float)
        if len(different := np.unique(numbers[is_number])) > 1:
            branches.append(given(self.names.fresh(name, "_number"), numbers))
        elif len(different):
            branches.append(mathml.number(different[0]))
        if len(branches) == 1:
            return branches[0]
        return named(name, _picked(given(self.names.fresh(name, "_choice"), places), branches, 0))


def _picked(index: sp.Expr, branches: list[sp.Expr], first: int) -> sp.Expr:
    """Choose by halves, since each choice counts as a level of nesting."""
    if not (half := len(branches) // 2):
        return branches[0]
    below, above = _picked(index, branches[:half], first), _picked(index, branches[half:], first + half)
    return Choose(sp.Lt(index, first + half, evaluate=False), below, above)
