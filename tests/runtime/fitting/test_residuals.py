"""The residuals that are read from a declared error, against the model's own loss, gradient and sensitivities."""

import tracemalloc

import numpy as np
import pytest
import sympy as sp
from fitting.measurements import TRIALS, rise, rise_network
from numpy.testing import assert_allclose

import dynamold as dm
from dynamold.runtime.execution.executor import Options
from dynamold.runtime.fitting import residuals
from dynamold.runtime.fitting.derived import sample_weights
from dynamold.runtime.fitting.problem import Problem


def least_squares_at(model, params, trials):
    packed, bound = model._executor.load(params, trials, scoring=True)
    problem = Problem(model, bound, Options(), least_squares=True)
    (slopes,), units = problem.slopes([packed]), problem.units(packed)
    gradient = bound.packing.unpack_gradient(slopes.gradient / units)
    return slopes.loss + problem.constant(packed, slopes.loss), gradient, slopes.curvature / np.outer(units, units)


def test_every_spelling_gives_the_models_loss_and_gradient(monkeypatch):
    net = dm.Network("mixed")
    h, y = net.units("h", 3, output=sp.tanh), net.layer("y", 2)
    net.connect("w", h, h, symmetric=True)
    net.connect("v", h, y, mask=[[1, 0, 1], [1, 1, 0]])
    h.start, gain = h.parameter("h0", dm.Normal(), by="trial"), net.parameter("residual_0", 0.7, scale="log")
    one, other, weight = y.data("one"), y.data("other"), y.data("weight")
    net.error = (
        dm.errors.soft_start(dm.errors.position(y, one), 0.3)
        + dm.sum(weight * (y.a - one) ** 2 / gain**2 + dm.named("both", 3 * (y.a * gain - other) ** 4))
        + gain * dm.errors.hybrid(dm.errors.velocity(h, 0.2), dm.errors.direction(h, 1))
        + sp.Piecewise((dm.sum(h.net) ** 2.0, dm.t > 0.4), (0, True))
        + (gain - 1) ** 2
        + dm.sum(y.a - other) ** 2
        + dm.sum(sp.log(2 + weight))
    )
    rng = np.random.default_rng(0)
    data = {name: rng.normal(size=(20, 9, 2)) for name in ("one", "other", "weight")}
    data = {name: np.where(x > 1, np.nan, abs(x)) for name, x in data.items()}
    clamp = np.where(rng.random((20, 9, 3)) < 0.2, 0.5, np.nan)
    times, lengths = np.cumsum(rng.uniform(0.05, 0.2, (20, 9)), axis=1), np.arange(20) % 9 + 1
    trials, model = dm.Trials(times=times, lengths=lengths, data=data, clamp={"h": clamp}), net.compile(solver="heun")
    params = model.init(0, trials)
    loss, gradient = model.loss_and_grad(params, trials)
    for at_a_time in (2**22, 1000):
        monkeypatch.setattr(residuals, "_VALUES_AT_A_TIME", at_a_time)
        found = least_squares_at(model, params, trials)
        assert_allclose(found[0], loss, rtol=1e-12)
        for name, slope in gradient.items():
            assert_allclose(found[1][name], slope, rtol=1e-9, atol=1e-14)


def test_the_curvature_is_the_product_of_the_sensitivities():
    params = rise().init(0)
    jacobian = np.stack([x.ravel() for x in rise().sensitivities(params, TRIALS)["y"].values()], axis=1)
    assert_allclose(least_squares_at(rise(), params, TRIALS)[2], jacobian.T @ jacobian, rtol=1e-12)


@pytest.mark.parametrize(
    ("integrate", "expected"),
    [
        ("time", [[1 / 10, 2 / 10, 2 / 10], [1 / 4, 1 / 4, 0]]),
        ("mean", [[1 / 5, 1 / 5, 1 / 5], [1 / 5, 1 / 5, 0]]),
        ("samples", [[1 / 6, 1 / 6, 1 / 6], [1 / 4, 1 / 4, 0]]),
        ("final", [[0, 0, 1 / 2], [0, 1 / 2, 0]]),
        ("sum", [[1, 1, 1], [1, 1, 0]]),
    ],
)
def test_the_weights_of_the_samples(integrate, expected):
    assert_allclose(sample_weights(integrate, dm.Trials(times=[0, 1, 3], lengths=[3, 2])), expected)


def test_memory_does_not_grow_with_samples_times_parameters():
    net = dm.Network("long")
    h = net.units("h", 6, output=sp.tanh)
    net.connect("w", h, h)
    net.error = (dm.unit(h.a, 0) - sp.sin(dm.t)) ** 2
    model, samples, parameters = net.compile("euler"), 20_000, 42
    least_squares_at(model, model.init(0), dm.Trials(dt=0.01, samples=5))
    tracemalloc.start()
    least_squares_at(model, model.init(0), dm.Trials(dt=0.01, samples=samples))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * samples * parameters / 3


@pytest.mark.parametrize(
    "error",
    [
        lambda miss: abs(miss),
        lambda miss: miss**2 - miss**4,
        lambda miss: sp.log(1 + miss**2),
        lambda miss: dm.over_time(miss) ** 2,
        lambda miss: sp.Piecewise((miss**2, abs(miss) < 1), (1, True)),
    ],
)
def test_what_is_no_sum_of_squares_is_refused_with_the_remedy(error):
    net = rise_network()
    net.error = dm.sum(error(net.groups["y"].a - net.groups["y"].data("seen")))
    with pytest.raises(dm.DeclarationError, match=r"sum of squares.*dm\.LBFGS"):
        dm.train(net.compile("euler"), TRIALS, dm.LevenbergMarquardt())


def test_a_negative_weight_is_named():
    net = rise_network()
    net.error *= dm.t - 1
    with pytest.raises(dm.DivergenceError, match="negative weight"):
        dm.train(net.compile("euler"), TRIALS, dm.LevenbergMarquardt())


def test_a_network_without_parameters_has_nothing_to_fit():
    net = dm.Network("bare")
    net.error = dm.errors.position(net.units("y", 1, bias=False), 1)
    with pytest.raises(dm.DataError, match="nothing to fit"):
        dm.train(net.compile("euler"), TRIALS, dm.LBFGS())
