"""Lays the experiments out as trials, with a sample for each period's beginning and for each measurement."""

from __future__ import annotations

import bisect
import math
from collections import Counter
from collections.abc import Container

import numpy as np

from ...runtime.data.trials import Trials
from ..sbml.places import Place
from . import limits
from .experiments import Experiment
from .measurements import Measurement

# A model's event takes effect before a sample at its time, but PEtab applies a condition first. So in a model with
# events, a period begins earlier by this fraction of the time.
_HEAD_START = 1e-11
_MOST_PADDING = 2.5  # the factor by which trials may be lengthened, to give them all the same times


class Samples:
    """Different observables share a sample, and replicates repeat its time.

    Args:
        experiments: One for each trial.
        measurements: All measurements.
        trials: Each measurement's trial.
        jumping: The targets that are state variables. A sample records the state before its impulse, so a period that
            sets one begins with a sample of its own.
        early: Whether periods get a head start on the model's events.
        place: The problem's file.

    Attributes:
        period: The period of each sample, as `(trials, samples)`.
        begins: Whether the sample begins its period, other than the first.
        trial, sample: The position of each measurement.
        data: The trials' data so far, as `(trials, samples)`, or with 1 for an axis along which it is the same.
    """

    def __init__(
        self,
        experiments: list[Experiment],
        measurements: list[Measurement],
        trials: list[int],
        jumping: Container[str],
        early: bool,
        place: Place,
    ) -> None:
        self.experiments, self._place, self._room = experiments, place, limits.ENTRIES
        seen: Counter[tuple[int, str, float]] = Counter()
        repeats: list[dict[float, int]] = [{} for _ in experiments]
        ranks = []
        for trial, each in zip(trials, measurements, strict=True):
            ranks.append(rank := seen[trial, each.observable, each.time])
            seen[trial, each.observable, each.time] += 1
            repeats[trial][each.time] = max(repeats[trial].get(each.time, 0), rank + 1)
            if each.time < (start := _start(experiments[trial])):
                raise each.row.place.error(f"Its time is {each.time:g}, before its simulation starts at {start:g}.")
        longest = max(sum(own.values()) + len(each.periods) for own, each in zip(repeats, experiments, strict=True))
        if len(repeats) * longest > limits.SAMPLES:
            raise place.error(
                f"It has {len(repeats):,} simulations of up to {longest:,} times and replicates. Their product can be "
                f"at most {limits.SAMPLES:,}. Split the problem."
            )
        plans = [_plan(*each, jumping, early) for each in zip(experiments, _aligned(repeats), strict=True)]
        self._lengths = np.array([len(plan) for plan, _ in plans])
        self.shape = len(plans), int(self._lengths.max())
        padded = np.array([plan + [(*plan[-1][:2], False)] * (self.shape[1] - len(plan)) for plan, _ in plans])
        self._times, self.period, self.begins = padded[..., 0], padded[..., 1].astype(int), padded[..., 2] > 0
        self.trial = np.array(trials)
        self.sample = np.array([plans[n][1][each.time] for n, each in zip(trials, measurements, strict=True)]) + ranks
        self.data: dict[str, np.ndarray] = {}
        self._resting: dict[str, np.ndarray] = {}

    def add(self, name: str, values: np.ndarray, resting: np.ndarray | None = None) -> None:
        """Add data. `resting` is each trial's value while it is equilibrated."""
        self._room -= values.size
        if self._room < 0:
            raise self._place.error(
                f"It has {self.shape[0]:,} simulations of up to {self.shape[1]:,} samples. With all observables and "
                f"conditions, their arrays would have over {limits.ENTRIES:,} entries. Split the problem."
            )
        self.data[name] = values[:, :1] if (values == values[:, :1]).all() else values
        if resting is not None:
            self._resting[name] = resting

    def spread(self, measurements: list[int], values: np.ndarray) -> np.ndarray:
        """Put values at their measurements' samples, and NaN elsewhere."""
        array = np.full(self.shape, np.nan)
        array[self.trial[measurements], self.sample[measurements]] = values
        return array

    def trials(self) -> Trials:
        times = self._times[self._lengths.argmax()]
        shared = ((self._times == times) | (np.arange(self.shape[1]) >= self._lengths[:, None])).all()
        rests = np.array([experiment.periods[0].time == -math.inf for experiment in self.experiments])
        # Only NaN can exempt a trial. Where no condition sets anything, a measurement's name serves to carry it.
        given = self._resting or ({} if rests.all() else {next(iter(self.data)): np.ones(len(rests))})
        resting = {name: np.where(rests, values, np.nan)[:, None] for name, values in given.items()}
        return Trials(
            times=times if shared else self._times,
            lengths=self._lengths,
            count=self.shape[0],
            labels=[experiment.label for experiment in self.experiments],
            data={name: values[..., None] for name, values in self.data.items()},
            equilibrate=resting if rests.any() else None,
        )


def _start(experiment: Experiment) -> float:
    return next(period.time for period in experiment.periods if period.time > -math.inf)


def _aligned(repeats: list[dict[float, int]]) -> list[dict[float, int]]:
    """Give all trials the same samples, each up to its own last time, since SIMD lanes wait for each other at each."""
    common: dict[float, int] = {}
    for own in repeats:
        common |= {time: count for time, count in own.items() if count > common.get(time, 0)}
    if sum(common.values()) > _MOST_PADDING * max(sum(own.values()) for own in repeats):
        return repeats
    return [{time: count for time, count in common.items() if time <= last} for last in map(max, repeats)]


def _plan(
    experiment: Experiment, repeats: dict[float, int], jumping: Container[str], early: bool
) -> tuple[list[tuple[float, int, bool]], dict[float, int]]:
    """Return each sample's time and period and whether it begins that, and the first sample at each measured time."""
    plan: list[tuple[float, int, bool]] = []
    firsts, measured = {}, sorted(repeats)
    ends = [period.time for period in experiment.periods[1:]] + [None]
    for number, ((time, changes), end) in enumerate(zip(experiment.periods, ends, strict=True)):
        if time == -math.inf or time > measured[-1]:
            continue
        jumps = number > 0 and any(target in jumping for target in changes)
        if early and plan:
            span = max(abs(time), time - plan[0][0])
            plan.append((max(time - _HEAD_START * span, plan[-1][0]), number, True))
        elif jumps or time not in repeats:
            plan.append((time, number, number > 0))
        last = len(measured) if end is None else bisect.bisect_left(measured, end)
        for moment in measured[bisect.bisect_left(measured, time) : last]:
            firsts[moment] = len(plan)
            plan += [(moment, number, False)] * repeats[moment]
    return plan, firsts
