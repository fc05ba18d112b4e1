"""XOR in a 2-2-1 network.

The error prescribes the output's velocity: it must move toward its target, at a speed that depends on the distance.

Run `python examples/xor.py`, or `dynamold train examples/xor.py --out out/xor`.
"""

import dynamold as dm

net = dm.Network("xor")
x = net.inputs("x", 2)
h = net.units("h", 2)
y = net.units("y", 1)
net.connect("w", x, h)
net.connect("v", h, y)
net.error = dm.errors.nodes_toward_targets(y, y.data("target"))
net.goal = abs(y.a - y.data("target")) < 0.1

trials = dm.Trials(dt=0.25, samples=40, data={"x": [[0, 0], [0, 1], [1, 0], [1, 1]], "target": [[0], [1], [1], [0]]})
solver = "euler"
optimizer = dm.DeltaBarDelta()
epochs = 2000
seed = 0


def main():
    model = net.compile(solver)
    fit = dm.train(model, trials, optimizer, epochs, seed=seed)
    print(f"The loss fell from {fit.losses[0]:.3g} to {fit.losses[-1]:.3g} in {fit.epochs} epochs.\n")

    final = model.simulate(fit.params, trials).final
    print("x0  x1  target  output")
    for (x0, x1), (target,), (output,) in zip(final["x"], trials.data["target"][:, -1], final["y"], strict=True):
        print(f"{x0:2.0f}  {x1:2.0f}  {target:6.0f}  {output:6.3f}")


if __name__ == "__main__":
    main()
