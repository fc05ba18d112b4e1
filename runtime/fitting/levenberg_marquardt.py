"""Levenberg-Marquardt on the normal equations, within bounds. Its memory holds the damping, then each value's scale."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .problem import Problem, Slopes
from .search import Iteration, SearchState, can_descend, no_finite_step

_FIRST_DAMPING, _LEAST_DAMPING, _MOST_DAMPING = 1e-3, 1e-14, 1e100
_MOST_PASSES = 4


def iterate(problem: Problem, at: SearchState, tolerance: float) -> Iteration[SearchState]:
    assert at.slopes
    loss, gradient, curvature = at.slopes
    damping, scales = (max(at.memory[0], _LEAST_DAMPING), at.memory[1:]) if len(at.memory) else (_FIRST_DAMPING, 0)
    # Scales decay slowly, so that a value whose sensitivity has just vanished stays damped and does not run away.
    scales = np.maximum(curvature.diagonal(), scales / 2)
    limits = problem.step_limits(at.point)
    enough = max(tolerance, np.finfo(at.point.dtype).eps) * problem.magnitude(loss)
    rejected, failed, growth = False, False, 2.0
    while damping < _MOST_DAMPING:
        step = bounded_step(at.slopes, damping * scales, *limits)
        with np.errstate(all="ignore"):
            predicted = -(step * (gradient + curvature @ step / 2)).sum()
        if predicted >= -enough:
            point = problem.moved(at.point, step)
            if predicted <= enough or np.array_equal(point, at.point):
                if rejected or damping <= _LEAST_DAMPING:
                    break
                damping = max(damping / 1000, _LEAST_DAMPING)  # the step may be short only because of the damping
                continue
            reached = yield problem.sums_of_squares, point
            failed, ratio = not math.isfinite(reached), (loss - reached) / predicted
            if ratio > 1e-4:
                slopes = yield problem.slopes, point
                if slopes.finite:
                    damping = max(damping * max(0.1, 1 - (2 * min(ratio, 1) - 1) ** 3), _LEAST_DAMPING)
                    return SearchState(point, np.append(damping, scales), slopes)
                failed = True
            elif max(predicted, reached - loss) <= problem.roughness * problem.magnitude(loss):
                break
        rejected, damping, growth = True, damping * growth, 2 * growth
    if failed:
        raise no_finite_step()
    return at._replace(converged=True)


def bounded_step(slopes: Slopes, damping: np.ndarray, least: np.ndarray, most: np.ndarray) -> np.ndarray:
    """Solve for the step. An entry that would pass its limit is held there, and the others are solved for again."""
    step, free = np.zeros(len(damping)), can_descend(slopes.gradient, least, most) & (damping > 0)
    for _ in range(_MOST_PASSES):
        if not len(chosen := free.nonzero()[0]):
            break
        step[chosen] = 0
        with np.errstate(all="ignore"):
            pull = (slopes.gradient + slopes.curvature @ step)[chosen]
            step[chosen] = -solve(slopes.curvature[chosen][:, chosen], damping[chosen], pull)
        if not (beyond := (step < least) | (step > most)).any():
            break
        step, free = np.clip(step, least, most), free & ~beyond
    return step


def solve(matrix: Any, damping: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Solve (matrix + diag(damping)) x = right, dense or sparse, after scaling to a unit diagonal. NaN if singular."""
    scale = 1 / np.sqrt(matrix.diagonal() + damping)
    by_row = scale.reshape(-1, *[1] * (right.ndim - 1))
    try:
        if isinstance(matrix, np.ndarray):
            return by_row * np.linalg.solve(scale[:, None] * (matrix + np.diag(damping)) * scale, by_row * right)
        from scipy.sparse import diags_array, linalg

        scaled = diags_array(scale) @ (matrix + diags_array(damping)) @ diags_array(scale)
        return by_row * linalg.splu(scaled.tocsc()).solve(by_row * right)
    except (np.linalg.LinAlgError, RuntimeError):
        return np.full(right.shape, np.nan)
