"""A second look at a point where a search has stalled, which may be the floor of a narrow valley and not its lowest.

The curvature is measured by differences of the gradient. Each pass probes along the axes that the last one found, and
farther along the flat ones, so it resolves a valley that is too narrow for one matrix of doubles.
"""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

import numpy as np

from .problem import Problem, Slopes

_MOST_VALUES, _MOST_PASSES = 30, 9
_BEND = 1e-4  # the fraction of the loss by which a probe's curvature should change it
_RESOLVED = 1e-4  # a smaller eigenvalue of one pass, on a unit diagonal, may be rounding
_RESOLVED_BY_PRODUCTS = 1e-12  # the same for JᵀJ
_NOTABLE = 1e-6  # the fraction of the loss that a step must gain


def way_down(
    problem: Problem, point: np.ndarray, slopes: Slopes, tolerance: float
) -> Generator[Any, Any, tuple[np.ndarray, Slopes] | None]:
    """Return a notably lower point and its slopes, if Newton's step finds one."""
    least, most = problem.step_limits(point)
    free, size = np.flatnonzero((least < 0) & (most > 0) & (slopes.gradient != 0)), abs(problem.magnitude(slopes.loss))
    if not (size and 1 < len(free) <= _MOST_VALUES) or _is_resolved(slopes.curvature, free):
        return None
    eps = np.finfo(point.dtype).eps
    sizes = np.where(problem.logarithmic, 1, np.maximum(abs(point[problem.places] / problem.units(point)), 1e-3))
    probes, step = np.diag(eps**0.4 * sizes)[free], np.zeros(len(sizes))
    for _ in range(_MOST_PASSES):
        changes = np.zeros(probes.shape)
        for probe, change in zip(probes, changes, strict=True):
            end = problem.moved(point, np.clip(probe, least, most))
            probe[:], change[:] = problem.step(point, end), (yield problem.slopes, end).gradient - slopes.gradient
            if not np.isfinite(change).all():
                break
        with np.errstate(all="ignore"):
            bends = (probes @ changes.T + changes @ probes.T) / (2 * size)
        if not np.isfinite(bends).all():
            break
        scale = 1 / np.sqrt(np.maximum(abs(bends.diagonal()), _BEND * 1e-6))
        eigenvalues, vectors = np.linalg.eigh(scale[:, None] * bends * scale)
        axes = (vectors / np.sqrt(np.maximum(abs(eigenvalues), _RESOLVED))).T * scale @ probes
        step = -(axes @ slopes.gradient) @ axes / size
        if abs(eigenvalues).min() > _RESOLVED and abs(bends).max() < 100 * _BEND:
            break
        probes = _BEND**0.5 * axes
    enough = max(_NOTABLE, tolerance, 1000 * eps) * size
    for length in (1, 0.1, 0.01):
        if not -length * step @ slopes.gradient > enough:
            break
        end = problem.moved(point, np.clip(length * step, least, most))
        if (reached := (yield problem.slopes, end)).finite and reached.loss < slopes.loss - enough:
            return end, reached
    return None


def _is_resolved(curvature: Any, free: np.ndarray) -> bool:
    """Whether Levenberg-Marquardt has seen the curvature in every direction."""
    if not isinstance(curvature, np.ndarray):
        return curvature is not None
    own = curvature[free][:, free]
    scale = 1 / np.sqrt(np.where(own.diagonal() > 0, own.diagonal(), 1))
    return bool(np.linalg.eigvalsh(scale[:, None] * own * scale).min() > _RESOLVED_BY_PRODUCTS)
