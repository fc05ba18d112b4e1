"""The curvature of a loss at its optimum, and the covariance that follows from it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...dsl.exceptions import DivergenceError, DynamoldError
from ...runtime.fitting.levenberg_marquardt import solve
from ...runtime.fitting.problem import Problem, Slopes

# After scaling to a unit diagonal, an eigenvalue below these limits is rounding or solver error, so its direction
# counts as flat. The first is for JᵀJ, and the second for a Hessian from finite differences.
_FLAT_PRODUCT = {"float64": 1e-11, "float32": 1e-9}
_FLAT_DIFFERENCES = {"float64": 1e-6, "float32": 1e-3}
_FLAT_MARGINAL = 1e-4
_DIFFERENCE = {"float64": 3e-3, "float32": 1e-1}  # the finite-difference step, in standard errors
# The same for a population. The second spans the kinks that an asymmetry shows, as of a lag that passes a reading.
_MARGINAL_DIFFERENCES, _LOPSIDED = (0.03, 1), 0.02
_FLAT_SLOPES = 1e-21  # the same limit for |J v|², from J itself in float64
_STEADY = 0.1  # the fraction by which a more accurate solver may change J v, if that is not solver error
_INVOLVED = 1e-3  # a component along a flat direction that is larger than this is not rounding


@dataclass(frozen=True)
class Inverse:
    """The pseudo-inverse of a curvature matrix, as `root @ root.T`, which keeps its precision.

    The columns of `flat` are its flat directions, in units of `scale`.
    """

    root: np.ndarray
    flat: np.ndarray
    scale: np.ndarray
    saddle: bool

    @property
    def matrix(self) -> np.ndarray:
        return self.root @ self.root.T

    def spread(self, slopes: np.ndarray, entries: Any = slice(None)) -> np.ndarray:
        """Return the variance of quantities with these gradients, `(..., entries)`; infinite along a flat direction."""
        scaled = slopes * self.scale[entries]
        free = np.linalg.norm(scaled @ self.flat[entries], axis=-1) > _INVOLVED * np.linalg.norm(scaled, axis=-1)
        return np.where(free, np.inf, np.square(slopes @ self.root[entries]).sum(axis=-1))


def resolved(problem: Problem, point: np.ndarray, inverse: Inverse) -> Inverse:
    """Look again at the flat directions, through J itself. JᵀJ loses half the digits, so some may be only shallow."""
    if problem.segments or problem.priors.terms or problem.model.dtype != "float64" or not inverse.flat.size:
        return inverse
    directions = inverse.scale[:, None] * inverse.flat
    pull = np.zeros(directions.shape)
    for _, entries, slopes in problem.jacobians(point):
        local = _stacked(slopes, len(entries))
        np.add.at(pull, entries, local.mT @ (local @ directions[entries]))
    directions -= inverse.root @ (inverse.root.T @ pull)  # what rounding mixed in from the steep directions
    eigenvalues, vectors = np.linalg.eigh(sum(each.T @ each for each in _along(problem, point, directions)))
    if not (steep := eigenvalues > _FLAT_SLOPES).any():
        return inverse
    directions = directions @ vectors
    try:
        pairs = zip(_along(problem, point, directions), _along(problem.finer(), point, directions), strict=True)
        steep &= sum(np.square(own - finer).sum(axis=0) for own, finer in pairs) < _STEADY**2 * eigenvalues
    except DynamoldError:
        return inverse
    root = np.hstack([inverse.root, directions[:, steep] / np.sqrt(eigenvalues[steep])])
    return replace(inverse, root=root, flat=inverse.flat @ vectors[:, ~steep])


def _along(problem: Problem, point: np.ndarray, directions: np.ndarray) -> Iterator[np.ndarray]:
    """Yield J @ directions, some rows at a time."""
    for _, entries, slopes in problem.jacobians(point):
        yield (_stacked(slopes, len(entries)) @ directions[entries]).reshape(-1, directions.shape[1])


def _stacked(slopes: list[np.ndarray], trials: int) -> np.ndarray:
    return np.concatenate([each.reshape(trials, -1, each.shape[-1]) for each in slopes], axis=1)


def of_squares(problem: Problem, slopes: Slopes, inside: np.ndarray) -> Inverse:
    """Invert JᵀJ for the user's values that are `inside` their bounds, after eliminating the segments' starts."""

    def block(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        part = slopes.curvature[rows][:, columns]
        return part if isinstance(part, np.ndarray) else part.toarray()

    own, starts = np.arange(len(inside)), np.arange(len(inside), len(problem.places))
    curvature = block(own, own)
    if len(starts):
        coupling = block(starts, own)
        curvature = curvature - coupling.T @ solve(slopes.curvature[starts][:, starts], np.zeros(len(starts)), coupling)
    return _inverse(curvature, inside, _FLAT_PRODUCT[problem.model.dtype])


def of_likelihood(problem: Problem, point: np.ndarray, inside: np.ndarray) -> Inverse:
    """Invert the Hessian, from finite differences of the exact gradient. A first pass chooses the step sizes."""
    dtype = problem.model.dtype
    size = np.where(problem.logarithmic, 1, np.maximum(abs(point[problem.places] / problem.units(point)), 1e-3))
    rough = _differences(problem, point, size * np.finfo(dtype).eps ** (1 / 3)).diagonal()
    with np.errstate(divide="ignore"):
        hessian = _differences(problem, point, np.minimum(_DIFFERENCE[dtype] / np.sqrt(abs(rough)), size / 100))
    return _inverse(hessian, inside, _FLAT_DIFFERENCES[dtype])


def of_population(problem: Problem, point: np.ndarray, slopes: Slopes, inside: np.ndarray) -> Inverse:
    """Invert the Hessian of a marginal likelihood. Its gradient is itself differenced, so these steps are wider."""
    size, hessian = np.maximum(abs(point[problem.places] / problem.units(point)), 1), np.eye(0)
    steepness = np.sqrt(slopes.curvature.diagonal())
    for width in _MARGINAL_DIFFERENCES if len(size) else ():
        hessian = _differences(problem, point, width / np.maximum(steepness, 1 / size))
        if not (abs(hessian - hessian.T) > _LOPSIDED * np.outer(steepness, steepness))[inside][:, inside].any():
            break
    return _inverse(hessian, inside, _FLAT_MARGINAL)


def _differences(problem: Problem, point: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """Take central differences of the gradient, or one-sided ones at a bound."""
    ends = [problem.moved(point, sign * step) for step in np.diag(widths) for sign in (1, -1)]
    gradients = np.array([slopes.gradient for slopes in problem.slopes(ends)]).reshape(len(widths), 2, -1)
    spans = np.array([problem.step(low, high) for high, low in zip(ends[::2], ends[1::2], strict=True)]).diagonal()
    return (gradients[:, 0] - gradients[:, 1]) / np.where(spans > 0, spans, np.inf)[:, None]


def _inverse(curvature: np.ndarray, inside: np.ndarray, flat_below: float) -> Inverse:
    """Invert, with values on a bound as constants. The asymmetry estimates the error, and so what counts as flat."""
    curvature, chosen = curvature[inside][:, inside], np.flatnonzero(inside)
    if not np.isfinite(curvature).all():
        raise DivergenceError("The loss has no finite curvature at these parameters. Fit again, within bounds=.")
    diagonal = abs(curvature.diagonal())
    own_scale = 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1))
    scaled = own_scale[:, None] * curvature * own_scale
    flat_below = max(flat_below, min(abs(scaled - scaled.T).max(initial=0), 1e-3))
    eigenvalues, vectors = np.linalg.eigh((scaled + scaled.T) / 2)
    steep = eigenvalues > flat_below
    directions, scale = np.zeros((len(inside), len(chosen))), np.zeros(len(inside))
    directions[chosen], scale[chosen] = vectors, own_scale
    kept = scale[:, None] * directions[:, steep]
    saddle = bool(eigenvalues.min(initial=0) < -max(100 * flat_below, 1e-3))
    return Inverse(kept / np.sqrt(eigenvalues[steep]), directions[:, ~steep], scale, saddle)
