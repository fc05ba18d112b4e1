import numpy as np
import pytest
from exported import assert_matches, run_in_c
from scipy.interpolate import CubicSpline

import dynamold as dm
from dynamold.runtime.data.splines import Spline
from dynamold.runtime.training.step_check import with_midpoints


def ragged(seed):
    rng = np.random.default_rng(seed)
    times, values = np.cumsum(rng.uniform(0.1, 1, (6, 9)), axis=1), rng.normal(size=(6, 9, 2))
    lengths = np.array([9, 5, 4, 3, 2, 1])
    values[np.arange(9) >= lengths[:, None]] = np.nan
    return dm.Trials(times=times, lengths=lengths, data={"u": values})


def splines(trials):
    rows = zip(trials.times, trials.data["u"], trials.lengths, strict=True)
    return [CubicSpline(times[:length], values[:length]) for times, values, length in rows if length > 1]


@pytest.fixture(scope="module")
def integrator():
    net = dm.Network("integrator")
    total = net.state("total", size=2)
    total.dynamics = net.inputs("u", 2, interpolate="cubic").a
    return net.compile(rtol=1e-9)


def test_the_curvatures_are_scipys_for_trials_of_every_length():
    trials = ragged(0)
    for found, spline in zip(Spline(trials).curvatures(trials.data["u"]), splines(trials), strict=False):
        np.testing.assert_allclose(found[: len(spline.x)], spline(spline.x, 2), atol=1e-11)


def test_a_repeated_time_begins_a_new_spline():
    times = np.array([0, 1, 2, 3, 3, 4, 5, 6.0])
    trials = dm.Trials(times=times, data={"u": np.where(np.arange(8) < 4, times**3, -(times**2))})
    np.testing.assert_allclose(
        Spline(trials).curvatures(trials.data["u"]).ravel(), [0, 6, 12, 18, *[-2] * 4], atol=1e-12
    )


def test_a_run_integrates_the_spline(integrator):
    trials = ragged(1)
    for found, spline in zip(integrator.simulate({}, trials)["total"], splines(trials), strict=False):
        np.testing.assert_allclose(found[: len(spline.x)], spline.antiderivative()(spline.x), atol=1e-8)


def test_a_spline_bends_between_equal_samples(integrator):
    times, values = np.arange(9.0), np.array([0, 0, 0, 0, 0, 0, 0, 0, 1.0])
    run = integrator.simulate({}, dm.Trials(times=times, data={"u": np.stack([values, values], axis=1)[None]}))
    np.testing.assert_allclose(run["total"][0, :, 0], CubicSpline(times, values).antiderivative()(times), atol=1e-9)


def test_the_gradient_of_the_data_passes_through_the_spline(integrator):
    trials, change = ragged(2), np.random.default_rng(3).normal(size=(6, 9, 2))
    weights = np.random.default_rng(4).normal(size=(6, 9, 2))
    gradient = integrator.vjp({}, trials, {"total": weights}).data["u"]
    moved = integrator.simulate({}, trials.replace(data={"u": change}))["total"]  # the run is linear in the data
    assert np.vdot(gradient, change) == pytest.approx(np.nansum(moved * weights), rel=1e-7)


def test_halved_steps_follow_the_same_spline():
    trials = ragged(5)
    finer = with_midpoints(trials, ["u"], ["u"])
    for times, values, spline in zip(finer.times, finer.data["u"], splines(trials), strict=False):
        own = slice(2 * len(spline.x) - 1)
        np.testing.assert_allclose(values[own], spline(times[own]), atol=1e-11)


def test_the_export_follows_the_spline(integrator, tmp_path):
    trials = ragged(6)[0].replace(times=np.arange(9.0) ** 1.5)
    assert_matches(run_in_c(integrator, {}, trials, tmp_path), integrator.simulate({}, trials))
