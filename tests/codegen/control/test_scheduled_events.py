"""Events with delays and priorities, against closed forms and finite differences. One network has them all."""

import numpy as np
import pytest
import sympy as sp
from exported import run_in_c

import dynamold as dm

TIMES = np.linspace(0, 6, 21)  # 0.9 and 2.1 are among them, but for rounding
FIXED = {"first": 2, "second": 1, "patience": 0.5}
TRAINED = {"k": 0.8, "floor": 1.1, "lag": 0.45, "bolus": 1.5, "period": 0.7, "wait": 2.2}


def network():
    net, t = dm.Network("scheduled"), dm.t
    p = {name: net.parameter(name, value, name in TRAINED) for name, value in (FIXED | TRAINED).items()}
    names = ("x", "stamps", "order", "closed", "opened", "plain", "exact", "patient")
    x, stamps, order, closed, opened, plain, exact, patient = states = [net.state(name) for name in names]
    for state in states:
        state.dynamics = 0
    x.start, x.dynamics, order.start = 0.5, -p["k"] * x, 1
    net.event("load", t >= 0, {x: x + p["bolus"]}, at_start=True)
    net.event("refill", x < p["floor"], {x: x + dm.at_trigger(x)}, delay=p["lag"], pending=1)
    net.event(
        "tick",
        sp.sin(2 * sp.pi * t / p["period"]) < 0,
        {stamps: stamps / 2 + dm.at_trigger(t)},
        delay=p["wait"],
        pending=4,
    )
    net.event("add", t >= 1.9, {order: order + 1}, priority=p["second"])
    net.event("double", t > 1, {order: 2 * order}, delay=0.9, priority=p["first"])
    net.event("closing", t >= 0.9, {closed: closed + 1}, delay=0)
    net.event("opening", t > 0.9, {opened: opened + 1}, delay=0)
    net.event("ordinary", t >= 2.1, {plain: 1})
    net.event("instant", sp.Eq(t, 1.3), {exact: exact + t}, delay=0)
    net.event("lasting", (t > 3.1) & (t < 3.7), {patient: 1}, delay=p["patience"], persistent=False)
    net.error = x**2 + stamps / 3
    return net


@pytest.fixture(scope="module")
def model():
    return network().compile(rtol=1e-10)


def simulate(model, times=TIMES, **changes):
    return model.simulate(model.init(0) | changes, dm.Trials(times=times))


def closed_form(k, floor, lag, bolus, period, wait):
    """x and the stamps at the samples."""
    x, stamps, now, level = np.zeros_like(TIMES), np.zeros_like(TIMES), 0, 0.5 + bolus
    while now < TIMES[-1]:
        x = np.where(now <= TIMES, level * np.exp(-k * (TIMES - now)), x)
        now, level = now + np.log(level / floor) / k + lag, floor * (1 + np.exp(-k * lag))
    for trigger in period * (np.arange(20) + 0.5):
        stamps = np.where(trigger + wait <= TIMES, stamps / 2 + trigger, stamps)
    return x, stamps


def test_delayed_events_take_effect_later_with_values_from_either_time(model):
    run, (x, stamps) = simulate(model), closed_form(**TRAINED)
    np.testing.assert_allclose(run["x"].ravel(), x, 1e-8)
    np.testing.assert_allclose(run["stamps"].ravel(), stamps, 1e-8)
    np.testing.assert_allclose(run.events["tick"]["time"], 0.35 + 2.2 + 0.7 * np.arange(5), 1e-8)


def test_an_event_at_the_start_precedes_the_first_sample(model):
    for times in (TIMES, [0]):
        run = simulate(model, times)
        assert (run["x"][0, 0, 0], run.events["load"]["time"].tolist()) == (2, [0])


def test_priority_orders_events_whose_times_differ_only_by_rounding(model):
    assert [simulate(model, second=second).final["order"].item() for second in (1, 3)] == [3, 4]


@pytest.mark.parametrize(
    "times", [TIMES, TIMES[:4], np.arange(0, 61) / 10, [0, 0.9, 0.9, 2.1, 3], np.linspace(0, 3, 3001)], ids=len
)
def test_a_sample_follows_a_scheduled_event_whose_condition_holds_at_its_time(model, times):
    run, times = simulate(model, times), np.round(times, 9)
    assert (run["closed"].ravel() == (times >= 0.9)).all()
    assert (run["opened"].ravel() == (times > 0.9)).all()
    assert (run["plain"].ravel() == (times > 2.1)).all()


def test_rounding_is_judged_by_the_time_that_has_passed(model):
    run = simulate(model, np.linspace(-0.3, 0.6, 10))  # one sample is a rounding error away from 0
    assert (len(run.events["load"]), run["x"][0, 3, 0] > 1.5) == (1, True)


def test_an_equality_holds_for_an_instant(model):
    for times in (TIMES, [0, 1.3]):
        assert simulate(model, times).final["exact"].item() == pytest.approx(1.3, rel=1e-13)


def test_an_event_that_is_not_persistent_lapses_with_its_condition(model):
    assert [simulate(model, patience=wait).final["patient"].item() for wait in (0, 0.5, 0.7)] == [1, 1, 0]


@pytest.mark.soak
def test_trials_in_one_block_keep_their_own_queues(model):
    starts, params = np.linspace(0.1, 3, 5), model.init(0)
    together = model.simulate(params, dm.Trials(times=TIMES, start={"x": starts[:, None]}))
    for n, start in enumerate(starts):
        np.testing.assert_array_equal(
            together["x"][n], model.simulate(params, dm.Trials(times=TIMES, start={"x": start}))["x"][0]
        )


def test_a_run_goes_on_from_another_with_its_queues(model):
    final = simulate(model, TIMES[:12]).final
    rest = model.simulate(model.init(0), dm.Trials(times=TIMES[11:], start=final))
    np.testing.assert_allclose(rest["stamps"].ravel(), closed_form(**TRAINED)[1][11:], 1e-8)


@pytest.mark.parametrize(
    ("method", "memory"), [("adjoint", None), ("adjoint", 0.01), pytest.param("forward", None, marks=pytest.mark.soak)]
)
def test_the_gradient_moves_triggers_delays_and_kept_values(model, method, memory):
    def loss(name, change):
        x, stamps = closed_form(**TRAINED | {name: TRAINED[name] + change})
        return np.mean(x**2 + stamps / 3)

    gradient = model.loss_and_grad(model.init(0), dm.Trials(times=TIMES), method, memory=memory)[1]
    assert gradient == pytest.approx(
        {name: (loss(name, 1e-6) - loss(name, -1e-6)) / 2e-6 for name in TRAINED}, rel=1e-6, abs=1e-8
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [({"second": 2}, "t = 1.9.*random order"), ({"wait": 3}, "t = 3.15.*pending="), ({"lag": -1}, "delay.*t = 0.747")],
    ids=str,
)
def test_a_tie_that_matters_a_full_queue_and_a_negative_delay_end_the_run(model, change, message):
    with pytest.raises(dm.DivergenceError, match=message):
        simulate(model, **change)


def test_exported_c_runs_the_same(model, tmp_path):
    found, run = run_in_c(model, model.init(0), dm.Trials(times=TIMES), tmp_path), simulate(model)
    for name in ("x", "stamps", "order", "closed", "opened", "plain", "exact", "patient"):
        np.testing.assert_allclose(found[f"a_{name}"], run[name][0], 1e-8, err_msg=name)
    assert found["fired_tick"][:-1].sum() == 5


def test_it_is_saved_and_printed(model, tmp_path):
    fit = dm.train(model, dm.Trials(times=TIMES), dm.SGD(), epochs=0)
    fit.save(tmp_path / "fit.dynamold")
    assert dm.load(tmp_path / "fit.dynamold").model.source == model.source
    assert "refill__due" in str(model.network.derivatives())


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda net, x, v: net.event("e", v > 1, delay=1), "must be a scalar"),
        (lambda net, x, v: net.event("e", x > 1, delay=v), "must be one number"),
        (lambda net, x, v: net.event("e", x > 1, {v: dm.at_trigger(v)}, delay=1), "must be one number"),
        (lambda net, x, v: net.event("e", x > 1, delay=-1), "negative"),
        (lambda net, x, v: net.event("e", x > 1, priority="high"), "not a number"),
        (lambda net, x, v: net.event("e", x > 1, delay=1, surrogate=1), "cannot have surrogate"),
        (lambda net, x, v: net.event("e", x > 1, persistent=False), "never waits"),
        (lambda net, x, v: net.event("e", x > 1, delay=1, pending=0), "from 1 to 1,000"),
        (lambda net, x, v: net.event("e", x > 1, at_start=1), "True or False"),
        (lambda net, x, v: [net.event("e", x > 1, {x: dm.at_trigger(x)}), net.compile()], "Remove dm.at_trigger"),
        (lambda net, x, v: [net.event("e", x > 1, delay=1), net.compile(solver="rk4")], "needs error control"),
    ],
)
def test_what_cannot_be_scheduled_is_refused(declare, message):
    net = dm.Network("refused")
    x, v = net.state("x"), net.state("v", size=3)
    x.dynamics = v.dynamics = 1
    with pytest.raises(dm.DeclarationError, match=message):
        declare(net, x, v)
