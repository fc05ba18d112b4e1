"""A content-addressable memory: starting from any cue, four visible units settle on one of three patterns."""

from pathlib import Path

import numpy as np

import dynamold as dm

PATTERNS = 2.0 * np.array([[1, 1, -1, -1], [-1, 1, 1, -1], [1, -1, -1, 1]])
STRENGTHS = (0.5, 0.3, 0.2)
DT = 0.25


def network(visible):
    """Visible units that start at the cue, and three hidden ones, all connected to all."""
    net, wide = dm.Network("memory"), dm.Uniform(-1, 1)
    v = net.units("v", visible, bias=wide)
    h = net.units("h", 3, bias=wide)
    for target in (v, h):
        for source in (v, h):
            net.connect(f"w_{target.name}{source.name}", source, target, init=wide)
    v.start = v.data("cue")
    return net


def cues(patterns):
    """128 uniform cues to place the borders of the basins, and 128 near each pattern to make its attractor accurate."""
    rng, shape = np.random.default_rng(1), (128, patterns.shape[1])
    close = [pattern + rng.uniform(-0.5, 0.5, shape) for pattern in patterns]
    return dm.Trials(dt=DT, samples=40, data={"cue": np.vstack([rng.uniform(-3, 3, shape), *close])})


net = network(4)
net.error = dm.errors.memory(net.groups["v"], PATTERNS, STRENGTHS)

trials = cues(PATTERNS)
solver = "euler"
optimizer = dm.Adam(0.07, clip=0.3, schedule=dm.Cosine())
batch = 16
epochs = 300
seed = 0


def probes(patterns):
    """1000 cues that training never saw."""
    return np.random.default_rng(2).uniform(-3, 3, (1000, patterns.shape[1]))


def recall(model, params, cue, patterns=PATTERNS, samples=80):
    """For each cue, the index of the pattern that the network recalls to within 0.1 in every unit, or -1 for none."""
    released = dm.Trials(dt=DT, samples=samples, data={"cue": cue})
    final = model.simulate(params, released, last=True, strict=False).final["v"]
    reached = (abs(final[:, None] - patterns) < 0.1).all(axis=2)
    return np.where(reached.any(axis=1), reached.argmax(axis=1), -1)


def solved(model, params, patterns=PATTERNS, samples=80) -> bool:
    """Whether each pattern recalls itself, and 95% of the probes recall some pattern."""
    if recall(model, params, patterns, patterns, samples).tolist() != list(range(len(patterns))):
        return False
    return bool(np.mean(recall(model, params, probes(patterns), patterns, samples) >= 0) >= 0.95)


def main():
    import matplotlib.pyplot as plt

    model = net.compile(solver)
    fit = dm.train(model, trials, optimizer, epochs, seed=seed, batch=batch)
    recalled = recall(model, fit.params, probes(PATTERNS))
    print("Solved:", solved(model, fit.params))
    for index, (pattern, strength) in enumerate(zip(PATTERNS, STRENGTHS, strict=True)):
        print(f"{pattern}, of strength {strength}, draws {np.mean(recalled == index):.0%} of the cues")

    # Three patterns lie in one plane, so the paths are drawn in it.
    plane = np.linalg.qr((PATTERNS[1:] - PATTERNS[0]).T)[0]
    run = model.simulate(fit.params, dm.Trials(dt=DT, samples=80, data={"cue": probes(PATTERNS)[:150]}))
    figure, ax = plt.subplots(figsize=(5.5, 4.5), layout="constrained")
    for path, index in zip(run.a["v"] @ plane, recalled, strict=False):
        ax.plot(*path.T, color=f"C{index}" if index >= 0 else "gray", linewidth=0.5, marker=".", markevery=[0])
    for index, place in enumerate(PATTERNS @ plane):
        ax.plot(*place, "*", color=f"C{index}", markersize=18, mec="black", label=f"strength {STRENGTHS[index]}")
    ax.set(aspect="equal", title="150 cues and their paths, in the plane of the patterns")
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    Path("out").mkdir(exist_ok=True)
    figure.savefig("out/memory.png")
    print("Saved out/memory.png")


if __name__ == "__main__":
    main()
