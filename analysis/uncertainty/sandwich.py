"""The sandwich estimate (JᵀJ)⁻¹ JᵀΩJ (JᵀJ)⁻¹ of the covariance, where Ω correlates the residuals of a series.

A series is one unit's readings in one trial, in order and without gaps. All series of a quantity share one
autoregressive model, which gives far steadier errors than a window over the sample autocovariances.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator

import numpy as np

from ...runtime.fitting.problem import Problem
from .autoregression import Autoregression, closed_up, is_correlated, lagged_sums
from .curvature import Inverse

LEAST_RESIDUALS = 50
_MOST_ROUNDS, _SETTLED = 8, 0.02
_LEAST_FREEDOM = 2  # fewer would widen the errors severalfold, and gain next to no coverage


def widened(problem: Problem, point: np.ndarray, inverse: Inverse, variance: float) -> tuple[Inverse, float | None]:
    """Return the inverse, and the largest correlation of neighbouring residuals if that made it wider."""
    if problem.segments or not problem.residuals or not inverse.root.size:
        return inverse, None
    readings = problem.readings(point, LEAST_RESIDUALS)
    if sum(int(present.sum()) for _, present in readings.values()) < LEAST_RESIDUALS:
        return inverse, None
    series = {at: closed_up(residuals[..., None], present) for at, (residuals, present) in readings.items()}
    lengths = {at: present.sum(axis=1) for at, (_, present) in readings.items()}
    seen = {at: lagged_sums(own, lengths[at]) for at, own in series.items() if is_correlated(own)}
    if not seen:
        return inverse, None

    def jacobians(root: np.ndarray) -> Iterator[tuple[int, slice, np.ndarray, np.ndarray]]:
        """Yield J root as `series @ basis.mT`, where the basis spans only what each trial depends on."""
        for trials, entries, slopes in problem.jacobians(point):
            basis, local = np.linalg.qr(root[entries].mT)
            for at in seen:
                yield at, trials, closed_up(slopes[at] @ local.mT[:, None], readings[at][1][trials]), basis

    def restored(root: np.ndarray) -> dict[int, np.ndarray]:
        """The fit absorbs the slowest part of the noise, so the residuals lack it. Add that back to their sums."""
        sums = dict(seen)
        for at, trials, slopes, _ in jacobians(root):
            sums[at] = sums[at] + variance * lagged_sums(slopes, lengths[at][trials])
        return sums

    def filling(spectra: dict[int, np.ndarray]) -> np.ndarray:
        """JᵀΩJ, in the coordinates in which the textbook covariance is the identity."""
        found = np.eye(inverse.root.shape[1])
        for at, _, slopes, basis in jacobians(inverse.root):
            size = 2 * slopes.shape[1]
            excess = np.fft.irfft(np.fft.rfft(slopes, size, axis=1) * (spectra[at] - 1)[:, None, None], size, axis=1)
            plain, excess = (x[:, : size // 2].reshape(len(basis), -1, x.shape[-1]) for x in (slopes, excess))
            found += np.tensordot(basis @ (plain.mT @ excess), basis, ([0, 2], [0, 2]))
        return found

    sums = textbook = restored(inverse.root)
    largest = 1.0
    for _ in range(_MOST_ROUNDS):
        noise = {at: Autoregression.of(own, lengths[at], own[0, 0] / textbook[at][0, 0]) for at, own in sums.items()}
        growth, axes = np.linalg.eigh(filling({at: own.spectrum() for at, own in noise.items()}))
        growth = np.maximum(growth, 1)  # it never narrows
        if growth[-1] < (1 + _SETTLED) * largest:
            break
        sums, largest = restored(inverse.root @ axes * np.sqrt(growth)), growth[-1]

    # What was added back rests on the estimate itself, so it multiplies that estimate's error.
    longer = filling({at: own.longer(sums[at][0, 0] / seen[at][0, 0]).spectrum() for at, own in noise.items()})
    doubt = np.log(np.maximum((axes * (longer @ axes)).sum(axis=0), 1) / growth)
    root = inverse.root @ axes * (np.sqrt(growth) * _allowance(doubt))
    return dataclasses.replace(inverse, root=root), max(float(own[0, 1] / own[0, 0]) for own in seen.values())


def _allowance(doubt: np.ndarray) -> np.ndarray:
    """Student's 95% quantile over the normal one, for a variance whose logarithm has the standard error `doubt`.

    By Satterthwaite's rule, it has 2 / doubt² degrees of freedom.
    """
    from scipy.special import stdtrit

    return stdtrit(np.maximum(2 / (doubt**2 + 1e-12), _LEAST_FREEDOM), 0.975) / stdtrit(math.inf, 0.975)
