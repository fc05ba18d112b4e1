"""Runs that cannot be solved, and settings that are refused."""

import functools
import os
import re
import signal
import threading

import numpy as np
import pytest
import sympy as sp
from networks import assert_same_bits, scalar_network

import dynamold as dm

CALM = {"growth": 0, "rate": 1, "friction": 0, "gravity": 0, "drive": 0}


@functools.cache
def troubled(solver, **settings):
    """Each piece of data starts one kind of trouble."""
    net, x, y, slider, height, speed, ping, pong = scalar_network("x y slider height speed ping pong")
    x.dynamics, x.start = net.parameter("gain", dm.Uniform(0, 2)) * x.data("growth") * x.a**2, 1
    y.dynamics, y.start = y.data("rate") * (sp.cos(dm.t) - y.a), 1
    slider.dynamics, slider.start = -slider.data("friction") * sp.sign(slider.a), 2
    height.dynamics, speed.dynamics, height.start = speed.a, -speed.data("gravity"), 1
    net.event("bounce", height.a < 0, {speed: -speed.a / 2})
    ping.dynamics, pong.dynamics = ping.data("drive"), 0
    net.event("there", ping.a > 1, {ping: 0, pong: 2})
    net.event("back", pong.a > 1, {ping: 2, pong: 0})
    net.error = dm.sum((x.a - 2) ** 2)
    return net.compile(solver, **settings)


def trials(duration=5, **trouble):
    """The trouble is in the second of three."""
    data = {name: [[calm], [trouble.get(name, calm)], [calm]] for name, calm in CALM.items()}
    return dm.Trials(times=[0, duration], data=data)


@pytest.mark.parametrize("solver", ["adaptive", "stiff"])
@pytest.mark.parametrize(
    ("trouble", "cause", "time"),
    [
        ({"growth": 1}, "grow without bound", 1),
        ({"friction": 1}, "back and forth", 2),
        ({"gravity": 2}, "bounces to rest", 3),
        ({"drive": 0.25}, "trigger each other", 4),
    ],
    ids=["blow-up", "chatter", "bouncing", "cascade"],
)
def test_a_failure_names_its_trial_time_and_cause(solver, trouble, cause, time):
    model, params = troubled(solver), {"gain": 1.0}
    for call in (model.simulate, model.loss, model.loss_and_grad):
        with pytest.raises(dm.DivergenceError, match=cause) as caught:
            call(params, trials(**trouble))
        assert float(re.search(r"in trial 1 at t = (\d[\d.]*\d|\d)", str(caught.value))[1]) == pytest.approx(time, 1e-3)
    run, calm = model.simulate(params, trials(**trouble), strict=False), model.simulate(params, trials())
    assert list(run.ended == "diverged") == [False, True, False]
    assert_same_bits(*({name: a[::2] for name, a in each.a.items()} for each in (run, calm)))


def test_a_stiff_problem_names_the_stiff_solver():
    with pytest.raises(dm.DivergenceError, match=r"in trial 1 at t = .*solver='stiff'"):
        troubled("adaptive").simulate({"gain": 1.0}, trials(rate=1e9))
    assert troubled("stiff").simulate({"gain": 1.0}, trials(rate=1e9)).final["y"][1] == pytest.approx(np.cos(5))


def test_a_failed_start_does_not_stop_the_others():
    model, growing = troubled("adaptive"), trials(1, growth=1)
    gains = {seed: model.init(seed)["gain"] for seed in range(8)}
    seeds = [max(gains, key=gains.get), min(gains, key=gains.get)]
    with pytest.warns(dm.DynamoldWarning, match="1 of 2 fits diverged.*in trial 1"):
        failed, sound = dm.train_many(model, growing, dm.Adam(0.01), epochs=3, seeds=seeds)
    assert (failed.status, sound.status) == ("diverged", "finished")
    assert_same_bits(failed.params, model.init(seeds[0]))
    assert_same_bits(sound.params, dm.train(model, growing, dm.Adam(0.01), epochs=3, seed=seeds[1]).params)


def test_ctrl_c_ends_a_gap_that_would_take_days():
    model = troubled("adaptive", max_step=1e-3)
    model.simulate({"gain": 1.0}, trials())
    timer = threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT))
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        model.simulate({"gain": 1.0}, trials(1e8))
    timer.join()


def leaky():
    net = dm.Network("leaky")
    v = net.units("v", 3)
    net.error = dm.sum(v.a)
    return net, v


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"solver": "adaptive", "substeps": 2}, "Drop substeps="),
        ({"solver": "rk4", "rtol": 1e-3}, "fixed steps.*rtol"),
        ({"solver": "euler", "max_step": 1}, "fixed steps.*max_step"),
        ({"solver": "stiff", "rtol": 0}, "rtol"),
        ({"solver": "stiff", "rtol": 1}, "rtol"),
        ({"solver": "stiff", "rtol": 1e-9, "dtype": "float32"}, "In float32"),
        ({"solver": "adaptive", "atol": np.nan}, "atol"),
        ({"solver": "adaptive", "max_step": "small"}, "max_step"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(dm.DeclarationError, match=message):
        leaky()[0].compile(**settings)


@pytest.mark.parametrize("solver", ["adaptive", "stiff"])
def test_noise_is_refused(solver):
    net, v = leaky()
    v.noise = 0.1
    with pytest.raises(dm.DeclarationError, match="noise on 'v'"):
        net.compile(solver)


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda net, v: net.event("v", v.a > 1), "'v'"),
        (lambda net, v: net.event("e", v.a), "condition"),
        (lambda net, v: net.event("e", True), "condition"),
        (lambda net, v: net.event("e", sp.Eq(v.a, 1)), "equality"),
        (lambda net, v: net.event("e", v.d > 1), "velocity"),
        (lambda net, v: net.event("e", dm.over_time(v.a) > 1), "over_time"),
        (lambda net, v: net.event("e", v.a > 1, [v, 0]), "Use a dict"),
        (lambda net, v: net.event("e", v.a > 1, {"v": 0}), "keys of reset="),
        (lambda net, v: net.event("e", v.a > 1, {leaky()[1]: 0}), "keys of reset="),
        (lambda net, v: net.event("e", v.a > 1, {net.units("two", 2): 0}), "has 3 units"),
        (lambda net, v: net.event("e", v.a > 1, {v: v.d}), "reset of 'v'"),
        (lambda net, v: net.event("e", v.a > 1, surrogate=0), "surrogate="),
        (lambda net, v: net.event("e", v.a > 1).a, "is an event"),
        (lambda net, v: net.connect("w", v, net.event("e", v.a > 1)), "connects an event"),
        (lambda net, v: net.connect("w", net.event("e", v.a > 1), net.layer("y", 1)), "connects an event"),
        (lambda net, v: net.connect("w", (net.event("e", v.a > 1), v), v), "connects an event"),
        (lambda net, v: net.inputs("x", 1, interpolate="quintic"), "interpolate"),
    ],
)
def test_bad_declarations_are_refused(declare, message):
    with pytest.raises(dm.DeclarationError, match=message):
        declare(*leaky())


def test_a_gradient_through_a_fixed_step_event_needs_a_surrogate():
    net, v = leaky()
    net.event("spike", v.a > 1, {v: 0})
    model = net.compile("euler")
    with pytest.raises(dm.DeclarationError, match=r"'spike'.*solver='auto'.*surrogate="):
        model.loss_and_grad(model.init(0), dm.Trials(dt=1, samples=3, count=2))


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda model, params: dm.train(model, trials(), epochs=1, window=1), "window="),
        (lambda model, params: model.simulate(params, trials().replace(step_distance=0.1)), "step_distance="),
        (lambda model, params: model.loss_and_grad(params, trials(), "equilibrium"), "jumps"),
        (lambda model, params: dm.analysis.fixed_points(model, params), "has events"),
    ],
)
def test_what_needs_even_steps_or_a_flow_is_refused(use, message, tmp_path):
    os.chdir(tmp_path)
    with pytest.raises(dm.DynamoldError, match=message):
        use(troubled("adaptive"), {"gain": 1.0})
