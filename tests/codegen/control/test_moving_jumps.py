"""The gradient of a lag where it is 0, and where the delayed quantity jumps, against closed forms."""

import numpy as np
import pytest
import sympy as sp
from networks import scalar_network
from numpy.testing import assert_allclose, assert_array_equal

import dynamold as dm

NAN = np.nan


@pytest.fixture(scope="module", params=["adaptive", pytest.param("stiff", marks=pytest.mark.soak)])
def model(request):
    """y integrates five delayed signals, which each have a lag of their own."""
    net, y, dosed, clamped, level, fired = scalar_network("y dosed clamped level fired")
    dosed.dynamics = clamped.dynamics = fired.dynamics = 0
    dosed.impulse, level.dynamics = dosed.data("dose"), net.parameter("speed", 1.0)
    net.event("full", level.a > 2.2, reset={fired: 5})
    gate = sp.Piecewise((4, dm.t > net.parameter("onset", 1.5)), (0, True))
    signals = {"held": net.inputs("u", 1).a, "dosed": dosed.a, "clamped": clamped.a, "gate": gate, "fired": fired.a}
    lags = {name: net.parameter(f"lag_{name}", 1.0, bounds=(0, 3)) for name in [*signals, "level"]}
    y.dynamics = sum(dm.delay(x, lags[name]) for name, x in (signals | {"level": level.a}).items()) - y.a / 4
    net.error, net.integrate = dm.sum(y.a), "final"
    return net.compile(request.param)


TIMES = np.array([0, 1, 2, 7.0])
TRIALS = dm.Trials(
    times=TIMES,
    data={"u": np.reshape([0, 1, 1, 1], (1, -1, 1)), "dose": np.reshape([2, 0, 0, 0], (1, -1, 1))},
    clamp={"clamped": np.reshape([NAN, NAN, 3, NAN], (1, -1, 1))},
)


def exact(p):
    def step(size, time):
        return 4 * size * (1 - sp.exp((time - 7) / 4))

    left = 7 - p["lag_level"]
    ramp = p["speed"] * (4 * left - 16 * (1 - sp.exp(-left / 4)))
    data = step(1, 1 + p["lag_held"]) + step(2, p["lag_dosed"]) + step(3, 2 + p["lag_clamped"])
    return ramp + data + step(4, p["onset"] + p["lag_gate"]) + step(5, 2.2 / p["speed"] + p["lag_fired"])


@pytest.mark.parametrize("method", ["adjoint", "forward"])
@pytest.mark.parametrize("lags", [[0.3, 0.7, 1.1, 1.3, 1.9, 0.9], [1] * 6, [0] * 6, [0, 2, 0, 1.5, 0, 3]])
def test_the_gradient_includes_each_jump_that_moves(model, lags, method):
    names = [name for name in model.init(0) if name.startswith("lag")]
    params = dict(zip(names, lags, strict=True)) | {"speed": 1.0, "onset": 1.5}
    symbols = {name: sp.Symbol(name) for name in params}
    loss, gradient = model.loss_and_grad(params, TRIALS, method)
    assert loss == pytest.approx(float(exact(params)), rel=1e-5)
    wanted = {name: float(exact(symbols).diff(symbols[name]).subs(params)) for name in params}
    assert {name: float(slope) for name, slope in gradient.items()} == pytest.approx(wanted, rel=2e-4)


@pytest.mark.parametrize("times", [np.linspace(0, 5, 51), np.arange(0, 61.0, 10)], ids=["fine", "coarse"])
def test_each_sample_of_a_delayed_input_has_its_gradient(times):
    net, y = scalar_network("y")
    y.dynamics, y.start = dm.delay(net.inputs("u", 1).a, 1.03) - y.a, 1
    trials = dm.Trials(times=times, data={"u": np.ones((1, len(times), 1))})
    found = net.compile().vjp({}, trials, {"y": np.eye(len(times))[None, :, -1:]}).data["u"].ravel()
    assert_allclose(found[1:-1], np.diff(np.exp(-np.maximum(times[-1] - 1.03 - times, 0)))[1:], atol=2e-5)


def test_the_history_grows_and_a_stiff_model_may_have_delays():
    net, y = scalar_network("y")
    rate, gain = y.data("rate"), net.parameter("gain", 0.5)
    y.dynamics = rate * (sp.sin(dm.t) - y.a + gain * dm.delay(y.a, 50))
    net.error, net.integrate = dm.sum(y.a), "final"
    model, rates = net.compile(), np.array([[60], [1e7], [0.5]])
    trials = dm.Trials(times=[0, 90], data={"rate": rates})
    response = rates / (rates + 1j)
    wanted = (response * np.exp(90j)).imag + 0.5 * (response**2 * np.exp(40j)).imag
    run = model.simulate({"gain": 0.5}, trials)
    assert_allclose(run.final["y"], wanted, atol=2e-5)
    assert_array_equal(model.simulate({"gain": 0.5}, trials[[2]]).final["y"], run.final["y"][2:])
    assert run.steps[1] < 20_000
    slope = model.loss_and_grad({"gain": 0.5}, trials)[1]["gain"]
    assert slope == pytest.approx((response**2 * np.exp(40j)).imag.mean(), abs=2e-5)
