"""A model's vector field under constant data and clamps, on flat arrays of states."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from ...codegen.ir.system import TIME
from ...dsl import values
from ...dsl.exceptions import DataError
from ...dsl.weights.structure import Structure
from ...runtime import resources
from ...runtime.data.rows import several_rows, with_one_row
from ...runtime.data.trials import Trials
from ...runtime.execution.runs import ByGroup
from ...runtime.fitting.derived import derived_model
from ...runtime.model import Model, require_model
from ...runtime.phase_space import Points
from ..representations.states import listed

# Points go to the kernel in multiples of this, so that every call uses the one lane layout for many trials.
_BLOCK = 8


class Field:
    """The noise-free dynamics, in float64.

    A state is a row over all of `model.variables`, in order, in the user's units. A point is a row over the free
    units alone, each divided by its `scale`. `velocity` and `jacobian` take states; `flow` and `slope` give the same
    for points. Where the dynamics are not finite, the results are not either, and nothing is raised.

    `params` keep one row of each parameter with `by=`. Only those that the dynamics read need to have been chosen.
    """

    def __init__(
        self, model: Model, params: Mapping[str, Any], data: Any = None, clamp: Any = None, discrete: Any = None
    ) -> None:
        self.model = model = _in_float64(require_model(model))
        self.discrete = model.discrete if discrete is None else values.flag(discrete, "discrete")
        self.variables = model.variables
        if model._system.jumps or model._system.delays:
            raise DataError(
                f"The network {model.name!r} has events, impulses or delays, and this analysis needs a flow "
                "without them. Analyse a copy of the network that lacks them, or simulate it and read run.events."
            )
        if not self.variables:
            raise DataError(f"The network {model.name!r} has no units with state, so it has no dynamics to analyse.")
        if TIME in model._system.sources(model._system.velocities.values()):
            raise DataError(
                f"The dynamics of {model.name!r} read dm.t, so their field changes with time. Replace dm.t with an "
                "input and hold it with data=, or generate a periodic drive with two further units."
            )
        system, parameters, self.synaptic = model._system, model._description.parameters, model._description.synaptic
        read = system.parameters_read(system.velocities.values())
        chosen = with_one_row(parameters, params, read, "An analysis of the dynamics")
        self.params = model._packing.filled(chosen, model._requirements.loss_only)
        self._packed = model._packing.pack(self.params)
        # A layer that reads rows of which none was chosen has no single value at a state.
        unchosen = several_rows(parameters, params)
        self._undecided = {
            name for name, a in system.activations.items() if unchosen and system.parameters_read([a]) & {*unchosen}
        }
        sizes = {name: group.size for name, group in model._description.data.items()}
        self.data, self.clamp = _rows("data", data, sizes), _rows("clamp", self._listed(clamp), self.variables)
        for name in sorted(model._requirements.driving):
            if name not in self.data or np.isnan(self.data[name]).any():
                raise DataError(
                    f"The dynamics depend on the data {name!r}, which is missing or NaN. Give its constant value: "
                    f"data={{{name!r}: values}}, with one number or {sizes[name]}."
                )
        ends = np.cumsum(list(self.variables.values()))
        self.spans = {
            name: slice(end - self.variables[name], end) for name, end in zip(self.variables, ends, strict=True)
        }
        self._held = np.full(ends[-1], np.nan)
        for name, row in self.clamp.items():
            self._held[self.spans[name]] = row[0]
        self.free = np.isnan(self._held)
        self.size = int(self.free.sum())
        self.scale = np.ones(self.size)
        self._points: dict[int, Points] = {}

    @property
    def names(self) -> list[str]:
        """A name for each entry of a state, such as "h[0]", or "trace[0, 1]" on a connection."""
        return [unit_name(name, i, size, self.synaptic) for name, size in self.variables.items() for i in range(size)]

    @property
    def free_names(self) -> list[str]:
        """A name for each entry of a point."""
        return [name for name, free in zip(self.names, self.free, strict=True) if free]

    @property
    def owners(self) -> np.ndarray:
        """For each entry of a point, the number of its variable."""
        return np.repeat(np.arange(len(self.variables)), list(self.variables.values()))[self.free]

    def rescaled(self, scale: np.ndarray) -> Field:
        other = copy.copy(self)
        other.scale = scale
        return other

    def with_params(self, params: dict[str, Any]) -> Field:
        """This field at other parameters. It costs much less than making a new one."""
        other = copy.copy(self)
        other.params, other._packed = params, self.model._packing.pack(params)
        return other

    def velocity(self, states: np.ndarray) -> np.ndarray:
        """`(points, n)`. A clamped unit takes its clamp's value, and has velocity 0."""
        return self._loaded(states).velocities(self._packed)[: len(states)]

    def jacobian(self, states: np.ndarray) -> np.ndarray:
        """∂D/∂A, `(points, n, n)`."""
        return self._loaded(states).jacobians(self._packed)[: len(states)].copy()

    def flow(self, points: np.ndarray) -> np.ndarray:
        return self.velocity(self.states(points))[:, self.free] / self.scale

    def slope(self, points: np.ndarray) -> np.ndarray:
        jacobians = self.jacobian(self.states(points))
        if not self.free.all():
            jacobians = jacobians[:, self.free][:, :, self.free]
        jacobians *= self.scale / self.scale[:, None]
        return jacobians

    def states(self, points: np.ndarray) -> np.ndarray:
        if self.size == len(self.free):
            return points * self.scale
        states = np.tile(self._held, (len(points), 1))
        states[:, self.free] = points * self.scale
        return states

    def points_of(self, states: np.ndarray) -> np.ndarray:
        return states[..., self.free] / self.scale

    def activations(self, points: np.ndarray) -> dict[str, np.ndarray]:
        """Every group's activations at these points as a run shows a sample, layers and inputs included."""
        trials = self._loaded(self.states(points)).trials
        run = self.model.simulate(self.params, trials, noise=False, strict=False)
        shown = (name for name in run.a if name not in self._undecided)
        return ByGroup({name: np.array(run.a[name][: len(points), 0]) for name in shown})

    def points(self, start: Any = None, what: str = "start", several: bool = False) -> np.ndarray:
        """The points that a user's dict of activations names. What it leaves out starts as the model declares."""
        if isinstance(start, Mapping) and start.keys() >= self.variables.keys():
            # The activations of a run or of a fixed point also list the inputs and layers.
            stateless = self.model._description.groups.keys() - self.variables.keys()
            start = {name: value for name, value in start.items() if name not in stateless}
        given = _rows(what, self._listed(start), self.variables, several)
        counts = {len(rows) for rows in given.values()} - {1}
        if len(counts) > 1:
            raise DataError(
                f"The groups in {what} have {values.listed(sorted(counts))} rows. Give all the same number."
            )
        for name, rows in given.items():
            if np.isnan(rows).any():
                raise DataError(f"The {what} of {name!r} holds NaN. Give every unit a finite value.")
        if lacking := [name for name in self.variables if name not in given]:
            first = {name: rows[:1] for name, rows in given.items()}
            run = self.model.simulate(self.params, self.trials(np.zeros((_BLOCK, 1)), first), noise=False, strict=False)
            # A start at which the dynamics are not finite comes back as NaN.
            given |= {name: np.nan_to_num(listed(self.model, name, run.a[name][:1, 0])) for name in lacking}
        count = max(counts, default=1)
        columns = [np.broadcast_to(given[name], (count, size)) for name, size in self.variables.items()]
        return self.points_of(np.concatenate(columns, axis=1))

    def declared_start(self) -> np.ndarray:
        """The declared start as a point, with 0 where that reads data which was not given."""
        starting = self.model._requirements.starting
        return self.points({name: 0 for name, read in starting.items() if read - self.data.keys()})[0]

    def index(self, unit: Any, what: str) -> int:
        """The place in a point of `(name, unit)`, or of the name of a variable with one unit."""
        name, number = chosen_unit(unit, self.variables, what, self.synaptic)
        place = self.spans[name].start + number
        if not self.free[place]:
            raise DataError(f"{what} is {self.names[place]}, which is clamped. Choose a free unit.")
        return int(self.free[:place].sum())

    def trials(self, times: np.ndarray, start: dict[str, np.ndarray]) -> Trials:
        """A trial for each row of `times`, under this field's data and clamps."""
        return Trials(times=times, count=len(times), data=self.data, clamp=self.clamp, start=start)

    def require_free(self) -> Field:
        if not self.size:
            raise DataError("Every unit is clamped, so nothing moves. Leave some free, with NaN in clamp=.")
        return self

    def _listed(self, given: Any) -> Any:
        """Flatten each state on connections that comes in the shape of its weights."""
        if not isinstance(given, Mapping):
            return given
        flat = dict(given)
        for name in self.synaptic.keys() & flat.keys():
            array, shape = values.real_array(flat[name], f"The value of {name!r}"), self.synaptic[name].value_shape
            flat[name] = self.synaptic[name].listed(array) if array.shape[-len(shape) :] == shape else array
        return flat

    def _loaded(self, states: np.ndarray) -> Points:
        count = padded(len(states))
        if count not in self._points:
            if len(self._points) > 4:
                self._points.clear()
            resources.require(32 * count * len(self.free), f"The field at {count:,} states", "Ask for fewer.")
            zeros = {name: np.zeros((count, size)) for name, size in self.variables.items()}
            self._points[count] = Points(self.model, self.trials(np.zeros((count, 1)), zeros))
        self._points[count].load(states)
        return self._points[count]


def padded(count: int) -> int:
    """The number of trials in which this many points go to a kernel."""
    return max(-(-count // _BLOCK), 1) * _BLOCK


def unit_name(group: str, number: int, size: int, synaptic: Mapping[str, Structure]) -> str:
    if group in synaptic:
        return f"{group}[{', '.join(str(end[number]) for end in synaptic[group].coordinates)}]"
    return f"{group}[{number}]" if size > 1 else group


def chosen_unit(unit: Any, sizes: Mapping[str, int], what: str, synaptic: Mapping[str, Structure]) -> tuple[str, int]:
    """A checked `(name, unit)`. A name alone stands for a group's only unit.

    A state on connections also takes `(name, target, source)`.
    """
    if isinstance(unit, tuple | list) and len(unit) > 2 and isinstance(unit[0], str) and unit[0] in synaptic:
        structure, ends = synaptic[unit[0]], tuple(values.whole(end, f"A unit in {what}", 0) for end in unit[1:])
        if len(ends) != len(structure.shape) or (place := structure.place(ends)) is None:
            raise DataError(f"{what} is {values.shown(unit)}, and there is no such connection. Put the target first.")
        return unit[0], place
    name, number = unit if isinstance(unit, tuple | list) and len(unit) == 2 else (unit, None)
    name = values.one_of(name, sizes, f"The group in {what}")
    if number is None and sizes[name] > 1:
        raise DataError(f"{what} is {name!r}, which has {sizes[name]} units. Say which, such as ({name!r}, 0).")
    return name, values.whole(0 if number is None else number, f"The unit in {what}", 0, sizes[name] - 1)


def interval(ends: Any, what: str) -> tuple[float, float]:
    array = values.real_array(ends, what)
    if array.shape != (2,) or not -1e300 < float(array[0]) < float(array[1]) < 1e300:
        raise DataError(f"{what} is {values.shown(ends)}. Use two finite numbers, the lower first.")
    return float(array[0]), float(array[1])


def perturbed(point: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """`point` moved by these shares of its size. Keep them positive: 0 may be the edge of the dynamics' domain."""
    return point + shares * np.where(np.abs(point) > 1e-9, np.abs(point), 1)


def generator(seed: Any) -> np.random.Generator:
    return np.random.default_rng(values.whole(seed, "seed", 0))


def _in_float64(model: Model) -> Model:
    return model if model.dtype == "float64" else derived_model(model, "float64", dtype="float64")[0]


def _rows(kind: str, given: Any, sizes: Mapping[str, int], several: bool = False) -> dict[str, np.ndarray]:
    """Each value as `(1, units)`, or as `(rows, units)` if there may be several."""
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise DataError(f"{kind} is {values.shown(given)}. Use a dict from names to values.")
    rows = {}
    for name, value in given.items():
        if name not in sizes:
            raise DataError(
                f"{kind} has {values.shown(name)}, and the model takes {values.listed(sizes)} there."
                + values.suggestion(name, sizes)
            )
        array, size = values.real_array(value, f"The {kind} {name!r}").astype(np.float64), sizes[name]
        count = len(array) if several and array.ndim == 2 and len(array) else 1
        if array.shape not in ((), (size,), (count, size)):
            raise DataError(
                f"The {kind} {name!r} has shape {array.shape}. Give one number or shape ({size},)"
                + (f", or (starts, {size})." if several else ": one value for each unit, constant in time.")
            )
        if np.isinf(array).any():
            raise DataError(f"The {kind} {name!r} is infinite. Use finite numbers.")
        rows[name] = np.broadcast_to(array, (count, size))
    return rows
