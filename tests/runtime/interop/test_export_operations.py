"""Exported events, impulses, ramps, delays and error control, against `simulate`, closed forms and SciPy."""

import math
import subprocess

import numpy as np
import pytest
import sympy as sp
from exported import COMPILERS, STRICT, assert_matches, built, run_in_c
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

import dynamold as dm


def scalar(net, name, dynamics, start=0):
    x = net.units(name, 1, output=dm.identity, bias=False)
    x.dynamics, x.start = dynamics(x.a), start
    return x


def rich_network(delays=True):
    net = dm.Network("rich")
    ramp, dose = net.inputs("ramp", 2, interpolate="linear"), net.inputs("dose", 1)
    v, h = net.units("v", 3, output=dm.identity, bias=False), net.units("h", 2, output=sp.tanh)
    net.connect("u", ramp, v)
    net.connect("r", v, h, **{"delay": np.array([[0, 0.3, 0.25], [0.11, 0.7, 0.4]])} if delays else {})
    v.dynamics = 3 - v.a + v.net / 4
    fire = net.event("fire", v.a > 1, reset={v: v.a / 10})
    net.connect("w", fire, h)
    h.impulse = dose.a
    late = dm.delay(dm.sum(h.a), net.parameter("lag", 0.37, bounds=(0, 1))) if delays else dm.sum(h.a)
    z = scalar(net, "z", lambda a: late - a + sp.Piecewise((1, dm.t < 1.234), (-1, True)) + sp.floor(1.7 * dm.t))
    net.event("low", z.a > 0.21, reset={z: -0.5})
    net.connect("o", h, net.layer("y", 2))
    return net


def rich_trials():
    rng = np.random.default_rng(1)
    gaps = rng.uniform(0.05, 0.15, 30)
    gaps[12] = 0
    dose, clamp = np.zeros((1, 30, 1)), np.full((1, 30, 2), np.nan)
    dose[0, [0, 11, 20], 0], clamp[0, 15:18, 1] = [0.5, -1, 0.7], 0.3
    data = {"ramp": rng.normal(size=(1, 30, 2)), "dose": dose}
    return dm.Trials(times=0.3 + np.cumsum(gaps), data=data, clamp={"h": clamp})


@pytest.mark.parametrize(
    ("solver", "settings", "tolerance"),
    [("rk4", {"substeps": 2}, 1e-11), ("adaptive", {"rtol": 1e-9}, 1e-6), ("stiff", {"rtol": 1e-9}, 1e-6)],
)
def test_a_rich_network_matches_simulate(solver, settings, tolerance, tmp_path):
    model, trials = rich_network(delays=solver != "stiff").compile(solver, **settings), rich_trials()
    params = model.init(0)
    run = model.simulate(params, trials)
    assert len(run.events["fire"]) > 10 and len(run.events["low"])
    for compiler in COMPILERS:
        found = run_in_c(model, params, trials, tmp_path, compiler)
        assert_matches(found, run, tolerance)
        assert not found["status"].any()


@pytest.mark.parametrize("solver", ["exponential-euler", "adaptive", "stiff"])
def test_float32_stays_in_float32(solver, tmp_path):
    net, trials = rich_network(delays=solver != "stiff"), rich_trials()
    single, double = net.compile(solver, dtype="float32"), net.compile(solver)
    expected, found = (run_in_c(model, single.init(0), trials, tmp_path) for model in (double, single))
    assert_allclose(found["a_h"], expected["a_h"], atol=0.02)
    for compiler in COMPILERS:
        flags = [*STRICT, "-Wdouble-promotion", "-Wconversion", "-fsyntax-only"]
        subprocess.run([compiler, *flags, tmp_path / "rich.c"], check=True)


def test_the_error_follows_the_tolerance(tmp_path):
    net = dm.Network("spring")
    x = scalar(net, "x", lambda a: 0, 1e-9)
    x.dynamics = scalar(net, "v", lambda a: -x.a).a
    trials = dm.Trials(dt=10, samples=3)
    for rtol in (1e-4, 1e-10):
        found = run_in_c(net.compile("adaptive", rtol=rtol), {}, trials, tmp_path)
        assert rtol / 100 < abs(1e9 * found["a_x"].ravel() - np.cos(trials.times)).max() < 20 * rtol


def test_robertsons_reactions_need_the_stiff_solver(tmp_path):
    def rates(a, b, c):
        return [1e4 * b * c - 0.04 * a, 0.04 * a - 1e4 * b * c - 3e7 * b**2, 3e7 * b**2]

    net = dm.Network("robertson")
    species = [scalar(net, name, lambda a: 0, int(name == "a")) for name in "abc"]
    for each, rate in zip(species, rates(*(each.a for each in species)), strict=True):
        each.dynamics = rate
    trials = dm.Trials(times=[0, 1, 100, 1e5], count=1)
    found = run_in_c(net.compile("stiff"), {}, trials, tmp_path)
    expected = solve_ivp(lambda _, y: rates(*y), (0, 1e5), [1, 0, 0], "Radau", trials.times, rtol=1e-9, atol=1e-14)
    amounts = np.hstack([found[f"a_{name}"] for name in "abc"])
    assert_allclose(amounts, expected.y.T, rtol=1e-4)
    assert_allclose(amounts.sum(axis=1), 1, rtol=1e-12)
    assert run_in_c(net.compile("adaptive"), {}, trials, tmp_path)["status"][2] == 4


def test_each_firing_within_a_call_is_counted(tmp_path):
    net = dm.Network("leaky")
    v = scalar(net, "v", lambda a: 2 - a)
    net.event("spike", v.a > 1, reset={v: 0})
    found = run_in_c(net.compile("adaptive", rtol=1e-9), {}, dm.Trials(dt=10, samples=3), tmp_path)
    assert found["fired_spike"].ravel().tolist() == [0, 14, 14]
    assert found["a_v"][2] == pytest.approx(2 - 2 * math.exp(-(20 % math.log(2))), abs=1e-6)


def test_a_margin_that_swings_while_the_state_rests_is_followed(tmp_path):
    net = dm.Network("gate")
    scalar(net, "x", lambda a: sp.Piecewise((1, sp.sin(2 * sp.pi * dm.t) > 0.99), (0, True)))
    found = run_in_c(net.compile("adaptive"), {}, dm.Trials(dt=50, samples=2), tmp_path)
    assert found["a_x"][1] == pytest.approx(50 * math.acos(0.99) / math.pi, rel=1e-5)


def test_an_event_on_held_data_has_no_switch_to_locate(tmp_path):
    net = dm.Network("counter")
    n = scalar(net, "n", lambda a: 0)
    net.event("edge", net.inputs("x", 1).a > 0, reset={n: n.a + 1})
    trials = dm.Trials(dt=1, data={"x": np.reshape([1, 0, 1, 1, 0, 1, 0], (1, -1, 1))})
    assert run_in_c(net.compile("adaptive"), {}, trials, tmp_path)["a_n"].ravel().tolist() == [0, 0, 0, 1, 1, 1, 2]


def test_a_map_has_events_and_delays(tmp_path):
    net = dm.Network("fibonacci", discrete=True)
    x = scalar(net, "x", lambda a: dm.delay(a, 1), 1)
    net.event("wrap", x.a > 20, reset={x: 0})
    found = run_in_c(net.compile("euler"), {}, dm.Trials(dt=1, samples=8), tmp_path)
    assert found["a_x"].ravel().tolist() == [1, 2, 3, 5, 8, 13, 0, 13]


def test_a_delayed_pulse_is_not_stepped_over(tmp_path):
    net = dm.Network("relay")
    scalar(net, "x", lambda a: dm.delay(net.inputs("u", 1).a, 2))
    trials = dm.Trials(times=[0, 1, 1.01, 10], data={"u": np.reshape([0, 100, 0, 0], (1, -1, 1))})
    assert_allclose(run_in_c(net.compile("adaptive"), {}, trials, tmp_path)["a_x"].ravel(), [0, 0, 0, 1])


def test_a_ramp_needs_no_state(tmp_path):
    net = dm.Network("ramp")
    net.connect("w", net.inputs("x", 1, interpolate="linear"), net.layer("y", 1, bias=False))
    found = run_in_c(net.compile("euler"), {"w": [[2]]}, dm.Trials(dt=1, data={"x": [[[1], [4]]]}), tmp_path)
    assert found["a_y"].ravel().tolist() == [2, 8]


def blow_up(net):
    scalar(net, "x", lambda a: a**2, 1)


def slide(net):
    scalar(net, "x", lambda a: -sp.sign(a), 1)


def cascade(net):
    x = scalar(net, "x", lambda a: 1)
    net.event("up", x.a > 1, reset={x: -2})
    net.event("down", x.a < -1, reset={x: 2})


@pytest.mark.parametrize(("declare", "failure"), [(blow_up, 3), (slide, 5), (cascade, 6)])
def test_a_failure_is_returned_with_its_time(declare, failure, tmp_path):
    declare(net := dm.Network("failing"))
    found = run_in_c(net.compile("adaptive"), {}, dm.Trials(dt=0.7, samples=4), tmp_path)
    assert found["status"].tolist() == [0, failure, failure, failure]
    assert_allclose(found["t"][2:], 1, atol=1e-4)
    assert np.isnan(found["a_x"][2:]).all()


def test_the_ring_of_a_delay_has_the_size_that_the_caller_gives(tmp_path):
    net = dm.Network("late")
    scalar(net, "x", lambda a: -dm.delay(a, 1), 1)
    _, source = dm.export(net.compile("heun"), tmp_path, params={})
    main = """
    #include <math.h>
    #include "late.h"
    int main(void) {
        static late_state s;
        late_inputs in = {0};
        late_init(&s, &in, 0);
        if (late_step(&s, &in, -1) != late_BAD_DT || late_step(&s, &in, NAN) != late_BAD_DT) return 20;
        for (int k = 0, failure; k < 16; k++)
            if ((failure = late_step(&s, &in, 0.125))) return failure;
        return fabs(s.a_x[0] + 0.5) < 1e-12 ? 0 : 21;
    }
    """
    for history, status in ((11, 0), (8, 8)):
        program = built(tmp_path, main, source, flags=[f"-Dlate_HISTORY={history}"])
        assert subprocess.run([program]).returncode == status
    with pytest.raises(AssertionError, match="late_init_with_history_5"):
        built(tmp_path, "#define late_HISTORY 5\n" + main, source)


def falls_and_grows_back(net):
    scalar(net, "x", lambda a: sp.sign(dm.t - 15) * 2 * a, 1)


def cascade_of_pulses(net):
    last = scalar(net, "x", lambda a: sp.exp(-(((dm.t - 7) / 0.01) ** 2)) + sp.Max(0, sp.sin(dm.t) - 0.9) - a)
    for n in range(6):
        last = scalar(net, f"x{n}", lambda a, before=last: before.a - a / 3)


def turns_stiff(net):
    scalar(net, "x", lambda a: sp.exp(dm.t / 2) * (sp.cos(dm.t) - a))


@pytest.mark.parametrize("declare", [falls_and_grows_back, cascade_of_pulses, turns_stiff])
def test_the_default_solver_takes_the_kernels_own_steps(declare, tmp_path):
    declare(net := dm.Network("same"))
    model = net.compile()
    run, (_, source) = model.simulate({}, dm.Trials(times=[0, 30])), dm.export(model, tmp_path, params={})
    main = """
    #include <stdio.h>
    #include "same.h"
    int main(void) {
        static same_state s;
        same_inputs in = {0};
        same_init(&s, &in, 0);
        const int status = same_step(&s, &in, 30);
        printf("%d %ld %.17g", status, s.steps, s.a_x[0]);
        return 0;
    }
    """
    for compiler in COMPILERS:
        status, steps, x = subprocess.check_output([built(tmp_path, main, source, compiler)]).split()
        assert (int(status), int(steps)) == (0, run.steps[0])
        assert float(x) == pytest.approx(run.final["x"].item(), rel=1e-8)
