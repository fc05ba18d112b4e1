"""Mapping: a half adder. The outputs must keep approaching their targets, by any path, until they settle there."""

from pathlib import Path

import dynamold as dm

net = dm.Network("half adder")
x = net.inputs("x", 2)
h = net.units("h", 4)
y = net.units("y", 2)
net.connect("w", x, h)
net.connect("v", h, y)
net.error = dm.errors.system_toward_target(
    y,
    y.data("target"),
    speed=1,
    power=1,
    sharpness=200,
)

bits = [[0, 0], [0, 1], [1, 0], [1, 1]]
sum_and_carry = [[0, 0], [1, 0], [1, 0], [0, 1]]
trials = dm.Trials(dt=0.25, samples=40, data={"x": bits, "target": sum_and_carry})
solver = "euler"
optimizer = dm.DeltaBarDelta()
epochs = 2000
seed = 0


def main():
    import matplotlib.pyplot as plt

    model = net.compile(solver)
    fit = dm.train(model, trials, optimizer, epochs, seed=seed)
    run = model.simulate(fit.params, dm.Trials(dt=0.25, samples=80, data={"x": bits}))
    print(
        f"At twice the trained duration, no output is off by more than {abs(run.final['y'] - sum_and_carry).max():.3f}."
    )

    figure, axes = plt.subplots(1, 2, figsize=(5, 3), sharey=True, layout="constrained")
    for unit, (ax, title) in enumerate(zip(axes, ("Sum", "Carry"), strict=True)):
        ax.plot(run.t, run.a["y"][:, :, unit].T, label=[f"{a} + {b}" for a, b in bits])
        ax.set(xlabel="time", title=title)
    axes[0].set(ylabel="activation")
    axes[1].legend()
    Path("out").mkdir(exist_ok=True)
    figure.savefig("out/mapping.png")
    print("Saved out/mapping.png")


if __name__ == "__main__":
    main()
