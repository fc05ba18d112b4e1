"""Measures the memory and time of a large sparse network, from its declaration to saving and loading a fit.

    python experiments/large_sparse.py

The script fails if the process ever uses 2 GB.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import resource
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import scipy.sparse
import sympy as sp

import dynamold as dm

LIMIT = 2e9  # bytes


def peak_memory() -> int:
    """The peak memory use of this process so far, in bytes."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


@contextlib.contextmanager
def measured(stage: str) -> Iterator[None]:
    wall, cpu = time.perf_counter(), sum(os.times()[:4])  # includes the compiler's time
    yield
    wall, cpu = time.perf_counter() - wall, sum(os.times()[:4]) - cpu
    print(f"{stage:<10}{wall:>9.1f}{cpu:>13.1f}{peak_memory() / 1e9:>16.2f}", flush=True)


def network(units: int, fan_in: int, rng: np.random.Generator) -> dm.Network:
    """A network whose units are driven by one input, and whose summed output must follow a target."""
    sources = np.concatenate([rng.choice(units, fan_in, replace=False) for _ in range(units)])
    rows = np.arange(units + 1) * fan_in
    mask = scipy.sparse.csr_array((np.ones(len(sources), bool), sources, rows), (units, units))
    net = dm.Network("large")
    x, h, y = net.inputs("x", 1), net.units("h", units, output=sp.tanh), net.layer("y", 1)
    net.connect("u", x, h)
    net.connect("w", h, h, mask=mask)
    net.connect("v", h, y)
    net.error = dm.errors.position(y, y.data("target"))
    return net


def delayed_sines(count: int, samples: int, rng: np.random.Generator) -> dm.Trials:
    angle = (0.2 * np.arange(samples) + rng.uniform(0, 2 * np.pi, (count, 1)))[..., None]
    return dm.Trials(dt=0.2, data={"x": np.sin(angle), "target": np.sin(angle - 1)})


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name, default in {"units": 100_000, "fan-in": 20, "trials": 16, "samples": 50, "epochs": 10}.items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default: {default:,}")
    options, rng = parser.parse_args(arguments), np.random.default_rng(0)
    if min(vars(options).values()) < 1 or options.fan_in > options.units:
        parser.error("Every number must be 1 or more, and --fan-in at most --units.")
    trials = delayed_sines(options.trials, options.samples, rng)

    print(f"{options.units:,} units with {options.fan_in} connections each")
    print(f"{options.epochs} epochs of {options.trials} trials of {options.samples} samples\n")
    print("Stage       Seconds  CPU seconds  Peak so far, GB")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "large.dynamold")
        with measured("Declare"):
            net = network(options.units, options.fan_in, rng)
        with measured("Build"):
            model = net.compile(solver="euler")
            model.loss_and_grad(model.init(0), delayed_sines(options.trials, 2, rng))  # the first call compiles
        with measured("Train"):
            # Adam moves every weight by about the rate, and the readout adds up all of those moves.
            fit = dm.train(model, trials, dm.Adam(0.5 / options.units), options.epochs, seed=0)
        with measured("Save"):
            fit.save(path)
        with measured("Load"):
            loaded = dm.load(path)
        with measured("Run again"):
            loss = loaded.model.loss(loaded.params, trials)
        print(
            f"\nThe loss went from {fit.losses[0]:.4f} to {loss:.4f}. The file has {path.stat().st_size / 1e6:.0f} MB."
        )
    if peak_memory() >= LIMIT:
        sys.exit(f"The peak of {peak_memory() / 1e9:.2f} GB is over the limit of {LIMIT / 1e9:g} GB.")


if __name__ == "__main__":
    main()
