"""A spiking network learns the Yin-Yang task from spike times, with exact gradients.

The task is that of Kriener, Göltz and Petrovici (2022): tell whether a point of the yin-yang symbol lies in the yin,
in the yang or in a dot. Its coordinates are the times of input spikes, and the first output to fire is the answer.
Error control locates every spike, so the gradient says how each weight moves the time of the answer.

That gradient cannot wake a silent unit. A steady current therefore drives every unit toward its threshold, and an
output that has not fired by the end counts with the time at which that current would make it fire.
"""

import time
from pathlib import Path

import numpy as np
import sympy as sp

import dynamold as dm

HIDDEN, DRIVE, END, SOFTNESS = 40, 0.3, 6.0, 0.05  # time is in units of the synapses' time constant
CLASSES = ("yin", "yang", "dot")

net = dm.Network("yin_yang")
hidden, output = net.state("hidden", size=HIDDEN), net.state("output", size=3)
hidden_current, output_current = hidden.state("hidden_current"), output.state("output_current")
for v, current in ((hidden, hidden_current), (output, output_current)):
    v.dynamics, current.dynamics = current + DRIVE, -current  # the units have no leak
fired_at = net.state("fired_at", END, size=3)
fired_at.dynamics = 0

# Each unit fires at most once. An output then stays at its threshold.
input_spike = net.event("input_spike", dm.t > net.inputs("times", 5))
hidden_spike = net.event("hidden_spike", hidden > 1, {hidden: 0}, refractory=END)
net.event("output_spike", output > 1, {output: 1, fired_at: dm.t}, refractory=END)
net.connect("w_hidden", input_spike, hidden_current, init=dm.Normal(0.4, 0.8))
net.connect("w_output", hidden_spike, output_current, init=dm.Normal(2 / HIDDEN, 5 / HIDDEN))

answer = net.output("answer", fired_at + (1 - output) / DRIVE)
# The cross-entropy of a softmax over the times, and a small cost for a late answer.
target = output.data("target")
net.error = sp.log(dm.sum(sp.exp(-answer / SOFTNESS))) + dm.sum(target * (answer / SOFTNESS + 0.005 * answer**2))
net.integrate = "final"


def points(seed, each):
    """So many points of each class, in a symbol that fills the unit square, and their classes."""
    rng = np.random.default_rng(seed)
    xy = rng.uniform(0, 1, (40 * each, 2))
    xy = xy[np.hypot(*(xy - 0.5).T) < 0.5]
    left, right = (np.hypot(*(xy - [centre, 0.5]).T) for centre in (0.25, 0.75))
    classes = np.where(np.minimum(left, right) < 0.1, 2, (left > 0.25) & ((xy[:, 1] < 0.5) | (right < 0.25)))
    chosen = np.concatenate([np.flatnonzero(classes == own)[:each] for own in range(3)])
    return xy[chosen], classes[chosen]


def encoded(xy, classes):
    """The five inputs fire at times that stand for x, y, 1 − x, 1 − y and a constant."""
    times = 0.01 + 2 * np.column_stack([xy, 1 - xy, np.full(len(xy), 0.4)])
    return dm.Trials(times=[0, END], data={"times": times[:, None], "target": np.eye(3)[classes][:, None]})


trials = encoded(*points(0, 1664))
solver = "adaptive"
optimizer = dm.Adam(0.015, schedule=dm.Cosine(), clip=1)
epochs, batch, seed = 20, 32, 0


def train(seed=seed):
    model = net.compile(solver, dtype="float32", rtol=1e-3, atol=1e-3)
    return dm.train(model, trials, optimizer, epochs, batch=batch, seed=seed)


def answers(fit, xy):
    run = fit.model.simulate(fit.params, encoded(xy, np.zeros(len(xy), int)))
    return run["answer"][:, -1].argmin(axis=1), run


def accuracy(fit):
    xy, classes = points(2, 1000)
    return np.mean(answers(fit, xy)[0] == classes)


def draw(fit):
    import matplotlib.pyplot as plt

    xy, classes = points(2, 1000)
    found, run = answers(fit, xy)
    figure, (plane, raster) = plt.subplots(1, 2, figsize=(9, 4), width_ratios=[1, 1.15], layout="constrained")
    for own, name in enumerate(CLASSES):
        plane.plot(*xy[found == own].T, ".", markersize=4, label=name)
    plane.plot(*xy[found != classes].T, "kx", markersize=4, label="wrong")
    shown = np.argmin(np.hypot(*(xy - [0.75, 0.5]).T))
    plane.plot(*xy[shown], "k*", markersize=13, markerfacecolor="white", label="shown at the right")
    plane.set(aspect="equal", xlabel="x", ylabel="y", title="The answers for new points")
    rows = {"input": 0, "hidden": 9, "output": HIDDEN + 13}
    for name, first in rows.items():
        spikes = run.events[f"{name}_spike"].query(f"trial == {shown}")
        if name == "output":
            raster.scatter(spikes["time"], first + 2 * spikes["unit"], c=[f"C{unit}" for unit in spikes["unit"]])
        else:
            raster.plot(spikes["time"], first + spikes["unit"], "k|")
    for border in (6.5, HIDDEN + 10.5):
        raster.axhline(border, color="0.8", linewidth=0.8)
    raster.set(xlabel="time", title="The spikes for one point", xlim=(0, END))
    raster.set_yticks([2, 9 + HIDDEN / 2, HIDDEN + 15], rows)
    figure.legend(loc="outside lower center", ncols=5, frameon=False, markerscale=1.3)
    return figure


def main():
    began = time.perf_counter()
    fit = train()
    print(f"Correct on 3,000 new points: {accuracy(fit):.1%}, after {time.perf_counter() - began:.0f} s of training.")
    Path("out").mkdir(exist_ok=True)
    draw(fit).savefig("out/yin_yang.png", dpi=100)


if __name__ == "__main__":
    main()
