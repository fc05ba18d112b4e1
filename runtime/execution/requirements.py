"""What a network requires of its trials, and the checks that they meet it."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...codegen.ir.system import SWITCH_TIME, TIME
from ...codegen.kernel import Kernel
from ...codegen.solvers.tableaux import Solver
from ...dsl import values
from ...dsl.description import Description
from ...dsl.exceptions import DataError
from ..data import resting
from ..data.targets import refuse_impossible
from ..data.trials import Trials

_STEPS_RESOLVED = 16  # float32 must resolve this many distinct times within a step
_TRIAL_RESOLVED = 100_000  # and this many within a trial, if error control must find kinks and pulses in time


class Requirements:
    """Which data each part of a network reads.

    The dynamics read `driving`. By name, a variable's own start reads `starting`, and an output `read_out`. The
    parameters in `loss_only` are needed for the loss or the goal, and not for a run.
    """

    def __init__(self, network: Description, kernel: Kernel, solver: Solver, dtype: np.dtype, substeps: int) -> None:
        self._network, self._kernel, self._solver, self._substeps = network, kernel, solver, substeps
        system, self._single, self._largest = kernel.system, dtype == np.float32, float(np.finfo(dtype).max)
        data = {name: group.size for name, group in network.data.items()}
        states = {variable.name: variable.size for variable in network.variables}
        self.sizes = {"data": data, "equilibrate": data, "clamp": states, "start": states}
        layers = [array for array in system.activations.values() if array in system.reads]
        self.driving = self.read_by(*system.velocities.values(), *system.noises.values(), *system.jumps, *layers)
        self.starting = {name: self.read_by(array) for name, array in system.starts.items()}
        self.read_out = {name: self.read_by(array) for name, array in system.readouts.items()}
        self._scored, self._sought = self.read_by(system.error, *system.sums.values()), self.read_by(system.unmet)
        self._unsummed = self._scored - {name for name, array in system.data.items() if array in system.has_missing}
        scoring = system.parameters_read([system.error, *system.sums.values(), system.unmet])
        self.loss_only = sorted(scoring - system.parameters_read(system.running))
        lagged = system.sources(delay.present for delay in system.delays if delay.trained and not solver.controlled)
        # The variables that a trained lag reads with fixed steps, and whether it also reads that they are clamped.
        self._lagged = {
            name: clamp in lagged for name, clamp in system.clamps.items() if {clamp, system.activations[name]} & lagged
        }
        self._reads_time = not system.sources(system.reads).isdisjoint((TIME, SWITCH_TIME))
        self._seeks_landmarks = TIME in system.sources(name for kind in system.landmarks.arguments for name in kind)

    def read_by(self, *results: Any) -> set[str]:
        """The data on which these arrays of the kernel depend."""
        arrays = self._kernel.system.sources(results)
        return {name for name, array in self._kernel.system.data.items() if array in arrays}

    def available(self, trials: Trials) -> list[str]:
        """The outputs for which the trials have all the data."""
        return [name for name, read in self.read_out.items() if read <= trials._arrays["data"].keys()]

    def require_lag_gradient(self, trials: Trials) -> None:
        """Refuse a clamp that makes a delayed quantity jump, where the gradient of its lag would miss that."""
        for name, reads_clamped in self._lagged.items():
            if (clamp := trials._arrays["clamp"].get(name)) is None or clamp.shape[1] == 1:
                continue
            before, free = np.concatenate([clamp[:, :1], clamp[:, :-1]], axis=1), np.isnan(clamp)
            # A unit that is released goes on from its clamped value, without a jump.
            if place := trials._first(np.where(free, reads_clamped & ~np.isnan(before), clamp != before)):
                raise DataError(
                    f"The clamp {name!r} makes a delayed quantity jump in trial {place[0]}, sample {place[1]}, and "
                    "with fixed steps a gradient cannot see when that jump arrives. Compile with solver='auto', which "
                    "locates it, or declare the lag with trainable=False."
                )

    def check_outline(self, trials: Trials, scoring: bool, seeking: bool) -> None:
        """Check the shapes, the gaps and the times."""
        self._check_shapes(trials)
        self._check_data(trials, scoring, seeking)
        if trials._rests:
            resting.require_support(trials, self._kernel, self._solver)
        self._check_times(trials)

    def check_values(self, trials: Trials, scoring: bool) -> None:
        for (kind, name), largest in trials._largest.items():
            if largest > self._largest and name in self.sizes[kind]:
                raise DataError(f"The {kind} {name!r} is too large for float32. Rescale it, or use float64.")
        if scoring and self._network.likelihoods:
            refuse_impossible(self._network, trials)

    def _check_shapes(self, trials: Trials) -> None:
        for kind, arrays in trials._arrays.items():
            sizes = self.sizes[kind]
            for name, array in arrays.items():
                if name not in sizes and kind == "data":
                    continue
                if name not in sizes:
                    what = "data array" if kind == "equilibrate" else "state variable"
                    raise DataError(
                        f"The trials have {kind}= for {name!r}, which is not a {what}. "
                        f"The {what}s are: {values.listed(sizes)}.{values.suggestion(name, sizes)}"
                    )
                if kind == "equilibrate" and name not in trials._arrays["data"]:
                    raise DataError(
                        f"equilibrate= has {name!r}, and data= does not. Give its values in the trials too."
                    )
                if array.shape[2] != sizes[name] and not (kind == "equilibrate" and array.size == 1):
                    middle = (trials.samples,) * (array.shape[1] > 1)
                    raise DataError(
                        f"The {kind} {name!r} has shape {(trials.count, *middle, array.shape[2])}, and its "
                        f"{sizes[name]} unit(s) need {(trials.count, *middle, sizes[name])}. "
                        "Arrays are (trials, samples, units), or (trials, units) if constant in time."
                    )

    def _check_data(self, trials: Trials, scoring: bool, seeking: bool) -> None:
        given = trials._arrays["data"]
        starting = set().union(*(read for name, read in self.starting.items() if name not in trials._arrays["start"]))
        needed = self.driving | starting | (self._scored if scoring else set()) | (self._sought if seeking else set())
        for name in sorted(needed):
            if name not in given:
                raise DataError(
                    f"The trials lack the data {name!r}; they have {values.listed(given)}. Add data={{{name!r}: "
                    f"array}} of shape (trials, samples, {self.sizes['data'][name]}).{values.suggestion(name, given)}"
                )
            if not trials._gaps["data", name]:
                continue
            throughout = name in self.driving or (scoring and name in self._unsummed)
            place = trials._first(np.isnan(given[name][:, : None if throughout else 1]))
            if place and (throughout or name in starting):
                reader = (
                    "the error outside a dm.sum or in a dm.over_time"
                    if throughout and name not in self.driving
                    else "the dynamics"
                )
                raise DataError(
                    f"The data {name!r} is NaN in trial {place[0]}, sample {place[1]}, unit {place[2]}, and it "
                    f"reaches {reader}. Fill the gap; only targets within a dm.sum may be NaN."
                )

    def _check_times(self, trials: Trials) -> None:
        single = self._single and not np.isinf(trials.times).any()
        gap = (single and np.ptp(trials.times.flat[: min(2, trials.lengths[0])])) or 1
        if not 1e-18 < gap < 1e18:  # the squared speed must fit in float32
            raise DataError(
                f"A gap of {gap:g} between samples is beyond float32's range. Change the unit of time, or use float64."
            )
        if single and self._reads_time:
            self._check_clock(trials)
        if single and self._seeks_landmarks:
            self._check_origin(trials)
        if trials.step_distance and self._kernel.logged:
            raise DataError(
                "step_distance= chooses each step, so it cannot be combined with error control, events, delays, "
                "impulses or interpolated inputs. "
                "Name a solver with fixed steps, such as solver='euler', or remove it and give times=."
            )
        if not self._network.discrete:
            return
        gaps = np.diff(np.atleast_2d(trials.times), prepend=np.nan)
        if trials.step_distance or trials._leads_in or trials._first(abs(gaps - 1) > 1e-9):
            raise DataError("The network is discrete, so its samples must be one time unit apart. Use dt=1.")

    def _check_origin(self, trials: Trials) -> None:
        """Check that the times are not so far from 0 that a pulse could hide in their rounding."""
        times = np.atleast_2d(trials.times)
        first, last = np.broadcast_arrays(times[:, 0], np.take_along_axis(times.T, trials.lengths[None] - 1, 0)[0])
        furthest, span = np.maximum(abs(first), abs(last)), last - first
        rounding = furthest * np.finfo(np.float32).eps
        for trial in np.flatnonzero((span > 0) & (rounding * _TRIAL_RESOLVED > span)):
            raise DataError(
                f"The equations may have pulses in dm.t, and near t = {furthest[trial]:.10g} float32 rounds it "
                f"by about {rounding[trial]:.2g}, too coarse to find them in a trial that lasts {span[trial]:g}. "
                "Count time from the trial's start, or use float64."
            )

    def _check_clock(self, trials: Trials) -> None:
        """Check that dm.t in float32 resolves the steps. They are weighted by length, so a few short ones may pass."""
        times = np.atleast_2d(trials.times)
        inside = np.arange(1, trials.samples) < trials.lengths[:, None] if len(times) > 1 else True
        with np.errstate(all="ignore"):
            gaps = np.diff(times)
            spacing = np.spacing(np.abs(times[:, 1:]).astype(np.float32))
            coarse = ~(spacing * (1 if self._network.discrete else _STEPS_RESOLVED * self._substeps) <= gaps) & inside
        if (gaps.sum(axis=1, where=coarse) > 0.01 * gaps.sum(axis=1, where=inside)).any():
            trial, sample = np.argwhere(coarse)[0]
            raise DataError(
                f"The equations read dm.t, and near t = {times[trial, sample]:.10g} float32 rounds it to multiples of "
                f"{spacing[trial, sample]:g}, too coarse for steps of {gaps[trial, sample] / self._substeps:g}. "
                "Count time from the trial's start, or use float64."
            )
