"""Times a whole fit, from its declaration to its table of errors, beside lmfit. Prints the CPU seconds as JSON."""

import importlib
import json
import resource
import subprocess
import sys

import lmfit
import numpy as np
from scipy.integrate import solve_ivp
from timing import pin_to_one_core

import dynamold as dm

ROUNDS, RTOL = 7, 1e-6
DAYS, CASES = np.arange(1.0, 15), np.array([3, 8, 26, 76, 225, 298, 258, 233, 189, 128, 68, 29, 14, 4.0])
# What a first fit imports on its way.
LAZY = ("dynamold.analysis.uncertainty.estimates", "dynamold.runtime.training.train", "psutil", "sympy.tensor.tensor")


def declared():
    net = dm.Network("influenza")
    well, sick = net.state("S", 762), net.state("I", 1)
    beta, gamma = net.parameter("beta", 1.0), net.parameter("gamma", 0.5)
    well.dynamics, sick.dynamics = -beta * well * sick / 763, beta * well * sick / 763 - gamma * sick
    net.observe("cases", sick)
    return net.compile(rtol=RTOL)


def by_dynamold(model):
    fit = dm.train(model, dm.Trials(times=DAYS, t0=0, data={"cases": CASES}))
    return fit, str(dm.analysis.uncertainty(fit))


def by_lmfit():
    def residuals(params):
        beta, gamma = params["beta"].value, params["gamma"].value

        def field(_, y):
            return -beta * y[0] * y[1] / 763, beta * y[0] * y[1] / 763 - gamma * y[1]

        return solve_ivp(field, (0, DAYS[-1]), (762, 1), t_eval=DAYS, rtol=RTOL).y[1] - CASES

    result = lmfit.minimize(residuals, lmfit.create_params(beta=1.0, gamma=0.5))
    return result, lmfit.fit_report(result)


def cpu_seconds(call):
    def used():
        return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))

    began = used()
    return call(), used() - began


def in_this_process():
    for name in LAZY:
        importlib.import_module(name)
    (fit, _), first = cpu_seconds(lambda: by_dynamold(declared()))
    second = cpu_seconds(lambda: by_dynamold(fit.model))[1]
    (result, _), peer = cpu_seconds(by_lmfit)
    np.testing.assert_allclose(
        *([each.params[name] * 1 for name in result.params] for each in (fit, result)), rtol=1e-4
    )
    return {"first": first, "second": second, "lmfit": peer}


def main():
    cold, *warm = (json.loads(subprocess.check_output([sys.executable, __file__, "once"])) for _ in range(ROUNDS + 1))
    return {"cold": cold["first"], "rounds": ROUNDS} | {name: min(each[name] for each in warm) for name in cold}


if __name__ == "__main__":
    pin_to_one_core()
    print(json.dumps(in_this_process() if sys.argv[1:] else main()))
