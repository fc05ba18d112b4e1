"""Thirty phase oscillators with conduction delays, trained toward a matrix of correlations.

Regions lie at random in a square, and signals take time to cross it. Training finds couplings that synchronise
each of three sets of regions. The first two sets are in antiphase, and the third is a quarter of a cycle from both.
The positions and the target are synthetic.
"""

from pathlib import Path

import numpy as np
import sympy as sp

import dynamold as dm

SIZE, SPEED = 30, 2.5  # a signal crosses one side of the square in 0.4 of a period
rng = np.random.default_rng(0)
PLACES = rng.uniform(size=(SIZE, 2))
LAGS = np.linalg.norm(PLACES[:, None] - PLACES, axis=2) / SPEED
OFFSETS = np.repeat([0, np.pi, np.pi / 2], SIZE // 3)
TARGET = np.cos(OFFSETS[:, None] - OFFSETS)

net = dm.Network("delayed_oscillators")
phase = net.units("phase", SIZE, output=sp.cos, bias=False)
coupling = net.connect("coupling", phase, phase, delay=LAGS, init=dm.Uniform(-0.01, 0.01))
coupling.term = coupling.w * sp.sin(coupling.pre.a - coupling.post.a)
phase.dynamics = phase.parameter("frequency", 2 * np.pi * rng.normal(1, 0.02, SIZE), trainable=False) + phase.net

# This connection carries no signal. It lets the error sum over pairs, and its weights hold their targets.
pairs = net.connect("target", phase, phase, init=TARGET, trainable=False)
pairs.term = 0
net.error = dm.sum((dm.over_time(sp.cos(pairs.post.a - pairs.pre.a)) - pairs.w) ** 2) / SIZE**2

trials = dm.Trials(dt=0.05, samples=120, start={"phase": rng.uniform(0, 2 * np.pi, (2, SIZE))})
solver = "euler"
optimizer = dm.Adam(0.02, schedule=dm.Cosine())
epochs, seed = 60, 0


def train(seed=seed):
    return dm.train(net.compile(solver), trials, optimizer, epochs, seed=seed)


def new_run(model, params):
    """A run from a new initial state, five times as long as a training trial."""
    start = np.random.default_rng(1).uniform(0, 2 * np.pi, (1, SIZE))
    return model.simulate(params, dm.Trials(dt=0.05, samples=600, start={"phase": start}))


def correlations(run):
    return np.corrcoef(run.out["phase"][0, 200:].T)


def draw(fit):
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(1, 3, figsize=(11, 3.4), layout="constrained")
    before, after = (correlations(new_run(fit.model, params)) for params in (fit.model.init(fit.seed), fit.params))
    for ax, title, matrix in zip(
        axes, ("The target", "Before training", "After"), (TARGET, before, after), strict=True
    ):
        image = ax.imshow(matrix, cmap="RdBu_r", vmin=-1, vmax=1)
        ax.set(title=title, xlabel="region", ylabel="region")
    figure.colorbar(image, label="correlation")
    return figure


def main():
    fit = train()
    miss = np.sqrt(np.mean((correlations(new_run(fit.model, fit.params)) - TARGET) ** 2))
    print(f"From a new start, the correlations miss their targets by {miss:.2f} (root mean square).")
    Path("out").mkdir(exist_ok=True)
    draw(fit).savefig("out/delayed_oscillators.png", dpi=100)


if __name__ == "__main__":
    main()
