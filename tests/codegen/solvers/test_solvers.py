import functools

import numpy as np
import pytest
import sympy as sp

import dynamold as dm

# Some of these networks have parameters that their error does not read.
pytestmark = pytest.mark.filterwarnings("ignore:.*reach nothing:dynamold.DynamoldWarning")


@functools.cache
def equations(solver, substeps=1):
    """Independent equations with known solutions, in one kernel."""
    net = dm.Network("equations")
    u = net.inputs("u", 1)
    smooth, driven, stiff, noisy = (net.units(name, 1, bias=False) for name in ("smooth", "driven", "stiff", "noisy"))
    smooth.dynamics = -(smooth.a**2) * sp.cos(dm.t)
    smooth.start = 1
    driven.dynamics = u.a - driven.a
    stiff.dynamics = (u.a - stiff.a) * net.parameter("rate", 1.0)
    noisy.dynamics, noisy.noise = 0, net.parameter("sigma", 0.5)
    net.error = dm.sum(stiff.a)
    net.integrate = "final"
    return net.compile(solver, substeps)


def final(model, trials, **params):
    return model.simulate(model.init(0) | params, trials, seed=0).final


def steady(samples, duration=1.0, **more):
    return dm.Trials(times=np.linspace(0, duration, samples), data={"u": [[1.0]]}, **more)


@pytest.mark.parametrize(("solver", "order"), [("euler", 1), ("heun", 2), ("rk4", 4), ("exponential-euler", 1)])
def test_each_solver_has_its_order(solver, order):
    exact = 1 / (1 + np.sin(1))
    errors = [abs(final(equations(solver), steady(steps + 1))["smooth"].item() - exact) for steps in (40, 80, 160)]
    np.testing.assert_allclose(np.log2(np.divide(errors[:-1], errors[1:])), order, atol=0.1)


def test_substeps_are_equal_parts_in_which_time_advances():
    coarse, fine = final(equations("heun", 5), steady(5)), final(equations("heun"), steady(21))
    for name in ("smooth", "driven", "noisy"):
        np.testing.assert_allclose(coarse[name], fine[name], rtol=1e-13)


def test_an_input_is_held_through_the_whole_step():
    model = equations("rk4")
    run = model.simulate(model.init(0), dm.Trials(dt=1, data={"u": [[[1], [0], [0]]]}))
    np.testing.assert_allclose(run.a["driven"].ravel(), [0, 0.625, 0.234375], rtol=1e-15)


@pytest.mark.parametrize("rate", [0.0, 1e-9, 0.4, 0.6, 3.0, 1e6])
def test_exponential_euler_is_exact_for_a_leak_however_stiff(rate):
    model = equations("exponential-euler")
    loss, gradient = model.loss_and_grad(model.init(0) | {"rate": rate}, steady(3))
    assert loss == pytest.approx(-np.expm1(-rate), rel=1e-13, abs=0)
    assert gradient["rate"] == pytest.approx(np.exp(-rate), rel=1e-12, abs=1e-18)


@pytest.mark.parametrize("solver", ["euler", "rk4", "exponential-euler"])
@pytest.mark.parametrize("samples", [2, 17])
def test_noise_spreads_as_a_wiener_process(solver, samples):
    ends = final(equations(solver), steady(samples, duration=0.25, count=20_000))["noisy"]
    assert ends.mean() == pytest.approx(0, abs=0.01)
    assert ends.var() == pytest.approx(0.5**2 * 0.25, rel=0.04)


def test_noise_follows_the_seed_and_the_trial_alone():
    model = equations("euler")

    def paths(count, **options):
        return model.simulate(model.init(0), steady(30, count=count), **options).a["noisy"]

    many = paths(3000, seed=4, threads=2)
    np.testing.assert_array_equal(many, paths(3000, seed=4, threads=1))
    np.testing.assert_array_equal(many[:3], paths(3, seed=4))
    assert len(np.unique(many[:, -1])) == 3000
    assert not np.isin(paths(3, seed=5)[:, -1], many).any()
    assert not paths(3, noise=False).any()


def test_a_clamp_holds_against_noise_and_can_be_released():
    model = equations("rk4")
    clamp = np.array([2, 2, np.nan, np.nan]).reshape(1, 4, 1)
    run = model.simulate(model.init(0), steady(4, clamp={"noisy": clamp, "driven": clamp}))
    for name in ("noisy", "driven"):
        assert run.a[name].ravel()[:3].tolist() == [2, 2, 2]
        assert run.a[name].ravel()[3] != 2
    assert run.d["driven"].ravel()[:3].tolist() == [0, 0, -1]


def test_a_network_of_layers_alone_is_a_regression():
    net = dm.Network("no state")
    x, y = net.inputs("x", 3), net.layer("y", 2)
    net.connect("w", x, y)
    net.error = dm.sum((y.a - y.data("target")) ** 2) / 2
    model, rng = net.compile("euler"), np.random.default_rng(0)
    inputs, targets, params = rng.normal(size=(5, 4, 3)), rng.normal(size=(5, 4, 2)), model.init(0)
    residuals = inputs @ params["w"].T + params["y.bias"] - targets
    loss, gradient = model.loss_and_grad(params, dm.Trials(dt=1, data={"x": inputs, "target": targets}))
    assert loss == pytest.approx(np.mean(np.sum(residuals**2, axis=-1)) / 2)
    np.testing.assert_allclose(gradient["w"], np.einsum("nki,nkj->ij", residuals, inputs) / 20)
