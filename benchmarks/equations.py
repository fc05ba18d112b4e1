"""The differential equations that are timed under error control: declared for dynamold, and as plain formulas.

The formulas take an array library `xp`, so that JAX, CasADi and NumPy share them.
"""

import math
import runpy
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import sympy as sp
from scipy.integrate import solve_ivp

import dynamold as dm


@dataclass
class Equation:
    name: str
    about: str
    net: dm.Network
    solver: str
    trials: dm.Trials
    params: dict
    starts: np.ndarray  # (trials, variables)
    velocity: Callable  # (xp, t, a, p); `a` is one trial's variables
    loss: Callable  # (xp, paths, p); `paths` is, for each variable, its values at the samples
    dtype = "float64"

    def comparable(self, gradient):
        """One vector. Parameters on a log scale take the slope of their logarithm, so that the small ones count."""
        logarithmic = self.solver == "stiff"
        return np.concatenate([np.ravel(gradient[name] * (x if logarithmic else 1)) for name, x in self.params.items()])


def neural_ode():
    """A neural vector field learns a damped rotation."""
    rng, times = np.random.default_rng(3), np.linspace(0, 10, 20)
    starts = rng.normal(size=(64, 2))
    spirals = (starts @ [1, 1j])[:, None] * np.exp((1j - 0.1) * times)
    target = np.stack([spirals.real, spirals.imag])

    net = dm.Network("neural ODE")
    z, h = net.units("z", 2, output=dm.identity, bias=False), net.layer("h", 32, output=sp.tanh)
    net.connect("u", z, h)
    net.connect("v", h, z)
    net.error, net.integrate = dm.errors.position(z, z.data("target")), "samples"
    return Equation(
        "neural-ode",
        "2 variables driven by 32 tanh units, 64 trials of 20 samples",
        net,
        "adaptive",
        dm.Trials(times=times, start={"z": starts}, data={"target": np.moveaxis(target, 0, -1)}),
        {"u": rng.normal(size=(32, 2)), "h.bias": rng.normal(size=32), "v": rng.normal(0, 0.3, (2, 32))},
        starts,
        lambda xp, t, a, p: xp.tanh(a @ p["u"].T + p["h.bias"]) @ p["v"].T - a,
        lambda xp, paths, p: ((paths - target) ** 2).sum(0).mean() / 2,
    )


def stiff_signalling():
    """The STAT5 example. Its measurements are simulated from known rates, and the gradient is taken away from those."""
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "real_data" / "stat5.py"))
    names, seen, shrinking = example["MEASURES"], example["SENSITIVITY_TO_A"], example["NUCLEUS"] / example["CYTOPLASM"]
    start = example["TOTAL"] * np.array([example["SHARE_OF_A"], 1 - example["SHARE_OF_A"], 0, 0, 0, 0, 0, 0])

    def velocity(xp, t, y, p):
        a, b, *dimers = (y[k] for k in range(8))
        stimulus = 1.25e-7 * p["phosphorylation"] * xp.exp(-p["epo_decay"] * t)
        kinds = ("homo", "hetero", "homo")
        pairing = [stimulus * a * a, stimulus * a * b, stimulus * b * b]
        entering = [p[f"import_{kind}"] * dimer for kind, dimer in zip(kinds, dimers[:3], strict=True)]
        leaving = [p[f"export_{kind}"] * dimer for kind, dimer in zip(kinds, dimers[3:], strict=True)]
        freed = [leaving[k] * shrinking - pairing[k] for k in range(3)]
        outside = [pairing[k] - entering[k] for k in range(3)]
        inside = [entering[k] / shrinking - leaving[k] for k in range(3)]
        return xp.hstack([2 * freed[0] + freed[1], 2 * freed[2] + freed[1], *outside, *inside])

    def percents(a, b, aa, ab, bb, *nuclear):
        active_a, active_b = ab + 2 * seen * aa, ab + 2 * (1 - seen) * bb
        all_a, all_b = active_a + seen * a, active_b + (1 - seen) * b
        return dict(
            zip(names, (100 * active_a / all_a, 100 * active_b / all_b, 100 * all_a / (all_a + all_b)), strict=True)
        )

    truth = {"phosphorylation": 1.6e4, "epo_decay": 0.027, "import_homo": 7e4, "export_homo": 0.006}
    truth |= {"import_hetero": 0.016, "export_hetero": 2e-5} | {f"{name}.std": 4.0 for name in names}
    rng, times = np.random.default_rng(4), 240 * np.linspace(0, 1, 16) ** 2
    true_run = solve_ivp(lambda t, y: velocity(np, t, y, truth), times[[0, -1]], start, "LSODA", times, rtol=1e-6)
    measured = {name: rng.normal(values, 4.0) for name, values in percents(*true_run.y).items()}

    def loss(xp, paths, p):
        surprises = (
            ((values - measured[name]) / p[f"{name}.std"]) ** 2 / 2 + xp.log(math.sqrt(math.tau) * p[f"{name}.std"])
            for name, values in percents(*paths).items()
        )
        return xp.sum(sum(surprises))

    return Equation(
        "stiff-signalling",
        "STAT5: 8 stiff equations and 9 parameters, 1 trial of 16 samples",
        example["net"],
        "stiff",
        dm.Trials(times=times, data={name: values.reshape(1, -1, 1) for name, values in measured.items()}),
        {name: 1.25 * value for name, value in truth.items()},
        start[None],
        velocity,
        loss,
    )


def table():
    return [neural_ode(), stiff_signalling()]
