"""The cubic spline through an input's samples. Its second derivatives at the samples are linear in the values."""

from __future__ import annotations

from typing import Any

import numpy as np

from .trials import Trials


class Spline:
    """SciPy's not-a-knot spline for all trials at once. It ends where a trial does, and begins anew at a repeated time.

    The arrays have shape `(trials, samples, units)`.
    """

    def __init__(self, trials: Trials) -> None:
        from scipy.sparse import diags_array, linalg

        self._inside = np.arange(trials.samples) < trials.lengths[:, None]
        gaps = np.diff(np.where(self._inside & np.isfinite(trials.times), trials.times, np.nan), append=np.nan).ravel()
        after = np.nan_to_num(gaps)
        before, interior = np.roll(after, 1), (after > 0) & (np.roll(after, 1) > 0)
        # Between its ends, the spline's slope is continuous. Each row is scaled to a size near 1.
        with np.errstate(divide="ignore", invalid="ignore"):
            left, right = np.where(interior, np.array([before, after]) / (before + after), 0)
            rise, fall = np.where(interior, 6 / np.array([before, after]) / (before + after), 0)
        bands = {-2: 0 * left, -1: left.copy(), 0: np.where(interior, 2.0, 1.0), 1: right.copy(), 2: 0 * left}
        # At an end, the third derivative is that of the next interval. Three samples make a parabola.
        for way, near in ((1, left), (-1, right)):
            end, long = ~interior & np.roll(interior, -way), np.roll(interior, -2 * way)
            share = np.where(long, np.roll(near, -way), 0)[end]
            bands[0][end], bands[way][end], bands[2 * way][end] = 1 - share, -1, share

        def banded(rows: dict[int, np.ndarray]) -> Any:
            rows = {k: row[max(-k, 0) : len(row) - max(k, 0)] for k, row in rows.items() if abs(k) < len(row)}
            return diags_array(list(rows.values()), offsets=list(rows), format="csc")

        self._factors, self._differences = linalg.splu(banded(bands)), banded({-1: rise, 0: -rise - fall, 1: fall})

    def curvatures(self, values: np.ndarray) -> np.ndarray:
        found = self._factors.solve(self._differences @ self._flat(values))
        return np.ascontiguousarray(found).reshape(*self._inside.shape, -1)

    def pull_back(self, adjoints: np.ndarray) -> np.ndarray:
        """The gradient with respect to the values, from that with respect to the curvatures."""
        return (self._differences.T @ self._factors.solve(self._flat(adjoints), "T")).reshape(adjoints.shape)

    def _flat(self, array: np.ndarray) -> np.ndarray:
        return np.where(self._inside[:, :, None], array, 0.0).reshape(-1, array.shape[2]).astype(float)
