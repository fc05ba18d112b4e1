"""Limit cycles: whether a trajectory comes to rest or repeats, and the cycle's period and stability."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...dsl import values
from ...dsl.exceptions import DivergenceError
from ...runtime.model import Model
from . import roots
from .field import Field, generator, perturbed
from .orbits import Orbit, Path, extent
from .roots import Root
from .scales import nondimensional

STEPS = 40_000
_SAMPLES = 400
_LONGEST_STRETCH = 50_000  # steps of a trajectory that are held in memory at once
# A turn is worth refining, or counts as closed, if its ends are within these shares of the orbit's size.
_NEAR, _CLOSED = 0.03, 2e-8
_NEUTRAL = 1e-5  # a multiplier whose modulus is this near to 1 does not decide stability


@dataclass(frozen=True, eq=False, repr=False)
class LimitCycle:
    """A periodic orbit.

    Attributes:
        period: The time of one turn. For a map, it is a whole number of steps.
        t: The sample times over one period, `(samples,)`.
        a: Each group's activations at those times, `(samples, units)`.
        states: All state variables at those times, `(samples, n)`.
        multipliers: The Floquet multipliers, largest first. In continuous time one of them is 1, and belongs to a shift
            along the orbit.
        kind: "stable", "unstable", or "marginal" for one of a family of closed orbits.
    """

    period: float
    t: np.ndarray
    a: dict[str, np.ndarray]
    states: np.ndarray
    multipliers: np.ndarray
    kind: str

    @property
    def stable(self) -> bool:
        """Whether `kind` is "stable"."""
        return self.kind == "stable"

    def __repr__(self) -> str:
        return f"<LimitCycle: {self.kind}, period {self.period:.6g}>"


def limit_cycle(
    model: Model,
    params: Mapping[str, Any],
    *,
    start: Mapping[str, Any] | None = None,
    data: Mapping[str, Any] | None = None,
    clamp: Mapping[str, Any] | None = None,
    discrete: bool | None = None,
    steps: int = STEPS,
) -> LimitCycle | None:
    """Find the cycle that the network reaches from a start, under constant inputs and without noise.

    It follows one trajectory, and then refines the orbit by Newton's method. The period is that of the differential
    equation, even if the model was compiled with fixed steps.

    Args:
        model: A compiled model, such as `fit.model`.
        params: Its parameters, such as `fit.params`. Choose one row of a `by=` parameter with `model.select`.
        start: Activations by state variable. Those left out start as declared. If `start` is not given and the declared
            start would rest on an unstable point, as 0 often is, it is moved slightly.
        data: The constant value of each input that the dynamics read, by name: one number, or one for each unit.
        clamp: Values at which units are held, by state variable. NaN leaves a unit free.
        discrete: Whether to analyse the map a ← a + d instead of the differential equation. The default is what the
            network declares.
        steps: About how many steps of the solver, or of the map, to try.

    Returns:
        A `LimitCycle`, or None if the trajectory comes to rest.

    Raises:
        UnsettledError: If the trajectory has neither settled nor repeated itself after `steps`, as in chaos.
        DivergenceError: If it grows without bound, leaves the domain of the dynamics, or sticks to a threshold.
        DataError: If an argument does not match the model, an input has no value or no unit is free. Also if the
            network has events, impulses or delays, or its dynamics read `dm.t`.
    """
    field = Field(model, params, data, clamp, discrete).require_free()
    steps = values.whole(steps, "steps", 1, 10**8)
    field = nondimensional(field, field.points(start))
    with np.errstate(all="ignore"):
        end = limit_set(field, field.points(start)[0], steps)
        if start is None and isinstance(end, Root) and _repels(field, end):
            end = limit_set(field, perturbed(end.point, 1e-3 * generator(0).uniform(0.5, 1, field.size)), steps)
    return end if isinstance(end, LimitCycle) else None


def limit_set(field: Field, start: np.ndarray, budget: int = STEPS) -> LimitCycle | Root:
    """The cycle or the root that the trajectory from `start` reaches within `budget` steps."""
    if not field.flow(start[None]).any():
        return _resting(field, start)
    orbit, steps, travelled = Orbit(field, start, budget), 250, np.zeros_like(start)
    while True:
        path = orbit.onward(steps)
        travelled = np.maximum(travelled, path.extent)
        point, recent = path.points[-1], path.points[len(path.points) // 2 :]
        for root in roots.find(field, point[None]):
            if _captured(field, root, recent, travelled):
                return root
        if not field.flow(recent).any():
            return _resting(field, point)
        unit = np.maximum(extent(recent), 1e-7 * travelled)
        for period in _returns(field, path):
            if end := _refined(orbit, point, period, unit):
                return _through_start(orbit, start, end, unit)
        steps = min(2 * steps, max(budget // 8, 250), _LONGEST_STRETCH)


def _through_start(orbit: Orbit, start: np.ndarray, end: LimitCycle | Root, unit: np.ndarray) -> LimitCycle | Root:
    """Prefer the closed orbit through the start, since in a family of them the solver drifts from one to the next."""
    if isinstance(end, LimitCycle) and end.kind == "marginal":
        with contextlib.suppress(DivergenceError):
            own = _refined(orbit, start, end.period, unit)
            if isinstance(own, LimitCycle) and own.kind == end.kind and abs(own.period / end.period - 1) < 1e-3:
                return own
    return end


def _repels(field: Field, root: Root) -> bool:
    return root.kinked or root.spectrum(field.discrete)[1] in ("saddle", "unstable")


def _resting(field: Field, point: np.ndarray) -> Root:
    found = roots.find(field, point[None])
    return found[0] if found else Root(point, np.nan_to_num(field.slope(point[None])[0]), False, extent(point[None]))


def _captured(field: Field, root: Root, recent: np.ndarray, travelled: np.ndarray) -> bool:
    """Whether the recent points have reached the root, or are sure to."""
    kind = root.spectrum(field.discrete)[1]
    sizes = np.abs(recent)
    if kind in ("saddle", "unstable") and ((sizes[-1] > 2 * sizes[0]) & (np.diff(sizes, axis=0) > 0).all(axis=0)).any():
        return False  # a unit is on its way out again, however small it still is
    reach = 1e-6 if kind == "marginal" else 1e-10
    if (np.abs(recent - root.point) <= reach * travelled + root.regular * root.uncertainty).all():
        return True
    return kind == "stable" and bool(attracted(field, root, recent[:: -max(len(recent) // 32, 1)]).all())


def attracted(field: Field, root: Root, points: np.ndarray) -> np.ndarray:
    """Which points are so near a stable root that its linearisation dominates all the way to it.

    The test uses the quadratic Lyapunov function of the linearisation, so weak damping makes the region smaller.
    """
    from scipy.linalg import matrix_balance, solve_continuous_lyapunov, solve_discrete_lyapunov

    slope, (units, _) = matrix_balance(root.slope, permute=False, separate=True)
    identity = np.eye(field.size)
    if field.discrete:
        metric = solve_discrete_lyapunov((identity + slope).T, identity)
    else:
        rate = np.abs(slope).max()
        metric = solve_continuous_lyapunov(slope.T / rate, -identity) / rate
    inside = np.ones(len(points), bool)
    for share in (1, 0.6, 0.3):
        offsets = share * (points[inside] - root.point)
        rest = (field.flow(root.point + offsets) - offsets @ root.slope.T) / units
        inside[inside] = np.linalg.norm(rest @ metric, axis=1) <= 0.2 * np.linalg.norm(offsets / units, axis=1)
    return inside | (np.abs(points - root.point) <= root.uncertainty).all(axis=1)


def _crossings(field: Field, path: Path, point: np.ndarray, unit: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The times at which the path crosses the Poincaré section through `point`, and its distances from `point`."""
    if field.discrete:
        return path.times, np.abs((path.points - point) / unit).max(axis=1)
    normal = field.flow(point[None])[0] / unit**2
    normal /= np.abs(normal).max()
    heights = (path.points - point) @ normal
    before = np.flatnonzero((heights[:-1] < 0) & (heights[1:] > 0))
    if not len(before):
        return np.empty(0), np.empty(0)
    # Newton's method finds all the crossings together, and bisects where it would leave the bracket.
    low, high = path.times[before], path.times[before + 1]
    enough = 1e-7 * (high - low)
    times = low + (high - low) * heights[before] / (heights[before] - heights[before + 1])
    for _ in range(30):
        points = path.at(times)
        heights = (points - point) @ normal
        low, high = np.where(heights < 0, times, low), np.where(heights > 0, times, high)
        newton = times - heights / (field.flow(points) @ normal)
        earlier, times = times, np.where((low <= newton) & (newton <= high), newton, (low + high) / 2)
        if (np.abs(times - earlier) <= enough).all():
            break
    return times, np.abs((points - point) / unit).max(axis=1)


def _returns(field: Field, path: Path) -> list[float]:
    """Candidate periods: the shortest after which the path nearly repeats, and longer ones that close far better."""
    times, gaps = _crossings(field, path, path.points[-1], extent(path.points[len(path.points) // 2 :]))
    periods, bar = [], _NEAR
    for time, gap in zip(times[::-1], gaps[::-1], strict=True):
        if time < path.times[-2] + field.discrete / 2 and gap < bar:
            periods.append(path.times[-1] - time)
            bar = gap / 10
    return periods[:3]


def _refined(orbit: Orbit, point: np.ndarray, period: float, unit: np.ndarray) -> LimitCycle | Root | None:
    """Newton's method on the return map. Returns the cycle or the root that it reaches, or None.

    Each step goes in the direction in which the trajectory itself drifts. The method thus skips the many turns of a
    slow spiral, and ends where they would.
    """
    field, first_unit = orbit.field, unit
    for attempt in range(60):
        turn = _turn(orbit, point, period, unit)
        if turn is None:
            return None
        period, unit = turn.times[-1], unit if field.discrete and period == 1 else turn.extent
        gap = (turn.points[-1] - point) / unit
        # The Jacobian of the return map: the monodromy matrix in units of the orbit's size, less the shift along it.
        response = orbit.monodromy(turn) * unit / unit[:, None]
        if not field.discrete:
            before, after = field.flow(turn.points[[0, -1]]) / unit
            response -= np.outer(after, before @ response) / (before @ after)
        if not np.isfinite(response).all():
            return None
        multipliers, modes = np.linalg.eig(response)
        largest = np.abs(multipliers).max()
        if np.abs(gap).max() < _CLOSED:
            if attempt and largest > 1 + _NEUTRAL:
                return None
            return _closed(orbit, turn, unit, multipliers)
        outward = (multipliers.imag == 0) & (multipliers.real > 1) & (multipliers.real < 1.3)
        if (np.abs(multipliers[~outward]) > 1 + _NEUTRAL).any() or np.abs(gap).max() > 5 * _NEAR:
            return None
        pulls = np.where(outward, multipliers - 1, 1 - multipliers)
        pulls[np.abs(pulls) < 1e-7] = 1e-7
        step = gap + (modes @ (np.linalg.lstsq(modes, gap)[0] * (1 / pulls - 1))).real
        point = point + unit * step * min(1, 0.1 / np.abs(step).max())
        if unit.max() < 0.02 * first_unit.max():
            for root in roots.find(field, point[None]):
                inside = (np.abs(root.point - point) < 2 * unit).all()
                if inside and root.spectrum(field.discrete)[1] in ("stable", "marginal"):
                    return root
    return None


def _turn(orbit: Orbit, point: np.ndarray, period: float, unit: np.ndarray) -> Path | None:
    """The path from `point` to its return after about `period`."""
    field = orbit.field
    if not np.isfinite(field.flow(point[None])).all():
        return None
    if field.discrete:
        return orbit.follow(point, period, unit)
    for margin in (1.1, 2):
        path = orbit.follow(point, margin * period, unit)
        times, gaps = _crossings(field, path, point, path.extent)
        if len(times := times[(gaps < 0.3) & (times > period / 2)]):
            end = times[[np.abs(times - period).argmin()]]
            kept = path.times < end
            return Path(np.append(path.times[kept], end), np.vstack([path.points[kept], path.at(end)]), path.at)
    return None


def _closed(orbit: Orbit, turn: Path, unit: np.ndarray, multipliers: np.ndarray) -> LimitCycle | Root | None:
    """The result for a turn that closes. If the path already closed earlier, that shorter period is refined."""
    field, point, period = orbit.field, turn.points[0], turn.times[-1]
    times, gaps = _crossings(field, turn, point, unit)
    if not field.discrete:
        # At a sharp corner of the orbit, a crossing can hide between two samples. So test the period's fractions too.
        fractions = period / np.arange(2, 65)
        times, gaps = np.r_[times, fractions], np.r_[gaps, np.abs((turn.at(fractions) - point) / unit).max(axis=1)]
    if len(sooner := times[(gaps < 1e-6) & (times > 1e-4 * period) & (times < 0.75 * period)]):
        return _refined(orbit, point, sooner.min(), unit)
    if field.discrete and period == 1:
        return _resting(field, point)
    largest = np.abs(multipliers).max()
    kind = "stable" if largest < 1 - _NEUTRAL else "unstable" if largest > 1 + _NEUTRAL else "marginal"
    multipliers = multipliers.astype(complex)
    if not field.discrete:
        multipliers[np.abs(multipliers).argmin()] = 1  # the shift along the orbit, which was projected to 0
    times = turn.times[:-1] if field.discrete else np.linspace(0, period, _SAMPLES)
    points = turn.at(times)
    multipliers = multipliers[np.argsort(-np.abs(multipliers), kind="stable")]
    return LimitCycle(period.item(), times, field.activations(points), field.states(points), multipliers, kind)
