"""One trajectory at a time, to high accuracy, and how its end responds to a change of its start."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ...dsl.exceptions import DivergenceError, UnsettledError
from .field import Field
from .flow import EPS, Trajectories, failure, iterate

# The solver's tolerances: while it looks for an attractor, for one turn of a cycle, and for that turn's multipliers.
_SEARCH, _TURN, _RESPONSE = 1e-7, 1e-11, 1e-9
_SAMPLES, _MOST_SAMPLES = 128, 20_000


@dataclass(frozen=True, eq=False)
class Path:
    times: np.ndarray
    points: np.ndarray
    at: Callable[[np.ndarray], np.ndarray]  # the points at any times within the path

    @property
    def extent(self) -> np.ndarray:
        return extent(self.points)


def extent(points: np.ndarray) -> np.ndarray:
    """A unit of length for each entry: its range, but not so little that rounding would count as motion."""
    spread = np.ptp(points, axis=0)
    return np.maximum(spread, 1e-6 * spread.max()) + 1e7 * EPS * np.abs(points[-1]) + 1e-280


class Orbit:
    """Follows one start within a budget of steps."""

    def __init__(self, field: Field, start: np.ndarray, budget: int) -> None:
        self.field, self._budget, self._spent = field, budget, 0.0
        self._trajectory = Trajectories(field, start[None], _SEARCH)

    def onward(self, steps: int) -> Path:
        """The next stretch of the trajectory, of about this many steps."""
        trajectory = self._trajectory
        if not np.isfinite(self.field.flow(trajectory.points)).all():
            raise DivergenceError("The dynamics are not finite at the start. Give another start=.")
        self._require_budget()
        flow = trajectory.flow
        (times,), (points,) = trajectory.advance(steps, steps)
        trajectory.require_bounded()
        self._spent += min(trajectory.taken[0], steps)
        return self._path(times if flow else times.astype(int), points, _SEARCH)

    def follow(self, start: np.ndarray, duration: float, unit: np.ndarray) -> Path:
        """The path from any start for a given time. `unit` is about how far it moves."""
        self._require_budget()
        if not (flow := self._trajectory.flow):
            self._spent += (steps := int(duration))
            return self._path(np.arange(steps + 1), iterate(self.field, start[None], steps, steps)[0], 0)
        # Far from the origin, the solver could not locate a switch to a tolerance that is finer than the rounding.
        tolerance = float(np.clip(1000 * EPS * np.abs(start).max() / unit.max(), _TURN, _RESPONSE))
        times = np.linspace(0, duration, _SAMPLES)
        (points,), (taken,), (cause,) = flow.solve(start[None], times[None], tolerance)
        self._spent += taken * (_TURN / _SEARCH) ** 0.25  # about what it would take at the search's tolerance
        if cause:
            raise failure(self.field, cause, points[np.isfinite(points).all(axis=1)][-1])
        return self._path(times, points, tolerance)

    def monodromy(self, path: Path) -> np.ndarray:
        """∂(end)/∂(start) along the path."""
        size = self.field.size
        product = identity = np.eye(size)
        if flow := self._trajectory.flow:
            return flow.pull_back(
                np.tile(path.points[0], (size, 1)), np.tile(path.times, (size, 1)), identity, _RESPONSE
            )
        for points in np.array_split(path.points[:-1], 1 + len(path.points) * size**2 // 2**20):
            for slope in self.field.slope(points):
                product = (identity + slope) @ product
        return product

    def _require_budget(self) -> None:
        if self._spent >= self._budget:
            raise UnsettledError(
                f"The network neither settled nor repeated itself in {self._budget:,} steps. It may be chaotic or "
                "quasi-periodic, which dm.analysis.lyapunov can tell, or it may drift. If it is only slow, "
                "raise steps=."
            )

    def _path(self, times: np.ndarray, points: np.ndarray, tolerance: float) -> Path:
        """A path through these samples, with more of them wherever it moves far between two."""
        if not (flow := self._trajectory.flow):
            return Path(times, points, points.__getitem__)

        def at(wanted: np.ndarray) -> np.ndarray:
            before = np.searchsorted(times, wanted, "right") - 1
            return flow.solve(points[before], np.outer(wanted - times[before], [0, 1]), tolerance).points[:, 1]

        for _ in range(6):
            wide = np.flatnonzero((np.abs(np.diff(points, axis=0)) > 0.25 * extent(points)).any(axis=1))
            if not len(wide) or len(times) + 7 * len(wide) > _MOST_SAMPLES:
                break
            offsets = np.outer(np.diff(times)[wide], np.arange(8) / 8)
            between = flow.solve(points[wide], offsets, tolerance).points[:, 1:].reshape(-1, self.field.size)
            places = np.repeat(wide + 1, 7)
            times = np.insert(times, places, (times[wide, None] + offsets[:, 1:]).ravel())
            points = np.insert(points, places, between, axis=0)
        return Path(times, points, at)
