"""A pulse with the same shape from any initial value. The error prescribes the velocity over time, not the position."""

from pathlib import Path

import numpy as np
import sympy as sp

import dynamold as dm

net = dm.Network("pulse")
y = net.units("y", 1, output=dm.identity)
h = net.units("h", 4, output=sp.tanh)
net.connect("hold", y, y)
net.connect("w", h, h)
net.connect("v", h, y)
net.error = dm.errors.velocity(y, y.data("slope"))

times = np.arange(100) / 10
shape = np.exp(-((times - 4) ** 2) / 2)
slope = np.diff(shape, append=0) * 10
trials = dm.Trials(times=times, start={"y": [[-1], [0], [1]]}, data={"slope": slope.reshape(1, -1, 1)})
solver = "euler"
optimizer = dm.Adam(0.05, schedule=dm.Cosine(), clip=0.1)
epochs = 10_000
seed = 0


def main():
    import matplotlib.pyplot as plt

    model = net.compile(solver)
    fit = dm.train(model, trials, optimizer, epochs, seed=seed)
    starts = np.array([[-2.5], [-1.2], [0.3], [2]])  # none of these was used in training
    paths = model.simulate(fit.params, dm.Trials(times=times, start={"y": starts})).a["y"][:, :, 0]
    print(f"From new starts, the shape is never off by more than {abs(paths - starts - shape).max():.3f}.")

    figure, ax = plt.subplots(figsize=(5, 3), layout="constrained")
    asked = ax.plot(times, (starts + shape).T, color="orange", linewidth=5)
    learned = ax.plot(times, paths.T, color="C0")
    figure.legend([asked[0], learned[0]], ["start + shape", "learned"], loc="outside lower center", ncols=2)
    ax.set(xlabel="time", ylabel="activation", title="One pulse, from four new starts")
    Path("out").mkdir(exist_ok=True)
    figure.savefig("out/pulse.png")
    print("Saved out/pulse.png")


if __name__ == "__main__":
    main()
