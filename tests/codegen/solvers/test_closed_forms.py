"""Switches, resets and runs at rest under error control, against their closed forms."""

import functools

import numpy as np
import pytest
import sympy as sp
from networks import finite_difference, scalar_network
from numpy.testing import assert_allclose

import dynamold as dm

TIMES = np.array([0, 0.37, 1.21, 2.05, 3.3])
PARAMS = {"p": 0.7, "q": 1.3}


def network():
    net, *units = scalar_network("ramp fast stairs saw pulse signed gated root height speed timer stamp echo")
    ramp, fast, stairs, saw, pulse, signed, gated, root, height, speed, timer, stamp, echo = units
    p, q = (net.parameter(name, value) for name, value in PARAMS.items())
    ramp.dynamics = p
    fast.dynamics = sp.Piecewise((p, fast.a < q), (3, True))
    stairs.dynamics = sp.floor(ramp.a * 3)
    saw.dynamics = sp.Mod(dm.t, q)
    pulse.dynamics = sp.Piecewise((1e4, (dm.t > q) & (dm.t < q + 1e-4)), (0, True)) - pulse.a
    signed.dynamics = sp.sign(sp.sin(5 * q * dm.t + 1))
    gated.dynamics = sp.Heaviside(ramp.a - 1) * sp.Heaviside(2 * q - dm.t)
    root.dynamics = sp.Piecewise(((2 - ramp.a) ** 2.5, ramp.a < 2), (0, True))
    height.dynamics, speed.dynamics, height.start = speed.a, -q, 1
    net.event("bounce", height.a < 0, {speed: -p * speed.a})
    timer.dynamics, stamp.dynamics, echo.dynamics = 1, 0, -echo.a
    net.event("tick", timer.a > p, {timer: 0, stamp: stamp.a + dm.t**2})
    net.event("answer", stamp.a > 1, {echo: q + dm.t})  # the second tick sets it off
    net.event("never", timer.a > -1, {echo: 100})  # it holds from the start
    net.integrate = "time"
    net.error = sum(dm.sum(unit.a) for unit in units)
    return net


def exact(params):
    p, q, t = params["p"], params["q"], TIMES
    steps, teeth, ticks = np.floor(3 * p * t), np.floor(t / q), np.floor(t / p)
    fall = np.sqrt(2 / q)
    landings = np.array([0, fall, fall + 2 * p * fall])
    flight = np.searchsorted(landings, t, side="right") - 1
    launch, aloft = q * fall * p**flight * (flight > 0), t - landings[flight]
    return {
        "ramp": p * t,
        "fast": np.where(t < q / p, p * t, q + 3 * (t - q / p)),
        "stairs": steps * t - steps * (steps + 1) / (6 * p),
        "saw": (teeth * q**2 + (t - teeth * q) ** 2) / 2,
        "pulse": (t > q) * 1e4 * np.expm1(1e-4) * np.exp(q - t),
        "signed": (np.arccos(np.cos(5 * q * t + 1)) - 1) / (5 * q),
        "gated": np.clip(t, 1 / p, 2 * q) - 1 / p,
        "root": (2**3.5 - np.maximum(2 - p * t, 0) ** 3.5) / (3.5 * p),
        "height": (flight == 0) + launch * aloft - q * aloft**2 / 2,
        "speed": launch - q * aloft,
        "timer": t - ticks * p,
        "stamp": p**2 * ticks * (ticks + 1) * (2 * ticks + 1) / 6,
        "echo": (t > 2 * p) * (q + 2 * p) * np.exp(2 * p - t),
    }


@functools.cache
def switching(dtype):
    return network().compile("adaptive", dtype=dtype, rtol=1e-9 if dtype == "float64" else 1e-5)


TRIALS = dm.Trials(times=TIMES, count=2)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-6), ("float32", 2e-2)])
def test_values_and_the_gradient(dtype, tolerance):
    """The pulse lasts only 800 of float32's least steps in time."""
    model = switching(dtype)
    run = model.simulate(PARAMS, TRIALS)
    for name, values in exact(PARAMS).items():
        assert_allclose(run.a[name][0, :, 0], values, atol=tolerance, rtol=0, err_msg=name)
    assert_allclose(run.events["tick"].time, [0.7, 1.4, 2.1, 2.8] * 2, atol=tolerance)
    assert_allclose(run.events["answer"].time, 1.4, atol=tolerance)
    assert run.events["never"].empty

    def loss(params):
        return np.average(sum(exact(params).values()), weights=np.diff(TIMES)[[0, 1, 2, 3, 3]])

    for name, slope in model.loss_and_grad(PARAMS, TRIALS)[1].items():
        assert slope == pytest.approx(finite_difference(loss, PARAMS, name), rel=tolerance)


def test_each_sensitivity():
    for name, by_parameter in switching("float64").sensitivities(PARAMS, TRIALS).items():
        for parameter, slopes in by_parameter.items():
            want = finite_difference(lambda params, name=name: exact(params)[name], PARAMS, parameter)
            assert_allclose(slopes[0, :, 0], want, atol=2e-6, err_msg=f"{name} by {parameter}")


def test_the_slopes_of_a_run_at_rest():
    """No parameter moves the second and third, so only their start and their data can show an error."""
    net, x, y, z = scalar_network("x y z")
    x.dynamics, y.dynamics, z.dynamics = net.parameter("p", 0.0) - x.a, 5 * (y.data("u") - y.a), -0.2 * z.a
    model = net.compile("adaptive")
    trials = dm.Trials(times=[0, 20], data={"u": [[0], [0]]}, start={"z": [[0], [0]]})
    pulled = model.vjp({"p": 0.0}, trials, dict.fromkeys("xyz", np.tile([[0.0], [1]], (2, 1, 1))))
    assert_allclose(pulled.params["p"], 2, rtol=1e-3)
    assert_allclose(pulled.data["u"], 1, rtol=1e-3)
    assert_allclose(pulled.start["z"], np.exp(-4), rtol=1e-3)


def test_float32_counts_spikes_late_in_a_trial():
    net, v = scalar_network("v")
    v.dynamics = 200 - v.a
    net.event("spike", v.a > 1, {v: 0})
    run = net.compile("adaptive", dtype="float32").simulate({}, dm.Trials(times=1000 + np.arange(11), count=2))
    assert len(run.events["spike"]) == pytest.approx(2 * 10 / np.log(200 / 199), abs=2)


@functools.cache
def enzyme():
    """Binding is a million times faster than catalysis."""
    net, substrate, free, bound, product = scalar_network("substrate free bound product")
    binding, catalysis = 1e6 * (substrate.a * free.a / net.parameter("K", 1.0) - bound.a), bound.a
    substrate.dynamics, free.dynamics = -binding, catalysis - binding
    bound.dynamics, product.dynamics = binding - catalysis, catalysis
    return net.compile("stiff")


@pytest.mark.parametrize("unit", [1e-12, 1, 1e9])
def test_stiff_steps_are_few_and_conserve_mass_in_any_unit(unit):
    trials = dm.Trials(times=[0, 1, 10, 100], start={"substrate": [[3 * unit]] * 2, "free": [[1e-2 * unit]] * 2})
    run = enzyme().simulate({"K": unit}, trials)
    substrate, free, bound, product = (run.a[name][0, :, 0] / unit for name in enzyme().variables)
    assert_allclose(substrate + bound + product, 3, rtol=1e-9)
    assert_allclose(free + bound, 1e-2, rtol=1e-9)
    # Michaelis and Menten's law, integrated, with the term for what the enzyme holds.
    s = substrate[1:]
    progress = s + np.log(s) + 1e-2 * np.log(s / (1 + s))
    assert_allclose(-np.diff(progress), [0.09, 0.9], rtol=1e-4)
    assert run.steps.max() < 300
