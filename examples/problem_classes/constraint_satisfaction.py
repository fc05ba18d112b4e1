"""Constraint satisfaction: given any two bits of (a, b, a XOR b), the network fills in the third.

It must then hold all three after the clamps are released. The weights are symmetric. The subsistence error trains a
clamped unit to receive the net input that would keep it at its value without the clamp.
"""

from pathlib import Path

import numpy as np
import sympy as sp

import dynamold as dm

PATTERNS = 2.0 * np.array([[0, 0, 0], [0, 1, 1], [1, 0, 1], [1, 1, 0]]) - 1
UNITS = 9  # the first three are visible
RELEASE = 40  # the sample at which the clamps are released

net = dm.Network("constraint satisfaction")
g = net.units("g", UNITS, output=sp.tanh)
net.connect("w", g, g, symmetric=True)
miss = dm.errors.position(g, g.data("target"))
net.error = dm.errors.soft_start(miss + dm.errors.subsistence(g), tau=4)

# Twelve trials: each pattern, with each of its bits missing in turn.
target = np.full((12, UNITS), np.nan)
target[:, :3] = PATTERNS.repeat(3, axis=0)
missing = np.tile(np.arange(3), 4)
clamp = np.full((12, 100, UNITS), np.nan)
clamp[:, :RELEASE] = target[:, None]
clamp[np.arange(12), :, missing] = np.nan
trials = dm.Trials(dt=0.1, data={"target": target}, clamp={"g": clamp})
solver = "euler"
optimizer = dm.Adam(0.05, schedule=dm.Cosine(), clip=0.1)
epochs = 4000
seed = 0


def main():
    import matplotlib.pyplot as plt

    model = net.compile(solver)
    fit = dm.train(model, trials, optimizer, epochs, seed=seed)
    run = model.simulate(fit.params, trials)
    print(f"After the release, no visible unit is off by more than {np.nanmax(abs(run.final['g'] - target)):.3f}.")

    figure, ax = plt.subplots(figsize=(5, 3), layout="constrained")
    for trial, unit in enumerate(missing):
        given = ax.plot(run.t, np.delete(run.a["g"][trial, :, :3], unit, axis=1), color="orange", linewidth=3)
        found = ax.plot(run.t, run.a["g"][trial, :, unit], color="C0", linewidth=1, zorder=3)
    release = ax.axvline(run.t[RELEASE], color="gray", linestyle="--")
    ax.legend([given[0], found[0], release], ["given bits", "missing bit", "release"], loc="center right")
    ax.set(xlabel="time", ylabel="activation", title="All twelve completions")
    Path("out").mkdir(exist_ok=True)
    figure.savefig("out/constraint_satisfaction.png")
    print("Saved out/constraint_satisfaction.png")


if __name__ == "__main__":
    main()
