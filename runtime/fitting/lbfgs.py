"""Limited-memory BFGS, projected on the bounds.

Its memory holds a count of slow iterations, each entry's scale, and then the pairs (s, y). Where the problem gives a
curvature, the pairs correct that, and the scales are not used.
"""

from __future__ import annotations

import math

import numpy as np

from .problem import Problem, Slopes
from .search import Iteration, SearchState, can_descend, no_finite_step

_DECREASE, _CURVATURE = 1e-4, 0.9  # the Wolfe conditions
_MOST_TRIES, _MOST_PROBES = 60, 8
_SLOW_IN_A_ROW = 5  # a single short step does not show convergence


def iterate(problem: Problem, at: SearchState, tolerance: float, history: int) -> Iteration[SearchState]:
    assert at.slopes
    size = len(at.slopes.gradient)
    slow, scales = at.memory[:1].sum() % _SLOW_IN_A_ROW, at.memory[1 : 1 + size] if len(at.memory) else np.ones(size)
    remembered = at.memory[1 + size :].reshape(-1, 2, size)
    enough = tolerance * abs(at.slopes.loss)
    # If the line search fails with the stored pairs, discard them and try steepest descent.
    for pairs in (remembered, remembered[:0])[not len(remembered) :]:
        point, slopes = yield from _descend(problem, at, scales, pairs)
        if point is not at.point:
            break
    slow = _SLOW_IN_A_ROW if point is at.point else slow + 1 if at.slopes.loss - slopes.loss <= enough else 0
    if slow >= _SLOW_IN_A_ROW and at.slopes.curvature is None:
        # Progress also stalls if the declared sizes are far off, so try once more with measured ones.
        measured = yield from _measured_scales(problem, at, scales)
        other, its_slopes = yield from _descend(problem, at, measured, pairs[:0])
        if other is not at.point and at.slopes.loss - its_slopes.loss > enough:
            point, slopes, scales, pairs, slow = other, its_slopes, measured, pairs[:0], 0
    if point is at.point:
        if not slopes.finite:
            raise no_finite_step()
        return at._replace(converged=True)
    pair = problem.step(at.point, point), slopes.gradient - at.slopes.gradient
    memory = np.concatenate([[slow], scales, np.concatenate([pairs, [pair]])[-history:].ravel()])
    return SearchState(point, memory, slopes, slow >= _SLOW_IN_A_ROW)


def _descend(
    problem: Problem, at: SearchState, scales: np.ndarray, pairs: np.ndarray
) -> Iteration[tuple[np.ndarray, Slopes]]:
    assert at.slopes
    least, most = problem.step_limits(at.point)
    free = can_descend(at.slopes.gradient, least, most)
    if at.slopes.curvature is None:
        direction = scales * _direction(at.slopes.gradient * free * scales, pairs * free * [1 / scales, scales])
    else:
        direction = _preconditioned(at.slopes, pairs, free & (at.slopes.curvature.diagonal() > 0))
    direction[((least >= 0) & (direction < 0)) | ((most <= 0) & (direction > 0))] = 0
    return (yield from _line_search(problem, at, direction, least, most))


def _preconditioned(slopes: Slopes, pairs: np.ndarray, free: np.ndarray) -> np.ndarray:
    """Find the direction in the coordinates in which the problem's curvature is the identity."""
    root, direction = np.linalg.cholesky(slopes.curvature[free][:, free]), np.zeros(len(free))
    inverse = np.linalg.inv(root)
    gradient, own = (
        inverse @ slopes.gradient[free],
        np.stack([pairs[:, 0, free] @ root, pairs[:, 1, free] @ inverse.T], 1),
    )
    direction[free] = (_direction(gradient, own) if len(pairs) else -gradient) @ inverse
    return direction


def _measured_scales(problem: Problem, at: SearchState, scales: np.ndarray) -> Iteration[np.ndarray]:
    """For each parameter, estimate the length of a step whose curvature alone would change the loss by its own size."""
    assert at.slopes
    loss, gradient = abs(at.slopes.loss), at.slopes.gradient
    limits, scales = problem.step_limits(at.point), scales.copy()
    downhill = -gradient * can_descend(gradient, *limits)
    for entries in problem.by_parameter if loss else ():
        step = np.zeros(len(gradient))
        step[entries] = 1e-2 * scales[entries] * downhill[entries] / (abs(downhill[entries]).max() or 1)
        for _ in range(_MOST_PROBES if step.any() else 0):
            point = problem.moved(at.point, np.clip(step, *limits))
            taken, tried = problem.step(at.point, point), (yield problem.slopes, point)
            with np.errstate(all="ignore"):
                bend = abs((taken * (tried.gradient - gradient)).sum()) / loss if tried.finite else math.inf
                if 0 < bend < math.inf:
                    scales[entries] = np.sqrt((taken * taken).sum() / bend)
                if 1e-7 < bend < 0.1 or (bend < 0.1 and (np.clip(step, *limits) != step).any()):
                    break
                step *= np.clip(np.sqrt(np.divide(1e-4, bend)), 1e-4, 1e4)
    return scales


def _direction(gradient: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Run the two-loop recursion over the pairs of positive curvature. Without any, take a unit step downhill."""
    with np.errstate(all="ignore"):
        s, y = pairs[:, 0], pairs[:, 1]
        sy, ss, yy = (s * y).sum(axis=1), (s * s).sum(axis=1), (y * y).sum(axis=1)
        usable = np.flatnonzero(sy > 1e-12 * np.sqrt(ss * yy))
        if not len(usable):
            shrunk = gradient / (abs(gradient).max() or 1)
            return -shrunk / (np.sqrt((shrunk * shrunk).sum()) or 1)
        direction, alphas = -gradient, np.zeros(len(pairs))
        for n in usable[::-1]:
            alphas[n] = (s[n] * direction).sum() / sy[n]
            direction -= alphas[n] * y[n]
        direction *= sy[usable[-1]] / yy[usable[-1]]
        for n in usable:
            direction += (alphas[n] - (y[n] * direction).sum() / sy[n]) * s[n]
    return direction


def _line_search(
    problem: Problem, at: SearchState, direction: np.ndarray, least: np.ndarray, most: np.ndarray
) -> Iteration[tuple[np.ndarray, Slopes]]:
    """Return the best point on the projected path and its evaluation. On failure, return the start and the last try."""
    assert at.slopes
    loss, gradient = at.slopes[:2]
    rounding = max(np.finfo(at.point.dtype).eps * abs(loss), problem.resolution * problem.magnitude(loss))
    best, tried = None, at.slopes
    length, shortened = 1.0, False
    if not (np.isfinite(direction).all() and (gradient * direction).sum() < 0):
        return at.point, tried
    for _ in range(_MOST_TRIES):
        step = np.clip(length * direction, least, most)
        point, predicted = problem.moved(at.point, step), -(gradient * step).sum()
        if np.array_equal(point, at.point) or 0 <= predicted <= rounding:
            break
        if predicted > 0:
            tried = yield problem.slopes, point
        if predicted > 0 and tried.finite and tried.loss < (best[1].loss if best else loss - _DECREASE * predicted):
            best, onward = (point, tried), direction * (step == length * direction)
            if shortened or (tried.gradient * onward).sum() >= _CURVATURE * (gradient * onward).sum():
                break
            length *= 4
        elif best:
            break
        else:
            # Backtrack to the minimum of the interpolating parabola, within 0.1 to 0.5 of the current length.
            rise = tried.loss - loss + predicted if predicted > 0 and tried.finite else math.inf
            shortened, length = True, length * min(max(predicted / (2 * rise), 0.1), 0.5)
    return best or (at.point, tried)
