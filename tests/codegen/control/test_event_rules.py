"""Events at one moment, at the instant at which a Mod is 0, and with a reset that may not end their condition."""

import numpy as np
import pytest
import sympy as sp
from exported import run_in_c
from networks import scalar_network
from numpy.testing import assert_allclose

import dynamold as dm
from dynamold.dsl.records import from_record, to_record

t = dm.t


def at_one_moment():
    net, a, b, c = scalar_network("a b c")
    a.dynamics = b.dynamics = c.dynamics = 0
    twice = net.layer("twice", 1, bias=False)
    net.connect("w", a, twice, init=2.0, trainable=False)
    net.event("loading", t > 2, reset={a: a.a + net.parameter("dose", 10.0), c: 7})
    net.event("regular", 2 * t > 4, reset={a: a.a + 5, c: c.a + 1})
    net.event("copy", t > 2, reset={b: twice.a, a: -a.a})
    net.error, net.integrate = dm.sum(b.a), "final"
    return net


@pytest.mark.parametrize("solver", ["auto", "euler"])
def test_events_at_one_moment_take_effect_in_order(solver):
    model, trials = at_one_moment().compile(solver), dm.Trials(dt=0.5, samples=11)
    final = model.simulate(model.init(0), trials).final
    assert [final[name].item() for name in "abc"] == [-15, 30, 8]
    assert model.loss_and_grad(model.init(0), trials)[1]["dose"] == 2


def test_a_network_that_was_saved_before_events_had_an_order_keeps_its_meaning():
    record = to_record(at_one_moment())
    del record["events_in_order"]
    model = from_record(record, dm.Network).compile("euler")
    final = model.simulate(model.init(0), dm.Trials(dt=0.5, samples=11)).final
    assert [final[name].item() for name in "abc"] == [0, 0, 1]


@pytest.mark.parametrize("solver", ["auto", "euler"])
def test_a_condition_that_holds_only_as_a_mod_wraps_round_fires_each_time(solver):
    net, phase = scalar_network("phase")
    phase.dynamics = 0.1
    conditions = {
        "daily": (sp.Mod(t, 24) <= 0, np.arange(24, 250, 24)),
        "narrow": (sp.Mod(t - 3, net.parameter("period", 70.7)) < 1e-12, np.arange(3, 250, 70.7)),
        "weekdays": ((sp.Mod(t, 24) <= 0) & (sp.Mod(t, 168) < 100), [24, 48, 72, 96, 168, 192, 216, 240]),
        "floor": (t - 24 * sp.floor(t / 24) <= 0, np.arange(24, 250, 24)),
        "rounded": (dm.named("since", t - 49.0 * sp.floor(t / 49.0)) <= 0, np.arange(49, 250, 49)),
        "fraction": (phase.a / 7 <= sp.floor(phase.a / 7), [70, 140, 210]),
        "stair": (sp.floor(t / 24) > 2.5, [72]),
        "evening": (sp.Mod(t, 100) > 60.05, [60.05, 160.05]),
        "turn": (sp.Mod(phase.a, 2 * sp.pi) <= 0, 20 * np.pi * np.arange(1, 4)),
    }
    for name, (when, _) in conditions.items():
        net.event(name, when)
    model = net.compile(solver)
    for trials in [dm.Trials(dt=0.1, samples=2501)] + [dm.Trials(times=[0, 250])] * (solver == "auto"):
        events = model.simulate(model.init(0), trials).events
        for name, (_, times) in conditions.items():
            assert_allclose(events[name]["time"], times, atol=1e-5 if solver == "auto" else 0.1001, err_msg=name)


def test_a_subtracting_reset_fires_after_every_step_at_which_the_condition_holds():
    net = dm.Network("neuron", discrete=True)
    x, v = net.inputs("x", 1), net.units("v", 1, bias=False)
    v.dynamics = x.a - 0.1 * v.a
    net.event("spike", v.a > 1, reset={v: v.a - 1})
    net.event("first", v.a > 0.1)
    drives, counts = np.array([0.35, 1.2, 3.0]), np.zeros(3)
    events = net.compile().simulate({}, dm.Trials(dt=1, samples=101, data={"x": drives[:, None]})).events
    potential = np.zeros(3)
    for _ in range(100):
        potential = 0.9 * potential + drives
        counts, potential = counts + (potential > 1), potential - (potential > 1)
    assert np.bincount(events["spike"]["trial"]).tolist() == counts.tolist()
    assert np.bincount(events["first"]["trial"])[2] == 1


def dosed():
    net, a, b = scalar_network("a b")
    a.dynamics, b.dynamics = -0.3 * a.a, net.inputs("rate", 1).a * (a.a - b.a)
    net.event("dose", sp.Mod(t, net.parameter("period", 1.7)) <= 0, reset={a: a.a + 1})
    net.error, net.integrate = dm.sum(a.a), "final"
    return net.compile()


@pytest.mark.parametrize("period", [1.7, 0.1, 24.0])
def test_a_sample_records_the_state_before_an_event_at_its_time(period, tmp_path):
    model, decays = dosed(), np.exp(-0.3 * period * np.arange(1, 8))
    before = np.r_[0, 0, np.cumsum(decays)]
    rates = np.array([np.ones(9), np.full(9, 1e6), 1 + np.arange(9)])[..., None]  # the last ends a step at each sample
    for times in (np.arange(9) * period, np.cumsum([0] + [period] * 8)):
        run = model.simulate({"period": period}, dm.Trials(times=times, data={"rate": rates}))
        assert_allclose(run.a["a"][..., 0], [before] * 3, atol=1e-4)
    trials = dm.Trials(times=times, data={"rate": rates[2:]})
    assert_allclose(run_in_c(model, {"period": period}, trials, tmp_path)["a_a"].ravel(), before, atol=1e-4)
    # The doses come later with a longer period, and the last sample stays where it is.
    slope = (0.3 * np.arange(7, 0, -1) * decays).sum()
    assert model.loss_and_grad({"period": period}, trials)[1]["period"] == pytest.approx(slope, rel=1e-3)


def test_the_time_of_one_of_two_resets_of_a_variable_can_be_trained():
    net, a = scalar_network("a")
    a.dynamics, net.error, net.integrate = -a.a, dm.sum(a.a), "final"
    net.event("first", t > net.parameter("time", 2.0), reset={a: a.a + 1})
    net.event("second", t > 2.5, reset={a: a.a / 2})
    loss, gradient = net.compile().loss_and_grad({"time": 2.0}, dm.Trials(times=[0, 3]))
    assert_allclose([loss, gradient["time"]], np.exp(-1) / 2, rtol=1e-4)
