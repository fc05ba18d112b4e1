"""Slow points: local minima of the speed, near the states that a run visits (Sussillo and Barak)."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ...dsl import values
from ...dsl.exceptions import DataError
from ...runtime import newton
from ...runtime.execution.runs import Run
from ...runtime.model import Model
from ..plots import palette
from ..plots.trajectories import MOST_TRIALS, plot_trajectories
from ..representations.geometry import scaled_components
from ..representations.states import joined, variable_scales
from . import roots
from .equilibria import MOST_STARTS, FixedPoint, described
from .field import Field, generator
from .flow import EPS
from .roots import Root
from .scales import nondimensional

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SLOW = 0.1  # the default limit on the speed, as a share of that which is typical at the starts
_OTHER_UNITS = 1e3  # variables whose sizes differ by more are taken to have different units
_DISTINCT = 1e-3  # the least distance between two points, as a share of the size of the region searched
_ITERATIONS = 150


@dataclass(frozen=True, eq=False, repr=False)
class SlowPoint(FixedPoint):
    """A local minimum of the speed. It also has the attributes of a `FixedPoint`.

    Attributes:
        speed: The norm |D| of the velocity. Where it is above 0, one eigenvalue is neutral, so `kind` is never
            "stable".
    """

    speed: float

    def __repr__(self) -> str:
        return f"{super().__repr__().replace('FixedPoint', 'SlowPoint')[:-1]}, speed {self.speed:.3g}>"


class SlowPoints(list[SlowPoint]):
    """A list of the slow points that a search found, slowest first.

    Attributes:
        started: The number of starts that the search tried.
        converged: How many of them reached a slow point.
    """

    def __init__(
        self, points: Iterable[SlowPoint], started: int, converged: int, paths: np.ndarray, sizes: list[int]
    ) -> None:
        super().__init__(points)
        self.started, self.converged, self._paths, self._sizes = started, converged, paths, sizes

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the run and the slow points on the run's first two principal components.

        Args:
            ax: The Matplotlib axes to draw on. By default, a new figure is made.

        Returns:
            The axes that were drawn on.
        """
        projection = scaled_components(self._paths, variable_scales(self._paths, self._sizes))
        shown = self._paths[palette.spaced(len(self._paths), MOST_TRIALS)]
        return plot_trajectories(projection, shown, ax, slow=self)

    def __str__(self) -> str:
        heading = f"{len(self)} slow point(s); {self.converged} of {self.started} starts reached one"
        return "\n".join([heading, *(f"  {point}" for point in self)])


def slow_points(
    model: Model,
    params: Mapping[str, Any],
    starts: Run | Mapping[str, Any],
    *,
    tolerance: float | None = None,
    data: Mapping[str, Any] | None = None,
    clamp: Mapping[str, Any] | None = None,
    count: int = 128,
    seed: int = 0,
    discrete: bool | None = None,
) -> SlowPoints:
    """Find the local minima of ½|D|² near the states that a run visits, under constant inputs and without noise.

    Args:
        model: A compiled model, such as `fit.model`.
        params: Its parameters, such as `fit.params`. Choose one row of a `by=` parameter with `model.select`.
        starts: A `Run` of this model, or a dict of activations `(starts, units)`.
        tolerance: The upper limit on ½|D|², in the model's own units. By default, a point's speed must be below a tenth
            of the typical speed around the starts.
        data: The constant value of each input that the dynamics read, by name: one number, or one for each unit.
        clamp: Values at which units are held, by state variable. NaN leaves a unit free.
        count: How many of the states to start from. They are spread over the whole region that the run visits.
        seed: The seed for choosing those states.
        discrete: Whether to analyse the map a ← a + d instead of the differential equation. The default is what the
            network declares.

    Returns:
        A `SlowPoints`, which is a list of `SlowPoint` with the slowest first. True fixed points are among them.

    Raises:
        DataError: If an argument does not match the model, an input has no value or no unit is free. Also if the
            network has events, impulses or delays, or its dynamics read `dm.t`.
    """
    field, rng = Field(model, params, data, clamp, discrete).require_free(), generator(seed)
    count = values.whole(count, "count", 1, MOST_STARTS)
    tolerance = None if tolerance is None else values.number(tolerance, "tolerance", above=0)
    paths = _paths(field, starts)
    visited = field.points_of(paths[np.isfinite(paths).all(axis=-1)])
    if not len(visited):
        raise DataError("The run has no finite state to start from. Pass one that did not diverge at once.")
    with np.errstate(all="ignore"):
        field = field.rescaled(_metric(field, visited))
        points = _spread_out(visited / field.scale, count, rng)
        slopes = (np.linalg.norm(field.slope(part), axis=(1, 2)) for part in _batches(points))
        rate = _typical(np.concatenate(list(slopes))) / np.sqrt(field.size)
        radius = float(np.linalg.norm(points.std(axis=0)))
        ends = np.concatenate([_minima(field, part, max(radius, 1)) for part in _batches(points)])
        velocities = field.flow(ends)
        speeds = np.linalg.norm(velocities * field.scale, axis=1)
        if tolerance is None:
            # A run that stays on a slow manifold is never fast, so its slopes give a second typical speed.
            typical = max(_typical(np.linalg.norm(field.flow(points), axis=1)), rate * radius)
            slow = np.linalg.norm(velocities, axis=1) <= _SLOW * typical
        else:
            slow = speeds**2 / 2 < tolerance
        order = np.flatnonzero(slow)[np.argsort(speeds[slow], kind="stable")]
        kept = order[_distinct(ends[order], _DISTINCT * max(radius, 0.01))]
        found = described(field, [_as_root(field, point) for point in ends[kept]])
    listed = [SlowPoint(**vars(point), speed=float(speed)) for point, speed in zip(found, speeds[kept], strict=True)]
    return SlowPoints(listed, len(points), len(order), paths, list(field.variables.values()))


def _paths(field: Field, starts: Any) -> np.ndarray:
    """The states in `starts`, `(trials, samples, n)`."""
    if isinstance(starts, Mapping):
        return field.states(field.points(starts, "starts", several=True))[:, None]
    if not isinstance(starts, Run):
        raise DataError(
            f"starts is {values.shown(starts)}. Pass what model.simulate returns, or a dict of activations."
        )
    for name, size in field.variables.items():
        if name not in starts.a or starts.a[name].shape[2:] != field.model._description.shape(name):
            raise DataError(f"The run has no group {name!r} of {size} unit(s). Pass a run of this model.")
    paths = joined(field.model, starts.a).astype(np.float64, copy=False)
    # The states on the way to infinity would set every scale, so they are left out.
    points = field.points_of(paths)
    distances = np.abs(points - points[:, :1])
    usual = distances[(starts.ended != "diverged")[:, None] & np.isfinite(distances).all(axis=-1)]
    reach = nondimensional(field, np.nan_to_num(points[:, 0])).scale
    if len(usual):
        reach = np.maximum(reach, np.quantile(usual, 0.9, axis=0))
    paths[(distances > 10 * _by_variable(field, reach)).any(axis=-1)] = np.nan
    return paths


def _by_variable(field: Field, sizes: np.ndarray) -> np.ndarray:
    """For each unit, the largest of these sizes in its variable."""
    owners = field.owners
    return np.array([sizes[owners == owner].max() for owner in owners])


def _metric(field: Field, visited: np.ndarray) -> np.ndarray:
    """The scale of each unit. Variables that seem to have the same unit of measure share one, which preserves |D|."""
    own = _by_variable(field, np.maximum(nondimensional(field, visited).scale, np.ptp(visited, axis=0)))
    scale = np.zeros(field.size)
    while not scale.all():
        largest = own[scale == 0].max()
        scale[(scale == 0) & (own >= largest / _OTHER_UNITS)] = 2 ** np.round(np.log2(largest))
    return scale


def _spread_out(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Farthest-point sampling, since a run spends most of its samples in few places."""
    points = points[rng.permutation(len(points))[: 32 * count]]
    distances = np.full(len(points), np.inf)
    chosen: list[np.ndarray] = []
    while len(chosen) < count and distances.any():
        chosen.append(points[distances.argmax()])
        distances = np.minimum(distances, np.square(points - chosen[-1]).sum(axis=1))
    return np.array(chosen)


def _batches(points: np.ndarray) -> list[np.ndarray]:
    batch = max(roots.MOST_ENTRIES // points.shape[1] ** 2, 8)
    return [points[first : first + batch] for first in range(0, len(points), batch)]


def _typical(sizes: np.ndarray) -> float:
    finite = sizes[np.isfinite(sizes)]
    return float(np.quantile(finite, 0.75)) if len(finite) else 0.0


def _minima(field: Field, starts: np.ndarray, length: float) -> np.ndarray:
    """The local minima of |D|² that these starts lead to. `length` is the size of the region."""

    def slope(points: np.ndarray) -> np.ndarray:
        return np.nan_to_num(field.slope(points), posinf=0, neginf=0)

    # In one dimension the slope is 0 at a minimum, so the speed is added to keep this rate above 0.
    squares = np.square(slope(starts)).sum(axis=(1, 2)) / field.size + np.square(field.flow(starts) / length).sum(
        axis=1
    )
    weights = 1 / np.sqrt(squares)[:, None]
    points, misfits = newton.descend(
        lambda points, _: field.flow(points),
        lambda points, which: (slope(points) * weights[which, None], weights[which], np.ones_like(points)),
        starts,
        _ITERATIONS,
        damping=0.1,
        minima_within=length,
    )
    points = roots.snapped(field, points[np.isfinite(misfits)])
    return points[_at_minimum(field, points, _DISTINCT * length)]


def _at_minimum(field: Field, points: np.ndarray, distance: float) -> np.ndarray:
    """Which points are no faster than their neighbours, along the gradient and where the slope is least.

    That leaves out a start that is balanced on a maximum, and a descent down a tail that never ends.
    """
    velocities, slopes = field.flow(points), np.nan_to_num(field.slope(points), posinf=0, neginf=0)
    directions = ((velocities[:, None] @ slopes)[:, 0], np.linalg.eigh(slopes.mT @ slopes)[1][:, :, 0])
    rounding = 64 * EPS * np.linalg.norm(np.abs(slopes) @ (np.abs(points[:, :, None]) + distance), axis=(1, 2))
    least, lowest = np.linalg.norm(velocities, axis=1) * (1 - 1e-9) - rounding, np.ones(len(points), bool)
    for direction in directions:
        offsets = distance * direction / np.linalg.norm(direction, axis=1, keepdims=True)
        for sign in (1, -1):
            lowest &= ~(np.linalg.norm(field.flow(points + sign * offsets), axis=1) < least)
    return lowest


def _distinct(points: np.ndarray, distance: float) -> np.ndarray:
    """The indices of the points that are this far from all those kept before them."""
    kept: list[int] = []
    for index, point in enumerate(points):
        if (np.linalg.norm(points[kept] - point, axis=1) > distance).all():
            kept.append(index)
    return np.array(kept, int)


def _as_root(field: Field, point: np.ndarray) -> Root:
    """The point as a root. Where the speed has a minimum above 0, the Jacobian is singular."""
    return roots.examine(field, point, 1.0) or Root(point, field.slope(point[None])[0], False, np.zeros_like(point))
