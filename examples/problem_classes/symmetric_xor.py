"""Symmetric XOR: clamp any two of three visible units, and the third must settle on their XOR.

One network solves this with hidden units. Another has sigma-pi connections and no hidden units.
"""

import numpy as np

import dynamold as dm

PATTERNS = np.array([[0, 0, 0], [0, 1, 1], [1, 0, 1], [1, 1, 0]])
WIDE = dm.Uniform(-1, 1)


def visible_units(name):
    net = dm.Network(name)
    v = net.units("v", 3, bias=WIDE)
    v.start = 0.5
    net.error = dm.errors.nodes_toward_targets(v, v.data("target"))
    net.goal = abs(v.a - v.data("target")) < 0.1
    return net, v


def with_hidden_units(count):
    """Every unit is connected to every unit."""
    net, v = visible_units("symmetric xor")
    h = net.units("h", count, bias=WIDE)
    for target in (v, h):
        for source in (v, h):
            net.connect(f"w_{target.name}{source.name}", source, target, init=WIDE)
    return net


def with_sigma_pi():
    """Each unit receives the outputs of the other two, and their product."""
    net, v = visible_units("symmetric xor, sigma-pi")
    target, first, second = np.indices((3, 3, 3))
    net.connect("w", v, v, mask=~np.eye(3, dtype=bool), init=WIDE)
    net.connect("u", (v, v), v, mask=(first < second) & (first != target) & (second != target), init=WIDE)
    return net


net = with_hidden_units(2)

# Each pattern three times, with a different unit left free (NaN) each time.
targets, free = np.repeat(PATTERNS, 3, axis=0), np.tile(np.eye(3, dtype=bool), (4, 1))
trials = dm.Trials(dt=0.5, samples=20, data={"target": targets}, clamp={"v": np.where(free, np.nan, targets)})
solver = "euler"
optimizer = dm.DeltaBarDelta()
epochs = 10_000
until = "goal"
seed = 0


def main():
    answers = []
    for network, rule in ((net, optimizer), (with_sigma_pi(), dm.Adam(0.3))):
        model = network.compile(solver)
        fit = dm.train(model, trials, rule, epochs, seed=seed, until=until)
        print(f"{network.name}: " + ("not solved" if fit.met is None else f"solved at epoch {fit.met}"))
        answers.append(model.simulate(fit.params, trials).final["v"][free])

    print("\nclamped  target  hidden units  sigma-pi")
    for target, unit, hidden, sigma_pi in zip(targets, free, *answers, strict=True):
        clamped = " ".join(np.where(unit, "?", target.astype(str)))
        print(f"{clamped:7}  {target[unit][0]:6}  {hidden:12.2f}  {sigma_pi:8.2f}")


if __name__ == "__main__":
    main()
