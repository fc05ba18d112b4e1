"""Fit the Lotka-Volterra equations to yearly counts of lynx and hare pelts, with log-normal noise.

The CSV file has the columns Year, Lynx and Hare. docs/real-data.md says where to get it.
"""

import argparse
from pathlib import Path

import sympy as sp

import dynamold as dm

net = dm.Network("lynx and hare")
hare = net.state("hare", net.parameter("first_hare", 30.0, scale="log"))
lynx = net.state("lynx", net.parameter("first_lynx", 4.0, scale="log"))

# First guesses: a cycle of ten years, 2π / √(αγ), around 30 thousand pelts of each, α/β and γ/δ.
alpha, gamma = net.parameter("alpha", 0.6), net.parameter("gamma", 0.6)
beta, delta = net.parameter("beta", 0.02), net.parameter("delta", 0.02)
hare.dynamics = (alpha - beta * lynx) * hare
lynx.dynamics = (delta * hare - gamma) * lynx
net.observe("Hare", dm.LogNormal(sp.log(hare), net.parameter("hare_noise", 0.3, scale="log")))
net.observe("Lynx", dm.LogNormal(sp.log(lynx), net.parameter("lynx_noise", 0.3, scale="log")))


def read_trials(path):
    return dm.Trials.read(path, ["Hare", "Lynx"], time="Year")


def main(path):
    fit = dm.train(net.compile(), read_trials(path))
    found = dm.analysis.uncertainty(fit)
    for name in ("alpha", "beta", "gamma", "delta"):
        low, high = found.interval(name)
        print(f"{name:5} from {low:#.3g} to {high:#.3g}, best {fit.params[name]:#.3g}")

    figure = dm.analysis.plots.measurements(found).figure
    Path("out").mkdir(exist_ok=True)
    figure.savefig("out/lynx_hare.png")
    print("Saved out/lynx_hare.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", help="the CSV file")
    main(parser.parse_args().path)
