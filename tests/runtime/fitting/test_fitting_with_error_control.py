"""Fits under error control, with doses, replicates, an early start and events."""

import functools

import numpy as np
import pytest
from fitting.measurements import TIGHT
from numpy.testing import assert_allclose
from scipy.optimize import least_squares

import dynamold as dm

TIMES, DOSES = np.array([0.5, 1, 1, 2, 3, 3, 4.5, 6, 8]), np.array([0, 0, 0, 0, 0, 2, 0, 0, 0])


def exact(rate, first):
    return first * np.exp(-rate * TIMES) + 2 * np.exp(-rate * (TIMES - 3)) * (TIMES > 3)


SEEN = exact(0.5, 4) + np.random.default_rng(0).normal(0, 0.05, len(TIMES))
TRIALS = dm.Trials(times=TIMES, t0=0, data={"seen": SEEN[None, :, None], "dose": DOSES[None, :, None]})


@functools.cache
def dosed(solver):
    net = dm.Network("dosed")
    y = net.units("y", 1, output=dm.identity, bias=False)
    y.dynamics, y.start = -net.parameter("rate", 1.0, scale="log") * y.a, net.parameter("first", 1.0)
    y.impulse, net.error = y.data("dose"), dm.errors.position(y, y.data("seen"))
    net.integrate = "time"
    return net.compile(solver=solver, rtol=1e-9)


@pytest.mark.parametrize(
    ("solver", "optimizer", "shooting"),
    [
        ("adaptive", dm.LevenbergMarquardt(), None),
        ("adaptive", dm.LevenbergMarquardt(), 2),
        ("adaptive", dm.LBFGS(), None),
        ("stiff", dm.LevenbergMarquardt(), None),
    ],
)
def test_the_optimum_is_that_of_the_closed_form(solver, optimizer, shooting):
    weights = np.array([0.5, 0.5, 0.5, 1, 0.75, 0.75, 1.5, 2, 2]) / 9.5  # replicates share their time's
    expected = least_squares(lambda x: np.sqrt(weights) * (exact(*x) - SEEN), [1, 1], "3-point", **TIGHT)
    fit = dm.train(dosed(solver), TRIALS, optimizer, shooting=shooting)
    assert (fit.status, fit.step_error) == ("converged", None)
    assert_allclose(list(fit.params.values()), expected.x, rtol=1e-5)
    assert_allclose(fit.losses[-1], expected.cost, rtol=1e-3)


def test_a_threshold_is_fitted_through_the_time_of_its_event():
    net = dm.Network("sawtooth")
    y = net.units("y", 1, output=dm.identity, bias=False)
    y.dynamics, net.error = 1, dm.errors.position(y, y.data("seen"))
    net.event("reset", y.a > net.parameter("threshold", 1.1), {y: 0}, surrogate=0.1)
    times = np.array([0, 0.6, 1.8, 3.0])
    trials = dm.Trials(times=times, data={"seen": (times % 1.25)[None, :, None]})
    model = net.compile(solver="adaptive")
    assert_allclose(dm.train(model, trials, dm.LevenbergMarquardt()).params["threshold"], 1.25, rtol=1e-6)
    with pytest.raises(dm.DataError, match="with events"):
        dm.train(model, trials, dm.LBFGS(), shooting=2)
    with pytest.raises(dm.DeclarationError, match="events without error control"):
        dm.train(net.compile("euler"), trials, dm.LBFGS())


def test_a_lag_is_fitted_but_not_by_shooting():
    net = dm.Network("late")
    y = net.units("y", 1, output=dm.identity, bias=False)
    y.dynamics, y.start = -dm.delay(y.a, net.parameter("lag", 0.8, bounds=(0.1, 2))), 1
    net.error = dm.errors.position(y, y.data("seen"))
    times = np.linspace(0, 2, 9)
    trials = dm.Trials(times=times, data={"seen": (1 - times + np.maximum(times - 1, 0) ** 2 / 2)[None, :, None]})
    model = net.compile(solver="adaptive")
    assert_allclose(dm.train(model, trials, dm.LevenbergMarquardt()).params["lag"], 1, rtol=1e-4)
    with pytest.raises(dm.DataError, match="with delays"):
        dm.train(model, trials, dm.LBFGS(), shooting=2)
