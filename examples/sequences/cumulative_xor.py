"""Repeated mapping: eight units learn the parity of the number of pulses so far, which needs memory across slots."""

from pathlib import Path

import numpy as np

import dynamold as dm

SLOT = 8  # samples in a time slot: a pulse takes the first two, and the last four have a target
UNITS = 8

net = dm.Network("cumulative xor")
x = net.inputs("x", 1)
h = net.units("h", UNITS, bias=dm.Uniform(-2, 2))
net.connect("u", x, h, init=dm.Uniform(-2, 2))
net.connect("w", h, h, init=dm.Uniform(-2, 2))
net.error = dm.errors.position(h, h.data("target"))


def trials(rng, streams=8, slots=4):
    """Half the slots have a pulse. Unit 0 must answer +2 after an odd number and -2 after an even one."""
    bits = rng.integers(2, size=(streams, slots, 1))
    pulses, target = np.zeros((streams, slots, SLOT)), np.full((streams, slots, SLOT, UNITS), np.nan)
    pulses[:, :, :2] = bits
    target[:, :, -4:, 0] = 4 * (bits.cumsum(axis=1) % 2) - 2
    return dm.Trials(dt=0.5, data={"x": pulses.reshape(streams, -1, 1), "target": target.reshape(streams, -1, UNITS)})


solver = "euler"
optimizer = dm.Adam(0.1, schedule=dm.Cosine())
epochs = 4000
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

    stream = trials(np.random.default_rng(1), streams=1, slots=14)
    run = model.simulate(fit.params, stream)
    figure, (top, ax) = plt.subplots(2, figsize=(5, 3), height_ratios=(1, 3), sharex=True, layout="constrained")
    top.step(run.t, run.a["x"][0], where="post", color="gray")
    top.set(ylabel="input", title="Cumulative XOR, on a fresh stream")
    ax.plot(run.t, stream.data["target"][0, :, 0], color="orange", linewidth=5, label="target")
    ax.plot(run.t, run.a["h"][0, :, 0], label="unit 0")
    ax.set(xlabel="time", ylabel="activation")
    figure.legend(loc="outside lower center", ncols=2)
    Path("out").mkdir(exist_ok=True)
    figure.savefig("out/cumulative_xor.png")
    print("Saved out/cumulative_xor.png")


if __name__ == "__main__":
    main()
