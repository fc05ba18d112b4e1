"""Fit the conductances and the capacitance of a Hodgkin-Huxley neuron to a voltage trace.

The trace is synthetic: the same equations with the squid axon's values, and 1 mV of noise. A spike that comes slightly
early has as large a squared error as a missing spike. A first fit therefore adds a term that pulls the voltage toward
the trace, and a second fit starts from its result without that term.
"""

from pathlib import Path

import numpy as np
import sympy as sp

import dynamold as dm

TRUTH = {"g_na": 120.0, "g_k": 36.0, "g_leak": 0.3, "capacitance": 1.0}  # mS/cm² and µF/cm²
GUESS = {"g_na": 60.0, "g_k": 50.0, "g_leak": 0.6, "capacitance": 1.5}
REST = -65  # mV

net = dm.Network("hodgkin_huxley")
current, trace = net.inputs("current", 1), net.inputs("trace", 1, interpolate="linear")
v = net.units("v", 1, output=dm.identity, bias=False)
g_na, g_k, g_leak, capacitance = (net.parameter(name, first, scale="log") for name, first in GUESS.items())
pull = net.parameter("pull", 0.0, trainable=False)  # per ms


def rates(v):
    """Each gate's rates of opening and closing, per ms."""
    return {
        "m": (0.1 * (v + 40) / (1 - sp.exp(-(v + 40) / 10)), 4 * sp.exp(-(v + 65) / 18)),
        "h": (0.07 * sp.exp(-(v + 65) / 20), 1 / (1 + sp.exp(-(v + 35) / 10))),
        "n": (0.01 * (v + 55) / (1 - sp.exp(-(v + 55) / 10)), 0.125 * sp.exp(-(v + 65) / 80)),
    }


m, h, n = gates = [v.state(name) for name in "mhn"]
for gate, (opening, closing), at_rest in zip(gates, rates(v.a).values(), rates(REST).values(), strict=True):
    gate.dynamics = opening * (1 - gate.a) - closing * gate.a
    gate.start = float(at_rest[0] / sum(at_rest))
ionic = g_na * m.a**3 * h.a * (v.a - 50) + g_k * n.a**4 * (v.a + 77) + g_leak * (v.a + 54.4)
v.dynamics, v.start = (current.a - ionic) / capacitance + pull * (trace.a - v.a), REST
net.error = dm.errors.position(v, trace.a)


def read_trials(path):
    """Reads a recording of your own, in ms, µA/cm² and mV."""
    return dm.Trials.read(path, data={"current": "current", "trace": "voltage"}, time="time")


optimizer, epochs = dm.LBFGS(), 100


def synthetic(model):
    times = np.linspace(0, 100, 1001)
    steps = np.select([times < 10, times < 25, times < 55, times < 70], [0, 2, 10, -4], 15)
    trials = dm.Trials(times=times, data={"current": steps[None, :, None], "trace": [[0]]})
    voltage = model.simulate(model.init(0) | TRUTH, trials).a["v"]
    return trials.replace(data=trials.data | {"trace": np.random.default_rng(0).normal(voltage, 1)})


def main():
    import matplotlib.pyplot as plt

    model = net.compile()
    trials, first = synthetic(model), model.init(0)
    pulled = dm.train(model, trials, optimizer, epochs, params=first | {"pull": 2.0})
    fit = dm.train(model, trials, optimizer, epochs, params=pulled.params | {"pull": 0.0})
    for name, truth in TRUTH.items():
        print(f"{name:11} = {fit.params[name]:#.4g}, from {GUESS[name]:g}; the truth is {truth:g}")

    figure, (top, bottom) = plt.subplots(2, figsize=(9, 4), sharex=True, height_ratios=[4, 1], layout="constrained")
    top.plot(trials.times, trials.data["trace"][0], ".", color="0.65", markersize=4, label="synthetic trace")
    for params, label, colour in ((first, "first guess", "C1"), (fit.params, "fit", "C0")):
        top.plot(trials.times, model.simulate(params, trials).a["v"][0], colour, linewidth=1.2, label=label)
    bottom.step(trials.times, trials.data["current"][0], "k", where="post")
    top.set(ylabel="voltage (mV)")
    top.legend(loc="upper left", frameon=False)
    bottom.set(xlabel="time (ms)", ylabel="current\n(µA/cm²)")
    Path("out").mkdir(exist_ok=True)
    figure.savefig("out/hodgkin_huxley.png", dpi=100)


if __name__ == "__main__":
    main()
