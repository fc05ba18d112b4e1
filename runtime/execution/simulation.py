"""Runs simulations, and diagnoses where a run stopped being finite."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from ...dsl import values
from ...dsl.description import Description
from ...dsl.exceptions import DataError, DivergenceError, UnsettledError
from .. import resources
from ..data.trials import Trials
from .calls import Call
from .executor import Executor, Options
from .inputs import BoundTrials
from .interface import Ending, Failure, Firing, Outcome, Task, output, outputs
from .runs import ByGroup, Run

_ENDINGS = np.array([ending.name.removeprefix("ENDED_BY_").lower() for ending in Ending])

_FAILURES = {
    Failure.STEP_VANISHED: "The step size fell to zero {where}. The run may grow without bound there, or leave the "
    "domain of a log, root or division. Check the equations and the parameters.{tolerance}",
    Failure.TOO_MANY_STEPS: "The solver tried over 100,000 steps between two samples, {where}. {stiff}If the run is "
    "only long, oscillates fast or has many events, add samples.",
    Failure.CHATTER: "A switch or an event chatters back and forth {where}. Either the state is sliding along a "
    "threshold that the flow leads into from both sides, as under dry friction, or a ball bounces to rest. Smooth the "
    "switch, as with tanh(v / width) for sign(v) or with dm.logistic, or end the trial earlier.",
    Failure.CASCADE: "Events trigger each other without end {where}. Let each reset end its own condition, or send the "
    "spikes to a state that takes time to act.",
    Failure.NEGATIVE_LAG: "A lag, an event's delay or a refractory period is negative {where}. Give its parameter "
    "bounds=(0, longest).",
    Failure.QUEUE_FULL: "More triggers of one event wait to take effect than its queue holds, {where}. Raise "
    "pending= of net.event or dm.read_sbml.",
    Failure.TIED: "Events with the same priority are due together {where}, and their order matters. A random order, as "
    "in SBML, is not supported. Give them different priorities.",
    Failure.FORGOTTEN: "The steps that a delay looks back over, or the spikes on their way, do not fit in memory, "
    "{where}. Use fewer threads, a shorter lag or longer steps.",
    Failure.UNSETTLED: "There is no steady state {where}: the state, or its slope by a trained parameter, went on "
    "oscillating, growing or drifting. Check the equations and the parameters, or use only finite times.",
    Failure.OUT_OF_MEMORY: "The solver's factors do not fit in memory, {where}. Use fewer threads, or another solver.",
}
_FIRING, _OUTCOME = np.dtype(Firing), np.dtype(Outcome)
# The room for firings at first, for each unit of each trial and in all. A run with more is repeated.
_FIRINGS_EACH, _MOST_FIRINGS = 4096, 2**21


class Simulation:
    """One simulation. It keeps `kept` samples of the named arrays: all, the last or none.

    A trial has diverged where one of the `checked` arrays is not finite. By default these are the named ones.
    """

    def __init__(
        self,
        executor: Executor,
        bound: BoundTrials,
        options: Options,
        names: list[str],
        kept: int,
        checked: list[str] | None = None,
        **more: Any,
    ) -> None:
        self._executor = executor
        self._kernel, self._trials = kernel, trials = executor.kernel(), bound.trials
        count, sizes = trials.count, {name: kernel.system.arrays[name].size for name in names}
        each = kept * sum(sizes.values()) * executor.dtype.itemsize + 8 * trials.samples * bool(trials.step_distance)
        resources.require(
            count * (each + 64),
            f"A run of {count:,} trials, {kept:,} samples and {sum(sizes.values()):,} values a sample",
            "Take fewer samples with more substeps, or fewer trials at a time, or pass last=True or record=.",
        )
        self.arrays = {name: np.empty((count, kept, size), executor.dtype) for name, size in sizes.items()}
        self.outcomes = np.zeros(count, _OUTCOME)
        self.faults, self.lengths = self.outcomes["fault"], np.array(trials.lengths, np.int64)
        self.times = np.full((count, trials.samples), np.nan) if trials.step_distance else trials.times
        self._checked, wanted = names if checked is None else checked, []
        streams, offsets = {name: n for n, name in enumerate(kernel.system.data.values(), 1)}, kernel.structs.values
        for name in dict.fromkeys([*self._checked, *names]):
            array = self.arrays.get(name) if kept else None
            wanted.append(own := output(array, offsets.get(name, 0), kernel.system.arrays[name].size))
            own.unchecked, own.stream = name not in self._checked, streams.get(name, 0)
        found: dict[str, Any] = {"outcomes": self.outcomes}
        if bound.struct.self_ending:
            found |= {"found_lengths": self.lengths, "found_times": self.times}
        self._request, self._members = (
            (Task.SIMULATE, "adjoint", bound, options),
            outputs("output", wanted) | found | more,
        )

    def run(self, packed: np.ndarray, **more: Any) -> None:
        self._executor.perform(*self._request, packed, **self._members, **more)

    def firings(self, packed: np.ndarray) -> np.ndarray:
        """Run, and list the events' firings."""
        units = self._trials.count * sum(event.size for event in self._executor.network.events.values())
        count, firings = np.array([min(_FIRINGS_EACH * units, _MOST_FIRINGS)]), np.empty(0, _FIRING)
        while len(firings) < count[0]:
            if len(firings):  # the first room costs only the pages that are used
                size = 4 * count.item() * firings.itemsize
                resources.require(size, f"{count[0]:,} events", "Take fewer trials at a time.")
            firings, count[0] = np.empty(count[0], _FIRING), 0
            self.run(packed, firings=firings, most_firings=len(firings), firing_count=count)
        return firings[: count[0]]

    def prepared(self) -> Call:
        """A call of its own, which always writes to these arrays."""
        return self._executor.prepared(*self._request, **self._members)

    def fault(self) -> DivergenceError | None:
        """An error that describes the first non-finite value, or None if there was none."""
        system, structs, trials = self._kernel.system, self._kernel.structs, self._trials
        if not (self.faults >= 0).any():
            return None
        trial = int(np.where(self.faults < 0, np.inf, self.faults // structs.value_count).argmin())
        sample, offset = divmod(int(self.faults[trial]), structs.value_count)
        name = max((name for name in self._checked if structs.values[name] <= offset), key=structs.values.__getitem__)
        time = np.broadcast_to(self.times, (trials.count, trials.samples))[trial, sample]
        label = f" ({trials.labels[trial]!r})" if trials.labels else ""
        where = f"in trial {trial}{label} at t = {time:.6g} (sample {sample})"
        if (failure := int(self.outcomes[trial]["failure"])) == Failure.UNSETTLED:
            unsettled = UnsettledError(_FAILURES[failure].format(where=f"in trial {trial}{label}"))
            unsettled.trials = tuple(np.flatnonzero(self.outcomes["failure"] == failure).tolist())
            return unsettled
        if failure:
            time = self.outcomes[trial]["failed_after"] + self.outcomes[trial]["failed_at"]
            where = f"in trial {trial}{label} at t = {time:.6g}"
            return DivergenceError(_FAILURES[failure].format(where=where, **self._advice()))
        if name == system.error:
            return DivergenceError(
                f"The error is not finite {where}. Look for an overflow, a division by zero, or a log or root of "
                "a negative number in net.error."
            )
        group, _, aspect = system.arrays[name].label.partition(".")
        word = {"a": "activation", "d": "velocity"}.get(aspect, "output")
        cause = "Try a smaller step, more substeps or smaller weights, and look"
        if sample == 0:
            cause = "No step has been taken yet, so check the start, the data and the parameters, and look"
        return DivergenceError(
            f"The run diverged: the {word} of {group!r}, unit {offset - structs.values[name]}, is not finite {where}. "
            f"{cause} for a log, root or division that leaves its domain."
        )

    def _advice(self) -> dict[str, str]:
        """The parts of a failure's message that depend on the model."""
        recipe, stiff = self._executor.recipe, ""
        if recipe.solver == "adaptive":
            stiff = "The equations may be stiff: use the default solver='auto', or solver='stiff'. "
        elif refusal := self._executor.implicit_refusal:
            stiff = f"The equations are stiff. {refusal.partition(' Use ')[0]} Try solver='exponential-euler'. "
        if self._kernel.system.delays:
            stiff += "No step can be longer than a lag, so a lag may be too short: make it 0, or longer. "
        # An error that is allowed in a small variable can be enough to send it out of its domain.
        tolerance = "Drop atol=, or lower it." if recipe.atol else "Tighten rtol=."
        return {"stiff": stiff, "tolerance": f" If they are right, the steps may have strayed. {tolerance}"}


def _checked_arrays(executor: Executor, trials: Trials) -> list[str]:
    """The arrays that end a trial if they are not finite. Nothing depends on an output, so none is among them."""
    system, computed = executor.system, executor.kernel().structs.values
    # An input may be absent or have gaps if only the error reads it, and then its `out` is not shown.
    unsure = {array for name, array in system.data.items() if trials._gaps.get(("data", name)) is not False}
    hidden = {system.outputs[name] for name, array in system.activations.items() if array in unsure}
    names = dict.fromkeys([*system.activations.values(), *system.velocities.values(), *system.outputs.values()])
    return [name for name in names if name in computed and name not in hidden]


def _recorded(executor: Executor, trials: Trials, record: Any) -> list[str]:
    """The groups and outputs to keep. By default, an output is left out if the trials lack its data."""
    network, available = executor.network, executor.requirements.available(trials)
    if record is None:
        return [*network.groups, *available]
    if isinstance(record, str) or not isinstance(record, Iterable):
        raise DataError(f"record is {values.shown(record)}. Use a list of names of groups and outputs.")
    names = [values.one_of(name, network.sizes, "A name in record") for name in record]
    for name in names:
        if name in network.outputs and name not in available:
            lacking = values.listed(sorted(executor.requirements.read_out[name] - trials.data.keys()))
            raise DataError(f"The output {name!r} reads the data {lacking}, which the trials lack. Add it to data=.")
    return names


def simulate(
    executor: Executor,
    packed: np.ndarray,
    bound: BoundTrials,
    options: Options,
    last: bool,
    strict: bool,
    record: Any = None,
    **more: Any,
) -> Run:
    network, system, trials = executor.network, executor.system, bound.trials
    recorded = set(_recorded(executor, trials, record))
    tables = [
        {name: array for name, array in table.items() if name in recorded}
        for table in (system.activations, system.velocities, system.outputs, system.readouts)
    ]
    checked = _checked_arrays(executor, trials)
    wanted = {array for table in tables for array in table.values()}
    names = [name for name in (*checked, *system.readouts.values()) if name in wanted]
    done = Simulation(executor, bound, options, names, 1 if last else trials.samples, checked, **more)
    if network.events:
        events = _by_event(network, done.firings(packed))
    else:
        events = ByGroup()
        done.run(packed)
    if strict and (fault := done.fault()):
        raise fault

    diverged = done.faults >= 0
    lengths = np.where(diverged, done.faults // executor.kernel().structs.value_count, done.lengths)
    ended = np.where(diverged, "diverged", _ENDINGS[done.outcomes["ending"]])
    longest = 1 if last else int(done.lengths.max()) if trials.end else trials.samples
    arrays = {
        name: array[:, :longest].copy() if longest < array.shape[1] else array for name, array in done.arrays.items()
    }
    ends = (np.arange(trials.count)[:, None], np.maximum(lengths, 1)[:, None] - 1)
    given = {name: x[ends] if last else x[:, :longest] for name, x in trials.data.items() if name in system.data}
    inputs = {system.data[name]: x for name, x in given.items() if system.data[name] in wanted}
    if diverged.any() or (lengths < longest).any():
        resources.require(sum(x.nbytes for x in inputs.values()), "The run's inputs", "Take fewer trials at a time.")
        inputs = {name: data.copy() for name, data in inputs.items()}
        beyond = diverged[:, None] if last else np.arange(longest) >= lengths[:, None]
        for array in (arrays | inputs).values():
            array[beyond] = np.nan
    arrays |= inputs
    times = np.broadcast_to(done.times, (trials.count, trials.samples))[ends] if last else done.times[..., :longest]

    def by_group(table: dict[str, str]) -> ByGroup:
        return ByGroup({name: arrays[array] for name, array in table.items() if array in arrays})

    steps = (np.maximum(lengths, 1) - 1 + trials._leads_in) * executor.recipe.substeps
    steps = done.outcomes["steps"].astype(np.int64) if executor.recipe.rtol else steps
    a, d, out, read_out = map(by_group, tables)
    data = {
        name: x
        for name, x in given.items()
        if system.data[name] != system.activations.get(name) and (record is None or name in recorded)
    }
    return Run(
        times,
        a,
        d,
        out,
        lengths,
        ended,
        trials.labels,
        steps,
        events,
        int(options.seed),
        read_out,
        data,
        network.idle_outs,
    )


def _by_event(network: Description, firings: np.ndarray) -> ByGroup:
    tables, first = ByGroup(), 0
    if (withdrawals := np.flatnonzero(firings["unit"] < 0)).size:  # a trial that was solved again begins a new list
        begins = np.zeros(firings["trial"].max() + 1, int)
        np.maximum.at(begins, firings["trial"][withdrawals], withdrawals)
        firings = firings[np.arange(len(firings)) >= begins[firings["trial"]]]
    for name, event in network.events.items():
        import pandas as pd

        own = firings[(first <= firings["unit"]) & (firings["unit"] < first + event.size)]
        table = pd.DataFrame({"trial": own["trial"], "time": own["time"], "unit": own["unit"] - first})
        tables[name], first = table.sort_values(["trial", "time", "unit"], ignore_index=True), first + event.size
    return tables


def as_users_see(run: Run, network: Description) -> Run:
    """Give each state on connections the shape of its weights."""
    for name, structure in network.synaptic.items():
        if name in run.a:
            run.a[name], run.d[name] = structure.unlisted(run.a[name]), structure.unlisted(run.d[name])
            run.out[name] = run.a[name]
    return run


def diagnose(
    executor: Executor,
    packed: np.ndarray,
    bound: BoundTrials,
    options: Options,
    gradient: np.ndarray | None,
    epoch: int = 0,
    scoring: bool = True,
) -> DivergenceError:
    """Return an error that explains why a loss or a gradient was not finite."""
    system = executor.system
    if broken := bound.packing.not_finite(packed):
        return DivergenceError(f"The parameters {values.listed(broken)} overflowed.")
    names = [*system.activations.values(), *system.velocities.values(), *[str(system.error)] * scoring]
    computed = [name for name in names if name in executor.kernel().structs.values]
    simulation = Simulation(executor, bound, options, computed, 0, scoring=scoring, epoch=epoch)
    simulation.run(packed)
    if fault := simulation.fault():
        return fault
    broken = [] if gradient is None else bound.packing.not_finite(gradient)
    what = f"the gradient of {values.listed(broken)}" if broken else "the loss or its gradient"
    return DivergenceError(
        f"The run is finite, but {what} is not. "
        "Look for a root, power or log at zero, where the slope is infinite. In a long or chaotic "
        "trial, sensitivities can overflow: shorten it, or use float64."
        + " The solver's steps may also have outgrown the memory: lower memory=."
        * executor.kernel().logged
    )
