"""Each distribution against SciPy: its density, gradient, expected information, prediction and draws."""

import functools

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose
from scipy import special, stats

import dynamold as dm
from dynamold.runtime.execution.executor import Options
from dynamold.runtime.fitting.problem import Problem

NAN, VALUES = np.nan, np.array([-1.0, 0.5, 2.0])


def choice(a, b):
    return stats.rv_discrete(values=(range(3), special.softmax(a * VALUES + b * VALUES**2)))


# name: (ours, SciPy's, data)
CASES = {
    "normal": (dm.Normal, stats.norm, [-1, NAN, 2.5, 7]),
    "lognormal": (lambda a, b: dm.LogNormal(sp.log(a), b), lambda a, b: stats.lognorm(b, scale=a), [0.1, NAN, 2.5, 7]),
    "laplace": (dm.Laplace, stats.laplace, [-1, NAN, 2.5, 7]),
    "poisson": (lambda a, b: dm.Poisson(a * b), lambda a, b: stats.poisson(a * b), [0, NAN, 2, 17]),
    "overdispersed": (dm.NegativeBinomial, lambda a, b: stats.nbinom(b, b / (a + b)), [0, NAN, 2, 17]),
    "choice": (None, choice, [0, NAN, 2, 1]),
}


@functools.cache
def model():
    """One kernel has them all. Those whose data is all NaN add nothing."""
    net = dm.Network("family")
    a, b, value = net.parameter("a", 1.0), net.parameter("b", 1.0), net.inputs("value", 3)
    for name, (ours, *_) in CASES.items():
        net.observe(name, ours(a, b) if ours else dm.Categorical(logits=a * value + b * value**2))
    return net.compile()


def trials(**data):
    samples = len(next(iter(data.values())))
    blank = {name: np.full(samples, NAN) for name in CASES}
    return dm.Trials(dt=1, count=1, data=blank | {"value": VALUES[None]} | data)


def log_density(name, point, data):
    theirs = CASES[name][1](*point)
    return theirs.logpmf(data) if hasattr(theirs, "logpmf") else theirs.logpdf(data)


def scores(name, point, data):
    steps = 1e-5 * np.diag(point)
    return np.array([log_density(name, point + h, data) - log_density(name, point - h, data) for h in steps]) / (
        2e-5 * point[:, None]
    )


@pytest.mark.parametrize("name", CASES)
def test_the_loss_its_gradient_and_the_prediction(name):
    point, data = np.array([3.0, 0.7]), np.array(CASES[name][2])
    params, known = dict(zip("ab", point, strict=True)), data[~np.isnan(data)]
    for method in ("adjoint", "forward"):
        loss, gradient = model().loss_and_grad(params, trials(**{name: data}), method)
        assert_allclose(loss, -log_density(name, point, known).sum(), rtol=1e-12)
        assert_allclose([gradient["a"], gradient["b"]], -scores(name, point, known).sum(axis=1), rtol=1e-7)
    theirs = CASES[name][1](*point)
    wanted = theirs.pk if name == "choice" else theirs.median() if name == "lognormal" else theirs.mean()
    assert_allclose(model().simulate(params, trials(**{name: data}))[name][0, 0], wanted)


@pytest.mark.parametrize(
    ("name", "point"),
    [
        *((name, (3, 0.7)) for name in CASES),
        *(("overdispersed", at) for at in [(0.2, 5), (300, 10), (300, 0.5), (30, 0.1)]),
    ],
)
def test_the_curvature_is_the_expected_square_of_the_score(name, point):
    point = np.array(point, float)
    theirs = CASES[name][1](*point)
    if hasattr(theirs, "pmf"):
        data = np.arange(theirs.ppf(1 - 1e-12) + 1)
        weights = theirs.pmf(data)
    else:
        data, weights = theirs.ppf((np.arange(200_000) + 0.5) / 200_000), 1 / 200_000
    slopes = scores(name, point, data)
    params = dict(zip("ab", point, strict=True))
    packed, bound = model()._executor.load(params, trials(**{name: CASES[name][2]}), scoring=True)
    (found,) = Problem(model(), bound, Options(), least_squares=True).expected().slopes([packed])
    wanted = 3 * (slopes * weights) @ slopes.T
    scale = np.sqrt(np.outer(wanted.diagonal(), wanted.diagonal()))
    assert_allclose(found.curvature / scale, wanted / scale, atol=0.1 if name == "overdispersed" else 1e-3)


@pytest.mark.parametrize(
    ("name", "value", "wanted"),
    [
        ("poisson", -1, "whole numbers of 0 or more"),
        ("poisson", 1.5, "whole numbers of 0 or more"),
        ("overdispersed", -2, "whole numbers of 0 or more"),
        ("lognormal", 0, "positive numbers"),
        ("choice", 3, "whole numbers from 0 to 2"),
        ("choice", -1, "whole numbers from 0 to 2"),
    ],
)
def test_impossible_data_is_refused_with_its_place_unless_nothing_scores_it(name, value, wanted):
    data = np.ones((2, 4, 1))
    data[1, 2] = value
    given = trials(normal=np.ones(4))
    given = given.replace(data=given.data | {name: data}, count=2, labels=["ann", "bo"])
    with pytest.raises(dm.DataError, match=rf"'{name}' is {value} in trial 1 \('bo'\), sample 2.*{wanted}"):
        model().loss(model().init(0), given)
    model().simulate(model().init(0), given)
    assert np.isfinite(model().loss(model().init(0), given.replace(lengths=[4, 2])))


@pytest.mark.parametrize("point", [(1.0, 0.0), (0.0, 0.0), (0.0, 1.0), (-1.0, -1.0)])
@pytest.mark.parametrize("method", ["adjoint", "forward"])
def test_missing_values_spoil_nothing_even_where_the_arguments_are_impossible(point, method):
    loss, gradient = model().loss_and_grad(dict(zip("ab", point, strict=True)), trials(choice=[2.0, NAN]), method)
    p = choice(*point).pk
    assert_allclose(loss, -np.log(p[2]))
    assert_allclose([gradient["a"], gradient["b"]], [p @ VALUES - 2, p @ VALUES**2 - 4])


def test_a_negative_mean_count_gains_nothing():
    assert model().loss({"a": -2.0, "b": 1.0}, trials(poisson=[0.0, 0.0])) == 4


def test_uniform_observations():
    net = dm.Network("flat")
    top = net.parameter("top", 4.0, trainable=False)
    net.observe("u", dm.Uniform(-1, top))
    net.observe("v", dm.LogUniform(0.5, top))
    flat, data = net.compile(), np.array([0.7, NAN, 3])
    given, theirs = dm.Trials(dt=1, data={"u": data, "v": data}), [stats.uniform(-1, 5), stats.loguniform(0.5, 4)]
    assert_allclose(flat.loss({}, given), -sum(np.nansum(each.logpdf(data)) for each in theirs))
    assert_allclose([flat.simulate({}, given)[name][0, 0, 0] for name in "uv"], [each.mean() for each in theirs])
    with pytest.raises(dm.DivergenceError, match="sample 2"):
        flat.loss({"top": 2.0}, given)
    with pytest.raises(dm.DataError, match="from -1 to inf"):
        flat.loss({}, given.replace(data={"u": data - 2, "v": data}))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (dm.LogNormal(1, 0.5), stats.lognorm(0.5, scale=np.e)),
        (dm.Laplace(1, 0.5), stats.laplace(1, 0.5)),
        (dm.Poisson(3), stats.poisson(3)),
        (dm.NegativeBinomial(3, 2), stats.nbinom(2, 0.4)),
    ],
)
def test_initial_values(ours, theirs):
    net = dm.Network("drawn")
    x = net.state("x", size=100_000)
    x.dynamics = x.parameter("p", ours, scale="log" if isinstance(ours, dm.LogNormal) else "linear")
    drawn = net.compile().init(0)["p"]
    assert_allclose([drawn.mean(), drawn.std()], [theirs.mean(), theirs.std()], rtol=0.02)


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda net, x: dm.Poisson(-1), "Poisson's mean"),
        (lambda net, x: dm.Normal(x, sp.Integer(-1)), "Normal's std"),
        (lambda net, x: dm.NegativeBinomial(x, 0), "dispersion"),
        (lambda net, x: dm.Normal("x", 1), "Normal's mean"),
        (lambda net, x: dm.Categorical(logits=[0, x]), "one expression"),
        (lambda net, x: net.observe("y", dm.Normal(x, 0)), "no spread"),
        (lambda net, x: net.observe("y", dm.Categorical(logits=x)), "a unit for each class"),
        (lambda net, x: net.observe("y", dm.Poisson(x.d)), "velocity"),
        (lambda net, x: net.observe("y", dm.Poisson(net.units("h", 2))), r"h\.out"),
        (lambda net, x: net.observe("y", dm.Normal(net.state("p", size=2), net.state("q", size=3))), "mixes"),
        (lambda net, x: net.observe("x", 2 * x), "already taken"),
        (lambda net, x: net.observe(net.inputs("u", 1).name, x), "already names data"),
        (lambda net, x: net.observe("y", x) or net.state("y"), r"already taken \(observation\)"),
        (lambda net, x: net.parameter("p", dm.Normal(x, 1)), "plain numbers"),
        (lambda net, x: net.output("y", dm.Normal(x, 1)), "net.observe"),
    ],
)
def test_what_has_no_meaning_is_refused(declare, message):
    net = dm.Network("wrong")
    with pytest.raises(dm.DeclarationError, match=message):
        declare(net, net.state("x"))
