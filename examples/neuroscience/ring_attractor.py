"""A ring attractor with one trained kernel.

A brief cue points somewhere on a ring of 32 units, and a bump of activity must stay there when it is gone. All the
units share one kernel, so cues from a quarter of the ring are enough to train the whole ring.
"""

from pathlib import Path

import numpy as np

import dynamold as dm

SIZE = 32
PREFERRED = 2 * np.pi * np.arange(SIZE) / SIZE
DT, CUE = 0.25, 8  # the step in time constants, and the length of the cue in samples

net = dm.Network("ring_attractor")
cue, h = net.inputs("cue", SIZE), net.units("h", SIZE, bias=False)
kernel = net.connect("kernel", h, h, tie=dm.ties.ring(SIZE, symmetric=True))
h.dynamics = h.net + net.parameter("drive", 0.0) + cue.a - h.a
h.noise = 0.1
net.error = dm.sum((h.out - h.data("target")) ** 2) + 3e-4 * dm.sum(kernel.w**2)


def make_trials(angles, samples=60):
    alignment = np.cos(PREFERRED - angles[:, None, None])
    sample = np.arange(samples)[:, None]
    target = np.where(sample < 2 * CUE, np.nan, 0.9 * np.exp(2 * (alignment - 1)))
    return dm.Trials(dt=DT, data={"cue": (sample < CUE) * 2 * alignment, "target": target})


trials = make_trials(np.random.default_rng(1).uniform(0, np.pi / 2, 16))
solver = "euler"
optimizer = dm.Adam(0.05, schedule=dm.Cosine(), clip=1)
epochs, seed = 600, 0


def train(seed=seed):
    return dm.train(net.compile(solver), trials, optimizer, epochs, seed=seed)


def remembered(fit, angles, noise=False):
    """The angle in radians between the bump and the cue, after ten times the length of a training trial."""
    out = fit.model.simulate(fit.params, make_trials(angles, 600), seed=0, noise=noise, last=True).out["h"][:, -1]
    return np.angle(out @ np.exp(1j * PREFERRED) / np.exp(1j * angles))


def draw(fit):
    import matplotlib.pyplot as plt

    figure, (weights, activity, bumps) = plt.subplots(1, 3, figsize=(11, 3.4), layout="constrained")
    degrees, cues = np.degrees(PREFERRED), [200, 45, 120, 280]
    weights.plot(degrees - 180, fit.model.weights(fit.params, "kernel")[SIZE // 2], "o-")
    weights.set(title="The trained kernel", xlabel="from source to target (°)", ylabel="weight")
    run = fit.model.simulate(fit.params, make_trials(np.radians(cues), 600), seed=0)
    figure.colorbar(activity.pcolormesh(run.t, degrees, run.out["h"][0].T), label="output")
    activity.set(title="A cue at 200°, gone at time 2", xlabel="time", ylabel="preferred direction (°)")
    bumps.plot(degrees, run.out["h"][:, -1].T)
    bumps.set(title="Four bumps at time 150", xlabel="preferred direction (°)", ylabel="output")
    for number, angle in enumerate(cues):
        bumps.axvline(angle, color=f"C{number}", linestyle=":")
    for ax in (weights, bumps):
        ax.spines[["top", "right"]].set_visible(False)
    return figure


def main():
    fit, angles = train(), np.random.default_rng(2).uniform(0, 2 * np.pi, 200)
    print(f"Without noise, the bump ends at most {np.degrees(abs(remembered(fit, angles)).max()):.2f}° from the cue.")
    print(f"With noise, its standard deviation is {np.degrees(remembered(fit, angles, noise=True).std()):.1f}°.")
    Path("out").mkdir(exist_ok=True)
    draw(fit).savefig("out/ring_attractor.png", dpi=100)


if __name__ == "__main__":
    main()
