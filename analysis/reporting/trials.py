"""What the report takes from the trials: a subset that is cheap to run, and the constant inputs in it."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from ...runtime.data.rows import several_rows
from ...runtime.data.trials import Trials
from ...runtime.execution.runs import Run
from ...runtime.execution.slots import trial_rows
from ...runtime.model import Model
from ...runtime.training.fit import Fit
from ..automata.alphabets import Codebook, driving, matches
from ..plots import palette
from ..representations.states import joined
from .blocks import Block, Text, number, numbers

NO_TRIALS = "The fit was saved without its trials"
MOST_SAMPLES = 20_000
_MOST_DESCRIBED = 64  # trials
_MOST_VALUES, _MOST_PRODUCTS = 2e6, 2e9  # the most values that a run may store, and multiplications that it may do


def weight_count(model: Model) -> int:
    return sum(structure.count for structure in model._description.structures.values())


def of_one_row(fit: Fit, results: Iterable[str]) -> tuple[Fit, list[Block]]:
    """Reduce the fit to the first trial's `by=` rows that `results` depend on. Return it with a note saying so."""
    trials = fit.trials
    parameters, read = fit.model._description.parameters, fit.model._system.parameters_read(results)
    axes = dict.fromkeys(str(parameters[name].by) for name in several_rows(parameters, fit.params) if name in read)
    if not axes:
        return fit, []
    numbers = dict.fromkeys(axes, 0)
    if trials is not None:
        rows = trial_rows(fit.model._packing_for(fit.params, trials), trials)
        numbers = {by: int(rows[by][0]) for by in axes}
        own = np.flatnonzero(np.all([rows[by] == numbers[by] for by in axes], axis=0))
        others = {by: each for by, each in trials[own]._rows.items() if by not in axes}
        trials = trials[own].replace(by=others, labels=trials[own].labels or [f"trial {number}" for number in own])
    chosen = {by: fit.labels[by][number] if by in fit.labels else number for by, number in numbers.items()}
    which = " and ".join(f"the {by} {row!r}" for by, row in chosen.items())
    said = (
        f"The network differs by {' and '.join(axes)}. This section describes only {which}. Use model.select to "
        "choose another."
    )
    return replace(fit, params=fit.model.select(fit.params, **chosen), trials=trials), [Text(said)]


def excerpt(fit: Fit, count: int, samples: float = math.inf, total: float = math.inf) -> tuple[Trials, str]:
    """Take the first samples of evenly spaced trials, as many as are cheap to run, with a phrase that says which."""
    whole, network = fit.trials, fit.model._description
    assert whole is not None
    units = sum(network.sizes.values())
    room = min(total, _MOST_VALUES / units, _MOST_PRODUCTS / ((units + weight_count(fit.model)) * fit.model.substeps))
    samples = int(min(whole.samples, samples, MOST_SAMPLES, max(room, 2)))
    count = int(min(whole.count, count, max(room // samples, 1)))
    trials = beginning(whole[palette.spaced(whole.count, count)] if count < whole.count else whole, samples)
    cuts = [f"{count:,} of {whole.count:,}, evenly spaced"] * (count < whole.count)
    cuts += [f"the first {samples:,} of {whole.samples:,} samples"] * (samples < whole.samples)
    return trials, f" ({'; '.join(cuts)})" * bool(cuts)


def states_of(fit: Fit, trials: Trials) -> tuple[np.ndarray, Run]:
    """Run without noise, and return the concatenated state variables, `(trials, samples, n)`, and the run."""
    run = fit.model.simulate(fit.params, trials, noise=False, strict=False)
    return joined(fit.model, run.a), run


def beginning(trials: Trials, samples: int) -> Trials:
    if samples >= trials.samples:
        return trials
    given = trials._arguments()
    return trials.replace(
        times=trials.times[..., :samples],
        data={name: array[:, :samples] for name, array in given["data"].items()},
        clamp={name: array[:, :samples] for name, array in given["clamp"].items()},
        lengths=np.minimum(trials.lengths, samples),
    )


@dataclass(frozen=True)
class Condition:
    """Inputs and clamps that are held constant. `trials` are those that hold them throughout."""

    data: dict[str, np.ndarray]
    clamp: dict[str, np.ndarray]
    trials: tuple[int, ...] = ()
    name: str = ""  # shown in place of the data

    def __str__(self) -> str:
        def row(name: str, verb: str, held: np.ndarray, usual: float) -> str:
            unusual = np.flatnonzero(~np.isclose(held, usual, 0, 0, equal_nan=True))
            if len(held) > 4 and 0 < len(unusual) <= 2:
                return " and ".join(f"{name}[{at}] {verb} {number(held[at], 3)}" for at in unusual) + " alone"
            text = numbers(held).replace("nan", "free")
            return f"{name} {verb} ({text})" if len(held) > 1 else f"{name} {verb} {text}"

        parts = [self.name] if self.name else [row(name, "=", held, 0) for name, held in self.data.items()]
        return ", ".join(parts + [row(name, "held at", held, np.nan) for name, held in self.clamp.items()])


def conditions(model: Model, trials: Trials, most: int, book: Codebook | None = None) -> tuple[list[Condition], str]:
    """List the trials' distinct constant inputs, the longest held first, with a sentence on how they were chosen."""
    inputs = {name: trials.data[name] for name in driving(model)}
    arrays = [*inputs.values(), *trials.clamp.values()]
    if not arrays:
        return [Condition({}, {}, tuple(range(trials.count)))], ""
    inside = np.arange(trials.samples) < np.maximum(trials.lengths[:, None] - 1, 1)  # no step reads the last sample
    # NaN marks a free unit but equals nothing, so replace it by infinity for the comparison.
    rows = np.nan_to_num(np.concatenate(arrays, axis=-1)[inside], nan=np.inf) + 0.0
    distinct, first, which, held = np.unique(rows, True, True, True, axis=0)
    by_trial = np.split(which.ravel(), np.cumsum(inside.sum(axis=1))[:-1])
    steady = np.array([own[0] if (own == own[0]).all() else -1 for own in by_trial])

    def condition(row: np.ndarray, members: np.ndarray) -> Condition:
        parts = np.split(np.where(np.isinf(row), np.nan, row), np.cumsum([array.shape[2] for array in arrays])[:-1])
        clamps = zip(trials.clamp, parts[len(inputs) :], strict=True)
        clamp = {name: part for name, part in clamps if not np.isnan(part).all()}
        names = matches(row[: sum(array.shape[2] for array in inputs.values())], book)
        name = f"input {names[0]}" if names else ""
        return Condition(dict(zip(inputs, parts, strict=False)), clamp, tuple(members.tolist()), name)

    if len(distinct) > 32 and (steady < 0).all():
        median = np.quantile(rows, 0.5, axis=0, method="lower")
        return [
            condition(median, steady[:0])
        ], "The trials' inputs keep changing, so here they are held at their median."
    order = np.lexsort((first, -held))[:most]
    chosen = [condition(distinct[at], np.flatnonzero(steady == at)) for at in order]
    if len(set(map(str, chosen))) < len(chosen):  # their labels coincide after shortening or rounding
        chosen = [replace(one, name=f"input {at + 1}") for at, one in enumerate(chosen)]
    if len(distinct) > most:
        return chosen, f"Of the trials' {len(distinct):,} distinct inputs, these are the {most} that are held longest."
    return chosen, "Each input that occurs in the trials is held constant in turn."


def described(model: Model, trials: Trials) -> list[str] | None:
    """Label each trial by its constant inputs, if those are distinct and short enough. Otherwise return None."""
    if trials.count > _MOST_DESCRIBED:
        return None
    labels = [""] * trials.count
    for condition in conditions(model, trials, trials.count)[0]:
        if condition.name:
            return None
        for trial in condition.trials:
            labels[trial] = str(condition)
    return labels if all(0 < len(label) <= 24 for label in labels) and len(set(labels)) == len(labels) else None
