"""The curvature of a loss at its optimum, and the covariance that follows from it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ...dsl.exceptions import DivergenceError
from ...runtime.fitting.levenberg_marquardt import solve
from ...runtime.fitting.problem import Problem, Slopes

# After scaling to a unit diagonal, an eigenvalue below these limits is rounding or solver error, so its direction
# counts as flat. The first is for JᵀJ, and the second for a Hessian from finite differences.
_FLAT_PRODUCT = {"float64": 1e-11, "float32": 1e-9}
_FLAT_DIFFERENCES = {"float64": 1e-6, "float32": 1e-3}
_DIFFERENCE = {"float64": 3e-3, "float32": 1e-1}  # the finite-difference step, in standard errors
_INVOLVED = 1e-3  # a component along a flat direction that is larger than this is not rounding


@dataclass(frozen=True)
class Inverse:
    """The pseudo-inverse of a curvature matrix. The columns of `flat` are its flat directions, in units of `scale`."""

    matrix: np.ndarray
    flat: np.ndarray
    scale: np.ndarray
    saddle: bool

    def spread(self, slopes: np.ndarray) -> np.ndarray:
        """Return the variance of quantities with these gradients, `(..., values)`; infinite along a flat direction."""
        scaled = slopes * self.scale
        free = np.linalg.norm(scaled @ self.flat, axis=-1) > _INVOLVED * np.linalg.norm(scaled, axis=-1)
        return np.where(free, np.inf, np.maximum(((slopes @ self.matrix) * slopes).sum(axis=-1), 0))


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
    return Inverse(kept / eigenvalues[steep] @ kept.T, directions[:, ~steep], scale, saddle)
