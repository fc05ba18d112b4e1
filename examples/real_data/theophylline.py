"""Absorption and elimination of one oral dose of theophylline, for twelve subjects together and for each.

The CSV file has the columns Subject, Dose, Time and conc. docs/real-data.md says where to get it.
"""

import argparse
from pathlib import Path

import numpy as np

import dynamold as dm

NAMES = ("absorption", "elimination", "volume")


def declare(by=None):
    net = dm.Network("theophylline")
    gut, blood = (net.units(name, 1, output=dm.identity, bias=False) for name in ("gut", "blood"))
    absorption = net.parameter("absorption", 1.0, scale="log", by=by)  # per hour
    elimination = net.parameter("elimination", 0.1, scale="log", by=by)
    volume = net.parameter("volume", 0.5, scale="log", by=by)  # litres per kilogram
    gut.dynamics = -absorption * gut.a
    blood.dynamics = absorption * gut.a / volume - elimination * blood.a
    net.error, net.integrate = dm.errors.position(blood, blood.data("measured")), "sum"
    return net


def read_trials(path):
    columns = {"time": "Time", "trial": "Subject", "start": {"gut": "Dose"}, "by": {"subject": "Subject"}}
    return dm.Trials.read(path, {"measured": "conc"}, **columns)


net = declare()
optimizer = dm.LevenbergMarquardt()
epochs = 100


def main(path):
    import matplotlib.pyplot as plt

    trials = read_trials(path)
    pooled, own = (dm.train(each.compile(), trials, optimizer, epochs) for each in (net, declare("subject")))
    for fit, row in ((pooled, "{}"), (own, f"{{}}[{trials.labels[0]}]")):
        found = dm.analysis.uncertainty(fit)
        for name in NAMES:
            low, high = found.interval(row.format(name))
            print(f"{row.format(name):15} from {low:#.3g} to {high:#.3g}, best {np.ravel(fit.params[name])[0]:#.4g}")

    smooth = trials.replace(times=np.linspace(0, np.nanmax(trials.times), 200), data={}, lengths=None)
    together, alone = (fit.model.simulate(fit.params, smooth) for fit in (pooled, own))
    times = np.broadcast_to(trials.times, (trials.count, trials.samples))
    figure, axes = plt.subplots(3, 4, figsize=(10, 6), sharex=True, sharey=True, layout="constrained")
    for number, (ax, label) in enumerate(zip(axes.flat, trials.labels, strict=False)):
        ax.plot(together.t, together.a["blood"][number], "--", label="pooled")
        ax.plot(alone.t, alone.a["blood"][number], label="by subject")
        ax.plot(times[number], trials.data["measured"][number], "k.")
        ax.set_title(f"Subject {label}")
    axes[0, 0].legend()
    figure.supxlabel("time (h)")
    figure.supylabel("concentration (mg/L)")
    Path("out").mkdir(exist_ok=True)
    figure.savefig("out/theophylline.png", dpi=90)
    print("Saved out/theophylline.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", help="the CSV file")
    main(parser.parse_args().path)
