"""A plastic network that stores new patterns in its synapses within one trial, after Miconi, Clune and Stanley.

Each trial shows two random patterns, and then half of one of them, which the network must complete. The patterns are
new on every trial, so training cannot store them. Instead, training tunes the plasticity that stores them.
"""

from pathlib import Path

import numpy as np
import sympy as sp

import dynamold as dm

SIZE = 24
SHOWN, CUED, SAMPLES = (slice(0, 6), slice(10, 16)), 24, 36

net = dm.Network("plastic_memory")
x, h = net.inputs("x", SIZE), net.units("h", SIZE, output=sp.tanh, bias=False)
w = net.connect("w", h, h, mask=1 - np.eye(SIZE), init=dm.Normal(0, 0.01))

# Hebb's rule. A synapse's strength is its fixed weight plus its trace times its plasticity coefficient.
trace = w.state("trace")
trace.dynamics = w.pre.out * w.post.out / 5 - trace.a / net.parameter("tau", 10.0, bounds=(1, None))
w.term = (w.w + w.parameter("plasticity", dm.Normal(0, 0.01)) * trace.a) * w.pre.out
h.dynamics = h.net + net.parameter("gain", 2.0) * x.a - h.a
net.error = dm.sum((h.out - h.data("target")) ** 2)
net.integrate = "final"


def trials(rng, count=32):
    patterns = rng.choice([-1.0, 1.0], (len(SHOWN), count, SIZE))
    wanted = patterns[rng.integers(len(SHOWN), size=count), np.arange(count)]
    stimulus = np.zeros((count, SAMPLES, SIZE))
    for pattern, samples in zip(patterns, SHOWN, strict=True):
        stimulus[:, samples] = pattern[:, None]
    stimulus[:, CUED:] = (wanted * rng.permuted(np.tile(np.arange(SIZE) % 2, (count, 1)), axis=1))[:, None]
    return dm.Trials(dt=0.5, data={"x": stimulus, "target": wanted})


solver = "euler"
optimizer = dm.Adam(0.005, schedule=dm.Cosine(), clip=1)
epochs, seed = 500, 0


def train(seed=seed):
    return dm.train(net.compile(solver), trials, optimizer, epochs, seed=seed)


def recall(fit, kept=("h", "trace")):
    """For each pattern, the fraction of missing bits recalled, with all state but `kept` erased before the cue."""
    new = trials(np.random.default_rng(1), 400)
    run, cue = fit.model.simulate(fit.params, new), new.data["x"][:, CUED]
    rest = dm.Trials(
        dt=0.5, samples=SAMPLES - CUED, data={"x": cue}, start={name: run.a[name][:, CUED] for name in kept}
    )
    answer = np.sign(fit.model.simulate(fit.params, rest, last=True).final["h"])
    wanted = new.data["target"][:, -1]
    asked = [(new.data["x"][:, samples.start] == wanted).all(axis=1, keepdims=True) for samples in SHOWN]
    return np.array([(answer == wanted)[these & (cue == 0)].mean() for these in asked])


def draw(fit):
    import matplotlib.pyplot as plt

    new = trials(np.random.default_rng(2), 1)
    run = fit.model.simulate(fit.params, new)
    figure, axes = plt.subplots(1, 3, figsize=(11, 3.4), layout="constrained")
    panels = {
        "Two patterns, then half of one": (new.data["x"][0].T, "sample", "unit"),
        "The units' outputs": (run.out["h"][0].T, "sample", "unit"),
        "The traces when the cue begins": (run.a["trace"][0, CUED], "source", "target"),
    }
    for ax, (title, (values, across, down)) in zip(axes, panels.items(), strict=True):
        figure.colorbar(
            ax.imshow(values, cmap="RdBu_r", vmin=-abs(values).max(), vmax=abs(values).max(), aspect="auto")
        )
        ax.set(title=title, xlabel=across, ylabel=down)
    return figure


def main():
    fit = train()
    for erased, kept in {"nothing": ["h", "trace"], "the activity": ["trace"], "the traces": ["h"]}.items():
        first, second = recall(fit, kept)
        print(f"With {erased} erased, it recalls {first:.1%} of the first pattern and {second:.1%} of the second.")
    Path("out").mkdir(exist_ok=True)
    draw(fit).savefig("out/plastic_memory.png", dpi=100)


if __name__ == "__main__":
    main()
