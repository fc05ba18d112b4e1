"""Released mapping: the initial state is the only input.

Two units start near one corner of a square, and must move to the next corner and stay there. Each target is also the
start of other trials, so the hidden units must remember that the move has been made.
"""

from pathlib import Path

import numpy as np
import sympy as sp

import dynamold as dm

CORNERS = np.array([[1, 1], [-1, 1], [-1, -1], [1, -1]])
NEXT = np.roll(CORNERS, -1, axis=0)

net = dm.Network("released mapping")
y = net.units("y", 2, output=sp.tanh)
h = net.units("h", 6, output=sp.tanh)
net.connect("u", y, h)
net.connect("w", h, h)
net.connect("v", h, y)
approach = dm.errors.nodes_toward_targets(y, y.data("target"))
net.error = dm.errors.soft_start(approach, tau=2)


def trials(rng, each=2, samples=80):
    """New random initial states within 0.3 of each corner."""
    start = CORNERS.repeat(each, axis=0) + rng.uniform(-0.3, 0.3, (4 * each, 2))
    return dm.Trials(dt=0.1, samples=samples, start={"y": start}, data={"target": NEXT.repeat(each, axis=0)})


solver = "euler"
optimizer = dm.Adam(0.05, schedule=dm.Cosine(), clip=0.1)
epochs = 2000
seed = 0


def main():
    import matplotlib.pyplot as plt

    model = net.compile(solver)
    fit = dm.train(model, trials, optimizer, epochs, seed=seed)
    fresh = trials(np.random.default_rng(1), each=5, samples=400)
    paths = model.simulate(fit.params, fresh).a["y"]
    miss = abs(paths - fresh.data["target"])[:, -1].max()
    print(f"At five times the trained duration, no unit is off by more than {miss:.3f}.")

    figure, ax = plt.subplots(figsize=(5, 3), layout="constrained")
    for number, path in enumerate(paths):
        ax.plot(*path.T, color=f"C{number // 5}", linewidth=1, marker="o", markersize=4, markevery=[0])
    ax.plot(*paths[:, -1].T, "kx")
    ax.set(xlabel="y[0]", ylabel="y[1]", title="Released at the dots, at rest on the crosses")
    Path("out").mkdir(exist_ok=True)
    figure.savefig("out/released_mapping.png")
    print("Saved out/released_mapping.png")


if __name__ == "__main__":
    main()
