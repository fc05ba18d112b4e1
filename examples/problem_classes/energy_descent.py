"""Descent on an energy: two units learn to follow the negative gradient of a function with two minima."""

from pathlib import Path

import numpy as np
import sympy as sp

import dynamold as dm


def energy(x, y):
    """A curved valley with minima at (-1, 1/2) and (1, 1/2). It accepts SymPy expressions and NumPy arrays."""
    return (x**2 - 1) ** 2 / 4 + (y - x**2 / 2) ** 2 / 2


net = dm.Network("energy descent")
g = net.units("g", 2, output=dm.identity)
h = net.layer("h", 12, output=sp.tanh)
net.connect("w", g, h)
net.connect("v", h, g)
height = energy(dm.unit(g.a, 0), dm.unit(g.a, 1))
net.error = dm.errors.gradient_descent(g, height)


def trials(rng, count=16, samples=20):
    """New random initial states for each epoch."""
    return dm.Trials(dt=0.1, samples=samples, start={"g": rng.uniform(-1.5, 1.5, (count, 2))})


solver = "euler"
optimizer = dm.Adam(0.05, schedule=dm.Cosine())
epochs = 3000
seed = 0


def main():
    import matplotlib.pyplot as plt

    model = net.compile(solver)
    fit = dm.train(model, trials, optimizer, epochs, seed=seed)
    paths = model.simulate(fit.params, trials(np.random.default_rng(1), count=30, samples=200)).a["g"]
    first, last = energy(*paths[:, 0].T), energy(*paths[:, -1].T)
    print(f"Over 30 fresh starts, the highest energy falls from {first.max():.2f} to {last.max():.1g}.")

    figure, ax = plt.subplots(figsize=(5, 3), layout="constrained")
    grid = np.meshgrid(*[np.linspace(-1.6, 1.6, 100)] * 2)
    ax.contour(*grid, np.sqrt(energy(*grid)), levels=12, colors="orange", linewidths=0.8)
    ax.plot(*paths.T, color="C0", linewidth=1, marker="o", markersize=3, markevery=[0])
    ax.plot(*paths[:, -1].T, "kx")
    ax.set(xlabel="g[0]", ylabel="g[1]", title="Learned paths across the energy's contours")
    Path("out").mkdir(exist_ok=True)
    figure.savefig("out/energy_descent.png")
    print("Saved out/energy_descent.png")


if __name__ == "__main__":
    main()
