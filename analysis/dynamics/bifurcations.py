"""Bifurcation diagrams over one parameter or input."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ...dsl import values
from ...dsl.exceptions import DataError, DivergenceError
from ...dsl.weights.structure import Structure
from ...runtime.execution.runs import ByGroup
from ...runtime.model import Model, require_model
from ..plots import palette
from .continuation import Continuation, Node
from .cycles import LimitCycle, limit_set
from .equilibria import search
from .field import Field, chosen_unit, generator, interval, unit_name
from .scales import nondimensional

if TYPE_CHECKING:
    from matplotlib.axes import Axes

FieldAt = Callable[[float], Field]


@dataclass(frozen=True, eq=False, repr=False)
class Branch:
    """A curve of fixed points in a bifurcation diagram.

    Attributes:
        values: The value of the varied parameter or input at each point, `(points,)`.
        a: Each group's activations, `(points, units)`.
        stable: Whether each point is stable, `(points,)`.
    """

    values: np.ndarray
    a: dict[str, np.ndarray]
    stable: np.ndarray

    def __repr__(self) -> str:
        return f"<Branch: {len(self.values)} points from {self.values.min():.6g} to {self.values.max():.6g}>"


@dataclass(frozen=True, eq=False, repr=False)
class Bifurcation:
    """A place where a branch of fixed points changes its stability.

    Attributes:
        kind: "fold", "pitchfork", "transcritical" or "hopf", and for maps "period-doubling" or "neimark-sacker". It is
            "border collision" where an eigenvalue jumps at a kink, and "branch point" where several real eigenvalues
            cross at once or the branch meets a line of fixed points.
        value: The value of the varied parameter or input.
        a: Each group's activations at the fixed point, `(units,)`.
        eigenvalue: The eigenvalue that crosses the border of stability.
    """

    kind: str
    value: float
    a: dict[str, np.ndarray]
    eigenvalue: complex

    def __repr__(self) -> str:
        return f"<Bifurcation: {self.kind} at {self.value:.6g}>"


@dataclass(frozen=True, eq=False, repr=False)
class BifurcationDiagram:
    """The fixed points and cycles of a network as one parameter or input varies.

    Attributes:
        name: What varies, such as "gain" or "w[0, 1]".
        branches: The curves of fixed points, each a `Branch`.
        bifurcations: Each `Bifurcation` on the branches, in order of value.
        cycles: A pair `(value, LimitCycle)` for each value at which a stable cycle was found.
        started: The number of starts that the searches for fixed points tried.
        converged: How many of them reached a fixed point.
    """

    name: str
    branches: list[Branch]
    bifurcations: list[Bifurcation]
    cycles: list[tuple[float, LimitCycle]]
    started: int
    converged: int
    _sizes: dict[str, int]
    _unit: tuple[str, int]
    _synaptic: Mapping[str, Structure]

    def plot(self, ax: Axes | None = None, unit: Any = None) -> Axes:
        """Draw one unit's activation against the varied parameter or input.

        Args:
            ax: The Matplotlib axes to draw on. By default, a new figure is made.
            unit: The unit to show, such as `("h", 0)`. The default is the unit that changes most, within the first
                state variable that changes.

        Returns:
            The axes that were drawn on.

        Raises:
            DataError: If the model has no such unit.
        """
        group, index = self._unit if unit is None else chosen_unit(unit, self._sizes, "unit", self._synaptic)
        ax, labelled = palette.axes(ax), set()

        def height(a: dict[str, np.ndarray]) -> np.ndarray:
            return (self._synaptic[group].listed(a[group]) if group in self._synaptic else a[group])[..., index]

        def draw(x: Any, y: Any, style: str, colour: str, label: str, **more: Any) -> None:
            ax.plot(x, y, style, color=colour, label=None if label in labelled else label, **more)
            labelled.add(label)

        for branch in self.branches:
            edges = [0, *(np.flatnonzero(np.diff(branch.stable)) + 1), len(branch.stable)]
            for first, end in itertools.pairwise(edges):
                look = (
                    ("-", palette.BLUE, "stable") if branch.stable[first] else ("--", palette.VERMILION, "not stable")
                )
                draw(branch.values[first : end + 1], height(branch.a)[first : end + 1], *look)
        for value, cycle in self.cycles:
            heights = height(cycle.a)
            heights = heights if isinstance(cycle.period, int) else np.array([heights.min(), heights.max()])
            draw(np.full(len(heights), value), heights, ".", palette.GREEN, "stable cycle")
        kinds = sorted({point.kind for point in self.bifurcations})
        for point in self.bifurcations:
            marker = palette.marker(kinds.index(point.kind))
            draw(point.value, height(point.a), marker, palette.BLACK, point.kind, mfc="white", zorder=3)
        ax.set_xlabel(palette.plain(self.name))
        ax.set_ylabel(palette.plain(unit_name(group, index, self._sizes[group], self._synaptic)))
        palette.legend(ax, clear_of_marks=True)
        return ax

    def __repr__(self) -> str:
        found = ", ".join(f"{point.kind} at {point.value:.6g}" for point in self.bifurcations) or "no bifurcation"
        return f"<BifurcationDiagram over {self.name}: {len(self.branches)} branch(es); {found}>"


def bifurcation(
    model: Model,
    params: Mapping[str, Any],
    over: Any,
    between: Any,
    *,
    data: Mapping[str, Any] | None = None,
    clamp: Mapping[str, Any] | None = None,
    searches: int = 7,
    cycles: int = 0,
    seed: int = 0,
    discrete: bool | None = None,
) -> BifurcationDiagram:
    """Follow the fixed points as one parameter or input varies, and locate their bifurcations.

    Args:
        model: A compiled model, such as `fit.model`.
        params: Its parameters, such as `fit.params`. Choose one row of a `by=` parameter with `model.select`.
        over: The name of what varies, with indices if it has several entries: `"gain"`, `("w", 0, 1)` or `("x", 0)`.
        between: Its range, `(low, high)`.
        data: The constant value of each input that the dynamics read, by name: one number, or one for each unit.
        clamp: Values at which units are held, by state variable. NaN leaves a unit free.
        searches: At how many values to search for fixed points. Branches are followed from there by pseudo-arclength
            continuation, so a closed branch that lies between two of these values is missed.
        cycles: At how many evenly spaced values to search for a stable cycle.
        seed: The seed of the random starts.
        discrete: Whether to analyse the map a ← a + d instead of the differential equation. The default is what the
            network declares.

    Returns:
        A `BifurcationDiagram`.

    Raises:
        DataError: If an argument does not match the model, an input has no value or no unit is free. Also if the
            network has events, impulses or delays, or its dynamics read `dm.t`. Also if the fixed points are not
            isolated, as when a quantity is conserved.
    """
    low, high = interval(between, "between")
    searches, cycles = values.whole(searches, "searches", 2, 1000), values.whole(cycles, "cycles", 0, 10_000)
    name, unscaled_at = _control(require_model(model), params, over, data, clamp, discrete)
    # One scale serves the whole diagram. The median ignores a value at which the dynamics are degenerate.
    probed = [unscaled_at(low + share * (high - low)).require_free() for share in (0.13, 0.56, 0.94)]
    scale = np.median([nondimensional(field).scale for field in probed], axis=0)

    def field_at(value: float) -> Field:
        return unscaled_at(value).rescaled(scale)

    field, rng = field_at(low), generator(seed)
    # Round values tend to be the singular ones, from which no branch can be followed.
    shares = (np.arange(1, searches - 1) + 0.0618) / (searches - 1)
    with np.errstate(all="ignore"):
        count = 64 if field.size <= 16 else 32
        found = {
            float(value): search(field_at(value), rng, count) for value in (low, *(low + shares * (high - low)), high)
        }
        hits = sum(root.hits for roots, *_ in found.values() for root in roots)
        seeds = {value: [root for root in roots if root.regular] for value, (roots, *_) in found.items()}
        if hits and not any(seeds.values()):
            raise DataError(
                "The fixed points are not isolated, as where a quantity is conserved, so they form no branches. "
                "Clamp a unit, or write one variable in terms of the others."
            )
        traced: list[list[Node]] = []
        points: list[Bifurcation] = []
        if hits:
            traced, points = _diagram(Continuation(field_at, seeds), field_at)
        orbits = _cycles(field_at, np.linspace(low, high, cycles).tolist(), traced, rng)
    branches = [_branch(field_at, nodes) for nodes in traced]
    places = np.array([node.place[:-1] for nodes in traced for node in nodes] or [field.declared_start()])
    units = [(group, index) for group, size in field.variables.items() for index in range(size)]
    widest = units[np.flatnonzero(field.free)[_widest(field, np.ptp(places, axis=0))]]
    sizes = {group: a.shape[1] for group, a in field.activations(places[:1]).items()} | field.variables
    started = sum(started for _, started, _ in found.values())
    return BifurcationDiagram(name, branches, points, orbits, started, hits, sizes, widest, field.synaptic)


def _widest(field: Field, ranges: np.ndarray) -> int:
    """The unit that moves most within the first variable that moves. Variables may differ in their unit of measure."""
    ranges = ranges.round(9)
    own = field.owners == field.owners[(ranges >= 0.05 * ranges.max()).argmax()]
    return int((own * ranges * field.scale).argmax()) if ranges.any() else 0


def _control(model: Model, params: Any, over: Any, data: Any, clamp: Any, discrete: Any) -> tuple[str, FieldAt]:
    """The name of the control, which is what varies, and a function that gives the field at any value of it."""
    network = model._description
    shapes: dict[str, tuple[int, ...]] = {name: (group.size,) for name, group in network.data.items()}
    shapes |= {name: parameter.shape for name, parameter in network.parameters.items()}
    name, *indices = over if isinstance(over, tuple | list) and over else (over,)
    shape = shapes[values.one_of(name, shapes, "over")]
    label = f"{name}[{', '.join(map(str, indices))}]" if indices else name
    if not indices and np.prod(shape) == 1:
        indices = [0] * len(shape)
    if len(indices) != len(shape):
        raise DataError(f"{name!r} has shape {shape}. Say which entry varies, as in over={(name, *[0] * len(shape))}.")
    entry = tuple(values.whole(i, f"An index of {name!r}", 0, n - 1) for i, n in zip(indices, shape, strict=True))
    parameter = network.parameters.get(name)
    if parameter and parameter.mask is not None and not parameter.mask[entry]:
        raise DataError(f"{label} is masked, so it has no effect. Choose a connection that exists.")
    if not parameter and shape == (1,) and isinstance(data, Mapping | None):
        data = {name: 0, **(data or {})}
    base = Field(model, params, data, clamp, discrete)
    packing = base.model._packing
    whole = packing.unpack(packing.pack(base.params))
    if not parameter and name not in base.data:
        raise DataError(f"data lacks {name!r}. Give the values of its other units: data={{{name!r}: values}}.")

    @functools.lru_cache(maxsize=8)
    def field_at(value: float) -> Field:
        array = np.array(whole[name] if parameter else base.data[name][0])
        array[(0,) * (array.ndim - len(entry)) + entry] = value  # in its one row, if it has by=
        if not parameter:
            return Field(model, params, base.data | {name: array}, clamp, discrete)
        if parameter.symmetric:
            array[entry[::-1] if parameter.mirror is None else parameter.mirror[entry]] = value
        return base.with_params(whole | {name: array})

    return label, field_at


def _diagram(continuation: Continuation, field_at: FieldAt) -> tuple[list[list[Node]], list[Bifurcation]]:
    """The branches, each with nodes put in at its bifurcations, and those bifurcations."""
    branches, unit = [], continuation.unit
    points: list[tuple[np.ndarray, Bifurcation]] = []
    for nodes in continuation.branches():
        branches.append(nodes[:1])
        for before, after in itertools.pairwise(nodes):
            for pair in continuation.changes(before, after):
                point, place = _classified(field_at(pair[0].place[-1]), pair, (before, after), unit[:-1]), pair[0].place
                if not any(np.abs((place - other) / unit).max() < 2e-5 for other, _ in points):
                    points.append((place, point))
                branches[-1] += pair
            branches[-1].append(after)
    return branches, sorted((point for _, point in points), key=lambda point: point.value)


def _classified(field: Field, pair: tuple[Node, Node], step: tuple[Node, Node], unit: np.ndarray) -> Bifurcation:
    """The bifurcation between a `pair` of very close nodes, within one `step` of the continuation."""
    before, after = pair
    point, crossing = before.place[:-1], np.abs(before.growth).argmin()
    rate = complex(before.rates[crossing].real, abs(before.rates[crossing].imag))
    near = np.abs(field.slope(point + 0.1 * np.diag(unit)[:4]))
    size = max(*(np.abs(node.slope).max() for node in step), near.max(where=np.isfinite(near), initial=0))
    if np.abs(after.slope - before.slope).max() > 1e-3 * size:
        kind = "border collision"
    elif rate.imag > 1e-6 * np.abs(before.rates).max():
        kind = "neimark-sacker" if field.discrete else "hopf"
    elif field.discrete and rate.real < -1:
        kind = "period-doubling"
    elif abs(after.unstable - before.unstable) > 1:
        kind = "branch point"
    elif step[0].tangent[-1] * step[1].tangent[-1] < 0:
        kind = "fold"
    else:
        # Along the null direction the field is quadratic if transcritical, cubic at a pitchfork, or else flat.
        left, _, right = np.linalg.svd(before.slope * unit / unit[:, None])
        back, here, ahead = field.flow(point + np.outer([-1e-4, 0, 1e-4], right[-1] * unit)) / unit @ left[:, -1]
        quadratic = abs(ahead + back - 2 * here) > abs(ahead - back) + 1e-14 * size
        far = np.outer([-0.1, 0, 0.1], right[-1] * unit)
        flat = np.ptp((field.flow(point + far) - far @ before.slope.T) / unit, axis=0).max() < 1e-10 * size
        kind = "branch point" if flat else "transcritical" if quadratic else "pitchfork"
    activations = ByGroup({name: a[0] for name, a in field.activations(point[None]).items()})
    return Bifurcation(kind, float(before.place[-1]), activations, rate + field.discrete)


def _branch(field_at: FieldAt, nodes: list[Node]) -> Branch:
    rows = [field_at(node.place[-1]).activations(node.place[None, :-1]) for node in nodes]
    return Branch(
        np.array([node.place[-1] for node in nodes]),
        ByGroup({name: np.concatenate([row[name] for row in rows]) for name in rows[0]}),
        np.array([(node.growth < -1e-11 * np.abs(node.rates)).all() for node in nodes]),
    )


def _cycles(
    field_at: FieldAt, samples: list[float], branches: list[list[Node]], rng: np.random.Generator
) -> list[tuple[float, LimitCycle]]:
    """A stable cycle at each value that has one. Each cycle also seeds its neighbours, which reveals hysteresis."""
    found = {value: _cycle(field_at(value), _cycle_starts(field_at(value), value, branches, rng)) for value in samples}
    for known, value in [*itertools.pairwise(samples), *itertools.pairwise(samples[::-1])]:
        if (neighbour := found[known]) and not found[value]:
            found[value] = _cycle(field := field_at(value), [field.points_of(neighbour.states[0])])
    return [(value, cycle) for value, cycle in found.items() if cycle]


def _cycle_starts(field: Field, value: float, branches: list[list[Node]], rng: np.random.Generator) -> list[np.ndarray]:
    """Starts beside each fixed point with an oscillatory instability, and beside the declared start."""
    nearest = [min(nodes, key=lambda node: abs(node.place[-1] - value)) for nodes in branches]
    swinging = [n for n in nearest if ((n.growth > 0) & ((n.rates.imag != 0) | (n.rates.real < 0))).any()]
    points = [*(node.place[:-1] for node in swinging), field.declared_start()]
    return [point + 0.01 * max(np.abs(point).max(), 1) * rng.uniform(size=field.size) for point in points]


def _cycle(field: Field, starts: list[np.ndarray]) -> LimitCycle | None:
    for start in starts:
        with contextlib.suppress(DivergenceError):
            if isinstance(end := limit_set(field, start, 10_000), LimitCycle) and end.stable:
                return end
    return None
