"""Describes the arrays of checked trials to the driver, which reads them in place."""

from __future__ import annotations

import math
import weakref
from typing import Any, NamedTuple

import numpy as np

from ...codegen.ir.system import System
from ...codegen.solvers.tableaux import Solver
from ...dsl import values
from ...dsl.description import Description
from ...dsl.exceptions import DataError
from ..data import resting
from ..data.splines import Spline
from ..data.trials import Trials
from . import slots
from .interface import Bound, Stream, array_of, changed, fill
from .packing import Packing, Params
from .requirements import Requirements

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


class Binder:
    """Checks trials for one network, and describes them as the Bound of a Job."""

    def __init__(
        self, network: Description, system: System, needs: Requirements, solver: Solver, substeps: int
    ) -> None:
        self._network, self._needs, self._controlled, self._substeps = network, needs, solver.controlled, substeps
        # With dense output, a step can pass over any sample at which none of this data changes.
        dense = solver.controlled and solver.dense and not system.impulses
        self._watched = needs.read_by(*system.continuous, *system.jumps) if dense else None
        self._lag, self._flights = network.longest_lag if system.delays else None, _FLIGHTS_EACH * bool(system.routes)
        if system.routes and system.surrogates:  # every unit then sends something in every step
            known = (x for x in network.spike_delays.values() if isinstance(x, np.ndarray) or x.is_number)
            self._lag = max([self._lag or 0, *(np.asarray(x, float).max(initial=0) for x in known)])
        # An equation that reads a stream that the trials lack gets NaN.
        read, optional = system.sources(system.reads), (*system.clamps.values(), *system.given_starts.values())
        streams = (*system.data.values(), *(array for array in optional if array in read))
        self._absent_units = max((system.arrays[array].size for array in streams), default=0)
        # Where each stream comes from, how many units it has, and whether it is read a sample ahead.
        self._sources = [("data", name, units, False) for name, units in needs.sizes["data"].items()]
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

    def _describe(self, trials: Trials, scoring: bool, seeking: bool) -> tuple[Any, object]:
        """Check the trials. Return the Bound of a Job, and what a plan depends on."""
        # Gaps decide which checks pass and which trials are equilibrated, and an outline does not show them.
        reusable = trials.count * trials.samples <= _MOST_REMEMBERED and True not in trials._gaps.values()
        key, last = reusable and (trials._outline(), scoring, seeking), self._last
        if new := not key or key != last[0]:
            self._needs.check_outline(trials, scoring, seeking)
        self._needs.check_values(trials, scoring)
        arrays, early = resting.streams(trials, trials._arrays) if trials._equilibrates else (trials._arrays, {})
        if cubic := self._network.cubic:
            spline = Spline(trials)
            arrays = arrays | {"curvature": {name: spline.curvatures(trials.data[name]) for name in cubic}}
        if new:
            last = self._last = key, self._outline(trials, arrays)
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
            variables=len(self._needs.sizes["start"]),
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
        watched = [(name in self._network.interpolated, trials._arrays["data"][name]) for name in self._watched]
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
        listed, sizes = {}, self._needs.sizes["start"]
        for name, shape in trials._shapes["start"].items():
            structure = self._network.synaptic.get(name)
            if len(shape) > 2 and name in sizes and shape[1:] != (structure and structure.value_shape):
                wanted = structure.value_shape if structure else (sizes[name],)
                raise DataError(f"The start {name!r} has shape {shape}. It needs shape {(trials.count, *wanted)}.")
            if shape == (1, 1) and (units := sizes.get(name, 1)) > 1:
                listed[name] = np.repeat(trials._arrays["start"][name][0], units, axis=1)
            elif structure and structure.count < math.prod(shape[1:]) == math.prod(structure.value_shape):
                listed[name] = structure.listed(trials.start[name].reshape(-1, *structure.shape))
        return trials.replace(start=trials.start | listed) if listed else trials
