"""Trains the examples of docs/guides/neuroscience.md from several seeds, and prints the figures of that page.

python experiments/neuroscience_seeds.py
"""

from __future__ import annotations

import argparse
from types import ModuleType

import numpy as np
import pandas as pd
from outcomes import example

import dynamold as dm


def context_decision(task: ModuleType, fit: dm.Fit) -> dict[str, float]:
    figures = {}
    for cued, name in enumerate(task.CONTEXTS):
        coherence, run = task.new_run(fit, cued)
        points = task.line_attractor(fit, cued)
        total = run.a["total"][..., 0]
        rates = np.sort([point.eigenvalues.real for point in points]) * task.TAU
        figures |= {
            f"{name}: correct, %": 100 * np.mean(total[:, -1] * coherence[:, cued] > 0),
            f"{name}: slow points": len(points),
            f"{name}: median size of the first eigenvalue, 1/tau": np.median(abs(rates[:, -1])),
            f"{name}: median of the second, 1/tau": np.median(rates[:, -2]),
            f"{name}: RMS drift in the last 900 ms": np.sqrt(np.mean((total[:, -1] - total[:, -46]) ** 2)),
        }
    return figures


def latent_spikes(task: ModuleType, fit: dm.Fit) -> dict[str, float]:
    rates = np.exp(task.infer(fit, task.held_out_counts).a["log_rate"])
    return {"bits a spike": task.bits_per_spike(rates), "of the true rates": task.bits_per_spike(task.held_out_rates)}


def plastic_memory(task: ModuleType, fit: dm.Fit) -> dict[str, float]:
    return {
        f"pattern {number}, with {' and '.join(kept)} kept, %": 100 * share
        for kept in (["h", "trace"], ["trace"], ["h"])
        for number, share in enumerate(task.recall(fit, kept), 1)
    }


def ring_attractor(task: ModuleType, fit: dm.Fit) -> dict[str, float]:
    angles = np.random.default_rng(2).uniform(0, 2 * np.pi, 200)
    return {
        "largest drift, degrees": np.degrees(abs(task.remembered(fit, angles)).max()),
        "spread with noise, degrees": np.degrees(task.remembered(fit, angles, noise=True).std()),
    }


def yin_yang(task: ModuleType, fit: dm.Fit) -> dict[str, float]:
    return {"correct, %": 100 * task.accuracy(fit)}


def main(arguments: list[str] | None = None) -> None:
    known = (context_decision, latent_spikes, plastic_memory, ring_attractor, yin_yang)
    studies = {study.__name__: study for study in known}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, default=8, help="how many; default: 8")
    parser.add_argument("--only", choices=studies, help="one example")
    options = parser.parse_args(arguments)
    if options.seeds < 1:
        parser.error("--seeds must be 1 or more.")
    for name in [options.only] if options.only else studies:
        task = example(name)
        table = pd.DataFrame(studies[name](task, task.train(seed)) for seed in range(options.seeds))
        print(f"{name}, by seed", table.T.to_string(float_format="{:.3g}".format), "", sep="\n", flush=True)


if __name__ == "__main__":
    main()
