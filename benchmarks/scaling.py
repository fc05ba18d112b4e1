"""dynamold against itself: first builds, growth, threads, memory and subnormal numbers. Prints the figures as JSON."""

import itertools
import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import scipy.sparse
import workloads
from timing import best_times, timed

import dynamold as dm

FIRST_GRADIENT = """
import time, equations, workloads
began = time.perf_counter()
work = {}
model = work.net.compile(work.solver, dtype=work.dtype)
model.loss_and_grad(getattr(work, "params", None) or model.init(0), work.trials)
print(time.perf_counter() - began)
"""
FIRST_BUILDS = {
    "XOR": "workloads.xor(1)",
    "10 recurrent units": "workloads.rate(10, 16, 2)",
    "1000 recurrent units": "workloads.rate(1000, 16, 2)",
    "The neural ODE": "equations.neural_ode()",
    "The stiff signalling model": "equations.stiff_signalling()",
}


def best(*calls, rounds=4):
    return best_times(calls, rounds + 1)  # the first round may build


def first_gradient(workload):
    """Seconds from declaring to a gradient in a new process: with an empty cache, and then with what that left."""
    with tempfile.TemporaryDirectory() as cache:
        how = {"cwd": Path(__file__).parent, "env": os.environ | {"DYNAMOLD_CACHE": cache}}
        command = [sys.executable, "-c", FIRST_GRADIENT.format(workload)]
        return {state: float(subprocess.check_output(command, **how)) for state in ("cold", "cached")}


def constant(count, samples, **more):
    return dm.Trials(dt=0.1, samples=samples, data={"x": np.ones((count, 4)), "y": np.zeros((count, 4))}, **more)


def gradient(model, trials, params=None):
    params = params or model.init(0)
    return lambda: model.loss_and_grad(params, trials, threads=1)


def firing(events):
    """Sixteen trials of a unit that fires every ln 2, between the same two samples."""
    net = dm.Network("firing")
    v = net.units("v", 1, bias=False)
    v.dynamics = net.parameter("drive", 2.0) - v.a
    net.event("spike", v.a > 1, reset={v: 0})
    net.error, net.integrate = dm.sum(v.a**2), "final"
    model, trials = net.compile("adaptive"), dm.Trials(times=[0, (events + 0.5) * np.log(2)], count=16)
    assert len(model.simulate(model.init(0), trials).events["spike"]) == 16 * events
    return gradient(model, trials)


def wired(connections, each=20):
    units = connections // each
    ends = np.repeat(np.arange(units), each), np.random.default_rng(0).integers(units, size=connections)
    net = workloads.recurrent(units, mask=scipy.sparse.coo_array((np.ones(connections, bool), ends), (units, units)))[0]
    return gradient(net.compile(solver="euler", dtype="float32"), constant(16, 50))


def growth(model):
    """What grows, in what, and for each tenfold step its sizes and the ratio of their times."""
    cases = [
        ("Samples", "64 units, 16 trials", (200, 2000, 20_000), lambda n: gradient(model, constant(16, n))),
        ("Trials", "64 units, 200 samples", (16, 160, 1600), lambda n: gradient(model, constant(n, 200))),
        ("Events in a trial", "a unit that fires, error control, 16 trials", (100, 1000, 10_000), firing),
        ("Connections", "20 for each unit, 16 trials of 50 samples", (2000, 20_000, 200_000), wired),
    ]
    for what, about, sizes, make in cases:
        ratios = [more / fewer for fewer, more in itertools.pairwise(best(*map(make, sizes)))]
        yield {"what": what, "about": about, "sizes": sizes, "ratios": ratios}


def main():
    work = workloads.rate(64)
    model = work.net.compile(solver="euler", dtype="float32")
    params, figures = model.init(0), {}

    # First, while the process's peak memory is still low.
    model.loss_and_grad(params, constant(16, 100))
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    figures["long_seconds"] = timed(lambda: model.loss_and_grad(params, constant(16, 400_000)))[1]
    grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    figures["long_megabytes"] = grown / (1e6 if sys.platform == "darwin" else 1e3)

    how = {"epochs": 50, "progress": False, "check_step": False}
    # A shared machine may lend its second core elsewhere for a second or more, so this takes more rounds.
    one, two = best(*(lambda n=n: dm.train(model, work.trials, threads=n, **how) for n in (1, 2)), rounds=20)
    figures["threads"] = one / two

    fading = {name: 0 * value if name in ("u", "h.bias") else value / 10 for name, value in params.items()}
    tiny, usual = (constant(16, 2000, start={"h": np.full((1, 64), size)}) for size in (1e-37, 1.0))
    subnormal, normal = best(gradient(model, tiny, fading), gradient(model, usual))
    figures["subnormal"] = subnormal / normal

    figures["growth"] = list(growth(model))
    figures["first"] = {name: first_gradient(workload) for name, workload in FIRST_BUILDS.items()}
    (figures["help"],) = best(lambda: subprocess.check_output([sys.executable, "-m", "dynamold", "--help"]))
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
