"""An autoregressive model of correlated residuals. Arrays of series are `(trials, samples, units, any)`."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

_SIGNIFICANT = 2.33  # standard deviations: one-sided, at 1%


def closed_up(array: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Move the readings of each series to its front, with zeros after."""
    order = np.argsort(~present, axis=1, kind="stable")
    return np.take_along_axis(np.where(present[..., None], array, 0.0), order[..., None], axis=1).astype(float)


def is_correlated(series: np.ndarray) -> bool:
    """Test the products of neighbours against their own spread, so that noise of uneven size does not pass."""
    series = series / (abs(series).max() or 1)
    products = series[:, 1:] * series[:, :-1]
    return bool(products.sum() > _SIGNIFICANT * np.linalg.norm(products))


def lagged_sums(series: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """For each lag, sum the products of the readings that far apart, and in a second row their mean squares.

    The ratio is Burg's estimate of the correlation, which the ends of short series do not shrink.
    """
    samples = series.shape[1]
    inside = np.arange(samples)[:, None] < lengths[:, None]
    own, squares, there = (np.fft.rfft(x, 2 * samples, axis=1) for x in (series, (series**2).sum(axis=3), inside))
    transforms = (abs(own) ** 2).sum(axis=(0, 2, 3)), (squares * there.conj()).real.sum(axis=(0, 2))
    return np.fft.irfft(transforms)[:, :samples]


@dataclass(frozen=True)
class Autoregression:
    """Noise with these partial autocorrelations, as estimated from `count` readings in series of up to `samples`."""

    partials: np.ndarray
    variance: float
    count: int
    samples: int

    @classmethod
    def of(cls, sums: np.ndarray, lengths: np.ndarray, variance: float) -> Autoregression:
        """Fit `lagged_sums` by Levinson's recursion, with the order by AIC."""
        count = int(lengths.sum())
        most = min(int(10 * math.log10(count)), max(int(lengths.max()) // 4, 1))
        seen = sums[0, : most + 1] / sums[1, : most + 1]
        # The first is too small by 2ρ/n on average. At 1, the noise would have no variance to estimate.
        partials = [min(seen[1] * (1 + 2 / count), 1 - 0.5 / count)]
        weights, left = seen[1:2], 1 - seen[1] ** 2
        for order in range(2, most + 1):
            if not abs(unexplained := seen[order] - weights @ seen[order - 1 : 0 : -1]) < left:
                break
            partials.append(partial := unexplained / left)
            weights, left = _extended(weights, partial), left * (1 - partial**2)
        scores = np.cumsum(count * np.log1p(-np.square(partials)) + 2)
        return cls(np.array(partials[: scores.argmin() + 1]), variance, count, sums.shape[1])

    def longer(self, errors: float) -> Autoregression:
        """Raise the power at low frequencies by so many of its standard errors, and keep that of the innovations.

        The logarithm of that power is 2 Σ atanh(partial), whose terms are independent, with variance 1 / n (1 − p²).
        """
        spreads = 1 / (self.count * (1 - self.partials**2))
        moved = np.tanh(np.arctanh(self.partials) + np.minimum(errors * spreads / math.sqrt(spreads.sum()), 2))
        return replace(self, partials=moved, variance=self.variance * np.prod((1 - self.partials**2) / (1 - moved**2)))

    def spectrum(self) -> np.ndarray:
        """The transform of its covariances, for a series that is padded to twice its length."""
        correlations, weights, left = np.eye(1, self.samples + 1)[0], np.zeros(0), 1.0
        for lag in range(1, self.samples):
            correlations[lag] = weights @ correlations[lag - 1 : lag - 1 - len(weights) : -1]
            if lag <= len(self.partials):
                correlations[lag] += (partial := self.partials[lag - 1]) * left
                weights, left = _extended(weights, partial), left * (1 - partial**2)
        return self.variance * np.fft.hfft(correlations)[: self.samples + 1]


def _extended(weights: np.ndarray, partial: float) -> np.ndarray:
    return np.append(weights - partial * weights[::-1], partial)
