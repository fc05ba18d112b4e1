"""A whole network in index notation: its arrays, their definitions, and what each means to the user."""

from __future__ import annotations

import dataclasses
import enum
import itertools
import unicodedata
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .arrays import Array, Axis, Ref, Role, Side
from .program import Program, Term

# The arrays that every system has, under the names that the kernel's include files use.
TIME, SWITCH_TIME = "t", "t_switch"
STEP, WEIGHT, GAP, MARGIN = "h", "weight", "gap", "margin"
# Only systems with jumps, error control or interpolated inputs have these.
ELAPSED, INTERVAL, SHIFT, NEXT_SHIFT = "elapsed", "interval", "shift", "next_shift"
ACTIVATIONS, VELOCITIES, STARTS, DRAWS, TERMS, SUMS = "ACTIVATIONS", "VELOCITIES", "STARTS", "DRAWS", "TERMS", "SUMS"


@dataclass(frozen=True)
class Entries:
    """The connections that a mask keeps, in row-major order. Axes of size 1 are omitted."""

    axis: Axis
    shape: tuple[int, ...]
    tables: dict[str, np.ndarray]  # each connection's position along each axis, under the table's name
    sparse: bool  # if true, no array of the full shape may be allocated


@dataclass(frozen=True)
class HeldSwitch:
    """A comparison, sign or floor that the solver locates."""

    margin: str
    held: str  # the sign or floor of the margin, which the solver holds constant during a step
    floors: bool
    equality: bool = False  # whether a scheduled event asks if the margin is 0


class Fault(enum.IntEnum):
    """Why a trigger cannot join its queue, in the numbers that schedule.pxi knows."""

    NEGATIVE_DELAY = 1
    QUEUE_FULL = 2


@dataclass(frozen=True)
class Order:
    """What decides a scheduled event's turn."""

    rank: str  # the array with its priority
    persistent: bool  # whether it still takes its turn if `holds` has fallen to 0
    writes: frozenset[str]  # these two are empty if it has no priority
    reads: frozenset[str]

    def clashes(self, other: Order) -> bool:
        """Whether the result could depend on how a tie between the two is broken."""
        return self is not other and bool(self.writes & (other.reads | other.writes) or other.writes & self.reads)


@dataclass(frozen=True)
class EventArrays:
    """The names of an event's arrays. Each array has one value per unit of the event."""

    holds: str  # 1 where the condition holds
    firing: str  # 1 where it has just become true
    armed: str  # 1 where it was false before
    spike: str  # `firing`, with the surrogate's slope if it has one
    fired: str  # `spike`, as the targets read it after the resets
    resets: dict[str, str]  # the new values, by variable
    surrogate: bool
    repeats: bool  # it fires after every step at which its condition holds
    wraps: dict[str, str]  # how often each Mod in the condition has wrapped round, and that count at the last test
    order: Order | None = None  # of a scheduled event
    fault: str | None = None  # of a trigger that joins a queue: the Fault that it would be, or 0
    at_start: bool = False  # it fires if its condition holds at the start

    @property
    def rank(self) -> str | None:
        return self.order.rank if self.order else None

    @property
    def results(self) -> list[str]:
        return list(filter(None, [self.holds, self.spike, self.rank, self.fault]))


@dataclass(frozen=True)
class Delayed:
    """Connections that each have their own delay, in the order of their sources and then of their delays."""

    targets: np.ndarray
    sources: np.ndarray
    delays: np.ndarray


@dataclass(frozen=True)
class Route:
    """A connection that delays an event's spikes. Its term reads an array of the spikes that arrive, by source."""

    event: str
    lag: str  # the array with the delay that all its connections share
    each: Delayed | None


@dataclass(frozen=True)
class Landmarks:
    """The arguments of the forcing's nonlinear functions, by kind, and the state variables that count as time."""

    arguments: tuple[tuple[str, ...], ...] = ((), (), (), ())
    clocks: tuple[str, ...] = ()


@dataclass(frozen=True)
class DelayArrays:
    """The arrays of one delay. The solver stores the history of `present`.

    `past` and the later arrays have one value for each reader, which is a unit or a connection.
    """

    present: str
    lag: str
    past: str
    slope: str  # the time derivative of `past`
    units: np.ndarray  # each reader's index into `present`
    lags: np.ndarray  # each reader's index into `lag`
    fixed: np.ndarray  # a constant that is added to each reader's lag
    trained: bool  # whether the lag depends on a trained parameter


@dataclass
class System:
    name: str
    integrate: str
    arrays: dict[str, Array] = field(default_factory=dict)
    definitions: dict[str, list[Term]] = field(default_factory=dict)  # in dependency order
    declared: dict[str, list[Term]] = field(default_factory=dict)  # the same, before long formulas were split
    entries: dict[str, Entries] = field(default_factory=dict)  # by mask

    # From the user's names to arrays.
    parameters: dict[str, str] = field(default_factory=dict)
    data: dict[str, str] = field(default_factory=dict)
    activations: dict[str, str] = field(default_factory=dict)  # of every group and state variable
    net_inputs: dict[str, str] = field(default_factory=dict)
    outputs: dict[str, str] = field(default_factory=dict)  # each group's `out`
    readouts: dict[str, str] = field(default_factory=dict)  # the network's own outputs
    velocities: dict[str, str] = field(default_factory=dict)  # its keys are the state variables, in order
    starts: dict[str, str] = field(default_factory=dict)
    given_starts: dict[str, str] = field(default_factory=dict)  # the trial's, or NaN, if another start reads them
    clamps: dict[str, str] = field(default_factory=dict)
    noises: dict[str, str] = field(default_factory=dict)  # amplitudes
    rates: dict[str, str] = field(default_factory=dict)  # each unit's own ∂d/∂a, for exponential Euler
    masks: dict[str, Ref] = field(default_factory=dict)  # by connection
    cotangents: dict[str, str] = field(default_factory=dict)  # by group or readout
    ahead: dict[str, str] = field(default_factory=dict)  # the next sample of each interpolated input
    curvatures: dict[str, tuple[str, str]] = field(
        default_factory=dict
    )  # of each cubic one, at this sample and the next
    events: dict[str, EventArrays] = field(default_factory=dict)
    # Each variable's activations after a jump.
    impulses: dict[str, str] = field(default_factory=dict)
    resets: dict[str, str] = field(default_factory=dict)
    spikes: dict[str, str] = field(default_factory=dict)
    arrivals: dict[str, str] = field(default_factory=dict)  # of delayed spikes
    routes: dict[str, Route] = field(default_factory=dict)  # by the array of the spikes that arrive
    timers: dict[str, str] = field(default_factory=dict)  # the variables that count refractory periods, to events
    gates: dict[str, Ref] = field(default_factory=dict)  # arrays that are computed only for the units that fire
    delays: list[DelayArrays] = field(default_factory=list)
    switches: list[HeldSwitch] = field(default_factory=list)
    tables: dict[str, np.ndarray] = field(default_factory=dict)  # the solver's
    landmarks: Landmarks = Landmarks()
    dense_masks: dict[str, np.ndarray] = field(default_factory=dict)  # of the weights that are stored with their zeros

    error: str | None = None
    loss: str | None = None
    speed: str | None = None
    unmet: str | None = None  # how many units miss the goal
    sums: dict[str, str] = field(default_factory=dict)  # each sum over the samples, and the term that a sample adds
    means: dict[str, str] = field(default_factory=dict)  # each dm.over_time, and the array that it is the mean of
    nesting: int = 0  # the depth to which dm.over_time is nested

    has_missing: set[str] = field(default_factory=set)  # arrays that may hold NaN for "not prescribed"
    unbounded: set[tuple[str, Side]] = field(default_factory=set)  # may be infinite or NaN in a branch not taken
    positive: set[str] = field(default_factory=set)  # parameters that start above 0 or are bounded below by it
    reads: dict[str, set[str]] = field(default_factory=dict)  # in an outline, what each definition read
    _labels: set[str] = field(default_factory=set)
    _repeats: dict[str, int] = field(default_factory=dict)

    def add(self, name: str, label: str, role: Role, axes: Iterable[Axis] = (), **more: Any) -> Array:
        """Add an array, adjusting its name and label if they are already taken."""
        name, label = unused(ascii_name(name), "_", self.arrays), unused(label, "#", self._labels)
        self._labels.add(label)
        self.arrays[name] = Array(name, label, role, tuple(axes), **more)
        return self.arrays[name]

    def add_unnamed(self, name: str, role: Role, axes: Iterable[Axis] = (), **more: Any) -> Array:
        """Add an array that the user did not name. `name` says what it holds, and is also its label."""
        count = self._repeats[name] = self._repeats.get(name, 0) + 1
        name += f"_{count}" * (count > 1)
        return self.add(name, name, role, axes, is_unnamed=True, **more)

    def concatenate(self, name: str, label: str, role: Role, parts: Iterable[str]) -> Array:
        parts = tuple(parts)
        return self.add(name, label, role, [Axis(label, sum(self.arrays[part].size for part in parts))], parts=parts)

    def parts(self, name: str) -> Sequence[str]:
        parts = self.arrays[name].parts
        return (name,) if parts is None else parts

    @property
    def states(self) -> list[str]:
        return [self.activations[name] for name in self.velocities]

    @property
    def streams(self) -> list[str]:
        """The arrays that hold the trials' data, in the order in which the kernel receives them."""
        return [*self.data.values(), *self.ahead.values(), *itertools.chain(*self.curvatures.values())]

    @property
    def quantities(self) -> dict[str, str]:
        """What `run[name]` gives. These have sensitivities and take cotangents."""
        return self.activations | self.readouts

    @property
    def running(self) -> list[str]:
        """The results that a simulation computes, as opposed to those that only the loss and the goal need."""
        tables = (self.quantities, self.outputs, self.velocities, self.starts, self.noises)
        delayed = (array for delay in self.delays for array in (delay.present, delay.lag))
        return [*(array for table in tables for array in table.values()), *self.jumps, *delayed]

    @property
    def recalled(self) -> dict[str, int]:
        """The arrays that a kernel reads from the window of delayed values, and where each starts in its tables."""
        firsts = itertools.accumulate((len(delay.units) for delay in self.delays), initial=0)
        pairs = zip(self.delays, firsts, strict=False)
        return {name: first for delay, first in pairs for name in (delay.past, delay.slope)}

    def with_role(self, role: Role) -> list[str]:
        return [name for name in self.definitions if self.arrays[name].role is role]

    def sources(self, results: Iterable[str | None], through_delays: bool = True) -> set[str]:
        """These arrays and all the arrays that they depend on, within one sample or through a delay."""
        delayed = {delay.past: (delay.present, delay.lag) for delay in self.delays if through_delays}
        found = {name for name in results if name}
        waiting = list(found)
        while waiting:
            name = waiting.pop()
            reads = self._read_by(name).union(delayed.get(name, ()))
            waiting += reads - found
            found |= reads
        return found

    def outline(self) -> System:
        """The arrays and what each depends on, without formulas. The runtime needs no more."""
        reads = {name: self._read_by(name) for name in self.definitions}
        dropped: Any = {name: {} for name in ("definitions", "declared", "entries", "masks", "dense_masks", "_repeats")}
        return dataclasses.replace(self, reads=reads, gates={}, **dropped)

    def _read_by(self, name: str) -> set[str]:
        return self.reads.get(name) or {ref.array for term in self.definitions.get(name, ()) for ref in term.reads}

    def parameters_read(self, results: Iterable[str | None]) -> set[str]:
        """The user's names of the parameters that these arrays are computed from."""
        arrays = self.sources(results)
        return {name for name, array in self.parameters.items() if array in arrays}

    def dependents(self, sources: Iterable[str]) -> set[str]:
        """These arrays and all the arrays that depend on them."""
        found = set(sources)
        for name, terms in self.definitions.items():
            if any(ref.array in found for term in terms for ref in term.reads):
                found.add(name)
        return found

    @property
    def surrogates(self) -> bool:
        return any(event.surrogate for event in self.events.values())

    @property
    def jumps(self) -> list[str]:
        """The results of impulses and events."""
        events = (array for event in self.events.values() for array in event.results)
        tables = (self.impulses, self.resets, self.spikes, self.arrivals)
        return [*events, *(array for table in tables for array in table.values()), *self.spike_lags]

    @property
    def spike_lags(self) -> list[str]:
        return [route.lag for route in self.routes.values()]

    @property
    def continuous(self) -> set[str]:
        """The arrays that are needed at all times, and not only at a sample or a jump."""
        conditions, delayed = (event.holds for event in self.events.values()), (d.present for d in self.delays)
        return self.sources([*self.velocities.values(), *conditions, *delayed])

    def needed(self, results: Iterable[str | None], known: Iterable[str] = ()) -> list[str]:
        """The definitions that are needed to compute these arrays, in order, omitting those already `known`."""
        wanted = self.sources(results, through_delays=False).difference(known)
        return [name for name in self.definitions if name in wanted]

    def program(self, names: Iterable[str]) -> Program:
        return Program(tuple(term for name in names for term in self.definitions[name]))


def ascii_name(name: str) -> str:
    """`name` in ASCII letters, digits and underscores: τ becomes tau."""

    def spelled(letter: str) -> str:
        plain = unicodedata.normalize("NFKD", letter)[0]
        if plain.isascii():
            return plain if plain.isalnum() else "_"
        words = unicodedata.name(letter, "").lower().split()
        return words[-1] if words[:1] == ["greek"] else f"u{ord(letter):x}"

    return "".join(map(spelled, name))


def unused(name: str, joint: str, taken: Container[str]) -> str:
    candidates = itertools.chain([name], (f"{name}{joint}{number}" for number in itertools.count(2)))
    return next(candidate for candidate in candidates if candidate not in taken)
