"""A continuous-time recurrent network learns how a pump's voltage drives the level in the lower of two tanks.

The CSV file has a training record (uEst, yEst) and a test record (uVal, yVal), in volts and 4 s apart.
docs/real-data.md says where to get it, and how the noise and the penalty were chosen.
"""

import argparse
from pathlib import Path

import numpy as np
import sympy as sp

import dynamold as dm

UNITS, STEP = 16, 4.0
# The training record's means and standard deviations. The equations use them, so the model works in volts.
PUMP_MEAN, PUMP_SPREAD, LEVEL_MEAN, LEVEL_SPREAD = 2.8, 1.0, 5.6, 2.2

net = dm.Network("cascaded tanks")
pump = net.inputs("pump", 1, output=lambda volts: (volts - PUMP_MEAN) / PUMP_SPREAD)
h = net.units("h", UNITS, output=sp.tanh, bias=0.0)
level = net.layer("level", 1, bias=LEVEL_MEAN)
drive = net.connect("B", pump, h, init=dm.Normal(0, 0.5))
recurrent = net.connect("W", h, h, init=dm.Normal(0, 0.5 / UNITS**0.5))
readout = net.connect("C", h, level, init=dm.Normal(0, 0.1))
readout.term = LEVEL_SPREAD * readout.w * readout.pre.out

tau = sp.exp(h.parameter("log_tau", np.linspace(np.log(8), np.log(200), UNITS)))
h.dynamics = (h.net - h.a) / tau
h.start = h.parameter("first", 0.0)

# Constants that are not trained can be changed in `params`, without building a new kernel.
noise = net.parameter("noise", 0.3, trainable=False)  # the standard deviation on each unit's input at each step
penalty = net.parameter("penalty", 1e-3, trainable=False)
h.noise = noise * STEP**0.5 / tau
misfit = dm.sum((level - level.data("measured")) ** 2) / LEVEL_SPREAD**2
net.error = misfit + penalty * sum(dm.sum(c.w**2) for c in (drive, recurrent, readout))


def read_trials(path, record="Est"):
    return dm.Trials.read(path, {"pump": f"u{record}", "measured": f"y{record}"}, dt=STEP)


solver = "exponential-euler"  # noise needs a fixed step
dtype = "float32"
optimizer = dm.Adam(0.01, schedule=dm.Cosine(), clip=1)
epochs = 2000
seed = 0


def main(path):
    import matplotlib.pyplot as plt

    model = net.compile(solver, dtype=dtype)
    fit = dm.train(model, read_trials(path), optimizer, epochs, seed=seed)

    figure, axes = plt.subplots(2, figsize=(8, 5), sharex=True, layout="constrained")
    for ax, record, title in zip(axes, ("Est", "Val"), ("Training record", "Test record"), strict=True):
        trials = read_trials(path, record)
        measured, modelled = trials.data["measured"][0], model.simulate(fit.params, trials, noise=False)["level"][0]
        print(f"{title}: RMSE {np.sqrt(np.mean((modelled - measured) ** 2)):.3f} V")
        ax.plot(trials.times, measured, color="black", label="measured")
        ax.plot(trials.times, modelled, label="free run")
        ax.set(title=title, ylabel="level (V)")
    axes[0].legend()
    axes[1].set_xlabel("time (s)")
    Path("out").mkdir(exist_ok=True)
    figure.savefig("out/cascaded_tanks.png")
    print("Saved out/cascaded_tanks.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", help="the CSV file")
    main(parser.parse_args().path)
