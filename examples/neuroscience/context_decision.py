"""A context-dependent decision, after Mante, Sussillo, Shenoy and Newsome.

Noisy evidence about motion and colour arrives together, and a context cue says which is relevant. The network must
integrate that evidence and hold the sum, whose sign is its choice. It learns a line attractor for each context.
"""

from pathlib import Path

import numpy as np
import sympy as sp

import dynamold as dm

CONTEXTS = ("motion", "colour")
DT, TAU = 20.0, 100.0  # milliseconds
ONSET, OFFSET, SAMPLES = 10, 50, 100

net = dm.Network("context_decision")
evidence, context = net.inputs("evidence", 2), net.inputs("context", 2)
h, total = net.units("h", 32, output=sp.tanh), net.layer("total", 1)
net.connect("w", h, h)
net.connect("w_evidence", evidence, h)
net.connect("w_context", context, h)
net.connect("w_out", h, total)
h.dynamics = (h.net - h.a) / TAU
net.error = dm.errors.position(total, total.data("target"))


def make_trials(cued, coherence, rng):
    """`cued` is each trial's context, 0 or 1, and `coherence` is its mean evidence for motion and for colour."""
    stimulus = np.zeros((len(cued), SAMPLES, 2))
    stimulus[:, ONSET:OFFSET] = rng.normal(coherence[:, None], 1, (len(cued), OFFSET - ONSET, 2))
    relevant = stimulus[np.arange(len(cued)), :, cued, None]
    target = (relevant.cumsum(axis=1) - relevant) / (OFFSET - ONSET)
    return dm.Trials(dt=DT, data={"evidence": stimulus, "context": np.eye(2)[cued], "target": target})


rng = np.random.default_rng(1)
trials = make_trials(np.arange(512) % 2, rng.uniform(-0.8, 0.8, (512, 2)), rng)
solver = "euler"
optimizer = dm.Adam(0.01, schedule=dm.Cosine(), clip=1)
epochs, batch, seed = 150, 32, 0


def train(seed=seed):
    return dm.train(net.compile(solver), trials, optimizer, epochs, seed=seed, batch=batch)


def new_run(fit, cued, count=2000):
    """The coherences and the run of new trials in one context."""
    rng = np.random.default_rng(2)
    coherence = rng.choice(np.linspace(-0.7, 0.7, 8), (count, 2))
    return coherence, fit.model.simulate(fit.params, make_trials(np.full(count, cued), coherence, rng))


def line_attractor(fit, cued):
    _, run = new_run(fit, cued, 100)
    return dm.analysis.slow_points(fit.model, fit.params, run, data={"evidence": 0, "context": np.eye(2)[cued]})


def draw(results):
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(2, 2, figsize=(9.6, 6.4), layout="constrained")
    for cued, (curves, space) in enumerate(axes):
        coherence, run, points = results[cued]
        right, levels = run.final["total"][:, 0] > 0, np.unique(coherence)
        for name, values in zip(CONTEXTS, coherence.T, strict=True):
            curves.plot(levels, [right[values == level].mean() for level in levels], "o-", label=f"of {name}")
        curves.set(
            title=f"Choices when {CONTEXTS[cued]} counts", xlabel="coherence", ylabel="share of positive choices"
        )
        curves.legend(frameon=False)
        curves.spines[["top", "right"]].set_visible(False)
        points.plot(space).set_title("Trials, and slow points without evidence")
    return figure


def main():
    fit, results = train(), []
    for cued, name in enumerate(CONTEXTS):
        coherence, run = new_run(fit, cued)
        correct = np.mean(run.final["total"][:, 0] * coherence[:, cued] > 0)
        print(f"When {name} counts, {correct:.1%} of new trials are decided correctly.")
        print(points := line_attractor(fit, cued))
        results.append((coherence, run, points))
    Path("out").mkdir(exist_ok=True)
    draw(results).savefig("out/context_decision.png", dpi=110)


if __name__ == "__main__":
    main()
