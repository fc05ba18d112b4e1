"""The default optimiser, and what a fit says about how it ended."""

import functools

import numpy as np
import pytest
from fitting.measurements import TRIALS, rise, rise_network, scipy_rise
from numpy.testing import assert_allclose
from scipy import stats

import dynamold as dm
from dynamold.runtime.training import settings, train

ADAM, LM = dm.Adam(0.01), dm.LevenbergMarquardt()


def chosen(model, trials=TRIALS, method="adjoint", batch=None, window=None, fixed=(), shooting=None):
    return settings.default_optimizer(model, trials, method, batch, window, fixed, shooting)


def edited(edit):
    net = rise_network()
    edit(net, net.groups["y"])
    return net.compile("euler")


def test_a_sum_of_squares_converges_with_no_settings():
    fit = dm.train(rise(), TRIALS)
    assert (fit.optimizer, fit.status, fit.improving) == (LM, "converged", False)
    assert_allclose([fit.params["rate"], fit.params["top"]], scipy_rise().x, rtol=1e-6)


def test_any_other_loss_gets_lbfgs():
    assert chosen(edited(lambda net, y: setattr(net, "error", dm.sum(abs(y.a - y.data("seen")))))) == dm.LBFGS()


def test_adam_remains_where_a_search_cannot_be_used():
    for how in ({"batch": 1}, {"window": 2}, {"method": "equilibrium"}, {"trials": [TRIALS]}):
        assert chosen(rise(), **how) == ADAM
    assert chosen(edited(lambda net, y: setattr(y, "noise", 0.1))) == ADAM


@pytest.mark.parametrize(
    ("size", "by", "fixed", "expected"),
    [(198, None, (), LM), (199, None, (), ADAM), (199, None, ("top",), LM), (199, "subject", (), LM)],
)
def test_only_trained_values_that_all_trials_share_count_toward_200(size, by, fixed, expected):
    def edit(net, y):
        many = net.state("many", size=size)
        many.dynamics = many.parameter("drift", 0.0, by=by)
        y.dynamics += dm.sum(many.a)

    assert chosen(edited(edit), fixed=fixed) == expected


def test_a_sweep_has_the_same_default_unless_it_varies_a_rate():
    assert dm.sweep(rise(), TRIALS).fit(0).optimizer == LM
    assert dm.sweep(rise(), TRIALS, epochs=1, vary={"optimizer.rate": [0.1]}).fit(0).optimizer == dm.Adam(0.1)


def test_a_fit_that_ran_out_of_epochs_says_so(monkeypatch):
    for optimizer, epochs in ((LM, 2), (ADAM, 50)):
        assert "still improving" in repr(dm.train(rise(), TRIALS, optimizer, epochs))
    assert not dm.train(rise(), TRIALS, dm.Adam(0.1), 1000).improving
    monkeypatch.setattr(train, "EPOCHS", 2)
    with pytest.warns(dm.DynamoldWarning, match="did not converge in 2 epochs"):
        assert dm.train(rise(), TRIALS).status == "finished"


@functools.cache
def line():
    net = dm.Network("line")
    net.observe("y", net.parameter("a", 0.0) + net.parameter("b", 1.0) * dm.t)
    return net.compile()


@pytest.mark.parametrize(("origin", "optimizer"), [(2.46e6, LM), (2.46e6, dm.LBFGS()), (1.7e9, LM)])
def test_a_narrow_valley_is_followed_to_its_end_and_has_finite_errors(origin, optimizer):
    days = np.linspace(0, 10, 30)
    seen = 3 + 0.5 * days + np.random.default_rng(0).normal(0, 0.1, 30)
    fit, want = (
        dm.train(line(), dm.Trials(times=origin + days, data={"y": seen}), optimizer),
        stats.linregress(days, seen),
    )
    assert fit.status == "converged"
    assert_allclose([fit.params["b"], dm.analysis.uncertainty(fit).errors["b"]], [want.slope, want.stderr], rtol=1e-4)


def test_a_likelihood_cannot_estimate_the_noise_of_a_variable():
    net = dm.Network("wander")
    x = net.state("x", 1)
    x.dynamics, x.noise = -net.parameter("k", 1.0) * x, net.parameter("sigma", 0.3)
    net.observe("y", x)
    model, trials = net.compile("euler"), dm.Trials(dt=0.1, data={"y": np.ones(9)})
    with pytest.raises(dm.DeclarationError, match=r"'sigma'.* needs a filter"):
        dm.train(model, trials)
    assert dm.train(model, trials, epochs=0, fixed="sigma", check_step=False).params["sigma"] == 0.3
