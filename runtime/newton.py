"""A damped Newton iteration (Levenberg-Marquardt) on the velocity, from many starts at once."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

_EPS = float(np.finfo(float).eps)
ROUNDING = 1000 * _EPS  # a velocity is zero if moving the point by this share of its size could account for it


def descend(
    flow: Callable[[np.ndarray, np.ndarray], np.ndarray],
    linearise: Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]],
    starts: np.ndarray,
    iterations: int,
    *,
    damping: float = 1e-3,
    enough: float = _EPS / 8,
    rounding: float = ROUNDING,
    minima_within: float | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Lower the weighted speed from each row of `starts`. Returns the ends, and the largest weighted velocity at each.

    `flow(points, which)` gives the velocities at points that came from the starts numbered `which`. `linearise` gives,
    like `balanced`, the Jacobians in the caller's metric, the weights of the velocities (a vector or a matrix for each
    point) and the units of position. It is last called at each end. The Jacobians may be singular.

    A descent ends at a weighted velocity of `enough`, or at one of `rounding` that no step lowers.

    `minima_within`, the size of a region, asks for minima of the speed above 0 too, in a metric that must stay fixed.
    Gauss-Newton omits the curvature that comes from a change of slope. That is the only curvature at the ghost of a
    fixed point, or across a kink such as a ReLU's, so it is then estimated from the steps that fail.
    """
    count, size = starts.shape
    points, velocities = starts.copy(), flow(starts, np.arange(count))
    dampings, misfits = np.full(count, damping, float), np.full(count, np.inf)
    curvatures = np.zeros((count, size, size) if minima_within else (count, 1, 1))
    easing, stiffening = (0.3, 1.5) if minima_within else (0.03, 3)  # bold steps would pass over a shallow minimum
    active = np.flatnonzero(np.isfinite(velocities).all(axis=1))
    for remaining in reversed(range(iterations)):
        if not len(active):
            break
        slopes, weights, units = linearise(points[active], active)
        residuals = times(weights, velocities[active])
        misfits[active] = np.where(velocities[active].any(axis=1), np.abs(residuals).max(axis=1), 0)
        going = (misfits[active] > enough) & (misfits[active] < 1e100) & (dampings[active] < 1e5) & (remaining > 0)
        if not going.any():
            break
        active, slopes, weights, units, residuals = (x[going] for x in (active, slopes, weights, units, residuals))
        hessians = slopes.mT @ slopes + curvatures[active]
        least = 4 * _EPS * np.einsum("kii->k", hessians).clip(min=size)
        hessians[:, range(size), range(size)] += np.maximum(dampings[active], least)[:, None]
        steps = -np.linalg.solve(hessians, slopes.mT @ residuals[:, :, None])[:, :, 0] * units
        if minima_within:
            steps *= np.minimum(1, 0.25 * minima_within / np.linalg.norm(steps, axis=1, keepdims=True))

        # A shorter step costs far less than another Jacobian.
        waiting, before = np.arange(len(active)), np.linalg.norm(residuals, axis=1)
        for share in (1, 0.3, 0.05):
            tried = points[active[waiting]] + share * steps[waiting]
            after = flow(tried, active[waiting])
            better = np.linalg.norm(times(weights[waiting], after), axis=1) < before[waiting]
            moved, waiting = active[waiting[better]], waiting[~better]
            points[moved], velocities[moved] = tried[better], after[better]
            dampings[moved] *= easing if share == 1 else stiffening
            curvatures[moved] *= 0.7 if share == 1 else 1
            if not len(waiting):
                break
            if minima_within and share == 1:
                bends = times((linearise(tried[~better], active[waiting])[0] - slopes[waiting]).mT, residuals[waiting])
                along = (bends * steps[waiting] / units[waiting]).sum(axis=1)[:, None, None]
                curvatures[active[waiting]] += np.where(along > 0, 4 * bends[:, :, None] * bends[:, None] / along, 0)
        stuck = active[waiting]
        dampings[stuck] = np.where(misfits[stuck] <= rounding, np.inf, np.maximum(100 * dampings[stuck], 1e-6))
    return points, misfits


def balanced(slopes: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Jacobians with rows and columns of size 1, and the weights of velocity and units of position that do it."""
    scaled = slopes * sizes[:, None]
    rows = np.maximum(np.abs(scaled).sum(axis=2), 1e-290)
    scaled /= rows[:, :, None]
    columns = np.abs(scaled).max(axis=1)
    columns[columns < 1e-30] = 1
    return scaled / columns[:, None], 1 / rows, sizes / columns


def times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Each matrix, or diagonal of one, times its vector."""
    return matrices * vectors if matrices.ndim == vectors.ndim else (matrices @ vectors[..., None])[..., 0]
