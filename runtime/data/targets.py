"""Checks that trials have targets, and possible ones. A NaN drops out of its sum, so the loss is 0 if all are NaN."""

from __future__ import annotations

import numpy as np
import sympy as sp

from ...dsl import values
from ...dsl.callers import warn
from ...dsl.dependencies import data_by_sum
from ...dsl.description import Description
from ...dsl.exceptions import DataError
from ...dsl.symbols import DataSymbol
from .trials import Trials


def has_targets(network: Description, trials: Trials, what: str = "the trials", consequence: str = "") -> bool:
    """Whether any sum of the error that reads data has a target that is not NaN. Warns if none has."""
    last = network.integrate == "final"
    if blank := _all_blank(network.error, trials, last):
        warn(
            f"In {what}, every value of the target {values.listed(blank)} is NaN{' at the last sample' * last}, so "
            f"there is nothing to fit and the loss is meaningless.{consequence} Check how the data was read, and give "
            "a number wherever a value is known."
        )
    return not blank


def has_goal(network: Description, trials: Trials) -> bool:
    """Whether the goal has a target that is not NaN. Warns if it has none."""
    if blank := _all_blank(network.goal, trials, last=True):
        warn(
            f"Every value of {values.listed(blank)} is NaN at the last sample, where the goal is tested, so "
            "until='goal' is ignored. Give a target there, or stop at a loss instead."
        )
    return not blank


def refuse_impossible(network: Description, trials: Trials) -> None:
    """Refuse data that have no density under their distribution, whatever the parameters are."""
    for term, distribution in network.likelihoods.items():
        if not isinstance(term.observed, DataSymbol):
            continue
        name = term.observed.name
        data = trials._arrays["data"][name]
        # The measures of dm.errors also take fractions, such as deconvolved counts.
        possible, wanted = distribution._support(data if name in network.observations else np.floor(data))
        if place := trials._first(~(possible | np.isnan(data))):
            label = f" ({trials.labels[place[0]]!r})" if trials.labels else ""
            raise DataError(
                f"The data {name!r} is {data[place]:g} in trial {place[0]}{label}, sample {place[1]}, unit {place[2]}, "
                f"and its {term.kind} distribution gives only {wanted}. Correct it, mark it as missing with NaN, or "
                "choose another distribution."
            )


def _all_blank(measure: sp.Basic | None, trials: Trials, last: bool) -> list[str]:
    """List the data that is all NaN, if that empties every sum of `measure` that reads data."""
    # With dm.End, any sample may be the last.
    blank = trials._blank_at_end if last and trials.end is None else trials._blank
    if not blank or measure is None:
        return []
    missing = [names & blank for names in data_by_sum(measure)]
    return sorted(set().union(*missing)) if all(missing) else []
