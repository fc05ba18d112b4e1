"""Trials: the times, data, clamps and initial states that a model runs on."""

from __future__ import annotations

import dataclasses
import weakref
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from ...dsl import values
from ...dsl.exceptions import DataError
from .. import resources
from ..arguments import listed
from .rows import TRIAL, Rows, checked_rows

MOST_SAMPLES = MOST_TRIALS = 10**9
Shape = tuple[int, ...]
_KINDS = ("data", "clamp", "start", "equilibrate")
_UNTIMED = ("start", "equilibrate")
_SHAPES = "Arrays are (trials, samples, units), (trials, units) if constant in time, or (samples,) for one recording."
# Trials with the same dt= and samples share one read-only array of times.
_even_times: weakref.WeakValueDictionary[tuple[int, float], np.ndarray] = weakref.WeakValueDictionary()


@dataclass(frozen=True, kw_only=True)
class End:
    """A rule for `Trials(end=...)` that ends each trial at the first sample that meets any of its limits.

    Give at least one limit. The arguments are also read-only attributes.

    Args:
        settled: End when the speed |D|, the norm of all velocities, is below this value.
        time: End when the time since the start reaches this value.
        distance: End when the path length, Σ |D| Δt, reaches this value.
        error: End when the accumulated error, Σ E Δt, reaches this value.

    Raises:
        DataError: If no limit is given, or a limit is not a positive number.
    """

    settled: float | None = None
    time: float | None = None
    distance: float | None = None
    error: float | None = None

    def __post_init__(self) -> None:
        limits = {name: limit for name, limit in vars(self).items() if limit is not None}
        if not limits:
            raise DataError("dm.End has no limit. Give settled=, time=, distance= or error=.")
        for name, limit in limits.items():
            object.__setattr__(self, name, values.number(limit, f"End's {name}", above=0))


class Trials:
    """The times, data, clamps and initial states that a model runs on.

    Trials are immutable, and keep their own copy of the arrays. An array whose first axis has length 1 applies to all
    trials. `len(trials)` is the number of trials, and `trials[indices]` selects some of them as NumPy selects rows.
    Every argument except `dt` can be read back as an attribute.

    Args:
        times: The sample times, of shape `(samples,)` or `(trials, samples)`. They may repeat, but not decrease. Give
            either `times` or `dt`. A last time of `np.inf` is a sample at the final steady state.
        dt: The interval between evenly spaced samples, starting at time 0.
        samples: The number of samples. It is needed only if no array shows it.
        data: Inputs and targets by name, each of shape `(trials, samples, units)`, or `(trials, units)` if it is
            constant in time. A vector is one recording of one unit, and a number is a constant. For one recording of
            several units, pass `array[None]`. NaN in a target marks a missing value.
        start: Initial values by state variable, each of shape `(trials, units)`, or a number for all units in all
            trials. They override the declared start.
        clamp: Values at which state variables are held, in the same shapes as `data`. NaN leaves a unit free.
        lengths: The number of samples in each trial. Values past the end of a trial are ignored.
        count: The number of trials. It is needed only if no array shows it, or if a two-dimensional array has as many
            rows as there are samples, and could be one recording or that many constant trials.
        labels: A name for each trial.
        end: A `dm.End`, which lets trials end before their last sample.
        step_distance: Shorten each step so that the state moves by at most this distance. The data and clamps must then
            be constant in time.
        by: The row of the parameters with `by=` that each trial uses, as in `{"subject": ["ann", "ann", "bo"]}`. Give
            labels as text, or row numbers from 0.
        t0: The time of the start, if that is before the first sample: one number, or one for each trial. Until the
            first sample, the data has its first values.
        equilibrate: Begin at the steady state that the network reaches under these inputs, each of shape
            `(trials, units)` or a number. Other inputs have their first values, so `{}` serves too. `start` then
            overrides that state, except where it is NaN. A trial whose values are all NaN begins as usual.

    Raises:
        DataError: If the arrays disagree on the number of trials or samples, the times decrease, a value is infinite,
            an array could be one recording or many trials, or the arguments cannot be combined.
    """

    def __init__(
        self,
        *,
        times: Any = None,
        dt: float | None = None,
        samples: int | None = None,
        data: Mapping[str, Any] | None = None,
        start: Mapping[str, Any] | None = None,
        clamp: Mapping[str, Any] | None = None,
        lengths: Any = None,
        count: int | None = None,
        labels: Sequence[str] | None = None,
        end: End | None = None,
        step_distance: float | None = None,
        by: Mapping[str, Any] | None = None,
        t0: Any = None,
        equilibrate: Mapping[str, Any] | None = None,
    ) -> None:
        if (times is None) == (dt is None):
            raise DataError("Trials need either times= or dt=, and not both.")
        given = [*_arrays("data", data), *_arrays("clamp", clamp), *_arrays("start", start)]
        given += _arrays("equilibrate", equilibrate)
        times = None if times is None else _times(times)
        lengths = None if lengths is None else _lengths(lengths)
        if t0 is None and times is not None and (times[..., 0] == np.inf).any():
            t0 = np.where(times[..., 0] == np.inf, 0, times[..., 0])
        rows = {} if by is None else checked_rows(by)
        t0 = None if t0 is None else values.frozen_copy(values.real_array(t0, "t0").astype(np.float64).ravel())
        by_trial = [
            (len(x), f"{name} of shape {x.shape}") for name, x in (("lengths", lengths), ("t0", t0)) if x is not None
        ]
        by_trial += [(len(own.index), f"by[{name!r}]") for name, own in rows.items() if not own.implicit]
        self._count, self._samples = _sizes(
            tuple([(kind, name, array.shape) for kind, name, array in given]),
            None if times is None else times.shape,
            tuple(by_trial),
            None if count is None else values.whole(count, "count", 1, MOST_TRIALS),
            None if samples is None else values.whole(samples, "samples", 1, MOST_SAMPLES),
            labels is not None,
        )
        self._rows = {
            name: own if len(own.index) == self._count else own[np.zeros(self._count, int)]
            for name, own in rows.items()
            if len(own.index) == self._count or not own.implicit
        }
        if lengths is not None and not ((lengths >= 1) & (lengths <= self._samples)).all():
            raise DataError(f"lengths is {values.shown(lengths)}. Each must be from 1 to {self._samples}.")
        self._lengths = None
        if lengths is not None and (lengths < self._samples).any():
            self._lengths = values.frozen_copy(np.broadcast_to(lengths, self._count).astype(np.int64))
        self._times = self._checked_times(times, dt)
        self._shapes: dict[str, dict[str, Shape]] = {kind: {} for kind in _KINDS}
        self._arrays: dict[str, dict[str, np.ndarray]] = {kind: {} for kind in _KINDS}
        self._gaps: dict[tuple[str, str], bool] = {}
        self._largest: dict[tuple[str, str], float] = {}
        self._blank: set[str] = set()  # the data that is NaN throughout
        self._blank_at_end: set[str] = set()  # the data that is NaN at each trial's last sample
        self._equilibrates = equilibrate is not None
        for kind, name, array in given:
            self._shapes[kind][name] = shape = _full_shape(kind, array.shape, self._count)
            self._arrays[kind][name] = copy = _compact(array.reshape((shape[0], -1) if kind in _UNTIMED else shape))
            self._check_values(kind, name, copy)
        self._labels = _labels(labels, self._count)
        self._end, self._step_distance = end, step_distance
        self._t0, self._leads_in = t0, t0 is not None and self._starts_early(t0)
        self._rests = self._equilibrates or (times is not None and bool(self._first(np.atleast_2d(times) == np.inf)))
        if self._equilibrates:
            self._equilibrated()
        if end is not None or step_distance is not None:
            self._check_ending()

    @classmethod
    def read(cls, source: Any, data: Any = None, **options: Any) -> Trials:
        """Read trials from a table. docs/reference/files.md has examples.

        A string is a column's name, and an integer is its position from 0. Give exactly one of `time` and `dt`. The
        options from `header` on are needed only when the table is ambiguous, and the error then names the one to pass.

        Args:
            source: The path of a CSV, TSV, text, `.xlsx` or `.npz` file, or a pandas DataFrame.
            data: The columns of each data array, one for each unit, as in `{"target": ["left", "right"]}`. A single
                column needs no list. A list of names, as in `["cases"]`, reads each column under its own name.
            **options: Any of the keyword arguments below.

        Keyword Args:
            clamp: The columns of each clamp, as for `data`.
            start: The columns of each initial state, which is read from each trial's first row.
            time: The column of times, or a list such as `["date", "clock"]`. Durations become seconds, and dates become
                seconds from each trial's first row.
            dt: The time between rows.
            t0: The time of the start, if that is before the first row, as in `Trials`.
            trial: The column of trial labels, or a list of columns that together give the label. Without it, the table
                is one trial.
            by: The column of labels for each `by=` name, as in `{"subject": "id"}`.
            quantity: For a table in long form, the column that names what was measured. `data`, `clamp` and `start`
            then list quantities instead of columns.
            value: For a table in long form, the column of measured values.
            doses: For a table in NONMEM's layout, its columns, as in `{"amount": "AMT", "measured": "DV"}`. The other
                keys are "rate", "additional", "interval" and "unmeasured". See docs/guides/populations.md.
            transpose: If True, the samples run across the page, and the names and positions are those of rows.
            header: Whether the first row is a header.
            sheet: The name of the workbook's sheet.
            encoding: The text encoding, if it is not UTF-8.
            comment: The mark that begins a comment line, or "" for none.
            skip_rows: A list of the rows to leave out, counting from 1.
            decimal: The decimal mark, "." or ",".
            missing: A list of further texts or numbers that mean a missing value.
            dayfirst: Whether a date such as 01/02/2024 begins with the day.
            time_format: The format of the timestamps, in the codes of `strptime`.
            time_unit: The unit to convert dates and durations to: "ms", "s", "min", "h" or "d".
            exact_labels: If True, labels that look alike, such as "left" and "Left", are distinct.
            replicates: True if rows are meant to repeat a time, or False to refuse any repeat.

        Returns:
            The `Trials`, in order of first appearance in the table.

        Raises:
            DataError: If the table cannot be read or is ambiguous. The message gives the row, the column and the
                remedy.
        """
        from .tables.reading import read_table

        return cls(**read_table(source, data, **options))

    @property
    def count(self) -> int:
        """The number of trials."""
        return self._count

    @property
    def samples(self) -> int:
        """The number of samples in the arrays. No trial is longer."""
        return self._samples

    @property
    def times(self) -> np.ndarray:
        """The sample times, of shape `(samples,)`, or `(trials, samples)` if they differ between trials."""
        return self._times

    @property
    def lengths(self) -> np.ndarray:
        """The number of samples in each trial, of shape `(trials,)`."""
        return self._full_lengths if self._lengths is None else self._lengths

    @cached_property
    def _full_lengths(self) -> np.ndarray:
        return np.broadcast_to(self._samples, self._count)

    @property
    def labels(self) -> tuple[str, ...] | None:
        """The name of each trial, or None."""
        return self._labels

    @property
    def data(self) -> dict[str, np.ndarray]:
        """The data by name, as read-only views of shape `(trials, samples, units)`."""
        return self._views("data")

    @property
    def clamp(self) -> dict[str, np.ndarray]:
        """The clamps by state variable, as read-only views of shape `(trials, samples, units)`."""
        return self._views("clamp")

    @property
    def start(self) -> dict[str, np.ndarray]:
        """The initial values by state variable, as read-only views of shape `(trials, units)`."""
        return {name: view[:, 0] for name, view in self._views("start").items()}

    @property
    def equilibrate(self) -> dict[str, np.ndarray] | None:
        """The inputs under which the trials come to rest before they start, of shape `(trials, units)`, or None."""
        return {name: view[:, 0] for name, view in self._views("equilibrate").items()} if self._equilibrates else None

    @property
    def by(self) -> dict[str, np.ndarray]:
        """For each `by=` name, an array with each trial's label or row number."""
        given = {name: rows for name, rows in self._rows.items() if not rows.implicit}
        return {name: np.array(rows.labels)[rows.index] if rows.labels else rows.index for name, rows in given.items()}

    @property
    def t0(self) -> np.ndarray | None:
        """The time of the start, of shape `(1,)` or `(trials,)`, or None if none was given."""
        return self._t0

    @property
    def end(self) -> End | None:
        """The `dm.End` that ends trials early, or None."""
        return self._end

    @property
    def step_distance(self) -> float | None:
        """The greatest distance that the state may move in one step, or None."""
        return self._step_distance

    def replace(self, **changes: Any) -> Trials:
        """Copy the trials with some arguments changed, as in `replace(dt=0.1, samples=500)`.

        Args:
            **changes: Any arguments of `Trials`. A dict such as `data` replaces the whole of the old one. If the trials
                differ in length, a new number of samples also needs `lengths`.

        Returns:
            New `Trials`.

        Raises:
            DataError: If an argument is unknown, or does not agree with those that are kept.
        """
        arguments = self._arguments()
        if unknown := changes.keys() - arguments.keys() - {"dt"}:
            raise DataError(
                f"Trials have no {values.listed(unknown)}. Their arguments are 'dt', {values.listed(arguments)}."
            )
        if "samples" in changes and not changes.keys() & {"times", "dt"}:
            changes["dt"] = self._even_step()
        if changes.keys() & {"times", "dt", "samples"}:
            arguments |= {"times": None, "samples": None if "times" in changes else self._samples}
        arguments |= changes
        if self._lengths is not None and "lengths" not in changes:
            samples = arguments["samples"] if arguments["times"] is None else _times(arguments["times"]).shape[-1]
            if not np.array_equal(samples, self._samples):
                raise DataError(
                    "These trials differ in length, so another number of samples needs lengths= too. Pass "
                    "lengths=None to give every trial all the samples."
                )
        if "by" in changes and TRIAL in self._rows and self._rows[TRIAL].implicit:
            arguments["by"] = {TRIAL: self._rows[TRIAL]} | checked_rows(changes["by"])
        return self._keep_given_shapes(Trials(**arguments), changes)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, which: Any) -> Trials:
        """Select some of the trials, as NumPy selects rows."""
        try:
            # A range avoids building an array of all indices at each pass of a loop over the trials.
            rows = range(self._count) if type(which) in (int, slice) else np.arange(self._count)
            chosen = np.ravel(rows[which])
        except (IndexError, TypeError, ValueError, MemoryError):
            raise _NoSuchTrial(f"{values.shown(which)} does not choose from {self._count} trials.") from None
        if not len(chosen):
            raise DataError(f"{values.shown(which)} chooses none of the {self._count} trials. Choose one or more.")
        arguments: dict[str, Any] = self._arguments() | {"count": len(chosen)}
        for kind in filter(arguments.get, _KINDS):
            arguments[kind] = {name: x if len(x) == 1 else x[chosen] for name, x in arguments[kind].items()}
        arguments["times"] = self._times if self._times.ndim == 1 else self._times[chosen]
        arguments["t0"] = self._t0 if self._t0 is None or len(self._t0) == 1 else self._t0[chosen]
        arguments["lengths"] = None if self._lengths is None else self._lengths[chosen]
        arguments["labels"] = self._labels and [self._labels[index] for index in chosen]
        numbers = Rows(values.frozen_copy(chosen.astype(np.int64)), self._count, implicit=True)
        arguments["by"] = {TRIAL: numbers} | {name: rows[chosen] for name, rows in self._rows.items()}
        return self._keep_given_shapes(Trials(**arguments), {})

    def __reduce__(self) -> tuple[Any, ...]:
        """Copy through the constructor, so that the copy's arrays are read-only too. The kernel relies on that."""
        return self._from_record, (self._record(numbered=True), self._shapes)

    def __repr__(self) -> str:
        names = "".join(f", {kind} {list(arrays)}" for kind, arrays in self._arrays.items() if arrays)
        return f"<Trials: {self._count} of {self._samples} samples{names}>"

    def _keep_given_shapes(self, other: Trials, changes: Mapping[str, Any]) -> Trials:
        """Let `other` remember which unchanged arrays were given without a samples axis, or as a matrix of starts."""
        for kind in (kind for kind in _KINDS if kind not in changes):
            for name, shape in self._shapes[kind].items():
                if kind in _UNTIMED or len(shape) == 2:
                    other._shapes[kind][name] = (other._shapes[kind][name][0], *shape[1:])
        return other

    def _as_run(self, times: np.ndarray, lengths: np.ndarray) -> Trials:
        """Replace `end` and `step_distance` by the times and lengths that a run produced."""
        samples = times.shape[-1]
        cut = {kind: {name: x[:, :samples] for name, x in self._arrays[kind].items()} for kind in ("data", "clamp")}
        return self.replace(times=times, lengths=lengths, end=None, step_distance=None, **cut)

    def _even_step(self) -> float:
        times = self._times
        if times.ndim > 1 or len(times) < 2 or not np.allclose(times, np.arange(len(times)) * times[1], 1e-9, 0):
            raise DataError("These trials' times are not 0, dt, 2 dt and so on. Give dt= with samples=, or times=.")
        return float(times[1])

    def _arguments(self) -> dict[str, Any]:
        return {
            "times": self._times,
            "samples": self._samples,
            "count": self._count,
            "data": self._arrays["data"],
            "clamp": self._arrays["clamp"],
            "start": {name: array[:, 0] for name, array in self._arrays["start"].items()},
            "lengths": self._lengths,
            "labels": self._labels and list(self._labels),
            "end": self._end,
            "step_distance": self._step_distance,
            "by": self._rows,
            "t0": self._t0,
            "equilibrate": {name: x[:, 0] for name, x in self._arrays["equilibrate"].items()}
            if self._equilibrates
            else None,
        }

    def _record(self, numbered: bool = False) -> dict[str, Any]:
        """Convert to plain data. With `numbered`, a subset keeps its original trial numbers, for `by="trial"`."""
        record: dict[str, Any] = self._arguments() | {"end": self._end and dataclasses.asdict(self._end)}
        by = {name: rows.record() for name, rows in record.pop("by").items() if numbered or not rows.implicit}
        for name in ("t0", "equilibrate"):
            if record[name] is None:
                del record[name]
        return record | ({"by": by} if by else {})

    @classmethod
    def _from_record(cls, record: dict[str, Any], shapes: Any = None) -> Trials:
        arguments: dict[str, Any] = record | {"end": record["end"] and End(**record["end"])}
        arguments["by"] = {name: Rows.from_record(**rows) for name, rows in record.get("by", {}).items()}
        trials = cls(**arguments)
        trials._shapes = shapes or trials._shapes
        return trials

    def _outline(self) -> list[Any]:
        """Everything but the arrays' values and the labels, to compare with that of other trials."""
        clock = [None if x is None else (x.shape, x.tobytes()) for x in (self._times, self._lengths, self._t0)]
        arrays = [(kind, name, x.shape, x.itemsize) for kind, own in self._arrays.items() for name, x in own.items()]
        return [self._count, self._end, self._step_distance, self._equilibrates, clock, arrays]

    def _views(self, kind: str) -> dict[str, np.ndarray]:
        shape = (self._count, self._samples)
        return {
            name: x.view() if x.shape[:2] == shape else np.broadcast_to(x, (*shape, x.shape[2]))
            for name, x in self._arrays[kind].items()
        }

    def _first(self, wrong: np.ndarray) -> tuple[int, ...] | None:
        """Find the first True index `(trial, sample, ...)` that is not past the end of its trial."""
        if self._lengths is not None:
            lengths = self._lengths if len(wrong) > 1 else self._lengths.max(keepdims=True)
            inside = np.arange(wrong.shape[1]) < lengths[:, None]
            wrong = wrong & inside.reshape(inside.shape + (1,) * (wrong.ndim - 2))
        return tuple(map(int, np.unravel_index(wrong.argmax(), wrong.shape))) if wrong.any() else None

    def _checked_times(self, times: np.ndarray | None, dt: float | None) -> np.ndarray:
        if times is None:
            key = self._samples, values.number(dt, "dt", above=0, below=1e290)
            if (times := _even_times.get(key)) is None:
                resources.require(24 * self._samples, f"{self._samples:,} samples", "Use fewer, with more substeps.")
                times = _even_times[key] = np.arange(self._samples) * key[1]
        else:
            times = np.array(times[0] if times.ndim == 2 and len(times) == 1 else times, np.float64, order="C")
            rows = np.atleast_2d(times)
            wrong = ~(rows > -np.inf)
            wrong[:, 1:] |= rows[:, 1:] < rows[:, :-1]
            if place := self._first(wrong):
                trial, sample = place
                raise DataError(
                    f"Times must rise or repeat, but sample {sample} of trial {trial} is at {rows[place]}"
                    + (f", after {rows[trial, sample - 1]}" if sample else "")
                    + ". Sort the samples; for a shorter trial, pass lengths=."
                )
        times.flags.writeable = False
        return times

    def _check_values(self, kind: str, name: str, array: np.ndarray) -> None:
        largest = max(float(np.maximum.reduce(array, None)), -float(np.minimum.reduce(array, None)))
        self._gaps[kind, name] = False
        if not largest < np.inf:
            if place := self._first(np.isinf(array) if kind != "start" or self._equilibrates else ~np.isfinite(array)):
                raise DataError(
                    f"The {kind} {name!r} is {array[place]} in trial {place[0]}, sample {place[1]}, unit {place[2]}. "
                    + (
                        "Give every unit a finite start."
                        if kind == "start"
                        else "Use finite numbers, or NaN for a missing value."
                    )
                )
            self._gaps[kind, name] = True
            largest = float(np.abs(array).max(where=np.isfinite(array), initial=0))
            if kind == "data":
                self._record_missing(name, ~np.isnan(array).all(axis=2))
        self._largest[kind, name] = largest

    def _record_missing(self, name: str, known: np.ndarray) -> None:
        if self._first(known) is None:
            self._blank.add(name)
        if self._lengths is None or known.shape[1] == 1:
            at_end = known[:, -1]
        else:
            at_end = known[np.arange(len(known)), self._lengths - 1]
        if not at_end.any():
            self._blank_at_end.add(name)

    def _equilibrated(self) -> np.ndarray:
        """For each trial, whether it begins at a steady state."""
        known = [
            np.broadcast_to(~np.isnan(x[:, 0]), (self._count, x.shape[2])) for x in self._arrays["equilibrate"].values()
        ]
        whole = np.concatenate(known or [np.ones((self._count, 1), bool)], axis=1)
        for trial in np.flatnonzero(whole.any(axis=1) != whole.all(axis=1)):
            raise DataError(
                f"Some values of equilibrate= are NaN in trial {trial}, and some are not. Give them all, or make them "
                "all NaN for a trial that does not begin at a steady state."
            )
        return whole[:, 0]

    def _starts_early(self, t0: np.ndarray) -> bool:
        starts, firsts = np.broadcast_arrays(t0, np.atleast_2d(self._times)[:, 0])
        if not len(t0) or not (sound := np.isfinite(starts) & (starts <= firsts)).all():
            trial = sound.argmin() if len(t0) else None
            found = (
                "empty"
                if trial is None
                else f"{starts[trial]} in trial {trial}, whose first sample is at {firsts[trial]}"
            )
            raise DataError(f"t0 is {found}. Give a finite time no later than the first sample.")
        return bool((starts < firsts).any())

    def _check_ending(self) -> None:
        if self._rests:
            raise DataError("Steady states do not go with end= or step_distance=. Drop one or the other.")
        if self._leads_in:
            raise DataError(
                "A t0 before the first sample does not go with end= or step_distance=. Add a sample at t0 instead."
            )
        if self._end is not None and not isinstance(self._end, End):
            raise DataError(f"end is {values.shown(self._end)}. Use dm.End, such as dm.End(settled=1e-4).")
        if self._step_distance is None:
            return
        self._step_distance = values.number(self._step_distance, "step_distance", above=0)
        for kind, arrays in self._arrays.items():
            for name, array in arrays.items():
                if array.shape[1] > 1:
                    raise DataError(
                        f"With step_distance the samples' times are not known in advance, so the {kind} {name!r} "
                        "cannot vary by sample. Make it constant, or write it with dm.t."
                    )


class _NoSuchTrial(DataError, IndexError):
    """An index out of range. It is also an IndexError, so that iteration over trials stops."""


def _arrays(kind: str, given: Any) -> list[tuple[str, str, np.ndarray]]:
    if given is None:
        return []
    arrays = []
    for name, value in given.items() if isinstance(given, (dict, Mapping)) else [(None, None)]:
        if not (isinstance(name, str) and name.isidentifier()):
            raise DataError(f"{kind} is {values.shown(given)}. Use a dict from names to arrays.")
        array = values.real_array(value, f"The {kind} {name!r}")
        if kind in _UNTIMED and array.ndim == 1 and array.size > 1:
            raise DataError(
                f"The {kind} {name!r} has shape {array.shape}. It needs shape (trials, units): pass array[None] for "
                "the units of one trial, or array[:, None] for one unit in several trials."
            )
        if array.ndim > {"start": 4, "equilibrate": 2}.get(kind, 3) or not array.size:
            wanted = "It needs shape (trials, units)." if kind in _UNTIMED else _SHAPES
            raise DataError(f"The {kind} {name!r} has shape {array.shape}. {wanted}")
        arrays.append((kind, name, array))
    return arrays


def _full_shape(kind: str, shape: Shape, count: int | None) -> Shape:
    """Add the axes that a number or a single recording leaves out."""
    if not shape or (len(shape) == 1 and kind in _UNTIMED):
        return 1, 1
    if len(shape) == 1:
        return 1, *shape, 1
    is_recording = kind not in _UNTIMED and len(shape) == 2 and shape[0] > 1 and count == 1
    return (1, *shape) if is_recording else shape


def _times(times: Any) -> np.ndarray:
    array = values.real_array(times, "times")
    if array.ndim not in (1, 2) or not array.size:
        raise DataError(f"times has shape {array.shape}. It needs shape (samples,) or (trials, samples).")
    return array


def _lengths(lengths: Any) -> np.ndarray:
    array = values.real_array(lengths, "lengths")
    if array.ndim != 1 or not array.size or (array != np.round(array)).any():
        raise DataError(f"lengths is {values.shown(lengths)}. Give a whole number for each trial.")
    return array


def _labels(labels: Any, count: int) -> tuple[str, ...] | None:
    if labels is None:
        return None
    names = () if isinstance(labels, Set) else listed(labels, "labels", "a list with one for each trial", count)
    if len(names) != count:
        raise DataError(f"labels is {values.shown(labels)}. Give a list with one for each of the {count} trials.")
    return tuple(map(str, names))


@lru_cache(64)  # trials that are drawn in each epoch have few different shapes
def _sizes(
    arrays: tuple[tuple[str, str, Shape], ...],
    times: Shape | None,
    by_trial: tuple[tuple[int, str], ...],
    count: int | None,
    samples: int | None,
    labelled: bool,
) -> tuple[int, int]:
    """Find the numbers of trials and samples, and check that all arguments agree on them.

    `by_trial` has the length and the name of each other argument that may have an entry for each trial.
    """
    counts = [] if count is None else [(count, f"count={count}")]
    durations = [] if samples is None else [(samples, f"samples={samples}")]
    if times is not None:
        durations.append((times[-1], f"times of shape {times}"))
        counts += [(times[0], durations[-1][1])] * (len(times) == 2 and times[0] > 1)
    counts += [each for each in by_trial if each[0] != 1]
    constant: list[tuple[int, str]] = []  # these rows could be samples instead
    for kind, name, given in arrays:
        source, shape = f"the {kind} {name!r} of shape {given}", _full_shape(kind, given, count)
        if shape[0] > 1:
            (constant if kind not in _UNTIMED and len(shape) == 2 else counts).append((shape[0], source))
        if kind not in _UNTIMED and len(shape) == 3 and shape[1] > 1:
            durations.append((shape[1], source))
    if not durations:
        raise DataError(
            "The number of samples is unknown, since no array has a samples axis. Pass samples= with dt=."
            + (f" If {constant[0][1]} is one recording, pass array[None]." if constant else "")
        )
    for size, source in constant:
        if size == durations[0][0] and not counts and not labelled:
            raise DataError(
                f"There are {size} samples, so {source} could be one recording, or {size} trials that are each "
                f"constant in time. Pass array[None] for one recording, or count={size} for {size} trials."
            )
    counts += constant
    for axis, claims in (("trials", counts), ("samples", durations)):
        for size, source in claims:
            if size != claims[0][0]:
                raise DataError(f"There are {claims[0][0]} {axis} by {claims[0][1]}, but {size} by {source}. {_SHAPES}")
    return counts[0][0] if counts else 1, durations[0][0]


def _compact(array: np.ndarray) -> np.ndarray:
    """Make a read-only copy of shape `(trials or 1, samples or 1, units)`, without expanding broadcast axes."""
    array = array[:, None] if array.ndim == 2 else array
    if 0 in array.strides:
        array = array[: 1 if array.strides[0] == 0 else None, : 1 if array.strides[1] == 0 else None]
    resources.require(array.nbytes, "A copy of one of the trials' arrays", "Use fewer trials, or float32.")
    return values.frozen_copy(array)
