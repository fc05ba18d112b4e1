"""Zeros of a field: finding them from many starts at once, and telling them from places that are only slow."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ...runtime import newton
from .field import Field
from .flow import EPS

_PERTURBATIONS = 10.0 ** np.arange(-14, 7)
MOST_ENTRIES = 2**22  # the most entries of Jacobians that are held at once


@dataclass(eq=False)
class Root:
    point: np.ndarray
    slope: np.ndarray
    regular: bool  # the Jacobian is not singular, as far as the arithmetic can tell
    uncertainty: np.ndarray  # how far off each entry may be
    hits: int = 1
    kinked: bool = False  # the Jacobian jumps here, and is stable on some sides only

    def spectrum(self, discrete: bool) -> tuple[np.ndarray, str]:
        """The eigenvalues, least stable first, and the kind of point that they make."""
        if not np.isfinite(self.slope).all():
            return np.full(len(self.point), complex(np.nan)), "marginal"
        rates = np.linalg.eigvals(self.slope).astype(complex)
        eigenvalues = rates + discrete
        growth = np.abs(eigenvalues) - 1 if discrete else rates.real
        doubt = 1e-9 * np.abs(rates) + (1e-13 if self.regular else 1e-7) * np.abs(rates).max() + 4 * EPS * discrete
        signs = np.sign(growth) * (np.abs(growth) > doubt)
        if not self.regular:
            signs[np.abs(rates).argmin()] = 0
        if self.kinked:
            kind = "marginal"
        elif (signs > 0).any():
            kind = "saddle" if (signs < 0).any() else "unstable"
        else:
            kind = "stable" if (signs < 0).all() else "marginal"
        return eigenvalues[np.lexsort((-eigenvalues.imag, -growth))], kind

    def same(self, other: Root) -> bool:
        # A well-defined point is never merged with a singular neighbour just because that is very uncertain.
        uncertainty = (
            self.uncertainty + other.uncertainty
            if self.regular == other.regular
            else 2 * np.minimum(self.uncertainty, other.uncertainty)
        )
        return bool((np.abs(self.point - other.point) <= uncertainty).all())


def find(field: Field, starts: np.ndarray, scale: np.ndarray | float = 1.0) -> list[Root]:
    """The distinct zeros that these starts lead to."""
    batch = max(MOST_ENTRIES // field.size**2, 8)
    roots: list[Root] = []
    for first in range(0, len(starts), batch):
        ends = _descend(field, starts[first : first + batch], scale)
        while len(ends):
            alike = (np.abs(ends - ends[0]) <= 1e-14 * scale + 1e-12 * np.abs(ends[0])).all(axis=1)
            if root := examine(field, ends[0], scale):
                root.hits = int(alike.sum())
                merge(roots, [root])
            ends = ends[~alike]
    return roots


def merge(roots: list[Root], more: list[Root]) -> list[Root]:
    """Add `more` to `roots`, and return those that were new."""
    known = len(roots)
    for root in more:
        near = (
            (np.abs(np.array([r.point for r in roots]) - root.point) <= 1e3 * root.uncertainty).all(axis=1)
            if roots
            else []
        )
        if twin := next((roots[i] for i in np.flatnonzero(near) if roots[i].same(root)), None):
            twin.hits += root.hits
        else:
            roots.append(root)
    return roots[known:]


def _descend(field: Field, starts: np.ndarray, scale: np.ndarray | float) -> np.ndarray:
    """The ends, from these starts, whose velocity is zero to rounding. The best come first."""
    points, misfits = newton.descend(
        lambda points, _: field.flow(points),
        lambda points, _: newton.balanced(field.slope(points), np.maximum(np.abs(points), scale)),
        starts,
        120 if field.size <= 16 else 40,  # far starts and multiple roots are slow, and a small field can afford to wait
    )
    order = np.argsort(misfits, kind="stable")
    return snapped(field, points[order[misfits[order] <= newton.ROUNDING]])


def snapped(field: Field, points: np.ndarray) -> np.ndarray:
    """Set entries that are within rounding of 0 to 0, unless that makes a velocity larger."""
    rounded = np.where(np.abs(points) < newton.ROUNDING, 0, points)
    return np.where((np.abs(field.flow(rounded)) <= np.abs(field.flow(points))).all(axis=1)[:, None], rounded, points)


def examine(field: Field, point: np.ndarray, scale: np.ndarray | float) -> Root | None:
    """The root at `point`, with its regularity and uncertainty, or None if the velocity only seems to be zero."""
    size, slope = np.maximum(np.abs(point), scale), field.slope(point[None])
    if _underflows(field, point, size) or _only_steep(field, point, size):
        return None
    if not np.isfinite(slope).all():
        return Root(point, slope[0], False, 5e-4 * size)
    balanced, weights, units = (x[0] for x in newton.balanced(slope, size[None]))
    left, strengths, right = np.linalg.svd(balanced)

    # The point is regular if, at some distance along its weakest direction, the field is what the Jacobian says.
    direction = right[-1] * units
    nudges = np.concatenate([[0], _PERTURBATIONS, -_PERTURBATIONS]) / np.abs(direction / size).max()
    felt = field.flow(point + nudges[:, None] * direction) * weights @ left[:, -1]
    expected = strengths[-1] * nudges[1:]
    agrees = (np.abs(felt[1:] - felt[0] - expected) < 3e-3 * np.abs(expected)) & (np.abs(expected) > 10 * abs(felt[0]))
    if strengths[-1] < 1e-13 or not agrees.any():
        return Root(point, slope[0], False, 5e-4 * size)
    inverse = np.abs((right.T / strengths) @ left.T)
    noise = np.abs(field.flow(point[None])[0]) * weights + 64 * EPS
    root = Root(point, slope[0], True, 4 * units * (inverse @ noise))
    root.kinked = _sides_differ(field, root)
    return root


def _sides(size: int) -> np.ndarray:
    """Eight directions: up in every unit, down in every unit, and mixtures."""
    rng = np.random.default_rng(0)
    signs = np.array([np.ones(size), (-1) ** np.arange(size), *rng.choice([-1, 1], (2, size))])
    return np.concatenate([signs, -signs]) * rng.uniform(0.5, 1, (8, size))


def _only_steep(field: Field, point: np.ndarray, size: np.ndarray) -> bool:
    """Whether the velocity only seems small because the slope is locally huge, as for a square root at 0."""
    velocity = field.flow(point[None])[0]
    changes = np.abs(field.flow(point + 1e-8 * size * _sides(field.size)) - velocity)
    return bool((np.abs(velocity) > changes.max(axis=0, where=np.isfinite(changes), initial=0)).any())


def _sides_differ(field: Field, root: Root) -> bool:
    """Whether the root lies on a kink, such as a ReLU's, with a stable Jacobian on some sides and not on others."""

    def stable(slope: np.ndarray) -> bool:
        return replace(root, slope=slope).spectrum(field.discrete)[1] == "stable"

    slopes = field.slope(root.point + 4 * root.uncertainty * _sides(field.size))
    jumps = (np.abs(slopes - root.slope) > 1e-3 * np.abs(root.slope).max(axis=1, keepdims=True)).any(axis=(1, 2))
    return any(stable(slope) != stable(root.slope) for slope in slopes[jumps] if np.isfinite(slope).all())


def _underflows(field: Field, point: np.ndarray, size: np.ndarray) -> bool:
    """Whether some unit's velocity is zero all around, as where a tail underflows, though not zero everywhere."""
    direction = np.random.default_rng(0).uniform(0.5, 1, field.size) * (-1) ** np.arange(field.size)
    near = _PERTURBATIONS[_PERTURBATIONS <= 1e-3, None] * direction * size
    still = (field.flow(point + near) == 0).all(axis=0) | (field.flow(point - near) == 0).all(axis=0)
    if not still.any():
        return False
    far = _PERTURBATIONS[:, None] * direction
    elsewhere = np.concatenate([far, -far, point + far * size, point - far * size, np.linspace(0, point, 32)])
    return bool((still & (np.abs(field.flow(elsewhere)) > 0).any(axis=0)).any())
