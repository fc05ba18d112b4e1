"""Checks trials against a network, and describes their arrays to the driver, which reads them in place."""

from __future__ import annotations

import math
import weakref
from typing import Any, NamedTuple

import numpy as np

from ...codegen.ir.system import SWITCH_TIME, TIME
from ...codegen.kernel import Kernel
from ...codegen.solvers.tableaux import Solver
from ...dsl import values
from ...dsl.description import Description
from ...dsl.exceptions import DataError
from ..data import resting
from ..data.splines import Spline
from ..data.targets import refuse_impossible
from ..data.trials import Trials
from . import slots
from .interface import Bound, Stream, array_of, changed, fill
from .packing import Packing, Params

_STEPS_RESOLVED = 16  # float32 must resolve this many distinct times within a step
_TRIAL_RESOLVED = 100_000  # and this many within a trial, if error control must find kinks and pulses in time
_MOST_REMEMBERED = 2**16  # with more samples than this, checking their times is a small part of a run
_FLIGHTS_EACH = 4  # the room for delayed spikes at first. A run that needs more is repeated.
_CONTROLLED_HISTORY = 1000  # steps kept for the longest lag under error control, plus four per sample that it spans


class BoundTrials(NamedTuple):
    """Trials that have been checked against a network."""

    trials: Trials
    struct: Any  # the part of a Job that describes them
    form: tuple[Any, ...]  # all that a plan depends on
    packing: Packing
    rows: dict[str, np.ndarray]  # for each `by=`, the row of each trial
    seeking: bool

    @property
    def streams(self) -> Any:
        return self.struct._arrays["streams"]

    def changed(self, **members: Any) -> BoundTrials:
        return self._replace(struct=changed(self.struct, **members), form=(self.form, *members))

    def first_sample(self) -> BoundTrials:
        if self.trials._equilibrates:
            raise DataError("This needs the trials' own starts. Drop equilibrate=, and pass run.a as start=.")
        alone = {"samples": 1, "lengths": None, "trial_weights": None, "self_ending": False, "step_distance": 0}
        times = {"times": self.trials.times, "times_step": self.trials.samples * (self.trials.times.ndim - 1)}
        return self.changed(**alone, **times, lead_in=0, breaks=None, rests=None)

    def with_streams(self, more: list[np.ndarray]) -> BoundTrials:
        """A copy with more streams inserted after the data."""
        streams, at = list(self.streams), self.struct.stream_count - 2 * self.struct.variables
        streams[at:at] = [fill(_stream(array, array.shape[2]), values=array) for array in more]
        return self.changed(streams=array_of(Stream, streams), stream_count=len(streams))


def require_trials(trials: object) -> Trials:
    if not isinstance(trials, Trials):
        raise DataError(f"The trials are {values.shown(trials)}. Use dm.Trials.")
    return trials


def _stream(array: np.ndarray | None, units: int, ahead: bool = False) -> Any:
    """Describe an array of shape `(trials or 1, samples or 1, units)`, apart from its address."""
    if array is None:
        return Stream(units=units)
    count, samples, width = array.shape
    return Stream(None, array.itemsize == 8, samples * width * (count > 1), units * (samples > 1), units, ahead)


class Inputs:
    """The requirements that a network places on its trials."""

    def __init__(self, network: Description, kernel: Kernel, solver: Solver, dtype: np.dtype, substeps: int) -> None:
        system, self._logged, self._interpolated = kernel.system, kernel.logged, network.interpolated
        self._discrete, self._largest, self._substeps = network.discrete, float(np.finfo(dtype).max), substeps
        self._network, self._synaptic = network, network.synaptic
        self._sizes = {"data": {name: group.size for name, group in network.data.items()}}
        self._sizes["equilibrate"], self._kernel, self._solver = self._sizes["data"], kernel, solver
        self._sizes["clamp"] = self._sizes["start"] = {v.name: v.size for v in network.variables}

        def read_by(*results: Any) -> set[str]:
            arrays = system.sources(results)
            return {name for name, array in system.data.items() if array in arrays}

        layers = [array for array in system.activations.values() if array in system.reads]
        self.driving = read_by(*system.velocities.values(), *system.noises.values(), *system.jumps, *layers)
        # With dense output, a step can pass over any sample at which none of this data changes.
        self._watched = (
            read_by(*system.continuous, *system.jumps)
            if solver.controlled and solver.dense and not system.impulses
            else None
        )
        self._lag, self._controlled = network.longest_lag if system.delays else None, solver.controlled
        self._flights = _FLIGHTS_EACH * bool(system.routes)
        if system.routes and system.surrogates:  # every unit then sends something in every step
            known = (x for x in network.spike_delays.values() if isinstance(x, np.ndarray) or x.is_number)
            self._lag = max([self._lag or 0, *(np.asarray(x, float).max(initial=0) for x in known)])
        lagged = system.sources(delay.present for delay in system.delays if delay.trained and not solver.controlled)
        # The variables that a trained lag reads with fixed steps, and whether it also reads that they are clamped.
        self._lagged = {
            name: clamp in lagged for name, clamp in system.clamps.items() if {clamp, system.activations[name]} & lagged
        }
        self.starting = {name: read_by(array) for name, array in system.starts.items()}
        self.read_out = {name: read_by(array) for name, array in system.readouts.items()}
        self._scored, self._sought = read_by(system.error, *system.sums.values()), read_by(system.unmet)
        scoring = system.parameters_read([system.error, *system.sums.values(), system.unmet])
        self.loss_only = sorted(scoring - system.parameters_read(system.running))
        self._unsummed = self._scored - {name for name, array in system.data.items() if array in system.has_missing}
        read = system.sources(system.reads)
        self._reads_time = not read.isdisjoint((TIME, SWITCH_TIME))
        self._seeks_landmarks = TIME in system.sources(name for kind in system.landmarks.arguments for name in kind)
        # An equation that reads a stream that the trials lack gets NaN.
        optional = (*system.clamps.values(), *system.given_starts.values())
        streams = (*system.data.values(), *(array for array in optional if array in read))
        self._absent_units = max((system.arrays[array].size for array in streams), default=0)
        # Where each stream comes from, how many units it has, and whether it is read a sample ahead.
        self._sources = [("data", name, units, False) for name, units in self._sizes["data"].items()]
        self._sources += [("data", name, network.sizes[name], True) for name in network.interpolated]
        self._sources += [
            ("curvature", name, network.sizes[name], at) for name in network.cubic for at in (False, True)
        ]
        self._sources += [(kind, v.name, v.size, False) for kind in ("clamp", "start") for v in network.variables]
        # An optimiser passes the same trials in every call. They are immutable, so one check is enough.
        self._checked: weakref.WeakKeyDictionary[Trials, dict[Any, tuple[Any, ...]]] = weakref.WeakKeyDictionary()
        # New trials usually have the shapes and times of the last ones.
        self._last: tuple[object, Any] = (None, None)

    def bind(self, trials: Trials, packing: Packing, scoring: bool, seeking: bool) -> BoundTrials:
        checked = self._checked.get(require_trials(trials)) or self._checked.setdefault(trials, {})
        if (known := checked.get(key := (packing, scoring, seeking))) is None:
            full = self._with_full_starts(trials)
            rows = slots.trial_rows(packing, full) if packing.axes else {}
            struct, form = self._describe(full, scoring or bool(full.end and full.end.error), seeking)
            if rows:
                fill(struct, **slots.row_members(packing, rows))
            # The entry would never be dropped if it held its own key.
            known = checked[key] = None if full is trials else full, struct, (form, packing, seeking), packing, rows
        return BoundTrials(trials if known[0] is None else known[0], *known[1:], seeking)  # type: ignore[call-arg]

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

    def _describe(self, trials: Trials, scoring: bool, seeking: bool) -> tuple[Any, object]:
        """Check the trials. Return the Bound of a Job, and what a plan depends on."""
        arrays, key = trials._arrays, trials.count * trials.samples <= _MOST_REMEMBERED and trials._outline()
        early: dict[tuple[str, str], np.ndarray] = {}
        if self._network.cubic or trials._rests:
            self._check_shapes(trials)
            self._check_data(trials, scoring, seeking)
        if trials._rests:
            resting.require_support(trials, self._kernel, self._solver)
            arrays, early = resting.streams(trials, arrays) if trials._equilibrates else (arrays, early)
        if self._network.cubic:
            spline = Spline(trials)
            arrays = arrays | {
                "curvature": {name: spline.curvatures(trials.data[name]) for name in self._network.cubic}
            }
        if (last := self._last)[0] != (key, scoring, seeking) or True in trials._gaps.values():
            self._check_shapes(trials)
            self._check_data(trials, scoring, seeking)
            self._check_times(trials)
            last = self._last = key and (key, scoring, seeking), self._outline(trials, arrays)
        for (kind, name), largest in trials._largest.items():
            if largest > self._largest and name in self._sizes[kind]:
                raise DataError(f"The {kind} {name!r} is too large for float32. Rescale it, or use float64.")
        if scoring and self._network.likelihoods:
            refuse_impossible(self._network, trials)
        struct, form, given = last[1]
        streams = type(blank := struct._arrays["streams"]).from_buffer_copy(blank)
        streams.items = arrays, early
        for at, kind, name in given:
            streams[at].values = arrays[kind][name].ctypes.data
            if (kind, name) in early:
                streams[at].early, streams[at].early_at = early[kind, name].ctypes.data, kind == "clamp"
        return changed(struct, streams=streams, **self._breaks(trials, struct, arrays)), form

    def _outline(self, trials: Trials, arrays: dict[str, Params]) -> tuple[Any, object, list[tuple[int, str, str]]]:
        """A Bound that lacks only the arrays' values, what a plan depends on, and the streams that the trials give."""
        streams = [_stream(arrays[kind].get(name), units, ahead) for kind, name, units, ahead in self._sources]
        limits, times = vars(trials.end) if trials.end else {}, np.atleast_2d(trials.times)
        if trials._leads_in and trials.t0 is not None:
            starts, times = np.broadcast_arrays(np.reshape(trials.t0, (-1, 1)), times)
            times = np.ascontiguousarray(np.concatenate([starts[:, :1], times], axis=1))
        clock: dict[str, Any] = {"times": times, "lead_in": trials._leads_in}
        clock |= resting.clock(trials, times) if trials._rests else {}
        times = clock["times"]
        by_length = self._network.integrate == "mean" and trials._lengths is not None
        struct = fill(
            Bound(),
            streams=array_of(Stream, streams),
            stream_count=len(streams),
            variables=len(self._sizes["start"]),
            absent_units=self._absent_units,
            trials=trials.count,
            samples=times.shape[1],
            **clock,
            times_step=times.shape[1] * (len(times) > 1),
            history=self._history(times),
            lengths=trials._lengths,
            trial_weights=trials.lengths / trials.lengths.mean() if by_length else None,
            clamped=bool(arrays["clamp"]),
            self_ending=bool(trials.end or trials.step_distance),
            end_speed=limits.get("settled") or 0,
            **{f"end_{limit}": limits.get(limit) or math.inf for limit in ("time", "distance", "error")},
            step_distance=trials.step_distance or 0,
        )
        form = trials.count, struct.samples, struct.history, sum(each.sample_step for each in streams)
        return (
            struct,
            form,
            [(at, kind, name) for at, (kind, name, *_) in enumerate(self._sources) if name in arrays[kind]],
        )

    def _breaks(self, trials: Trials, bound: Any, arrays: dict[str, Params]) -> dict[str, Any]:
        """The members of a Job that say how far a step may reach from each sample."""
        if self._watched is None:
            return {}
        lead_in, samples = bound.lead_in, bound.samples
        watched = [(name in self._interpolated, trials._arrays["data"][name]) for name in self._watched]
        watched += [(True, array) for array in arrays.get("curvature", {}).values()]
        watched += [(False, clamp) for clamp in trials._arrays["clamp"].values()]
        varying = [(linear, array) for linear, array in watched if array.shape[1] > 1]
        if not (varying or trials._equilibrates):
            return {"breaks": np.full(samples, samples, np.int32)}
        # Whether the data jumps, or bends, at each sample.
        jumps = np.zeros((max([1, *(len(array) for _, array in varying)]), samples + 1), bool)
        jumps[:, : resting.LEAD_IN + 1] = trials._equilibrates
        for linear, array in varying:
            before, after = array[:, :-1], array[:, 1:]
            changes = ((before != after) & ~(np.isnan(before) & np.isnan(after))).any(axis=2)
            jumps[:, lead_in + 1 : -1] |= changes
            jumps[:, lead_in:-2] |= changes & linear
        places = np.where(jumps, np.arange(samples + 1, dtype=np.int32), samples)
        breaks = np.ascontiguousarray(np.minimum.accumulate(places[:, :0:-1], axis=1)[:, ::-1], np.int32)
        return {"breaks": breaks, "breaks_step": samples * (len(breaks) > 1)}

    def _history(self, times: np.ndarray) -> int:
        """How many steps the longest lag can span, or how many spikes of each unit may be on their way."""
        if self._lag is None:
            return self._flights
        rows = np.fmax.accumulate(times, axis=1)  # past a trial's end, times may be anything
        gaps = max(int((np.arange(len(row)) - np.searchsorted(row, row - self._lag)).max()) for row in rows) + 2
        return _CONTROLLED_HISTORY + 4 * gaps if self._controlled else gaps * self._substeps + 3

    def _with_full_starts(self, trials: Trials) -> Trials:
        """Give each unit one value: repeat a number, and drop the masked entries of a state on connections."""
        listed = {}
        for name, shape in trials._shapes["start"].items():
            structure = self._synaptic.get(name)
            if len(shape) > 2 and name in self._sizes["start"] and shape[1:] != (structure and structure.value_shape):
                wanted = structure.value_shape if structure else (self._sizes["start"][name],)
                raise DataError(f"The start {name!r} has shape {shape}. It needs shape {(trials.count, *wanted)}.")
            if shape == (1, 1) and (units := self._sizes["start"].get(name, 1)) > 1:
                listed[name] = np.repeat(trials._arrays["start"][name][0], units, axis=1)
            elif structure and structure.count < math.prod(shape[1:]) == math.prod(structure.value_shape):
                listed[name] = structure.listed(trials.start[name].reshape(-1, *structure.shape))
        return trials.replace(start=trials.start | listed) if listed else trials

    def _check_shapes(self, trials: Trials) -> None:
        for kind, arrays in trials._arrays.items():
            sizes = self._sizes[kind]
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
                    f"array}} of shape (trials, samples, {self._sizes['data'][name]}).{values.suggestion(name, given)}"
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
        single = self._largest < 1e39 and not np.isinf(trials.times).any()
        gap = (single and np.ptp(trials.times.flat[: min(2, trials.lengths[0])])) or 1
        if not 1e-18 < gap < 1e18:  # the squared speed must fit in float32
            raise DataError(
                f"A gap of {gap:g} between samples is beyond float32's range. Change the unit of time, or use float64."
            )
        if single and self._reads_time:
            self._check_clock(trials)
        if single and self._seeks_landmarks:
            self._check_origin(trials)
        if trials.step_distance and self._logged:
            raise DataError(
                "step_distance= chooses each step, so it cannot be combined with error control, events, delays, "
                "impulses or interpolated inputs. "
                "Name a solver with fixed steps, such as solver='euler', or remove it and give times=."
            )
        if not self._discrete:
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
            coarse = ~(spacing * (1 if self._discrete else _STEPS_RESOLVED * self._substeps) <= gaps) & inside
        if (gaps.sum(axis=1, where=coarse) > 0.01 * gaps.sum(axis=1, where=inside)).any():
            trial, sample = np.argwhere(coarse)[0]
            raise DataError(
                f"The equations read dm.t, and near t = {times[trial, sample]:.10g} float32 rounds it to multiples of "
                f"{spacing[trial, sample]:g}, too coarse for steps of {gaps[trial, sample] / self._substeps:g}. "
                "Count time from the trial's start, or use float64."
            )
