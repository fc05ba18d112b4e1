"""Repeated mapping: two units learn to remember which of two inputs pulsed last."""

from pathlib import Path

import numpy as np

import dynamold as dm

SLOT = 10  # samples in a time slot: a pulse takes the first two, and the last four have a target

net = dm.Network("flip-flop")
x = net.inputs("x", 2)
h = net.units("h", 2)
net.connect("u", x, h, init=dm.Uniform(-1, 1))
net.connect("w", h, h, init=dm.Uniform(-1, 1))
net.error = dm.errors.position(h, h.data("target"))


def trials(rng, streams=4, slots=6):
    """Each slot has a set pulse (0), a reset pulse (1) or no pulse (2). Only unit 0 has a target, of +2 or -2."""
    events = rng.integers(3, size=(streams, slots))
    events[:, 0] = rng.integers(2, size=streams)
    latest = np.maximum.accumulate(np.where(events < 2, np.arange(slots), 0), axis=1)
    pulses, target = np.zeros((streams, slots, SLOT, 2)), np.full((streams, slots, SLOT, 2), np.nan)
    pulses[:, :, :2] = events[..., None, None] == [0, 1]
    target[:, :, -4:, 0] = 2 - 4 * np.take_along_axis(events, latest, axis=1)[..., None]
    return dm.Trials(dt=0.5, data={"x": pulses.reshape(streams, -1, 2), "target": target.reshape(streams, -1, 2)})


solver = "euler"
optimizer = dm.Adam(0.1, schedule=dm.Cosine())
epochs = 1500
seed = 0


def solved(model, params) -> bool:
    """Whether unit 0 is within 1 of its target at the end of each slot, in a new stream of 200 slots."""
    stream = trials(np.random.default_rng(2024), streams=1, slots=200)
    miss = model.simulate(params, stream).a["h"] - stream.data["target"]
    return bool((abs(miss[0, SLOT - 1 :: SLOT, 0]) < 1).all())


def main():
    import matplotlib.pyplot as plt

    model = net.compile(solver)
    fit = dm.train(model, trials, optimizer, epochs, seed=seed)
    print("Right on all of 200 fresh slots:", solved(model, fit.params))

    stream = trials(np.random.default_rng(1), streams=1, slots=12)
    run = model.simulate(fit.params, stream)
    figure, (top, ax) = plt.subplots(2, figsize=(5, 3), height_ratios=(1, 3), sharex=True, layout="constrained")
    top.step(run.t, run.a["x"][0] * [1, -1], where="post", color="gray")
    top.set(yticks=[-1, 1], yticklabels=["reset", "set"], title="A flip-flop, on a fresh stream")
    ax.plot(run.t, stream.data["target"][0, :, 0], color="orange", linewidth=5, label="target")
    ax.plot(run.t, run.a["h"][0, :, 0], label="unit 0")
    ax.set(xlabel="time", ylabel="activation")
    figure.legend(loc="outside lower center", ncols=2)
    Path("out").mkdir(exist_ok=True)
    figure.savefig("out/flip_flop.png")
    print("Saved out/flip_flop.png")


if __name__ == "__main__":
    main()
