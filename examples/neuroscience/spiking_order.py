"""Leaky integrate-and-fire units learn to tell which of two tones came first.

Each tone is a pulse of current, 10 ms long, and the second follows 15 to 35 ms after the first. The answer is read
from the spikes at 100 ms. The steps are fixed, so training uses a surrogate gradient for the spikes.
"""

from pathlib import Path

import numpy as np

import dynamold as dm

SIZE = 24

net = dm.Network("spiking_order")
tones = net.inputs("tones", 2)
v = net.units("v", SIZE, output=dm.identity, bias=dm.Uniform(0.3, 0.9))
synapse = v.state("synapse")
answer = net.units("answer", 1, output=dm.identity, bias=False)
spike = net.event("spike", v.a > 1, reset={v: 0}, surrogate=0.25)
net.connect("w_in", tones, v, init=dm.Normal(0, 3))
net.connect("w", spike, synapse, init=dm.Normal(0, 0.2))
net.connect("w_out", spike, answer, init=dm.Normal(0, 0.05))
v.dynamics = (v.net + synapse.a - v.a) / 20  # time is in ms
synapse.dynamics = -synapse.a / 10
answer.dynamics = -answer.a / 30
net.error, net.integrate = dm.errors.position(answer, answer.data("first")), "final"


def trials(rng, count=32):
    """`first` is 1 if tone A leads, and −1 if tone B does."""
    first = rng.choice([-1, 1], (count, 1))
    onsets = rng.uniform(25, 40, (count, 1)) + first * rng.uniform(15, 35, (count, 1)) * [-0.5, 0.5]
    since = np.arange(101)[:, None] - onsets[:, None]
    return dm.Trials(dt=1, data={"tones": 1.0 * ((since >= 0) & (since < 10)), "first": first})


solver = "euler"
optimizer = dm.Adam(0.01, schedule=dm.Cosine(), clip=1)
epochs, seed = 200, 0
check_step = False  # the steps are part of this model


def train(seed=seed):
    return dm.train(net.compile(solver), trials, optimizer, epochs, seed=seed, check_step=check_step)


def accuracy(model, params):
    new = trials(np.random.default_rng(1), 500)
    return np.mean(model.simulate(params, new, last=True).final["answer"] * new.data["first"][:, 0] > 0)


def draw(fit):
    import matplotlib.pyplot as plt

    shown = trials(np.random.default_rng(2))
    run = fit.model.simulate(fit.params, shown)
    figure, axes = plt.subplots(
        2, 2, figsize=(9, 4.4), sharex=True, sharey="row", height_ratios=[2, 1], layout="constrained"
    )
    for (raster, readout), first, title in zip(axes.T, (1, -1), ("A, then B", "B, then A"), strict=True):
        alike = np.flatnonzero(shown.data["first"][:, 0, 0] == first)
        for tone, on in enumerate(shown.data["tones"][alike[0]].T > 0):
            raster.axvspan(run.t[on][0], run.t[on][-1] + 1, color=f"C{tone}", alpha=0.2, label=f"tone {'AB'[tone]}")
        spikes = run.events["spike"].query(f"trial == {alike[0]}")
        raster.plot(spikes["time"], spikes["unit"], "k|")
        raster.set(title=title)
        readout.plot(run.t, run.a["answer"][alike, :, 0].T, color="0.8", linewidth=0.8)
        readout.plot(run.t, run.a["answer"][alike[0]], "k")
        readout.set(xlabel="time (ms)")
    axes[0, 0].set(ylabel="unit")
    axes[1, 0].set(ylabel="answer")
    figure.legend(*raster.get_legend_handles_labels(), loc="outside right upper", frameon=False)
    return figure


def main():
    fit = train()
    before, after = (accuracy(fit.model, params) for params in (fit.model.init(seed), fit.params))
    print(f"Correct on 500 new trials: {before:.1%} before training, and {after:.1%} after.")
    Path("out").mkdir(exist_ok=True)
    draw(fit).savefig("out/spiking_order.png", dpi=100)


if __name__ == "__main__":
    main()
