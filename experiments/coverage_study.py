"""Measures how often 95% intervals cover the true value: `python experiments/coverage_study.py`.

Each seeded data set is the closed-form curve of a dose that is absorbed and eliminated, at 15 unevenly spaced times,
with Gaussian noise. With --correlation, the readings are many and evenly spaced, and neighbours share their noise.
"""

from __future__ import annotations

import argparse
import functools

import numpy as np
import pandas as pd
from scipy import signal, stats

import dynamold as dm

TRUTH = {"absorption": 1.5, "elimination": 0.1, "volume": 0.5}
TIMES = np.array([0, 0.25, 0.5, 0.75, 1, 1.5, 2, 3, 4, 6, 8, 10, 12, 16, 24])
DOSE, NOISE, LEVEL, BAND_AT = 4.0, 0.4, 0.95, 4


@functools.cache
def model() -> dm.Model:
    net = dm.Network("dose")
    gut, blood = net.state("gut", DOSE), net.state("blood")
    ka, ke, volume = (net.parameter(name, guess, scale="log") for name, guess in zip(TRUTH, (1, 0.2, 1), strict=True))
    gut.dynamics, blood.dynamics = -ka * gut, ka * gut / volume - ke * blood
    net.observe("seen", blood)
    return net.compile()


def exact(times: np.ndarray) -> np.ndarray:
    ka, ke, volume = TRUTH.values()
    return DOSE * ka / (volume * (ka - ke)) * (np.exp(-ke * times) - np.exp(-ka * times))


def coverage(count: int, times: np.ndarray = TIMES, correlation: float = 0.0) -> pd.DataFrame:
    """The fraction of data sets in which each kind of interval contains the true value."""
    covered, probe = [], dm.Trials(times=[BAND_AT], t0=0)
    for seed in range(count):
        shocks = np.random.default_rng(seed).normal(0, NOISE, len(times))
        shocks[1:] *= (1 - correlation**2) ** 0.5  # so that every reading has the same variance
        seen = exact(times) + signal.lfilter([1], [1, -correlation], shocks)
        fit = dm.train(model(), dm.Trials(times=times, data={"seen": seen}), progress=False)
        found = dm.analysis.uncertainty(fit)
        reach, band = stats.t.isf((1 - LEVEL) / 2, found.degrees_of_freedom), found.band("blood", probe, LEVEL)
        own = {("band", f"blood at t = {BAND_AT}"): band.lower.item() <= exact(probe.times).item() <= band.upper.item()}
        for name, true in TRUTH.items():
            own["standard error", name] = abs(fit.params[name] - true) <= reach * found.errors[name]
            if not correlation:
                lower, upper = found.interval(name, LEVEL)
                own["profile", name] = lower <= true <= upper
        covered.append(own)
    return pd.DataFrame({"covered": {key: np.mean([own[key] for own in covered]) for key in sorted(covered[0])}})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=400, help="the number of data sets")
    parser.add_argument("--correlation", type=float, default=0.0, help="of the noise of neighbouring readings")
    arguments = parser.parse_args()
    for times in [np.linspace(0, 24, size) for size in (60, 200, 1000)] if arguments.correlation else [TIMES]:
        table = coverage(arguments.count, times, arguments.correlation)
        print(f"{len(times):,} readings", table.to_string(float_format="{:.2%}".format), sep="\n")
