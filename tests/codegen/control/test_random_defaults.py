"""Seeded random models at the default settings, against SciPy. `make soak` runs ten times as many.

Each is a reaction network with catalysis and autocatalysis. Its rates span up to nine orders of magnitude and its
amounts twenty, most species start at 0, and pulses feed it. The rates are data, so that one kernel runs them all.
"""

import functools
import itertools

import numpy as np
import pytest
import sympy as sp
from scipy.integrate import solve_ivp

import dynamold as dm

SPECIES, TIMES = 7, np.array([0, 3, 11, 30.0])


def pytest_generate_tests(metafunc):
    metafunc.parametrize("seed", range(120 if metafunc.config.getoption("--soak") else 12))


@functools.cache
def model():
    net = dm.Network("reactions")
    x = net.units("x", SPECIES, output=dm.identity, bias=False)
    size, feed, centre, width, growth, loss = (
        x.parameter(n, 1.0) for n in ["size", "feed", "centre", "width", "growth", "loss"]
    )
    c = net.connect("flow", x, x)
    c.term = c.w * c.pre.of(x.a / size) + c.parameter("catalysis", 0.0) * c.pre.of(sp.tanh(x.a / size) ** 2)
    level, pulse = (
        x.a / size,
        sp.exp(-(((dm.t - centre) / width) ** 2)) + sp.Max(0, 1 - sp.Abs(dm.t - 2 * centre) / width),
    )
    x.dynamics = size * (x.net + feed * pulse + growth * level * (1 - level) - loss * level)
    net.error, net.integrate = dm.sum(level), "final"
    return net.compile()


def random_case(seed):
    rng = np.random.default_rng(seed)
    links = (rng.random((SPECIES, SPECIES)) < 0.15) & ~np.eye(SPECIES, dtype=bool) | np.eye(SPECIES, k=-1, dtype=bool)
    flow = links * 10 ** rng.uniform(-2, [0.5, 7][seed % 2], links.shape)

    def some(share, low, high):
        return (rng.random(SPECIES) < share) * 10 ** rng.uniform(low, high, SPECIES)

    params = {"size": some(1, -10, 10), "feed": some(0.3, -8, 1), "width": some(1, -2, 0), "growth": some(0.3, -1, 0.7)}
    params |= {"centre": rng.uniform(1, 14, SPECIES), "loss": flow.sum(axis=0) + some(0.5, -2, -0.3)}
    params |= {"flow": flow, "catalysis": np.tril(rng.random(links.shape) < 0.15, -1) * 0.3}
    return params, np.r_[1, some(0.2, -12, 0)[1:]]


def by_scipy(p, levels):
    def rates(t, x):
        pulse = np.exp(-(((t - p["centre"]) / p["width"]) ** 2)) + (1 - abs(t - 2 * p["centre"]) / p["width"]).clip(0)
        return (
            p["flow"] @ x
            + p["catalysis"] @ np.tanh(x) ** 2
            + p["feed"] * pulse
            + p["growth"] * x * (1 - x)
            - p["loss"] * x
        )

    def slopes(_, x):
        return (
            p["flow"]
            + 2 * p["catalysis"] * np.tanh(x) * (1 - np.tanh(x) ** 2)
            + np.diag(p["growth"] * (1 - 2 * x) - p["loss"])
        )

    fed = p["feed"] > 0
    knots = [(n * p["centre"] + k * p["width"])[fed] for n, k in ((1, -5), (1, 0), (2, -1), (2, 0), (2, 1))]
    times, found = np.unique(np.concatenate([TIMES, *knots]).clip(0, 30)), [levels]
    for span in itertools.pairwise(times):
        found.append(solve_ivp(rates, span, found[-1], "Radau", jac=slopes, rtol=1e-7, atol=1e-22).y[:, -1])
    return np.array(found)[np.isin(times, TIMES)]


def test_a_random_model(seed):
    params, levels = random_case(seed)
    trials = dm.Trials(times=TIMES, start={"x": (levels * params["size"])[None]})
    run, wanted = model().simulate(params, trials), by_scipy(params, levels)
    found = run.a["x"][0] / params["size"]
    assert (abs(found - wanted) <= 2e-4 * wanted + 1e-18 + 1e-9 * wanted.max(axis=0)).all()
    # A run that may lose nothing takes about 3,000 steps for each decay, and a few of the soak's models have many.
    assert run.steps[0] < (15_000 if seed < 12 else 60_000)

    step = 1e-3 * params["growth"] * np.linspace(1, 2, SPECIES)
    above, below = (by_scipy(params | {"growth": params["growth"] + way * step}, levels)[-1].sum() for way in (1, -1))
    loss, gradient = model().loss_and_grad(params, trials)
    assert loss == pytest.approx(wanted[-1].sum(), rel=2e-4)
    assert gradient["growth"] @ step == pytest.approx((above - below) / 2, rel=2e-3, abs=3e-7 * loss)
