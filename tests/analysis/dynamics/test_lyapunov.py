"""Lyapunov exponents, against closed forms and published values."""

import numpy as np
import pytest
import sympy as sp
from systems import FLIP_FLOP, OSCILLATOR, REST, system

import dynamold as dm
from dynamold.analysis import limit_cycle, lyapunov


def test_the_lorenz_exponent():
    found = lyapunov(*system("lorenz", 28), **REST, start={"x": 1})
    assert found.exponent == pytest.approx(0.906, rel=0.05) and found.chaotic
    assert abs(found.exponent - 0.906) < 4 * found.uncertainty < 0.15


def test_exponents_of_a_point_a_cycle_and_a_map(cluster):
    assert float(lyapunov(cluster, FLIP_FLOP, start={"h": [1, 0]}, steps=100)) == pytest.approx(-0.834, abs=2e-3)
    cycle = lyapunov(cluster, OSCILLATOR, start={"h": [1, 0]}, steps=300)
    assert abs(cycle.exponent) < 3 * cycle.uncertainty < 0.02 and not cycle.chaotic
    tent = lyapunov(*system("logistic map", 4), **REST, start={"x": 0.3}, discrete=True)
    assert tent.exponent == pytest.approx(np.log(2), abs=0.005)


def test_the_henon_exponent():
    found = lyapunov(*system("henon map", 1.4), **REST, discrete=True, steps=1000)
    assert found.exponent == pytest.approx(0.419, abs=0.01) and found.chaotic


@pytest.mark.parametrize("units", [{}, {"rate": 1e-7, "length": 1e-5}, {"origin": 1e3}], ids=str)
def test_thresholds_count_in_multipliers_and_exponents(units):
    # The Jacobian is −1 everywhere, so alone it would give three equal multipliers and an exponent of −1.
    model, params = system("switches", **units)
    start = dict(zip("xyz", params["origin"] + params["kx"] * np.array([0.3, -0.2, 0.1]), strict=True))
    cycle, golden = limit_cycle(model, params, **REST, start=start), (1 + 5**0.5) / 2
    assert cycle.period * params["rate"] == pytest.approx(6 * np.log(golden), rel=1e-6)
    assert cycle.multipliers == pytest.approx([1, golden**-6, golden**-12], abs=1e-4)
    found = lyapunov(model, params, **REST, start=start, steps=600, trajectories=2)
    assert abs(found.exponent) / params["rate"] < 0.1 and not found.chaotic


def test_sticking_to_a_threshold_has_no_exponent():
    with pytest.raises(dm.DivergenceError, match="sticks to a threshold"):
        lyapunov(*system("friction", 0.3), **REST, start={"x": 1}, steps=600)


@pytest.fixture(scope="module")
def wide():
    """Enough units for the tiled products, with noise and a dm.frozen that the analyses must both ignore."""
    net = dm.Network("wide")
    h = net.units("h", 40, output=sp.tanh, bias=False)
    net.connect("w", h, h, init=dm.Normal(0, 0.1))
    h.dynamics, h.noise = h.parameter("rate", 1.0) * (h.net - dm.frozen(h.a)), 0.5
    return net.compile("euler")


@pytest.mark.parametrize("start", [0, 1])
@pytest.mark.soak
def test_the_exponent_at_rest_is_the_largest_eigenvalue_of_the_free_units(wide, start):
    # One unit is fast and has no input. It rests at exactly 0, where long steps would be unstable and show no error.
    w, rates, clamp = wide.init(0)["w"], np.ones(40), np.full(40, np.nan)
    w = (w + w.T) / 2
    w[0], rates[0], clamp[1] = 0, 30, 0
    free = np.isnan(clamp)
    largest = np.linalg.eigvals((rates[:, None] * (w - np.eye(40)))[free][:, free]).real.max()
    found = lyapunov(wide, {"w": w, "rate": rates}, start={"h": start}, clamp={"h": clamp}, trajectories=4)
    assert found.exponent == pytest.approx(largest, abs=0.01)


def test_a_model_compiled_as_stiff_is_followed_with_long_steps():
    net = dm.Network("stiff")
    x = net.units("x", 2, bias=False)
    x.dynamics = -x.parameter("rate", [1e6, 0.5], trainable=False) * x.a
    found = lyapunov(net.compile("stiff"), {}, start={"x": 1}, steps=600, trajectories=2)
    # Explicit steps are stable only up to 3e-6 here.
    assert found.exponent == pytest.approx(-0.5, abs=1e-3) and found.duration > 10
