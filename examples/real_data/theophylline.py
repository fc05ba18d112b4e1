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
    gut, blood = net.state("gut"), net.state("blood")
    absorption = net.parameter("absorption", 1.0, scale="log", by=by)  # per hour
    elimination = net.parameter("elimination", 0.1, scale="log", by=by)
    volume = net.parameter("volume", 0.5, scale="log", by=by)  # litres per kilogram
    gut.dynamics = -absorption * gut
    blood.dynamics = absorption * gut - elimination * blood
    net.observe("conc", blood / volume)
    return net


def read_trials(path):
    return dm.Trials.read(
        path, ["conc"], time="Time", trial="Subject", start={"gut": "Dose"}, by={"subject": "Subject"}
    )


net = declare()


def main(path):
    trials = read_trials(path)
    for each, row in ((net, "{}"), (declare("subject"), f"{{}}[{trials.labels[0]}]")):
        fit = dm.train(each.compile(), trials)
        found = dm.analysis.uncertainty(fit)
        for name in NAMES:
            low, high = found.interval(row.format(name))
            print(f"{row.format(name):15} from {low:#.3g} to {high:#.3g}, best {np.ravel(fit.params[name])[0]:#.4g}")

    figure = dm.analysis.plots.measurements(found).figure
    Path("out").mkdir(exist_ok=True)
    figure.savefig("out/theophylline.png", dpi=90)
    print("Saved out/theophylline.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", help="the CSV file")
    main(parser.parse_args().path)
