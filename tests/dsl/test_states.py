"""State variables, groups in expressions, and starts that read other starts, against closed forms."""

import functools
import operator

import numpy as np
import pytest
import sympy as sp
from exported import assert_matches, run_in_c
from numpy.testing import assert_allclose
from scipy.special import expit

import dynamold as dm

TIMES, W = np.array([0, 0.5, 1.0]), np.array([[1.0, -2.0], [0.5, 3.0]])
PARAMS = {"rest": np.array([-1.0, 0.5]), "w": W}
BINARY = "add sub mul truediv pow mod lt le gt ge"


@pytest.mark.parametrize("operation", [getattr(operator, name) for name in BINARY.split()])
def test_a_group_stands_for_its_activation_on_either_side(operation):
    net = dm.Network("sides")
    x, y, k = net.state("x"), net.inputs("y", 1), net.parameter("k", 1.0)
    for other, plain in ((2, 2), (np.float64(2.5), 2.5), (k, k), (k + 1, k + 1), (y, y.a)):
        assert operation(x, other) == operation(x.a, plain)
        assert operation(other, x) == operation(plain, x.a)


@pytest.mark.parametrize(
    "function",
    [
        *(operator.neg, abs, sp.exp, sp.sqrt, dm.logistic, dm.log1p, dm.sum, dm.frozen),
        lambda x: sp.Max(x, 0),
        lambda x: sp.Piecewise((x, x > 1), (0, True)),
        lambda x: sp.Eq(x, 1),
        lambda x: dm.delay(x, 1),
        lambda x: dm.unit(x, 1),
    ],
)
def test_functions_take_a_group_only_if_it_has_one_meaning(function):
    net = dm.Network("functions")
    x, h = net.state("x", size=2), net.units("h", 2)
    assert function(x) == function(x.a)
    with pytest.raises(dm.DeclarationError, match=r"h\.a .* h\.out"):
        function(h)


def test_comparing_a_group_with_a_number_warns():
    x = dm.Network("equal").state("x")
    with pytest.warns(dm.DynamoldWarning, match=r"sp\.Eq\(x, 0\)"):
        assert not x == 0  # noqa: SIM201


def test_a_forgotten_equation_is_refused_and_a_bad_start_leaves_the_name_free():
    net = dm.Network("forgetful")
    with pytest.raises(dm.DeclarationError, match="The start of 'x'"):
        net.state("x", "1")
    net.state("x")
    with pytest.raises(dm.DeclarationError, match="'x' has no dynamics"):
        net.compile()


@functools.cache
def chain(solver):
    """Each start reads one that is declared later, and the last does so through a layer."""
    net = dm.Network("chain")
    last, gate, v = net.state("last"), net.state("gate", size=2), net.state("v", size=2)
    mixed = net.layer("mixed", 2, bias=False)
    net.connect("w", gate, mixed)
    v.start, gate.start, last.start = v.parameter("rest", 0.0), dm.logistic(v), dm.sum(mixed * v)
    v.dynamics, gate.dynamics, last.dynamics = 0, 0, 0
    net.error = last**2 / 2
    return net.compile(solver)


def last_start(v, w=W):
    return w @ expit(v) @ v


def differences(function, x):
    steps = 1e-6 * np.eye(x.size).reshape(-1, *x.shape)
    return np.reshape([(function(x + step) - function(x - step)) / 2e-6 for step in steps], x.shape)


@pytest.mark.parametrize("solver", ["euler", "auto"])
@pytest.mark.parametrize("given", [None, [0.3, 2.0]])
def test_starts_read_other_starts_and_the_trials_own(solver, given):
    model, v = chain(solver), np.array(given or PARAMS["rest"])
    trials = dm.Trials(times=TIMES, start={"v": [given]} if given else None)
    assert_allclose(model.simulate(PARAMS, trials)["last"], last_start(v))
    for method in ("adjoint", "forward"):
        gradient = model.loss_and_grad(PARAMS, trials, method)[1]
        by_rest = differences(lambda v: last_start(v) ** 2 / 2, v)
        assert_allclose(gradient["rest"], by_rest * (given is None), rtol=1e-7)
        assert_allclose(gradient["w"], differences(lambda w: last_start(v, w) ** 2 / 2, W), rtol=1e-7)


def test_the_gradient_of_a_trials_start_passes_through_the_others():
    starts, cotangents = np.array([[0.3, 2.0], [1.0, -1.0]]), {"last": np.ones((2, 3, 1)), "v": np.ones((2, 3, 2))}
    found = chain("euler").vjp(PARAMS, dm.Trials(times=TIMES, start={"v": starts}), cotangents).start["v"]
    assert_allclose(found, [3 * differences(last_start, v) + 3 for v in starts], rtol=1e-7)


def test_a_number_starts_all_trials_and_all_units():
    trials = dm.Trials(times=TIMES, start={"v": 0.4}, count=2)
    assert_allclose(chain("euler").simulate(PARAMS, trials)["v"], np.full((2, 3, 2), 0.4))
    found = chain("euler").vjp(PARAMS, trials, {"last": np.ones((2, 3, 1))}).start["v"]
    assert_allclose(found, [[6 * differences(last_start, np.full(2, 0.4)).sum()]], rtol=1e-7)


def test_they_are_exported_printed_and_saved(tmp_path):
    model, trials = chain("euler"), dm.Trials(times=TIMES)
    assert_matches(run_in_c(model, PARAMS, trials, tmp_path), model.simulate(PARAMS, trials))
    assert ("last", "rest") in model.network.derivatives().dstart_dw
    dm.train(model, trials, dm.Adam(), 0, params=PARAMS).save(tmp_path / "fit")
    assert dm.load(tmp_path / "fit").model.source == model.source


def test_a_loop_of_starts_and_a_delayed_one_are_refused():
    net = dm.Network("loop")
    x, y = net.state("x"), net.state("y")
    x.dynamics, y.dynamics, x.start, y.start = y, x, y, 2 * x
    with pytest.raises(dm.DeclarationError, match="x → y → x"):
        net.compile()
    x.start, y.start = 1, dm.delay(x, 1)
    with pytest.raises(dm.DeclarationError, match="without the delay"):
        net.compile()


@pytest.mark.parametrize("solver", ["euler", "auto"])
def test_a_network_needs_no_groups(solver, tmp_path):
    net = dm.Network("line")
    net.error = (net.output("y", net.parameter("slope", 2.0) * dm.t) - 1) ** 2
    model, trials = net.compile(solver), dm.Trials(times=TIMES)
    run = model.simulate({"slope": 2.0}, trials)
    assert_allclose(run["y"].ravel(), 2 * TIMES)
    assert_matches(run_in_c(model, {"slope": 2.0}, trials, tmp_path), run)
    assert_allclose(dm.train(model, trials, dm.LevenbergMarquardt()).params["slope"], TIMES.sum() / (TIMES @ TIMES))
    assert "y = " in str(net.derivatives())
