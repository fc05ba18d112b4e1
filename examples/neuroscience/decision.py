"""A noisy perceptual decision, learnt by a network of excitatory and inhibitory units.

Two inputs carry noisy evidence for left and right. When the stimulus ends, the network must hold its choice
through a delay. Trials differ in coherence and in length.
"""

from pathlib import Path

import numpy as np
import sympy as sp

import dynamold as dm

EXCITATORY, INHIBITORY = 24, 8
SIGNS = np.repeat([1, -1], [EXCITATORY, INHIBITORY])
COHERENCES = np.array([-0.512, -0.256, -0.128, -0.064, -0.032, 0.032, 0.064, 0.128, 0.256, 0.512])
DT, TAU = 20.0, 100.0  # milliseconds
ONSET = 5  # samples before the stimulus

net = dm.Network("decision")
evidence = net.inputs("evidence", 2)
h = net.units("h", len(SIGNS), output=lambda a: (1 + sp.tanh(a)) / 2, bias=-0.5)
choice = net.layer("choice", 2)

# Dale's law: all the outgoing weights of a unit have the same sign.
w = net.connect("w", h, h, sign=SIGNS, mask=~np.eye(h.size, dtype=bool))
net.connect("w_in", evidence, h, sign=1)
net.connect("w_out", h, choice, sign=1, mask=np.tile(SIGNS > 0, (2, 1)))

h.dynamics = (h.net - h.a) / TAU
h.start = -1
h.noise = 0.1 * np.sqrt(2 / TAU)
net.error = dm.errors.position(choice, choice.data("target")) + 1e-4 * dm.sum(w.w**2) + 1e-3 * dm.sum(h.out**2)
net.integrate = "time"  # each trial counts once, however long it is


def make_trials(coherence, rng):
    """A trial for each signed coherence: rest, 300 to 800 ms of stimulus, and 300 to 1500 ms of delay."""
    offset = ONSET + rng.integers(15, 41, (len(coherence), 1))
    length = offset + rng.integers(15, 76, offset.shape)
    sample = np.arange(length.max())
    shown = (sample >= ONSET) & (sample < offset)
    means = 0.5 + np.outer(coherence, [-0.5, 0.5])[:, None]
    stimulus = shown[..., None] * (means + 0.25 * rng.normal(size=(*shown.shape, 2)))
    # NaN means that the outputs have no target until the stimulus ends.
    target = np.where((sample >= offset)[..., None], np.eye(2)[(coherence > 0).astype(int), None], np.nan)
    return dm.Trials(dt=DT, data={"evidence": stimulus, "target": target}, lengths=length[:, 0])


trials = make_trials(np.repeat(COHERENCES, 64), np.random.default_rng(1))
validation = make_trials(np.repeat(COHERENCES, 32), np.random.default_rng(2))
solver = "euler"
optimizer = dm.Adam(0.01, clip=1)
epochs, batch, patience, seed = 100, 32, 20, 0


def train(seed=seed):
    return dm.train(
        net.compile(solver), trials, optimizer, epochs, seed=seed, batch=batch, validation=validation, patience=patience
    )


def chose_right(fit, repeats=400):
    """The share of new trials at each coherence that end with the right output above the left."""
    new = make_trials(np.repeat(COHERENCES, repeats), np.random.default_rng(3))
    left, right = fit.model.simulate(fit.params, new, seed=3, last=True).final["choice"].T
    return (right > left).reshape(len(COHERENCES), repeats).mean(axis=1)


def draw(fit, shares, points):
    import matplotlib.pyplot as plt

    figure, (curve, space) = plt.subplots(1, 2, figsize=(9.6, 4), layout="constrained")
    curve.plot(100 * COHERENCES, shares, "o-", color="#0072B2")
    curve.set(title="Psychometric curve", xlabel="coherence toward right (%)", ylabel="share of rightward choices")

    coherence = np.repeat([-0.256, -0.064, 0.064, 0.256], 4)
    run = fit.model.simulate(fit.params, make_trials(coherence, np.random.default_rng(4)), seed=0)
    states = run.a["h"][~np.isnan(run.a["h"][..., 0])]
    centre = states.mean(axis=0)
    plane = np.linalg.svd(states - centre, full_matrices=False)[2][:2].T
    for side, colour, chosen in (("left", "#E69F00", coherence < 0), ("right", "#56B4E9", coherence > 0)):
        lines = space.plot(*((run.a["h"][chosen] - centre) @ plane).T, color=colour, linewidth=0.8)
        lines[0].set_label(f"evidence for {side}")
    for kind, marker in {"stable": "o", "saddle": "X", "unstable": "^", "marginal": "s"}.items():
        if found := [point.a["h"] - centre for point in points if point.kind == kind]:
            space.plot(*(found @ plane).T, marker, color="black", markeredgecolor="white", markersize=10, label=kind)
    space.set(title="Trials, and fixed points in the delay", xlabel="component 1 of h", ylabel="component 2 of h")
    space.legend(fontsize="small", frameon=False)
    for ax in (curve, space):
        ax.spines[["top", "right"]].set_visible(False)
    return figure


def main():
    fit = train()
    shares = chose_right(fit)
    correct = np.where(COHERENCES > 0, shares, 1 - shares)
    print(f"Trained for {len(fit.losses)} epochs.")
    for level in COHERENCES[COHERENCES > 0]:
        print(f"Coherence {level:5.1%}: {correct[abs(COHERENCES) == level].mean():6.1%} correct")
    points = dm.analysis.fixed_points(fit.model, fit.params, data={"evidence": 0})
    print(points)
    Path("out").mkdir(exist_ok=True)
    draw(fit, shares, points).savefig("out/decision.png", dpi=110)


if __name__ == "__main__":
    main()
