"""Profile likelihoods: the minimum of the loss when one value is held away from its estimate."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ...dsl.callers import warn
from ...dsl.exceptions import DivergenceError
from ...runtime.fitting.problem import Problem
from ...runtime.fitting.search import Method, minimise

_ITERATIONS, _MOST_POINTS, _MOST_FAILURES = 500, 100, 8
_FARTHEST_LOG, _FARTHEST = 20.0, 1e6  # how far to search: in the logarithm, or in multiples of the value's size
_LONGEST_LOG_STRIDE = math.log(10)  # after a longer one, the refit may start on a plateau and stay there
_NEARBY = 3  # in multiples of the value's size
_NOTABLE = 0.1  # a statistic this far below 0 shows that there is a better optimum


@dataclass(frozen=True)
class Profile:
    """The profile likelihood of one value, as returned by `Uncertainty.profile`. Its constructor is private.

    Attributes:
        name: The name of the value, such as "k" or "w[0,1]".
        estimate: Its fitted value.
        values: The values at which it was held, in increasing order.
        statistic: At each of `values`, twice the rise of the negative log-likelihood after the others were refitted.
        threshold: The value of the statistic at the ends of the interval.
        level: The confidence level.
        interval: The pair `(lower, upper)` between which the statistic is below `threshold`.
        logarithmic: Whether the parameter has `scale="log"`.
    """

    name: str
    estimate: float
    values: np.ndarray
    statistic: np.ndarray
    threshold: float
    level: float
    interval: tuple[float, float]
    logarithmic: bool


class Profiler:
    """Computes profiles. `statistic` converts a rise of the loss to the test's statistic.

    `loose` lists the log-scale entries that may have run so far toward 0 or infinity that no refit would move them.
    """

    def __init__(
        self,
        problem: Problem,
        method: Method,
        point: np.ndarray,
        statistic: Callable[[float], float],
        loose: np.ndarray,
    ) -> None:
        self.problem, self._method, self.statistic, self.loose = problem, method, statistic, loose
        self.best, self.least, _ = self.minimum(problem, point)

    def profile(self, entry: int, name: str, error: float, critical: float, level: float, points: int) -> Profile:
        """Profile with about `points` on each side. `error` is in the units of a step, and may be infinite or NaN."""
        walk = _Walk(self, entry, critical)
        # A better fit is most likely nearby, and far values can be slow to solve, so begin on both sides.
        lower, upper = walk.end(-1, error, points, _NEARBY), walk.end(1, error, points)
        ends = walk.end(-1, error, points) if math.isnan(lower) else lower, upper
        offsets = sorted(walk.statistic)
        statistic = np.array([walk.statistic[offset] for offset in offsets])
        if walk.better is not None:
            ends = math.nan, math.nan
            warn(
                f"With {name} at {walk.better:.6g}, the loss can be lower than the fit's, so a better fit exists and "
                "this one has no interval. Fit again from there, or from many starts."
            )
        elif np.isnan(ends).any() or walk.unsettled:
            warn(
                f"Along the profile of {name}, the model could not always be solved, or fitted to convergence. An end "
                "of the interval that was not found is NaN, and one that was found may be too close to the estimate. "
                "Give the parameters bounds=."
            )
        values = np.array([walk.value(offset) for offset in offsets])
        return Profile(name, walk.value(0), values, statistic, critical**2, level, ends, walk.logarithmic)

    def minimum(self, problem: Problem, point: np.ndarray) -> tuple[np.ndarray, float, bool]:
        found = minimise(self._method, problem, point, _ITERATIONS)
        assert found.slopes
        return found.point, found.slopes.loss - problem.excess(found.point), found.converged


class _Walk:
    """Moves one value away from the optimum. Offsets are in the units of a step, and each fit starts from the last."""

    def __init__(self, profiler: Profiler, entry: int, critical: float) -> None:
        self._profiler, self._entry, self._critical = profiler, entry, critical
        problem, best = profiler.problem, profiler.best
        self.logarithmic = bool(problem.logarithmic[entry])
        self._estimate, self._unit = float(best[problem.places[entry]]), float(problem.units(best)[entry])
        self._bounds = float(problem.lower[entry]), float(problem.upper[entry])
        self._reach = [float(problem.step_to(best, bound)[entry]) for bound in (problem.lower, problem.upper)]
        self.statistic, self._points, self.unsettled = {0.0: 0.0}, {0.0: best}, False
        self.better: float | None = None  # a value at which the loss is below the fit's, which ends the walk

    def value(self, offset: float) -> float:
        value = self._estimate * math.exp(offset) if self.logarithmic else self._estimate + offset * self._unit
        return min(max(value, self._bounds[0]), self._bounds[1])

    def end(self, sign: int, error: float, points: int, within: float = math.inf) -> float:
        """Return the value at which the profile crosses the threshold, or else the bound, which may be infinite."""
        from scipy.optimize import brentq

        if self.logarithmic:
            # The estimate may have run far from any value that matters, so the distance counts from `init` too.
            to_init = sign * math.log(self._profiler.problem.sizes[self._entry] / self._estimate)
            size, farthest, longest = 1.0, _FARTHEST_LOG + max(to_init, 0), _LONGEST_LOG_STRIDE
        else:
            size = max(abs(self._estimate / self._unit), 1, error if error < math.inf else 0)
            farthest = longest = _FARTHEST * size
        farthest = min(farthest, abs(self._reach[sign > 0]))
        rise = 1.1 * self._critical / points
        stride = min(rise * error, size / 2) if 0 < error < math.inf else size / 10
        near, root, failures = 0.0, 0.0, 0
        for _ in range(_MOST_POINTS + int(farthest / longest)):
            if self.better is not None or near > within * size:
                break
            if near >= farthest:
                bound = self._bounds[sign > 0]
                return 0.0 if self.logarithmic and bound <= np.finfo(self._points[0].dtype).tiny else bound
            far = min(near + stride, farthest)
            try:
                reached = self._root(sign * far)
                if reached < root - _NOTABLE / 10:
                    self._look_beyond_ridge(sign * far)
                if reached >= self._critical:
                    crossing = brentq(lambda x: self._root(sign * x) - self._critical, near, far, xtol=1e-5 * far)
                    if self._confirmed(sign * crossing) or failures >= _MOST_FAILURES:
                        self.unsettled |= failures >= _MOST_FAILURES
                        return self.value(sign * crossing)
                    near, failures = self._retreat(sign), failures + 1
                    root = self._root(sign * near)
                    continue
            except DivergenceError:
                stride, failures = stride / 4, failures + 1
                if failures > _MOST_FAILURES:
                    break
                continue
            stride = min(stride * min(max(rise / max(reached - root, 1e-9), 0.5), 2), longest)
            near, root = far, reached
        return math.nan

    def _look_beyond_ridge(self, offset: float) -> None:
        """The profile has begun to fall, so fit all the values from here, to see how low this other basin goes."""
        profiler = self._profiler
        with contextlib.suppress(DivergenceError):
            point, loss, _ = profiler.minimum(profiler.problem, self._points[offset])
            if profiler.statistic(loss - profiler.least) < -_NOTABLE:
                self.better = float(point[profiler.problem.places[self._entry]])

    def _confirmed(self, offset: float) -> bool:
        """Whether the profile is at the threshold here, even if the loose values start again from their `init`.

        If it is not, an outer refit has stopped short of its minimum, and the crossing is only the jump up to it.
        """
        problem, loose = self._profiler.problem, self._profiler.loose
        self._root(offset)
        if len(loose := loose[loose != self._entry]):
            start, step = self._points[offset], np.zeros(len(problem.places))
            step[loose] = problem.step_to(start, problem.sizes)[loose]
            with contextlib.suppress(DivergenceError):
                self._refit(offset, problem.moved(start, step))
        return abs(self._root(offset) - self._critical) < 0.01 * self._critical

    def _retreat(self, sign: int) -> float:
        """Forget the points on this side that lie past the threshold. Return the distance of the last that is left."""
        for offset in [x for x in self.statistic if x * sign > 0 and self._root(x) >= self._critical]:
            del self.statistic[offset], self._points[offset]
        return max(x * sign for x in self.statistic)

    def _root(self, offset: float) -> float:
        """Return the square root of the statistic, which is nearly linear in the offset."""
        if offset not in self.statistic:
            inward = max((x for x in self._points if x * offset >= 0 and abs(x) < abs(offset)), key=abs)
            self._refit(offset, self._points[inward])
        return math.sqrt(max(self.statistic[offset], 0))

    def _refit(self, offset: float, start: np.ndarray) -> None:
        """Fit the other values from `start`, and keep the result unless an earlier one at this offset was better."""
        profiler = self._profiler
        held = profiler.problem.holding(self._entry, start.dtype.type(self.value(offset)))
        point, loss, converged = profiler.minimum(held, held.moved(start, np.zeros(len(held.places))))
        statistic = profiler.statistic(loss - profiler.least)
        if offset not in self.statistic or statistic < self.statistic[offset]:
            self._points[offset], self.statistic[offset] = point, statistic
            self.unsettled |= not converged
        if statistic < -_NOTABLE:
            self.better = self.value(offset)
