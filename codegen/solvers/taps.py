"""Groups the delayed values into taps. A tap reads a range of units at one lag, with one search of the history."""

from __future__ import annotations

import itertools
from collections.abc import Iterable

import numpy as np

from ..ir.system import System

_LONGEST_GAP = 4  # a tap spans up to this many unused units before a new tap is started


def _delay_tables(system: System) -> dict[str, np.ndarray]:
    """For each delayed value, its index in the stored quantities, its index in the lags, and its constant extra lag."""

    def joined(arrays: Iterable[str], entries: Iterable[np.ndarray]) -> np.ndarray:
        firsts = itertools.accumulate((system.arrays[name].size for name in arrays), initial=0)
        return np.concatenate([np.zeros(0, int), *(first + own for first, own in zip(firsts, entries, strict=False))])

    delays = system.delays
    return {
        "units": joined((delay.present for delay in delays), (delay.units for delay in delays)),
        "lags": joined((delay.lag for delay in delays), (delay.lags for delay in delays)),
        "fixed": np.concatenate([np.zeros(0), *(delay.fixed for delay in delays)]),
    }


def tap_tables(system: System) -> dict[str, np.ndarray]:
    """The tables that delays.pxi reads. The taps' values are concatenated in one array, called the window."""
    tables = _delay_tables(system)
    order = np.lexsort((tables["units"], tables["fixed"], tables["lags"]))
    units, lags, fixed = (tables[name][order] for name in ("units", "lags", "fixed"))
    advances = np.diff(units, prepend=0)
    begins = (np.diff(lags, prepend=-1) != 0) | (np.diff(fixed, prepend=0) != 0) | (advances > _LONGEST_GAP + 1)
    positions = np.cumsum(np.where(begins, 1, advances)) - 1
    return {
        "recalled_positions": positions[np.argsort(order)],
        "tap_starts": np.append(positions[begins], positions.max(initial=-1) + 1),
        "tap_units": units[begins],
        "tap_lags": lags[begins],
        "tap_fixed_lags": fixed[begins].view(np.int32),  # tables hold 32-bit words, and a float64 takes two
    }
