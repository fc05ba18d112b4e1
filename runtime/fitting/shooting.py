"""Multiple shooting: trials are cut into segments, each with its own initial state, and a penalty joins them.

A segment ends on the first sample of the next. At that joint, the derived network has the error ½ (pull · (a − next
start + shift) / size)². This is an augmented Lagrangian: `pull` squared is the penalty weight, and `shift` is the
scaled multiplier. After each round of the optimiser, the shift absorbs the remaining gap and the pull grows.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from ...dsl.description import Description
from ...dsl.exceptions import DataError, DivergenceError
from ...dsl.expressions import nodes, total
from ...dsl.symbols import DataSymbol, Quantity
from ..data.rows import Rows
from ..data.trials import Trials
from ..execution.executor import Options
from ..execution.inputs import BoundTrials
from ..execution.packing import Packing, RowAxis
from ..execution.simulation import Simulation
from ..model import Model, Network
from .derived import derived_model, free_name, sample_weights
from .squares import BY_LENGTH

_GROWTH = 10  # the factor by which the penalty weight grows in each round
_MOST_ROUNDS, _MOST_FOLLOWED = 16, 16
_JOINED = {"float64": 1e-6, "float32": 1e-3}  # the largest gap allowed, relative to the variable's size


class _Joint(NamedTuple):
    """The parameters of one state variable in the derived network, either as names or as packed indices."""

    start: Any
    following: Any  # the next segment's start
    shift: Any
    pull: Any
    size: Any


class Segments:
    """The trials, cut into segments: `model` is the derived network, and `bound` its trials.

    `own` has the indices of the user's packed values among those of the derived network.
    """

    def __init__(self, model: Model, bound: BoundTrials, samples: int, options: Options) -> None:
        self._whole, self._whole_bound, self._options = model._executor, bound, options
        network, trials = self._whole.network, bound.trials
        _refuse_unsuited(model, trials)
        _refuse_short(network, samples, trials)
        key = "shooting", tuple(sorted(trials.start))
        self.model, (names, joints) = derived_model(model, key, lambda net: _add_joints(net, network, key[1]))

        counts = np.maximum(-(-(trials.lengths - 1) // samples), 1)
        self._trial = trial = np.repeat(np.arange(trials.count), counts)
        self._first = first = (np.arange(len(trial)) - np.repeat(np.cumsum(counts) - counts, counts)) * samples
        self._joined = joined = np.flatnonzero(np.append(first[1:] > 0, False))  # the segments that have a successor
        lengths = np.minimum(trials.lengths[trial] - first, samples + 1)
        index = trial[:, None], first[:, None] + np.minimum(np.arange(lengths.max()), lengths[:, None] - 1)
        weights, at_joint = sample_weights(network.integrate, trials)[index], np.zeros(index[1].shape)
        weights[joined, -1], at_joint[joined, -1] = 0, 1

        def cut(kind: str) -> dict[str, np.ndarray]:
            whole = getattr(trials, kind)
            return {
                name: whole[name][index] if x.shape[1] > 1 else whole[name][trial, 0]
                for name, x in trials._arrays[kind].items()
            }

        marks = {"weight": weights[:, :, None], "joint": at_joint[:, :, None], "later": 1.0 * (first > 0)[:, None]}
        axes = {by: RowAxis(axis.rows) for by, axis in bound.packing.axes.items()} | {names["by"]: RowAxis(len(trial))}
        rows = {by: own[trial] for by, own in bound.rows.items()} | {names["by"]: np.arange(len(trial))}
        times = np.broadcast_to(trials.times, (trials.count, trials.samples))[index]
        t0 = None if trials.t0 is None else np.where(first > 0, times[:, 0], np.resize(trials.t0, trials.count)[trial])
        segments = Trials(
            times=times,
            t0=t0,
            lengths=lengths,
            count=len(trial),
            data=cut("data") | {names[name]: x for name, x in marks.items()},
            clamp=cut("clamp"),
            by={by: Rows(own, axes[by].rows) for by, own in rows.items()},
        )
        executor = self.model._executor
        packing = Packing(executor.network.parameters, executor.dtype, axes)
        self.bound = executor.bind(segments, scoring=True, packing=packing)
        self.own = np.full(bound.packing.size, packing.trained)
        for name, places in bound.packing.places.items():
            self.own[places] = packing.places[name]
        self._round = packing.places[names["round"]]
        self._places = _Joint(
            *(np.hstack([packing.places[name] for name in part]) for part in zip(*joints, strict=True))
        )
        # The optimiser moves `starts`. `copies` repeats them in the preceding segments, and is kept equal.
        self.starts, self.copies = self._places.start[joined + 1].ravel(), self._places.following[joined].ravel()

    def begin(self, own: np.ndarray) -> np.ndarray:
        """Return the derived network's initial values. A measured variable starts each segment at its measurement."""
        packed, places = np.zeros(self.bound.packing.size, own.dtype), self._places
        run = self._guided_run(own)
        packed[self.own], packed[places.start] = own, run[self._trial, self._first]
        packed[self.copies] = packed[self.starts]
        run = run[np.arange(run.shape[1]) < self._whole_bound.trials.lengths[:, None]]
        size = np.maximum(np.ptp(run, axis=0), 1e-3 * abs(run).max(axis=0))
        packed[places.size] = np.where(size > 0, size, size.max() or 1)
        # Initially, a gap as large as the variable's range costs as much as the error of one segment.
        loss = abs(self._loss_of_data(packed))
        packed[places.pull] = np.sqrt(2 * loss / len(self._trial)) if 0 < loss < np.inf else 1
        return packed

    def sizes(self, packed: np.ndarray) -> np.ndarray:
        """Return the scale of each value in `starts`."""
        return np.tile(packed[self._places.size], len(self._joined))

    def widest_gap(self, packed: np.ndarray) -> float:
        return float(abs(self._gaps(packed) / packed[self._places.size]).max(initial=0))

    def joined(self, packed: np.ndarray) -> bool:
        """Whether the gaps are small beside the ranges of the first guess's run, and also too small to matter."""
        limit, gaps = _JOINED[self.model.dtype], self._gaps(packed)
        if not (abs(gaps) <= limit * packed[self._places.size]).all():
            return False
        # A gap where a variable is tiny may show only some segments later, so follow it until it no longer counts.
        closed, loss, local = packed.copy(), self._loss_of_data(packed), self._local_sizes(packed)
        for _ in range(_MOST_FOLLOWED):
            if not (wide := abs(gaps) > limit * local).any():
                break
            closed[self.starts] = closed[self.copies] = closed[self.starts] + (gaps * wide).ravel()
            if not abs(self._loss_of_data(closed) - loss) <= 10 * limit * abs(loss):
                return False
            gaps = self._gaps(closed)
        return True

    def tightened(self, packed: np.ndarray) -> np.ndarray:
        if packed[self._round] >= _MOST_ROUNDS:
            raise DivergenceError(
                f"The segments do not join: a gap of {self.widest_gap(packed):.2g} of its variable's range is left. "
                "Try other initial parameters, or another segment length in shooting=."
            )
        tighter, gaps, sizes = packed.copy(), self._gaps(packed), packed[self._places.size]
        shifts, pulls = self._places.shift[self._joined], self._places.pull[self._joined]
        tighter[self._places.pull] *= np.sqrt(_GROWTH)
        if (abs(gaps) <= _JOINED[self.model.dtype] * sizes).all():
            # The gaps that still matter are where a variable is small, so weigh each by its size there.
            usual = tighter[self._places.pull[-1]]  # the last segment has no joint, so its pull only grows
            tighter[pulls] = np.maximum(tighter[pulls], usual * sizes / self._local_sizes(packed))
        tighter[shifts] = (packed[shifts] + gaps) * (packed[pulls] / tighter[pulls]) ** 2
        tighter[self._round] += 1
        return tighter

    def excess(self, packed: np.ndarray) -> float:
        shifts = packed[self._places.pull] * packed[self._places.shift] / packed[self._places.size]
        return float(np.square(shifts, dtype=float).sum()) / 2

    def _loss_of_data(self, packed: np.ndarray) -> float:
        loose = packed.copy()
        loose[self._places.pull] = 0
        return self.model._executor.score(loose, self.bound, self._options).loss

    def _local_sizes(self, packed: np.ndarray) -> np.ndarray:
        """Each variable's magnitude at each joint, up to its range. One that swings through 0 has its amplitude."""
        states = _states(self.model._executor, self.bound, self._options, packed, self.bound.trials.samples)
        after, sizes = states[self._joined + 1], packed[self._places.size]
        swings = (states > 1e-3 * sizes).any(axis=(0, 1)) & (states < -1e-3 * sizes).any(axis=(0, 1))
        local = np.where(swings, np.fmax.reduce(abs(after), axis=1), abs(after[:, 0]))
        return np.clip(local, np.finfo(packed.dtype).eps * sizes, sizes)

    def _gaps(self, packed: np.ndarray) -> np.ndarray:
        ends = _states(self.model._executor, self.bound, self._options, packed, 1)
        return ends[self._joined, 0] - packed[self._places.following[self._joined]]

    def _guided_run(self, own: np.ndarray) -> np.ndarray:
        """Run with the measured variables clamped to the data, so that the hidden ones follow even a chaotic record."""
        executor, trials = self._whole, self._whole_bound.trials
        clamp = trials.clamp
        for variable, target in _measured(executor.network).items():
            given = clamp.get(variable, np.nan)
            clamp[variable] = np.where(np.isnan(given), _interpolated(trials, target), given)
        guided = executor.bind(trials.replace(clamp=clamp), scoring=False, packing=self._whole_bound.packing)
        run = _states(executor, guided, self._options, own, trials.samples)
        run[:, 0] = _states(executor, self._whole_bound.first_sample(), self._options, own, 1)[:, 0]
        return np.where(np.isfinite(run), run, np.nan_to_num(run[:, :1]))


def _states(executor: Any, bound: BoundTrials, options: Options, packed: np.ndarray, kept: int) -> np.ndarray:
    """Return the states, `(trials, kept samples, state)`, with NaN at samples that the run did not reach."""
    names = [executor.system.activations[variable.name] for variable in executor.network.variables]
    simulation = Simulation(executor, bound, options, names, kept)
    for array in simulation.arrays.values():
        array[:] = np.nan
    simulation.run(packed)
    return np.concatenate(list(simulation.arrays.values()), axis=2)


def _measured(network: Description) -> dict[str, str]:
    """Map each state variable to the data that the error compares it with by a plain difference."""
    sizes, found = {variable.a: variable.size for variable in network.variables}, {}
    for node in nodes(network.compared):
        if node.is_Add and len(terms := node.as_coefficients_dict()) == 2 and sum(terms.values()) == 0:
            state, data = sorted(terms, key=lambda term: not isinstance(term, Quantity))
            if isinstance(data, DataSymbol) and sizes.get(state) == network.data[data.name].size:
                found[state.owner] = data.name
    return found


def _interpolated(trials: Trials, name: str) -> np.ndarray:
    data, times = np.array(trials.data[name]), np.broadcast_to(trials.times, (trials.count, trials.samples))
    for trial, unit in np.argwhere(np.isnan(data).any(axis=1)):
        series, when = data[trial, : trials.lengths[trial], unit], times[trial, : trials.lengths[trial]]
        if (known := ~np.isnan(series)).any():
            series[:] = np.interp(when, when[known], series[known], left=np.nan, right=np.nan)
    return data


def _refuse_unsuited(model: Model, trials: Trials) -> None:
    network = model._executor.network
    obstacles = {
        "a network without state variables": not network.variables,
        "states on connections": network.synaptic,
        "events": network.events,
        "delays": model._executor.system.delays,
        "dm.over_time": model._executor.system.nesting,
        f"integrate={network.integrate!r}": network.integrate in BY_LENGTH,
        "a steady state": trials._rests,
        "end= or step_distance=": trials.end or trials.step_distance,
    }
    if what := next((what for what, present in obstacles.items() if present), None):
        raise DataError(f"shooting= cuts trials into segments, which it cannot do with {what}. Drop shooting=.")


def _refuse_short(network: Description, samples: int, trials: Trials) -> None:
    """Refuse segments whose hidden starts could fit their noise exactly, as that drives the rates to infinity."""
    states = sum(variable.size for variable in network.variables)
    read = {node.name for node in nodes(network.error) if isinstance(node, DataSymbol)}
    measured = sum(network.data[name].size for name in read)
    if 0 < measured < states and samples * measured <= states and samples < trials.samples - 1:
        raise DataError(
            f"With shooting={samples}, a segment has {samples * measured} readings and {states} free starting values, "
            f"so it can fit them with any parameters. Use shooting={states // measured + 1} at the least, and "
            "preferably several times that."
        )


def _add_joints(net: Network, network: Description, given: tuple[str, ...]) -> tuple[dict[str, str], list[_Joint]]:
    """Add the joints. `given` names the variables with a start in the trials, which their first segments store."""
    net._unmeasured()
    names = {role: free_name(net, f"segment_{role}") for role in ("by", "weight", "joint", "later", "round")}
    weight, joint, later = (net.inputs(names[role], 1).a for role in ("weight", "joint", "later"))
    net.parameter(names["round"], 0.0, trainable=False)
    error, joints = sp.Piecewise((weight * network.error, weight > 0), (0, True)), []
    for number, variable in enumerate(net._variables()):
        own = _Joint(*(free_name(net, f"segment_{role}_{number}") for role in _Joint._fields))
        start, following = (variable.parameter(name, 0.0, by=names["by"]) for name in own[:2])
        shift, pull = (variable.parameter(name, 0.0, trainable=False, by=names["by"]) for name in own[2:4])
        size = variable.parameter(own.size, 1.0, trainable=False)
        variable.start = start if variable.name in given else sp.Piecewise((start, later > 0), (variable.start, True))
        error += total((joint * pull * (variable.a - following + shift) / size) ** 2) / 2
        joints.append(own)
    net.error, net.integrate = error, "sum"
    return names, joints
