"""The cascaded tanks from their physics: Torricelli's law and overflow, fitted by least squares from several starts.

It reads the same CSV file as cascaded_tanks.py. docs/real-data.md says where to get it.
"""

import argparse
from pathlib import Path

import numpy as np
import sympy as sp

import dynamold as dm

# Levels are in the sensor's volts. The upper level is not measured, so its brim only sets its scale.
FULL = 10

net = dm.Network("tanks grey box")
pump = net.inputs("pump", 1)
upper = net.state("upper", net.parameter("first_upper", dm.Uniform(3, 7), bounds=(0, FULL)))
lower = net.state("lower", net.parameter("first_lower", 5.0, bounds=(0, FULL)))


def drain(tank):
    """Torricelli's law, and a loss in proportion to the level. Both stop when the tank is empty."""
    height = sp.Max(tank, 0)
    root = height / sp.sqrt(height + 1e-3)  # the square root, with a finite slope at 0
    flow = positive(f"{tank.name}_outlet", 0.05) * root + optional(f"{tank.name}_linear", losses) * height
    return dm.named(f"{tank.name}_drain", sp.Max(flow, 0))


def overflow(tank, gain, brim):
    """A full tank loses whatever it would gain. The solver locates the moments at which this begins and ends."""
    return dm.named(f"{tank.name}_overflow", sp.Piecewise((gain, (tank >= brim) & (gain > 0)), (0, True)))


def optional(name, switch):
    return switch * net.parameter(name, 0.0)


def positive(name, guess):
    return net.parameter(name, dm.LogUniform(guess / 1.5, guess * 1.5), scale="log")


# At 1, each of these adds terms to the textbook model. Cross-validation on the training record chose their values.
offsets = net.parameter("offsets", 0.0, trainable=False)
losses = net.parameter("losses", 1.0, trainable=False)
curved = net.parameter("curved", 0.0, trainable=False)

offset = optional("sensor_offset", offsets)
drive = pump + optional("pump_offset", offsets) + optional("pump_curvature", curved) * (pump - 3) ** 2
falling = drain(upper)
upper_gain = dm.named("upper_gain", positive("pump_gain", 0.04) * sp.Max(drive, 0) - falling)  # the pump cannot suck
spilled = overflow(upper, upper_gain, FULL)
caught = net.parameter("caught", dm.Uniform(0.2, 0.8), bounds=(0, 1))  # the share of it that lands in the lower tank
lower_gain = dm.named("lower_gain", positive("area_ratio", 1.0) * (falling + caught * spilled) - drain(lower))

upper.dynamics = upper_gain - spilled
lower.dynamics = lower_gain - overflow(lower, lower_gain, FULL - offset)
net.observe("level", lower + offset)


def read_trials(path, record="Est"):
    return dm.Trials.read(path, {"pump": f"u{record}", "level": f"y{record}"}, dt=4.0)


starts = 8


def main(path, starts=starts):
    import matplotlib.pyplot as plt

    model = net.compile()
    fits = dm.train_many(model, read_trials(path), seeds=range(starts))
    fit = min((fit for fit in fits if not fit.failure), key=lambda fit: fit.losses[-1])
    for name, value in fit.params.items():
        print(f"{name:16}{value:8.4f}")

    figure, axes = plt.subplots(2, figsize=(8, 5), sharex=True, layout="constrained")
    for ax, record, title in zip(axes, ("Est", "Val"), ("Training record", "Test record"), strict=True):
        trials = read_trials(path, record)
        run, measured = model.simulate(fit.params, trials), trials.data["level"][0]
        print(f"{title}: RMSE {np.sqrt(np.mean((run['level'][0] - measured) ** 2)):.3f} V")
        ax.plot(run.t, measured, color="black", label="measured")
        ax.plot(run.t, run["level"][0], label="free run")
        ax.plot(run.t, run["upper"][0], linestyle=":", label="upper tank, inferred")
        ax.set(title=title, ylabel="level (V)")
    figure.legend(handles=axes[0].lines, loc="outside upper center", ncols=3)
    axes[1].set_xlabel("time (s)")
    Path("out").mkdir(exist_ok=True)
    figure.savefig("out/tanks_grey_box.png")
    print("Saved out/tanks_grey_box.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", help="the CSV file")
    main(parser.parse_args().path)
