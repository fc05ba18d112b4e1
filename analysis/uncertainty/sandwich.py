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
from .curvature import Inverse

LEAST_RESIDUALS = 50
_SIGNIFICANT = 2.33  # standard deviations: one-sided, at 1%
_CORRECTIONS = 3


def widened(problem: Problem, point: np.ndarray, inverse: Inverse, variance: float) -> tuple[Inverse, float | None]:
    """Return the inverse, and the largest correlation of neighbouring residuals if that made it wider."""
    if problem.segments or not problem.residuals or not inverse.root.size:
        return inverse, None
    readings = problem.readings(point, LEAST_RESIDUALS)
    if sum(int(present.sum()) for _, present in readings.values()) < LEAST_RESIDUALS:
        return inverse, None
    series = {at: _closed_up(residuals[..., None], present) for at, (residuals, present) in readings.items()}
    seen = {at: _lagged_sums(own) for at, own in series.items() if _is_correlated(own)}
    if not seen:
        return inverse, None

    def jacobians(root: np.ndarray) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Yield J root as `series @ basis.mT`, where the basis spans only what each trial depends on."""
        for trials, entries, slopes in problem.jacobians(point):
            basis, local = np.linalg.qr(root[entries].mT)
            for at in seen:
                yield at, _closed_up(slopes[at] @ local.mT[:, None], readings[at][1][trials]), basis

    # The fit absorbs the slowest part of the noise, so the residuals lack it. Each round adds that back.
    root, sums = inverse.root, seen
    for correction in range(_CORRECTIONS + 1):
        if correction:
            sums = {at: own.copy() for at, own in seen.items()}
            for at, slopes, _ in jacobians(root):
                sums[at] += variance * _lagged_sums(slopes)
        spectra = {at: _spectrum(sums[at], int(readings[at][1].sum())) * sums[at][0] / seen[at][0] for at in seen}
        filling = np.eye(root.shape[1])
        for at, slopes, basis in jacobians(inverse.root):
            size = 2 * slopes.shape[1]
            excess = np.fft.irfft(np.fft.rfft(slopes, size, axis=1) * (spectra[at] - 1)[:, None, None], size, axis=1)
            plain, excess = (x[:, : size // 2].reshape(len(basis), -1, x.shape[-1]) for x in (slopes, excess))
            filling += np.tensordot(basis @ (plain.mT @ excess), basis, ([0, 2], [0, 2]))
        eigenvalues, vectors = np.linalg.eigh(filling)
        root = inverse.root @ vectors * np.sqrt(np.maximum(eigenvalues, 1))  # it never narrows
    return dataclasses.replace(inverse, root=root), max(float(own[1] / own[0]) for own in seen.values())


def _closed_up(array: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Move the readings of each series to its front, with zeros after. The array is `(trials, samples, units, any)`."""
    order = np.argsort(~present, axis=1, kind="stable")
    return np.take_along_axis(np.where(present[..., None], array, 0.0), order[..., None], axis=1).astype(float)


def _is_correlated(series: np.ndarray) -> bool:
    """Test the products of neighbours against their own spread, so that noise of uneven size does not pass."""
    series = series / (abs(series).max() or 1)
    products = series[:, 1:] * series[:, :-1]
    return bool(products.sum() > _SIGNIFICANT * np.linalg.norm(products))


def _lagged_sums(series: np.ndarray) -> np.ndarray:
    """For each lag, sum the products of all readings that far apart."""
    samples = series.shape[1]
    return np.fft.irfft((abs(np.fft.rfft(series, 2 * samples, axis=1)) ** 2).sum(axis=(0, 2, 3)))[:samples]


def _spectrum(sums: np.ndarray, count: int) -> np.ndarray:
    """Fit an autoregression by Levinson's recursion, with its order by AIC. Return its correlations' transform."""
    seen, samples = sums / sums[0], len(sums)
    weights, left, best = np.zeros(0), 1.0, (math.inf, np.zeros(0))
    for order in range(1, min(int(10 * math.log10(count)), max(samples // 4, 1)) + 1):
        partial = (seen[order] - weights @ seen[order - 1 : 0 : -1]) / left
        if (left := left * (1 - partial**2)) <= 0:
            break
        weights = np.append(weights - partial * weights[::-1], partial)
        if (score := count * math.log(left) + 2 * order) < best[0]:
            best = score, weights
    weights, correlations = best[1], np.append(seen, 0)
    for lag in range(len(weights) + 1, samples):
        correlations[lag] = weights @ correlations[lag - 1 : lag - 1 - len(weights) : -1]
    return np.fft.hfft(correlations)[: samples + 1]
