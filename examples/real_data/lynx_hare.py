"""Fit the Lotka-Volterra equations to yearly counts of lynx and hare pelts, by least squares on the logarithms.

The CSV file has the columns Year, Lynx and Hare. docs/real-data.md says where to get it.
"""

import argparse
from pathlib import Path

import sympy as sp

import dynamold as dm

net = dm.Network("lynx and hare")
hare = net.units("hare", 1, output=dm.identity, bias=False)
lynx = net.units("lynx", 1, output=dm.identity, bias=False)

# First guesses: a cycle of ten years, 2π / √(αγ), around 30 thousand pelts of each, α/β and γ/δ.
alpha, gamma = (net.parameter(name, 0.6, bounds=(0, 10)) for name in ("alpha", "gamma"))
beta, delta = (net.parameter(name, 0.02, bounds=(0, 10)) for name in ("beta", "delta"))
hare.dynamics = (alpha - beta * dm.unit(lynx.a, 0)) * hare.a
lynx.dynamics = (delta * dm.unit(hare.a, 0) - gamma) * lynx.a
hare.start = sp.exp(net.parameter("log_first_hare", 3.0))
lynx.start = sp.exp(net.parameter("log_first_lynx", 2.0))
net.error = sum(dm.sum((sp.log(g.a) - sp.log(g.data(f"{g.name}_pelts"))) ** 2) for g in (hare, lynx)) / 2
net.integrate = "sum"


def read_trials(path):
    return dm.Trials.read(path, data={"hare_pelts": "Hare", "lynx_pelts": "Lynx"}, time="Year")


optimizer = dm.LevenbergMarquardt()
epochs = 100


def main(path):
    import matplotlib.pyplot as plt
    import numpy as np

    model, trials = net.compile(), read_trials(path)
    fit = dm.train(model, trials, optimizer, epochs)
    found = dm.analysis.uncertainty(fit)
    for name in ("alpha", "beta", "gamma", "delta"):
        low, high = found.interval(name)
        print(f"{name:5} from {low:#.3g} to {high:#.3g}, best {fit.params[name]:#.3g}")

    run = model.simulate(fit.params, dm.Trials(times=np.linspace(trials.times[0], trials.times[-1], 400)))
    figure, ax = plt.subplots(figsize=(7, 3.5), layout="constrained")
    for name in ("hare", "lynx"):
        (line,) = ax.plot(run.t, run.a[name][0], label=name)
        ax.plot(trials.times, trials.data[f"{name}_pelts"][0], "o", color=line.get_color())
    ax.set(xlabel="year", ylabel="pelts (thousands)", title="Counts (dots) and the fitted equations (lines)")
    ax.locator_params(axis="x", integer=True)
    ax.legend()
    Path("out").mkdir(exist_ok=True)
    figure.savefig("out/lynx_hare.png")
    print("Saved out/lynx_hare.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", help="the CSV file")
    main(parser.parse_args().path)
