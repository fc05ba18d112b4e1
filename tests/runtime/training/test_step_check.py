"""The run with half the step, after training."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dynamold as dm
from dynamold.runtime.training import step_check


def spring(discrete=False):
    net = dm.Network("spring", discrete=discrete)
    x, push = net.units("x", 1, output=dm.identity, bias=False), net.inputs("push", 1)
    v = x.state("v")
    x.dynamics, v.dynamics, x.start = v.a, push.a - net.parameter("k", 9.0) * x.a - 0.1 * v.a, 1
    net.error = dm.errors.position(x, x.data("seen"))
    return net


@pytest.fixture(scope="module")
def euler():
    return spring().compile("euler")


def pushed(dt, samples=60, **more):
    push = np.random.default_rng(0).normal(size=(3, samples, 1))
    return dm.Trials(dt=dt, data={"push": push, "seen": np.zeros((1, 1))}, **more)


@pytest.mark.parametrize("at_a_time", [2**21, 1])
def test_the_shift_is_that_of_twice_the_substeps(euler, monkeypatch, at_a_time):
    monkeypatch.setattr(step_check, "_VALUES_AT_A_TIME", at_a_time)
    clamp = np.full((3, 60, 1), np.nan)
    clamp[1, 10:20] = 0.5
    trials = pushed(0.02, lengths=[60, 41, 7], clamp={"v": clamp})
    fit = dm.train(euler, trials, dm.Adam(0.01), epochs=2)
    coarse, fine = (each.simulate(fit.params, trials).a["x"] for each in (euler, spring().compile("euler", substeps=2)))
    expected = np.sqrt(np.nanmean((fine - coarse) ** 2)) / (np.nanmax(coarse) - np.nanmin(coarse))
    assert_allclose(fit.step_error, expected, rtol=1e-9)


def test_a_coarse_step_warns_at_the_users_line_and_is_saved(euler, tmp_path):
    with pytest.warns(dm.AccuracyWarning, match="too coarse.*substeps") as caught:
        fit = dm.train(euler, pushed(0.1), dm.Adam(0.01), epochs=2, checkpoint=tmp_path / "fit")
    assert caught[0].filename == __file__
    assert dm.load(tmp_path / "fit").step_error == fit.step_error > 0.05
    assert dm.train(spring().compile(solver="rk4"), pushed(0.1), dm.Adam(0.01), epochs=2).step_error < 1e-3


def test_many_fits_give_one_warning_that_keeps_them(euler):
    with warnings.catch_warnings(action="error"), pytest.raises(dm.AccuracyWarning, match="1 of 2 fits") as raised:
        dm.train_many(euler, pushed(0.1), dm.Adam(0.01), epochs=1, params=[{"k": 0.1}, {"k": 9.0}])
    assert [fit.step_error > 0.05 for fit in raised.value.fits] == [False, True]


def test_trials_that_end_by_themselves_are_checked_as_they_ran(euler):
    ending, cut = pushed(0.02, end=dm.End(time=0.59)), pushed(0.02, lengths=[31])
    assert (
        dm.train(euler, ending, dm.Adam(0.01), epochs=0).step_error
        == dm.train(euler, cut, dm.Adam(0.01), epochs=0).step_error
        > 0
    )


def test_there_is_no_check_unless_it_is_wanted_and_has_a_meaning(euler):
    assert dm.train(euler, pushed(0.1), dm.Adam(0.01), epochs=1, check_step=False).step_error is None
    assert dm.train_many(euler, pushed(0.1), dm.Adam(0.01), epochs=1, seeds=[0], check_step=False)[0].step_error is None
    assert dm.train(spring(discrete=True).compile(), pushed(1, 5), dm.Adam(0.01), epochs=1).step_error is None
    with pytest.raises(dm.DataError, match="check_step"):
        dm.train(euler, pushed(0.1), dm.Adam(0.01), check_step="no")


def test_a_sweep_gives_one_warning_and_keeps_its_runs(euler):
    with warnings.catch_warnings(action="error"), pytest.raises(dm.AccuracyWarning, match=r"those at \[1\]") as raised:
        dm.sweep(euler, pushed(0.1), dm.Adam(0.01), epochs=1, vary={"k": [0.1, 9.0]})
    assert list(raised.value.sweep.table["status"]) == ["finished"] * 2
    assert dm.sweep(euler, pushed(0.1), dm.Adam(0.01), epochs=1, check_step=False).fit(0).step_error is None


@pytest.mark.filterwarnings("ignore::dynamold.AccuracyWarning")
@pytest.mark.parametrize("impulse", [False, True])
def test_ramps_impulses_and_an_early_start_are_halved_too(impulse):
    net = dm.Network("dosed")
    y, ramp = net.units("y", 1, output=dm.identity, bias=False), net.inputs("ramp", 1, interpolate="linear")
    y.dynamics, y.start, y.impulse = ramp.a - net.parameter("k", 0.5) * y.a, 3, 0.3 * impulse
    net.error = dm.errors.position(y, 0)
    ramps = np.random.default_rng(0).normal(size=(2, 6, 1))
    trials = dm.Trials(times=[0.2, 0.3, 0.3, 0.5, 0.6, 0.9], t0=[0, 0.2], lengths=[6, 4], data={"ramp": ramps})
    fit = dm.train(net.compile("euler"), trials, dm.Adam(0.01), epochs=1)
    coarse, fine = (each.simulate(fit.params, trials).a["y"] for each in (fit.model, net.compile("euler", substeps=2)))
    expected = np.sqrt(np.nanmean((fine - coarse) ** 2)) / (np.nanmax(coarse) - np.nanmin(coarse))
    assert_allclose(fit.step_error, expected, rtol=1e-9)
